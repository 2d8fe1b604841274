"""Tests that arrays of every library and layout give results bit-identical to NumPy's."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from libraries import (
    DIFFUSION,
    SMOOTH,
    TRIDIAGONAL,
    Array,
    Library,
    diffused,
    random,
    smoothed,
    solved,
)
from numpy.testing import assert_array_equal

import halocline

GUARD = -7.0

# Maps an array's shape to the shape of a backing array, and a function that takes the view of it.
ArrayLayout = Callable[[tuple[int, ...]], tuple[tuple[int, ...], Callable[[Any], Any]]]
LAYOUTS: dict[str, ArrayLayout] = {
    "c": lambda shape: (shape, lambda memory: memory),
    "fortran": lambda s: ((s[-1], *s[1:-1], s[0]), lambda memory: memory.swapaxes(0, -1)),
    "j-first": lambda s: ((*s[:-2], s[-1], s[-2]), lambda memory: memory.swapaxes(-2, -1)),
    "padded": lambda s: (
        (*s[:-1], s[-1] + 4 - s[-1] % 4),
        lambda memory: memory[..., 1 : 1 + s[-1]],
    ),
    "strided": lambda s: ((2 * s[0], *s[1:-1], 3 * s[-1]), lambda memory: memory[1::2, ..., ::3]),
    "reversed": lambda shape: (shape, lambda memory: memory[::-1, ..., ::-1]),
}


def check(
    library: Library, layout: str, stencil: halocline.Stencil, inputs: list[Array], result: Array
) -> None:
    """Runs a stencil whose last parameter is its output, and checks all memory afterwards."""
    if layout == "reversed" and not library.has_negative_strides:
        pytest.skip("optional: the library has no negative strides")
    views, memories = [], []
    for values in [*inputs, result]:
        shape, view = LAYOUTS[layout](values.shape)
        expected = np.full(shape, GUARD, values.dtype)
        view(expected)[...] = values
        memory = library.put(np.full_like(expected, GUARD) if values is result else expected)
        views.append(view(memory))
        memories.append((memory, expected))
    stencil(*views)
    for memory, expected in memories:
        assert_array_equal(library.get(memory), expected, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "domain"), [("f64", (37, 9, 21)), ("f32", (40, 16, 80))])
def test_diffusion(library: Library, layout: str, dtype: Any, domain: tuple[int, ...]) -> None:
    ni, nj, nk = domain
    u = random(ni + 4, nj + 4, nk, dtype=f"float{dtype[1:]}")
    coeff = random(ni, nj, dtype=u.dtype.name)
    diffuse = halocline.compile(DIFFUSION, precision=dtype)
    check(library, layout, diffuse, [u, coeff], diffused(u, coeff))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("domain", [(35, 3, 19), (4, 34, 40)])
def test_tridiagonal(library: Library, layout: str, domain: tuple[int, ...]) -> None:
    a, b, c, d = (random(*domain, seed=seed) for seed in range(4))
    inputs = [a, b + 4, c, d]
    check(library, layout, halocline.compile(TRIDIAGONAL), inputs, solved(*inputs))


@pytest.mark.parametrize("dtype", ["bool", "i8", "i16", "i32", "i64", "f32"])
def test_element_types(library: Library, dtype: str) -> None:
    pick = halocline.compile(
        f"stencil pick(in u: {dtype}, other: {dtype}, out v: {dtype}) "
        "{ v = if k == 0 then other else u }"
    )
    u = (np.arange(24).reshape(2, 3, 4) % 3).astype(pick.parameters[0].dtype)
    v, other = library.put(np.zeros_like(u)), u.dtype.type(-5)
    pick(library.put(u), other, v)
    u[..., 0] = other
    assert_array_equal(library.get(v), u)


def test_data_dimensions_and_fields_of_one_axis(library: Library) -> None:
    mix = halocline.compile(
        "stencil mix(in q[i, j, k, 3], in dz[k], out v) { v = q[2] * dz + q[0] }"
    )
    q, dz, v = random(5, 4, 6, 3), random(6), library.put(np.zeros((5, 4, 6)))
    mix(library.put(q), library.put(dz), v)
    assert_array_equal(library.get(v), q[..., 2] * dz + q[..., 0])


def test_an_input_may_be_broadcast_and_read_only() -> None:
    u, v = np.broadcast_to(random(7, 1, 5), (7, 3, 5)), np.zeros((5, 3, 4))
    halocline.compile(SMOOTH)(u, 0.5, v)
    assert_array_equal(v, smoothed(u, 0.5))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        pytest.param(np.s_[:9, :, :, 0], np.s_[:9, :, :, 0], id="same"),
        pytest.param(np.s_[:9, :, :, 0], np.s_[:9, :, :, 1], id="interleaved"),
        pytest.param(np.s_[:9, :, :, 0], np.s_[1:10, :, :, 0], id="shifted"),
        pytest.param(np.s_[::2, :, :, 1], np.s_[:9, :, :, 1], id="strided"),
    ],
)
def test_an_input_that_overlaps_an_output_counts_as_it_was(
    library: Library, source: Any, target: Any
) -> None:
    expected = random(18, 3, 5, 2)
    memory = library.put(expected)
    halocline.compile(SMOOTH)(memory[source], 0.5, memory[target], origin=(1, 0, 0))
    expected[target][1:-1, :, :-1] = smoothed(expected[source], 0.5)
    assert_array_equal(library.get(memory), expected)


def test_an_input_stays_as_it_was_for_later_statements() -> None:
    a, c = random(4, 3, 2), np.zeros((4, 3, 2))
    before = a.copy()
    halocline.compile("stencil two(in a, out b, out c) { b = a + 1; c = 2 * a }")(a, a, c)
    assert_array_equal(a, before + 1)
    assert_array_equal(c, 2 * before)


def test_origins_and_domain(library: Library) -> None:
    u, expected = random(12, 6, 8), np.zeros((4, 9, 5))
    v = library.put(expected)
    origin = {"u": (5, 2, 3), "_all_": (1, 4, 0)}
    halocline.compile(SMOOTH)(v=v, u=library.put(u), weight=2, origin=origin, domain=(3, 2, 4))
    expected[1:4, 4:6, :4] = smoothed(u[4:9, 2:4, 3:8], 2)
    assert_array_equal(library.get(v), expected)


def test_an_array_need_hold_only_what_is_touched() -> None:
    shift = halocline.compile("stencil shift(in u, out v) { v = u[i+1] }", domain=(1, 1, 1))
    u, v = random(1, 1, 1), np.zeros((1, 1, 1))
    shift(u, v, origin={"u": (-1, 0, 0)})
    assert v == u


def test_with_a_domain_wider_arrays_are_centred() -> None:
    u, coeff, result = random(12, 12, 3), random(12, 12), np.zeros((12, 12, 3))
    halocline.compile(DIFFUSION)(u, coeff, result, domain=(6, 8, 3))
    assert_array_equal(result[3:9, 2:10], diffused(u[1:11], coeff[3:9, 2:10]))
    assert np.count_nonzero(result) == 6 * 8 * 3


def test_an_empty_domain_does_nothing() -> None:
    v = np.zeros((5, 3, 4))
    halocline.compile(SMOOTH)(random(7, 3, 5), 1.0, v, domain=(5, 0, 4))
    assert not v.any()
