"""Steps, schedules, pipelines, tuning and Vulkan, which mean what they do on the command line."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from libraries import ROOT, Library

import halocline

HEAT = "stencil heat(inout u, c) { u += c * (u[i-1] + u[i+1] + u[j-1] + u[j+1] - 4 * u) }"
TWO_STAGES = "stencil s(in u, out r) { slope = u[i+1] - u; r = slope * slope[j+1] }"
IN_MEMORY = 'version = 1\n[stage.slope]\nkeep = "memory"\nslide = "none"\n'


def field(*shape: int) -> np.ndarray:
    return np.random.default_rng(1).random(shape)


def two_stages(u: np.ndarray) -> np.ndarray:
    slope = u[1:] - u[:-1]
    return slope[:, :-1] * slope[:, 1:]


@pytest.mark.parametrize("blocking", [None, 1, 4])
def test_one_call_makes_many_steps(library: Library, blocking: int | None) -> None:
    once, many = library.put(field(12, 9, 3)), library.put(field(12, 9, 3))
    step = halocline.compile(HEAT)
    for _ in range(7):
        step(once, 0.1)
    schedule = blocking and f"version = 1\ntemporal_blocking = {blocking}\n"
    halocline.compile(HEAT, steps=7, schedule=schedule)(many, 0.1)
    assert np.array_equal(library.get(many), library.get(once))


NEIGHBOURS = "stencil s(in u[i], inout v[i]) { v += u[i-1] + u[i+1] }"


def test_a_time_block_sees_the_stores_to_an_alias() -> None:
    once, many = np.arange(8.0), np.arange(8.0)
    for _ in range(4):
        halocline.compile(NEIGHBOURS)(once, once[1:-1])
    schedule = "version = 1\ntemporal_blocking = 2\n"
    halocline.compile(NEIGHBOURS, steps=4, schedule=schedule)(many, many[1:-1])
    assert many.tolist() == once.tolist()


def test_steps_refuse_an_input_that_would_go_stale() -> None:
    values = np.arange(8.0)
    with pytest.raises(halocline.ArgumentError, match="`u` overlaps an output"):
        halocline.compile(NEIGHBOURS, steps=2)(values, values[2:])


def test_a_callers_arrays_get_time_blocks_by_default() -> None:
    stencil = halocline.compile(ROOT / "examples/heat.stencil", steps=24)
    with_arrays = stencil.explain(np.zeros((4098, 4098), order="F"), target="cuda")
    assert int(re.findall(r"launches +(\d+)", with_arrays)[-1]) < 24


def test_steps_set_the_count_of_a_time_loop() -> None:
    path = ROOT / "examples/swap.mlir"
    once, twice = [field(66), field(66)], [field(66), field(66)]
    halocline.compile(path, steps=4)(*once)
    for _ in range(2):
        halocline.compile(path, steps=2)(*twice)
    assert np.array_equal(once, twice)
    assert not np.array_equal(once[0], field(66))


def test_a_schedule_and_a_pipeline_change_the_kernels_but_no_bit(tmp_path: Path) -> None:
    (path := tmp_path / "memory.toml").write_text(IN_MEMORY, encoding="utf-8-sig")
    u, r = field(9, 8, 3), np.empty((8, 7, 3))
    for options, kernels in [
        ({}, 1),
        ({"schedule": IN_MEMORY}, 2),
        ({"schedule": path}, 2),
        ({"pipeline": "cse"}, 2),
    ]:
        stencil = pickle.loads(pickle.dumps(halocline.compile(TWO_STAGES, **options)))
        r[...] = 0
        stencil(u, r)
        assert np.array_equal(r, two_stages(u))
        assert stencil.ir("ptx", u, r).count(".entry") == kernels


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"schedule": "version = 1\n[stage.slope]\nkep = 1\n"}, "<schedule>:3:1: `kep`"),
        ({"schedule": "none.toml"}, "cannot read none.toml"),
        ({"pipeline": "stencil-inlinig"}, "stencil-inlining"),
        ({"steps": 0}, "`steps` needs a whole number"),
        ({"target": "tpu"}, "`target` must be one of"),
    ],
)
def test_bad_options_are_named(options: dict[str, object], cause: str) -> None:
    with pytest.raises(halocline.Error, match=cause):
        halocline.compile(TWO_STAGES, **options)


def test_a_tuned_schedule_is_used_for_its_order_of_dimensions(
    library: Library, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("HALOCLINE_CACHE", str(tmp_path))
    stencil, values = halocline.compile(TWO_STAGES), field(17, 9, 4)
    u, r = library.put(values), library.put(np.zeros((16, 8, 4)))
    tuning = stencil.tune(u, r, seconds=0.2)
    assert tuning.path is not None
    assert tuning.path.read_text() == tuning.schedule
    assert not library.get(r).any()

    # The autoscheduler would never choose this schedule, so the launch count shows that calls use
    # the file.
    tuning.path.write_text(IN_MEMORY)
    for own in stencil, halocline.compile(TWO_STAGES):
        with halocline.Profile() as profile:
            own(u, r)
        assert profile.rows()[0].launches == 2
        assert own.explain(u, r).startswith(f"tuned schedule: {tuning.path}")
    assert np.array_equal(library.get(r), two_stages(values))
    assert "tuned" not in stencil.explain(values.T.copy().T, np.zeros((16, 8, 4), order="F"))


def test_the_time_blocks_of_many_steps_are_tuned() -> None:
    stencil, u, expected = halocline.compile(HEAT, steps=9), field(20, 9, 1), field(20, 9, 1)
    stencil(expected, 0.1)
    assert "temporal_blocking" in stencil.tune(u, 0.1, seconds=0.1).schedule
    assert stencil.explain(u, 0.1).startswith("tuned schedule")
    stencil(u, 0.1)
    assert np.array_equal(u, expected)


def test_vulkan_computes_on_copies_of_the_hosts_arrays() -> None:
    whole = field(24, 9, 3)
    expected = whole.copy()
    halocline.compile(HEAT, steps=3)(expected[::-2], 0.1)
    try:
        halocline.compile(HEAT, steps=3, target="vulkan")(whole[::-2], 0.1)
    except halocline.DeviceError as error:
        pytest.skip(str(error))
    assert np.array_equal(whole, expected)
