"""Tests the GTScript features that real models use, bit for bit against GT4Py's own backends."""

# ruff: noqa: F841  # GTScript assigns its arguments

import numpy as np
import pytest
from gt4py.cartesian import gtscript
from gt4py.cartesian.gtscript import (
    __INLINED,
    BACKWARD,
    FORWARD,
    IJ,
    IJK,
    PARALLEL,
    Field,
    GlobalTable,
    I,
    J,
    K,
    computation,
    horizontal,
    interval,
    region,
)
from trial import DOMAIN, agree, draw, run

Real = Field[np.float64]
Whole = Field[np.int64]
Surface = Field[IJ, np.float64]


@pytest.mark.parametrize("real", [np.float64, np.float32])
@pytest.mark.parametrize("domain", [DOMAIN, (70, 33, 5), (1, 1, 1)])
def test_diffusion(backend, real, domain):
    @gtscript.function
    def limit(flux, slope):
        return 0.0 if flux * slope > 0.0 else flux

    def diffuse(u: Field[real], weight: Field[IJ, real], result: Field[real]):
        with computation(PARALLEL), interval(...):
            lap = 4.0 * u - (u[1, 0, 0] + u[-1, 0, 0] + u[0, 1, 0] + u[0, -1, 0])
            fx = limit(lap[1, 0, 0] - lap, u[1, 0, 0] - u)
            fy = limit(lap[0, 1, 0] - lap, u[0, 1, 0] - u)
            result = u - 0.1 * weight * (fx - fx[-1, 0, 0] + fy - fy[0, -1, 0])

    options = {"literal_float_precision": np.finfo(real).bits}
    agree(backend, diffuse, options=options, domain=domain)


@pytest.mark.parametrize("real", [np.float64, np.float32])
@pytest.mark.parametrize("domain", [DOMAIN, (70, 9, 40), (1, 1, 2)])
def test_tridiagonal_solve(backend, real, domain):
    def solve(a: Field[real], b: Field[real], c: Field[real], d: Field[real], x: Field[real]):
        with computation(FORWARD):
            with interval(0, 1):
                upper = c / b
                rhs = d / b
            with interval(1, None):
                pivot = b - a * upper[0, 0, -1]
                upper = c / pivot
                rhs = (d - a * rhs[0, 0, -1]) / pivot
        with computation(BACKWARD):
            with interval(-1, None):
                x = rhs
            with interval(0, -1):
                x = rhs - upper * x[0, 0, 1]

    agree(backend, solve, domain=domain)


def test_updates_in_place(backend):
    def update(u: Real, v: Real, *, dt: float):
        with computation(PARALLEL), interval(...):
            old = u
            u += dt * v
            v = v * u - old

    agree(backend, update, dt=0.3)


def test_fields_of_fewer_axes(backend):
    def spread(
        x: Field[I, float], y: Field[J, float], z: Field[K, float], area: Surface, out: Real
    ):
        with computation(PARALLEL), interval(...):
            cell = (x[1] - x) * (y - y[-1]) + area[-1, 1]
            out = cell[1, 0, 0] * z[1] - z[-1]

    agree(backend, spread)


def test_regions(backend):
    def edges(q: Real, out: Real):
        with computation(PARALLEL), interval(...):
            flux = q - q[-1, 0, 0]
            with horizontal(region[I[0], :], region[I[-1] + 1, : J[-1]]):
                flux = 2.0 * q[0, 1, 0]
            out = flux[1, 0, 0] - flux
            with horizontal(region[: I[0] + 2, J[-1] - 1 :]):
                out = -out
            with horizontal(region[I[-1] - 1 : I[-1] + 3, J[0] - 2 : J[0] + 1]):
                out = q[1, -1, 0]

    agree(backend, edges)


def test_regions_in_conditions_and_sweeps(backend):
    def edges(q: Real, out: Real):
        with computation(FORWARD), interval(1, None):
            if q > 0.0:
                with horizontal(region[:, J[0] : J[0] + 2]):
                    out = out[0, 0, -1] + q
            with horizontal(region[I[-1], :]):
                if q < 1.0:
                    out = out[0, 0, -1] * q[1, 0, 0]

    agree(backend, edges)


def test_a_region_of_another_rank_needs_no_array(backend):
    def corner(q: Real, out: Real):
        from __externals__ import first

        with computation(PARALLEL), interval(...):
            out = 1.0
            with horizontal(region[first, :]):
                out = q

    stencil = gtscript.stencil(backend, corner, externals={"first": I[0] - 32767})
    out = run(stencil, {"out": draw(stencil)["out"]}, q=None)["out"]
    assert (out == 1).sum() == np.prod(DOMAIN)


