//! Verifies each schedule attribute against its declaration, whichever operation carries it.

use melior::{StringRef, ir::OperationRef};

use super::{KEYS, WRITTEN_BY_PASSES};
use crate::{
    ir::{Op, ops::scf},
    stencil::Stage,
};

/// The hook that MLIR calls for every discardable attribute whose name begins with `stencil.`.
#[unsafe(no_mangle)]
extern "C" fn haloclineVerifySchedule(
    op: mlir_sys::MlirOperation,
    name: mlir_sys::MlirStringRef,
) -> bool {
    // SAFETY: MLIR passes a live operation and a live name, and both handles end with this call.
    let (op, name) = unsafe { (Op(OperationRef::from_raw(op)), StringRef::from_raw(name)) };
    let verdict = verify(op, name.as_str().unwrap_or_default());
    verdict.map_err(|message| op.emit_error(&message)).is_ok()
}

fn verify(op: Op, name: &str) -> Result<(), String> {
    let mut declared = KEYS.iter().chain(WRITTEN_BY_PASSES);
    let Some(key) = declared.find(|key| key.attribute == name) else {
        return Ok(());
    };
    // On an operation inside a kernel, a key may be a unit attribute that only tags it.
    let may_mark = Stage::of(op).is_none() && !op.is(scf::PARALLEL);
    match op.attribute(name) {
        Some(value) if !may_mark || value != op.context().unit() => key.values.check(name, value),
        _ => Ok(()),
    }
}
