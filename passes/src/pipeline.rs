//! Every pass, and the default order in which they run.

use halocline_core::{
    diagnostic::Result,
    target::{Hardware, Machine},
};
use halocline_dialects::ir::{
    Module, Op,
    ops::{builtin, gpu, llvm, memref, scf, spirv},
};

pub use crate::simplify::check_rules;
use crate::{
    analysis,
    analysis::target,
    autoschedule,
    decisions::Decisions,
    lower,
    manager::{Extensions, Observer, Pass, PassManager, Pipeline, Registry, Verify},
    simplify, transform,
};

/// The default optimisations. A user's pipeline takes their place.
const OPTIMIZE: &str = "\
    stencil-pin-fields, stencil-raise, stencil-permute-axes, canonicalize, \
    stencil-shape-inference, \
    stencil-combine-to-ifelse{internal-only}, stencil-pin-stages{early}, \
    stencil-hoist-wraps, stencil-lower-boundaries, \
    stencil-load-components, stencil-collect-updates, stencil-forward-reads, \
    stencil-merge-regions, stencil-simplify{..}, \
    stencil-pin-stages, stencil-merge-sweeps{..}, stencil-fuse-levels, \
    stencil-hoist-reads, stencil-copy-terms, stencil-plan-fusion{..}, stencil-fusion, \
    stencil-split-index-sets{..}, stencil-split-levels{..}, canonicalize, cse, canonicalize, \
    stencil-forward-states, cse, canonicalize, stencil-order-operations, \
    stencil-shape-inference, stencil-schedule{..}";

/// The passes that turn several steps of a time loop into one chain of stages.
const TEMPORAL_BLOCKING: &str =
    "stencil-pin-fields, stencil-raise, stencil-unroll-time{..}, stencil-forward-stores";

/// The passes that lower any form of the stencil dialect to loops.
const TO_LOOPS: &str =
    "stencil-pin-fields, stencil-raise, stencil-bufferize, convert-stencil-to-loops";

/// The passes of the default lowering that only make the code faster. Bisection may skip them.
const OPTIONAL_LOWERINGS: &[&str] = &[
    "stencil-group-launches",
    "stencil-plan-sliding",
    "stencil-plan-lowering",
    "cse",
    "vectorize-cpu-loops",
    "merge-gpu-loops",
    "select-gpu-branches",
    "group-gpu-divisions",
    "rematerialise-gpu-addresses",
];

