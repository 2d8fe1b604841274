"""Memory allocation, result checking and timing on the CPU, shared by every peer."""

from __future__ import annotations

import ctypes
import itertools
import json
import math
import os
import statistics
import subprocess
import time
from argparse import Namespace
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import device
from dataflow import Array, Arrays, Evaluator
from device import LINE_BYTES, ROTATION_BYTES, Instance
from program import Box, Field, Program

# The timing parameters of `halocline bench`; see "How `bench` times" in docs/reference/targets.md.
SAMPLES = 31
WARM_SECONDS = 0.1
FLUSH_BYTES = 128 << 20
MAX_SETS = 8

# Cache colouring, as for Halocline's buffers: each array starts this many bytes further into its
# allocation than the one before, so that equal indices fall in different cache sets.
COLOUR_BYTES = 4096 - 5 * LINE_BYTES
COLOURS = 32

# The two `-fno-` flags change no result. Without them GCC vectorises neither sqrt nor selects.
C_FLAGS = ("-O3", "-march=native", "-fopenmp", "-fno-math-errno", "-fno-trapping-math")

# Copying and filling use OpenMP, so that each page is first touched by the thread that will get it
# under a static schedule. On a NUMA machine that puts the page near that thread.
MEMORY_ROUTINES = """\
#include <omp.h>
#include <string.h>
#define START(thread) (bytes * (thread) / omp_get_num_threads())
#define OWN START(omp_get_thread_num())
#define LENGTH (START(omp_get_thread_num() + 1) - OWN)
void copy(char *to, const char *from, size_t bytes) {
  #pragma omp parallel
  memcpy(to + OWN, from + OWN, LENGTH);
}
void poison(char *to, size_t bytes) {
  #pragma omp parallel
  memset(to + OWN, 0xff, LENGTH);
}
"""


def set_threads(count: int) -> None:
    """Sets the thread count of Halocline and of OpenMP. Call it before OpenMP's runtime loads."""
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS"), str(count)))


def compile_c(source: str, stem: Path) -> Path:
    """Compiles C source into the shared library `{stem}.so`, and returns its path."""
    text, library = Path(f"{stem}.c"), Path(f"{stem}.so")
    text.write_text(source)
    compiler = os.environ.get("CC", "gcc")
    subprocess.run([compiler, *C_FLAGS, "-shared", "-fPIC", "-o", library, text, "-lm"], check=True)
    return library


def address(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def bench(options: Namespace, path: Path, domain: Sequence[int], *flags: object) -> dict[str, Any]:
    """Runs `halocline bench` on the CPU, and returns its JSON report.

    Halocline's cache is turned off, since it may hold a tuned schedule.
    """
    words = [options.halocline, "bench", path, "--target", "cpu", "--math", "strict", "--json"]
    words += ["--domain", "x".join(map(str, domain)), *flags]
    env = os.environ | {"HALOCLINE_CACHE": "off"}
    done = subprocess.run([*map(str, words)], env=env, check=False, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"halocline bench has status {done.returncode}: {done.stderr}")
    return dict(json.loads(done.stdout)[0])


def set_count(size: int) -> int:
    """How many buffer sets of `size` bytes to cycle through, so that each run starts cache-cold."""
    return min(2 + math.ceil(ROTATION_BYTES / size), MAX_SETS)


def view(array: Array, held: Field, box: Box) -> Array:
    """A view of the points of `box`, indexed [i, j, k], in an array with the bounds of `held`."""
    return array.T[box.within(held.box, held.dims)]


class Host:
    def __init__(self, scratch: Path) -> None:
        self._routines = ctypes.CDLL(str(compile_c(MEMORY_ROUTINES, scratch / "memory")))
        self._colours = itertools.cycle(range(COLOURS))
        self._flush = [self.allocate([FLUSH_BYTES // 8], "float64") for _ in range(2)]
        np.random.default_rng(0).random(out=self._flush[1])

    def allocate(self, shape: Sequence[int], dtype: str, contents: Array = None) -> Array:
        """Allocates a cache-aligned array that holds a copy of `contents`, or else NaNs.

        `shape` lists i first, and the array has its axes in reverse, so i has unit stride. NumPy
        asks for huge pages, as Halocline does.
        """
        size = math.prod(shape) * np.dtype(dtype).itemsize
        storage = np.empty(size + COLOURS * COLOUR_BYTES, np.uint8)
        start = -storage.ctypes.data % LINE_BYTES + next(self._colours) * COLOUR_BYTES
        array = storage[start : start + size].view(dtype).reshape(shape[::-1])
        if contents is None:
            self.poison(array)
        else:
            self._copy(array, contents)
        return array

    def poison(self, array: Array) -> None:
        """Fills an array with NaNs, so that no peer passes its check on another's leftovers."""
        self._routines.poison(address(array), ctypes.c_size_t(array.nbytes))

    def _copy(self, to: Array, source: Array) -> None:
        self._routines.copy(address(to), address(source), ctypes.c_size_t(to.nbytes))

    def sample(self, instances: Sequence[Instance]) -> float:
        """Takes one timing sample: flushes the caches, and runs each instance once.

        Returns the mean microseconds of the runs, leaving out the first as a warm-up.
        """
        self._copy(*self._flush)
        instances[0].call()
        start = time.perf_counter()
        for instance in instances[1:]:
            instance.call()
        return (time.perf_counter() - start) / (len(instances) - 1) * 1e6

    def median_microseconds(self, instances: Sequence[Instance], samples: int) -> float:
        end = time.perf_counter() + WARM_SECONDS
        while time.perf_counter() < end:
            self.sample(instances)
        return statistics.median(self.sample(instances) for _ in range(samples))


class Reference:
    """A program's expected results in f64, evaluated a level per task to stay within the caches."""

    def __init__(self, program: Program, inputs: Arrays, pool: ThreadPoolExecutor) -> None:
        level = program.on((*program.box.hi[:2], 1))
        evaluator, self._pool = Evaluator(level), pool

        def evaluate(k: int) -> Arrays:
            fields = dict.fromkeys(level.fields) | dict(inputs)
            for name in (name for name in inputs if 2 in level.fields[name].dims):
                fields[name] = inputs[name][..., k : k + level.fields[name].shape[-1]]
            return evaluator(fields, np)

        self._levels = list(pool.map(evaluate, range(program.box.hi[2])))

    def check(self, results: Arrays, dtype: str) -> dict[str, Any]:
        """Compares as `device.check` does, but relative to the largest magnitude in each level."""

        def check_level(k: int, expected: Arrays) -> dict[str, Any]:
            return device.check({n: results[n][..., k : k + 1] for n in expected}, expected, dtype)

        levels = list(self._pool.map(check_level, itertools.count(), self._levels))
        wrong = statistics.fmean(level["wrong_share"] for level in levels)
        error = max(level["error"] for level in levels)
        return {"checked": wrong <= device.OUTLIERS, "error": error, "wrong_share": wrong}