def test_conditions(backend):
    def choose(q: Real, a: Real, b: Real, *, limit: float, on: bool):
        with computation(PARALLEL), interval(...):
            if q > limit:
                a = -a
                kept = a * q
                if a > 0.0 and not b > 0.0:
                    b = kept
            elif q < -limit or b > 1.0:
                b = a
                a = b + 1.0
            else:
                a = 0.0
            if on:
                b += 1.0
            else:
                b -= 1.0
            if not on:
                a *= 3.0

    for on in (True, False):
        agree(backend, choose, limit=0.5, on=on)


def test_a_condition_is_tested_once(backend):
    def flip(q: Real):
        with computation(PARALLEL), interval(...):
            if q > 0.0:
                q = -q
            else:
                q = 2.0 * q

    agree(backend, flip)


def test_a_conditional_temporary_is_read_at_neighbours(backend):
    def upwind(q: Real, u: Real, out: Real):
        with computation(PARALLEL), interval(...):
            if u > 0.0:
                flux = u * q[-1, 0, 0]
            else:
                flux = u * q
            out = flux[1, 0, 0] - flux

    agree(backend, upwind)


def test_intervals(backend):
    def gradient(p: Real, out: Real):
        with computation(PARALLEL):
            with interval(0, 1):
                slope = p[0, 0, 1] - p
            with interval(1, -1):
                slope = 0.5 * (p[0, 0, 1] - p[0, 0, -1])
            with interval(-1, None):
                slope = p[0, 0, 1] - p[0, 0, -1]
        with computation(PARALLEL), interval(2, -2):
            out = slope[0, 0, 2] - slope[0, 0, -2]

    agree(backend, gradient)


def test_a_sweep_reads_other_columns(backend):
    def smear(q: Real, out: Real):
        with computation(FORWARD), interval(1, None):
            level = q + q[0, 0, -1]
            out = out[0, 0, -1] + level[1, 0, 0] - level[0, -1, 0]

    agree(backend, smear)


def test_parallel_computations_between_sweeps(backend):
    def borrow(q: Real, dp: Real, out: Real):
        with computation(PARALLEL), interval(0, 1):
            debt = min(q[0, 0, 1], 0.0)
        with computation(FORWARD), interval(1, None):
            debt = min(q + debt[0, 0, -1], 0.0)
        with computation(PARALLEL), interval(0, -1):
            q = q - debt[0, 0, 1] / dp
        with computation(BACKWARD), interval(0, -1):
            q += 0.5 * q[0, 0, 1]
        with computation(PARALLEL), interval(...):
            across = dp * dp[0, 0, 1]
            out = across[1, 0, 0] - across + q
        with computation(FORWARD), interval(1, None):
            out += out[0, 0, -1]
        with computation(PARALLEL), interval(-1, None):
            out = out[0, 0, -1]

    agree(backend, borrow)


def test_surfaces_in_sweeps(backend):
    def fall(q: Real, rain: Surface, share: Real):
        with computation(FORWARD), interval(0, 1):
            most: Field[IJ, np.float64] = 0.0
        with computation(BACKWARD), interval(...):
            if q > 0.0:
                rain += q
                q = 0.0
            most = max(most, rain)
        with computation(PARALLEL), interval(...):
            share = q * rain + most

    agree(backend, fall)


def test_integers_and_truths(backend):
    def count(
        tiny: Field[np.int8],
        short: Field[np.int16],
        n: Field[np.int32],
        wide: Whole,
        land: Field[IJ, bool],
        flag: Field[bool],
    ):
        with computation(PARALLEL), interval(...):
            flag = land and (tiny < short) != flag
            tiny = tiny * 100
            wide = abs(wide - n) * 5_000_000_000 + max(tiny, short)
            if flag:
                n = -n % 3

    agree(backend, count)


def test_data_dimensions_and_tables(backend):
    def mix(
        q: Field[IJK, (np.float64, (3,))],
        turn: Field[IJK, (np.float64, (3, 3))],
        table: GlobalTable[(np.float64, (4, 2))],
        n: Whole,
        *,
        tracer: int,
    ):
        with computation(PARALLEL), interval(...):
            q = turn @ q
            q[0, 0, 0][tracer] = q[0, 0, 0][0] * table.A[3, 1] + turn[1, 0, 0][2, tracer]

    agree(backend, mix, tracer=2)

    def look_up(table: GlobalTable[(np.float64, (7, 2))], n: Whole, out: Real):
        with computation(PARALLEL), interval(...):
            out = table.A[n + 3, 1] - table.A[K, 0]

    agree(backend, look_up, reference="debug")


def test_k_as_a_value(backend):
    def levels(top: Field[IJ, np.int32], q: Real, index: Field[np.int32]):
        with computation(PARALLEL), interval(1, None):
            index = 10 * K - top
            if K > top:
                q = q * K
        with computation(BACKWARD), interval(0, -1):
            if K == 2:
                q = q[0, 0, 1]

    agree(backend, levels, reference="debug")


