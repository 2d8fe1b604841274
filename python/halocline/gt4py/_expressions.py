"""Translates expressions of OIR, GT4Py's optimisable IR, to `.stencil` text.

Every cast is explicit in OIR, and stays so in the text.
"""

# GT4Py annotates only some of its functions.
# mypy: allow-untyped-calls

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gt4py.cartesian.gtc import common, oir
from gt4py.cartesian.gtc.common import DataType, NativeFunction

import halocline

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

# Integer powers need a function of their own: the language's `pow` works in floats, which cannot
# represent every integer result.
WHOLE_POWER = """\
fn whole_power(base, exponent) {
    factor = base; left = abs(exponent); power = base ** 0
    while left > 0 {
        if left % 2 == 1 { power *= factor }
        factor *= factor; left = left // 2
    }
    return if exponent >= 0 or abs(base) == 1 then power else 0
}"""

# The deepest bracket nesting before an expression is split. The language allows 64 levels, and each
# bracket uses a few.
MAX_BRACKETS = 12

# The keywords and predefined names of the generated text, which variables must not take.
WORDS = """and else false for if in not or return then true while i j k ni nj nk
at backward const forward inf inout nan out stencil var whole_power within"""
RESERVED = {
    *WORDS.split(),
    *TYPES.values(),
    *RENAMED.values(),
    *(function.value for function in NativeFunction),
}


class Binding(enum.IntEnum):
    """The precedence of an expression's outermost operator, from loosest to tightest."""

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
    depth: int = 0
    """The nesting depth of round brackets in the text."""

    def above(self, binding: int) -> Text:
        """This text as an operand, in brackets unless it binds more tightly than `binding`."""
        return self if self.binding > binding else applied("", self)

    def cast(self, dtype: DataType) -> Text:
        return applied(TYPES[dtype], self)


def applied(function: str, *arguments: Text) -> Text:
    listed = joined(", ", arguments)
    return Text(f"{function}({listed.text})", depth=listed.depth + 1)


def joined(separator: str, items: Sequence[Text], binding: Binding = Binding.ATOM) -> Text:
    text = separator.join([each.text for each in items])
    return Text(text, binding, max([each.depth for each in items]))


def filled(form: str, *operands: Text, binding: Binding = Binding.ATOM) -> Text:
    """Substitutes `operands` for the `{}`s in `form`, which must have no round brackets."""
    text = form.format(*[each.text for each in operands])
    return Text(text, binding, max([each.depth for each in operands]))


class Part(NamedTuple):
    """A subexpression that nests too deeply, and is hoisted into a local before its statement."""

    name: str
    dtype: DataType
    text: str


class Names:
    """Maps Python names to `.stencil` names, changing only reserved and non-ASCII ones."""

    def __init__(self, names: Iterable[str]) -> None:
        names = list(map(str, names))
        self.own = {name: name for name in names if name.isascii() and name not in RESERVED}
        self.taken = RESERVED | set(self.own)
        self.own |= {name: self.fresh(name) for name in names if name not in self.own}

    def __getitem__(self, name: str) -> str:
        return self.own[name]

    def fresh(self, preferred: str) -> str:
        name = "".join(c if c.isascii() else f"u{ord(c):x}" for c in preferred)
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


