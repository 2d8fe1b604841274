//! The peak rate of a device's arithmetic, which sets the arithmetic floor.

use std::sync::Arc;

use halocline_core::{diagnostic::Result, element::Scalar, geometry::Bounds};
use halocline_runtime::Device;

use crate::{Program, ReadOptions, Source, driver::request::Settings};

/// Independent chains, short enough for a CPU to overlap several. Each stays between -1 and 1.
const CHAINS: &str = "
    stencil peak(in x, out r) {
        sum = x
        for m in 1..=64 {
            const c = m / 100
            y = x - c
            for n in 0..3 { y = y * y - c }
            sum += y
        }
        r = sum
    }";
const OPERATIONS: f64 = 64.0 * (1.0 + 3.0 * 2.0 + 1.0);

/// The additions and multiplications of this type that the device makes in a second. In fast mode
/// a fused multiply-add counts as two.
pub(super) fn operations_per_second(
    device: &Arc<Device>,
    dtype: Scalar,
    fast_math: bool,
) -> Result<f64> {
    let domain = if device.is_host() {
        [256, 16, 4]
    } else {
        [512, 512, 32]
    };
    let options = ReadOptions {
        domain: Some(domain),
        precision: Some(dtype),
        ..ReadOptions::default()
    };
    let settings = Settings {
        fast_math,
        ..Settings::default()
    };
    let program = Program::read(&Source::new("peak.stencil", CHAINS), &options)?;
    let executable = program.compile_for(Some(device.clone()), &settings)?;
    let seconds = executable.times(&mut program.case()?)?.median;
    Ok(OPERATIONS * Bounds::new([0; 3], domain).volume() as f64 / seconds)
}
