//! Compiles the calls of a recording, times each alone from cold caches, and checks its results.
//!
//! Compiling, filling arrays and checking use all cores. The calls go in batches, and a batch is
//! timed while nothing else runs.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Instant,
};

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result, panicked},
    geometry::Bounds,
    os::stack::STACK_BYTES,
    plan,
    plan::{ALIGNMENT, Plan, buffer_bytes},
    signature::Parameter,
    target::{GpuArch, Machine},
};
use indexmap::IndexMap;
use itertools::Itertools;
use rayon::prelude::*;

use super::{
    Argument, Call, Recording,
    check::check,
    variant::{Inputs, Variant},
};
use crate::{
    driver::program::Settings,
    runtime::{Backend, Clock, Device, repack, require_memory},
    tools::bench::{ColdTimer, Times},
};

/// Why other targets are refused. These two are the ones that models call.
pub const TARGETS: &str = "a recording replays only on `cpu` and `cuda`";

/// The most bytes of buffers in a batch of more than one call.
const BATCH_BYTES: usize = 8 << 30;

/// The figures of one run of a recorded call.
pub struct Replayed {
    pub times: Times,
    pub launches: usize,
    /// The bytes that its kernels move, as `explain` counts them.
    pub traffic_bytes: u64,
    /// The bytes that any way of running it must move.
    pub floor_bytes: u64,
    /// The time spent on its plan. Of calls that share a plan, only the first has any.
    pub compile_seconds: f64,
    /// Whether the interpreter agrees with its results.
    pub verdict: Result<()>,
}

/// What all calls of one variant share.
struct Compiled<B: Backend> {
    plan: Plan,
    kernels: B::Kernels,
    /// Those of the program as it was read, before aliases were joined.
    parameters: Vec<Parameter>,
    touched: Vec<Option<Bounds>>,
    fast_math: bool,
    traffic_bytes: u64,
    floor_bytes: u64,
    seconds: f64,
}

/// A call with its arguments on the device.
struct Staged<'a, B: Backend> {
    variant: &'a Variant,
    compiled: &'a Compiled<B>,
    inputs: Inputs<'a>,
    fields: Vec<Option<Placed<B>>>,
    temporaries: Vec<B::Buffer>,
}

/// A field in a buffer.
struct Placed<B: Backend> {
    buffer: B::Buffer,
    /// The bytes before its layout starts, which give it the alignment that it had in the model.
    shift: usize,
    /// The values that each run starts from, if a run changes its own input.
    original: Option<B::Buffer>,
}

struct Replay<'a, B> {
    backend: &'a B,
    recording: &'a Recording,
    machine: Machine,
    arch: GpuArch,
    settings: &'a Settings,
}

/// The outcome of each call. One that fails does not stop the others.
pub fn replay(
    device: &Device,
    recording: &Recording,
    settings: &Settings,
) -> Result<Vec<Result<Replayed>>> {
    let (machine, arch) = (device.machine(), settings.arch.unwrap_or(device.arch()));
    match device {
        Device::Cpu(backend) => Replay {
            backend,
            recording,
            machine,
            arch,
            settings,
        }
        .all(),
        Device::Cuda(backend) => Replay {
            backend,
            recording,
            machine,
            arch,
            settings,
        }
        .all(),
        Device::Vulkan(_) => Err(Diagnostic::new(TARGETS)),
    }
}

