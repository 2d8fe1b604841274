//! The CPU and GPU architectures that code is generated for.

use std::{fmt, str::FromStr, sync::LazyLock};

use halocline_core::target::GpuArch;
use inkwell::targets::TargetMachine;
use itertools::Itertools;
use serde::Serialize;

/// A CPU instruction set: an x86-64 microarchitecture level, or baseline ARMv8.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct CpuArch {
    /// LLVM's name for the processor, such as `x86-64-v3`.
    name: &'static str,
    pub triple: &'static str,
    /// The N of `x86-64-vN`.
    pub level: u32,
    /// The width of the vector registers, in bytes.
    pub vector_bytes: u32,
    /// The LLVM features that this level adds to the previous one, separated by spaces.
    features: &'static str,
}

impl CpuArch {
    const X86: [Self; 4] = [
        Self::x86("x86-64", 1, 16, "sse2"),
        Self::x86("x86-64-v2", 2, 16, "sse3 ssse3 sse4.1 sse4.2 popcnt cx16"),
        Self::x86("x86-64-v3", 3, 32, "avx avx2 bmi bmi2 f16c fma lzcnt movbe"),
        Self::x86(
            "x86-64-v4",
            4,
            64,
            "avx512f avx512bw avx512cd avx512dq avx512vl",
        ),
    ];

    /// The baseline that every 64-bit Arm processor supports.
    pub const ARMV8: Self = Self {
        name: "generic",
        triple: "aarch64-unknown-linux-gnu",
        level: 1,
        vector_bytes: 16,
        features: "neon",
    };

    /// The levels of the host's processor family, oldest first.
    const LEVELS: &[Self] = match cfg!(target_arch = "x86_64") {
        true => &Self::X86,
        false => &[Self::ARMV8],
    };

    /// The baseline level, which every processor of the host's family supports.
    pub const OLDEST: Self = Self::LEVELS[0];

    const fn x86(
        name: &'static str,
        level: u32,
        vector_bytes: u32,
        features: &'static str,
    ) -> Self {
        Self {
            name,
            triple: "x86_64-unknown-linux-gnu",
            level,
            vector_bytes,
            features,
        }
    }

    /// The levels that the host's processor supports, oldest first.
    pub fn runnable() -> &'static [Self] {
        static COUNT: LazyLock<usize> = LazyLock::new(|| {
            let host = TargetMachine::get_host_cpu_features().to_string();
            let has = |feature| {
                host.split(',')
                    .any(|own| own.strip_prefix('+') == Some(feature))
            };
            let later = CpuArch::LEVELS[1..].iter();
            1 + later
                .take_while(|each| each.features.split(' ').all(has))
                .count()
        });
        &Self::LEVELS[..*COUNT]
    }

    /// The newest level that the host's processor supports.
    pub fn of_host() -> Self {
        *Self::runnable().last().expect("it runs the oldest")
    }
}

impl FromStr for CpuArch {
    type Err = String;
    fn from_str(name: &str) -> Result<Self, String> {
        let mut known = Self::LEVELS.iter().copied();
        let found = known
            .clone()
            .find(|own| own.name == name.trim_end_matches("-v1"));
        found.ok_or_else(|| format!("the architectures are {}", known.join(", ")))
    }
}

impl fmt::Display for CpuArch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// The GPU and CPU architectures to generate code for. The target machine decides which applies.
#[derive(Clone, Copy)]
pub(crate) struct Architectures {
    pub gpu: GpuArch,
    /// The CPU level, or `None` to use every feature of the host's processor.
    pub cpu: Option<CpuArch>,
}

impl From<GpuArch> for Architectures {
    fn from(gpu: GpuArch) -> Self {
        Self { gpu, cpu: None }
    }
}
