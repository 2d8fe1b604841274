//! Hoists periodic boundaries (*wraps*) from computed temps to the inputs of their producers.
//!
//! ```text
//! %t = apply { f(%a) }            %p = boundary %a periodic
//! %u = boundary %t periodic   ⇒   %t = apply { f(%p) }
//! %v = apply { %u[-1] }           %v = apply { %t[-1] }
//! ```
//!
//! A temp that is read through a wrap must be in memory. After this pass it is computed a little
//! beyond the domain instead, so a chain of periodic stencils can be one kernel.

use std::collections::HashMap;

use halocline_core::{
    diagnostic::Result,
    geometry::{Axes, Bounds, Point},
};
use halocline_dialects::{
    ir::{
        Function, Module, Op, Rewriter, Value,
        ops::{arith, scf},
    },
    schedule::NAME,
    stencil::{Apply, Boundary, BoundaryConditions, is_stage_or_boundary},
};
use itertools::Itertools;

use super::wrap::wrap_coordinates;
use crate::{
    analysis::{Fill, Guards, InferredBounds, domain, flow::Work},
    manager::{Options, Pass},
    transform::{forward, infer_shapes, is_replaceable, splice::movable_producer},
};

pub const PASS: Pass = Pass::new(
    "stencil-hoist-wraps",
    "Moves periodic wraps from computed temps to their inputs, so that those temps can be fused",
    run,
)
.with_options(&[(
    "growth",
    "the most points that a stage may gain beyond the domain, in percent (10)",
)]);

const DEFAULT_GROWTH: u32 = 10;

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let growth = options.value("growth")?.unwrap_or(DEFAULT_GROWTH);
    module.edit_functions(|function, rewriter| hoist_all(function, rewriter, growth))
}

fn hoist_all<'a>(function: Function<'a>, rewriter: &Rewriter<'a>, growth: u32) -> Result<()> {
    let domain = domain(function);
    let wraps = Boundary::all_in(*function).into_iter().rev();
    let wraps = wraps.filter_map(|wrap| Some((*wrap, wrap.temp(), wrap.wrapped_axes(domain)?)));
    let wraps = wraps.collect_vec();
    if wraps.is_empty() {
        return Ok(());
    }
    let mut hoister = Hoister {
        rewriter,
        inferred: InferredBounds::of(function),
        domain,
        most_points: 1.0 + f64::from(growth) / 100.0,
        halos: HashMap::new(),
        periodic: HashMap::new(),
    };
    // Later wraps are moved first, since each widens the halos of the stages before it.
    let mut has_changed = false;
    for (op, input, axes) in wraps {
        let halo = hoister.halo(op.result(0), axes);
        if !op.schedule().is_pinned()
            && is_replaceable(op.result(0))
            && hoister.make_periodic(input, axes, halo)
        {
            forward(rewriter, op.result(0), input);
            rewriter.erase(op);
            has_changed = true;
        }
    }
    match has_changed {
        true => infer_shapes(function, rewriter),
        false => Ok(()),
    }
}

struct Hoister<'r, 'a> {
    rewriter: &'r Rewriter<'a>,
    /// The bounds before any wrap was moved.
    inferred: InferredBounds<'a>,
    domain: Point,
    /// The limit on a stage's points, as a multiple of the domain's points.
    most_points: f64,
    /// For each temp, how many points beyond the domain the stages that were made periodic read it.
    halos: HashMap<Value<'a>, i64>,
    /// The stages that were made periodic, each with its periodic axes.
    periodic: HashMap<Op<'a>, Axes>,
}

