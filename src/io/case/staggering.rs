//! Infers the staggering between two file dimensions along one axis, such as cell centres and
//! faces, from known models' dimension names or from coordinate values.

use itertools::Itertools;

/// A dimension of a file that runs along an axis of the grid.
#[derive(Clone)]
pub struct GridDimension {
    pub name: String,
    pub size: i64,
    /// The values of its coordinate variable, if there are at least two and they are strictly
    /// monotonic.
    pub coordinates: Option<Vec<f64>>,
    pub units: Option<String>,
}

/// The position of one dimension relative to a reference dimension on the same axis.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Offset {
    /// The model's index of this dimension's first point, where the reference's first point has
    /// index 0.
    pub first: i64,
    /// The distance from the reference's point n to this dimension's point n, in half cells. It is
    /// -1 for faces that lie just before the cells of the same index.
    pub shift: i64,
}

/// How two dimensions are related, as far as their names and coordinates show.
pub enum Relation {
    Known(Offset),
    /// The coordinates show that the dimensions belong to different grids.
    Apart,
    Unknown,
}

/// One model's dimension names for the cells and the faces along an axis, and how its Fortran code
/// indexes them.
struct Convention {
    cells: &'static [&'static str],
    faces: &'static [&'static str],
    /// The number of faces minus the number of cells in the model's output.
    extra: i64,
    /// The offset of the faces from the cells when their counts differ by `extra`. With equal
    /// counts, `first` is taken as 0.
    offset: Offset,
}

/// WRF's convention: `U(i)` is west of `T(i)`, and both start at 1. A face dimension has the name
/// of its cell dimension plus the suffix [`STAGGERED`].
const WRF: Convention = Convention::new(&[], &[], 1, 0, -1);
const STAGGERED: &str = "_stag";

const CONVENTIONS: [Convention; 6] = [
    // ROMS: `u(1:L)` is west of `rho(0:L)`, and `w(0:N)` is above `rho(1:N)`.
    Convention::new(&["xi_rho", "xi_v"], &["xi_u", "xi_psi"], -1, 1, -1),
    Convention::new(&["eta_rho", "eta_u"], &["eta_v", "eta_psi"], -1, 1, -1),
    Convention::new(&["s_rho"], &["s_w"], 1, -1, 1),
    // MOM6: `u(I)` is east of `h(i)`, and starts at 0 in symmetric memory. `e(K)` is the top of
    // `h(k)`.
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

/// Two coordinates count as equal if they differ by at most this fraction of the smallest grid
/// spacing.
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
    /// A dimension without coordinates or units.
    pub fn new(name: &str, size: usize) -> Self {
        Self {
            name: name.to_owned(),
            size: size as i64,
            coordinates: None,
            units: None,
        }
    }

    /// The position of `other` relative to this dimension: from their names if those follow a known
    /// convention, or else from their coordinates.
    pub fn relation(&self, other: &Self) -> Relation {
        match self.conventional_offset(other) {
            Some(offset) => Relation::Known(offset),
            None => self.relation_by_coordinates(other),
        }
    }

    /// The offset of `other` from this dimension, if they are the same dimension or their names and
    /// sizes follow a known model's convention.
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

    /// Whether the name is one that a known model uses for cell faces, such as `xi_u` or
    /// `west_east_stag`.
    pub fn is_face(&self) -> bool {
        self.convention().2
    }

    /// Whether the coordinates increase with the index, or `None` if there are none.
    pub fn rises(&self) -> Option<bool> {
        self.coordinates.as_ref().map(|all| all[0] < all[1])
    }

    /// Classifies the dimension by name. Returns the name of the matching cell dimension, the
    /// model's convention, and whether this dimension is on faces. An unknown name counts as WRF
    /// cells.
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
        // CF allows six spellings such as `degrees_east` and `degreeE`, so compare only the prefix.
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
        // The position of `x` in half cells from the first of `points`: even if it is on one of
        // them, and odd if it is between or beyond them.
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
            // Faces with a halo: nothing shows on which side of cell n face n lies.
            Ok(_) => Relation::Unknown,
            Err(_) => Relation::Apart,
        }
    }
}
