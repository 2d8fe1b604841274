"""A stencil's OIR, as GT4Py makes it before any optimisation, to the `.stencil` language."""

# GT4Py annotates only some of its functions.
# mypy: allow-untyped-calls

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from gt4py.cartesian.gtc import common, gtir, oir
from gt4py.cartesian.gtc.definitions import Extent
from gt4py.cartesian.gtc.passes.horizontal_masks import mask_overlap_with_extent

import halocline

from ._expressions import TYPES, WHOLE_POWER, Binding, Expressions, Part
from ._launch import Parameter, Template
from ._statements import Kind, Statement, Use, declared, lines, pruned, walk

OPENERS = {
    common.LoopOrder.PARALLEL: "at",
    common.LoopOrder.FORWARD: "forward",
    common.LoopOrder.BACKWARD: "backward",
}

# GT4Py renames the locals of a function that it inlines, after the place of the call.
INLINED = re.compile(r"__[0-9a-f]{3}_(\d+)_\d+$")


def translate(stencil: oir.Stencil, extents: Mapping[int, Extent]) -> Template:
    """`extents` has GT4Py's extent for the `id` of each horizontal execution."""
    translator = Translator(stencil, extents)
    expressions = translator.expressions
    sections = [(loop.loop_order, s) for loop in stencil.vertical_loops for s in loop.sections]
    block = [each for section in sections for each in translator.section(*section)]
    block = pruned(block, expressions.parameters)
    used = {name for statement in block for name in statement.names}
    written = {statement.target.name for statement in walk(block) if statement.target}

    def parameter(declaration: Any) -> Parameter:
        name, is_field = str(declaration.name), isinstance(declaration, oir.FieldDecl)
        return Parameter(
            name,
            word=expressions.names[name],
            type=type_of(declaration),
            axes=axes_of(declaration) if is_field else None,
            is_written=name in written,
            levels=expressions.levels.get(name),
        )

    def variable(declaration: oir.Temporary) -> str:
        name = expressions.names[declaration.name]
        return f"var {name}{type_of(declaration)} = {zero(declaration.dtype)}"

    temporaries = {str(each.name): variable(each) for each in stencil.declarations}
    volumes = {str(each.name) for each in stencil.declarations if all(each.dimensions)}
    temporaries |= translator.bounds | translator.parts
    body = list(lines(declared(block, temporaries, volumes | set(translator.parts))))
    text = "\n".join(line for line, _ in body)
    parameters = [parameter(each) for each in stencil.params if each.name in used]
    return Template(
        name=expressions.names.fresh(re.sub(r"\W", "_", stencil.name.rpartition(".")[2])),
        parameters=tuple(sorted(parameters, key=lambda each: each.axes is None)),
        body=text,
        lines=tuple(line for _, line in body),
        functions=WHOLE_POWER if "whole_power(" in text else "",
    )


def zero(dtype: common.DataType) -> str:
    return "false" if dtype.isbool() else "0"


def axes_of(field: oir.FieldDecl | gtir.FieldDecl) -> str:
    return "".join(axis for axis, is_axis in zip("ijk", field.dimensions, strict=True) if is_axis)


def type_of(declaration: Any) -> str:
    """What follows the name in a declaration."""
    element = f": {TYPES[declaration.dtype]}"
    if not isinstance(declaration, oir.FieldDecl):
        return element
    shape = [*axes_of(declaration), *(str(int(size)) for size in declaration.data_dims)]
    return f"[{', '.join(shape)}]{element}"


