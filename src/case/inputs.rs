//! Reads the arguments of a run, whatever files they are in.

use std::path::Path;

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Axes, Bounds, Point},
};
use halocline_passes::analysis::{Parameter, Signature};
use itertools::Itertools;

use super::{
    folder::Folder,
    window::{self, Window},
};
use crate::{array::Array, netcdf};

pub enum Inputs<'p> {
    Folder(Folder<'p>),
    Netcdf(Box<netcdf::Reader>),
}

/// What a file tells of the points that an array covers.
#[derive(Default)]
pub struct Extent {
    pub shape: Vec<usize>,
    /// The file's names for its dimensions along i, j and k, which other arrays may share.
    pub dimensions: [Option<String>; 3],
    /// Where it lay in the run that wrote it.
    pub bounds: Option<Bounds>,
}

impl<'p> Inputs<'p> {
    pub fn open(path: &'p Path) -> Result<Self> {
        match netcdf::recognises(path) {
            true => netcdf::Reader::open(path).map(Box::new).map(Self::Netcdf),
            false => Folder::open(path).map(Self::Folder),
        }
    }

    /// The extent of a field's array, if there is one, for a run on `domain`.
    pub fn extent(
        &mut self,
        name: &str,
        axes: Axes,
        data_rank: usize,
        domain: Option<Point>,
    ) -> Result<Option<Extent>> {
        match self {
            Self::Folder(folder) => Ok(folder.shape(name)?.map(|shape| Extent {
                shape,
                ..Extent::default()
            })),
            Self::Netcdf(reader) => reader.extent(name, axes, data_rank, domain),
        }
    }

    /// One window of each parameter. A field that is not read, or is among `outputs`, may be
    /// missing, and is then zeros.
    pub fn read(
        mut self,
        signature: &Signature,
        windows: &[Window],
        outputs: &[String],
        may_round: bool,
    ) -> Result<Vec<Array>> {
        let read = |(parameter, window): (&Parameter, &Window)| {
            let Some(field) = &parameter.field else {
                return match &mut self {
                    Self::Folder(folder) => folder.scalar(parameter),
                    Self::Netcdf(reader) => reader.scalar(parameter),
                };
            };
            let found = match &mut self {
                Self::Folder(folder) => folder.field(parameter, window, may_round)?,
                Self::Netcdf(reader) => reader.field(parameter, window, may_round)?,
            };
            let name = &parameter.name;
            match (found, &self) {
                (Some(array), _) => Ok(array),
                _ if !field.read || outputs.contains(name) => {
                    Array::zeros(parameter.element, &window::sizes(window))
                }
                (None, Self::Folder(folder)) => Err(folder.missing(name)),
                (None, Self::Netcdf(reader)) => Err(reader.missing(name)),
            }
        };
        signature
            .parameters
            .iter()
            .zip_eq(windows)
            .map(read)
            .collect()
    }
}
