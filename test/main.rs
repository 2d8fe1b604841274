//! Every test that goes through the `halocline` program. Run it from the root of the repository.

mod filecheck;
mod support;
