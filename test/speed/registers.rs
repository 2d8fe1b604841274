//! The `@registers` pin, which limits the registers per GPU thread.

use crate::support::halocline;

#[test]
fn a_cap_on_registers_reaches_the_kernel() {
    let program = "stencil s(in a, out r) { @registers(40) r = a[i+1] }";
    let ptx = halocline(&["compile", "-", "--emit=ptx", "--target=cuda"], program).success();
    assert!(ptx.contains(".maxnreg 40"), "{ptx}");
}

#[test]
fn a_cap_on_registers_is_lowered_to_what_its_block_leaves() {
    for (block, most) in [("128, 2, 1", 255), ("80, 4, 1", 168), ("256, 4, 1", 64)] {
        let program = format!("stencil s(in a, out r) {{ @block({block}) @registers(255) r = a }}");
        let flags = [
            "compile",
            "-",
            "--emit=ptx",
            "--target=cuda",
            "--domain=999x99x9",
        ];
        let ptx = halocline(&flags, &program).success();
        assert!(ptx.contains(&format!(".maxnreg {most}\n")), "{ptx}");
    }
}
