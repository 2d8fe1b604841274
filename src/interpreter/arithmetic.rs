//! What each operation of `arith` and `math` computes.

use std::cmp::Ordering;

use halocline_core::element::Scalar;
use halocline_dialects::{
    ir::{
        Attribute, Op,
        ops::{arith, math},
    },
    stencil::Routine,
};

use super::lanes::{Lane, Lanes, Mask, RUN, active};

/// A closure that evaluates one operation in all lanes, from lower-numbered registers into the
/// output register. Lanes outside the mask may be left holding any value.
pub type LaneFn = Box<dyn Fn(&[Lanes], &mut Lanes, Mask) + Sync>;

/// Builds a [`LaneFn`] that evaluates `$body` in every lane, with the n-th `$name` read from
/// register `$at[n]`. Returns `None` from the caller if the number of operands is wrong.
macro_rules! lane_fn {
    ($at:expr, |$($name:ident: $ty:ty),+| $body:expr) => {{
        let &[$($name),+] = $at else { return None };
        Box::new(move |registers: &[Lanes], out: &mut Lanes, _| {
            $(let $name = &registers[$name];)+
            for lane in 0..RUN {
                $(let $name = <$ty>::from_lane($name[lane]);)+
                out[lane] = $body.into_lane();
            }
        }) as LaneFn
    }};
}

/// Encodes a constant attribute as a 64-bit lane value.
pub fn constant(value: Attribute) -> Option<u64> {
    Some(match value.ty().as_scalar()? {
        Scalar::F64 => value.as_float()?.into_lane(),
        Scalar::F32 => (value.as_float()? as f32).into_lane(),
        integer => Width(integer.bits()).wrap(value.as_integer()?).into_lane(),
    })
}

/// Returns the closure that evaluates `op` on operands in the registers `at`, or `None` if the
/// operation is not supported.
pub fn lane_fn(op: Op, at: &[usize]) -> Option<LaneFn> {
    let from = op.operands().first()?.ty().as_scalar()?;
    let to = op.results().first()?.ty().as_scalar()?;
    if let Some(routine) = Routine::of(op) {
        return Some(routine_lane_fn(routine, from, at));
    }
    let name = op.name();
    let predicate = op.integer("predicate").unwrap_or(0);
    match from {
        _ if name == arith::BITCAST => integer(arith::TRUNCI, predicate, from, to, at),
        Scalar::F32 => single(name, predicate, to, at),
        Scalar::F64 => double(name, predicate, to, at),
        _ => integer(name, predicate, from, to, at),
    }
}

pub fn select(at: &[usize]) -> Option<LaneFn> {
    Some(lane_fn!(at, |c: bool, a: i64, b: i64| if c {
        a
    } else {
        b
    }))
}

fn routine_lane_fn(routine: Routine, float: Scalar, at: &[usize]) -> LaneFn {
    let (function, at) = (routine.function(), at.to_vec());
    match float {
        Scalar::F32 => in_active_lanes(at, move |x| function.evaluate_single(x)),
        _ => in_active_lanes(at, move |x| function.evaluate_double(x)),
    }
}

fn in_active_lanes<F: Lane + Copy + Default>(
    at: Vec<usize>,
    compute: impl Fn(&[F]) -> F + Sync + 'static,
) -> LaneFn {
    Box::new(move |registers, out, mask| {
        let mut arguments = vec![F::default(); at.len()];
        for lane in active(mask) {
            for (argument, &register) in arguments.iter_mut().zip(&at) {
                *argument = F::from_lane(registers[register][lane]);
            }
            out[lane] = compute(&arguments).into_lane();
        }
    })
}

/// The result of a `cmpf` predicate in each of four cases: less, equal, greater, unordered (NaN).
fn float_outcomes(predicate: i64) -> [bool; 4] {
    // MLIR numbers the predicates: 0 false; 1-7 oeq ogt oge olt ole one ord; 8-13 ueq ugt uge ult
    // ule une; 14 uno; 15 true. In 1-7, bit 0 means equal, bit 1 greater and bit 2 less.
    let ordered = match predicate {
        14 => 0,
        15 => 7,
        8..=13 => predicate - 7,
        _ => predicate,
    };
    let [less, equal, greater] = [4, 1, 2].map(|bit| ordered & bit != 0);
    [less, equal, greater, predicate >= 8]
}

