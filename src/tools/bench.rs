//! Times plans, and the copy that sets their floor.

use std::time::{Duration, Instant};

use halocline_core::{array::Array, diagnostic::Result, plan::Plan, target::Machine};
use halocline_runtime::{Arguments, Buffer, Device, Instance, Loaded, Mark, Slots};
use itertools::Itertools;

use crate::{
    Program, ReadOptions, Source,
    driver::{
        program::executable::{Engine, Executable},
        request::Settings,
    },
    io::case::Case,
};

/// How exact a time must be.
#[derive(Clone, Copy)]
pub(crate) enum Effort {
    /// Enough to rank schedules.
    Quick,
    /// Enough to report.
    Careful,
}

/// The seconds that repeated runs took.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Times {
    pub median: f64,
    /// The interquartile range.
    pub spread: f64,
}

/// The size of the copy that measures a GPU's memory, and of that for a CPU's.
const GPU_COPY_BYTES: usize = 2 << 30;
const CPU_COPY_BYTES: usize = 256 << 20;

/// A copy as a kernel, and the points and the bytes of each of its levels.
const COPY: &str = "stencil copy(in from: i64, out to: i64) { to = from }";
const LEVEL: [i64; 2] = [512, 256];
const LEVEL_BYTES: usize = (LEVEL[0] * LEVEL[1]) as usize * size_of::<i64>();

/// The size of the copy that empties the caches before each sample.
const FLUSH_BYTES: usize = 128 << 20;

/// A sample runs on sets of buffers in turn until it has touched this much, or run out of sets.
const ROTATION_BYTES: usize = 600_000_000;
const MAX_SETS: usize = 8;

/// The launches that the host surely queues during one flush.
const LAUNCHES_PER_FLUSH: usize = 16;

/// The runs that a [`ColdTimer`] times. A model has hundreds of calls, whose errors average out.
const COLD_RUNS: usize = 7;

impl Times {
    /// Summarises at least one timing.
    pub fn of(mut seconds: Vec<f64>) -> Self {
        seconds.sort_by(f64::total_cmp);
        let (count, quarter) = (seconds.len(), seconds.len() / 4);
        Self {
            median: seconds[count / 2],
            spread: seconds[count - 1 - quarter] - seconds[quarter],
        }
    }

    /// The same for a part of each run, of which a run has `parts`.
    pub fn per(self, parts: f64) -> Self {
        Self {
            median: self.median / parts,
            spread: self.spread / parts,
        }
    }
}

/// The bytes read plus written in a second by a large copy on the device.
///
/// A program's floor is its compulsory traffic divided by this.
pub(crate) fn copy_bandwidth(device: &Device) -> Result<f64> {
    let wanted = if device.is_host() {
        CPU_COPY_BYTES
    } else {
        GPU_COPY_BYTES
    };
    let bytes = wanted
        .min(device.max_buffer_bytes() / 2)
        .min(device.available_bytes()? / 3);
    let bytes = (bytes / LEVEL_BYTES).max(1) * LEVEL_BYTES;
    let mut copy = Transfer::new(device, bytes)?;
    let times = sampled(device, Effort::Careful, || {
        let start = device.mark()?;
        copy.run(device)?;
        Ok((start, device.mark()?))
    })?;
    Ok(2.0 * bytes as f64 / times.median)
}

/// The seconds of one run from cold caches.
///
/// Every run starts from `arrays`, which afterwards hold the results of the last that was timed.
pub(crate) fn time(device: &Device, loaded: &Loaded, arrays: &mut [Array]) -> Result<Times> {
    let mut stopwatch = Stopwatch::new(device, &loaded.plan, arrays)?;
    let times = stopwatch.times(loaded, Effort::Careful)?;
    let last = stopwatch.sets.last().expect("there is a set");
    last.read_back(device, &loaded.plan, arrays).map(|()| times)
}

impl Executable {
    /// The median seconds of a run. `case` ends as one of the runs that were timed left it.
    #[doc(hidden)]
    pub fn time(&self, case: &mut Case) -> Result<f64> {
        self.times(case).map(|times| times.median)
    }

