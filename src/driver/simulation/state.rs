//! The fields of a simulation as it goes on: on a device, or in the interpreter.

use std::time::Instant;

use halocline_core::{
    array::Array,
    diagnostic::Result,
    geometry::Bounds,
    plan::{Argument, buffer_bytes},
};
use indicatif::ProgressBar;
use itertools::{Itertools, izip};

use super::{
    Simulation,
    compiled::{Compiled, Pass},
    exchange::Exchange,
    gather::Gathers,
    step::Step,
};
use crate::{
    io::case::window,
    runtime::{Backend, Device, repack, require_memory},
};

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
    pub step: &'s Step<'s>,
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

pub(super) struct OnDevice<'s, B: Backend> {
    simulation: &'s Simulation<'s>,
    arrays: Arrays<'s, B>,
    passes: Vec<Ready<'s, B>>,
    done: u64,
}

struct Arrays<'s, B: Backend> {
    backend: &'s B,
    /// For each parameter.
    held: Vec<Held<B::Buffer>>,
    /// All plans share them.
    temporaries: Vec<B::Buffer>,
}

enum Held<Buffer> {
    Scalar(Array),
    /// Its buffer, and then perhaps a second, which differs only where steps store.
    Field(Vec<Buffer>),
}

struct Ready<'s, B: Backend> {
    pass: &'s Pass,
    kernels: Vec<B::Kernels>,
    exchange: Exchange<B>,
}

impl<'s, B: Backend> OnDevice<'s, B> {
    /// Puts what this rank holds of each parameter on the device, as it is after `done` steps.
    pub fn new(
        simulation: &'s Simulation<'s>,
        (backend, device, compiled): (&'s B, &'s Device, &'s Compiled),
        inputs: Vec<Array>,
        done: u64,
    ) -> Result<Self> {
        let arrays = Arrays::upload(simulation, backend, compiled, inputs)?;
        let (step, mut gathers) = (&simulation.step, Gathers::new(backend, device));
        let mut ready = |pass: &'s Pass| {
            let mut exchange = |changes: bool| {
                let own = |(number, needs): (usize, &Option<Bounds>)| {
                    needs.filter(|_| step.changes(number) == changes)
                };
                let needs = pass.needs.iter().enumerate().map(own).collect_vec();
                Exchange::new(simulation, &mut gathers, &needs, pass.wrapped)
            };
            // SAFETY: the buffers have the simulation's layouts, and are ours alone.
            unsafe { exchange(false)?.run(backend, |n| &arrays.buffers(n)[0], || Ok(())) }?;
            let kernels = pass.plans.iter().map(|plan| backend.load(plan));
            Ok(Ready {
                pass,
                kernels: kernels.try_collect()?,
                exchange: exchange(true)?,
            })
        };
        Ok(Self {
            passes: compiled
                .passes
                .iter()
                .map(&mut ready)
                .collect::<Result<_>>()?,
            simulation,
            arrays,
            done,
        })
    }

    fn run(&mut self, number: usize) -> Result<u64> {
        let (arrays, roles) = (&self.arrays, self.simulation.step.roles(self.done));
        let Ready {
            pass,
            kernels,
            exchange,
        } = &mut self.passes[number];
        let launch = |piece: usize| {
            let (plan, points) = (&pass.plans[piece], Some(pass.points[piece]));
            let word = |argument| arrays.word(argument, &roles, &pass.doubled);
            // SAFETY: the kernels and the buffers were made for this plan, and are ours alone.
            unsafe {
                arrays
                    .backend
                    .launch_all(&kernels[piece], plan, points, word)
            }
        };
        let interior = usize::from(pass.plans.len() > 1);
        let field = |role: usize| &arrays.buffers(roles[role])[0];
        // SAFETY: the buffers have the simulation's layouts, and are ours alone.
        unsafe { exchange.run(arrays.backend, field, || (0..interior).try_for_each(launch)) }?;
        (interior..pass.plans.len()).try_for_each(launch)?;
        for &role in &pass.doubled {
            self.arrays.buffers_mut(roles[role]).swap(0, 1);
        }
        self.done += pass.steps;
        Ok(pass.steps)
    }
}

