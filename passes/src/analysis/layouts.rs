//! How fields lie in memory: as the function says of a caller's arrays. In all others i has unit
//! stride, and every row has one point aligned.

use std::collections::HashMap;

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    element::Scalar,
    geometry::Axes,
    layout::{ArrayLayout, Memref, VECTOR_BYTES},
    signature::UNUSED_FIELD,
};
use halocline_dialects::{
    ir::{Function, Op, Value},
    stencil::{Grid, Stage, Sweep},
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{Memory, array_layouts, is_carried};

/// The bytes of a cache line on a GPU, to which rows are aligned unless they are short.
const LINE_BYTES: usize = 128;

/// No machine has this much memory, and no index overflows below it.
const MAX_ELEMENTS: i64 = 1 << 52;

/// The memref type of each argument, allocation and carried field of a function, with the bytes to
/// which its pointer is aligned.
pub struct FieldLayouts<'a>(IndexMap<Value<'a>, (Memref, usize)>);

/// The type in which elements are kept: a boolean takes a byte.
pub fn stored_as(element: Scalar) -> Scalar {
    if element == Scalar::Bool {
        Scalar::I8
    } else {
        element
    }
}

impl<'a> FieldLayouts<'a> {
    /// Lays out the fields of a bufferised function.
    pub fn of(function: Function<'a>) -> Result<Self> {
        let mut values = function.body().arguments();
        for op in Stage::skeleton(*function) {
            if op.is("scf.for") {
                values.extend(op.body().arguments());
            }
            values.extend(op.results());
        }
        values.retain(|&value| value.ty().is_field() && Memory::of(value).base == value);
        let given = given(function, &values)?;
        let layout = |field: Value<'a>| {
            let too_large = || {
                Diagnostic::at(
                    field.location().place(),
                    format!("`{}` is too large for any memory", Memory::of(field).name()),
                )
            };
            let is_own = is_temporary(field);
            let (memref, alignment) = match given.get(&field) {
                Some(array) => {
                    let memref = as_given(&field.grid(), array).ok_or_else(too_large)?;
                    let alignment = array.alignment(memref.element);
                    (Some(memref), alignment)
                }
                None if is_own && is_swept_along_i(field) => {
                    (across_columns(field.grid()), LINE_BYTES)
                }
                None => (laid_out(&field.grid(), is_own), LINE_BYTES),
            };
            Ok((field, (memref.ok_or_else(too_large)?, alignment)))
        };
        values.into_iter().map(layout).try_collect().map(Self)
    }

    /// Each field that has memory of its own, with its type.
    pub fn iter(&self) -> impl Iterator<Item = (Value<'a>, &Memref)> {
        self.0.iter().map(|(&field, (memref, _))| (field, memref))
    }

    /// Whether `field` is one of these, or a component of one.
    pub fn has(&self, field: Value<'a>) -> bool {
        self.0.contains_key(&Memory::of(field).base)
    }

    /// The type of the memref that holds a field.
    pub fn memref(&self, field: Value<'a>) -> &Memref {
        &self.0[&Memory::of(field).base].0
    }

    /// The i that is aligned in every row of a field, and the most elements to which it is.
    pub fn row_alignment(&self, field: Value<'a>) -> (i64, i64) {
        let (memref, pointer) = &self.0[&Memory::of(field).base];
        let mut dimensions = memref.sizes.iter().zip(&memref.strides).rev();
        let has_rows = dimensions.next().is_some_and(|(_, &stride)| stride == 1);
        let rows = dimensions.filter_map(|(&size, &stride)| (size > 1).then_some(stride));
        let start = (pointer / memref.element.bytes()) as i64;
        let elements = 1 << rows.fold(start, |all, row| all | row).trailing_zeros();
        let first = field.grid().bounds.unwrap_or(UNUSED_FIELD).lo[0];
        (first - memref.offset, if has_rows { elements } else { 1 })
    }
}

/// Whether only this function's stages see `field`. Those that a time loop rotates must all be alike.
fn is_temporary(field: Value) -> bool {
    field.producer().is_some_and(|op| op.is("stencil.alloc")) && !is_carried(field)
}

/// Whether only sweeps along i use `field`, so that neighbouring threads never are neighbours in i.
fn is_swept_along_i(field: Value) -> bool {
    let runs_along_i = |user: Op| Sweep::of(user).is_some_and(|sweep| sweep.axis() == 0);
    field.grid().axes == Axes::ALL && field.users().into_iter().all(runs_along_i)
}