impl<B> Replay<'_, B>
where
    B: Backend<Buffer: Send + Sync, Kernels: Send + Sync> + Clock + Sync,
{
    fn all(&self) -> Result<Vec<Result<Replayed>>> {
        let calls = &self.recording.calls;
        let mut first_calls = IndexMap::new();
        let number_of = |(number, call)| {
            let entry = first_calls.entry(Variant::of(call, self.machine));
            let index = entry.index();
            entry.or_insert(number);
            index
        };
        let numbers = calls.iter().enumerate().map(number_of).collect_vec();
        let variants = first_calls.into_iter().collect_vec();
        let compiled = on_all_cores(&variants, |(variant, n)| self.compile(variant, &calls[*n]));

        let mut timer = ColdTimer::new(self.backend)?;
        let room = BATCH_BYTES.min(self.backend.available_bytes()? / 8);
        let bytes = |call: usize| {
            compiled[numbers[call]]
                .as_ref()
                .map_or(0, |it| it.plan.bytes())
        };
        let mut outcomes = Vec::new();
        for batch in batches(calls.len(), room, bytes) {
            let staged = on_all_cores(&batch, |&call| {
                let compiled = compiled[numbers[call]].as_ref().map_err(Clone::clone)?;
                self.stage(&variants[numbers[call]].0, compiled, &calls[call])
            });
            let timed = staged.into_iter().zip(batch).map(|(staged, call)| {
                let mut staged = staged?;
                let launches = staged.compiled.plan.launches.len();
                let times = timer.time(
                    launches,
                    &mut staged,
                    |it| it.restore(self.backend),
                    |it| it.launch(self.backend),
                )?;
                Ok((staged, times, variants[numbers[call]].1 == call))
            });
            let timed: Vec<Result<_>> = timed.collect();
            outcomes.extend(on_all_cores(&timed, |timed| {
                let (staged, times, is_first) = timed.as_ref().map_err(Clone::clone)?;
                let compiled = staged.compiled;
                Ok(Replayed {
                    times: *times,
                    launches: compiled.plan.launches.len(),
                    traffic_bytes: compiled.traffic_bytes,
                    floor_bytes: compiled.floor_bytes,
                    compile_seconds: if *is_first { compiled.seconds } else { 0.0 },
                    verdict: self.check(staged),
                })
            }));
        }
        Ok(outcomes)
    }

    /// Compiles a variant, which `call` is of.
    fn compile(&self, variant: &Variant, call: &Call) -> Result<Compiled<B>> {
        let start = Instant::now();
        let program = variant.read(self.recording)?;
        let (parameters, touched) = (program.signature().parameters.clone(), program.touched());
        Inputs::new(self.recording, call, &parameters, &touched)?;
        let settings = Settings {
            fast_math: self.settings.fast_math || self.recording.programs[call.program].fast_math,
            layouts: variant.layouts(&touched),
            ..self.settings.clone()
        };
        let program = program.trimmed(&variant.aliases)?;
        let plan = program.fresh_plan(self.machine, self.arch, &settings)?;
        let seconds = start.elapsed().as_secs_f64();
        Ok(Compiled {
            kernels: self.backend.load(&plan)?,
            plan,
            parameters,
            touched,
            fast_math: settings.fast_math,
            traffic_bytes: program.explain(self.machine, &settings)?.bytes,
            floor_bytes: program.compulsory_bytes()?,
            seconds,
        })
    }

    fn stage<'s>(
        &'s self,
        variant: &'s Variant,
        compiled: &'s Compiled<B>,
        call: &'s Call,
    ) -> Result<Staged<'s, B>> {
        let (backend, plan) = (self.backend, &compiled.plan);
        let inputs = Inputs::new(
            self.recording,
            call,
            &compiled.parameters,
            &compiled.touched,
        )?;
        require_memory(backend, plan.bytes())?;
        let place = |(number, parameter): (usize, &Parameter)| {
            let (Some(field), Some(layout)) = (&parameter.field, &plan.layouts[number]) else {
                return Ok(None);
            };
            let is_used = field.read || field.written;
            let recorded = inputs.field(number).filter(|_| is_used);
            let shift = recorded.map_or(0, |recorded| {
                recorded
                    .alignment
                    .wrapping_sub(plan.origin_bytes(number) as usize)
                    % ALIGNMENT
            });
            let bytes = buffer_bytes(layout) + ALIGNMENT;
            let mut buffer = backend.allocate(bytes)?;
            if is_used && inputs.has_values(number) {
                let values = inputs.array(number, parameter)?;
                let fill =
                    |padded: &mut [u8]| repack::pad(layout, values.bytes(), &mut padded[shift..]);
                backend.overwrite(&mut buffer, fill)?;
            }
            let mut original = (field.read && field.written)
                .then(|| backend.allocate(bytes))
                .transpose()?;
            if let Some(original) = &mut original {
                backend.copy(&buffer, original)?;
            }
            Ok(Some(Placed {
                buffer,
                shift,
                original,
            }))
        };
        let fields = plan.signature.parameters.par_iter().enumerate().map(place);
        let temporaries = plan
            .temporaries
            .iter()
            .map(|&bytes| backend.allocate(bytes));
        Ok(Staged {
            variant,
            compiled,
            inputs,
            fields: fields.collect::<Result<_>>()?,
            temporaries: temporaries.try_collect()?,
        })
    }

    fn check(&self, staged: &Staged<B>) -> Result<()> {
        let Compiled {
            plan, fast_math, ..
        } = staged.compiled;
        let fetch = |number: usize| {
            let parameter = &plan.signature.parameters[number];
            let mut array = Array::zeros(parameter.element, &parameter.shape())?;
            if let Some((placed, layout)) = staged.fields[number]
                .as_ref()
                .zip(plan.layouts[number].as_ref())
            {
                let read = |padded: &[u8]| {
                    repack::unpad(layout, &padded[placed.shift..], array.bytes_mut())
                };
                self.backend.download(&placed.buffer, read)?;
            }
            Ok(array)
        };
        let (program, aliases) = (
            staged.variant.read(self.recording)?,
            &staged.variant.aliases,
        );
        check(
            program,
            aliases,
            staged.inputs,
            (&plan.signature, *fast_math),
            fetch,
        )
    }
}

