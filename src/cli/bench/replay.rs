//! `halocline bench RECORDING`: replays a model's recorded calls, and sums their measurements by
//! stencil.

use std::path::Path;

use halocline_core::diagnostic::Diagnostic;
use halocline_runtime::Device;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::report::{FORMAT, heading};
use crate::{
    cli::{Failure, Outcome, table::aligned},
    driver::request::Settings,
    tools::recording::{
        Recording,
        replay::{Replayed, replay},
    },
};

/// The measurements of one recording, in total and by stencil.
#[derive(Serialize)]
pub struct Summary {
    format: u32,
    recording: String,
    target: &'static str,
    device: String,
    copy_gigabytes_per_second: f64,
    total: Row,
    /// One row for each stencil, in descending order of total time.
    stencils: Vec<Row>,
}

/// Measurements summed over the calls of one stencil, or over all calls for the total.
#[derive(Default, Serialize)]
struct Row {
    stencil: String,
    calls: u64,
    microseconds: f64,
    /// The interquartile range of each call's timings, summed over the calls.
    spread_microseconds: f64,
    floor_microseconds: f64,
    launches: u64,
    bytes: u64,
    floor_bytes: u64,
    compile_seconds: f64,
    /// Whether every call ran, and its results matched the interpreter's.
    checked: bool,
}

/// Reads a recording, and keeps only the calls of the stencil `entry` if that is given.
pub fn read(path: &Path, entry: Option<&str>) -> Outcome<Recording> {
    let mut recording = Recording::read(path)?;
    let Recording {
        programs, calls, ..
    } = &mut recording;
    calls.retain(|call| entry.is_none_or(|name| programs[call.program].name == name));
    if calls.is_empty() {
        let of = entry.map_or(String::new(), |name| format!(" of `{name}`"));
        let message = format!("{} has no calls{of}", path.display());
        return Err(Failure::from(Diagnostic::new(message)));
    }
    Ok(recording)
}

impl Summary {
    /// Replays a recording and sums its measurements. The errors of calls that fail to run, or fail
    /// their check, are appended to `errors`.
    pub fn of(
        (path, recording): (&Path, &Recording),
        (device, bytes_per_second): (&Device, f64),
        settings: &Settings,
        errors: &mut Vec<String>,
    ) -> Outcome<Self> {
        let (mut total, mut stencils) = (Row::named("total"), IndexMap::new());
        for (call, outcome) in recording
            .calls
            .iter()
            .zip(replay(device, recording, settings)?)
        {
            let program = &recording.programs[call.program];
            let name = program.name.escape_debug().to_string();
            let row = stencils
                .entry(name.clone())
                .or_insert_with(|| Row::named(&name));
            for row in [row, &mut total] {
                row.add(call.count, outcome.as_ref().ok(), bytes_per_second);
            }
            if let Err(error) = outcome.and_then(|replayed| replayed.verdict) {
                let (domain, path) = (call.domain.iter().join("x"), path.display());
                let error = error.note(format!("in `{name}` on {domain}, of {path}"));
                errors.push(program.source().render(&error));
            }
        }
        let stencils = stencils.into_values();
        Ok(Self {
            format: FORMAT,
            recording: path
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            target: device.machine().name(),
            device: device.name().to_owned(),
            copy_gigabytes_per_second: bytes_per_second / 1e9,
            total,
            stencils: stencils
                .sorted_by(|a, b| b.microseconds.total_cmp(&a.microseconds))
                .collect(),
        })
    }

    pub fn table(&self) -> String {
        let titles = [
            &self.recording,
            "calls",
            "time/us",
            "spread",
            "floor/us",
            "of floor",
            "launches",
            "traffic/MB",
            "compile/s",
            "check",
        ];
        let mut lines = vec![titles.map(str::to_owned).to_vec()];
        lines.extend(self.stencils.iter().chain([&self.total]).map(Row::cells));
        heading(&self.device, self.copy_gigabytes_per_second * 1e9) + "\n" + &aligned(&lines, 1)
    }
}

impl Row {
    fn named(name: &str) -> Self {
        Self {
            stencil: name.to_owned(),
            checked: true,
            ..Self::default()
        }
    }

    /// Adds `count` identical calls to the sums. `replayed` is `None` if they could not run, which
    /// marks the row as failed.
    fn add(&mut self, count: u64, replayed: Option<&Replayed>, bytes_per_second: f64) {
        self.calls = self.calls.saturating_add(count);
        self.checked &= replayed.is_some_and(|replayed| replayed.verdict.is_ok());
        let Some(each) = replayed else {
            return;
        };
        let add = |sum: &mut u64, each: u64| *sum = sum.saturating_add(each.saturating_mul(count));
        add(&mut self.launches, each.launches as u64);
        add(&mut self.bytes, each.traffic_bytes);
        add(&mut self.floor_bytes, each.floor_bytes);
        self.microseconds += count as f64 * each.times.median * 1e6;
        self.spread_microseconds += count as f64 * each.times.spread * 1e6;
        self.floor_microseconds = self.floor_bytes as f64 / bytes_per_second * 1e6;
        self.compile_seconds += each.compile_seconds;
    }

    fn cells(&self) -> Vec<String> {
        let share = |part: f64| 100.0 * part / self.microseconds.max(f64::MIN_POSITIVE);
        vec![
            self.stencil.clone(),
            self.calls.to_string(),
            format!("{:.1}", self.microseconds),
            format!("{:.1}%", share(self.spread_microseconds)),
            format!("{:.1}", self.floor_microseconds),
            format!("{:.1}%", share(self.floor_microseconds)),
            self.launches.to_string(),
            format!("{:.1}", self.bytes as f64 / 1e6),
            format!("{:.2}", self.compile_seconds),
            if self.checked { "passed" } else { "FAILED" }.to_owned(),
        ]
    }
}
