//! The `halocline` program.

#[global_allocator]
static ALLOCATOR: halocline::cli::Allocator = halocline::cli::Allocator;

fn main() -> std::process::ExitCode {
    halocline::cli::main_with(halocline::Registry::default())
}
