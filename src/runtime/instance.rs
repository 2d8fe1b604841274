//! One set of buffers for a plan.

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    plan::{Argument, Plan, buffer_bytes},
    signature::Parameter,
};
use itertools::{Itertools, izip};

use super::{Backend, Loaded, repack, require_memory};

/// A plan of more launches takes longer to record than that saves.
const MAX_RECORDED_LAUNCHES: usize = 4096;

/// The parameters of a program on a device. They serve every plan of that program.
pub(crate) struct Arguments<B: Backend>(Vec<Held<B::Buffer>>);

enum Held<Buffer> {
    Scalar(u64),
    Field(Buffer),
}

/// A plan's parameters and temporaries on a device.
pub(crate) struct Instance<'a, B: Backend> {
    // Fields drop in order, so this goes before the buffers that it names.
    recording: Option<B::Recording>,
    loaded: &'a Loaded<'a, B>,
    arguments: Arguments<B>,
    temporaries: Vec<B::Buffer>,
}

impl<B: Backend> Arguments<B> {
    /// Puts one array for each parameter on the device, in the plan's layouts.
    pub fn upload(backend: &B, plan: &Plan, arrays: &[Array]) -> Result<Self> {
        check_arrays(&plan.signature.parameters, arrays)?;
        require_memory(backend, plan.bytes())?;
        let held = arrays.iter().zip(&plan.layouts).map(|(array, layout)| {
            let Some(layout) = layout else {
                return Ok(Held::Scalar(array.word()));
            };
            let fill = |padded: &mut [u8]| repack::pad(layout, array.bytes(), padded);
            backend.upload(buffer_bytes(layout), fill).map(Held::Field)
        });
        held.try_collect().map(Self)
    }

    /// The same values, in buffers of their own.
    pub fn duplicate(&self, backend: &B, plan: &Plan) -> Result<Self> {
        let held = self
            .0
            .iter()
            .zip(&plan.layouts)
            .map(|(held, layout)| match held {
                &Held::Scalar(bits) => Ok(Held::Scalar(bits)),
                Held::Field(buffer) => {
                    let mut copy = backend.allocate(layout.as_ref().map_or(0, buffer_bytes))?;
                    backend.copy(buffer, &mut copy).map(|()| Held::Field(copy))
                }
            });
        held.try_collect().map(Self)
    }

    /// Waits for all launches, and copies every written field, whole, into its array.
    pub fn read_back(&self, backend: &B, plan: &Plan, arrays: &mut [Array]) -> Result<()> {
        backend.synchronize()?;
        let declared = &plan.signature.parameters;
        for (parameter, layout, held, array) in izip!(declared, &plan.layouts, &self.0, arrays) {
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

impl<'a, B: Backend> Instance<'a, B> {
    /// Readies a plan to run on the arguments of its program.
    pub fn new(loaded: &'a Loaded<'a, B>, arguments: Arguments<B>) -> Result<Self> {
        let Loaded { backend, plan, .. } = *loaded;
        let temporaries = plan
            .temporaries
            .iter()
            .map(|&bytes| backend.allocate(bytes));
        let mut instance = Self {
            recording: None,
            loaded,
            arguments,
            temporaries: temporaries.try_collect()?,
        };
        if (2..=MAX_RECORDED_LAUNCHES).contains(&plan.launches.len()) {
            instance.recording = backend.record(|| instance.launch_each())?;
        }
        Ok(instance)
    }

    /// Starts every launch; on a GPU, they may still be running afterwards.
    pub fn run(&mut self) -> Result<()> {
        match &self.recording {
            // SAFETY: it names only the kernels and the buffers that this instance holds.
            Some(recording) => unsafe { self.loaded.backend.replay(recording) },
            None => self.launch_each(),
        }
    }

    fn launch_each(&self) -> Result<()> {
        let Loaded { backend, plan, .. } = *self.loaded;
        let word = |argument| match argument {
            Argument::Constant(bits) => bits,
            Argument::Temporary(number) => backend.address(&self.temporaries[number]),
            Argument::Parameter(number) => match &self.arguments.0[number] {
                Held::Scalar(bits) => *bits,
                Held::Field(buffer) => backend.address(buffer),
            },
        };
        // SAFETY: the kernels and the buffers were made for this plan, and are ours alone.
        unsafe { backend.launch_all(&self.loaded.kernels, plan, None, word) }
    }

    /// Undoes what a run does to its own inputs, by copying those from `original`.
    pub fn restore(&mut self, original: &Arguments<B>) -> Result<()> {
        let declared = &self.loaded.plan.signature.parameters;
        for (parameter, from, to) in izip!(declared, &original.0, &mut self.arguments.0) {
            if let (Some(field), Held::Field(from), Held::Field(to)) = (&parameter.field, from, to)
                && field.written
                && field.read
            {
                self.loaded.backend.copy(from, to)?;
            }
        }
        Ok(())
    }

    /// Gives up its arguments, once its launches are done.
    pub fn finish(self) -> Result<Arguments<B>> {
        self.loaded.backend.synchronize().map(|()| self.arguments)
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
