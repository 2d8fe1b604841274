//! The arguments of a call: whether they fit the program, and where its fields lie in them.

use std::array;

use halocline_dialects::{
    diagnostic::{Diagnostic, Result},
    geometry::{AXIS_NAMES, Bounds, Point},
    ir::Scalar,
};
use halocline_passes::{
    analysis::{ArrayLayout, FieldParameter, Parameter, Signature},
    pipeline::Machine,
    plan::schedule::VECTOR_BYTES,
};
use itertools::izip;

use super::{
    compiler::{Outline, Request},
    overlap::Lattice,
};
use crate::{emit::GpuArch, read::MAX_EXTENT};

/// The most dimensions of an array.
pub const MAX_RANK: usize = 8;

/// What a call passes for one parameter.
#[derive(Clone, Copy, Debug)]
pub enum Argument {
    /// The bits of a number of the parameter's type, at the low end.
    Scalar(u64),
    /// A field.
    Array(View),
    /// Nothing, for a field that the program does not touch.
    Absent,
}

/// A caller's array. Its dimensions are the field's axes, and then its data dimensions.
#[derive(Clone, Copy, Debug)]
pub struct View {
    /// The address of the element whose indices are all 0.
    pub address: usize,
    /// The type of its elements. `I64` serves for `Index` too.
    pub element: Scalar,
    /// The number of its dimensions.
    pub rank: usize,
    /// Its size along each.
    pub shape: [i64; MAX_RANK],
    /// The elements between neighbours along each.
    pub strides: [i64; MAX_RANK],
    /// The indices of the point (0, 0, 0), along i, j and k. Without them it lies as in a case folder.
    pub origin: Option<Point>,
    /// Whether the program may store to it.
    pub is_writable: bool,
}

/// The arguments of one call, as kernels need them.
#[derive(Default)]
pub struct Binding {
    /// For each parameter, the bits of a scalar or the address of a field's point (0, 0, 0).
    pub words: Vec<u64>,
    /// All that tells its variant from others on the same domain.
    pub key: Vec<i64>,
    fields: Vec<Field>,
    /// Each input that is the very array of an output, with that output.
    aliases: Vec<(usize, usize)>,
}

/// A field in use.
struct Field {
    parameter: usize,
    strides: [i64; MAX_RANK],
    rank: usize,
    phase: Option<usize>,
    is_written: bool,
    /// The bytes that the program may touch.
    memory: Lattice,
}

/// Refuses arguments that fit the program on no domain.
pub fn check_kinds(signature: &Signature, arguments: &[Argument]) -> Result<()> {
    let (name, needed, given) = (&signature.name, signature.parameters.len(), arguments.len());
    if needed != given {
        let message = format!("`{name}` takes {needed} arguments, not {given}");
        return Err(Diagnostic::new(message));
    }
    let mut pairs = signature.parameters.iter().zip(arguments);
    pairs.try_for_each(|(parameter, argument)| {
        let complaint = match (&parameter.field, argument) {
            (None, Argument::Scalar(_)) | (Some(_), Argument::Absent) => return Ok(()),
            (None, _) => "is a scalar, and needs a number".to_owned(),
            (Some(_), Argument::Scalar(_)) => "is a field, and needs an array".to_owned(),
            (Some(field), Argument::Array(view)) => match view.misfit(parameter.element, field) {
                Some(complaint) => complaint,
                None => return Ok(()),
            },
        };
        Err(refuse(parameter, &complaint))
    })
}

/// The largest domain that the arrays hold, if halos are as they are on that of `signature`.
pub fn largest_domain(signature: &Signature, arguments: &[Argument]) -> Point {
    array::from_fn(|axis| {
        let spare = |(parameter, argument): (&Parameter, &Argument)| {
            let (Some(field), Argument::Array(view)) = (&parameter.field, argument) else {
                return None;
            };
            let size = view.shape[field.axes.iter().position(|own| own == axis)?];
            let origin = view.origin.map_or(-field.bounds.lo[axis], |at| at[axis]);
            Some(size.saturating_sub(origin.saturating_add(field.bounds.hi[axis])))
        };
        let pairs = signature.parameters.iter().zip(arguments);
        let spare = pairs.filter_map(spare).min().unwrap_or(0);
        (signature.domain[axis].saturating_add(spare)).clamp(1, MAX_EXTENT)
    })
}

