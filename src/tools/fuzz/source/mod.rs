//! Tests the front end: random `.stencil` text, against an evaluation of the tree that it was printed from.
//!
//! The interpreter cannot do that, since it runs what the front end has made.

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
    generate::Dice,
    steps,
    trial::{Agreement, Fault, Symptom},
    worker::Worker,
};
use crate::{Program, ReadOptions, Source, Target, driver::request::Settings};

/// The program of one seed, on one target.
#[derive(Clone, Serialize, Deserialize)]
pub struct SourceTrial {
    pub seed: u64,
    pub target: Target,
    /// The positions of the statements that reducing has taken away.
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

    /// The features that the program of a seed uses.
    pub fn features(seed: u64) -> impl IntoIterator<Item = &'static str> {
        let mut dice = Dice::new(seed);
        generate::model(&mut dice);
        dice.used
    }

    fn model(&self) -> Model {
        let mut model = generate::model(&mut Dice::new(self.seed));
        let mut positions = 0..;
        model
            .body
            .retain(|_| positions.next().is_some_and(|n| !self.omitted.contains(&n)));
        model
    }

    /// Its program, after a comment that says how it is run.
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
            Dice::new(key).within(-3.0..=3.0)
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

    /// Takes statements away for as long as it fails in the same way.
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
