//! Tests a fuzzed program as the time step of a simulation, with or without temporal blocking.

use std::sync::Arc;

use halocline_passes::analysis::TimeLoop;
use halocline_runtime::{Device, mpi::World};

use super::{
    generate::Random,
    trial::{Fault, Symptom},
};
use crate::{
    Program,
    driver::{
        request::Settings,
        simulation::{Simulation, TimeStep},
    },
    io::case::compare,
};

/// The fraction of seeds whose programs are also run as a simulation.
const SEED_FRACTION: f64 = 0.15;

pub fn check(seed: u64, program: &Program, device: &Arc<Device>) -> Result<(), Fault> {
    let mut random = Random::new(seed.rotate_left(48));
    let has_one_loop = TimeLoop::all_in(program.module().root()).len() < 2;
    if !random.chance(SEED_FRACTION) {
        return Ok(());
    }
    let (count, mut steps) = (random.within(2..=5), random.within(1..=3));
    let step = TimeStep::of(program, has_one_loop.then_some(count));
    let step = step.map_err(Symptom::Refused.of())?;
    if step
        .obstacle(steps)
        .map_err(Symptom::CompilerFailed.of())?
        .is_some()
    {
        steps = 1;
    }
    let mut settings = Settings::default();
    settings.schedule.temporal_blocking = Some(steps);
    let during = |fault: Fault| {
        let detail = format!(
            "{}\nwith `--steps {count} --temporal-blocking {steps}`, on random inputs",
            fault.detail
        );
        fault.symptom.with(detail)
    };
    let simulation = Simulation::new(step, World::ALONE, Some(device.clone()), &settings, count);
    let simulation = simulation
        .map_err(Symptom::CompilerFailed.of())
        .map_err(during)?;
    let started = simulation.start_checked(simulation.step.count, false);
    let (_, verdict) = started.map_err(Symptom::RunFailed.of()).map_err(during)?;
    // The check refuses results that are all NaN, but for a random program that is not a bug.
    let verdict = verdict
        .err()
        .filter(|error| !error.message.contains(compare::ONLY_NAN));
    verdict.map_or(Ok(()), |error| {
        Err(during(Symptom::WrongResult.of()(error)))
    })
}
