"""The comparison on the CPU: `halocline bench` beside GT4Py, which is timed in the same way."""

from __future__ import annotations

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import peer_gt4py
from dataflow import Arrays
from device import Instance, check
from program import Box, Field, Vec
from report import table

BACKEND = "gt:cpu_ifirst"
PROGRAMS = Path(__file__).resolve().parents[1] / "programs"

# The method of `halocline bench`, as docs/targets.md has it.
SAMPLES = 31
WARM_SECONDS = 0.1
FLUSH_BYTES = 128 << 20
ROTATION_BYTES = 600e6
MAX_SETS = 8

# Two of `benchmarks/programs` in GTScript, each with the same arithmetic.
GTSCRIPT = {
    "limited_diffusion": """\
with computation(PARALLEL), interval(...):
    lap = q[1, 0, 0] + q[-1, 0, 0] - 2.0 * q + north * (q[0, 1, 0] - q) + south * (q[0, -1, 0] - q)
    raw_x = lap[1, 0, 0] - lap
    fx = 0.0 if raw_x * (q[1, 0, 0] - q) > 0.0 else raw_x
    raw_y = north * (lap[0, 1, 0] - lap)
    fy = 0.0 if raw_y * (q[0, 1, 0] - q) > 0.0 else raw_y
    next = q - strength * (fx - fx[-1, 0, 0] + fy - fy[0, -1, 0])
""",
    "tridiagonal": """\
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
""",
}


def fields_of(name: str, domain: Vec) -> dict[str, Field]:
    """The arguments of a program, with the output last. All have a halo of 2 along i and j."""
    box = Box((-2, -2, 0), (domain[0] + 2, domain[1] + 2, domain[2]))
    volume, row = Field((0, 1, 2), box), Field((1,), box)
    if name == "tridiagonal":
        return dict.fromkeys("abcdx", Field((0, 1, 2), Box((0, 0, 0), domain)))
    return {"q": volume, "strength": volume, "north": row, "south": row, "next": volume}


def draw(fields: dict[str, Field], dtype: str) -> Arrays:
    """Uniform in (-1, 1), but the diagonal `b` dominates its row."""
    rng = np.random.default_rng(0)
    return {
        name: (rng.uniform(-1, 1, field.shape[::-1]) + 4 * (name == "b")).astype(dtype).T
        for name, field in fields.items()
    }


def median_microseconds(instances: list[Instance], threads: int) -> float:
    """Each sample empties the caches, and takes the mean of a run on each set but the first."""
    source = np.random.default_rng(0).random(FLUSH_BYTES // 8)
    shares = [np.array_split(array, threads) for array in (np.empty_like(source), source)]
    with ThreadPoolExecutor(threads) as pool:

        def sample() -> float:
            list(pool.map(np.copyto, *shares))
            instances[0].call()
            start = time.perf_counter()
            for instance in instances[1:]:
                instance.call()
            return (time.perf_counter() - start) / (len(instances) - 1) * 1e6

        end = time.perf_counter() + WARM_SECONDS
        while time.perf_counter() < end:
            sample()
        return statistics.median(sample() for _ in range(SAMPLES))


def measure(options: Namespace, name: str, precision: str, case: Path) -> dict[str, Any]:
    dtype, box = f"float{precision[1:]}", Box((0, 0, 0), options.domain)
    fields = fields_of(name, options.domain)
    values, output = draw(fields, dtype), list(fields)[-1]
    for field, array in values.items():
        np.save(case / f"{field}.npy", array)

    def halocline(command: str, *flags: object) -> str:
        shared = ["--domain", "x".join(map(str, options.domain)), "--precision", precision]
        words = [command, PROGRAMS / f"{name}.stencil", "--inputs", case, *shared, *flags]
        return subprocess.check_output([options.halocline, *map(str, words)], text=True)

    halocline("run", "--target", "interp", "--outputs", case / "expected")
    expected = np.load(case / "expected" / f"{output}.npy")[box.within(fields[output].box)]
    bind = peer_gt4py.build_text(name, GTSCRIPT[name], fields, box, dtype=dtype, backend=BACKEND)
    size = sum(array.nbytes for array in values.values())
    instances = [bind(values) for _ in range(min(2 + math.ceil(ROTATION_BYTES / size), MAX_SETS))]
    # In turns, so that whatever else the machine does falls on both.
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours += json.loads(halocline("bench", "--target", "cpu", "--json"))
        theirs.append(median_microseconds(instances, options.threads))
    return {
        "program": name,
        "precision": precision,
        "domain": options.domain,
        "device": ours[0]["device"],
        "halocline": [each["microseconds"] for each in ours],
        BACKEND: theirs,
        "checked": check(instances[-1].results(), {output: expected}, dtype)["checked"],
    }


def compare(options: Namespace) -> bool:
    """Whether GT4Py's results pass their check. `halocline bench` fails by itself."""
    options.out.mkdir(parents=True, exist_ok=True)
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS"), str(options.threads)))
    records, rows = [], []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.setdefault("GT_CACHE_ROOT", scratch)
        for precision in options.precisions:
            for name in GTSCRIPT:
                record = measure(options, name, precision, Path(tempfile.mkdtemp(dir=scratch)))
                records.append(record)
                print(json.dumps(record), file=sys.stderr)
                (options.out / "cpu.json").write_text(json.dumps(records, indent=2) + "\n")
                theirs, ours = (statistics.median(record[e]) for e in (BACKEND, "halocline"))
                speed_up = f"{theirs / ours:.2f}" if record["checked"] else "check failed"
                rows.append([name, precision, f"{theirs:.0f}", f"{ours:.0f}", speed_up])
    header = ["Program", "Precision", f"{BACKEND}/us", "halocline/us", "Speed-up"]
    domain = "x".join(map(str, options.domain))
    page = f"{records[0]['device']} at {domain}.\n\n{table(header, rows)}"
    (options.out / "cpu.md").write_text(page)
    print(page, end="")
    return all(record["checked"] for record in records)
