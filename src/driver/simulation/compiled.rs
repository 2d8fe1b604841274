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
    step::Step,
    stride::{Piece, Stride},
};
use crate::driver::{request::Settings, schedule::Schedule};

/// A stride for one rank.
pub(super) struct Pass {
    pub steps: u64,
    pub wrapped: Axes,
    pub doubled: Vec<usize>,
    pub is_unfinished: bool,
    /// For each parameter, the box around what is read of it.
    pub needs: Vec<Option<Bounds>>,
    /// One for the rank's part; or one for its interior, which needs no message, and one for each rim.
    pub plans: Vec<Plan>,
}

pub(super) struct Compiled {
    /// The pass that makes most of the steps and, unless it can make the last, a single step.
    pub passes: Vec<Pass>,
    /// For each parameter, the points that its arrays have.
    pub bounds: Vec<Bounds>,
}

impl Compiled {
    /// Compiles for runs of `length` steps, of which a pass makes `steps`.
    pub fn new(
        step: &Step,
        grid: Grid,
        device: &Device,
        settings: &Settings,
        (steps, length): (u64, u64),
    ) -> Result<Self> {
        let mut strides = vec![Stride::new(step, steps, steps == 1 && length == 1)?];
        if let Some(obstacle) = strides[0].obstacle.clone().filter(|_| grid.world.size > 1) {
            return Err(obstacle.note("so the program cannot be split among ranks"));
        }
        if steps > 1 || strides[0].is_unfinished {
            strides.push(Stride::new(step, 1, true)?);
        }
        let wholes = strides.iter().map(|each| each.piece(grid.part()));
        let wholes: Vec<Piece> = wholes.try_collect()?;
        let bounds = grid.bounds(step, wholes.iter().map(|whole| &whole.needs));

        // Pins name the stages of the main pass, and suit its largest piece.
        let unpinned = Settings {
            schedule: Schedule::default(),
            ..settings.clone()
        };
        let mut all_settings = [settings].into_iter().chain(std::iter::repeat(&unpinned));
        let mut passes = Vec::new();
        for (stride, whole) in strides.into_iter().zip(wholes) {
            let needs = whole.needs.clone();
            let pieces = match passes.is_empty() {
                true => overlapping(step, grid, &stride, &needs)?.unwrap_or(vec![whole]),
                false => vec![whole],
            };
            let plans = pieces
                .into_iter()
                .zip(&mut all_settings)
                .map(|(piece, settings)| {
                    let (points, request) = (piece.part.volume(), settings.request_on(device));
                    let plan = stride
                        .program(step, piece, &bounds)?
                        .cached_plan(&request)?;
                    Result::Ok(Plan { points, ..plan })
                });
            passes.push(Pass {
                plans: plans.try_collect()?,
                steps: stride.steps,
                wrapped: stride.wrapped,
                doubled: stride.doubled,
                is_unfinished: stride.is_unfinished,
                needs,
            });
        }
        Ok(Self { passes, bounds })
    }
}

/// The pieces for the interior and the rims of a rank's part, if it has both.
fn overlapping(
    step: &Step,
    grid: Grid,
    stride: &Stride,
    needs: &[Option<Bounds>],
) -> Result<Option<Vec<Piece>>> {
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
    let parts = decomposition.interior_and_rims(rank, &reaches.collect_vec(), stride.wrapped);
    let Some(parts) = parts.filter(|parts| parts.len() > 1 && stride.is_divisible) else {
        return Ok(None);
    };
    let pieces = parts.into_iter().map(|part| stride.piece(part));
    let pieces: Vec<Piece> = pieces.try_collect()?;
    // A read at a fixed position reaches as far from the interior as from a rim.
    let others = (0..grid.world.size).filter(|&other| other != rank);
    let mut pairs = others.cartesian_product(changing(&pieces[0].needs));
    let is_alone = pairs.all(|(other, (needs, field))| {
        decomposition
            .routes([other, rank], field, needs, stride.wrapped)
            .is_empty()
    });
    Ok(is_alone.then_some(pieces))
}
