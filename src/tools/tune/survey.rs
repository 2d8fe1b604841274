//! Records the autoscheduler's decisions as a schedule, with the alternatives for the tuner to try.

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

/// The decisions made in one run of the autoscheduler.
pub struct Survey {
    /// A schedule that reproduces the same kernels.
    pub schedule: Schedule,
    /// The fusion decisions for each stage, as pins.
    pub fusion: StagePins,
    pub kernels: Vec<TunableKernel>,
}

pub struct TunableKernel {
    /// The name of a stage that the kernel stores. A schedule addresses the kernel by this name.
    pub name: String,
    /// The tiling keys that the user has pinned for this kernel, which trials may not override.
    pinned: Pins,
    pub trials: Trials,
}

fn is_about_fusion(key: &str) -> bool {
    Key::named(key).is_some_and(|key| key.scope == Scope::Stage)
}

impl Survey {
    /// Runs the default optimisations and records their decisions. `budget` overrides the default
    /// fusion budget.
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
        // Pin the fusion too: tiling pins on a stage might otherwise change how it is fused.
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
        // Pin "no march" explicitly, or a stage that is pinned on chip would make the kernel march.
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
    /// A copy of `schedule` in which this kernel's tiling is `shape`. The user's own pins take
    /// priority.
    pub fn reshaped(&self, schedule: &Schedule, shape: &Pins) -> Schedule {
        let mut schedule = schedule.clone();
        let own = schedule.stages.entry(self.name.clone()).or_default();
        own.retain(|key, _| is_about_fusion(key));
        own.extend(shape.clone().into_iter().chain(self.pinned.clone()));
        schedule
    }
}