/// Halocline's passes, from the highest level down. Only those up to `stencil-lower-boundaries`
/// handle `stencil.boundary`, so a user's pipeline runs that pass before any later one that would
/// meet a boundary.
const PASSES: &[Pass] = &[
    // Stencil level, with boundaries.
    transform::adapt::select_entry::PASS,
    transform::adapt::drop_timers::PASS,
    transform::adapt::drop_returns::PASS,
    transform::adapt::fold_loop_bounds::PASS,
    transform::adapt::strip_flags::PASS,
    transform::adapt::expand_math::PASS,
    transform::adapt::set_precision::PASS,
    transform::adapt::set_domain::PASS,
    transform::adapt::convert_reduce::PASS,
    transform::boundary::raise::PASS,
    transform::boundary::fold::PASS,
    transform::adapt::drop_undefined_inits::PASS,
    transform::adapt::alias_arguments::PASS,
    transform::adapt::resize_fields::PASS,
    transform::adapt::translate::PASS,
    transform::adapt::inline_calls::PASS,
    transform::adapt::pin_domain::PASS,
    transform::adapt::restrict_to_subdomain::PASS,
    transform::adapt::narrow_reads::PASS,
    transform::adapt::set_layouts::PASS,
    transform::adapt::attach_schedule::PASS,
    transform::adapt::state_format::PASS,
    transform::derivative::tangent::PASS,
    transform::derivative::adjoint::PASS,
    transform::accuracy::take_magnitudes::PASS,
    transform::accuracy::add_noise::PASS,
    transform::time::set_steps::PASS,
    transform::time::repeat::PASS,
    transform::boundary::read_halos::PASS,
    transform::time::drop_stores::PASS,
    transform::time::speculate_reads::PASS,
    transform::time::double_buffer::PASS,
    transform::fast_math::PASS,
    transform::pin_fields::PASS,
    transform::raise::PASS,
    transform::unroll_time::PASS,
    transform::forward_stores::PASS,
    transform::permute_axes::PASS,
    transform::canonicalize::PASS,
    transform::shape_inference::PASS,
    transform::oec::combine_to_ifelse::PASS,
    autoschedule::pin::PASS,
    transform::boundary::hoist_wraps::PASS,
    transform::boundary::lower::PASS,
    // Stencil level, without boundaries.
    transform::oec::shape_overlap::PASS,
    transform::oec::domain_split::PASS,
    transform::load_components::PASS,
    transform::collect_updates::PASS,
    transform::forward_reads::PASS,
    transform::merge_regions::PASS,
    simplify::PASS,
    transform::merge_sweeps::PASS,
    transform::fuse_levels::PASS,
    transform::hoist_reads::PASS,
    transform::copy_terms::PASS,
    autoschedule::fusion::PASS,
    transform::fusion::PASS,
    transform::split::PASS,
    transform::split_levels::PASS,
    transform::forward_states::PASS,
    transform::order_operations::PASS,
    transform::oec::storage_materialization::PASS,
    transform::oec::inlining::PASS,
    autoschedule::schedule::PASS,
    transform::oec::unrolling::PASS,
    transform::oec::peeling::PASS,
    lower::bufferize::PASS,
    autoschedule::launches::PASS,
    autoschedule::sliding::PASS,
    autoschedule::lowering::PASS,
    lower::loops::PASS,
    // Loops level and below.
    lower::cpu::vector::PASS,
    lower::cpu::outline::PASS,
    lower::gpu::merge_loops::PASS,
    lower::gpu::launch::PASS,
    lower::nvvm::cold::PASS,
    lower::gpu::branches::PASS,
    lower::nvvm::divisions::PASS,
    lower::kernel::flatten::PASS,
    lower::nvvm::addresses::PASS,
    lower::llvm::PASS,
    lower::spirv::PASS,
];

/// Aliases for a pass or a sequence of passes. An alias's options go where `{..}` stands.
const ALIASES: &[(&str, &str)] = &[
    ("stencil-optimize", OPTIMIZE),
    ("stencil-temporal-blocking", TEMPORAL_BLOCKING),
    // The names in the Open Earth Compiler's README.
    ("convert-stencil-to-std", TO_LOOPS),
    ("convert-scf-to-std", "convert-scf-to-cf"),
    ("parallel-loop-tiling", "scf-parallel-loop-tiling{..}"),
    (
        "test-gpu-greedy-parallel-loop-mapping",
        "gpu-map-parallel-loops{..}",
    ),
];

/// Passes of the Open Earth Compiler and of xDSL that are not here, and what to do instead.
const RETIRED: &[(&str, &str)] = &[
    ("shape-inference", "use `stencil-shape-inference`"),
    (
        "stencil-unroll",
        "use `stencil-unrolling`, which takes the same `unroll-factor`",
    ),
    ("convert-stencil-to-ll-mlir", "use `convert-stencil-to-std`"),
    (
        "stencil-kernel-to-cubin",
        "use `halocline compile --target cuda --emit ptx`; the driver assembles it",
    ),
    (
        "stencil-kernel-to-hsaco",
        "only the command line has it; elsewhere leave it out, and the target `rocm` does its work",
    ),
];

impl Default for Registry {
    fn default() -> Self {
        Self::new(PASSES, &transform::boundary::lower::PASS, ALIASES, RETIRED)
    }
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
    /// Kernels lowered to the `llvm` dialect, or to `spirv` for Vulkan.
    Llvm,
}

/// What to compile for, and how.
#[derive(Clone)]
pub struct CompileOptions {
    /// The kind of machine to compile for.
    pub machine: Machine,
    /// The hardware description that the cost model uses.
    pub hardware: Hardware,
    /// Whether floating-point arithmetic may be fused and reordered.
    pub fast_math: bool,
    /// The user's passes, which take the place of the default optimisations.
    pub custom: Option<Pipeline>,
    /// The user's transforms, rules and instrumentation.
    pub extensions: Extensions,
}

