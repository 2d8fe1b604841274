//! Replaces periodic boundaries by reads of halos, which the runtime fills from the opposite side
//! of the domain.
//!
//! ```text
//! %t = load %f; %u = boundary %t periodic; %u[-1]   ⇒   %t = load %f; %t[-1]
//! ```
//!
//! A boundary is removed if periodic halos on the fields make its operand periodic too. The
//! function must do all its loads before its stores. The caller must fill the halo of each field
//! for which [`has_periodic_halo`] is true, along the [`periodic_axes`] that the function had
//! before this pass.

use std::collections::HashSet;

use halocline_core::{
    diagnostic::Result,
    geometry::{Axes, Bounds, Point},
    subdomain::has_periodic_halo,
};
use halocline_dialects::{
    ir::{Function, Module, Op, Rewriter, Value, ops::stencil},
    stencil::{Apply, Boundary, Combine, Index, Load, Position, Stage, Sweep},
};
use itertools::Itertools;

use super::{
    lower::lower,
    wrap::{is_near, only_finds_neighbours, wrap_coordinates},
};
use crate::{
    analysis::{InferredBounds, Memory, domain, periodic_axes},
    manager::{Options, Pass},
    transform::{
        forward, is_replaceable,
        splice::{movable_producer, rebuilt},
    },
};

pub const PASS: Pass = Pass::new(
    "stencil-read-halos",
    "Replaces periodic boundaries by reads of halos that the runtime fills, and lowers the other boundaries",
    run,
);

fn run(module: &mut Module, _: &Options) -> Result<()> {
    // Lower the other boundaries first: as applies, they can be copied with wrapped coordinates.
    module.edit_functions(|function, rewriter| {
        let domain = domain(function);
        for boundary in Boundary::all_in(*function) {
            if boundary.wrapped_axes(domain).is_none() {
                lower(rewriter, boundary);
            }
        }
        Ok(())
    })?;
    module.edit_functions(read_halos)
}

fn read_halos<'a>(function: Function<'a>, rewriter: &Rewriter<'a>) -> Result<()> {
    let (domain, axes) = (domain(function), periodic_axes(function));
    if axes.rank() == 0 {
        return Ok(());
    }
    let (inferred, mut periodic) = (InferredBounds::of(function), PeriodicTemps::default());
    for op in function.body().ops() {
        let wrapped = Boundary::of(op).and_then(|boundary| boundary.wrapped_axes(domain));
        if let Some(wrapped) = wrapped
            && is_replaceable(op.result(0))
            && let Some(temp) =
                periodic.version_of(rewriter, op.operand(0), wrapped, &inferred, domain)?
        {
            forward(rewriter, op.result(0), temp);
            rewriter.erase(op);
            continue;
        }
        let is_periodic = |&axis: &usize| match (Load::of(op), wrapped) {
            (Some(load), _) => {
                let field = Memory::of(load.field()).base;
                let bounds = field.grid().bounds.filter(|_| field.producer().is_none());
                bounds.is_some_and(|bounds| has_periodic_halo(bounds, domain, axis))
            }
            (_, Some(wrapped)) => wrapped.contains(axis) || periodic.has_all_operands(op, axis),
            _ => is_uniform(op, axis) && periodic.has_all_operands(op, axis),
        };
        let found = axes.iter().filter(is_periodic).collect_vec();
        periodic
            .0
            .extend(op.results().into_iter().cartesian_product(found));
    }
    Ok(())
}

/// The pairs of a temp and an axis along which the temp is known to be periodic.
#[derive(Clone, Default)]
struct PeriodicTemps<'a>(HashSet<(Value<'a>, usize)>);

impl<'a> PeriodicTemps<'a> {
    fn has(&self, value: Value<'a>, axis: usize) -> bool {
        let grid = value.ty().as_grid();
        !grid.is_some_and(|grid| grid.axes.contains(axis)) || self.0.contains(&(value, axis))
    }

    fn has_all_operands(&self, op: Op<'a>, axis: usize) -> bool {
        op.operands().into_iter().all(|each| self.has(each, axis))
    }

    /// Returns a temp that equals `input` within the domain and is periodic along `axes`: `input`
    /// itself, or a copy of its producer with wrapped coordinates. Returns `None` if neither works.
    fn version_of(
        &mut self,
        rewriter: &Rewriter<'a>,
        input: Value<'a>,
        axes: Axes,
        inferred: &InferredBounds<'a>,
        domain: Point,
    ) -> Result<Option<Value<'a>>> {
        if axes.iter().all(|axis| self.has(input, axis)) {
            return Ok(Some(input));
        }
        let Some(producer) = movable_producer(input) else {
            return Ok(None);
        };
        let known = self.clone();
        let varies =
            move |apply: Apply<'a>| !axes.iter().all(|axis| known.has(apply.result(0), axis));
        let copy = rebuilt(rewriter, *producer, varies)?;
        wrap_coordinates(rewriter, copy, axes, domain);
        let fits = |axis| reads_move_along(copy, axis) && self.has_all_operands(*copy, axis);
        if !axes.iter().all(fits) {
            return Ok(None);
        }
        let temp = copy.result(input.position());
        self.0.extend(axes.iter().map(|axis| (temp, axis)));
        // The copy equals `input` within the domain, so it can replace `input` if that is needed on
        // exactly the domain.
        let is_within = |needed: Bounds| {
            axes.iter()
                .all(|axis| has_periodic_halo(needed, domain, axis))
        };
        if is_replaceable(input) && inferred.needed(input).is_some_and(is_within) {
            forward(rewriter, input, temp);
        }
        Ok(Some(temp))
    }
}

/// Whether an operation on temps is translation-invariant along `axis`, so that periodic operands
/// give periodic results.
fn is_uniform(op: Op, axis: usize) -> bool {
    let Some(stage) = Stage::of(op) else {
        return op.is(stencil::BUFFER) || Combine::of(op).is_some_and(|own| own.axis() != axis);
    };
    let is_ordered = Apply::of(op).is_some_and(Apply::is_unrolled)
        || Sweep::of(op).is_some_and(|sweep| sweep.axis() == axis || sweep.is_coupled());
    let coordinates = stage.descendants().into_iter().filter_map(Index::of);
    let mut coordinates = coordinates.filter(|index| index.axis() == axis);
    !is_ordered
        && reads_move_along(stage, axis)
        && coordinates.all(|index| only_finds_neighbours(index.result(0), axis))
}

/// Whether each read of a stage is relative to the current point along `axis`, or independent of
/// the point's coordinate along it.
fn reads_move_along(stage: Stage, axis: usize) -> bool {
    stage
        .references()
        .into_iter()
        .all(|(_, read)| match &read.position {
            Position::Fixed { .. } => read.offset().is_some(),
            Position::Computed { indices, .. } => {
                let mut indices = read.grid.grid().axes.iter().zip(indices);
                let own = indices.find(|each| each.0 == axis);
                !read.is_relative(axis) || own.is_some_and(|each| is_near(*each.1, axis))
            }
        })
}
