//! Turns each outermost `scf.parallel` into a `gpu.launch` with one thread for each iteration.
//!
//! ```text
//! scf.parallel (%i) = (0) to (100) step (1) {    gpu.launch blocks(%b) in (4) threads(%t) in (32) {
//!   ...                                            %i = %b * 32 + %t
//! } {stencil.block = array<i64: 32, 1, 1>}         scf.if %i < 100 { ... }
//!                                                }
//! ```
//!
//! Consecutive launches do not overlap: CUDA's programmatic dependent launch would save only about
//! a microsecond on each.

use halocline_core::{diagnostic::Result, element::Scalar};
use halocline_dialects::ir::{Builder, Function, Module, Op, Rewriter, Value, ops::gpu};

use super::{grid::Grid, marks, registers, shuffles};
use crate::{
    lower::kernel::{
        capture::sink_scalars,
        parallel::{Dimension, dissolve, is_outermost},
        require_loops, stray,
    },
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "convert-loops-to-gpu",
    "Turn outermost parallel loops into gpu.launch, as stencil.block and stencil.order say",
    run,
);

fn run(module: &mut Module, _: &Options) -> Result<()> {
    require_loops(module)?;
    module.edit(|root, rewriter| {
        Function::all_in(root).into_iter().try_for_each(|function| {
            if stray::is_unstructured(function) {
                let error = function.error("no parallel loop is left to run on the GPU");
                return Err(error.note("run `convert-loops-to-gpu` before `convert-scf-to-cf`"));
            }
            stray::enclose(*function, rewriter)
        })
    })?;
    module.edit(|root, rewriter| {
        let mut loops = root.descendants();
        loops.retain(|&op| is_outermost(op));
        let mut loops = loops.into_iter();
        loops.try_for_each(|parallel| launch_loop(parallel, rewriter))
    })?;
    module.edit(|root, rewriter| {
        let launches = root.descendants().into_iter();
        for launch in launches.filter(|op| op.is(gpu::LAUNCH)) {
            sink_scalars(launch, rewriter.at_start(launch.body()), rewriter);
        }
        Ok(())
    })?;
    // With no patterns, the greedy driver only erases dead code: here, the host's copies of scalars
    // that were sunk into kernels.
    module.rewrite(&[])
}

fn launch_loop<'a>(parallel: Op<'a>, rewriter: &Rewriter<'a>) -> Result<()> {
    let dimensions = Dimension::all_of(parallel)?;
    if dimensions.iter().any(|dimension| dimension.count == 0) {
        rewriter.erase(parallel);
        return Ok(());
    }
    let grid = Grid::of(parallel, &dimensions)?;
    registers::attach_limit(parallel, grid.threads.iter().product(), rewriter);
    marks::copy_keys_to_ops(parallel, rewriter);
    shuffles::confirm(parallel, &grid, rewriter);
    let at = launch(rewriter.before(parallel), &grid);
    let ids = at.block().arguments();
    let (block_ids, thread_ids) = (&ids[..3], &ids[3..6]);

    let (numbers, is_needed) = grid.block_numbers(at, block_ids);
    let (counters, guards) = grid.counters(at, &dimensions, numbers, thread_ids);
    let guards = is_needed.into_iter().chain(guards);
    let inside = at.all(guards).map_or(at, |within| at.when(within));
    dissolve(parallel, &counters, inside, rewriter);
    Ok(())
}

/// Builds an empty `gpu.launch`, and returns a builder for its body.
fn launch<'a>(at: Builder<'a>, grid: &Grid) -> Builder<'a> {
    let sizes = [grid.blocks(), grid.threads].concat();
    let sizes: Vec<[Value; 1]> = sizes.into_iter().map(|size| [at.index(size)]).collect();
    // The operand groups are: async tokens, the six grid and block sizes, three cluster sizes, and
    // the size of dynamic shared memory.
    let mut groups: [&[Value]; 11] = [&[]; 11];
    for (group, size) in groups[1..].iter_mut().zip(&sizes) {
        *group = size;
    }
    let op = at.op(gpu::LAUNCH).segments(&groups).regions(1).build();
    // The body's arguments are the block and thread indices, then the grid and block sizes.
    let body = at.add_block(op, 0, &[at.ty(Scalar::Index); 12]);
    body.before(body.op(gpu::TERMINATOR).build())
}
