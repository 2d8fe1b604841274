"""OIR's expressions as text of the `.stencil` language. OIR spells out every cast, and so do we."""

# GT4Py annotates only some of its functions.
# mypy: allow-untyped-calls

from __future__ import annotations

import enum
import itertools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from gt4py.cartesian.gtc import common, oir
from gt4py.cartesian.gtc.common import DataType, NativeFunction

import halocline

from ._statements import Use

TYPES = {
    DataType.BOOL: "bool",
    DataType.INT8: "i8",
    DataType.INT16: "i16",
    DataType.INT32: "i32",
    DataType.INT64: "i64",
    DataType.FLOAT32: "f32",
    DataType.FLOAT64: "f64",
}

RENAMED = {
    NativeFunction.ARCSIN: "asin",
    NativeFunction.ARCCOS: "acos",
    NativeFunction.ARCTAN: "atan",
    NativeFunction.ARCSINH: "asinh",
    NativeFunction.ARCCOSH: "acosh",
    NativeFunction.ARCTANH: "atanh",
    NativeFunction.ROUND_AWAY_FROM_ZERO: "round_away",
}
CASTS = {NativeFunction.INT32, NativeFunction.INT64, NativeFunction.FLOAT32, NativeFunction.FLOAT64}
ROUNDINGS = {NativeFunction.FLOOR, NativeFunction.CEIL, NativeFunction.TRUNC}

# The language's `pow` takes floats, which cannot hold every whole power.
WHOLE_POWER = """\
fn whole_power(base, exponent) {
    factor = base; left = abs(exponent); power = base ** 0
    while left > 0 {
        if left % 2 == 1 { power *= factor }
        factor *= factor; left = left // 2
    }
    return if exponent >= 0 or abs(base) == 1 then power else 0
}"""

# The language bounds nesting, and each bracket takes a few of its 64 levels.
MAX_BRACKETS = 12

# Every word that the text may hold, apart from the stencil's own names.
WORDS = """and else false for if in not or return then true while i j k ni nj nk
at backward const forward inf inout nan out stencil var whole_power within"""
RESERVED = {
    *WORDS.split(),
    *TYPES.values(),
    *RENAMED.values(),
    *(function.value for function in NativeFunction),
}


class Binding(enum.IntEnum):
    """How tightly the outermost operator of an expression holds its operands."""

    CHOICE = enum.auto()
    OR = enum.auto()
    AND = enum.auto()
    NOT = enum.auto()
    COMPARISON = enum.auto()
    SUM = enum.auto()
    PRODUCT = enum.auto()
    NEGATION = enum.auto()
    POWER = enum.auto()
    ATOM = enum.auto()


BINDINGS = {"or": Binding.OR, "and": Binding.AND}
BINDINGS |= dict.fromkeys("+-", Binding.SUM) | dict.fromkeys("*/", Binding.PRODUCT)


