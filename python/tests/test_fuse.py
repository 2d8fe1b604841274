"""`fuse` joins calls, drops dead stores, and leaves every array as the plain function would."""

import contextlib
import pickle
import threading
import types

import numpy as np
import pytest

import halocline

smooth = halocline.compile("stencil smooth(in u, out v) { v = (u[i-1] + u[i+1] + u[j+1]) / 3 }")
axpy = halocline.compile("stencil axpy(in x, inout y, a) { y += a * x }")
copy = halocline.compile("stencil copy(in x, out y) { y = x }")
INNER = {"origin": (1, 0, 0), "domain": (10, 7, 4)}
INNERMOST = {"origin": (2, 0, 0), "domain": (8, 6, 4)}


def arrays(count, library=None):
    random = np.random.default_rng(1)
    made = [np.asfortranarray(random.random((12, 8, 4))) for _ in range(count)]
    return [library.put(each) for each in made] if library else made


def run_both(function, count, *scalars):
    """Returns the profile of the fused function, after comparing its arrays with the plain one's."""
    expected, found = arrays(count), arrays(count)
    plain = function(*expected, *scalars)
    with halocline.Profile() as profile:
        assert halocline.fuse(function)(*found, *scalars) == plain
    np.testing.assert_array_equal(found, expected)
    return profile


def names(profile):
    return sorted(row.name for row in profile.rows())


def chain(u, scratch, v, a):
    smooth(u, scratch, **INNER)
    smooth(scratch, v, **INNERMOST)
    axpy(u, v, a)


@pytest.mark.parametrize("library", ["numpy", "torch-cpu", "cupy", "torch-cuda"], indirect=True)
def test_calls_with_different_origins_are_one_group(library):
    expected, found, fused = arrays(3), arrays(3, library), halocline.fuse(chain)
    for a in (0.5, -2.0):
        chain(*expected, a)
        fused(*found, a)
    np.testing.assert_array_equal([library.get(each) for each in found], expected)
    assert "Group 1: smooth + axpy" in fused.explain()
    assert "Group 2" not in fused.explain()
    assert "smooth2.v" in fused.explain(1)


def test_other_scalars_and_arrays_need_no_compiling():
    fused = halocline.fuse(chain)
    fused(*arrays(3), 1.0)
    before, expected, found = halocline._native.compilations(), arrays(3)[::-1], arrays(3)[::-1]
    fused(*found, 3.0)
    assert halocline._native.compilations() == before
    chain(*expected, 3.0)
    np.testing.assert_array_equal(found, expected)


def test_a_repeated_call_takes_its_own_scalars_and_arrays():
    frozen = axpy.freeze()

    def step(u, v, w):
        for turn in range(6):
            frozen(u, v, turn / 4)
            frozen(v, w, np.float32(turn))
            frozen(u[:], w[:], True)
            if turn == 3:
                u, w = w * 2, u

    run_both(step, 3)


def test_a_repeated_call_checks_its_scalars():
    frozen = axpy.freeze()

    @halocline.fuse
    def step(u, v):
        for a in (1.0, "one"):
            frozen(u, v, a)

    with pytest.raises(halocline.ArgumentError, match="`a`"):
        step(*arrays(2))


def test_a_new_sequence_gets_its_own_plan():
    def step(u, v, turns):
        for _ in range(turns):
            axpy(u, v, 0.5)
            u, v = v, u

    for turns in (0, 1, 3, 2):
        run_both(step, 2, turns)


def test_a_store_that_is_overwritten_unread_is_dropped():
    def step(u, scratch, v):
        smooth(u, scratch, **INNER)
        smooth(scratch, v, **INNERMOST)
        halocline.defer(lambda q: np.negative(q, out=q), v)
        copy(v, scratch)

    run_both(step, 3)
    fused = halocline.fuse(step)
    fused(*arrays(3))
    assert "not stored  v\n  ends since  deferred work follows" in fused.explain()


def test_an_array_that_the_function_drops_is_never_written():
    @halocline.fuse
    def step(u, v, keeps):
        scratch = np.zeros((12, 8, 4), order="F")
        chain(u, scratch, v, 1.0)
        return scratch[1:] if keeps else None

    assert step(*arrays(2), keeps=True).any()
    assert "not stored" not in step.explain()
    step(*arrays(2), keeps=False)
    assert "not stored  v" in step.explain()


def test_slices_of_one_array_are_fused():
    def step(u, v):
        copy(u[:-1], v[1:])
        axpy(v[:-1, 1:], u[1:, :-1], 2.0)
        axpy(v[1:], u[:-1], 2.0)

    assert all("shares memory" in why for why in run_both(step, 2).stops())

    def halves(u, v):
        copy(u[:8], v[4:])
        axpy(v[6:], u[2:8], 2.0)

    assert names(run_both(halves, 2)) == ["copy + axpy"]


