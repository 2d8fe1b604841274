"""Types, literals and native functions."""

# ruff: noqa: F841  # GTScript assigns its arguments

import math
import runpy

import numpy as np
import pytest
from gt4py.cartesian import gtscript
from gt4py.cartesian.gtscript import (
    PARALLEL,
    Field,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atanh,
    cbrt,
    ceil,
    computation,
    cos,
    cosh,
    erf,
    erfc,
    exp,
    float32,
    float64,
    floor,
    gamma,
    int32,
    int64,
    interval,
    isfinite,
    isinf,
    isnan,
    log,
    log10,
    mod,
    round_away_from_zero,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
)
from trial import agree, draw, run

Real = Field[np.float64]
Single = Field[np.float32]
Whole = Field[np.int64]


@pytest.mark.parametrize("precision", [32, 64])
def test_casts_and_literals(backend, precision):
    def mixed(x: Single, y: Real, n: Field[np.int32], m: Whole, *, scale: np.float32):
        with computation(PARALLEL), interval(...):
            third = x / 3 + 0.1
            y = third * scale + float32(y) + n / 7 + float(m)
            x = float64(x) * 1e-3 - y
            m = int32(y * 1000) + int(x * 7) + int64(n)
            n = x * -10.5

    options = {"literal_float_precision": precision, "literal_int_precision": precision}
    agree(backend, mixed, options=options, scale=np.float32(0.3))


def test_operators_group_as_written(backend):
    def grouped(a: Real, b: Real, c: Real, out: Field[(np.float64, (4,))]):
        with computation(PARALLEL), interval(...):
            out[0, 0, 0][0] = a - (b - c) + (a + (b + c)) / (b / c) * (a * (b * c))
            out[0, 0, 0][1] = -(a**2) + (-a) ** 2 - -(-b * c) * -(b + c) + (+c)
            out[0, 0, 0][2] = (a if a > c else b) * 2 if (a > 0) == (b > 0) else -0.0
            out[0, 0, 0][3] = 1 if not (a > 0 or b > 0) and (c > 0 or not a < -1) else 0

    agree(backend, grouped)


@pytest.mark.parametrize("real", [np.float64, np.float32])
def test_exact_functions(backend, real):
    def exact(x: Field[real], y: Field[real], n: Whole, out: Field[(real, (9,))]):
        with computation(PARALLEL), interval(...):
            root = sqrt(x)
            half = n * 0.5
            out[0, 0, 0][0] = min(root, y) + max(x, y)
            out[0, 0, 0][1] = mod(x * 9, y) + x % n
            out[0, 0, 0][2] = floor(x) + ceil(y) * trunc(x) + floor(n)
            out[0, 0, 0][3] = round(half)
            out[0, 0, 0][4] = round_away_from_zero(half)
            out[0, 0, 0][5] = 1 if isnan(root) else 2 if isinf(x / n) else 3
            out[0, 0, 0][6] = 1 if isfinite(root) and isfinite(n) else 0
            out[0, 0, 0][7] = abs(x) + abs(n)
            out[0, 0, 0][8] = root

    agree(backend, exact)


ROUTINES = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp log log10 gamma cbrt"


def test_routines(backend):
    def routines(x: Real, out: Field[(np.float64, (21,))]):
        with computation(PARALLEL), interval(...):
            out[0, 0, 0][0] = sin(x)
            out[0, 0, 0][1] = cos(x)
            out[0, 0, 0][2] = tan(x)
            out[0, 0, 0][3] = asin(x)
            out[0, 0, 0][4] = acos(x)
            out[0, 0, 0][5] = atan(x)
            out[0, 0, 0][6] = sinh(x)
            out[0, 0, 0][7] = cosh(x)
            out[0, 0, 0][8] = tanh(x)
            out[0, 0, 0][9] = asinh(x)
            out[0, 0, 0][10] = acosh(1 + x)
            out[0, 0, 0][11] = atanh(x)
            out[0, 0, 0][12] = exp(x)
            out[0, 0, 0][13] = log(x)
            out[0, 0, 0][14] = log10(x)
            out[0, 0, 0][15] = gamma(x)
            out[0, 0, 0][16] = cbrt(x)
            out[0, 0, 0][17] = erf(x)
            out[0, 0, 0][18] = erfc(x)
            out[0, 0, 0][19] = x**x + x**1.7
            out[0, 0, 0][20] = x**-3 + x**0.5

    values = [0.03, 0.4, 0.97]
    arrays = {"x": np.reshape(values, (3, 1, 1)), "out": np.zeros((3, 1, 1, 21))}
    out = run(gtscript.stencil(backend, routines), arrays, origin=(0, 0, 0), domain=(3, 1, 1))[
        "out"
    ]
    for x, row in zip(values, out[:, 0, 0], strict=True):
        names = [*ROUTINES.split(), "erf", "erfc"]
        expected = [getattr(math, name)(x + (name == "acosh")) for name in names]
        np.testing.assert_allclose(row, [*expected, x**x + x**1.7, x**-3 + x**0.5], rtol=2e-15)


def test_whole_powers_are_exact(backend):
    def power(base: Whole, exponent: Whole, out: Whole):
        with computation(PARALLEL), interval(...):
            out = base**exponent + base**2

    cases = [(3, 39, 3**39), (-2, 5, -32), (7, 0, 1), (2, -1, 0), (-1, -3, -1), (0, 0, 1)]
    base, exponent, expected = np.array(cases).T.reshape(3, -1, 1, 1)
    arrays = {"base": base, "exponent": exponent, "out": 0 * base}
    out = run(gtscript.stencil(backend, power), arrays, origin=(0, 0, 0), domain=base.shape)["out"]
    np.testing.assert_array_equal(out, expected + base**2)


def test_fast_math_is_close_and_asked_for(backend):
    def divide(x: Real, out: Real):
        with computation(PARALLEL), interval(...):
            out = x / 3.0

    strict, fast = (gtscript.stencil(backend, divide, math=math) for math in ("strict", "fast"))
    exact, close = (run(stencil, draw(strict))["out"] for stencil in (strict, fast))
    np.testing.assert_allclose(close, exact, rtol=1e-15)
    assert not np.array_equal(close, exact)
    with pytest.raises(ValueError, match="'strict' or 'fast', not 'quick'"):
        gtscript.stencil(backend, divide, math="quick")


def test_deep_expressions_and_long_chains(backend, tmp_path):
    horner = "x"
    for n in range(40):
        horner = f"{1 / (n + 1)} + x[{n % 2}, 0, 0] * ({horner})"
    chain = "".join(f"        elif x < {n / 8 - 2}:\n            out += {n}\n" for n in range(24))
    script = tmp_path / "deep.py"
    script.write_text(
        "from gt4py.cartesian.gtscript import PARALLEL, Field, computation, interval\n"
        "def deep(x: Field[float], out: Field[float]):\n"
        "    with computation(PARALLEL), interval(...):\n"
        f"        if out > 0:\n            out = {horner}\n{chain}"
    )
    agree(backend, runpy.run_path(str(script), run_name="deep")["deep"])
