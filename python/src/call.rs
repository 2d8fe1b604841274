//! Calls a program with Python's arguments.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use halocline::{
    embed::{
        self, Argument, Form, Level, Machine, Parameter, Place, Profile, Stencil, Tuning, View,
    },
    geometry::Point,
};
use pyo3::{
    prelude::*,
    types::{PyDict, PyTuple, PyType},
};

use crate::{
    Program, aliases, deferral,
    errors::{blame, raise, refuse},
    forks,
    lender::{Deferring, Lender, deferred_scalar},
    loans::Loans,
    profile,
    repeats::{self, FirstOutcome, Identity},
    scalars, watch,
};

/// A stencil with fixed origins and a fixed domain, as returned by `Stencil.freeze`.
#[pyclass(frozen, module = "halocline")]
pub struct Frozen {
    program: Py<Program>,
    /// The origin of each parameter's array, where the caller has stated one.
    origins: Vec<Option<Point>>,
    domain: Option<Point>,
    /// A number that no other has had, unlike its address.
    serial: u64,
}

#[pymethods]
impl Frozen {
    #[new]
    fn new(program: Py<Program>, origins: Vec<Option<Point>>, domain: Option<Point>) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self {
            program,
            origins,
            domain,
            serial: COUNT.fetch_add(1, Relaxed),
        }
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyType>, Bound<'py, PyTuple>)> {
        let constructor_arguments = (&self.program, &self.origins, self.domain);
        Ok((
            py.get_type::<Self>(),
            constructor_arguments.into_pyobject(py)?,
        ))
    }

    #[pyo3(signature = (*args, stream = None, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        stream: Option<Bound<'py, PyAny>>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<()> {
        if self.defer(args, kwargs, stream.as_ref(), false)?.is_some() {
            return Ok(());
        }
        let (py, stencil, mut loans) = (args.py(), self.stencil(), Loans::new(args.py(), stream));
        let arguments = self.arguments(args, kwargs, &mut loans)?;
        let place = self.place(py, &loans)?;
        let profile = profile::active(py);
        // SAFETY: `loans` keeps the arrays alive for as long as kernels use them. As in NumPy, the
        // caller is responsible for what other threads do to them meanwhile.
        let outcome = forks::detach(py, || unsafe {
            self.call(place, &arguments, profile.as_deref())
        });
        let released = loans.release(outcome.is_ok());
        outcome
            .map_err(|error| raise(py, stencil.source(), error))
            .and(released)
    }

    /// Runs the stencil unless some fields are [`aliases`], in which case it returns those instead.
    /// Checking and running together means that the usual call borrows each array only once.
    fn _call_unless_aliased(&self, args: &Bound<PyTuple>) -> PyResult<Vec<(usize, usize)>> {
        if let Some(aliases) = self.defer(args, None, None, true)? {
            return Ok(aliases);
        }
        let (py, stencil, mut loans) = (args.py(), self.stencil(), Loans::new(args.py(), None));
        let arguments = self.arguments(args, None, &mut loans)?;
        let place = self.place(py, &loans)?;
        let profile = profile::active(py);
        let outcome = forks::detach(py, || {
            let aliases = aliases::find(stencil, self.domain, &arguments)?;
            if aliases.is_empty() {
                // SAFETY: as in `__call__`.
                unsafe { self.call(place, &arguments, profile.as_deref()) }?;
            }
            Ok(aliases)
        });
        let released = loans.release(outcome.as_ref().is_ok_and(Vec::is_empty));
        let aliases = outcome.map_err(|error| raise(py, stencil.source(), error))?;
        released.map(|()| aliases)
    }

    /// Prints the IR at `level`, compiled for these arguments if any are given.
    fn _text<'py>(
        &self,
        level: &Bound<'py, PyAny>,
        target: Option<&str>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> PyResult<String> {
        let (py, stencil, mut loans) = (args.py(), self.stencil(), Loans::new(args.py(), None));
        let arguments = self.any_arguments(args, kwargs, &mut loans)?;
        let (form, machine) = form_and_machine(level, target, loans.place)?;
        let text = forks::detach(py, || {
            stencil.text(form, machine, self.domain, arguments.as_deref())
        });
        text.map_err(|error| raise(py, stencil.source(), error))
    }

    /// Tunes the stencil for these arguments. Returns the schedule, the tuned and untuned times in
    /// microseconds, the number of trials, and the path of the saved schedule.
    fn _tune<'py>(
        &self,
        seconds: f64,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> PyResult<(String, f64, f64, usize, Option<PathBuf>)> {
        let (py, stencil, mut loans) = (args.py(), self.stencil(), Loans::new(args.py(), None));
        deferral::flush(py, "a stencil is tuned")?;
        let time_limit = Duration::try_from_secs_f64(seconds)
            .ok()
            .filter(|_| seconds < 1e9);
        let time_limit = time_limit
            .ok_or_else(|| refuse(py, format!("`seconds` needs a time, not {seconds}")))?;
        let arguments = self.arguments(args, Some(kwargs), &mut loans)?;
        let place = self.place(py, &loans)?;
        // SAFETY: `loans` keeps the arrays, which are only read, and only before this returns.
        let tuning = forks::detach(py, || unsafe {
            stencil.tune(place, self.domain, &arguments, time_limit)
        });
        let Tuning {
            schedule,
            microseconds,
            untuned_microseconds,
            trials,
            path,
        } = tuning.map_err(|error| raise(py, stencil.source(), error))?;
        Ok((schedule, microseconds, untuned_microseconds, trials, path))
    }

    /// The report of `halocline explain`, for these arguments if any are given.
    fn _explain<'py>(
        &self,
        target: Option<&str>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> PyResult<String> {
        let (py, stencil, mut loans) = (args.py(), self.stencil(), Loans::new(args.py(), None));
        let arguments = self.any_arguments(args, kwargs, &mut loans)?;
        let machine = match (target, loans.place) {
            (Some(name), _) => machine_named(py, name)?,
            (None, Some(place @ Place::Gpu { .. })) => place.machine(),
            (None, _) => self.place(py, &loans)?.machine(),
        };
        let text = forks::detach(py, || {
            stencil.explain(machine, self.domain, arguments.as_deref())
        });
        text.map_err(|error| raise(py, stencil.source(), error))
    }
}

