//! What the compiler decides by itself, as a schedule, and what else it could.

use halocline_core::{diagnostic::Result, target::Machine};
use halocline_dialects::{
    schedule::{KERNEL, Key, MARCH, NAME, Pins, Scope, Setting, TILE},
    stencil::Stage,
};
use halocline_passes::{
    autoschedule::trials::Trials,
    decisions::{Decisions, StagePins},
    manager::Registry,
    pipeline::Level,
};
use itertools::Itertools;

use crate::{
    Program,
    driver::{request::Settings, schedule::Schedule},
};

/// The decisions of one run of the optimisations.
pub struct Survey {
    /// A schedule that leads to the same kernels.
    pub schedule: Schedule,
    /// What the planner said of each stage.
    pub fusion: StagePins,
    pub kernels: Vec<TunableKernel>,
}

pub struct TunableKernel {
    /// A stage that it stores, by which a schedule reaches it.
    pub name: String,
    /// What the user has pinned of it.
    pinned: Pins,
    pub trials: Trials,
}

fn is_about_fusion(key: &str) -> bool {
    Key::named(key).is_some_and(|key| key.scope == Scope::Stage)
}

impl Survey {
    /// Runs the default optimisations, with the planner's own budget or with another.
    pub fn of(
        program: &Program,
        machine: Machine,
        mut settings: Settings,
        budget: Option<usize>,
    ) -> Result<Self> {
        if let Some(budget) = budget {
            let pipeline =
                Registry::default().pipeline(&format!("stencil-optimize{{budget={budget}}}"))?;
            settings.pipeline = Some(pipeline);
        }
        let mut decisions = Decisions::default();
        let module = program.lowered(machine, &settings, Level::Stencil, Some(&mut decisions))?;
        let (pinned, fusion) = (
            decisions.pinned,
            decisions.fusion.unwrap_or_default().stages,
        );
        let stages = Stage::all_in(module.root()).into_iter();
        let named = stages.filter_map(|stage| Some((stage.schedule().get(NAME)?, stage)));
        let shaped = named.unique_by(|kernel| kernel.0).collect_vec();
        let mut survey = Self {
            schedule: settings.schedule,
            fusion,
            kernels: Vec::new(),
        };
        for pins in survey.fusion.values_mut() {
            pins.retain(|key, _| is_about_fusion(key));
        }
        // The shape of a kernel pins its stage, which might lead the planner elsewhere.
        if shaped.len() > 1 || budget.is_some() {
            for (stage, pins) in &survey.fusion {
                survey
                    .schedule
                    .stages
                    .entry(stage.clone())
                    .or_default()
                    .extend(pins.clone());
            }
        }
        for (kernel, stage) in shaped {
            survey.add_kernel(
                kernel,
                stage.schedule().pins(),
                Trials::of(machine, stage),
                &pinned,
            );
        }
        Ok(survey)
    }

    fn add_kernel(&mut self, kernel: &str, mut shape: Pins, trials: Trials, pinned: &StagePins) {
        let word = Setting::Word(kernel.to_owned());
        let roots = self
            .fusion
            .iter()
            .filter(|(_, pins)| pins.get(KERNEL.name()) == Some(&word));
        let roots: Vec<&String> = roots.map(|(stage, _)| stage).collect();
        let Some(&name) = roots.iter().find(|&&root| root == kernel).or(roots.last()) else {
            return;
        };
        // Or else a stage that is pinned to the chip would make the kernel march.
        if shape.contains_key(TILE.name()) {
            let still = || Setting::Numbers(vec![1; 3]);
            shape.entry(MARCH.name().to_owned()).or_insert_with(still);
        }
        let own = roots.iter().filter_map(|&root| pinned.get(root)).flatten();
        let own = own.filter(|(key, _)| !is_about_fusion(key));
        let kernel = TunableKernel {
            name: name.clone(),
            pinned: own
                .map(|(key, setting)| (key.clone(), setting.clone()))
                .collect(),
            trials,
        };
        self.schedule = kernel.reshaped(&self.schedule, &shape);
        self.kernels.push(kernel);
    }
}

impl TunableKernel {
    /// `schedule`, with `shape` for this kernel as far as the user's pins allow.
    pub fn reshaped(&self, schedule: &Schedule, shape: &Pins) -> Schedule {
        let mut schedule = schedule.clone();
        let own = schedule.stages.entry(self.name.clone()).or_default();
        own.retain(|key, _| is_about_fusion(key));
        own.extend(shape.clone().into_iter().chain(self.pinned.clone()));
        schedule
    }
}