/// Rejects a program that cannot be compiled, and infers its shapes. Both the interpreter and the
/// lowering start from the resulting module.
pub fn prepare(module: &mut Module) -> Result<()> {
    for function in module.functions() {
        analysis::check_preconditions(function)?;
        let inferred = analysis::InferredBounds::of(function);
        analysis::check_halos(function, &inferred)?;
        analysis::check_definitions(&inferred)?;
    }
    let passes = Registry::default().pipeline("stencil-pin-fields,stencil-shape-inference")?;
    passes.run(module, &mut |_, _, _| ())
}

/// Runs some of Halocline's own passes, written as a pipeline.
///
/// Verifying is slow, so it is left to the caller, or to the [`prepare`] that follows.
pub fn run_passes(module: &mut Module, passes: &str) -> Result<()> {
    run_unverified(&Registry::default().pipeline(passes)?, module)
}

/// Runs one of Halocline's own passes, with options as pairs of a name and a value. Like
/// [`run_passes`], it does not verify the module.
pub fn run_pass<'n>(
    module: &mut Module,
    name: &str,
    options: impl IntoIterator<Item = (&'n str, impl ToString)>,
) -> Result<()> {
    run_unverified(&Registry::default().single(name, options)?, module)
}

fn run_unverified(pipeline: &Pipeline, module: &mut Module) -> Result<()> {
    PassManager::new(&Extensions::default())
        .run_verifying(pipeline, module, Verify::Never, |_| false)
}

/// Whether a module holds loops or kernels, and no stencil function. A function that does nothing
/// has neither, and so does not count.
pub fn is_lowered(module: &Module) -> bool {
    let marks = [
        scf::PARALLEL,
        memref::STORE,
        gpu::LAUNCH,
        gpu::MODULE,
        builtin::MODULE,
        llvm::FUNC,
    ];
    let functions = module.functions();
    !functions.is_empty()
        && !functions.into_iter().any(lower::loops::is_stencil)
        && module
            .root()
            .descendants()
            .iter()
            .any(|op| marks.contains(&op.name()))
}

impl CompileOptions {
    /// The default passes and strict arithmetic, for the built-in description of a machine.
    pub fn new(machine: Machine) -> Self {
        Self {
            machine,
            hardware: Hardware::built_in(machine),
            fast_math: false,
            custom: None,
            extensions: Extensions::default(),
        }
    }

    /// Optimises the module, then lowers it from whatever level that leaves down to `goal`.
    pub fn lower(&self, module: &mut Module, goal: Level) -> Result<()> {
        self.lower_observed(module, goal, &mut |_, _, _| ())
    }

    /// Like [`Self::lower`], but calls `observer` after each pass.
    pub fn lower_observed(
        &self,
        module: &mut Module,
        goal: Level,
        observer: &mut Observer,
    ) -> Result<()> {
        self.run(module, goal, observer, None)
    }

    /// Like [`Self::lower`], but records what the passes decide in `decisions`.
    pub fn lower_recording(
        &self,
        module: &mut Module,
        goal: Level,
        decisions: &mut Decisions,
    ) -> Result<()> {
        self.run(module, goal, &mut |_, _, _| (), Some(decisions))
    }

