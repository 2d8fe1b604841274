//! Builds the dataflow graph of an apply's body. Operations that compute the same expression at
//! different offsets share one node.

use std::{collections::HashMap, mem::take};

use halocline_core::geometry::{Axes, Bounds, Point};
use halocline_dialects::{
    ir::{Op, Value, ops::scf},
    stencil::{Apply, Index, Position, Reference},
};
use itertools::Itertools;

use super::{BlockFrequencies, Flow, Instance, Node, NodeKind, Work, element_bytes};
use crate::analysis::{
    Slice,
    forms::{Anchor, Forms, Term},
};

/// The [`Flow`] of an apply's body, with the mapping between its nodes and the IR.
pub struct BodyFlow<'a> {
    /// The graph.
    pub flow: Flow,
    /// The IR behind each node, indexed like the nodes of `flow`.
    pub origins: Vec<Origin<'a>>,
    /// The backward slice of the roots. Only these values have nodes.
    pub slice: Slice<'a>,
    instances: HashMap<Value<'a>, Instance>,
}

/// The IR that a node of a [`BodyFlow`] was built from.
#[derive(Clone)]
pub enum Origin<'a> {
    /// A read of this input of the apply.
    Load(Value<'a>),
    /// An operation directly in the body.
    Op {
        /// The first operation in the body that maps to the node.
        op: Op<'a>,
        /// The offset at which `op` computes the node.
        offset: Point,
        /// The values of the body that `op` uses, including those used inside its regions.
        captures: Vec<Value<'a>>,
    },
}

/// A token in the value-numbering key of an operation. Operations with equal keys compute equal
/// values, up to a shift.
#[derive(PartialEq, Eq, Hash)]
enum Token<'a> {
    /// An operation's name, attributes and types.
    Op(Vec<usize>),
    /// The start of a block.
    Block,
    /// A value defined inside the described operation, numbered in order of definition; or the
    /// position of an `scf.if` result.
    Local(usize),
    /// An input of the apply.
    Input(Value<'a>),
    /// A read of this input at a constant offset, which forms a node of its own.
    Load(Value<'a>),
    /// The axis of a `stencil.index`, or the axes of a read.
    Along(Axes),
    /// The range to which a read at a computed position is clamped.
    Reach(Bounds),
    /// A result of a node.
    Use { node: usize, result: usize },
    /// A read that is hoisted out of its branch, identified by its load node.
    Early(usize),
}

/// The value-numbering key of an operation and its regions, with offsets kept apart from structure,
/// and what is needed to build its node.
#[derive(Default)]
struct Description<'a> {
    tokens: Vec<Token<'a>>,
    /// The offset of each read, coordinate and operand that moves with the point, in the order in
    /// which `tokens` mentions them.
    places: Vec<Term<()>>,
    locals: HashMap<Value<'a>, usize>,
    captures: Vec<Value<'a>>,
    uses: Vec<Instance>,
    work: Work,
}

struct FlowBuilder<'a> {
    body: BodyFlow<'a>,
    apply: Apply<'a>,
    inputs: Vec<Value<'a>>,
    bounds: Bounds,
    frequencies: BlockFrequencies<'a>,
    /// The value-numbering table. A form's number is also the index of its node.
    forms: Forms<Vec<Token<'a>>, (), ()>,
}

