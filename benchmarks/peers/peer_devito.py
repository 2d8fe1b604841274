"""The Devito peer: one `Operator` at the optimisation level `advanced`, with OpenMP."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from typing import Any

import devito
import numpy as np
import sympy
from devito.symbolics import ReservedWord
from devito.types import Symbol

from dataflow import CENTRE, Arrays, Graph
from device import Call
from nests import Nests, layout
from program import Box, Program, Vec

OPERATIONS = {
    "addf": operator.add, "subf": operator.sub, "mulf": operator.mul, "divf": operator.truediv,
    "negf": operator.neg, "sqrt": sympy.sqrt, "select": lambda test, a, b: Select(*test, a, b),
}  # fmt: skip
RELATIONS = {"ogt": ">", "oge": ">=", "olt": "<", "ole": "<=", "oeq": "=="}


class Select(sympy.Function):  # type: ignore[misc]
    """C's `a > b ? c : d`. The passes of Devito 4.8.23 fail on `Piecewise` and on `InlineIf`."""

    def _ccode(self, printer: Any) -> str:
        # Evaluate both arms before the test, as the C peer does: GCC may not vectorise a loop that
        # has a conditional load.
        form = "({{ __auto_type yes = {3}; __auto_type no = {4}; {0} {1} {2} ? yes : no; }})"
        return form.format(*map(printer._print, self.args))


def worth_keeping(program: Program) -> set[str]:
    """The temps to store in arrays: those that do arithmetic and are read at an offset.

    Inlining any other temp repeats little work.
    """
    needed = program.needed_boxes()
    graph = Graph(program, needed)
    roots = {temp: graph.compute(temp) for temp in needed}
    shifted = {name for name, offset in graph.reads(roots.values()) if offset != CENTRE}
    return {t for t in shifted & roots.keys() if graph.nodes[roots[t]][0] != "read"}


def equations(program: Program, dtype: str, nests: Nests) -> list[Any]:
    """Translates the loop nests into Devito equations.

    The grid is the bounding box of all nests, and its last dimension is i.
    """
    real, hull, graph = np.dtype(dtype).type, nests.hull, nests.graph
    grid = devito.Grid(hull.shape[::-1], dtype=real)
    axes = grid.dimensions[::-1]

    def margins(inner: Box, outer: Box, d: int) -> Vec:
        return inner.lo[d] - outer.lo[d], outer.hi[d] - inner.hi[d]

    @functools.cache
    def subdimension(d: int, *widths: int) -> Any:
        name = "{}_{}_{}".format(axes[d].name, *widths)
        return devito.SubDimension.middle(name, axes[d], *widths) if any(widths) else axes[d]

    arrays = layout(program, dtype)
    functions = {
        name: devito.Function(
            name=name,
            grid=grid,
            dimensions=[axes[d] for d in reversed(field.dims)],
            shape=[hull.shape[d] for d in reversed(field.dims)],
            space_order=(0, tuple(margins(hull, field.box, d) for d in reversed(field.dims))),
        )
        for name, field in arrays.items()
    }

    def element(loops: list[Any], name: str, offset: Vec = CENTRE) -> Any:
        array = nests.array(name)
        return functions[array][tuple(loops[d] + offset[d] for d in reversed(arrays[array].dims))]

    result = []
    for box, writes in nests.nests:
        loops = [subdimension(d, *margins(box, hull, d)) for d in range(3)]
        live = {n: graph.nodes[n] for n in graph.live(writes.values())}
        inner = {n: node for n, node in live.items() if node[0] not in ("read", "constant")}
        uses = Counter([*writes.values(), *(a for node in inner.values() for a in node[1:])])
        values: dict[int, Any] = {}
        for n, (kind, *args) in live.items():
            if kind == "read":
                values[n] = element(loops, *args)
            elif kind == "constant":
                values[n] = sympy.Float(args[0], 17)
            elif kind in RELATIONS:
                values[n] = values[args[0]], ReservedWord(RELATIONS[kind]), values[args[1]]
            else:
                values[n] = OPERATIONS[kind](*(values[a] for a in args))
                # Assign a value with several uses to a scalar, or SymPy would duplicate its
                # expression at each use. With several nests Devito may move the scalar away from
                # its uses, so those programs rely on Devito's own CSE instead.
                if uses[n] > 1 and len(nests.nests) == 1:
                    scalar = Symbol(name=f"s{n}", dtype=real)
                    result.append(devito.Eq(scalar, values[n], implicit_dims=loops[::-1]))
                    values[n] = scalar
        result += [devito.Eq(element(loops, name), values[root]) for name, root in writes.items()]
    return result


def build(program: Program, dtype: str, variant: str) -> Any:
    """Builds and compiles the operator. It can be pickled, so a worker process can return it."""
    devito.configuration["log-level"] = "WARNING"
    nests = Nests(program, worth_keeping(program) if variant == "staged" else ())
    # By default Devito applies cache blocking only inside a time loop, which these programs lack.
    # `blockrelax` turns it on regardless.
    options = {"blockrelax": variant == "blocked"}
    built = devito.Operator(
        equations(program, dtype, nests), language="openmp", opt=("advanced", options)
    )
    assert built.cfunction  # reading this property compiles the operator
    return built


def bind(built: Any, arrays: Arrays) -> Call:
    """Binds the operator's C function to `arrays`.

    Calling it directly keeps the argument processing of `Operator.apply` out of the timing.
    """
    names = [parameter.name for parameter in built.parameters]
    arguments = built.arguments(**{name: arrays[name] for name in names if name in arrays})
    # `blockrelax` also blocks i, unlike Devito's blocking in a time loop. Undo that by making one
    # block span the whole row.
    arguments.update({name: arguments["z_size"] for name in names if name.startswith("z0_blk")})
    return functools.partial(built.cfunction, *(arguments[name] for name in names))
