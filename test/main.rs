//! Every test that goes through the `halocline` program. Run it from the root of the repository.
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `HALOCLINE_BINARY` | The program to test, in place of the one that cargo built |
//! | `HALOCLINE_TARGETS` | Only these of `interp,cpu,cuda` |
//! | `HALOCLINE_REQUIRE_GPU=1` | Fail, and do not skip, where there is no GPU |
//! | `HALOCLINE_IR` | Only the files of `test/ir` whose paths hold this text |
//! | `HALOCLINE_CORPUS`, `HALOCLINE_PYTHON` | What `corpus.rs` needs |

mod arithmetic;
mod case_folder;
mod command_line;
mod corpus;
mod docs;
mod filecheck;
mod fuzz;
mod language;
mod meaning;
mod oec_passes;
mod pipelines;
mod support;
