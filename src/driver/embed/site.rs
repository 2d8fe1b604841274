//! The device of one call.

use std::{
    io::{self, Write},
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
};

use halocline_core::{
    diagnostic::Result,
    os::stack::on_deep_stack,
    target::{Machine, Profile},
};
use halocline_runtime::{
    Device,
    cuda::{CallerStream, Cuda},
};

use crate::driver::device::{self, Target};

static HOST: LazyLock<Arc<Device>> = LazyLock::new(device::cpu);

static VULKAN: LazyLock<Result<Arc<Device>>> = LazyLock::new(|| {
    let device = on_deep_stack(|| Ok(Target::Vulkan.open()?.expect("the target has devices")))?;
    for caveat in device.caveats() {
        let _ = writeln!(
            io::stderr(),
            "warning: {} may give other bits: {caveat}",
            device.name()
        );
    }
    Ok(device)
});

/// A Vulkan device has one queue and one table of arguments, so calls take turns.
static VULKAN_TURN: Mutex<()> = Mutex::new(());

/// Where the arrays of a call are, and where it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// On the host. The call returns when it is done.
    Cpu,
    /// On the host too, but the first Vulkan device computes, on copies. The call returns when it is done.
    Vulkan,
    /// In the thread's current CUDA context or, if there is none or it is not of `device`, in the
    /// primary context of that card. The call returns when its work is in the stream.
    Cuda {
        /// The number of the card; without one, any will do.
        device: Option<i32>,
        /// A `CUstream`.
        stream: usize,
    },
}

/// A [`Place`] that this thread has entered.
pub(crate) enum Site {
    Cpu,
    Cuda(CallerStream),
    Vulkan {
        device: Arc<Device>,
        _turn: MutexGuard<'static, ()>,
    },
}

impl Place {
    /// The kind of machine. That of a Vulkan device is known only once it is open.
    pub fn machine(self) -> Machine {
        match self {
            Self::Cpu => Machine::Cpu,
            Self::Cuda { .. } => Machine::Cuda,
            Self::Vulkan => Machine::Vulkan(Profile::PORTABLE),
        }
    }

    pub(super) fn enter(self) -> Result<Site> {
        Ok(match self {
            Self::Cpu => Site::Cpu,
            Self::Cuda { device, stream } => Site::Cuda(CallerStream::enter(device, stream)?),
            Self::Vulkan => {
                let _turn = VULKAN_TURN.lock().unwrap_or_else(PoisonError::into_inner);
                Site::Vulkan {
                    device: VULKAN.clone()?,
                    _turn,
                }
            }
        })
    }

    /// The same processor or card, for work of our own. Opening a card changes the thread's current
    /// context, so the thread must be ours too.
    pub(crate) fn open_own(self) -> Result<Arc<Device>> {
        match self {
            Self::Cpu => Ok(HOST.clone()),
            Self::Cuda { device, .. } => Ok(Arc::new(Cuda::open(device.unwrap_or(0) as usize)?)),
            Self::Vulkan => VULKAN.clone(),
        }
    }
}

impl Site {
    /// What runs the kernels.
    pub fn device(&self) -> &Device {
        match self {
            Self::Vulkan { device, .. } => &**device,
            _ => self.memory(),
        }
    }

    /// What holds the caller's arrays.
    pub fn memory(&self) -> &Device {
        match self {
            Self::Cuda(stream) => &**stream,
            _ => &**HOST,
        }
    }

    /// The place with its card named, and without its stream.
    pub fn place(&self) -> Place {
        match self {
            Self::Cpu => Place::Cpu,
            Self::Cuda(stream) => Place::Cuda {
                device: Some(stream.card()),
                stream: 0,
            },
            Self::Vulkan { .. } => Place::Vulkan,
        }
    }

    /// A number that differs between sites that cannot share loaded kernels.
    pub(super) fn number(&self) -> i64 {
        match self {
            Self::Cpu => -1,
            Self::Vulkan { .. } => -2,
            Self::Cuda(stream) => stream.context_number() as i64,
        }
    }
}
