//! A program that is read, compiled and run.

mod arguments;
pub(crate) mod executable;
mod restart;
mod stored;
mod subdomain;
mod trim;

use std::sync::Arc;

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    geometry::Point,
    os::host::require_host_memory,
    plan::Plan,
    signature::Signature,
    target::Machine,
};
use halocline_dialects::ir::{Function, Module, Op};
use halocline_passes::{
    analysis,
    analysis::compulsory_bytes,
    decisions::Decisions,
    pipeline::{Level, prepare, run_pass, run_passes},
    transform::LayoutOption,
};
use halocline_runtime::{Device, Loaded};
use itertools::Itertools;

use self::executable::Engine;
pub use self::executable::Executable;
use super::{
    device::{Target, Wish},
    read,
    request::{Request, Settings},
};
use crate::{
    ReadOptions, Source, codegen,
    codegen::Form,
    frontend, interpreter,
    interpreter::accuracy::Reference,
    io::{
        case::{Case, Origin},
        netcdf,
    },
};

/// A stencil program on a fixed domain, known to be sound.
pub struct Program {
    module: Module,
    signature: Signature,
    origin: Origin,
    /// The fields that a case folder may lack, whatever the program keeps of them.
    outputs: Vec<String>,
    results: Vec<String>,
    pub(crate) domain_is_default: bool,
}

impl Program {
    /// Reads a program, and refuses it if it cannot be compiled or would read outside a field.
    pub fn read(source: &Source, options: &ReadOptions) -> Result<Self> {
        match options
            .inputs
            .as_deref()
            .filter(|path| netcdf::recognises(path))
        {
            Some(path) => Self::read_for_netcdf(source, options, path),
            None => {
                let program = Self::read_as_told(source, options)?;
                options
                    .binding
                    .check_without_netcdf(&program.signature)
                    .map(|()| program)
            }
        }
    }

    fn read_as_told(source: &Source, options: &ReadOptions) -> Result<Self> {
        let frontend::Entry {
            mut module,
            domain_is_default,
            outputs,
            results,
        } = read::entry(source, options)?;
        prepare(&mut module)?;
        let signature = analysis::signature(module.functions()[0])?;
        let footprints = analysis::output_footprints(module.functions()[0]);
        Ok(Self {
            module,
            signature,
            origin: Origin {
                inputs: options.inputs.clone(),
                binding: options.binding.clone(),
                precision: options.precision,
                fast_math: options.fast_math,
                marks_missing: options.writes_netcdf,
                digest: restart::digest(source),
                footprints,
                restart: None,
            },
            outputs,
            results,
            domain_is_default,
        })
    }

    /// The same program, as `module` rewrites it.
    pub(crate) fn with_module(&self, mut module: Module) -> Result<Self> {
        prepare(&mut module)?;
        Ok(Self {
            signature: analysis::signature(module.functions()[0])?,
            module,
            origin: self.origin.clone(),
            outputs: self.outputs.clone(),
            results: self.results.clone(),
            ..*self
        })
    }

    /// The number of points along i, j and k.
    pub fn domain(&self) -> Point {
        self.signature.domain
    }

    fn case_bytes(&self) -> u128 {
        let parameters = self.signature.parameters.iter();
        let sizes = parameters.map(|each| Array::size(each.element, &each.shape()));
        sizes.fold(0, u128::saturating_add)
    }

    /// Refuses a run whose arrays the host cannot hold, before any time goes into them.
    pub(crate) fn require_memory(&self, device: Option<&Device>, checked: bool) -> Result<()> {
        // The CPU has padded copies, and the interpreter has temps.
        let on_host = device.is_none_or(|device| device.machine() == Machine::Cpu);
        let copies = if checked { 3 } else { 1 + u128::from(on_host) };
        require_host_memory(self.case_bytes().saturating_mul(copies))
    }

    /// Compiles it with the default passes and strict arithmetic.
    ///
    /// The result is kept in the user's cache folder, or in `$HALOCLINE_CACHE` unless that is `off`.
    pub fn compile(&self, target: Target) -> Result<Executable> {
        let settings = Settings {
            is_cached: true,
            ..Settings::default()
        };
        let wish = Wish {
            features: self.features(),
            ..Wish::ANY
        };
        let compiled = self.compile_tuned(target.choose(wish, &mut |_| ())?, &settings);
        compiled.map(|(executable, _)| executable)
    }

    /// The same without the cache, for benchmarks.
    #[doc(hidden)]
    pub fn compile_afresh(&self, target: Target) -> Result<Executable> {
        self.compile_for(target.open()?, &Settings::default())
    }

    pub(crate) fn compile_for(
        &self,
        device: Option<Arc<Device>>,
        settings: &Settings,
    ) -> Result<Executable> {
        let signature = self.signature.clone();
        let engine = match device {
            None => Engine::Interpreter(self.interpretable(settings)?),
            Some(device) => {
                let plan = self.cached_plan(&settings.request_on(&*device))?;
                let loaded = Box::new(Loaded::new(&*device, plan)?);
                Engine::Compiled(device, loaded)
            }
        };
        Ok(Executable { signature, engine })
    }

