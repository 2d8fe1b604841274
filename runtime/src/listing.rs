//! The devices of this machine, before any is opened.

use std::sync::Arc;

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    target::Features,
};

use crate::{
    backend::Device,
    cpu::{Cpu, Linker},
    cuda::Cuda,
    vulkan::{Physical, Vulkan},
};

/// A device that can be asked for.
pub struct Listed {
    /// Its place among those of its target.
    pub number: usize,
    /// Its model.
    pub name: String,
    /// Why it cannot be used, if so.
    pub obstacle: Option<Diagnostic>,
    api: Api,
}

enum Api {
    Cpu,
    Cuda,
    Vulkan(Box<Physical>),
}

impl Listed {
    /// The host.
    pub fn cpu() -> Self {
        Self {
            number: 0,
            name: Cpu::describe(),
            obstacle: None,
            api: Api::Cpu,
        }
    }

    /// The cards that the CUDA driver shows.
    pub fn cuda() -> Result<Vec<Self>> {
        let cards = Cuda::cards()?.into_iter().enumerate();
        let list = |(number, (name, arch)): (usize, (String, Result<_>))| Self {
            number,
            name,
            obstacle: arch.err(),
            api: Api::Cuda,
        };
        Ok(cards.map(list).collect())
    }

    /// The devices that the Vulkan loader shows: those with memory of their own first, software last.
    pub fn vulkan() -> Result<Vec<Self>> {
        let mut all = Physical::all()?;
        all.sort_by_key(|device| (device.is_software(), !device.is_discrete()));
        let list = |(number, device): (usize, Physical)| Self {
            number,
            name: device.name.clone(),
            obstacle: device.offer().err(),
            api: Api::Vulkan(Box::new(device)),
        };
        Ok(all.into_iter().enumerate().map(list).collect())
    }

    /// Whether it only imitates a GPU.
    pub fn is_software(&self) -> bool {
        matches!(&self.api, Api::Vulkan(device) if device.is_software())
    }

    /// Why it cannot run a program that needs these optional types, if it cannot.
    pub fn lack_of(&self, needed: Features) -> Option<Diagnostic> {
        let Api::Vulkan(device) = &self.api else {
            return None;
        };
        let missing = needed - device.offer().ok()?.profile.features;
        let name = missing.iter_names().next()?.0.to_lowercase();
        Some(Diagnostic::new(format!(
            "{} lacks {name}, which the program needs",
            self.name
        )))
    }

    /// Of a Vulkan device: the bytes of its largest buffer.
    pub fn buffer_bytes(&self) -> Option<u64> {
        let Api::Vulkan(device) = &self.api else {
            return None;
        };
        device.offer().ok().map(|offer| offer.buffer_bytes)
    }

    /// Opens it. A CPU loads code with `linker`, and `probe` completes the profile of a Vulkan device.
    pub fn open(
        &self,
        linker: Linker,
        probe: fn(&mut Vulkan) -> Result<()>,
    ) -> Result<Arc<Device>> {
        Ok(match &self.api {
            Api::Cpu => Arc::new(Cpu::new(linker)),
            Api::Cuda => Arc::new(Cuda::open(self.number)?),
            Api::Vulkan(physical) => {
                let mut vulkan = Vulkan::open((**physical).clone())?;
                probe(&mut vulkan)?;
                Arc::new(vulkan)
            }
        })
    }
}
