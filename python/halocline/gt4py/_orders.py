"""Which parallel sections run as part of the sweeps around them.

Sweeps that follow one another are one kernel, which works in place. Anything between two of them
means two kernels, and copies of what both assign.
"""

from __future__ import annotations

import itertools

from gt4py.cartesian.gtc import common, oir
from gt4py.cartesian.gtc.common import LoopOrder, NativeFunction
from gt4py.cartesian.gtc.passes.oir_optimizations.utils import AccessCollector

from ._expressions import CASTS, ROUNDINGS, constant_of

Section = tuple[LoopOrder, oir.VerticalLoopSection]

# So few levels have no parallelism to lose.
THIN = 3

CHEAP = {NativeFunction.ABS, NativeFunction.MIN, NativeFunction.MAX, *CASTS, *ROUNDINGS}


def ordered(stencil: oir.Stencil) -> list[Section]:
    """Every section, with the order to run it in."""
    sections = [(loop.loop_order, s) for loop in stencil.vertical_loops for s in loop.sections]
    if all(order == LoopOrder.PARALLEL for order, _ in sections):
        return sections
    parameters = {str(each.name) for each in stencil.params}

    def may_join(each: Section) -> bool:
        order, section = each
        return order != LoopOrder.PARALLEL or (
            (is_thin(section) or is_cheap(section)) and is_by_level(section, parameters)
        )

    result = []
    for joins, group in itertools.groupby(sections, may_join):
        run = list(group)
        sweeps = [n for n, (order, _) in enumerate(run) if joins and order != LoopOrder.PARALLEL]
        if sweeps:
            first, last = sweeps[0], sweeps[-1]
            while first > 0 and is_thin(run[first - 1][1]):
                first -= 1
            while last + 1 < len(run) and is_thin(run[last + 1][1]):
                last += 1
            for n in set(range(first, last + 1)).difference(sweeps):
                run[n] = LoopOrder.FORWARD, run[n][1]
        result += run
    return result


def is_thin(section: oir.VerticalLoopSection) -> bool:
    match section.interval.start, section.interval.end:
        case common.AxisBound() as start, common.AxisBound() as end:
            return start.level == end.level and end.offset - start.offset <= THIN
    return False


def is_cheap(section: oir.VerticalLoopSection) -> bool:
    """Whether it waits for memory, and not for arithmetic that more threads would share."""

    def is_dear(node: object) -> bool:
        match node:
            case oir.NativeFuncCall(func=NativeFunction.POW):
                return constant_of(node.args[1]) is None
            case oir.NativeFuncCall():
                return node.func not in CHEAP
        return isinstance(node, oir.While)

    return not any(map(is_dear, section.walk_values()))


def is_by_level(section: oir.VerticalLoopSection, parameters: set[str]) -> bool:
    """Whether each column can run it alone, a level at a time, to the same result.

    GT4Py sees to it that no level reads what another assigns, but two parameters may be one array.
    """
    accesses = AccessCollector.apply(section)
    assigns_parameter = not parameters.isdisjoint(accesses.write_fields())
    return all(
        each.offset[:2] == (0, 0)
        and not (each.offset[2] != 0 and each.field in parameters and assigns_parameter)
        for each in accesses.ordered_accesses()
    )
