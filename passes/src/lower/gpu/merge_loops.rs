//! Merges the parallel loops that `stencil-group-launches` has assigned to one launch.
//!
//! ```text
//! scf.parallel { A } {stencil.launch = array<i64: 0, 0>}      scf.parallel (%thread, %slot, %layer) {
//! scf.parallel { B } {stencil.launch = array<i64: 0, 1>}  ⇒     if %slot < 2 { A } else { B }
//!                                                             }
//! ```
//!
//! Each block runs one of the original loops. Blocks are ordered in layers, along the slowest
//! dimension of the largest loop, and every other loop gets a few block slots in each layer. So a
//! boundary strip runs while the rows that it shares with the interior are still in the cache.

use halocline_core::{diagnostic::Result, element::Scalar};
use halocline_dialects::{
    ir::{
        Builder, Module, Op, Rewriter, Value,
        ops::{arith, scf},
    },
    schedule::{BLOCK, LAUNCH, ORDER, REGISTERS},
};
use itertools::Itertools;

use super::{grid::Grid, marks};
use crate::{
    analysis::target,
    lower::kernel::parallel::{
        Dimension, ceil_div, digits, dissolve, is_outermost, scaled, with_constant,
    },
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "merge-gpu-loops",
    "Make one parallel loop of those that stencil.launch gives one launch",
    run,
);

/// The threads of a block, if none of the loops has a schedule.
const DEFAULT_THREADS: i64 = 128;

/// One of the loops that are merged.
struct Member<'a> {
    op: Op<'a>,
    dimensions: Vec<Dimension>,
    /// The loop's own grid. Without a schedule it has none, and its iterations map linearly to
    /// threads.
    grid: Option<Grid>,
}

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit(|root, rewriter| {
        let mut loops = root.descendants();
        loops.retain(|&op| is_outermost(op));
        let mut groups = loops.chunk_by(|&a, &b| is_followed_by(a, b));
        groups.try_for_each(|group| merge(rewriter, group))
    })
}

/// Whether `second` follows `first` in the same launch group, with only pure operations between.
fn is_followed_by<'a>(first: Op<'a>, second: Op<'a>) -> bool {
    let place = |op: Op| op.schedule().get(LAUNCH);
    let is_next = |([a, m], [b, n]): ([i64; 2], [i64; 2])| a == b && m < n;
    let mut between = first.following().take_while(|&op| op != second);
    place(first).zip(place(second)).is_some_and(is_next)
        && first.is_before(second)
        && between.all(Op::is_pure)
}

fn merge<'a>(rewriter: &Rewriter<'a>, loops: &[Op<'a>]) -> Result<()> {
    let [_, .., last] = *loops else { return Ok(()) };
    let mut members: Vec<Member> = loops.iter().map(|&op| Member::of(op)).try_collect()?;
    let own_threads = members.iter().filter_map(|each| each.grid.as_ref());
    let threads = own_threads.map(|grid| grid.threads.iter().product()).max();
    let threads = threads.unwrap_or(DEFAULT_THREADS);
    let has_none = |member: &Member| member.iterations() == 0;
    if members.iter().any(has_none) || !target::limits(last)?.allow_block([threads, 1, 1]) {
        return Ok(());
    }
    members.sort_by_key(|member| member.blocks(threads));
    let largest = &members[members.len() - 1];
    let layers = largest.grid.as_ref().map_or(1, Grid::layers);
    let slots = |member: &Member| ceil_div(member.blocks(threads), layers);
    let counts = [threads, members.iter().map(slots).sum(), layers];

    let at = rewriter.before(last);
    let [firsts, ends, steps] = [[0; 3], counts, [1; 3]].map(|all| all.map(|n| at.index(n)));
    let merged = at
        .op(scf::PARALLEL)
        .segments(&[&firsts, &ends, &steps, &[]])
        .scheduled(BLOCK, [threads, 1, 1])
        .scheduled(ORDER, [1, 2, 0])
        .scheduled(
            REGISTERS,
            loops.iter().find_map(|op| op.schedule().get(REGISTERS)),
        )
        .regions(1)
        .build();
    let body = at.add_block(merged, 0, &[at.ty(Scalar::Index); 3]);
    let mut rest = body.before(body.op(scf::REDUCE).build());
    let [thread, slot, layer] = [0, 1, 2].map(|n| merged.body().argument(n));

    // The largest loop is tested first, so that most blocks evaluate only one condition.
    let mut first = counts[1];
    for member in members.iter().rev() {
        first -= slots(member);
        let mut own = rest;
        if first > 0 {
            let (_, branches) = rest.scf_if(rest.unsigned_less(slot, rest.index(first)), &[]);
            [rest, own] = branches.map(|branch| branch.before(branch.scf_yield(&[])));
        }
        let place = ThreadPosition {
            thread,
            threads,
            slot: with_constant(own, arith::SUBI, slot, first),
            slots: slots(member),
            layer,
            layers,
        };
        let (counters, guards) = member.counters(own, &place);
        let inside = own.all(guards).map_or(own, |within| own.when(within));
        marks::copy_keys_to_ops(member.op, rewriter);
        dissolve(member.op, &counters, inside, rewriter);
    }
    Ok(())
}

