//! Draws legal pipelines.

use halocline_core::geometry::Point;
use itertools::Itertools;

use super::{Dice, LIMITS};
use crate::Target;

/// Passes that may run at any time on the stencil level, each after those that it needs.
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

/// A pipeline in pieces, any of which can be left out. `None` stands for the default passes.
pub fn pipeline(dice: &mut Dice, target: Target) -> Option<Vec<String>> {
    let (mut pieces, mut lanes) = (Vec::new(), LIMITS.lanes);
    match dice.within(0..=9) {
        0 | 1 if target != Target::Interp => return None,
        // The CPU gets a GPU's tiles too, since most machines that fuzz have no GPU.
        0..=2 => {
            pieces.push("stencil-optimize{target=cuda}".to_owned());
            lanes = 1;
        }
        _ => {}
    }
    for _ in 0..dice.within(LIMITS.passes) {
        if lanes > 1 && dice.chance(0.25) {
            let tile = tile(dice, lanes);
            lanes /= tile.iter().product::<i64>();
            pieces.push(unrolling(dice, tile));
            pieces.extend(dice.chance(0.3).then(|| PEEL.to_owned()));
        } else if dice.chance(0.15) {
            pieces.push(fusion(dice));
        } else if dice.chance(0.03) {
            pieces.push(BUFFERIZE.to_owned());
        } else {
            pieces.push(dice.pick(REWRITES).to_owned());
        }
    }
    if target != Target::Interp {
        lowering(dice, target, &mut pieces);
    }
    Some(pieces)
}

fn fusion(dice: &mut Dice) -> String {
    let (target, budget) = (dice.pick(&["cpu", "cuda"]), dice.pick(&[0, 10, 200, 1000]));
    format!("stencil-plan-fusion{{target={target} budget={budget}}},stencil-fusion")
}

/// Draws some keys of a schedule, and leaves the others to the model.
fn schedule(dice: &mut Dice) -> String {
    let mut march = [1; 3];
    march[dice.pick(&[0, 1, 1, 2, 2])] = dice.pick(&[2, 3, 5, 64]);
    let mut options = vec![
        "target=cuda".to_owned(),
        "dense".to_owned(),
        format!("tile={}", commas(tile(dice, 4))),
        format!("march={}", commas(march)),
        format!("share={}", dice.pick(&["thread", "warp", "warp"])),
        format!("prefetch={}", dice.pick(&[0, 1, 2, 3, 8])),
        format!("resident={}", dice.pick(&[0, 8, 24, 64])),
        format!("lookahead={}", dice.pick(&[0, 1, 5])),
        format!("transpose={}", dice.pick(&[0, 1, 1])),
        format!("thread={}", dice.pick(&["column", "point"])),
        format!("block={}", commas(block(dice))),
        format!("order={}", commas(order(dice))),
        format!("vector={}", dice.pick(&[1, 2, 4, 8, 16])),
        format!("stream={}", dice.pick(&[0, 1])),
        format!("block-rows={}", dice.pick(&[0, 1, 2, 3])),
    ];
    options.retain(|_| dice.chance(0.6));
    format!(
        "stencil-shape-inference,stencil-schedule{{{}}}",
        options.join(" ")
    )
}

fn unrolling(dice: &mut Dice, tile: Point) -> String {
    let axis = (0..3).rfind(|&axis| tile[axis] > 1).unwrap_or(0);
    match dice.within(0..=2) {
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

/// Makes the applies share loops wherever they can, as the planner does so only on large domains.
fn sliding(dice: &mut Dice) -> String {
    format!(
        "stencil-pin-fields,stencil-raise,stencil-shape-inference,stencil-bufferize,\
         stencil-plan-sliding{{slide={}}}",
        dice.pick(&["rows", "rows", "levels"])
    )
}

/// Goes some of the way down; the compiler does the rest.
fn lowering(dice: &mut Dice, target: Target, pieces: &mut Vec<String>) {
    if dice.chance(0.6) {
        pieces.push(schedule(dice));
    }
    if target == Target::Cpu && dice.chance(0.3) {
        pieces.push(sliding(dice));
    }
    if dice.chance(0.65) {
        return;
    }
    let mut route = vec![TO_LOOPS.to_owned()];
    for _ in 0..dice.within(0..=2) {
        route.push(dice.word(ON_LOOPS).to_owned());
    }
    let tiled = dice.chance(0.4);
    if tiled {
        let sizes = commas(block(dice));
        route.push(format!(
            "parallel-loop-tiling{{parallel-loop-tile-sizes={sizes}}},canonicalize"
        ));
    }
    let rest = match (target, dice.within(0..=3)) {
        (Target::Cuda | Target::Vulkan, 0 | 1) if tiled => {
            "gpu-map-parallel-loops,convert-parallel-loops-to-gpu,lower-affine"
        }
        (Target::Cuda | Target::Vulkan, 0) => "merge-gpu-loops,convert-loops-to-gpu",
        (Target::Cuda | Target::Vulkan, 1) => "convert-loops-to-gpu,gpu-kernel-outlining,cse",
        (Target::Cuda, 2) => {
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
    pieces.extend(route);
}

fn commas(point: Point) -> String {
    point.iter().join(",")
}

/// A tile of at most `lanes` points.
pub fn tile(dice: &mut Dice, lanes: i64) -> Point {
    loop {
        let tile = [
            dice.pick(&[1, 2, 2, 3, 4]),
            dice.pick(&[1, 1, 2, 3]),
            dice.pick(&[1, 1, 2, 3]),
        ];
        if tile.iter().product::<i64>() <= lanes {
            return tile;
        }
    }
}

pub fn block(dice: &mut Dice) -> Point {
    [
        dice.pick(&[1, 3, 8, 32, 64]),
        dice.pick(&[1, 2, 4]),
        dice.pick(&[1, 1, 2, 3]),
    ]
}

pub fn order(dice: &mut Dice) -> Point {
    let mut order = dice.pick(&[[0, 1, 2], [0, 2, 1]]);
    order.rotate_left(dice.within(0..=2));
    order
}