/// A temporary of three axes in which j has unit stride, and i comes next.
fn across_columns(grid: Grid) -> Option<Memref> {
    let bounds = grid.bounds?;
    let turned = (bounds.with_range(0, bounds.range(1))).with_range(1, bounds.range(0));
    let mut memref = laid_out(&grid.with_bounds(turned), true)?;
    let last = memref.sizes.len() - 1;
    memref.sizes.swap(last - 1, last);
    memref.strides.swap(last - 1, last);
    Some(memref)
}

/// The stated layouts: those of arguments, and of all `fields` that a time loop swaps with one.
fn given<'a>(
    function: Function<'a>,
    fields: &[Value<'a>],
) -> Result<HashMap<Value<'a>, ArrayLayout>> {
    let arguments = function.body().arguments().into_iter();
    let mut given = HashMap::new();
    for (argument, layout) in arguments.zip(array_layouts(function)?) {
        let Some((grid, layout)) = argument.ty().as_grid().zip(layout) else {
            continue;
        };
        let (name, rank) = (
            Memory::of(argument).name(),
            grid.axes.rank() + grid.data.len(),
        );
        if layout.strides.len() != rank {
            return Err(function.error(format!("the layout of `{name}` needs {rank} strides")));
        }
        given.insert(argument, layout);
    }
    let mut known = 0;
    while std::mem::replace(&mut known, given.len()) < known {
        for &field in fields {
            let alike = [vec![field], Memory::of(field).roots()].concat();
            let mut layouts = alike.iter().filter_map(|each| given.get(each).cloned());
            match layouts.all_equal_value() {
                Ok(layout) => given.extend(alike.iter().map(|&each| (each, layout.clone()))),
                Err(None) => {}
                Err(Some(_)) => {
                    let names = alike[1..].iter().filter(|root| root.producer().is_none());
                    let names = names.map(|&root| Memory::of(root).name()).join("` and `");
                    return Err(function.error(format!(
                        "a time loop swaps `{names}`, so their arrays need the same strides"
                    )));
                }
            }
        }
    }
    Ok(given)
}

/// A caller's array, from a pointer that is aligned and lies at or just before its lowest address.
fn as_given(grid: &Grid, array: &ArrayLayout) -> Option<Memref> {
    let (element, bounds) = (
        stored_as(grid.element.as_scalar()?),
        grid.bounds.unwrap_or(UNUSED_FIELD),
    );
    let sizes = [grid.axes.pick(bounds.size()), grid.data.clone()].concat();
    let dimensions = sizes.iter().zip(&array.strides);
    let reaches = dimensions.map(|(&size, &stride)| i128::from(size - 1) * i128::from(stride));
    if reaches.clone().map(i128::abs).sum::<i128>() >= MAX_ELEMENTS.into() {
        return None;
    }
    let back = -reaches.filter(|&reach| reach < 0).sum::<i128>();
    let corner = grid.axes.pick(bounds.lo).into_iter().zip(&array.strides);
    let corner = corner.map(|(first, &stride)| i128::from(first) * i128::from(stride));
    let lowest = (array.phase.unwrap_or(0) / element.bytes()) as i128 + corner.sum::<i128>() - back;
    let lanes = (array.alignment(element) / element.bytes()) as i128;
    Some(Memref {
        element,
        sizes: sizes.into_iter().rev().collect(),
        strides: array.strides.iter().rev().copied().collect(),
        offset: (back + lowest.rem_euclid(lanes)) as i64,
    })
}

/// The dimensions run from the last data dimension to i. Tiles begin at a stage's first point, so
/// that is aligned: a temporary's own first, and 0 in a parameter.
fn laid_out(grid: &Grid, is_temporary: bool) -> Option<Memref> {
    let (element, bounds) = (
        stored_as(grid.element.as_scalar()?),
        grid.bounds.unwrap_or(UNUSED_FIELD),
    );
    let mut sizes = [grid.axes.pick(bounds.size()), grid.data.clone()].concat();
    let row_bytes = bounds.size()[0] as usize * element.bytes();
    let alignment = match row_bytes {
        _ if bounds.size()[0] == 1 => 1,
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
