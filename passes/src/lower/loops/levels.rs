//! Software-pipelines a sweep's run of levels in unrolled batches. The loads of the next batch are
//! in flight while the current one computes, and values that later levels reuse stay in registers.
//!
//! ```text
//! load batch 0;  for each batch but the last { load the next; compute };  compute the last
//! ```
//!
//! Batches load into registers with plain loads. On a tridiagonal solve, `cp.async` into workgroup
//! memory gained only about 1%, and streaming loads and stores gained nothing.

use std::{collections::HashSet, ops::Range};

use halocline_core::{
    diagnostic::Result,
    geometry::{Bounds, Point, Region, add, step},
};
use halocline_dialects::{
    ir::{Builder, Value, ops::arith},
    stencil::{Levels, Reference, Sweep},
};
use indexmap::IndexSet;
use itertools::Itertools;

use super::{
    column::Column,
    lookahead::Streams,
    transpose::{Square, transpose},
};
use crate::{
    analysis::{Memory, access_footprints, flow::BlockFrequencies},
    transform::splice::Splicer,
};

/// An element of a field, at an offset from the first level of a batch.
type Element<'a> = (Value<'a>, Point);

fn in_batches<'a>(builder: Builder<'a>, run: &Run<'_, '_, 'a>, size: i64) -> Result<()> {
    let range = &run.range;
    // The last batch is peeled and never empty, so that guards against the last level fold away
    // inside the loop.
    let whole = (range.end - range.start - 1) / size;
    let rest = range.end - range.start - whole * size;
    let held = run.held(if whole > 0 { size } else { rest });

    let squares = if whole > 0 {
        run.squares(&held, size)
    } else {
        Vec::new()
    };
    let is_in_square = |&(field, offset): &Element<'a>| {
        let mut own = squares.iter().filter(|square| square.field == field);
        own.any(|square| square.offsets().contains(&offset))
    };
    let single = held
        .iter()
        .copied()
        .filter(|element| !is_in_square(element));
    let single = single.collect_vec();

    let mut start = run.batch(builder.index(run.level(0)), 0..1, size);
    start.load(builder, single.iter().copied());
    let mut values = start.values(single.iter().copied());
    values.extend(start.load_squares(builder, &squares, 0));
    if whole > 0 {
        let limits = [0, whole * size, size].map(|limit| builder.index(limit));
        let (op, inside) = builder.carrying_loop(limits, &values);
        let arguments = op.body().arguments();
        let onward = if run.direction > 0 {
            arith::ADDI
        } else {
            arith::SUBI
        };
        let level = inside.compute(onward, &[inside.index(run.level(0)), arguments[0]]);

        let mut each = run.batch(level, 0..whole, size);
        let coming = each.load_squares(inside, &squares, size);
        each.receive(inside, &single, &squares, &arguments[1..]);
        let (next, written) = (
            single.iter().map(|&element| run.later(element, size)),
            run.written(size),
        );
        each.load(
            inside,
            next.clone().filter(|element| !written.contains(element)),
        );
        let carried = each.compute(inside, size, run.outputs(size))?.values(next);
        inside.scf_yield(&[carried, coming].concat());
        values = op.results();
    }
    let mut last = run.batch(
        builder.index(run.level(whole * size)),
        whole..whole + 1,
        size,
    );
    last.receive(builder, &single, &squares, &values);
    let outputs = if rest == size {
        run.outputs(size)
    } else {
        Vec::new()
    };
    last.compute(builder, rest, outputs).map(drop)
}

fn is_read(grid: Value) -> bool {
    let mut references = grid.users().into_iter().filter_map(Reference::of);
    references.any(|reference| reference.written.is_none())
}

