//! Sparse updates: applies that copy a temp, except at a few points.

use halocline_core::geometry::{Bounds, Region};
use halocline_dialects::{ir::Value, stencil::Apply};

use super::{Changes, Fill, InferredBounds, Outcome};

/// How few points count as sparse: at most one in so many of a stage's.
#[derive(Clone, Copy)]
pub struct Sparsity(pub i64);

/// An apply whose only result equals `previous`, except on a sparse region.
pub struct SparseUpdate<'a> {
    /// The apply.
    pub apply: Apply<'a>,
    /// The points at which it is computed.
    pub bounds: Bounds,
    /// The temp that it updates.
    pub previous: Value<'a>,
    /// The points at which it may differ from `previous`.
    pub changed: Region,
}

impl Sparsity {
    /// Whether a region of `points` points is sparse in `whole`.
    pub fn admits(self, points: i64, whole: Bounds) -> bool {
        points.saturating_mul(self.0) <= whole.volume()
    }
}

impl<'a> SparseUpdate<'a> {
    /// The sparse update that produces `temp`, if it is one.
    pub fn of(temp: Value<'a>, inferred: &InferredBounds<'a>, sparsity: Sparsity) -> Option<Self> {
        let apply = Apply::defining(temp).filter(|apply| apply.results().len() == 1)?;
        let (bounds, changes) = (inferred.stage(*apply)?, Changes::of(apply, 0));
        let update = |previous: Value<'a>| {
            let changed = changes.region(|outcome| outcome != Outcome::Copy(previous));
            let changed = changed.intersection(&bounds.into());
            sparsity.admits(changed.volume(), bounds).then_some(Self {
                apply,
                bounds,
                previous,
                changed,
            })
        };
        let found = apply.inputs().into_iter().find_map(update);
        found.filter(|_| Fill::of_temp(temp) == Fill::Full)
    }
}
