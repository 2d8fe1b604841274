//! Calls a program with Python's arguments.

use halocline::{
    embed::{Argument, Form, Level, Machine, Place, Stencil, View},
    geometry::Point,
};
use pyo3::{
    exceptions::PyValueError,
    prelude::*,
    types::{PyDict, PyTuple},
};

use crate::{
    Program,
    arrays::Loans,
    errors::{blame, raise, refuse},
    scalars,
};

/// A stencil with its origins and its domain settled. `Stencil.freeze` makes one.
#[pyclass(frozen, module = "halocline")]
pub struct Frozen {
    program: Py<Program>,
    /// One for each parameter.
    origins: Vec<Option<Point>>,
    domain: Option<Point>,
}

#[pymethods]
impl Frozen {
    #[new]
    fn new(program: Py<Program>, origins: Vec<Option<Point>>, domain: Option<Point>) -> Self {
        Self {
            program,
            origins,
            domain,
        }
    }

    #[pyo3(signature = (*args, stream = None, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        stream: Option<Bound<'py, PyAny>>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<()> {
        let (py, stencil, mut loans) = (args.py(), self.stencil(), Loans::new(stream));
        let arguments = self.arguments(args, kwargs, &mut loans)?;
        let place = loans.place.unwrap_or(Place::Cpu);
        // SAFETY: `loans` keeps the arrays. On a GPU, their libraries free memory in the order of
        // the stream. What other threads do to them meanwhile is the caller's affair, as in NumPy.
        let outcome = py.detach(|| unsafe { stencil.call(place, self.domain, &arguments) });
        outcome.map_err(|error| raise(py, stencil.source(), error))
    }

    /// The program at a level: for these arguments, if there are any.
    fn _text<'py>(
        &self,
        level: &str,
        on_gpu: Option<bool>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> PyResult<String> {
        let (py, stencil, mut loans) = (args.py(), self.stencil(), Loans::new(None));
        let has_any = !args.is_empty() || !kwargs.is_empty();
        let arguments = has_any.then(|| self.arguments(args, Some(kwargs), &mut loans));
        let arguments = arguments.transpose()?;
        let (form, needs_gpu) = match level {
            "stencil" => (Form::Mlir(Level::Stencil), false),
            "loops" => (Form::Mlir(Level::Loops), false),
            "gpu" => (Form::Mlir(Level::Kernels), true),
            "llvm" => (Form::Llvm, false),
            "ptx" => (Form::Ptx, true),
            _ => {
                let known = "'stencil', 'loops', 'gpu', 'llvm' or 'ptx'";
                return Err(PyValueError::new_err(format!("level must be {known}")));
            }
        };
        let is_there = matches!(loans.place, Some(Place::Cuda { .. }));
        let machine = match on_gpu.unwrap_or(needs_gpu || is_there) {
            true => Machine::Cuda,
            false if !needs_gpu => Machine::Cpu,
            false => return Err(PyValueError::new_err(format!("only 'cuda' has '{level}'"))),
        };
        let text = py.detach(|| stencil.text(form, machine, self.domain, arguments.as_deref()));
        text.map_err(|error| raise(py, stencil.source(), error))
    }
}

impl Frozen {
    fn stencil(&self) -> &Stencil {
        &self.program.get().0
    }

    /// One for each parameter, from those given by position and by name.
    fn arguments<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
        loans: &mut Loans<'py>,
    ) -> PyResult<Vec<Argument>> {
        let (py, signature) = (args.py(), self.stencil().signature());
        let (name, parameters) = (&signature.name, &signature.parameters);
        let (needed, given) = (parameters.len(), args.len() + kwargs.map_or(0, |k| k.len()));
        if given > needed {
            let message = format!("`{name}` takes {needed} arguments, not {given}");
            return Err(refuse(py, message));
        }
        // With no more than are needed, a name that is unknown or repeated leaves another missing.
        let (mut arguments, mut positional) = (Vec::with_capacity(needed), args.iter());
        for (number, parameter) in parameters.iter().enumerate() {
            let named = || kwargs?.get_item(&parameter.name).ok()?;
            let Some(value) = positional.next().or_else(named) else {
                let message = format!("`{name}` lacks its argument `{}`", parameter.name);
                return Err(refuse(py, message));
            };
            let origin = self.origins.get(number).copied().flatten();
            let argument = match parameter.field {
                None => scalars::bits(&value, parameter.element).map(Argument::Scalar),
                Some(_) if value.is_none() => Ok(Argument::Absent),
                Some(_) => {
                    (loans.view(&value)).map(|view| Argument::Array(View { origin, ..view }))
                }
            };
            arguments.push(argument.map_err(|cause| blame(py, &parameter.name, cause))?);
        }
        Ok(arguments)
    }
}
