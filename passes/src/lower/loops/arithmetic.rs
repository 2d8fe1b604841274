//! Gives defined results to the cases that `arith` leaves undefined, such as division by zero, so
//! that all targets agree.

use halocline_core::element::Scalar;
use halocline_dialects::ir::{
    Builder,
    Comparison::{Eq, Ge, Lt, Ne},
    Op, Rewriter, Value,
    ops::{self, Property, arith},
};

/// Replaces an integer division, a shift or a float-to-integer conversion with a form that is
/// defined for all operands. Other operations are left alone.
pub fn define<'a>(rewriter: &Rewriter<'a>, op: Op<'a>) {
    let scalar = op
        .results()
        .first()
        .and_then(|result| result.ty().as_scalar());
    let Some(scalar) = scalar.filter(|_| op.dialect() == arith::DIALECT) else {
        return;
    };
    let builder = rewriter.before(op);
    let value = match (op.name(), &op.operands()[..]) {
        (_, &[a, b]) if op.has(Property::IntegerDivision) => {
            divide(builder, op.name(), a, b, scalar)
        }
        (arith::SHLI | arith::SHRUI | arith::SHRSI, &[a, count]) => {
            shift(builder, op.name(), a, count, scalar)
        }
        (arith::FPTOSI | arith::FPTOUI, &[x]) => saturate(builder, op.name(), x, scalar),
        _ => return,
    };
    rewriter.replace(op, &[value]);
}

fn lowest(scalar: Scalar) -> i64 {
    i64::MIN >> (64 - scalar.bits())
}

/// An integer division or remainder that gives 0 for a divisor of zero. `MIN / -1` wraps to `MIN`,
/// which is done by dividing by 1 instead.
fn divide<'a>(
    builder: Builder<'a>,
    name: &str,
    a: Value<'a>,
    b: Value<'a>,
    scalar: Scalar,
) -> Value<'a> {
    let number = |value| builder.integer(value, scalar);
    let both = |a, b| builder.compute(arith::ANDI, &[a, b]);
    let by_zero = builder.compare(Eq, b, number(0));
    let mut undefined = by_zero;
    if ops::properties(name).contains(&Property::Signed) {
        let overflows = both(
            builder.compare(Eq, a, number(lowest(scalar))),
            builder.compare(Eq, b, number(-1)),
        );
        undefined = builder.compute(arith::ORI, &[by_zero, overflows]);
    }
    let b = builder.select(undefined, number(1), b);
    let rounded = |signs, adjust| {
        let [quotient, rest] =
            [arith::DIVSI, arith::REMSI].map(|name| builder.compute(name, &[a, b]));
        let sign = builder.compare(signs, builder.compute(arith::XORI, &[rest, b]), number(0));
        let step = builder.select(
            both(builder.compare(Ne, rest, number(0)), sign),
            number(adjust),
            number(0),
        );
        builder.compute(arith::ADDI, &[quotient, step])
    };
    let exact = match name {
        arith::FLOORDIVSI => rounded(Lt, -1),
        arith::CEILDIVSI => rounded(Ge, 1),
        _ => builder.compute(name, &[a, b]),
    };
    builder.select(by_zero, number(0), exact)
}

/// A shift that is defined for any count: one of the bit width or more shifts every bit out.
fn shift<'a>(
    builder: Builder<'a>,
    name: &str,
    a: Value<'a>,
    count: Value<'a>,
    scalar: Scalar,
) -> Value<'a> {
    let most = builder.integer(i64::from(scalar.bits()) - 1, scalar);
    let shifted = builder.compute(name, &[a, builder.compute(arith::MINUI, &[count, most])]);
    match name {
        arith::SHRSI => shifted,
        _ => builder.select(
            builder.unsigned_less(most, count),
            builder.integer(0, scalar),
            shifted,
        ),
    }
}

/// A saturating float-to-integer conversion: values out of range give the nearest integer of the
/// type, and NaN gives 0.
fn saturate<'a>(builder: Builder<'a>, name: &str, x: Value<'a>, scalar: Scalar) -> Value<'a> {
    let float = |value| builder.float(value, x.ty().as_scalar().unwrap_or(Scalar::F64));
    // NVPTX lowers a conversion to `i1` as a test against zero, so compare explicitly.
    match (name, scalar) {
        (arith::FPTOSI, Scalar::Bool) => return builder.compare(Ge, float(-1.0), x),
        (_, Scalar::Bool) => return builder.compare(Ge, x, float(1.0)),
        _ => {}
    }
    let (least, greatest) = if name == arith::FPTOSI {
        (lowest(scalar), !lowest(scalar))
    } else {
        (0, -1)
    };
    let (first, past) = (
        float(least as f64),
        float(least as f64 + (1u128 << scalar.bits()) as f64),
    );
    // An out-of-range conversion is poison, which lets LLVM drop the selects after it. So convert
    // only values that fit.
    let fits = builder.compute(
        arith::ANDI,
        &[builder.compare(Ge, x, first), builder.compare(Lt, x, past)],
    );
    let inside = builder.convert(name, builder.select(fits, x, float(0.0)), scalar);
    let not_above = builder.select(
        builder.compare(Ge, x, past),
        builder.integer(greatest, scalar),
        inside,
    );
    builder.select(
        builder.compare(Lt, x, first),
        builder.integer(least, scalar),
        not_above,
    )
}
