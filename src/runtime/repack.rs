//! Copies between dense arrays and the padded buffers of a plan.

use std::ops::Range;

use halocline_dialects::ir::Memref;

/// Lays the elements of a dense array out in a buffer.
pub(super) fn pad(layout: &Memref, dense: &[u8], padded: &mut [u8]) {
    for (from, to) in rows(layout) {
        padded[to].copy_from_slice(&dense[from]);
    }
}

/// Gathers the elements of a buffer in a dense array.
pub(super) fn unpad(layout: &Memref, padded: &[u8], dense: &mut [u8]) {
    for (to, from) in rows(layout) {
        dense[to].copy_from_slice(&padded[from]);
    }
}

/// The bytes of each run of neighbouring elements: in the dense array, and in the buffer.
fn rows(layout: &Memref) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let dimensions = layout.sizes.iter().zip(&layout.strides).rev();
    let mut outer = dimensions.map(|(&size, &stride)| (size, stride)).peekable();
    let mut length = 1;
    while let Some((size, _)) = outer.next_if(|&(_, stride)| stride == length) {
        length *= size;
    }
    let outer: Vec<_> = outer.collect();
    let (bytes, offset) = (layout.element.bytes(), layout.offset);
    let run = move |first: i64| first as usize * bytes..(first + length) as usize * bytes;
    (0..outer.iter().map(|&(size, _)| size).product()).map(move |row: i64| {
        let (mut rest, mut first) = (row, offset);
        for &(size, stride) in &outer {
            first += rest % size * stride;
            rest /= size;
        }
        (run(row * length), run(first))
    })
}

#[cfg(test)]
mod tests {
    use halocline_dialects::ir::Scalar;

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
