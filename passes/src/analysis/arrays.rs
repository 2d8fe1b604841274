//! How a caller's own arrays lie in memory, where a function says so.

use std::mem::replace;

use halocline_core::{
    diagnostic::Result,
    element::Scalar,
    geometry::{Axes, Point},
    layout::{ArrayLayout, VECTOR_BYTES},
};
use halocline_dialects::{
    ir::{Attribute, Function, Rewriter},
    schedule::{Encoding, Values},
    stencil::Grid,
};
use itertools::Itertools;

use super::{declared_grid, is_carried};

/// On a function: for each argument `{strides = array<i64: ...>, phase = 8}`, or `{}` if its layout
/// is ours to choose.
pub const LAYOUTS: &str = "stencil.layouts";

/// On a function whose axes were permuted: its [`AxisOrder`].
pub const AXIS_ORDER: &str = "stencil.axes";

/// On a function: short for [`LAYOUTS`] that are all [dense](dense_layouts).
const DENSE: &str = "stencil.dense";

/// The widest vector of a GPU's thread, in elements of 32 bits.
pub const VECTOR_WORDS: i64 = VECTOR_BYTES as i64 / 4;

/// For each of a function's i, j and k, the axis of the user's program that it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AxisOrder(pub [usize; 3]);

/// The layout that a function states for each of its arguments.
pub fn array_layouts(function: Function) -> Result<Vec<Option<ArrayLayout>>> {
    let count = function.body().arguments().len();
    let Some(stated) = function.attribute(LAYOUTS) else {
        return match function.attribute(DENSE) {
            Some(_) => dense_layouts(function),
            None => Ok(vec![None; count]),
        };
    };
    let read = |entry: Attribute| {
        let phase = entry.entry("phase").and_then(Attribute::as_integer);
        Some(ArrayLayout {
            strides: entry.entry("strides")?.as_integers()?,
            phase: phase.map(|phase| phase as usize % VECTOR_BYTES),
        })
    };
    match stated.as_list().filter(|entries| entries.len() == count) {
        Some(entries) => Ok(entries.into_iter().map(read).collect()),
        None => Err(function.error(format!("`{LAYOUTS}` needs one entry for each argument"))),
    }
}

/// Whether a function runs on a caller's arrays, and not on buffers that Halocline lays out.
pub fn states_layouts(function: Function) -> bool {
    function
        .attribute(LAYOUTS)
        .or(function.attribute(DENSE))
        .is_some()
}

/// For each argument that is a field, the layout without padding in which i is the fastest axis and
/// the first element is aligned.
pub fn dense_layouts(function: Function) -> Result<Vec<Option<ArrayLayout>>> {
    let dense = |grid: Grid| {
        let (bounds, element) = (grid.bounds?, grid.element.as_scalar()?);
        let sizes = grid.axes.pick(bounds.size()).into_iter().chain(grid.data);
        let strides = sizes.scan(1, |next: &mut i64, size| {
            Some(replace(next, next.saturating_mul(size)))
        });
        let strides = strides.collect_vec();
        let corner = grid.axes.pick(bounds.lo).into_iter().zip(&strides);
        let origin = corner.fold(0, |at: i64, (n, &stride)| {
            at.wrapping_sub(n.wrapping_mul(stride))
        });
        let phase = Some((origin as usize).wrapping_mul(element.bytes()) % VECTOR_BYTES);
        Some(ArrayLayout { strides, phase })
    };
    let arguments = function.body().arguments().into_iter();
    arguments
        .map(|argument| Ok(declared_grid(function, argument)?.and_then(dense)))
        .collect()
}

/// States the layout of each argument. Fields that a time loop swaps keep only a phase that they share.
pub fn set_array_layouts<'a>(
    rewriter: &Rewriter<'a>,
    function: Function<'a>,
    layouts: &[Option<ArrayLayout>],
) {
    let context = function.context();
    let pairs = function.body().arguments().into_iter().zip(layouts);
    let swapped = pairs.clone().filter(|&(field, _)| is_carried(field));
    let agree = swapped.flat_map(|pair| pair.1).map(|l| l.phase).all_equal();
    let entries = pairs.map(|(field, layout)| {
        let mut entries = Vec::new();
        if let Some(ArrayLayout { strides, phase }) = layout {
            entries.push(("strides", context.integers(strides)));
            let phase = phase.filter(|_| agree || !is_carried(field));
            entries.extend(phase.map(|n| ("phase", context.integer(n as i64, Scalar::I64))));
        }
        context.dictionary(&entries)
    });
    rewriter.set_attribute(*function, LAYOUTS, context.list(&entries.collect_vec()));
}

impl AxisOrder {
    /// That of a program as it was written.
    pub const NATURAL: Self = Self([0, 1, 2]);

    /// That of a function.
    pub fn of(function: Function) -> Result<Self> {
        let Some(stated) = function.attribute(AXIS_ORDER) else {
            return Ok(Self::NATURAL);
        };
        (Values::Axes.check(AXIS_ORDER, stated)).map_err(|why| function.error(why))?;
        let axes = Point::decode(stated).expect("it was checked");
        Ok(Self(axes.map(|axis| axis as usize)))
    }

    /// Says that it is that of a function.
    pub fn state<'a>(self, rewriter: &Rewriter<'a>, function: Function<'a>) {
        let axes = function.context().integers(&self.0.map(|axis| axis as i64));
        rewriter.set_attribute(*function, AXIS_ORDER, axes);
    }

    /// For each dimension that a grid on the user's `axes` has now, the one that it was.
    pub fn dimensions(self, axes: Axes) -> Vec<usize> {
        let dimension = |axis| axes.iter().position(|own| own == axis);
        self.0.into_iter().filter_map(dimension).collect()
    }
}