def test_absolute_k(backend):
    def pick(q: Real, z: Field[K, float], n: Field[IJ, np.int32], out: Real, *, level: int):
        from __externals__ import TOP

        with computation(PARALLEL), interval(...):
            twice = 2.0 * q
        with computation(PARALLEL), interval(...):
            out = q.at(K=0) + q.at(K=TOP) * z.at(K=level) - q.at(K=n + 3) + twice.at(K=6 - K)

    agree(backend, pick, reference="debug", options={"externals": {"TOP": 7}}, level=4)


def test_while_on_one_level_reads_the_next(backend):
    def lift(theta: Real):
        with computation(PARALLEL), interval(-1, None):
            while theta < theta[0, 0, -1]:
                theta = theta + 0.5

    agree(backend, lift)


def test_while(backend):
    def halve(q: Real, turns: Whole):
        with computation(PARALLEL), interval(...):
            turns = 0
            while abs(q) > 0.1:
                if turns == 0:
                    first = q
                inner = 0
                while inner < turns:
                    inner += 2
                turns += 1 + inner
                q = 0.5 * q + 0.01 * first

    agree(backend, halve, reference="debug")


def test_a_search_along_the_column(backend):
    def depth(q: Real, level: Field[IJ, np.int64], out: Real):
        with computation(FORWARD), interval(...):
            level = 0
            while level + K < 6 and q[0, 0, level] < 1.0:
                level += 1
            out = q[0, 0, level] + level

    agree(backend, depth, reference="debug")


def test_writes_at_other_levels(backend):
    def settle(q: Real, n: Whole, out: Real):
        with computation(BACKWARD), interval(...):
            q[0, 0, -1] = q[0, 0, -1] + 0.5 * q
        with computation(FORWARD), interval(3, -3):
            out[0, 0, n] = out[0, 0, n] + q

    agree(backend, settle, reference="debug")


def test_a_computed_offset_stops_at_the_ends_of_the_array(backend):
    def gather(q: Real, n: Whole, out: Real):
        with computation(PARALLEL), interval(...):
            twice = 2.0 * q
        with computation(PARALLEL), interval(...):
            out = q[0, 0, 2 * n] + twice[0, 0, n - 1]

    agree(backend, gather)


def test_intervals_that_end_at_run_time(backend):
    def fill(q: Real, top: Field[IJ, np.int64], out: Real, *, bottom: int):
        with computation(FORWARD), interval(0, 1):
            top = top + 3
        with computation(PARALLEL), interval(0, top):
            out = q[0, 0, 2]
        with computation(FORWARD), interval(bottom, None):
            out = out + out[0, 0, -2]

    agree(backend, fill, reference="debug", bottom=2)


def test_externals(backend):
    def twice(x):
        return 2.0 * x

    def scale(q: Real, unused: Real):
        from __externals__ import FACTOR, LOW, ON, change

        with computation(PARALLEL), interval(...):
            if __INLINED(ON):
                q = change(q) * FACTOR
            else:
                q = unused
            if ON:
                q = max(q, LOW)

    externals = {"FACTOR": -1e-7, "LOW": -1, "ON": True, "change": gtscript.function(twice)}
    agree(backend, scale, options={"externals": externals})


def test_names_that_the_language_reserves(backend):
    def forward(ni: Real, nk: Real, nk_: Real, dθ: Real, f64: Real, out: float, then: float):
        with computation(PARALLEL), interval(...):
            var = ni * out + nk_
            pi = dθ[1, 0, 0] * then
            nk = var + pi + f64

    agree(backend, forward, out=2.0, then=3.0)


def test_temporaries_that_nothing_needs(backend):
    def wasteful(q: Real, spare: Real):
        with computation(PARALLEL), interval(...):
            first = spare[1, 0, 0]
            if first > 0.0:
                second = first
                q = 1.0
            third = second

    agree(backend, wasteful)


def test_a_temporary_is_zero_where_it_was_never_assigned(backend):
    def partial(q: Real, out: Real):
        with computation(PARALLEL), interval(0, 2):
            low = q
        with computation(PARALLEL), interval(...):
            if q > 0.0:
                high = q
            out = low + high

    stencil = gtscript.stencil(backend, partial)
    arrays = run(stencil, draw(stencil), origin=(0, 0, 0), domain=(15, 10, 9))
    q = arrays["q"]
    np.testing.assert_array_equal(arrays["out"], q * (np.arange(9) < 2) + np.maximum(q, 0))


def test_a_mask_is_not_dropped():
    def warm(t: Real):
        with computation(PARALLEL), interval(...):
            t = t + 1.0

    stencil, sea = gtscript.stencil("halocline:cpu", warm), np.ma.masked_equal([[[1.0, -9.0]]], -9)
    with pytest.raises(ValueError, match="`t` has masked points"):
        stencil(sea)
    stencil.freeze(origin={"t": (0, 0, 0)}, domain=sea.shape)(t=sea)
    assert sea.tolist() == [[[2.0, None]]]
