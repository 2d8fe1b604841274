"""The method of the Open Earth Compiler's paper in CUDA C: one inlined kernel, unrolled."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from dataflow import Arrays, Graph
from device import Instance, durations, interior, laid_out, padded
from program import Program, Vec

UNROLLS = ((1, 1, 1), (1, 2, 1), (1, 4, 1), (1, 1, 2), (1, 1, 4))
BLOCKS = ((128, 1, 1), (256, 1, 1), (64, 4, 1), (32, 4, 1), (32, 8, 1), (64, 2, 2), (32, 2, 4))
TUNING_CALLS = 10
FORMS = {"constant": "real({!r})", "sqrt": "sqrt({})", "select": "{} ? {} : {}"}


def source(program: Program, dtype: str, unroll: Vec) -> str:
    graph = Graph(program)
    points = itertools.product(*map(range, unroll))
    writes = [(name, at, root) for at in points for name, root in graph.outputs(at).items()]

    def element(name: str, offset: Vec) -> str:
        field = program.fields[name]
        box, stride, terms, shift = padded(field, dtype), 1, [], 0
        for d in field.dims:
            terms.append(f"{'ijk'[d]} * {stride}")
            shift += (offset[d] - box.lo[d]) * stride
            stride *= box.shape[d]
        return f"({name} + ({' + '.join(terms)}))[{shift}]"

    parameters = [
        f"{'' if n in program.stores else 'const '}real* __restrict__ {n}" for n in program.fields
    ]
    lines = [
        f"const int {index} = (blockIdx.{axis} * blockDim.{axis} + threadIdx.{axis}) * {factor};"
        for index, axis, factor in zip("ijk", "xyz", unroll)
    ]
    lines.append("if (i >= {} || j >= {} || k >= {}) return;".format(*program.box.hi))
    nodes = graph.render([root for *_, root in writes], element, FORMS)
    lines += [f"const auto v{n} = {text};" for n, text in nodes]
    lines += [f"{element(name, at)} = v{root};" for name, at, root in writes]
    return (
        f"using real = {'double' if dtype == 'float64' else 'float'};\n"
        f'extern "C" __global__ void {program.name}({", ".join(parameters)}) {{\n  '
        + "\n  ".join(lines)
        + "\n}\n"
    )


class Kernels:
    """A compiled kernel for each unroll factor that divides the domain.

    Instances launch with the unroll factor and thread block size that `choice` holds at the time.
    """

    def __init__(self, program: Program, dtype: str) -> None:
        import cupy

        self.program, self.dtype = program, dtype
        self.choice: tuple[Vec, Vec] = UNROLLS[0], BLOCKS[0]
        self.compiled: dict[Vec, Any] = {}
        for unroll in UNROLLS:
            if all(n % u == 0 for n, u in zip(program.box.hi, unroll)):
                self.compiled[unroll] = cupy.RawKernel(source(program, dtype, unroll), program.name)
                self.compiled[unroll].compile()

    def __call__(self, fields: Arrays) -> Instance:
        program, dtype = self.program, self.dtype
        arrays = {n: laid_out(fields[n], f, dtype) for n, f in program.fields.items()}

        def call() -> None:
            unroll, block = self.choice
            grid = tuple(-(-n // (u * b)) for n, u, b in zip(program.box.hi, unroll, block))
            self.compiled[unroll](grid, block, tuple(arrays.values()))

        views = {
            n: interior(arrays[n], program.fields[n], program.box, dtype) for n in program.stores
        }
        return Instance(call, lambda: views)

    def tune(self, instances: list[Instance]) -> str:
        """Sets `choice` to the fastest unroll factor and block size, and returns a description."""
        choices = [
            (unroll, block)
            for unroll, kernel in self.compiled.items()
            for block in BLOCKS
            if math.prod(block) <= kernel.max_threads_per_block
        ]

        def call(choice: tuple[Vec, Vec], instance: Instance) -> None:
            self.choice = choice
            instance.call()

        turns = zip(choices * TUNING_CALLS, itertools.cycle(instances))
        times = durations([functools.partial(call, *turn) for turn in turns])
        self.choice = choices[int(np.median(times.reshape(TUNING_CALLS, -1), axis=0).argmin())]
        return "unroll {}x{}x{}, block {}x{}x{}".format(*self.choice[0], *self.choice[1])
