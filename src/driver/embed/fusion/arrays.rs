//! Finds the arrays behind a caller's views. Slices of one array become that array, at other origins.

use std::cmp::Reverse;

use halocline_core::{
    geometry::{Axes, Bounds, Point},
    layout::VECTOR_BYTES,
};
use halocline_runtime::binding::{Lattice, View};
use itertools::{Itertools, chain, izip};

use super::sequence::{Array, Operand};

/// An array with the address of its point (0, 0, 0).
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Located {
    pub array: Array,
    pub address: usize,
}

impl Located {
    /// The array of a view whose first dimensions lie along `axes`.
    pub fn of(view: &View, axes: Axes) -> Self {
        let (shape, strides) = (&view.shape[..view.rank], &view.strides[..view.rank]);
        Self {
            address: view.address,
            array: Array {
                element: view.element,
                axes,
                data: shape[axes.rank()..].to_vec(),
                bounds: Bounds::new([0; 3], axes.spread(&shape[..axes.rank()], 1)),
                // As in a binding, a dimension of size 1 has the stride 0.
                strides: izip!(shape, strides)
                    .map(|(&size, stride)| stride * i64::from(size > 1))
                    .collect(),
                phase: view.address % VECTOR_BYTES,
                is_temporary: false,
            },
        }
    }

    pub fn lattice(&self) -> Option<Lattice> {
        let Array {
            element,
            axes,
            data,
            bounds,
            strides,
            ..
        } = &self.array;
        let corner = self
            .address
            .wrapping_add_signed(self.array.offset_of(bounds.lo) as isize);
        let sizes = chain(axes.pick(bounds.size()), data.clone()).collect_vec();
        Lattice::new(corner, element.bytes(), &sizes, strides)
    }

    /// The array that holds this one and `other`, with the point at which `other` has its origin. That
    /// array must give each point an element of its own, and reach no further than the two.
    fn joined(&self, other: &Self, round: fn(i64, i64) -> i64) -> Option<(Self, Point)> {
        let (own, theirs) = (&self.array, &other.array);
        let kind = |of: &Array| (of.element, of.axes, of.data.clone(), of.strides.clone());
        (kind(own) == kind(theirs)).then_some(())?;
        let mut distance = other.address.wrapping_sub(self.address) as i64;
        let (mut origin, bytes) = ([0; 3], own.element.bytes() as i64);
        let steps = izip!(own.axes.iter(), &own.strides).filter(|step| *step.1 != 0);
        for (axis, stride) in steps.sorted_by_key(|step| Reverse(step.1.abs())) {
            origin[axis] = round(distance, stride.abs() * bytes) * stride.signum();
            distance -= origin[axis] * stride * bytes;
        }
        let mut both = self.clone();
        both.array.bounds = own.bounds.hull(theirs.bounds.shifted(origin));
        both.array.is_temporary &= theirs.is_temporary;
        let (whole, parts) = (
            both.lattice()?,
            [self.lattice()?.range(), other.lattice()?.range()],
        );
        let reach = parts[0].start.min(parts[1].start)..parts[0].end.max(parts[1].end);
        (distance == 0 && whole.is_nested() && whole.range() == reach).then_some((both, origin))
    }
}

/// Whether two arrays may share a byte. `None` stands for one whose addresses overflow.
pub fn may_meet(a: &Option<Lattice>, b: &Option<Lattice>) -> bool {
    a.as_ref()
        .zip(b.as_ref())
        .is_none_or(|(a, b)| a.may_meet(b))
}

/// The arrays behind `views` with their lattices, and where each view has its origin in them.
pub fn merge(views: Vec<Located>) -> (Vec<(Located, Option<Lattice>)>, Vec<Operand>) {
    let roundings: [fn(i64, i64) -> i64; 2] = [i64::div_euclid, |a, b| (a + b / 2).div_euclid(b)];
    let mut arrays = Vec::<(Located, Option<Lattice>)>::new();
    let mut operands = vec![
        Operand {
            array: 0,
            origin: [0; 3]
        };
        views.len()
    ];
    let views = views.into_iter().enumerate();
    for (number, view) in views.sorted_by_key(|view| Reverse(view.1.array.bounds.volume())) {
        let lattice = view.lattice();
        let mut meeting = arrays
            .iter()
            .enumerate()
            .filter(|(_, known)| may_meet(&known.1, &lattice));
        let joined = meeting.find_map(|(array, known)| {
            Some((
                array,
                roundings
                    .iter()
                    .find_map(|&round| known.0.joined(&view, round))?,
            ))
        });
        if let Some((array, (both, origin))) = joined {
            let lattice = both.lattice();
            (arrays[array], operands[number]) = ((both, lattice), Operand { array, origin });
        } else {
            operands[number].array = arrays.len();
            arrays.push((view, lattice));
        }
    }
    (arrays, operands)
}

/// The pairs of arrays that may share a byte, in order.
pub fn overlaps(arrays: &[(Located, Option<Lattice>)]) -> Vec<(usize, usize)> {
    let range = |n: usize| arrays[n].1.as_ref().map_or(0..usize::MAX, Lattice::range);
    let by_address = (0..arrays.len())
        .sorted_by_key(|&n| range(n).start)
        .collect_vec();
    let mut pairs = Vec::new();
    for (place, &a) in by_address.iter().enumerate() {
        let later = by_address[place + 1..].iter();
        let near = later.take_while(|&&b| range(b).start < range(a).end);
        let met = near.filter(|&&b| may_meet(&arrays[a].1, &arrays[b].1));
        pairs.extend(met.map(|&b| (a.min(b), a.max(b))));
    }
    pairs.sort_unstable();
    pairs
}
