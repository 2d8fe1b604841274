//! The timings that a fit is made to, and the file that keeps them: a line of JSON for each program.

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    target::{Datasheet, Hardware},
};
use halocline_passes::autoschedule::{Workload, model::register_demand};
use serde::{Deserialize, Serialize};

/// The version of a line.
const FORMAT: u32 = 1;

/// The schedules of one program, on one domain and one device.
#[derive(Serialize, Deserialize)]
pub struct Timings {
    format: u32,
    /// The program's name. Timings of one name are held out together.
    pub program: String,
    /// Its domain and precision, for people to read.
    pub case: String,
    pub datasheet: Datasheet,
    pub samples: Vec<Sample>,
}

/// One schedule.
#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub workload: Workload,
    pub seconds: f64,
    /// The registers that each kernel asked for, if the device told them.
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

    /// Reads all of a file.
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

    /// Its line of a file.
    pub fn line(&self) -> String {
        serde_json::to_string(self).expect("it is plain data") + "\n"
    }

    /// The coefficients of `hardware`, with the device on which these were timed.
    pub(super) fn described_by(&self, hardware: &Hardware) -> Hardware {
        Hardware {
            datasheet: self.datasheet,
            ..*hardware
        }
    }

    /// For each schedule, the logarithm of its predicted time over the measured one.
    pub(super) fn time_errors(&self, hardware: &Hardware) -> Vec<f64> {
        let hardware = self.described_by(hardware);
        let error = |each: &Sample| (each.workload.seconds(&hardware) / each.seconds).ln();
        self.samples.iter().map(error).collect()
    }

    /// The same of registers, for each kernel that has a launch of its own and no limit.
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
