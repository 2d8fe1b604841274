//! Finds how many steps a pass should make, and tunes the kernels of the best.

use std::time::Duration;

use halocline_core::diagnostic::Result;
use halocline_runtime::Device;
use itertools::Itertools;

use super::{Tuned, Tuner};
use crate::{
    Program,
    driver::simulation::{CHOICES, TimeStep},
    io::case::window,
};

/// How many numbers of steps go on to have their kernels tuned.
const FINALISTS: usize = 2;

/// No more steps are tried once a pass is so many times slower than the best.
const HOPELESS: f64 = 1.5;

impl Tuner<'_> {
    /// All its times are those of one step.
    pub(super) fn run_steps(&self, device: &Device, program: &Program) -> Result<Tuned> {
        let step = TimeStep::of(program, self.steps)?;
        let planned = step.planned_steps(device.machine(), self.settings)?;
        let tune = |steps: u64, patience| {
            let (mut settings, pass) = (self.settings.clone(), step.pass(steps)?);
            settings.schedule.temporal_blocking = Some(steps);
            let tuner = Tuner {
                settings: &settings,
                patience,
                ..*self
            };
            // A pass has arrays that no file has: wider ones, and second ones.
            let windows = window::all(pass.signature());
            let arrays = pass.random_inputs(&windows)?;
            let mut tuned = tuner.run_on(device, &arrays)?;
            for trial in tuned.trials.iter_mut().chain([&mut tuned.best]) {
                trial.microseconds /= (steps * step.length) as f64;
            }
            Result::Ok(tuned)
        };

        let untuned = tune(planned, Duration::ZERO)?.best;
        let (untuned_microseconds, mut trials) = (untuned.microseconds, vec![untuned]);
        let is_open = self.settings.schedule.is_empty() && step.has_state();
        let others = CHOICES
            .into_iter()
            .filter(|&steps| steps != planned && steps <= step.count);
        for steps in others.filter(|_| is_open) {
            let Ok(Tuned { best, .. }) = tune(steps, Duration::ZERO) else {
                break;
            };
            let is_far_behind = best.microseconds > HOPELESS * untuned_microseconds;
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
            let tuned = tune(steps, self.patience / finalists.len() as u32)?;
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
