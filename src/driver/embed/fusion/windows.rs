//! The windows in which a long sequence is launched, so that a GPU works while the caller goes on.

use std::ops::Range;

use halocline_core::diagnostic::Result;

use super::{callee::Calls, partition::Partitioner};

/// The steps that a window looks ahead for stores that are overwritten unread. A model's scratch
/// arrays are mostly written again in the next turn of its innermost loop, which this should span.
const LOOKAHEAD: usize = 512;

/// The steps of a full window. It launches those before its lookahead.
pub const WINDOW: usize = LOOKAHEAD + 256;

/// The steps of the window that begins at `start`, in a sequence of `count`.
pub fn window_at(start: usize, count: usize) -> Range<usize> {
    start..count.min(start + WINDOW)
}

/// The steps at the end of a window that it leaves to the next one.
pub fn lookahead(window: &Calls) -> usize {
    usize::from(window.steps.len() == WINDOW) * LOOKAHEAD
}

/// The number of steps that a window launches.
pub fn launched(window: &Calls) -> Result<usize> {
    if lookahead(window) == 0 {
        return Ok(window.steps.len());
    }
    let pieces = Partitioner::new(window)?.pieces(lookahead(window));
    Ok(pieces.iter().map(|piece| piece.length()).sum())
}
