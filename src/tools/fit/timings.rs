//! The measured timings that the cost model is fitted to, and their file format: one line of JSON
//! per program.

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    target::{Datasheet, Hardware},
};
use halocline_passes::autoschedule::{Workload, model::register_demand};
use serde::{Deserialize, Serialize};

/// The version of the file format, which is stored in every line.
const FORMAT: u32 = 1;

/// The measured times of several schedules of one program, on one domain and one device.
#[derive(Serialize, Deserialize)]
pub struct Timings {
    format: u32,
    /// The program's name. Cross-validation holds out all timings with the same name together.
    pub program: String,
    /// A human-readable description of the domain and precision. The fit does not use it.
    pub case: String,
    pub datasheet: Datasheet,
    pub samples: Vec<Sample>,
}

/// One timed schedule: the cost model's view of its kernels, and what was measured.
#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub workload: Workload,
    pub seconds: f64,
    /// The registers per thread that each kernel uses, if the device reported them.
    pub registers: Option<Vec<i32>>,
}

impl Timings {
    pub fn new(program: String, case: String, datasheet: Datasheet, samples: Vec<Sample>) -> Self {
        Self {
            format: FORMAT,
            program,
            case,
            datasheet,
            samples,
        }
    }

    /// Parses and validates every line of a timings file.
    pub fn parse_all(text: &str) -> Result<Vec<Self>> {
        let stream = serde_json::Deserializer::from_str(text).into_iter::<Self>();
        let all: Vec<Self> = (stream.collect::<serde_json::Result<_>>())
            .map_err(|why| Diagnostic::new(format!("these are not timings: {why}")))?;
        let is_sound = |each: &Self| {
            let mut times = each.samples.iter().map(|sample| sample.seconds);
            each.format == FORMAT && !each.samples.is_empty() && times.all(|time| time > 0.0)
        };
        match all.iter().find(|each| !is_sound(each)) {
            None => Ok(all),
            Some(each) => Err(Diagnostic::new(format!(
                "the timings of `{}` need format {FORMAT}, and times above 0",
                each.program.escape_debug()
            ))),
        }
    }

    /// Serialises these timings as one line of a timings file, including the newline.
    pub fn line(&self) -> String {
        serde_json::to_string(self).expect("it is plain data") + "\n"
    }

    /// Combines the fitted coefficients of `hardware` with the datasheet of the device on which
    /// these timings were measured.
    pub(super) fn described_by(&self, hardware: &Hardware) -> Hardware {
        Hardware {
            datasheet: self.datasheet,
            ..*hardware
        }
    }

    /// For each schedule, the log error `ln(predicted time / measured time)`.
    pub(super) fn time_errors(&self, hardware: &Hardware) -> Vec<f64> {
        let hardware = self.described_by(hardware);
        let error = |each: &Sample| (each.workload.seconds(&hardware) / each.seconds).ln();
        self.samples.iter().map(error).collect()
    }

    /// For each kernel, the log error `ln(predicted registers / measured registers)`. Skips kernels
    /// with a register cap, and schedules whose modelled kernels do not pair up one to one with the
    /// measured counts.
    pub(super) fn register_errors(&self, hardware: &Hardware) -> Vec<f64> {
        let kernels = self.samples.iter().filter_map(|sample| {
            let (kernels, measured) = (&sample.workload.kernels, sample.registers.as_ref()?);
            (kernels.len() == measured.len()).then(|| kernels.iter().zip(measured))
        });
        (kernels.flatten())
            .filter(|((kernel, _), _)| kernel.register_cap.is_none())
            .map(|((kernel, _), &words)| {
                (register_demand(hardware, kernel) / f64::from(words)).ln()
            })
            .collect()
    }
}
