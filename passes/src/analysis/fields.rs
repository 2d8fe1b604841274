//! Alias analysis for fields: finds the argument or allocation behind a field value.

use halocline_core::diagnostic::Result;
use halocline_dialects::{
    ir::{
        Function, Op, Value,
        ops::{scf, stencil},
    },
    stencil::{Component, Grid, NAME_ATTRIBUTE, Stage},
};
use itertools::Itertools;

/// The memory that a field refers to, found by looking through casts and components.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Memory<'a> {
    /// A function argument, an allocation, or a loop-carried field of a time loop.
    pub base: Value<'a>,
    /// The data indices that `stencil.component` has fixed; empty for the whole of `base`.
    pub component: Vec<i64>,
}

/// If `value` is a loop-carried argument or a result of a time loop, returns the loop and the
/// value's position among those that the loop carries.
pub fn carried(value: Value<'_>) -> Option<(Op<'_>, usize)> {
    match value.producer() {
        Some(op) => op.is(scf::FOR).then(|| (op, value.position())),
        None => {
            let op = Some(value.block().parent()).filter(|op| op.is(scf::FOR))?;
            Some((op, value.position().checked_sub(1)?))
        }
    }
}

/// Whether a time loop carries this argument or allocation.
pub fn is_carried(field: Value) -> bool {
    let carries = |user: &Op| user.dialect() == scf::DIALECT;
    field.ty().is_field() && field.users().iter().any(carries)
}

fn is_cast(op: &Op) -> bool {
    op.is(stencil::CAST) || op.is(stencil::EXTERNAL_LOAD)
}

impl<'a> Memory<'a> {
    /// The memory of `field`.
    pub fn of(mut field: Value<'a>) -> Self {
        let mut component = Vec::new();
        while let Some(view) = field
            .producer()
            .filter(|op| is_cast(op) || op.is(stencil::COMPONENT))
        {
            component.extend(Component::of(view).into_iter().flat_map(Component::indices));
            field = view.operand(0);
        }
        Self {
            base: field,
            component,
        }
    }

    /// The arguments and allocations that this memory may be. There can be several if a time loop
    /// swaps its fields.
    pub fn roots(&self) -> Vec<Value<'a>> {
        let (mut seen, mut next) = (vec![self.base], 0);
        while let Some(&base) = seen.get(next) {
            if let Some((time_loop, slot)) = carried(base) {
                let sources = [
                    time_loop.operand(3 + slot),
                    time_loop.body().yielded()[slot],
                ];
                seen.extend(sources.map(|source| Self::of(source).base));
                seen = seen.into_iter().unique().collect();
            }
            next += 1;
        }
        seen.retain(|&base| carried(base).is_none());
        seen
    }

    /// Whether `self` and `other` may refer to the same memory.
    pub fn may_alias(&self, other: &Self) -> bool {
        let apart = self
            .component
            .iter()
            .zip(&other.component)
            .any(|(a, b)| a != b);
        if apart || self.base == other.base {
            return !apart;
        }
        if carried(self.base).is_none() && carried(other.base).is_none() {
            return false;
        }
        // A time loop only permutes its fields, so two of its carried arguments never alias, and
        // nor do two of its results.
        let holder = |base: Value<'a>| carried(base).map(|(op, _)| (op, base.producer().is_some()));
        let siblings = holder(self.base).is_some() && holder(self.base) == holder(other.base);
        !siblings && self.roots().iter().any(|root| other.roots().contains(root))
    }

    /// The field's name for diagnostics, such as `u` or `arg0`.
    pub fn name(&self) -> String {
        let root = self.roots().first().copied().unwrap_or(self.base);
        let function = Function::of(root.block().parent()).filter(|_| root.producer().is_none());
        let Some(function) = function else {
            return root
                .location()
                .name()
                .unwrap_or_else(|| "the allocated field".to_owned());
        };
        let name = function.argument_attribute(root.position(), NAME_ATTRIBUTE);
        let name = name.and_then(|name| name.as_string());
        name.map_or_else(|| format!("arg{}", root.position()), str::to_owned)
    }
}

/// The field type of an argument: its own type, or the type that it is cast to. Returns `None` if
/// it has neither, and an error if two casts disagree.
pub fn declared_grid<'a>(function: Function<'a>, argument: Value<'a>) -> Result<Option<Grid<'a>>> {
    let mut declared = argument.ty().as_grid().filter(|grid| grid.is_field);
    let casts = Stage::skeleton(*function).into_iter().filter(is_cast);
    for cast in casts.filter(|cast| Memory::of(cast.operand(0)).roots().contains(&argument)) {
        let Some(grid) = cast.result(0).ty().as_grid() else {
            continue;
        };
        match declared.as_ref().filter(|known| known.bounds.is_some()) {
            Some(known) if grid.bounds.is_some() && *known != grid => {
                let (name, known) = (Memory::of(argument).name(), known.ty());
                return Err(cast.error(format!("`{name}` is already known to be a {known}")));
            }
            Some(_) => {}
            None => declared = Some(grid),
        }
    }
    Ok(declared)
}
