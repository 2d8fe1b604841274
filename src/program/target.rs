//! Where a program runs, and the choice of a device for it.

use std::{fmt, rc::Rc};

use halocline_dialects::diagnostic::{Diagnostic, Result};
use itertools::Itertools;

use super::probe;
use crate::runtime::{Device, Listed};

/// Where a program runs.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Target {
    /// An NVIDIA GPU if there is one, else a GPU through Vulkan, else the CPU
    Auto,
    /// The first NVIDIA GPU
    Cuda,
    /// All cores of the host
    Cpu,
    /// The interpreter, which is the reference for the others
    Interp,
    /// A GPU of any maker, or else a software device
    Vulkan,
}

impl Target {
    /// Those that have devices, in the order in which `auto` tries them.
    pub(crate) const COMPILED: [Self; 3] = [Self::Cuda, Self::Vulkan, Self::Cpu];

    /// Whether its devices are GPUs, or imitate them.
    pub(crate) fn is_gpu(self) -> bool {
        matches!(self, Self::Cuda | Self::Vulkan)
    }

    /// Its device; the interpreter needs none.
    pub(crate) fn open(self) -> Result<Option<Rc<Device>>> {
        self.open_device(None)
    }

    /// The same, or else the one that has this number, or this text in its name.
    pub(crate) fn open_device(self, wanted: Option<&str>) -> Result<Option<Rc<Device>>> {
        let device = match (self, wanted) {
            (Self::Interp, None) => return Ok(None),
            (Self::Auto, _) => {
                let is_named = wanted.is_some_and(|wanted| wanted.parse::<usize>().is_err());
                let found = Self::COMPILED.into_iter().find_map(|target| {
                    let device = target.find(wanted).ok();
                    open(&device.filter(|device| is_named || !device.is_software())?).ok()
                });
                found.ok_or_else(|| self.lacks(wanted))?
            }
            _ => open(&self.find(wanted)?)?,
        };
        Ok(Some(Rc::new(device)))
    }

    /// The number of the GPU whose turn it is, when so many processes have each taken one.
    pub(crate) fn device_after(self, others: usize) -> Option<usize> {
        let targets = Self::COMPILED.into_iter().filter(|each| each.is_gpu());
        targets
            .filter(|&each| self == each || self == Self::Auto)
            .find_map(|target| {
                let mut devices = target.devices().ok()?;
                devices.retain(|device| device.obstacle.is_none() && !device.is_software());
                Some(devices[others.checked_rem(devices.len())?].number)
            })
    }

    /// Its devices, the one that it takes by default first.
    pub(crate) fn devices(self) -> Result<Vec<Listed>> {
        match self {
            Self::Cuda => Listed::cuda(),
            Self::Vulkan => Listed::vulkan(),
            Self::Cpu => Ok(vec![Listed::cpu()]),
            Self::Auto | Self::Interp => Ok(Vec::new()),
        }
    }

    fn find(self, wanted: Option<&str>) -> Result<Listed> {
        let fits = |device: &Listed| {
            wanted.is_none_or(|wanted| match wanted.parse::<usize>() {
                Ok(number) => device.number == number,
                Err(_) => device.name.to_lowercase().contains(&wanted.to_lowercase()),
            })
        };
        let way_out = |error: Diagnostic| error.note("`--target cpu` needs no GPU");
        let fitting = self.devices().map_err(way_out)?.into_iter().filter(fits);
        let device = fitting.find_or_first(|device| device.obstacle.is_none());
        let device = device.ok_or_else(|| self.lacks(wanted))?;
        device.obstacle.clone().map(way_out).map_or(Ok(device), Err)
    }

    fn lacks(self, wanted: Option<&str>) -> Diagnostic {
        let name = wanted
            .map(|wanted| format!(" `{wanted}`"))
            .unwrap_or_default();
        Diagnostic::new(format!("the target `{self}` has no device{name}"))
            .note("`halocline devices` lists those that there are")
    }
}

/// Opens a device, and finds out what it does not tell.
pub(crate) fn open(listed: &Listed) -> Result<Device> {
    let mut device = listed.open()?;
    if let Device::Vulkan(vulkan) = &mut device {
        probe::examine(vulkan)?;
    }
    Ok(device)
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = clap::ValueEnum::to_possible_value(self).ok_or(fmt::Error)?;
        f.write_str(value.get_name())
    }
}
