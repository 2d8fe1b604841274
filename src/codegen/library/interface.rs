//! What a caller sees of a stencil: its function's name, and the shape of each array.

use halocline_core::{
    element::Scalar,
    geometry::{AXIS_NAMES, Bounds},
    signature::{FieldParameter, Parameter, Signature},
};
use itertools::Itertools;

use super::names::{Scope, spelt_plainly};

/// One function of a library.
pub struct Interface {
    pub function: String,
    /// The function that takes the Open Earth Compiler's memrefs.
    pub memref_function: String,
    /// Its fields have the bounds of the caller's arrays.
    pub signature: Signature,
    /// The name of each parameter in generated code.
    pub names: Vec<String>,
    /// That of the last parameter, if the target has streams.
    pub stream: Option<String>,
}

impl Interface {
    pub fn new(library: &str, function: String, signature: Signature, has_stream: bool) -> Self {
        let mut scope = Scope::beside([library, &function]);
        let stream = has_stream.then(|| scope.local("stream"));
        let parameters = signature.parameters.iter();
        Self {
            names: parameters.map(|each| scope.local(&each.name)).collect(),
            memref_function: format!("_mlir_ciface_{}", spelt_plainly(&signature.name)),
            function,
            signature,
            stream,
        }
    }

    /// Each parameter after its name in generated code.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &Parameter)> + Clone {
        let names = self.names.iter().map(String::as_str);
        names.zip(&self.signature.parameters)
    }

    /// The function by which the Fortran module checks an array.
    pub fn check_function(&self) -> String {
        format!("halocline_check_{}", self.function)
    }

    /// A line about the stencil, for a comment.
    pub fn summary(&self) -> String {
        let Signature { name, domain, .. } = &self.signature;
        let (name, domain) = (spelt_plainly(name), domain.iter().join("x"));
        format!("The stencil {name}, on a domain of {domain}.")
    }
}

/// The distance between neighbours along each dimension of a field's array, in elements.
pub fn strides(parameter: &Parameter) -> Vec<i64> {
    let step = |stride: &mut i64, size| Some(std::mem::replace(stride, *stride * size as i64));
    parameter.shape().into_iter().scan(1, step).collect()
}

/// The elements of a field's array that lie before the point (0, 0, 0).
pub fn origin(parameter: &Parameter) -> i64 {
    let first = |field: &FieldParameter| field.axes.pick(field.bounds.lo);
    let lower = parameter.field.iter().flat_map(first);
    lower
        .zip(strides(parameter))
        .map(|(lo, step)| -lo * step)
        .sum()
}

/// Where the points of a field's array lie, and what becomes of them, for a comment.
pub fn describe(field: &FieldParameter) -> String {
    let role = match (field.read, field.written) {
        (true, true) => "inout",
        (true, false) => "in",
        (false, true) => "out",
        (false, false) => "unused",
    };
    let Bounds { lo, hi } = field.bounds;
    let axes = field.axes.iter();
    let ranges = axes.map(|axis| format!("{} = {}:{}", AXIS_NAMES[axis], lo[axis], hi[axis] - 1));
    let data = field.data.iter().map(|size| format!("0:{}", size - 1));
    format!("{role}: {}", ranges.chain(data).join(", "))
}

/// A type in C, and in Fortran.
pub fn spellings(element: Scalar) -> (&'static str, &'static str) {
    match element {
        Scalar::Bool => ("bool", "logical(c_bool)"),
        Scalar::I8 => ("int8_t", "integer(c_int8_t)"),
        Scalar::I16 => ("int16_t", "integer(c_int16_t)"),
        Scalar::I32 => ("int32_t", "integer(c_int32_t)"),
        Scalar::F32 => ("float", "real(c_float)"),
        Scalar::F64 => ("double", "real(c_double)"),
        _ => ("int64_t", "integer(c_int64_t)"),
    }
}
