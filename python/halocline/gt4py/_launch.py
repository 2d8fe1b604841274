"""What a stencil's module needs when it is called: its text, and kernels for each kind of call."""

from __future__ import annotations

import inspect
import linecache
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

from numpy.ma import MaskedArray, is_masked

import halocline

from ._tuning import SEARCH

Origins = Mapping[str, Sequence[int]]


class Parameter(NamedTuple):
    name: str
    """In Python."""
    word: str
    """In the text."""
    type: str
    axes: str | None
    """`None` for a scalar."""
    is_written: bool
    levels: tuple[str, str] | None
    """The constants that hold the k range of its array, if it has computed levels."""


class Template(NamedTuple):
    """A stencil in the `.stencil` language, but for its head, which depends on the call."""

    name: str
    parameters: tuple[Parameter, ...]
    """The fields, then the scalars."""
    body: str
    lines: tuple[int, ...]
    """For each line of the body, that of the Python function."""
    functions: str

    def text(self, levels: Mapping[str, range], same: Mapping[str, str]) -> str:
        """`levels` has the k range of some arrays, and `same` maps each alias to its field."""
        words = {each.name: each.word for each in self.parameters}
        written = {same.get(each.name, each.name) for each in self.parameters if each.is_written}
        declarations, constants = [], []
        for each in self.parameters:
            role = "inout " if each.name in written else "" if each.axes is None else "in "
            if each.name not in same:
                declarations.append(role + each.word + each.type)
            if each.levels:
                constants.append(f"const {each.levels[0]} = {levels[each.name].start}")
                constants.append(f"const {each.levels[1]} = {levels[each.name].stop}")
        head = f"stencil {self.name}({', '.join(declarations)}) {{"
        # Aliases share the head's line, so that the body always begins on line 2.
        head += "".join(f" alias {words[name]} = {words[field]};" for name, field in same.items())
        return "\n".join([head, self.body, "}", *constants, self.functions])

    def python_line(self, line: int | None) -> int:
        """The head, and whatever follows the body, stand for the function as a whole."""
        return self.lines[line - 2] if line and 0 <= line - 2 < len(self.lines) else 1


class Launcher:
    """Runs a stencil. The fields and the scalars each come in the order of the template."""

    def __init__(self, template: Template, options: Mapping[str, Any]) -> None:
        self.template, self.options = template, options
        self.fields = [each for each in template.parameters if each.axes is not None]
        self.names = [each.name for each in self.fields]
        self.clamped = [n for n, each in enumerate(self.fields) if each.levels]
        """The positions of the fields whose computed levels stop at the ends of their arrays."""
        self.calls: dict[Hashable, halocline.Frozen] = {}

    def run(
        self,
        stencil: Any,
        domain: Sequence[int],
        origins: Origins,
        arrays: tuple[Any, ...],
        scalars: tuple[Any, ...],
    ) -> None:
        key: list[Any] = [*domain]
        for name in self.names:
            key += origins[name]
        for position in self.clamped:
            key.append(getattr(arrays[position], "shape", None))
        try:
            call = self.calls.get(found := tuple(key))
            if call is None:
                if 0 in tuple(domain):
                    return
                call = self.calls[found] = self.specialise(domain, origins, arrays, {})
            values = arrays + scalars
            if aliases := call._call_unless_aliased(values):
                # They become one field, so that each sees what the others are assigned.
                same = dict(aliases)
                call = self.calls.get(found := (found, *aliases))
                if call is None:
                    call = self.calls[found] = self.specialise(domain, origins, arrays, same)
                values = tuple(value for n, value in enumerate(values) if n not in same)
                call(*values)
            if search := SEARCH.get():
                search.tune(self.template.name, call, values)
        except halocline.Error as error:
            self.relocate(error, stencil.definition_func)
            raise

    def specialise(
        self,
        domain: Sequence[int],
        origins: Origins,
        arrays: tuple[Any, ...],
        aliases: Mapping[int, int],
    ) -> halocline.Frozen:
        """`aliases` maps the position of each alias to that of its field."""
        origins = {name: tuple(origins[name]) for name in self.names}
        levels = {
            self.names[n]: levels_of(self.fields[n], arrays[n], origins[self.names[n]])
            for n in self.clamped
        }
        same = {self.names[alias]: self.names[other] for alias, other in aliases.items()}
        stencil = halocline.compile(self.template.text(levels, same), domain=domain, **self.options)
        own = {each.word: origins[each.name] for each in self.fields if each.name not in same}
        return stencil.freeze(origin=own)

    def relocate(self, error: halocline.Error, definition: Callable[..., None]) -> None:
        """Makes an error point at the Python source, and not at the text that was made from it."""
        code = inspect.unwrap(definition).__code__
        first = line_of_def(code)

        def place(line: int | None) -> int:
            return first + self.template.python_line(line) - 1

        names = {f"`{each.word}`": f"`{each.name}`" for each in self.template.parameters}
        error.message = re.sub(r"`\w+`", lambda word: names.get(word[0], word[0]), error.message)
        error.line, error.column = place(error.line), None
        error.notes = tuple((note, line and place(line), None) for note, line, _ in error.notes)
        parts = [f"{code.co_filename}:{error.line}: {error.message}"]
        parts.append(f"    {linecache.getline(code.co_filename, error.line).strip()}")
        parts += (f"note: {note}" + (f" (line {n})" if n else "") for note, n, _ in error.notes)
        error.args = ("\n".join(parts),)


def refuse_masks(fields: Mapping[str, object]) -> None:
    """GT4Py drops the mask of an array, so its fill values would be taken for data."""
    for name, array in fields.items():
        if isinstance(array, MaskedArray) and is_masked(array):
            raise halocline.ArgumentError(
                f"`{name}` has masked points, which GT4Py ignores; pass `.filled(numpy.nan)`"
            )


def line_of_def(code: CodeType) -> int:
    """GT4Py counts lines from the `def`, but Python starts a function at its first decorator."""
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    found = (n for n, line in enumerate(lines) if line.lstrip().startswith("def "))
    return code.co_firstlineno + next(found, 0)


def levels_of(field: Parameter, array: Any, origin: Sequence[int]) -> range:
    """The levels that an array has. If it is no fit for the field, the call itself says why."""
    axis, shape = (field.axes or "").index("k"), getattr(array, "shape", ())
    if axis >= min(len(shape), len(origin)):
        return range(1)
    return range(-origin[axis], max(shape[axis], 1) - origin[axis])
