"""The C peer: plain loops with constant bounds, i innermost, and OpenMP over k and j."""

from __future__ import annotations

import ctypes
import functools
from pathlib import Path

from dataflow import Arrays
from device import Call
from host import address, compile_c
from nests import Nests, layout
from program import Program, Vec

FORMS = {"constant": "{!r}", "sqrt": "sqrt({})", "select": "{} ? {} : {}"}
COMPARISONS = ("ogt", "oge", "olt", "ole", "oeq")


def source(program: Program, dtype: str, variant: str) -> str:
    """Generates the C function `stencil`, which takes every array of `nests.layout`, in order."""
    nests = Nests(program, program.needed_boxes() if variant == "staged" else ())
    arrays, real = layout(program, dtype), "double" if dtype == "float64" else "float"

    def element(name: str, offset: Vec = (0, 0, 0)) -> str:
        array = nests.array(name)
        dims, first = arrays[array].dims, arrays[array].box.lo
        return array + "".join(f"[{'ijk'[d]} + {offset[d] - first[d]}]" for d in reversed(dims))

    parameters = [
        f"{'const ' * (name in program.inputs)}{real} (*restrict {name})"
        + "".join(f"[{size}]" for size in reversed(field.shape[:-1]))
        for name, field in arrays.items()
    ]
    lines = ["#include <tgmath.h>", f"void stencil({', '.join(parameters)}) {{"]
    for box, writes in nests.nests:
        i, j, k = (
            f"for (long {x} = {lo}; {x} < {hi}; {x}++)" for x, lo, hi in zip("ijk", box.lo, box.hi)
        )
        # GCC loses `restrict` when it outlines a parallel region, so `omp simd` tells it again that
        # the iterations are independent.
        lines += ["#pragma omp parallel for collapse(2) schedule(static)", k, j]
        lines += ["#pragma omp simd", f"{i} {{"]
        for n, text in nests.graph.render(writes.values(), element, FORMS):
            kind = "_Bool" if nests.graph.nodes[n][0] in COMPARISONS else real
            lines.append(f"  const {kind} v{n} = {text};")
        lines += [*(f"  {element(name)} = v{root};" for name, root in writes.items()), "}"]
    return "\n".join([*lines, "}\n"])


def build(program: Program, dtype: str, variant: str, folder: Path) -> Path:
    return compile_c(source(program, dtype, variant), folder / variant)


def bind(library: Path, arrays: Arrays) -> Call:
    """Binds the compiled function to `arrays`, which must be in the order of `nests.layout`."""
    return functools.partial(ctypes.CDLL(str(library)).stencil, *map(address, arrays.values()))