    /// The same, with the spread of the timings.
    pub(crate) fn times(&self, case: &mut Case) -> Result<Times> {
        match &self.engine {
            Engine::Compiled(device, loaded) => time(&**device, loaded, self.arguments(case)?),
            Engine::Interpreter(_) => {
                let start = Instant::now();
                self.run(case)?;
                Ok(Times::of(vec![start.elapsed().as_secs_f64()]))
            }
        }
    }
}

/// Times plans of one program, on buffers that it keeps from one to the next.
pub(crate) struct Stopwatch<'b> {
    device: &'b Device,
    flush: Transfer,
    /// The values that each run starts from, if runs change their own inputs.
    original: Option<Arguments>,
    sets: Vec<Arguments>,
}

impl<'b> Stopwatch<'b> {
    pub fn new(device: &'b Device, plan: &Plan, arrays: &[Array]) -> Result<Self> {
        let mut fields = plan
            .signature
            .parameters
            .iter()
            .flat_map(|parameter| &parameter.field);
        let in_place = fields.any(|field| field.read && field.written);
        let bytes = plan.bytes().max(1);
        let least = bytes.saturating_mul(1 + usize::from(in_place));
        device.require_memory(least.saturating_add(2 * FLUSH_BYTES))?;
        let flush = Transfer::new(device, FLUSH_BYTES)?;
        let first = Arguments::upload(device, plan, arrays)?;
        let original = in_place.then(|| first.duplicate(device)).transpose()?;

        // Several runs between two marks also spread the cost of the marks.
        let wanted = (2 + ROTATION_BYTES.div_ceil(bytes)).min(MAX_SETS);
        let count = wanted.min(1 + device.available_bytes()? / 2 / bytes);
        let mut sets: Vec<_> = (1..count).map(|_| first.duplicate(device)).try_collect()?;
        sets.push(first);
        Ok(Self {
            device,
            flush,
            original,
            sets,
        })
    }

    /// The median seconds of one run from cold caches.
    pub fn time(&mut self, loaded: &Loaded, effort: Effort) -> Result<f64> {
        self.times(loaded, effort).map(|times| times.median)
    }

    fn times(&mut self, loaded: &Loaded, effort: Effort) -> Result<Times> {
        let (device, count) = (self.device, self.sets.len());
        let sets = self
            .sets
            .drain(..)
            .map(|set| Instance::new(device, loaded, set));
        let mut sets: Vec<_> = sets.try_collect()?;
        let launches = (loaded.plan.launch_count() as usize).saturating_mul(count);
        // One run that is not timed leaves the caches as a run does, not as the flush does.
        let untimed = usize::from(count > 1);

        let times = sampled(device, effort, || {
            if let Some(original) = &self.original {
                sets.iter_mut().try_for_each(|set| set.restore(original))?;
            }
            self.flush.run_ahead_of(device, launches)?;
            sets[..untimed].iter_mut().try_for_each(Instance::run)?;
            let start = device.mark()?;
            sets[untimed..].iter_mut().try_for_each(Instance::run)?;
            Ok((start, device.mark()?))
        })?;
        self.sets = sets.into_iter().map(Instance::finish).try_collect()?;
        Ok(times.per((count - untimed) as f64))
    }
}

/// Times single runs of any work, each after the caches have been emptied.
pub(crate) struct ColdTimer<'b> {
    device: &'b Device,
    flush: Transfer,
}

impl<'b> ColdTimer<'b> {
    pub fn new(device: &'b Device) -> Result<Self> {
        device.require_memory(2 * FLUSH_BYTES)?;
        let flush = Transfer::new(device, FLUSH_BYTES)?;
        Ok(Self { device, flush })
    }

    /// Times `run`, which makes so many `launches`. Before each run, `reset` readies `subject`.
    pub fn time<T>(
        &mut self,
        launches: usize,
        subject: &mut T,
        reset: impl Fn(&mut T) -> Result<()>,
        run: impl Fn(&T) -> Result<()>,
    ) -> Result<Times> {
        let device = self.device;
        let mut sample = || {
            reset(subject)?;
            self.flush.run_ahead_of(device, launches)?;
            let start = device.mark()?;
            run(subject)?;
            Ok((start, device.mark()?))
        };
        // The first run loads the code, and touches the pages of the outputs.
        sample()?;
        timed(COLD_RUNS, sample)
    }
}

