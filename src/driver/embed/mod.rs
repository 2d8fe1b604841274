//! Runs programs on a caller's own memory. The Python package and the C API are built on this.
//!
//! A call binds its arrays (`halocline_runtime::binding`) and makes its device current (`site`).
//! Together these select a variant of the program, which `compiler` builds on first use and the
//! runtime's executor runs. No IR outlives a compilation, so a [`Stencil`] may be shared among
//! threads.

mod compiler;
pub(crate) mod fusion;
mod procedure;
mod site;
mod staging;
mod streams;
#[cfg(test)]
mod tests;

use std::{
    cell::Cell,
    fmt,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use halocline_core::{
    diagnostic::{self, Diagnostic},
    fitting::fit_domain,
    geometry::Point,
    plan::Assertion,
};
pub use halocline_core::{
    os::floats::Standard as StandardFloats,
    signature::{FieldParameter, Outline, Parameter, Signature},
    source::FortranOptions,
    target::{Machine, Vendor},
};
pub use halocline_passes::pipeline::Level;
pub use halocline_runtime::binding::{Argument, MAX_RANK, View};
use halocline_runtime::{
    Loaded, Memo,
    binding::{self, Binding, placement},
    cpu::Cpu,
    gpu::Gpu,
};

use self::fusion::callee::Callee;
pub(crate) use self::{
    compiler::{Compiler, Specialisation},
    site::Site,
};
pub use self::{
    compiler::{Options, compilations},
    fusion::{Accepted, Amount, Deferral, Issue, Queue},
    procedure::{Actual, Procedure},
    site::Place,
    streams::{Fence, Stream, card_of},
};
use super::{
    program::Program,
    request::{Request, Settings},
};
use crate::{Source, codegen::emit};
pub use crate::{
    codegen::{Form, library::wrapper::unpack},
    frontend::fortran::{Outside, bundle as fortran_bundle, recognises as is_fortran},
};

/// The result type of the embedding API.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a program or a call was refused.
#[derive(Clone, Debug)]
pub struct Error {
    /// Whether the program, the arguments, the device or an assertion caused the error.
    pub fault: Fault,
    /// The message, with its source location if it has one.
    pub diagnostic: Diagnostic,
}

/// The category of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The program cannot be compiled, or not for this domain.
    Program,
    /// The arguments of a call do not match the program's parameters.
    Arguments,
    /// The device cannot run the program, for instance for lack of a driver or of memory.
    Device,
    /// An `assert` of the program failed.
    Assertion,
}

/// A program that is compiled on demand for each domain, array layout and device it is called with.
pub struct Stencil {
    compiler: Compiler,
    /// The program on its default domain.
    own: Arc<Fitted>,
    others: Memo<Point, Fitted>,
}

/// A program on one domain, with the variants compiled for it so far.
struct Fitted {
    outline: Outline,
    /// The compiled variants, indexed by [`Binding::key`].
    variants: Memo<Vec<i64>, Variant>,
    callee: OnceLock<Arc<Callee>>,
}

/// A program compiled and loaded for one domain, one device and one set of array layouts.
pub(crate) struct Variant {
    pub specialisation: Specialisation,
    pub loaded: Loaded,
}

/// A call that is ready to launch: its variant is loaded and its device is current.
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
        Self {
            outline,
            variants: Memo::default(),
            callee: OnceLock::new(),
        }
    }
}

impl Ready {
    pub fn outline(&self) -> &Outline {
        &self.fitted.outline
    }

