//! How two dimensions along one axis lie to each other, by their names or their coordinates.

use itertools::Itertools;

/// A dimension of a file that runs along an axis of the grid.
#[derive(Clone)]
pub struct GridDimension {
    pub name: String,
    pub size: i64,
    /// Its coordinates, if there are several and they rise or fall throughout.
    pub coordinates: Option<Vec<f64>>,
    pub units: Option<String>,
}

/// Where one dimension lies, seen from another.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Offset {
    /// The index of its first point, if the other's first has the index 0.
    pub first: i64,
    /// The distance from the other's point n to its own point n, in half cells.
    pub shift: i64,
}

/// What a file tells of two dimensions.
pub enum Relation {
    Known(Offset),
    /// By their coordinates they are not of one grid.
    Apart,
    Unknown,
}

/// A model's names for the cells and the faces along an axis, and how its Fortran counts them.
struct Convention {
    cells: &'static [&'static str],
    faces: &'static [&'static str],
    /// How many more faces than cells it saves.
    extra: i64,
    /// Where the faces then lie, seen from the cells. With as many faces as cells, both start at 0.
    offset: Offset,
}

/// WRF's `U(i)` is west of `T(i)`, and both start at 1. Its faces are named by [`STAGGERED`].
const WRF: Convention = Convention::new(&[], &[], 1, 0, -1);
const STAGGERED: &str = "_stag";

const CONVENTIONS: [Convention; 6] = [
    // ROMS: `u(1:L)` is west of `rho(0:L)`, and `w(0:N)` is above `rho(1:N)`.
    Convention::new(&["xi_rho", "xi_v"], &["xi_u", "xi_psi"], -1, 1, -1),
    Convention::new(&["eta_rho", "eta_u"], &["eta_v", "eta_psi"], -1, 1, -1),
    Convention::new(&["s_rho"], &["s_w"], 1, -1, 1),
    // MOM6: `u(I)` is east of `h(i)`, and starts at 0 in symmetric memory. `e(K)` is the top of `h(k)`.
    Convention::new(&["xh", "lonh"], &["xq", "lonq"], 1, -1, 1),
    Convention::new(&["yh", "lath"], &["yq", "latq"], 1, -1, 1),
    Convention::new(
        &["zl", "z_l", "Layer"],
        &["zi", "z_i", "Interface"],
        1,
        0,
        -1,
    ),
];

/// Coordinates are the same if they differ by less than this share of the smallest spacing.
const TOLERANCE: f64 = 0.05;

impl Convention {
    const fn new(
        cells: &'static [&'static str],
        faces: &'static [&'static str],
        extra: i64,
        first: i64,
        shift: i64,
    ) -> Self {
        let offset = Offset { first, shift };
        Self {
            cells,
            faces,
            extra,
            offset,
        }
    }
}

impl GridDimension {
    /// One without coordinates.
    pub fn new(name: &str, size: usize) -> Self {
        Self {
            name: name.to_owned(),
            size: size as i64,
            coordinates: None,
            units: None,
        }
    }

    /// Where `other` lies.
    pub fn relation(&self, other: &Self) -> Relation {
        match self.conventional_offset(other) {
            Some(offset) => Relation::Known(offset),
            None => self.relation_by_coordinates(other),
        }
    }

    /// Where `other` lies, if it is this very dimension or a model's names tell.
    pub fn conventional_offset(&self, other: &Self) -> Option<Offset> {
        let ((family, convention, is_face), theirs) = (self.convention(), other.convention());
        if family != theirs.0 {
            return None;
        } else if is_face == theirs.2 {
            return (self.size == other.size).then(Offset::default);
        }
        let sign = if is_face { -1 } else { 1 };
        let first = match sign * (other.size - self.size) {
            0 => 0,
            extra if extra == convention.extra => convention.offset.first,
            _ => return None,
        };
        let (first, shift) = (sign * first, sign * convention.offset.shift);
        Some(Offset { first, shift })
    }

    /// Whether its name is a model's for the faces of cells.
    pub fn is_face(&self) -> bool {
        self.convention().2
    }

    /// Whether its coordinates rise, if it has any.
    pub fn rises(&self) -> Option<bool> {
        self.coordinates.as_ref().map(|all| all[0] < all[1])
    }

    /// The name of its cells, its convention, and whether it is of the faces.
    fn convention(&self) -> (&str, &'static Convention, bool) {
        let name = self.name.rsplit('/').next().unwrap_or_default();
        let has_it = |each: &&Convention| each.cells.contains(&name) || each.faces.contains(&name);
        match (
            CONVENTIONS.iter().find(has_it),
            name.strip_suffix(STAGGERED),
        ) {
            (Some(own), _) => (own.cells[0], own, own.faces.contains(&name)),
            (None, Some(cells)) => (
                &self.name[..self.name.len() - name.len() + cells.len()],
                &WRF,
                true,
            ),
            (None, None) => (&self.name, &WRF, false),
        }
    }

    fn relation_by_coordinates(&self, other: &Self) -> Relation {
        // CF spells degrees in six ways.
        let unit = |each: &Self| Some(each.units.as_ref()?.chars().take("degree".len()).collect());
        let units: Option<(String, String)> = unit(self).zip(unit(other));
        let is_comparable = self.rises() == other.rises() && units.is_none_or(|(a, b)| a == b);
        let both = self.coordinates.as_ref().zip(other.coordinates.as_ref());
        let Some((own, theirs)) = both.filter(|_| is_comparable) else {
            return Relation::Unknown;
        };
        let sign = (own[1] - own[0]).signum();
        let [own, theirs] = [own, theirs].map(|all| all.iter().map(|x| sign * x).collect_vec());
        let spacings = own.array_windows().chain(theirs.array_windows());
        let slack = TOLERANCE * spacings.map(|[a, b]| b - a).fold(f64::INFINITY, f64::min);
        // In half cells from its first point: even at one of `points`, and odd between or beyond them.
        let position = |points: &[f64], x: f64| {
            let below = points.partition_point(|&point| point < x - slack);
            let is_on = points.get(below).is_some_and(|&point| point <= x + slack);
            2 * below as i64 - i64::from(!is_on)
        };
        let distances = |points: &[f64], others: &[f64]| {
            let positions = (0..).zip(others).map(|(n, &x)| (n, position(points, x)));
            let inside = positions.filter(|(_, at)| (0..2 * points.len() as i64 - 1).contains(at));
            inside.map(|(n, at)| at - 2 * n).collect_vec()
        };
        let backwards = distances(&theirs, &own)
            .into_iter()
            .map(|distance| -distance);
        match backwards.chain(distances(&own, &theirs)).all_equal_value() {
            Ok(distance) if distance % 2 == 0 => Relation::Known(Offset {
                first: distance / 2,
                shift: 0,
            }),
            Ok(shift @ (-1 | 1)) if self.size.abs_diff(other.size) <= 1 => {
                Relation::Known(Offset { first: 0, shift })
            }
            // Faces with a halo, which may be counted from either side of a cell.
            Ok(_) => Relation::Unknown,
            Err(_) => Relation::Apart,
        }
    }
}
