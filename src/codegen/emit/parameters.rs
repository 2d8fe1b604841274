//! Raises the PTX version for kernels with many parameters.
//!
//! LLVM declares the oldest PTX version that the architecture supports, which limits a kernel's
//! parameters to about 4 KiB. PTX 8.1, which needs a driver of CUDA 12.1 or later, allows 32,764
//! bytes.

use halocline_core::diagnostic::{Diagnostic, Result};

/// The maximum number of 8-byte kernel parameters before PTX 8.1. [`WIDE_LIMIT`] applies from then
/// on.
const NARROW_LIMIT: u32 = 4096 / 8;
const WIDE_LIMIT: u32 = 32_764 / 8;

const WIDE_VERSION: (u32, u32) = (8, 1);

/// Raises the version of `ptx` if a kernel with `count` parameters needs that.
pub fn raise_ptx_version(ptx: String, count: u32) -> Result<String> {
    if count > WIDE_LIMIT {
        let message = format!("a kernel has {count} arguments, but CUDA allows {WIDE_LIMIT}");
        return Err(Diagnostic::new(message)
            .note("split the stencil, or pin its stages to kernels of their own"));
    }
    let version = |line: &str| {
        let (major, minor) = line.strip_prefix(".version ")?.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    };
    let is_narrow = |line: &&str| version(line).is_some_and(|own| own < WIDE_VERSION);
    let outdated = (count > NARROW_LIMIT).then(|| ptx.lines().find(is_narrow));
    let (major, minor) = WIDE_VERSION;
    Ok(match outdated.flatten() {
        Some(line) => ptx.replacen(line, &format!(".version {major}.{minor}"), 1),
        None => ptx,
    })
}
