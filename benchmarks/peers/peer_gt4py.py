"""The GT4Py peers: a GTScript stencil with a statement for each result of an apply."""

from __future__ import annotations

import importlib.util
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from dataflow import Arrays, Graph, identifier
from device import Binder, Instance
from program import Box, Field, Program, Vec

FORMS = {"constant": "{!r}", "sqrt": "sqrt({})", "select": "{1} if {0} else {2}"}
IMPORTS = """\
import numpy as np
from gt4py.cartesian.gtscript import (
    BACKWARD, FORWARD, I, IJ, IJK, IK, J, JK, K, PARALLEL, Field, computation, interval, sqrt)
"""


def body(program: Program) -> str:
    """Generates the body of the GTScript function.

    A temp that is needed on other levels than the domain's is inlined, because GT4Py does not
    extend temporaries along k.
    """
    levels = (0, program.box.hi[2])
    kept = [
        temp for temp, box in program.needed_boxes().items() if (box.lo[2], box.hi[2]) == levels
    ]
    graph = Graph(program, kept)
    stages = [*({identifier(temp): graph.compute(temp)} for temp in kept), graph.outputs()]

    def read(name: str, offset: Vec) -> str:
        dims = program.fields[name].dims if name in program.fields else range(3)
        return f"{identifier(name)}[{', '.join(str(offset[d]) for d in dims)}]"

    lines = ["with computation(PARALLEL), interval(...):"]
    for stage, roots in enumerate(stages):
        nodes = graph.render(roots.values(), read, FORMS)
        uses = Counter(int(n) for _, text in nodes for n in re.findall(r"\bv(\d+)", text))
        spelled: dict[str, str] = {}
        for n, text in nodes:
            text = "".join(spelled.get(part, part) for part in re.split(r"\b(v\d+)", text))
            if uses[n] > 1 and graph.nodes[n][0] not in ("read", "constant"):
                lines.append(f"s{stage}_{n} = {text}")
                text = f"s{stage}_{n}"
            spelled[f"v{n}"] = f"({text})"
        lines += [f"{name} = {spelled[f'v{root}']}" for name, root in roots.items()]
    return "\n    ".join(lines)


def build(program: Program, dtype: str, entrant: str) -> Binder:
    backend, _, math = entrant.partition("-")
    text, options = body(program), {"math": math} if math else {}
    return build_text(
        program.name, text, program.fields, program.box, dtype=dtype, backend=backend, **options
    )


def build_text(
    name: str,
    text: str,
    fields: dict[str, Field],
    box: Box,
    *,
    dtype: str,
    backend: str,
    **options: Any,
) -> Binder:
    """Compiles a GTScript function with the body `text` and these fields, to run on `box`."""
    import gt4py.storage
    from gt4py.cartesian import gtscript

    if backend.startswith("halocline"):
        importlib.import_module("halocline.gt4py")
    axes = {n: "".join("IJK"[d] for d in field.dims) for n, field in fields.items()}
    parameters = ", ".join(f"{n}: Field[{axes[n]}, np.{dtype}]" for n in fields)
    with tempfile.TemporaryDirectory() as folder:  # GT4Py reads a definition from its file
        path = Path(folder, f"{name}.py")
        path.write_text(f"{IMPORTS}def {name}({parameters}):\n    " + text.replace("\n", "\n    "))
        spec: Any = importlib.util.spec_from_file_location(name, path)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        started = time.perf_counter()
        stencil = gtscript.stencil(
            backend, getattr(module, name), literal_float_precision=int(dtype[-2:]), **options
        )
        seconds = time.perf_counter() - started
    origin = {n: tuple(-field.box.lo[d] for d in field.dims) for n, field in fields.items()}
    passed = dict(origin)
    for n, field in fields.items():
        # Work around a bug in GT4Py 1.2.6's DaCe backends: reads of a field with only the axis j
        # are shifted up by the width of its lower halo.
        if backend.startswith("dace") and field.dims == (1,):
            passed[n] = (origin[n][0] - max(stencil.field_info[n].boundary[1][0], 0),)
    frozen = stencil.freeze(origin=passed, domain=box.hi)

    def bind(values: Arrays) -> Instance:
        arrays = {}
        for n, field in fields.items():
            arrays[n] = gt4py.storage.empty(
                field.shape,
                dtype,
                backend=backend,
                aligned_index=origin[n],
                dimensions=list(axes[n]),
            )
            arrays[n].T[...] = values[n].T
        views = {n: arrays[n][box.within(f.box, f.dims)] for n, f in fields.items()}
        return Instance(lambda: frozen(**arrays), lambda: views, seconds)

    return bind
