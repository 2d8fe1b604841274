//! `halocline run`: compiles a program, and runs it once or step after step.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::{Args, value_parser};
use halocline_core::{
    diagnostic::{Diagnostic, Result},
    geometry::AXIS_NAMES,
    signature::Signature,
};
use halocline_passes::manager::Registry;
use halocline_runtime::{Device, mpi::World};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;

use super::{
    Failure, Outcome,
    arguments::{CompileFlags, ReadFlags},
    binding::BindingFlags,
    deliver, join_ranks, read_program,
    recording::OutputFlags,
    remark,
    stepping::{StepFlags, simulation},
};
use crate::{
    Binding, Program, ReadOptions, Source,
    driver::{
        request::Settings,
        simulation::Watch,
        tunings::{self, Use},
    },
    frontend::language,
    io::{case::inputs::MissingValues, netcdf, record::Recorder},
};

/// Compile a program, and run it once or step after step
#[derive(Args)]
pub struct Run {
    /// The program, in `.stencil` or `.mlir`; `-` is standard input
    file: PathBuf,
    /// A folder with NAME.npy for each field, and scalars.json; an .npz file; or a NetCDF file
    /// [default: random inputs]
    #[arg(long, value_name = "PATH")]
    inputs: Option<PathBuf>,
    #[command(flatten)]
    recording: OutputFlags,
    #[command(flatten)]
    stepping: StepFlags,
    /// Write the start, and the state after every N steps, to the NetCDF file of `--outputs`
    #[arg(long, value_name = "N", requires = "steps", value_parser = value_parser!(u64).range(1..))]
    every: Option<u64>,
    /// Continue a simulation even if its state turns to NaN or infinity
    #[arg(long)]
    allow_nan: bool,
    /// Compare the results with the interpreter's
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    reading: ReadFlags,
    #[command(flatten)]
    compiling: CompileFlags,
    #[command(flatten)]
    binding: BindingFlags,
}

/// The program, device, compile options and recorder that a run starts with.
struct Job<'p> {
    program: &'p Program,
    device: Option<Arc<Device>>,
    settings: Settings,
    /// Writes the outputs and the plot. `None` on every rank but 0.
    recorder: Option<&'p mut Recorder>,
}

impl Run {
    pub fn execute(&self, registry: &Registry) -> Outcome {
        let world = join_ranks(&[&self.file])?;
        let mut settings = self.stepping.pinning(self.compiling.settings(registry)?)?;
        settings.is_cached = true;
        let source = Source::read(&self.file)?;
        let request = self.recording.request();
        let options = ReadOptions {
            inputs: self.inputs.clone(),
            binding: Binding {
                dimensions: self.recording.dimensions(),
                ..self.binding.binding()
            },
            fast_math: settings.fast_math,
            writes_netcdf: request.outputs.is_some_and(netcdf::is_name),
            ..self.reading.options()
        };
        let program = read_program(&source, &options)?;
        if language::recognises(&source) && options.inputs.is_some() && options.domain.is_none() {
            announce_halos(program.signature());
        }
        let device = self.compiling.device_for(world, [&program])?;
        let recorder = (world.rank == 0).then(|| {
            let recorder = Recorder::new(program.subject(), &request, self.every.is_some())?;
            program
                .input_remarks()?
                .iter()
                .chain(recorder.remarks())
                .for_each(remark);
            Ok::<_, Diagnostic>(recorder)
        });
        let mut recorder = recorder.transpose()?;
        let job = Job {
            program: &program,
            recorder: recorder.as_mut(),
            device,
            settings,
        };

        let (name, domain) = (&program.signature().name, program.domain());
        let mut summary = format!("ran {name} on {}", domain.iter().format("x"));
        if let Some(steps) = self.stepping.steps {
            summary += &format!(" for {steps} step{}", if steps == 1 { "" } else { "s" });
        }
        summary += match (self.check, job.settings.fast_math) {
            (false, _) => "\n",
            (_, true) => "\ncheck passed: within the tolerance of the interpreter's results\n",
            (_, false) => "\ncheck passed: the same bits as the interpreter\n",
        };
        // A restarted time loop must resume with its arrays rotated as the earlier steps left them,
        // which only `simulate` does.
        let is_restart = program.loop_steps().is_some() && program.first_step() > 0;
        let outcome = match self.stepping.steps.is_some() || world.is_launched || is_restart {
            true => self.simulate(job, world),
            false => self.run_once(job),
        };
        let with_what_is_kept = |error| {
            recorder
                .iter()
                .fold(error, |error, each| each.with_what_is_kept(error))
        };
        outcome
            .map_err(with_what_is_kept)
            .map_err(Failure::within(&source))?;
        deliver(None, &summary)
    }

