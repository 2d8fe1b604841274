//! The `halocline` program.

fn main() -> std::process::ExitCode {
    halocline::cli::main_with(halocline::Registry::default())
}
