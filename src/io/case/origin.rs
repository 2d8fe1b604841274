//! Where a program and its inputs come from, as far as its outputs depend on that.

use std::path::PathBuf;

use halocline_core::{diagnostic::Result, element::Scalar, signature::Footprint};

use super::binding::Binding;
use crate::io::netcdf;

/// How a program was read.
#[derive(Clone, Default)]
pub struct Origin {
    pub inputs: Option<PathBuf>,
    pub binding: Binding,
    pub precision: Option<Scalar>,
    pub fast_math: bool,
    /// A hash of the source, without its comments and spaces.
    pub digest: String,
    /// If the run is a restart, the steps that had been made when its inputs were written.
    pub restart: Option<u64>,
    /// Whether points that nothing computes hold missing values, and not zeros.
    pub marks_missing: bool,
    /// One for each parameter.
    pub footprints: Vec<Footprint>,
}

impl Origin {
    /// The steps that were made before this run.
    pub fn first_step(&self) -> u64 {
        self.restart.unwrap_or(0)
    }

    /// The inputs, if they are a NetCDF file.
    pub fn netcdf(&self) -> Result<Option<netcdf::Reader>> {
        let path = self
            .inputs
            .as_deref()
            .filter(|path| netcdf::recognises(path));
        path.map(|path| netcdf::Reader::open(path, &self.binding))
            .transpose()
    }
}
