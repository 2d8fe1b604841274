//! Whether strided arrays share memory.
//!
//! Two do if a sum of multiples of their strides makes up the distance between them. That is a
//! bounded knapsack, but with the strides of real arrays each step leaves only a few choices.

use std::{cmp::Reverse, ops::Range};

use super::MAX_RANK;

/// The choices that one search may try, after which the arrays count as overlapping.
const MAX_TRIES: u32 = 100_000;

/// The bytes `first + Σ x · stride` of an array, with each `x` from 0 to its `last`.
pub struct Lattice {
    first: i64,
    /// Its highest address.
    end: i64,
    /// One for each dimension, and one for the bytes of an element. The rest are empty.
    steps: [Step; MAX_RANK + 1],
}

#[derive(Clone, Copy, Default)]
struct Step {
    stride: i64,
    last: i64,
}

impl Lattice {
    /// An array of elements of `bytes`, unless its addresses would wrap around.
    pub fn new(corner: usize, bytes: usize, sizes: &[i64], strides: &[i64]) -> Option<Self> {
        let (mut first, bytes) = (corner as i64, bytes as i64);
        let (mut end, mut steps) = (first.checked_add(bytes - 1)?, [Step::default(); _]);
        steps[MAX_RANK] = Step {
            stride: 1,
            last: bytes - 1,
        };
        for (step, (size, stride)) in steps.iter_mut().zip(sizes.iter().zip(strides)) {
            let (stride, last) = (stride.checked_mul(bytes)?, size - 1);
            let reach = stride.checked_mul(last)?;
            (first, end) = (
                first.checked_add(reach.min(0))?,
                end.checked_add(reach.max(0))?,
            );
            let stride = stride.checked_abs()?;
            *step = Step { stride, last };
        }
        (first >= 0 && end < i64::MAX / 4).then_some(Self { first, end, steps })
    }

    /// The addresses from its lowest to its highest.
    pub fn range(&self) -> Range<usize> {
        self.first as usize..self.end as usize + 1
    }

    /// Whether each dimension steps over all of the faster ones, so that no two elements meet.
    pub fn is_nested(&self) -> bool {
        let (mut steps, mut reach) = (self.steps, 0);
        steps.sort_unstable_by_key(|step| step.stride);
        steps.iter().filter(|step| step.last > 0).all(|step| {
            let is_clear = step.stride > reach;
            reach += step.stride * step.last;
            is_clear
        })
    }

    /// Whether the two have a byte in common, or it is too hard to tell.
    #[inline]
    pub fn may_meet(&self, other: &Self) -> bool {
        self.first <= other.end && other.first <= self.end && self.search(other)
    }

    /// Goes up from the first byte of one, and down from the last of the other.
    fn search(&self, other: &Self) -> bool {
        let (mut steps, mut count) = ([Step::default(); 2 * (MAX_RANK + 1)], 0);
        let all = self.steps.iter().chain(&other.steps);
        for step in all.filter(|step| step.stride > 0 && step.last > 0) {
            match steps[..count].iter_mut().find(|s| s.stride == step.stride) {
                Some(same) => same.last += step.last,
                None => (steps[count], count) = (*step, count + 1),
            }
        }
        steps[..count].sort_unstable_by_key(|step| Reverse(step.stride));
        let mut tries = MAX_TRIES;
        may_sum_to(&steps[..count], other.end - self.first, &mut tries)
    }
}

/// Whether some multiples of `steps`, the longest first, add up to `distance`.
fn may_sum_to(steps: &[Step], distance: i64, tries: &mut u32) -> bool {
    let Some((step, rest)) = steps.split_first() else {
        return distance == 0;
    };
    let reach: i64 = rest.iter().map(|step| step.stride * step.last).sum();
    let least = ((distance - reach).max(0) as u64).div_ceil(step.stride as u64) as i64;
    (least..=step.last.min(distance / step.stride)).any(|count| {
        *tries = tries.saturating_sub(1);
        *tries == 0 || may_sum_to(rest, distance - count * step.stride, tries)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use itertools::Itertools;
    use rand::{Rng, SeedableRng};
    use rand_pcg::Pcg64Mcg;

    use super::*;

    /// A small array, and each of its bytes as often as it holds it.
    fn draw(random: &mut Pcg64Mcg) -> (Lattice, Vec<i64>) {
        let bytes = [1, 4, 8][random.random_range(0..3)];
        let corner = 10_000 + random.random_range(0..40) * bytes;
        let sizes = [(); 3].map(|()| random.random_range(1..4));
        let strides = [(); 3].map(|()| random.random_range(-12..=12));
        let along = |n: usize| (0..sizes[n]).map(move |index| index * strides[n] * bytes);
        let all = itertools::iproduct!(along(0), along(1), along(2), 0..bytes);
        let lattice = Lattice::new(corner as usize, bytes as usize, &sizes, &strides).unwrap();
        (
            lattice,
            all.map(|(i, j, k, b)| corner + i + j + k + b).collect(),
        )
    }

    #[test]
    fn the_search_agrees_with_listing_every_byte() {
        let (mut random, mut meetings) = (Pcg64Mcg::seed_from_u64(1), 0);
        for _ in 0..3000 {
            let [(a, of_a), (b, of_b)] = [(); 2].map(|()| draw(&mut random));
            assert!(!a.is_nested() || of_a.iter().all_unique());
            let of_a: HashSet<_> = of_a.into_iter().collect();
            assert_eq!(a.may_meet(&b), of_b.iter().any(|byte| of_a.contains(byte)));
            meetings += u32::from(a.may_meet(&b));
        }
        assert!((500..2500).contains(&meetings), "{meetings}");
    }

    #[test]
    fn large_interleaved_arrays_are_told_apart() {
        let tracer = |number: usize| {
            let strides = [5 * 80 * 2000, 5 * 80, 5];
            Lattice::new(4096 + 8 * number, 8, &[2000, 2000, 80], &strides).unwrap()
        };
        assert!(tracer(0).is_nested() && !tracer(0).may_meet(&tracer(4)));
        assert!(tracer(0).may_meet(&tracer(5)));
    }
}
