"""Layout, checking and timing on the GPU, the same for every entrant."""

from __future__ import annotations

import json
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dataflow import Array, Arrays
from program import Box, Field, Vec

LINE_BYTES = 128
ROTATION_BYTES = 600e6  # the traffic between two uses of a buffer: twelve times an H100's L2
CALLS = 30
STEADY = 0.02  # a timing is repeated if its quartiles lie further apart than this
ATTEMPTS = 3

# Those of `halocline run --check --math fast`.
TOLERANCE = {"float64": 1e-12, "float32": 1e-4}
OUTLIERS = 1e-5

Call = Callable[[], object]


@dataclass
class Instance:
    """An entrant on one set of buffers. `results` gives the stored fields, without their halos."""

    call: Call
    results: Callable[[], Arrays]
    decorator_seconds: float | None = None
    """For GT4Py's backends, the time that its decorator took."""


Binder = Callable[[Arrays], Instance]


def padded(field: Field, dtype: str) -> Box:
    """The bounds of a field's array, such that i = 0 starts a cache line in every row."""
    line, (first, *lo), (last, *hi) = (
        LINE_BYTES // np.dtype(dtype).itemsize,
        field.box.lo,
        field.box.hi,
    )
    return Box((first // line * line, *lo), (-(-last // line) * line, *hi))


def padded_shape(field: Field, dtype: str) -> Vec:
    """The sizes along k, j and i, with 1 for an axis that the field lacks."""
    return tuple(padded(field, dtype).shape[d] if d in field.dims else 1 for d in (2, 1, 0))


def laid_out(values: Array, field: Field, dtype: str) -> Array:
    """A copy of `values` in an array of the padded shape."""
    import cupy

    array = cupy.ones(padded_shape(field, dtype), dtype)
    interior(array, field, field.box, dtype).T[...] = values.T
    return array


def interior(array: Array, field: Field, box: Box, dtype: str) -> Array:
    """A view of one part of a padded array, indexed [i, j, k]."""
    cuts = dict(zip(field.dims, box.within(padded(field, dtype), field.dims)))
    return array.T[tuple(cuts.get(d, 0) for d in range(3))]


def uniform(shape: Vec) -> Array:
    import cupy
    import torch

    return cupy.asarray(torch.rand(shape, dtype=torch.float64, device="cuda"))


def check(results: Arrays, expected: Arrays, dtype: str) -> dict[str, Any]:
    """The largest error over a field's largest value, and the share of points that are too far."""
    worst, wrong = 0.0, 0.0
    for name, values in expected.items():
        error = abs(results[name].T - values.T) / abs(values.T).max()
        worst = max(worst, float(error.max()))
        wrong = max(wrong, 1 - int((error <= TOLERANCE[dtype]).sum()) / error.size)
    return {"checked": wrong <= OUTLIERS, "error": worst, "wrong_share": wrong}


def first_call_seconds(call: Call) -> float:
    import cupy

    cupy.cuda.Device().synchronize()
    started = time.perf_counter()
    call()
    cupy.cuda.Device().synchronize()
    return time.perf_counter() - started


def trace(calls: Sequence[Call]) -> list[dict[str, Any]]:
    """What the device does for these calls, in order, as CUPTI records it."""
    import cupy
    from torch.profiler import ProfilerActivity, profile

    cupy.cuda.Device().synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for call in calls:
            call()
        cupy.cuda.Device().synchronize()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(path))
        events = json.loads(path.read_text())["traceEvents"]
    kinds = ("kernel", "gpu_memcpy", "gpu_memset")
    return sorted((e for e in events if e.get("cat") in kinds), key=lambda e: e["ts"])


def durations(calls: Sequence[Call]) -> Array:
    """The microseconds of each kernel of each call. All calls must launch equally many."""
    for _ in range(ATTEMPTS):  # CUPTI drops a record now and then
        events = trace(calls)
        if events and len(events) % len(calls) == 0:
            return np.reshape([event["dur"] for event in events], (len(calls), -1))
    raise RuntimeError(f"{len(events)} activities of the device for {len(calls)} calls")


def time_calls(calls: Sequence[Call], warm_seconds: float = 0.05) -> dict[str, Any]:
    """The median time of the kernels of a call, taking `calls` in turn. Gaps cost nothing."""
    import cupy

    end = math.inf
    while time.perf_counter() < end:
        for call in calls:
            call()
        cupy.cuda.Device().synchronize()
        end = min(end, time.perf_counter() + warm_seconds)  # the first round may load and tune
    for _ in range(ATTEMPTS):
        times = durations([calls[n % len(calls)] for n in range(CALLS)])
        low, median, high = map(float, np.percentile(times.sum(axis=1), (25, 50, 75)))
        if (spread := (high - low) / median) < STEADY:
            break
    return {"microseconds": round(median, 2), "spread": round(spread, 4), "kernels": times.shape[1]}


def describe() -> dict[str, Any]:
    """The card, and the bytes that a copy of 2 GiB reads and writes in a second."""
    import torch

    source = torch.rand(2**28, dtype=torch.float64, device="cuda")
    target = torch.empty_like(source)
    seconds = time_calls([lambda: target.copy_(source)], 0.3)["microseconds"] * 1e-6
    return {"device": torch.cuda.get_device_name(), "bytes_per_second": 2 * source.nbytes / seconds}
