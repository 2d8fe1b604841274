//! Constant folding from value ranges, in one walk through each stage and all its branches.
//!
//! ```text
//! %s = if %x > 1e-8 { 0 + %x } else { 0 }; %t = %s + 0   ⇒   %t = if %x > 1e-8 { %x } else { 0 }
//! ```
//!
//! Neither `%x` in its branch nor `%s` can be -0, the one value that adding 0 changes. Ranges and
//! constants propagate from an apply to the stages that read it. The walk also eliminates common
//! subexpressions.

use std::collections::HashMap;

use halocline_core::element::Scalar;
use halocline_dialects::{
    ir::{
        Attribute, Block, Comparison, Op, Rewriter, Value,
        ops::{arith, scf},
    },
    stencil::{Apply, Reference, Stage},
};
use itertools::{Itertools, izip};

use super::{
    extrema,
    knowledge::{Knowledge, number},
    numbering::Numbering,
    operator::{DIVISION, Operator, is_arithmetic},
    range::Range,
    rules::{self, Fired, Rule},
};

/// The range of each result of the applies that have been folded.
pub type TempRanges<'a> = HashMap<Value<'a>, Range>;

/// A value that can replace an operation's result, and the rule that justifies it.
type Replacement<'a> = Option<(Value<'a>, &'static Rule)>;

/// How to treat an `f64` minimum or maximum that cannot be folded away.
#[derive(Clone, Copy, PartialEq)]
pub enum Extrema {
    /// Leave it, for other rules to match.
    Keep,
    /// Rewrite it as a select where possible; see [`extrema`].
    Select,
}

struct Folder<'f, 'a> {
    extrema: Extrema,
    rewriter: &'f Rewriter<'a>,
    /// The fast-math flags, or `None` if the stage uses strict arithmetic.
    fast: Option<Attribute<'a>>,
    inputs: Vec<Value<'a>>,
    temps: &'f TempRanges<'a>,
    known: Knowledge<'a>,
    numbering: Numbering<'a>,
    fired: Fired,
}

/// Folds a stage, and adds the ranges of its results to `temps`.
pub fn fold<'a>(
    stage: Stage<'a>,
    rewriter: &Rewriter<'a>,
    fast: Option<Attribute<'a>>,
    temps: &mut TempRanges<'a>,
    extrema: Extrema,
) -> Fired {
    let mut folder = Folder {
        extrema,
        rewriter,
        fast,
        inputs: stage.inputs(),
        temps,
        known: Knowledge::default(),
        numbering: Numbering::new(stage),
        fired: Fired::new(),
    };
    let ranges = folder.block(stage.body(), None);
    let fired = folder.fired;
    if Apply::of(*stage).is_some() && !stage.schedule().is_pinned() {
        temps.extend(stage.results().into_iter().zip(ranges));
    }
    fired
}

