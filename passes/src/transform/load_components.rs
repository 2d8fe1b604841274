//! Loads each component that a stage reads at constant data indices as a temp of its own.
//!
//! ```text
//! %t = load %q; apply { %t[1, 0, 0] data[2] }   ⇒   %c = load (component %q[2]); apply { %c[1, 0, 0] }
//! ```
//!
//! Such a read is then a plain one, which tiles share, vectors load and sweeps prefetch.

use std::collections::HashMap;

use halocline_core::diagnostic::Result;
use halocline_dialects::{
    ir::{Function, Module, Rewriter, Value},
    stencil::{Load, Reference, Stage},
};
use itertools::izip;

use super::canonicalize::spare_input_patterns;
use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-load-components",
    "Turns a read at constant data indices into a plain read of that component",
    run,
);

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit_functions(load_components)?;
    module.rewrite(&spare_input_patterns())
}

fn load_components<'a>(function: Function<'a>, rewriter: &Rewriter<'a>) -> Result<()> {
    let mut loaded = HashMap::new();
    for stage in Stage::all_in(*function) {
        let inputs = stage.inputs();
        let reads = stage.references().into_iter().filter_map(|(op, read)| {
            let whole = *inputs.get(read.grid.position())?;
            Some((op, Load::defining(whole)?, constant_component(&read)?))
        });
        for (op, load, indices) in Vec::from_iter(reads) {
            let whole = load.result(0);
            let own = loaded
                .entry((whole, indices))
                .or_insert_with_key(|(_, indices)| load_component(rewriter, load, indices));
            let read = Reference {
                grid: stage.bind(rewriter, *own),
                data: Vec::new(),
                ..Reference::of(op).expect("it is a read")
            };
            rewriter.replace(op, &rewriter.before(op).reference(&read).results());
        }
    }
    Ok(())
}

/// The indices of the component that `read` names, if they are constants. A table, which has no
/// axes, has no components.
fn constant_component(read: &Reference) -> Option<Vec<i64>> {
    let grid = read.grid.grid();
    let has_components = grid.axes.rank() > 0 && !grid.data.is_empty();
    let clamped = izip!(&read.data, &grid.data)
        .map(|(index, size)| Some(index.constant()?.as_integer()?.clamp(0, size - 1)));
    has_components.then(|| clamped.collect())?
}

/// Loads a component where `load` loads the whole field, and on the same points.
fn load_component<'a>(rewriter: &Rewriter<'a>, load: Load<'a>, indices: &[i64]) -> Value<'a> {
    let builder = rewriter.before(*load);
    let temp = builder.load(builder.component(load.field(), indices));
    let bounds = load.result(0).grid().bounds;
    rewriter.set_type(temp, temp.grid().with_bounds(bounds).ty());
    temp
}
