"""Times what our GT4Py backend adds: compiling long column physics, and a call on a tiny domain."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

HEAD = """\
from gt4py.cartesian.gtscript import (
    FORWARD, IJ, PARALLEL, Field, computation, exp, interval, sqrt)

def tiny(a: Field[float], b: Field[float], c: Field[float], *, dt: float):
    with computation(PARALLEL), interval(...):
        c = a + dt * b

def physics(
    t: Field[float], p: Field[float], rain: Field[IJ, float], {species}, *, dt: float
):
    with computation(FORWARD), interval(1, None):
"""

# One microphysics process: a water species converts into another, and part of that falls as rain.
PROCESS = """\
        saturation = 3.8 / p * exp({rate} * (t - 273.0) / (t - 36.0))
        excess = {source} - saturation
        if excess > 0.0 and t < {limit}:
            change = min(excess / (1.0 + {rate} * saturation), dt * sqrt({source}))
            {target} += change + 0.1 * {target}[0, 0, -1]
            rain += change * (p - p[0, 0, -1])
        else:
            change = max(excess, -{target}) / (1.0 + dt * abs(t - {limit}))
        {source} -= change
        t += 2.5 * change
"""
SPECIES = ["qv", "ql", "qr", "qi", "qs", "qg"]


def source(lines: int) -> str:
    processes = (
        PROCESS.format(
            source=SPECIES[n % 6],
            target=SPECIES[(n + 1 + n // 6 % 5) % 6],
            rate=17 + n / 50,
            limit=250 + n,
        )
        for n in range(lines // PROCESS.count("\n"))
    )
    species = ", ".join(f"{name}: Field[float]" for name in SPECIES)
    return HEAD.format(species=species) + "".join(processes)


def arguments(stencil: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    import gt4py.storage

    return {
        name: gt4py.storage.ones(shape[: info.ndim], backend=stencil.backend, dimensions=info.axes)
        for name, info in stencil.field_info.items()
    } | {"dt": 0.5}


def measure(backend: str, lines: int, folder: str) -> None:
    from gt4py.cartesian import gtscript

    importlib.import_module("halocline.gt4py")
    Path(folder, "model.py").write_text(source(lines))
    sys.path.insert(0, folder)
    model = importlib.import_module("model")

    built: dict[str, Any] = {}
    started = time.perf_counter()
    physics = gtscript.stencil(backend, model.physics, build_info=built)
    decorator, ours = time.perf_counter() - started, built["codegen_time"] + built["module_time"]
    values = arguments(physics, (48, 48, 80))
    first_call = timeit.timeit(lambda: physics(**values), number=1)
    print(f"{lines} lines: GT4Py's front end {decorator - ours:.2f} s, ", end="")
    print(f"the rest of the decorator {ours:.2f} s, the first call {first_call:.2f} s")

    tiny = gtscript.stencil(backend, model.tiny)
    frozen = tiny.freeze(origin=dict.fromkeys("abc", (0, 0, 0)), domain=(4, 4, 4))
    names = {"frozen": frozen} | arguments(tiny, (4, 4, 4))
    rounds = timeit.repeat("frozen(a=a, b=b, c=c, dt=dt)", globals=names, number=2000, repeat=51)
    print(f"a frozen call on 4x4x4: {sorted(rounds)[25] / 2000 * 1e6:.1f} us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="halocline:cpu")
    parser.add_argument("--lines", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # GT4Py reads its cache settings on import, so set them before `measure` imports it.
        os.environ |= dict.fromkeys(("GT_CACHE_ROOT", "HALOCLINE_CACHE", "CUDA_CACHE_PATH"), folder)
        measure(options.backend, options.lines, folder)


if __name__ == "__main__":
    main()
