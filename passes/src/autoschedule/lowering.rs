//! Decides the details of each kernel's lowering, once every kernel and its memory are known: on CUDA
//! its sectors, selects and grouped divisions, and on a CPU how many outputs bypass the caches.
//!
//! ```text
//! apply outs(%r) { %a / %b }   ⇒   apply outs(%r) { %a / %b } {stencil.divisions = 4, stencil.sectors = "ragged"}
//! ```
//!
//! A key is written only where it has an effect. A user's pipeline may lower without this pass, and
//! the lowering then takes the same defaults from here.

use halocline_core::{diagnostic::Result, geometry::Bounds, layout::VECTOR_BYTES, target::Machine};
use halocline_dialects::{
    ir::{Function, Module, Op, Rewriter, Value},
    schedule::{DIVISIONS, SECTORS, SELECT, SHARE, STREAM, STREAM_OUTPUTS, Sectors, Share},
    stencil::{Apply, Stage},
};
use itertools::Itertools;

use super::schedule::target;
use crate::{
    analysis::{FieldLayouts, Memory, flow::element_bytes, states_layouts},
    decisions::Decisions,
    manager::{Options, Pass},
    transform::fast_math,
};

pub(crate) const PASS: Pass = Pass::recording(
    "stencil-plan-lowering",
    "Gives each kernel the sectors, selects, grouped divisions and streamed outputs that it does not have yet",
    run,
)
.with_options(&[("target", "cpu, cuda or vulkan; by default, what is compiled for")]);

/// The default of [`SELECT`]. Beyond it, warps whose threads agree gain more by skipping one side.
pub(crate) const DEFAULT_SELECT: i64 = 32;

/// The default of [`DIVISIONS`]. The operands and the results of a group are all in registers at once.
pub(crate) const DEFAULT_DIVISIONS: i64 = 4;

/// The bytes that an NVIDIA GPU's cache fetches for one request.
pub(crate) const SECTOR_BYTES: i64 = 32;

/// The default of [`STREAM_OUTPUTS`] for our own buffers. A core has few buffers in which to gather lines.
const DEFAULT_STREAMED: i64 = 8;

/// No narrower element can be stored past the caches.
const LEAST_STREAMED_BYTES: usize = 4;

fn run(module: &mut Module, options: &Options, decisions: Option<&mut Decisions>) -> Result<()> {
    let machine = target(options)?;
    module.edit(|root, rewriter| {
        for function in Function::all_in(root) {
            // The lowering reports layouts that are malformed, after the faults that may cause them.
            let layouts = (machine == Machine::Cuda)
                .then(|| FieldLayouts::of(function).ok())
                .flatten();
            for stage in Stage::all_in(*function) {
                let schedule = stage.schedule();
                if let Some(layouts) = &layouts {
                    complete_for_cuda(rewriter, stage, layouts);
                } else if machine != Machine::Cuda {
                    for key in [*SECTORS, *SELECT, *DIVISIONS] {
                        schedule.remove(rewriter, key);
                    }
                }
                if schedule.get(STREAM) == Some(true) {
                    schedule.fill(rewriter, STREAM_OUTPUTS, most_streamed(stage));
                }
            }
        }
        Ok(())
    })?;
    if let Some(decisions) = decisions {
        decisions.record_kernels(module);
    }
    Ok(())
}

fn complete_for_cuda<'a>(rewriter: &Rewriter<'a>, stage: Stage<'a>, layouts: &FieldLayouts<'a>) {
    let (schedule, ops) = (stage.schedule(), stage.descendants());
    schedule.fill(
        rewriter,
        SELECT,
        branches_on_data(&ops).then_some(DEFAULT_SELECT),
    );
    schedule.fill(
        rewriter,
        DIVISIONS,
        divides(&ops).then_some(DEFAULT_DIVISIONS),
    );
    if let Some(apply) = Apply::of(*stage).filter(|_| schedule.get(SHARE) != Some(Share::Warp)) {
        // A kernel that loads an output has its sectors already.
        let (inputs, outputs) = (apply.inputs(), sector_outputs(apply, layouts));
        let fetches = outputs.iter().any(|output| !inputs.contains(output));
        schedule.fill(rewriter, SECTORS, fetches.then_some(Sectors::Ragged));
    }
}

/// Whether a body may have a branch that [`SELECT`] is about.
pub(super) fn branches_on_data(ops: &[Op]) -> bool {
    ops.iter()
        .any(|op| op.is("scf.if") && !op.results().is_empty())
        && ops.iter().any(|op| op.is("arith.cmpf"))
}

/// Whether a body may have a division that [`DIVISIONS`] is about. Maths routines divide too.
pub(super) fn divides(ops: &[Op]) -> bool {
    ops.iter()
        .any(|&op| (op.is("arith.divf") || op.is("stencil.math")) && !fast_math::is_relaxed(op))
}

