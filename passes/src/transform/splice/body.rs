//! The splice destination that copies into the body of another stage.

use std::{array, collections::HashMap};

use halocline_core::{
    diagnostic::Result,
    geometry::{Bounds, Point},
};
use halocline_dialects::{
    ir::{Builder, Op, Rewriter, Value},
    stencil::{Apply, Reference, Stage, State, Sweep},
};
use itertools::Itertools;

use super::{Destination, Splicer, zero};

/// The body of a new stage, which gains inputs as the copy needs them.
pub struct StageBody<'r, 'a> {
    rewriter: &'r Rewriter<'a>,
    stage: Stage<'a>,
    parameters: HashMap<Value<'a>, Value<'a>>,
    substitutes: HashMap<Value<'a>, Option<Value<'a>>>,
}

impl<'r, 'a> StageBody<'r, 'a> {
    /// Creates a splicer that copies into `stage`. The stage inherits the annotations of `model`,
    /// such as its name and schedule.
    pub fn splicer(
        rewriter: &'r Rewriter<'a>,
        stage: Stage<'a>,
        model: Op<'a>,
    ) -> Splicer<'a, Self> {
        for (name, value) in model.annotations() {
            rewriter.set_attribute(*stage, &name, value);
        }
        let states = |op| Sweep::of(op).into_iter().flat_map(Sweep::states);
        let parameters = states(model)
            .zip(states(*stage))
            .map(|(old, new)| (old.parameter, new.parameter))
            .collect();
        let body = Self {
            rewriter,
            stage,
            parameters,
            substitutes: HashMap::new(),
        };
        Splicer::new(rewriter.at_end(stage.body()), body)
    }

    /// Makes the copy access `new` where the original accesses `old`. With `None`, reads give zero.
    /// If a temp replaces a state, writes are dropped, so no point may reach them.
    pub fn substitute(&mut self, old: Value<'a>, new: Option<Value<'a>>) {
        self.substitutes.insert(old, new);
    }

    /// The body's argument for `input`, which is added to the stage's inputs on first use.
    pub fn parameter(&mut self, input: Value<'a>) -> Value<'a> {
        let add = || self.stage.add_input(self.rewriter, input);
        *self.parameters.entry(input).or_insert_with(add)
    }
}

impl<'a> Destination<'a> for StageBody<'_, 'a> {
    fn scalar(&mut self, input: Value<'a>) -> Value<'a> {
        self.parameter(input)
    }

    /// Identifies a state by its body argument and not by its output, because in the `outs` form an
    /// input or another state may have the same field.
    fn state(&self, state: State<'a>) -> Value<'a> {
        state.parameter
    }

    fn reference(
        &mut self,
        builder: Builder<'a>,
        mut reference: Reference<'a>,
    ) -> Option<Value<'a>> {
        let substitute = self.substitutes.get(&reference.grid).copied();
        let Some(grid) = substitute.unwrap_or(Some(reference.grid)) else {
            return Some(zero(builder, reference.grid.grid().element));
        };
        if reference.written.is_some() && grid.ty().is_temp() {
            return None;
        }
        reference.grid = self.parameter(grid);
        builder.reference(&reference).results().pop()
    }

    fn coordinate(&mut self, builder: Builder<'a>, axis: usize, offset: Point) -> Value<'a> {
        builder.coordinate(axis, offset)
    }
}

impl<'a> Splicer<'a, StageBody<'_, 'a>> {
    /// Copies the chosen `outputs` of `apply` for each lane of `tile`, and emits the
    /// `stencil.return`. `tile` must be a multiple of the tile of `apply`.
    pub fn return_outputs(
        &mut self,
        apply: Apply<'a>,
        outputs: &[usize],
        tile: Point,
    ) -> Result<()> {
        let (returned, own_tile, own_lanes) = (apply.returned(), apply.tile(), apply.lanes());
        let mut values = vec![Vec::new(); outputs.len()];
        for lane in Bounds::new([0; 3], tile).points() {
            let own_lane: Point = array::from_fn(|axis| lane[axis] % own_tile[axis]);
            let number = own_lanes
                .iter()
                .position(|&each| each == own_lane)
                .unwrap_or(0);
            let originals = outputs
                .iter()
                .map(|&output| returned[output][number])
                .collect_vec();
            let offset = array::from_fn(|axis| lane[axis] - own_lane[axis]);
            let copies = self.evaluate(apply, &originals, offset)?;
            for (lanes, (copy, original)) in
                values.iter_mut().zip(copies.into_iter().zip(originals))
            {
                lanes.push(copy.like(self.builder(), original));
            }
        }
        self.builder().stencil_return(&values.concat(), tile);
        Ok(())
    }

    /// Copies the whole body of `stage` into the new stage.
    pub fn copy_all(&mut self, stage: Stage<'a>) -> Result<()> {
        match (Apply::of(*stage), Sweep::of(*stage)) {
            (Some(apply), _) => self.return_outputs(
                apply,
                &(0..apply.outputs().len()).collect_vec(),
                apply.tile(),
            ),
            (_, sweep) => sweep.map_or(Ok(()), |sweep| {
                self.copy(sweep, &sweep.body().ops(), [0; 3])
            }),
        }
    }
}

/// An empty apply before `apply`, with some of its `outputs`.
pub fn apply_like<'a>(rewriter: &Rewriter<'a>, apply: Apply<'a>, outputs: &[usize]) -> Apply<'a> {
    let (builder, all) = (rewriter.before(**apply), apply.outputs());
    let outputs = outputs.iter().map(|&output| all[output]).collect_vec();
    match apply.bounds().filter(|_| apply.writes_fields()) {
        Some(bounds) => builder.apply_to(&outputs, bounds).0,
        None => {
            builder
                .apply(&outputs.into_iter().map(Value::ty).collect_vec())
                .0
        }
    }
}

/// An empty sweep before `sweep`, with the same states.
pub fn sweep_like<'a>(rewriter: &Rewriter<'a>, sweep: Sweep<'a>) -> Sweep<'a> {
    let builder = rewriter.before(**sweep);
    match sweep.bounds().filter(|_| sweep.writes_fields()) {
        Some(bounds) => {
            builder
                .sweep_to(sweep.axis(), &sweep.destinations(), bounds)
                .0
        }
        None => {
            let states = sweep
                .states()
                .into_iter()
                .map(|state| (state.output.grid(), state.init));
            builder
                .sweep(sweep.axis(), &states.collect_vec(), sweep.bounds())
                .0
        }
    }
}

/// Inserts a copy of a stage before it, without unused or duplicate inputs, and with the producers
/// for which `inlines` is true inlined.
pub fn rebuilt<'a>(
    rewriter: &Rewriter<'a>,
    stage: Stage<'a>,
    inlines: impl Fn(Apply<'a>) -> bool + 'a,
) -> Result<Stage<'a>> {
    let outputs = (0..stage.outputs().len()).collect_vec();
    let apply = Apply::of(*stage).map(|apply| *apply_like(rewriter, apply, &outputs));
    let sweep = Sweep::of(*stage).map(|sweep| *sweep_like(rewriter, sweep));
    let copy = apply.or(sweep).expect("a stage is an apply or a sweep");
    StageBody::splicer(rewriter, copy, *stage)
        .inlining(inlines)
        .copy_all(stage)?;
    Ok(copy)
}
