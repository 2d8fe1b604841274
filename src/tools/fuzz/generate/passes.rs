//! Generates random but legal pass pipelines.

use halocline_core::geometry::Point;
use itertools::Itertools;

use super::{LIMITS, Random};
use crate::Target;

/// Stencil-level passes that may run in any order. An entry that lists several passes starts with
/// the prerequisites of the last. Repeated entries are drawn more often.
const REWRITES: &[&str] = &[
    "canonicalize",
    "canonicalize",
    "cse",
    "stencil-raise",
    "stencil-pin-fields",
    "stencil-permute-axes",
    "stencil-permute-axes",
    "stencil-shape-inference",
    "stencil-shape-overlap",
    "stencil-domain-split",
    "stencil-combine-to-ifelse",
    "stencil-combine-to-ifelse{internal-only}",
    "stencil-hoist-reads",
    "stencil-merge-sweeps",
    "stencil-merge-sweeps{target=cuda}",
    "stencil-merge-sweeps,stencil-fuse-levels",
    "stencil-fuse-levels",
    "stencil-split-levels",
    "stencil-split-levels{growth=0}",
    "stencil-forward-states",
    "stencil-order-operations{pressure=0}",
    "stencil-temporal-blocking",
    "stencil-temporal-blocking{steps=3}",
    "stencil-simplify",
    "stencil-simplify",
    "stencil-simplify",
    "stencil-raise-boundaries,stencil-hoist-wraps{growth=1000}",
    "stencil-raise-boundaries,stencil-hoist-wraps{growth=1000}",
    "stencil-fold-boundaries",
    "stencil-lower-boundaries",
    "stencil-load-components",
    "stencil-collect-updates{updates=0 sparsity=2}",
    "stencil-collect-updates{updates=0 sparsity=2}",
    "stencil-forward-reads",
    "stencil-merge-regions",
    "stencil-split-index-sets",
    "stencil-split-index-sets",
    "stencil-storage-materialization",
    "stencil-inlining",
    "stencil-inlining",
    "stencil-inlining",
    PEEL,
];
const PEEL: &str = "stencil-shape-inference,stencil-peel-odd-iterations";
const BUFFERIZE: &str = "stencil-raise,stencil-shape-inference,stencil-bufferize";
const TO_LOOPS: &str = "stencil-raise,stencil-shape-inference,convert-stencil-to-std";
const ON_LOOPS: &str = "canonicalize cse loop-invariant-code-motion";

/// Generates a pipeline as a list of fragments, any of which the reducer may remove. `None` stands
/// for the default passes.
pub fn pipeline(random: &mut Random, target: Target) -> Option<Vec<String>> {
    let (mut fragments, mut lanes) = (Vec::new(), LIMITS.lanes);
    match random.within(0..=9) {
        0 | 1 if target != Target::Interp => return None,
        // Use GPU schedules on every target, since most machines that run the fuzzer have no GPU.
        0..=2 => {
            fragments.push("stencil-optimize{target=cuda}".to_owned());
            lanes = 1;
        }
        _ => {}
    }
    for _ in 0..random.within(LIMITS.passes) {
        if lanes > 1 && random.chance(0.25) {
            let tile = tile(random, lanes);
            lanes /= tile.iter().product::<i64>();
            fragments.push(unrolling(random, tile));
            fragments.extend(random.chance(0.3).then(|| PEEL.to_owned()));
        } else if random.chance(0.15) {
            fragments.push(fusion(random));
        } else if random.chance(0.03) {
            fragments.push(BUFFERIZE.to_owned());
        } else {
            fragments.push(random.pick(REWRITES).to_owned());
        }
    }
    if target != Target::Interp {
        lowering(random, target, &mut fragments);
    }
    Some(fragments)
}

fn fusion(random: &mut Random) -> String {
    let (target, budget) = (
        random.pick(&["cpu", "cuda"]),
        random.pick(&[0, 10, 200, 1000]),
    );
    format!("stencil-plan-fusion{{target={target} budget={budget}}},stencil-fusion")
}

/// Generates a `stencil-schedule` pass with random values for some schedule keys. The cost model
/// chooses the others.
pub fn schedule(random: &mut Random) -> String {
    let mut march = [1; 3];
    march[random.pick(&[0, 1, 1, 2, 2])] = random.pick(&[2, 3, 5, 64]);
    let mut options = vec![
        "target=cuda".to_owned(),
        "dense".to_owned(),
        format!("tile={}", commas(tile(random, 4))),
        format!("march={}", commas(march)),
        format!("share={}", random.pick(&["thread", "warp", "warp"])),
        format!("prefetch={}", random.pick(&[0, 1, 2, 3, 8])),
        format!("resident={}", random.pick(&[0, 8, 24, 64])),
        format!("batch-ops={}", random.pick(&[0, 12, 40, 4096])),
        format!("lookahead={}", random.pick(&[0, 1, 5])),
        format!("transpose={}", random.pick(&[0, 1, 1])),
        format!("thread={}", random.pick(&["column", "point"])),
        format!("block={}", commas(block(random))),
        format!("order={}", commas(order(random))),
        format!("vector={}", random.pick(&[1, 2, 4, 8, 16])),
        format!("stream={}", random.pick(&[0, 1])),
        format!("block-rows={}", random.pick(&[0, 1, 2, 3])),
        format!("sectors={}", random.word("none ragged all")),
        format!("select={}", random.pick(&[0, 4, 1024])),
        format!("divisions={}", random.pick(&[0, 2, 16])),
        format!("stream-outputs={}", random.pick(&[0, 1, 64])),
    ];
    options.retain(|_| random.chance(0.6));
    format!(
        "stencil-shape-inference,stencil-schedule{{{}}}",
        options.join(" ")
    )
}

