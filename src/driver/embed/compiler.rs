//! The part of embedding that needs MLIR. Its results are plain data, and are kept on disk by the
//! text of the source, so that a later process does not even parse it.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use halocline_core::{
    diagnostic::{Diagnostic, Result, panicked},
    element::Scalar,
    geometry::{Bounds, Point},
    layout::ArrayLayout,
    os::{floats::Standard, stack::STACK_BYTES},
    plan::Plan,
    signature::Signature,
    target::{GpuArch, Machine},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Program, ReadOptions, Source,
    codegen::{Form, emit},
    driver::{
        cache::{Key, Plans},
        program::Settings,
    },
    frontend::language,
};

static COMPILATIONS: AtomicU64 = AtomicU64::new(0);

/// Which program of a source to take, and how it is to compute.
#[derive(Clone, Debug, Default, Serialize)]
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
}

/// What a program needs of its arguments on one domain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outline {
    /// Its parameters, with the bounds that arrays have in a case folder.
    pub signature: Signature,
    /// For each field in use, the box around all that is read or written of it.
    pub touched: Vec<Option<Bounds>>,
}

/// All that a plan depends on beside the source.
pub struct Request {
    /// In place of the source's own.
    pub domain: Option<Point>,
    pub machine: Machine,
    pub arch: GpuArch,
    pub layouts: Vec<Option<ArrayLayout>>,
    /// Each input that is the very array of an output, with that output.
    pub aliases: Vec<(usize, usize)>,
}

#[derive(Clone)]
pub struct Compiler {
    pub source: Source,
    /// Whether the source is in the `.stencil` language, which states no domain and no halos.
    pub is_language: bool,
    pub options: Options,
    /// Of the source and the options.
    pub key: Key,
}

impl Outline {
    /// The points that a field needs below and above the domain, along i, j and k. They are
    /// negative where it needs less than all of the domain. What is not in use has no halo.
    pub fn halo(&self, parameter: usize) -> Option<[[i64; 2]; 3]> {
        let Bounds { lo, hi } = self.touched[parameter]?;
        let axes = self.signature.parameters[parameter].field.as_ref()?.axes;
        Some([0, 1, 2].map(|axis| match axes.contains(axis) {
            true => [-lo[axis], hi[axis] - self.signature.domain[axis]],
            false => [0, 0],
        }))
    }
}

impl Compiler {
    pub fn new(source: Source, options: Options) -> Self {
        let is_language = language::recognises(&source);
        Self {
            key: Key::of(&(&source.text, is_language, &options)),
            source,
            is_language,
            options,
        }
    }

    /// Whether the domain is left to the arrays.
    pub fn fits_arrays(&self) -> bool {
        self.is_language && self.options.domain.is_none()
    }

    pub fn outline(&self, domain: Option<Point>) -> Result<Outline> {
        cached(Key::of(&(self.key, domain)), || {
            let program = self.read(domain)?;
            Ok(Outline {
                signature: program.signature().clone(),
                touched: program.touched(),
            })
        })
    }

    pub fn plan(&self, request: &Request) -> Result<Plan> {
        let Request {
            domain,
            machine,
            arch,
            layouts,
            aliases,
        } = request;
        let processor = emit::processor(*machine, *arch);
        let key = Key::of(&(self.key, domain, processor, layouts, aliases));
        cached(key, || {
            let (program, settings) = self.fitted(request)?;
            program.fresh_plan(*machine, *arch, &settings)
        })
    }

    pub fn text(&self, request: &Request, form: Form) -> Result<String> {
        apart(|| {
            let (program, settings) = self.fitted(request)?;
            program.text(Some(request.machine), &settings, form)
        })
    }

    pub fn explain(&self, request: &Request) -> Result<String> {
        apart(|| {
            let (program, settings) = self.fitted(request)?;
            Ok(program.explain(request.machine, &settings)?.to_string())
        })
    }

    /// The bytes that any way of running it must read and write.
    pub fn compulsory_bytes(&self, request: &Request) -> Result<u64> {
        let key = Key::of(&(
            self.key,
            "compulsory bytes",
            request.domain,
            &request.aliases,
        ));
        cached(key, || self.fitted(request)?.0.compulsory_bytes())
    }

    fn fitted(&self, request: &Request) -> Result<(Program, Settings)> {
        let settings = Settings {
            fast_math: self.options.fast_math,
            arch: Some(request.arch),
            layouts: request.layouts.clone(),
            ..Settings::default()
        };
        let program = self.read(request.domain)?;
        match request.layouts.is_empty() {
            true => Ok((program, settings)),
            false => Ok((program.trimmed(&request.aliases)?, settings)),
        }
    }

    fn read(&self, domain: Option<Point>) -> Result<Program> {
        let options = ReadOptions {
            entry: self.options.entry.clone(),
            domain: domain.or(self.options.domain),
            precision: self.options.precision,
            ..ReadOptions::default()
        };
        let program = Program::read(&self.source, &options)?;
        match self.options.part {
            Some(part) => program.cut_to(part),
            None => Ok(program),
        }
    }
}

/// How often this process has had to read or compile a program, for want of it in the cache.
pub fn compilations() -> u64 {
    COMPILATIONS.load(Relaxed)
}

fn cached<T>(key: Key, work: impl Fn() -> Result<T> + Sync) -> Result<T>
where
    T: Serialize + DeserializeOwned + Send,
{
    match Plans::open() {
        Some(plans) => plans.get_or(key, || apart(work)),
        None => apart(work),
    }
}

/// Works on a thread of its own, since the caller's stack may be small and must see no panic.
fn apart<T: Send>(work: impl Fn() -> Result<T> + Sync) -> Result<T> {
    COMPILATIONS.fetch_add(1, Relaxed);
    let _floats = Standard::enter();
    let outcome = thread::scope(|scope| {
        let start = |bytes| {
            let worker = thread::Builder::new().stack_size(bytes);
            worker.spawn_scoped(scope, &work)
        };
        // A batch system may limit the address space.
        let worker = start(STACK_BYTES).or_else(|_| start(STACK_BYTES / 32));
        worker.map(|worker| worker.join())
    });
    let ended = outcome.map_err(|why| Diagnostic::new(format!("cannot start a thread: {why}")))?;
    ended.unwrap_or_else(|panic| Err(panicked(&*panic)))
}
