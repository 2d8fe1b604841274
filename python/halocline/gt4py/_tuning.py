"""Tunes the stencils that a model calls."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

import halocline


@dataclass
class Search:
    seconds: float
    found: list[tuple[str, halocline.Tuning]] = field(default_factory=list)
    tuned: set[halocline.Frozen] = field(default_factory=set)

    def tune(self, name: str, call: halocline.Frozen, values: tuple[object, ...]) -> None:
        if call not in self.tuned:
            self.tuned.add(call)
            self.found.append((name, halocline.Tuning(*call._tune(self.seconds, values, {}))))


SEARCH: ContextVar[Search | None] = ContextVar("search", default=None)


@contextlib.contextmanager
def tuning(seconds: float = 20.0) -> Iterator[list[tuple[str, halocline.Tuning]]]:
    """Tunes each stencil that this thread calls within the block, once for each domain.

    A call runs as usual, and is then tuned for about `seconds` on copies of its arrays. Later calls
    use the result, in any process. The yielded list collects each stencil's name and result.
    """
    search = Search(seconds)
    token = SEARCH.set(search)
    try:
        yield search.found
    finally:
        SEARCH.reset(token)
