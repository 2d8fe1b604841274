//! Chooses the output dimensions of a new field on a staggered grid.
//!
//! A value belongs at the centre of the points that it is computed from. `U * (T[i-1] + T)` lies on
//! the faces of `U`, and `U[i+1] - U` in the cell between two faces.

use std::ops::Range;

use halocline_core::{
    diagnostic::Result,
    geometry::Bounds,
    signature::{FieldParameter, Signature},
};
use itertools::Itertools;

use super::{
    axes::role,
    reader::{Reader, Source},
};
use crate::io::case::{
    binding::Role,
    staggering::{GridDimension, Relation},
};

/// A candidate dimension for a new field: an input dimension, with its axis and the grid points
/// that it covers.
#[derive(Clone)]
pub struct Site {
    pub dimension: GridDimension,
    pub axis: usize,
    pub points: Range<i64>,
    /// The indices of the parameters whose input variables use this dimension.
    parameters: Vec<usize>,
}

/// The dimensions on which a new field may lie.
pub struct Sites<'r> {
    input: &'r Reader,
    sites: Vec<Site>,
}

impl<'r> Sites<'r> {
    /// Collects the candidates: the dimensions of the parameters' variables, and any other
    /// dimension that a known model's naming convention puts on the same points or on the cells
    /// between them.
    pub fn new(
        input: &'r Reader,
        signature: &Signature,
        sources: &[Option<Source>],
    ) -> Result<Self> {
        let mut sites = Vec::<Site>::new();
        for (number, (parameter, source)) in signature.parameters.iter().zip(sources).enumerate() {
            let Some((field, source)) = parameter.field.as_ref().zip(source.as_ref()) else {
                continue;
            };
            for (axis, position) in source.on_grid() {
                let name = &source.variable.dimensions[position];
                if let Some(site) = sites.iter_mut().find(|site| site.dimension.name == *name) {
                    site.parameters.push(number);
                    continue;
                }
                let first = field.bounds.lo[axis] - source.mapping.corner[position] as i64;
                let site = Site::new(input.grid_dimension(name)?, axis, first);
                sites.push(Site {
                    parameters: vec![number],
                    ..site
                });
            }
        }
        let read = sites.clone();
        for (name, dimension) in &input.file.schema.dimensions {
            let bare = GridDimension::new(name, dimension.size);
            let related = read
                .iter()
                .filter_map(|site| Some((site, site.dimension.conventional_offset(&bare)?)));
            if read.iter().all(|site| site.dimension.name != *name)
                && let Some((site, offset)) = related.min_by_key(|(_, offset)| offset.shift.abs())
                && (offset.shift == 0 || !bare.is_face())
            {
                sites.push(Site::new(bare, site.axis, site.points.start + offset.first));
            }
        }
        Ok(Self { input, sites })
    }

    /// Picks the best dimension for `field` along each axis where some candidate covers it. The
    /// main criterion is the distance from the centre of `reads`, the input accesses that the field
    /// depends on.
    pub fn choose(&self, field: &FieldParameter, reads: &[(usize, Bounds)]) -> Vec<&Site> {
        let covering = |axis| {
            self.sites
                .iter()
                .filter(|site| site.axis == axis && site.covers(field))
                .collect_vec()
        };
        let options = field
            .axes
            .iter()
            .map(covering)
            .filter(|sites| !sites.is_empty());
        let rank = |choice: &Vec<&Site>| {
            let total = |measure: &dyn Fn(&Site) -> i64| {
                choice.iter().map(|site| measure(site)).sum::<i64>()
            };
            (
                total(&|site| self.distance_from_reads(site, reads)),
                !self.is_in_use(choice),
                total(&|site| site.dimension.is_face().into()),
                total(&|site| site.parameters.is_empty().into()),
                total(&|site| site.dimension.size),
            )
        };
        options
            .multi_cartesian_product()
            .min_by_key(rank)
            .unwrap_or_default()
    }

    /// The site of a dimension named in `--dims`, or `None` if the input lacks it. Unless the file
    /// or the user says otherwise, it runs along `axis` and starts where the other dimensions on
    /// that axis do.
    pub fn named(&self, name: &str, axis: usize) -> Result<Option<Site>> {
        let schema = &self.input.file.schema;
        let known = self.sites.iter().find(|site| site.dimension.name == name);
        if known.is_some() || !schema.dimensions.contains_key(name) {
            return Ok(known.cloned());
        }
        let axis = match self
            .input
            .binding
            .roles
            .get(name)
            .copied()
            .or(role(schema, name))
        {
            Some(Role::Axis(own) | Role::Reversed(own)) => own,
            _ => axis,
        };
        let (dimension, others) = (
            self.input.grid_dimension(name)?,
            self.sites.iter().filter(|site| site.axis == axis),
        );
        let follow = |site: &Site| match site.dimension.relation(&dimension) {
            Relation::Known(offset) => Some(site.points.start + offset.first),
            _ => None,
        };
        let stated = self
            .input
            .binding
            .dimension_origin(name)
            .map(|origin| -origin);
        let first = stated
            .or(others.clone().find_map(follow))
            .or(others.map(|site| site.points.start).next());
        Ok(Some(Site::new(dimension, axis, first.unwrap_or(0))))
    }

    /// The distance from the points of `site` to the centre of each input's reads, in half cells,
    /// summed over the inputs.
    fn distance_from_reads(&self, site: &Site, reads: &[(usize, Bounds)]) -> i64 {
        let distance = |(number, offsets): &(usize, Bounds)| {
            let home = self
                .sites
                .iter()
                .find(|home| home.axis == site.axis && home.parameters.contains(number))?;
            let centre = offsets.lo[site.axis] + offsets.hi[site.axis] - 1;
            Some(match home.dimension.relation(&site.dimension) {
                // Index-valued coordinates give a shift of 0 even between cells and faces, so
                // distrust that shift if the sizes differ by one.
                Relation::Known(offset)
                    if offset.shift != 0
                        || home.dimension.size.abs_diff(site.dimension.size) != 1 =>
                {
                    let slip = home.points.start + offset.first - site.points.start;
                    (offset.shift + 2 * slip - centre).abs()
                }
                // Assume that the two dimensions are half a cell apart, in whichever direction fits
                // better.
                _ => (centre.abs() - 1).abs(),
            })
        };
        reads.iter().filter_map(distance).sum()
    }

    /// Whether some input variable uses the horizontal dimensions of `choice` together. ROMS has
    /// several names for the same points, and uses them only in certain pairs.
    fn is_in_use(&self, choice: &[&Site]) -> bool {
        let horizontal = choice.iter().filter(|site| site.axis < 2);
        let mut variables = self.input.file.schema.variables.values();
        variables.any(|each| {
            horizontal
                .clone()
                .all(|site| each.dimensions.contains(&site.dimension.name))
        })
    }
}

impl Site {
    fn new(dimension: GridDimension, axis: usize, first: i64) -> Self {
        let points = first..first + dimension.size;
        Self {
            dimension,
            axis,
            points,
            parameters: Vec::new(),
        }
    }

    pub fn covers(&self, field: &FieldParameter) -> bool {
        let needed = field.bounds.range(self.axis);
        self.points.start <= needed.start && needed.end <= self.points.end
    }
}