    fn run_once(&self, job: Job) -> Result<()> {
        let Job { program, .. } = job;
        program.require_memory(job.device.as_deref(), self.check)?;
        let (mut case, gaps) = program.case_with_gaps()?;
        warn_of_gaps(program, &gaps)?;
        let step = program.first_step() + case.steps;
        let (executable, tuned) = program.compile_tuned(job.device, &job.settings)?;
        announce_schedule(tuned.as_deref());
        let inputs = self.check.then(|| case.clone());
        executable.run(&mut case)?;
        if let Some(inputs) = inputs {
            program.check(inputs, &case, job.settings.fast_math)?;
        }
        let fetch = &mut |number, window: &_| case.fetch(number, window);
        job.recorder.map_or(Ok(()), |each| each.finish(step, fetch))
    }

    fn simulate(&self, job: Job, world: World) -> Result<()> {
        let (program, mut recorder) = (job.program, job.recorder);
        let step = self.stepping.step(program)?;
        let (count, first) = (step.count, program.first_step());
        let last = first + count * step.length;
        if self.every.is_some() && step.length > 1 {
            let error = Diagnostic::new("this program's time loop cannot stop on the way");
            return Err(error.note(
                "`--every` needs one loop with no stores outside it, which does not use its counter",
            ));
        }
        if first > 0 && step.starts_anew() {
            let error =
                Diagnostic::new("this program's time loop cannot go on from an earlier run");
            return Err(error.note("its counter and its swaps would start again").note(
                "run all steps at once; or, to start anew from that state, give it as a case folder",
            ));
        }
        let length = self.every.unwrap_or(count).min(count);
        let is_tunable = world.size == 1 && self.stepping.steps.is_some();
        let device = job.device.as_deref().filter(|_| is_tunable);
        let key = || Some(program.tuning_key(job.settings.fast_math, device?.name()));
        let (simulation, tuned) =
            tunings::with_saved(key, &job.settings, Use::Steps, |settings| {
                simulation(step.clone(), world, job.device.clone(), settings, length)
            })?;
        announce_schedule(tuned.as_deref());
        let (inputs, gaps) = simulation.inputs()?;
        warn_of_gaps(program, &gaps)?;
        let is_watched = self.stepping.steps.is_some() && !self.allow_nan;
        let mut watch = is_watched
            .then(|| Watch::new(&simulation, &inputs))
            .transpose()?;
        let (mut state, progress) = (
            simulation.resume(inputs, first)?,
            progress_bar(count, world),
        );
        let reference = self.check.then(|| simulation.reference()).transpose()?;
        let mut done = 0;
        while done < count {
            if self.every.is_some() && done % length == 0 {
                simulation.collect(&*state, |fetch| {
                    let mut recorder = recorder.iter_mut();
                    recorder.try_for_each(|each| each.record(first + done, fetch))
                })?;
            }
            let steps_until_check = watch.as_ref().map_or(count, Watch::steps_until_check);
            let steps = (length - done % length)
                .min(count - done)
                .min(steps_until_check);
            state.advance(steps, &progress)?;
            done += steps;
            if let Some(watch) = &mut watch {
                state = watch.inspect(state, done)?;
            }
        }
        progress.finish_and_clear();
        if let Some(reference) = reference {
            let verdict = simulation.check(&*state, reference, count, job.settings.fast_math)?;
            verdict.map_or(Ok(()), Err)?;
        }
        simulation.collect(&*state, |fetch| {
            recorder.map_or(Ok(()), |each| each.finish(last, fetch))
        })
    }
}

/// A progress bar over the time steps. It is shown only on rank 0, and only on a terminal.
fn progress_bar(steps: u64, world: World) -> ProgressBar {
    if world.rank > 0 || steps < 2 {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{bar:30} step {pos} of {len}, {eta} left");
    ProgressBar::new(steps).with_style(style.expect("the template is valid"))
}

fn warn_of_gaps(program: &Program, gaps: &[MissingValues]) -> Result<()> {
    program.gap_warnings(gaps)?.into_iter().for_each(remark);
    Ok(())
}

fn announce_schedule(tuned: Option<&Path>) {
    if let Some(path) = tuned {
        remark(format!("tuned schedule: {}", path.display()));
    }
}

/// Prints each field's halo. The domain is inferred as the array shapes minus the halos, so an
/// unintended halo would otherwise shrink it unnoticed.
fn announce_halos(signature: &Signature) {
    for parameter in &signature.parameters {
        let Some(field) = &parameter.field else {
            continue;
        };
        let along = |(axis, halo): (usize, [i64; 2])| {
            let [below, above] = halo.map(|points| points.max(0));
            ((below, above) != (0, 0))
                .then(|| format!("{below} below and {above} above along {}", AXIS_NAMES[axis]))
        };
        let halo = field.halo(signature.domain).filter_map(along).join(", ");
        if !halo.is_empty() {
            remark(format!("halo of `{}`: {halo}", parameter.name));
        }
    }
}