fn refuse(parameter: &Parameter, complaint: &str) -> Diagnostic {
    Diagnostic::new(format!("`{}` {complaint}", parameter.name))
}

impl View {
    /// What is wrong with it as a field of this kind, if anything is.
    fn misfit(&self, element: Scalar, field: &FieldParameter) -> Option<String> {
        let (axes, rank) = (field.axes.rank(), field.axes.rank() + field.data.len());
        let shape = &self.shape[..self.rank.min(MAX_RANK)];
        if self.element != element && (self.element, element) != (Scalar::I64, Scalar::Index) {
            Some(format!(
                "needs an array of {element}, not of {}",
                self.element
            ))
        } else if self.rank != rank || rank > MAX_RANK {
            let along = field.axes;
            Some(format!(
                "lies along {along} and needs {rank} dimensions, but its array has the shape {shape:?}"
            ))
        } else if shape[axes..] != field.data {
            let data = &field.data;
            Some(format!(
                "has the data dimensions {data:?}, but its array has the shape {shape:?}"
            ))
        } else {
            None
        }
    }

    /// The index of the point 0 along one dimension, such that the array holds all of `touched`.
    /// An array that has no origin must be of the field's size or, if it `may_be_wider`, centred.
    fn origin_along(
        &self,
        (dimension, axis): (usize, usize),
        (field, touched): (Bounds, Bounds),
        domain: Point,
        may_be_wider: bool,
    ) -> std::result::Result<i64, String> {
        let (size, name) = (self.shape[dimension], AXIS_NAMES[axis]);
        let (extra, domain) = (size.saturating_sub(domain[axis]), domain[axis]);
        let needs = |bounds: Bounds| {
            let (below, above) = (-bounds.lo[axis], bounds.hi[axis] - domain);
            format!("{domain} for the domain, with a halo of {below} below and {above} above")
        };
        let origin = match self.origin {
            Some(origin) => origin[axis],
            None if size == field.size()[axis] => -field.lo[axis],
            None if may_be_wider && extra >= 0 && extra % 2 == 0 => extra / 2,
            None => {
                let (total, needs) = (field.size()[axis], needs(field));
                return Err(format!(
                    "has {size} points along {name}, but without an origin it needs {total}: {needs}"
                ));
            }
        };
        let [first, end] = [touched.lo, touched.hi].map(|at| origin.saturating_add(at[axis]));
        if first >= 0 && end <= size {
            return Ok(origin);
        }
        Err(format!(
            "has {size} points along {name}, but with its origin at {origin} it needs the indices \
             {first}..{end}: {}",
            needs(touched)
        ))
    }
}

impl Binding {
    /// Takes arguments of the right kinds, and refuses them unless the program can run on them.
    pub fn fill(
        &mut self,
        outline: &Outline,
        arguments: &[Argument],
        machine: Machine,
        may_be_wider: bool,
    ) -> Result<()> {
        let Outline { signature, touched } = outline;
        self.words.clear();
        self.fields.clear();
        for (parameter, argument, touched) in izip!(&signature.parameters, arguments, touched) {
            let word = match (argument, parameter.field.as_ref().zip(*touched)) {
                (&Argument::Scalar(bits), _) => Ok(bits),
                (_, None) => Ok(0),
                (Argument::Absent, _) => Err("is in use, and needs an array".to_owned()),
                (Argument::Array(view), Some(field)) => {
                    self.add(view, field, signature.domain, machine, may_be_wider)
                }
            };
            let word = word.map_err(|complaint| refuse(parameter, &complaint))?;
            self.words.push(word);
        }
        self.find_aliases(&signature.parameters)
    }

