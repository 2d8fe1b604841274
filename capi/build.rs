//! Sets the library's soname to `libhalocline.so.N`, where N is the ABI version in the C header.

use std::{env, fs, os::unix::fs::symlink, path::PathBuf};

const HEADER: &str = "include/halocline.h";

fn main() {
    println!("cargo::rerun-if-changed={HEADER}");
    let header = fs::read_to_string(HEADER).expect("the header can be read");
    let mut lines = header.lines();
    let version = lines.find_map(|line| line.strip_prefix("#define HALOCLINE_ABI_VERSION "));
    let version = version.expect("the header has a version");
    let soname = format!("libhalocline.so.{version}");
    println!("cargo::rustc-env=HALOCLINE_ABI_VERSION={version}");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{soname}");

    // Cargo writes only `libhalocline.so`. Add a symlink with the soname, so that programs can load
    // the library straight from the build folder.
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    if let Some(build) = out.ancestors().find(|folder| folder.ends_with("build")) {
        let link = build.with_file_name(soname);
        if !link.is_symlink()
            && let Err(why) = symlink("libhalocline.so", &link)
        {
            println!("cargo::warning=cannot make {}: {why}", link.display());
        }
    }
}
