//! How large programs get.

use std::ops::RangeInclusive;

/// The range from which each size is drawn. Small programs find as much, and sooner.
pub struct Limits {
    /// Points along an axis: one, primes, multiples of a tile, and one past a warp or a block.
    pub extents: &'static [i64],
    pub points: RangeInclusive<i64>,
    pub element_types: RangeInclusive<usize>,
    pub steps: RangeInclusive<usize>,
    pub steps_in_loop: RangeInclusive<usize>,
    pub loop_nesting: usize,
    pub time_steps: RangeInclusive<i64>,
    pub carried_fields: RangeInclusive<usize>,
    pub data_dimensions: RangeInclusive<usize>,
    pub data_size: RangeInclusive<i64>,
    pub inputs: RangeInclusive<usize>,
    pub outputs: RangeInclusive<usize>,
    /// The stages of a run of updates to edges, or of a periodic chain.
    pub updates: RangeInclusive<usize>,
    /// The stages after the first sweep in a chain that stays in its columns.
    pub chained_stages: RangeInclusive<usize>,
    pub runs: RangeInclusive<usize>,
    pub phases: RangeInclusive<usize>,
    pub statements: RangeInclusive<usize>,
    pub expression_depth: RangeInclusive<usize>,
    /// How often an expression is repeated at other offsets, and the taps along a side of a filter.
    pub copies: RangeInclusive<usize>,
    pub offset: RangeInclusive<i64>,
    /// How far inside the domain an edge of a range lies; a negative one is in the halo.
    pub inset: RangeInclusive<i64>,
    pub passes: RangeInclusive<usize>,
    /// Points in a tile, all unrolling taken together.
    pub lanes: i64,
}

pub const LIMITS: Limits = Limits {
    extents: &[
        1, 1, 2, 3, 4, 5, 5, 6, 7, 7, 8, 9, 11, 13, 16, 17, 33, 65, 129,
    ],
    points: 1..=2500,
    element_types: 1..=3,
    steps: 1..=6,
    steps_in_loop: 1..=3,
    loop_nesting: 2,
    time_steps: 0..=4,
    carried_fields: 0..=3,
    data_dimensions: 1..=2,
    data_size: 1..=3,
    inputs: 1..=3,
    outputs: 1..=3,
    updates: 1..=4,
    chained_stages: 0..=4,
    runs: 1..=3,
    phases: 1..=3,
    statements: 1..=3,
    expression_depth: 0..=3,
    copies: 2..=4,
    offset: -2..=2,
    inset: -1..=3,
    passes: 0..=7,
    lanes: 8,
};
