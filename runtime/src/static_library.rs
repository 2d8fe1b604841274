//! The executor in C that every static library carries, as `build.rs` has compiled it from `c/`.

/// A hash of its source. Its symbols carry it, so that libraries of different releases link together.
pub const VERSION: &str = env!("HALOCLINE_RUNTIME_VERSION");

/// The name and the contents of an object file.
pub type Object = (&'static str, &'static [u8]);

macro_rules! object {
    ($name:literal) => {
        (
            concat!("halocline.", $name, ".o"),
            include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".o")),
        )
    };
}

/// The object files of a library for the CPU.
pub const FOR_CPU: &[Object] = &[
    object!("call"),
    object!("walk"),
    object!("cpu"),
    object!("helpers"),
    object!("stack"),
];

/// The object files of a library for CUDA.
pub const FOR_CUDA: &[Object] = &[object!("call"), object!("walk"), object!("cuda")];
