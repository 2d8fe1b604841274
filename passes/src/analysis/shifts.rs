//! Loop fusion with shifting, for applies on fields: how they can run level by level in one loop, or
//! row by row if each lags behind those that it depends on.
//!
//! ```text
//! t = f(a);  r = t[j-1] + t[j+1]    ⇒    for k, j { t[j] = f(a[j]);  r[j-1] = t[j-2] + t[j] }
//! ```
//!
//! There `r` lags by one row, and only three rows of `t` are alive at a time.

use halocline_core::geometry::{Axes, Bounds, FAR, Point};
use halocline_dialects::{
    ir::Value,
    stencil::{Apply, Position},
};
use indexmap::{IndexMap, map::Entry};
use itertools::{Itertools, iproduct};

use super::{AccessFootprint, Memory, Unwrapped, access_footprints};

/// The least and the greatest distance along an axis from a tile's first point to an element.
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
    /// Its points.
    pub bounds: Bounds,
    /// The rows that it computes at once.
    pub tile_rows: i64,
    /// The steps after which it begins a row, counted from that row's number.
    pub lag: i64,
    /// Whether it touches a row that an earlier member touches in another step.
    pub crosses_rows: bool,
    accesses: Vec<Access<'a>>,
}

impl<'a> Shifted<'a> {
    /// An apply with this `tile` as the next of `earlier`, unless it depends on another level of one.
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

    /// Whether it must stay on its side of another member.
    pub fn conflicts(&self, other: &Self) -> bool {
        iproduct!(&self.accesses, &other.accesses).any(|(own, other)| own.conflicts(other))
    }

    /// For each field that it touches close by, the offset of the furthest row and level that it does.
    pub fn leading_offsets(&self) -> impl Iterator<Item = (Value<'a>, Point)> + '_ {
        let size = self.bounds.size();
        let near = self
            .accesses
            .iter()
            .filter(move |each| each.rows[1] < size[1] / 2 && each.levels[1] <= size[2] / 2);
        near.map(|each| (each.field, [0, each.rows[1], each.levels[1]]))
    }

    /// The fields that it touches, each with the box around those elements and whether it writes them.
    pub fn footprints(&self) -> impl Iterator<Item = (Value<'a>, Bounds, bool)> + '_ {
        self.accesses
            .iter()
            .map(|each| (each.field, each.footprint, each.writes))
    }
}

/// The rows of a field that one step of `members` spans, if each level of it is used by that level alone.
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

    /// Whether the two must keep their order.
    fn conflicts(&self, other: &Self) -> bool {
        (self.writes || other.writes)
            && self.footprint.intersection(other.footprint).is_some()
            && self.memory.may_alias(&other.memory)
    }
}

/// How far along `axis` a read may lie from its point.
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
