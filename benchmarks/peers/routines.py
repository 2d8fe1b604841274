"""Times chains of maths functions on a GPU, beside the same chains in CUDA C."""

from __future__ import annotations

import argparse
import json
import math
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import device
from dataflow import Array

DOMAIN = (512, 512, 20)
POINTS = math.prod(DOMAIN)
LINKS = 16
THREADS = 128
SETS = 16  # buffer sets to cycle through, so that each call starts with a cold cache

# The expression that each chain repeats `LINKS` times, valid in both the stencil language and CUDA
# C. Each keeps x near 1, and cannot be simplified away.
CHAINS = {
    "exp": "exp(-x)",
    "log": "log(x + 2)",
    "pow": "pow(x + 1, b)",
    "sqrt": "sqrt(x + 1)",
    "divide": "b / (x + 1)",
    "sin": "sin(x + 1)",
    "atan": "atan(x + 1)",
    "tanh": "tanh(x + 1)",
}

CUDA = """
extern "C" __global__ void chain(const {real}* as, const {real}* bs, {real}* results) {{
    int n = blockIdx.x * blockDim.x + threadIdx.x;
    {real} x = as[n], b = bs[n];
    {links}
    results[n] = x;
}}
"""


@dataclass(frozen=True)
class Entry:
    chain: str
    precision: str
    mode: str

    @property
    def dtype(self) -> str:
        return f"float{self.precision[1:]}"

    @property
    def links(self) -> str:
        return f"x = {CHAINS[self.chain]}; " * LINKS


def checked_plan(halocline: str, entry: Entry) -> Any:
    """Compiles the chain to an executable plan. Raises unless its results pass `run --check`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chain.stencil")
        path.write_text(f"stencil chain(in a, in b, out r) {{ x = a; {entry.links} r = x }}")
        job = [str(path), "--target", "cuda", "--domain", "x".join(map(str, DOMAIN))]
        job += ["--precision", entry.precision, "--math", entry.mode]
        run = partial(subprocess.run, check=True, stdout=subprocess.PIPE)
        run([halocline, "run", *job, "--check"])
        return json.loads(run([halocline, "compile", *job, "--emit", "plan"]).stdout)


def our_call(plan: Any, module: Any, arrays: list[Array]) -> device.Call:
    [launch] = plan["launches"]
    kernel, grid = module.get_function(plan["kernels"][launch["kernel"]]), launch["extent"]["grid"]
    arguments = tuple(arrays[each["parameter"]] for each in launch["arguments"])
    return partial(kernel, tuple(grid["blocks"]), tuple(grid["threads"]), arguments)


def compare(entry: Entry, plan: Any) -> tuple[float, float, bool]:
    """Returns Halocline's and CUDA C's times in microseconds, and whether their results agree."""
    import cupy

    inputs = [[device.uniform((POINTS,)).astype(entry.dtype) for _ in "ab"] for _ in range(SETS)]
    ours, theirs = ([cupy.zeros(POINTS, entry.dtype) for _ in inputs] for _ in range(2))
    module = cupy.cuda.function.Module()
    module.load(plan["code"]["ptx"]["text"].encode())
    source = CUDA.format(real="float" if entry.precision == "f32" else "double", links=entry.links)
    options = ("--use_fast_math",) if entry.mode == "fast" else ()
    kernel = partial(cupy.RawKernel(source, "chain", options), (POINTS // THREADS,), (THREADS,))
    our_time, their_time = (
        device.time_calls(calls)["microseconds"]
        for calls in (
            [our_call(plan, module, [*pair, result]) for pair, result in zip(inputs, ours)],
            [partial(kernel, (*pair, result)) for pair, result in zip(inputs, theirs)],
        )
    )
    verdict = device.check({"r": ours[0]}, {"r": theirs[0]}, entry.dtype)
    return our_time, their_time, verdict["checked"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--halocline", default="halocline", help="the program to time")
    parser.add_argument("--chains", nargs="+", choices=CHAINS, default=list(CHAINS))
    arguments = parser.parse_args()
    choices = product(arguments.chains, ("f64", "f32"), ("strict", "fast"))
    entries = [Entry(*choice) for choice in choices]
    with ThreadPoolExecutor(4) as pool:
        plans = list(pool.map(partial(checked_plan, arguments.halocline), entries))

    print("| Chain | Precision | Maths | Ours, µs | CUDA's, µs | Ratio | Agree |")
    print("| --- | --- | --- | ---: | ---: | ---: | --- |")
    status = 0
    for entry, plan in zip(entries, plans):
        ours, theirs, agree = compare(entry, plan)
        figures = f"{ours:.0f} | {theirs:.0f} | {ours / theirs:.2f} | {'yes' if agree else 'NO'}"
        print(f"| `{entry.chain}` | {entry.precision} | {entry.mode} | {figures} |", flush=True)
        status |= not agree
    return status


if __name__ == "__main__":
    sys.exit(main())
