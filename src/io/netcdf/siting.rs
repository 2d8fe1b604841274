//! Chooses the dimensions of a new field on a staggered grid.
//!
//! A value belongs at the centre of what it is computed from. `U * (T[i-1] + T)` lies on the faces of `U`,
//! and `U[i+1] - U` in the cell between two of them.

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

/// A dimension of the input, laid along the domain.
#[derive(Clone)]
pub struct Site {
    pub dimension: GridDimension,
    pub axis: usize,
    pub points: Range<i64>,
    /// The numbers of the parameters that lie on it.
    tenants: Vec<usize>,
}

/// The dimensions on which a new field may lie.
pub struct Sites<'r> {
    input: &'r Reader,
    sites: Vec<Site>,
}

impl<'r> Sites<'r> {
    /// Those of the parameters' variables; and those that a model's names put on the same points, or in
    /// the cells between them.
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
                    site.tenants.push(number);
                    continue;
                }
                let first = field.bounds.lo[axis] - source.mapping.corner[position] as i64;
                let site = Site::new(input.grid_dimension(name)?, axis, first);
                sites.push(Site {
                    tenants: vec![number],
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

    /// For each axis along which some dimension covers a field, the best, if it depends on these `reads`.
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
                total(&|site| self.eccentricity(site, reads)),
                !self.is_in_use(choice),
                total(&|site| site.dimension.is_face().into()),
                total(&|site| site.tenants.is_empty().into()),
                total(&|site| site.dimension.size),
            )
        };
        options
            .multi_cartesian_product()
            .min_by_key(rank)
            .unwrap_or_default()
    }

    /// A dimension that the user names, if the input has it. Unless the file tells otherwise, it runs along
    /// `axis` and starts with the others there.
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

    /// How far the points of a site lie from the centres of the reads, in half cells, summed over the inputs.
    fn eccentricity(&self, site: &Site, reads: &[(usize, Bounds)]) -> i64 {
        let distance = |(number, offsets): &(usize, Bounds)| {
            let home = self
                .sites
                .iter()
                .find(|home| home.axis == site.axis && home.tenants.contains(number))?;
            let centre = offsets.lo[site.axis] + offsets.hi[site.axis] - 1;
            Some(match home.dimension.relation(&site.dimension) {
                // Coordinates that only count points do not show that one more of them are faces.
                Relation::Known(offset)
                    if offset.shift != 0
                        || home.dimension.size.abs_diff(site.dimension.size) != 1 =>
                {
                    let slip = home.points.start + offset.first - site.points.start;
                    (offset.shift + 2 * slip - centre).abs()
                }
                // Half a cell away, on whichever side.
                _ => (centre.abs() - 1).abs(),
            })
        };
        reads.iter().filter_map(distance).sum()
    }

    /// Whether some variable of the input lies on this pair of horizontal dimensions. ROMS has several names
    /// for the same points, and uses them only in certain pairs.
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
            tenants: Vec::new(),
        }
    }

    pub fn covers(&self, field: &FieldParameter) -> bool {
        let needed = field.bounds.range(self.axis);
        self.points.start <= needed.start && needed.end <= self.points.end
    }
}
