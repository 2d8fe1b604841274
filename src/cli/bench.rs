//! `halocline bench`: times programs, and compares that with the floor set by memory.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
    time::Instant,
};

use clap::Args;
use halocline_dialects::{diagnostic::Result, geometry::Point, ir::Scalar};
use halocline_passes::{analysis::Signature, manager::Registry};
use itertools::Itertools;
use serde::Serialize;

use super::{
    Failure, Outcome,
    arguments::{Compiling, Math, Reading},
    deliver, read_program,
};
use crate::{Program, ReadOptions, Source, bench, program::Settings, runtime::Device};

/// The version of what `--json` prints. New keys do not change it.
const FORMAT: u32 = 1;

/// Time programs, and check the results of the timed runs
#[derive(Args)]
pub struct Bench {
    /// The programs, in `.stencil` or `.mlir`; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A folder with NAME.npy for each field, and scalars.json; or an .npz file [default: random inputs]
    #[arg(long, value_name = "PATH")]
    inputs: Option<PathBuf>,
    /// Print a list of JSON objects, not a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    compiling: Compiling,
}

#[derive(Serialize)]
struct Measurement {
    format: u32,
    program: String,
    target: &'static str,
    device: String,
    domain: Point,
    dtype: Scalar,
    math: Math,
    microseconds: f64,
    floor_microseconds: f64,
    compile_seconds: f64,
    checked: bool,
}

/// Where the programs are timed.
struct Rig {
    /// The interpreter has none.
    device: Option<Rc<Device>>,
    name: String,
    bytes_per_second: f64,
}

impl Bench {
    pub fn execute(&self, registry: &Registry) -> Outcome {
        let settings = self.compiling.settings(registry)?;
        let options = ReadOptions {
            inputs: self.inputs.clone(),
            ..self.reading.options()
        };
        // All are read first, so that a mistake in the last does not waste the timing of the others.
        let mut programs = Vec::new();
        for file in &self.files {
            let (source, start) = (Source::read(file)?, Instant::now());
            let program = read_program(&source, &options)?;
            programs.push((source, program, start.elapsed().as_secs_f64()));
        }
        let rig = Rig::new(self.compiling.device()?)?;
        let (mut measurements, mut errors) = (Vec::new(), Vec::new());
        for (source, program, reading_seconds) in programs {
            let (mut measurement, verdict) = self
                .measure(&source, &program, &rig, &settings)
                .map_err(Failure::within(&source))?;
            measurement.compile_seconds += reading_seconds;
            measurements.push(measurement);
            let blame = |error: crate::Diagnostic| error.note(format!("in {}", source.name));
            errors.extend(verdict.err().map(|error| source.render(&blame(error))));
        }
        let text = match self.json {
            true => serde_json::to_string_pretty(&measurements).expect("it is plain data") + "\n",
            false => table(&rig, &measurements),
        };
        deliver(None, &text)?;
        match errors.is_empty() {
            true => Ok(()),
            false => Err(Failure::Input(errors.join("\n"))),
        }
    }

    /// The figures of one program, and the verdict of its check.
    fn measure(
        &self,
        source: &Source,
        program: &Program,
        rig: &Rig,
        settings: &Settings,
    ) -> Result<(Measurement, Result<()>)> {
        program.require_memory(rig.device.as_deref(), true)?;
        let start = Instant::now();
        let executable = program.compile_for(rig.device.clone(), settings)?;
        let compile_seconds = start.elapsed().as_secs_f64();
        let inputs = program.case()?;
        let mut results = inputs.clone();
        let seconds = executable.time(&mut results)?;
        let verdict = program.check(inputs, &results, settings.fast_math);
        let stem = Path::new(&source.name).file_stem().unwrap_or_default();
        let measurement = Measurement {
            format: FORMAT,
            program: stem.to_string_lossy().into_owned(),
            target: rig.device.as_ref().map_or("interp", |d| d.machine().name()),
            device: rig.name.clone(),
            domain: program.domain(),
            dtype: dtype(program.signature()),
            math: self.compiling.math,
            microseconds: seconds * 1e6,
            floor_microseconds: program.compulsory_bytes()? as f64 / rig.bytes_per_second * 1e6,
            compile_seconds,
            checked: verdict.is_ok(),
        };
        Ok((measurement, verdict))
    }
}

impl Rig {
    fn new(device: Option<Rc<Device>>) -> Result<Self> {
        let memory = device.clone().unwrap_or_else(|| Rc::new(Device::cpu()));
        Ok(Self {
            device,
            name: memory.name().to_owned(),
            bytes_per_second: bench::copy_bandwidth(&memory)?,
        })
    }
}

/// The widest element type of any field, with floats before integers.
fn dtype(signature: &Signature) -> Scalar {
    let fields = signature.parameters.iter().filter(|p| p.field.is_some());
    let elements = fields.map(|field| field.element);
    let widest = elements.max_by_key(|element| (element.is_float(), element.bits()));
    widest.unwrap_or(Scalar::F64)
}

fn table(rig: &Rig, measurements: &[Measurement]) -> String {
    let share = |each: &Measurement| each.floor_microseconds / each.microseconds;
    let header = [
        "program",
        "domain",
        "dtype",
        "time/us",
        "floor/us",
        "of floor",
        "compile/s",
        "check",
    ];
    let mut rows = vec![header.map(str::to_owned)];
    rows.extend(measurements.iter().map(|each| {
        [
            each.program.clone(),
            each.domain.iter().join("x"),
            each.dtype.to_string(),
            format!("{:.1}", each.microseconds),
            format!("{:.1}", each.floor_microseconds),
            format!("{:.1}%", 100.0 * share(each)),
            format!("{:.3}", each.compile_seconds),
            if each.checked { "passed" } else { "FAILED" }.to_owned(),
        ]
    }));
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let mut text = format!(
        "{}: a copy moves {:.0} GB/s\n",
        rig.name,
        rig.bytes_per_second / 1e9
    );
    for row in &rows {
        let mut cells = row.iter().enumerate().map(|(column, cell)| match column {
            0 => format!("{cell:<0$}", width(0)),
            _ => format!("{cell:>0$}", width(column)),
        });
        text += &(cells.join("  ") + "\n");
    }
    if measurements.len() > 1 {
        let logarithms: f64 = measurements.iter().map(|each| share(each).ln()).sum();
        let mean = (logarithms / measurements.len() as f64).exp();
        text += &format!("geometric mean: {:.1}% of the floor\n", 100.0 * mean);
    }
    text
}