    /// Launches the variant on the bound arrays.
    ///
    /// # Safety
    /// `binding` must be the one that this call was prepared with, and its arrays must be alive.
    pub unsafe fn run(&self, binding: &mut Binding) -> diagnostic::Result<()> {
        let (site, loaded) = (&self.site, &self.variant.loaded);
        // SAFETY: the caller guarantees live arrays, and the binding's key selected this variant.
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

    /// The program's source, which is needed to render its diagnostics.
    pub fn source(&self) -> &Source {
        &self.compiler.source
    }

    /// The program's parameters, on its default domain.
    pub fn signature(&self) -> &Signature {
        &self.own.outline.signature
    }

    /// The signature and each field's access footprint on `domain`, or else on the default domain.
    pub fn outline(&self, domain: Option<Point>) -> Result<Outline> {
        let fitted = self.on(domain.unwrap_or(self.signature().domain))?;
        Ok(fitted.outline.clone())
    }

    /// Checks the arguments, compiles for them if need be, and runs the program. Without a
    /// `domain`, a program that states one (in MLIR or in its options) uses that, and any other
    /// uses the largest that the arrays hold.
    ///
    /// # Safety
    /// Each view must describe live memory at `place` until the work there is done. Meanwhile
    /// nothing else may write that memory, nor read what the program writes.
    pub unsafe fn call(
        &self,
        place: Place,
        domain: Option<Point>,
        arguments: &[Argument],
    ) -> Result<()> {
        // SAFETY: the caller guarantees that the views describe live memory.
        self.with_ready(place, domain, arguments, |ready, binding| unsafe {
            ready.run(binding)
        })
    }

    /// Prepares a call and passes it to `launch`. Does nothing if the domain is empty.
    pub(crate) fn with_ready(
        &self,
        place: Place,
        domain: Option<Point>,
        arguments: &[Argument],
        launch: impl FnOnce(&Ready, &mut Binding) -> diagnostic::Result<()>,
    ) -> Result<()> {
        // Each thread reuses one binding, so that only its first call allocates. During thread exit
        // the thread-local is gone, and a fresh binding is used.
        thread_local!(static KEPT: Cell<Binding> = Cell::default());
        if domain.is_some_and(|sizes| sizes.iter().min() == Some(&0)) {
            return Ok(());
        }
        let mut binding = KEPT.try_with(Cell::take).unwrap_or_default();
        let ready = self.ready(place, domain, arguments, &mut binding);
        let blame = |error| match Assertion::has_caused(&error) {
            true => Fault::Assertion.of()(error),
            false => Fault::Device.of()(error),
        };
        let outcome = ready.and_then(|ready| launch(&ready, &mut binding).map_err(blame));
        let _ = KEPT.try_with(|kept| kept.set(binding));
        outcome
    }

    /// Checks and compiles as [`Self::call`] does, without running. Returns the call's domain.
    pub fn prepare(
        &self,
        place: Place,
        domain: Option<Point>,
        arguments: &[Argument],
    ) -> Result<Point> {
        let ready = self.ready(place, domain, arguments, &mut Binding::default())?;
        Ok(ready.fitted.outline.signature.domain)
    }

    /// Prints the program in the given `form`, as a call with `arguments` would compile it. Without
    /// arguments, it is compiled for Halocline's own buffer layout.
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

    /// Calls `look` with the program and settings that [`Self::text`] would compile. Returns its
    /// result, and the path of the saved tuned schedule if one was applied. Needs no GPU.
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
        let mut request = self.compiler.settings.request(machine);
        let device = match machine {
            Machine::Cpu => Some(Cpu::describe()),
            Machine::Cuda | Machine::Rocm(_) => {
                let cards = machine.vendor().and_then(|vendor| Gpu::cards(vendor).ok());
                cards.into_iter().flatten().next().map(|card| {
                    (request.machine, request.settings.arch) =
                        card.target.unwrap_or((machine, None));
                    card.name
                })
            }
            Machine::Vulkan(_) => Place::Vulkan.open_own().ok().map(|device| {
                request.machine = device.machine();
                device.name().to_owned()
            }),
        };
        let specialisation = self.specialise(domain, arguments.map(|_| &binding), request, device);
        self.compiler
            .inspect(&specialisation, look)
            .map_err(Fault::Program.of())
    }

    /// The specialisation for the arrays of `binding`, or without one for Halocline's own buffers.
    fn specialise(
        &self,
        domain: Point,
        binding: Option<&Binding>,
        mut request: Request,
        device: Option<String>,
    ) -> Specialisation {
        // Vulkan runs on copies of the arrays, so the caller's layouts do not matter.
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

    /// The program on `domain`, for a sequence of calls.
    pub(crate) fn callee_on(&self, domain: Point) -> Result<Arc<Callee>> {
        self.on(domain).map(|fitted| self.callee(&fitted))
    }

    fn callee(&self, fitted: &Fitted) -> Arc<Callee> {
        let domain = self.stated(fitted.outline.signature.domain);
        let make = || {
            Arc::new(Callee::new(
                self.compiler.clone(),
                domain,
                fitted.outline.clone(),
            ))
        };
        fitted.callee.get_or_init(make).clone()
    }

    /// Drops all loaded variants, so that later calls pick up a newly saved schedule.
    pub(crate) fn forget_variants(&self) {
        self.own.variants.clear();
        self.others.clear();
        fusion::forget_sequences();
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
        if self.compiler.options.steps > Some(1) {
            binding
                .refuse_copies(&fitted.outline)
                .map_err(Fault::Arguments.of())?;
        }
        let (outline, site) = (&fitted.outline, place.enter().map_err(Fault::Device.of())?);
        let are_atomics_safe = match &site {
            Site::Gpu(stream) => binding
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

    /// Determines the domain of a call, and fills `binding` with the layout of each field's array.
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
                let clearer = is_fitted
                    .then(|| self.error_on_majority_domain(&fitted.outline, arguments, machine));
                clearer.flatten().unwrap_or(error)
            });
        let are_bounds_stated = !self.compiler.is_language;
        let placed = bound.and_then(|()| {
            placement::check(&fitted.outline, arguments, !is_fitted, are_bounds_stated)
        });
        placed.map(|()| fitted).map_err(Fault::Arguments.of())
    }

    /// Finds a better error for arrays whose shapes disagree. The domain is inferred from the
    /// smallest array, so if that one is wrong, all the others get the blame. This binds again on
    /// the domain that most arrays agree on, and returns the resulting error.
    fn error_on_majority_domain(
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

    /// `Some(domain)`, or `None` if that is the program's default domain.
    fn stated(&self, domain: Point) -> Option<Point> {
        (domain != self.signature().domain).then_some(domain)
    }
}
