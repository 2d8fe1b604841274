"""A program as one expression graph, for code generation, evaluation and counting traffic."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from program import Box, Op, Program, ProgramError, Vec, add

Array = Any  # a NumPy or CuPy array, indexed [i, j, k] without the axes that its field lacks
Arrays = Mapping[str, Array]
Node = tuple[Any, ...]  # ("read", array, offset), ("constant", value) or (operation, *nodes)

CENTRE = (0, 0, 0)
INFIX = {
    "addf": "{} + {}", "subf": "{} - {}", "mulf": "{} * {}", "divf": "{} / {}", "negf": "-{}",
    "ogt": "{} > {}", "oge": "{} >= {}", "olt": "{} < {}", "ole": "{} <= {}", "oeq": "{} == {}",
}  # fmt: skip
NUMPY_NAMES = {
    "addf": "add", "subf": "subtract", "mulf": "multiply", "divf": "divide", "negf": "negative",
    "ogt": "greater", "oge": "greater_equal", "olt": "less", "ole": "less_equal", "oeq": "equal",
    "sqrt": "sqrt", "select": "where",
}  # fmt: skip


def identifier(array: str) -> str:
    return array.replace("%", "t").replace("#", "_").replace(".", "_")


class Graph:
    """A graph of value-numbered expressions, in which a node is known by its index in `nodes`.

    Every `stencil.apply` is inlined into its readers, unless its result is among the temps in
    `kept`. Those are stored in arrays, and read like fields.
    """

    def __init__(self, program: Program, kept: Collection[str] = ()) -> None:
        self.program, self.kept = program, kept
        self.nodes: list[Node] = []
        self._numbers: dict[Node, int] = {}
        self._computed: dict[tuple[str, Vec], int] = {}

    def compute(self, temp: str, at: Vec = CENTRE) -> int:
        """The node that computes `temp` at the offset `at`, from the body of its apply."""
        if (temp, at) not in self._computed:
            op = next(op for op in self.program.applies if temp in op.results)
            values = self._region(op.regions[0], dict(zip(op.attrs["parameters"], op.operands)), at)
            self._computed.update({(r, at): value for r, value in zip(op.results, values)})
        return self._computed[temp, at]

    def use(self, temp: str, at: Vec = CENTRE) -> int:
        """The node for an access to `temp` at the offset `at`: a read, or its inlined body."""
        if name := self.program.loads.get(temp):
            dims = self.program.fields[name].dims
            return self._node("read", name, tuple(at[d] * (d in dims) for d in range(3)))
        return self._node("read", temp, at) if temp in self.kept else self.compute(temp, at)

    def outputs(self, at: Vec = CENTRE) -> dict[str, int]:
        """Maps each output field to the node of its value at the offset `at`."""
        return {name: self.use(temp, at) for name, temp in self.program.stores.items()}

    def live(self, roots: Iterable[int]) -> list[int]:
        """The nodes that `roots` depend on, and `roots` themselves, in topological order."""
        seen = set(roots)
        for n in reversed(range(len(self.nodes))):
            if n in seen and self.nodes[n][0] not in ("read", "constant"):
                seen.update(self.nodes[n][1:])
        return sorted(seen)

    def reads(self, roots: Iterable[int]) -> list[tuple[str, Vec]]:
        return [self.nodes[n][1:] for n in self.live(roots) if self.nodes[n][0] == "read"]

    def render(
        self, roots: Iterable[int], read: Callable[[str, Vec], str], forms: Mapping[str, str]
    ) -> list[tuple[int, str]]:
        """Pairs each live node with its source text, in which the operand node N is named vN.

        `read` formats an array access, and `forms` has format strings for what `INFIX` lacks.
        """
        lines = []
        for n in self.live(roots):
            kind, *args = self.nodes[n]
            if kind == "read":
                lines.append((n, read(*args)))
            else:
                words = args if kind == "constant" else [f"v{a}" for a in args]
                lines.append((n, {**INFIX, **forms}[kind].format(*words)))
        return lines

    def _node(self, *node: Any) -> int:
        folds = node[0] in ("addf", "subf", "mulf", "divf", "negf", "sqrt")
        if folds and all(self.nodes[n][0] == "constant" for n in node[1:]):
            values = [self.nodes[n][1] for n in node[1:]]
            node = "constant", float(getattr(np, NUMPY_NAMES[node[0]])(*values))
        elif node[0] in ("addf", "mulf"):
            node = node[0], *sorted(node[1:])
        if node not in self._numbers:
            self._numbers[node] = len(self.nodes)
            self.nodes.append(node)
        return self._numbers[node]

    def _region(self, ops: list[Op], outer: dict[str, Any], at: Vec) -> list[int]:
        scope = dict(outer)
        for op in ops[:-1]:
            args = [scope[value] for value in op.operands]
            if op.name == "if":
                arms = [self._region(region, scope, at) for region in op.regions]
                values = [self._node("select", args[0], a, b) for a, b in zip(*arms)]
            elif op.name == "access":
                values = [self.use(args[0], add(at, op.attrs["offset"]))]
            elif op.name == "constant":
                values = [self._node("constant", op.attrs["value"])]
            elif op.name == "store_result" and args:
                values = args
            elif op.name in NUMPY_NAMES:
                values = [self._node(op.name, *args)]
            else:
                raise ProgramError(f"the peers do not take {op.name}")
            scope.update(zip(op.results, values))
        return [scope[value] for value in ops[-1].operands]


class Evaluator:
    """The reference evaluator: one array operation at a time, so without fused multiply-add."""

    def __init__(self, program: Program) -> None:
        self.program, self.needed = program, program.needed_boxes()
        self.graph = Graph(program, self.needed)
        self.roots = {temp: self.graph.compute(temp) for temp in self.needed}
        self.live = functools.cache(lambda root: self.graph.live([root]))

    def __call__(
        self, fields: Arrays, xp: Any, observe: Callable[[str, list[Array]], None] | None = None
    ) -> Arrays:
        """Returns the values of each output field on the domain.

        `xp` is NumPy or CuPy. `observe` is called with each operation's name and operands.
        """
        held = {name: (fields[name], f.box, f.dims) for name, f in self.program.fields.items()}

        def value(root: int, box: Box) -> Array:
            values: dict[int, Array] = {}
            for n in self.live(root):
                kind, *args = self.graph.nodes[n]
                if kind == "constant":
                    values[n] = args[0]
                elif kind == "read":
                    array, bounds, dims = held[args[0]]
                    cuts = dict(zip(dims, box.moved(args[1]).within(bounds, dims)))
                    # NumPy allocates results in C order, so transpose to keep i the fastest axis.
                    values[n] = array[tuple(cuts.get(d) for d in range(3))].T
                else:
                    operands = [values[a] for a in args]
                    if observe:
                        observe(kind, operands)
                    values[n] = getattr(xp, NUMPY_NAMES[kind])(*operands)
            return xp.broadcast_to(xp.asarray(values[root]).T, box.shape)

        for temp, box in self.needed.items():
            held[temp] = value(self.roots[temp], box), box, (0, 1, 2)
        return {name: value(root, self.program.box) for name, root in self.graph.outputs().items()}


def compulsory_elements(program: Program) -> int:
    """The compulsory traffic, in elements: each needed input once, and each output once."""
    graph = Graph(program)
    reads = graph.reads(graph.outputs().values())
    total = len(program.stores) * math.prod(program.box.shape)
    for name in {name for name, _ in reads}:
        boxes = [program.box.moved(offset) for array, offset in reads if array == name]
        total += _union_size(boxes, program.fields[name].dims)
    return total


def _union_size(boxes: list[Box], dims: Vec) -> int:
    """The number of points in the union of the boxes, projected onto the axes `dims`.

    It cuts the boxes into slabs along the first axis, and recurses on the others.
    """
    if not boxes or not dims:
        return int(bool(boxes))
    d = dims[0]
    cuts = sorted({end for box in boxes for end in (box.lo[d], box.hi[d])})
    return sum(
        (hi - lo) * _union_size([box for box in boxes if box.lo[d] <= lo < box.hi[d]], dims[1:])
        for lo, hi in pairwise(cuts)
    )
