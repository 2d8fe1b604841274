//! Reads and writes users' data: cases (a run's input and result arrays), NetCDF files and plots.
//! Output files are written atomically.

pub mod case;
pub mod netcdf;
pub mod output;
pub mod record;
