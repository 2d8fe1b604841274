//! The architectures that code is written for.

use std::{fmt, str::FromStr};

use inkwell::targets::TargetMachine;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// Those that LLVM 22 knows from Volta on, rising.
const KNOWN: [u32; 15] = [
    70, 72, 75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 110, 120, 121,
];

/// An NVIDIA architecture, written as `sm_80`, which is the default. Its PTX runs on later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GpuArch(u32);

impl GpuArch {
    /// The NN of `sm_NN`.
    pub(crate) fn number(self) -> u32 {
        self.0
    }

    /// The newest whose code runs on a card of this compute capability, unless the card is too old.
    pub(crate) fn of_card(major: u32, minor: u32) -> Option<Self> {
        let runs = |known: &u32| (known / 10, known % 10) <= (major, minor);
        KNOWN.into_iter().rfind(runs).map(Self)
    }
}

impl Default for GpuArch {
    fn default() -> Self {
        Self(80)
    }
}

impl FromStr for GpuArch {
    type Err = String;
    fn from_str(name: &str) -> Result<Self, String> {
        let known = KNOWN.map(Self);
        let found = known.into_iter().find(|arch| arch.to_string() == name);
        found.ok_or_else(|| format!("the architectures are {}", known.iter().join(", ")))
    }
}

impl fmt::Display for GpuArch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.0)
    }
}

/// The instructions that a library for the CPU may use: a level of x86-64, or all of ARMv8.
#[derive(Clone, Copy)]
pub(crate) struct CpuArch(u32);

impl CpuArch {
    /// What every processor of the host's family runs.
    pub const OLDEST: Self = Self(1);

    /// LLVM's name for each level, with the features that it adds.
    const LEVELS: &[(&str, &str)] = match cfg!(target_arch = "x86_64") {
        true => &[
            ("x86-64", "sse2"),
            ("x86-64-v2", "sse3 ssse3 sse4.1 sse4.2 popcnt cx16"),
            ("x86-64-v3", "avx avx2 bmi bmi2 f16c fma lzcnt movbe"),
            ("x86-64-v4", "avx512f avx512bw avx512cd avx512dq avx512vl"),
        ],
        false => &[("generic", "neon")],
    };

    /// The latest that the host runs.
    pub fn at_hand() -> Self {
        let host = TargetMachine::get_host_cpu_features().to_string();
        let has = |feature| {
            host.split(',')
                .any(|own| own.strip_prefix('+') == Some(feature))
        };
        let later = Self::LEVELS[1..].iter();
        let runs = later.take_while(|(_, features)| features.split(' ').all(has));
        Self(1 + runs.count() as u32)
    }

    /// The size of its vector registers.
    pub fn vector_bytes(self) -> u32 {
        match self.0 {
            4 => 64,
            3 => 32,
            _ => 16,
        }
    }

    /// The N of `x86-64-vN`.
    pub fn level(self) -> u32 {
        self.0
    }
}

impl FromStr for CpuArch {
    type Err = String;
    fn from_str(name: &str) -> Result<Self, String> {
        let mut known = Self::LEVELS.iter().map(|(name, _)| *name);
        let found = known
            .clone()
            .position(|own| own == name.trim_end_matches("-v1"));
        let found = found.map(|position| Self(position as u32 + 1));
        found.ok_or_else(|| format!("the architectures are {}", known.join(", ")))
    }
}

impl fmt::Display for CpuArch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::LEVELS[self.0 as usize - 1].0)
    }
}

/// What code may use, on whichever machine it is for.
#[derive(Clone, Copy)]
pub(crate) struct Architectures {
    pub gpu: GpuArch,
    /// Without one, all that the host has.
    pub cpu: Option<CpuArch>,
}

impl From<GpuArch> for Architectures {
    fn from(gpu: GpuArch) -> Self {
        Self { gpu, cpu: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_takes_the_newest_architecture_that_it_can_run() {
        assert_eq!(GpuArch::of_card(9, 0), "sm_90".parse().ok());
        assert_eq!(GpuArch::of_card(9, 5), "sm_90".parse().ok());
        assert_eq!(GpuArch::of_card(15, 0), "sm_121".parse().ok());
        assert_eq!(GpuArch::of_card(6, 1), None);
    }
}
