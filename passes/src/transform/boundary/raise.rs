//! Turns the applies that spell out a periodic boundary back into `stencil.boundary`.
//!
//! ```text
//! %u = apply { %t[i mod ni] }   ⇒   %u = boundary %t periodic
//! ```
//!
//! Version 1 of the text format has no `stencil.boundary`, so it uses such applies, and
//! `--emit stencil` prints them. Left as they are, they would prevent fusion, and make every rank
//! fetch the whole field.

use halocline_core::{
    diagnostic::Result,
    geometry::{Axes, Point},
};
use halocline_dialects::{
    ir::{Module, Value, ops::arith},
    stencil::{Apply, BoundaryConditions, Index, Position, Reference, Stage},
};
use itertools::Itertools;

use super::wrap::PERIODS;
use crate::{
    analysis::domain,
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "stencil-raise-boundaries",
    "Turns applies that only wrap around the domain into `stencil.boundary`",
    run,
);

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit_functions(|function, rewriter| {
        let domain = domain(function);
        for apply in Stage::skeleton(*function).into_iter().filter_map(Apply::of) {
            let Some((temp, axes)) = as_wrap(apply, domain) else {
                continue;
            };
            let boundary = rewriter
                .before(**apply)
                .boundary(temp, BoundaryConditions::periodic(axes, domain));
            rewriter.set_type(boundary.result(0), apply.result(0).ty());
            for (name, value) in apply.annotations() {
                rewriter.set_attribute(*boundary, &name, value);
            }
            rewriter.replace(**apply, &boundary.results());
        }
        Ok(())
    })
}

/// If an apply only reads a temp with periodic indices, returns that temp and the periodic axes.
fn as_wrap<'a>(apply: Apply<'a>, domain: Point) -> Option<(Value<'a>, Axes)> {
    let returned = apply.body().yielded().into_iter().exactly_one().ok()?;
    let read = Reference::of(returned.producer()?).filter(|read| read.data.is_empty())?;
    let Position::Computed {
        indices,
        reach,
        absolute,
    } = read.position
    else {
        return None;
    };
    let is_own = |index: Value, axis| {
        Index::defining(index).is_some_and(|own| own.axis() == axis && own.offset() == [0; 3])
    };
    let with = |value: Value<'a>, name, constant| {
        let op = value.producer().filter(|op| op.is(name))?;
        (op.operand(1).constant()?.as_integer()? == constant).then(|| op.operand(0))
    };
    let fits = |(axis, index): (usize, Value<'a>)| {
        let size = domain[axis];
        if !absolute.contains(axis) {
            return is_own(index, axis) && reach.range(axis).contains(&0);
        }
        let index = with(index, arith::REMUI, size)
            .and_then(|positive| with(positive, arith::ADDI, size.checked_mul(PERIODS)?));
        index.is_some_and(|index| is_own(index, axis)) && reach.range(axis) == (0..size)
    };
    let (input, axes) = (apply.inputs()[read.grid.position()], apply.axes());
    let is_alike = !apply.writes_fields() && input.ty().is_temp() && input.grid().axes == axes;
    (is_alike && absolute.rank() > 0 && axes.iter().zip(indices).all(fits))
        .then_some((input, absolute))
}
