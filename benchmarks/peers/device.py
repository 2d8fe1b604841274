"""Array layout, result checking and timing on the GPU, shared by every entrant."""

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
# Calls cycle through sets of buffers, with this much memory traffic between two uses of a set, so
# that each call starts with a cold cache. It is twelve times an H100's L2.
ROTATION_BYTES = 600e6
CALLS = 30
MAX_SPREAD = 0.02  # a timing is repeated if its interquartile range over its median exceeds this
ATTEMPTS = 3

# The tolerances of `halocline run --check --math fast`: the error allowed, relative to a field's
# largest magnitude, and the fraction of points that may exceed it.
TOLERANCE = {"float64": 1e-12, "float32": 1e-4}
OUTLIERS = 1e-5

Call = Callable[[], object]


@dataclass
class Instance:
    """A compiled entrant, bound to one set of buffers.

    `call` runs it once, and `results` returns its output fields without their halos.
    """

    call: Call
    results: Callable[[], Arrays]
    decorator_seconds: float | None = None
    """For a GT4Py backend, the seconds that `gtscript.stencil` took to build the stencil."""


Binder = Callable[[Arrays], Instance]


def padded(field: Field, dtype: str) -> Box:
    """The bounds of a field's array, padded so that i = 0 starts a cache line in every row."""
    line, (first, *lo), (last, *hi) = (
        LINE_BYTES // np.dtype(dtype).itemsize,
        field.box.lo,
        field.box.hi,
    )
    return Box((first // line * line, *lo), (-(-last // line) * line, *hi))


def padded_shape(field: Field, dtype: str) -> Vec:
    """The padded array's sizes along k, j and i, with 1 for an axis that the field lacks."""
    return tuple(padded(field, dtype).shape[d] if d in field.dims else 1 for d in (2, 1, 0))


def laid_out(values: Array, field: Field, dtype: str) -> Array:
    """Copies `values` into a new GPU array of the padded shape."""
    import cupy

    array = cupy.ones(padded_shape(field, dtype), dtype)
    interior(array, field, field.box, dtype).T[...] = values.T
    return array


def interior(array: Array, field: Field, box: Box, dtype: str) -> Array:
    """A view of the points of `box` in a padded array, indexed [i, j, k]."""
    cuts = dict(zip(field.dims, box.within(padded(field, dtype), field.dims)))
    return array.T[tuple(cuts.get(d, 0) for d in range(3))]


def uniform(shape: Vec) -> Array:
    import cupy
    import torch

    return cupy.asarray(torch.rand(shape, dtype=torch.float64, device="cuda"))


def check(results: Arrays, expected: Arrays, dtype: str) -> dict[str, Any]:
    """Compares results with the expected fields.

    In the record, `error` is the largest error relative to a field's largest magnitude, and
    `wrong_share` is the fraction of points beyond `TOLERANCE` in the worst field.
    """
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
    """Runs the calls, and returns CUPTI's events for their kernels, copies and fills, in order."""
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
    """The kernel times in microseconds, indexed [call, kernel].

    Every call must launch the same number of kernels.
    """
    for _ in range(ATTEMPTS):  # CUPTI drops a record now and then
        events = trace(calls)
        if events and len(events) % len(calls) == 0:
            return np.reshape([event["dur"] for event in events], (len(calls), -1))
    raise RuntimeError(f"{len(events)} activities of the device for {len(calls)} calls")


def time_calls(calls: Sequence[Call], warm_seconds: float = 0.05) -> dict[str, Any]:
    """Measures the median kernel time of a call, cycling through `calls` after a warm-up.

    The time of a call is the sum of its kernels' durations, so gaps between them do not count.
    """
    import cupy

    end = math.inf
    while time.perf_counter() < end:
        for call in calls:
            call()
        cupy.cuda.Device().synchronize()
        # The warm-up counts from the end of the first round, which may load and autotune kernels.
        end = min(end, time.perf_counter() + warm_seconds)
    for _ in range(ATTEMPTS):
        times = durations([calls[n % len(calls)] for n in range(CALLS)])
        low, median, high = map(float, np.percentile(times.sum(axis=1), (25, 50, 75)))
        if (spread := (high - low) / median) < MAX_SPREAD:
            break
    return {"microseconds": round(median, 2), "spread": round(spread, 4), "kernels": times.shape[1]}


def describe() -> dict[str, Any]:
    """The GPU's name, and its bandwidth in a copy of 2 GiB, counting bytes read and written."""
    import torch

    source = torch.rand(2**28, dtype=torch.float64, device="cuda")
    target = torch.empty_like(source)
    seconds = time_calls([lambda: target.copy_(source)], 0.3)["microseconds"] * 1e-6
    return {"device": torch.cuda.get_device_name(), "bytes_per_second": 2 * source.nbytes / seconds}
