//! Fits the cost model's coefficients to measured timings, and cross-validates the fit.

mod search;
mod timings;

use halocline_core::target::Hardware;
use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

use self::search::minimise;
pub(crate) use self::timings::{Sample, Timings};

/// The number of cross-validation folds. Each fold of programs is held out of one fit.
const FOLDS: usize = 5;

/// The threshold of the Huber loss: errors in log space beyond it count linearly instead of
/// quadratically, so that a few outlying kernels do not distort the fit.
const OUTLIER: f64 = 0.1;

/// The weight in the loss of a program's bias, the mean log error over its schedules. It is below 1
/// because a shared bias does not change how the schedules are ranked.
const BIAS_WEIGHT: f64 = 0.3;

/// The weight of the regularisation term, which keeps a coefficient near its starting value when
/// the timings barely constrain it.
const PRIOR_WEIGHT: f64 = 1e-4;

/// How well the cost model, with a given hardware description, predicts one program's schedules.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Score {
    /// The median relative error of the predicted run times.
    pub time_error: f64,
    /// The median relative error of the predicted register counts, if the device reported them.
    pub register_error: Option<f64>,
    /// How much slower the schedule that the model ranks first is than the fastest one measured:
    /// 0.1 means 10% slower.
    pub regret: f64,
}

/// Returns the hardware description whose coefficients best fit the timings, searching from
/// `start`.
pub(crate) fn fit(start: Hardware, programs: &[&Timings]) -> Hardware {
    let (for_registers, for_time): (Vec<_>, Vec<_>) = (start.fitted.figures().into_iter())
        .filter(|&(_, value)| value > 0.0)
        .partition(|(name, _)| name.ends_with("registers") || name.starts_with("registers"));
    let mean = |loss: &(dyn Fn(&Timings) -> f64 + Sync)| {
        let losses: Vec<f64> = programs.par_iter().map(|each| loss(each)).collect();
        losses.iter().sum::<f64>() / programs.len() as f64
    };
    // Fit the register coefficients first: predicted times depend on predicted register counts, but
    // not the other way round.
    let hardware = adjust(start, &for_registers, |hardware| {
        mean(&|program| mean_loss(program.register_errors(hardware)))
    });
    adjust(hardware, &for_time, |hardware| {
        mean(&|program| {
            let errors = program.time_errors(hardware);
            let bias = errors.iter().sum::<f64>() / errors.len() as f64;
            BIAS_WEIGHT * huber(bias) + mean_loss(errors.iter().map(|each| each - bias).collect())
        })
    })
}

/// Scores each program under a fit that held out its fold. Timings with the same program name share
/// a fold. Returns `None` if there is only one name, which leaves nothing to fit to.
pub(crate) fn cross_validate(start: Hardware, programs: &[Timings]) -> Option<Vec<Score>> {
    let names = programs
        .iter()
        .map(|each| &each.program)
        .unique()
        .collect_vec();
    let fold = |program: &Timings| Some(names.iter().position(|&n| *n == program.program)? % FOLDS);
    let fits = (0..FOLDS.min(names.len())).map(|held_out| {
        let rest = programs.iter().filter(|each| fold(each) != Some(held_out));
        let rest = rest.collect_vec();
        (!rest.is_empty()).then(|| fit(start, &rest))
    });
    let fits: Vec<Hardware> = fits.collect::<Option<_>>()?;
    (programs.iter())
        .map(|program| Some(Score::of(&fits[fold(program)?], program)))
        .collect()
}

/// Rescales the named coefficients in `figures` to minimise `loss`. The search is over the
/// logarithms of the scale factors, so every coefficient stays positive.
fn adjust(start: Hardware, figures: &[(String, f64)], loss: impl Fn(&Hardware) -> f64) -> Hardware {
    let scaled = |logarithms: &[f64]| {
        let figures = figures.iter().zip(logarithms);
        let figures = figures.map(|((name, value), by)| (&**name, rounded(value * by.exp())));
        start.with(figures).unwrap_or(start)
    };
    scaled(&minimise(figures.len(), |logarithms| {
        let distance: f64 = logarithms.iter().map(|each| each * each).sum();
        loss(&scaled(logarithms)) + PRIOR_WEIGHT * distance
    }))
}

/// Rounds to four significant digits, which is already more than the timings can resolve.
fn rounded(figure: f64) -> f64 {
    format!("{figure:.3e}").parse().unwrap_or(figure)
}

fn huber(error: f64) -> f64 {
    let inner = error.abs().min(OUTLIER);
    inner * (2.0 * error.abs() - inner)
}

fn mean_loss(errors: Vec<f64>) -> f64 {
    errors.iter().copied().map(huber).sum::<f64>() / errors.len().max(1) as f64
}

/// The median of some numbers, if there are any.
pub(crate) fn median(numbers: impl IntoIterator<Item = f64>) -> Option<f64> {
    let sorted = numbers.into_iter().sorted_by(f64::total_cmp).collect_vec();
    sorted.get(sorted.len() / 2).copied()
}

impl Score {
    pub fn of(hardware: &Hardware, program: &Timings) -> Self {
        let typical = |errors: Vec<f64>| median(errors.into_iter().map(|e| e.exp_m1().abs()));
        let least = |by: &dyn Fn(&Sample) -> f64| {
            let best = program
                .samples
                .iter()
                .min_by(|a, b| by(a).total_cmp(&by(b)));
            best.map_or(1.0, |sample| sample.seconds)
        };
        let chosen = least(&|sample| sample.workload.seconds(&program.described_by(hardware)));
        Self {
            time_error: typical(program.time_errors(hardware)).unwrap_or(0.0),
            register_error: typical(program.register_errors(hardware)),
            regret: chosen / least(&|sample| sample.seconds) - 1.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use halocline_core::target::Machine;
    use halocline_passes::autoschedule::{Workload, model::TiledFeatures};

    use super::*;

    /// Synthetic timings: the model's own predictions on `device`, for schedules that range from
    /// memory-bound to compute-bound.
    fn program(number: u32, device: &Hardware) -> Timings {
        let sample = |step: u32| {
            let kernel = TiledFeatures {
                read: 1e8 * f64::from(1 + number),
                steps: 1e7,
                instructions: 40.0 * f64::from(step * step),
                width: 1.0,
                ..TiledFeatures::default()
            };
            let workload = Workload {
                kernels: vec![(kernel, 1.0)],
                launches: 1.0,
            };
            Sample {
                seconds: workload.seconds(device),
                workload,
                registers: None,
            }
        };
        Timings::new(
            format!("p{number}"),
            String::new(),
            device.datasheet,
            (1..8).map(sample).collect(),
        )
    }

    #[test]
    fn a_fit_predicts_programs_that_it_has_not_seen() {
        let start = Hardware::built_in(Machine::Cpu);
        let others = [("memory_efficiency", 0.5), ("instructions_per_cycle", 20.0)];
        let device = start.with(others).unwrap();
        let programs = (0..3).map(|number| program(number, &device)).collect_vec();
        let held_out = cross_validate(start, &programs).unwrap();
        for (program, score) in programs.iter().zip(held_out) {
            assert!(Score::of(&start, program).time_error > 0.3);
            assert!(score.time_error < 0.02, "{}", score.time_error);
        }
        assert!(cross_validate(start, &programs[..1]).is_none());
    }
}
