//! The flags that say what becomes of a run's results.

use std::path::PathBuf;

use clap::Args;
use indexmap::IndexMap;

use super::binding::pair;
use crate::io::record::Request;

#[derive(Args)]
pub struct Recording {
    /// A folder, or an .npz file, to get NAME.npy for each field that the program stores to; or a NetCDF file (.nc, .nc4), from which a run can go on
    #[arg(long, value_name = "PATH")]
    outputs: Option<PathBuf>,
    /// Replace a series of steps that is at `--outputs`
    #[arg(long, requires = "outputs")]
    overwrite: bool,
    /// The dimensions of a new field in a NetCDF output, as in flux=lev,lat,lon_u
    #[arg(long, value_name = "FIELD=NAMES", requires = "outputs", value_parser = pair::<String>)]
    dims: Vec<(String, String)>,
    /// A PNG file to get a picture of one level of a field at the end
    #[arg(long, value_name = "PATH")]
    plot: Option<PathBuf>,
    /// The field to plot [default: the first that the program stores to]
    #[arg(long, value_name = "NAME", requires = "plot")]
    plot_field: Option<String>,
    /// The level to plot [default: 0]
    #[arg(
        long,
        value_name = "K",
        requires = "plot",
        allow_negative_numbers = true
    )]
    level: Option<i64>,
}

impl Recording {
    /// For each field that `--dims` names, its dimensions.
    pub fn dimensions(&self) -> IndexMap<String, Vec<String>> {
        let list = |names: &str| {
            names
                .split(',')
                .map(|name| name.trim().to_owned())
                .collect()
        };
        self.dims
            .iter()
            .map(|(field, names)| (field.clone(), list(names)))
            .collect()
    }

    pub fn request(&self) -> Request<'_> {
        Request {
            outputs: self.outputs.as_deref(),
            overwrite: self.overwrite,
            plot: self.plot.as_deref(),
            plot_field: self.plot_field.as_deref(),
            level: self.level,
        }
    }
}
