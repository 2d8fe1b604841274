//! Names the library, so that a program does not record the path by which it was linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libhalocline.so");
}
