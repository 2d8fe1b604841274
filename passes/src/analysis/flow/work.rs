//! Operation counts and issue costs for the cost model, and the block frequencies that weight them.

use std::{
    collections::HashMap,
    iter::Sum,
    ops::{Add, Mul},
};

use halocline_core::{
    element::Scalar,
    geometry::{Bounds, Region},
};
use halocline_dialects::{
    ir::{
        Block, Op, Value,
        ops::{Property, arith, math, scf, stencil},
    },
    stencil::{Levels, Reference, Stage, Sweep},
};

use crate::analysis::Guards;

/// The number of iterations assumed for a loop inside a stage.
const ASSUMED_TRIP_COUNT: f64 = 4.0;

const FENCES: [&str; 5] = [arith::DIVF, math::SQRT, stencil::MATH, scf::FOR, scf::WHILE];

/// Operation counts. They are fractional where only some points run an operation, or several points
/// share it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    /// Floating-point additions and subtractions, including those of fused multiply-adds.
    pub additions: f64,
    /// Floating-point multiplications, including those of fused multiply-adds.
    pub multiplications: f64,
    /// Floating-point divisions.
    pub divisions: f64,
    /// All other arithmetic: comparisons, selects, roots, maths routines, integers.
    pub others: f64,
    /// Elements loaded or stored.
    pub accesses: f64,
    /// The time to issue all the operations, in units of one `f32` addition.
    pub issue_cost: f64,
    /// The number of `f64` instructions. Each counts twice in the issue cost.
    pub doubles: f64,
    /// The number of operations whose machine code contains a branch: divisions, square roots,
    /// maths routines and loops. A GPU's assembler moves no instruction across such a fence.
    pub fences: f64,
    /// The number of fences at which a thread stalls. Divisions outside branches do not count,
    /// because they are issued in groups and overlap.
    pub stalls: f64,
    /// The static code size in operations, regardless of how often they run.
    pub code: f64,
    /// The static number of loops.
    pub loops: f64,
}

impl Work {
    /// One load or store.
    pub const ACCESS: Self = Self {
        additions: 0.0,
        multiplications: 0.0,
        divisions: 0.0,
        others: 0.0,
        accesses: 1.0,
        issue_cost: 1.0,
        doubles: 0.0,
        fences: 0.0,
        stalls: 0.0,
        code: 1.0,
        loops: 0.0,
    };

    /// One register move or warp shuffle of a 32-bit word.
    pub const MOVE: Self = Self {
        accesses: 0.0,
        ..Self::ACCESS
    };

    /// The work of one operation, excluding the operations in its regions.
    pub fn of_op(op: Op) -> Self {
        let fences = f64::from(FENCES.contains(&op.name()));
        let is_grouped = op.is(arith::DIVF) && !op.block().parent().is(scf::IF);
        let mut work = Self {
            code: 1.0,
            fences,
            stalls: fences * f64::from(!is_grouped),
            loops: f64::from(op.has(Property::SerialLoop)),
            ..Self::default()
        };
        let is_wide = |value: Value| value.ty().as_scalar() == Some(Scalar::F64);
        let width = 1.0 + f64::from(op.operands().into_iter().any(is_wide));
        let (count, issue_cost) = match op.name() {
            arith::CONSTANT
            | stencil::INDEX
            | arith::INDEX_CAST
            | stencil::STORE_RESULT
            | stencil::RETURN
            | stencil::LEVELS
            | scf::YIELD
            | scf::CONDITION
            | scf::IF => {
                return work;
            }
            _ if Reference::of(op).is_some() => return Self::ACCESS,
            arith::ADDF | arith::SUBF => (&mut work.additions, width),
            arith::MULF => (&mut work.multiplications, width),
            math::FMA => {
                work.additions = 1.0;
                (&mut work.multiplications, width)
            }
            arith::DIVF => (&mut work.divisions, 11.0 * width),
            math::SQRT => (&mut work.others, 12.0 * width),
            arith::NEGF | math::ABSF => (&mut work.others, 0.5),
            arith::MINIMUMF | arith::MAXIMUMF => (&mut work.others, 2.0 * width),
            arith::DIVSI | arith::REMSI | arith::FLOORDIVSI => (&mut work.others, 25.0),
            stencil::MATH => {
                work.code = 80.0;
                (&mut work.others, 50.0 * width)
            }
            _ => (&mut work.others, width),
        };
        *count = 1.0;
        let doubles = issue_cost * (width - 1.0) / 2.0;
        Self {
            issue_cost,
            doubles,
            ..work
        }
    }

