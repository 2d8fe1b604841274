//! Halocline's command line with one more pass, `halve-by-product`.

use std::process::ExitCode;

use halocline::{
    Diagnostic, Options, Pass, Registry,
    ir::{Module, Op, OrDecline, Outcome, Pattern, Rewriter, ops::arith, require},
};

const PASS: Pass = Pass::new("halve-by-product", "Turns x / 2 into x * 0.5", run);

fn run(module: &mut Module, _: &Options) -> Result<(), Diagnostic> {
    module.rewrite(&[Pattern::new(arith::DIVF, halve)])
}

/// Both forms round the same exact value, so every bit is kept.
fn halve<'a>(op: Op<'a>, rewriter: &Rewriter<'a>) -> Outcome {
    let divisor = op.operand(1).constant().and_then(|value| value.as_float());
    require(divisor == Some(2.0), "the divisor is not 2")?;
    let scalar = op.result(0).ty().as_scalar().or_decline("not a scalar")?;
    let builder = rewriter.before(op);
    let half = builder.float(0.5, scalar);
    let product = builder.compute(arith::MULF, &[op.operand(0), half]);
    rewriter.replace(op, &[product]);
    Ok(())
}

fn main() -> ExitCode {
    halocline::cli::main_with(Registry::default().with(PASS))
}
