//! Loop fusion with shifting, for applies on fields. The applies can share a loop over levels, and
//! also a loop over rows if each lags far enough behind the applies that it depends on.
//!
//! ```text
//! t = f(a);  r = t[j-1] + t[j+1]    ⇒    for k, j { t[j] = f(a[j]);  r[j-1] = t[j-2] + t[j] }
//! ```
//!
//! In this example `r` lags by one row, and only three rows of `t` are live at a time.

use halocline_core::geometry::{Axes, Bounds, FAR, Point};
use halocline_dialects::{
    ir::Value,
    stencil::{Apply, Position},
};
use indexmap::{IndexMap, map::Entry};
use itertools::{Itertools, iproduct};

use super::{AccessFootprint, Memory, Unwrapped, access_footprints};

/// The lowest and highest offset along an axis from a tile's first point to an accessed element.
type Distances = [i64; 2];

/// What an apply reads or writes of one field.
struct Access<'a> {
    field: Value<'a>,
    memory: Memory<'a>,
    writes: bool,
    footprint: Bounds,
    rows: Distances,
    levels: Distances,
}

/// An apply in a fused loop.
pub struct Shifted<'a> {
    /// The apply, which is in the `outs` form.
    pub apply: Apply<'a>,
    /// The points on which the apply runs.
    pub bounds: Bounds,
    /// The number of rows that the apply computes in one iteration.
    pub tile_rows: i64,
    /// The apply's shift in rows: it computes row `j` when the fused loop is at `j + lag`.
    pub lag: i64,
    /// Whether it has a dependence on an earlier apply of the loop that may span different rows.
    pub crosses_rows: bool,
    accesses: Vec<Access<'a>>,
}

impl<'a> Shifted<'a> {
    /// Computes the shift with which `apply`, tiled by `tile`, can follow `earlier` in a fused
    /// loop. Returns `None` if a dependence on one of them may span different levels.
    pub fn after(earlier: &[Self], apply: Apply<'a>, tile: Point) -> Option<Self> {
        let (bounds, inputs) = (apply.bounds()?, apply.inputs());
        let widened = |[least, most]: Distances, axis: usize| [least, most + tile[axis] - 1];
        let reads = access_footprints(*apply, bounds)
            .into_iter()
            .filter_map(|access| {
                let field = inputs[access.reference.grid.position()];
                Some(Access {
                    field,
                    memory: Memory::of(field),
                    writes: false,
                    footprint: access.footprint().hull()?,
                    rows: widened(distances(&access, 1), 1),
                    levels: widened(distances(&access, 2), 2),
                })
            });
        let writes = apply.destinations().into_iter().map(|field| Access {
            field,
            memory: Memory::of(field),
            writes: true,
            footprint: bounds,
            rows: widened([0; 2], 1),
            levels: widened([0; 2], 2),
        });
        let mut accesses = IndexMap::<_, Access>::new();
        for access in reads.chain(writes) {
            match accesses.entry((access.field, access.writes)) {
                Entry::Occupied(known) => known.into_mut().include(&access),
                Entry::Vacant(unknown) => drop(unknown.insert(access)),
            }
        }
        let accesses = accesses.into_values().collect_vec();

        let (mut lag, mut crosses_rows) = (0, false);
        for (member, own) in iproduct!(earlier, &accesses) {
            for other in member.accesses.iter().filter(|other| other.conflicts(own)) {
                if [other.levels, own.levels] != [[0; 2]; 2] {
                    return None;
                }
                lag = lag.max(member.lag + own.rows[1] - other.rows[0]);
                crosses_rows |= [other.rows, own.rows] != [[0; 2]; 2];
            }
        }
        Some(Self {
            apply,
            bounds,
            tile_rows: tile[1],
            lag,
            crosses_rows,
            accesses,
        })
    }

    /// Whether there is a dependence between the two applies, so that they must keep their order.
    pub fn conflicts(&self, other: &Self) -> bool {
        iproduct!(&self.accesses, &other.accesses).any(|(own, other)| own.conflicts(other))
    }

    /// For each field that the apply reads or writes, the highest row and level offsets that it
    /// accesses. Accesses that reach about half of its bounds ahead, or further, are left out.
    pub fn leading_offsets(&self) -> impl Iterator<Item = (Value<'a>, Point)> + '_ {
        let size = self.bounds.size();
        let near = self
            .accesses
            .iter()
            .filter(move |each| each.rows[1] < size[1] / 2 && each.levels[1] <= size[2] / 2);
        near.map(|each| (each.field, [0, each.rows[1], each.levels[1]]))
    }

    /// Each field that the apply accesses, with the bounding box of the accessed elements and
    /// whether they are written.
    pub fn footprints(&self) -> impl Iterator<Item = (Value<'a>, Bounds, bool)> + '_ {
        self.accesses
            .iter()
            .map(|each| (each.field, each.footprint, each.writes))
    }
}

/// The number of rows of `field` that are live at once in the fused loop of `members`. Returns
/// `None` if the field is not accessed, or is accessed at a level other than the current one.
pub fn live_rows<'a>(members: &[Shifted<'a>], field: Value<'a>) -> Option<i64> {
    let mut rows = Vec::new();
    for member in members {
        for access in member.accesses.iter().filter(|each| each.field == field) {
            (access.levels == [0; 2]).then_some(())?;
            rows.extend(access.rows.map(|distance| distance - member.lag));
        }
    }
    let (first, last) = rows.into_iter().minmax().into_option()?;
    Some(last - first + 1)
}

impl Access<'_> {
    fn include(&mut self, other: &Self) {
        let both = |a: Distances, b: Distances| [a[0].min(b[0]), a[1].max(b[1])];
        self.footprint = self.footprint.hull(other.footprint);
        (self.rows, self.levels) = (both(self.rows, other.rows), both(self.levels, other.levels));
    }

    /// Whether the two accesses may touch the same element, with at least one of them writing it.
    fn conflicts(&self, other: &Self) -> bool {
        (self.writes || other.writes)
            && self.footprint.intersection(other.footprint).is_some()
            && self.memory.may_alias(&other.memory)
    }
}

/// The lowest and highest offset along `axis` from a read's point to the element that it reads.
fn distances(access: &AccessFootprint, axis: usize) -> Distances {
    let (read, points) = (
        &access.reference,
        access.points.hull().unwrap_or(Bounds::EVERYWHERE),
    );
    match &read.position {
        _ if read.grid.grid().axes != Axes::ALL => [-FAR, FAR],
        Position::Fixed { offset, .. } => [offset[axis]; 2],
        Position::Computed { reach, .. } if read.is_relative(axis) => {
            [reach.lo[axis], reach.hi[axis] - 1]
        }
        Position::Computed { indices, reach, .. } => {
            let (own, reach) = (points.range(axis), reach.range(axis));
            let is_exact = |index: &Unwrapped| {
                index.axis == axis
                    && index.points().includes(points)
                    && reach.start <= own.start + index.offset
                    && own.end + index.offset <= reach.end
            };
            let anywhere = [reach.start - (own.end - 1), reach.end - 1 - own.start];
            let index = Unwrapped::of(indices[axis]).filter(is_exact);
            index.map_or(anywhere, |index| [index.offset; 2])
        }
    }
}
