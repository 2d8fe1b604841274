//! Tests whether strided arrays overlap in memory.
//!
//! Two arrays overlap if some sum of multiples of their strides equals the distance between them.
//! That is a bounded knapsack problem, but the strides of real arrays leave only a few choices at
//! each level of the search.

use std::{cmp::Reverse, ops::Range};

use super::MAX_RANK;

/// The number of candidates that one search may try before it conservatively reports an overlap.
const MAX_TRIES: u32 = 100_000;

/// The set of byte addresses of a strided array: `first + Σ x · stride` over its terms, where each
/// term's `x` runs from 0 to its `last`.
pub struct Lattice {
    first: i64,
    /// The array's highest byte address (inclusive).
    end: i64,
    /// One term for each dimension, and one for the bytes within an element. Unused terms are zero.
    terms: [Term; MAX_RANK + 1],
}

#[derive(Clone, Copy, Default)]
struct Term {
    stride: i64,
    last: i64,
}

impl Lattice {
    /// Describes an array whose first element is at address `corner`. `bytes` is the element size,
    /// and `strides` are in elements. Returns `None` if the addresses would overflow.
    pub fn new(corner: usize, bytes: usize, sizes: &[i64], strides: &[i64]) -> Option<Self> {
        let (mut first, bytes) = (corner as i64, bytes as i64);
        let (mut end, mut terms) = (first.checked_add(bytes - 1)?, [Term::default(); _]);
        terms[MAX_RANK] = Term {
            stride: 1,
            last: bytes - 1,
        };
        for (term, (size, stride)) in terms.iter_mut().zip(sizes.iter().zip(strides)) {
            let (stride, last) = (stride.checked_mul(bytes)?, size - 1);
            let reach = stride.checked_mul(last)?;
            (first, end) = (
                first.checked_add(reach.min(0))?,
                end.checked_add(reach.max(0))?,
            );
            let stride = stride.checked_abs()?;
            *term = Term { stride, last };
        }
        (first >= 0 && end < i64::MAX / 4).then_some(Self { first, end, terms })
    }

    /// The smallest address range that contains the array.
    pub fn range(&self) -> Range<usize> {
        self.first as usize..self.end as usize + 1
    }

    /// Whether each dimension's stride exceeds the span of all the smaller-strided ones, which
    /// guarantees that no two elements overlap.
    pub fn is_nested(&self) -> bool {
        let (mut terms, mut reach) = (self.terms, 0);
        terms.sort_unstable_by_key(|term| term.stride);
        terms.iter().filter(|term| term.last > 0).all(|term| {
            let is_clear = term.stride > reach;
            reach += term.stride * term.last;
            is_clear
        })
    }

    /// Whether the two arrays may share a byte. Also true if the search gives up.
    #[inline]
    pub fn may_meet(&self, other: &Self) -> bool {
        self.first <= other.end && other.first <= self.end && self.search(other)
    }

    /// Searches for a common byte. Its offset up from the lowest address of `self`, plus its offset
    /// down from the highest of `other`, must equal the distance between those two addresses.
    fn search(&self, other: &Self) -> bool {
        let (mut terms, mut count) = ([Term::default(); 2 * (MAX_RANK + 1)], 0);
        let all = self.terms.iter().chain(&other.terms);
        for term in all.filter(|term| term.stride > 0 && term.last > 0) {
            match terms[..count].iter_mut().find(|s| s.stride == term.stride) {
                Some(same) => same.last += term.last,
                None => (terms[count], count) = (*term, count + 1),
            }
        }
        terms[..count].sort_unstable_by_key(|term| Reverse(term.stride));
        let mut tries = MAX_TRIES;
        may_sum_to(&terms[..count], other.end - self.first, &mut tries)
    }
}

/// Whether multiples of the strides of `terms`, which are sorted by descending stride, can add up
/// to `distance`. Also true once `tries` runs out.
fn may_sum_to(terms: &[Term], distance: i64, tries: &mut u32) -> bool {
    let Some((term, rest)) = terms.split_first() else {
        return distance == 0;
    };
    let reach: i64 = rest.iter().map(|term| term.stride * term.last).sum();
    let least = ((distance - reach).max(0) as u64).div_ceil(term.stride as u64) as i64;
    (least..=term.last.min(distance / term.stride)).any(|count| {
        *tries = tries.saturating_sub(1);
        *tries == 0 || may_sum_to(rest, distance - count * term.stride, tries)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use itertools::Itertools;
    use rand::{Rng, SeedableRng};
    use rand_pcg::Pcg64Mcg;

    use super::*;

    /// A small random array, and the address of each byte of each of its elements.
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
