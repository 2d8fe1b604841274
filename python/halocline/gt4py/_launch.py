"""Run-time support for generated modules: compiles a stencil's text for each kind of call."""

from __future__ import annotations

import importlib
import inspect
import linecache
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

from numpy import ndarray
from numpy.ma import MaskedArray, is_masked

import halocline
from halocline import _native

from ._tuning import SEARCH

Origins = Mapping[str, Sequence[int]]


class Parameter(NamedTuple):
    name: str
    """The name in the Python definition."""
    word: str
    """The name in the `.stencil` text."""
    type: str
    axes: str | None
    """A field's axes, such as "ijk". `None` for a scalar."""
    is_written: bool
    levels: tuple[str, str] | None
    """The constants that name the array's k range, if the field is accessed at computed levels."""


class Template(NamedTuple):
    """A stencil's `.stencil` text without its signature, which depends on the call."""

    name: str
    parameters: tuple[Parameter, ...]
    """The fields, then the scalars."""
    body: str
    lines: tuple[int, ...]
    """For each line of the body, the corresponding line of the Python function."""
    functions: str

    @property
    def has_effect(self) -> bool:
        return any(each.is_written for each in self.parameters)

    def text(self, levels: Mapping[str, range], same: Mapping[str, str]) -> str:
        """Returns the complete text for one call.

        `levels` gives the k range of each array that has computed levels, and `same` maps each
        alias to the field whose array it shares.
        """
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
        # Aliases go on the signature's line, so that the body always begins on line 2.
        head += "".join(f" alias {words[name]} = {words[field]};" for name, field in same.items())
        return "\n".join([head, self.body, "}", *constants, self.functions])

    def python_line(self, line: int | None) -> int:
        """Maps a line of the text to one of the Python function. Any outside the body gives 1."""
        return self.lines[line - 2] if line and 0 <= line - 2 < len(self.lines) else 1


class Launcher:
    """Compiles and runs a stencil. Fields and scalars are passed in the template's order."""

    def __init__(self, template: Template, options: Mapping[str, Any]) -> None:
        self.template, self.options = template, options
        self.fields = [each for each in template.parameters if each.axes is not None]
        self.names = [each.name for each in self.fields]
        self.clamped = [n for n, each in enumerate(self.fields) if each.levels]
        """The positions of the fields whose computed levels are clamped to their arrays."""
        self.placements: dict[Hashable, Placement] = {}
        self.translations: dict[Hashable, halocline.Stencil] = {}
        """The stencil for each text and domain of which a derivative was taken."""

    def run(
        self,
        stencil: Any,
        domain: Sequence[int],
        origins: Origins,
        arrays: tuple[Any, ...],
        scalars: tuple[Any, ...],
    ) -> None:
        self.place(stencil.definition_func, domain, origins).run(arrays + scalars)

    def place(
        self, definition: Callable[..., None], domain: Sequence[int], origins: Origins
    ) -> Placement:
        key = [*domain]
        for name in self.names:
            key += origins[name]
        placement = self.placements.get(found := tuple(key))
        if placement is None:
            placement = self.placements[found] = Placement(self, definition, domain, origins)
        return placement

    def specialise(
        self,
        domain: Sequence[int],
        origins: Origins,
        arrays: tuple[Any, ...],
        aliases: Mapping[int, int],
    ) -> halocline.Frozen:
        """Compiles for one kind of call. `aliases` maps an alias's position to its field's."""
        levels = {
            self.names[n]: levels_of(self.fields[n], arrays[n], origins[self.names[n]])
            for n in self.clamped
        }
        same = {self.names[alias]: self.names[other] for alias, other in aliases.items()}
        stencil = halocline.compile(self.template.text(levels, same), domain=domain, **self.options)
        own = {each.word: origins[each.name] for each in self.fields if each.name not in same}
        return stencil.freeze(origin=own)

    def relocate(self, error: halocline.Error, definition: Callable[..., None]) -> None:
        """Rewrites an error to point at the Python source instead of the generated text."""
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


class Placement:
    """A stencil on one domain, with one origin for each field."""

    def __init__(
        self,
        launcher: Launcher,
        definition: Callable[..., None],
        domain: Sequence[int],
        origins: Origins,
    ) -> None:
        self.launcher, self.definition, self.domain = launcher, definition, tuple(domain)
        self.origins = {name: tuple(origins[name]) for name in launcher.names}
        self.calls: dict[Hashable, halocline.Frozen] = {}
        """The call for each set of aliases, and of shapes of the fields with computed levels."""

    def run(self, values: tuple[Any, ...]) -> None:
        """Calls the stencil with the fields and scalars in the template's order."""
        launcher = self.launcher
        key: Hashable = None
        if launcher.clamped:
            key = tuple([getattr(values[position], "shape", None) for position in launcher.clamped])
        try:
            call = self.calls.get(key)
            if call is None:
                if 0 in self.domain:
                    return
                call = self.calls[key] = launcher.specialise(self.domain, self.origins, values, {})
            if aliases := call._call_unless_aliased(values):
                # Merge aliased fields into one, so that each sees the others' assignments.
                same = dict(aliases)
                call = self.calls.get(key := (key, *aliases))
                if call is None:
                    call = launcher.specialise(self.domain, self.origins, values, same)
                    self.calls[key] = call
                values = tuple([value for n, value in enumerate(values) if n not in same])
                call(*values)
            if search := SEARCH.get():
                search.tune(launcher.template.name, call, values)
        except halocline.Error as error:
            launcher.relocate(error, self.definition)
            raise


def check_fields(fields: Mapping[str, object], *, on_gpu: bool) -> None:
    """Refuses masked arrays: GT4Py drops the mask, so fill values would be taken for data."""
    own_type = importlib.import_module("cupy").ndarray if on_gpu else ndarray
    for name, array in fields.items():
        if array is not None and type(array) is not own_type:
            _native.flush(f"GT4Py converts `{name}`, which may read arrays")
        if isinstance(array, MaskedArray) and is_masked(array):
            raise halocline.ArgumentError(
                f"`{name}` has masked points, which GT4Py ignores; pass `.filled(numpy.nan)`"
            )


def waits_for_gpu(backend: str, options: Mapping[str, Any]) -> bool:
    """Whether each call on a backend with these options waits for its kernels."""
    return backend == "halocline:gpu" and bool(options.get("device_sync", True))


def wait_for_gpu() -> None:
    """Waits for device 0: now, or in a fused function whenever the deferred calls are launched."""
    _native.wait_in_turn(_synchronise)


def _synchronise() -> None:
    importlib.import_module("cupy").cuda.Device(0).synchronize()


def line_of_def(code: CodeType) -> int:
    """The line of a function's `def`, from which GT4Py counts. Python starts at the decorators."""
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    found = (n for n, line in enumerate(lines) if line.lstrip().startswith("def "))
    return code.co_firstlineno + next(found, 0)


def levels_of(field: Parameter, array: Any, origin: Sequence[int]) -> range:
    """The k range of an array, relative to the domain.

    An array of the wrong rank gets a dummy range, so that the call itself reports the error.
    """
    axis, shape = (field.axes or "").index("k"), getattr(array, "shape", ())
    if axis >= min(len(shape), len(origin)):
        return range(1)
    return range(-origin[axis], max(shape[axis], 1) - origin[axis])