/// The reads and writes of one segment of a `stencil.levels`, for lowering it in batches.
pub struct Run<'r, 'l, 'a> {
    column: &'r Column<'l, 'a>,
    streams: &'r Streams<'a>,
    sweep: Sweep<'a>,
    levels: Levels<'a>,
    /// The levels that are being lowered.
    range: Range<i64>,
    bounds: Bounds,
    direction: i64,
    /// The accesses of one level that can be kept in registers, in order, each with whether it is a
    /// write.
    accesses: Vec<(Element<'a>, bool)>,
    /// The thread's index in its group, if groups of threads transpose their accesses.
    rank: Option<Value<'a>>,
}

/// The state of emitting one batch of levels.
struct Batch<'r, 'l, 'a> {
    run: &'r Run<'r, 'l, 'a>,
    column: Column<'l, 'a>,
    /// The points at which the batch's first level may lie at run time.
    points: Bounds,
}

impl<'r, 'l, 'a> Run<'r, 'l, 'a> {
    /// Analyses the segment of `levels` that `column.segment` selects.
    pub fn of(
        sweep: Sweep<'a>,
        levels: Levels<'a>,
        frequencies: &BlockFrequencies<'a>,
        column: &'r Column<'l, 'a>,
        streams: &'r Streams<'a>,
        rank: Option<Value<'a>>,
    ) -> Self {
        let bounds = sweep.bounds().expect("the `outs` form has bounds");
        let references = levels
            .descendants()
            .into_iter()
            .filter_map(|op| Some((op, Reference::of(op)?)));
        let (mut accesses, mut uncertain) = (Vec::new(), HashSet::new());
        for (op, reference) in references {
            // The body's arguments are in the same order as the sweep's operands, which are the
            // fields.
            let field = sweep.operand(reference.grid.position());
            let offset = reference.offset().filter(|_| reference.data.is_empty());
            let (writes, phase) = (reference.written.is_some(), levels.phases()[0]);
            let is_regular = match writes {
                true => op.block().parent() == *levels,
                false => {
                    frequencies.of_op(op) >= BlockFrequencies::MOST * frequencies.of_block(phase)
                }
            };
            match offset.filter(|_| is_regular) {
                Some(offset) => accesses.push(((field, offset), writes)),
                None => uncertain.extend(writes.then_some(field)),
            }
        }
        // Leave out fields with a conditional or computed write, which would make a register stale,
        // and sliding windows, which are in registers already.
        accesses.retain(|((field, _), _)| {
            !uncertain.contains(field) && !column.storage.is_window(*field)
        });
        Self {
            column,
            streams,
            sweep,
            levels,
            range: column.segment.clone(),
            bounds,
            direction: levels.direction(),
            accesses,
            rank,
        }
    }

    /// Emits the run in batches of `size` levels.
    pub fn lower(mut self, builder: Builder<'a>, size: i64) -> Result<()> {
        for range in self.segments(size) {
            self.range = range;
            in_batches(builder, &self, size)?;
        }
        Ok(())
    }

    /// Splits the levels into an alignment prologue and the rest, in execution order. In a sweep
    /// along i a batch is contiguous in memory, and LLVM vectorises its accesses if it is aligned.
    /// So the levels before the first multiple of `size` are peeled.
    fn segments(&self, size: i64) -> Vec<Range<i64>> {
        let Range { start, end } = self.range;
        let mut segments = match self.direction > 0 {
            _ if self.sweep.axis() != 0 || end - start < 2 * size => vec![start..end, end..end],
            true => {
                let edge = start + (-start).rem_euclid(size);
                vec![start..edge, edge..end]
            }
            false => {
                let edge = end - end.rem_euclid(size);
                vec![edge..end, start..edge]
            }
        };
        segments.retain(|segment| !segment.is_empty());
        segments
    }

    /// The level that runs after `done` levels have run.
    fn level(&self, done: i64) -> i64 {
        let range = &self.range;
        if self.direction > 0 {
            range.start + done
        } else {
            range.end - 1 - done
        }
    }

