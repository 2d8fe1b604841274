//! A CPU's parallel loops become vector code, and then functions that threads share out.

pub(crate) mod outline;
pub(crate) mod vector;
