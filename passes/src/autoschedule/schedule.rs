//! Chooses the schedule of each stage, such as its tile and block, and writes it as attributes.
//!
//! Attributes that a stage already has are kept, so a user or the tuner steers by setting the same
//! ones.

use halocline_core::{
    diagnostic::Result,
    target::{Limits, Machine},
};
use halocline_dialects::{
    ir::{Function, Module, Rewriter},
    schedule::{
        BLOCK, KEYS, Key, MARCH, ORDER, PREFETCH, REGISTERS, SHARE, STRIP_OF, Scope, Setting,
        Share, TILE, Values,
    },
    stencil::{Apply, Stage, Sweep},
};
use itertools::Itertools;

use super::{
    choices::{Breadth, tilings},
    cost::{assumed_bounds, kernel_features},
    cpu,
    features::{Estimate, KernelFeatures},
    gpu,
};
use crate::{
    analysis::{dense_layouts, set_array_layouts, states_layouts, target, tiling::Tiling},
    manager::{Options, Pass},
};

pub(crate) const PASS: Pass = Pass::new(
    "stencil-schedule",
    "Gives each stage the tile, march, block and order that it does not have yet",
    run,
)
.with_options(&[
    (
        "target",
        "cpu, cuda, rocm or vulkan; by default, what is compiled for",
    ),
    (
        "tile",
        "points that a thread computes along i, j and k, such as 2,2,1",
    ),
    (
        "march",
        "steps that a thread takes from tile to tile along i, j and k, such as 1,16,1",
    ),
    (
        "share",
        "thread, or warp for threads that pass values to one another",
    ),
    (
        "prefetch",
        "layers of blocks, or levels of a sweep, by which loads run ahead",
    ),
    (
        "resident",
        "bytes of each column that a sweep keeps on the chip",
    ),
    (
        "batch-ops",
        "the most operations in a batch of a sweep's levels",
    ),
    (
        "lookahead",
        "levels by which a sweep asks the cache for its inputs ahead of reading them",
    ),
    (
        "thread",
        "column, or point for sweeps whose levels are independent",
    ),
    (
        "transpose",
        "1 for coalesced accesses in sweeps along i, or 0",
    ),
    ("vector", "the lanes of a CPU's vectors"),
    ("stream", "1 for stores that bypass a CPU's caches, or 0"),
    (
        "block-rows",
        "the rows along j of a CPU's cache blocks; 0 for all",
    ),
    (
        "stream-outputs",
        "the most outputs of a kernel that bypass a CPU's caches",
    ),
    (
        "sectors",
        "none, ragged or all: the outputs whose rows' ends CUDA fetches before it stores them",
    ),
    (
        "select",
        "the most operations of a branch that CUDA and ROCm turn into selects; 0 for none",
    ),
    (
        "divisions",
        "the most divisions that share a test on CUDA; 0 leaves them to the assembler",
    ),
    ("registers", "the most registers of a thread"),
    (
        "dense",
        "state unpadded layouts for the function's fields, unless it has layouts",
    ),
    (
        "block",
        "threads in a block along i, j and k, such as 32,4,1",
    ),
    (
        "order",
        "the axes along which blocks follow one another, the fastest first, such as 0,2,1",
    ),
]);

/// Parses the pass option that sets `key`. The option has the key's name, with `-` for `_`.
pub(super) fn option(options: &Options, key: &Key) -> Result<Option<Setting>> {
    let name = key.name().replace('_', "-");
    let setting = match key.values {
        Values::Numbers { count: 1, .. } | Values::PowerOfTwo(_) => {
            options.value(&name)?.map(Setting::Number)
        }
        Values::Numbers { .. } | Values::Axes => options.integers(&name)?.map(Setting::Numbers),
        _ => options.value(&name)?.map(Setting::Word),
    };
    match setting.iter().all(|setting| key.accepts(setting)) {
        true => Ok(setting),
        false => Err(options.refuse(&name, &key.values.to_string())),
    }
}

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let (machine, is_dense) = (options.target()?, options.flag("dense")?);
    let mut given = Vec::new();
    for key in KEYS {
        given.extend(option(options, key)?.map(|setting| (key, setting)));
    }
    if let Machine::Vulkan(_) = machine {
        target::ensure_vulkan_profile(module)?;
    } else if let Machine::Rocm(_) = machine {
        target::ensure_amd_arch(module)?;
    }
    let limits = target::limits(module.root())?;
    let hardware = target::hardware(module.root(), machine)?;
    module.edit(|root, rewriter| {
        for function in Function::all_in(root) {
            if is_dense && !states_layouts(function) {
                set_array_layouts(rewriter, function, &dense_layouts(function)?);
            }
        }
        for stage in Stage::all_in(root) {
            for (key, setting) in given.iter().filter(|(key, _)| is_open(stage, key)) {
                stage.schedule().pin(rewriter, key, setting);
            }
            match machine.is_gpu() {
                true => cpu::forget(rewriter, stage),
                false => cpu::complete(rewriter, stage, &hardware),
            }
            match (Apply::of(*stage), Sweep::of(*stage)) {
                _ if stage.schedule().has(STRIP_OF) => {}
                (Some(apply), _) => complete_apply(rewriter, apply, machine, limits)?,
                (_, Some(sweep)) if machine.is_gpu() => {
                    gpu::complete_sweep(rewriter, sweep, machine, hardware, limits)?
                }
                _ => {}
            }
        }
        Ok(())
    })
}

