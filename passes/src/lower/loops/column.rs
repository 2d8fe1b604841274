//! States that nothing but their sweep sees, kept with the thread and not in main memory.

use halocline_dialects::{
    diagnostic::Result,
    geometry::Bounds,
    ir::{Builder, Scalar, Value},
    stencil::Sweep,
};
use indexmap::IndexMap;

use super::{layout::stored_as, nest::plus};
use crate::{
    analysis::Depth,
    plan::{resident_fields, schedule::RESIDENT},
};

/// The states of a sweep that its `stencil.resident` has room for.
#[derive(Default)]
pub struct Columns<'a> {
    axis: usize,
    states: IndexMap<Value<'a>, Depth>,
    buffers: Vec<Value<'a>>,
    /// The first coordinate and the width of the row, if a thread has many columns.
    row: Option<(Value<'a>, i64)>,
}

/// The axis along which lies a row of the columns of a sweep along `axis`.
pub fn row_axis(axis: usize) -> usize {
    usize::from(axis == 0)
}

impl<'a> Columns<'a> {
    pub fn of(sweep: Sweep<'a>, bounds: Bounds) -> Result<Self> {
        Ok(Self {
            axis: sweep.axis(),
            states: resident_fields(sweep, bounds)?.into_iter().collect(),
            ..Self::default()
        })
    }

    /// The bytes of one column of them all.
    pub fn bytes(&self) -> i64 {
        self.states.values().map(|depth| depth.bytes).sum()
    }

    pub fn has(&self, field: Value<'a>) -> bool {
        self.states.contains_key(&field)
    }

    /// Makes room for one column of each, or for a row of columns.
    pub fn allocate(&mut self, builder: Builder<'a>, row: Option<(Value<'a>, i64)>) {
        let context = builder.context();
        let buffer = |(field, depth): (&Value<'a>, &Depth)| {
            let element = stored_as(field.grid().element.as_scalar().unwrap_or(Scalar::F64));
            let size = depth.levels * row.map_or(1, |row| row.1);
            let op = builder.op("memref.alloca").segments(&[&[], &[]]);
            op.attribute("alignment", row.map(|_| context.integer(64, Scalar::I64)))
                .attribute(RESIDENT, context.unit())
                .value(context.parse_type(&format!("memref<{size}x{element}>")))
        };
        (self.buffers, self.row) = (self.states.iter().map(buffer).collect(), row);
    }

    /// The memref and the index of a state of theirs, given its distances from the field's corner.
    pub fn address(
        &self,
        builder: Builder<'a>,
        field: Value<'a>,
        indices: &[Value<'a>],
    ) -> Option<Vec<Value<'a>>> {
        let (number, _, depth) = self.states.get_full(&field)?;
        let grid = field.grid();
        let mut index = match grid.axes.iter().position(|axis| axis == self.axis) {
            Some(dimension) if depth.wraps => builder.compute(
                "arith.andi",
                &[indices[dimension], builder.index(depth.levels - 1)],
            ),
            Some(dimension) => indices[dimension],
            None => builder.index(0),
        };
        if let Some((first, width)) = self.row {
            let across = row_axis(self.axis);
            let corner = grid.bounds.map_or(0, |bounds| bounds.lo[across]);
            let own = indices[grid.axes.iter().filter(|&axis| axis < across).count()];
            let along = builder.compute("arith.subi", &[own, plus(builder, first, -corner)]);
            let level = builder.compute("arith.muli", &[index, builder.index(width)]);
            index = builder.compute("arith.addi", &[level, along]);
        }
        Some(vec![self.buffers[number], index])
    }
}
