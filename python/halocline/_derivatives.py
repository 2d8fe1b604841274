"""`jvp` and `vjp`, which treat a stencil as a pure function of its arguments."""

import copy
import importlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from halocline._errors import ArgumentError
from halocline._native import Frozen
from halocline._stencil import AXES, Domain, Origin, Parameter, Stencil

Values = dict[str, Any]

PREFIX = "d_"


@dataclass(frozen=True)
class Blank:
    """An array that a launch must allocate."""

    shape: tuple[int, ...]
    dtype: str
    fill: float | None = 0
    """The value of every element, or `None` if the launch overwrites them all."""


class Launch(Protocol):
    """Runs a stencil without changing the caller's arrays, in one array library."""

    def __call__(
        self, stencil: Frozen, arguments: Values, written: Sequence[str], scalars: set[str]
    ) -> Values:
        """Returns the `written` arrays. An argument may be a `Blank`."""


def launch_on_copies(
    stencil: Frozen, arguments: Values, written: Sequence[str], scalars: set[str]
) -> Values:
    """The `Launch` for NumPy, CuPy and PyTorch, whose arrays can be written in place."""
    arrays = (each for key, each in arguments.items() if key not in scalars)
    like = max(arrays, key=lambda each: getattr(each, "ndim", -1))
    name = type(like).__module__.partition(".")[0]
    library = importlib.import_module(name if name in ("cupy", "torch") else "numpy")
    placement = {"device": like.device} if name == "torch" else {}
    own = dict(arguments)
    for key, value in arguments.items():
        if isinstance(value, Blank):
            allocate, fill = (
                (library.empty, ()) if value.fill is None else (library.full, (value.fill,))
            )
            own[key] = allocate(
                value.shape, *fill, dtype=getattr(library, value.dtype), **placement
            )
        elif key in written and (hasattr(value, "mask") or hasattr(value, "dims")):
            # The call needs the mask of a masked array, and checks the labels of a `DataArray`.
            own[key] = copy.deepcopy(value)
        elif key in written:
            own[key] = value.clone() if name == "torch" else library.array(value)
    stencil(**own)
    return {key: own[key] for key in written}


def given(values: Mapping[str, Any]) -> Values:
    """`values` without those that are `None`, which means the same as omitting them."""
    return {name: value for name, value in values.items() if value is not None}


class Function:
    """A stencil on one domain, as a function from its arguments to the fields that it writes."""

    def __init__(
        self,
        stencil: object,
        arguments: Mapping[str, Any],
        origin: Origin | None,
        domain: Domain | None,
        launch: Launch = launch_on_copies,
    ) -> None:
        """Only the shapes of `arguments` are used."""
        if domain is None and origin is not None:
            raise ArgumentError("a derivative with an `origin` needs a `domain` too")
        words: Mapping[str, str] = {}
        if not isinstance(stencil, Stencil):
            translate = importlib.import_module("halocline.gt4py._inspect").translated
            stencil, words, origin = translate(stencil, arguments, origin, domain)
        assert isinstance(stencil, Stencil)
        self._words, self._origin, self._launch = words, origin, launch
        self._given = {
            self._word(name): tuple(getattr(value, "shape", ()))
            for name, value in given(arguments).items()
        }
        self._stencil = stencil._on(domain or _fitted_domain(stencil, self._given))
        shapes = self._stencil._program.shapes(None)[1]
        self._shapes = {p.name: tuple(s) for p, s in zip(self.parameters, shapes, strict=True)}
        if unknown := self._given.keys() - self._shapes.keys():
            raise ArgumentError(f"`{stencil.name}` has no parameter `{min(unknown)}`")

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self._stencil.parameters

    def is_scalar(self, name: str) -> bool:
        return any(p.name == self._word(name) and p.axes is None for p in self.parameters)

    def inputs(self) -> list[str]:
        """The names of the floats that were given.

        A field that is only written is among them, since the points that it keeps are results too.
        """
        own = {p.name: p for p in self.parameters if p.name in self._given}
        return [name for name, p in self._named(own).items() if p.dtype.startswith("float")]

    def __call__(self, arguments: Mapping[str, Any]) -> Values:
        return self._named(self._run(self._stencil, arguments, {}))

    def tangent(
        self, arguments: Mapping[str, Any], tangents: Mapping[str, Any]
    ) -> tuple[Values, Values]:
        """Returns the outputs, and the tangents of those that are floats."""
        seeds = self._worded(tangents)
        results = self._run(self._stencil.tangent(wrt=list(seeds)), arguments, seeds)
        outputs = {p.name: results[p.name] for p in self.parameters if p.name in results}
        slopes = {word: results[PREFIX + word] for word in outputs if PREFIX + word in results}
        return self._named(outputs), self._named(slopes)

    def adjoint(
        self,
        arguments: Mapping[str, Any],
        cotangents: Mapping[str, Any],
        wrt: Collection[str],
        checkpoints: int | None = None,
    ) -> Values:
        """Returns the cotangents of the inputs `wrt`, given those of some outputs."""
        seeds, words = self._worded(cotangents), [self._word(name) for name in wrt]
        outputs = [p.name for p in self.parameters if p.written and p.dtype.startswith("float")]
        if others := seeds.keys() - outputs:
            raise ArgumentError(f"`{min(others)}` has a cotangent, but is no output of floats")
        stencil = self._stencil.adjoint(wrt=words, checkpoints=checkpoints)
        results = self._run(stencil, arguments, seeds, [PREFIX + word for word in words])
        return self._named({word: results[PREFIX + word] for word in words})

    def _run(
        self,
        stencil: Stencil,
        arguments: Mapping[str, Any],
        derivatives: Values,
        wanted: Sequence[str] = (),
    ) -> Values:
        """Runs the stencil or a derivative. Returns what it writes, and the `wanted` arrays."""
        values = self._worded(arguments) | {PREFIX + k: v for k, v in derivatives.items()}
        primals = {p.name: p for p in self.parameters}
        origins = dict(self._origin) if isinstance(self._origin, Mapping) else {}
        for each in stencil.parameters:
            primal = primals.get(each.name) or primals[each.name.removeprefix(PREFIX)]
            shape = self._given.get(primal.name, self._shapes[primal.name])
            if primal.name in origins:
                origins[each.name] = origins[primal.name]
            if each.name in values:
                self._require_shape(each, values[each.name], shape)
                if each.written and isinstance(values[each.name], int | float):
                    values[each.name] = Blank(shape, each.dtype, values[each.name])
            elif each.axes is None:
                values |= {} if each.name in primals else {each.name: 0.0}
            elif each.name not in primals:
                # The cotangent of a field that is only read is stored on all its default points.
                is_filled = each.written and not (each.read or primal.written)
                is_zeroed = not is_filled or shape != self._shapes[primal.name]
                values[each.name] = Blank(shape, each.dtype, 0 if is_zeroed else None)
            elif primal.written and not primal.read:
                values[each.name] = Blank(shape, each.dtype) if each.written else None
        written = [
            p.name
            for p in stencil.parameters
            if (p.written or p.name in wanted) and p.name in values
        ]
        scalars = {p.name for p in stencil.parameters if p.axes is None}
        frozen = stencil.freeze(origin=origins or self._origin)
        return self._launch(frozen, values, written, scalars)

    def _require_shape(self, parameter: Parameter, value: Any, shape: tuple[int, ...]) -> None:
        own = tuple(getattr(value, "shape", ()))
        if own != shape:
            raise ArgumentError(f"`{parameter.name}` needs the shape {shape}, not {own}")

    def _word(self, name: str) -> str:
        """The name that a parameter has in the stencil's text."""
        return self._words.get(name, name)

    def _worded(self, values: Mapping[str, Any]) -> Values:
        return {self._word(name): value for name, value in given(values).items()}

    def _named(self, values: Values) -> Values:
        names = {word: name for name, word in self._words.items()}
        return {names.get(word, word): value for word, value in values.items()}


