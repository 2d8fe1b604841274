"""Random inputs on which a check of the results is meaningful.

Divisors stay away from zero, comparisons go both ways, and no term of a sum is negligible.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any

import numpy as np

from dataflow import Array, Arrays, Evaluator, Graph
from program import Field, Program, Vec

RARE_BRANCH = 0.05  # each outcome of a comparison should occur at this fraction of points or more
HIDDEN_TERM = 2.0  # the orders of magnitude by which a sum's terms may differ without penalty
PROBE = (6, 6, 16)


class Inputs:
    """Draws a program's input fields.

    Values are uniform in (-1, 1). A field that feeds a divisor is positive instead, and rises with
    k if it is read at a vertical offset, so that differences between levels are not near zero. Each
    field is then scaled by a power of ten, chosen by a greedy search on a small domain.
    """

    def __init__(self, program: Program) -> None:
        self.program, graph = program, Graph(program)
        roots = graph.outputs().values()
        nodes = [graph.nodes[n] for n in graph.live(roots)]
        self.divisors = {name for name, _ in graph.reads(n[2] for n in nodes if n[0] == "divf")}
        self.layered = {name for name, offset in graph.reads(roots) if offset[2]}
        self.exponents = self._search()

    def draw(self, uniform: Callable[[Vec], Array], xp: Any, names: Collection[str] = ()) -> Arrays:
        """Draws the fields in `names`, or all if that is empty, in f64.

        `uniform(shape)` must return random values in (0, 1), as an array of `xp`: NumPy or CuPy.
        """
        fields = {n: f for n, f in self.program.fields.items() if n in names or not names}
        return _scaled(self._unscaled(fields, uniform, xp), self.exponents)

    def _unscaled(
        self, wanted: dict[str, Field], uniform: Callable[[Vec], Array], xp: Any
    ) -> Arrays:
        fields = {}
        for name, field in wanted.items():
            noise = uniform(field.shape[::-1])
            if name in self.divisors & self.layered:
                levels = xp.arange(1.0, len(noise) + 1).reshape(-1, *[1] * (noise.ndim - 1))
                fields[name] = (levels + noise / 2).T
            else:
                fields[name] = (1 + noise if name in self.divisors else 2 * noise - 1).T
        return fields

    def _search(self) -> dict[str, int]:
        probe = self.program.on(PROBE)
        evaluator = Evaluator(probe)
        fields = self._unscaled(probe.fields, np.random.default_rng(0).random, np)
        volumes = tuple(name for name in probe.inputs if len(probe.fields[name].dims) == 3)
        groups = [*((name,) for name in probe.inputs), volumes, *pairwise(probe.inputs)]
        best, cost = dict.fromkeys(probe.inputs, 0), _cost(evaluator, fields)
        while cost > 0:
            trials = [
                {name: exponent + step * (name in group) for name, exponent in best.items()}
                for step in (1, -1, 3, -3)
                for group in groups
            ]
            costs = [_cost(evaluator, _scaled(fields, trial)) for trial in trials]
            if not min(costs) < cost - 0.5:
                break
            cost, best = min(costs), trials[costs.index(min(costs))]
        return best


def _scaled(fields: Arrays, exponents: dict[str, int]) -> Arrays:
    return {n: (a.T * 10.0 ** exponents[n]).T if exponents.get(n) else a for n, a in fields.items()}


def _cost(evaluator: Evaluator, fields: Arrays) -> float:
    """The search's penalty for one-sided comparisons, and for sums with a negligible term."""
    costs: list[float] = []

    def observe(kind: str, args: list[Array]) -> None:
        if kind in ("ogt", "oge", "olt", "ole"):
            share = np.mean(args[0] > args[1])
            costs.append(20.0 * (min(share, 1 - share) < RARE_BRANCH))
        elif kind in ("addf", "subf"):
            a, b = (float(np.abs(arg).mean()) for arg in args)
            if a and b:
                costs.append(max(0.0, abs(math.log10(a / b)) - HIDDEN_TERM))

    evaluator(fields, np, observe)
    return sum(costs)
