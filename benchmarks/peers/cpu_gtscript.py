"""The CPU comparison with GT4Py on programs that are written out in GTScript.

It covers what the peers' code generators do not support, such as vertical sweeps.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import peer_gt4py
from dataflow import Arrays
from device import check
from host import Host, bench, set_count
from program import Box, Field, Vec
from report import table

BACKEND = "gt:cpu_ifirst"
PROGRAMS = Path(__file__).resolve().parents[1] / "programs"

# GTScript versions of two programs in `benchmarks/programs`, with the same arithmetic.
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
    """The fields of a program, with the output last.

    `limited_diffusion` has a halo of 2 along i and j; `tridiagonal` needs none.
    """
    box = Box((-2, -2, 0), (domain[0] + 2, domain[1] + 2, domain[2]))
    volume, row = Field((0, 1, 2), box), Field((1,), box)
    if name == "tridiagonal":
        return dict.fromkeys("abcdx", Field((0, 1, 2), Box((0, 0, 0), domain)))
    return {"q": volume, "strength": volume, "north": row, "south": row, "next": volume}


def draw(fields: dict[str, Field], dtype: str) -> Arrays:
    """Random fields, uniform in (-1, 1). `b` gains 4, so the matrix is diagonally dominant."""
    rng = np.random.default_rng(0)
    return {
        name: (rng.uniform(-1, 1, field.shape[::-1]) + 4 * (name == "b")).astype(dtype).T
        for name, field in fields.items()
    }


def measure(
    options: Namespace, host: Host, name: str, precision: str, case: Path
) -> dict[str, Any]:
    dtype, box = f"float{precision[1:]}", Box((0, 0, 0), options.domain)
    fields = fields_of(name, options.domain)
    values, output = draw(fields, dtype), list(fields)[-1]
    for field, array in values.items():
        np.save(case / f"{field}.npy", array)

    path, flags = PROGRAMS / f"{name}.stencil", ("--inputs", str(case), "--precision", precision)
    words = [options.halocline, "run", path, "--target", "interp", "--outputs", case / "expected"]
    subprocess.check_output([*words, "--domain", "x".join(map(str, options.domain)), *flags])
    expected = np.load(case / "expected" / f"{output}.npy")[box.within(fields[output].box)]
    bind = peer_gt4py.build_text(name, GTSCRIPT[name], fields, box, dtype=dtype, backend=BACKEND)
    size = sum(array.nbytes for array in values.values())
    instances = [bind(values) for _ in range(set_count(size))]
    # Interleave Halocline and GT4Py, so that background load affects both alike.
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(bench(options, path, options.domain, *flags))
        theirs.append(host.median_microseconds(instances, options.samples))
    return {
        "program": name,
        "precision": precision,
        "domain": options.domain,
        "device": ours[0]["device"],
        "halocline": [each["microseconds"] for each in ours],
        BACKEND: theirs,
        "checked": check(instances[-1].results(), {output: expected}, dtype)["checked"],
    }


def compare(options: Namespace, scratch: Path) -> bool:
    """Runs the comparison, and returns whether GT4Py's results passed their check.

    `halocline bench` checks Halocline's own results, and a failure there raises an exception.
    """
    options.out.mkdir(parents=True, exist_ok=True)
    records, rows, host = [], [], Host(scratch)
    for precision in options.precisions:
        for name in GTSCRIPT:
            record = measure(options, host, name, precision, Path(tempfile.mkdtemp(dir=scratch)))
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
