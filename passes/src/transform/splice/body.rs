//! Copying into the body of another stage.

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
    /// Starts a copy into `stage`, which takes over the annotations of `model`.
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

    /// Makes the copy read `new` where the original reads `old`. `None` is for an input that no
    /// point ever reads, and a temp may stand for a state whose writes no point reaches.
    pub fn substitute(&mut self, old: Value<'a>, new: Option<Value<'a>>) {
        self.substitutes.insert(old, new);
    }

    /// The argument of the body that stands for `input`.
    pub fn parameter(&mut self, input: Value<'a>) -> Value<'a> {
        let add = || self.stage.add_input(self.rewriter, input);
        *self.parameters.entry(input).or_insert_with(add)
    }
}

impl<'a> Destination<'a> for StageBody<'_, 'a> {
    fn scalar(&mut self, input: Value<'a>) -> Value<'a> {
        self.parameter(input)
    }

    /// Not its output: in the `outs` form, an input or another state may have the same field.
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
    /// Ends the new apply with some `outputs` of `apply`, on a `tile` that is a multiple of its own.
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

    /// Fills the new stage with all of `stage`.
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

/// A copy of a stage, before it, that takes each input that it uses once. It computes the
/// producers that `inlines` picks.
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
