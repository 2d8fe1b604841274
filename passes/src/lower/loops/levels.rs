//! A run of levels in batches. While one batch computes, the loads of the next are under way, and
//! what a level leaves for later ones stays in registers.
//!
//! ```text
//! load batch 0;  for each batch but the last { load the next; compute };  compute the last
//! ```

use std::{collections::HashSet, ops::Range};

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Bounds, Point, add, step},
    ir::{Block, Builder, Op, Value},
    stencil::{Levels, Reference, Sweep},
};
use indexmap::IndexSet;
use itertools::{Itertools, chain};

use super::nest::Nest;
use crate::{flow::Shares, splice::Splicer};

/// An element of a field, at an offset from the first level of a batch.
type Element<'a> = (Value<'a>, Point);

/// The operations of some phases, after the constants and whatever else is the same at all levels.
pub fn body_ops<'a>(sweep: Sweep<'a>, phases: impl IntoIterator<Item = Block<'a>>) -> Vec<Op<'a>> {
    let beside = sweep
        .body()
        .ops()
        .into_iter()
        .filter(|&op| Levels::of(op).is_none());
    chain(beside, phases.into_iter().flat_map(Block::ops)).collect()
}

/// Lowers `levels` for the column of `nest`, in batches of `size`.
pub fn lower<'a>(
    builder: Builder<'a>,
    sweep: Sweep<'a>,
    levels: Levels<'a>,
    size: i64,
    nest: &Nest<'_, 'a>,
) -> Result<()> {
    let mut run = Run::of(sweep, levels);
    for range in run.pieces(size) {
        run.range = range;
        in_batches(builder, &run, size, nest)?;
    }
    Ok(())
}

fn in_batches<'a>(
    builder: Builder<'a>,
    run: &Run<'a>,
    size: i64,
    nest: &Nest<'_, 'a>,
) -> Result<()> {
    let range = &run.range;
    // The last batch is never empty, so that guards against the end are settled in the loop.
    let whole = (range.end - range.start - 1) / size;
    let rest = range.end - range.start - whole * size;
    let held = run.held(if whole > 0 { size } else { rest }, nest);

    let mut start = run.batch(nest, builder.index(run.level(0)), 0..1, size);
    start.load(builder, held.iter().copied());
    let mut values = start.values(held.iter().copied());
    if whole > 0 {
        let limits = [0, whole * size, size].map(|limit| builder.index(limit));
        let (op, inside) = builder.carrying_loop(limits, &values);
        let arguments = op.body().arguments();
        let onward = if run.direction > 0 {
            "arith.addi"
        } else {
            "arith.subi"
        };
        let level = inside.compute(onward, &[inside.index(run.level(0)), arguments[0]]);

        let mut each = run.batch(nest, level, 0..whole, size);
        each.nest
            .loaded
            .extend(held.iter().copied().zip(arguments[1..].iter().copied()));
        let (next, written) = (
            held.iter().map(|&element| run.later(element, size)),
            run.written(size),
        );
        each.load(
            inside,
            next.clone().filter(|element| !written.contains(element)),
        );
        inside.scf_yield(&each.compute(inside, size)?.values(next));
        values = op.results();
    }
    let mut last = run.batch(
        nest,
        builder.index(run.level(whole * size)),
        whole..whole + 1,
        size,
    );
    last.nest.loaded.extend(held.into_iter().zip(values));
    last.compute(builder, rest).map(drop)
}

/// What one `stencil.levels` reads and writes.
struct Run<'a> {
    sweep: Sweep<'a>,
    levels: Levels<'a>,
    /// Those of its levels that are being lowered.
    range: Range<i64>,
    bounds: Bounds,
    direction: i64,
    /// The accesses of one level that registers can serve, in order, with whether each writes.
    accesses: Vec<(Element<'a>, bool)>,
}

/// The code of one batch, as it is being written.
struct Batch<'r, 'l, 'a> {
    run: &'r Run<'a>,
    nest: Nest<'l, 'a>,
    /// Where its first level may be.
    points: Bounds,
}

