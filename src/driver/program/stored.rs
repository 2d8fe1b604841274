//! Looks up what earlier runs have stored for a program: cached plans and tuned schedules.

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
    /// Compiles with the schedule that `tune` has saved, if one applies. Also returns that
    /// schedule's path.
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

    /// The program's executable plan, from the cache if the request allows it.
    pub(crate) fn cached_plan(&self, request: &Request) -> Result<Plan> {
        // Locations are part of the key: stages that passes create are named after them, and
        // schedules refer to stages by name.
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

    /// The key of the program's tuned schedules. It covers the IR (and so the domain and
    /// precision), the stage names, the maths mode and the device model. Unlike a plan's key, it
    /// stays valid across builds of Halocline.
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