impl<B: Backend> State for OnDevice<'_, B> {
    fn advance(&mut self, steps: u64, progress: &ProgressBar) -> Result<()> {
        let (main, single) = (self.passes[0].pass, self.passes.len() - 1);
        let whole = steps.saturating_sub(main.is_unfinished.into()) / main.steps;
        for turn in 0..whole + (steps - whole * main.steps) {
            progress.inc(self.run(if turn < whole { 0 } else { single })?);
            if turn % PASSES_AHEAD == PASSES_AHEAD - 1 {
                self.arrays.backend.synchronize()?;
            }
        }
        self.arrays.backend.synchronize()
    }

    fn held(&self, parameter: usize) -> Result<Array> {
        let (simulation, buffer) = match &self.arrays.held[parameter] {
            Held::Scalar(scalar) => return Ok(scalar.clone()),
            Held::Field(buffers) => (self.simulation, &buffers[0]),
        };
        let (element, rank) = (
            simulation.signature().parameters[parameter].element,
            simulation.grid.world.rank,
        );
        let mut array = Array::zeros(element, &window::sizes(&simulation.window(rank, parameter)))?;
        if let Some(view) = simulation.held_view(parameter) {
            let read = |padded: &[u8]| repack::unpad(&view, padded, array.bytes_mut());
            self.arrays.backend.download(buffer, read)?;
        }
        Ok(array)
    }

    fn time(&mut self, steps: u64, runs: usize) -> Result<Vec<f64>> {
        let (simulation, backend, done) = (self.simulation, self.arrays.backend, self.done);
        let changing = (0..self.arrays.held.len()).filter(|&n| simulation.step.changes(n));
        let keep = |number: usize| {
            let mut copy = backend.allocate(simulation.layout(number).map_or(0, buffer_bytes))?;
            backend.copy(&self.arrays.buffers(number)[0], &mut copy)?;
            Ok((number, copy))
        };
        let originals = changing.map(keep).collect::<Result<Vec<_>>>()?;
        let run = |_| {
            self.done = done;
            for (number, original) in &originals {
                backend.copy(original, &mut self.arrays.buffers_mut(*number)[0])?;
            }
            backend.synchronize()?;
            // So that the ranks start together.
            simulation.grid.world.all_gather(&[0_u8])?;
            let start = Instant::now();
            self.advance(steps, &ProgressBar::hidden())?;
            Ok(start.elapsed().as_secs_f64())
        };
        (0..runs).map(run).collect()
    }
}

impl<'s, B: Backend> Arrays<'s, B> {
    fn upload(
        simulation: &Simulation,
        backend: &'s B,
        compiled: &Compiled,
        inputs: Vec<Array>,
    ) -> Result<Self> {
        let plans = compiled.passes.iter().flat_map(|pass| &pass.plans);
        let temporaries = plans.fold(Vec::new(), |widest, plan| {
            let pairs = widest
                .into_iter()
                .zip_longest(plan.temporaries.iter().copied());
            pairs.map(|pair| pair.reduce(usize::max)).collect()
        });
        let copies = |number: usize| {
            let mut doubled = compiled.passes.iter().flat_map(|pass| &pass.doubled);
            1 + usize::from(doubled.any(|&role| simulation.step.cycle(role).contains(&number)))
        };
        let bytes = |number| simulation.layout(number).map_or(0, buffer_bytes);
        let fields = (0..inputs.len()).map(|number| bytes(number).saturating_mul(copies(number)));
        let all = fields.chain(temporaries.iter().copied());
        require_memory(backend, all.fold(0, usize::saturating_add))?;

        let upload = |(number, array): (usize, Array)| {
            if simulation.layout(number).is_none() {
                return Ok(Held::Scalar(array));
            }
            let view = simulation.held_view(number);
            let fill = |padded: &mut [u8]| {
                view.iter()
                    .for_each(|view| repack::pad(view, array.bytes(), padded));
            };
            let mut buffers = vec![backend.upload(bytes(number), fill)?];
            for _ in 1..copies(number) {
                let mut second = backend.allocate(bytes(number))?;
                backend.copy(&buffers[0], &mut second)?;
                buffers.push(second);
            }
            Ok(Held::Field(buffers))
        };
        Ok(Self {
            backend,
            held: izip!(0.., inputs).map(upload).collect::<Result<_>>()?,
            temporaries: temporaries
                .into_iter()
                .map(|bytes| backend.allocate(bytes))
                .try_collect()?,
        })
    }

    fn buffers(&self, parameter: usize) -> &[B::Buffer] {
        match &self.held[parameter] {
            Held::Field(buffers) => buffers,
            Held::Scalar(_) => &[],
        }
    }

    fn buffers_mut(&mut self, parameter: usize) -> &mut [B::Buffer] {
        match &mut self.held[parameter] {
            Held::Field(buffers) => buffers,
            Held::Scalar(_) => &mut [],
        }
    }

    /// What a kernel is passed, while `roles` has the array for each parameter.
    fn word(&self, argument: Argument, roles: &[usize], doubled: &[usize]) -> u64 {
        let (role, copy) = match argument {
            Argument::Constant(bits) => return bits,
            Argument::Temporary(number) => return self.backend.address(&self.temporaries[number]),
            Argument::Parameter(role) if role < roles.len() => (role, 0),
            Argument::Parameter(further) => (doubled[further - roles.len()], 1),
        };
        match &self.held[roles[role]] {
            Held::Scalar(scalar) => scalar.word(),
            Held::Field(buffers) => self.backend.address(&buffers[copy]),
        }
    }
}
