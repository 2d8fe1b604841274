//! How fields lie in memory: as the function says of a caller's arrays. In all others i has unit
//! stride and every row has one point aligned, unless the function asks for dense fields.

use std::{collections::HashMap, rc::Rc};

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    element::Scalar,
    geometry::{Axes, Bounds},
    layout::{ArrayLayout, Memref, VECTOR_BYTES},
    signature::UNUSED_FIELD,
};
use halocline_dialects::{
    ir::{Function, Op, Rewriter, Value},
    stencil::{Grid, Stage, Sweep},
};
use indexmap::IndexMap;
use itertools::Itertools;

use crate::{
    analysis::{LAYOUTS, Memory, array_layouts, flow::element_bytes, is_carried},
    autoschedule::{
        cpu::{VECTOR, is_streamed},
        schedule::DENSE,
    },
};

/// The bytes of a cache line on a GPU, to which rows are aligned unless they are short.
const LINE_BYTES: usize = 128;

/// The most outputs of a kernel that are streamed. A core has few buffers in which to gather lines.
const MAX_STREAMED: usize = 8;

/// No narrower element can be stored past the caches.
const LEAST_STREAMED_BYTES: usize = 4;

/// No machine has this much memory, and no index overflows below it.
const MAX_ELEMENTS: i64 = 1 << 52;

/// A field as the loops see it.
#[derive(Clone)]
pub struct FieldView<'a> {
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
    /// If `base` is a sliding buffer, the rows that it holds of one level.
    pub sliding_rows: Option<i64>,
    /// Whether stores to it bypass the caches.
    pub is_streamed: bool,
}

/// How the fields of a function lie in memory, as one kernel sees them.
#[derive(Clone)]
pub struct KernelLayouts<'a> {
    /// The memref type of each argument, allocation and carried field, with the bytes to which its
    /// pointer is aligned.
    memrefs: Rc<IndexMap<Value<'a>, (Memref, usize)>>,
    /// The temporaries that a sliding buffer stands for, each with that buffer and its rows.
    pub buffers: HashMap<Value<'a>, (Value<'a>, i64)>,
    /// The outputs whose stores bypass the caches.
    pub streamed: Vec<Value<'a>>,
    /// Whether the loops will be vectorised, and so must access single elements.
    pub is_vectorized: bool,
}

/// The type in which elements are kept: a boolean takes a byte.
pub fn stored_as(element: Scalar) -> Scalar {
    if element == Scalar::Bool {
        Scalar::I8
    } else {
        element
    }
}

impl<'a> KernelLayouts<'a> {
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
            let is_dense = function.attribute(DENSE).is_some() && !is_own;
            let (memref, alignment) = match given.get(&field) {
                Some(array) => {
                    let memref = as_given(&field.grid(), array).ok_or_else(too_large)?;
                    let alignment = array.alignment(memref.element);
                    (Some(memref), alignment)
                }
                None if is_own && is_swept_along_i(field) => {
                    (across_columns(field.grid()), LINE_BYTES)
                }
                None => (laid_out(&field.grid(), is_own, is_dense), LINE_BYTES),
            };
            Ok((field, (memref.ok_or_else(too_large)?, alignment)))
        };
        Ok(Self {
            memrefs: Rc::new(values.into_iter().map(layout).try_collect()?),
            buffers: HashMap::new(),
            streamed: Vec::new(),
            is_vectorized: false,
        })
    }

    /// The same for a kernel of these stages, which reads the fields `read`.
    pub fn within(&self, stages: &[Stage<'a>], read: &[Value<'a>]) -> Self {
        let is_unread = |&output: &Value<'a>| {
            let mut inputs = read.iter().filter(|input| input.ty().is_field());
            !self.buffers.contains_key(&output)
                && !inputs.any(|&input| Memory::of(input).may_alias(&Memory::of(output)))
        };
        // A caller's arrays often begin at one offset in their pages. Zen 3 then streams to several
        // of them at a fifth of the speed, whereas our own buffers are staggered.
        let has_own_buffers =
            Function::around(*stages[0]).is_some_and(|f| f.attribute(LAYOUTS).is_none());
        let most = if has_own_buffers { MAX_STREAMED } else { 1 };
        let streaming = stages.iter().filter(|stage| is_streamed(***stage));
        let outputs = streaming.flat_map(|stage| stage.destinations()).unique();
        let outputs = outputs.filter(|&output| element_bytes(output) >= LEAST_STREAMED_BYTES);
        // Boundary strips finish cache lines out of order, unless rows begin at whole lines as ours do.
        let writers = stages
            .iter()
            .flat_map(|stage| stage.destinations())
            .counts();
        let outputs = outputs.filter(|output| has_own_buffers || writers[output] == 1);
        Self {
            streamed: outputs.filter(is_unread).take(most).collect(),
            is_vectorized: stages[0].attribute(VECTOR).is_some(),
            ..self.clone()
        }
    }

    pub fn get(&self, field: Value<'a>) -> FieldView<'a> {
        let (Memory { base, component }, grid) = (Memory::of(field), field.grid());
        let (bounds, element) = (
            grid.bounds.unwrap_or(UNUSED_FIELD),
            grid.element.as_scalar(),
        );
        let (memref, pointer) = &self.memrefs[&base];
        let buffer = self.buffers.get(&field);
        let mut dimensions = memref.sizes.iter().zip(&memref.strides).rev();
        let has_rows = dimensions.next().is_some_and(|(_, &stride)| stride == 1);
        let rows = dimensions.filter_map(|(&size, &stride)| (size > 1).then_some(stride));
        let start = (pointer / memref.element.bytes()) as i64;
        FieldView {
            alignment: match has_rows && !self.is_vectorized {
                true => 1 << rows.fold(start, |all, row| all | row).trailing_zeros(),
                false => 1,
            },
            base: buffer.map_or(base, |buffer| buffer.0),
            sliding_rows: buffer.map(|buffer| buffer.1),
            is_streamed: self.streamed.contains(&field),
            component,
            bounds,
            element: element.unwrap_or(memref.element),
            aligned: bounds.lo[0] - memref.offset,
        }
    }

    /// The type of the memref that holds a field.
    pub fn memref(&self, field: Value<'a>) -> &Memref {
        &self.memrefs[&Memory::of(field).base].0
    }

    /// Turns the fields into memrefs. Their grids cannot be read after this.
    pub fn retype(self, rewriter: &Rewriter<'a>) {
        for (&field, (memref, _)) in &*self.memrefs {
            let ty = field.ty().context().memref(memref);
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
    let mut memref = laid_out(&grid.with_bounds(turned), true, false)?;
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
fn laid_out(grid: &Grid, is_temporary: bool, is_dense: bool) -> Option<Memref> {
    let (element, bounds) = (
        stored_as(grid.element.as_scalar()?),
        grid.bounds.unwrap_or(UNUSED_FIELD),
    );
    let mut sizes = [grid.axes.pick(bounds.size()), grid.data.clone()].concat();
    let row_bytes = bounds.size()[0] as usize * element.bytes();
    let alignment = match row_bytes {
        _ if is_dense || bounds.size()[0] == 1 => 1,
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
