//! How fields lie in memory: i has unit stride, and every row has one point aligned, unless the
//! function asks for dense fields.

use halocline_dialects::{
    diagnostic::{Diagnostic, Result},
    geometry::Bounds,
    ir::{Function, Memref, Op, Rewriter, Scalar, Value},
    stencil::{Grid, Stage},
};
use indexmap::IndexMap;

use crate::{
    analysis::{Memory, UNUSED_FIELD},
    plan::schedule::{DENSE, VECTOR_BYTES},
};

/// The bytes of a cache line on a GPU, to which rows are aligned unless they are short.
const LINE_BYTES: usize = 128;

/// No machine has this much memory, and no index overflows below it.
const MAX_ELEMENTS: i64 = 1 << 52;

/// A field as the loops see it.
#[derive(Clone)]
pub struct Layout<'a> {
    /// The value that becomes its memref.
    pub base: Value<'a>,
    /// Its data indices, if it is a component of that.
    pub component: Vec<i64>,
    pub bounds: Bounds,
    pub element: Scalar,
    /// The i that is aligned in every row.
    pub aligned: i64,
    /// The most elements to which it is aligned.
    pub alignment: i64,
}

/// The memref type of each argument, allocation and carried field of a function.
pub struct Layouts<'a>(IndexMap<Value<'a>, Memref>);

/// The type in which elements are kept: a boolean takes a byte.
pub fn stored_as(element: Scalar) -> Scalar {
    if element == Scalar::Bool {
        Scalar::I8
    } else {
        element
    }
}

impl<'a> Layouts<'a> {
    pub fn of(function: Function<'a>) -> Result<Self> {
        let mut values = function.body().arguments();
        for op in Stage::skeleton(*function) {
            if op.is("scf.for") {
                values.extend(op.body().arguments());
            }
            values.extend(op.results());
        }
        values.retain(|&value| value.ty().is_field() && Memory::of(value).base == value);
        let layout = |field: Value<'a>| {
            let too_large = || {
                Diagnostic::at(
                    field.location().place(),
                    format!("`{}` is too large for any memory", Memory::of(field).name()),
                )
            };
            let is_own = is_temporary(field);
            let is_dense = function.attribute(DENSE).is_some() && !is_own;
            Ok((
                field,
                laid_out(&field.grid(), is_own, is_dense).ok_or_else(too_large)?,
            ))
        };
        values
            .into_iter()
            .map(layout)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn get(&self, field: Value<'a>) -> Layout<'a> {
        let (Memory { base, component }, grid) = (Memory::of(field), field.grid());
        let (bounds, element) = (
            grid.bounds.unwrap_or(UNUSED_FIELD),
            grid.element.as_scalar(),
        );
        let memref = &self.0[&base];
        let rows = memref.strides.iter().rev().skip(1);
        Layout {
            alignment: 1
                << rows
                    .map(|stride| stride.trailing_zeros())
                    .min()
                    .unwrap_or(4)
                    .min(4),
            base,
            component,
            bounds,
            element: element.unwrap_or(memref.element),
            aligned: bounds.lo[0] - memref.offset,
        }
    }

    /// Turns the fields into memrefs. Their grids cannot be read after this.
    pub fn retype(self, rewriter: &Rewriter<'a>) {
        for (field, memref) in self.0 {
            let ty = field.ty().context().memref(&memref);
            rewriter.set_type(field, ty);
            if let Some(alloc) = field.producer().filter(|op| op.is("stencil.alloc")) {
                // At the start, where it stays in the entry block once loops have become branches.
                let memory = rewriter
                    .at_start(alloc.block())
                    .at(alloc.location())
                    .op("memref.alloc")
                    .segments(&[&[], &[]])
                    .value(ty);
                rewriter.replace_uses(field, memory);
            }
        }
    }
}

/// Whether only this function's stages see `field`. Those that a time loop rotates must all be alike.
fn is_temporary(field: Value) -> bool {
    let rotates = |user: &Op| user.name().starts_with("scf.");
    field.producer().is_some_and(|op| op.is("stencil.alloc")) && !field.users().iter().any(rotates)
}

/// The dimensions run from the last data dimension to i. Tiles begin at a stage's first point, so
/// that is aligned: a temporary's own first, and 0 in a parameter.
fn laid_out(grid: &Grid, is_temporary: bool, is_dense: bool) -> Option<Memref> {
    let (element, bounds) = (
        stored_as(grid.element.as_scalar()?),
        grid.bounds.unwrap_or(UNUSED_FIELD),
    );
    let mut sizes = [grid.axes.pick(bounds.size()), grid.data.clone()].concat();
    let row_bytes = bounds.size()[0] as usize * element.bytes();
    let alignment = match row_bytes {
        _ if is_dense || !grid.axes.contains(0) => 1,
        bytes if bytes < 2 * LINE_BYTES => VECTOR_BYTES / element.bytes(),
        _ => LINE_BYTES / element.bytes(),
    } as i64;
    let (mut strides, mut next) = (Vec::new(), 1i64);
    for &size in &sizes {
        strides.push(next);
        next = next
            .checked_mul(size)
            .filter(|&elements| elements < MAX_ELEMENTS)?;
        next += (-next).rem_euclid(alignment);
    }
    sizes.reverse();
    strides.reverse();
    Some(Memref {
        element,
        sizes,
        strides,
        offset: if is_temporary {
            0
        } else {
            bounds.lo[0].rem_euclid(alignment)
        },
    })
}
