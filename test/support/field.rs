//! Arrays for tests, and their `.npy` files.

use std::{fmt::Debug, fs, path::Path};

use npyz::{Order, WriterBuilder};

/// A type that a field can hold.
pub trait Element: npyz::AutoSerialize + npyz::Deserialize + Copy + Debug {}

impl<T: npyz::AutoSerialize + npyz::Deserialize + Copy + Debug> Element for T {}

/// An array in Fortran order (i has unit stride), including its halo.
#[derive(Clone, Debug, PartialEq)]
pub struct Field<T> {
    pub shape: Vec<usize>,
    pub values: Vec<T>,
}

/// The indices of the elements of an array, in the order of [`Field::values`].
fn indices<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..shape.iter().product()).map(move |mut rest: usize| {
        shape.map(|size| {
            let index = rest % size;
            rest /= size;
            index
        })
    })
}

impl<T: Element> Field<T> {
    /// The array whose element at each index, counted from 0, is `value(index)`.
    pub fn from_fn<const N: usize>(shape: [usize; N], value: impl FnMut([usize; N]) -> T) -> Self {
        Self {
            shape: shape.to_vec(),
            values: indices(shape).map(value).collect(),
        }
    }

    /// An array of one dimension.
    pub fn line(values: &[T]) -> Self {
        Self::from_fn([values.len()], |[n]| values[n])
    }

    pub fn write(&self, path: &Path) {
        let shape: Vec<u64> = self.shape.iter().map(|&size| size as u64).collect();
        let options = npyz::WriteOptions::new().default_dtype().shape(&shape);
        let mut bytes = Vec::new();
        let options = options.order(Order::Fortran).writer(&mut bytes);
        let mut writer = options.begin_nd().unwrap();
        writer.extend(self.values.iter().copied()).unwrap();
        writer.finish().unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn read(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap_or_else(|why| panic!("{}: {why}", path.display()));
        let file = npyz::NpyFile::new(&bytes[..]).unwrap();
        let shape: Vec<usize> = file.shape().iter().map(|&size| size as usize).collect();
        let strides = file.strides().to_vec();
        let stored: Vec<T> = file.into_vec().unwrap();
        let element = |number: usize| {
            let step = |(position, rest), (size, &stride): (&usize, &u64)| {
                (position + rest % size * stride as usize, rest / size)
            };
            stored[shape.iter().zip(&strides).fold((0, number), step).0]
        };
        let values = (0..stored.len()).map(element).collect();
        Self { shape, values }
    }
}

impl<T: Element + PartialEq + bytemuck::NoUninit> Field<T> {
    /// Panics unless this array and `expected` have the same shape and bits. All NaNs count as
    /// equal.
    #[track_caller]
    pub fn assert_same(&self, expected: &Self, context: &str) {
        assert_eq!(self.shape, expected.shape, "{context}");
        let is_nan = |value: &T| value.ne(value);
        let same =
            |(a, b)| bytemuck::bytes_of(a) == bytemuck::bytes_of(b) || is_nan(a) && is_nan(b);
        if let Some(n) = self
            .values
            .iter()
            .zip(&expected.values)
            .position(|pair| !same(pair))
        {
            let (found, expected) = (self.values[n], expected.values[n]);
            let shape = &self.shape;
            panic!("{context}: element {n} of {shape:?} is {found:?}, not {expected:?}");
        }
    }
}