/// A thread's position among those that run one merged loop: its index in the block, the block's
/// slot in its layer, and the layer, each with the total count.
struct ThreadPosition<'a> {
    thread: Value<'a>,
    threads: i64,
    slot: Value<'a>,
    slots: i64,
    layer: Value<'a>,
    layers: i64,
}

impl<'a> Member<'a> {
    fn of(op: Op<'a>) -> Result<Self> {
        let dimensions = Dimension::all_of(op)?;
        let has_grid = op.schedule().has(BLOCK) && dimensions.iter().all(|d| d.count > 0);
        Ok(Self {
            op,
            grid: has_grid.then(|| Grid::of(op, &dimensions)).transpose()?,
            dimensions,
        })
    }

    fn iterations(&self) -> i64 {
        self.dimensions.iter().map(|each| each.count).product()
    }

    fn blocks(&self, threads: i64) -> i64 {
        match &self.grid {
            Some(grid) => grid.counts().iter().product(),
            None => ceil_div(self.iterations(), threads),
        }
    }

    /// The member's induction variables for a thread, and the conditions under which that thread
    /// has work.
    fn counters(
        &self,
        at: Builder<'a>,
        place: &ThreadPosition<'a>,
    ) -> (Vec<Value<'a>>, Vec<Value<'a>>) {
        let below = |value, limit| at.unsigned_less(value, at.index(limit));
        let sum = |a, b| at.compute(arith::ADDI, &[a, b]);
        let block = sum(scaled(at, place.layer, place.slots), place.slot);
        let Some(grid) = &self.grid else {
            let iteration = sum(scaled(at, block, place.threads), place.thread);
            let counts = self.dimensions.iter().map(|each| each.count).collect_vec();
            let numbers = digits(at, iteration, &counts).into_iter();
            let counters = numbers
                .zip(&self.dimensions)
                .map(|(n, each)| each.counter(at, n));
            return (
                counters.collect(),
                vec![below(iteration, self.iterations())],
            );
        };
        let (blocks, threads) = (self.blocks(place.threads), grid.threads.iter().product());
        let numbers = match grid.layers() == place.layers {
            true => {
                let (_, inner) = grid.counts().split_last().expect("a loop has a dimension");
                [digits(at, place.slot, inner), vec![place.layer]].concat()
            }
            false => digits(at, block, grid.counts()),
        };
        let ids = digits(at, place.thread, &grid.threads);
        let (counters, mut guards) = grid.counters(at, &self.dimensions, numbers, &ids);
        guards.extend((blocks < place.slots * place.layers).then(|| below(block, blocks)));
        guards.extend((threads < place.threads).then(|| below(place.thread, threads)));
        (counters, guards)
    }
}
