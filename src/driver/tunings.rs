//! The schedules that `tune` saves in the cache's folder, and that later compilations use.

use std::{cmp::Ordering, path::PathBuf};

use halocline_core::{diagnostic::Result, source::Source};
use itertools::Itertools;

use super::{
    cache::{self, Key},
    request::Settings,
    schedule::Schedule,
};

const FOLDER: &str = "schedules";

/// What a schedule was tuned for.
#[derive(Clone, Copy)]
pub(crate) enum Use {
    SingleRun,
    /// The time blocks of a simulation.
    Steps,
    /// The time blocks of a call that makes many steps on a caller's arrays.
    StepsInPlace,
}

/// Where the schedule of the program with this [`crate::Program::tuning_key`] is saved; nowhere, if the
/// cache is off. Each order of dimensions in memory has its own, since the best tiles follow that order.
pub(crate) fn path(program: Key, settings: &Settings, usage: Use) -> Option<PathBuf> {
    let usage = match usage {
        Use::SingleRun => "",
        Use::Steps => ".steps",
Use::StepsInPlace => ".in-place",
    };
    Some(cache::folder(FOLDER)?.join(format!("{program}{usage}{}.toml", order(settings))))
}

/// Does `work` with the saved schedule, if `settings` leave room for one and it still fits, and tells its
/// path. Otherwise it does `work` with `settings` as they are.
pub(crate) fn with_saved<T>(
    program: impl FnOnce() -> Option<Key>,
    settings: &Settings,
    usage: Use,
    mut work: impl FnMut(&Settings) -> Result<T>,
) -> Result<(T, Option<PathBuf>)> {
    let saved = find(program, settings, usage).and_then(|(schedule, path)| {
        let done = work(&Settings {
            schedule,
            ..settings.clone()
        });
        Some((done.ok()?, Some(path)))
    });
    saved.map_or_else(|| Ok((work(settings)?, None)), Ok)
}

fn find(
    program: impl FnOnce() -> Option<Key>,
    settings: &Settings,
    usage: Use,
) -> Option<(Schedule, PathBuf)> {
    (settings.pipeline.is_none() && settings.schedule.is_empty()).then_some(())?;
    // The key takes a reading of the program, which those who never tune are spared.
    cache::folder(FOLDER)?.read_dir().ok()?.next()?.ok()?;
    let program = program()?;
    // Our own buffers have Fortran's order too, and differ only in their padding.
    let own_buffers = (order(settings) == ".fortran").then(Settings::default);
    [settings]
        .into_iter()
        .chain(&own_buffers)
        .find_map(|settings| {
            let path = path(program, settings, usage)?;
            Some((Schedule::read(&Source::read(&path).ok()?).ok()?, path))
        })
}

/// The part of a file's name that tells how the array with the most dimensions lies in memory.
fn order(settings: &Settings) -> String {
    let layouts = settings.layouts.iter().flatten();
    let Some(layout) = layouts.rev().max_by_key(|layout| layout.strides.len()) else {
        return String::new();
    };
    // A dimension of one element may have any stride, and here has 0 or that of a neighbour.
    let strides = layout
        .strides
        .iter()
        .map(|stride| stride.abs())
        .filter(|&stride| stride > 0);
    let changes = strides
        .dedup()
        .tuple_windows()
        .map(|(a, b)| a.cmp(&b))
        .collect_vec();
    if !changes.contains(&Ordering::Greater) {
        ".fortran".to_owned()
    } else if !changes.contains(&Ordering::Less) {
        ".c".to_owned()
    } else {
        let fastest_first = (0..layout.strides.len()).sorted_by_key(|&n| layout.strides[n].abs());
        format!(".{}", fastest_first.format(""))
    }
}
