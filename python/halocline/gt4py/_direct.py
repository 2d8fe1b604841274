"""Calls a stencil without GT4Py's layers, which take longer than all the rest of a deferred call."""

from collections.abc import Callable, Sequence
from typing import Any

from ._inspect import launcher_of
from ._launch import Origins, waits_for_gpu

DirectCall = Callable[[Sequence[Any]], None]


def direct_call(
    stencil: Any, domain: Sequence[int], origins: Origins, names: Sequence[str]
) -> DirectCall | None:
    """Returns what `stencil.run` does for values in the order of `names`, but for its timestamps.

    The result is `None` if `run` does more than to launch, or `names` lacks a parameter.
    """
    launcher = launcher_of(stencil)
    wanted = [each.name for each in launcher.template.parameters]
    waits = waits_for_gpu(stencil.backend, stencil.options["backend_opts"])
    if waits or not launcher.template.has_effect or not set(wanted) <= set(names):
        return None
    run = launcher.place(stencil.definition_func, domain, origins).run
    positions = [names.index(name) for name in wanted]
    return lambda values: run(tuple([values[position] for position in positions]))
