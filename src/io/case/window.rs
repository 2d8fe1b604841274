//! Boxes within arrays, so that inputs and outputs can go piece by piece.

use std::ops::Range;

use halocline_core::{array::Array, diagnostic::Result, signature::Signature};
use itertools::Itertools;
use rayon::prelude::*;

/// A range of indices along each dimension of a parameter's array. A scalar's has no ranges.
pub type Window = Vec<Range<usize>>;

/// Gives the values of a parameter, by its number, in a window that is not empty.
pub type Fetch<'f> = dyn FnMut(usize, &Window) -> Result<Array> + 'f;

/// The most elements that are on their way at once: 16 MiB of the widest type.
pub const PIECE: usize = 2 << 20;

/// Where the elements of a window lie when they are packed without gaps.
pub struct Packed {
    window: Window,
    strides: Vec<usize>,
}

pub fn whole(shape: &[usize]) -> Window {
    shape.iter().map(|&size| 0..size).collect()
}

/// The whole of each parameter.
pub fn all(signature: &Signature) -> Vec<Window> {
    let parameters = signature.parameters.iter();
    parameters.map(|each| whole(&each.shape())).collect()
}

pub fn sizes(window: &Window) -> Vec<usize> {
    window.iter().map(Range::len).collect()
}

pub fn count(window: &Window) -> usize {
    window.iter().map(Range::len).product()
}

/// What lies in both, if anything does.
pub fn overlap(a: &Window, b: &Window) -> Option<Window> {
    let common = |(a, b): (&Range<usize>, &Range<usize>)| {
        Some(a.start.max(b.start)..a.end.min(b.end)).filter(|range| !range.is_empty())
    };
    a.iter().zip(b).map(common).collect()
}

