//! Places the thread-private buffers that hold columns. On a GPU they go to workgroup (shared)
//! memory while it has room. The others move to the kernel's entry, so that all iterations reuse
//! one stack slot.

use halocline_core::{diagnostic::Result, element::Scalar, layout::Memref};
use halocline_dialects::{
    ir::{
        Attribute, Builder, Op, Rewriter, Use, Value,
        ops::{arith, gpu, memref},
    },
    schedule::RESIDENT,
};
use itertools::Itertools;

use super::{is_in_kernel_module, parallel::scaled};
use crate::analysis::target;

pub(crate) fn place<'a>(root: Op<'a>, rewriter: &Rewriter<'a>) -> Result<()> {
    let is_column = |op: &Op| op.is(memref::ALLOCA) && op.schedule().has(RESIDENT);
    let columns = root.descendants().into_iter().filter(is_column);
    let columns = columns.filter(|&op| is_in_kernel_module(op));
    let kernel = |op: &Op<'a>| op.ancestors().find(|outer| outer.name().ends_with(".func"));
    let mut number = 0;
    for (kernel, columns) in &columns.chunk_by(kernel) {
        let Some(kernel) = kernel else { continue };
        let block = kernel
            .attribute("known_block_size")
            .and_then(Attribute::as_integers);
        let mut room = target::limits(root)?.workgroup_bytes;
        for column in columns {
            let (entry, layout) = (
                rewriter.at_start(kernel.body()),
                column.result(0).ty().as_memref(),
            );
            let bytes = |layout: &Memref, block: &[i64]| {
                layout.span() * layout.element.bytes() as i64 * block.iter().product::<i64>()
            };
            // A buffer of one element stays an `alloca`, which LLVM promotes to a register.
            let fits = |(layout, block): &(Memref, &[i64])| {
                layout.span() > 1 && bytes(layout, block) <= room
            };
            match layout.zip(block.as_deref()).filter(fits) {
                Some((layout, block)) => {
                    room -= bytes(&layout, block);
                    number += 1;
                    let buffer = declare(
                        rewriter,
                        kernel,
                        &format!("columns{number}"),
                        &layout,
                        block,
                    );
                    interleave(rewriter, column, buffer, block);
                }
                None if entry.block().ops()[0] != column => rewriter.move_to(column, entry),
                None => {}
            }
        }
    }
    Ok(())
}

/// Declares a workgroup buffer with room for one column per thread of the block.
fn declare<'a>(
    rewriter: &Rewriter<'a>,
    kernel: Op<'a>,
    name: &str,
    column: &Memref,
    block: &[i64],
) -> Value<'a> {
    let (context, size) = (
        kernel.context(),
        column.span() * block.iter().product::<i64>(),
    );
    let ty = context.parse_type(&format!("memref<{size}x{}, 3>", column.element));
    let global = rewriter.before(kernel).op(memref::GLOBAL);
    global
        .attribute("sym_name", context.string(name))
        .attribute("sym_visibility", context.string("private"))
        .attribute("type", Attribute::from(ty))
        .attribute("initial_value", context.unit())
        .build();
    let reference = rewriter.at_start(kernel.body()).op(memref::GET_GLOBAL);
    reference.attribute("name", context.symbol(name)).value(ty)
}

/// Redirects the accesses of `column` to `buffer`, at `level * threads + thread`. Threads at one
/// level then access consecutive elements, which avoids bank conflicts.
fn interleave<'a>(rewriter: &Rewriter<'a>, column: Op<'a>, buffer: Value<'a>, block: &[i64]) {
    let thread = thread_number(rewriter.before(column), block);
    for Use { user, operand } in column.result(0).uses() {
        let (at, mut operands) = (rewriter.before(user), user.operands());
        let level = scaled(at, operands[operand + 1], block.iter().product());
        operands[operand] = buffer;
        operands[operand + 1] = at.compute(arith::ADDI, &[level, thread]);
        rewriter.set_operands(user, &operands);
    }
    rewriter.erase(column);
}

fn thread_number<'a>(at: Builder<'a>, block: &[i64]) -> Value<'a> {
    let along = |name| {
        let dimension = at.context().parse_attribute(&format!("#gpu<dim {name}>"));
        at.op(gpu::THREAD_ID)
            .attribute("dimension", dimension)
            .value(at.ty(Scalar::Index))
    };
    let digits = ["x", "y", "z"].into_iter().zip(block).rev();
    digits.fold(at.index(0), |outer, (name, &size)| {
        at.compute(arith::ADDI, &[scaled(at, outer, size), along(name)])
    })
}
