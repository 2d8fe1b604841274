"""Derive the constants of the maths routines, and the reference values that test them.

    math_tables.py --coefficients dialects/src/math/coefficients.rs
    math_tables.py --reference dialects/src/math/reference.txt

Needs mpmath. The same arguments give the same files.
"""

import argparse
import math
import random
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, groupby
from pathlib import Path

from mpmath import mp, mpf

Curve = Callable[[mpf], mpf]
Sampler = Callable[[random.Random], float]
Point = tuple[float, ...]

LEAST = 5e-324
MOST = sys.float_info.max


@dataclass(frozen=True)
class Fit:
    """A minimax polynomial to fit: `terms` coefficients that approximate `target` on `interval`.

    `weight(x)` converts the polynomial's error at x into the relative error of the whole routine.
    """

    name: str
    meaning: str
    terms: int
    interval: tuple[float, float]
    target: Curve
    weight: Curve
    single_terms: int = 0
    """The number of terms of a second table for f32, named `NAME_32`; 0 if there is none."""
    digits: int = 53
    """The significant bits of a coefficient. With 21, an f64 fits in a GPU's immediate operand."""


def minimax(fit: Fit) -> tuple[list[mpf], mpf]:
    """Fits by the Remez exchange algorithm on a grid of Chebyshev points.

    Returns the coefficients, constant term first, and the largest weighted error.
    """
    size, (start, end) = 600, map(mpf, fit.interval)
    angles = (mp.pi * (i + 0.5) / size for i in range(size))
    grid = [start + (end - start) * (1 - mp.cos(angle)) / 2 for angle in angles]
    rows = [[fit.weight(x) * x**power for power in range(fit.terms)] for x in grid]
    targets = [fit.weight(x) * fit.target(x) for x in grid]
    nodes = [size * (2 * i + 1) // (2 * fit.terms + 2) + 1 for i in range(fit.terms + 1)]
    for _ in range(30):
        system = mp.matrix([[*rows[node], (-1) ** i] for i, node in enumerate(nodes)])
        *coefficients, level = mp.lu_solve(system, [targets[node] for node in nodes])
        errors = [mp.fdot(rows[i], coefficients) - targets[i] for i in range(size)]
        worst = max(map(abs, errors))
        if worst < abs(level) * 1.001:
            return coefficients, worst
        runs = groupby(range(size), key=[error > 0 for error in errors].__getitem__)
        sizes = [abs(error) for error in errors]
        nodes = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(nodes) > fit.terms + 1:
            nodes.pop(0 if sizes[nodes[0]] < sizes[nodes[-1]] else -1)
    raise ArithmeticError(f"the fit of {fit.name} does not converge")


def of_square(
    name: str, meaning: str, terms: int, limit: float, f: Curve, weight: Curve, single: int = 0
) -> Fit:
    """A fit of the even function `f` as a polynomial in x², for |x| up to `limit`."""

    def of_root(curve: Curve) -> Curve:
        return lambda z: curve(mp.sqrt(z))

    return Fit(name, meaning, terms, (0, limit**2), of_root(f), of_root(weight), single)


def in_each_precision(fit: Fit) -> Iterator[Fit]:
    yield fit
    if fit.single_terms:
        yield replace(fit, name=f"{fit.name}_32", terms=fit.single_terms, digits=24)


def rounded(value: mpf, digits: int) -> float:
    with mp.workprec(digits):
        return float(+value)


def fits() -> list[Fit]:
    def erfc_argument(t: mpf) -> mpf:
        return 3 * (1 + t) / (1 - t)

    def erfc_offset(t: mpf) -> mpf:
        x = erfc_argument(t)
        return mp.exp(-x * x) / (mp.sqrt(mp.pi) * mp.erfc(x)) - x

    def stirling(w: mpf) -> mpf:
        z = 1 / w
        return z * (mp.loggamma(z) - (z - 0.5) * mp.log(z) + z - mp.log(2 * mp.pi) / 2)

    # Bounds on the arguments after range reduction, rounded up: ln(2)/2, 3 - 2√2 and π/4.
    r, s, angle = 0.3467, 0.17158, 0.7854
    # fmt: off
    return [
        Fit("EXP", "(e^r - 1 - r) / r², in r", 10, (-r, r),
            lambda x: (mp.expm1(x) - x) / x**2, lambda x: abs(x), 5),
        Fit("EXPM1_32", "As `EXP_32` with one more term, for sums that cancel", 6, (-r, r),
            lambda x: (mp.expm1(x) - x) / x**2, lambda x: abs(x), digits=24),
        Fit("EXP2", "(2^r - 1) / r, in r", 11, (-0.5, 0.5),
            lambda x: (2**x - 1) / x, lambda x: abs(x) / 2**x, 6),
        of_square("SINH", "(sinh(r) - r) / r³, in r²", 5, r,
                  lambda x: (mp.sinh(x) - x) / x**3, lambda x: x**2, 3),
        of_square("COSH", "(cosh(r) - 1) / r², in r²", 5, r,
                  lambda x: (mp.cosh(x) - 1) / x**2, lambda x: x**2, 3),
        Fit("INVERSE", "1 / (1 + m), in m from √½ to √2", 3, (0.7071, 1.4143),
            lambda m: 1 / (1 + m), lambda m: 1 + m, 4, digits=21),
        of_square("LOG", "(2 atanh(s) - 2s) / s³, in s²", 7, s,
                  lambda x: 2 * (mp.atanh(x) - x) / x**3, lambda x: x**2 / 2, 3),
        Fit("LOG1P_32", "(log(1 + f) - f) / f², in f from √½ - 1 to √2 - 1", 9, (-0.2929, 0.4143),
            lambda f: (mp.log1p(f) - f) / f**2, lambda f: f**2 / abs(mp.log1p(f)), digits=24),
        of_square("LOG2", "2 atanh(s) / (s ln(2)), in s²", 7, s,
                  lambda x: 2 * mp.atanh(x) / (x * mp.log(2)), lambda x: mp.log(2) / 2),
        of_square("ATANH", "(2 atanh(s) - 2s - 2s³/3) / s⁵, in s²", 7, s,
                  lambda x: 2 * (mp.atanh(x) - x - x**3 / 3) / x**5, lambda x: x**4 / 2, 3),
        of_square("SIN", "(sin(r) - r) / r³, in r²", 6, angle,
                  lambda x: (mp.sin(x) - x) / x**3, lambda x: x**3 / mp.sin(x), 4),
        of_square("COS", "(cos(r) - 1 + r²/2) / r⁴, in r²", 6, angle,
                  lambda x: (mp.cos(x) - 1 + x**2 / 2) / x**4, lambda x: x**4 / mp.cos(x), 3),
        of_square("ASIN", "(asin(s) - s) / s³, in s²", 12, 0.5,
                  lambda x: (mp.asin(x) - x) / x**3, lambda x: x**2, 6),
        of_square("ATAN", "(atan(t) - t) / t³, in t²", 12, 0.5,
                  lambda x: (mp.atan(x) - x) / x**3, lambda x: x**2, 6),
        Fit("CBRT", "The cube root from 1 to 2", 6, (1, 2), mp.cbrt,
            lambda x: 1 / mp.cbrt(x), 3),
        of_square("ERF", "erf(x) / x - 1, in x²", 12, 1,
                  lambda x: mp.erf(x) / x - 1, lambda x: x / mp.erf(x)),
        Fit("ERFC", "e^-x² / (√π erfc(x)) - x, in (x - 3) / (x + 3)", 21, (-0.6, 25 / 31),
            erfc_offset, lambda t: 1 / (erfc_argument(t) + erfc_offset(t))),
        of_square("STIRLING", "z times the rest of Stirling's series, in 1/z²", 6, 1 / 8,
                  stirling, lambda x: x),
    ]
    # fmt: on


def parts(value: mpf, *places: int) -> list[float]:
    """Splits `value` into floats that sum to it, for arithmetic in extended precision.

    For each of `places`, what remains is rounded to a multiple of 2^-place. The last float is the
    rest.
    """
    result = []
    for place in places:
        result.append(float(mp.ldexp(mp.nint(mp.ldexp(value, place)), -place)))
        value -= result[-1]
    return [*result, float(value)]


def rust_array(name: str, doc: str, kind: str, items: Sequence[str]) -> str:
    """The Rust source of a constant array, formatted as rustfmt would."""
    body = ", ".join(items)
    if len(body) > 60 and max(map(len, items)) <= 10:
        body = f"\n    {body},\n"
    elif len(body) > 60:
        body = "\n" + "".join(f"    {item},\n" for item in items)
    return f"/// {doc}\npub const {name}: [{kind}; {len(items)}] = [{body}];\n"


def rust_floats(name: str, doc: str, values: Sequence[mpf | float]) -> str:
    return rust_array(name, doc, "f64", [repr(float(value)) for value in values])


def coefficients_file() -> str:
    with mp.workprec(1400):
        words = [int(mp.ldexp(2 / mp.pi, 60 * i)) % 2**60 for i in range(21)]
        half_words = [int(mp.ldexp(2 / mp.pi, 30 * i)) % 2**30 for i in range(8)]
    with mp.workprec(300):
        constants = [
            ("LN_2_PARTS", "ln(2), split after 42 bits.", parts(mp.log(2), 42)),
            ("LN_2_PARTS_32", "ln(2), split after 16 bits.", parts(mp.log(2), 16)),
            ("LOG2_E_PARTS", "1/ln(2), in two parts.", parts(1 / mp.log(2), 52)),
            ("LOG2_E_PARTS_32", "1/ln(2), split after 24 bits.", parts(1 / mp.log(2), 23)),
            ("LOG10_E_PARTS", "1/ln(10), in two parts.", parts(1 / mp.log(10), 54)),
            ("LOG10_E_PARTS_32", "1/ln(10), split after 24 bits.", parts(1 / mp.log(10), 25)),
            ("LOG10_2_PARTS", "log10(2), split after 42 bits.", parts(mp.log10(2), 43)),
            ("LOG10_2_PARTS_32", "log10(2), split after 16 bits.", parts(mp.log10(2), 17)),
            ("TWO_THIRDS", "2/3, in two parts.", parts(mpf(2) / 3, 53)),
            ("TWO_THIRDS_32", "2/3, split after 24 bits.", parts(mpf(2) / 3, 24)),
            ("QUARTER_PI_PARTS", "π/4, split after 50 bits.", parts(mp.pi / 4, 50)),
            ("QUARTER_PI_PARTS_32", "π/4, split after 21 bits.", parts(mp.pi / 4, 21)),
            ("HALF_PI_PARTS", "π/2, in three parts.", parts(mp.pi / 2, 52, 106)),
            ("HALF_PI_PARTS_32", "π/2, split at 2^-23, 2^-48.", parts(mp.pi / 2, 23, 48)),
            ("LN_SQRT_PI", "ln √π, in two parts.", parts(mp.log(mp.pi) / 2, 53)),
            ("LN_SQRT_TWO_PI", "ln √(2π), in two parts.", parts(mp.log(2 * mp.pi) / 2, 53)),
        ]
        items = [rust_floats(*constant) for constant in constants]
        items.append(f"/// The cube root of 2.\npub const CBRT_2: f64 = {float(mp.cbrt(2))!r};\n")
        for fit in chain.from_iterable(map(in_each_precision, fits())):
            coefficients, error = minimax(fit)
            doc = f"{fit.meaning}. Error 2^{math.log2(error):.1f}."
            items.append(rust_floats(fit.name, doc, [rounded(c, fit.digits) for c in coefficients]))
    doc = "2/π in base 2^60, starting with its whole part."
    items.append(rust_array("TWO_OVER_PI_WORDS", doc, "u64", [f"0x{w:015x}" for w in words]))
    halves = [f"0x{word:08x}" for word in half_words]
    items.append(
        rust_array("TWO_OVER_PI_WORDS_32", "The digits of 2/π in base 2^30.", "u64", halves)
    )
    header = (
        "//! Constants and minimax polynomials, written by `math_tables.py`. Do not edit.\n//!\n"
        "//! The constant term comes first. An error is what the fit adds to the routine's\n"
        "//! relative error, before its coefficients are rounded. Names that end in `_32` are for f32.\n\n"
        "#![allow(clippy::approx_constant)]\n"
    )
    return "\n".join([header, *items])


def uniform(low: float, high: float) -> Sampler:
    return lambda rng: rng.uniform(low, high)


def binades(low: int, high: int) -> Sampler:
    """Magnitudes from 2^low to 2^high, spread evenly over the exponents."""
    return lambda rng: math.ldexp(1 + rng.getrandbits(52) / 2**52, rng.randrange(low, high))


def signed(sampler: Sampler) -> Sampler:
    return lambda rng: rng.choice((-1, 1)) * sampler(rng)


def near(*centres: float) -> Sampler:
    return lambda rng: rng.choice(centres) * (1 + signed(binades(-53, -3))(rng))


def near_quarter_turn(rng: random.Random) -> float:
    return float(int(binades(0, 30)(rng)) * mp.pi / 2)


def near_pole(rng: random.Random) -> float:
    return near(-rng.randrange(1, 185))(rng)


def power_pair(base: Sampler) -> Callable[[random.Random], Point]:
    """A sampler for `pow`: a base, and an exponent that spreads results over the range of f64."""

    def sample(rng: random.Random) -> Point:
        x = base(rng)
        y = rng.uniform(-746, 710) / (math.log(abs(x)) or 1)
        return (x, float(round(y)) if x < 0 else y)

    return sample


def pair(first: Sampler, second: Sampler) -> Callable[[random.Random], Point]:
    return lambda rng: (first(rng), second(rng))


def exact_fmod(x: mpf, y: mpf) -> mpf:
    return mp.sign(x) * exact_mod(abs(x), abs(y))


def exact_mod(x: mpf, y: mpf) -> mpf:
    remainder = Fraction(float(x)) % Fraction(float(y))
    return mpf(remainder.numerator) / remainder.denominator


@dataclass(frozen=True)
class Subject:
    """A function to test: its true value, where to draw arguments, and known hard cases."""

    name: str
    value: Callable[..., mpf]
    samplers: Sequence[Callable[[random.Random], float | Point]]
    hard: Sequence[float | Point]


def subjects() -> list[Subject]:
    positive, small = binades(-1074, 1024), signed(binades(-60, 0))
    anywhere, moderate = signed(positive), signed(binades(-6, 6))
    unit, ends = uniform(-1, 1), signed(lambda rng: 1 - binades(-53, -1)(rng))
    root, half_ln2 = math.sqrt(2), math.log(2) / 2
    extremes = [LEAST, -LEAST, 2.0**-1022, MOST, -MOST]

    growth = [uniform(-746, 710), uniform(-2, 2), small, signed(near(half_ln2, 3 * half_ln2))]
    limits = [LEAST, -LEAST, 709.782712893384, 709.7827128933841, -745.13, -745.14, -708.4, 37.5]
    hyperbolic = [*growth, uniform(-22, 22)], [*limits, 710.4758600739439, 710.475860073944]
    logarithm = [positive, uniform(0.25, 4), near(1, root, root / 2)], [LEAST, 2.0**-1022, MOST]
    # Hard cases for range reduction: the f64 nearest to a multiple of π/2, the nearest among those
    # below 2^20, and both sides of 2^20, where the routines change their method.
    closest = [math.ldexp(6381956970095103, 797), 45.553093477052, 2.0**20, 2.0**20 - 2.0**-33]
    turns = [anywhere, uniform(-7, 7), signed(binades(-30, 30)), near_quarter_turn]
    circular = [*turns, near(math.pi / 4)], [*extremes, *closest, 1e22, math.pi, math.pi / 2]
    inverse = [unit, small, ends, signed(near(0.5))], [LEAST, 0.5, -0.5, 1 - 2.0**-53]
    top, bottom = signed(binades(1021, 1024)), signed(binades(-1074, -1018))
    pairs = [pair(sampler, sampler) for sampler in (anywhere, moderate, top, bottom)]
    corners = [(MOST, LEAST), (LEAST, -MOST), (MOST, 3 * LEAST), (-6.0, 3.0), (-1e-30, 1.0)]
    remainder = [*pairs, pair(signed(binades(0, 110)), moderate)], corners
    bases = [anywhere, uniform(0.5, 2), near(1, root, root / 2)]
    # fmt: off
    return [
        Subject("pow", mp.power, [*map(power_pair, bases), pair(binades(-10, 10), moderate)],
                [(1 + 2.0**-52, 2.0**61), (1 - 2.0**-53, 2.0**62), (LEAST, 0.5), (MOST, -1.0)]),
        Subject("exp", mp.exp, growth, limits),
        Subject("exp2", lambda x: 2**x, [uniform(-1076, 1025), unit, small],
                [1024 - 2.0**-43, 1024.0, -1074.5, -1076.0, 0.5]),
        Subject("expm1", mp.expm1, [*growth, uniform(-42, 42)], limits),
        Subject("log", mp.log, *logarithm),
        Subject("log2", lambda x: mp.log(x, 2), *logarithm),
        Subject("log10", mp.log10, *logarithm),
        Subject("log1p", mp.log1p, [positive, uniform(-1, 3), small, ends, binades(50, 56)],
                [LEAST, -LEAST, MOST, 2.0**-53, -(2.0**-54)]),
        Subject("sin", mp.sin, *circular),
        Subject("cos", mp.cos, *circular),
        Subject("tan", mp.tan, *circular),
        Subject("asin", mp.asin, *inverse),
        Subject("acos", mp.acos, *inverse),
        Subject("atan", mp.atan, [anywhere, moderate, small, near(0.5, 1, 2)], extremes),
        Subject("atan2", mp.atan2, [*pairs, pair(unit, unit)], corners),
        Subject("sinh", mp.sinh, *hyperbolic),
        Subject("cosh", mp.cosh, *hyperbolic),
        Subject("tanh", mp.tanh, *hyperbolic),
        Subject("asinh", mp.asinh, [anywhere, moderate, small, binades(20, 32)], extremes),
        Subject("acosh", mp.acosh, [binades(0, 1024), binades(0, 32), uniform(1, 2),
                                    lambda rng: 1 + binades(-52, 0)(rng)], [1 + 2.0**-52, MOST]),
        Subject("atanh", mp.atanh, *inverse),
        Subject("cbrt", lambda x: mp.sign(x) * mp.cbrt(abs(x)), [anywhere, moderate], extremes),
        Subject("erf", mp.erf, [uniform(-6, 6), uniform(-1.5, 1.5), small, bottom], [1.0, 30.0]),
        Subject("erfc", mp.erfc, [uniform(-6, 28), uniform(-2, 2), small, near(0.75)],
                [0.75, 26.6, 27.2, 27.3, 30.0]),
        Subject("gamma", mp.gamma, [uniform(-185, 172), uniform(-10, 10), near_pole, small],
                [LEAST, 2.0**-1023, 171.6243769563027, 171.62437695630274, 0.5, 8.0, -177.5]),
        Subject("mod", exact_mod, *remainder),
        Subject("fmod", exact_fmod, *remainder),
    ]
    # fmt: on


def to_single(x: float) -> float:
    """Rounds `x` to f32, unless it is outside f32's range or would become a likely pole.

    The integers from -199 to 1 count as likely poles, as for gamma, log and atanh.
    """
    single = struct.unpack("f", struct.pack("f", x))[0] if 1e-44 < abs(x) < 3e38 else x
    return x if -200 < single <= 1 and single.is_integer() else single


def points(subject: Subject, count: int) -> Iterator[Point]:
    """Yields a function's hard cases, then `count` random arguments, a quarter rounded to f32."""
    rng = random.Random(subject.name)
    for case in subject.hard:
        yield case if isinstance(case, tuple) else (case,)
    for i in range(count):
        lap, turn = divmod(i, len(subject.samplers))
        case = subject.samplers[turn](rng)
        point = case if isinstance(case, tuple) else (case,)
        yield tuple(map(to_single, point)) if lap % 4 == 0 else point


def hexadecimal(x: float) -> str:
    return struct.pack(">d", x).hex().rstrip("0") or "0"


def nearest_and_excess(value: mpf) -> tuple[float, int]:
    """The nearest float, and how far `value` is above it in thousandths of an ulp."""
    place = max(mp.frexp(value)[1] - 53, -1074)
    ulps = mp.ldexp(value, -place)
    nearest = float(mp.ldexp(mp.nint(ulps), place))
    return nearest, 0 if math.isinf(nearest) else int(mp.nint(1000 * (ulps - mp.nint(ulps))))


def reference_lines(count: int) -> Iterator[str]:
    yield "# Written by math_tables.py. Under each name: the arguments and the float nearest the"
    yield "# true result, as bits in hexadecimal without trailing zeros, then how far the true"
    yield "# result is above that float, in thousandths of an ulp."
    with mp.workprec(128):
        for subject in subjects():
            yield subject.name
            for point in points(subject, count):
                if subject.name == "gamma" and point[0] <= 0 and point[0].is_integer():
                    continue
                value = subject.value(*map(mpf, point))
                nearest, excess = nearest_and_excess(value)
                if subject.name in ("mod", "fmod"):
                    nearest = math.copysign(nearest, point[subject.name == "mod"])
                yield " ".join([*map(hexadecimal, (*point, nearest)), str(excess)])


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the tables of the maths routines.")
    parser.add_argument("--coefficients", type=Path, help="where to write the Rust constants")
    parser.add_argument("--reference", type=Path, help="where to write the reference values")
    parser.add_argument("--points", type=int, default=128, help="random points for each function")
    arguments = parser.parse_args()
    if not (arguments.coefficients or arguments.reference):
        parser.error("give --coefficients, --reference or both")
    if arguments.coefficients:
        arguments.coefficients.write_text(coefficients_file(), encoding="utf-8")
    if arguments.reference:
        text = "".join(f"{line}\n" for line in reference_lines(arguments.points))
        arguments.reference.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
