//! What earlier runs have left of a program: its plans, and its tuned schedules.

use std::{path::PathBuf, sync::Arc};

use halocline_core::{diagnostic::Result, plan::Plan};
use halocline_dialects::{ir::Op, stencil::Stage};
use halocline_passes::autoschedule::pin;
use halocline_runtime::Device;
use itertools::Itertools;

use super::{Executable, Program};
use crate::driver::{
    cache::Key,
    request::{Request, Settings},
    tunings::{self, Use},
};

impl Program {
    /// Compiles with the schedule that `tune` has saved, if there is one that applies, and tells its path.
    pub(crate) fn compile_tuned(
        &self,
        device: Option<Arc<Device>>,
        settings: &Settings,
    ) -> Result<(Executable, Option<PathBuf>)> {
        let key = || Some(self.tuning_key(settings.fast_math, device.as_ref()?.name()));
        tunings::with_saved(key, settings, Use::SingleRun, |settings| {
            self.compile_for(device.clone(), settings)
        })
    }

    /// Its plan, from the cache if the request allows that.
    pub(crate) fn cached_plan(&self, request: &Request) -> Result<Plan> {
        // Stages that passes make are named after locations, and schedules go by names.
        let location = |op: Op| {
            (
                op.location().name(),
                op.location().place().map(|at| at.line),
            )
        };
        let key = || {
            let locations = self.module.root().descendants().into_iter().map(location);
            Key::of(&(
                self.module.generic_form(),
                &self.signature,
                locations.collect_vec(),
            ))
        };
        request.cached(key, || self.plan(request))
    }

    /// What a tuned schedule belongs to: the program with its domain, its precision and the names of its
    /// stages, the arithmetic, and the model of the device. It outlasts a new build.
    pub(crate) fn tuning_key(&self, fast_math: bool, device: &str) -> Key {
        let stages = pin::names(&Stage::all_in(self.module.root()));
        Key::of(&(
            self.module.generic_form(),
            &self.signature,
            stages,
            fast_math,
            device,
        ))
    }
}