    /// The element that the same access touches `count` levels later.
    fn later(&self, (field, offset): Element<'a>, count: i64) -> Element<'a> {
        let axis = self.sweep.axis();
        let moves = i64::from(field.grid().axes.contains(axis));
        (
            field,
            add(offset, step(axis, moves * self.direction * count)),
        )
    }

    /// The accesses of a batch, in order.
    fn unrolled(&self, size: i64) -> impl Iterator<Item = (Element<'a>, bool)> + '_ {
        let all = (0..size).cartesian_product(&self.accesses);
        all.map(|(count, &(element, writes))| (self.later(element, count), writes))
    }

    fn written(&self, size: i64) -> HashSet<Element<'a>> {
        let writes = self.unrolled(size).filter(|access| access.1);
        writes.map(|access| access.0).collect()
    }

    /// The elements that are in registers when a batch begins: its upward-exposed reads. Those in
    /// private storage are included only if the previous batch has just written them.
    fn held(&self, size: i64) -> IndexSet<Element<'a>> {
        let (mut held, mut written) = (IndexSet::new(), HashSet::new());
        for (element, writes) in self.unrolled(size) {
            if writes {
                written.insert(element);
            } else if !written.contains(&element) {
                held.insert(element);
            }
        }
        held.retain(|&element| {
            !self.column.keeps(element.0, element.1) || written.contains(&self.later(element, size))
        });
        held
    }

    /// Whether accesses to `field` can be coalesced by transposing them within a group of threads.
    fn may_transpose(&self, field: Value<'a>) -> bool {
        let (axes, layouts) = (field.grid().axes, self.column.nest.layouts);
        self.rank.is_some()
            && axes.contains(0)
            && axes.contains(1)
            && layouts.memref(field).strides.last() == Some(&1)
            && !self.column.keeps(field, [0; 3])
    }

    /// The square of `size` levels that begins with `element`, in the direction of the run.
    fn square(&self, element: Element<'a>, size: i64) -> Square<'a> {
        let (field, corner) = match self.direction > 0 {
            true => element,
            false => self.later(element, size - 1),
        };
        Square {
            field,
            corner,
            size,
        }
    }

    /// The squares to load transposed: the leading `size` levels of each input among the `held`
    /// elements. Fields that the sweep reads as states are excluded, since no barrier orders one
    /// thread's load after another's store.
    fn squares(&self, held: &IndexSet<Element<'a>>, size: i64) -> Vec<Square<'a>> {
        let states = self.sweep.states();
        let is_read_back = |field| {
            let mut own = states.iter().filter(|state| state.output == field);
            own.any(|state| is_read(state.parameter))
        };
        let heads = held.iter().filter(|&&element| {
            self.may_transpose(element.0)
                && !is_read_back(element.0)
                && !held.contains(&self.later(element, 1))
                && (1..size).all(|back| held.contains(&self.later(element, -back)))
        });
        heads
            .map(|&head| self.square(self.later(head, 1 - size), size))
            .collect()
    }

    /// The squares that a full batch stores transposed. No barrier orders the stores of two
    /// threads, so this is limited to states that the sweep writes once per point and never reads.
    fn outputs(&self, size: i64) -> Vec<Square<'a>> {
        let writes = self.accesses.iter().filter(|access| access.1);
        let writes = writes.map(|access| access.0).collect_vec();
        let is_plain = |&(field, _): &Element<'a>| {
            let own = writes.iter().filter(|write| write.0 == field);
            self.may_transpose(field) && own.count() == 1 && self.is_written_once(field)
        };
        let plain = writes.iter().copied().filter(is_plain);
        plain.map(|first| self.square(first, size)).collect()
    }

    fn is_written_once(&self, field: Value<'a>) -> bool {
        let (memory, first_state) = (Memory::of(field), self.sweep.input_count());
        let mut written = Region::default();
        access_footprints(*self.sweep, self.bounds)
            .into_iter()
            .all(|access| {
                let position = access.reference.grid.position();
                if position < first_state
                    || !memory.may_alias(&Memory::of(self.sweep.operand(position)))
                {
                    return true;
                }
                let is_new = written.intersection(&access.footprint()).is_empty();
                written = written.union(&access.footprint());
                is_new && access.reference.written.is_some()
            })
    }