class Translator:
    def __init__(self, stencil: oir.Stencil, extents: Mapping[int, Extent]) -> None:
        self.expressions = Expressions(stencil)
        self.extents = extents
        self.extent = Extent.zeros(ndims=2)
        self.bounds: dict[str, str] = {}
        """The declarations of the locals that hold the run-time ends of intervals."""
        self.parts: dict[str, str] = {}
        """The declarations of the locals that hold parts of deep expressions."""

    def section(self, order: common.LoopOrder, section: oir.VerticalLoopSection) -> list[Statement]:
        """An end that is known only at run time becomes a test at each level."""
        line = section.loc.line if section.loc else 1
        ends, tests, before = ["0", "nk"], [], []
        for side, bound in enumerate((section.interval.start, section.interval.end)):
            if isinstance(bound, common.AxisBound):
                ends[side] = coordinate(bound, "k")
            else:
                before.append(self.hold(bound, line))
                tests.append(f"k {('>=', '<')[side]} {list(self.bounds)[-1]}")
        self.expressions.clamps_offsets = bool(tests)
        may_part = order == common.LoopOrder.PARALLEL and not tests
        body: list[Statement] = []
        for execution in section.horizontal_executions:
            self.extent = self.extents[id(execution)]
            body += self.statements(execution.body, may_part=may_part)
        if tests:
            reads = [Use(name, is_here=True) for name in list(self.bounds)[-len(tests) :]]
            body = [Statement(Kind.IF, f"if {' and '.join(tests)}", line, reads, blocks=[body])]
        opener = f"{OPENERS[order]} k in {ends[0]}..{ends[1]}"
        return [*before, Statement(Kind.REGION, opener, line, blocks=[body])]

    def hold(self, bound: Any, line: int) -> Statement:
        """Copies the end of an interval, which the statements in it may change."""
        name = self.expressions.names.fresh("interval_end")
        self.bounds[name] = f"var {name}[i, j]: i64"
        text = f"at k = 0 {{ {name} = i64({self.expressions.value(bound.offset).text}) }}"
        reads = self.expressions.take_reads()
        return Statement(Kind.SIMPLE, text, line, reads, Use(name, is_here=True))

    def statements(self, nodes: list[Any], *, may_part: bool = False) -> list[Statement]:
        """`may_part` tells whether a region here can be a stage of its own."""
        statements: list[Statement] = []
        for node, condition, otherwise in with_conditions(nodes):
            match node:
                case oir.AssignStmt():
                    statements += self.assignment(node)
                case oir.MaskStmt():
                    statements.append(self.compound(Kind.IF, node, condition, node.body, otherwise))
                case oir.While():
                    statements.append(self.compound(Kind.WHILE, node, node.cond, node.body))
                case oir.HorizontalRestriction():
                    statements += self.region(node, may_part=may_part)
                case _:
                    kind = type(node).__name__
                    raise halocline.CompileError(f"Halocline does not know GT4Py's {kind}")
        return statements

    def assignment(self, node: Any) -> list[Statement]:
        left, target = self.expressions.access(node.left)
        parts = self.expressions.parts = []
        text = f"{left} = {self.expressions.value(node.right).text}"
        self.expressions.parts = None
        call = INLINED.search(target.name)
        line = int(call[1]) if call else node.left.loc.line if node.left.loc else 1
        before = [self.part(each, line) for each in parts]
        return [*before, Statement(Kind.SIMPLE, text, line, self.expressions.take_reads(), target)]

    def part(self, part: Part, line: int) -> Statement:
        self.parts[part.name] = (
            f"var {part.name}[i, j, k]: {TYPES[part.dtype]} = {zero(part.dtype)}"
        )
        target = Use(part.name, is_here=True)
        return Statement(Kind.SIMPLE, f"{part.name} = {part.text}", line, part.reads, target)

    def compound(self, kind: Kind, node: Any, condition: Any, *bodies: list[Any]) -> Statement:
        text = f"{kind.name.lower()} {self.expressions.value(condition).above(Binding.CHOICE)}"
        reads = self.expressions.take_reads()
        blocks = [self.statements(body) for body in bodies]
        return Statement(kind, text, line_of(node, blocks), reads, blocks=blocks)

    def region(self, node: oir.HorizontalRestriction, *, may_part: bool) -> list[Statement]:
        # GT4Py asks for no array that only such a region uses.
        if mask_overlap_with_extent(node.mask, self.extent) is None:
            return []
        body = self.statements(node.body)
        intervals = list(zip("ij", node.mask.intervals, strict=True))
        targets = (each.target.name for each in walk(body) if each.target)
        # An `if` fuses with its neighbours, but `at` touches no more of a field than it must.
        if may_part and not self.expressions.parameters.isdisjoint(targets):
            kind, text = Kind.REGION, f"at {', '.join(span(*each) for each in intervals)}"
        else:
            tests = [
                f"{axis} {sign} {coordinate(bound, axis)}"
                for axis, interval in intervals
                for sign, bound in ((">=", interval.start), ("<", interval.end))
                if bound is not None
            ]
            kind, text = Kind.IF, f"if {' and '.join(tests) or 'true'}"
        return [Statement(kind, text, line_of(node, [body]), blocks=[body])]


def with_conditions(nodes: list[Any]) -> Iterator[tuple[Any, Any, list[Any]]]:
    """Each node; for a mask, with the condition and the `else` of the `if` that it came from.

    OIR assigns a field's condition to a temporary without a place in the source, and has one mask
    for each branch.
    """
    pending = nodes[::-1]
    while pending:
        node, condition, otherwise = pending.pop(), None, []
        if pending and holds_mask(node, pending[-1]):
            condition, node = node.right, pending.pop()
        elif isinstance(node, oir.MaskStmt):
            condition = node.mask
        if condition is not None and pending and is_else(node, pending[-1]):
            otherwise = pending.pop().body
        yield node, condition, otherwise


def holds_mask(node: Any, following: Any) -> bool:
    return (
        isinstance(node, oir.AssignStmt)
        and isinstance(following, oir.MaskStmt)
        and isinstance(following.mask, oir.FieldAccess)
        and following.mask.name == node.left.name
    )


def is_else(mask: oir.MaskStmt, following: Any) -> bool:
    return (
        isinstance(following, oir.MaskStmt)
        and isinstance(following.mask, oir.UnaryOp)
        and following.mask.expr is mask.mask
    )


def line_of(node: Any, blocks: list[list[Statement]]) -> int:
    """The lines of an inlined function count from its own start, so its call stands for them."""
    first = next((each for block in blocks for each in walk(block) if each.target), None)
    if first and first.target and (node.loc is None or INLINED.search(first.target.name)):
        return first.line
    return int(node.loc.line) if node.loc else 1


def coordinate(bound: common.AxisBound, axis: str) -> str:
    if bound.level == common.LevelMarker.START:
        return str(bound.offset)
    return f"n{axis}{bound.offset:+}" if bound.offset else f"n{axis}"


def span(axis: str, interval: common.HorizontalInterval) -> str:
    """Its part of the domain. `at` would assign a field beyond that, which GT4Py never does."""
    start = "" if interval.start is None else f"max({coordinate(interval.start, axis)}, 0)"
    end = "" if interval.end is None else f"min({coordinate(interval.end, axis)}, n{axis})"
    return f"{axis} in {start}..{end}"