impl<'a> Run<'a> {
    fn of(sweep: Sweep<'a>, levels: Levels<'a>) -> Self {
        let bounds = sweep.bounds().expect("the `outs` form has bounds");
        let shares = Shares::of(*sweep, bounds);
        let references = levels
            .descendants()
            .into_iter()
            .filter_map(|op| Some((op, Reference::of(op)?)));
        let (mut accesses, mut uncertain) = (Vec::new(), HashSet::new());
        for (op, reference) in references {
            // The fields are the operands, in the order of the arguments that stand for them.
            let field = sweep.operand(reference.grid.position());
            let offset = reference.offset().filter(|_| reference.data.is_empty());
            let (writes, phase) = (reference.written.is_some(), levels.phases()[0]);
            let is_regular = match writes {
                true => op.block().parent() == *levels,
                false => shares.share(op) >= Shares::MOST * shares.of_block(phase),
            };
            match offset.filter(|_| is_regular) {
                Some(offset) => accesses.push(((field, offset), writes)),
                None => uncertain.extend(writes.then_some(field)),
            }
        }
        // A write that may or may not happen would leave a register out of date.
        accesses.retain(|((field, _), _)| !uncertain.contains(field));
        Self {
            sweep,
            levels,
            range: levels.range(),
            bounds,
            direction: if levels.is_backward() { -1 } else { 1 },
            accesses,
        }
    }

    /// Its levels, in parts that run in turn. Along i a batch is a stretch of memory, which LLVM
    /// loads and stores as vectors if it is aligned; so the levels before the first such run apart.
    fn pieces(&self, size: i64) -> Vec<Range<i64>> {
        let Range { start, end } = self.range;
        let mut pieces = match self.direction > 0 {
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
        pieces.retain(|piece| !piece.is_empty());
        pieces
    }

    /// The level that comes after `done` others.
    fn level(&self, done: i64) -> i64 {
        let range = &self.range;
        if self.direction > 0 {
            range.start + done
        } else {
            range.end - 1 - done
        }
    }

    /// What stands where `element` does, `count` levels later.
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

    /// What a batch has in registers when it begins: all that it reads before it writes it, but of
    /// a column on the chip only what the batch before has written.
    fn held(&self, size: i64, nest: &Nest<'_, 'a>) -> IndexSet<Element<'a>> {
        let (mut held, mut written) = (IndexSet::new(), HashSet::new());
        for (element, writes) in self.unrolled(size) {
            if writes {
                written.insert(element);
            } else if !written.contains(&element) {
                held.insert(element);
            }
        }
        held.retain(|&element| {
            !nest.columns.has(element.0) || written.contains(&self.later(element, size))
        });
        held
    }

    /// The code for the batches of these numbers, whose first level is `level`.
    fn batch<'l>(
        &self,
        nest: &Nest<'l, 'a>,
        level: Value<'a>,
        numbers: Range<i64>,
        size: i64,
    ) -> Batch<'_, 'l, 'a> {
        let (mut nest, axis) = (nest.clone(), self.sweep.axis());
        let [a, b] = [numbers.start, numbers.end - 1].map(|number| self.level(number * size));
        nest.point[axis] = level;
        nest.mirrored = self.accesses.iter().map(|((field, _), _)| *field).collect();
        Batch {
            run: self,
            nest,
            points: self.bounds.with_range(axis, a.min(b)..a.max(b) + 1),
        }
    }
}

impl<'a> Batch<'_, '_, 'a> {
    /// Loads those of `elements` that it lacks. One that lies outside its field is never used.
    fn load(&mut self, builder: Builder<'a>, elements: impl Iterator<Item = Element<'a>>) {
        for (field, offset) in elements {
            if !self.nest.loaded.contains_key(&(field, offset)) {
                let value =
                    self.nest
                        .load(builder, &Reference::at(field, offset), Some(self.points));
                self.nest.loaded.insert((field, offset), value);
            }
        }
    }

    fn values(&self, elements: impl Iterator<Item = Element<'a>>) -> Vec<Value<'a>> {
        elements.map(|element| self.nest.loaded[&element]).collect()
    }

    fn compute(self, builder: Builder<'a>, size: i64) -> Result<Self> {
        let Run {
            sweep,
            levels,
            direction,
            ..
        } = *self.run;
        let mut splicer = Splicer::new(builder, self.nest).at_points(self.points);
        let ops = body_ops(sweep, levels.phases());
        for count in 0..size {
            splicer.copy(sweep, &ops, step(sweep.axis(), direction * count))?;
        }
        let nest = splicer.destination;
        Ok(Self { nest, ..self })
    }
}
