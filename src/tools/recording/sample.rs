//! Field samples: a few columns of a field, which a replay tiles to fill the whole field.
//!
//! All fields of a call are sampled at the same points of the domain, so each column of a replay
//! holds a state that the model really had, and takes the branches that the model took.

use std::{array, ops::Range};

use halocline_core::{
    array::{Array, PARALLEL_CHUNK_BYTES},
    element::Scalar,
    geometry::{Axes, Bounds, Point},
    signature::FieldParameter,
};
use itertools::iproduct;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// The maximum number of levels in a sample. A deeper field is tiled along k too.
const MAX_LEVELS: i64 = 1024;

/// A box of points sampled from a field, with all of the field's data dimensions.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    /// The box's lowest point, in the coordinates of the domain.
    pub first: Point,
    /// The box's size along i, j and k, in points. It is 1 along an axis that the field lacks.
    pub size: Point,
    /// The index in [`super::Recording::samples`] of the sample's elements, which are in Fortran
    /// order.
    pub data: usize,
}

impl Sample {
    /// Chooses the box to sample: at most `columns` points along i and j at the centre of the
    /// domain, and the levels of the access footprint `touched`. The caller reads the elements and
    /// sets `data`.
    pub fn centred(columns: [i64; 2], domain: Point, axes: Axes, touched: Bounds) -> Self {
        let range = |axis: usize| match columns.get(axis) {
            _ if !axes.contains(axis) => (0, 1),
            Some(&most) => {
                let size = most.clamp(1, domain[axis]);
                ((domain[axis] - size) / 2, size)
            }
            None => (touched.lo[axis], touched.size()[axis].min(MAX_LEVELS)),
        };
        Self {
            first: array::from_fn(|axis| range(axis).0),
            size: array::from_fn(|axis| range(axis).1),
            data: 0,
        }
    }

    /// The offset of each sample element, in Fortran order, from the point (0, 0, 0) of an array
    /// with these strides. Offsets are in elements. Points are clamped to the access footprint
    /// `touched`, since the array need not extend beyond it.
    pub fn offsets(&self, field: &FieldParameter, touched: Bounds, strides: &[i64]) -> Vec<i64> {
        let spatial = field.axes.iter().map(|axis| {
            let points = self.first[axis]..self.first[axis] + self.size[axis];
            Vec::from_iter(points.map(|at| at.clamp(touched.lo[axis], touched.hi[axis] - 1)))
        });
        let data = field.data.iter().map(|&size| Vec::from_iter(0..size));
        let extend = |faster: Vec<i64>, (indices, stride): (Vec<i64>, &i64)| {
            let all = iproduct!(indices, &faster);
            all.map(|(index, offset)| index * stride + offset).collect()
        };
        spatial.chain(data).zip(strides).fold(vec![0], extend)
    }

    /// The size of the sample's elements in bytes, or `None` if the box is not valid for `field`,
    /// as in a damaged recording.
    pub fn bytes(&self, element: Scalar, field: &FieldParameter) -> Option<usize> {
        let fits = |axis: usize| {
            let (first, size) = (self.first[axis], self.size[axis]);
            i32::try_from(first).is_ok() && (size == 1 || size > 1 && field.axes.contains(axis))
        };
        let mut sizes = self.size.iter().chain(&field.data);
        let bytes = sizes.try_fold(element.bytes(), |all, &size| all.checked_mul(size as usize));
        bytes.filter(|_| (0..3).all(fits))
    }

    /// Tiles the sample's `elements` periodically over the part of `array` that lies within
    /// `region`. `field` describes the array.
    pub fn tile(&self, elements: &[u8], region: Bounds, field: &FieldParameter, array: &mut Array) {
        let along = |bounds: Bounds| -> [Range<i64>; 3] {
            array::from_fn(|axis| match field.axes.contains(axis) {
                true => bounds.range(axis),
                false => 0..1,
            })
        };
        let (held, region) = (along(field.bounds), along(region));
        let filled = held[0].start.max(region[0].start)..held[0].end.min(region[0].end);
        if filled.is_empty() {
            return;
        }
        let (element, width) = (array.element(), array.element().bytes());
        let [ni, nj, nk] = held.clone().map(|range| range.end - range.start);
        let wrapped = |axis: usize, at: i64| (at - self.first[axis]).rem_euclid(self.size[axis]);
        let (row_bytes, period) = (ni as usize * width, self.size[0] as usize * width);
        let rows = array.bytes_mut().par_chunks_mut(row_bytes).enumerate();
        let rows = rows.with_min_len(PARALLEL_CHUNK_BYTES.div_ceil(row_bytes));
        rows.for_each(|(number, row)| {
            let number = number as i64;
            let (j, k) = (
                held[1].start + number % nj,
                held[2].start + number / nj % nk,
            );
            if !region[1].contains(&j) || !region[2].contains(&k) {
                return;
            }
            let level = number / (nj * nk) * self.size[2] + wrapped(2, k);
            let source = (level * self.size[1] + wrapped(1, j)) as usize * period;
            let [start, end] = [filled.start, filled.end].map(|i| (i - held[0].start) as usize);
            let row = &mut row[start * width..end * width];
            let phase = wrapped(0, filled.start) as usize * width;
            repeat(&elements[source..][..period], phase, row);
            if element == Scalar::Bool {
                // Kernels rely on a Boolean being 0 or 1, which a recording does not guarantee.
                row.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
        });
    }
}

/// Fills `target` with repetitions of `pattern`, starting at byte `phase` of the pattern.
fn repeat(pattern: &[u8], phase: usize, target: &mut [u8]) {
    let mut done = pattern.len().min(target.len());
    let rotated = pattern[phase..].iter().chain(&pattern[..phase]);
    (target.iter_mut().zip(rotated)).for_each(|(to, from)| *to = *from);
    while done < target.len() {
        let more = done.min(target.len() - done);
        target.copy_within(..more, done);
        done += more;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(bounds: Bounds) -> FieldParameter {
        FieldParameter {
            axes: Axes::leading(2),
            bounds,
            data: Vec::new(),
            read: true,
            written: false,
        }
    }

    #[test]
    fn a_sample_is_taken_at_the_centre_and_within_what_is_touched() {
        let touched = Bounds::new([0, 0, 0], [4, 8, 1]);
        let sample = Sample::centred([4, 2], [8, 8, 5], Axes::leading(2), touched);
        assert_eq!((sample.first, sample.size), ([2, 3, 0], [4, 2, 1]));
        let offsets = sample.offsets(&field(touched), touched, &[1, 10]);
        assert_eq!(offsets, [32, 33, 33, 33, 42, 43, 43, 43]);
    }

    #[test]
    fn tiles_keep_the_sample_at_its_place_and_stay_in_their_region() {
        let sample = Sample {
            first: [1, 1, 0],
            size: [3, 2, 1],
            data: 0,
        };
        let mut array = Array::zeros(Scalar::I8, &[9, 3]).unwrap();
        let held = field(Bounds::new([-1, 0, 0], [8, 3, 1]));
        let region = Bounds::new([-5, 0, 0], [7, 2, 1]);
        sample.tile(&[1, 2, 3, 4, 5, 6], region, &held, &mut array);
        let rows = [
            [5, 6, 4, 5, 6, 4, 5, 6, 0],
            [2, 3, 1, 2, 3, 1, 2, 3, 0],
            [0; 9],
        ];
        assert_eq!(array.bytes(), rows.as_flattened());
    }
}
