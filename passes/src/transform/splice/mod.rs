//! Copies the body of a stage to another place, at an offset.
//!
//! This is the one engine behind inlining, unrolling, merging and lowering. It numbers values by
//! (value, offset), so its work follows the distinct values and not the paths to them.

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

/// What the operations of the dialect become in the place that a body is copied to.
pub trait Destination<'a> {
    /// The value there of a scalar input of the stage.
    fn scalar(&mut self, input: Value<'a>) -> Value<'a>;

    /// The `grid` by which it knows references to a state of the stage.
    fn state(&self, state: State<'a>) -> Value<'a>;

    /// Makes a read or a write, whose `grid` is an input or a state of the stage.
    fn reference(&mut self, builder: Builder<'a>, reference: Reference<'a>) -> Option<Value<'a>>;

    /// Makes one coordinate of the point at `offset`.
    fn coordinate(&mut self, builder: Builder<'a>, axis: usize, offset: Point) -> Value<'a>;
}

/// A copy in progress.
pub struct Splicer<'a, D> {
    /// Where the copy goes.
    pub destination: D,
    /// The applies whose bodies are copied in place of reads of their results.
    inlines: Rc<dyn Fn(Apply<'a>) -> bool + 'a>,
    scopes: Vec<Scope<'a>>,
    /// What each argument of a stage's body stands for.
    outer: HashMap<Value<'a>, Value<'a>>,
    slices: HashMap<Vec<Value<'a>>, Rc<Slice<'a>>>,
    guards: Guards<'a>,
    operations: usize,
}

/// A block being filled.
struct Scope<'a> {
    builder: Builder<'a>,
    copies: HashMap<(Value<'a>, Point), Produced<'a>>,
    /// Whether only some points get here, so that a producer may not be computed further out.
    confines: bool,
    /// The points that may get here, judging by the guards that were copied.
    points: Region,
}

/// The apply that can stand in for this read of `temp`, and the offset at which it would.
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

    /// Makes it inline the producers that it can and that `inlines` picks.
    pub fn inlining(self, inlines: impl Fn(Apply<'a>) -> bool + 'a) -> Self {
        let inlines = Rc::new(inlines);
        Self { inlines, ..self }
    }

    /// Tells it that the copy runs only at `points`, which may settle guards.
    pub fn at_points(mut self, points: Bounds) -> Self {
        self.scopes[0].points = points.into();
        self
    }

    /// The place that it is filling.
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

    /// Copies what `slice` needs of one operation, of a stage that it has entered, for the point at
    /// `offset`. `given` has the copies of the values that it uses.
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

    /// Goes on in a nested block that only some points reach, for as long as `fill` runs.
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

    /// Learns what the arguments of a stage's body stand for.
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

    /// Computes a producer's result as far out as is safe. Branches on data narrow no halo, so
    /// above them it is as safe as inside, and there all of them share it.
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

/// The returned value of one result of an apply, and after it those of the others that are in use,
/// if a branch yields several values. Slicing such a branch for each would repeat what they share.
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
