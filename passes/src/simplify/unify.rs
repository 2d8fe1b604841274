//! Anti-unification: finds one expression of which both sides of a branch are instances. A place
//! where the sides differ is a hole.
//!
//! ```text
//! (1 - c) * f(a)  and  (1 + c) * f(b)   ⇒   (1 - X) * f(Y), with the holes X = (c, -c) and Y = (a, b)
//! ```
//!
//! Each hole costs a select, so operations whose operands all differ may be better left unmerged.

use std::collections::{HashMap, HashSet};

use halocline_core::element::Scalar;
use halocline_dialects::ir::{
    Op, Value,
    ops::{arith, scf, stencil},
};
use indexmap::IndexMap;
use itertools::{Itertools, izip};

use super::operator::{ADDITION, Operator, cost_of, is_arithmetic};

/// The cost of a select, which for an `f64` takes an instruction for each half.
const SELECT: u32 = 2 * ADDITION;

/// The most pairs that are examined for one branch. This also bounds the depth of recursion.
const MAX_PAIRS: usize = 2000;

/// The value that is `then` where the condition holds, and elsewhere `otherwise` or its negative.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pair<'a> {
    pub then: Value<'a>,
    pub otherwise: Value<'a>,
    pub is_negated: bool,
}

impl<'a> Pair<'a> {
    pub fn new(then: Value<'a>, otherwise: Value<'a>, is_negated: bool) -> Self {
        Self {
            then,
            otherwise,
            is_negated,
        }
    }

    /// Whether both sides are the same value, so that no select is needed.
    pub fn is_one_value(self) -> bool {
        self.then == self.otherwise && !self.is_negated
    }
}

/// The operations that only the two sides of a branch or select use, and that merging may replace.
#[derive(Default)]
pub struct Sides<'a> {
    pub ops: HashSet<Op<'a>>,
    /// The inner branches in `ops` whose sides may both be computed safely, so that they can be
    /// matched with selects.
    pub selects: HashSet<Op<'a>>,
}

impl<'a> Sides<'a> {
    fn producer(&self, value: Value<'a>) -> Option<Op<'a>> {
        value.producer().filter(|op| self.ops.contains(op))
    }

    /// The values from which `op` computes its result `value`.
    fn operands(&self, op: Op<'a>, value: Value<'a>) -> Vec<Value<'a>> {
        if !op.is(scf::IF) {
            return op.captures();
        }
        let sides = op.blocks().into_iter();
        let yielded = sides.map(|side| side.yielded()[value.position()]);
        op.operands().into_iter().chain(yielded).collect()
    }

