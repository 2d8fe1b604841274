//! The reduction of an angle to whole quarter turns and a rest of at most π/4.

use std::array;
use std::f64::consts::FRAC_2_PI;

use super::Machine;
use super::coefficients::{HALF_PI, HALF_PI_PARTS, TWO_OVER_PI_WORDS};
use super::real::{EXPONENT_BIAS, FRACTION_BITS, FRACTION_MASK, two_to};
use super::value::{Integer, Real};
use super::wide::Wide;

/// Below this, the count of quarter turns times a leading part of π/2 is exact.
const HUGE: f64 = two_to(20);

/// Two products of limbs and a carry fit in an integer.
const LIMB_BITS: i64 = 30;
const LIMB_MASK: i64 = (1 << LIMB_BITS) - 1;
const WORD_BITS: i64 = 2 * LIMB_BITS;
/// No float is within 2^-62 of a multiple of π/2, so 180 bits of 2/π leave over 60 in the rest.
const LIMBS: usize = 6;

/// `(rest, count)` with angle = count π/2 + rest, up to whole turns, for an angle not below zero.
pub fn reduce<M: Machine>(angle: Real<M>) -> (Wide<M>, Real<M>) {
    let huge = angle.ge(HUGE);
    let [high, low, count] = huge.branch(|| reduce_huge(angle), || reduce_moderate(angle));
    (Wide::new(high, low), count)
}

/// Cody and Waite's method. Only the last product rounds.
fn reduce_moderate<M: Machine>(angle: Real<M>) -> [Real<M>; 3] {
    let [first, second, third, fourth] = HALF_PI_PARTS;
    let count = (angle * FRAC_2_PI).round();
    // Where the terms are out of order, their sum is exact.
    let rest = Wide::ordered_sum(angle - count * first - count * second, count * -third);
    [rest.high, rest.low - count * fourth, count]
}

/// Payne and Hanek's method: the product with 2/π in fixed point, modulo 4.
fn reduce_huge<M: Machine>(angle: Real<M>) -> [Real<M>; 3] {
    // The clamp keeps shift counts in range on a machine that runs both sides of the branch.
    let bits = angle.ge(HUGE).select(angle, HUGE).bits();
    let significand = (bits & FRACTION_MASK) + (1 << FRACTION_BITS);
    let exponent = (bits >> FRACTION_BITS) - (EXPONENT_BIAS + FRACTION_BITS);
    let window = window_of_two_over_pi(exponent.real());

    let (lower, upper) = (significand & LIMB_MASK, significand >> LIMB_BITS);
    let mut columns = window.map(|limb| lower * limb);
    for i in (0..LIMBS - 1).rev() {
        columns[i] = columns[i] + upper * window[i + 1] + (columns[i + 1] >> LIMB_BITS);
    }
    let limbs: [_; LIMBS] = array::from_fn(|i| {
        (columns[i] & LIMB_MASK).real() * two_to(2 - LIMB_BITS * (i as i64 + 1))
    });

    let count = limbs[0].round();
    let leading = Wide::ordered_sum(limbs[0] - count, limbs[1]);
    let fraction = limbs[2..].iter().fold(leading, |sum, &limb| {
        Wide::ordered_sum(sum.high, limb).plus_small(sum.low)
    });
    let rest = fraction * Wide::constant(angle, HALF_PI);
    let high = angle.lt(f64::INFINITY).select(rest.high, f64::NAN);
    [high, rest.low, count]
}

/// The limbs of 2^exponent 2/π modulo 4, most significant first.
fn window_of_two_over_pi<M: Machine>(exponent: Real<M>) -> [Integer<M>; LIMBS] {
    const SPAN: usize = LIMBS / 2 + 1;
    let word = |index: usize| exponent.constant(f64::from_bits(TWO_OVER_PI_WORDS[index]));

    // The table starts with a word of zeros, and the window two bits above the point.
    let offset = exponent + (WORD_BITS - 2) as f64;
    let mut words: [_; SPAN] = array::from_fn(word);
    let mut skipped = exponent.constant(0.0);
    for first in 1..=TWO_OVER_PI_WORDS.len() - SPAN {
        let start = first as f64 * WORD_BITS as f64;
        let reached = offset.ge(start);
        words = array::from_fn(|i| reached.select(word(first + i), words[i]));
        skipped = reached.select(start, skipped);
    }

    let shift = offset - skipped;
    let (left, right) = (shift.integer(), (WORD_BITS as f64 - shift).integer());
    let words = words.map(Real::bits);
    let aligned: [_; SPAN - 1] = array::from_fn(|i| (words[i] << left) + (words[i + 1] >> right));
    array::from_fn(|i| match i % 2 {
        0 => (aligned[i / 2] >> LIMB_BITS) & LIMB_MASK,
        _ => aligned[i / 2] & LIMB_MASK,
    })
}
