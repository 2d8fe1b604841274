//! How each scalar of a loop's body varies across the lanes, and the arithmetic on such values.
//!
//! Only what varies becomes a vector. An index that rises evenly stays a scalar, so that its accesses
//! take a row of elements.

use std::collections::HashMap;

use halocline_core::element::Scalar;
use halocline_dialects::ir::{Block, Builder, Op, Rewriter, Type, Value};
use itertools::Itertools;

use super::ranges::{Ranges, is_address};

/// The integer divisions, which trap on some operands.
const DIVISIONS: [&str; 7] = [
    "arith.divsi",
    "arith.divui",
    "arith.remsi",
    "arith.remui",
    "arith.floordivsi",
    "arith.ceildivsi",
    "arith.ceildivui",
];

/// The values of one scalar in all lanes.
#[derive(Clone, Copy)]
pub enum Shape<'a> {
    /// One scalar for all.
    Uniform(Value<'a>),
    /// Lane `n` has `first + n * stride`.
    Linear { first: Value<'a>, stride: i64 },
    /// An index that rises by at most 1 from lane to lane, as a clamped or wrapped coordinate does.
    /// The scalars of the first and the last lane tell whether it rises by 1 throughout.
    Piecewise([Value<'a>; 2]),
    /// A vector.
    Varying(Value<'a>),
}

/// The lanes that run some code. At least one does.
#[derive(Clone, Copy)]
pub struct Mask<'a> {
    pub active: Value<'a>,
    /// Whether all do, if that is the usual case.
    pub is_full: Option<Value<'a>>,
}

/// Writes the vector form of a loop's body.
pub struct Vectorizer<'r, 'a> {
    pub rewriter: &'r Rewriter<'a>,
    /// The loop that is being written.
    scope: Op<'a>,
    pub width: i64,
    /// By scalar of the old body. What is defined outside that is uniform.
    lanes: HashMap<Value<'a>, Shape<'a>>,
    /// The vector of each uniform or linear value that has needed one.
    expanded: HashMap<(Value<'a>, i64), Value<'a>>,
    ranges: Ranges<'a>,
    /// For each access, the indices that may lie outside its buffer where it does not run.
    pub unproven: HashMap<Op<'a>, Vec<Value<'a>>>,
}

impl<'r, 'a> Vectorizer<'r, 'a> {
    pub fn new(
        rewriter: &'r Rewriter<'a>,
        scope: Op<'a>,
        width: i64,
        ranges: Ranges<'a>,
        unproven: HashMap<Op<'a>, Vec<Value<'a>>>,
    ) -> Self {
        Self {
            rewriter,
            scope,
            width,
            lanes: HashMap::new(),
            expanded: HashMap::new(),
            ranges,
            unproven,
        }
    }

    pub fn define(&mut self, scalar: Value<'a>, lanes: Shape<'a>) {
        self.lanes.insert(scalar, lanes);
    }

    /// Gives each scalar its vector.
    pub fn define_all(&mut self, scalars: &[Value<'a>], vectors: &[Value<'a>]) {
        let vectors = vectors.iter().copied().map(Shape::Varying);
        self.lanes.extend(scalars.iter().copied().zip(vectors));
    }

    pub fn get(&self, scalar: Value<'a>) -> Shape<'a> {
        self.lanes
            .get(&scalar)
            .copied()
            .unwrap_or(Shape::Uniform(scalar))
    }

    /// The scalars that stand for `values`, if all of those are uniform.
    pub fn uniform(&self, values: &[Value<'a>]) -> Option<Vec<Value<'a>>> {
        let scalar = |&value| match self.get(value) {
            Shape::Uniform(scalar) => Some(scalar),
            _ => None,
        };
        values.iter().map(scalar).collect()
    }

    /// The type of the vector of a scalar.
    pub fn vector_type(&self, scalar: Value<'a>) -> Type<'a> {
        let (ty, lanes) = (scalar.ty(), self.width as usize);
        ty.context()
            .vector(lanes, ty.as_scalar().expect("the loop computes scalars"))
    }

    /// The vector of a scalar, for use at `at`.
    pub fn vector(&mut self, at: Builder<'a>, scalar: Value<'a>) -> Value<'a> {
        match self.get(scalar) {
            Shape::Varying(vector) => vector,
            Shape::Uniform(first) => self.expand(first, 0),
            Shape::Linear { first, stride } => self.expand(first, stride),
            // Computed at each use, since most run only where the index has a break.
            Shape::Piecewise(_) => {
                let op = scalar.producer().expect("an operation made the index");
                self.lane_by_lane(at, op, None).result(0)
            }
        }
    }

    pub fn vectors(&mut self, at: Builder<'a>, scalars: &[Value<'a>]) -> Vec<Value<'a>> {
        scalars.iter().map(|&each| self.vector(at, each)).collect()
    }

    /// The constant vector `0, stride, 2 * stride, ...`.
    pub fn sequence(&self, at: Builder<'a>, stride: i64, scalar: Scalar) -> Value<'a> {
        let numbers = (0..self.width)
            .map(|lane| lane.wrapping_mul(stride))
            .join(", ");
        let text = format!("dense<[{numbers}]> : vector<{}x{scalar}>", self.width);
        at.constant(at.context().parse_attribute(&text))
    }

    /// A vector with one whole number in all lanes.
    pub fn splat(&self, at: Builder<'a>, number: i64, ty: Type<'a>) -> Value<'a> {
        let scalar = ty.lane_scalar().expect("it is a vector of scalars");
        at.broadcast(at.integer(number, scalar), ty)
    }

    /// Writes the operations of a block but its terminator, for the lanes of `mask` or else for all.
    pub fn block(&mut self, at: Builder<'a>, block: Block<'a>, mask: Option<Mask<'a>>) {
        for op in block.ops().into_iter().dropping_back(1) {
            let at = at.at(op.location());
            match op.name() {
                "scf.if" => self.branch(at, op, mask),
                "scf.for" => self.counted_loop(at, op, mask),
                "scf.while" => self.while_loop(at, op, mask),
                "memref.load" => self.load(at, op, mask),
                "memref.store" => self.store(at, op, mask),
                "memref.prefetch" => self.prefetch(at, op),
                _ => self.arithmetic(at, op, mask),
            }
        }
    }

    fn arithmetic(&mut self, at: Builder<'a>, op: Op<'a>, mask: Option<Mask<'a>>) {
        if let Some(operands) = self.uniform(&op.operands()) {
            let copies = at.copy(op, &operands).results().into_iter();
            self.lanes
                .extend(op.results().into_iter().zip(copies.map(Shape::Uniform)));
        } else if let Some(index) = self.linear(at, op).or_else(|| self.piecewise(at, op)) {
            self.define(op.result(0), index);
        } else {
            let copy = self.lane_by_lane(at, op, mask);
            self.define_all(&op.results(), &copy.results());
        }
    }

    fn lane_by_lane(&mut self, at: Builder<'a>, op: Op<'a>, mask: Option<Mask<'a>>) -> Op<'a> {
        let mut operands = self.vectors(at, &op.operands());
        if let Some(mask) = mask.filter(|_| may_trap(op)) {
            let one = self.splat(at, 1, operands[1].ty());
            operands[1] = at.select(mask.active, operands[1], one);
        }
        let copy = at.copy(op, &operands);
        for result in copy.results() {
            self.rewriter.set_type(result, self.vector_type(result));
        }
        copy
    }

    /// The result of an operation that keeps its operands linear.
    fn linear(&self, at: Builder<'a>, op: Op<'a>) -> Option<Shape<'a>> {
        let line = |value| match self.get(value) {
            Shape::Uniform(first) => Some((first, 0)),
            Shape::Linear { first, stride } => Some((first, stride)),
            _ => None,
        };
        let lines: Option<Vec<_>> = op.operands().into_iter().map(line).collect();
        let (firsts, strides): (Vec<_>, Vec<i64>) = lines?.into_iter().unzip();
        let factor = |operand| op.operand(operand).constant()?.as_integer();
        let stride = match (op.name(), &strides[..]) {
            ("arith.addi", &[a, b]) => a.wrapping_add(b),
            ("arith.subi", &[a, b]) => a.wrapping_sub(b),
            ("arith.muli", &[a, 0]) => a.wrapping_mul(factor(1)?),
            ("arith.muli", &[0, b]) => b.wrapping_mul(factor(0)?),
            ("arith.index_cast", &[a]) if is_address(op.result(0)) => a,
            _ => return None,
        };
        let first = at.copy(op, &firsts).result(0);
        Some(match stride {
            0 => Shape::Uniform(first),
            _ => Shape::Linear { first, stride },
        })
    }

    /// The result of an operation that shifts, clamps or wraps an index that rises by 1.
    fn piecewise(&self, at: Builder<'a>, op: Op<'a>) -> Option<Shape<'a>> {
        let operands = op.operands();
        let is_uniform = |&value: &Value<'a>| matches!(self.get(value), Shape::Uniform(_));
        let position = operands
            .iter()
            .positions(|each| !is_uniform(each))
            .exactly_one()
            .ok()?;
        let index = self.get(operands[position]);
        let stays_piecewise = match op.name() {
            "arith.addi" | "arith.index_cast" => true,
            "arith.subi" => position == 0,
            // Where an index falls, its remainder may jump up, and so may a sum that overflows.
            "arith.minsi" | "arith.maxsi" => {
                matches!(index, Shape::Linear { .. }) || self.ranges.is_bounded(operands[position])
            }
            "arith.remui" => matches!(index, Shape::Linear { .. }) && !may_trap(op),
            _ => false,
        };
        let ends = match index {
            _ if !stays_piecewise || !is_address(op.result(0)) => return None,
            Shape::Linear { first, stride: 1 } => {
                let distance = at.integer(self.width - 1, first.ty().as_scalar()?);
                [first, at.compute("arith.addi", &[first, distance])]
            }
            Shape::Piecewise(ends) => ends,
            _ => return None,
        };
        Some(Shape::Piecewise(ends.map(|end| {
            let scalar = |&value| match self.get(value) {
                Shape::Uniform(scalar) => scalar,
                _ => end,
            };
            at.copy(op, &operands.iter().map(scalar).collect_vec())
                .result(0)
        })))
    }

    /// The vector `first + n * stride`, made once, where `first` is defined.
    fn expand(&mut self, first: Value<'a>, stride: i64) -> Value<'a> {
        if let Some(&vector) = self.expanded.get(&(first, stride)) {
            return vector;
        }
        let at = match first.producer() {
            _ if !first.is_inside(self.scope) => self.rewriter.at_start(self.scope.body()),
            Some(producer) => self.rewriter.after(producer),
            None => self.rewriter.at_start(first.block()),
        };
        let mut vector = at.broadcast(first, self.vector_type(first));
        if let Some(scalar) = first.ty().as_scalar().filter(|_| stride != 0) {
            vector = at.compute("arith.addi", &[vector, self.sequence(at, stride, scalar)]);
        }
        self.expanded.insert((first, stride), vector);
        vector
    }
}

/// Whether `op` divides integers by anything but a positive constant.
pub fn may_trap(op: Op) -> bool {
    let divisor = || op.operand(1).constant()?.as_integer();
    DIVISIONS.contains(&op.name()) && divisor().is_none_or(|divisor| divisor < 1)
}
