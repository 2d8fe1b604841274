//! What earlier runs have left of a program: its plans, and its tuned schedules.

use std::{path::PathBuf, rc::Rc};

use halocline_core::{diagnostic::Result, plan::Plan};
use halocline_dialects::{ir::Op, stencil::Stage};
use halocline_passes::autoschedule::pin;
use itertools::Itertools;

use super::{Executable, Program, Settings, executable::Engine};
use crate::{
    Source,
    codegen::emit,
    driver::{
        cache,
        cache::{Key, Plans},
        hardware,
        schedule::Schedule,
    },
    runtime::Device,
};

impl Program {
    /// Compiles with the schedule that `tune` has saved, if `settings` leave room for one and it
    /// still fits, and tells its path.
    pub(crate) fn compile_tuned(
        &self,
        device: Option<Rc<Device>>,
        settings: &Settings,
    ) -> Result<(Executable, Option<PathBuf>)> {
        let compile = |settings: &Settings| {
            let Some(device) = device.clone() else {
                return self.compile_for(None, settings);
            };
            let plan = Box::new(self.cached_plan(&device, settings)?);
            Ok(Executable {
                signature: self.signature.clone(),
                engine: Engine::Compiled(device, plan),
            })
        };
        let tuned = device
            .as_ref()
            .and_then(|device| self.tuned(device, settings, false));
        let tuned = tuned.and_then(|(settings, path)| Some((compile(&settings).ok()?, Some(path))));
        tuned.map_or_else(|| Ok((compile(settings)?, None)), Ok)
    }

    /// `settings` with the schedule that `tune` has saved for single runs or for steps, if they leave
    /// room for one, and its path.
    pub(crate) fn tuned(
        &self,
        device: &Device,
        settings: &Settings,
        for_steps: bool,
    ) -> Option<(Settings, PathBuf)> {
        let is_open = settings.pipeline.is_none() && settings.schedule.is_empty();
        let path = self
            .tuned_path(device, settings, for_steps)
            .filter(|_| is_open)?;
        let schedule = Schedule::read(&Source::read(&path).ok()?).ok()?;
        let settings = Settings {
            schedule,
            ..settings.clone()
        };
        Some((settings, path))
    }

    /// Where `tune` saves its schedule for later runs; nowhere, if the cache is off.
    pub(crate) fn tuned_path(
        &self,
        device: &Device,
        settings: &Settings,
        for_steps: bool,
    ) -> Option<PathBuf> {
        let key = self.key(settings.fast_math, device.name());
        let kind = if for_steps { ".steps" } else { "" };
        Some(cache::folder("schedules")?.join(format!("{key}{kind}.toml")))
    }

    /// Its plan, from the cache if that has it.
    pub(crate) fn cached_plan(&self, device: &Device, settings: &Settings) -> Result<Plan> {
        match self
            .plan_key(device, settings)
            .and_then(|key| Some((Plans::open()?, key)))
        {
            Some((plans, key)) => plans.get_or(key, || self.plan(device, settings)),
            None => self.plan(device, settings),
        }
    }

    /// What a tuned schedule belongs to: the program with its domain, its precision and the names
    /// of its stages, the arithmetic, and the model of the device. It outlasts a new build.
    fn key(&self, fast_math: bool, device: &str) -> Key {
        let stages = pin::names(&Stage::all_in(self.module.root()));
        let module = self.module.generic_form();
        Key::of(&(module, &self.signature, stages, fast_math, device))
    }

    /// All that a plan depends on but the build. There is none if the passes may depend on more,
    /// or if it is not to be cached.
    fn plan_key(&self, device: &Device, settings: &Settings) -> Option<Key> {
        // In full, so that a new setting cannot be forgotten here.
        let Settings {
            fast_math,
            pipeline,
            arch,
            cpu_arch,
            schedule,
            layouts,
            is_cached,
        } = settings;
        is_cached.then_some(())?;
        let passes = match pipeline {
            Some(pipeline) => Some(pipeline.fingerprint()?),
            None => None,
        };
        // Stages that passes make are named after these, and schedules go by names.
        let location = |op: Op| {
            (
                op.location().name(),
                op.location().place().map(|at| at.line),
            )
        };
        let ops = self.module.root().descendants().into_iter();
        let locations = ops.map(location).collect_vec();
        let processor = emit::processor(device.machine(), arch.unwrap_or(device.arch()));
        let program = self.key(*fast_math, device.name());
        let figures = hardware::of(device.machine()).ok()?;
        Some(Key::of(&(
            program, locations, passes, schedule, layouts, processor, cpu_arch, figures,
        )))
    }
}
