"""A program as a sequence of loop nests over arrays, for the peers that run on the CPU."""

from __future__ import annotations

import functools
from collections.abc import Collection

from dataflow import Graph, identifier
from device import padded
from program import Box, Field, Program


class Nests:
    """A program's loop nests: one for each apply with results in `kept`, and one for the rest.

    An apply whose results are needed on different bounds gets a nest for each. The last nest writes
    the remaining outputs. Temps that are not in `kept` are inlined into their readers.
    """

    def __init__(self, program: Program, kept: Collection[str]) -> None:
        self.graph, needed = Graph(program, kept), program.needed_boxes()
        # A kept temp that is needed on exactly the domain is written straight to its output field,
        # without an array of its own.
        self._direct = {
            temp: name
            for name, temp in program.stores.items()
            if temp in kept and needed[temp] == program.box
        }
        groups: dict[tuple[int, Box], dict[str, int]] = {}
        for number, apply in enumerate(program.applies):
            for temp in (result for result in apply.results if result in kept):
                writes = groups.setdefault((number, needed[temp]), {})
                writes[self.array(temp)] = self.graph.compute(temp)
        for name, root in self.graph.outputs().items():
            if name not in self._direct.values():
                groups.setdefault((len(program.applies), program.box), {})[name] = root
        self.nests = [(box, writes) for (_, box), writes in groups.items()]
        """For each nest, its bounds, and the node to store in each array that it writes."""
        self.hull = functools.reduce(Box.hull, (box for box, _ in self.nests))

    def array(self, name: str) -> str:
        """The name of the array that holds a field or a kept temp."""
        return self._direct.get(name) or identifier(name)


def layout(program: Program, dtype: str) -> dict[str, Field]:
    """The axes and padded bounds of each array: the fields, then every temp that may be stored."""
    staged = Nests(program, program.needed_boxes())
    arrays = {n: Field(f.dims, f.box.hull(staged.hull)) for n, f in program.fields.items()}
    for _, writes in staged.nests:
        arrays |= {name: Field((0, 1, 2), staged.hull) for name in writes if name not in arrays}
    return {name: Field(field.dims, padded(field, dtype)) for name, field in arrays.items()}
