//! Runs programs on a caller's own memory. The Python package and the C API are built on this.
//!
//! A call finds where each field lies (`binding`) and which of them overlap (`overlap`). That picks
//! a variant of the program, which `compiler` makes when it is first needed, and `cpu` or `cuda`
//! launches. No IR outlives a compilation, so a [`Stencil`] may be shared among threads.

mod arrays;
mod binding;
mod compiler;
mod cpu;
mod cuda;
mod memo;
mod overlap;
mod placement;
mod profile;
mod streams;
#[cfg(test)]
mod tests;
mod variant;

use std::{cell::Cell, fmt, sync::Arc};

use halocline_core::{diagnostic::Diagnostic, fitting::fit_domain, geometry::Point};
pub use halocline_core::{
    layout::ArrayLayout as Layout,
    os::floats::Standard as StandardFloats,
    signature::{FieldParameter, Parameter, Signature},
    target::Machine,
};
pub use halocline_passes::pipeline::Level;

pub(crate) use self::overlap::Lattice;
pub use self::{
    arrays::{Argument, MAX_RANK, View},
    compiler::{Options, Outline, compilations},
    profile::{Profile, ProfileRow},
    streams::{Fence, Stream, card_of},
};
use self::{
    binding::Binding,
    compiler::{Compiler, Request},
    memo::Memo,
    variant::{Variant, Workspace},
};
pub use crate::codegen::Form;
use crate::{Source, codegen::emit, runtime::Device};

/// The result of anything here.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a program or a call was refused.
#[derive(Clone, Debug)]
pub struct Error {
    /// What is at fault.
    pub fault: Fault,
    /// The cause, and its place in the source if it has one.
    pub diagnostic: Diagnostic,
}

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The program cannot be compiled, or not for this domain.
    Program,
    /// The arguments of a call do not fit it.
    Arguments,
    /// The machine cannot run it.
    Device,
}

/// Where the arrays of a call are, and so where it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// On the host. The call returns when it is done.
    Cpu,
    /// In the thread's current CUDA context or, if there is none or it is not of `device`, in the
    /// primary context of that card. The call returns when its work is in the stream.
    Cuda {
        /// The number of the card; without one, any will do.
        device: Option<i32>,
        /// A `CUstream`.
        stream: usize,
    },
}

/// A program that compiles itself for each new domain and layout that it is called with.
pub struct Stencil {
    compiler: Compiler,
    /// The program on its own domain.
    own: Arc<Fitted>,
    others: Memo<Point, Fitted>,
}

/// A program on one domain.
struct Fitted {
    outline: Outline,
    /// By [`Binding::key`].
    variants: Memo<Vec<i64>, Variant>,
}

/// A call that has only to be launched.
struct Ready {
    fitted: Arc<Fitted>,
    variant: Arc<Variant>,
    /// On a GPU, the context, which is now current.
    gpu: Option<cuda::Current>,
}

/// What a thread keeps from call to call, so that none but the first allocates.
#[derive(Default)]
struct Scratch {
    binding: Binding,
    workspace: Workspace,
}

impl Fault {
    fn of(self) -> impl Fn(Diagnostic) -> Error {
        move |diagnostic| Error {
            fault: self,
            diagnostic,
        }
    }
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        error.diagnostic
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.diagnostic.fmt(f)
    }
}

impl std::error::Error for Error {}

impl From<Outline> for Fitted {
    fn from(outline: Outline) -> Self {
        let variants = Memo::default();
        Self { outline, variants }
    }
}

impl Scratch {
    fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        thread_local!(static KEPT: Cell<Option<Scratch>> = const { Cell::new(None) });
        // A thread that is ending may have dropped its own already.
        let mut scratch = KEPT.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let result = work(&mut scratch);
        let _ = KEPT.try_with(|kept| kept.set(Some(scratch)));
        result
    }
}

impl Stencil {
    /// Reads and checks a program.
    pub fn new(source: Source, options: Options) -> Result<Self> {
        let compiler = Compiler::new(source, options);
        let outline = compiler.outline(None).map_err(Fault::Program.of())?;
        Ok(Self {
            compiler,
            own: Arc::new(outline.into()),
            others: Memo::default(),
        })
    }

