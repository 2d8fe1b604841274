//! How a caller's own arrays lie in memory, where a function says so.

use halocline_core::{
    diagnostic::Result,
    element::Scalar,
    geometry::Axes,
    layout::{ArrayLayout, VECTOR_BYTES},
};
use halocline_dialects::ir::{Attribute, Function, Rewriter};
use itertools::Itertools;

use super::is_carried;
use crate::autoschedule::schedule::permutation;

/// On a function: for each argument `{strides = array<i64: ...>, phase = 8}`, or `{}` if its layout
/// is ours to choose.
pub const LAYOUTS: &str = "stencil.layouts";

/// On a function whose axes were permuted: its [`AxisOrder`].
pub const AXIS_ORDER: &str = "stencil.axes";

/// For each of a function's i, j and k, the axis of the user's program that it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AxisOrder(pub [usize; 3]);

/// The layout that a function states for each of its arguments.
pub fn array_layouts(function: Function) -> Result<Vec<Option<ArrayLayout>>> {
    let count = function.body().arguments().len();
    let Some(stated) = function.attribute(LAYOUTS) else {
        return Ok(vec![None; count]);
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
        let stated = permutation(*function, AXIS_ORDER)?;
        Ok(stated.map_or(Self::NATURAL, |axes| Self(axes.map(|axis| axis as usize))))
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
