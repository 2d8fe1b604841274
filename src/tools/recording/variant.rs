//! The program of a recorded call, fitted to the call's arrays, and the inputs that it runs on.

use std::iter::once;

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    element::Scalar,
    geometry::{Bounds, Point},
    layout::{ArrayLayout, VECTOR_BYTES},
    plan::ALIGNMENT,
    signature::{FieldParameter, Parameter},
    target::Machine,
};
use halocline_runtime::binding::Lattice;
use itertools::{Itertools, izip};

use super::{Argument, Call, Field, Recording};
use crate::Program;

/// An address from which arrays of any real size reach neither end of memory.
const MIDDLE_OF_MEMORY: usize = 1 << 60;

/// All that the kernels of a call depend on. Calls of one variant are compiled once.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Variant {
    program: usize,
    domain: Point,
    /// The strides and the phase of each field, as in [`ArrayLayout`].
    layouts: Vec<Option<(Vec<i64>, Option<usize>)>>,
    /// Each input that is the very array of an output, with that output.
    pub aliases: Vec<(usize, usize)>,
}

/// A call whose arguments are known to fit its program.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    recording: &'a Recording,
    pub call: &'a Call,
    /// For each field in use, the box around all that the program reads or writes of it.
    touched: &'a [Option<Bounds>],
}

impl Variant {
    pub fn of(call: &Call, machine: Machine) -> Self {
        let fields = call.arguments.iter().map(Argument::field);
        // As in a model's own calls, only a GPU's kernels depend on the alignment.
        let phase =
            |field: &Field| (machine == Machine::Cuda).then_some(field.alignment % VECTOR_BYTES);
        let layout = |field: &Field| (field.strides.clone(), phase(field));
        let alias = |(input, field): (usize, Option<&Field>)| Some((input, field?.same_as?));
        Self {
            program: call.program,
            domain: call.domain,
            layouts: fields.clone().map(|field| field.map(layout)).collect(),
            aliases: fields.enumerate().filter_map(alias).collect(),
        }
    }

    /// The program on the call's domain, with each field still apart from the others.
    pub fn read(&self, recording: &Recording) -> Result<Program> {
        let text = &recording.programs[self.program];
        text.options().read(&text.source(), Some(self.domain))
    }

    /// The layout of each field in use.
    pub fn layouts(&self, touched: &[Option<Bounds>]) -> Vec<Option<ArrayLayout>> {
        let layout = |(layout, touched): (&Option<_>, &Option<Bounds>)| {
            let (strides, phase) = touched.and(layout.clone())?;
            Some(ArrayLayout { strides, phase })
        };
        self.layouts.iter().zip(touched).map(layout).collect()
    }
}

impl<'a> Inputs<'a> {
    /// Refuses a call whose arguments do not fit `parameters`, as those of a damaged file may not.
    pub fn new(
        recording: &'a Recording,
        call: &'a Call,
        parameters: &[Parameter],
        touched: &'a [Option<Bounds>],
    ) -> Result<Self> {
        let (needed, given) = (parameters.len(), call.arguments.len());
        if needed != given {
            let message =
                format!("the program takes {needed} arguments, but the recording has {given}");
            return Err(Diagnostic::new(message));
        }
        let inputs = Self {
            recording,
            call,
            touched,
        };
        for (parameter, argument, touched) in izip!(parameters, &call.arguments, touched) {
            let misfit = match (&parameter.field, argument) {
                (None, Argument::Scalar(bits)) => {
                    (parameter.element == Scalar::Bool && *bits > 1).then_some("is neither 0 nor 1")
                }
                (None, _) => Some("is no scalar"),
                (Some(_), Argument::Unused) if touched.is_none() => None,
                (Some(field), Argument::Field(array)) => {
                    inputs.misfit(array, parameter.element, field, *touched, parameters)
                }
                (Some(_), _) => Some("is no array"),
            };
            if let Some(misfit) = misfit {
                let name = &parameter.name;
                return Err(Diagnostic::new(format!("the recorded `{name}` {misfit}")));
            }
        }
        Ok(inputs)
    }