fn unrolling(random: &mut Random, tile: Point) -> String {
    let axis = (0..3).rfind(|&axis| tile[axis] > 1).unwrap_or(0);
    match random.within(0..=2) {
        0 => format!(
            "stencil-unrolling{{unroll-factor={} unroll-index={axis}}}",
            tile[axis]
        ),
        1 => format!("stencil-unrolling{{unroll-factor={}}}", commas(tile)),
        _ => format!(
            "stencil-schedule{{tile={}}},stencil-unrolling{{scheduled}}",
            commas(tile)
        ),
    }
}

/// Generates passes that force sliding-window loop fusion of applies wherever it is legal.
/// Autoscheduling alone would choose it only on domains larger than the fuzzer's.
fn sliding(random: &mut Random) -> String {
    format!(
        "stencil-pin-fields,stencil-raise,stencil-shape-inference,stencil-bufferize,\
         stencil-plan-sliding{{slide={}}}",
        random.pick(&["rows", "rows", "levels"])
    )
}

/// Appends a random schedule and the first part of a lowering, each only sometimes. The compiler
/// lowers whatever the pipeline leaves.
fn lowering(random: &mut Random, target: Target, fragments: &mut Vec<String>) {
    if random.chance(0.6) {
        fragments.push(schedule(random));
    }
    if target == Target::Cpu && random.chance(0.3) {
        fragments.push(sliding(random));
    }
    if random.chance(0.65) {
        return;
    }
    let mut route = vec![TO_LOOPS.to_owned()];
    for _ in 0..random.within(0..=2) {
        route.push(random.word(ON_LOOPS).to_owned());
    }
    let tiled = random.chance(0.4);
    if tiled {
        let sizes = commas(block(random));
        route.push(format!(
            "parallel-loop-tiling{{parallel-loop-tile-sizes={sizes}}},canonicalize"
        ));
    }
    let rest = match (target, random.within(0..=3)) {
        (Target::Cuda | Target::Rocm | Target::Vulkan, 0 | 1) if tiled => {
            "gpu-map-parallel-loops,convert-parallel-loops-to-gpu,lower-affine"
        }
        (Target::Cuda | Target::Rocm | Target::Vulkan, 0) => "merge-gpu-loops,convert-loops-to-gpu",
        (Target::Cuda | Target::Rocm | Target::Vulkan, 1) => {
            "convert-loops-to-gpu,gpu-kernel-outlining,cse"
        }
        (Target::Cuda | Target::Rocm, 2) => {
            "convert-loops-to-gpu,gpu-kernel-outlining,flatten-kernel-accesses,rematerialise-gpu-addresses{fields=0}"
        }
        (Target::Vulkan, 2) => {
            "convert-loops-to-gpu,gpu-kernel-outlining,convert-kernels-to-spirv{division sqrt fma}"
        }
        (Target::Cpu, 0) => "convert-loops-to-cpu,cse",
        (Target::Cpu, 2) => "vectorize-cpu-loops,canonicalize,convert-loops-to-cpu",
        (Target::Cpu, 1) => "lower-affine,convert-scf-to-cf",
        _ => "",
    };
    route.extend((!rest.is_empty()).then(|| rest.to_owned()));
    fragments.extend(route);
}

fn commas(point: Point) -> String {
    point.iter().join(",")
}

/// Draws the size of an unrolled tile that has at most `lanes` points.
pub fn tile(random: &mut Random, lanes: i64) -> Point {
    loop {
        let tile = [
            random.pick(&[1, 2, 2, 3, 4]),
            random.pick(&[1, 1, 2, 3]),
            random.pick(&[1, 1, 2, 3]),
        ];
        if tile.iter().product::<i64>() <= lanes {
            return tile;
        }
    }
}

pub fn block(random: &mut Random) -> Point {
    [
        random.pick(&[1, 3, 8, 32, 64]),
        random.pick(&[1, 2, 4]),
        random.pick(&[1, 1, 2, 3]),
    ]
}

pub fn order(random: &mut Random) -> Point {
    let mut order = random.pick(&[[0, 1, 2], [0, 2, 1]]);
    order.rotate_left(random.within(0..=2));
    order
}
