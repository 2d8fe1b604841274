//! The fields of a simulation as it goes on: on a device, or in the interpreter.

use std::time::Instant;

use halocline_core::{
    array::Array,
    diagnostic::Result,
    geometry::Bounds,
    plan::{Node, Slot, buffer_bytes},
};
use halocline_runtime::{Buffer, Device, Executor, Kernels, Slots, repack};
use indicatif::ProgressBar;
use itertools::{Itertools, izip};

use super::{
    Simulation,
    compiled::{Compiled, CompiledBlock},
    linker::Linker,
    time_step::TimeStep,
};
use crate::io::case::window;

/// The passes after which the host waits for the device, so that the progress shown is true.
const PASSES_AHEAD: u64 = 64;

pub(crate) trait State {
    /// Makes so many steps, and waits for them.
    fn advance(&mut self, steps: u64, progress: &ProgressBar) -> Result<()>;

    /// What this rank holds of a parameter.
    fn held(&self, parameter: usize) -> Result<Array>;

    /// The seconds of each of some runs of so many steps, which all start from the state as it is.
    fn time(&mut self, steps: u64, runs: usize) -> Result<Vec<f64>>;
}

pub(super) struct Interpreted<'s> {
    pub step: &'s TimeStep<'s>,
    pub arrays: Vec<Array>,
    pub done: u64,
}

impl State for Interpreted<'_> {
    fn advance(&mut self, steps: u64, progress: &ProgressBar) -> Result<()> {
        for _ in 0..steps {
            self.step.interpret(&mut self.arrays, self.done)?;
            self.done += 1;
            progress.inc(1);
        }
        Ok(())
    }

    fn held(&self, parameter: usize) -> Result<Array> {
        Ok(self.arrays[parameter].clone())
    }

    /// It is slow, so one run stands for all.
    fn time(&mut self, steps: u64, runs: usize) -> Result<Vec<f64>> {
        let start = Instant::now();
        self.advance(steps, &ProgressBar::hidden())?;
        Ok(vec![start.elapsed().as_secs_f64(); runs])
    }
}

pub(super) struct OnDevice<'s> {
    simulation: &'s Simulation<'s>,
    device: &'s Device,
    kernels: Kernels,
    /// Each pass, with the tree that exchanges its halos, runs it, and swaps its buffers.
    passes: Vec<(&'s CompiledBlock, Vec<Node>)>,
    /// For each parameter.
    held: Vec<Held>,
    temporaries: Vec<Buffer>,
    done: u64,
}

enum Held {
    Scalar(Array),
    /// Its buffer, and then perhaps a second, which differs only where steps store.
    Field(Vec<Buffer>),
}

impl<'s> OnDevice<'s> {
    /// Puts what this rank holds of each parameter on the device, as it is after `done` steps.
    pub fn new(
        simulation: &'s Simulation<'s>,
        device: &'s Device,
        compiled: &'s Compiled,
        inputs: Vec<Array>,
        done: u64,
    ) -> Result<Self> {
        let plans = compiled.passes.iter().flat_map(|pass| &pass.plans);
        let temporaries = plans.fold(Vec::new(), |widest, plan| {
            let pairs = widest
                .into_iter()
                .zip_longest(plan.temporaries.iter().copied());
            pairs.map(|pair| pair.reduce(usize::max)).collect()
        });
        let held = upload(simulation, device, compiled, inputs, &temporaries)?;
        let mut linker = Linker::new(device, &temporaries)?;
        let (mut constant_halos, mut passes) = (Vec::new(), Vec::new());
        for pass in &compiled.passes {
            constant_halos.extend(simulation.exchange(
                &mut linker,
                &needs(simulation, pass, false),
                pass.wrapped,
                Vec::new(),
            )?);
            passes.push((pass, link(simulation, &mut linker, pass)?));
        }
        let (kernels, temporaries) = linker.finish()?;
        let state = Self {
            simulation,
            device,
            kernels,
            passes,
            held,
            temporaries,
            done,
        };
        // SAFETY: the nodes were linked for these kernels and slots.
        unsafe { state.executor().run(&constant_halos, 1, &mut state.slots()) }?;
        Ok(state)
    }

    fn executor(&self) -> Executor<'_> {
        Executor {
            device: self.device,
            kernels: &self.kernels,
            world: self.simulation.grid.world,
        }
    }

    /// The slots of the parameters, each with the array that has that role now, and then as many again for
    /// the second buffers.
    fn slots(&self) -> Slots {
        let roles = self.simulation.step.roles(self.done);
        let word = |(copy, &array): (usize, &usize)| match &self.held[array] {
            Held::Scalar(scalar) => scalar.word(),
            Held::Field(buffers) => buffers.get(copy).map_or(0, Buffer::address),
        };
        Slots {
            parameters: (0..2).cartesian_product(&roles).map(word).collect(),
            temporaries: self.temporaries.iter().map(Buffer::address).collect(),
        }
    }

    /// Runs one of the passes so many times, and waits for it now and then.
    fn run(&mut self, number: usize, mut times: u64, progress: &ProgressBar) -> Result<()> {
        while times > 0 {
            let ((pass, body), mut slots, now) =
                (&self.passes[number], self.slots(), times.min(PASSES_AHEAD));
            // SAFETY: the nodes were linked for these kernels and slots, and the buffers are ours alone.
            unsafe { self.executor().run(body, now, &mut slots) }?;
            (self.done, times) = (self.done + now * pass.steps, times - now);
            // The swaps have told which buffer of each array holds its values now.
            for (array, current) in izip!(self.simulation.step.roles(self.done), slots.parameters) {
                if let Held::Field(buffers) = &mut self.held[array] {
                    buffers.sort_by_key(|buffer| buffer.address() != current);
                }
            }
            if times > 0 {
                self.device.synchronize()?;
            }
            progress.inc(now * pass.steps);
        }
        Ok(())
    }
}

