//! Tracks the current temp of each variable during translation, as in SSA construction.

use halocline_core::{
    diagnostic::{Place, Result},
    geometry::Bounds,
};
use halocline_dialects::{
    ir::{Builder, Location, Rewriter, Value},
    schedule::NAME,
    stencil::{Grid, Stage},
};
use halocline_passes::{autoschedule::pin::check_scope, transform::NOWHERE};
use indexmap::IndexMap;

use super::boundary;
use crate::frontend::program::{Pin, Program, Role, Slot};

pub struct Values<'a, 'p> {
    pub program: &'p Program,
    pub rewriter: &'p Rewriter<'a>,
    /// The insertion point at the end of the function.
    pub end: Builder<'a>,
    histories: IndexMap<Slot, History<'a>>,
}

#[derive(Default)]
struct History<'a> {
    /// A temp of only the assigned values. `None` for an `inout` field, which is read from
    /// `contents`.
    assigned: Option<Value<'a>>,
    /// For a field: its initial contents, overlaid with the assigned values.
    contents: Option<Value<'a>>,
    /// The temp and the points of each assignment, in program order.
    layers: Vec<(Value<'a>, Bounds)>,
    /// Caches the temp that was last read, before and after its boundary conditions were applied.
    extended: Option<[Value<'a>; 2]>,
}

impl<'a, 'p> Values<'a, 'p> {
    pub fn new(program: &'p Program, rewriter: &'p Rewriter<'a>, end: Builder<'a>) -> Self {
        Self {
            program,
            rewriter,
            end,
            histories: IndexMap::new(),
        }
    }

    pub fn parameter(&self, variable: usize) -> Value<'a> {
        self.end.block().argument(variable)
    }

    /// The type of a slot's temps.
    pub fn grid(&self, slot: Slot) -> Grid<'a> {
        let variable = &self.program.variables[slot.variable];
        Grid::temp(variable.axes, self.end.ty(variable.element))
    }

    /// A location by which errors can name a slot's variable.
    pub fn location(&self, slot: Slot, place: Place) -> Location<'a> {
        let (context, name) = (
            self.end.context(),
            &self.program.variables[slot.variable].name,
        );
        context.named(name, context.location(place))
    }

    /// Names a stage after a slot that it assigns, and gives it its pins.
    pub fn label(&self, stage: Stage<'a>, slot: Slot, pins: &[Pin]) -> Result<()> {
        // Strip the article from the generated local "the condition", which is worded for error
        // messages.
        let name = self.program.variables[slot.variable]
            .name
            .trim_start_matches("the ");
        stage.schedule().set(self.rewriter, NAME, name);
        for Pin { key, setting } in pins {
            check_scope(key, *stage, name)?;
            stage.schedule().pin(self.rewriter, key, setting);
        }
        Ok(())
    }

    /// The temp that a read of `slot` sees, with its boundary conditions. For an `out` field it is
    /// defined only where it has been assigned.
    pub fn visible(&mut self, slot: Slot, before: Builder<'a>) -> Value<'a> {
        let bare = self.bare(slot, before);
        let known = self.histories[&slot]
            .extended
            .filter(|each| each[0] == bare);
        let extended = known.map_or_else(|| self.extended(slot, bare, before), |each| each[1]);
        self.histories[&slot].extended = Some([bare, extended]);
        extended
    }

    /// Extends `temp` beyond the domain by the boundary conditions of the slot's variable.
    pub fn extended(&self, slot: Slot, temp: Value<'a>, before: Builder<'a>) -> Value<'a> {
        let (variable, at) = (
            &self.program.variables[slot.variable],
            self.declared(slot, before),
        );
        boundary::extend(at, temp, variable, self.program.domain)
    }

    fn bare(&mut self, slot: Slot, before: Builder<'a>) -> Value<'a> {
        if matches!(self.program.role(slot), Role::In | Role::InOut) {
            return self.contents(slot, before);
        }
        let assigned = self.history(slot, before).assigned;
        assigned.unwrap_or_else(|| self.undefined(slot, before))
    }

    /// The slot's old values, which survive wherever a conditional assignment does not run.
    /// Boundary conditions are applied, since a statement that also assigns a local may run outside
    /// the domain.
    pub fn previous(&mut self, slot: Slot, before: Builder<'a>) -> Value<'a> {
        let contents = self.contents(slot, before);
        self.extended(slot, contents, before)
    }

    fn contents(&mut self, slot: Slot, before: Builder<'a>) -> Value<'a> {
        let history = self.history(slot, before);
        let contents = history.contents.or(history.assigned);
        contents.unwrap_or_else(|| self.undefined(slot, before))
    }

    /// The slot's values with no undefined points: a field's contents, or a local's assigned values
    /// over zeros.
    pub fn padded(&mut self, slot: Slot, before: Builder<'a>) -> Value<'a> {
        if let Some(contents) = self.history(slot, before).contents {
            return contents;
        }
        let layers = self.histories[&slot].layers.iter();
        layers.fold(self.zeros(slot, before), |old, &(temp, points)| {
            before.overlay(temp, points, Some(old), Bounds::EVERYWHERE)
        })
    }

    /// Makes `temp` the value of `slot` on `points`.
    pub fn assign(&mut self, slot: Slot, temp: Value<'a>, points: Bounds, place: Place) {
        let (axes, end) = (temp.grid().axes, self.end.at(self.location(slot, place)));
        let points = points.projected(axes, axes);
        if points.is_empty() {
            return;
        }
        let reads_contents = self.program.role(slot) == Role::InOut;
        let window = boundary::window(&self.program.variables[slot.variable], self.program.domain);
        let history = self.history(slot, end);
        let onto = |old| end.overlay(temp, points, old, window);
        history.assigned = (!reads_contents).then(|| onto(history.assigned));
        history.contents = history.contents.map(|old| onto(Some(old)));
        history.layers.push((temp, points));
    }

    /// Emits one store for each assigned field. Points in the gaps between assignments are left
    /// undefined in the temp, so they are not written.
    pub fn store_fields(&self) {
        let fields = self
            .histories
            .iter()
            .filter(|(_, history)| history.contents.is_some());
        for (&slot, History { layers, .. }) in fields {
            let Some(hull) = layers.iter().map(|layer| layer.1).reduce(Bounds::hull) else {
                continue;
            };
            let end = self.declared(slot, self.end);
            let stack = |old, &(temp, points): &_| Some(end.overlay(temp, points, old, hull));
            if let Some(temp) = layers.iter().fold(None, stack) {
                end.store(temp, self.field(slot, end), hull);
            }
        }
    }

    fn history(&mut self, slot: Slot, before: Builder<'a>) -> &mut History<'a> {
        if !self.histories.contains_key(&slot) {
            let before = self.declared(slot, before);
            let is_field = self.program.role(slot).is_field();
            let history = History {
                contents: is_field.then(|| before.load(self.field(slot, before))),
                ..History::default()
            };
            self.histories.insert(slot, history);
        }
        &mut self.histories[&slot]
    }

    fn declared(&self, slot: Slot, builder: Builder<'a>) -> Builder<'a> {
        builder.at(self.location(slot, self.program.variables[slot.variable].place))
    }

    fn field(&self, slot: Slot, builder: Builder<'a>) -> Value<'a> {
        let (variable, whole) = (
            &self.program.variables[slot.variable],
            self.parameter(slot.variable),
        );
        match variable.role {
            Role::In => whole,
            _ => builder.component(whole, &variable.indices(slot.component)),
        }
    }

    /// A temp that is defined nowhere. Shape inference refuses any read of it, with an error that
    /// names the variable.
    fn undefined(&self, slot: Slot, before: Builder<'a>) -> Value<'a> {
        let (before, grid) = (self.declared(slot, before), self.grid(slot));
        let axis = grid.axes.iter().last().unwrap_or(0);
        before.combine(
            axis,
            NOWHERE,
            &[[Some(self.zeros(slot, before)), None]],
            None,
        )[0]
    }

    fn zeros(&self, slot: Slot, before: Builder<'a>) -> Value<'a> {
        let (apply, body) = before.apply(&[self.grid(slot).ty()]);
        let zero = body.integer(0, self.program.variables[slot.variable].element);
        body.stencil_return(&[zero], [1; 3]);
        apply.result(0)
    }
}
