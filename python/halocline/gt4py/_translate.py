"""A stencil's OIR, as GT4Py makes it before any optimisation, to the `.stencil` language.

Each statement becomes one of the language, in the same order. Dead code, the scopes of temporaries
and the fusion of sweeps are left to the compiler.
"""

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

from ._expressions import TYPES, WHOLE_POWER, Binding, Expressions
from ._launch import Parameter, Template
from ._statements import Statement, assignments, lines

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
    written = {target for target, _ in assignments(block)}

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

    temporaries = [
        f"temporary {expressions.names[name]}{type_of(expressions.declarations[name])}"
        for name in expressions.mentioned
        if name not in expressions.parameters
    ]
    head = [Statement(text, line=1) for text in (*temporaries, *translator.locals)]
    body = list(lines(head + block))
    parameters = [parameter(each) for each in stencil.params if each.name in expressions.mentioned]
    return Template(
        name=expressions.names.fresh(re.sub(r"\W", "_", stencil.name.rpartition(".")[2])),
        parameters=tuple(sorted(parameters, key=lambda each: each.axes is None)),
        body="\n".join(line for line, _ in body),
        lines=tuple(line for _, line in body),
        functions=WHOLE_POWER if expressions.has_whole_power else "",
    )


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
        self.locals: list[str] = []
        """The declarations of our own locals: ends of intervals, and parts of deep expressions."""

    def section(self, order: common.LoopOrder, section: oir.VerticalLoopSection) -> list[Statement]:
        """An end that is known only at run time becomes a test at each level."""
        line = section.loc.line if section.loc else 1
        ends, tests, before = ["0", "nk"], [], []
        for side, bound in enumerate((section.interval.start, section.interval.end)):
            if isinstance(bound, common.AxisBound):
                ends[side] = coordinate(bound, "k")
            else:
                name = self.expressions.names.fresh("interval_end")
                before.append(self.copy_bound(bound, name, line))
                tests.append(f"k {('>=', '<')[side]} {name}")
        self.expressions.clamps_offsets = bool(tests)
        allows_at = order == common.LoopOrder.PARALLEL and not tests
        body: list[Statement] = []
        for execution in section.horizontal_executions:
            self.extent = self.extents[id(execution)]
            body += self.statements(execution.body, allows_at=allows_at)
        if tests:
            body = [Statement(f"if {' and '.join(tests)}", line, blocks=[body])]
        opener = f"{OPENERS[order]} k in {ends[0]}..{ends[1]}"
        return [*before, Statement(opener, line, blocks=[body])]

    def copy_bound(self, bound: Any, name: str, line: int) -> Statement:
        """Copies the end of an interval to a new local, since its statements may change it."""
        self.locals.append(f"var {name}[i, j]: i64")
        value = self.expressions.value(bound.offset).text
        return Statement(f"at k = 0 {{ {name} = i64({value}) }}", line, name)

    def statements(self, nodes: list[Any], *, allows_at: bool = False) -> list[Statement]:
        """`allows_at` tells whether a horizontal region here can be written with `at`."""
        statements: list[Statement] = []
        for node, condition, otherwise in with_conditions(nodes):
            match node:
                case oir.AssignStmt():
                    statements += self.assignment(node)
                case oir.MaskStmt():
                    statements.append(self.compound("if", node, condition, node.body, otherwise))
                case oir.While():
                    statements.append(self.compound("while", node, node.cond, node.body))
                case oir.HorizontalRestriction():
                    statements += self.region(node, allows_at=allows_at)
                case _:
                    kind = type(node).__name__
                    raise halocline.CompileError(f"Halocline does not know GT4Py's {kind}")
        return statements

    def assignment(self, node: Any) -> list[Statement]:
        parts = self.expressions.parts = []
        right = self.expressions.value(node.right).text
        self.expressions.parts = None
        left, target = self.expressions.access(node.left).text, str(node.left.name)
        call = INLINED.search(target)
        line = int(call[1]) if call else node.left.loc.line if node.left.loc else 1
        self.locals += (f"temporary {each.name}[i, j, k]: {TYPES[each.dtype]}" for each in parts)
        before = [Statement(f"{each.name} = {each.text}", line, each.name) for each in parts]
        return [*before, Statement(f"{left} = {right}", line, target)]

    def compound(self, word: str, node: Any, condition: Any, *bodies: list[Any]) -> Statement:
        text = f"{word} {self.expressions.value(condition).above(Binding.CHOICE).text}"
        blocks = [self.statements(body) for body in bodies]
        return Statement(text, line_of(node, blocks), blocks=blocks)

    def region(self, node: oir.HorizontalRestriction, *, allows_at: bool) -> list[Statement]:
        # GT4Py asks for no array that only such a region uses.
        if mask_overlap_with_extent(node.mask, self.extent) is None:
            return []
        body = self.statements(node.body)
        intervals = list(zip("ij", node.mask.intervals, strict=True))
        targets = (target for target, _ in assignments(body))
        # A field's array need hold no more than the region, and only `at` keeps within that.
        # A temporary goes on beyond the domain, where `at` would cut the region off.
        if allows_at and not self.expressions.parameters.isdisjoint(targets):
            text = f"at {', '.join(span(*each) for each in intervals)}"
        else:
            tests = [
                f"{axis} {sign} {coordinate(bound, axis)}"
                for axis, interval in intervals
                for sign, bound in ((">=", interval.start), ("<", interval.end))
                if bound is not None
            ]
            text = f"if {' and '.join(tests) or 'true'}"
        return [Statement(text, line_of(node, [body]), blocks=[body])]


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
    first = next((each for block in blocks for each in assignments(block)), None)
    if first and (node.loc is None or INLINED.search(first[0])):
        return first[1]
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