    /// The ways to pair up the operands of a pair's two values, so that one operation computes
    /// both. `None` if their operations do not match.
    fn alignments(&self, pair: Pair<'a>) -> Option<Vec<Vec<Pair<'a>>>> {
        let (a, b) = (self.producer(pair.then)?, self.producer(pair.otherwise)?);
        // Integers and their comparisons are never merged: they may be tests of position, on which
        // bounds inference relies to shrink a halo.
        let ty = pair.then.ty().as_scalar()?;
        if !ty.is_float() && (ty != Scalar::Bool || a.is(arith::CMPI)) {
            return None;
        }
        let (x, y) = (
            self.operands(a, pair.then),
            self.operands(b, pair.otherwise),
        );
        let straight = || izip!(&x, &y).map(|(&x, &y)| Pair::new(x, y, false));
        let both_orders = |signs: [bool; 2], flips: bool| {
            [[0, 1], [1, 0]].map(|[first, second]| {
                vec![
                    Pair::new(x[0], y[first], signs[first]),
                    Pair::new(x[1], y[second], signs[second] != flips),
                ]
            })
        };
        let is_select = |op: Op<'a>| op.is(arith::SELECT) || self.selects.contains(&op);
        let is_temp_read = a.is(stencil::ACCESS) && x[0].ty().is_temp() && x == y;
        use Operator::{Add, Div, Mul, Sub};
        Some(match (Operator::of(a), Operator::of(b), pair.is_negated) {
            // `x - y` has the same bits as `x + -y`, and a product or a quotient can be negated
            // through either operand.
            (Some(left @ (Add | Sub)), Some(right @ (Add | Sub)), false) => {
                both_orders([false, right == Sub], left == Sub).into()
            }
            (Some(Mul), Some(Mul), true) => {
                let signs = [[true, false], [false, true]];
                signs.map(|signs| both_orders(signs, false)).concat()
            }
            (Some(Div), Some(Div), true) => {
                let signed = |signs: [bool; 2]| izip!(&x, &y, signs);
                let pairs = |signs| signed(signs).map(|(&x, &y, sign)| Pair::new(x, y, sign));
                vec![
                    pairs([true, false]).collect(),
                    pairs([false, true]).collect(),
                ]
            }
            (.., true) => return None,
            _ if is_select(a) && is_select(b) => vec![straight().collect()],
            _ if !(is_arithmetic(a) || is_temp_read) || a.likeness() != b.likeness() => {
                return None;
            }
            _ if straight().any(|each| each.then.ty() != each.otherwise.ty()) => return None,
            (Some(operator), ..) if operator.commutes() => both_orders([false; 2], false).into(),
            _ => vec![straight().collect()],
        })
    }
}

/// How the merged code computes one pair of values.
struct Node {
    /// The nodes of the operands, if one merged operation computes the pair. `None` for a hole.
    operands: Option<Vec<usize>>,
    /// The cost of the merged operation.
    cost: u32,
    /// A score of how similar the two sides are as expression trees, used to choose how to pair
    /// operands.
    likeness: u32,
    /// The pair's two values, as indices into [`Pattern::values`].
    values: [usize; 2],
}

/// A value in the unmerged code: the cost of its operation, and its operands as indices into
/// [`Pattern::values`].
struct Original {
    cost: u32,
    operands: Vec<usize>,
}

/// The expression that both sides of some pairs have in common, with holes where they differ.
pub struct Pattern<'a> {
    /// Operands come before their users.
    nodes: IndexMap<Pair<'a>, Node>,
    values: IndexMap<Value<'a>, Original>,
    roots: Vec<usize>,
    budget: usize,
}

