//! How each kind of operation is copied.

use halocline_core::{
    diagnostic::Result,
    element::Scalar,
    geometry::{Point, Region, add},
};
use halocline_dialects::{
    ir::{Block, Op, Value, ops::scf},
    stencil::{Index, Reference},
};
use itertools::{Itertools, izip};

use super::{Destination, Presence, Produced, Splicer, inlinable};
use crate::analysis::{Fill, Slice};

/// The most operations that one body may grow to.
const MAX_OPERATIONS: usize = 500_000;

impl<'a, D: Destination<'a>> Splicer<'a, D> {
    /// Copies the operations in `ops` that `slice` needs and that have no copy yet. Without a
    /// slice, copies all of them.
    pub(super) fn copy_ops(
        &mut self,
        ops: &[Op<'a>],
        offset: Point,
        slice: Option<&Slice<'a>>,
    ) -> Result<()> {
        for &op in ops {
            let mut wanted = op.results();
            if let Some(slice) = slice {
                wanted.retain(|&result| slice.has(result) && self.known(result, offset).is_none());
                if wanted.is_empty() {
                    continue;
                }
            }
            self.operations += 1;
            if self.operations > MAX_OPERATIONS {
                let error = op.error(format!(
                    "inlining or unrolling makes a stage of more than {MAX_OPERATIONS} operations"
                ));
                return Err(error.note("run `stencil-plan-fusion` before inlining, or unroll less"));
            }
            if op.is(scf::IF) && !wanted.is_empty() {
                let copies = self.copy_branches(op, &wanted, offset, slice)?;
                self.remember(&wanted, offset, copies);
            } else {
                let copies = self.copy_op(op, offset)?;
                self.remember(&op.results(), offset, copies);
            }
        }
        Ok(())
    }

    fn copy_op(&mut self, op: Op<'a>, offset: Point) -> Result<Vec<Produced<'a>>> {
        let builder = self.builder().at(op.location());
        if let Some(reference) = Reference::of(op) {
            let reference = reference
                .shifted(offset)
                .map(|operand| self.image(operand, offset).value);
            let inlined = inlinable(reference.grid, &reference);
            let value = match inlined.filter(|&(producer, _)| (self.inlines)(producer)) {
                Some((producer, at)) => {
                    Some(self.inline(producer, reference.grid.position(), at)?)
                }
                None => self.destination.reference(builder, reference),
            };
            return Ok(value.into_iter().map_into().collect());
        }
        if let Some(index) = Index::of(op) {
            let at = add(index.offset(), offset);
            return Ok(vec![
                self.destination
                    .coordinate(builder, index.axis(), at)
                    .into(),
            ]);
        }
        if op
            .operands()
            .iter()
            .any(|operand| operand.ty().as_grid().is_some())
        {
            let message = format!(
                "`{}` takes a field or a temp, so it cannot be moved",
                op.name()
            );
            return Err(op.error(message));
        }
        let operands = op
            .operands()
            .into_iter()
            .map(|operand| self.image(operand, offset))
            .collect_vec();
        if let Some(element) = op
            .results()
            .first()
            .and_then(|result| result.ty().result_element())
        {
            return Ok(vec![match operands[..] {
                [] => Produced::nothing(builder, element),
                [condition, then, otherwise] => {
                    Produced::select(builder, condition.value, then, otherwise)
                }
                _ => operands[0],
            }]);
        }
        let copy = builder.copy(
            op,
            &operands.iter().map(|operand| operand.value).collect_vec(),
        );
        let confines = self.guards.confines(op);
        for (region, block) in (0..op.region_count()).filter_map(|n| Some((n, op.region(n)?))) {
            let arguments = block.arguments();
            let inner = builder.add_block(
                copy,
                region,
                &arguments.iter().map(|a| a.ty()).collect_vec(),
            );
            self.nested(inner, confines, self.points().clone(), |splicer| {
                splicer.remember(
                    &arguments,
                    offset,
                    inner.block().arguments().into_iter().map_into(),
                );
                splicer.copy_ops(&block.ops(), offset, None)
            })?;
        }
        Ok(copy.results().into_iter().map_into().collect())
    }

    /// Copies an `scf.if` with only its `wanted` results. A result that may be empty gets an extra
    /// `i1` result, which says whether it has a value.
    fn copy_branches(
        &mut self,
        op: Op<'a>,
        wanted: &[Value<'a>],
        offset: Point,
        slice: Option<&Slice<'a>>,
    ) -> Result<Vec<Produced<'a>>> {
        let split = self.guards.split(op.operand(0));
        let reached = [&split.holds, &split.fails].map(|side| {
            side.map(|points| points.shifted(offset.map(|n| -n)))
                .intersection(self.points())
        });
        // Fold a guard that the enclosing guards decide, or each level of inlining would copy the
        // branches of all earlier levels. Constant conditions are left to the canonicaliser.
        let is_constant = split.holds.is_empty() || split.fails.is_empty();
        if let Some(closed) = reached
            .iter()
            .position(Region::is_empty)
            .filter(|_| !is_constant)
        {
            return self.copy_branch(op.blocks()[1 - closed], wanted, offset, slice);
        }
        let builder = self.builder().at(op.location());
        let flagged = (0..wanted.len())
            .filter(|&n| Fill::of(&wanted[n..=n]) != Fill::Full)
            .collect_vec();
        let numbers = wanted
            .iter()
            .map(|result| result.ty().result_element().unwrap_or(result.ty()));
        let types = numbers
            .chain(flagged.iter().map(|_| builder.ty(Scalar::Bool)))
            .collect_vec();
        let (copy, branches) = builder.scf_if(self.image(op.operand(0), offset).value, &types);
        let confines = self.guards.confines(op);
        for (block, inner, points) in izip!(op.blocks(), branches, reached) {
            let yielded = self.nested(inner, confines, points, |splicer| {
                splicer.copy_branch(block, wanted, offset, slice)
            })?;
            let flags = flagged.iter().map(|&n| yielded[n].presence.flag(inner));
            inner.scf_yield(
                &yielded
                    .iter()
                    .map(|each| each.value)
                    .chain(flags)
                    .collect_vec(),
            );
        }
        let mut copies = copy
            .results()
            .into_iter()
            .map_into::<Produced>()
            .collect_vec();
        for (flag, &n) in copies.split_off(wanted.len()).into_iter().zip(&flagged) {
            copies[n].presence = Presence::When(flag.value);
        }
        Ok(copies)
    }

    fn copy_branch(
        &mut self,
        block: Block<'a>,
        wanted: &[Value<'a>],
        offset: Point,
        slice: Option<&Slice<'a>>,
    ) -> Result<Vec<Produced<'a>>> {
        let (mut ops, yielded) = (block.ops(), block.yielded());
        ops.pop();
        self.copy_ops(&ops, offset, slice)?;
        Ok(wanted
            .iter()
            .map(|result| self.image(yielded[result.position()], offset))
            .collect())
    }
}
