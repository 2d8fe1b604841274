//! Generates the stencil dialect from its ODS file, and compiles it.

use std::{env, path::PathBuf, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=ods");
    println!("cargo::rerun-if-env-changed=MLIR_SYS_220_PREFIX");
    let llvm = llvm_prefix();
    let headers = llvm.join("include");
    let generated = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));

    for entity in ["dialect", "attrdef", "typedef", "op"] {
        for part in ["decls", "defs"] {
            let status = Command::new(llvm.join("bin/mlir-tblgen"))
                .args([&format!("--gen-{entity}-{part}"), "ods/Stencil.td", "-I"])
                .arg(&headers)
                .arg("-o")
                .arg(generated.join(format!("{entity}-{part}.inc")))
                .status()
                .expect("mlir-tblgen of LLVM 22 is missing; scripts/setup installs it");
            assert!(status.success(), "mlir-tblgen refused ods/Stencil.td");
        }
    }
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .flag("-fno-exceptions")
        .define("NDEBUG", None)
        .opt_level(1)
        .warnings(false)
        .includes([headers, generated])
        .file("ods/Stencil.cpp")
        .compile("halocline_stencil");
}

/// The LLVM that `mlir-sys` links: the one it is told of, or else the one on the path.
fn llvm_prefix() -> PathBuf {
    env::var_os("MLIR_SYS_220_PREFIX").map_or_else(
        || {
            let output = Command::new("llvm-config").arg("--prefix").output();
            let output = output.expect("set MLIR_SYS_220_PREFIX to the folder of LLVM 22");
            String::from_utf8_lossy(&output.stdout).trim().into()
        },
        PathBuf::from,
    )
}
