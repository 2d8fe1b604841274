//! The part of embedding that needs MLIR. Its results are plain data, and are kept on disk by the text of
//! the source, so that a later process does not even parse it.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    element::Scalar,
    geometry::{Bounds, Point},
    os::stack::on_deep_stack,
    plan::Plan,
    signature::Outline,
    source::Source,
};
use halocline_passes::manager::Registry;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    driver::{
        cache::{Cache, Key},
        program::Program,
        read::ReadOptions,
        request::{Request, Settings},
        schedule::Schedule,
        simulation::TimeStep,
        tunings::{self, Use},
    },
    frontend::language,
};

static COMPILATIONS: AtomicU64 = AtomicU64::new(0);

/// Which program of a source to take, and how to compile it. They mean what they do on the command line.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// As in [`ReadOptions`].
    pub entry: Option<String>,
    /// The domain that counts as its own, which spares reading it for any other.
    pub domain: Option<Point>,
    /// As in [`ReadOptions`].
    pub precision: Option<Scalar>,
    /// Whether floating-point arithmetic may be fused and reordered.
    pub fast_math: bool,
    /// The only points to store. Regions and intervals still count from the whole domain.
    pub part: Option<Bounds>,
    /// The time steps that one call makes.
    pub steps: Option<u64>,
    /// Passes in MLIR's syntax, in place of the default optimisations.
    pub pipeline: Option<String>,
    /// A schedule file, in place of any that `tune` has saved.
    pub schedule: Option<Source>,
}

/// What one variant of a program is compiled for.
#[derive(Clone)]
pub(crate) struct Specialisation {
    /// In place of the source's own.
    pub domain: Option<Point>,
    /// For a caller's arrays: each input that is the very array of an output, with that output.
    pub aliases: Option<Vec<(usize, usize)>>,
    pub request: Request,
    /// The model of the device, whose saved tunings apply.
    pub device: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Compiler {
    pub source: Source,
    /// Whether the source is in the `.stencil` language, which states no domain and no halos.
    pub is_language: bool,
    pub options: Options,
    pub settings: Settings,
    /// Of the source and all options.
    pub key: Key,
}

impl Options {
    /// Those of them that a request holds.
    pub(crate) fn settings(&self) -> Result<Settings> {
        let read = |file: &Source| {
            Schedule::read(file).map_err(|mut error| {
                // A place would be shown in the program's source.
                if let Some(place) = error.place.take() {
                    error.message = format!(
                        "{}:{}:{}: {}",
                        file.name, place.line, place.column, error.message
                    );
                }
                error
            })
        };
        let schedule = self
            .schedule
            .as_ref()
            .map(read)
            .transpose()?
            .unwrap_or_default();
        if let Some(steps) = schedule.temporal_blocking
            && !schedule.stages.is_empty()
            && self.steps.is_none()
        {
            let error = Diagnostic::new(format!("the schedule is for passes of {steps} steps"));
            return Err(error.note("give a number of steps"));
        }
        let pipeline = self
            .pipeline
            .as_ref()
            .map(|text| Registry::default().pipeline(text));
        Ok(Settings {
            fast_math: self.fast_math,
            pipeline: pipeline.transpose()?,
            schedule,
            is_cached: true,
            ..Settings::default()
        })
    }

    /// The program that one call runs, on `domain` or else on its own. Given a `request`, its steps are
/// grouped in time blocks.
    pub(crate) fn read(&self, source: &Source, domain: Option<Point>, request: Option<&Request>) -> Result<Program> {
        let options = ReadOptions {
            entry: self.entry.clone(),
            domain: domain.or(self.domain),
            precision: self.precision,
            ..ReadOptions::default()
        };
        let mut program = Program::read(source, &options)?;
        if let Some(steps) = self.steps {
            let step = TimeStep::of(&program, Some(steps))?;
            let blocking = request.map(|request| step.planned_steps(request.machine, &request.settings));
            program = step.in_place(blocking.unwrap_or(Ok(1))?)?;
        }
        match self.part {
            Some(part) => program.restricted_to(part),
            None => Ok(program),
        }
    }
}

impl Compiler {
    pub fn new(source: Source, options: Options) -> Result<Self> {
        if options.steps == Some(0) {
            return Err(Diagnostic::new("a call must make at least one step"));
        }
        let is_language = language::recognises(&source);
        let settings = match options.pipeline {
            Some(_) => on_deep_stack(|| options.settings()),
            None => options.settings(),
        }?;
        // In full, so that a new option cannot be forgotten here.
        let Options {
            entry,
            domain,
            precision,
            fast_math,
            part,
            steps,
            pipeline,
            schedule: _,
        } = &options;
        let all = (
            entry,
            domain,
            precision,
            fast_math,
            part,
            steps,
            pipeline,
            &settings.schedule,
        );
        let key = Key::of(&(&source.text, is_language, all));
        Ok(Self {
            source,
            is_language,
            options,
            settings,
            key,
        })
    }