/// The most outputs of a stage that are streamed.
fn most_streamed(stage: Stage) -> i64 {
    // A caller's arrays often begin at one offset in their pages. Zen 3 then streams to several
    // of them at a fifth of the speed, whereas our own buffers are staggered.
    let by_default = || {
        if has_own_buffers(stage) {
            DEFAULT_STREAMED
        } else {
            1
        }
    };
    stage
        .schedule()
        .get(STREAM_OUTPUTS)
        .unwrap_or_else(by_default)
}

fn has_own_buffers(stage: Stage) -> bool {
    Function::around(*stage).is_some_and(|function| !states_layouts(function))
}

/// The outputs that a CPU stores past its caches, in a kernel of `stages` that reads the fields `read`.
/// Where the stages differ in [`STREAM_OUTPUTS`], the least counts.
pub(crate) fn streamed_outputs<'a>(
    stages: &[Stage<'a>],
    read: &[Value<'a>],
    is_sliding_buffer: impl Fn(Value<'a>) -> bool,
) -> Vec<Value<'a>> {
    let streaming = stages
        .iter()
        .filter(|stage| stage.schedule().get(STREAM) == Some(true));
    let Some(most) = streaming.clone().map(|&stage| most_streamed(stage)).min() else {
        return Vec::new();
    };
    let is_unread = |&output: &Value<'a>| {
        let mut inputs = read.iter().filter(|input| input.ty().is_field());
        !is_sliding_buffer(output)
            && !inputs.any(|&input| Memory::of(input).may_alias(&Memory::of(output)))
    };
    let outputs = streaming.flat_map(|stage| stage.destinations()).unique();
    let outputs = outputs.filter(|&output| element_bytes(output) >= LEAST_STREAMED_BYTES);
    // Boundary strips finish cache lines out of order, unless rows begin at whole lines as ours do.
    let writers = stages
        .iter()
        .flat_map(|stage| stage.destinations())
        .counts();
    let outputs = outputs.filter(|output| has_own_buffers(stages[0]) || writers[output] == 1);
    outputs.filter(is_unread).take(most as usize).collect()
}

/// The outputs of an apply that its [`SECTORS`] names.
pub(crate) fn sector_outputs<'a>(apply: Apply<'a>, layouts: &FieldLayouts<'a>) -> Vec<Value<'a>> {
    let sectors = apply.schedule().get(SECTORS).unwrap_or(Sectors::Ragged);
    let Some(bounds) = apply.bounds().filter(|_| sectors != Sectors::None) else {
        return Vec::new();
    };
    let mut outputs = apply.destinations();
    outputs.retain(|&field| {
        layouts.has(field)
            && has_rows_of_words(layouts, field)
            // Where rows abut, the next one fills the sector.
            && between_rows(layouts, field, bounds) != Some(0)
            && (sectors == Sectors::All || !seems_to_fill_sectors(layouts, field, bounds))
    });
    outputs
}

/// Whether the rows of `field` have no gaps, and elements of 32 bits or more, as the fetch needs.
fn has_rows_of_words<'a>(layouts: &FieldLayouts<'a>, field: Value<'a>) -> bool {
    let memref = layouts.memref(field);
    field.grid().axes.contains(0)
        && memref.strides.last() == Some(&1)
        && memref.element.bits() >= 32
}

/// The elements of `field` between two rows of `bounds`, if it has several.
fn between_rows<'a>(layouts: &FieldLayouts<'a>, field: Value<'a>, bounds: Bounds) -> Option<i64> {
    let pitch = layouts.memref(field).strides.iter().nth_back(1)?;
    Some(pitch - bounds.size()[0])
}

/// Whether the rows of `bounds` begin and end with a sector of `field`. A wrong guess costs only time.
fn seems_to_fill_sectors<'a>(layouts: &FieldLayouts<'a>, field: Value<'a>, bounds: Bounds) -> bool {
    let ((aligned, alignment), memref) = (layouts.row_alignment(field), layouts.memref(field));
    let elements = |bytes: i64| bytes / memref.element.bytes() as i64;
    let (sector, length) = (elements(SECTOR_BYTES), bounds.size()[0]);
    let alignment = alignment.min(sector);
    // A caller's array is known to a vector's width at best. So take it to be the usual kind:
    // it begins with a sector, and what lies between two rows is two equal halos.
    let between = between_rows(layouts, field, bounds).unwrap_or(0);
    let has_whole_halos = alignment >= elements(VECTOR_BYTES as i64) && between % (2 * sector) == 0;
    (alignment == sector || has_whole_halos)
        && (bounds.lo[0] - aligned) % alignment == 0
        && length % sector == 0
}