impl<B: Backend> Staged<'_, B> {
    /// Undoes what a run does to its own inputs.
    fn restore(&mut self, backend: &B) -> Result<()> {
        let mut fields = self.fields.iter_mut().flatten();
        fields.try_for_each(|placed| match &placed.original {
            Some(original) => backend.copy(original, &mut placed.buffer),
            None => Ok(()),
        })
    }

    /// Makes the launches one by one, as a model's call does, and not as a graph.
    fn launch(&self, backend: &B) -> Result<()> {
        let word = |argument| match argument {
            plan::Argument::Constant(bits) => bits,
            plan::Argument::Temporary(number) => backend.address(&self.temporaries[number]),
            plan::Argument::Parameter(n) => match (&self.fields[n], &self.inputs.call.arguments[n])
            {
                (Some(placed), _) => backend.address(&placed.buffer) + placed.shift as u64,
                (None, &Argument::Scalar(bits)) => bits,
                (None, _) => 0,
            },
        };
        let Compiled { kernels, plan, .. } = self.compiled;
        let points = Bounds::new([0; 3], plan.signature.domain).volume();
        // SAFETY: the kernels and the buffers were made for this plan, and are ours alone.
        unsafe { backend.launch_all(kernels, plan, Some(points), word) }
    }
}

/// Groups the numbers below `count` in order, so that a group has one member or fits in `room`.
fn batches(count: usize, room: usize, bytes: impl Fn(usize) -> usize) -> Vec<Vec<usize>> {
    let (mut batches, mut used) = (Vec::<Vec<usize>>::new(), 0usize);
    for number in 0..count {
        used = used.saturating_add(bytes(number));
        match batches.last_mut() {
            Some(batch) if used <= room => batch.push(number),
            _ => {
                batches.push(vec![number]);
                used = bytes(number);
            }
        }
    }
    batches
}

/// Maps `items` in parallel. The compiler needs deeper stacks than rayon's threads have, and a
/// rayon thread that waits inside the interpreter would start other items meanwhile.
fn on_all_cores<'a, T: Sync, R: Send>(
    items: &'a [T],
    work: impl Fn(&'a T) -> Result<R> + Sync,
) -> Vec<Result<R>> {
    let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let drain = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for number in numbers.take_while(|&number| number < items.len()) {
            let result = catch_unwind(AssertUnwindSafe(|| work(&items[number])));
            let result = result.unwrap_or_else(|panic| Err(panicked(&*panic)));
            done.lock()
                .expect("pushing does not panic")
                .push((number, result));
        }
    };
    thread::scope(|scope| {
        for _ in 1..rayon::current_num_threads().min(items.len()) {
            // If a thread cannot start, the others do its share.
            let _ = thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, drain);
        }
        drain();
    });
    let done = done
        .into_inner()
        .expect("pushing does not panic")
        .into_iter();
    let done = done.sorted_by_key(|&(number, _)| number);
    done.map(|(_, result)| result).collect()
}
