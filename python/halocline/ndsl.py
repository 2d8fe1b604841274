"""Runs models that are written with NDSL, such as PyFV3 and PySHiELD, on Halocline.

This module knows the private names of NDSL 2026.
"""

# NDSL annotates only some of its functions.
# mypy: allow-untyped-calls

import functools
from collections.abc import Callable
from typing import Any

# isort: off
import ndsl  # first, since it refuses to load after GT4Py
from ndsl.comm.communicator import Communicator
from ndsl.config.backend import _NDSL_TO_GT4PY_BACKEND_NAMING as BACKENDS
from ndsl.dsl import stencil
from ndsl.halo.updater import HaloUpdater
# isort: on

import halocline.gt4py  # noqa: F401
from halocline import fuse
from halocline._native import Unwatched, defer, flush
from halocline.gt4py._direct import DirectCall, direct_call

__all__ = ["CPU", "GPU", "fuse", "install"]

CPU, GPU = "st:gt:cpu:KJI", "st:gt:gpu:KJI"
"""The names of NDSL's backends that Halocline takes over."""


@functools.cache
def install() -> None:
    """Makes NDSL's backends `CPU` and `GPU` use Halocline. Call it before making any `Backend`.

    It also pads arrays as a cubed sphere needs, and lets `fuse` plan across halo updates.
    """
    BACKENDS.update({CPU: "halocline:cpu", GPU: "halocline:gpu"})
    _follow(ndsl.SubtileGridSizer, _pad)
    _follow(stencil.FrozenStencil, _trust)
    _defer_halo_updates()


def _follow(cls: type[Any], finish: Callable[..., None]) -> None:
    """Calls `finish` after `cls.__init__`, with the same arguments."""
    initialise = cls.__init__

    @functools.wraps(initialise)
    def both(*args: Any, **kwargs: Any) -> None:
        initialise(*args, **kwargs)
        finish(*args, **kwargs)

    cls.__init__ = both


def _pad(sizer: Any, *args: Any, **kwargs: Any) -> None:
    """NDSL leaves arrays with i fastest unpadded, but a cubed sphere's stencils run on the padding."""
    backends = (each for each in (*args, *kwargs.values()) if isinstance(each, ndsl.Backend))
    if any(backend.as_gt4py().startswith("halocline:") for backend in backends):
        sizer._pad_non_interface_dimensions = True


class _Trusted(stencil.FrozenStencil):  # type: ignore[misc]
    """A stencil whose call does nothing to the arrays but pass them to Halocline."""

    _direct_calls: dict[tuple[object, ...], DirectCall | None]
    """For each count of positional arguments and order of keywords that NDSL has accepted."""

    @Unwatched
    def __call__(self, *args: Any, **kwargs: Any) -> None:
        if call := self._direct_calls.get(spelling := (len(args), *kwargs)):
            given = (*args, *kwargs.values())
            call([v._data if type(v) is ndsl.Quantity or hasattr(v, "dims") else v for v in given])
            return
        super().__call__(*args, **kwargs)
        if spelling not in self._direct_calls and not self.stencil_config.verbose:
            # NDSL drops the positional arguments that it has no name for.
            names = [*self._argument_names, *[""] * len(args)][: len(args)] + list(kwargs)
            call = direct_call(self.stencil_object, self.domain, self._field_origins, names)
            self._direct_calls[spelling] = call


def _trust(frozen: Any, *_: Any, **__: Any) -> None:
    is_ours = frozen.stencil_config.backend.as_gt4py().startswith("halocline:")
    is_inspected = frozen.comm is not None or stencil.ndsl_debugger
    if type(frozen) is stencil.FrozenStencil and is_ours and not is_inspected:
        frozen.__class__, frozen._direct_calls = _Trusted, {}


def _defer_halo_updates() -> None:
    start, wait = HaloUpdater.start, HaloUpdater.wait
    synchronise = Communicator.synchronize_vector_interfaces
    swap = ndsl.Quantity.swap_buffer

    def deferred_start(updater: Any, quantities_x: Any, quantities_y: Any = None) -> None:
        x, y = list(quantities_x), None if quantities_y is None else list(quantities_y)
        updater._halocline_quantities = x + (y or [])
        defer(lambda: start(updater, x, y), [each._data for each in updater._halocline_quantities])

    def deferred_wait(updater: Any) -> None:
        quantities = vars(updater).pop("_halocline_quantities", ())
        defer(lambda: wait(updater), [each._data for each in quantities])

    def deferred_synchronise(communicator: Any, x_quantity: Any, y_quantity: Any) -> None:
        arrays = x_quantity._data, y_quantity._data
        defer(lambda: synchronise(communicator, x_quantity, y_quantity), arrays)

    def swap_after_updates(quantity: Any, input_data: Any) -> None:
        flush("a quantity gets another array")
        swap(quantity, input_data)

    ndsl.Quantity.swap_buffer = swap_after_updates
    HaloUpdater.start, HaloUpdater.wait = Unwatched(deferred_start), Unwatched(deferred_wait)
    Communicator.synchronize_vector_interfaces = Unwatched(deferred_synchronise)