    /// Whether the domain is left to the arrays.
    pub fn fits_arrays(&self) -> bool {
        self.is_language && self.options.domain.is_none()
    }

    pub fn outline(&self, domain: Option<Point>) -> Result<Outline> {
        self.remembered(("outline", domain), || {
            let program = self.options.read(&self.source, domain, None)?;
            Ok(Outline {
                signature: program.signature().clone(),
                touched: program.touched(),
            })
        })
    }

    pub fn plan(&self, variant: &Specialisation) -> Result<Plan> {
        let planned = self.with_tuning(variant, |settings| {
            let request = settings.request(variant.request.machine);
            let program = || Key::of(&(self.key, variant.domain, &variant.aliases));
            request.cached(program, || {
                compile(|| self.program(variant, Some(&request))?.plan(&request))
            })
        });
        planned.map(|(plan, _)| plan)
    }

    /// Shows `look` the program and the settings of a variant, and tells the saved schedule that it got.
    pub fn inspect<T: Send>(
        &self,
        variant: &Specialisation,
        look: impl Fn(&Program, &Settings) -> Result<T> + Sync,
    ) -> Result<(T, Option<PathBuf>)> {
        self.with_tuning(variant, |settings| {
            { let request = settings.request(variant.request.machine); compile(|| look(&self.program(variant, Some(&request))?, settings)) }
        })
    }

    /// The bytes that any way of running it must read and write.
    pub fn compulsory_bytes(&self, variant: &Specialisation) -> Result<u64> {
        let question = ("compulsory bytes", variant.domain, &variant.aliases);
        self.remembered(question, || self.program(variant, None)?.compulsory_bytes())
    }

    /// The key of the program's saved tunings, which is the same as on the command line.
    pub fn tuning_key(&self, domain: Option<Point>, device: &str) -> Result<Key> {
        let once = Options {
            steps: None,
            ..self.options.clone()
        };
        self.remembered(("tuning key", domain, device), || {
            Ok(once
                .read(&self.source, domain, None)?.tuning_key(once.fast_math, device))
        })
    }

    /// What the program's saved tunings are for.
    pub fn usage(&self) -> Use {
        self.options.steps.map_or(Use::SingleRun, |_| Use::StepsInPlace)
    }

    /// The compiler of one time block of a variant, which runs the same kernels as all of its steps do.
    pub fn one_block(&self, variant: &Specialisation) -> Result<Self> {
        let Some(steps) = self.options.steps else {
            return Ok(self.clone());
        };
        let once = Options { steps: None, ..self.options.clone() };
        let (program, request) = (once.read(&self.source, variant.domain, None)?, &variant.request);
        let steps = TimeStep::of(&program, Some(steps))?.planned_steps(request.machine, &request.settings)?;
        Self::new(self.source.clone(), Options { steps: Some(steps), ..once })
    }

    /// The program of a variant, cut down to the points that it touches of a caller's arrays.
    pub fn program(&self, variant: &Specialisation, request: Option<&Request>) -> Result<Program> {
        let program = self.options.read(&self.source, variant.domain, request)?;
        match &variant.aliases {
            Some(aliases) => program.trimmed(aliases),
            None => Ok(program),
        }
    }

    fn with_tuning<T>(
        &self,
        variant: &Specialisation,
        work: impl FnMut(&Settings) -> Result<T>,
    ) -> Result<(T, Option<PathBuf>)> {
        let key = || {
            self.tuning_key(variant.domain, variant.device.as_deref()?)
                .ok()
        };
        tunings::with_saved(key, &variant.request.settings, self.usage(), work)
    }

    /// The answer to a `question` about the program: from the cache, or else from `work`.
    fn remembered<T>(
        &self,
        question: impl Serialize,
        work: impl Fn() -> Result<T> + Sync,
    ) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Send,
    {
        match Cache::open() {
            Some(cache) => cache.get_or(Key::of(&(self.key, question)), || compile(work)),
            None => compile(work),
        }
    }
}

/// How often this process has had to read or compile a program, for want of it in the cache.
pub fn compilations() -> u64 {
    COMPILATIONS.load(Relaxed)
}

fn compile<T: Send>(work: impl Fn() -> Result<T> + Sync) -> Result<T> {
    COMPILATIONS.fetch_add(1, Relaxed);
    on_deep_stack(work)
}
