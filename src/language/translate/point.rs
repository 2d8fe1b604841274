//! Statements and expressions at one point of an apply or a sweep.

use std::{array, slice};

use halocline_dialects::{
    diagnostic::{Diagnostic, Result},
    geometry::{Bounds, step},
    ir::{Builder, Comparison, Scalar, Value},
    stencil::{Position, Reference, Stage},
};
use indexmap::{IndexMap, IndexSet};
use itertools::{Itertools, chain};

use super::{arithmetic, values::Values};
use crate::language::program::{
    Access, Expr, ExprKind, Operation, Role, Slot, Statement, Subscript, VERTICAL,
};

pub struct Point<'a, 'p, 'v> {
    pub values: &'v mut Values<'a, 'p>,
    stage: Stage<'a>,
    /// The states of a sweep.
    pub states: IndexMap<Slot, Value<'a>>,
    /// The slots of which some assignment may leave the old value.
    pub kept: IndexSet<Slot>,
    /// What the step has assigned to the point so far.
    known: IndexMap<Slot, Value<'a>>,
    /// The variables that the step reaches at other levels, which go straight to the state.
    in_place: Vec<usize>,
    /// The columns on which the step runs, and those of them on which it assigns fields.
    columns: [Bounds; 2],
}

/// The place for what runs only on the columns `part`, given that all lie in `whole`.
pub fn inside(at: Builder<'_>, part: Bounds, whole: Bounds) -> Builder<'_> {
    let test = |comparison, axis, limit| {
        at.compare(comparison, at.coordinate(axis, [0; 3]), at.index(limit))
    };
    let tests = (0..VERTICAL).flat_map(|axis| {
        let (lo, hi) = (part.lo[axis], part.hi[axis]);
        chain(
            (lo > whole.lo[axis]).then(|| test(Comparison::Ge, axis, lo)),
            (hi < whole.hi[axis]).then(|| test(Comparison::Lt, axis, hi)),
        )
    });
    at.all(tests).map_or(at, |condition| at.when(condition))
}

impl<'a, 'p, 'v> Point<'a, 'p, 'v> {
    pub fn new(values: &'v mut Values<'a, 'p>, stage: Stage<'a>) -> Self {
        Self {
            values,
            stage,
            states: IndexMap::new(),
            kept: IndexSet::new(),
            known: IndexMap::new(),
            in_place: Vec::new(),
            columns: [Bounds::EVERYWHERE; 2],
        }
    }

    /// Prepares for a step of a sweep.
    pub fn begin_step(&mut self, statement: &Statement, columns: Bounds, of_fields: Bounds) {
        let (reads, targets) = (
            statement.reads().into_iter(),
            statement.targets().into_iter(),
        );
        let roaming = reads.filter(|read| read.position[VERTICAL].offset().is_none());
        let accesses = chain(roaming, targets.filter(|target| !target.is_here()));
        self.in_place = accesses.map(|access| access.variable).collect();
        self.columns = [columns, of_fields];
    }

    /// Writes what a step of a sweep has assigned to the states.
    pub fn end_step(&mut self, at: Builder<'a>, slots: &[Slot]) {
        for &slot in slots {
            if let Some(&value) = self.known.get(&slot) {
                self.write_state(at, slot, value, Reference::at(self.states[&slot], [0; 3]));
            }
        }
        self.known.clear();
    }

    pub fn statements(&mut self, at: Builder<'a>, statements: &[Statement]) -> Result<()> {
        statements.iter().try_for_each(|each| match each {
            Statement::Assign(target, value) => self.assign(at, target, value),
            Statement::If(condition, branches) => self.branch(at, condition, branches),
            Statement::While(condition, body) => self.repeat(at, condition, body),
        })
    }

    /// The slots that some of the statements assign and that live on after them, as SSA values.
    fn carried(&self, statements: &[Statement], always: impl Fn(Slot) -> bool) -> Vec<Slot> {
        let mut slots = self.values.program.assigned(statements);
        slots.retain(|&slot| {
            let lives = self.values.program.role(slot) != Role::Scratch
                || self.known.contains_key(&slot)
                || always(slot);
            lives && !self.in_place.contains(&slot.variable)
        });
        slots
    }

    fn all_current(&mut self, at: Builder<'a>, slots: &[Slot]) -> Result<Vec<Value<'a>>> {
        slots.iter().map(|&slot| self.current(at, slot)).collect()
    }

    fn branch(
        &mut self,
        at: Builder<'a>,
        condition: &Expr,
        branches: &[Vec<Statement>; 2],
    ) -> Result<()> {
        let program = self.values.program;
        let in_both = |slot| branches.iter().all(|b| program.always_assigns(b, slot));
        let slots = branches.iter().flat_map(|b| self.carried(b, in_both));
        let slots = slots.unique().collect_vec();
        let types = slots
            .iter()
            .map(|&s| self.values.grid(s).element)
            .collect_vec();
        let (op, sides) = at.scf_if(self.expression(at, condition)?, &types);
        for (side, branch) in sides.into_iter().zip(branches) {
            let before = self.known.clone();
            self.statements(side, branch)?;
            side.scf_yield(&self.all_current(side, &slots)?);
            self.known = before;
        }
        self.known.extend(slots.into_iter().zip(op.results()));
        Ok(())
    }

    fn repeat(&mut self, at: Builder<'a>, condition: &Expr, body: &[Statement]) -> Result<()> {
        let slots = self.carried(body, |_| false);
        let initial = self.all_current(at, &slots)?;
        let types = initial.iter().map(|value| value.ty()).collect_vec();
        let op = at.op("scf.while").operands(&initial).results(&types);
        let (op, before) = (op.regions(2).build(), self.known.clone());
        let [test, turn] = [0, 1].map(|region| at.add_block(op, region, &types));

        let carried = test.block().arguments();
        self.known
            .extend(slots.iter().copied().zip(carried.clone()));
        let goes_on = [self.expression(test, condition)?];
        test.op("scf.condition")
            .operands(&goes_on)
            .operands(&carried)
            .build();

        self.known
            .extend(slots.iter().copied().zip(turn.block().arguments()));
        self.statements(turn, body)?;
        turn.scf_yield(&self.all_current(turn, &slots)?);

        self.known = before;
        self.known.extend(slots.into_iter().zip(op.results()));
        Ok(())
    }

    fn assign(&mut self, at: Builder<'a>, target: &Access, value: &Expr) -> Result<()> {
        let slots = self.values.program.slots(target);
        let value = self.expression(at, value)?;
        let component = (slots.len() > 1)
            .then(|| self.component(at, target))
            .transpose()?;
        let position = self.position(at, target)?;
        for slot in slots {
            let number = || at.integer(slot.component, Scalar::I64);
            let hit = component.map(|chosen| at.compare(Comparison::Eq, chosen, number()));
            if self.in_place.contains(&slot.variable) {
                self.kept.insert(slot);
                let reference = reference(self.states[&slot], position.clone());
                self.write_state(hit.map_or(at, |hit| at.when(hit)), slot, value, reference);
            } else {
                let value = match hit {
                    Some(hit) => at.select(hit, value, self.current(at, slot)?),
                    None => value,
                };
                self.known.insert(slot, value);
            }
        }
        Ok(())
    }

    fn write_state(&self, at: Builder<'a>, slot: Slot, value: Value<'a>, to: Reference<'a>) {
        let at = match self.values.program.role(slot).is_field() {
            true => inside(at, self.columns[1], self.columns[0]),
            false => at,
        };
        let written = Some(value);
        at.reference(&Reference { written, ..to });
    }

    /// What a slot holds at the point, whether or not the program has assigned it.
    pub fn current(&mut self, at: Builder<'a>, slot: Slot) -> Result<Value<'a>> {
        if let Some(&value) = self.known.get(&slot) {
            return Ok(value);
        }
        self.kept.insert(slot);
        Ok(at.access(self.grid(at, slot, Values::contents)?, [0; 3]))
    }

    /// The argument of the stage that holds a slot.
    fn grid(
        &mut self,
        at: Builder<'a>,
        slot: Slot,
        temp: fn(&mut Values<'a, 'p>, Slot, Builder<'a>) -> Value<'a>,
    ) -> Result<Value<'a>> {
        if let Some(&state) = self.states.get(&slot) {
            return Ok(state);
        }
        let variable = &self.values.program.variables[slot.variable];
        if variable.role == Role::Scratch {
            let message = format!("`{}` is not defined on every path", variable.name);
            return Err(Diagnostic::at(at.location().place(), message));
        }
        let temp = temp(self.values, slot, at.before(*self.stage));
        Ok(self.stage.bind(self.values.rewriter, temp))
    }

    pub fn expression(&mut self, at: Builder<'a>, expr: &Expr) -> Result<Value<'a>> {
        match &*expr.kind {
            &ExprKind::Number(number) => Ok(arithmetic::constant(at, number, expr.element)),
            &ExprKind::Coordinate(axis) => Ok(at.convert(
                "arith.index_cast",
                at.coordinate(axis, [0; 3]),
                expr.element,
            )),
            ExprKind::Read(access) => self.read(at, access),
            ExprKind::Convert(operand) => {
                let value = self.expression(at, operand)?;
                Ok(arithmetic::convert(
                    at,
                    value,
                    operand.element,
                    expr.element,
                ))
            }
            ExprKind::Operation(operation @ (Operation::And | Operation::Or), operands) => {
                self.short_circuit(at, *operation, operands)
            }
            ExprKind::Operation(operation, operands) => {
                let mut values = Vec::new();
                for operand in operands {
                    values.push(self.expression(at, operand)?);
                }
                Ok(arithmetic::operate(
                    at,
                    *operation,
                    &values,
                    operands[0].element,
                ))
            }
            ExprKind::Choice([condition, then, otherwise]) => {
                let condition = self.expression(at, condition)?;
                self.choose(at, condition, [then, otherwise])
            }
            ExprKind::Block(statements, value) => {
                let known = self.known.len();
                self.statements(at, statements)?;
                let value = self.expression(at, value);
                self.known.truncate(known);
                value
            }
        }
    }

    #[inline(never)]
    fn choose(
        &mut self,
        at: Builder<'a>,
        condition: Value<'a>,
        values: [&Expr; 2],
    ) -> Result<Value<'a>> {
        let (op, sides) = at.scf_if(condition, &[at.ty(values[0].element)]);
        for (side, value) in sides.into_iter().zip(values) {
            side.scf_yield(&[self.expression(side, value)?]);
        }
        Ok(op.result(0))
    }

    /// The result is an `andi` or an `ori` even where the right side is guarded, since shape
    /// inference looks through those for tests of coordinates.
    fn short_circuit(
        &mut self,
        at: Builder<'a>,
        operation: Operation,
        operands: &[Expr],
    ) -> Result<Value<'a>> {
        let (left, right) = (self.expression(at, &operands[0])?, &operands[1]);
        let decided = Expr::whole((operation == Operation::Or).into(), Scalar::Bool);
        let right = match operation {
            _ if right.reads().is_empty() => self.expression(at, right)?,
            Operation::And => self.choose(at, left, [right, &decided])?,
            _ => self.choose(at, left, [&decided, right])?,
        };
        Ok(arithmetic::operate(
            at,
            operation,
            &[left, right],
            Scalar::Bool,
        ))
    }

    #[inline(never)]
    fn read(&mut self, at: Builder<'a>, access: &Access) -> Result<Value<'a>> {
        let (program, at) = (
            self.values.program,
            at.at(at.context().location(access.place)),
        );
        let slots = program.slots(access);
        match program.role(slots[0]) {
            Role::Scalar => {
                let scalar = self.values.parameter(access.variable);
                Ok(self.stage.bind(self.values.rewriter, scalar))
            }
            Role::In => {
                let grid = self.grid(at, slots[0], Values::visible)?;
                let mut reference = reference(grid, self.position(at, access)?);
                for index in &access.data {
                    reference.data.push(self.index(at, index)?);
                }
                Ok(at.reference(&reference).result(0))
            }
            _ => {
                let position = self.position(at, access)?;
                let component = (slots.len() > 1).then(|| self.component(at, access));
                self.read_among(
                    at,
                    &slots,
                    component.transpose()?,
                    access.is_here(),
                    &position,
                )
            }
        }
    }

    /// Reads the only slot, or finds that of a computed component by bisection.
    fn read_among(
        &mut self,
        at: Builder<'a>,
        slots: &[Slot],
        component: Option<Value<'a>>,
        is_here: bool,
        position: &Position<'a>,
    ) -> Result<Value<'a>> {
        let (Some(chosen), [_, _, ..]) = (component, slots) else {
            if let Some(&value) = self.known.get(&slots[0]).filter(|_| is_here) {
                return Ok(value);
            }
            let grid = self.grid(at, slots[0], Values::visible)?;
            return Ok(at.reference(&reference(grid, position.clone())).result(0));
        };
        let (lower, upper) = slots.split_at(slots.len() / 2);
        let middle = at.integer(upper[0].component, Scalar::I64);
        let is_lower = at.compare(Comparison::Lt, chosen, middle);
        let (op, sides) = at.scf_if(
            is_lower,
            slice::from_ref(&self.values.grid(lower[0]).element),
        );
        for (side, half) in sides.into_iter().zip([lower, upper]) {
            side.scf_yield(&[self.read_among(side, half, component, is_here, position)?]);
        }
        Ok(op.result(0))
    }

    /// The number of the component that the data indices mean.
    fn component(&mut self, at: Builder<'a>, access: &Access) -> Result<Value<'a>> {
        let whole = |value| at.integer(value, Scalar::I64);
        let sizes = &self.values.program.variables[access.variable].data;
        (access.data.iter().zip(sizes)).try_fold(whole(0), |outer, (index, &size)| {
            let index = arithmetic::clamp(at, self.expression(at, index)?, 0..size);
            let outer = at.compute("arith.muli", &[outer, whole(size)]);
            Ok(at.compute("arith.addi", &[outer, index]))
        })
    }

    fn index(&mut self, at: Builder<'a>, index: &Expr) -> Result<Value<'a>> {
        Ok(match index.as_whole() {
            Some(constant) => at.index(constant),
            None => at.convert(
                "arith.index_cast",
                self.expression(at, index)?,
                Scalar::Index,
            ),
        })
    }

    fn position(&mut self, at: Builder<'a>, access: &Access) -> Result<Position<'a>> {
        let (along, subscripts) = (
            self.values.program.variables[access.variable].axes,
            &access.position,
        );
        if let [Some(i), Some(j), Some(k)] = subscripts.each_ref().map(Subscript::offset) {
            let offset = [i, j, k];
            return Ok(Position::Fixed { offset, along });
        }
        let index = |axis: usize| match &subscripts[axis] {
            &Subscript::Offset(offset) => Ok(at.coordinate(axis, step(axis, offset))),
            Subscript::Computed {
                index,
                absolute: true,
                ..
            } => self.index(at, index),
            Subscript::Computed { index, reach, .. } => {
                // Clamped first, since a huge offset would wrap in the sum.
                let offset = arithmetic::clamp(at, self.expression(at, index)?, reach.clone());
                let offset = at.convert("arith.index_cast", offset, Scalar::Index);
                Ok(at.compute("arith.addi", &[at.coordinate(axis, [0; 3]), offset]))
            }
        };
        Ok(Position::Computed {
            indices: along.iter().map(index).try_collect()?,
            reach: Bounds::new(
                array::from_fn(|axis| subscripts[axis].reach().start),
                array::from_fn(|axis| subscripts[axis].reach().end),
            ),
            absolute: (0..3)
                .filter(|&axis| subscripts[axis].is_absolute())
                .collect(),
        })
    }
}

fn reference<'a>(grid: Value<'a>, position: Position<'a>) -> Reference<'a> {
    Reference {
        grid,
        position,
        data: Vec::new(),
        written: None,
    }
}
