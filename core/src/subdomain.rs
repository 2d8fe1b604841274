//! Assigns a field's points to subdomains, for MPI ranks and for launches on a subdomain.

use crate::geometry::{Axes, Bounds, Point};

/// One of several boxes that tile a domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subdomain {
    /// The subdomain's points.
    pub bounds: Bounds,
    /// The number of points of the whole domain along i, j and k.
    pub domain: Point,
}

impl Subdomain {
    /// The part of `points` that this subdomain owns, for a field on `axes`.
    ///
    /// A subdomain at an edge of the domain also owns the halo beyond that edge. Subdomains that
    /// differ only along an axis that the field lacks all own the same points.
    pub fn owned(self, points: Bounds, axes: Axes) -> Option<Bounds> {
        let mut owned = Bounds::EVERYWHERE;
        for axis in axes.iter() {
            if self.bounds.lo[axis] > 0 {
                owned.lo[axis] = self.bounds.lo[axis];
            }
            if self.bounds.hi[axis] < self.domain[axis] {
                owned.hi[axis] = self.bounds.hi[axis];
            }
        }
        owned.intersection(points)
    }

    /// Whether this is the first of the subdomains that own the same points of a field on `axes`.
    /// Where subdomains share their arrays, only the first stores those points.
    pub fn is_first_owner(self, axes: Axes) -> bool {
        (0..3).all(|axis| axes.contains(axis) || self.bounds.lo[axis] <= 0)
    }
}

/// Whether the runtime supplies a periodic halo for a field with these bounds, given that `axis` is
/// periodic. It does if the field spans exactly the domain, and so has no halo of its own.
pub fn has_periodic_halo(field: Bounds, domain: Point, axis: usize) -> bool {
    field.range(axis) == (0..domain[axis])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_owners_cover_each_point_of_a_field_once() {
        let domain = [6, 4, 1];
        let corners = itertools::iproduct!([0, 3], [0, 2]);
        let quarters = corners.map(|(i, j)| Subdomain {
            bounds: Bounds::new([i, j, 0], [i + 3, j + 2, 1]),
            domain,
        });
        for axes in [
            Axes::ALL,
            Axes::leading(1),
            Axes::from_iter([1]),
            Axes::leading(0),
        ] {
            let field = Bounds::new([-1; 3], [8, 5, 2]).projected(axes, axes);
            let first = quarters.clone().filter(|each| each.is_first_owner(axes));
            let owned = first.filter_map(|each| each.owned(field, axes));
            let mut points: Vec<_> = owned.flat_map(Bounds::points).collect();
            points.sort();
            assert_eq!(points, field.points().collect::<Vec<_>>(), "{axes}");
        }
    }
}
