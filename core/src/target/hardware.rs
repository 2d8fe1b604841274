//! The description of a target, from which the cost model takes all its figures.
//!
//! `hardware.toml` describes the built-in targets, and `halocline fit` writes such files. Passes
//! learn of any other description from an attribute of the module.

use std::{fmt, sync::LazyLock};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use toml::Table;

use super::Machine;
use crate::diagnostic::{Diagnostic, Result};

/// The version of a file of descriptions.
const VERSION: i64 = 1;

/// The figures that the cost model divides by, beside those of a [`Datasheet`].
const RATES: [&str; 4] = [
    "memory_efficiency",
    "l2_bytes_per_cycle",
    "l1_bytes_per_cycle",
    "instructions_per_cycle",
];

static BUILT_IN: LazyLock<Descriptions> = LazyLock::new(|| {
    toml::from_str(include_str!("hardware.toml")).expect("the built-in file is complete")
});

/// A description for each kind of target, as a file holds them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Descriptions {
    version: i64,
    /// For `cpu`.
    pub cpu: Hardware,
    /// For `cuda` and `vulkan`.
    pub gpu: Hardware,
}

/// All that the cost model knows of a target.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// What its maker states.
    #[serde(flatten)]
    pub datasheet: Datasheet,
    /// What timings tell.
    #[serde(flatten)]
    pub fitted: Coefficients,
}

/// The figures that a device's driver reports.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Datasheet {
    /// A CPU's cores, or a GPU's multiprocessors.
    pub cores: f64,
    /// Their clock.
    pub clock_hertz: f64,
    /// The peak rate of main memory.
    pub memory_bytes_per_second: f64,
    /// The size of the cache that all cores share.
    pub l2_bytes: f64,
    /// The size of the largest cache that a core has to itself.
    pub core_cache_bytes: f64,
    /// The size of a CPU's vector registers, or of the widest load of a GPU's thread.
    pub vector_bytes: f64,
    /// The most threads that a core holds at a time.
    pub threads_per_core: f64,
    /// The peak rate of `f32` arithmetic over that of `f64`.
    pub f64_slowdown: f64,
}

/// The figures that are fitted to timings. A term whose figure is 0 is left out of the fit.
///
/// A penalty is the share by which main memory takes longer than for a plain copy.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coefficients {
    /// The share of the peak rate that a plain copy reaches.
    pub memory_efficiency: f64,
    /// The bytes that are read from main memory for each byte that is written.
    pub write_allocation: f64,
    /// The penalty for each further load that a thread needs to fetch a vector's bytes.
    pub narrow_penalty: f64,
    /// The penalty for tiles that are wider than a vector.
    pub wide_penalty: f64,
    /// The penalty for tiles of several rows.
    pub rows_penalty: f64,
    /// The penalty for each doubling of the steps of a march.
    pub march_penalty: f64,
    /// The penalty for threads that take all the registers they can.
    pub register_penalty: f64,
    /// The penalty for warps that march together.
    pub warp_tile_penalty: f64,
    /// The penalty for tiles of one level, where blocks go along k first.
    pub single_level_penalty: f64,
    /// The bytes that a core takes from the shared cache in a cycle.
    pub l2_bytes_per_cycle: f64,
    /// The bytes that a core takes from its own cache in a cycle.
    pub l1_bytes_per_cycle: f64,
    /// A thread's share of the further cache line that a warp's load touches in ragged rows.
    pub straddled_bytes: f64,
    /// The bytes that a step moves through the shared cache for each register that it spills.
    pub spill_bytes: f64,
    /// The instructions, each for one thread, that a core issues in a cycle.
    pub instructions_per_cycle: f64,
    /// How much of [`Datasheet::f64_slowdown`] is felt.
    pub f64_weight: f64,
    /// The seconds that a kernel takes to start.
    pub launch_seconds: f64,
    /// The seconds that a step waits for main memory.
    pub memory_latency: f64,
    /// The seconds that a step waits for what was prefetched.
    pub cache_latency: f64,
    /// The seconds that a step waits at each fence.
    pub fence_latency: f64,
    /// The seconds that a step waits for each load that stands between fences.
    pub late_load_latency: f64,
    /// The seconds that one thread takes for an instruction.
    pub instruction_latency: f64,
    /// The share of one thread's time for which the last threads run on an emptying device.
    pub tail_share: f64,
    /// The share of the last prefetched layers' time for which main memory is idle.
    pub prefetch_tail_share: f64,
    /// The registers that addresses and arithmetic take in any kernel.
    pub base_registers: f64,
    /// The registers for each word that a step hands to the next.
    pub registers_per_carried: f64,
    /// The registers for each word that is live at the peak, in straight code.
    pub registers_per_live: f64,
    /// The same in code with fences.
    pub registers_per_fenced: f64,
    /// The registers for each word of a division that moves up into a group.
    pub registers_per_hoisted: f64,
    /// The further registers of a thread that marches.
    pub march_registers: f64,
    /// Those of one that also passes values to its neighbours.
    pub warp_tile_registers: f64,
    /// The bytes of loads that the sweeps of one core must have under way to keep memory busy.
    pub sweep_bytes_in_flight: f64,
    /// The seconds that a batch of a sweep's levels waits for its loads.
    pub batch_latency: f64,
    /// The seconds that an addition of `f32` takes in a recurrence.
    pub recurrence_latency: f64,
}

