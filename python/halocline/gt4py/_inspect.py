"""What the backend makes of a GT4Py stencil, for people to read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import halocline

from ._launch import Launcher


def text(stencil: object, domain: Sequence[int] | None = None) -> str:
    """A stencil in the `.stencil` language, which every `halocline` command reads.

    Its fields are taken to be separate arrays. A stencil that computes the levels that it reads
    needs a `domain`, and its arrays are taken to have just the levels of that.
    """
    template = launcher_of(stencil).template
    indexed = [each.name for each in template.parameters if each.levels]
    if indexed and (domain is None or len(domain) != 3):
        raise halocline.ArgumentError(
            f"`{template.name}` computes the levels of `{indexed[0]}` that it uses, "
            "so its text needs a `domain` of three numbers"
        )
    return template.text({name: range(domain[2]) for name in indexed if domain}, {})


def explain(
    stencil: object, domain: Sequence[int], *, target: Literal["cpu", "cuda"] | None = None
) -> str:
    """What `halocline explain` tells of a stencil's `text`. `target` defaults to its backend's."""
    launcher = launcher_of(stencil)
    if target is None:
        target = "cuda" if getattr(built(stencil), "backend", "") == "halocline:gpu" else "cpu"
    program = halocline.compile(text(stencil, domain), domain=domain, **launcher.options)
    return program.explain(target=target)


def built(stencil: object) -> object:
    """The stencil object within GT4Py's lazy and frozen stencils, and within NDSL's."""
    for wrapped in ("stencil_object", "implementation"):
        stencil = getattr(stencil, wrapped, stencil)
    return stencil


def launcher_of(stencil: object) -> Launcher:
    run = getattr(built(stencil), "run", None)
    launcher = getattr(run, "__globals__", {}).get("_launcher_")
    if not isinstance(launcher, Launcher):
        raise halocline.ArgumentError(
            "`stencil` needs a GT4Py stencil whose backend is `halocline:cpu` or `halocline:gpu`"
        )
    return launcher
