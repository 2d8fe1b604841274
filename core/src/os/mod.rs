//! All that Halocline asks of the operating system about the machine and the process.

pub mod floats;
pub mod host;
pub mod library;
pub mod process;
pub mod stack;
