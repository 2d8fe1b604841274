//! Reads the arguments of a run, whatever files they are in.

use std::path::Path;

use halocline_core::{
    array::Array,
    diagnostic::Result,
    geometry::{Axes, Bounds, Point},
    signature::Parameter,
};

use super::{binding::Binding, folder::Folder, staggering::GridDimension, window::Window};
use crate::io::netcdf;

pub enum Inputs<'p> {
    Folder(Folder<'p>),
    Netcdf(Box<netcdf::Reader>),
}

/// What a file and its user tell of the points that an array covers.
#[derive(Default)]
pub struct Extent {
    pub shape: Vec<usize>,
    /// The file's dimensions along i, j and k, which other arrays may share.
    pub dimensions: [Option<GridDimension>; 3],
    /// Along each axis, the index that is stated for the domain's first point.
    pub origins: [Option<i64>; 3],
    /// Where it lay in the run that wrote it.
    pub bounds: Option<Bounds>,
}

/// The missing values that were met in a window of a field.
#[derive(Clone, Copy, Default)]
pub struct Gaps {
    pub count: usize,
    /// The position of the first among all elements of the field, in the file's order.
    pub first: usize,
}

impl<'p> Inputs<'p> {
    pub fn open(path: &'p Path, binding: &'p Binding) -> Result<Self> {
        match netcdf::recognises(path) {
            true => netcdf::Reader::open(path, binding)
                .map(Box::new)
                .map(Self::Netcdf),
            false => Folder::open(path, binding).map(Self::Folder),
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
            Self::Folder(folder) => folder.extent(name, axes),
            Self::Netcdf(reader) => reader.extent(name, axes, data_rank, domain),
        }
    }

    /// A window of a parameter. A field that `may_be_absent` has none if the inputs lack it.
    pub fn read(
        &mut self,
        parameter: &Parameter,
        window: &Window,
        may_be_absent: bool,
        may_round: bool,
    ) -> Result<Option<(Array, Gaps)>> {
        let whole = |array| (array, Gaps::default());
        let found = match (&mut *self, &parameter.field) {
            (Self::Folder(folder), None) => Some(whole(folder.scalar(parameter)?)),
            (Self::Netcdf(reader), None) => Some(whole(reader.scalar(parameter)?)),
            (Self::Folder(folder), _) => folder.field(parameter, window, may_round)?.map(whole),
            (Self::Netcdf(reader), _) => reader.field(parameter, window, may_round)?,
        };
        match self {
            _ if found.is_some() || may_be_absent => Ok(found),
            Self::Folder(folder) => Err(folder.missing(&parameter.name)),
            Self::Netcdf(reader) => Err(reader.missing(&parameter.name)),
        }
    }
}

impl Gaps {
    /// Those of two windows that do not overlap.
    pub fn merged(self, other: Self) -> Self {
        let firsts = [self, other].into_iter().filter(|each| each.count > 0);
        Self {
            count: self.count + other.count,
            first: firsts.map(|each| each.first).min().unwrap_or(0),
        }
    }
}