/// The machine of a `target` argument.
pub fn machine_named(py: Python, name: &str) -> PyResult<Machine> {
    (name.parse()).map_err(|()| refuse(py, format!("there is no target '{name}'")))
}

impl Frozen {
    fn stencil(&self) -> &Stencil {
        &self.program.get().stencil
    }

    /// In a fused function, defers a call. If it `finds_aliases` and has some, it returns those instead.
    /// `None` means that the call is still to be made, and that no earlier one is waiting.
    fn defer<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        stream: Option<&Bound<'py, PyAny>>,
        finds_aliases: bool,
    ) -> PyResult<Option<Vec<(usize, usize)>>> {
        let (py, stencil) = (args.py(), self.stencil());
        let outcome = deferral::with_session(|session| {
            if !watch::allows_deferring() {
                return session.flush(py, None).map(|()| None);
            }
            let arrays = repeats::arrays(&stencil.signature().parameters, args);
            let identity = arrays.filter(|_| kwargs.is_none()).map(|arrays| Identity {
                stencil: self.serial,
                finds_aliases,
                stream: stream.map(|own| own.as_ptr().addr()),
                arrays,
            });
            if let Some(identity) = &identity
                && let Some(FirstOutcome::Aliases(aliases)) = session.repeats.get(identity)
            {
                return Ok(Some(aliases.clone()));
            }
            if let Some(identity) = &identity
                && let Some(scalars) = self.scalars(args)
                && let Some(is_deferred) = session.repeat(py, identity, &scalars)?
            {
                return Ok(is_deferred.then(Vec::new));
            }
            let mut lender = Deferring {
                leases: &mut session.leases,
                stream,
                place: None,
            };
            let arguments = self.arguments(args, kwargs, &mut lender).ok();
            let place = lender.place.unwrap_or(Place::Cpu);
            let Some(arguments) = arguments.filter(|_| !self.program.get().on_vulkan) else {
                let why = "runs on Vulkan, or takes something other than numbers and plain arrays of one device";
                return session
                    .refuse(py, format!("`{}` {why}", stencil.signature().name))
                    .map(|()| None);
            };
            if finds_aliases {
                let aliases = aliases::find(stencil, self.domain, &arguments);
                let aliases = aliases.map_err(|error| raise(py, stencil.source(), error))?;
                if !aliases.is_empty() {
                    if let Some(identity) = identity {
                        session
                            .repeats
                            .insert(identity, FirstOutcome::Aliases(aliases.clone()));
                    }
                    return Ok(Some(aliases));
                }
            }
            Ok(session
                .defer(py, stencil, (place, self.domain), &arguments, identity)?
                .then(Vec::new))
        });
        outcome.map(Option::flatten)
    }

    /// The number and the bits of each scalar of a deferred call, unless one is no plain number.
    fn scalars(&self, args: &Bound<PyTuple>) -> Option<Vec<(usize, u64)>> {
        let parameters = &self.stencil().signature().parameters;
        let all = parameters.iter().zip(args.iter_borrowed()).enumerate();
        all.filter(|(_, (parameter, _))| parameter.field.is_none())
            .map(|(number, (parameter, value))| {
                Some((number, deferred_scalar(&value, parameter).ok()?))
            })
            .collect()
    }

    /// Where a call on these arrays runs.
    fn place(&self, py: Python, loans: &Loans) -> PyResult<Place> {
        match (
            loans.place.unwrap_or(Place::Cpu),
            self.program.get().on_vulkan,
        ) {
            (place, false) => Ok(place),
            (Place::Cpu, true) => Ok(Place::Vulkan),
            (_, true) => Err(refuse(
                py,
                "the target 'vulkan' takes only the host's arrays".to_owned(),
            )),
        }
    }

    /// Calls the stencil, through `profile` if one is active.
    ///
    /// # Safety
    /// As for [`Stencil::call`].
    unsafe fn call(
        &self,
        place: Place,
        arguments: &[Argument],
        profile: Option<&Profile>,
    ) -> embed::Result<()> {
        // SAFETY: the caller upholds the contract of `Stencil::call`.
        unsafe {
            match profile {
                Some(profile) => profile.call(self.stencil(), place, self.domain, arguments),
                None => self.stencil().call(place, self.domain, arguments),
            }
        }
    }

    /// Like [`Self::arguments`], but returns `None` if no argument at all is given.
    fn any_arguments<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
        loans: &mut Loans<'py>,
    ) -> PyResult<Option<Vec<Argument>>> {
        let has_any = !args.is_empty() || !kwargs.is_empty();
        let arguments = has_any.then(|| self.arguments(args, Some(kwargs), loans));
        arguments.transpose()
    }

    /// Converts the positional and keyword arguments to one [`Argument`] for each parameter.
    fn arguments<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        lender: &mut impl Lender<'py>,
    ) -> PyResult<Vec<Argument>> {
        let (py, signature) = (args.py(), self.stencil().signature());
        let (name, parameters) = (&signature.name, &signature.parameters);
        let (needed, given) = (parameters.len(), args.len() + kwargs.map_or(0, |k| k.len()));
        let miscount = |complaint: String| {
            let misnamed = kwargs.and_then(|kwargs| misnamed(parameters, args.len(), kwargs));
            refuse(py, format!("`{name}` {}", misnamed.unwrap_or(complaint)))
        };
        if given > needed {
            return Err(miscount(format!("takes {needed} arguments, not {given}")));
        }
        let (mut arguments, mut positional) = (Vec::with_capacity(needed), args.iter());
        let mut taken = 0;
        for (number, parameter) in parameters.iter().enumerate() {
            let named = || kwargs?.get_item(&parameter.name).ok()?;
            let has_default = parameter.description.default.is_some();
            let Some(value) = positional.next().or_else(named) else {
                if !has_default {
                    return Err(miscount(format!("lacks its argument `{}`", parameter.name)));
                }
                arguments.push(Argument::Absent);
                continue;
            };
            taken += 1;
            let origin = self.origins.get(number).copied().flatten();
            let scalar = || lender.scalar(&value, parameter).map(Argument::Scalar);
            let argument = match &parameter.field {
                field if value.is_none() && (field.is_some() || has_default) => {
                    Ok(Argument::Absent)
                }
                None => scalar(),
                Some(field) if field.axes.rank() == 0 && scalars::is_number(&value)? => scalar(),
                Some(_) => (lender.view(&value, parameter))
                    .map(|view| Argument::Array(View { origin, ..view })),
            };
            arguments.push(argument.map_err(|cause| blame(py, &parameter.name, cause))?);
        }
        // A keyword that nothing took is unknown, or repeats a positional argument.
        match taken == given {
            true => Ok(arguments),
            false => Err(miscount("has a keyword that is no parameter".to_owned())),
        }
    }
}

