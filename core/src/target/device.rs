//! What a GPU allows, and what a Vulkan device can do.

use bitflags::bitflags;

use crate::{element::Scalar, geometry::Point};

/// The sizes that a launch must keep to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The threads of a block along x, y and z.
    pub block: Point,
    /// The threads of a block in all.
    pub block_size: i64,
    /// The blocks of a launch along x, y and z.
    pub grid: Point,
    /// The workgroup memory of a block.
    pub workgroup_bytes: i64,
    /// That of all blocks on a multiprocessor. Vulkan promises no more than one block's.
    pub chip_bytes: i64,
    /// The threads that run in step.
    pub subgroup: i64,
}

bitflags! {
    /// What Vulkan leaves open.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Features: u32 {
        /// `f64` in arithmetic and in buffers.
        const F64 = 1;
        /// The same of `i8`, in which booleans are stored too.
        const I8 = 1 << 1;
        /// The same of `i16`.
        const I16 = 1 << 2;
        /// A kernel may ask that signed zeros, infinities and NaN be kept.
        const SPECIALS_32 = 1 << 3;
        /// The same in `f64`.
        const SPECIALS_64 = 1 << 4;
        /// A kernel may ask that subnormal numbers be kept.
        const SUBNORMALS_32 = 1 << 5;
        /// The same in `f64`.
        const SUBNORMALS_64 = 1 << 6;
        /// A kernel may ask for rounding to the nearest, with ties to even.
        const ROUNDING_32 = 1 << 7;
        /// The same in `f64`.
        const ROUNDING_64 = 1 << 8;
        /// Its division rounds correctly.
        const DIVISION_32 = 1 << 9;
        /// The same in `f64`.
        const DIVISION_64 = 1 << 10;
        /// Its square root rounds correctly.
        const SQRT_32 = 1 << 11;
        /// The same in `f64`.
        const SQRT_64 = 1 << 12;
        /// Its multiply-add rounds once.
        const FMA_32 = 1 << 13;
        /// The same in `f64`.
        const FMA_64 = 1 << 14;
        /// It does so at least where no number is subnormal.
        const FUSES_32 = 1 << 15;
        /// The same in `f64`.
        const FUSES_64 = 1 << 16;
        /// It leaves a thread's loops once they have run for long.
        const CUTS_LOOPS = 1 << 17;
        /// It simplifies arithmetic on a constant zero, whatever the kernel asks.
        const FOLDS_ZEROS = 1 << 18;
    }
}

/// A Vulkan device, as far as the code for it depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    /// The sizes of its launches.
    pub limits: Limits,
    /// The bytes of its push constants.
    pub push_bytes: i64,
    /// What it can do.
    pub features: Features,
}

impl Limits {
    /// Those of every NVIDIA GPU under CUDA.
    pub const CUDA: Self = Self {
        block: [1024, 1024, 64],
        block_size: 1024,
        grid: [i32::MAX as i64, 65_535, 65_535],
        workgroup_bytes: 48 << 10,
        chip_bytes: 220_000,
        subgroup: 32,
    };

    /// The threads that a block should have side by side: a subgroup, and a line of memory.
    pub fn row(self) -> i64 {
        self.subgroup.max(Self::CUDA.subgroup).min(self.block[0])
    }

    /// Whether a block may have these threads.
    pub fn allow_block(self, threads: Point) -> bool {
        (0..3).all(|axis| (1..=self.block[axis]).contains(&threads[axis]))
            && threads.iter().product::<i64>() <= self.block_size
    }
}

impl Features {
    /// Of two that differ only in width, the one for this type of float.
    pub fn of_width(self, float: Scalar) -> Self {
        let narrow = Self::from_bits_retain(1 << self.bits().trailing_zeros());
        match float {
            Scalar::F32 => narrow,
            _ => self - narrow,
        }
    }

    /// Both widths of [`Self::SPECIALS_32`].
    pub const SPECIALS: Self = Self::SPECIALS_32.union(Self::SPECIALS_64);
    /// Both widths of [`Self::SUBNORMALS_32`].
    pub const SUBNORMALS: Self = Self::SUBNORMALS_32.union(Self::SUBNORMALS_64);
    /// Both widths of [`Self::ROUNDING_32`].
    pub const ROUNDING: Self = Self::ROUNDING_32.union(Self::ROUNDING_64);
    /// Both widths of [`Self::DIVISION_32`].
    pub const DIVISION: Self = Self::DIVISION_32.union(Self::DIVISION_64);
    /// Both widths of [`Self::SQRT_32`].
    pub const SQRT: Self = Self::SQRT_32.union(Self::SQRT_64);
    /// Both widths of [`Self::FMA_32`].
    pub const FMA: Self = Self::FMA_32.union(Self::FMA_64);
    /// Both widths of [`Self::FUSES_32`].
    pub const FUSES: Self = Self::FUSES_32.union(Self::FUSES_64);

    /// The operations for which there are routines, each after its name.
    pub const REPLACEABLE: [(&str, Self); 3] = [
        ("division", Self::DIVISION),
        ("sqrt", Self::SQRT),
        ("fma", Self::FMA),
    ];
}

impl Profile {
    /// What to compile for without a device. It trusts no operation that Vulkan lets be inexact.
    pub const PORTABLE: Self = Self {
        limits: Limits {
            grid: [65_535; 3],
            workgroup_bytes: 32 << 10,
            chip_bytes: 32 << 10,
            ..Limits::CUDA
        },
        push_bytes: 128,
        features: Features::F64
            .union(Features::I8)
            .union(Features::I16)
            .union(Features::SPECIALS)
            .union(Features::ROUNDING)
            .union(Features::FOLDS_ZEROS),
    };
}
