//! Compiles the C runtime in `c/`, which `compile --emit library` puts into every static library.

use std::{
    env, fs,
    hash::{DefaultHasher, Hasher},
    path::{Path, PathBuf},
};

const RUNTIME: &str = "c";

fn main() {
    println!("cargo::rerun-if-changed={RUNTIME}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let entries = fs::read_dir(RUNTIME).expect("the runtime has a folder");
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    files.sort();

    // The runtime's symbol names include a hash of its source, so that libraries from different
    // releases can be linked into one program.
    let mut hasher = DefaultHasher::new();
    for file in &files {
        hasher.write(&fs::read(file).expect("the runtime can be read"));
    }
    let version = format!("{:08x}", hasher.finish() as u32);
    println!("cargo::rustc-env=HALOCLINE_RUNTIME_VERSION={version}");

    for file in files
        .iter()
        .filter(|file| file.extension() == Some("c".as_ref()))
    {
        let object = out.join(file.with_extension("o").file_name().expect("it is a file"));
        fs::rename(compile(file, &version), object).expect("OUT_DIR can be written");
    }
}

fn compile(file: &Path, version: &str) -> PathBuf {
    cc::Build::new()
        .std("c11")
        .define("_GNU_SOURCE", None)
        .define("VERSION", format!("\"{version}\"").as_str())
        .opt_level(2)
        .debug(false)
        .pic(true)
        .inherit_rustflags(false)
        .flag("-fno-lto")
        .file(file)
        .compile_intermediates()
        .remove(0)
}
