//! Which dimension of a variable is which of a field.

use halocline_dialects::geometry::Axes;
use itertools::Itertools;

use super::schema::{Attributes, Schema, Variable};
use crate::case::Window;

/// The values of CF's attribute `axis` for i, j and k.
pub const CF_AXES: [&str; 3] = ["X", "Y", "Z"];

/// What a dimension is known to run along.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Axis(usize),
    Time,
}

/// How a role shows: in `axis`, in `standard_name`, in `units`, and in the dimension's name.
const SIGNS: [(Role, [&str; 4]); 4] = [
    (
        Role::Axis(0),
        [
            "x",
            "longitude grid_longitude projection_x_coordinate",
            "degrees_east degree_east degrees_e degree_e degreese degreee",
            "i x ni nx xc xh xq xt xu xi lon lons nlon rlon longitude west_east grid_xt",
        ],
    ),
    (
        Role::Axis(1),
        [
            "y",
            "latitude grid_latitude projection_y_coordinate",
            "degrees_north degree_north degrees_n degree_n degreesn degreen",
            "j y nj ny yc yh yq yt yv eta lat lats nlat rlat latitude south_north grid_yt",
        ],
    ),
    (
        Role::Axis(2),
        [
            "z",
            "air_pressure altitude height depth model_level_number",
            "pa hpa mbar millibar millibars level layer sigma_level",
            "k z nk nz zc zl zt lev levs nlev ilev plev level levels layer height altitude depth \
             pressure pfull phalf sigma bottom_top model_level",
        ],
    ),
    (
        Role::Time,
        ["t", "time", "", "t time times step valid_time"],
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
        axes: Axes,
        data_rank: usize,
    ) -> Option<Self> {
        let (names, sizes) = (&variable.dimensions, schema.shape(variable));
        let roles = names.iter().map(|name| role(schema, name)).collect_vec();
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

/// Attributes of the coordinate variable go before the name.
fn role(schema: &Schema, dimension: &str) -> Option<Role> {
    let none = Attributes::default();
    let coordinate = schema
        .variables
        .get(dimension)
        .filter(|each| each.dimensions == [dimension]);
    let attributes = coordinate.map_or(&none, |each| &each.attributes);
    let by = |sign: usize, text: &str| {
        let has = |words: &str| {
            words
                .split_whitespace()
                .any(|word| word.eq_ignore_ascii_case(text))
        };
        SIGNS
            .iter()
            .find(|(_, signs)| has(signs[sign]))
            .map(|&(role, _)| role)
    };
    let mut stated = ["axis", "standard_name", "units"].into_iter().enumerate();
    let is_dated = attributes
        .text("units")
        .is_some_and(|units| units.contains(" since "));
    // As in `lon_u`, `x2` and `west_east_stag`.
    let stems = dimension
        .match_indices(|c: char| !c.is_alphabetic())
        .map(|(end, _)| &dimension[..end]);
    stated
        .find_map(|(sign, name)| by(sign, attributes.text(name)?))
        .or(is_dated.then_some(Role::Time))
        .or(attributes.text("positive").map(|_| Role::Axis(2)))
        .or_else(|| stems.chain([dimension]).find_map(|stem| by(3, stem)))
}