/// The dimensions of an [`Array`], from the one that varies fastest.
pub fn fortran_order(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// Cuts a window into pieces of at most `most` elements, which follow each other when it is packed
/// in `order`.
pub fn pieces(window: &Window, order: &[usize], most: usize) -> impl Iterator<Item = Window> {
    let mut room = most;
    let cut = |&dimension: &usize| {
        let length = window[dimension].len();
        let step = length.min(room).max(1);
        room /= length.max(1);
        (dimension, step, length.div_ceil(step))
    };
    let cuts = order.iter().map(cut).collect_vec();
    let total = cuts.iter().map(|&(_, _, parts)| parts).product();
    (0..total).map(move |mut rest: usize| {
        let mut piece = window.clone();
        for &(dimension, step, parts) in &cuts {
            let start = window[dimension].start + rest % parts * step;
            piece[dimension] = start..window[dimension].end.min(start + step);
            rest /= parts;
        }
        piece
    })
}

/// Cuts a window, whose last dimension varies fastest, between blocks of the shape `block`. A piece has
/// at most `most` elements, or else is of one block.
pub fn blocks(window: &Window, block: &[usize], most: usize) -> Vec<Window> {
    let sides = || window.iter().zip(block);
    let grid = sides()
        .map(|(range, side)| range.start / side..range.end.div_ceil(*side))
        .collect();
    let volume: usize = sides()
        .map(|(range, &side)| range.len().clamp(1, side))
        .product();
    let points = |piece: Window| {
        let ranges = piece
            .iter()
            .zip(block)
            .map(|(range, side)| range.start * side..range.end * side);
        overlap(&ranges.collect(), window)
    };
    let order = (0..window.len()).rev().collect_vec();
    pieces(&grid, &order, most / volume)
        .filter_map(points)
        .collect()
}

/// Reverses packed elements of `width` bytes along one of `sizes`, of which the last varies fastest.
pub fn reverse(bytes: &mut [u8], sizes: &[usize], dimension: usize, width: usize) {
    let run = width * sizes[dimension + 1..].iter().product::<usize>();
    for block in bytes.chunks_exact_mut((run * sizes[dimension]).max(1)) {
        let mut runs = block.chunks_exact_mut(run);
        while let (Some(front), Some(back)) = (runs.next(), runs.next_back()) {
            front.swap_with_slice(back);
        }
    }
}

/// A copy of what an array holds in a window.
pub fn cut(array: &Array, window: &Window) -> Result<Array> {
    let mut part = Array::zeros(array.element(), &sizes(window))?;
    copy(
        (array.bytes(), &Packed::fortran(&whole(array.shape()))),
        (part.bytes_mut(), &Packed::fortran(window)),
        window,
        array.element().bytes(),
    );
    Ok(part)
}

/// Copies the elements of `part`, of `width` bytes each, between two windows that include it.
pub fn copy(
    (source, from): (&[u8], &Packed),
    (target, to): (&mut [u8], &Packed),
    part: &Window,
    width: usize,
) {
    let (length, steps) = (row_length(part), (from.step(), to.step()));
    let (runs, bytes) = match steps {
        (1, 1) => (1, length * width),
        _ => (length, width),
    };
    for (read, write) in from.rows(part).zip(to.rows(part)) {
        for n in 0..runs {
            let run = &source[(read + n * steps.0) * width..][..bytes];
            target[(write + n * steps.1) * width..][..bytes].copy_from_slice(run);
        }
    }
}

/// Fills `part` of an array that holds `window`, on all cores. `store` is told where each element
/// lies in `from`.
pub fn convert(
    from: &Packed,
    (array, window): (&mut Array, &Window),
    part: &Window,
    store: impl Fn(usize, &mut [u8]) + Sync,
) {
    let (width, length, step) = (array.element().bytes(), row_length(part), from.step());
    let (mut rest, mut passed, mut rows) = (array.bytes_mut(), 0, Vec::new());
    for (read, write) in from.rows(part).zip(Packed::fortran(window).rows(part)) {
        let row;
        (row, rest) = rest[(write - passed) * width..].split_at_mut(length * width);
        passed = write + length;
        rows.push((read, row));
    }
    rows.into_par_iter().for_each(|(read, row)| {
        for (n, bytes) in row.chunks_exact_mut(width).enumerate() {
            store(read + n * step, bytes);
        }
    });
}

fn row_length(window: &Window) -> usize {
    window.first().map_or(1, Range::len)
}

impl Packed {
    /// `order` lists the dimensions from the one that varies fastest.
    pub fn new(window: &Window, order: &[usize]) -> Self {
        let (mut strides, mut stride) = (vec![0; window.len()], 1);
        for &dimension in order {
            strides[dimension] = stride;
            stride *= window[dimension].len();
        }
        let window = window.clone();
        Self { window, strides }
    }

    /// As in an [`Array`].
    pub fn fortran(window: &Window) -> Self {
        Self::new(window, &fortran_order(window.len()))
    }

    /// From the first to the last element of a part that is not empty.
    pub fn span(&self, part: &Window) -> Range<usize> {
        let last = self.position(part.iter().map(|range| range.end - 1));
        self.position(part.iter().map(|range| range.start))..last + 1
    }

    /// The index of the element at a position.
    pub fn index(&self, position: usize) -> Vec<usize> {
        let dimensions = self.window.iter().zip(&self.strides);
        dimensions
            .map(|(range, stride)| range.start + position / stride % range.len())
            .collect()
    }

    /// The position of the element at an index.
    pub fn position(&self, index: impl Iterator<Item = usize>) -> usize {
        itertools::izip!(index, &self.window, &self.strides)
            .map(|(index, range, stride)| (index - range.start) * stride)
            .sum()
    }

    /// The distance between neighbours along the first dimension.
    fn step(&self) -> usize {
        self.strides.first().copied().unwrap_or(1)
    }

    /// Where each row of `part` along the first dimension starts.
    fn rows(&self, part: &Window) -> impl Iterator<Item = usize> {
        (0..count(part) / row_length(part).max(1)).map(move |row| {
            let mut rest = row * row_length(part);
            self.position(part.iter().map(|range| {
                let index = range.start + rest % range.len();
                rest /= range.len();
                index
            }))
        })
    }
}
