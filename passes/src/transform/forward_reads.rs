//! Redirects a read to an earlier temp, skipping applies that only copy the points that it reads.
//!
//! ```text
//! %b = apply { if i == 0 { f(%a) } else { %a } }
//! %c = apply { if i == 1 { %b[4] } else { %b } }   ⇒   %c = apply { if i == 1 { %a[4] } else { %b } }
//! ```
//!
//! A sequence of updates that each change a few points, as at the corners of a cubed sphere, then
//! no longer forms a chain of dependent stencils, and can be one kernel.

use std::collections::HashMap;

use halocline_core::{diagnostic::Result, geometry::Region};
use halocline_dialects::{
    ir::{Module, Rewriter, Value},
    stencil::{Apply, Reference, Stage},
};

use super::canonicalize::spare_input_patterns;
use crate::{
    analysis::{Changes, InferredBounds, Outcome, access_footprints},
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "stencil-forward-reads",
    "Makes a read pass over the updates that cannot have changed the points that it reads",
    run,
);

fn run(module: &mut Module, _: &Options) -> Result<()> {
    module.edit_functions(|function, rewriter| {
        forward_reads(
            &Stage::all_in(*function),
            &InferredBounds::of(function),
            rewriter,
        );
        Ok(())
    })?;
    module.rewrite(&spare_input_patterns())
}

/// Redirects the reads of `stages`.
pub(super) fn forward_reads<'a>(
    stages: &[Stage<'a>],
    inferred: &InferredBounds<'a>,
    rewriter: &Rewriter<'a>,
) {
    let mut changes = HashMap::new();
    let mut origin = |mut temp: Value<'a>, points: &Region| {
        while let Some(apply) = Apply::defining(temp).filter(|apply| !apply.schedule().is_pinned())
        {
            let analyse = || Changes::of(apply, temp.position());
            match changes.entry(temp).or_insert_with(analyse).on(points) {
                Some(Outcome::Copy(earlier)) => temp = earlier,
                _ => break,
            }
        }
        temp
    };
    let mut forwarded = Vec::new();
    for &stage in stages {
        let is_unrolled = Apply::of(*stage).is_some_and(Apply::is_unrolled);
        let Some(bounds) = inferred.stage(stage).filter(|_| !is_unrolled) else {
            continue;
        };
        let inputs = stage.inputs();
        for access in access_footprints(stage, bounds) {
            if let Some(&temp) = inputs.get(access.reference.grid.position()) {
                let earlier = origin(temp, &access.footprint());
                forwarded.extend((earlier != temp).then_some((stage, access, earlier)));
            }
        }
    }
    for (stage, access, earlier) in forwarded {
        let read = Reference {
            grid: stage.bind(rewriter, earlier),
            ..Reference::of(access.op).expect("a touch is a reference")
        };
        rewriter.replace(
            access.op,
            &rewriter.before(access.op).reference(&read).results(),
        );
    }
}