macro_rules! floats {
    ($function:ident, $float:ty) => {
        fn $function(name: &str, predicate: i64, to: Scalar, at: &[usize]) -> Option<LaneFn> {
            type F = $float;
            let [less, equal, greater, unordered] = float_outcomes(predicate);
            let to = Width(to.bits());
            // `total_cmp` orders -0 below +0, which `<` does not.
            let lesser = |a: F, b: F| if a.total_cmp(&b).is_le() { a } else { b };
            let larger = |a: F, b: F| if a.total_cmp(&b).is_ge() { a } else { b };
            let nan_wins = |a: F, b: F, x: F| if a.is_nan() || b.is_nan() { F::NAN } else { x };
            let nan_loses = |a: F, b: F, x: F| match (a.is_nan(), b.is_nan()) {
                (true, _) => b,
                (_, true) => a,
                _ => x,
            };
            Some(match name {
                arith::ADDF => lane_fn!(at, |a: F, b: F| a + b),
                arith::SUBF => lane_fn!(at, |a: F, b: F| a - b),
                arith::MULF => lane_fn!(at, |a: F, b: F| a * b),
                arith::DIVF => lane_fn!(at, |a: F, b: F| a / b),
                arith::NEGF => lane_fn!(at, |a: F| -a),
                arith::MINIMUMF => lane_fn!(at, |a: F, b: F| nan_wins(a, b, lesser(a, b))),
                arith::MAXIMUMF => lane_fn!(at, |a: F, b: F| nan_wins(a, b, larger(a, b))),
                arith::MINNUMF => lane_fn!(at, |a: F, b: F| nan_loses(a, b, lesser(a, b))),
                arith::MAXNUMF => lane_fn!(at, |a: F, b: F| nan_loses(a, b, larger(a, b))),
                arith::CMPF => lane_fn!(at, |a: F, b: F| (a < b) & less
                    | (a == b) & equal
                    | (a > b) & greater
                    | (a.is_nan() | b.is_nan()) & unordered),
                math::ABSF => lane_fn!(at, |a: F| a.abs()),
                math::SQRT => lane_fn!(at, |a: F| a.sqrt()),
                math::FLOOR => lane_fn!(at, |a: F| a.floor()),
                math::CEIL => lane_fn!(at, |a: F| a.ceil()),
                math::TRUNC => lane_fn!(at, |a: F| a.trunc()),
                math::ROUND => lane_fn!(at, |a: F| a.round()),
                math::ROUNDEVEN => lane_fn!(at, |a: F| a.round_ties_even()),
                math::COPYSIGN => lane_fn!(at, |a: F, b: F| a.copysign(b)),
                math::FMA => lane_fn!(at, |a: F, b: F, c: F| a.mul_add(b, c)),
                math::ISNAN => lane_fn!(at, |a: F| a.is_nan()),
                math::ISINF => lane_fn!(at, |a: F| a.is_infinite()),
                math::ISFINITE => lane_fn!(at, |a: F| a.is_finite()),
                arith::EXTF => lane_fn!(at, |a: F| a as f64),
                arith::TRUNCF => lane_fn!(at, |a: F| a as f32),
                arith::FPTOSI => lane_fn!(at, |a: F| (a as i64).clamp(!to.max(), to.max())),
                arith::FPTOUI => {
                    lane_fn!(at, |a: F| to.wrap((a as u64).min(to.unsigned(-1)) as i64))
                }
                _ => return None,
            })
        }
    };
}

floats!(single, f32);
floats!(double, f64);

/// The width of an integer type, in bits.
#[derive(Clone, Copy)]
struct Width(u32);

impl Width {
    #[inline(always)]
    fn wrap(self, value: i64) -> i64 {
        value << (64 - self.0) >> (64 - self.0)
    }

    #[inline(always)]
    fn unsigned(self, value: i64) -> u64 {
        value as u64 & u64::MAX >> (64 - self.0)
    }

    fn max(self) -> i64 {
        i64::MAX >> (64 - self.0)
    }
}