def test_a_long_loop_is_launched_in_pieces():
    def step(u, v, scratch):
        for _ in range(1300):
            copy(u, scratch)
            axpy(scratch, v, 1e-3)

    run_both(step, 3)


def test_a_dropped_array_is_stored_for_the_windows_that_still_read_it():
    def step(u, v):
        kept = np.empty_like(u)
        copy(u, kept)
        for _ in range(1000):
            axpy(v, u, 1e-3)
        axpy(kept, v, 1.0)

    run_both(step, 2)


PROGRESS = types.SimpleNamespace(turn=0, at_launch=[])


def note_progress(_):
    PROGRESS.at_launch.append(PROGRESS.turn)


def test_a_known_long_sequence_is_launched_while_the_function_goes_on():
    @halocline.fuse
    def step(u, v):
        scratch = np.empty_like(u)
        copy(u, scratch)
        axpy(scratch, v, 1.0)
        halocline.defer(note_progress, u)
        for turn in range(1000):
            PROGRESS.turn = turn
            axpy(v, u, 1e-3)

    u, v = arrays(2)
    step(u, v)
    step(u, v)
    assert PROGRESS.at_launch == [999, 764]


def test_the_profile_names_the_line_that_stopped_fusion():
    def step(u, v):
        copy(u, v)
        v *= 2
        axpy(v, u, 1.0)

    ((why, count),) = run_both(step, 2).stops().items()
    assert why.startswith(f"{__file__}:") and why.endswith("may touch arrays: v *= 2")
    assert count == 1


def test_calls_before_an_exception_have_run():
    @halocline.fuse
    def step(u, v):
        copy(u, v)
        copy(u, v[1:], domain=u.shape)

    u, v = arrays(2)
    with pytest.raises(halocline.ArgumentError, match="`y` has 11 points along i"):
        step(u, v)
    np.testing.assert_array_equal(u, v)


def test_deferred_work_sees_the_variables_of_its_turn():
    def step(u, v):
        for level, q in enumerate((u, v)):
            axpy(u, v, 0.5)
            halocline.defer(lambda own: own[..., level].fill(0), q)  # noqa: B023

    run_both(step, 2)


def test_nothing_runs_after_deferred_work_that_fails():
    @halocline.fuse
    def step(u, v, w):
        copy(u, v)
        halocline.defer(lambda _: 1 / 0, v)
        with contextlib.suppress(Exception):
            u.sum()
        copy(u, w)

    u, v, w = arrays(3)
    with pytest.raises(ZeroDivisionError):
        step(u, v, w)
    np.testing.assert_array_equal([v, w], [u, arrays(3)[2]])


@pytest.mark.parametrize(
    ("options", "text", "why"),
    [
        ({"math": "fast"}, "y = x * x + y", "uses fast math"),
        ({"steps": 3}, "y = x + y", "makes several steps"),
        ({"pipeline": "cse"}, "y = x + y", "has a pipeline"),
        ({}, "y = x - mean(y)", "has control flow or assertions"),
        ({"target": "vulkan"}, "y = x + y", "runs on Vulkan"),
    ],
)
def test_a_program_that_cannot_be_fused_runs_in_its_turn(options, text, why):
    other = halocline.compile(f"stencil other(in x, inout y) {{ {text} }}", **options)

    def step(u, v, w):
        copy(u, v)
        other(v, w)
        axpy(w, u, 1.0)

    try:
        other(*arrays(2))
    except halocline.DeviceError as error:
        pytest.skip(f"optional: {error}")
    assert any(why in stop for stop in run_both(step, 3).stops())


def test_a_number_that_a_call_wrote_may_be_the_next_one_s_scalar():
    total = halocline.compile("stencil total(in u, out all[]) { all = sum(u) }")

    def step(u, v):
        number = np.zeros(())
        total(u, number)
        axpy(u, v, number)

    run_both(step, 2)


def test_a_method_can_be_decorated_nested_and_pickled():
    class Model:
        def __init__(self):
            self.u, self.v = arrays(2)

        @halocline.fuse
        def half(self):
            """Half a step."""
            axpy(self.u, self.v, 1.0)

        @halocline.fuse
        def step(self):
            self.half()
            self.half()

    model, (u, v) = Model(), arrays(2)
    with halocline.Profile() as profile:
        model.step()
    np.testing.assert_array_equal(model.v, v + u + u)
    assert [row.calls for row in profile.rows()] == [1]
    assert model.half.__doc__ == "Half a step."
    assert pickle.loads(pickle.dumps(halocline.fuse(chain))).__wrapped__ is chain


def test_threads_fuse_side_by_side():
    fused, expected = halocline.fuse(chain), arrays(3)
    found = [arrays(3) for _ in range(4)]
    threads = [
        threading.Thread(target=lambda own=own: [fused(*own, 0.1) for _ in range(50)])
        for own in found
    ]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    for _ in range(50):
        chain(*expected, 0.1)
    np.testing.assert_array_equal(found, [expected] * 4)