    /// Notes the field of the next parameter, and gives the address of its point (0, 0, 0).
    fn add(
        &mut self,
        view: &View,
        (field, touched): (&FieldParameter, Bounds),
        domain: Point,
        machine: Machine,
        may_be_wider: bool,
    ) -> std::result::Result<u64, String> {
        let bytes = view.element.bytes();
        // The stride of a dimension of one element means nothing, and libraries differ on it.
        let strides = array::from_fn(|n| view.strides[n] * i64::from(view.shape[n] > 1));
        let (mut sizes, mut origin, mut corner) = (view.shape, view.address, view.address);
        for along @ (dimension, axis) in field.axes.iter().enumerate() {
            let index = view.origin_along(along, (field.bounds, touched), domain, may_be_wider)?;
            let further = |address: usize, index: i64| {
                let elements = index.wrapping_mul(strides[dimension]) as usize;
                address.wrapping_add(elements.wrapping_mul(bytes))
            };
            origin = further(origin, index);
            corner = further(corner, index + touched.lo[axis]);
            sizes[dimension] = touched.size()[axis];
        }
        let memory = Lattice::new(corner, bytes, &sizes[..view.rank], &strides);
        if view.address == 0 {
            return Err("is a null pointer".to_owned());
        } else if !view.address.is_multiple_of(bytes) {
            return Err(format!("needs an address that is a multiple of {bytes}"));
        } else if field.written && !view.is_writable {
            return Err("is an output, but its array is read-only".to_owned());
        }
        self.fields.push(Field {
            parameter: self.words.len(),
            strides,
            rank: view.rank,
            // A CPU's vectors need no alignment, so one variant serves all.
            phase: (machine == Machine::Cuda).then_some(origin % VECTOR_BYTES),
            is_written: field.written,
            memory: memory.ok_or("has strides that lead out of all memory")?,
        });
        Ok(origin as u64)
    }

    /// Refuses an output that shares memory with another field, but for an input that is itself.
    fn find_aliases(&mut self, parameters: &[Parameter]) -> Result<()> {
        self.aliases.clear();
        let kind = |field: &Field| {
            let Parameter { element, field, .. } = &parameters[field.parameter];
            field.as_ref().map(|own| (element, own.axes, &own.data))
        };
        let is_same = |a: &Field, b: &Field| {
            self.words[a.parameter] == self.words[b.parameter]
                && a.strides[..a.rank] == b.strides[..b.rank]
                && kind(a) == kind(b)
        };
        for output in self.fields.iter().filter(|field| field.is_written) {
            for other in &self.fields {
                if other.parameter == output.parameter || !output.memory.may_meet(&other.memory) {
                    continue;
                }
                let is_taken = self.aliases.iter().any(|pair| pair.0 == other.parameter);
                if other.is_written || is_taken || !is_same(output, other) {
                    let [a, b] = [output, other].map(|field| &parameters[field.parameter].name);
                    let message = format!("the output `{a}` overlaps `{b}` in memory");
                    return Err(Diagnostic::new(message).note(
                        "an output may share memory only with inputs that are the very same array, \
                         with the same origin; pass a copy",
                    ));
                }
                self.aliases.push((other.parameter, output.parameter));
            }
        }
        Ok(())
    }

    /// Refuses an output whose points might not each have memory of their own.
    pub fn check_outputs(&self, outline: &Outline) -> Result<()> {
        let mut outputs = self.fields.iter().filter(|field| field.is_written);
        let Some(output) = outputs.find(|field| !field.memory.is_nested()) else {
            return Ok(());
        };
        let strides = &output.strides[..output.rank];
        Err(refuse(
            &outline.signature.parameters[output.parameter],
            &format!("is an output, but with the strides {strides:?} its elements may overlap"),
        ))
    }

    /// Sets [`Self::key`], for the CPU or for the CUDA context of this number.
    pub fn write_key(&mut self, context: Option<u64>) {
        self.key.clear();
        self.key.push(context.map_or(-1, |number| number as i64));
        for field in &self.fields {
            self.key.extend(&field.strides[..field.rank]);
            self.key.extend(field.phase.map(|phase| phase as i64));
        }
        let aliases = self.aliases.iter().flat_map(|&(a, b)| [a as i64, b as i64]);
        self.key.extend(aliases);
    }

    /// What to compile for these arguments.
    pub fn request(&self, domain: Option<Point>, machine: Machine, arch: GpuArch) -> Request {
        let mut layouts = vec![None; self.words.len()];
        for field in &self.fields {
            layouts[field.parameter] = Some(ArrayLayout {
                strides: field.strides[..field.rank].to_vec(),
                phase: field.phase,
            });
        }
        Request {
            domain,
            machine,
            arch,
            layouts,
            aliases: self.aliases.clone(),
        }
    }
}
