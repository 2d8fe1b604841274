"""Random inputs that keep divisions tame, take both sides of branches and hide no term."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any

import numpy as np

from dataflow import Array, Arrays, Evaluator, Graph
from program import Field, Program, Vec

RARE_BRANCH = 0.05  # the least share of points that each side of a comparison should get
HIDDEN_TERM = 2.0  # the powers of ten by which the sides of a sum may differ at no cost
PROBE = (6, 6, 16)


class Inputs:
    """Uniform in (-1, 1), but divisors are positive, and rise with k if they are read along k.

    Each field is then scaled by a power of ten, which a search on a small domain chooses.
    """

    def __init__(self, program: Program) -> None:
        self.program, graph = program, Graph(program)
        roots = graph.outputs().values()
        nodes = [graph.nodes[n] for n in graph.live(roots)]
        self.divisors = {name for name, _ in graph.reads(n[2] for n in nodes if n[0] == "divf")}
        self.layered = {name for name, offset in graph.reads(roots) if offset[2]}
        self.exponents = self._search()

    def draw(self, uniform: Callable[[Vec], Array], xp: Any, names: Collection[str] = ()) -> Arrays:
        """These fields, or else all, in f64. `uniform` gives an array of a shape, within (0, 1)."""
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
    """Grows with comparisons that go one way, and with sums in which one side drowns the other."""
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