    /// Its text, which renders its errors.
    pub fn source(&self) -> &Source {
        &self.compiler.source
    }

    /// Its parameters, on its own domain or the default one.
    pub fn signature(&self) -> &Signature {
        &self.own.outline.signature
    }

    /// What it needs of each field on a domain, or else on its own.
    pub fn outline(&self, domain: Option<Point>) -> Result<Outline> {
        let fitted = self.on(domain.unwrap_or(self.signature().domain))?;
        Ok(fitted.outline.clone())
    }

    /// Checks the arguments, compiles for them if need be, and runs. Without a `domain`, a program
    /// in MLIR takes its own, and any other the largest that the arrays hold.
    ///
    /// # Safety
    /// Each view must describe live memory at `place`, until the work there is done. Nothing else
    /// may write it meanwhile, nor read what the program writes.
    pub unsafe fn call(
        &self,
        place: Place,
        domain: Option<Point>,
        arguments: &[Argument],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.call_profiled(place, domain, arguments, None) }
    }

    /// The same, and counts the call in `profile` if there is one.
    ///
    /// # Safety
    /// As for [`Self::call`]. On a GPU, the context must outlive the profile.
    pub unsafe fn call_profiled(
        &self,
        place: Place,
        domain: Option<Point>,
        arguments: &[Argument],
        profile: Option<&Profile>,
    ) -> Result<()> {
        if domain.is_some_and(|sizes| sizes.iter().min() == Some(&0)) {
            return Ok(());
        }
        Scratch::with(|Scratch { binding, workspace }| {
            let ready = self.ready(place, domain, arguments, binding)?;
            let gpu = ready.gpu.as_ref();
            // SAFETY: the caller's promise, and `binding` has shown that the variant fits.
            let mut run = |binding: &mut _| unsafe { ready.variant.run(gpu, binding, workspace) };
            let request = |binding: &_| self.request(&ready.fitted, binding, gpu);
            let outcome = match profile {
                None => run(binding),
                // SAFETY: the caller's promise.
                Some(profile) => unsafe {
                    profile.observe(&self.compiler, &ready, binding, request, run)
                },
            };
            outcome.map_err(Fault::Device.of())
        })
    }

    /// Does all that [`Self::call`] does but run, and tells the domain.
    pub fn prepare(
        &self,
        place: Place,
        domain: Option<Point>,
        arguments: &[Argument],
    ) -> Result<Point> {
        let ready = self.ready(place, domain, arguments, &mut Binding::default())?;
        Ok(ready.fitted.outline.signature.domain)
    }

    /// The program in one form: as a call with `arguments` compiles it, or else for our own buffers.
    pub fn text(
        &self,
        form: Form,
        machine: Machine,
        domain: Option<Point>,
        arguments: Option<&[Argument]>,
    ) -> Result<String> {
        let request = self.dry_request(machine, domain, arguments)?;
        let text = self.compiler.text(&request, form);
        text.map_err(Fault::Program.of())
    }

    /// What `halocline explain` tells of the program, compiled as for [`Self::text`].
    pub fn explain(
        &self,
        machine: Machine,
        domain: Option<Point>,
        arguments: Option<&[Argument]>,
    ) -> Result<String> {
        let request = self.dry_request(machine, domain, arguments)?;
        self.compiler.explain(&request).map_err(Fault::Program.of())
    }

    /// What to compile where nothing is to run, so that no GPU is needed.
    fn dry_request(
        &self,
        machine: Machine,
        domain: Option<Point>,
        arguments: Option<&[Argument]>,
    ) -> Result<Request> {
        let mut binding = Binding::default();
        let domain = match arguments {
            Some(arguments) => {
                let fitted = self.bind(machine, domain, arguments, &mut binding)?;
                fitted.outline.signature.domain
            }
            None => domain.unwrap_or(self.signature().domain),
        };
        let arch = (machine == Machine::Cuda).then(Device::cuda_arch).flatten();
        Ok(binding.request(self.stated(domain), machine, arch.unwrap_or_default()))
    }

    /// What to compile for a call on a GPU, or else on the CPU.
    fn request(&self, fitted: &Fitted, binding: &Binding, gpu: Option<&cuda::Current>) -> Request {
        let machine = gpu.map_or(Machine::Cpu, |_| Machine::Cuda);
        let arch = gpu.map(cuda::Current::arch).unwrap_or_default();
        binding.request(self.stated(fitted.outline.signature.domain), machine, arch)
    }

    /// Binds the arguments of a call, and finds or compiles its variant.
    fn ready(
        &self,
        place: Place,
        domain: Option<Point>,
        arguments: &[Argument],
        binding: &mut Binding,
    ) -> Result<Ready> {
        let machine = match place {
            Place::Cpu => Machine::Cpu,
            Place::Cuda { .. } => Machine::Cuda,
        };
        let fitted = self.bind(machine, domain, arguments, binding)?;
        let gpu = match place {
            Place::Cpu => None,
            Place::Cuda { device, stream } => {
                Some(cuda::Current::enter(device, stream).map_err(Fault::Device.of())?)
            }
        };
        let are_atomics_safe = match &gpu {
            Some(gpu) => binding
                .check_reach(&fitted.outline, gpu)
                .map_err(Fault::Arguments.of())?,
            None => true,
        };
        binding.write_key(gpu.as_ref().map(cuda::Current::number), are_atomics_safe);
        let variant = fitted.variants.get_or(&binding.key[..], || {
            let checked = binding.check_outputs(&fitted.outline);
            checked.map_err(Fault::Arguments.of())?;
            let request = self.request(&fitted, binding, gpu.as_ref());
            let mut plan = self.compiler.plan(&request).map_err(Fault::Program.of())?;
            if !are_atomics_safe {
                emit::remove_atomics(&mut plan.code);
            }
            Variant::load(plan, gpu.as_ref()).map_err(Fault::Device.of())
        })?;
        Ok(Ready {
            fitted,
            variant,
            gpu,
        })
    }

    /// Finds the domain of a call, and where its fields lie.
    fn bind(
        &self,
        machine: Machine,
        stated: Option<Point>,
        arguments: &[Argument],
        binding: &mut Binding,
    ) -> Result<Arc<Fitted>> {
        arrays::check_kinds(self.signature(), arguments).map_err(Fault::Arguments.of())?;
        let mut fitted = self.on(stated.unwrap_or(self.signature().domain))?;
        let is_fitted = stated.is_none() && self.compiler.fits_arrays();
        if is_fitted {
            let largest = |_, fitted: &Arc<Fitted>| {
                arrays::largest_domain(&fitted.outline.signature, arguments)
            };
            let guess = fitted.outline.signature.domain;
            (_, fitted) = fit_domain(guess, fitted, largest, |domain| self.on(domain))?;
        }
        let bound = binding
            .fill(&fitted.outline, arguments, machine, !is_fitted)
            .map_err(|error| {
                let truer =
                    is_fitted.then(|| self.odd_one_out(&fitted.outline, arguments, machine));
                truer.flatten().unwrap_or(error)
            });
        let are_bounds_stated = !self.compiler.is_language;
        let placed = bound.and_then(|()| {
            placement::check(&fitted.outline, arguments, !is_fitted, are_bounds_stated)
        });
        placed.map(|()| fitted).map_err(Fault::Arguments.of())
    }

    /// The smallest array sets the domain, so if that one is wrong, all the others seem to be. This is
    /// the error on the domain that most arrays agree on instead.
    fn odd_one_out(
        &self,
        outline: &Outline,
        arguments: &[Argument],
        machine: Machine,
    ) -> Option<Diagnostic> {
        let (domain, notes) = placement::vote(outline, arguments);
        let agreed = self.on(domain).ok()?;
        let error = Binding::default()
            .fill(&agreed.outline, arguments, machine, false)
            .err()?;
        Some(
            notes
                .into_iter()
                .fold(error, |error, note| error.note(note)),
        )
    }

    fn on(&self, domain: Point) -> Result<Arc<Fitted>> {
        if self.stated(domain).is_none() {
            return Ok(self.own.clone());
        }
        let outline = || self.compiler.outline(Some(domain)).map(Fitted::from);
        let fitted = self.others.get_or(&domain, outline);
        fitted.map_err(Fault::Program.of())
    }

    /// A domain, unless it is the one that the source has anyway.
    fn stated(&self, domain: Point) -> Option<Point> {
        (domain != self.signature().domain).then_some(domain)
    }
}
