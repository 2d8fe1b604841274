//! Maps the dimensions of a NetCDF variable to a field's axes, its data dimensions and time.

use halocline_core::geometry::Axes;
use indexmap::IndexMap;
use itertools::Itertools;

use super::schema::{Attributes, Schema, Variable, leaf};
use crate::io::case::{Window, binding::Role};

/// The values of CF's attribute `axis` for i, j and k.
pub const CF_AXES: [&str; 3] = ["X", "Y", "Z"];

/// The words that identify each role, in four columns: values of the coordinate variable's
/// attributes `axis`, `standard_name` and `units`, and dimension names. Case is ignored.
const SIGNS: [(Role, [&str; 4]); 4] = [
    (
        Role::Axis(0),
        [
            "x",
            "longitude grid_longitude projection_x_coordinate",
            "degrees_east degree_east degrees_e degree_e degreese degreee",
            "i x ni nx xc xh xq xt xu xi lon lonh lonq lons nlon rlon longitude west_east grid_xt",
        ],
    ),
    (
        Role::Axis(1),
        [
            "y",
            "latitude grid_latitude projection_y_coordinate",
            "degrees_north degree_north degrees_n degree_n degreesn degreen",
            "j y nj ny yc yh yq yt yv eta lat lath latq lats nlat rlat latitude south_north grid_yt",
        ],
    ),
    (
        Role::Axis(2),
        [
            "z",
            "air_pressure altitude height depth model_level_number",
            "pa hpa mbar millibar millibars level layer sigma_level",
            "k z nk nz zc zl zt lev levs nlev ilev plev level levels layer height altitude depth \
             pressure pfull phalf sigma bottom_top model_level s_rho s_w zi interface",
        ],
    ),
    (
        Role::Time,
        ["t", "time", "", "t time times step valid_time ocean_time"],
    ),
];

/// How a parameter's array is embedded in a NetCDF variable.
#[derive(Clone)]
pub struct Mapping {
    /// For each dimension of the array, its position among the variable's dimensions. `None` is an
    /// axis that the variable lacks, which has one point.
    pub positions: Vec<Option<usize>>,
    /// The position of the variable's time dimension, of which one record is read or written.
    pub time: Option<usize>,
    /// The index in the variable of the array's first element.
    pub corner: Vec<usize>,
}

impl Mapping {
    /// Matches a variable's dimensions to a field on `axes` with `data_rank` data dimensions.
    /// `stated` holds the roles from `--axis`. Returns `None` if the variable has too many
    /// dimensions or too few.
    pub fn find(
        schema: &Schema,
        variable: &Variable,
        stated: &IndexMap<String, Role>,
        axes: Axes,
        data_rank: usize,
    ) -> Option<Self> {
        let (names, sizes) = (&variable.dimensions, schema.shape(variable));
        let roles = roles(schema, names, stated);
        let mut rest = (0..names.len()).collect_vec();
        // Removes and returns the last position in `rest` that `suits`, provided that at least
        // `kept` would remain.
        let take = |rest: &mut Vec<usize>, kept: usize, suits: &dyn Fn(usize) -> bool| {
            let found = rest.iter().rposition(|&position| suits(position));
            found
                .filter(|_| rest.len() > kept)
                .map(|found| rest.remove(found))
        };
        let known = axes
            .iter()
            .map(|axis| take(&mut rest, 0, &|n| roles[n] == Some(Role::Axis(axis))));
        let mut positions = known.collect_vec();
        let wanted = data_rank + positions.iter().filter(|each| each.is_none()).count();

        let first_time = roles.iter().position(|role| *role == Some(Role::Time));
        let is_record = |n: usize| n == 0 && roles[n].is_none() && schema.has_records(variable);
        let time = take(&mut rest, data_rank, &|n| Some(n) == first_time)
            .or_else(|| take(&mut rest, wanted, &is_record));
        while take(&mut rest, data_rank, &|n| {
            sizes[n] == 1 && roles[n].is_some()
        })
        .is_some()
        {}
        while rest.len() > wanted {
            let single = rest.iter().position(|&n| sizes[n] == 1)?;
            rest.remove(single);
        }
        for position in positions.iter_mut().filter(|each| each.is_none()) {
            *position = take(&mut rest, data_rank, &|n| roles[n].is_none());
        }
        // A field needs at least one of its axes in the variable: a scalar is not broadcast.
        let is_spread = positions.is_empty() || positions.iter().any(Option::is_some);
        (rest.len() == data_rank && is_spread).then(|| Self {
            positions: positions
                .into_iter()
                .chain(rest.into_iter().map(Some))
                .collect(),
            time,
            corner: vec![0; names.len()],
        })
    }

