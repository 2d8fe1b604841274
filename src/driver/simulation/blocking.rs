//! How many steps to make in one pass over memory.

use halocline_core::{diagnostic::Result, geometry::Bounds, target::Machine};
use halocline_dialects::stencil::{Stage, is_stage_or_boundary};
use halocline_passes::{autoschedule::Workload, pipeline::Level};

use super::{Grid, time_block::TimeBlock, time_step::TimeStep};
use crate::{
    Program,
    driver::{hardware, request::Settings},
};

/// The numbers of steps that are worth a try.
pub(crate) const CHOICES: [u64; 7] = [1, 2, 3, 4, 6, 8, 12];

/// More steps must save this share of the time, as they take longer to compile.
const MARGIN: f64 = 0.03;

/// One choice that gains nothing may lie between plain tiles and marching warps, but no more.
const MAX_MISSES: usize = 2;

/// Each choice is planned in full, so none may have more stages than this. `tune` tries longer passes.
const MAX_STAGES: u64 = 320;

/// A CPU's caches hold arrays of this size from step to step, and more steps only compute more.
const CACHED_BYTES: u64 = 32 << 20;

impl TimeStep<'_> {
    /// What one rank runs for a pass of so many steps, for the planner and the tuner to look at.
    pub(super) fn pass_of(&self, grid: Grid, steps: u64) -> Result<Program> {
        let block = TimeBlock::new(self, steps, false)?;
        let local = block.restricted_to(grid.subdomain())?;
        let bounds: Vec<Bounds> = grid.bounds(self, [&local.needs]);
        block.program(self, local, &bounds)
    }

    /// The steps of a pass: those of the schedule, or else those that the cost model favours for
    /// runs of `length` steps.
    pub(super) fn steps_per_pass(
        &self,
        grid: Grid,
        machine: Machine,
        settings: &Settings,
        length: u64,
    ) -> u64 {
        if let Some(steps) = settings.schedule.temporal_blocking {
            // Pins name the stages of a pass of just that length.
            let has_pins = !settings.schedule.stages.is_empty();
            return if has_pins {
                steps
            } else {
                steps.min(length).max(1)
            };
        }
        // Passes and pins are meant for the program as it is written.
        let is_open = settings.pipeline.is_none() && settings.schedule.stages.is_empty();
        if !is_open || !self.has_state() || length < 2 {
            return 1;
        }
        let estimate = |steps| {
            let pass = self.pass_of(grid, steps).ok()?;
            if machine == Machine::Cpu && pass.compulsory_bytes().ok()? < CACHED_BYTES {
                return None;
            }
            let module = pass.lowered(machine, settings, Level::Stencil, None).ok()?;
            Workload::of(machine, module.functions()[0])
        };
        let Some((single, hardware)) = estimate(1).zip(hardware::of(machine).ok()) else {
            return 1;
        };
        let single = single.seconds(&hardware);
        let (mut best, mut misses) = ((1, length as f64 * single), 0);
        let ops = Stage::skeleton(self.program.module().root()).into_iter();
        let stages = ops.filter(|&op| is_stage_or_boundary(op)).count() as u64;
        let most = length.min(MAX_STAGES / stages.max(1));
        for steps in CHOICES.into_iter().skip(1).filter(|&steps| steps <= most) {
            let Some(pass) = estimate(steps) else { break };
            let total = (length / steps) as f64 * pass.seconds(&hardware)
                + (length % steps) as f64 * single;
            (best, misses) = match total < best.1 * (1.0 - MARGIN) {
                true => ((steps, total), 0),
                false => (best, misses + 1),
            };
            let warps_march = pass.kernels.iter().any(|(kernel, _)| kernel.is_warp_tile);
            if misses == MAX_MISSES || misses > 0 && warps_march {
                break;
            }
        }
        best.0
    }
}
