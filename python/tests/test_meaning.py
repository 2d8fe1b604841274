"""Tests that masks, dimension labels and array alignment are honoured, or the call is refused."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import halocline

MEAN = "stencil s(in u[i], out r[i]) { r = (u[i-1] + u + u[i+1]) / 3 }"
DIFFERENCE = "stencil s(in a[i, j], in b[i, j], out r[i, j]) { r = a - b }"


def test_arrays_of_one_length_are_not_shifted_against_each_other() -> None:
    lopsided = halocline.compile("stencil s(in u[i], out r[i]) { r = u + 0 * u[i-2] }")
    u, r = np.arange(7.0), np.zeros(7)
    for origin in (None, {"u": (2,)}):
        with pytest.raises(halocline.ArgumentError, match="index 2 of `u` and at index 1 of `r`"):
            lopsided(u, r, domain=(5,), origin=origin)
    lopsided(u, r, origin=(2,))
    assert r.tolist() == [0, 0, 2, 3, 4, 5, 6]

    opposed = halocline.compile("stencil s(in a[i], in b[i], out r[i]) { r = a[i+1] - b[i-1] }")
    with pytest.raises(halocline.ArgumentError, match="`a` and `b` both have 7 points"):
        opposed(u, u, np.zeros(6))
    opposed(u, u, r[:6], origin={"a": (0,), "b": (1,)})
    assert r[:6].tolist() == [1] * 6


@pytest.mark.parametrize("odd", ["a", "b", "r"])
@pytest.mark.parametrize("size", [3, 5])
def test_the_array_that_does_not_fit_is_named(odd: str, size: int) -> None:
    arrays = {name: np.zeros((size if name == odd else 4, 2)) for name in "abr"}
    with pytest.raises(halocline.ArgumentError, match=f"^`{odd}` has {size} points along i"):
        halocline.compile(DIFFERENCE)(**arrays)


def test_masked_points_are_missing_in_all_that_they_touch() -> None:
    sea, mean = np.ma.masked_equal([20.0, 20, 20, -999, 20], -999), halocline.compile(MEAN)
    plain, masked = np.zeros(3), np.ma.masked_all(3)
    mean(sea, plain)
    mean(sea, masked)
    assert_array_equal(plain, [20, np.nan, np.nan])
    assert masked.tolist() == [20, None, None]

    halocline.compile("stencil s(inout u[i]) { u += 1 }")(sea)
    assert sea.tolist() == [21, 21, 21, None, 21]
    assert sea.data[3] == -999


def test_masked_integers_are_refused() -> None:
    copy, r = halocline.compile("stencil s(in n[i]: i64, out r[i]) { r = n }"), np.zeros(2)
    with pytest.raises(halocline.ArgumentError, match="`n` cannot be passed: it has masked"):
        copy(np.ma.masked_equal([1, -9], -9), r)
    copy(np.ma.masked_equal([1, 2], -9), r)
    assert r.tolist() == [1, 2]


def test_ctypes_arrays() -> None:
    rows = ctypes.c_double * 3 * 2
    a, b, r = rows((5, 6, 7), (8, 9, 10)), rows((1, 1, 1), (2, 2, 2)), rows()
    halocline.compile(DIFFERENCE).freeze(origin=(0, 0))(a, b, r)
    assert [list(row) for row in r] == [[4, 5, 6], [6, 7, 8]]


def test_data_arrays_must_agree_on_their_axes() -> None:
    xarray = pytest.importorskip("xarray")
    a = xarray.DataArray(np.arange(9.0).reshape(3, 3), {"x": [0, 1, 2], "y": [0, 1, 2]})
    difference, r = halocline.compile(DIFFERENCE).freeze(domain=(3, 3)), xarray.zeros_like(a)
    difference(2 * a, a, r)
    assert r.equals(a)
    for b, complaint in (
        (a.T, "`y` is its i, but the j of `a`"),
        (a[:, ::-1].rename(y="latitude"), "`latitude` falls, but the `y` of `a` rises"),
        (a.rename(x="J", y="I"), "`J` stands where the field has i"),
    ):
        with pytest.raises(halocline.ArgumentError, match=complaint):
            difference(a, b, r)