class Expressions:
    """Translates expressions, and records the declarations that their text needs."""

    def __init__(self, stencil: oir.Stencil) -> None:
        declarations = [*stencil.params, *stencil.declarations]
        self.declarations: dict[str, Any] = {each.name: each for each in declarations}
        self.parameters = {str(each.name) for each in stencil.params}
        self.names = Names(self.declarations)
        self.levels: dict[str, tuple[str, str]] = {}
        """For each field read at computed levels, the constants that name its array's k range."""
        self.clamps_offsets = False
        """Whether to clamp constant k offsets too, in an interval with run-time bounds."""
        self.mentioned: dict[str, None] = {}
        """The GT4Py names of the variables that the text uses, as an ordered set."""
        self.has_whole_power = False
        self.parts: list[Part] | None = None
        """The hoisted subexpressions of this statement. `None` where hoisting is impossible."""

    def variable(self, name: str) -> str:
        self.mentioned[name] = None
        return self.names[name]

    def value(self, node: Any) -> Text:
        text = self.whole(node)
        if self.parts is None or text.depth <= MAX_BRACKETS:
            return text
        name = self.names.fresh(f"part{len(self.names.taken)}")
        self.parts.append(Part(name, node.dtype, text.text))
        return Text(name)

    def whole(self, node: Any) -> Text:
        match node:
            case oir.FieldAccess():
                return self.access(node)
            case oir.ScalarAccess():
                return Text(self.variable(node.name))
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
                operands = map(self.value, (node.cond, node.true_expr, node.false_expr))
                return filled("if {} then {} else {}", *operands, binding=Binding.CHOICE)
            case oir.NativeFuncCall():
                return self.call(node)
        raise halocline.CompileError(f"Halocline does not know GT4Py's {type(node).__name__}")

    def converted(self, node: Any, dtype: DataType) -> Text:
        return self.value(node) if node.dtype == dtype else self.value(node).cast(dtype)

    def number(self, node: Any) -> Text:
        """Translates `node` as a number. A bool is cast to i8, since NumPy treats it as 0 or 1."""
        return self.converted(node, DataType.INT8 if node.dtype.isbool() else node.dtype)

    def unary(self, node: oir.UnaryOp) -> Text:
        operand = self.value(node.expr)
        match node.op:
            case common.UnaryOperator.NOT:
                return filled("not {}", operand.above(Binding.NOT), binding=Binding.NOT)
            case common.UnaryOperator.NEG:
                return filled("-{}", operand.above(Binding.NEGATION), binding=Binding.NEGATION)
        return operand

    def binary(self, node: oir.BinaryOp) -> Text:
        sign = node.op.value
        operand = self.value if sign in ("and", "or", "==", "!=") else self.number
        left, right = operand(node.left), operand(node.right)
        binding = BINDINGS.get(sign, Binding.COMPARISON)
        chains = binding != Binding.COMPARISON
        return joined(f" {sign} ", (left.above(binding - chains), right.above(binding)), binding)

    def call(self, node: oir.NativeFuncCall) -> Text:
        first = node.args[0]
        if node.func in CASTS or (node.func in ROUNDINGS and not first.dtype.isfloat()):
            return self.converted(first, node.dtype)
        if node.func == NativeFunction.POW:
            return self.power(first, node.args[1], node.dtype)
        result = applied(RENAMED.get(node.func, node.func.value), *map(self.number, node.args))
        return result.cast(node.dtype) if first.dtype.isbool() else result

    def power(self, base: Any, exponent: Any, dtype: DataType) -> Text:
        """Translates a power. A constant integer exponent gets no cast, so that it multiplies."""
        left, constant = self.converted(base, dtype), constant_of(exponent)
        if isinstance(exponent, oir.Literal) and float(exponent.value) == 0.5:
            return applied("sqrt", left)  # as NumPy does
        if constant is not None and dtype.isfloat():
            return joined(" ** ", (left.above(Binding.POWER), Text(repr(constant))), Binding.POWER)
        right = self.converted(exponent, dtype)
        self.has_whole_power |= not dtype.isfloat()
        return applied("pow" if dtype.isfloat() else "whole_power", left, right)

    def access(self, node: oir.FieldAccess) -> Text:
        has, offset = self.declarations[node.name].dimensions, node.offset
        subscripts = []
        if isinstance(offset, common.CartesianOffset):
            steps = zip("ijk", (offset.i, offset.j, offset.k), has, strict=True)
            subscripts = [Text(f"{axis}{n:+}") for axis, n, is_axis in steps if n and is_axis]
            if self.clamps_offsets and offset.k and has[2]:
                subscripts[-1] = self.clamped(node.name, subscripts[-1])
        elif has[2]:
            subscripts = [self.level(node.name, offset)]
        subscripts += map(self.index, node.data_index)
        name = Text(self.variable(node.name))
        return filled("{}[{}]", name, joined(", ", subscripts)) if subscripts else name

    def index(self, node: Any) -> Text:
        constant = constant_of(node)
        return self.value(node) if constant is None else Text(str(constant))

    def level(self, name: str, offset: Any) -> Text:
        if isinstance(offset, common.VariableKOffset):
            return self.clamped(name, filled("k + {}", self.index(offset.k).above(Binding.SUM)))
        constant = offset.k if isinstance(offset.k, int) else constant_of(offset.k)
        level = self.value(offset.k) if constant is None else Text(str(constant))
        is_fixed = isinstance(constant, int) and constant >= 0
        return filled("k = {}", level) if is_fixed else self.clamped(name, level)

    def clamped(self, name: str, level: Text) -> Text:
        """A subscript for `level`, clamped to the array as in GT4Py's `numpy` backend."""
        if name in self.parameters and name not in self.levels:
            self.levels[name] = self.names.fresh(f"{name}_lo"), self.names.fresh(f"{name}_hi")
        first, end = self.levels.get(name, ("0", "nk"))
        return filled("k = {} within {}..{}", level, Text(first), Text(end))


def literal(node: oir.Literal) -> str:
    text = str(getattr(node.value, "value", node.value))
    if node.dtype.isbool():
        return "true" if text.lower() in ("true", "1") else "false"
    return repr(float(text)) if node.dtype.isfloat() else str(int(text))


def is_small_whole(node: oir.Literal) -> bool:
    """Whether the literal is an integer that f64 holds exactly, so a cast rounds only once."""
    return bool(node.dtype.isinteger()) and abs(int(node.value)) < 2**53


def constant_of(node: Any) -> float | None:
    """The value of an integer-valued literal, possibly negated. `None` for any other node."""
    match node:
        case oir.UnaryOp(op=common.UnaryOperator.NEG):
            operand = constant_of(node.expr)
            return None if operand is None else -operand
        case oir.Literal() if node.dtype.isinteger():
            return int(node.value)
        case oir.Literal() if node.dtype.isfloat() and float(node.value).is_integer():
            return float(node.value)
    return None
