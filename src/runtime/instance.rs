//! One set of buffers for a plan.

use halocline_dialects::diagnostic::{Diagnostic, Result};
use halocline_passes::analysis::Parameter;
use itertools::{Itertools, izip};

use super::{Backend, Loaded, repack, require_memory};
use crate::{
    array::Array,
    plan::{Argument, buffer_bytes},
};

/// A plan's parameters and temporaries on a device.
pub(crate) struct Instance<'a, B: Backend> {
    loaded: &'a Loaded<'a, B>,
    parameters: Vec<Held<B::Buffer>>,
    temporaries: Vec<B::Buffer>,
}

enum Held<Buffer> {
    Scalar(u64),
    Field(Buffer),
}

impl<'a, B: Backend> Instance<'a, B> {
    /// Puts one array for each parameter on the device, in the plan's layouts.
    pub fn new(loaded: &'a Loaded<'a, B>, arrays: &[Array]) -> Result<Self> {
        let Loaded { backend, plan, .. } = *loaded;
        check_arrays(&plan.signature.parameters, arrays)?;
        require_memory(backend, plan.bytes())?;
        let parameters = arrays.iter().zip(&plan.layouts).map(|(array, layout)| {
            let Some(layout) = layout else {
                return Ok(Held::Scalar(array.word()));
            };
            let fill = |padded: &mut [u8]| repack::pad(layout, array.bytes(), padded);
            backend.upload(buffer_bytes(layout), fill).map(Held::Field)
        });
        let temporaries = plan.temporaries.iter();
        Ok(Self {
            loaded,
            parameters: parameters.try_collect()?,
            temporaries: temporaries.map(|&n| backend.allocate(n)).try_collect()?,
        })
    }

    /// Starts every launch; on a GPU, they may still be running afterwards.
    pub fn run(&mut self) -> Result<()> {
        let Loaded { backend, plan, .. } = *self.loaded;
        let word = |argument: &Argument| match *argument {
            Argument::Constant(bits) => bits,
            Argument::Temporary(number) => backend.address(&self.temporaries[number]),
            Argument::Parameter(number) => match &self.parameters[number] {
                Held::Scalar(bits) => *bits,
                Held::Field(buffer) => backend.address(buffer),
            },
        };
        for launch in &plan.launches {
            let words = launch.arguments.iter().map(word).collect_vec();
            // SAFETY: the kernels and the buffers were made for this plan, and are ours alone.
            unsafe { backend.launch(&self.loaded.kernels, launch, &words) }?;
        }
        Ok(())
    }

    /// Undoes what a run does to its own inputs, by copying those from `original`.
    pub fn restore(&mut self, original: &Self) -> Result<()> {
        let declared = &self.loaded.plan.signature.parameters;
        for (parameter, from, to) in izip!(declared, &original.parameters, &mut self.parameters) {
            if let (Some(field), Held::Field(from), Held::Field(to)) = (&parameter.field, from, to)
                && field.read
                && field.written
            {
                self.loaded.backend.copy(from, to)?;
            }
        }
        Ok(())
    }

    /// Waits for the launches, and copies every written field, whole, into its array.
    pub fn read_back(&self, arrays: &mut [Array]) -> Result<()> {
        let Loaded { backend, plan, .. } = *self.loaded;
        backend.synchronize()?;
        let declared = &plan.signature.parameters;
        for (parameter, layout, held, array) in
            izip!(declared, &plan.layouts, &self.parameters, arrays)
        {
            if let (Some(field), Some(layout), Held::Field(buffer)) =
                (&parameter.field, layout, held)
                && field.written
            {
                let read = |padded: &[u8]| repack::unpad(layout, padded, array.bytes_mut());
                backend.download(buffer, read)?;
            }
        }
        Ok(())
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
                "`{name}` must be {element} of shape {shape:?}, not {} of shape {:?}",
                array.element(),
                array.shape()
            )));
        }
    }
    Ok(())
}