/// Warms up, then queues all samples at once. `sample` marks the start and the end of its work.
fn sampled(
    device: &Device,
    effort: Effort,
    mut sample: impl FnMut() -> Result<(Box<dyn Mark>, Box<dyn Mark>)>,
) -> Result<Times> {
    let (warm_up, samples) = match effort {
        Effort::Quick => (Duration::ZERO, 5),
        Effort::Careful => (device.warm_up(), 31),
    };
    let started = Instant::now();
    while started.elapsed() < warm_up {
        sample()?;
        device.synchronize()?;
    }
    timed(samples, sample)
}

fn timed(
    samples: usize,
    mut sample: impl FnMut() -> Result<(Box<dyn Mark>, Box<dyn Mark>)>,
) -> Result<Times> {
    let marks: Vec<_> = (0..samples).map(|_| sample()).try_collect()?;
    let times = marks.iter().map(|(start, end)| end.seconds_since(&**start));
    times.try_collect().map(Times::of)
}

/// Two buffers to copy between. The data is irregular, as zeros may move faster.
struct Transfer {
    from: Buffer,
    to: Buffer,
    /// The kernel that copies, unless the driver does.
    kernel: Option<Loaded>,
}

impl Transfer {
    /// `bytes` must be whole multiples of [`LEVEL_BYTES`].
    fn new(device: &Device, bytes: usize) -> Result<Self> {
        // A GPU's Vulkan driver may copy with an engine that is made for the bus, and slower than memory.
        let is_slow = matches!(device.machine(), Machine::Vulkan(_)) && !device.is_host();
        Self::by(device, bytes, is_slow.then(|| device.machine()))
    }

    fn by(device: &Device, bytes: usize, kernel_for: Option<Machine>) -> Result<Self> {
        let kernel = kernel_for.map(|machine| {
            let options = ReadOptions {
                domain: Some([LEVEL[0], LEVEL[1], (bytes / LEVEL_BYTES) as i64]),
                ..ReadOptions::default()
            };
            let program = Program::read(&Source::new("copy.stencil", COPY), &options)?;
            let plan = program.plan(&Settings::default().request(machine))?;
            assert_eq!(plan.bytes(), 2 * bytes, "its rows need no padding");
            Loaded::new(device, plan)
        });
        let scramble = |data: &mut [u8]| {
            for (number, word) in (0u64..).zip(data.as_chunks_mut().0) {
                *word = number.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes();
            }
        };
        Ok(Self {
            from: device.upload(bytes, scramble)?,
            to: device.allocate(bytes)?,
            kernel: kernel.transpose()?,
        })
    }

    /// Copies for as long as the host needs to queue so many launches, so that no gaps are timed.
    fn run_ahead_of(&mut self, device: &Device, launches: usize) -> Result<()> {
        let copies = 1 + launches.min(device.queue_depth()) / LAUNCHES_PER_FLUSH;
        (0..copies).try_for_each(|_| self.run(device))
    }

    fn run(&mut self, device: &Device) -> Result<()> {
        let Some(loaded) = &self.kernel else {
            return device.copy_buffer(&self.from, &mut self.to);
        };
        let parameters = vec![self.from.address(), self.to.address()];
        // SAFETY: the plan was made for two buffers of this size, which are ours alone.
        unsafe {
            loaded.run(
                device,
                &mut Slots {
                    parameters,
                    ..Slots::default()
                },
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Target;

    #[test]
    fn the_spread_is_the_interquartile_range() {
        let Times { median, spread } = Times::of(vec![5.0, 90.0, 3.0, 1.0, 4.0, 2.0, 7.0]);
        assert_eq!((median, spread), (4.0, 5.0));
        assert_eq!(Times::of(vec![2.0]).spread, 0.0);
    }

    #[test]
    fn a_kernel_copies_every_byte() {
        let Ok(Some(device)) = Target::Vulkan.open() else {
            return;
        };
        let vulkan = &*device;
        let mut copy = Transfer::by(vulkan, 3 * LEVEL_BYTES, Some(device.machine())).unwrap();
        copy.run(vulkan).unwrap();
        let [from, to] = [&copy.from, &copy.to].map(|buffer| {
            let mut all = Vec::<u8>::new();
            vulkan.download(buffer, |bytes| all.extend(bytes)).unwrap();
            all
        });
        assert!(from == to && to[3 * LEVEL_BYTES - 8..] != [0u8; 8]);
    }
}