impl<'a> Hoister<'_, 'a> {
    /// How many points beyond the domain a temp is read, at most, along any of `axes`.
    fn halo(&self, temp: Value<'a>, axes: Axes) -> i64 {
        let needed = self
            .inferred
            .needed(temp)
            .into_iter()
            .cartesian_product(0..3);
        let overhangs = (needed.filter(|&(_, axis)| axes.contains(axis)))
            .map(|(bounds, axis)| (-bounds.lo[axis]).max(bounds.hi[axis] - self.domain[axis]));
        let widened = self.halos.get(&temp).copied();
        overhangs.chain(widened).fold(0, i64::max)
    }

    /// The axes along which a temp is periodic.
    fn periods(&self, temp: Value<'a>) -> Option<Axes> {
        let producer = temp.producer()?;
        let wrap = || Boundary::of(producer)?.wrapped_axes(self.domain);
        self.periodic.get(&producer).copied().or_else(wrap)
    }

    /// Whether a value needs no wrap along `axes`: it is periodic, or constant along them.
    fn repeats(&self, value: Value<'a>, axes: Axes) -> bool {
        let wanted = wrapped_axes(value, axes);
        wanted.rank() == 0 || self.periods(value).is_some_and(|own| own.includes(wanted))
    }

    /// Tries to make the producer of `temp` periodic along `axes`, up to `halo` points beyond the
    /// domain, by wrapping its inputs. Returns false if that is illegal or adds too many points.
    fn make_periodic(&mut self, temp: Value<'a>, axes: Axes, halo: i64) -> bool {
        let Some(apply) = movable_producer(temp) else {
            return false;
        };
        if let Some(own) = self.periodic.get(&**apply) {
            return own.includes(axes);
        }
        let growth = axes
            .iter()
            .map(|axis| 1.0 + 2.0 * halo as f64 / self.domain[axis] as f64);
        if growth.product::<f64>() > self.most_points || !self.can_repeat(apply, axes) {
            return false;
        }
        let (mut operands, reads) = (apply.operands(), apply.references());
        for (position, input) in apply.inputs().into_iter().enumerate() {
            let own = reads
                .iter()
                .filter(|(_, read)| read.grid.position() == position);
            let offsets = own.filter_map(|(_, read)| read.offset());
            let reach = offsets
                .flat_map(|offset| axes.pick(offset))
                .map(i64::abs)
                .max();
            let halo = halo + reach.unwrap_or(0);
            let wanted = wrapped_axes(input, axes);
            if !self.repeats(input, axes) && !self.make_periodic(input, wanted, halo) {
                operands[position] = self.wrap(input, wanted);
            }
            let known = self.halos.entry(operands[position]).or_default();
            *known = halo.max(*known);
        }
        self.rewriter.set_operands(**apply, &operands);
        apply.refresh_types(self.rewriter);
        wrap_coordinates(self.rewriter, *apply, axes, self.domain);
        self.periodic.insert(**apply, axes);
        true
    }

    /// Whether an apply can be extended beyond the domain along `axes`: its values inside the
    /// domain must not change, and the extension must be likely to pay.
    fn can_repeat(&self, apply: Apply<'a>, axes: Axes) -> bool {
        let Some(bounds) = self.inferred.stage(*apply) else {
            return false;
        };
        let spans_domain =
            |bounds: Bounds| (axes.iter()).all(|axis| bounds.range(axis) == (0..self.domain[axis]));
        // A stored temp would outgrow its field, and need a copy.
        let is_only_read = |temp: Value<'a>| {
            let mut users = temp.users().into_iter();
            users.all(is_stage_or_boundary) && Fill::of_temp(temp) == Fill::Full
        };
        let inputs = apply.inputs();
        let reads_fit = apply.references().into_iter().all(|(_, read)| {
            let input = inputs[read.grid.position()];
            let stays = |offset: Point| axes.iter().all(|axis| offset[axis] == 0);
            // A wrap needs its input in memory, which a pin may forbid.
            let may_store = |producer: Op| {
                !producer.schedule().is_pinned() || producer.schedule().has_own_kernel()
            };
            let can_wrap =
                || input.grid().data.is_empty() && input.producer().is_some_and(may_store);
            (read.offset())
                .is_some_and(|offset| self.repeats(input, axes) || stays(offset) && can_wrap())
        });
        // Tests of wrapped coordinates would hide an edge from `stencil-split-index-sets`.
        spans_domain(bounds)
            && apply.results().into_iter().all(is_only_read)
            && reads_fit
            && !tests_position(apply, axes)
            && !is_serial(apply)
    }

    /// A periodic boundary of `temp` along `axes`, reusing an existing one if possible.
    fn wrap(&self, temp: Value<'a>, axes: Axes) -> Value<'a> {
        let producer = temp.producer().expect("`can_repeat` has checked that");
        let (rewriter, at) = (self.rewriter, self.rewriter.after(producer));
        let is_wrap = |user: &Op<'a>| {
            user.block() == producer.block()
                && Boundary::of(*user).and_then(|wrap| wrap.wrapped_axes(self.domain)) == Some(axes)
                && is_replaceable(user.result(0))
        };
        if let Some(wrap) = temp.users().into_iter().find(is_wrap) {
            rewriter.move_to(wrap, at);
            return wrap.result(0);
        }
        let wrap = at.boundary(temp, BoundaryConditions::periodic(axes, self.domain));
        let stem = producer.schedule().get(NAME);
        let stem = stem.map(str::to_owned).or(producer.location().name());
        let name = format!("{}.wrapped", stem.as_deref().unwrap_or("input"));
        wrap.schedule().set(rewriter, NAME, name.as_str());
        wrap.result(0)
    }
}

/// The subset of `axes` that a value's grid has; empty for a scalar.
fn wrapped_axes(value: Value, axes: Axes) -> Axes {
    let own = value.ty().as_grid().map(|grid| grid.axes);
    let has = |&axis: &usize| own.is_some_and(|own| own.contains(axis));
    axes.iter().filter(has).collect()
}

/// Whether an apply has a loop, or an expensive operation in a branch. Inlined copies of these
/// cannot overlap in time, so fusion would not pay for the extra points beyond the domain.
fn is_serial(apply: Apply) -> bool {
    let mut ops = apply.descendants().into_iter();
    ops.any(|op| {
        Work::of_op(op).loops > 0.0 || Work::of_op(op).fences > 0.0 && op.block() != apply.body()
    })
}

/// Whether an apply has a guard that depends on a coordinate along one of `axes`.
fn tests_position(apply: Apply, axes: Axes) -> bool {
    let mut guards = Guards::default();
    let mut tests = apply.descendants();
    tests.retain(|op| op.is(scf::IF) || op.is(arith::SELECT));
    tests.into_iter().any(|op| {
        let split = guards.split(op.operand(0));
        let mut boxes = split.holds.boxes().chain(split.fails.boxes());
        let everywhere = |axis| Bounds::EVERYWHERE.range(axis);
        boxes.any(|part| axes.iter().any(|axis| part.range(axis) != everywhere(axis)))
    })
}
