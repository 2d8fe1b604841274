//! `a * b + c` with one rounding: in double-word integers, or in floats where overflow and
//! underflow do not matter.

use halocline_dialects::ir::ops::arith;

use super::{
    Number,
    format::{Format, Parts},
    power_of_two,
    quotient::fma,
};

#[derive(Clone, Copy)]
struct Wide<'a> {
    high: Number<'a>,
    low: Number<'a>,
}

/// The fast path: the device's own multiply-add, and a test that no operand is subnormal and the
/// result is above the subnormal range.
pub fn guess<'a>(x: Number<'a>, y: Number<'a>, z: Number<'a>) -> [Number<'a>; 2] {
    let (format, result) = (Format::of(x), fma(x, y, z));
    let [x, y, z] = [x, y, z].map(|each| {
        let bits = each.bitcast();
        (bits & format.infinity()).differs(0) | (bits << 1).equals(0)
    });
    [
        result,
        x & y & z & result.abs().greater(power_of_two(1 - format.bias)),
    ]
}

/// A fused multiply-add by Boldo and Melquiond's method, which is correct unless a term overflows
/// or underflows. Its code is a quarter as long as that of [`exact`].
pub fn in_range<'a>(x: Number<'a>, y: Number<'a>, z: Number<'a>) -> Number<'a> {
    let format = Format::of(x);
    // Dekker's product. Rounding the bit pattern splits each factor into two halves whose products
    // are exact.
    let dropped = (format.precision + 1) / 2;
    let [(x1, x0), (y1, y0)] = [x, y].map(|whole| {
        let high = ((whole.bitcast() + (1 << (dropped - 1))) & (-1 << dropped)).bitcast();
        (high, whole - high)
    });
    let product = x * y;
    let product_error = x1 * y1 - product + x1 * y0 + x0 * y1 + x0 * y0;
    let (sum, sum_error) = two_sum(product, z);

    // Round the sum of the errors to odd, so that the final rounding cannot see a false tie.
    let (errors, lost) = two_sum(sum_error, product_error);
    let (bits, lost) = (errors.bitcast(), lost.bitcast());
    let truncated = bits - ((bits ^ lost) >> (format.width - 1));
    let odd = (lost << 1).equals(0).select(bits, truncated | 1);
    let result = sum + odd.bitcast();
    // For zeros and infinities, the plain `x * y + z` is already correct.
    let is_usual = result.abs().greater(power_of_two(1 - format.bias));
    is_usual.select(result, sum)
}

/// Knuth's TwoSum: the rounded sum of `a` and `b`, and its exact rounding error.
fn two_sum<'a>(a: Number<'a>, b: Number<'a>) -> (Number<'a>, Number<'a>) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

pub fn exact<'a>(x: Number<'a>, y: Number<'a>, z: Number<'a>) -> Number<'a> {
    let format = Format::of(x);
    let Format {
        width, precision, ..
    } = format;
    let [a, b, c] = [x, y, z].map(|each| format.split(each));
    // Align both terms with their units bit fourth from the top, which leaves room for the sum's
    // carry and sign.
    let [left, right] = [a, b].map(|factor| factor.digits << (width - 1 - precision));
    let (product, sign) = (Wide::product(left, right), a.sign ^ b.sign);
    let exponent = a.exponent + b.exponent - format.bias;
    let has_addend = c.magnitude.differs(0);
    let addend = Wide {
        high: has_addend.select(c.digits << (width - 3 - precision), 0),
        low: sign.like(0),
    };
    let lead = has_addend.select(c.exponent - exponent, 0);
    let addend_leads = lead.greater(0);

    let distance = lead
        .zip(arith::MAXSI, -lead)
        .zip(arith::MINSI, 2 * width - 1);
    let lesser = product
        .or_else(addend_leads, addend)
        .shifted_right_sticky(distance);
    let lesser = lesser.or_else(sign.equals(c.sign), lesser.negated());
    let sum = addend.or_else(addend_leads, product).plus(lesser);
    let sign = addend_leads.select(c.sign, sign) ^ sum.high & (-1 << (width - 1));
    let (sum, zeros) = sum.negated().or_else(sum.high.less(0), sum).normalised();

    let is_more = (sum.high << (precision + 1) | sum.low).differs(0);
    let exponent = addend_leads.select(c.exponent, exponent) + 3 - zeros;
    let bits = format.round(sum.high >> (width - 1 - precision), is_more, exponent);
    let usual = sum.high.differs(0).select(bits | sign, 0).bitcast();

    // If a factor is zero or not finite, the product is exact, so the plain `x * y + z` is correct.
    let is_finite = |parts: Parts<'a>| parts.magnitude.less(format.infinity());
    let is_usual = |parts: Parts<'a>| is_finite(parts) & parts.magnitude.differs(0);
    (is_usual(a) & is_usual(b)).select(is_finite(c).select(usual, z), x * y + z)
}

impl<'a> Wide<'a> {
    fn width(self) -> i64 {
        self.low.scalar().bits().into()
    }

    /// The double-word product of two words whose top bits are clear.
    fn product(a: Number<'a>, b: Number<'a>) -> Self {
        let half = i64::from(a.scalar().bits() / 2);
        let [(a1, a0), (b1, b0)] = [a, b].map(|x| (x >> half, x & ((1 << half) - 1)));
        let middle = a1 * b0 + a0 * b1;
        let [high, low] = [a1 * b1, a0 * b0];
        Self { high, low }.plus(Self {
            high: middle >> half,
            low: middle << half,
        })
    }

    fn plus(self, other: Self) -> Self {
        let low = self.low + other.low;
        let high = self.high + other.high + low.below(other.low).count(low);
        Self { high, low }
    }

    fn negated(self) -> Self {
        let high = -self.high - self.low.differs(0).count(self.low);
        Self {
            high,
            low: -self.low,
        }
    }

    /// Selects `self` if `condition` holds, and `otherwise` if not.
    fn or_else(self, condition: Number<'a>, otherwise: Self) -> Self {
        Self {
            high: condition.select(self.high, otherwise.high),
            low: condition.select(self.low, otherwise.low),
        }
    }

    /// Shifts right by `distance` with a sticky bit: the lowest bit is set if any 1 was shifted
    /// out.
    fn shifted_right_sticky(self, distance: Number<'a>) -> Self {
        let width = self.width();
        let by_a_word = Self {
            high: self.high.like(0),
            low: self.high | self.low.differs(0).count(self.low),
        };
        let Self { high, low } = by_a_word.or_else((distance & width).differs(0), self);
        let bits = distance & (width - 1);
        let spill = |word: Number<'a>| word << 1 << (bits ^ (width - 1));
        Self {
            high: high >> bits,
            low: spill(high) | low >> bits | spill(low).differs(0).count(low),
        }
    }

    /// Shifts left until the top bit is set. Returns the result and the shift count.
    fn normalised(mut self) -> (Self, Number<'a>) {
        let width = self.width();
        let mut zeros = self.low.like(0);
        for step in (0..=width.ilog2()).rev().map(|power| 1 << power) {
            let has_room = (self.high >> (width - step)).equals(0);
            let [high, low] = match step == width {
                true => [self.low, self.low.like(0)],
                false => [
                    self.high << step | self.low >> (width - step),
                    self.low << step,
                ],
            };
            self = Self { high, low }.or_else(has_room, self);
            zeros = has_room.select(zeros + step, zeros);
        }
        (self, zeros)
    }
}
