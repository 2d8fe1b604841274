//! Steps that have left a queue, and are launched turn by turn.

use std::sync::Arc;

use halocline_core::diagnostic;

use super::linked::{Linked, Observer, Part};
use crate::driver::embed::{Fault, Place, Result, Site};

/// Steps that have left a queue, compiled and ready to launch.
pub struct Issue {
    pub(crate) linked: Arc<Linked>,
    pub(super) place: Place,
    /// For each step, the words of its parameters.
    pub(super) words: Vec<Vec<u64>>,
}

impl Issue {
    /// For each turn, whether it is the caller's own work. The others are for [`Self::launch`].
    pub fn foreign_turns(&self) -> impl Iterator<Item = bool> {
        self.linked.turns.iter().map(Option::is_none)
    }

    /// Launches the calls of one turn.
    ///
    /// # Safety
    /// Each call must meet the requirements of [`Stencil::call`], and all earlier turns must have run.
    pub unsafe fn launch(&self, turn: usize) -> Result<()> {
        // SAFETY: guaranteed by this function's caller.
        unsafe { self.launch_observed(turn, None) }
    }

    /// Like [`Self::launch`], but an observer wraps the launch of each group.
    ///
    /// # Safety
    /// As for [`Self::launch`].
    pub(crate) unsafe fn launch_observed(
        &self,
        turn: usize,
        observer: Option<SiteObserver>,
    ) -> Result<()> {
        let run = self.linked.turns[turn]
            .as_ref()
            .expect("the turn is of calls");
        let site = self.place.enter().map_err(Fault::Device.of())?;
        let at_site = observer.map(|observe| {
            let site = &site;
            move |part: &Part, launch: &mut dyn FnMut() -> diagnostic::Result<()>| {
                observe(site, part, launch)
            }
        });
        let observer = at_site.as_ref().map(|observe| observe as Observer);
        // SAFETY: guaranteed by this function's caller.
        unsafe {
            self.linked
                .launch(run, site.device(), &self.words, observer)
        }
        .map_err(Fault::Device.of())
    }
}

/// An [`Observer`] that also gets the site.
type SiteObserver<'o> =
    &'o dyn Fn(&Site, &Part, &mut dyn FnMut() -> diagnostic::Result<()>) -> diagnostic::Result<()>;
