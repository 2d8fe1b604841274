"""A reader for programs in the Open Earth Compiler's syntax that have only parallel applies."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Vec = tuple[int, ...]
VALUE = r"%[\w.]+(?:#\d+)?"


class ProgramError(ValueError):
    """The program is malformed, or uses something that the peers do not take."""


def add(a: Vec, b: Vec) -> Vec:
    return tuple(x + y for x, y in zip(a, b))


@dataclass(frozen=True)
class Box:
    """The half-open range `lo <= (i, j, k) < hi`."""

    lo: Vec
    hi: Vec

    @property
    def shape(self) -> Vec:
        return tuple(hi - lo for lo, hi in zip(self.lo, self.hi))

    def moved(self, offset: Vec) -> Box:
        return Box(add(self.lo, offset), add(self.hi, offset))

    def hull(self, other: Box) -> Box:
        return Box(tuple(map(min, self.lo, other.lo)), tuple(map(max, self.hi, other.hi)))

    def within(self, outer: Box, dims: Vec = (0, 1, 2)) -> tuple[slice, ...]:
        """The slices that select this box from an array whose bounds are `outer`."""
        if any(self.lo[d] < outer.lo[d] or self.hi[d] > outer.hi[d] for d in dims):
            raise ProgramError(f"{self} reaches outside {outer}")
        return tuple(slice(self.lo[d] - outer.lo[d], self.hi[d] - outer.lo[d]) for d in dims)


@dataclass
class Op:
    """An operation, named without its dialect. Only an apply and an if have regions."""

    name: str
    results: list[str]
    operands: list[str]
    attrs: dict[str, Any] = field(default_factory=dict)
    regions: list[list[Op]] = field(default_factory=list)


@dataclass
class Field:
    """A field argument: the axes that it has (0, 1 and 2 are i, j and k), and its bounds."""

    dims: Vec
    box: Box

    @property
    def shape(self) -> Vec:
        return tuple(self.box.shape[d] for d in self.dims)


@dataclass
class Program:
    """A stencil function whose stores all cover the domain `box`.

    Its fields are named `argN` by position, as in Halocline.
    """

    name: str
    box: Box
    fields: dict[str, Field]
    loads: dict[str, str]  # from a temp to its field
    applies: list[Op]
    stores: dict[str, str]  # from a field to its temp

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(self.loads.values()))

    def on(self, domain: Vec) -> Program:
        """Returns this program resized to another domain, keeping the widths of its halos."""
        growth = tuple(new - old for new, old in zip(domain, self.box.hi))
        fields = {
            name: Field(f.dims, Box(f.box.lo, add(f.box.hi, growth)))
            for name, f in self.fields.items()
        }
        box = Box(self.box.lo, domain)
        return Program(self.name, box, fields, self.loads, self.applies, self.stores)

    def needed_boxes(self) -> dict[str, Box]:
        """Bounds inference: the required region of each live apply result, in program order."""
        needed = dict.fromkeys(self.stores.values(), self.box)
        for apply in reversed(self.applies):
            source = dict(zip(apply.attrs["parameters"], apply.operands))
            for box in [needed[result] for result in apply.results if result in needed]:
                for op in walk(apply.regions[0]):
                    if op.name == "access":
                        temp, read = source[op.operands[0]], box.moved(op.attrs["offset"])
                        needed[temp] = read.hull(needed.get(temp, read))
        return {r: needed[r] for apply in self.applies for r in apply.results if r in needed}


def walk(ops: list[Op]) -> Iterator[Op]:
    for op in ops:
        yield op
        for region in op.regions:
            yield from walk(region)


def read(path: Path) -> Program:
    """Parses the first `stencil.program` in a file, which must have one operation on each line."""
    text = re.sub(r"//.*", "", path.read_text())
    head = re.search(r"func\s+@(\w+)\s*\(([^)]*)\)\s*attributes\s*\{stencil\.program\}\s*\{", text)
    if not head:
        raise ProgramError("no function is marked stencil.program")
    argument = {value: f"arg{n}" for n, value in enumerate(re.findall(VALUE, head[2]))}
    count = len(argument)
    fields, loads, applies, stores, boxes = {}, {}, [], {}, []
    for op in _block(filter(None, map(str.strip, text[head.end() :].splitlines())))[0]:
        if op.name == "cast":
            name = argument[op.results[0]] = argument[op.operands[0]]
            fields[name] = Field(op.attrs["dims"], op.attrs["box"])
        elif op.name == "load":
            loads[op.results[0]] = argument[op.operands[0]]
        elif op.name == "apply":
            applies.append(op)
        elif op.name == "store":
            stores[argument[op.operands[1]]] = op.operands[0]
            boxes.append(op.attrs["box"])
        elif op.name != "return":
            raise ProgramError(f"the peers do not take {op.name}")
    if len(fields) < count:
        raise ProgramError("the peers take only fields as arguments")
    if len(stores) < len(boxes) or stores.keys() & loads.values():
        raise ProgramError("a stored field is also loaded, or is stored twice")
    if len(set(boxes)) != 1 or any(boxes[0].lo) or any(len(fields[n].dims) < 3 for n in stores):
        raise ProgramError("every store must cover exactly the domain")
    return Program(head[1], boxes[0], fields, loads, applies, stores)


def _block(lines: Iterator[str]) -> tuple[list[Op], str]:
    """Parses operations up to a closing brace. Returns them, and the line with that brace."""
    ops: list[Op] = []
    for line in lines:
        if line.startswith("}"):
            return ops, line
        op = _operation(line)
        if op.name == "apply":
            op.regions = [_block(lines)[0]]
        elif op.name == "if":
            then, closer = _block(lines)
            if "else" not in closer:
                raise ProgramError(f"scf.if without else: {line}")
            op.regions = [then, _block(lines)[0]]
        ops.append(op)
    raise ProgramError("a closing brace is missing")


def _operation(line: str) -> Op:
    match = re.fullmatch(rf"(?:({VALUE})(?::(\d+))?\s*=\s*)?(?:\w+\.)?(\w+)(.*)", line)
    if not match:
        raise ProgramError(f"cannot read: {line}")
    result, count, name, rest = match.groups()
    if keyword := re.search(r"\b(unroll|seq)\b", rest):
        raise ProgramError(f"the peers do not take {keyword[0]}")
    results = [f"{result}#{n}" for n in range(int(count))] if count else [result] if result else []
    op = Op(name, results, re.findall(VALUE, rest))
    vectors = [tuple(map(int, v.split(","))) for v in re.findall(r"\[([-\d, ]+)\]", rest)]
    if name == "cast":
        sizes = rest[rest.rindex("<") + 1 :].split("x")[:-1]
        op.attrs.update(box=Box(*vectors), dims=tuple(d for d in range(3) if sizes[d] != "0"))
    elif name == "store":
        op.attrs["box"] = Box(*vectors)
    elif name == "access":
        op.attrs["offset"] = vectors[0]
    elif name == "apply":
        op.attrs["parameters"], op.operands = op.operands[::2], op.operands[1::2]
    elif name == "constant":
        op.attrs["value"] = float(rest.split()[0])
    elif name == "cmpf":
        op.name = rest.split('"')[1]
    return op
