//! How a caller's own arrays lie in memory, where a function says so.

use halocline_dialects::{
    diagnostic::Result,
    ir::{Attribute, Function, Rewriter, Scalar},
};
use itertools::Itertools;
use serde::Serialize;

use super::is_carried;
use crate::plan::schedule::VECTOR_BYTES;

/// On a function: for each argument `{strides = array<i64: ...>, phase = 8}`, or `{}` if its layout
/// is ours to choose.
pub const LAYOUTS: &str = "stencil.layouts";

/// Where the elements of a caller's array lie.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ArrayLayout {
    /// The elements between neighbours along each of its axes, and then along each data dimension.
    pub strides: Vec<i64>,
    /// The address of the point (0, 0, 0) modulo 16 bytes. Without it, only elements are aligned.
    pub phase: Option<usize>,
}

impl ArrayLayout {
    /// That of each argument of a function.
    pub fn all_of(function: Function) -> Result<Vec<Option<Self>>> {
        let count = function.body().arguments().len();
        let Some(stated) = function.attribute(LAYOUTS) else {
            return Ok(vec![None; count]);
        };
        let read = |entry: Attribute| {
            let phase = entry.entry("phase").and_then(Attribute::as_integer);
            Some(Self {
                strides: entry.entry("strides")?.as_integers()?,
                phase: phase.map(|phase| phase as usize % VECTOR_BYTES),
            })
        };
        match stated.as_list().filter(|entries| entries.len() == count) {
            Some(entries) => Ok(entries.into_iter().map(read).collect()),
            None => Err(function.error(format!("`{LAYOUTS}` needs one entry for each argument"))),
        }
    }

    /// States that of each argument. Those that a time loop swaps keep only a phase that they share.
    pub fn state<'a>(rewriter: &Rewriter<'a>, function: Function<'a>, layouts: &[Option<Self>]) {
        let context = function.context();
        let pairs = function.body().arguments().into_iter().zip(layouts);
        let swapped = pairs.clone().filter(|&(field, _)| is_carried(field));
        let agree = swapped.flat_map(|pair| pair.1).map(|l| l.phase).all_equal();
        let entries = pairs.map(|(field, layout)| {
            let mut entries = Vec::new();
            if let Some(Self { strides, phase }) = layout {
                entries.push(("strides", context.integers(strides)));
                let phase = phase.filter(|_| agree || !is_carried(field));
                entries.extend(phase.map(|n| ("phase", context.integer(n as i64, Scalar::I64))));
            }
            context.dictionary(&entries)
        });
        rewriter.set_attribute(*function, LAYOUTS, context.list(&entries.collect_vec()));
    }

    /// The bytes to which the pointer that a kernel is passed for it is aligned.
    pub fn alignment(&self, element: Scalar) -> usize {
        self.phase.map_or(element.bytes(), |_| VECTOR_BYTES)
    }
}
