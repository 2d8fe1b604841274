"""GT4Py's stencils under `halocline.fuse`, and what NDSL expects of a backend."""

import warnings

import gt4py.storage
import numpy as np
from gt4py.cartesian.gtscript import FORWARD, PARALLEL, Field, computation, interval, stencil

import halocline
from halocline.gt4py._direct import direct_call


def difference(q: Field[float], d: Field[float]):
    with computation(PARALLEL), interval(...):
        d = q[1, 0, 0] - q  # noqa: F841


def integrate(d: Field[float], q: Field[float], dt: float):
    with computation(FORWARD), interval(1, None):
        q = q[0, 0, -1] + dt * d[-1, 0, 0]


def test_plain_and_frozen_calls_are_fused_around_other_work(backend):
    first, second = (stencil(backend, each) for each in (difference, integrate))
    frozen = second.freeze(origin={"q": (1, 0, 0), "d": (1, 0, 0)}, domain=(7, 4, 5))

    def step(q, d):
        first(q, d, origin=(0, 0, 0), domain=(8, 4, 5))
        frozen(d=d, q=q, dt=0.5)
        q[0] = q[3] * 2
        first(q, d, origin=(0, 0, 0), domain=(8, 4, 5))
        second(d, q, float(d[2, 1, 1]), origin=(2, 0, 0), domain=(6, 4, 5))

    values, fused = np.random.default_rng(1).random((2, 9, 4, 5)), halocline.fuse(step)
    expected, found = (
        [gt4py.storage.from_array(v, backend=backend) for v in values] for _ in range(2)
    )
    step(*expected)
    fused(*found)
    assert [each.tolist() for each in found] == [each.tolist() for each in expected]
    assert "difference + integrate" in fused.explain()


def test_a_loop_repeats_calls_with_and_without_aliases(backend):
    built = stencil(backend, integrate)
    frozen = built.freeze(origin={"q": (1, 0, 0), "d": (1, 0, 0)}, domain=(7, 4, 5))

    def step(q, d):
        for turn in range(4):
            frozen(d=d, q=q, dt=turn / 2)
            frozen(d=q, q=d, dt=0.25)
            frozen(d=d, q=d, dt=float(turn))

    values = np.random.default_rng(1).random((2, 9, 4, 5))
    expected, found = (
        [gt4py.storage.from_array(v, backend=backend) for v in values] for _ in range(2)
    )
    step(*expected)
    halocline.fuse(step)(*found)
    assert [each.tolist() for each in found] == [each.tolist() for each in expected]


def test_the_direct_call_for_ndsl_takes_values_in_any_order(backend):
    built = stencil(backend, integrate, device_sync=False)
    where = (7, 4, 5), {"q": (1, 0, 0), "d": (1, 0, 0)}
    values = np.random.default_rng(1).random((2, 9, 4, 5))
    expected, found = (
        [gt4py.storage.from_array(v, backend=backend) for v in values] for _ in range(2)
    )
    built.run(*where, None, d=expected[0], q=expected[1], dt=0.5)
    direct_call(built, *where, ["q", "", "dt", "d"])([found[1], 100.0, 0.5, found[0]])
    assert [each.tolist() for each in found] == [each.tolist() for each in expected]
    assert direct_call(built, *where, ["q", "d"]) is None


def test_an_argument_that_gt4py_converts_sees_the_earlier_calls():
    built = stencil("halocline:cpu", difference)
    q, d, found = np.arange(5.0).reshape(5, 1, 1) ** 2, np.zeros((4, 1, 1)), np.zeros((3, 1, 1))

    @halocline.fuse
    def step():
        built(q, d, origin=(0, 0, 0), domain=(4, 1, 1))
        built([d[0], d[1], d[2], d[3]], found, origin=(0, 0, 0), domain=(3, 1, 1))

    step()
    assert found.ravel().tolist() == [2, 2, 2]


def test_usual_options_draw_no_warning_and_calls_are_timed(backend):
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        built = stencil(backend, difference, device_sync=True, opt_level="3", verbose=False)
    q, d = (gt4py.storage.ones((9, 4, 3), backend=backend) for _ in range(2))
    info = {}
    built(q, d, origin=(0, 0, 0), domain=(8, 4, 3), exec_info=info)
    assert info["run_start_time"] <= info["run_cpp_start_time"] <= info["run_cpp_end_time"]