impl<'a> BodyFlow<'a> {
    /// Builds the graph that computes `roots`, which are values in the body of an apply that runs
    /// on `bounds`.
    pub fn of(apply: Apply<'a>, bounds: Bounds, roots: &[Value<'a>]) -> Self {
        let mut builder = FlowBuilder {
            body: Self {
                flow: Flow::default(),
                origins: Vec::new(),
                slice: Slice::of(roots),
                instances: HashMap::new(),
            },
            apply,
            inputs: apply.inputs(),
            bounds,
            frequencies: BlockFrequencies::of(*apply, bounds),
            forms: Forms::new(Anchor::First),
        };
        for op in apply.body().ops() {
            if builder.body.slice.needs(op) {
                let instance = builder.classify(op);
                let results = op.results().into_iter().map(|result| (result, instance));
                builder.body.instances.extend(results);
            }
        }
        builder.body.centred(roots)
    }

    fn centred(mut self, roots: &[Value<'a>]) -> Self {
        let roots = roots.iter().filter_map(|&root| self.instance(root, [0; 3]));
        let shifts = self.flow.centre(&roots.collect_vec());
        for instance in self.instances.values_mut() {
            instance.offset[0] += shifts[instance.node];
        }
        for (origin, shift) in self.origins.iter_mut().zip(shifts) {
            if let Origin::Op { offset, .. } = origin {
                offset[0] += shift;
            }
        }
        self
    }

    /// The node and offset of `value` when the body runs at `offset` from the current point.
    /// Returns `None` for an input of the apply, or a value outside the slice.
    pub fn instance(&self, value: Value<'a>, offset: Point) -> Option<Instance> {
        Some(self.flow.shifted(*self.instances.get(&value)?, offset))
    }
}

/// The offset of a read, if that is constant and the read has no data indices.
fn plain_offset(read: &Reference) -> Option<Point> {
    read.offset().filter(|_| read.data.is_empty())
}

impl<'a> FlowBuilder<'a> {
    fn classify(&mut self, op: Op<'a>) -> Instance {
        if let Some(read) = Reference::of(op)
            && let Some(offset) = plain_offset(&read)
        {
            return self.load(read.grid, offset);
        }
        let mut description = Description::default();
        self.describe(op, &mut description);
        let (tokens, places) = (take(&mut description.tokens), take(&mut description.places));
        let (term, is_new) = self.forms.intern(tokens, places, ());
        let (node, offset) = (term.form, term.offset());
        if is_new {
            self.add(op, term.axes(), offset, description);
        }
        Instance { node, offset }
    }

    fn add(&mut self, op: Op<'a>, axes: Axes, offset: Point, description: Description<'a>) {
        let BodyFlow { flow, slice, .. } = &mut self.body;
        let wanted = op.results().into_iter().filter(|&each| slice.has(each));
        let bytes: Option<usize> = wanted
            .map(|each| Some(each.ty().as_scalar()?.bytes()))
            .sum();
        let reads = |used: &Instance| flow.nodes[used.node].kind != NodeKind::Rematerialised;
        let has_data = description.work.accesses > 0.0 || description.uses.iter().any(reads);
        let uses = description.uses.iter().unique();
        let node = Node {
            work: description.work,
            bytes: bytes.unwrap_or(0),
            axes,
            kind: match has_data && bytes.is_some() {
                true => NodeKind::Computed,
                false => NodeKind::Rematerialised,
            },
            uses: uses
                .map(|&used| flow.shifted(used, offset.map(|n| -n)))
                .collect(),
        };
        flow.push(node);
        self.body.origins.push(Origin::Op {
            op,
            offset,
            captures: description.captures.into_iter().unique().collect(),
        });
    }

    fn load(&mut self, parameter: Value<'a>, offset: Point) -> Instance {
        let input = self.inputs[parameter.position()];
        let (Term { form: node, .. }, is_new) =
            self.forms.intern(vec![Token::Load(input)], Vec::new(), ());
        if is_new {
            self.body.origins.push(Origin::Load(input));
            self.body.flow.push(Node {
                work: Work::ACCESS,
                bytes: element_bytes(input),
                axes: input.grid().axes,
                kind: NodeKind::Load,
                uses: Vec::new(),
            });
        }
        Instance { node, offset }
    }

