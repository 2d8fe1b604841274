//! The extension module `halocline._native`. The Python package wraps it, and is the public API.
//!
//! The library also exports the C API and the command line, so that the wheel has one compiler.

mod aliases;
mod arrays;
mod call;
mod cpython;
mod deferral;
mod dlpack;
mod errors;
mod forks;
mod lease;
mod lender;
mod loans;
mod procedure;
mod profile;
mod repeats;
mod scalars;
mod watch;
mod wheel;

use std::path::{Path, PathBuf};

use halocline::{
    Derivative, Mode, Source,
    embed::{self, Options, Stencil},
    geometry::Point,
    ir::Scalar,
};
use halocline_capi as _;
use pyo3::{
    prelude::*,
    types::{PyTuple, PyType},
};

use self::{deferral::Report, errors::raise};

/// A parameter as Python sees it: name, dtype, axes, data dimensions, whether it is read,
/// whether it is written, its default, its units and its long name.
type Description<'p> = (
    &'p str,
    &'static str,
    Option<String>,
    Vec<i64>,
    bool,
    bool,
    Option<scalars::Value>,
    Option<&'p str>,
    Option<&'p str>,
);

/// A derivative as Python asks for it: whether it is an adjoint, its inputs, and its checkpoints.
type DerivativeOptions = (bool, Option<Vec<String>>, Option<u64>);

fn as_derivative((is_adjoint, wrt, checkpoints): DerivativeOptions) -> Derivative {
    let mut own = Derivative::new(if is_adjoint {
        Mode::Adjoint
    } else {
        Mode::Tangent
    });
    (own.wrt, own.checkpoints) = (wrt, checkpoints.unwrap_or(own.checkpoints));
    own
}

/// A program that has been read and checked.
#[pyclass(frozen, module = "halocline._native")]
struct Program {
    stencil: Stencil,
    /// Whether calls on the host's arrays run on a Vulkan device.
    on_vulkan: bool,
    /// The arguments that recreate the program when it is unpickled. They include the source text,
    /// since the file may change.
    constructor_arguments: Py<PyTuple>,
}

/// `text` under the name `path`; or, without a text, the file there.
fn read(py: Python, path: &Path, text: Option<&str>) -> PyResult<Source> {
    let named = |text| Source::new(path.display().to_string(), text);
    let source = text.map_or_else(|| Source::read(path), |text| Ok(named(text)));
    source.map_err(|diagnostic| {
        let fault = embed::Fault::Program;
        raise(py, &named(""), embed::Error { fault, diagnostic })
    })
}

fn describe(parameter: &embed::Parameter) -> Description<'_> {
    let (field, description) = (parameter.field.as_ref(), &parameter.description);
    (
        &parameter.name,
        scalars::dtype(parameter.element),
        field.map(scalars::axes),
        field.map(|field| field.data.clone()).unwrap_or_default(),
        field.is_none_or(|field| field.read),
        field.is_some_and(|field| field.written),
        description
            .default
            .map(|bits| scalars::value(bits, parameter.element)),
        description.units.as_deref(),
        description.long_name.as_deref(),
    )
}

