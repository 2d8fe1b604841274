//! Runs kernels on all cores of the host.

use std::{convert::Infallible, mem::transmute, ops::Range, time::Instant};

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    os::host,
    plan::{Code, Extent, Launch, Plan},
};
use itertools::Itertools;
use rayon::prelude::*;

pub(crate) use super::host_buffer::Buffer;
use super::{Backend, Clock, jit::Library, partition::share_out};

/// Fewer take about as long on one thread as waking the others does.
const FEW_POINTS: i64 = 1 << 14;

type Kernel = unsafe extern "C" fn(begin: u64, end: u64, arguments: *const u64);

/// The host's processor.
pub(crate) struct Cpu {
    name: String,
}

/// The functions of a library, which lives as long.
pub(crate) struct Kernels {
    functions: Vec<Kernel>,
    _library: Library,
}

impl Cpu {
    pub fn new() -> Self {
        let model = host::processor();
        let (model, threads) = (model.unwrap_or("CPU".into()), rayon::current_num_threads());
        let plural = if threads == 1 { "" } else { "s" };
        let name = format!("{model} ({threads} thread{plural})");
        Self { name }
    }
}

impl Kernels {
    pub fn load(plan: &Plan) -> Result<Self> {
        let Code::Object(object) = &plan.code else {
            return Err(Diagnostic::new("the plan is not for the CPU"));
        };
        let library = Library::load(object)?;
        let function = |name: &String| {
            // SAFETY: every kernel of an object file has this type.
            let typed = |address| unsafe { transmute::<usize, Kernel>(address) };
            library.address(name).map(typed)
        };
        Ok(Self {
            functions: plan.kernels.iter().map(function).try_collect()?,
            _library: library,
        })
    }

    /// Runs one kernel on the `threads` of the current pool or, if that is 1, on this thread alone.
    ///
    /// # Safety
    /// As for [`Backend::launch`].
    pub unsafe fn launch(&self, launch: &Launch, words: &[u64], threads: usize) -> Result<()> {
        let Extent::Tasks { begin, end } = launch.extent else {
            return Err(Diagnostic::new("the CPU cannot launch a grid"));
        };
        let kernel = self.functions[launch.kernel];
        // SAFETY: the caller's promise, and the tasks of a parallel loop are independent.
        let run = |tasks: Range<u64>| unsafe { kernel(tasks.start, tasks.end, words.as_ptr()) };
        match end.saturating_sub(begin) {
            0 => {}
            1.. if threads == 1 => run(begin..end),
            _ => share_out(begin..end, run),
        }
        Ok(())
    }
}

impl Backend for Cpu {
    type Buffer = Buffer;
    type Kernels = Kernels;
    type Recording = Infallible;

    fn name(&self) -> &str {
        &self.name
    }

    fn available_bytes(&self) -> Result<usize> {
        Ok(host::share_of_memory())
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Buffer::zeros(bytes)
    }

    fn address(&self, buffer: &Buffer) -> u64 {
        buffer.address()
    }

    fn overwrite(&self, buffer: &mut Buffer, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        buffer.touch_first();
        fill(buffer.bytes_mut());
        Ok(())
    }

    fn download(&self, buffer: &Buffer, read: impl FnOnce(&[u8])) -> Result<()> {
        read(buffer.bytes());
        Ok(())
    }

    fn copy(&self, from: &Buffer, to: &mut Buffer) -> Result<()> {
        let share = from.bytes().len().div_ceil(rayon::current_num_threads());
        let targets = to.bytes_mut().par_chunks_mut(share);
        let pairs = targets.zip(from.bytes().par_chunks(share));
        pairs.for_each(|(to, from)| to.copy_from_slice(from));
        Ok(())
    }

    fn load(&self, plan: &Plan) -> Result<Kernels> {
        Kernels::load(plan)
    }

    unsafe fn launch(
        &self,
        kernels: &Kernels,
        launch: &Launch,
        words: &[u64],
        points: Option<i64>,
    ) -> Result<()> {
        let threads = if points.is_some_and(|points| points < FEW_POINTS) {
            1
        } else {
            rayon::current_num_threads()
        };
        // SAFETY: the caller's promise.
        unsafe { kernels.launch(launch, words, threads) }
    }

    fn record(&self, _: impl FnOnce() -> Result<()>) -> Result<Option<Infallible>> {
        Ok(None)
    }

    unsafe fn replay(&self, recording: &Infallible) -> Result<()> {
        match *recording {}
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

impl Clock for Cpu {
    const QUEUE_DEPTH: usize = 0;
    type Mark = Instant;

    fn mark(&self) -> Result<Instant> {
        Ok(Instant::now())
    }

    fn seconds(&self, start: &Instant, end: &Instant) -> Result<f64> {
        Ok(end.duration_since(*start).as_secs_f64())
    }
}