    fn run(
        &self,
        module: &mut Module,
        goal: Level,
        observer: &mut Observer,
        decisions: Option<&mut Decisions>,
    ) -> Result<()> {
        let registry = Registry::default();
        let optimize = format!("stencil-optimize{{target={}}}", self.machine.name());
        // Verifying after each pass is expensive, and the default pipeline is well tried.
        let extensions = &self.extensions;
        let is_usual = self.custom.is_none()
            && !extensions.has_rewrites()
            && extensions.instrumentation.is_none();
        let verify = match !is_usual || cfg!(debug_assertions) {
            true => Verify::EachPass,
            false => Verify::AtEnd,
        };
        let (profile, arch) = match self.machine {
            Machine::Vulkan(profile) => (Some(profile), None),
            Machine::Rocm(arch) => (None, Some(arch)),
            Machine::Cpu | Machine::Cuda => (None, None),
        };
        target::set_amd_arch(arch, module)?;
        target::set_vulkan_profile(profile, module)?;
        target::set_hardware(self.hardware, self.machine, module)?;
        let mut manager = PassManager::new(extensions);
        manager.observer = Some(observer);
        manager.decisions = decisions;
        manager.machine = Some(self.machine);
        if self.fast_math {
            let relax = Pipeline::of(&[transform::fast_math::PASS])?;
            manager.run_verifying(&relax, module, verify, |_| true)?;
        }
        manager.start(module)?;
        match &self.custom {
            Some(pipeline) => {
                autoschedule::pin::prepare_for(pipeline, module, &mut manager)?;
                manager.run(pipeline, module)?;
            }
            None if is_lowered(module) => {}
            None => {
                manager.run_verifying(&registry.pipeline(&optimize)?, module, verify, |_| true)?
            }
        }
        for (level, passes) in self.lowerings() {
            if level < goal && Level::of(module) <= level {
                let is_optional = |name: &str| OPTIONAL_LOWERINGS.contains(&name);
                manager.run_verifying(&registry.pipeline(&passes)?, module, verify, is_optional)?;
            }
        }
        match goal {
            Level::Llvm => manager.finish(),
            _ => Ok(()),
        }
    }

    /// For each level, the pipeline that lowers it to the next.
    fn lowerings(&self) -> [(Level, String); 3] {
        let (has_warps, is_cuda) = (
            self.machine.vendor().is_some(),
            self.machine == Machine::Cuda,
        );
        let target = self.machine.name();
        let launches = match self.machine.is_gpu() {
            true => format!("stencil-group-launches{{target={target}}}"),
            false => "stencil-plan-sliding".to_owned(),
        };
        // `stencil-schedule` only fills in missing keys here. With `tile=1,1,1` it does not tile a
        // stage that a user's pipeline left untiled.
        let to_loops = format!(
            "stencil-lower-boundaries, \
             stencil-shape-inference, stencil-schedule{{target={target} tile=1,1,1}}, \
             stencil-pin-fields, stencil-raise, stencil-bufferize, {launches}, \
             stencil-plan-lowering{{target={target}}}, \
             convert-stencil-to-loops{{warps={has_warps} sectors={is_cuda} calls={is_cuda}}}, cse"
        );
        let to_kernels = match self.machine {
            Machine::Cpu => "vectorize-cpu-loops, convert-loops-to-cpu",
            Machine::Cuda | Machine::Rocm(_) => {
                "merge-gpu-loops, convert-loops-to-gpu, gpu-kernel-outlining"
            }
            // NVIDIA's Vulkan driver gives wrong results for some merged loops.
            Machine::Vulkan(_) => "convert-loops-to-gpu, gpu-kernel-outlining",
        };
        // `lower-affine` is needed because upstream's mapping of loops to a GPU computes launch
        // sizes in the affine dialect.
        let to_llvm = match self.machine {
            Machine::Vulkan(_) => "lower-affine, flatten-kernel-accesses, convert-kernels-to-spirv",
            Machine::Cpu => "lower-affine, flatten-kernel-accesses, convert-kernels-to-llvm",
            Machine::Cuda => {
                "lower-affine, outline-gpu-cold-code, select-gpu-branches, group-gpu-divisions, \
                 flatten-kernel-accesses, rematerialise-gpu-addresses, convert-kernels-to-llvm"
            }
            Machine::Rocm(_) => {
                "lower-affine, select-gpu-branches, flatten-kernel-accesses, convert-kernels-to-llvm"
            }
        };
        [
            (Level::Stencil, to_loops),
            (Level::Loops, to_kernels.to_owned()),
            (Level::Kernels, to_llvm.to_owned()),
        ]
    }
}

impl Level {
    /// The highest level to which any operation in the module belongs.
    pub fn of(module: &Module) -> Self {
        let ops = module.root().descendants();
        let holds = |test: fn(&Op) -> bool| ops.iter().any(test);
        if module.functions().into_iter().any(lower::loops::is_stencil) {
            Self::Stencil
        } else if holds(|op| op.is(llvm::FUNC) || op.is(spirv::MODULE)) {
            Self::Llvm
        } else if holds(|op| op.is(gpu::MODULE) || op.is(builtin::MODULE)) {
            Self::Kernels
        } else {
            Self::Loops
        }
    }
}
