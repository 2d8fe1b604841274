//! Stops a simulation whose state turns to NaN or infinity, and finds the step at which it did.
//!
//! The state is looked at only now and then, since that brings it to the host. A copy of a sound state is
//! kept, from which the first bad step is found by bisection.
//!
//! Missing values, such as land, are NaN from the start. If their number holds still over the second step,
//! no more may appear. If they spread, only an infinity or the end of a field's last number in the domain
//! counts.

use halocline_core::{
    array::{Array, SHARE_BYTES},
    diagnostic::{Diagnostic, Result},
    element::Scalar,
};
use indicatif::ProgressBar;
use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::{Simulation, State};
use crate::io::case::window;

/// The fewest steps between two copies of the state, and between looks that no output calls for.
const MIN_INTERVAL: u64 = 1024;

/// The steps after which missing values have reached all fields that they do not spread through.
const SETTLING_STEPS: u64 = 2;

/// Looks after the state of one simulation. All ranks use it together.
pub(crate) struct Watch<'s> {
    simulation: &'s Simulation<'s>,
    /// The parameters whose values pass from one step to the next.
    fields: Vec<usize>,
    /// What each of them held when it was last found sound.
    sound: Vec<Census>,
    /// Whether missing values may yet reach further points.
    is_spreading: bool,
    started_with_infinities: bool,
    /// The steps that this run has made, up to the last look.
    done: u64,
    /// The steps up to a sound state, and this rank's share of each parameter that changes.
    checkpoint: (u64, Vec<Option<Array>>),
}

/// How many values of a field there are of each class.
#[derive(Clone, Copy, Default, PartialEq)]
struct Census {
    /// Only those in the domain, since a halo keeps its numbers whatever happens.
    finite: u64,
    infinite: u64,
    nan: u64,
}

impl<'s> Watch<'s> {
    /// Starts to watch a simulation that begins with these inputs.
    pub fn new(simulation: &'s Simulation<'s>, inputs: &[Array]) -> Result<Self> {
        let (step, numbers) = (&simulation.step, 0..inputs.len());
        let is_read = |&number: &usize| {
            step.cycle(number)
                .into_iter()
                .any(|role| step.program.needs_input(role))
        };
        let read = numbers.clone().filter(is_read).collect_vec();
        let censuses =
            simulation.censuses(&read, |number| simulation.census(number, &inputs[number]))?;
        let is_spreading = censuses.iter().any(|each| each.nan + each.infinite > 0);
        let started_with_infinities = censuses.iter().any(|each| each.infinite > 0);
        let (fields, sound) = izip!(read, censuses)
            .filter(|&(number, _)| step.changes(number))
            .unzip();
        let copies = numbers.map(|number| {
            step.changes(number)
                .then(|| inputs[number].try_clone())
                .transpose()
        });
        Ok(Self {
            simulation,
            fields,
            sound,
            is_spreading,
            started_with_infinities,
            done: 0,
            checkpoint: (0, copies.try_collect()?),
        })
    }

    /// The most steps that may be made before the next look. They double, so that looks cost a long run
    /// nothing, and at most half of a run is wasted.
    pub fn patience(&self) -> u64 {
        match self.is_spreading && self.done < SETTLING_STEPS {
            true => 1,
            false => self.done.max(MIN_INTERVAL),
        }
    }

