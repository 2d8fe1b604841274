"""The Python module that GT4Py loads for a stencil."""

# GT4Py annotates only some of its functions.
# mypy: allow-untyped-calls

from __future__ import annotations

import copy
import os
from typing import Any

import numpy as np
from gt4py.cartesian.backend.module_generator import BaseModuleGenerator, ModuleData
from gt4py.cartesian.definitions import AccessKind, DomainInfo, FieldInfo, ParameterInfo
from gt4py.cartesian.gtc import gtir, oir
from gt4py.cartesian.gtc.definitions import Boundary
from gt4py.cartesian.gtc.gtir_to_oir import GTIRToOIR
from gt4py.cartesian.gtc.passes.gtir_k_boundary import compute_k_boundary, compute_min_k_size
from gt4py.cartesian.gtc.passes.oir_access_kinds import compute_access_kinds
from gt4py.cartesian.gtc.passes.oir_optimizations.utils import compute_extents
from gt4py.cartesian.stencil_builder import StencilBuilder

from ._launch import waits_for_gpu
from ._translate import axes_of, translate

# The backend's options that go to `halocline.compile` as they are.
COMPILE_OPTIONS = ("math", "steps", "schedule", "pipeline")


class ModuleGenerator(BaseModuleGenerator):
    def __init__(self, builder: StencilBuilder) -> None:
        # Formatting the module would take longer than compiling its kernels.
        plain = copy.copy(builder)
        plain.options = copy.copy(builder.options)
        plain.options.format_source = False
        super().__init__(plain)
        self.oir: oir.Stencil = GTIRToOIR().visit(builder.gtir)
        self.field_extents, block_extents = compute_extents(self.oir)
        self.stencil = translate(self.oir, block_extents)

    def interface(self) -> ModuleData:
        """Equivalent to GT4Py's `make_args_data_from_gtir`, without its analysis per field."""
        accesses = compute_access_kinds(self.oir)
        k_boundaries = compute_k_boundary(self.builder.gtir)
        data = ModuleData(DomainInfo(("I", "J"), "K", compute_min_k_size(self.builder.gtir), 3))
        parameters: list[Any] = self.builder.gtir_pipeline.gtir.params  # the unused ones too
        for each in parameters:
            name, dtype = str(each.name), np.dtype(each.dtype.name.lower())
            access: Any = accesses[name]
            if not isinstance(each, gtir.FieldDecl):
                data.parameter_info[name] = ParameterInfo(access, dtype)
                continue
            boundary = Boundary.zeros(ndims=3)
            if access != AccessKind.NONE:
                boundary = Boundary(*self.field_extents[name].to_boundary()[:2], k_boundaries[name])
            axes = tuple(axes_of(each).upper())
            data.field_info[name] = FieldInfo(access, boundary, axes, tuple(each.data_dims), dtype)
        return data

    @property
    def is_gpu(self) -> bool:
        return bool(self.builder.backend.storage_info["device"] == "gpu")

    @property
    def waits_for_device(self) -> bool:
        return waits_for_gpu(self.builder.backend.name, self.builder.options.backend_opts)

    def generate_sources(self) -> dict[str, str]:
        return dict(self.builder.gtir.sources)

    def generate_options(self) -> dict[str, Any]:
        options = super().generate_options()
        # Drop `oir_pipeline`: it is never run, and its `repr` uses names that the generated module
        # does not import.
        own = {name: v for name, v in options["backend_opts"].items() if name != "oir_pipeline"}
        if isinstance(own.get("schedule"), os.PathLike):
            own["schedule"] = os.fspath(own["schedule"])
        return options | {"backend_opts": own}

    def generate_imports(self) -> str:
        names = "Launcher, Parameter, Template, check_fields, wait_for_gpu"
        return f"{super().generate_imports()}\nfrom halocline.gt4py._launch import {names}"

    def generate_module_members(self) -> str:
        given = self.generate_options()["backend_opts"]
        own = {name: given[name] for name in COMPILE_OPTIONS if name in given}
        return f"_launcher_ = Launcher({self.stencil!r}, {own!r})"

    def generate_pre_run(self) -> str:
        return f"check_fields(field_args, on_gpu={self.is_gpu})"

    def generate_implementation(self) -> str:
        parameters = self.stencil.parameters
        fields = "".join(f"{each.name}, " for each in parameters if each.axes is not None)
        scalars = "".join(f"{each.name}, " for each in parameters if each.axes is None)
        lines = [f"_launcher_.run(self, _domain_, _origin_, ({fields}), ({scalars}))"]
        lines += ["wait_for_gpu()"] * self.waits_for_device
        # GT4Py's compiled backends report the time of their C++ under these keys, which NDSL reads.
        stamp = 'if exec_info is not None: exec_info["run_cpp_{}_time"] = time.perf_counter()'
        lines *= self.stencil.has_effect
        return "\n".join(["", stamp.format("start"), *lines, stamp.format("end")])