impl State for OnDevice<'_> {
    fn advance(&mut self, steps: u64, progress: &ProgressBar) -> Result<()> {
        let (main, single) = (self.passes[0].0, self.passes.len() - 1);
        let whole = steps.saturating_sub(main.is_unfinished.into()) / main.steps;
        self.run(0, whole, progress)?;
        self.run(single, steps - whole * main.steps, progress)?;
        self.device.synchronize()
    }

    fn held(&self, parameter: usize) -> Result<Array> {
        let (simulation, buffer) = match &self.held[parameter] {
            Held::Scalar(scalar) => return Ok(scalar.clone()),
            Held::Field(buffers) => (self.simulation, &buffers[0]),
        };
        let (element, rank) = (
            simulation.signature().parameters[parameter].element,
            simulation.grid.world.rank,
        );
        let mut array = Array::zeros(element, &window::sizes(&simulation.window(rank, parameter)))?;
        if let Some(view) = simulation.held_view(parameter) {
            self.device.download(buffer, |padded| {
                repack::unpad(&view, padded, array.bytes_mut())
            })?;
        }
        Ok(array)
    }

    fn time(&mut self, steps: u64, runs: usize) -> Result<Vec<f64>> {
        let (simulation, device, done) = (self.simulation, self.device, self.done);
        let keep = |(number, held): (usize, &Held)| match held {
            Held::Field(buffers) if simulation.step.changes(number) => {
                device.duplicate(&buffers[0]).map(Some)
            }
            _ => Ok(None),
        };
        let originals: Vec<_> = self.held.iter().enumerate().map(keep).try_collect()?;
        let run = |_| {
            self.done = done;
            for pair in originals.iter().zip(&mut self.held) {
                if let (Some(original), Held::Field(buffers)) = pair {
                    device.copy_buffer(original, &mut buffers[0])?;
                }
            }
            device.synchronize()?;
            // So that the ranks start together.
            simulation.grid.world.all_gather(&[0_u8])?;
            let start = Instant::now();
            self.advance(steps, &ProgressBar::hidden())?;
            Ok(start.elapsed().as_secs_f64())
        };
        (0..runs).map(run).collect()
    }
}

/// What a pass needs of the parameters that steps change, or else of those that they do not.
fn needs(simulation: &Simulation, pass: &CompiledBlock, changing: bool) -> Vec<Option<Bounds>> {
    let own = |(number, needs): (usize, &Option<Bounds>)| {
        needs.filter(|_| simulation.step.changes(number) == changing)
    };
    pass.needs.iter().enumerate().map(own).collect()
}

/// The tree of one pass, over [`OnDevice::slots`].
fn link<'l>(
    simulation: &Simulation,
    linker: &mut Linker<'l>,
    pass: &'l CompiledBlock,
) -> Result<Vec<Node>> {
    let count = simulation.signature().parameters.len();
    // A plan's further parameters are the second buffers of the fields that it doubles.
    let slot = |number: usize| {
        Slot::Parameter(
            number
                .checked_sub(count)
                .map_or(number, |further| count + pass.doubled[further]),
        )
    };
    let mut bodies = pass
        .plans
        .iter()
        .map(|plan| linker.add(plan, slot))
        .collect_vec();
    let interior = if bodies.len() > 1 {
        bodies.remove(0)
    } else {
        Vec::new()
    };
    let mut nodes = simulation.exchange(
        linker,
        &needs(simulation, pass, true),
        pass.wrapped,
        interior,
    )?;
    nodes.extend(bodies.concat());
    nodes.extend(
        pass.doubled
            .iter()
            .map(|&role| Node::Swap([role, count + role].map(Slot::Parameter))),
    );
    for first in [0, count] {
        let slots = (first..first + count).map(Slot::Parameter).collect_vec();
        nodes.extend(Node::permutation(
            &slots,
            &simulation.step.roles(pass.steps),
        ));
    }
    Ok(nodes)
}

/// Puts the inputs on the device, if it has room for them and for these `temporaries`.
fn upload(
    simulation: &Simulation,
    device: &Device,
    compiled: &Compiled,
    inputs: Vec<Array>,
    temporaries: &[usize],
) -> Result<Vec<Held>> {
    let is_doubled = |number: usize| {
        let mut doubled = compiled.passes.iter().flat_map(|pass| &pass.doubled);
        doubled.any(|&role| simulation.step.cycle(role).contains(&number))
    };
    let bytes = |number| simulation.layout(number).map_or(0, buffer_bytes);
    let fields = (0..inputs.len())
        .map(|number| bytes(number).saturating_mul(1 + usize::from(is_doubled(number))));
    device.require_memory(
        fields
            .chain(temporaries.iter().copied())
            .fold(0, usize::saturating_add),
    )?;
    let upload = |(number, array): (usize, Array)| {
        if simulation.layout(number).is_none() {
            return Ok(Held::Scalar(array));
        }
        let view = simulation.held_view(number);
        let fill = |padded: &mut [u8]| {
            view.iter()
                .for_each(|view| repack::pad(view, array.bytes(), padded))
        };
        let first = device.upload(bytes(number), fill)?;
        let second = is_doubled(number)
            .then(|| device.duplicate(&first))
            .transpose()?;
        Ok(Held::Field([first].into_iter().chain(second).collect()))
    };
    izip!(0.., inputs).map(upload).collect()
}