    /// Whether to hoist a read out of its branch, so that it can share a load with the other reads
    /// of its input. The branch must usually be taken, and the read must stay in bounds along i.
    fn is_early(&self, op: Op<'a>, read: &Reference<'a>) -> bool {
        let row = read.footprint(self.bounds).range(0);
        let holds_row = |whole: Bounds| whole.includes(whole.with_range(0, row));
        self.frequencies.of_op(op) >= BlockFrequencies::MOST
            && read.grid.grid().bounds.is_some_and(holds_row)
            // An input with a single read has no load to share, and hoisting would fetch it at
            // points that skip the branch.
            && read.grid.uses().len() > 1
    }

    fn describe(&mut self, op: Op<'a>, into: &mut Description<'a>) {
        if let Some(read) = Reference::of(op) {
            self.describe_read(op, read, into);
        } else if let Some(index) = Index::of(op) {
            let along = Axes::from_iter([index.axis()]);
            into.tokens.push(Token::Along(along));
            into.places.push(Term::new((), along, index.offset()));
        } else {
            into.tokens.push(Token::Op(op.likeness()));
            into.work = into.work + self.frequencies.work(op);
            for operand in op.operands() {
                self.describe_use(operand, into);
            }
            if op.region_count() > 0 {
                self.describe_regions(op, into);
            }
        }
        for result in op.results() {
            into.locals.insert(result, into.locals.len());
        }
    }

    /// Describes the regions of `op`. For an `scf.if` outside any loop, only what is in the slice
    /// counts; for a loop, the whole body does.
    fn describe_regions(&mut self, op: Op<'a>, into: &mut Description<'a>) {
        let mut around = op.ancestors().take_while(|&outer| outer != **self.apply);
        let is_sliced = op.is(scf::IF) && around.all(|outer| outer.is(scf::IF));
        for block in op.blocks() {
            into.tokens.push(Token::Block);
            for argument in block.arguments() {
                into.locals.insert(argument, into.locals.len());
            }
            for inner in block.ops() {
                if !is_sliced || self.body.slice.needs(inner) {
                    self.describe(inner, into);
                }
            }
            for result in op.results() {
                if is_sliced && self.body.slice.has(result) {
                    into.tokens.push(Token::Local(result.position()));
                    self.describe_use(block.yielded()[result.position()], into);
                }
            }
        }
    }

    fn describe_read(&mut self, op: Op<'a>, read: Reference<'a>, into: &mut Description<'a>) {
        let moving: Axes = (0..3).filter(|&axis| read.is_relative(axis)).collect();
        if let Some(offset) = plain_offset(&read).filter(|_| self.is_early(op, &read)) {
            let load = self.load(read.grid, offset);
            into.tokens.push(Token::Early(load.node));
            into.places.push(Term::new((), moving, offset));
            into.uses.push(load);
            return;
        }
        let (along, at) = match read.position {
            Position::Fixed { offset, along } => (along, offset),
            Position::Computed { reach, .. } => (moving, reach.lo),
        };
        into.tokens.push(Token::Along(along));
        into.places.push(Term::new((), moving, at));
        into.work = into.work + self.frequencies.work(op);
        if let Position::Computed { reach, .. } = read.shifted(at.map(|n| -n)).position {
            into.tokens.push(Token::Reach(reach));
        }
        for operand in op.operands() {
            self.describe_use(operand, into);
        }
    }

    fn describe_use(&self, value: Value<'a>, into: &mut Description<'a>) {
        if let Some(&local) = into.locals.get(&value) {
            into.tokens.push(Token::Local(local));
        } else if value.producer().is_none() && value.block() == self.apply.body() {
            into.tokens
                .push(Token::Input(self.inputs[value.position()]));
        } else {
            let used = self.body.instances[&value];
            into.tokens.push(Token::Use {
                node: used.node,
                result: value.position(),
            });
            into.places.push(Term::new(
                (),
                self.body.flow.nodes[used.node].axes,
                used.offset,
            ));
            into.uses.push(used);
            into.captures.push(value);
        }
    }
}
