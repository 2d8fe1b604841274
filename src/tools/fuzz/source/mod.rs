//! Fuzzes the front end: compiles random `.stencil` text, and compares the results with a direct
//! evaluation of the tree from which the text was printed.
//!
//! The interpreter cannot be the reference here, because it runs the front end's own output.

mod evaluate;
mod generate;
mod model;
mod print;

use std::sync::Arc;

use halocline_core::{diagnostic::Result, geometry::Point};
use halocline_runtime::Device;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::{evaluate::Evaluation, model::Model};
use super::{
    CRC,
    generate::Random,
    steps,
    trial::{Agreement, Fault, Symptom},
    worker::Worker,
};
use crate::{Program, ReadOptions, Source, Target, driver::request::Settings};

/// One test of the front end: the `.stencil` program generated from a seed, on one target.
#[derive(Clone, Serialize, Deserialize)]
pub struct SourceTrial {
    pub seed: u64,
    pub target: Target,
    /// The indices of the top-level statements that the reducer has removed.
    omitted: Vec<usize>,
}

impl SourceTrial {
    pub fn new(seed: u64, target: Target) -> Self {
        Self {
            seed,
            target,
            omitted: Vec::new(),
        }
    }

    /// The names of the language features that the program for `seed` uses.
    pub fn features(seed: u64) -> impl IntoIterator<Item = &'static str> {
        let mut random = Random::new(seed);
        generate::model(&mut random);
        random.used
    }

    fn model(&self) -> Model {
        let mut model = generate::model(&mut Random::new(self.seed));
        let mut positions = 0..;
        model
            .body
            .retain(|_| positions.next().is_some_and(|n| !self.omitted.contains(&n)));
        model
    }

    /// The program's source text, headed by a comment with its domain, steps and scalar arguments.
    pub fn text(&self) -> String {
        let model = self.model();
        let Model {
            domain,
            steps,
            dt,
            n,
            ..
        } = model;
        let domain = domain.iter().format("x");
        format!(
            "# --domain {domain} --steps {steps}, with dt = {dt} and n = {n}\n{}",
            print::text(&model)
        )
    }

    /// Runs the program, and compares every element of its fields, halos included, bit for bit.
    pub fn run(&self, device: Option<Arc<Device>>) -> std::result::Result<Agreement, Fault> {
        let model = self.model();
        let options = ReadOptions {
            domain: Some(model.domain),
            ..ReadOptions::default()
        };
        let program = Program::read(&Source::new("fuzz.stencil", &self.text()), &options);
        let program = program.map_err(Symptom::Refused.of())?;
        let input = |variable: usize, point: Point| -> f64 {
            let key = CRC.checksum(bytemuck::cast_slice(&[
                [self.seed as i64, variable as i64, 0],
                point,
            ]));
            Random::new(key).within(-3.0..=3.0)
        };

        let mut case = program.case().map_err(Symptom::Refused.of())?;
        let mut fields = Vec::new();
        for (number, parameter) in program.signature().parameters.iter().enumerate() {
            let words: &mut [u64] = bytemuck::cast_slice_mut(case.arrays[number].bytes_mut());
            let variable = model
                .variables
                .iter()
                .position(|each| each.name == parameter.name);
            let Some((variable, field)) = variable.zip(parameter.field.as_ref()) else {
                words[0] = if parameter.name == "dt" {
                    model.dt.to_bits()
                } else {
                    model.n as u64
                };
                continue;
            };
            let along = |axis| {
                if field.axes.contains(axis) {
                    field.bounds.range(axis)
                } else {
                    0..1
                }
            };
            let points = itertools::iproduct!(along(2), along(1), along(0))
                .map(|(k, j, i)| [i, j, k])
                .collect_vec();
            words
                .iter_mut()
                .set_from(points.iter().map(|&point| input(variable, point).to_bits()));
            fields.push((number, variable, points));
        }
        let executable = program.compile_for(device.clone(), &Settings::default());
        let executable = executable.map_err(Symptom::CompilerFailed.of())?;
        for _ in 0..model.steps {
            executable
                .run_guarded(&mut case)
                .map_err(Symptom::RunFailed.of())?;
        }

        let (mut evaluation, mut agreement) =
            (Evaluation::of(&model, &input), Agreement::default());
        for (number, variable, points) in fields {
            for (point, &found) in points
                .into_iter()
                .zip(case.arrays[number].elements::<f64>())
            {
                let expected = evaluation.result(variable, point);
                if found.to_bits() != expected.to_bits() {
                    let name = &model.variables[variable].name;
                    return Err(Symptom::WrongResult.with(format!(
                        "`{name}` at {point:?} is {found:?}, not {expected:?}"
                    )));
                }
                let has_changed = found != input(variable, point);
                agreement.changed += u64::from(has_changed);
                agreement.finite += u64::from(has_changed && found.is_finite());
            }
        }
        device.map_or(Ok(()), |device| steps::check(self.seed, &program, &device))?;
        Ok(agreement)
    }

    /// Removes top-level statements one at a time, keeping each removal after which the trial still
    /// fails in the same way.
    pub fn reduce(mut self, mut fault: Fault, worker: &mut Worker) -> Result<(Self, Fault)> {
        for position in (0..self.model().body.len()).rev() {
            let mut smaller = self.clone();
            smaller.omitted.push(position);
            if let Some(own) = worker
                .run_source(smaller.clone())?
                .err()
                .filter(|own| own.kind() == fault.kind())
            {
                (self, fault) = (smaller, own);
            }
        }
        Ok((self, fault))
    }
}
