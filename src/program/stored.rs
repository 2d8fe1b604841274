//! What earlier runs have left of a program: its plans, and its tuned schedules.

use std::{path::PathBuf, rc::Rc};

use halocline_dialects::{diagnostic::Result, ir::Op, stencil::Stage};
use halocline_passes::plan::pin;
use itertools::Itertools;

use super::{Executable, Program, Settings, executable::Engine};
use crate::{
    Source,
    cache::{self, Key, Plans},
    emit,
    runtime::Device,
    schedule::Schedule,
};

impl Program {
    /// Compiles with the schedule that `tune` has saved, if `settings` leave room for one and it
    /// still fits, and tells its path.
    pub(crate) fn compile_tuned(
        &self,
        device: Option<Rc<Device>>,
        settings: &Settings,
    ) -> Result<(Executable, Option<PathBuf>)> {
        let is_open = settings.pipeline.is_none() && settings.schedule.stages.is_empty();
        let path = device
            .as_ref()
            .filter(|_| is_open)
            .and_then(|device| self.tuned_path(device, settings));
        let tuned = path.and_then(|path| {
            let schedule = Schedule::read(&Source::read(&path).ok()?).ok()?;
            let settings = Settings {
                schedule,
                ..settings.clone()
            };
            Some((
                self.compile_cached(device.clone(), &settings).ok()?,
                Some(path),
            ))
        });
        tuned.map_or_else(|| Ok((self.compile_cached(device, settings)?, None)), Ok)
    }

    /// Where `tune` saves its schedule for later runs; nowhere, if the cache is off.
    pub(crate) fn tuned_path(&self, device: &Device, settings: &Settings) -> Option<PathBuf> {
        let key = self.key(settings.fast_math, device.name());
        Some(cache::folder("schedules")?.join(format!("{key}.toml")))
    }

    /// Compiles as [`Self::compile_for`] does, unless the cache has the plan.
    fn compile_cached(
        &self,
        device: Option<Rc<Device>>,
        settings: &Settings,
    ) -> Result<Executable> {
        if let Some(device) = &device
            && let Some(plans) = Plans::open()
            && let Some(key) = self.plan_key(device, settings)
        {
            let plan = plans.get_or(key, || self.plan(device, settings))?;
            return Ok(Executable {
                signature: self.signature.clone(),
                engine: Engine::Compiled(device.clone(), Box::new(plan)),
            });
        }
        self.compile_for(device, settings)
    }

    /// What a tuned schedule belongs to: the program with its domain, its precision and the names
    /// of its stages, the arithmetic, and the model of the device. It outlasts a new build.
    fn key(&self, fast_math: bool, device: &str) -> Key {
        let stages = pin::names(&Stage::all_in(self.module.root()));
        let module = self.module.generic_form();
        Key::of(&(module, &self.signature, stages, fast_math, device))
    }

    /// All that a plan depends on but the build. There is none if the passes may depend on more.
    fn plan_key(&self, device: &Device, settings: &Settings) -> Option<Key> {
        // In full, so that a new setting cannot be forgotten here.
        let Settings {
            fast_math,
            pipeline,
            arch,
            schedule,
            layouts,
        } = settings;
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
        Some(Key::of(&(
            program, locations, passes, schedule, layouts, processor,
        )))
    }
}
