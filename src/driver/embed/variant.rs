//! A plan for one domain and one set of layouts, loaded and ready to launch.

use std::{ffi::c_void, ptr};

use halocline_core::{
    diagnostic::Result,
    plan::{ALIGNMENT, Argument, Code, Launch, Plan},
};

use super::{binding::Binding, cpu, cuda};

pub struct Variant {
    kernels: Kernels,
    launches: Vec<Launch>,
    /// For each parameter, [`Plan::origin_bytes`].
    origins: Vec<i64>,
    /// Where each temporary starts in one block of memory, and then where that ends.
    temporaries: Vec<usize>,
}

enum Kernels {
    Cpu(cpu::Kernels),
    Cuda(cuda::Kernels),
}

/// The memory that launching needs.
#[derive(Default)]
pub struct Workspace {
    words: Vec<u64>,
    pointers: Vec<*mut c_void>,
    temporaries: cpu::Arena,
}

impl Variant {
    /// Loads a plan on the CPU, or into the current context of a GPU.
    pub fn load(plan: Plan, gpu: Option<&cuda::Current>) -> Result<Self> {
        let kernels = match (&plan.code, gpu) {
            (Code::Ptx { text, .. }, Some(gpu)) => Kernels::Cuda(gpu.load(text, &plan.kernels)?),
            _ => Kernels::Cpu(cpu::Kernels::load(&plan)?),
        };
        let ends = plan.temporaries.iter().scan(0usize, |end, bytes| {
            *end = end.saturating_add(bytes.next_multiple_of(ALIGNMENT));
            Some(*end)
        });
        let parameters = 0..plan.layouts.len();
        Ok(Self {
            kernels,
            origins: parameters.map(|n| plan.origin_bytes(n)).collect(),
            temporaries: [0].into_iter().chain(ends).collect(),
            launches: plan.launches,
        })
    }

    /// The number of kernels that a run launches.
    pub fn launches(&self) -> usize {
        self.launches.len()
    }

    /// Makes every launch.
    ///
    /// # Safety
    /// `binding` must be of live arrays that have the plan's layouts, and `gpu` the context that
    /// the variant was loaded into.
    pub unsafe fn run(
        &self,
        gpu: Option<&cuda::Current>,
        binding: &mut Binding,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let own = self.temporaries[self.temporaries.len() - 1];
        let bytes = own.saturating_add(binding.copied_bytes());
        let Workspace {
            words,
            pointers,
            temporaries,
        } = workspace;
        match &self.kernels {
            Kernels::Cpu(kernels) => {
                let block = temporaries.reserve(bytes)?;
                binding.copy_inputs(block + own as u64, |from, to| {
                    // SAFETY: the range lies within one of the caller's arrays, and the block has room.
                    unsafe { ptr::copy(from.start as *const u8, to as *mut u8, from.len()) };
                    Ok(())
                })?;
                kernels.on_threads(|threads| {
                    self.each_launch(binding, block, words, |launch, words| {
                        // SAFETY: the caller's promise, and the block is this thread's own.
                        unsafe { kernels.code.launch(launch, words, threads) }
                    })
                })
            }
            Kernels::Cuda(kernels) => {
                let gpu = gpu.expect("the context is a part of a variant's key");
                let block = gpu.borrow(bytes)?;
                // SAFETY: as on the CPU.
                let copy = |from, to| unsafe { gpu.copy(from, to) };
                binding.copy_inputs(block.address + own as u64, copy)?;
                self.each_launch(binding, block.address, words, |launch, words| {
                    // SAFETY: the caller's promise, and the block goes back after the launches.
                    unsafe { gpu.launch(kernels, launch, words, pointers) }
                })
            }
        }
    }

    fn each_launch(
        &self,
        binding: &Binding,
        temporaries: u64,
        words: &mut Vec<u64>,
        mut run: impl FnMut(&Launch, &mut [u64]) -> Result<()>,
    ) -> Result<()> {
        let word = |argument: &Argument| match *argument {
            Argument::Constant(bits) => bits,
            Argument::Temporary(number) => temporaries + self.temporaries[number] as u64,
            Argument::Parameter(n) => binding.words[n].wrapping_sub(self.origins[n] as u64),
        };
        self.launches.iter().try_for_each(|launch| {
            words.clear();
            words.extend(launch.arguments.iter().map(word));
            run(launch, words)
        })
    }
}
