//! The plans by which one rank makes its steps.

use halocline_core::{
    diagnostic::Result,
    geometry::{Axes, Bounds},
    plan::Plan,
};
use halocline_runtime::Device;
use itertools::Itertools;

use super::{
    Grid,
    time_block::{SubdomainBlock, TimeBlock},
    time_step::TimeStep,
};
use crate::driver::{request::Settings, schedule::Schedule};

/// A time block, compiled for one rank.
pub(super) struct CompiledBlock {
    pub steps: u64,
    pub wrapped: Axes,
    pub doubled: Vec<usize>,
    pub is_unfinished: bool,
    /// For each parameter, the box around what is read of it.
    pub needs: Vec<Option<Bounds>>,
    /// One for the rank's subdomain; or one for its interior, which needs no message, and one for each
    /// boundary strip.
    pub plans: Vec<Plan>,
}

pub(super) struct Compiled {
    /// The pass that makes most of the steps and, unless it can make the last, a single step.
    pub passes: Vec<CompiledBlock>,
    /// For each parameter, the points that its arrays have.
    pub bounds: Vec<Bounds>,
}

impl Compiled {
    /// Compiles for runs of `length` steps, of which a pass makes `steps`.
    pub fn new(
        step: &TimeStep,
        grid: Grid,
        device: &Device,
        settings: &Settings,
        (steps, length): (u64, u64),
    ) -> Result<Self> {
        let mut blocks = vec![TimeBlock::new(step, steps, steps == 1 && length == 1)?];
        if let Some(obstacle) = blocks[0].obstacle.clone().filter(|_| grid.world.size > 1) {
            return Err(obstacle.note("so the program cannot be split among ranks"));
        }
        if steps > 1 || blocks[0].is_unfinished {
            blocks.push(TimeBlock::new(step, 1, true)?);
        }
        let wholes = blocks
            .iter()
            .map(|each| each.restricted_to(grid.subdomain()));
        let wholes: Vec<SubdomainBlock> = wholes.try_collect()?;
        let bounds = grid.bounds(step, wholes.iter().map(|whole| &whole.needs));

        // Pins name the stages of the main pass, and suit its largest subdomain.
        let unpinned = Settings {
            schedule: Schedule::default(),
            ..settings.clone()
        };
        let mut all_settings = [settings].into_iter().chain(std::iter::repeat(&unpinned));
        let mut passes = Vec::new();
        for (block, whole) in blocks.into_iter().zip(wholes) {
            let needs = whole.needs.clone();
            let locals = match passes.is_empty() {
                true => overlapping(step, grid, &block, &needs)?.unwrap_or(vec![whole]),
                false => vec![whole],
            };
            let plans = locals
                .into_iter()
                .zip(&mut all_settings)
                .map(|(local, settings)| {
                    let (points, request) = (local.subdomain.volume(), settings.request_on(device));
                    let plan = block.program(step, local, &bounds)?.cached_plan(&request)?;
                    Result::Ok(Plan { points, ..plan })
                });
            passes.push(CompiledBlock {
                plans: plans.try_collect()?,
                steps: block.steps,
                wrapped: block.wrapped,
                doubled: block.doubled,
                is_unfinished: block.is_unfinished,
                needs,
            });
        }
        Ok(Self { passes, bounds })
    }
}

/// The block on the interior of a rank's subdomain and on each boundary strip, if it has both.
fn overlapping(
    step: &TimeStep,
    grid: Grid,
    block: &TimeBlock,
    needs: &[Option<Bounds>],
) -> Result<Option<Vec<SubdomainBlock>>> {
    let (decomposition, rank) = (grid.decomposition, grid.world.rank);
    let parameters = &step.program.signature().parameters;
    let changing = |needs: &[Option<Bounds>]| {
        let numbers = (0..needs.len()).filter(|&number| step.changes(number));
        let both = |number: usize| needs[number].zip(parameters[number].field.as_ref());
        numbers.filter_map(both).collect_vec()
    };
    let reaches = changing(needs)
        .into_iter()
        .map(|(needs, field)| (needs, field.axes));
    let subdomains = decomposition.interior_and_strips(rank, &reaches.collect_vec(), block.wrapped);
    let Some(subdomains) =
        subdomains.filter(|subdomains| subdomains.len() > 1 && block.is_divisible)
    else {
        return Ok(None);
    };
    let locals = subdomains
        .into_iter()
        .map(|subdomain| block.restricted_to(subdomain));
    let locals: Vec<SubdomainBlock> = locals.try_collect()?;
    // A read at a fixed position reaches as far from the interior as from a boundary strip.
    let others = (0..grid.world.size).filter(|&other| other != rank);
    let mut pairs = others.cartesian_product(changing(&locals[0].needs));
    let is_alone = pairs.all(|(other, (needs, field))| {
        decomposition
            .routes([other, rank], field, needs, block.wrapped)
            .is_empty()
    });
    Ok(is_alone.then_some(locals))
}