impl<'a> Pattern<'a> {
    /// The cheapest common expression found for `roots`, or `None` if it costs no less than
    /// computing both sides.
    pub fn of(roots: &[Pair<'a>], sides: &Sides<'a>) -> Option<Self> {
        let mut pattern = Self {
            nodes: IndexMap::new(),
            values: IndexMap::new(),
            roots: Vec::new(),
            budget: MAX_PAIRS,
        };
        for &root in roots {
            // Only floats are merged: a condition that a branch yields may be a test of position,
            // which bounds inference must still recognise.
            let is_float = root.then.ty().as_scalar().is_some_and(Scalar::is_float);
            let node = match is_float {
                true => pattern.unify(root, sides),
                false => pattern.add(root, None, 0),
            };
            pattern.roots.push(node);
        }
        let is_merged = |pattern: &Self, node: usize| pattern.nodes[node].operands.is_some();
        if !pattern.roots.iter().any(|&root| is_merged(&pattern, root)) {
            return None;
        }
        pattern.describe_values(sides);
        let apart = pattern.cost(|_| false);
        let mut best = pattern.cost(|_| true);
        for node in pattern.reached(|_| true) {
            if is_merged(&pattern, node) {
                let without = pattern.cost(|other| other != node);
                if without < best {
                    pattern.nodes[node].operands = None;
                    best = without;
                }
            }
        }
        (best < apart).then_some(pattern)
    }

    /// The pairs that the roots need, operands first: each with its operands, unless it is a hole.
    pub fn steps(&self) -> Vec<(Pair<'a>, Option<Vec<Pair<'a>>>)> {
        let pair = |node: usize| *self.nodes.get_index(node).expect("it is one of these").0;
        let step = |node: usize| {
            let operands = self.nodes[node].operands.as_ref();
            let pairs = operands.map(|all| all.iter().map(|&each| pair(each)).collect());
            (pair(node), pairs)
        };
        self.reached(|_| true).into_iter().map(step).collect()
    }

    fn unify(&mut self, pair: Pair<'a>, sides: &Sides<'a>) -> usize {
        if let Some(node) = self.nodes.get_index_of(&pair) {
            return node;
        }
        if pair.is_one_value() {
            return self.add(pair, None, 0);
        }
        let alignments = (self.budget > 0).then(|| sides.alignments(pair));
        let Some(alignments) = alignments.flatten() else {
            return self.add(pair, None, 0);
        };
        self.budget -= 1;
        let mut choices = Vec::new();
        for operands in alignments {
            let nodes = operands.into_iter().map(|each| self.unify(each, sides));
            choices.push(nodes.collect_vec());
        }
        // `max_by_key` returns the last of equals, so reversing makes a tie keep the operands in
        // their original order.
        let choices = choices.into_iter().rev();
        let best = choices.max_by_key(|operands| self.likeness(operands));
        self.add(pair, best, pair.then.producer().map_or(0, cost_of))
    }

    fn likeness(&self, nodes: &[usize]) -> u32 {
        let each = nodes.iter().map(|&node| self.nodes[node].likeness);
        each.fold(0, u32::saturating_add)
    }

    fn add(&mut self, pair: Pair<'a>, operands: Option<Vec<usize>>, cost: u32) -> usize {
        let likeness = match &operands {
            Some(operands) => self.likeness(operands).saturating_add(cost),
            None if pair.is_one_value() => SELECT,
            // Prefer a hole without a negation, which is more likely to be needed elsewhere too.
            None => u32::from(!pair.is_negated),
        };
        let node = Node {
            operands,
            cost,
            likeness,
            values: [pair.then, pair.otherwise].map(|value| self.position(value)),
        };
        let entry = self.nodes.entry(pair);
        let index = entry.index();
        entry.or_insert(node);
        index
    }

    fn position(&mut self, value: Value<'a>) -> usize {
        let entry = self.values.entry(value);
        let position = entry.index();
        let operands = Vec::new();
        entry.or_insert(Original { cost: 0, operands });
        position
    }

    /// Finds the cost and the operands of each value that the sides compute.
    fn describe_values(&mut self, sides: &Sides<'a>) {
        let mut next = 0;
        while let Some((&value, _)) = self.values.get_index(next) {
            if let Some(op) = sides.producer(value) {
                let operands = sides.operands(op, value).into_iter();
                let operands = operands.map(|each| self.position(each)).collect();
                let cost = cost_of(op);
                self.values[next] = Original { cost, operands };
            }
            next += 1;
        }
    }

    /// The nodes that the roots need, in order, if only those for which `merges` holds are merged.
    fn reached(&self, merges: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut is_reached = vec![false; self.nodes.len()];
        self.roots.iter().for_each(|&root| is_reached[root] = true);
        for (index, node) in self.nodes.values().enumerate().rev() {
            if is_reached[index] && merges(index) {
                let operands = node.operands.iter().flatten();
                operands.for_each(|&operand| is_reached[operand] = true);
            }
        }
        is_reached.into_iter().positions(|each| each).collect()
    }

    /// The cost of the merged operations, of the selects, and of all that both sides still compute.
    fn cost(&self, merges: impl Fn(usize) -> bool) -> u32 {
        let (mut total, mut pending) = (0, Vec::new());
        for index in self.reached(&merges) {
            let (pair, node) = self.nodes.get_index(index).expect("it is one of these");
            if node.operands.is_some() && merges(index) {
                total += node.cost;
            } else {
                total += if pair.is_one_value() { 0 } else { SELECT };
                pending.extend(node.values);
            }
        }
        let mut is_counted = vec![false; self.values.len()];
        while let Some(value) = pending.pop() {
            if !std::mem::replace(&mut is_counted[value], true) {
                total += self.values[value].cost;
                pending.extend(&self.values[value].operands);
            }
        }
        total
    }
}

/// The operations in the block of `select` that are used only to compute its two choices.
pub fn private_to<'a>(select: Op<'a>) -> HashSet<Op<'a>> {
    let (mut ops, mut uses_left) = (HashSet::new(), HashMap::new());
    let mut pending = select.operands().split_off(1);
    while let Some(value) = pending.pop().filter(|_| ops.len() < MAX_PAIRS) {
        let left = uses_left.entry(value).or_insert_with(|| value.uses().len());
        *left -= 1;
        let is_plain = |op: &Op<'a>| op.region_count() == 0 && op.block() == select.block();
        if let Some(op) = value.producer().filter(|op| *left == 0 && is_plain(op)) {
            ops.insert(op);
            pending.extend(op.operands());
        }
    }
    ops
}