    /// What is wrong with a recorded array as the argument for a field, if anything is.
    fn misfit(
        &self,
        array: &Field,
        element: Scalar,
        field: &FieldParameter,
        touched: Option<Bounds>,
        parameters: &[Parameter],
    ) -> Option<&'static str> {
        let is_twin = |output: usize| {
            let Some((other, theirs)) = parameters.get(output).zip(self.field(output)) else {
                return false;
            };
            let is_alike =
                |own: &FieldParameter| (own.axes, &own.data) == (field.axes, &field.data);
            (other.element, &theirs.strides, theirs.same_as) == (element, &array.strides, None)
                && other.field.as_ref().is_some_and(is_alike)
        };
        let is_whole = |sample: &super::Sample| {
            sample.bytes(element, field) == Some(self.recording.samples[sample.data].len())
        };
        if array.strides.len() != field.axes.rank() + field.data.len() {
            Some("has the wrong number of strides")
        } else if array.alignment >= ALIGNMENT || !array.alignment.is_multiple_of(element.bytes()) {
            Some("has an alignment that its elements cannot have")
        } else if !array.same_as.is_none_or(is_twin) {
            Some("is the same as an argument that is unlike it")
        } else if !array.sample.as_ref().is_none_or(is_whole) {
            Some("has a sample of the wrong size")
        } else {
            None
        }
        .or_else(|| overlap(&array.strides, element, field, touched?))
    }

    pub fn field(&self, parameter: usize) -> Option<&'a Field> {
        self.call.arguments.get(parameter)?.field()
    }

    /// Whether a parameter starts with anything but zeros.
    pub fn has_values(&self, number: usize) -> bool {
        self.samples(number).next().is_some()
    }

    /// The values of a parameter, whose bounds may have been cut or joined with those of its aliases.
    pub fn array(&self, number: usize, parameter: &Parameter) -> Result<Array> {
        let mut array = Array::zeros(parameter.element, &parameter.shape())?;
        if let Argument::Scalar(bits) = self.call.arguments[number] {
            let low = &bits.to_le_bytes()[..parameter.element.bytes()];
            array.bytes_mut().copy_from_slice(low);
        }
        if let Some(field) = &parameter.field {
            for (sample, region) in self.samples(number) {
                sample.tile(
                    &self.recording.samples[sample.data],
                    region,
                    field,
                    &mut array,
                );
            }
        }
        Ok(array)
    }

    /// The sample of a parameter and those of its aliases, each with the box that it is to fill.
    fn samples(&self, number: usize) -> impl Iterator<Item = (&'a super::Sample, Bounds)> {
        let is_alias = move |&n: &usize| self.field(n).is_some_and(|it| it.same_as == Some(number));
        let sources = once(number).chain((0..self.touched.len()).filter(is_alias));
        sources.filter_map(|n| self.field(n)?.sample.as_ref().zip(self.touched[n]))
    }
}

/// Why the elements of `bounds` cannot each be given a value of their own, if they cannot.
fn overlap(
    strides: &[i64],
    element: Scalar,
    field: &FieldParameter,
    bounds: Bounds,
) -> Option<&'static str> {
    let sizes = [field.axes.pick(bounds.size()), field.data.clone()].concat();
    // An input may be broadcast along a dimension.
    let distinct = |(size, &stride)| {
        if stride == 0 && !field.written {
            1
        } else {
            size
        }
    };
    let sizes = sizes.into_iter().zip(strides).map(distinct).collect_vec();
    match Lattice::new(MIDDLE_OF_MEMORY, element.bytes(), &sizes, strides) {
        None => Some("has strides that lead out of all memory"),
        Some(lattice) if !lattice.is_nested() => Some("has elements that overlap one another"),
        Some(_) => None,
    }
}
