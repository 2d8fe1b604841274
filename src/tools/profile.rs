//! Times a model's calls and, if asked, records them for `halocline bench`.

use std::{
    collections::VecDeque,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};

use halocline_core::{
    diagnostic, geometry::Point, os::stack::on_deep_stack, plan::ALIGNMENT, signature::Outline,
};
use halocline_runtime::{
    Device, Mark, Memo,
    binding::{self, Binding},
};
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::{
    bench::copy_bandwidth,
    recording::{self, Argument, Call, Field, Recording, Text, sample::Sample},
};
use crate::driver::{
    cache::Key,
    embed::{Compiler, Fault, Place, Ready, Result, Site, Specialisation, Stencil},
};

/// The start and the end of a call.
type Interval = [Box<dyn Mark>; 2];

/// The most calls of one variant that are sampled. Later ones with yet other scalars or alignments
/// count as the last of these, so that a scalar such as the time does not make a recording grow.
const MAX_SAMPLED_CALLS: usize = 8;

/// The calls that were made through [`Profile::call`].
pub struct Profile {
    /// The columns of each sample along i and j, if calls are recorded.
    columns: Option<[i64; 2]>,
    state: Mutex<State>,
    /// The bytes that a large copy moves in a second, on each device.
    bandwidths: Memo<Place, f64>,
}

/// The totals of all calls of the stencils with one name.
#[derive(Clone, Debug, Default)]
pub struct ProfileRow {
    /// The stencil's name.
    pub name: String,
    /// How often it was called.
    pub calls: u64,
    /// The time from each call's first kernel to the end of its last.
    pub seconds: f64,
    /// The time that a large copy takes to move the bytes that the calls must.
    pub floor_seconds: f64,
    /// The kernels that the calls launched.
    pub launches: u64,
}

#[derive(Default)]
struct State {
    /// By the program, the domain and [`Binding::key`].
    variants: IndexMap<(Key, Point, Vec<i64>), Tally>,
    /// Calls that a GPU may not have finished, oldest first, with their positions in `variants`.
    pending: VecDeque<(usize, Interval)>,
    samples: IndexSet<Vec<u8>>,
}

/// The calls of one variant.
struct Tally {
    name: String,
    compiler: Compiler,
    specialisation: Specialisation,
    place: Place,
    launches: u64,
    calls: u64,
    seconds: f64,
    /// Each with its scalars and alignments, which tell it from the others.
    sampled: Vec<(Vec<u64>, Call)>,
}

impl Profile {
    /// With `columns`, calls are recorded too, with samples of so many columns along i and j.
    pub fn new(columns: Option<[i64; 2]>) -> Self {
        Self {
            columns,
            state: Mutex::default(),
            bandwidths: Memo::default(),
        }
    }

    /// Does what [`Stencil::call`] does, and counts the call.
    ///
    /// # Safety
    /// As for that. On a GPU, the context must outlive the profile.
    pub unsafe fn call(
        &self,
        stencil: &Stencil,
        place: Place,
        domain: Option<Point>,
        arguments: &[binding::Argument],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        stencil.with_ready(place, domain, arguments, |ready, binding| unsafe {
            self.observe(stencil.compiler(), ready, binding)
        })
    }

    /// # Safety
    /// As for [`Ready::run`].
    unsafe fn observe(
        &self,
        compiler: &Compiler,
        ready: &Ready,
        binding: &mut Binding,
    ) -> diagnostic::Result<()> {
        let (outline, memory) = (ready.outline(), ready.site.memory());
        // A stream that is being captured into a graph runs nothing, and must not be waited for.
        if let Site::Cuda(stream) = &ready.site
            && stream.is_capturing()?
        {
            // SAFETY: the caller's promise.
            return unsafe { ready.run(binding) };
        }
        let mut state = self.state();
        let entry =
            (state.variants).entry((compiler.key, outline.signature.domain, binding.key.clone()));
        let number = entry.index();
        entry.or_insert_with(|| Tally {
            name: outline.signature.name.clone(),
            compiler: compiler.clone(),
            specialisation: ready.variant.specialisation.clone(),
            place: ready.site.place(),
            launches: ready.variant.loaded.plan.launch_count(),
            calls: 0,
            seconds: 0.0,
            sampled: Vec::new(),
        });
        if let Some(columns) = self.columns {
            // SAFETY: the caller's promise.
            unsafe { state.record(number, outline, binding, memory, columns) }?;
        }
        drop(state);

        // A call on copies is timed by the host, with its copying.
        let start = memory.mark()?;
        // SAFETY: the caller's promise.
        unsafe { ready.run(binding) }?;
        let interval = [start, memory.mark()?];
        let mut state = self.state();
        state.variants[number].calls += 1;
        state.pending.push_back((number, interval));
        state.collect(|[_, end]| end.is_reached())
    }

    /// A row for each stencil, the slowest first. It waits for the calls, and times a copy on each
    /// device that they used.
    pub fn rows(&self) -> Result<Vec<ProfileRow>> {
        let mut state = self.state();
        state.collect(|_| true).map_err(Fault::Device.of())?;
        let mut rows = IndexMap::<&str, ProfileRow>::new();
        for tally in state.variants.values() {
            let bytes = tally.compiler.compulsory_bytes(&tally.specialisation);
            let bytes = bytes.map_err(Fault::Program.of())? as f64;
            let rate = self.bandwidths.get_or(&tally.place, || {
                on_deep_stack(|| copy_bandwidth(&*tally.place.open_own()?))
            });
            let row = rows.entry(&tally.name).or_default();
            row.name.clone_from(&tally.name);
            row.calls += tally.calls;
            row.seconds += tally.seconds;
            row.floor_seconds += tally.calls as f64 * bytes / *rate.map_err(Fault::Device.of())?;
            row.launches += tally.calls * tally.launches;
        }
        let mut rows = Vec::from_iter(rows.into_values());
        rows.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        Ok(rows)
    }

