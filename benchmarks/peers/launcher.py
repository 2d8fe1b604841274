"""Runs the executable plan from `halocline compile --emit plan` with CuPy. See docs/reference/targets.md."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from dataflow import Arrays
from device import LINE_BYTES, Binder, Instance
from program import Program

FORMAT = 1


def load(path: Path, program: Program, dtype: str) -> Binder:
    import cupy

    plan = json.loads(path.read_text())
    if plan["format"] != FORMAT:
        raise ValueError(f"{path} has format {plan['format']}, not {FORMAT}")
    names = [parameter["name"] for parameter in plan["signature"]["parameters"]]
    layouts = dict(zip(names, plan["layouts"]))
    planned = {n: (tuple(each["sizes"][::-1]), each["element"]) for n, each in layouts.items()}
    if planned != {n: (field.shape, f"f{dtype[-2:]}") for n, field in program.fields.items()}:
        raise ValueError(f"{path} is for another program, domain or precision")
    module = cupy.cuda.function.Module()
    module.load(plan["code"]["ptx"]["text"].encode())
    kernels = [module.get_function(name) for name in plan["kernels"]]
    width = np.dtype(dtype).itemsize

    def bind(fields: Arrays) -> Instance:
        buffers, views = [], {}
        for name, layout in layouts.items():
            sizes, strides, offset = layout["sizes"], layout["strides"], layout["offset"]
            span = offset + 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides))
            buffers.append(cupy.zeros(span + -span % (LINE_BYTES // width), dtype))
            steps = [stride * width for stride in strides]
            view = cupy.lib.stride_tricks.as_strided(buffers[-1][offset:], sizes, steps)
            view[...] = fields[name].T
            views[name] = view.T
        temporaries = [cupy.empty(size, np.uint8) for size in plan["temporaries"]]
        held = {"parameter": buffers, "temporary": temporaries}

        def argument(described: dict[str, int]) -> Any:
            [(kind, number)] = described.items()
            return np.uint64(number) if kind == "constant" else held[kind][number]

        def prepare(kernel: int, extent: dict[str, Any], arguments: list[Any]) -> tuple[Any, ...]:
            blocks, threads = (tuple(extent["grid"][key]) for key in ("blocks", "threads"))
            return kernels[kernel], blocks, threads, tuple(map(argument, arguments))

        launches = [prepare(**launch) for launch in plan["launches"]]

        def call() -> None:
            for kernel, blocks, threads, arguments in launches:
                kernel(blocks, threads, arguments)

        results = {n: views[n][program.box.within(program.fields[n].box)] for n in program.stores}
        return Instance(call, lambda: results)

    return bind
