"""Statements of the `.stencil` language, each with the line of Python that it came from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Statement(NamedTuple):
    text: str
    """The whole of a simple statement, or the header of a compound one, such as `if x > 0`."""
    line: int
    """The line in the Python function, counted from 1."""
    target: str | None = None
    """The GT4Py name of the variable that the statement assigns."""
    blocks: Sequence[list[Statement]] = ()


def assignments(block: list[Statement]) -> Iterator[tuple[str, int]]:
    """Yields the target and the line of each assignment, at any depth."""
    for statement in block:
        if statement.target:
            yield statement.target, statement.line
        for inner in statement.blocks:
            yield from assignments(inner)


def lines(block: list[Statement], depth: int = 1) -> Iterator[tuple[str, int]]:
    """Each line of the text, with the line of Python that it came from."""
    indent = "    " * depth
    for statement in block:
        if not statement.blocks:
            yield indent + statement.text, statement.line
            continue
        body, *otherwise = statement.blocks
        yield f"{indent}{statement.text} {{", statement.line
        yield from lines(body, depth + 1)
        for branch in filter(None, otherwise):
            yield f"{indent}}} else {{", statement.line
            yield from lines(branch, depth + 1)
        yield f"{indent}}}", statement.line
