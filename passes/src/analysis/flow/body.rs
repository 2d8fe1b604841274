//! The flow of an apply's body: one node for all operations that differ only by a shift.

use std::{collections::HashMap, mem::take};

use halocline_core::geometry::{Axes, Bounds, Point};
use halocline_dialects::{
    ir::{Op, Value},
    stencil::{Apply, Index, Position, Reference},
};
use itertools::Itertools;

use super::{BlockFrequencies, Flow, Instance, Node, NodeKind, Work, element_bytes};
use crate::analysis::{
    Slice,
    forms::{Anchor, Forms, Term},
};

/// A [`Flow`], with the operations behind it.
pub struct BodyFlow<'a> {
    /// The graph.
    pub flow: Flow,
    /// What each node stands for.
    pub origins: Vec<Origin<'a>>,
    /// What the roots depend on.
    pub slice: Slice<'a>,
    instances: HashMap<Value<'a>, Instance>,
}

/// What a node of a [`BodyFlow`] stands for.
#[derive(Clone)]
pub enum Origin<'a> {
    /// A read of this input of the apply.
    Load(Value<'a>),
    /// An operation directly in the body.
    Op {
        /// The first of its kind.
        op: Op<'a>,
        /// The offset of the instance that it is.
        offset: Point,
        /// The values of the body that it uses.
        captures: Vec<Value<'a>>,
    },
}

/// A word in the description of an operation. Equal descriptions mean equal values.
#[derive(PartialEq, Eq, Hash)]
enum Word<'a> {
    /// An operation's name, attributes and types.
    Op(Vec<usize>),
    /// The start of a block.
    Block,
    /// A value that the described operation defines, by its number; or a result, by its position.
    Local(usize),
    /// An input of the apply.
    Input(Value<'a>),
    /// A plain read of an input, which is a node by itself.
    Load(Value<'a>),
    /// A coordinate, or the axes of a read.
    Along(Axes),
    /// The range of a computed read.
    Reach(Bounds),
    /// A result of a node.
    Use { node: usize, result: usize },
    /// A read that is made ahead of its branch.
    Early(usize),
}

/// An operation with all that it holds, apart from where its parts lie.
#[derive(Default)]
struct Description<'a> {
    words: Vec<Word<'a>>,
    /// Where each part lies that moves with the point. The words tell what it is.
    places: Vec<Term<()>>,
    locals: HashMap<Value<'a>, usize>,
    captures: Vec<Value<'a>>,
    uses: Vec<Instance>,
    work: Work,
}

struct Reader<'a> {
    body: BodyFlow<'a>,
    apply: Apply<'a>,
    inputs: Vec<Value<'a>>,
    bounds: Bounds,
    frequencies: BlockFrequencies<'a>,
    /// The number of a form is that of its node.
    forms: Forms<Vec<Word<'a>>, (), ()>,
}

impl<'a> BodyFlow<'a> {
    /// The flow into `roots`, values of the body of an apply that runs on `bounds`.
    pub fn of(apply: Apply<'a>, bounds: Bounds, roots: &[Value<'a>]) -> Self {
        let mut reader = Reader {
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
            if reader.body.slice.needs(op) {
                let instance = reader.classify(op);
                let results = op.results().into_iter().map(|result| (result, instance));
                reader.body.instances.extend(results);
            }
        }
        reader.body.centred(roots)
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

    /// The instance that `value` is for the point at `offset`. An input of the apply is none.
    pub fn instance(&self, value: Value<'a>, offset: Point) -> Option<Instance> {
        Some(self.flow.shifted(*self.instances.get(&value)?, offset))
    }
}

/// The offset of a read that is no more than a load.
fn plain_offset(read: &Reference) -> Option<Point> {
    read.offset().filter(|_| read.data.is_empty())
}

impl<'a> Reader<'a> {
    fn classify(&mut self, op: Op<'a>) -> Instance {
        if let Some(read) = Reference::of(op)
            && let Some(offset) = plain_offset(&read)
        {
            return self.load(read.grid, offset);
        }
        let mut description = Description::default();
        self.describe(op, &mut description);
        let (words, places) = (take(&mut description.words), take(&mut description.places));
        let (term, is_new) = self.forms.intern(words, places, ());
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
            self.forms.intern(vec![Word::Load(input)], Vec::new(), ());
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

    /// Whether a read in a branch is better made before it, where it joins the others.
    fn is_early(&self, op: Op<'a>, read: &Reference<'a>) -> bool {
        let row = read.footprint(self.bounds).range(0);
        let holds_row = |whole: Bounds| whole.includes(whole.with_range(0, row));
        self.frequencies.of_op(op) >= BlockFrequencies::MOST
            && read.grid.grid().bounds.is_some_and(holds_row)
            // A field that only one branch reads may stay in memory wherever it is not taken.
            && read.grid.uses().len() > 1
    }

    fn describe(&mut self, op: Op<'a>, into: &mut Description<'a>) {
        if let Some(read) = Reference::of(op) {
            self.describe_read(op, read, into);
        } else if let Some(index) = Index::of(op) {
            let along = Axes::from_iter([index.axis()]);
            into.words.push(Word::Along(along));
            into.places.push(Term::new((), along, index.offset()));
        } else {
            into.words.push(Word::Op(op.likeness()));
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

    /// Of a branch, only the results in the slice count; of a loop, all that it holds.
    fn describe_regions(&mut self, op: Op<'a>, into: &mut Description<'a>) {
        let mut around = op.ancestors().take_while(|&outer| outer != **self.apply);
        let is_sliced = op.is("scf.if") && around.all(|outer| outer.is("scf.if"));
        for block in op.blocks() {
            into.words.push(Word::Block);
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
                    into.words.push(Word::Local(result.position()));
                    self.describe_use(block.yielded()[result.position()], into);
                }
            }
        }
    }

    fn describe_read(&mut self, op: Op<'a>, read: Reference<'a>, into: &mut Description<'a>) {
        let moving: Axes = (0..3).filter(|&axis| read.is_relative(axis)).collect();
        if let Some(offset) = plain_offset(&read).filter(|_| self.is_early(op, &read)) {
            let load = self.load(read.grid, offset);
            into.words.push(Word::Early(load.node));
            into.places.push(Term::new((), moving, offset));
            into.uses.push(load);
            return;
        }
        let (along, at) = match read.position {
            Position::Fixed { offset, along } => (along, offset),
            Position::Computed { reach, .. } => (moving, reach.lo),
        };
        into.words.push(Word::Along(along));
        into.places.push(Term::new((), moving, at));
        into.work = into.work + self.frequencies.work(op);
        if let Position::Computed { reach, .. } = read.shifted(at.map(|n| -n)).position {
            into.words.push(Word::Reach(reach));
        }
        for operand in op.operands() {
            self.describe_use(operand, into);
        }
    }

    fn describe_use(&self, value: Value<'a>, into: &mut Description<'a>) {
        if let Some(&local) = into.locals.get(&value) {
            into.words.push(Word::Local(local));
        } else if value.producer().is_none() && value.block() == self.apply.body() {
            into.words.push(Word::Input(self.inputs[value.position()]));
        } else {
            let used = self.body.instances[&value];
            into.words.push(Word::Use {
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
