//! Size limits for generated programs.

use std::ops::RangeInclusive;

/// The range from which each size of a random program is drawn. They are small, because small
/// programs find as many bugs as large ones, and run faster.
pub struct Limits {
    /// Domain sizes along one axis: 1, primes, multiples of tile sizes, and one more than a warp or
    /// thread block.
    pub extents: &'static [i64],
    pub points: RangeInclusive<i64>,
    pub element_types: RangeInclusive<usize>,
    pub ops: RangeInclusive<usize>,
    pub ops_in_loop: RangeInclusive<usize>,
    pub loop_nesting: usize,
    pub time_steps: RangeInclusive<i64>,
    pub carried_fields: RangeInclusive<usize>,
    pub data_dimensions: RangeInclusive<usize>,
    pub data_size: RangeInclusive<i64>,
    pub inputs: RangeInclusive<usize>,
    pub outputs: RangeInclusive<usize>,
    /// The number of stages in a chain of edge updates or of periodic stencils.
    pub updates: RangeInclusive<usize>,
    /// The number of stages that follow the first sweep of a column chain.
    pub chained_stages: RangeInclusive<usize>,
    pub runs: RangeInclusive<usize>,
    pub phases: RangeInclusive<usize>,
    pub statements: RangeInclusive<usize>,
    pub expression_depth: RangeInclusive<usize>,
    /// The number of shifted copies of a repeated expression, and of taps along each side of a
    /// filter.
    pub copies: RangeInclusive<usize>,
    pub offset: RangeInclusive<i64>,
    /// The distance from the domain's edge to the end of a range, inwards. A negative distance puts
    /// the end in the halo.
    pub inset: RangeInclusive<i64>,
    pub passes: RangeInclusive<usize>,
    /// The maximum number of points in an unrolled tile, over all unrolling passes of a pipeline.
    pub lanes: i64,
}

pub const LIMITS: Limits = Limits {
    extents: &[
        1, 1, 2, 3, 4, 5, 5, 6, 7, 7, 8, 9, 11, 13, 16, 17, 33, 65, 129,
    ],
    points: 1..=2500,
    element_types: 1..=3,
    ops: 1..=6,
    ops_in_loop: 1..=3,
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