    /// Starts the code for a batch whose first level is `level`. `numbers` are the batch indices
    /// for which that code runs.
    fn batch(&self, level: Value<'a>, numbers: Range<i64>, size: i64) -> Batch<'_, 'l, 'a> {
        let (mut column, axis) = (self.column.clone(), self.sweep.axis());
        let [a, b] = [numbers.start, numbers.end - 1].map(|number| self.level(number * size));
        column.nest.point[axis] = level;
        column.mirrored = self.accesses.iter().map(|((field, _), _)| *field).collect();
        Batch {
            run: self,
            column,
            points: self.bounds.with_range(axis, a.min(b)..a.max(b) + 1),
        }
    }
}

impl<'a> Batch<'_, '_, 'a> {
    /// Loads those of `elements` that are not in registers yet. Addresses are clamped, which is
    /// safe because an element outside its field is never used.
    fn load(&mut self, builder: Builder<'a>, elements: impl Iterator<Item = Element<'a>>) {
        for (field, offset) in elements {
            if !self.column.nest.loaded.contains_key(&(field, offset)) {
                let value =
                    self.column
                        .load(builder, &Reference::at(field, offset), Some(self.points));
                self.column.nest.loaded.insert((field, offset), value);
            }
        }
    }

    /// Issues the loads for the squares of the batch that begins `count` levels later.
    /// [`Self::receive`] transposes them.
    fn load_squares(
        &self,
        builder: Builder<'a>,
        squares: &[Square<'a>],
        count: i64,
    ) -> Vec<Value<'a>> {
        let all = squares.iter().cartesian_product(self.run.rank);
        let load = |(&square, rank): (&Square<'a>, Value<'a>)| {
            let (_, corner) = self.run.later((square.field, square.corner), count);
            Square { corner, ..square }.load(builder, &self.column.nest, rank, self.points)
        };
        all.flat_map(load).collect()
    }

    /// Binds the loop-carried `values`: first those of the `single` elements, then those of the
    /// squares, which are transposed here.
    fn receive(
        &mut self,
        builder: Builder<'a>,
        single: &[Element<'a>],
        squares: &[Square<'a>],
        values: &[Value<'a>],
    ) {
        let (mut values, loaded) = (values.iter().copied(), &mut self.column.nest.loaded);
        loaded.extend(single.iter().copied().zip(&mut values));
        for (square, rank) in squares.iter().cartesian_product(self.run.rank) {
            let own = transpose(
                builder,
                rank,
                values.by_ref().take(square.size as usize).collect(),
            );
            loaded.extend(
                square
                    .offsets()
                    .map(|offset| (square.field, offset))
                    .zip(own),
            );
        }
    }

    fn values(&self, elements: impl Iterator<Item = Element<'a>>) -> Vec<Value<'a>> {
        elements
            .map(|element| self.column.nest.loaded[&element])
            .collect()
    }

    /// Computes `size` levels, and then stores the squares in `outputs`, transposed.
    fn compute(
        mut self,
        builder: Builder<'a>,
        size: i64,
        outputs: Vec<Square<'a>>,
    ) -> Result<Self> {
        let Run {
            sweep,
            levels,
            direction,
            ..
        } = *self.run;
        self.run.streams.request(builder, &self.column, size);
        self.column.deferred = outputs.iter().map(|square| square.field).collect();
        let mut splicer = Splicer::new(builder, self.column).at_points(self.points);
        let ops = sweep.level_ops(levels.phases());
        for count in 0..size {
            splicer.destination.level = direction * count;
            splicer.destination.advance(builder, levels);
            splicer.copy(sweep, &ops, step(sweep.axis(), direction * count))?;
        }
        let column = splicer.destination;
        for (square, rank) in outputs.into_iter().cartesian_product(self.run.rank) {
            let levels = square
                .offsets()
                .map(|offset| column.nest.loaded[&(square.field, offset)]);
            square.store(builder, &column.nest, rank, levels.collect());
        }
        Ok(Self { column, ..self })
    }
}
