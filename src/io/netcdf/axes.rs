//! Which dimension of a variable is which of a field.

use halocline_core::geometry::Axes;
use indexmap::IndexMap;
use itertools::Itertools;

use super::schema::{Attributes, Schema, Variable, leaf};
use crate::io::case::{Window, binding::Role};

/// The values of CF's attribute `axis` for i, j and k.
pub const CF_AXES: [&str; 3] = ["X", "Y", "Z"];

/// How a role shows: in `axis`, in `standard_name`, in `units`, and in the dimension's name.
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

/// Where a parameter's array lies in a variable.
#[derive(Clone)]
pub struct Mapping {
    /// For each dimension of the array, its position among the variable's. An axis that the variable
    /// lacks has one point.
    pub positions: Vec<Option<usize>>,
    /// The position of the dimension of which one record is taken.
    pub time: Option<usize>,
    /// The index in the variable of the array's first element.
    pub corner: Vec<usize>,
}

impl Mapping {
    /// The mapping for a field on `axes`, unless the variable has too many dimensions or too few.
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
        // Takes the last that suits, if more than `kept` are left.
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
        // A lone number is no field.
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

    /// Picks the array's sizes from those of the variable.
    pub fn shape(&self, sizes: &[usize]) -> Vec<usize> {
        self.positions
            .iter()
            .map(|position| position.map_or(1, |n| sizes[n]))
            .collect()
    }

    /// The array's dimensions, from the one that varies fastest in the file.
    pub fn order(&self) -> Vec<usize> {
        (0..self.positions.len())
            .sorted_by_key(|&n| self.positions[n])
            .rev()
            .collect()
    }

    /// The window of the array that a box of the variable holds.
    pub fn window(&self, slab: &Window) -> Window {
        let range = |n: usize| slab[n].start - self.corner[n]..slab[n].end - self.corner[n];
        self.positions
            .iter()
            .map(|position| position.map_or(0..1, range))
            .collect()
    }

    /// The box of the variable that holds a window of the array.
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

/// Whether a dimension, or a coordinate of one value, is a time.
pub fn is_time(schema: &Schema, name: &str) -> bool {
    match role(schema, name) {
        Some(role) => role == Role::Time,
        None => schema
            .dimensions
            .get(name)
            .is_some_and(|each| each.is_unlimited),
    }
}

/// The roles of a variable's dimensions. Where a name alone gives one a role that another has too, as in
/// `(eta, lat, lon)`, it yields: to one that has more than a name, or else to the later.
fn roles(schema: &Schema, names: &[String], stated: &IndexMap<String, Role>) -> Vec<Option<Role>> {
    let declared = |name: &String| match stated.get(name) {
        Some(&Role::Reversed(axis)) => Some(Role::Axis(axis)),
        role => role.copied().or_else(|| role_by_attributes(schema, name)),
    };
    let mut roles = names.iter().map(declared).collect_vec();
    for (n, name) in names.iter().enumerate().rev() {
        // `eta` is the second axis only beside `xi`. Elsewhere it names the levels.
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

/// What a dimension runs along, as far as it shows by itself.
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

/// Whether a variable holds dates, by its units.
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
    // As in `lon_u`, `x2` and `west_east_stag`.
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
