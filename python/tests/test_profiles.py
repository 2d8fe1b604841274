"""Profiles, and the recordings that they write."""

import json
import subprocess
import threading
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from libraries import DIFFUSION, ROOT, SMOOTH, SUMS, Library, random, smoothed
from numpy.testing import assert_array_equal

import halocline

BINARY = ROOT / "target/release/halocline"


def index_of(path: Path) -> Any:
    return json.loads(zipfile.Path(path, "recording.json").read_text())


def test_calls_are_counted_by_stencil_while_it_is_on(library: Library) -> None:
    smooth, sums = halocline.compile(SMOOTH), halocline.compile(SUMS)
    values = random(10, 6, 5)
    u, v, w = map(library.put, (values, np.zeros((8, 6, 4)), np.zeros((9, 6, 5))))
    smooth(u, 0.5, v)
    with halocline.Profile() as profile:
        smooth(u, 0.5, v)
        smooth.freeze(origin={"u": (1, 0, 0), "v": (0, 0, 0)}, domain=(8, 6, 4))(u, 0.25, v)
        sums(u, w)
    sums(u, w)
    assert_array_equal(library.get(v), smoothed(values, 0.25))
    rows = {row.name: row for row in profile.rows()}
    assert (rows["smooth"].calls, rows["smooth"].launches, rows["sums"].calls) == (2, 2, 1)
    assert rows["smooth"].seconds > 0
    # Both floors use the same bandwidth, so their ratio is that of the bytes moved. `smooth` reads
    # 10x6x4 points, and 8x6 more on the level above.
    floors = rows["smooth"].floor_seconds / rows["sums"].floor_seconds
    assert floors == pytest.approx(2 * (240 + 48 + 192) / (300 + 270))
    assert str(profile).splitlines()[-1].split()[:2] == ["total", "3"]


def test_it_counts_all_threads_and_no_refused_call() -> None:
    smooth, u = halocline.compile(SMOOTH), random(10, 6, 5)
    with halocline.Profile() as profile:
        threads = [
            threading.Thread(target=smooth, args=(u, 1.0, np.zeros((8, 6, 4)))) for _ in range(4)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        with pytest.raises(halocline.ArgumentError):
            smooth(u, 1.0, u.astype("float32"))
    assert [row.calls for row in profile.rows()] == [4]


def test_a_recording_has_the_layout_the_scalars_and_a_sample(
    library: Library, tmp_path: Path
) -> None:
    smooth, values, path = halocline.compile(SMOOTH), random(10, 6, 5), tmp_path / "a.recording"
    u, v = library.put(values), library.put(np.zeros((8, 6, 4)))
    with halocline.Profile(path, sample=(4, 2)):
        for weight in (0.5, 0.25, 0.5):
            smooth(u, weight, v)
    index = index_of(path)
    assert (index["format"], [each["text"] for each in index["programs"]]) == (1, [SMOOTH])
    assert [(call["domain"], call["count"]) for call in index["calls"]] == [
        ([8, 6, 4], 2),
        ([8, 6, 4], 1),
    ]
    first, weight, second = index["calls"][1]["arguments"]
    assert weight == {"scalar": int(np.float64(0.25).view("uint64"))}
    assert (first["field"]["strides"], second["field"]["sample"]) == ([30, 5, 1], None)
    assert first["field"]["sample"] == {"first": [2, 2, 0], "size": [4, 2, 5], "data": 0}
    assert zipfile.Path(path, "samples/0").read_bytes() == values[3:7, 2:4].tobytes(order="F")


def test_a_scalar_that_keeps_changing_does_not_make_it_grow(tmp_path: Path) -> None:
    smooth, u, v = halocline.compile(SMOOTH), random(10, 6, 5), np.zeros((8, 6, 4))
    with halocline.Profile(tmp_path / "a.recording"):
        for time in range(50):
            smooth(u, time, v)
    counts = [call["count"] for call in index_of(tmp_path / "a.recording")["calls"]]
    assert counts == [1] * 7 + [43]


@pytest.mark.skipif(not BINARY.exists(), reason="the program is not built")
def test_bench_replays_it(tmp_path: Path) -> None:
    path, u = tmp_path / "step.recording", random(12, 12, 5)
    table = "stencil pick(in q[i, j, k, 3], in on[i, j]: bool, in idle, out v) { v = if on then q[2] else 0 }"
    with halocline.Profile(path) as profile:
        halocline.compile(SMOOTH)(u, 0.5, u, origin=(1, 0, 0), domain=(10, 12, 4))
        halocline.compile(DIFFUSION)(u[::-1], np.broadcast_to(0.1, (8, 8)), np.zeros((8, 8, 5)))
        halocline.compile(table)(random(12, 12, 5, 3), u[..., 0] > 1.5, None, u)
    command = [str(BINARY), "bench", str(path), "--target", "cpu", "--json"]
    (summary,) = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    replayed = {row["stencil"]: (row["launches"], row["checked"]) for row in summary["stencils"]}
    assert replayed == {row.name: (row.launches, True) for row in profile.rows()}
    assert len(replayed) == 3


def test_an_exception_ends_it_and_keeps_the_old_recording(tmp_path: Path) -> None:
    path = tmp_path / "a.recording"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("recording.json", '"old"')
    with pytest.raises(KeyError), halocline.Profile(path):
        raise KeyError
    assert index_of(path) == "old"
    with halocline.Profile() as profile:
        pass
    assert profile.rows() == []
    assert "total" in str(profile)


def test_misuse_is_refused_before_the_model_runs(tmp_path: Path) -> None:
    with pytest.raises(halocline.ArgumentError, match="cannot write"):
        halocline.Profile(tmp_path / "missing" / "a.recording").__enter__()
    with pytest.raises(halocline.ArgumentError, match="two positive numbers"):
        halocline.Profile(tmp_path / "a.recording", sample=(4, 0))
    with halocline.Profile(), pytest.raises(halocline.ArgumentError, match="on already"):
        halocline.Profile().__enter__()


def test_explain_tells_of_the_call() -> None:
    smooth = halocline.compile(SMOOTH)
    assert "smooth on 8x6x4, for cpu" in smooth.explain(random(10, 6, 5), 1, np.zeros((8, 6, 4)))
    assert "smooth on 32x8x2, for cuda" in smooth.explain(target="cuda", domain=(32, 8, 2))


def test_a_recording_replaces_only_a_recording(tmp_path: Path) -> None:
    path = tmp_path / "data.npz"
    np.savez(path, u=np.ones(3))
    with pytest.raises(ValueError, match="no recording"), halocline.Profile(path):
        pass
    assert_array_equal(np.load(path)["u"], np.ones(3))
    for _ in range(2):
        with halocline.Profile(tmp_path / "a.recording"):
            pass