    /// The module that is to be lowered.
    pub(crate) fn pinned(&self, settings: &Settings) -> Result<Module> {
        let mut module = self.module.clone();
        if !settings.layouts.is_empty() {
            let layouts = settings
                .layouts
                .iter()
                .map(|each| ("layout", LayoutOption(each.clone())));
            run_pass(&mut module, "stencil-set-layouts", layouts)?;
        }
        settings.schedule.attach(&mut module).map(|()| module)
    }

    /// The module after the user's passes, if there are any.
    fn interpretable(&self, settings: &Settings) -> Result<Module> {
        let mut module = self.module.clone();
        if let Some(pipeline) = &settings.pipeline {
            if settings.fast_math {
                run_passes(&mut module, "stencil-fast-math")?;
            }
            let was_stencil = Level::of(&module) == Level::Stencil;
            pipeline.run(&mut module, &mut |_, _, _| ())?;
            if was_stencil && Level::of(&module) != Level::Stencil && !self.is_emptied(&module) {
                let error = Diagnostic::new("the interpreter runs only the stencil dialect");
                return Err(error.note("this pipeline lowers it; use `--target cpu`"));
            }
            prepare(&mut module)?;
        }
        Ok(module)
    }

    /// Whether passes have left nothing of it but its arguments, which for memrefs is at no level.
    fn is_emptied(&self, module: &Module) -> bool {
        let types = |function: Function| {
            let arguments = function.body().arguments().into_iter();
            arguments
                .map(|argument| argument.ty().to_string())
                .collect_vec()
        };
        let own = types(self.module.functions()[0]);
        let is_idle = |function: Function| function.descendants().into_iter().all(Op::is_pure);
        (module.functions().into_iter()).all(|function| types(function) == own && is_idle(function))
    }

    /// The program in one form, for a machine or else for the interpreter.
    pub(crate) fn text(
        &self,
        machine: Option<Machine>,
        settings: &Settings,
        form: Form,
    ) -> Result<String> {
        let mut module = match machine {
            Some(_) => self.pinned(settings)?,
            None => self.interpretable(settings)?,
        };
        if form == Form::Mlir(Level::Stencil) {
            if let Some(machine) = machine {
                let options = settings.request(machine).compile_options()?;
                options.lower(&mut module, Level::Stencil)?;
            }
            // Without boundaries the text is of format 1, which every release reads.
            run_passes(
                &mut module,
                "stencil-lower-boundaries, stencil-state-format",
            )?;
            return Ok(module.to_string());
        }
        let Some(machine) = machine else {
            return Ok(module.to_string());
        };
        let request = settings.request(machine);
        let (compile_options, arch) = (request.compile_options()?, request.architectures().gpu);
        codegen::text(module, &self.signature, &compile_options, arch, form)
    }

    /// What the interpreter makes of a case.
    pub(crate) fn reference(&self, mut case: Case) -> Result<Case> {
        interpreter::run(&self.module, &mut case.arrays).map(|()| case)
    }

    /// Refuses `results` unless the interpreter makes the same of `inputs`.
    pub(crate) fn check(&self, inputs: Case, results: &Case, fast_math: bool) -> Result<()> {
        let interpret = |module: &Module, arrays: &mut Vec<Array>| interpreter::run(module, arrays);
        let reference = Reference {
            signature: &self.signature,
            module: &self.module,
            run: &interpret,
        };
        reference.check(inputs.arrays, &results.arrays, fast_math)
    }

    /// Compiles it, whatever any cache holds.
    pub(crate) fn plan(&self, request: &Request) -> Result<Plan> {
        let (module, options) = (self.pinned(&request.settings)?, request.compile_options()?);
        codegen::plan(module, &self.signature, &options, request.architectures())
    }

    /// Its module, optimised and lowered as far as `goal`. `decisions` get what the planners decide.
    pub(crate) fn lowered(
        &self,
        machine: Machine,
        settings: &Settings,
        goal: Level,
        decisions: Option<&mut Decisions>,
    ) -> Result<Module> {
        let (mut module, options) = (
            self.pinned(settings)?,
            settings.request(machine).compile_options()?,
        );
        match decisions {
            Some(decisions) => options.lower_recording(&mut module, goal, decisions)?,
            None => options.lower(&mut module, goal)?,
        }
        Ok(module)
    }

    /// Sets the name that its plans and their kernels bear.
    pub(crate) fn rename(&mut self, name: &str) {
        name.clone_into(&mut self.signature.name);
    }

    pub(crate) fn module(&self) -> &Module {
        &self.module
    }

    pub(crate) fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The bytes that any way of running it must read and write.
    #[doc(hidden)]
    pub fn compulsory_bytes(&self) -> Result<u64> {
        compulsory_bytes(self.module.functions()[0])
    }
}
