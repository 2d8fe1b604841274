//! Range reduction for the trigonometric functions: splits an angle into a multiple of π/2 and a
//! remainder of magnitude at most π/4.

use std::array;
use std::f64::consts::FRAC_2_PI;

use super::coefficients::{
    HALF_PI_PARTS, HALF_PI_PARTS_32, TWO_OVER_PI_WORDS, TWO_OVER_PI_WORDS_32,
};
use super::real::two_to;
use super::value::{Integer, Real};
use super::wide::Wide;
use super::{Machine, Precision};

/// The number of limbs (integer digits) of 2/π in the Payne-Hanek product. No `f64` is within 2^-62
/// of a multiple of π/2, so 180 bits of 2/π leave over 60 correct bits in the remainder. For `f32`
/// all those figures are halved.
const LIMBS: usize = 6;

/// The angle from which Payne-Hanek reduction is needed, at the precision of `beside`. Below it,
/// Cody-Waite reduction with three parts of π/2 is accurate enough.
fn huge<M: Machine>(beside: Real<M>) -> f64 {
    beside.pick(two_to(20), two_to(13))
}

/// The width of a limb in bits, chosen so that two products of limbs plus a carry fit in one of the
/// machine's integers.
fn limb_bits<M: Machine>(beside: Real<M>) -> i64 {
    beside.pick(30, 15)
}

/// π/2 in extended precision, on the machine of `beside`.
pub fn quarter_turn<M: Machine>(beside: Real<M>) -> Wide<M> {
    let [high, low, _] = beside.pick(HALF_PI_PARTS, HALF_PI_PARTS_32);
    Wide::constant(beside, [high, low])
}

/// Reduces a non-negative angle to `(rest, count)`, with angle = count π/2 + rest modulo 2π.
pub fn reduce<M: Machine>(angle: Real<M>) -> (Wide<M>, Real<M>) {
    let moderate = angle.lt(huge(angle));
    let [high, low, count] = moderate.branch(|| reduce_moderate(angle), || reduce_huge(angle));
    (Wide::new(high, low), count)
}

/// Cody-Waite reduction, which subtracts a multiple of π/2 in three parts; only the last product
/// rounds. Returns the remainder's high and low parts, and the number of quarter turns.
fn reduce_moderate<M: Machine>(angle: Real<M>) -> [Real<M>; 3] {
    let [first, second, third] = angle.pick(HALF_PI_PARTS, HALF_PI_PARTS_32);
    let count = angle.nearest_whole(FRAC_2_PI).value;
    let product = Wide::product(count, angle.constant(-second));
    // The first term may be the smaller, but it is a multiple of the second's ulp, which also makes
    // `ordered_sum` exact.
    let rest = Wide::ordered_sum(count.mul_add(-first, angle), product.high);
    [
        rest.high,
        rest.low + count.mul_add(-third, product.low),
        count,
    ]
}

/// Payne-Hanek reduction, which multiplies by 2/π in fixed point, modulo 4. Returns the remainder's
/// high and low parts, and the number of quarter turns.
fn reduce_huge<M: Machine>(angle: Real<M>) -> [Real<M>; 3] {
    let (format, limb_bits) = (angle.precision(), limb_bits(angle));
    let (fraction_bits, limb_mask) = (format.fraction_bits(), (1 << limb_bits) - 1);
    // The clamp keeps shift counts in range on a machine that runs both sides of the branch.
    let bits = angle.ge(huge(angle)).select(angle, huge(angle)).bits();
    let significand = (bits & ((1 << fraction_bits) - 1)) + (1 << fraction_bits);
    let exponent = (bits >> fraction_bits) - (format.exponent_bias() + fraction_bits);
    let window = window_of_two_over_pi(exponent.real());

    let (lower, upper) = (significand & limb_mask, significand >> limb_bits);
    let mut columns = window.map(|limb| lower * limb);
    for i in (0..LIMBS - 1).rev() {
        columns[i] = columns[i] + upper * window[i + 1] + (columns[i + 1] >> limb_bits);
    }
    let limbs: [_; LIMBS] = array::from_fn(|i| {
        (columns[i] & limb_mask).real() * two_to(2 - limb_bits * (i as i64 + 1))
    });

    let count = limbs[0].round();
    let leading = Wide::ordered_sum(limbs[0] - count, limbs[1]);
    let fraction = limbs[2..].iter().fold(leading, |sum, &limb| {
        Wide::ordered_sum(sum.high, limb).plus_small(sum.low)
    });
    let rest = fraction * quarter_turn(angle);
    let high = angle.lt(f64::INFINITY).select(rest.high, f64::NAN);
    [high, rest.low, count]
}

/// The limbs of 2^exponent 2/π modulo 4, most significant first.
fn window_of_two_over_pi<M: Machine>(exponent: Real<M>) -> [Integer<M>; LIMBS] {
    const SPAN: usize = LIMBS / 2 + 1;
    let limb_bits = limb_bits(exponent);
    let (word_bits, limb_mask) = (2 * limb_bits, (1 << limb_bits) - 1);
    let table = exponent.pick(&TWO_OVER_PI_WORDS[..], &TWO_OVER_PI_WORDS_32);
    let word = |index: usize| {
        exponent.constant(match exponent.precision() {
            Precision::Double => f64::from_bits(table[index]),
            Precision::Single => f32::from_bits(table[index] as u32).into(),
        })
    };

    // The bit offset of the window in the table, which starts with a word of zeros. The window
    // starts two bits above the binary point, since the product is needed modulo 4.
    let offset = exponent + (word_bits - 2) as f64;
    let mut words: [_; SPAN] = array::from_fn(word);
    let mut skipped = exponent.constant(0.0);
    for first in 1..=table.len() - SPAN {
        let start = first as f64 * word_bits as f64;
        let reached = offset.ge(start);
        words = array::from_fn(|i| reached.select(word(first + i), words[i]));
        skipped = reached.select(start, skipped);
    }

    let shift = offset - skipped;
    let (left, right) = (shift.integer(), (word_bits as f64 - shift).integer());
    let words = words.map(Real::bits);
    let aligned: [_; SPAN - 1] = array::from_fn(|i| (words[i] << left) + (words[i + 1] >> right));
    array::from_fn(|i| match i % 2 {
        0 => (aligned[i / 2] >> limb_bits) & limb_mask,
        _ => aligned[i / 2] & limb_mask,
    })
}
