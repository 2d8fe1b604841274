//! Runs plans on device buffers that Halocline allocates, rather than on a caller's arrays.

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    plan::{Plan, buffer_bytes},
    signature::Parameter,
};
use itertools::{Itertools, izip};

use crate::{
    backend::{Buffer, Device},
    executor::{Loaded, Slots},
    repack,
};

/// A program's arguments on a device: scalars, and a buffer for each field. Every plan of that
/// program can run on them.
pub struct Arguments(Vec<Held>);

enum Held {
    Scalar(u64),
    Field(Buffer),
}

/// A plan with its parameters and temporaries on a device.
pub struct Instance<'a> {
    device: &'a Device,
    loaded: &'a Loaded,
    arguments: Arguments,
    temporaries: Vec<Buffer>,
}

/// Runs a plan on one array for each parameter, and updates the fields that it writes.
pub fn run(device: &Device, loaded: &Loaded, arrays: &mut [Array]) -> Result<()> {
    let arguments = Arguments::upload(device, &loaded.plan, arrays)?;
    let mut instance = Instance::new(device, loaded, arguments)?;
    instance.run()?;
    instance.finish()?.read_back(device, &loaded.plan, arrays)
}

impl Arguments {
    /// Puts one array for each parameter on the device, in the plan's layouts.
    pub fn upload(device: &Device, plan: &Plan, arrays: &[Array]) -> Result<Self> {
        check_arrays(&plan.signature.parameters, arrays)?;
        device.require_memory(plan.bytes())?;
        let held = arrays.iter().zip(&plan.layouts).map(|(array, layout)| {
            let Some(layout) = layout else {
                return Ok(Held::Scalar(array.word()));
            };
            let fill = |padded: &mut [u8]| repack::pad(layout, array.bytes(), padded);
            device.upload(buffer_bytes(layout), fill).map(Held::Field)
        });
        held.try_collect().map(Self)
    }

    /// Copies the arguments into new buffers.
    pub fn duplicate(&self, device: &Device) -> Result<Self> {
        let held = self.0.iter().map(|held| match held {
            &Held::Scalar(bits) => Ok(Held::Scalar(bits)),
            Held::Field(buffer) => device.duplicate(buffer).map(Held::Field),
        });
        held.try_collect().map(Self)
    }

    /// Waits for all launches, and copies every written field, whole, into its array.
    pub fn read_back(&self, device: &Device, plan: &Plan, arrays: &mut [Array]) -> Result<()> {
        device.synchronize()?;
        let declared = &plan.signature.parameters;
        for (parameter, layout, held, array) in izip!(declared, &plan.layouts, &self.0, arrays) {
            if let (Some(field), Some(layout), Held::Field(buffer)) =
                (&parameter.field, layout, held)
                && field.written
            {
                device.download(buffer, |padded| {
                    repack::unpad(layout, padded, array.bytes_mut())
                })?;
            }
        }
        Ok(())
    }
}

impl<'a> Instance<'a> {
    /// Allocates the temporaries of a plan that `device` has loaded, ready to run it on
    /// `arguments`.
    pub fn new(device: &'a Device, loaded: &'a Loaded, arguments: Arguments) -> Result<Self> {
        let temporaries = loaded
            .plan
            .temporaries
            .iter()
            .map(|&bytes| device.allocate(bytes));
        Ok(Self {
            device,
            loaded,
            arguments,
            temporaries: temporaries.try_collect()?,
        })
    }

    /// Starts every launch; on a GPU, they may still be running afterwards.
    pub fn run(&mut self) -> Result<()> {
        let word = |held: &Held| match held {
            Held::Scalar(bits) => *bits,
            Held::Field(buffer) => buffer.address(),
        };
        let mut slots = Slots {
            parameters: self.arguments.0.iter().map(word).collect(),
            temporaries: self.temporaries.iter().map(Buffer::address).collect(),
        };
        // SAFETY: the buffers were made for this plan, and are ours alone.
        unsafe { self.loaded.run(self.device, &mut slots) }
    }

    /// Resets the fields that are both read and written to their values in `original`, so that the
    /// next run has the same inputs.
    pub fn restore(&mut self, original: &Arguments) -> Result<()> {
        let declared = &self.loaded.plan.signature.parameters;
        for (parameter, from, to) in izip!(declared, &original.0, &mut self.arguments.0) {
            if let (Some(field), Held::Field(from), Held::Field(to)) = (&parameter.field, from, to)
                && field.written
                && field.read
            {
                self.device.copy_buffer(from, to)?;
            }
        }
        Ok(())
    }

    /// Waits for all launches, and returns the arguments.
    pub fn finish(self) -> Result<Arguments> {
        self.device.synchronize().map(|()| self.arguments)
    }
}

fn check_arrays(parameters: &[Parameter], arrays: &[Array]) -> Result<()> {
    if parameters.len() != arrays.len() {
        let (needed, given) = (parameters.len(), arrays.len());
        let message = format!("the program takes {needed} arrays, not {given}");
        return Err(Diagnostic::new(message));
    }
    for (parameter, array) in parameters.iter().zip(arrays) {
        let (name, element, shape) = (&parameter.name, parameter.element, parameter.shape());
        if array.element() != element || array.shape() != shape {
            return Err(Diagnostic::new(format!(
                "`{name}` must be {} of shape {shape:?}, not {} of shape {:?}",
                element.plain_name(),
                array.element().plain_name(),
                array.shape()
            )));
        }
    }
    Ok(())
}
