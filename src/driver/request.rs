//! The one compile request, and its key in the cache. The command line, Python and the C API all make these.

use halocline_core::{
    diagnostic::Result,
    layout::ArrayLayout,
    plan::Plan,
    target::{GpuArch, Machine},
};
use halocline_passes::{manager::Pipeline, pipeline::CompileOptions};
use halocline_runtime::Device;

use super::{
    cache::{Cache, Key},
    hardware,
    schedule::Schedule,
};
use crate::codegen::emit::{self, Architectures, CpuArch};

/// What a user asks of a compilation, whatever the target.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub fast_math: bool,
    /// The user's passes, in place of the default optimisations.
    pub pipeline: Option<Pipeline>,
    /// In place of the architecture of the card at hand.
    pub arch: Option<GpuArch>,
    /// In place of all that the host's processor has.
    pub cpu_arch: Option<CpuArch>,
    /// Pins, which win over those of the source.
    pub schedule: Schedule,
    /// For each parameter, how the caller's array lies. Without any, buffers are our own.
    pub layouts: Vec<Option<ArrayLayout>>,
    /// Whether plans may come from the cache, and go there.
    pub is_cached: bool,
}

/// All that a plan depends on beside its program.
#[derive(Clone)]
pub(crate) struct Request {
    pub machine: Machine,
    pub settings: Settings,
}

impl Settings {
    /// The request for a kind of machine, of which none need be at hand.
    pub fn request(&self, machine: Machine) -> Request {
        Request {
            machine,
            settings: self.clone(),
        }
    }

    /// The request for a device that is open.
    pub fn request_on(&self, device: &Device) -> Request {
        let mut request = self.request(device.machine());
        request.settings.arch = self.arch.or(device.arch());
        request
    }
}

impl Request {
    /// What the pass pipeline needs of it.
    pub fn compile_options(&self) -> Result<CompileOptions> {
        let Self {
            machine,
            ref settings,
        } = *self;
        let mut hardware = hardware::of(machine)?;
        if let Some(cpu) = settings.cpu_arch.filter(|_| machine == Machine::Cpu) {
            hardware.datasheet.vector_bytes = cpu.vector_bytes.into();
        }
        Ok(CompileOptions {
            machine,
            hardware,
            fast_math: settings.fast_math,
            custom: settings.pipeline.clone(),
        })
    }

    /// What LLVM needs of it.
    pub fn architectures(&self) -> Architectures {
        Architectures {
            gpu: self.settings.arch.unwrap_or_default(),
            cpu: self.settings.cpu_arch,
        }
    }

    /// The plan that the cache has for this request and the `program` of this key; or else the one that
    /// `compile` gives, which the cache then keeps.
    pub fn cached(
        &self,
        program: impl FnOnce() -> Key,
        compile: impl FnOnce() -> Result<Plan>,
    ) -> Result<Plan> {
        match self.key().and_then(|key| Some((Cache::open()?, key))) {
            Some((cache, key)) => cache.get_or(Key::of(&(program(), key)), compile),
            None => compile(),
        }
    }

    /// There is none if the plan is not to be cached, or if a pass that a user wrote may depend on more.
    fn key(&self) -> Option<Key> {
        // In full, so that a new setting cannot be forgotten here.
        let Settings {
            fast_math,
            pipeline,
            arch,
            cpu_arch,
            schedule,
            layouts,
            is_cached,
        } = &self.settings;
        is_cached.then_some(())?;
        let passes = match pipeline {
            Some(pipeline) => Some(pipeline.fingerprint()?),
            None => None,
        };
        let processor = emit::processor(self.machine, arch.unwrap_or_default());
        let figures = hardware::of(self.machine).ok()?;
        Some(Key::of(&(
            fast_math, passes, schedule, layouts, processor, cpu_arch, figures,
        )))
    }
}