#[pymethods]
impl Program {
    /// Compiles `text`, which error messages call `path`. Without `text`, reads the file at `path`.
    /// `schedule` is the path and the text of a schedule file, in the same way.
    #[new]
    #[pyo3(signature = (path, text, entry, domain, is_single, fast_math, steps = None, pipeline = None, schedule = None, on_vulkan = false, constants = Vec::new(), derivative = None))]
    #[allow(
        clippy::too_many_arguments,
        reason = "they are those of `halocline.compile`"
    )]
    fn new(
        py: Python,
        path: PathBuf,
        text: Option<&str>,
        entry: Option<String>,
        domain: Option<Point>,
        is_single: Option<bool>,
        fast_math: bool,
        steps: Option<u64>,
        pipeline: Option<String>,
        schedule: Option<(PathBuf, Option<String>)>,
        on_vulkan: bool,
        constants: Vec<(String, String)>,
        derivative: Option<DerivativeOptions>,
    ) -> PyResult<Self> {
        let source = read(py, &path, text)?;
        let schedule = schedule.map(|(path, text)| read(py, &path, text.as_deref()));
        let schedule = schedule.transpose()?;
        let constructor_arguments = (
            &path,
            &source.text,
            &entry,
            domain,
            is_single,
            fast_math,
            steps,
            &pipeline,
            schedule.as_ref().map(|file| (&file.name, &file.text)),
            on_vulkan,
            &constants,
            derivative.clone(),
        );
        let constructor_arguments = constructor_arguments.into_pyobject(py)?.unbind();
        let options = Options {
            entry,
            domain,
            constants,
            precision: is_single.map(|single| if single { Scalar::F32 } else { Scalar::F64 }),
            fast_math,
            part: None,
            steps,
            derivative: derivative.map(as_derivative),
            pipeline,
            schedule,
            facts: None,
        };
        let stencil = forks::detach(py, || Stencil::new(source.clone(), options));
        let stencil = stencil.map_err(|error| raise(py, &source, error))?;
        Ok(Self {
            stencil,
            on_vulkan,
            constructor_arguments,
        })
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, Py<PyTuple>) {
        (
            py.get_type::<Self>(),
            self.constructor_arguments.clone_ref(py),
        )
    }

    #[getter]
    fn name(&self) -> &str {
        &self.stencil.signature().name
    }

    #[getter]
    fn parameters(&self) -> Vec<Description<'_>> {
        self.stencil
            .signature()
            .parameters
            .iter()
            .map(describe)
            .collect()
    }

    /// The domain, and the shape that the array of each parameter has by default.
    fn shapes(&self, py: Python, domain: Option<Point>) -> PyResult<(Point, Vec<Vec<usize>>)> {
        let outline = forks::detach(py, || self.stencil.outline(domain));
        let signature = outline
            .map_err(|error| raise(py, self.stencil.source(), error))?
            .signature;
        Ok((
            signature.domain,
            signature
                .parameters
                .iter()
                .map(embed::Parameter::shape)
                .collect(),
        ))
    }

    /// For each parameter, its halo widths below and above the domain, along i, j and k.
    fn halos(&self, py: Python, domain: Option<Point>) -> PyResult<Vec<Option<[[i64; 2]; 3]>>> {
        let outline = forks::detach(py, || self.stencil.outline(domain));
        let outline = outline.map_err(|error| raise(py, self.stencil.source(), error))?;
        let numbers = 0..outline.touched.len();
        Ok(numbers.map(|number| outline.halo(number)).collect())
    }
}

/// The number of times that this process has read or compiled a program because of a cache miss.
#[pyfunction]
fn compilations() -> u64 {
    embed::compilations()
}

/// Compiles the calls of a recording into the cache, for arrays with `growth` more points.
#[pyfunction]
fn compile_ahead(
    py: Python,
    path: PathBuf,
    target: &str,
    arch: Option<&str>,
    growth: Point,
) -> PyResult<Report> {
    let machine = call::machine_named(py, target)?;
    let history = forks::detach(py, || embed::compile_ahead(&path, machine, arch, growth));
    history
        .map(Report)
        .map_err(|error| deferral::failure(py, error))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    forks::register(module)?;
    module.add_class::<Program>()?;
    module.add_class::<call::Frozen>()?;
    module.add_class::<procedure::Procedure>()?;
    module.add_class::<profile::Profiler>()?;
    module.add_class::<Report>()?;
    module.add_class::<watch::Unwatched>()?;
    let functions = [
        wrap_pyfunction!(compilations, module),
        wrap_pyfunction!(compile_ahead, module),
        wrap_pyfunction!(procedure::fortran_bundle, module),
        wrap_pyfunction!(loans::read_number, module),
        wrap_pyfunction!(watch::begin, module),
        wrap_pyfunction!(deferral::defer, module),
        wrap_pyfunction!(deferral::end, module),
        wrap_pyfunction!(deferral::is_fusing, module),
        wrap_pyfunction!(deferral::flush, module),
        wrap_pyfunction!(deferral::wait_in_turn, module),
        wrap_pyfunction!(watch::can_watch, module),
        wrap_pyfunction!(watch::on_instruction, module),
        wrap_pyfunction!(watch::on_start, module),
        wrap_pyfunction!(watch::set_trace, module),
    ];
    functions
        .into_iter()
        .try_for_each(|function| module.add_function(function?))
}