def _fitted_domain(stencil: Stencil, shapes: Mapping[str, tuple[int, ...]]) -> Domain:
    """The stencil's own domain, or else the one for which the arrays have their default shapes."""
    domain, defaults = stencil._program.shapes(None)
    if stencil._states_domain():
        return domain
    found: dict[str, tuple[int, str]] = {}
    for each, default in zip(stencil.parameters, defaults, strict=True):
        for axis, size, usual in zip(each.axes or "", shapes.get(each.name, ()), default):
            own = domain[AXES.index(axis)] + size - usual
            first, other = found.setdefault(axis, (own, each.name))
            if first != own:
                raise ArgumentError(
                    f"`{other}` and `{each.name}` fit different domains along {axis}, of {first} "
                    f"and {own} points; give a `domain`"
                )
    return [found.get(axis, (size,))[0] for axis, size in zip(AXES, domain, strict=True)]


def jvp(
    stencil: object,
    arguments: Mapping[str, Any],
    tangents: Mapping[str, Any],
    *,
    origin: Origin | None = None,
    domain: Domain | None = None,
) -> tuple[Values, Values]:
    """Returns a stencil's outputs, and their derivatives along the `tangents` of some inputs.

    `stencil` is a `Stencil`, or one of GT4Py. No argument is changed: the outputs are new arrays,
    and a field that is only written may be omitted. `origin` and `domain` are as for a call.
    """
    return Function(stencil, arguments, origin, domain).tangent(arguments, tangents)


def vjp(
    stencil: object,
    arguments: Mapping[str, Any],
    *,
    wrt: Collection[str] | None = None,
    origin: Origin | None = None,
    domain: Domain | None = None,
    checkpoints: int | None = None,
) -> tuple[Values, Callable[[Mapping[str, Any]], Values]]:
    """Returns a stencil's outputs, and a function from their cotangents to those of the inputs.

    `wrt` defaults to all floats among the `arguments`. A missing cotangent counts as zero. The
    function reads the `arguments`, so they must not change before it is called. The rest is as for
    `jvp` and `Stencil.adjoint`.
    """
    function, held = Function(stencil, arguments, origin, domain), dict(arguments)
    inputs = function.inputs() if wrt is None else [wrt] if isinstance(wrt, str) else list(wrt)
    return function(held), lambda seeds: function.adjoint(held, seeds, inputs, checkpoints)
