//! The attributes that state the memory layout of a caller's arrays, and a function's axis order.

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

/// Function attribute with one entry for each argument: `{strides = array<i64: ...>, phase = 8}`,
/// or `{}` if the compiler may choose the layout. See [`ArrayLayout`] for the units.
pub const LAYOUTS: &str = "stencil.layouts";

/// Function attribute that holds the [`AxisOrder`], once `stencil-permute-axes` has changed it.
pub const AXIS_ORDER: &str = "stencil.axes";

/// Function attribute that is short for [`LAYOUTS`] in which every field is [dense](dense_layouts).
const DENSE: &str = "stencil.dense";

/// The number of 32-bit elements in the widest vector load or store of a GPU thread.
pub const VECTOR_WORDS: i64 = VECTOR_BYTES as i64 / 4;

/// For each of a function's i, j and k, the axis of the user's program that it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AxisOrder(pub [usize; 3]);

/// The layout that a function states for each of its arguments; `None` where it states none.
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

/// The dense layout of each argument that is a field: no padding, i as the fastest axis, and the
/// first element aligned to a vector.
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

/// Records the layout of each argument in [`LAYOUTS`]. Fields that a time loop swaps trade arrays,
/// so their alignment phase is recorded only if all of them have the same one.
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
    /// The order i, j, k of a program whose axes have not been permuted.
    pub const NATURAL: Self = Self([0, 1, 2]);

    /// Reads a function's axis order from [`AXIS_ORDER`]; [`Self::NATURAL`] if it has none.
    pub fn of(function: Function) -> Result<Self> {
        let Some(stated) = function.attribute(AXIS_ORDER) else {
            return Ok(Self::NATURAL);
        };
        (Values::Axes.check(AXIS_ORDER, stated)).map_err(|why| function.error(why))?;
        let axes = Point::decode(stated).expect("it was checked");
        Ok(Self(axes.map(|axis| axis as usize)))
    }

    /// Records this order in the function's [`AXIS_ORDER`] attribute.
    pub fn state<'a>(self, rewriter: &Rewriter<'a>, function: Function<'a>) {
        let axes = function.context().integers(&self.0.map(|axis| axis as i64));
        rewriter.set_attribute(*function, AXIS_ORDER, axes);
    }

    /// For each dimension of a permuted grid, the dimension that it was in the user's grid on
    /// `axes`. For example, the order `[2, 1, 0]` gives `[1, 0]` for a grid on i and k.
    pub fn dimensions(self, axes: Axes) -> Vec<usize> {
        let dimension = |axis| axes.iter().position(|own| own == axis);
        self.0.into_iter().filter_map(dimension).collect()
    }
}
