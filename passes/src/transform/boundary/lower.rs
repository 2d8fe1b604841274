//! Turns each boundary into an apply that reads its operand at a computed position.
//!
//! ```text
//! %u = boundary %t periodic   ⇒   %u = apply { %t[i mod ni] }
//! ```
//!
//! The read clamps its indices to the domain, which is all that the rule `nearest` needs.

use halocline_core::{diagnostic::Result, geometry::Bounds};
use halocline_dialects::{
    ir::{Builder, Module, Rewriter, Value, ops::arith},
    stencil::{Boundary, BoundaryConditions, BoundaryRule, Position, Reference},
};

use super::wrap::wrapped;
use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-lower-boundaries",
    "Turns each `stencil.boundary` into an apply that reads at a computed position",
    run,
);

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit(|root, rewriter| {
        for boundary in Boundary::all_in(root) {
            lower(rewriter, boundary);
        }
        Ok(())
    })
}

/// Replaces one boundary by an apply, which takes over its name and its pins.
pub(super) fn lower<'a>(rewriter: &Rewriter<'a>, boundary: Boundary<'a>) {
    let (temp, conditions) = (boundary.temp(), boundary.conditions());
    let (apply, body) = rewriter.before(*boundary).apply(&[boundary.result(0).ty()]);
    for (name, value) in boundary.annotations() {
        rewriter.set_attribute(**apply, &name, value);
    }
    let axes = temp.grid().axes.iter();
    let read = body.reference(&Reference {
        position: Position::Computed {
            indices: axes.map(|axis| index(body, conditions, axis)).collect(),
            reach: conditions.footprint(Bounds::new([0; 3], [1; 3])),
            absolute: conditions.axes(),
        },
        ..Reference::at(apply.bind(rewriter, temp), [0; 3])
    });
    body.stencil_return(&read.results(), [1; 3]);
    rewriter.replace(*boundary, &apply.results());
}

/// The index along one axis at which the operand is read, before it is clamped.
fn index(at: Builder<'_>, conditions: BoundaryConditions, axis: usize) -> Value<'_> {
    if conditions.is_periodic(axis) {
        return wrapped(at, axis, conditions.size);
    }
    let [mirrors_lower, mirrors_upper] =
        conditions.rules[axis].map(|rule| rule == BoundaryRule::ZeroGradient);
    let (mut index, period) = (at.coordinate(axis, [0; 3]), 2 * conditions.size[axis]);
    let reflected = |index, sum| at.compute(arith::SUBI, &[at.index(sum), index]);
    if mirrors_lower {
        index = at.compute(arith::MAXSI, &[index, reflected(index, -1)]);
    }
    // With a mirror at both ends, the pattern repeats with a period of twice the domain's size.
    if mirrors_lower && mirrors_upper {
        index = at.compute(arith::REMUI, &[index, at.index(period)]);
    }
    if mirrors_upper {
        index = at.compute(arith::MINSI, &[index, reflected(index, period - 1)]);
    }
    index
}
