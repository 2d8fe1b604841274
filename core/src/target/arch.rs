//! NVIDIA GPU architectures, such as `sm_80`.

use std::{fmt, str::FromStr};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// The architecture numbers that LLVM 22 supports, from Volta on, in ascending order.
const KNOWN: [u32; 15] = [
    70, 72, 75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 110, 120, 121,
];

/// An NVIDIA architecture, written as `sm_80`, which is the default. Its PTX runs on later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GpuArch(u32);

impl GpuArch {
    /// The NN of `sm_NN`.
    pub fn number(self) -> u32 {
        self.0
    }

    /// The newest known architecture whose code runs on a GPU of compute capability `major.minor`,
    /// or `None` if the GPU is too old.
    pub fn of_card(major: u32, minor: u32) -> Option<Self> {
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