    /// The array's shape, given the `sizes` of the variable's dimensions.
    pub fn shape(&self, sizes: &[usize]) -> Vec<usize> {
        self.positions
            .iter()
            .map(|position| position.map_or(1, |n| sizes[n]))
            .collect()
    }

    /// The array's dimensions in the file's storage order, fastest-varying first.
    pub fn order(&self) -> Vec<usize> {
        (0..self.positions.len())
            .sorted_by_key(|&n| self.positions[n])
            .rev()
            .collect()
    }

    /// Converts a hyperslab of the variable to the corresponding window of the array.
    pub fn window(&self, slab: &Window) -> Window {
        let range = |n: usize| slab[n].start - self.corner[n]..slab[n].end - self.corner[n];
        self.positions
            .iter()
            .map(|position| position.map_or(0..1, range))
            .collect()
    }

    /// Converts a window of the array to the corresponding hyperslab of the variable.
    pub fn slab(&self, window: &Window) -> Window {
        let range = |(position, &start): (usize, &usize)| {
            let own = self
                .positions
                .iter()
                .position(|&each| each == Some(position));
            own.map_or(start..start + 1, |n| {
                start + window[n].start..start + window[n].end
            })
        };
        self.corner.iter().enumerate().map(range).collect()
    }
}

/// Whether the dimension `name` is time. One with no recognisable role counts as time if it is
/// unlimited.
pub fn is_time(schema: &Schema, name: &str) -> bool {
    match role(schema, name) {
        Some(role) => role == Role::Time,
        None => schema
            .dimensions
            .get(name)
            .is_some_and(|each| each.is_unlimited),
    }
}

/// The role of each of a variable's dimensions. A grid axis inferred from the name alone is dropped
/// if another dimension has that axis too, as in `(eta, lat, lon)`: a role from `--axis` or
/// attributes wins, and otherwise the later dimension does.
fn roles(schema: &Schema, names: &[String], stated: &IndexMap<String, Role>) -> Vec<Option<Role>> {
    let declared = |name: &String| match stated.get(name) {
        Some(&Role::Reversed(axis)) => Some(Role::Axis(axis)),
        role => role.copied().or_else(|| role_by_attributes(schema, name)),
    };
    let mut roles = names.iter().map(declared).collect_vec();
    for (n, name) in names.iter().enumerate().rev() {
        // `eta` is the j axis only alongside `xi`, as in ROMS. Elsewhere it is the vertical
        // coordinate.
        let is_level = name == "eta" && !names.iter().any(|other| other == "xi");
        let named = if is_level {
            Some(Role::Axis(2))
        } else {
            role_by_name(name)
        };
        if roles[n].is_none() && (named == Some(Role::Time) || !roles.contains(&named)) {
            roles[n] = named;
        }
    }
    roles
}

/// The role of one dimension in isolation: from its coordinate variable's attributes, or else from
/// its name.
pub fn role(schema: &Schema, dimension: &str) -> Option<Role> {
    role_by_attributes(schema, dimension).or_else(|| role_by_name(dimension))
}

/// Whether a variable holds latitudes or longitudes, by its units.
pub fn is_geographic(variable: &Variable) -> bool {
    let units = variable.attributes.text("units");
    matches!(
        units.and_then(|units| by_sign(2, units)),
        Some(Role::Axis(0 | 1))
    )
}

/// Whether the attributes have CF time units, such as `hours since 2000-01-01`.
pub fn is_dated(attributes: &Attributes) -> bool {
    attributes
        .text("units")
        .is_some_and(|units| units.contains(" since "))
}

fn role_by_attributes(schema: &Schema, dimension: &str) -> Option<Role> {
    let attributes = &schema.coordinate(dimension)?.attributes;
    let mut stated = ["axis", "standard_name", "units"].into_iter().enumerate();
    stated
        .find_map(|(sign, name)| by_sign(sign, attributes.text(name)?))
        .or(is_dated(attributes).then_some(Role::Time))
        .or(attributes.text("positive").map(|_| Role::Axis(2)))
}

fn role_by_name(dimension: &str) -> Option<Role> {
    let name = leaf(dimension);
    // Try each prefix that ends before a non-letter, to match `lon_u`, `x2` and `west_east_stag`.
    let stems = name
        .match_indices(|c: char| !c.is_alphabetic())
        .map(|(end, _)| &name[..end]);
    stems.chain([name]).find_map(|stem| by_sign(3, stem))
}

/// The role that has `text` in this column of [`SIGNS`].
fn by_sign(column: usize, text: &str) -> Option<Role> {
    let has = |words: &str| {
        words
            .split_whitespace()
            .any(|word| word.eq_ignore_ascii_case(text))
    };
    SIGNS
        .iter()
        .find(|(_, signs)| has(signs[column]))
        .map(|&(role, _)| role)
}
