//! Binds a caller's own arrays to a program's parameters, and runs a plan on them.
//!
//! A [`Binding`] finds where each field lies (`arrays`, `placement`) and which of them share memory
//! (`overlap`). Kernels are specialised on both, so its key picks the variant of the program to run.

mod arrays;
mod overlap;
pub mod placement;
mod staging;

use std::{array, ops::Range};

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    geometry::{Bounds, Point},
    layout::{ArrayLayout, VECTOR_BYTES},
    plan::ALIGNMENT,
    signature::{FieldParameter, Outline, Parameter},
    target::Machine,
};
use itertools::izip;

use self::arrays::refuse;
pub use self::{
    arrays::{Argument, MAX_RANK, View, check_kinds, largest_domain},
    overlap::Lattice,
};
use crate::{
    backend::Device,
    cuda::CallerStream,
    executor::{Loaded, Slots},
};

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
    /// Each input that overlaps an output in another way, with its addresses.
    copies: Vec<(usize, Range<usize>)>,
    slots: Slots,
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
        self.separate(&signature.parameters)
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

    /// Refuses outputs that share memory, and decides how to read each input that shares some with one.
    fn separate(&mut self, parameters: &[Parameter]) -> Result<()> {
        self.aliases.clear();
        self.copies.clear();
        let kind = |field: &Field| {
            let Parameter { element, field, .. } = &parameters[field.parameter];
            field.as_ref().map(|own| (element, own.axes, &own.data))
        };
        let is_same = |a: &Field, b: &Field| {
            self.words[a.parameter] == self.words[b.parameter]
                && a.strides[..a.rank] == b.strides[..b.rank]
                && kind(a) == kind(b)
        };
        for field in &self.fields {
            let mut outputs = self.fields.iter().filter(|other| {
                other.is_written
                    && other.parameter != field.parameter
                    && other.memory.may_meet(&field.memory)
            });
            let Some(output) = outputs.next() else {
                continue;
            };
            if field.is_written {
                let [a, b] = [field, output].map(|field| &parameters[field.parameter].name);
                let message = format!("the outputs `{a}` and `{b}` overlap in memory");
                return Err(Diagnostic::new(message));
            } else if is_same(field, output) && outputs.next().is_none() {
                self.aliases.push((field.parameter, output.parameter));
            } else {
                self.copies.push((field.parameter, field.memory.range()));
            }
        }
        Ok(())
    }

    /// Runs a plan on the arrays. Its temporaries, and copies of the inputs that an output would spoil,
    /// lie in the device's scratch memory.
    ///
    /// # Safety
    /// The arrays must be live memory of `device` with the plan's layouts, which nothing else is using.
    pub unsafe fn run(&mut self, device: &Device, loaded: &Loaded) -> Result<()> {
        let (
            Self {
                words,
                copies,
                slots,
                ..
            },
            plan,
        ) = (self, &loaded.plan);
        let rooms = || {
            plan.temporaries
                .iter()
                .map(|bytes| bytes.next_multiple_of(ALIGNMENT))
        };
        let copied = copies.iter().map(|(_, bytes)| bytes.len() + ALIGNMENT);
        device.with_scratch(
            rooms().chain(copied).fold(0, usize::saturating_add),
            &mut |mut free| {
                slots.temporaries.clear();
                for room in rooms() {
                    slots.temporaries.push(free);
                    free += room as u64;
                }
                let start = |(number, word): (usize, &u64)| {
                    word.wrapping_sub(plan.origin_bytes(number) as u64)
                };
                slots.parameters.clear();
                slots.parameters.extend(words.iter().enumerate().map(start));
                for (parameter, bytes) in &*copies {
                    // The copy keeps the input's alignment, which the kernels rely on.
                    let from = bytes.start as u64..bytes.end as u64;
                    let to = free + from.start.wrapping_sub(free) % ALIGNMENT as u64;
                    let word = &mut slots.parameters[*parameter];
                    (*word, free) = (
                        word.wrapping_sub(from.start).wrapping_add(to),
                        to + bytes.len() as u64,
                    );
                    // SAFETY: the range lies within one of the caller's arrays, and the scratch has room.
                    unsafe { device.copy(from, to) }?;
                }
                // SAFETY: the caller's promise, and the scratch is this call's alone.
                unsafe { loaded.run(device, slots) }
            },
        )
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

    /// Refuses an array that the GPU cannot reach. Tells whether atomics are safe on all outputs.
    pub fn check_reach(&self, outline: &Outline, gpu: &CallerStream) -> Result<bool> {
        let address = |field: &Field| field.memory.range().start;
        if let Some(field) = self
            .fields
            .iter()
            .find(|field| !gpu.reaches(address(field)))
        {
            // What a graph itself allocates has no memory behind it until the graph runs.
            if gpu.is_capturing()? {
                return Ok(true);
            }
            let parameter = &outline.signature.parameters[field.parameter];
            return Err(refuse(parameter, "is not memory that the GPU can reach"));
        }
        let mut outputs = self.fields.iter().filter(|field| field.is_written);
        Ok(outputs.all(|field| gpu.is_device_memory(address(field))))
    }

    /// Sets [`Self::key`], given a number that tells the device or the context from all others.
    pub fn write_key(&mut self, site: i64, are_atomics_safe: bool) {
        self.key.clear();
        self.key.extend([site, are_atomics_safe.into()]);
        for field in &self.fields {
            self.key.extend(&field.strides[..field.rank]);
            self.key.extend(field.phase.map(|phase| phase as i64));
        }
        let aliases = self.aliases.iter().flat_map(|&(a, b)| [a as i64, b as i64]);
        self.key.extend(aliases);
    }

    /// For each parameter that is a field in use, how its array lies in memory.
    pub fn layouts(&self) -> Vec<Option<ArrayLayout>> {
        let mut layouts = vec![None; self.words.len()];
        for field in &self.fields {
            layouts[field.parameter] = Some(ArrayLayout {
                strides: field.strides[..field.rank].to_vec(),
                phase: field.phase,
            });
        }
        layouts
    }

    /// Each input that is the very array of an output, with that output.
    pub fn aliases(&self) -> &[(usize, usize)] {
        &self.aliases
    }
}
