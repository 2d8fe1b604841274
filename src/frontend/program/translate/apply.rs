//! Translates a parallel loop nest to `stencil.apply`.

use std::{collections::HashSet, slice};

use halocline_core::diagnostic::Result;
use indexmap::IndexMap;
use itertools::Itertools;

use super::{point::PointEmitter, values::Values};
use crate::frontend::program::{LoopNest, Role, Slot};

/// Emits the applies of one loop nest. All results of an apply cover the same points, so a nest
/// that assigns several slots is split: one apply for each local in `displaced`, and one for the
/// other slots of each set of axes.
pub fn translate(values: &mut Values, nest: &LoopNest, displaced: &HashSet<Slot>) -> Result<()> {
    let program = values.program;
    let mut groups = IndexMap::<_, Vec<Slot>>::new();
    for slot in program.assigned(slice::from_ref(&nest.statement)) {
        if program.role(slot) != Role::Scratch {
            let key = (program.variables[slot.variable].axes, displaced.get(&slot));
            groups.entry(key).or_default().push(slot);
        }
    }
    let mut results = Vec::new();
    for slots in groups.into_values() {
        let types = slots.iter().map(|&s| values.grid(s).ty()).collect_vec();
        let end = values.end.at(values.location(slots[0], nest.place));
        let (apply, body) = end.apply(&types);
        values.label(*apply, slots[0], &nest.pins)?;
        let mut point = PointEmitter::new(values, *apply);
        point.statements(body, program.slice(&nest.statement, &slots).as_slice())?;
        let returned: Vec<_> = slots
            .iter()
            .map(|&s| point.current(body, s))
            .try_collect()?;
        body.stencil_return(&returned, [1; 3]);
        results.extend(slots.into_iter().zip(apply.results()));
    }
    for (slot, temp) in results {
        values.assign(slot, temp, program.points(nest.region, slot), nest.place);
    }
    Ok(())
}