    /// The average work for each point if only the fraction `share` of the points do this work. The
    /// static counts, `code` and `loops`, are not scaled.
    #[must_use]
    pub fn at_frequency(self, share: f64) -> Self {
        Self {
            code: self.code,
            loops: self.loops,
            ..self * share
        }
    }

    fn combine(self, other: Self, join: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            additions: join(self.additions, other.additions),
            multiplications: join(self.multiplications, other.multiplications),
            divisions: join(self.divisions, other.divisions),
            others: join(self.others, other.others),
            accesses: join(self.accesses, other.accesses),
            issue_cost: join(self.issue_cost, other.issue_cost),
            doubles: join(self.doubles, other.doubles),
            fences: join(self.fences, other.fences),
            stalls: join(self.stalls, other.stalls),
            code: join(self.code, other.code),
            loops: join(self.loops, other.loops),
        }
    }
}

impl Add for Work {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        self.combine(other, |a, b| a + b)
    }
}

impl Mul<f64> for Work {
    type Output = Self;
    fn mul(self, factor: f64) -> Self {
        self.combine(self, |count, _| count * factor)
    }
}

impl Sum for Work {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

/// How often each block of a stage runs, on average for each point of the stage. Both sides of a
/// data-dependent branch count in full, because neighbouring points run in lockstep.
pub struct BlockFrequencies<'a> {
    blocks: HashMap<Block<'a>, f64>,
    guards: Guards<'a>,
}

impl<'a> BlockFrequencies<'a> {
    /// The frequency from which a block is treated as if it always ran.
    pub const MOST: f64 = 0.5;

    /// Computes the block frequencies of a stage that runs on `bounds`.
    pub fn of(stage: Stage<'a>, bounds: Bounds) -> Self {
        let mut frequencies = Self {
            blocks: HashMap::new(),
            guards: Guards::default(),
        };
        let axis = Sweep::of(*stage).map_or(0, Sweep::axis);
        let each = 1.0 / bounds.volume().max(1) as f64;
        frequencies.visit(stage.body(), &bounds.into(), each, axis);
        frequencies
    }

    /// How often `op` runs, on average for each point of the stage.
    pub fn of_op(&self, op: Op<'a>) -> f64 {
        self.of_block(op.block())
    }

    /// How often `block` runs, on average for each point of the stage.
    pub fn of_block(&self, block: Block<'a>) -> f64 {
        self.blocks[&block]
    }

    /// The work of `op` weighted by its frequency, excluding the operations in its regions.
    pub fn work(&self, op: Op<'a>) -> Work {
        Work::of_op(op).at_frequency(self.of_op(op))
    }

    /// The innermost block around `op` that is restricted by position: a branch on the coordinates,
    /// or a `stencil.levels`.
    pub fn confinement(&mut self, op: Op<'a>) -> Option<Block<'a>> {
        let outwards = [op].into_iter().chain(op.ancestors());
        let mut blocks = outwards
            .take_while(|&inner| Stage::of(inner).is_none())
            .map(Op::block);
        blocks.find(|block| self.guards.confines(block.parent()))
    }

    /// The innermost branch around `op` that runs less often than its `scf.if`. Unlike
    /// [`Self::confinement`], this ignores a guard that all points within the bounds pass.
    pub fn narrowing(&self, op: Op<'a>) -> Option<Block<'a>> {
        let outwards = [op].into_iter().chain(op.ancestors());
        let mut blocks = outwards
            .take_while(|&inner| Stage::of(inner).is_none())
            .map(Op::block);
        blocks.find(|&block| {
            block.parent().is(scf::IF) && self.of_block(block) < self.of_op(block.parent())
        })
    }

    fn visit(&mut self, block: Block<'a>, points: &Region, each: f64, sweep_axis: usize) {
        self.blocks.insert(block, points.volume() as f64 * each);
        for op in block.ops().into_iter().filter(|op| op.region_count() > 0) {
            let split = op.is(scf::IF).then(|| self.guards.split(op.operand(0)));
            for (side, inner) in op.blocks().into_iter().enumerate() {
                let (reached, trip_count) = match (&split, Levels::of(op)) {
                    (Some(split), _) => {
                        (points.intersection([&split.holds, &split.fails][side]), 1.0)
                    }
                    (_, Some(levels)) => {
                        let columns = |all: Bounds| all.with_range(sweep_axis, levels.range());
                        (points.map(columns), 1.0)
                    }
                    _ => (points.clone(), ASSUMED_TRIP_COUNT),
                };
                self.visit(inner, &reached, each * trip_count, sweep_axis);
            }
        }
    }
}

/// The bytes of one element of a field or a temp.
pub fn element_bytes(grid: Value) -> usize {
    let element = grid.grid().element.as_scalar();
    element.map_or(8, Scalar::bytes)
}
