//! Tunes a simulation: times several lengths of time block, then tunes the kernels of the fastest.

use std::time::Duration;

use halocline_core::diagnostic::Result;
use halocline_runtime::Device;
use itertools::Itertools;

use super::{Tuned, Tuner};
use crate::{
    Program,
    driver::simulation::{BLOCK_LENGTHS, TimeStep},
    io::case::window,
};

/// How many of the fastest block lengths go on to have their kernels tuned.
const FINALISTS: usize = 2;

/// No longer time block is tried once one is this many times slower per step than the untuned one.
const MAX_SLOWDOWN: f64 = 1.5;

impl Tuner<'_> {
    /// Tunes the length of the time block and its kernels. All times in the result are per step.
    pub(super) fn run_steps(&self, device: &Device, program: &Program) -> Result<Tuned> {
        let step = TimeStep::of(program, self.steps)?;
        let planned = step.planned_steps(device.machine(), self.settings)?;
        let tune = |steps: u64, time_limit| {
            let (mut settings, block) = (self.settings.clone(), step.block_program(steps)?);
            settings.schedule.temporal_blocking = Some(steps);
            let tuner = Tuner {
                settings: &settings,
                time_limit,
                ..*self
            };
            // Use random inputs: a time block has wider halos and second buffers, which no input
            // file holds.
            let windows = window::all(block.signature());
            let arrays = block.random_inputs(&windows)?;
            let mut tuned = tuner.run_on(device, &arrays)?;
            for trial in tuned.trials.iter_mut().chain([&mut tuned.best]) {
                trial.microseconds /= (steps * step.length) as f64;
            }
            Result::Ok(tuned)
        };

        let untuned = tune(planned, Duration::ZERO)?.best;
        let (untuned_microseconds, mut trials) = (untuned.microseconds, vec![untuned]);
        let is_open = self.settings.schedule.is_empty() && step.has_state();
        let others = BLOCK_LENGTHS
            .into_iter()
            .filter(|&steps| steps != planned && steps <= step.count);
        for steps in others.filter(|_| is_open) {
            let Ok(Tuned { best, .. }) = tune(steps, Duration::ZERO) else {
                break;
            };
            let is_far_behind = best.microseconds > MAX_SLOWDOWN * untuned_microseconds;
            trials.push(best);
            if steps > planned && is_far_behind {
                break;
            }
        }
        trials.sort_by(|a, b| a.microseconds.total_cmp(&b.microseconds));
        let finalists = trials.iter().take(FINALISTS);
        let finalists = finalists.filter_map(|trial| trial.schedule.temporal_blocking);
        let (finalists, mut best) = (finalists.collect_vec(), trials[0].clone());
        for &steps in &finalists {
            let tuned = tune(steps, self.time_limit / finalists.len() as u32)?;
            trials.extend(tuned.trials);
            if tuned.best.microseconds < best.microseconds {
                best = tuned.best;
            }
        }
        Ok(Tuned {
            best,
            untuned_microseconds,
            trials,
        })
    }
}
