//! Turns the divisions and maths routines of cold code into calls, so that each has one copy.

use halocline_core::diagnostic::Result;
use halocline_dialects::{ir::Module, stencil::Routine};

use super::subroutines;
use crate::{
    lower::{
        kernel::calls::is_on_nvidia,
        loops::routines::{emit, is_cold},
    },
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "outline-gpu-cold-code",
    "Makes calls of the divisions and maths routines that are marked as cold",
    run,
);

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit(|root, rewriter| {
        let ops = root.descendants().into_iter();
        for op in ops.filter(|&op| is_cold(op) && is_on_nvidia(op)) {
            let at = rewriter.before(op);
            let result = match Routine::of(op) {
                Some(routine) => {
                    let name = format!(
                        "halocline_{}_{}",
                        routine.function().name(),
                        op.result(0).ty()
                    );
                    subroutines::call(rewriter, at, &name, &op.operands(), |within, arguments| {
                        emit(within, routine, arguments)
                    })
                }
                None => subroutines::divide(rewriter, at, &op.operands()),
            };
            rewriter.replace(op, &[result]);
        }
        Ok(())
    })
}
