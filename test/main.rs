//! Every test that goes through the `halocline` program. Run it from the root of the repository.
//! `docs/internals/testing.md` lists the environment variables that steer it.

mod accuracy;
mod arithmetic;
mod bad_input;
mod cache;
mod case_folder;
mod command_line;
mod corpus;
mod cuda;
mod docs;
mod explain;
mod filecheck;
mod fuzz;
mod language;
mod library;
mod meaning;
mod memory;
mod netcdf;
mod oec_passes;
mod pipelines;
mod planner;
mod plot;
mod recordings;
mod released;
mod routines;
mod safety;
mod schedules;
mod simplify;
mod simulation;
mod speed;
mod support;
mod vulkan;
