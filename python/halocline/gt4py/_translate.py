"""Translates a stencil's unoptimised OIR to the `.stencil` language.

Statements are translated one for one, in order. Dead code elimination, privatisation of temporaries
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

# Matches the suffix that GT4Py adds to an inlined function's locals. The group is the line of the
# call.
INLINED = re.compile(r"__[0-9a-f]{3}_(\d+)_\d+$")


def translate(stencil: oir.Stencil, extents: Mapping[int, Extent]) -> Template:
    """Translates a stencil. `extents` maps the `id` of each horizontal execution to its extent."""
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
    """The text after the name in a declaration, such as `[i, j, 3]: f64`."""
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
        """Declarations of generated locals: run-time interval bounds and hoisted subexpressions."""

    def section(self, order: common.LoopOrder, section: oir.VerticalLoopSection) -> list[Statement]:
        """Translates a vertical interval. A run-time bound becomes a test at each level."""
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
        """Copies a run-time interval bound to a local, since the interval's body may change it."""
        self.locals.append(f"var {name}[i, j]: i64")
        value = self.expressions.value(bound.offset).text
        return Statement(f"at k = 0 {{ {name} = i64({value}) }}", line, name)

    def statements(self, nodes: list[Any], *, allows_at: bool = False) -> list[Statement]:
        """Translates a block. `allows_at` is whether a horizontal region here may use `at`."""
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
        # Drop a region outside the computed extent: GT4Py lets callers omit arrays that only such a
        # region uses.
        if mask_overlap_with_extent(node.mask, self.extent) is None:
            return []
        body = self.statements(node.body)
        intervals = list(zip("ij", node.mask.intervals, strict=True))
        targets = (target for target, _ in assignments(body))
        # Use `at` if the region assigns a field, whose array need hold no more than the region.
        # Otherwise use `if`: temporaries extend beyond the domain, where `at` would clip the
        # region.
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
    """Yields `(node, condition, else_body)`, rebuilding each `if` from OIR's masks.

    OIR assigns a field-valued condition to a temporary that has no source location, and emits one
    mask statement for each branch. Other nodes have no condition.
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
    """The Python line of a compound statement.

    An inlined function's lines count from its own start, so the line of its call is used instead.
    """
    first = next((each for block in blocks for each in assignments(block)), None)
    if first and (node.loc is None or INLINED.search(first[0])):
        return first[1]
    return int(node.loc.line) if node.loc else 1


def coordinate(bound: common.AxisBound, axis: str) -> str:
    if bound.level == common.LevelMarker.START:
        return str(bound.offset)
    return f"n{axis}{bound.offset:+}" if bound.offset else f"n{axis}"


def span(axis: str, interval: common.HorizontalInterval) -> str:
    """An `at` range for `interval`, clipped to the domain, since GT4Py never assigns beyond it."""
    start = "" if interval.start is None else f"max({coordinate(interval.start, axis)}, 0)"
    end = "" if interval.end is None else f"min({coordinate(interval.end, axis)}, n{axis})"
    return f"{axis} in {start}..{end}"
