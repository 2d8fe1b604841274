"""A worker process: builds entrants for one program, then times and checks them on the GPU.

It reads a `Batch` as one line of JSON, and answers with a line once everything is built. The next
line that it reads says that the GPU is free. It then writes one JSON record for each entry.
"""

from __future__ import annotations

import json
import math
import os
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import device
import launcher
import peer_arrays
import peer_gt4py
import peer_paper
from dataflow import Arrays, Evaluator, compulsory_elements
from inputs import Inputs
from program import Program, read


@dataclass
class Entry:
    entrant: str
    precision: str
    plan: str | None = None  # the path of the executable plan, if the entrant is Halocline

    @property
    def dtype(self) -> str:
        return f"float{self.precision[1:]}"


@dataclass
class Batch:
    path: str
    domain: list[int]
    entries: list[Entry]


def build(entry: Entry, program: Program) -> device.Binder:
    if entry.plan:
        return launcher.load(Path(entry.plan), program, entry.dtype)
    name, _, variant = entry.entrant.partition("-")
    if name == "paper":
        return peer_paper.Kernels(program, entry.dtype)
    if name == "jax":
        return peer_arrays.build_jax(program, entry.dtype, variant == "inlined")
    if name == "torch":
        return peer_arrays.build_torch(program, entry.dtype, variant == "inlined")
    return peer_gt4py.build(program, entry.dtype, entry.entrant)


def measure(
    bind: device.Binder, fields: Arrays, expected: Arrays, dtype: str, traffic: int
) -> dict[str, Any]:
    count = min(1 + math.ceil(device.ROTATION_BYTES / traffic), device.CALLS)
    record: dict[str, Any] = {"bytes": traffic}
    if isinstance(bind, peer_paper.Kernels):
        record["choice"] = bind.tune([bind(fields) for _ in range(count)])
    instances = [bind(fields) for _ in range(count)]
    if (seconds := instances[0].decorator_seconds) is not None:
        seconds += device.first_call_seconds(instances[0].call)
        record["first_result_seconds"] = round(seconds, 3)
    record |= device.time_calls([instance.call for instance in instances])
    return record | device.check(instances[0].results(), expected, dtype)


def main() -> None:
    # Compilers may print to standard output, so keep a private copy of it for the answers, and
    # redirect the original to standard error.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    asked = json.loads(sys.stdin.readline())
    batch = Batch(asked["path"], asked["domain"], [Entry(**each) for each in asked["entries"]])

    import cupy
    import torch

    program = read(Path(batch.path)).on(tuple(batch.domain))
    inputs, elements = Inputs(program), compulsory_elements(program)
    cupy.cuda.runtime.free(0)
    built: list[device.Binder | str] = []
    for entry in batch.entries:
        try:
            built.append(build(entry, program))
        except Exception:  # noqa: BLE001
            built.append(traceback.format_exc())
    device.trace([])  # starts CUPTI
    print("built", file=answers)
    if not sys.stdin.readline():
        return

    started = time.perf_counter()
    torch.manual_seed(0)
    fields = inputs.draw(device.uniform, cupy)
    expected = Evaluator(program)(fields, cupy)
    for entry, bind in zip(batch.entries, built):
        record: dict[str, Any] = {"failure": bind}
        if not isinstance(bind, str):
            traffic = elements * np.dtype(entry.dtype).itemsize
            record = measure(bind, fields, expected, entry.dtype, traffic)
        record["card_seconds"] = round(time.perf_counter() - started, 2)
        started = time.perf_counter()
        print(json.dumps(record), file=answers)
    os._exit(0)  # the frameworks take seconds to shut down, and hold the card's memory meanwhile


if __name__ == "__main__":
    main()
