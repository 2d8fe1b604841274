//! Copies between dense host arrays and the padded, strided buffers of a plan.

use std::cmp::Reverse;

use halocline_core::{array::PARALLEL_CHUNK_BYTES, layout::Memref};
use rayon::prelude::*;

/// One dimension of a strided copy. `from` and `to` are the source and destination strides in
/// bytes.
#[derive(Clone, Copy)]
struct Dimension {
    size: usize,
    from: isize,
    to: isize,
}

/// Scatters a dense array into a buffer with `layout`, whose dimensions must not interleave.
pub fn pad(layout: &Memref, dense: &[u8], padded: &mut [u8]) {
    let (mut dimensions, bytes) = (dimensions(layout), layout.element.bytes());
    let (mut from, mut to) = (0, layout.offset as isize * bytes as isize);
    // Reverse the dimensions with negative strides, so that the buffer is filled in ascending order
    // of address.
    for each in dimensions.iter_mut().filter(|each| each.to < 0) {
        let last = each.size as isize - 1;
        (from, to) = (from + last * each.from, to + last * each.to);
        (each.from, each.to) = (-each.from, -each.to);
    }
    dimensions.retain(|each| each.to > 0);
    dimensions.sort_by_key(|each| Reverse(each.to));
    copy(
        &dimensions,
        bytes,
        (dense, from),
        &mut padded[to as usize..],
    );
}

/// Gathers the elements of a buffer with `layout` into a dense array.
pub fn unpad(layout: &Memref, padded: &[u8], dense: &mut [u8]) {
    let (mut dimensions, bytes) = (dimensions(layout), layout.element.bytes());
    for each in &mut dimensions {
        (each.from, each.to) = (each.to, each.from);
    }
    let first = layout.offset as isize * bytes as isize;
    copy(&dimensions, bytes, (padded, first), dense);
}

/// The dimensions of a copy from a dense array to a buffer with `layout`, slowest first. Those of
/// size 1 are left out.
fn dimensions(layout: &Memref) -> Vec<Dimension> {
    let bytes = layout.element.bytes() as i64;
    let dimension = |n: usize| Dimension {
        size: layout.sizes[n] as usize,
        from: (layout.sizes[n + 1..].iter().product::<i64>() * bytes) as isize,
        to: (layout.strides[n] * bytes) as isize,
    };
    let all = (0..layout.sizes.len()).map(dimension);
    all.filter(|each| each.size > 1).collect()
}

/// Does a strided copy of elements of size `bytes`, starting from byte `first` of `source` and from
/// the start of `target`. Large copies run in parallel.
fn copy(
    dimensions: &[Dimension],
    bytes: usize,
    (source, first): (&[u8], isize),
    target: &mut [u8],
) {
    let mut run = |length| target[..length].copy_from_slice(&source[first as usize..][..length]);
    match *dimensions {
        [] => run(bytes),
        [row] if [row.from, row.to] == [bytes as isize; 2] => run(row.size * bytes),
        [Dimension { size, from, to }, ref rest @ ..] => {
            let part = |(n, part): (usize, &mut [u8])| {
                copy(rest, bytes, (source, first + n as isize * from), part);
            };
            let (to, is_large) = (to as usize, size * to as usize > PARALLEL_CHUNK_BYTES);
            match is_large && !rest.is_empty() {
                true => target
                    .par_chunks_mut(to)
                    .take(size)
                    .enumerate()
                    .for_each(part),
                false => target.chunks_mut(to).take(size).enumerate().for_each(part),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use halocline_core::element::Scalar;

    use super::*;

    #[test]
    fn rows_land_at_their_strides_and_come_back() {
        let layout = Memref {
            element: Scalar::I8,
            sizes: vec![2, 2, 2],
            strides: vec![7, 3, 1],
            offset: 1,
        };
        let (dense, mut padded, mut back) = ([1, 2, 3, 4, 5, 6, 7, 8], [0; 13], [0; 8]);
        pad(&layout, &dense, &mut padded);
        assert_eq!(padded, [0, 1, 2, 0, 3, 4, 0, 0, 5, 6, 0, 7, 8]);
        unpad(&layout, &padded, &mut back);
        assert_eq!(back, dense);
    }
}
