//! Users' data files: cases, NetCDF, plots, and outputs that appear whole or not at all.

pub mod case;
pub mod netcdf;
pub mod output;
pub mod record;
