//! Copies the body of a stage to another place, at an offset.
//!
//! Inlining, unrolling, merging and lowering all use this engine. It memoises copies by (value,
//! offset), so its time grows with the number of distinct values, and not with the number of paths
//! to them.

mod body;
mod operations;
mod produced;

use std::{collections::HashMap, rc::Rc};

pub use body::{StageBody, apply_like, rebuilt, sweep_like};
use halocline_core::{
    diagnostic::Result,
    geometry::{Bounds, Point, Region},
};
use halocline_dialects::{
    ir::{Builder, Op, Value},
    stencil::{Apply, Reference, Stage, State, Sweep},
};
pub use produced::{Presence, Produced, zero};

use crate::analysis::{Guards, Slice};

/// Decides how inputs, accesses and coordinates are emitted where a body is copied to: in another
/// stage, or in lowered loops.
pub trait Destination<'a> {
    /// The value that replaces a scalar input of the stage in the copy.
    fn scalar(&mut self, input: Value<'a>) -> Value<'a>;

    /// The value that identifies `state` as the `grid` of the accesses passed to
    /// [`Self::reference`].
    fn state(&self, state: State<'a>) -> Value<'a>;

    /// Emits a read or a write, whose `grid` is an input or a state of the stage. Returns the value
    /// of a read.
    fn reference(&mut self, builder: Builder<'a>, reference: Reference<'a>) -> Option<Value<'a>>;

    /// Emits the coordinate along `axis` of the point at `offset`.
    fn coordinate(&mut self, builder: Builder<'a>, axis: usize, offset: Point) -> Value<'a>;
}

/// Copies stage bodies to a [`Destination`], and remembers the values that it has copied.
pub struct Splicer<'a, D> {
    /// Where the copy goes.
    pub destination: D,
    /// The applies whose bodies are copied in place of reads of their results.
    inlines: Rc<dyn Fn(Apply<'a>) -> bool + 'a>,
    scopes: Vec<Scope<'a>>,
    /// The input or state that each argument of a copied stage's body stands for.
    outer: HashMap<Value<'a>, Value<'a>>,
    slices: HashMap<Vec<Value<'a>>, Rc<Slice<'a>>>,
    guards: Guards<'a>,
    operations: usize,
}

/// A block being filled.
struct Scope<'a> {
    builder: Builder<'a>,
    copies: HashMap<(Value<'a>, Point), Produced<'a>>,
    /// Whether the block is restricted by position. An inlined producer may not be hoisted out of
    /// such a block, since its reads might go out of bounds.
    confines: bool,
    /// The points that may reach the block, given the guards copied so far.
    points: Region,
}

/// The apply that can be inlined for this read of `temp`, and the offset at which to evaluate it.
pub fn inlinable<'a>(temp: Value<'a>, read: &Reference<'a>) -> Option<(Apply<'a>, Point)> {
    Some((movable_producer(temp)?, read.offset()?))
}

/// The apply that defines `temp`, if its body gives the same value wherever it is copied to.
pub fn movable_producer(temp: Value<'_>) -> Option<Apply<'_>> {
    let reads_memory = |apply: &Apply| apply.inputs().iter().any(|input| input.ty().is_field());
    Apply::defining(temp).filter(|apply| !apply.is_unrolled() && !reads_memory(apply))
}

impl<'a, D: Destination<'a>> Splicer<'a, D> {
    /// Starts a copy at `builder`.
    pub fn new(builder: Builder<'a>, destination: D) -> Self {
        Self {
            destination,
            inlines: Rc::new(|_| false),
            scopes: vec![Scope {
                builder,
                copies: HashMap::new(),
                confines: true,
                points: Bounds::EVERYWHERE.into(),
            }],
            outer: HashMap::new(),
            slices: HashMap::new(),
            guards: Guards::default(),
            operations: 0,
        }
    }

    /// Enables inlining of the movable producers for which `inlines` is true.
    pub fn inlining(self, inlines: impl Fn(Apply<'a>) -> bool + 'a) -> Self {
        let inlines = Rc::new(inlines);
        Self { inlines, ..self }
    }

    /// Declares that the copy runs only at `points`, so that guards which are constant there are
    /// folded.
    pub fn at_points(mut self, points: Bounds) -> Self {
        self.scopes[0].points = points.into();
        self
    }

    /// The builder for the innermost block that is being filled.
    pub fn builder(&self) -> Builder<'a> {
        self.scopes[self.scopes.len() - 1].builder
    }

    /// Computes `values`, of the body of `apply`, for the point at `offset`.
    pub fn evaluate(
        &mut self,
        apply: Apply<'a>,
        values: &[Value<'a>],
        offset: Point,
    ) -> Result<Vec<Produced<'a>>> {
        if !values
            .iter()
            .all(|&value| self.known(value, offset).is_some())
        {
            self.enter(*apply);
            let slice = self
                .slices
                .entry(values.to_vec())
                .or_insert_with(|| Rc::new(Slice::of(values)))
                .clone();
            self.copy_ops(&apply.body().ops(), offset, Some(&slice))?;
        }
        Ok(values
            .iter()
            .map(|&value| self.image(value, offset))
            .collect())
    }

    /// Copies the part of `op` that `slice` needs, for the point at `offset`. [`Self::enter`] must
    /// have been called for its stage, and `given` supplies the copies of the values that it uses.
    pub fn copy_one(
        &mut self,
        op: Op<'a>,
        offset: Point,
        given: impl IntoIterator<Item = (Value<'a>, Produced<'a>)>,
        slice: &Slice<'a>,
    ) -> Result<Vec<Option<Produced<'a>>>> {
        for (value, copy) in given {
            self.remember(&[value], offset, [copy]);
        }
        self.copy_ops(&[op], offset, Some(slice))?;
        let results = op.results().into_iter();
        Ok(results.map(|result| self.known(result, offset)).collect())
    }

    /// Copies operations of the body of `sweep`, whether or not anything uses them.
    pub fn copy(&mut self, sweep: Sweep<'a>, ops: &[Op<'a>], offset: Point) -> Result<()> {
        self.enter(*sweep);
        self.copy_ops(ops, offset, None)
    }

    /// Runs `fill` with the copy directed to `builder`, a nested block that only some points reach.
    /// Nothing is hoisted out of that block.
    pub fn within<T>(&mut self, builder: Builder<'a>, fill: impl FnOnce(&mut Self) -> T) -> T {
        self.nested(builder, true, self.points().clone(), fill)
    }

    fn nested<T>(
        &mut self,
        builder: Builder<'a>,
        confines: bool,
        points: Region,
        fill: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.scopes.push(Scope {
            builder,
            copies: HashMap::new(),
            confines,
            points,
        });
        let result = fill(self);
        self.scopes.pop();
        result
    }

    fn points(&self) -> &Region {
        &self.scopes[self.scopes.len() - 1].points
    }

    /// Records what the arguments of a stage's body stand for, before its operations are copied.
    pub fn enter(&mut self, stage: Stage<'a>) {
        let states = Sweep::of(*stage).into_iter().flat_map(Sweep::states);
        self.outer.extend(stage.bindings());
        self.outer
            .extend(states.map(|state| (state.parameter, self.destination.state(state))));
    }

    fn known(&self, value: Value<'a>, offset: Point) -> Option<Produced<'a>> {
        let mut inside_out = self.scopes.iter().rev();
        inside_out.find_map(|scope| scope.copies.get(&(value, offset)).copied())
    }

    fn image(&mut self, value: Value<'a>, offset: Point) -> Produced<'a> {
        match self.outer.get(&value) {
            Some(&grid) if grid.ty().as_grid().is_some() => grid.into(),
            Some(&scalar) => self.destination.scalar(scalar).into(),
            None => self
                .known(value, offset)
                .expect("operands are copied before their users"),
        }
    }

    fn remember(
        &mut self,
        values: &[Value<'a>],
        offset: Point,
        copies: impl IntoIterator<Item = Produced<'a>>,
    ) {
        let innermost = self.scopes.len() - 1;
        let keys = values.iter().map(|&value| (value, offset));
        self.scopes[innermost].copies.extend(keys.zip(copies));
    }

    /// Inlines one result of a producer, hoisted to the innermost block that is restricted by
    /// position. Data-dependent branches do not narrow a read's footprint, so hoisting out of them
    /// is safe, and lets all branches share the value.
    fn inline(&mut self, producer: Apply<'a>, result: usize, at: Point) -> Result<Value<'a>> {
        let home = self
            .scopes
            .iter()
            .rposition(|scope| scope.confines)
            .unwrap_or(0);
        let inner = self.scopes.split_off(home + 1);
        let resumed = self.builder();
        if let Some(open) = inner.first() {
            self.scopes[home].builder = resumed.before(open.builder.block().parent());
        }
        let produced = self.evaluate(producer, &computed_together(producer, result), at);
        self.scopes[home].builder = resumed;
        self.scopes.extend(inner);
        Ok(produced?[0].value)
    }
}

/// The values to copy when inlining one result of an apply, with that result first. If the body has
/// a branch or loop with several results, all used results of the apply are included, since slicing
/// it once for each would duplicate their shared work.
fn computed_together(apply: Apply<'_>, result: usize) -> Vec<Value<'_>> {
    let returned = apply.body().yielded();
    let forks = |op: Op| op.region_count() > 0 && op.results().len() > 1;
    let mut values = vec![returned[result]];
    if returned.len() > 1 && apply.body().ops().into_iter().any(forks) {
        let used = apply.results().into_iter().filter(|each| each.is_used());
        values.extend(used.map(|each| returned[each.position()]));
    }
    values
}
