//! Runs programs on a caller's own memory. The Python package and the C API are built on this.
//!
//! A call binds its arrays (`halocline_runtime::binding`) and enters its device (`site`). That picks a
//! variant of the program, which `compiler` makes when it is first needed, and the one executor runs. No IR
//! outlives a compilation, so a [`Stencil`] may be shared among threads.

mod compiler;
mod site;
mod streams;
#[cfg(test)]
mod tests;

use std::{cell::Cell, fmt, path::PathBuf, sync::Arc};

use halocline_core::{
    diagnostic::{self, Diagnostic},
    fitting::fit_domain,
    geometry::Point,
};
pub use halocline_core::{
    os::floats::Standard as StandardFloats,
    signature::{FieldParameter, Outline, Parameter, Signature},
    target::Machine,
};
pub use halocline_passes::pipeline::Level;
pub use halocline_runtime::binding::{Argument, MAX_RANK, View};
use halocline_runtime::{
    Loaded, Memo,
    binding::{self, Binding, placement},
    cpu::Cpu,
    cuda::Cuda,
};

pub(crate) use self::{
    compiler::{Compiler, Specialisation},
    site::Site,
};
pub use self::{
    compiler::{Options, compilations},
    site::Place,
    streams::{Fence, Stream, card_of},
};
use super::{
    program::Program,
    request::{Request, Settings},
};
pub use crate::codegen::Form;
use crate::{Source, codegen::emit};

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

/// A program on one domain, for one device and one set of layouts.
pub(crate) struct Variant {
    pub specialisation: Specialisation,
    pub loaded: Loaded,
}

/// A call that has only to be launched.
pub(crate) struct Ready {
    fitted: Arc<Fitted>,
    pub variant: Arc<Variant>,
    pub site: Site,
}