    /// Refuses a path that [`Self::save`] will not be able to write.
    pub fn probe(path: &Path) -> Result<()> {
        Recording::probe(path).map_err(Fault::Arguments.of())
    }

    /// Writes the calls that were recorded.
    pub fn save(&self, path: &Path) -> Result<()> {
        let state = self.state();
        let (mut programs, mut calls) = (IndexSet::new(), Vec::new());
        for tally in state.variants.values() {
            let (program, _) = programs.insert_full(tally.text());
            let sampled = tally.sampled.iter().map(|(_, call)| call.clone());
            calls.extend(sampled.map(|call| Call { program, ..call }));
        }
        let recording = Recording {
            format: recording::FORMAT,
            programs: programs.into_iter().collect(),
            calls,
            samples: state.samples.iter().cloned().collect(),
        };
        recording.write(path).map_err(Fault::Arguments.of())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// Adds the times of the oldest pending calls, for as long as they are `wanted`.
    fn collect(&mut self, wanted: impl Fn(&Interval) -> bool) -> diagnostic::Result<()> {
        while let Some((number, interval)) = self.pending.pop_front_if(|(_, it)| wanted(it)) {
            self.variants[number].seconds += interval[1].seconds_since(&*interval[0])?;
        }
        Ok(())
    }

    /// Counts a call of the variant at `number` as one that was sampled before, or else samples it.
    ///
    /// # Safety
    /// `binding` must be of live arrays in the `memory` of a device.
    unsafe fn record(
        &mut self,
        number: usize,
        outline: &Outline,
        binding: &Binding,
        memory: &Device,
        columns: [i64; 2],
    ) -> diagnostic::Result<()> {
        let Outline { signature, touched } = outline;
        let sampled = &mut self.variants[number].sampled;
        let words = signature.parameters.iter().zip(&binding.words);
        let words = words.map(|(parameter, &word)| match parameter.field {
            Some(_) => word % ALIGNMENT as u64,
            None => word,
        });
        let words = Vec::from_iter(words);
        let known = sampled.iter().position(|(others, _)| *others == words);
        if let Some(known) =
            known.or((sampled.len() == MAX_SAMPLED_CALLS).then_some(MAX_SAMPLED_CALLS - 1))
        {
            sampled[known].1.count += 1;
            return Ok(());
        }
        let (layouts, mut arguments) = (binding.layouts(), Vec::new());
        for (n, parameter) in signature.parameters.iter().enumerate() {
            let Some(field) = &parameter.field else {
                arguments.push(Argument::Scalar(words[n]));
                continue;
            };
            let Some((layout, touched)) = layouts[n].as_ref().zip(touched[n]) else {
                arguments.push(Argument::Unused);
                continue;
            };
            let mut sample = (field.read)
                .then(|| Sample::centred(columns, signature.domain, field.axes, touched));
            if let Some(sample) = &mut sample {
                let width = parameter.element.bytes();
                let address = |offset: i64| {
                    (binding.words[n] as usize).wrapping_add((offset as usize).wrapping_mul(width))
                };
                let offsets = sample.offsets(field, touched, &layout.strides);
                let addresses = Vec::from_iter(offsets.into_iter().map(address));
                // SAFETY: the caller's promise, and the program reads the box that these lie in.
                let elements = unsafe { gather(&addresses, width, memory) }?;
                sample.data = self.samples.insert_full(elements).0;
            }
            let alias = binding.aliases().iter().find(|&&(input, _)| input == n);
            arguments.push(Argument::Field(Field {
                strides: layout.strides.clone(),
                alignment: words[n] as usize,
                same_as: alias.map(|&(_, output)| output),
                sample,
            }));
        }
        let call = Call {
            program: 0,
            domain: signature.domain,
            count: 1,
            arguments,
        };
        sampled.push((words, call));
        Ok(())
    }
}

impl Tally {
    fn text(&self) -> Text {
        let Compiler {
            source, options, ..
        } = &self.compiler;
        let file = Path::new(&source.name).file_name().unwrap_or_default();
        Text {
            name: self.name.clone(),
            file: file.to_string_lossy().into_owned(),
            text: source.text.clone(),
            entry: options.entry.clone(),
            precision: options.precision,
            fast_math: options.fast_math,
            steps: options.steps,
            pipeline: options.pipeline.clone(),
            schedule: options.schedule.as_ref().map(|file| file.text.clone()),
        }
    }
}

/// The elements of `width` bytes at these addresses, one after another.
///
/// # Safety
/// They must lie in one live array in the `memory` of a device.
unsafe fn gather(
    addresses: &[usize],
    width: usize,
    memory: &Device,
) -> diagnostic::Result<Vec<u8>> {
    let mut elements = Vec::with_capacity(addresses.len() * width);
    if let Some((&first, &last)) = addresses.iter().minmax().into_option() {
        let pick = &mut |all: &[u8]| {
            addresses
                .iter()
                .for_each(|from| elements.extend(&all[from - first..][..width]))
        };
        // One long copy from a GPU is quicker than a short one for each row.
        // SAFETY: the caller's promise.
        unsafe { memory.read(first as u64..(last + width) as u64, pick) }?;
    }
    Ok(elements)
}