/// Returns the closure for the integer operation `name`, such as `arith.addi`, with operands of type
/// `from` and a result of type `to`. Only `arith.cmpi` uses `predicate`.
pub fn integer(
    name: &str,
    predicate: i64,
    from: Scalar,
    to: Scalar,
    at: &[usize],
) -> Option<LaneFn> {
    let (width, result) = (Width(from.bits()), Width(to.bits()));
    let unsigned = move |value| width.unsigned(value);
    // Defines a binary operation whose result wraps around at the width of the result type.
    macro_rules! binary {
        (|$a:ident, $b:ident| $body:expr) => {
            lane_fn!(at, |$a: i64, $b: i64| result.wrap($body))
        };
    }
    macro_rules! division {
        (|$a:ident, $b:ident| $body:expr) => {
            binary!(|$a, $b| if $b == 0 { 0 } else { $body })
        };
    }
    let count = move |b: i64| unsigned(b).min(64) as u32;
    let is_inexact = |a: i64, b: i64| a.wrapping_rem(b) != 0;
    Some(match (name, to) {
        (arith::ADDI, _) => binary!(|a, b| a.wrapping_add(b)),
        (arith::SUBI, _) => binary!(|a, b| a.wrapping_sub(b)),
        (arith::MULI, _) => binary!(|a, b| a.wrapping_mul(b)),
        (arith::DIVSI, _) => division!(|a, b| a.wrapping_div(b)),
        (arith::REMSI, _) => division!(|a, b| a.wrapping_rem(b)),
        (arith::DIVUI, _) => division!(|a, b| (unsigned(a) / unsigned(b)) as i64),
        (arith::REMUI, _) => division!(|a, b| (unsigned(a) % unsigned(b)) as i64),
        (arith::FLOORDIVSI, _) => {
            division!(|a, b| a.wrapping_div(b) - i64::from(is_inexact(a, b) && a ^ b < 0))
        }
        (arith::CEILDIVSI, _) => {
            division!(|a, b| a.wrapping_div(b) + i64::from(is_inexact(a, b) && a ^ b >= 0))
        }
        (arith::ANDI, _) => binary!(|a, b| a & b),
        (arith::ORI, _) => binary!(|a, b| a | b),
        (arith::XORI, _) => binary!(|a, b| a ^ b),
        (arith::SHLI, _) => binary!(|a, b| a.unbounded_shl(count(b))),
        (arith::SHRSI, _) => binary!(|a, b| a.unbounded_shr(count(b))),
        (arith::SHRUI, _) => binary!(|a, b| unsigned(a).unbounded_shr(count(b)) as i64),
        (arith::MINSI, _) => binary!(|a, b| a.min(b)),
        (arith::MAXSI, _) => binary!(|a, b| a.max(b)),
        (arith::MINUI, _) => binary!(|a, b| unsigned(a).min(unsigned(b)) as i64),
        (arith::MAXUI, _) => binary!(|a, b| unsigned(a).max(unsigned(b)) as i64),
        (math::ABSI, _) => lane_fn!(at, |a: i64| result.wrap(a.wrapping_abs())),
        (arith::CMPI, _) => {
            // MLIR numbers the predicates: 0-1 eq ne; 2-5 slt sle sgt sge; 6-9 ult ule ugt uge.
            let holds: [fn(Ordering) -> bool; 6] = [
                Ordering::is_eq,
                Ordering::is_ne,
                Ordering::is_lt,
                Ordering::is_le,
                Ordering::is_gt,
                Ordering::is_ge,
            ];
            match predicate as usize {
                n @ ..6 => lane_fn!(at, |a: i64, b: i64| holds[n](a.cmp(&b))),
                n => lane_fn!(at, |a: i64, b: i64| holds[n - 4](
                    unsigned(a).cmp(&unsigned(b))
                )),
            }
        }
        (arith::EXTSI | arith::TRUNCI | arith::INDEX_CAST, _) => {
            lane_fn!(at, |a: i64| result.wrap(a))
        }
        (arith::EXTUI | arith::INDEX_CASTUI, _) => {
            lane_fn!(at, |a: i64| result.wrap(unsigned(a) as i64))
        }
        (arith::SITOFP, Scalar::F32) => lane_fn!(at, |a: i64| a as f32),
        (arith::SITOFP, _) => lane_fn!(at, |a: i64| a as f64),
        (arith::UITOFP, Scalar::F32) => lane_fn!(at, |a: i64| unsigned(a) as f32),
        (arith::UITOFP, _) => lane_fn!(at, |a: i64| unsigned(a) as f64),
        _ => return None,
    })
}