class Text(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM

    def above(self, binding: int) -> str:
        """As an operand that must hold more tightly than `binding`."""
        return self.text if self.binding > binding else f"({self.text})"

    def cast(self, dtype: DataType) -> Text:
        return Text(f"{TYPES[dtype]}({self.text})")

    def is_deep(self) -> bool:
        steps = (1 if bracket == "(" else -1 for bracket in re.findall(r"[()]", self.text))
        return (
            self.text.count("(") > MAX_BRACKETS and max(itertools.accumulate(steps)) > MAX_BRACKETS
        )


class Part(NamedTuple):
    """A piece of a deep expression, which a statement before it has to assign to a new local."""

    name: str
    dtype: DataType
    text: str
    reads: list[Use]


class Names:
    """Python's names as the language's, changed only if they have to be."""

    def __init__(self, names: Iterable[str]) -> None:
        names = list(map(str, names))
        self.own = {name: name for name in names if name.isascii() and name not in RESERVED}
        self.taken = RESERVED | set(self.own)
        self.own |= {name: self.fresh(name) for name in names if name not in self.own}

    def __getitem__(self, name: str) -> str:
        return self.own[name]

    def fresh(self, wish: str) -> str:
        name = "".join(c if c.isascii() else f"u{ord(c):x}" for c in wish)
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


class Expressions:
    """Writes expressions, and notes what they read."""

    def __init__(self, stencil: oir.Stencil) -> None:
        declarations = [*stencil.params, *stencil.declarations]
        self.declarations: dict[str, Any] = {each.name: each for each in declarations}
        self.parameters = {str(each.name) for each in stencil.params}
        self.names = Names(self.declarations)
        self.levels: dict[str, tuple[str, str]] = {}
        """For each field with computed levels, the constants that hold its array's k range."""
        self.clamps_offsets = False
        """Whether constant k offsets are clamped too, since their levels are not known yet."""
        self.reads: list[Use] = []
        self.parts: list[Part] | None = None
        """`None` where no statement can stand before the expression."""

    def take_reads(self) -> list[Use]:
        reads, self.reads = self.reads, []
        return reads

    def value(self, node: Any) -> Text:
        first = len(self.reads)
        text = self.whole(node)
        if self.parts is None or not text.is_deep():
            return text
        name = self.names.fresh(f"part{len(self.names.taken)}")
        self.parts.append(Part(name, node.dtype, text.text, self.reads[first:]))
        self.reads[first:] = [Use(name, is_here=True)]
        return Text(name)

    def whole(self, node: Any) -> Text:
        match node:
            case oir.FieldAccess():
                text, use = self.access(node)
                self.reads.append(use)
                return Text(text)
            case oir.ScalarAccess():
                self.reads.append(Use(node.name, is_here=True))
                return Text(self.names[node.name])
            case oir.Literal():
                return Text(literal(node)).cast(node.dtype)
            case oir.IteratorAccess():
                return Text(node.name.value.lower()).cast(node.dtype)
            case oir.Cast(expr=oir.Literal() as whole) if is_small_whole(whole):
                return Text(literal(whole)).cast(node.dtype)
            case oir.Cast():
                return self.value(node.expr).cast(node.dtype)
            case oir.UnaryOp():
                return self.unary(node)
            case oir.BinaryOp():
                return self.binary(node)
            case oir.TernaryOp():
                parts = (self.value(part).text for part in (node.cond, node.true_expr))
                text = "if {} then {} else {}".format(*parts, self.value(node.false_expr).text)
                return Text(text, Binding.CHOICE)
            case oir.NativeFuncCall():
                return self.call(node)
        raise halocline.CompileError(f"Halocline does not know GT4Py's {type(node).__name__}")

    def converted(self, node: Any, dtype: DataType) -> Text:
        return self.value(node) if node.dtype == dtype else self.value(node).cast(dtype)

    def number(self, node: Any) -> Text:
        """NumPy orders truths as numbers; the language has to be told."""
        return self.converted(node, DataType.INT8 if node.dtype.isbool() else node.dtype)

    def unary(self, node: oir.UnaryOp) -> Text:
        operand = self.value(node.expr)
        match node.op:
            case common.UnaryOperator.NOT:
                return Text(f"not {operand.above(Binding.NOT)}", Binding.NOT)
            case common.UnaryOperator.NEG:
                return Text(f"-{operand.above(Binding.NEGATION)}", Binding.NEGATION)
        return operand

    def binary(self, node: oir.BinaryOp) -> Text:
        sign = node.op.value
        operand = self.value if sign in ("and", "or", "==", "!=") else self.number
        left, right = operand(node.left), operand(node.right)
        binding = BINDINGS.get(sign, Binding.COMPARISON)
        chains = binding != Binding.COMPARISON
        return Text(f"{left.above(binding - chains)} {sign} {right.above(binding)}", binding)

    def call(self, node: oir.NativeFuncCall) -> Text:
        first = node.args[0]
        if node.func in CASTS or (node.func in ROUNDINGS and not first.dtype.isfloat()):
            return self.converted(first, node.dtype)
        if node.func == NativeFunction.POW:
            return self.power(first, node.args[1], node.dtype)
        arguments = ", ".join(self.number(each).text for each in node.args)
        result = Text(f"{RENAMED.get(node.func, node.func.value)}({arguments})")
        return result.cast(node.dtype) if first.dtype.isbool() else result

    def power(self, base: Any, exponent: Any, dtype: DataType) -> Text:
        """A whole exponent stays bare, so that it means multiplications."""
        left, constant = self.converted(base, dtype), constant_of(exponent)
        if isinstance(exponent, oir.Literal) and float(exponent.value) == 0.5:
            return Text(f"sqrt({left.text})")  # as NumPy does
        if constant is not None and dtype.isfloat():
            return Text(f"{left.above(Binding.POWER)} ** {constant!r}", Binding.POWER)
        right = self.converted(exponent, dtype)
        return Text(f"{'pow' if dtype.isfloat() else 'whole_power'}({left.text}, {right.text})")

    def access(self, node: oir.FieldAccess) -> tuple[str, Use]:
        has, offset = self.declarations[node.name].dimensions, node.offset
        subscripts = []
        if isinstance(offset, common.CartesianOffset):
            steps = zip("ijk", (offset.i, offset.j, offset.k), has, strict=True)
            subscripts = [f"{axis}{step:+}" for axis, step, is_axis in steps if step and is_axis]
            if self.clamps_offsets and offset.k and has[2]:
                subscripts[-1] = self.clamped(node.name, subscripts[-1])
        elif has[2]:
            subscripts = [self.level(node.name, offset)]
        use = Use(node.name, is_here=not subscripts)
        subscripts += [self.index(each).text for each in node.data_index]
        name = self.names[node.name]
        return (f"{name}[{', '.join(subscripts)}]" if subscripts else name), use

    def index(self, node: Any) -> Text:
        constant = constant_of(node)
        return self.value(node) if constant is None else Text(str(constant))

    def level(self, name: str, offset: Any) -> str:
        if isinstance(offset, common.VariableKOffset):
            return self.clamped(name, f"k + {self.index(offset.k).above(Binding.SUM)}")
        level = str(offset.k) if isinstance(offset.k, int) else self.index(offset.k).text
        return f"k = {level}" if level.isdigit() else self.clamped(name, level)

    def clamped(self, name: str, level: str) -> str:
        """As in GT4Py's `numpy` backend, a computed level stops at the ends of the array."""
        if name not in self.parameters:
            return f"k = {level} within 0..nk"
        if name not in self.levels:
            self.levels[name] = self.names.fresh(f"{name}_lo"), self.names.fresh(f"{name}_hi")
        return f"k = {level} within {'..'.join(self.levels[name])}"


def literal(node: oir.Literal) -> str:
    text = str(getattr(node.value, "value", node.value))
    if node.dtype.isbool():
        return "true" if text.lower() in ("true", "1") else "false"
    return repr(float(text)) if node.dtype.isfloat() else str(int(text))


def is_small_whole(node: oir.Literal) -> bool:
    """Whether it is an integer that an f64 holds, so that it is rounded only once."""
    return bool(node.dtype.isinteger()) and abs(int(node.value)) < 2**53


def constant_of(node: Any) -> float | None:
    """The value of a literal that is a whole number, with or without a sign."""
    match node:
        case oir.UnaryOp(op=common.UnaryOperator.NEG):
            operand = constant_of(node.expr)
            return None if operand is None else -operand
        case oir.Literal() if node.dtype.isinteger():
            return int(node.value)
        case oir.Literal() if node.dtype.isfloat() and float(node.value).is_integer():
            return float(node.value)
    return None
