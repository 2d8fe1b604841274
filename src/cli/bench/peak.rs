//! Measures a device's peak arithmetic rate, from which `bench` derives the arithmetic floor: the
//! least time that a program's operations can take.

use std::sync::Arc;

use halocline_core::{diagnostic::Result, element::Scalar, geometry::Bounds};
use halocline_runtime::Device;

use crate::{Program, ReadOptions, Source, driver::request::Settings};

/// A compute-bound stencil of 64 independent multiply-add chains, each short enough for a CPU to
/// overlap several. Values in a chain stay between -1 and 1, so none overflows.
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

/// Measures how many additions and multiplications of type `dtype` the device executes per second.
/// Under `fast_math`, a fused multiply-add counts as two.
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
