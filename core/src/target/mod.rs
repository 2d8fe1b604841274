//! A target as data: the kind of machine, its limits, its architecture and its rates.

mod arch;
mod device;
mod hardware;

use std::str::FromStr;

pub use self::{
    arch::GpuArch,
    device::{Features, Limits, Profile},
    hardware::{Coefficients, Datasheet, Descriptions, Hardware},
};

/// The kind of machine that kernels are made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// All cores of the host.
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
    /// A Vulkan device.
    Vulkan(Profile),
}

impl Machine {
    /// The machine's name, as written in the `target` option of a pass.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Vulkan(_) => "vulkan",
        }
    }

    /// Whether the machine is a GPU: CUDA or Vulkan.
    pub fn is_gpu(self) -> bool {
        self != Self::Cpu
    }
}

impl FromStr for Machine {
    type Err = ();
    fn from_str(name: &str) -> std::result::Result<Self, ()> {
        [Self::Cpu, Self::Cuda, Self::Vulkan(Profile::PORTABLE)]
            .into_iter()
            .find(|machine| machine.name() == name)
            .ok_or(())
    }
}