/// What `Stencil.ir` prints for `level`, and for which machine, given where the arrays are.
pub fn form_and_machine(
    level: &Bound<PyAny>,
    target: Option<&str>,
    place: Option<Place>,
) -> PyResult<(Form, Machine)> {
    let py = level.py();
    let (form, needs_gpu) = match level.extract::<&str>().unwrap_or_default() {
        "stencil" => (Form::Mlir(Level::Stencil), false),
        "loops" => (Form::Mlir(Level::Loops), false),
        "gpu" => (Form::Mlir(Level::Kernels), true),
        "llvm" => (Form::Llvm, false),
        "ptx" => (Form::Ptx, true),
        _ => {
            let known = "'stencil', 'loops', 'gpu', 'llvm' or 'ptx'";
            return Err(refuse(
                py,
                format!("`level` must be {known}, not {level:?}"),
            ));
        }
    };
    let own = place.map(Place::machine).filter(|own| own.is_gpu());
    let implied = if needs_gpu {
        Machine::Cuda
    } else {
        Machine::Cpu
    };
    let machine = match (target, form) {
        (Some(name), _) => machine_named(py, name)?,
        (None, Form::Ptx) => Machine::Cuda,
        (None, _) => own.unwrap_or(implied),
    };
    if needs_gpu && !machine.is_gpu() || form == Form::Ptx && machine != Machine::Cuda {
        let targets = if form == Form::Ptx {
            "'cuda' has"
        } else {
            "'cuda' and 'rocm' have"
        };
        return Err(refuse(py, format!("only {targets} '{level}'")));
    }
    Ok((form, machine))
}

/// Describes the first keyword that is unknown, or that repeats a positional argument.
fn misnamed(parameters: &[Parameter], positional: usize, kwargs: &Bound<PyDict>) -> Option<String> {
    kwargs.iter().find_map(|(key, _)| {
        let key = key.to_string();
        match parameters.iter().position(|each| each.name == key) {
            None => Some(format!("has no parameter `{key}`")),
            Some(number) => (number < positional).then(|| format!("is given `{key}` twice")),
        }
    })
}