/// Whether a pass option may set `key` on `stage`: the key applies to it and is not yet decided.
fn is_open(stage: Stage, key: &Key) -> bool {
    let (schedule, apply) = (stage.schedule(), Apply::of(*stage));
    let is_in_scope = match key.scope {
        Scope::ParallelKernel => apply.is_some(),
        Scope::SweepKernel => apply.is_none(),
        Scope::Stage | Scope::Kernel => true,
    };
    // A boundary strip has no thread schedule of its own: it runs one point per thread, in the
    // blocks of its interior.
    let shapes_threads =
        [*TILE, *MARCH, *SHARE, *PREFETCH, *REGISTERS, *BLOCK, *ORDER].contains(key);
    let is_decided = schedule.has(key)
        || shapes_threads && schedule.has(STRIP_OF)
        || *key == *TILE && apply.is_some_and(Apply::is_unrolled);
    is_in_scope && !is_decided
}

fn complete_apply<'a>(
    rewriter: &Rewriter<'a>,
    apply: Apply<'a>,
    machine: Machine,
    limits: Limits,
) -> Result<()> {
    let (schedule, bounds) = (apply.schedule(), assumed_bounds(*apply));
    let needs_tiling = !schedule.has(TILE) && !apply.is_unrolled();
    let mut may_be_large = false;
    if needs_tiling || machine.is_gpu() && !schedule.has(ORDER) {
        let features = kernel_features(machine, apply, bounds)?;
        if needs_tiling {
            let best = best_tiling(apply, &features)?;
            let Tiling {
                tile,
                march,
                prefetch,
                is_shared,
            } = best.tiling;
            schedule.fill(rewriter, TILE, tile);
            schedule.fill(rewriter, MARCH, (march != [1; 3]).then_some(march));
            schedule.fill(rewriter, PREFETCH, (prefetch > 0).then_some(prefetch));
            schedule.fill(rewriter, SHARE, is_shared.then_some(Share::Warp));
            schedule.fill(
                rewriter,
                REGISTERS,
                best.register_cap().filter(|_| machine == Machine::Cuda),
            );
            // A register limit assumes blocks of the default size, several of which fit a
            // multiprocessor.
            may_be_large = features.suits_large_blocks(&best) && !schedule.has(REGISTERS);
        }
        schedule.fill(
            rewriter,
            ORDER,
            features.outgrows_cache().then_some([0, 2, 1]),
        );
    }
    let tiling = Tiling::of(apply)?;
    if machine.is_gpu() {
        schedule.fill(
            rewriter,
            BLOCK,
            gpu::thread_block(*apply, tiling, gpu::THREADS, may_be_large, limits),
        );
    }
    Ok(())
}

/// The cost model's best tiling among those that respect the keys which the apply already has.
fn best_tiling(apply: Apply, features: &KernelFeatures) -> Result<Estimate> {
    let stated = Tiling::of(apply)?;
    let allows_warp_tile = Tiling::allows_warp_tile(apply)?;
    let obey = |mut tiling: Tiling| {
        if apply.schedule().has(MARCH) {
            tiling.march = stated.march;
            if !tiling.is_shared {
                tiling.prefetch = tiling.prefetch.min(features.prefetch(tiling));
            }
        }
        if apply.schedule().has(PREFETCH) {
            tiling.prefetch = stated.prefetch;
        }
        tiling.is_shared = allows_warp_tile && (tiling.is_shared || stated.is_shared);
        tiling
    };
    let choices = tilings(features, Breadth::Some).into_iter();
    Ok(features.best(choices.map(obey).unique().collect()))
}