impl Fault {
    pub(crate) fn of(self) -> impl Fn(Diagnostic) -> Error {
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

impl Ready {
    pub fn outline(&self) -> &Outline {
        &self.fitted.outline
    }

    /// # Safety
    /// `binding` must be the one that this was made with, and its arrays alive.
    pub unsafe fn run(&self, binding: &mut Binding) -> diagnostic::Result<()> {
        let (site, loaded) = (&self.site, &self.variant.loaded);
        // SAFETY: the caller's promise, and the binding's key has picked the variant.
        unsafe {
            match site {
                Site::Vulkan { .. } => binding.run_on_copies(site.memory(), site.device(), loaded),
                _ => binding.run(site.device(), loaded),
            }
        }
    }
}

impl Stencil {
    /// Reads and checks a program.
    pub fn new(source: Source, options: Options) -> Result<Self> {
        let compiler = Compiler::new(source, options).map_err(Fault::Program.of())?;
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
        self.with_ready(place, domain, arguments, |ready, binding| unsafe {
            ready.run(binding)
        })
    }

    /// Readies a call and hands it to `launch`, unless its domain has no points.
    pub(crate) fn with_ready(
        &self,
        place: Place,
        domain: Option<Point>,
        arguments: &[Argument],
        launch: impl FnOnce(&Ready, &mut Binding) -> diagnostic::Result<()>,
    ) -> Result<()> {
        // A thread keeps its binding, so that only its first call allocates. One that is ending has none.
        thread_local!(static KEPT: Cell<Binding> = Cell::default());
        if domain.is_some_and(|sizes| sizes.iter().min() == Some(&0)) {
            return Ok(());
        }
        let mut binding = KEPT.try_with(Cell::take).unwrap_or_default();
        let ready = self.ready(place, domain, arguments, &mut binding);
        let outcome =
            ready.and_then(|ready| launch(&ready, &mut binding).map_err(Fault::Device.of()));
        let _ = KEPT.try_with(|kept| kept.set(binding));
        outcome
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
        let text =
            |program: &Program, settings: &Settings| program.text(Some(machine), settings, form);
        self.inspect(machine, domain, arguments, text)
            .map(|(text, _)| text)
    }

    /// Shows `look` what [`Self::text`] compiles, and tells the saved schedule that it got. No GPU is needed.
    pub(crate) fn inspect<T: Send>(
        &self,
        machine: Machine,
        domain: Option<Point>,
        arguments: Option<&[Argument]>,
        look: impl Fn(&Program, &Settings) -> diagnostic::Result<T> + Sync,
    ) -> Result<(T, Option<PathBuf>)> {
        let mut binding = Binding::default();
        let domain = match arguments {
            Some(arguments) => {
                self.bind(machine, domain, arguments, &mut binding)?
                    .outline
                    .signature
                    .domain
            }
            None => domain.unwrap_or(self.signature().domain),
        };
        let (device, arch) = match machine {
            Machine::Cpu => (Some(Cpu::describe()), None),
            Machine::Cuda => match Cuda::cards().into_iter().flatten().next() {
                Some((name, arch)) => (Some(name), arch.ok()),
                None => (None, None),
            },
            Machine::Vulkan(_) => (None, None),
        };
        let mut request = self.compiler.settings.request(machine);
        request.settings.arch = arch;
        let specialisation = self.specialise(domain, arguments.map(|_| &binding), request, device);
        self.compiler
            .inspect(&specialisation, look)
            .map_err(Fault::Program.of())
    }

    /// What to compile for the arrays of `binding`, or else for our own buffers.
    fn specialise(
        &self,
        domain: Point,
        binding: Option<&Binding>,
        mut request: Request,
        device: Option<String>,
    ) -> Specialisation {
        // Vulkan runs on copies, which have our own layouts.
        if let Some(binding) = binding
            && !matches!(request.machine, Machine::Vulkan(_))
        {
            request.settings.layouts = binding.layouts();
        }
        let aliases = binding.map(|binding| binding.aliases().to_vec());
        Specialisation {
            domain: self.stated(domain),
            aliases,
            request,
            device,
        }
    }

    pub(crate) fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    /// Makes later calls look for their plans anew, as they must once a schedule has been saved.
    pub(crate) fn forget_variants(&self) {
        self.own.variants.clear();
        self.others.clear();
    }

    /// Binds the arguments of a call, and finds or compiles its variant.
    pub(crate) fn ready(
        &self,
        place: Place,
        domain: Option<Point>,
        arguments: &[Argument],
        binding: &mut Binding,
    ) -> Result<Ready> {
        let fitted = self.bind(place.machine(), domain, arguments, binding)?;
        let (outline, site) = (&fitted.outline, place.enter().map_err(Fault::Device.of())?);
        let are_atomics_safe = match &site {
            Site::Cuda(stream) => binding
                .check_reach(outline, stream)
                .map_err(Fault::Arguments.of())?,
            _ => true,
        };
        binding.write_key(site.number(), are_atomics_safe);
        let variant = fitted.variants.get_or(&binding.key[..], || {
            binding
                .check_outputs(outline)
                .map_err(Fault::Arguments.of())?;
            let device = site.device();
            let (request, name) = (
                self.compiler.settings.request_on(device),
                device.name().to_owned(),
            );
            let specialisation =
                self.specialise(outline.signature.domain, Some(binding), request, Some(name));
            let mut plan = self
                .compiler
                .plan(&specialisation)
                .map_err(Fault::Program.of())?;
            if !are_atomics_safe {
                emit::remove_atomics(&mut plan.code);
            }
            let loaded = Loaded::new(device, plan).map_err(Fault::Device.of())?;
            Result::Ok(Variant {
                specialisation,
                loaded,
            })
        })?;
        Ok(Ready {
            fitted,
            variant,
            site,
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
        binding::check_kinds(self.signature(), arguments).map_err(Fault::Arguments.of())?;
        let mut fitted = self.on(stated.unwrap_or(self.signature().domain))?;
        let is_fitted = stated.is_none() && self.compiler.fits_arrays();
        if is_fitted {
            let largest = |_, fitted: &Arc<Fitted>| {
                binding::largest_domain(&fitted.outline.signature, arguments)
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
