"""Statements that are already text, with what they read and assign."""

from __future__ import annotations

import enum
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple


class Use(NamedTuple):
    name: str
    is_here: bool
    """Whether it is at the point itself."""


class Kind(enum.Enum):
    SIMPLE = enum.auto()
    IF = enum.auto()
    WHILE = enum.auto()
    REGION = enum.auto()
    """`at`, `forward` or `backward`."""


@dataclass(frozen=True)
class Statement:
    kind: Kind
    text: str
    """All of a simple statement; of the others, what stands before the block."""
    line: int
    """In the source of the Python function, from 1."""
    reads: list[Use] = field(default_factory=list)
    target: Use | None = None
    blocks: list[list[Statement]] = field(default_factory=list)

    @property
    def uses(self) -> list[Use]:
        """Its own, without those of its blocks."""
        return [*self.reads, self.target] if self.target else self.reads

    @cached_property
    def names(self) -> dict[str, None]:
        """All that it uses, however deep, in order."""
        inner = (name for block in self.blocks for each in block for name in each.names)
        return dict.fromkeys([*(use.name for use in self.uses), *inner])


def walk(block: list[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        for inner in statement.blocks:
            yield from walk(inner)


def pruned(block: list[Statement], outputs: set[str]) -> list[Statement]:
    """Only what the outputs depend on. The language refuses a local that is never read."""
    sources: defaultdict[str, set[str]] = defaultdict(set)

    def gather(block: list[Statement], around: set[str]) -> None:
        for statement in block:
            read = around | {use.name for use in statement.reads}
            if statement.target:
                sources[statement.target.name] |= read
            for inner in statement.blocks:
                gather(inner, read)

    def keep(block: list[Statement]) -> list[Statement]:
        kept = (replace(each, blocks=list(map(keep, each.blocks))) for each in block)
        return [s for s in kept if any(s.blocks) or (s.target and s.target.name in live)]

    gather(block, set())
    live, pending = set(outputs), list(outputs)
    while pending:
        found = sources[pending.pop()] - live
        live |= found
        pending += found
    return keep(block)


def declared(
    block: list[Statement], temporaries: Mapping[str, str], volumes: set[str]
) -> list[Statement]:
    """Adds the declarations of the temporaries.

    GTScript may read one where it was never assigned, so each starts as 0. A volume that is used
    only at the point itself is declared as far in as can be, where it needs no memory.
    """
    roaming = {use.name for each in walk(block) for use in each.uses if not use.is_here}

    def declare(block: list[Statement], names: set[str]) -> list[Statement]:
        users: defaultdict[str, list[int]] = defaultdict(list)
        for position, statement in enumerate(block):
            for name in filter(names.__contains__, statement.names):
                users[name].append(position)
        result = []
        for position, statement in enumerate(block):
            new = [name for name in statement.names if users[name][:1] == [position]]
            inner = {name for name in new if len(users[name]) == 1 and sinks(name, statement)}
            for name in new:
                if name not in inner:
                    result.append(Statement(Kind.SIMPLE, temporaries[name], statement.line))
            blocks = [declare(each, inner) for each in statement.blocks]
            result.append(replace(statement, blocks=blocks))
        return result

    def sinks(name: str, statement: Statement) -> bool:
        return (
            statement.kind in (Kind.IF, Kind.REGION)
            and name in volumes
            and name not in roaming
            and all(use.name != name for use in statement.uses)
        )

    # Those of several sections come first, since one between two sweeps would part them.
    sections = Counter(name for statement in block for name in statement.names)
    inner = {n for s in block for n in s.names if sections[n] == 1 and sinks(n, s)}
    outer = [name for name in sections if name in temporaries and name not in inner]
    return [
        *(Statement(Kind.SIMPLE, temporaries[name], 1) for name in outer),
        *declare(block, inner),
    ]


def lines(block: list[Statement], depth: int = 1) -> Iterator[tuple[str, int]]:
    """Each line of the text, with the line of Python that it came from."""
    indent = "    " * depth
    for statement in block:
        if statement.kind == Kind.SIMPLE:
            yield indent + statement.text, statement.line
            continue
        body, *otherwise = statement.blocks
        yield f"{indent}{statement.text} {{", statement.line
        yield from lines(body, depth + 1)
        for branch in filter(None, otherwise):
            yield f"{indent}}} else {{", statement.line
            yield from lines(branch, depth + 1)
        yield f"{indent}}}", statement.line