    /// Gives back the state after `done` steps, if it is sound.
    pub fn inspect(
        &mut self,
        state: Box<dyn State + 's>,
        done: u64,
    ) -> Result<Box<dyn State + 's>> {
        let found = self.censuses(&*state)?;
        if let Some(fault) = self.fault(&found) {
            return Err(self.trace(state, done, fault)?);
        }
        if done - self.checkpoint.0 >= MIN_INTERVAL {
            self.save(&*state, done)?;
        }
        if done == SETTLING_STEPS && found == self.sound {
            self.is_spreading = false;
        }
        (self.sound, self.done) = (found, done);
        Ok(state)
    }

    fn censuses(&self, state: &dyn State) -> Result<Vec<Census>> {
        let own = |number| self.simulation.census(number, &state.held(number)?);
        self.simulation.censuses(&self.fields, own)
    }

    /// The first field that is no longer sound, and what it holds.
    fn fault(&self, found: &[Census]) -> Option<(usize, &'static str)> {
        // Values may move between fields, as they do in a rotation.
        let grows = |class: fn(&Census) -> u64| {
            found.iter().map(class).sum::<u64>() > self.sound.iter().map(class).sum()
        };
        // Infinities among the inputs spread like missing values.
        let has_infinities = self.is_spreading && self.started_with_infinities;
        let is_infinite = grows(|each| each.infinite) && !has_infinities;
        let is_nan = grows(|each| each.nan);
        izip!(&self.fields, found, &self.sound).find_map(|(&number, now, before)| {
            let is_lost = !self.is_spreading || now.finite == 0 && before.finite > 0;
            if is_infinite && now.infinite > before.infinite {
                Some((number, "infinity"))
            } else {
                (is_nan && is_lost && now.nan > before.nan).then_some((number, "NaN"))
            }
        })
    }

    fn save(&mut self, state: &dyn State, done: u64) -> Result<()> {
        self.checkpoint.0 = done;
        for (number, copy) in self.checkpoint.1.iter_mut().enumerate() {
            if copy.take().is_some() {
                *copy = Some(state.held(number)?);
            }
        }
        Ok(())
    }

    /// The error for a state that has a fault after `bad` steps, with the first step that had one.
    fn trace(
        &mut self,
        mut state: Box<dyn State + 's>,
        mut bad: u64,
        mut fault: (usize, &str),
    ) -> Result<Diagnostic> {
        let (program, mut good) = (self.simulation.step.program, self.done);
        while good + 1 < bad {
            let (middle, (start, copies)) = (good.midpoint(bad), &self.checkpoint);
            let array = |(number, copy): (usize, &Option<Array>)| {
                copy.as_ref()
                    .map_or_else(|| state.held(number), Array::try_clone)
            };
            let arrays = copies.iter().enumerate().map(array).try_collect()?;
            // The device may not have room for two states.
            drop(state);
            state = self
                .simulation
                .resume(arrays, program.first_step() + start)?;
            state.advance(middle - start, &ProgressBar::hidden())?;
            match self.fault(&self.censuses(&*state)?) {
                Some(earlier) => (bad, fault) = (middle, earlier),
                None => {
                    good = middle;
                    self.save(&*state, middle)?;
                }
            }
        }
        let step = program.first_step() + bad * self.simulation.step.length;
        let (name, value) = (&program.signature().parameters[fault.0].name, fault.1);
        Ok(
            Diagnostic::new(format!("`{name}` turned to {value} in step {step}"))
                .note("`--allow-nan` lets a simulation go on with NaN and infinity"),
        )
    }
}

impl Simulation<'_> {
    /// The census of this rank's share of a parameter.
    fn census(&self, number: usize, array: &Array) -> Result<Census> {
        let Some(field) = &self.signature().parameters[number].field else {
            return Ok(Census::of(array));
        };
        let (domain, mut inside) = (
            self.step.program.domain(),
            self.window(self.grid.world.rank, number),
        );
        for (held, axis) in inside.iter_mut().zip(field.axes.iter()) {
            let index = |at: i64| {
                ((at - field.bounds.lo[axis]).max(0) as usize).clamp(held.start, held.end)
                    - held.start
            };
            *held = index(0)..index(domain[axis]);
        }
        let all = Census::of(array);
        let finite = match all.nan + all.infinite {
            0 => window::count(&inside) as u64,
            _ => Census::of(&window::cut(array, &inside)?).finite,
        };
        Ok(Census { finite, ..all })
    }

    /// The census of each of some fields over all ranks, given that of this rank's share.
    fn censuses(
        &self,
        fields: &[usize],
        own: impl Fn(usize) -> Result<Census>,
    ) -> Result<Vec<Census>> {
        let total = |&number: &usize| {
            let Census {
                finite,
                infinite,
                nan,
            } = own(number)?;
            let ranks = self.grid.world.all_gather(&[finite, infinite, nan])?;
            let [finite, infinite, nan] =
                [0, 1, 2].map(|class| ranks.iter().map(|each| each[class]).sum());
            Ok(Census {
                finite,
                infinite,
                nan,
            })
        };
        fields.iter().map(total).collect()
    }
}

impl Census {
    fn of(array: &Array) -> Self {
        match array.element() {
            Scalar::F32 => Self::of_floats::<f32>(array.elements()),
            Scalar::F64 => Self::of_floats::<f64>(array.elements()),
            _ => Self::default(),
        }
    }

    fn of_floats<T: Copy + Into<f64> + Sync>(values: &[T]) -> Self {
        let count = |class: fn(f64) -> bool| {
            let shares = values.par_chunks(SHARE_BYTES / size_of::<T>());
            shares
                .map(|share| share.iter().filter(|&&value| class(value.into())).count() as u64)
                .sum::<u64>()
        };
        let (all, finite) = (values.len() as u64, count(f64::is_finite));
        let nan = if finite == all { 0 } else { count(f64::is_nan) };
        Self {
            finite,
            infinite: all - finite - nan,
            nan,
        }
    }
}