impl Default for Descriptions {
    fn default() -> Self {
        *BUILT_IN
    }
}

impl Descriptions {
    /// The description for a machine.
    pub fn of(&mut self, machine: Machine) -> &mut Hardware {
        match machine.is_gpu() {
            true => &mut self.gpu,
            false => &mut self.cpu,
        }
    }

    /// The same, with the figures that a file states. It may leave any out.
    pub fn amended(mut self, text: &str) -> Result<Self> {
        let mut file: Table = (text.parse())
            .map_err(|why: toml::de::Error| Diagnostic::new(why.message().to_owned()))?;
        if file.remove("version") != Some(VERSION.into()) {
            return Err(Diagnostic::new(format!("it needs `version = {VERSION}`")));
        }
        for (section, figures) in file {
            let (hardware, figures) = match (section.as_str(), figures.as_table()) {
                ("cpu", Some(figures)) => (&mut self.cpu, figures),
                ("gpu", Some(figures)) => (&mut self.gpu, figures),
                _ => {
                    let message = format!("it has the tables `cpu` and `gpu`, and no `{section}`");
                    return Err(Diagnostic::new(message));
                }
            };
            let number = |value: &toml::Value| value.clone().try_into().unwrap_or(f64::NAN);
            let figures = figures.iter();
            *hardware = hardware.with(figures.map(|(name, value)| (&**name, number(value))))?;
        }
        Ok(self)
    }
}

/// As in a file.
impl fmt::Display for Descriptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&toml::to_string(self).map_err(|_| fmt::Error)?)
    }
}

fn table(figures: impl Serialize) -> Table {
    Table::try_from(figures).expect("figures are numbers")
}

fn numbers(table: Table) -> Vec<(String, f64)> {
    let number = |(name, value): (String, toml::Value)| Some((name, value.as_float()?));
    table.into_iter().filter_map(number).collect()
}

impl Coefficients {
    /// Each figure after its name.
    pub fn figures(self) -> Vec<(String, f64)> {
        numbers(table(self))
    }
}

impl Hardware {
    /// The built-in description: an H100 for a GPU, and eight cores for a CPU.
    pub fn built_in(machine: Machine) -> Self {
        *Descriptions::default().of(machine)
    }

    /// Each figure after its name.
    pub fn figures(self) -> Vec<(String, f64)> {
        numbers(table(self))
    }

    /// The same, with other values for some figures.
    pub fn with<'n>(self, figures: impl IntoIterator<Item = (&'n str, f64)>) -> Result<Self> {
        let (mut all, datasheet) = (table(self), table(self.datasheet));
        for (name, value) in figures {
            let Some(figure) = all.get_mut(name) else {
                let error = Diagnostic::new(format!("a target has no figure `{name}`"));
                return Err(error.note(format!("it has {}", all.keys().join(", "))));
            };
            let may_be_zero = !datasheet.contains_key(name) && !RATES.contains(&name);
            if !(value.is_finite() && (value > 0.0 || may_be_zero && value == 0.0)) {
                let least = if may_be_zero { "from" } else { "above" };
                let message = format!("`{name}` needs a number {least} 0");
                return Err(Diagnostic::new(message));
            }
            *figure = value.into();
        }
        Ok(all.try_into().expect("every figure is there"))
    }

    /// The bytes that all cores take from the shared cache in a second.
    pub fn l2_rate(&self) -> f64 {
        self.fitted.l2_bytes_per_cycle * self.datasheet.cores * self.datasheet.clock_hertz
    }

    /// The bytes that a plain copy reads and writes in a second.
    pub fn copy_rate(&self) -> f64 {
        self.datasheet.memory_bytes_per_second * self.fitted.memory_efficiency
    }
}
