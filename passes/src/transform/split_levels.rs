//! Index-set splitting along a sweep: its conditions on the level become ranges of levels.
//!
//! ```text
//! forward 0 to 9 { if k < 1 { A } else { B }; C }   ⇒   forward 0 to 1 { A; C }
//!                                                       forward 1 to 9 { B; C }
//! ```
//!
//! The comparisons become constants, and `canonicalize` removes the branches. Where the copies
//! would be too much code, some ranges stay together and keep their conditions.

use std::{collections::HashMap, ops::Range};

use halocline_core::{
    diagnostic::Result,
    element::Scalar,
    geometry::{Bounds, Region},
};
use halocline_dialects::{
    ir::{
        Block, Module, Op, Rewriter,
        ops::{arith, scf},
    },
    stencil::{Levels, Stage, Sweep},
};
use itertools::Itertools;

use crate::{
    analysis::{Guards, flow::Work},
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "stencil-split-levels",
    "Cuts the runs of levels of a sweep where their conditions on the level change",
    run,
)
.with_options(&[(
    "growth",
    "operations by which a run may grow, beyond a third of its size (600)",
)]);

const DEFAULT_GROWTH: usize = 600;

/// The fraction of its own code size by which a `stencil.levels` may grow, in addition to the
/// option `growth`.
const RELATIVE_GROWTH: f64 = 1.0 / 3.0;

/// A `stencil.levels` with more cut points than this is not split, because choosing among them
/// would take too long.
const MAX_CUTS: usize = 64;

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let growth = options.value("growth")?.unwrap_or(DEFAULT_GROWTH);
    module.edit(|root, rewriter| {
        let stages = Stage::all_in(root).into_iter();
        for sweep in stages.filter_map(|stage| Sweep::of(*stage)) {
            for levels in sweep.levels() {
                split(rewriter, levels, sweep.axis(), growth as f64);
            }
        }
        Ok(())
    })
}

fn split<'a>(rewriter: &Rewriter<'a>, levels: Levels<'a>, axis: usize, growth: f64) {
    let (range, mut guards) = (levels.range(), Guards::default());
    let slab = |levels| Region::from(Bounds::EVERYWHERE.with_range(axis, levels));
    let tests = comparisons(*levels)
        .into_iter()
        .map(|op| guards.split(op.result(0)));
    let tests = tests.collect_vec();
    let ends = tests.iter().flat_map(|test| test.holds.boxes());
    let ends = ends.flat_map(|part| [part.lo[axis], part.hi[axis]]);
    let inner = ends.filter(|&end| range.start < end && end < range.end);
    let candidates = inner.sorted().dedup().collect_vec();
    if range.is_empty() || candidates.len() > MAX_CUTS {
        return;
    }

    let mut blocks = Vec::new();
    for phase in levels.phases() {
        list_blocks(phase, &slab(range.clone()), &mut guards, &mut blocks);
    }
    let code = |levels: Range<i64>| -> f64 {
        let points = slab(levels);
        let reached = blocks
            .iter()
            .filter(|(own, _)| !own.intersection(&points).is_empty());
        reached.map(|(_, code)| code).sum()
    };
    let decided = |levels: Range<i64>| {
        let (count, points) = (levels.end - levels.start, slab(levels));
        let known = tests.iter().filter_map(|test| test.value_on(&points));
        known.count() as f64 * count as f64
    };
    let room = code(range.clone()) * RELATIVE_GROWTH + growth;
    let cuts = choose_cuts(range, candidates, room, |levels| {
        [code(levels.clone()), decided(levels)]
    });

    let mut subranges = cuts
        .into_iter()
        .tuple_windows()
        .map(|(a, b)| a..b)
        .collect_vec();
    if levels.is_backward() {
        subranges.reverse();
    }
    for (number, subrange) in subranges.iter().enumerate() {
        let op = match number + 1 == subranges.len() {
            true => *levels,
            false => rewriter.before(*levels).deep_copy(*levels),
        };
        for (name, end) in [("lower", subrange.start), ("upper", subrange.end)] {
            rewriter.set_attribute(op, name, op.context().integer(end, Scalar::I64));
        }
        let points = slab(subrange.clone());
        for (comparison, test) in comparisons(op).into_iter().zip(&tests) {
            if let Some(holds) = test.value_on(&points) {
                let constant = rewriter
                    .before(comparison)
                    .integer(holds.into(), Scalar::Bool);
                rewriter.replace(comparison, &[constant]);
            }
        }
    }
}

/// The ends of the ranges into which `range` is cut. `measure` gives the code of a range, and the tests
/// that its levels are spared. The cuts that spare the most for their code come first, while `room`
/// for more code is left.
fn choose_cuts(
    range: Range<i64>,
    mut candidates: Vec<i64>,
    mut room: f64,
    measure: impl Fn(Range<i64>) -> [f64; 2],
) -> Vec<i64> {
    let (mut cuts, mut known) = (vec![range.start, range.end], HashMap::new());
    let mut measure = |a, b| *known.entry((a, b)).or_insert_with(|| measure(a..b));
    loop {
        let effects = candidates.iter().enumerate().map(|(number, &cut)| {
            let place = cuts.partition_point(|&other| other < cut);
            let (a, b) = (cuts[place - 1], cuts[place]);
            let [low, high, whole] = [measure(a, cut), measure(cut, b), measure(a, b)];
            let [code, spared] = [0, 1].map(|n| low[n] + high[n] - whole[n]);
            (spared / (code + 1.0), code, number, place)
        });
        let fitting = effects.filter(|effect| effect.1 <= room);
        let Some((_, code, number, place)) = fitting.max_by(|a, b| a.0.total_cmp(&b.0)) else {
            return cuts;
        };
        cuts.insert(place, candidates.remove(number));
        room -= code;
    }
}

fn comparisons(op: Op<'_>) -> Vec<Op<'_>> {
    let mut all = op.descendants();
    all.retain(|op| op.is(arith::CMPI) && op.result(0).ty().as_scalar().is_some());
    all
}

/// Lists `block` and the blocks in it, each as the points that reach it and the size of its code.
fn list_blocks<'a>(
    block: Block<'a>,
    points: &Region,
    guards: &mut Guards<'a>,
    found: &mut Vec<(Region, f64)>,
) {
    let ops = block.ops();
    let code = ops.iter().map(|&op| Work::of_op(op).code).sum();
    found.push((points.clone(), code));
    for op in ops.into_iter().filter(|op| op.region_count() > 0) {
        let split = op.is(scf::IF).then(|| guards.split(op.operand(0)));
        for (side, inner) in op.blocks().into_iter().enumerate() {
            let reached = match &split {
                Some(split) => points.intersection([&split.holds, &split.fails][side]),
                None => points.clone(),
            };
            list_blocks(inner, &reached, guards, found);
        }
    }
}
