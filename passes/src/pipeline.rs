//! Every pass, and the default order in which they run.

use std::str::FromStr;

use halocline_dialects::{
    diagnostic::Result,
    ir::{Module, Op},
};

use crate::manager::{Observer, Pass, Pipeline, Registry};

use crate::{analysis, lower, rewrite};

/// Halocline's passes, from the top level down.
pub(crate) const PASSES: &[Pass] = &[
    // Stencil level.
    rewrite::pin_fields::PASS,
    rewrite::shape_inference::PASS,
    // Loops level and below.
    lower::kernel::loops_to_cpu::PASS,
    lower::kernel::loops_to_gpu::PASS,
    lower::kernel::kernels_to_llvm::PASS,
];

/// Names for other passes or for runs of them. An alias's options go where `{..}` stands.
pub(crate) const ALIASES: &[(&str, &str)] = &[
    // The names in the Open Earth Compiler's README.
    ("convert-scf-to-std", "convert-scf-to-cf"),
    ("parallel-loop-tiling", "scf-parallel-loop-tiling{..}"),
    (
        "test-gpu-greedy-parallel-loop-mapping",
        "gpu-map-parallel-loops{..}",
    ),
];

/// The Open Earth Compiler's passes that have no successor, and what to do instead.
pub(crate) const RETIRED: &[(&str, &str)] = &[
    (
        "stencil-kernel-to-cubin",
        "use `halocline compile --target cuda --emit ptx`; the driver assembles it",
    ),
    (
        "stencil-kernel-to-hsaco",
        "there is no ROCm target; use `halocline compile --target cuda` or `cpu`",
    ),
];

/// The kind of machine that kernels are made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// All cores of the host.
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
}

/// How far a module has been lowered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// The stencil dialect.
    Stencil,
    /// `scf.parallel` and `scf.for` over memrefs.
    Loops,
    /// Kernels in a module of their own, which the function launches.
    Kernels,
    /// The same, with the kernels in the `llvm` dialect.
    Llvm,
}

/// What to compile for, and how.
#[derive(Clone)]
pub struct Recipe {
    /// The machine.
    pub machine: Machine,
    /// Whether floating-point arithmetic may be fused and reordered.
    pub fast_math: bool,
    /// The user's passes, which take the place of the default optimisations.
    pub custom: Option<Pipeline>,
}

/// Refuses a program that cannot be compiled, and infers its shapes. Both the interpreter and the
/// lowering start from what this leaves.
pub fn prepare(module: &mut Module) -> Result<()> {
    for function in module.functions() {
        analysis::check_support(function)?;
        let demand = analysis::Demand::of(function);
        analysis::check_halos(function, &demand)?;
        analysis::check_definitions(&demand)?;
    }
    let passes = Registry::default().pipeline("stencil-pin-fields,stencil-shape-inference")?;
    passes.run(module, &mut |_, _, _| ())
}

impl Recipe {
    /// Optimises the module, then lowers it from whatever level that leaves down to `goal`.
    pub fn lower(&self, module: &mut Module, goal: Level, observer: &mut Observer) -> Result<()> {
        let registry = Registry::default();
        if let Some(pipeline) = &self.custom {
            pipeline.run(module, observer)?;
        }
        for (level, passes) in self.lowerings() {
            if level < goal && Level::of(module) <= level {
                registry.pipeline(&passes)?.run(module, observer)?;
            }
        }
        Ok(())
    }

    /// The passes that lead on from each level.
    fn lowerings(&self) -> [(Level, String); 3] {
        let to_kernels = match self.machine {
            Machine::Cpu => "convert-loops-to-cpu",
            Machine::Cuda => "convert-loops-to-gpu, gpu-kernel-outlining",
        };
        // Upstream's mapping of loops leaves the sizes of a launch in the affine dialect.
        let to_llvm = "lower-affine, convert-kernels-to-llvm";
        [
            (Level::Stencil, String::new()),
            (Level::Loops, to_kernels.to_owned()),
            (Level::Kernels, to_llvm.to_owned()),
        ]
    }
}

impl Level {
    /// The highest level of which the module still holds something.
    pub fn of(module: &Module) -> Self {
        let ops = module.root().descendants();
        let holds = |test: fn(&Op) -> bool| ops.iter().any(test);
        let takes_fields = |op: &Op| {
            op.is("func.func")
                && op
                    .region(0)
                    .is_some_and(|body| body.arguments().iter().any(|a| a.ty().is_field()))
        };
        if holds(|op| op.name().starts_with("stencil.")) || holds(takes_fields) {
            Self::Stencil
        } else if holds(|op| op.is("llvm.func")) {
            Self::Llvm
        } else if holds(|op| op.is("gpu.module") || op.is("builtin.module")) {
            Self::Kernels
        } else {
            Self::Loops
        }
    }
}

impl Machine {
    /// Its name in the option `target` of a pass.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
        }
    }
}

impl FromStr for Machine {
    type Err = ();
    fn from_str(name: &str) -> std::result::Result<Self, ()> {
        [Self::Cpu, Self::Cuda]
            .into_iter()
            .find(|machine| machine.name() == name)
            .ok_or(())
    }
}