impl<'a> Folder<'_, 'a> {
    /// Folds a block, assuming that the condition `given` has the stated value inside it. Returns
    /// the ranges of the values that the block yields.
    fn block(&mut self, block: Block<'a>, given: Option<(Value<'a>, bool)>) -> Vec<Range> {
        let marks = (self.known.enter(given), self.numbering.enter());
        for op in block.ops() {
            self.operation(op);
        }
        let yielded = block.yielded().into_iter();
        let ranges = yielded.map(|value| self.known.range(value)).collect();
        self.known.leave(marks.0);
        self.numbering.leave(marks.1);
        ranges
    }

    fn operation(&mut self, op: Op<'a>) {
        if op.is(scf::IF) {
            self.branch(op);
        } else if op.region_count() > 0 {
            for block in op.blocks() {
                self.numbering.forget_states();
                self.block(block, None);
            }
            self.numbering.forget_states();
        } else {
            self.plain(op);
        }
    }

    fn branch(&mut self, op: Op<'a>) {
        let condition = op.operand(0);
        if let Some(truth) = self.known.truth(condition) {
            let taken = op.region(usize::from(!truth));
            for inner in taken.into_iter().flat_map(Block::ops) {
                if !inner.is(scf::YIELD) {
                    self.rewriter.move_to(inner, self.rewriter.before(op));
                    self.operation(inner);
                }
            }
            let yielded = taken.map(Block::yielded).unwrap_or_default();
            self.rewriter.replace(op, &yielded);
            self.fired.push(&rules::KNOWN_CONDITION);
            return;
        }
        let [then, otherwise] = [true, false].map(|truth| {
            let side = op.region(usize::from(!truth));
            side.map_or_else(Vec::new, |side| self.block(side, Some((condition, truth))))
        });
        for (result, then, otherwise) in izip!(op.results(), then, otherwise) {
            let range = then.union(otherwise);
            match range.as_number().zip(float_type(result)) {
                Some((number, ty)) => {
                    let constant = self.float(op, number, ty);
                    self.rewriter.replace_uses(result, constant);
                    self.fired.push(&rules::FOLD);
                }
                None => self.known.set_range(result, range),
            }
        }
    }

    /// Folds an operation without regions. Returns the value that stands for its result, if it has
    /// one.
    fn plain(&mut self, op: Op<'a>) -> Option<Value<'a>> {
        let simpler = self.simpler(op).map(|(value, rule)| {
            self.fired.push(rule);
            value
        });
        let Some(value) = simpler.or_else(|| self.numbering.visit(op)) else {
            let result = *op.results().first()?;
            if let Some(ty) = float_type(result) {
                let range = self.range(op, ty);
                self.known.set_range(result, range);
            }
            return Some(result);
        };
        self.rewriter.replace(op, &[value]);
        Some(value)
    }

    /// Folds the operation that defines a newly built `value`, and returns the value to use
    /// instead.
    fn made(&mut self, value: Value<'a>) -> Value<'a> {
        let folded = value.producer().and_then(|op| self.plain(op));
        folded.unwrap_or(value)
    }

    fn float(&mut self, before: Op<'a>, number: f64, ty: Scalar) -> Value<'a> {
        self.made(self.rewriter.before(before).float(number, ty))
    }

    fn compute(&mut self, before: Op<'a>, operator: Operator, operands: &[Value<'a>]) -> Value<'a> {
        self.made(operator.build(self.rewriter.before(before), operands, self.fast))
    }

    fn range(&mut self, op: Op<'a>, ty: Scalar) -> Range {
        match self.temp_read(op) {
            Some(temp) => self.temps.get(&temp).copied().unwrap_or(Range::ANY),
            None => self.known.infer(op, ty, self.fast.is_some()),
        }
    }

    /// If `op` reads one of the stage's inputs, that input.
    fn temp_read(&self, op: Op<'a>) -> Option<Value<'a>> {
        let read = Reference::of(op).filter(|each| each.written.is_none())?;
        self.inputs.get(read.grid.position()).copied()
    }

    fn simpler(&mut self, op: Op<'a>) -> Replacement<'a> {
        if let Some(temp) = self.temp_read(op) {
            let producer = Apply::defining(temp).filter(|_| self.temps.contains_key(&temp))?;
            let constant = producer.body().yielded()[temp.position()].constant()?;
            let value = self.made(self.rewriter.before(op).constant(constant));
            return Some((value, &rules::CONSTANT_TEMP));
        }
        if !is_arithmetic(op) || op.is(arith::CONSTANT) {
            return None;
        }
        let (operands, ty) = (op.operands(), op.result(0).ty().as_scalar()?);
        if op.is(arith::SELECT) {
            if let Some(truth) = self.known.truth(operands[0]) {
                return Some((operands[2 - usize::from(truth)], &rules::KNOWN_CONDITION));
            }
        } else if ty == Scalar::Bool {
            return Some((self.logical(op, &operands)?, &rules::KNOWN_CONDITION));
        }
        let operator = Operator::of(op)?;
        self.constant(op, operator, &operands, ty)
            .or_else(|| self.identity(operator, &operands))
            .or_else(|| self.cheaper(op, operator, &operands, ty))
            .or_else(|| self.extremum(op, operator, ty))
    }

    fn extremum(&mut self, op: Op<'a>, operator: Operator, ty: Scalar) -> Replacement<'a> {
        let is_extremum = matches!(operator, Operator::Min | Operator::Max) && ty == Scalar::F64;
        if !is_extremum || self.extrema == Extrema::Keep {
            return None;
        }
        let operands = [op.operand(0), op.operand(1)].map(|each| (each, self.known.range(each)));
        let at = self.rewriter.before(op);
        let select = extrema::as_select(at, operator, operands, self.fast.is_some())?;
        let range = self.range(op, ty);
        self.known.set_range(select, range);
        Some((select, &rules::COMPARE_EXTREMA))
    }

    /// Folds a comparison, `and`, `or` or `xor`, if known ranges or conditions decide it or reduce
    /// it to one operand.
    fn logical(&mut self, op: Op<'a>, operands: &[Value<'a>]) -> Option<Value<'a>> {
        let truth = match op.name() {
            arith::CMPF => self.known.decide(op)?,
            name @ (arith::ANDI | arith::ORI | arith::XORI) => {
                let mut orders = [[0, 1], [1, 0]].into_iter();
                let (truth, other) = orders.find_map(|[known, other]| {
                    Some((self.known.truth(operands[known])?, operands[other]))
                })?;
                match (name, truth) {
                    (arith::ANDI, false) | (arith::ORI, true) => truth,
                    (arith::XORI, true) => !self.known.truth(other)?,
                    _ => return Some(other),
                }
            }
            _ => return None,
        };
        let builder = self.rewriter.before(op);
        Some(self.made(builder.integer(truth.into(), Scalar::Bool)))
    }

    /// Replaces an operation by a constant, if its result can have only one value.
    fn constant(
        &mut self,
        op: Op<'a>,
        operator: Operator,
        operands: &[Value<'a>],
        ty: Scalar,
    ) -> Replacement<'a> {
        let only_value = |&each: &Value<'a>| number(each).or(self.known.range(each).as_number());
        let numbers: Option<Vec<f64>> = operands.iter().map(only_value).collect();
        let result = match numbers.filter(|_| operator != Operator::Select) {
            Some(numbers) => operator.evaluate(ty, &numbers),
            None => {
                let mut range = self.known.infer(op, ty, self.fast.is_some());
                range.may_be_minus_zero &= self.fast.is_none();
                range.as_number()?
            }
        };
        (!result.is_nan()).then(|| (self.float(op, result, ty), &rules::FOLD))
    }

    /// Replaces an operation by an operand that it leaves unchanged, as in `x + 0` where `x` is not
    /// -0.
    fn identity(&self, operator: Operator, operands: &[Value<'a>]) -> Replacement<'a> {
        let orders = [[0, operands.len() - 1], [operands.len() - 1, 0]];
        let mut orders = orders[..1 + usize::from(operator.commutes())].iter();
        orders.find_map(|order| {
            let [kept, other] = order.map(|position| operands[position]);
            let [x, y] = [kept, other].map(|value| self.known.range(value));
            let is_zero = y.is_zero_or_nan() && !y.may_be_nan;
            let rule = match operator {
                Operator::Add | Operator::Sub
                    if is_zero && (!x.may_be_minus_zero || self.fast.is_some()) =>
                {
                    &rules::ADD_ZERO
                }
                Operator::Max if !y.may_be_nan && x.is_at_least(y) => &rules::IDLE_LIMIT,
                Operator::Min if !y.may_be_nan && y.is_at_least(x) => &rules::IDLE_LIMIT,
                Operator::Abs if !x.may_be_nan && !x.may_be_negative() => &rules::IDLE_LIMIT,
                _ => return None,
            };
            Some((kept, rule))
        })
    }

    /// Strength reduction: replaces a division, root or maths routine by cheaper operations.
    fn cheaper(
        &mut self,
        op: Op<'a>,
        operator: Operator,
        operands: &[Value<'a>],
        ty: Scalar,
    ) -> Replacement<'a> {
        if operator.cost(false) < DIVISION {
            return None;
        }
        if let Some(value) = self.on_each_choice(op, operator, operands) {
            return Some((value, &rules::SELECT_CONSTANTS));
        }
        let first = self.known.range(operands[0]);
        match (operator, operands) {
            (Operator::Div, &[zero, divisor]) if first.is_zero_or_nan() => {
                Some((self.zero_over(op, zero, divisor, ty), &rules::DIVIDE_ZERO))
            }
            // Constant exponents are left to the e-graph, whose rules have better forms for some.
            (Operator::Pow, &[base, exponent])
                if self.fast.is_some() && first.low > 0.0 && number(exponent).is_none() =>
            {
                let logarithm = self.compute(op, Operator::Log2, &[base]);
                let product = self.compute(op, Operator::Mul, &[exponent, logarithm]);
                let power = self.compute(op, Operator::Exp2, &[product]);
                Some((power, &rules::POSITIVE_BASE))
            }
            _ => None,
        }
    }

    /// Rewrites `f(select(p, c, d))` as `select(p, f(c), f(d))`, where `c`, `d` and any other
    /// operands of `f` are constants.
    fn on_each_choice(
        &mut self,
        op: Op<'a>,
        operator: Operator,
        operands: &[Value<'a>],
    ) -> Option<Value<'a>> {
        let varying = operands.iter().filter(|&&each| number(each).is_none());
        let chosen = *varying.exactly_one().ok()?;
        let select = chosen.producer().filter(|op| op.is(arith::SELECT))?;
        let ty = float_type(chosen)?;
        let result = |side: usize| {
            let choice = number(select.operand(side))?;
            let numbers = operands.iter().map(|&each| number(each).unwrap_or(choice));
            Some(operator.evaluate(ty, &numbers.collect_vec()))
        };
        let [then, otherwise] = [result(1)?, result(2)?].map(|each| self.float(op, each, ty));
        Some(self.compute(op, Operator::Select, &[select.operand(0), then, otherwise]))
    }

    /// Computes `zero / divisor` by selects on the divisor's sign. A GPU's division would take its
    /// slowest path for a zero dividend.
    fn zero_over(
        &mut self,
        op: Op<'a>,
        zero: Value<'a>,
        divisor: Value<'a>,
        ty: Scalar,
    ) -> Value<'a> {
        let (origin, mut quotient) = (self.float(op, 0.0, ty), self.float(op, f64::NAN, ty));
        let negated = self.compute(op, Operator::Neg, &[zero]);
        for (comparison, result) in [(Comparison::Lt, negated), (Comparison::Gt, zero)] {
            let test = self
                .rewriter
                .before(op)
                .compare(comparison, divisor, origin);
            let test = self.made(test);
            quotient = self.compute(op, Operator::Select, &[test, result, quotient]);
        }
        quotient
    }
}

fn float_type(value: Value) -> Option<Scalar> {
    value.ty().as_scalar().filter(|ty| ty.is_float())
}
