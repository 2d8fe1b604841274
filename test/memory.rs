//! Running out of memory gives an error message and never an abort, wherever it happens.

use std::process::Command;

use crate::support::{binary, finish};

#[test]
fn no_limit_on_memory_ends_in_an_abort() {
    let text = "stencil s(inout u) { a = u[i+1] - u; b = a - a[i-1]; u += a + b[j+1] }";
    let mut refusals = 0;
    for mebibytes in (600..1400).step_by(100) {
        let script = format!(
            "ulimit -v {}; exec $0 run - --target cpu --domain 256x256x80 --check",
            mebibytes << 10
        );
        let finished = finish(Command::new("sh").args(["-c", &script]).arg(binary()), text);
        if finished.status != Some(0) {
            finished.refusal(1, &["memory"]);
            refusals += 1;
        }
    }
    assert!(refusals > 0);
}
