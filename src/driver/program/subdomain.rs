//! Restricts a program to a subdomain, such as the points that need no halo from a neighbour.

use halocline_core::{diagnostic::Result, geometry::Bounds};
use halocline_passes::{analysis::check_subdomain, pipeline::run_pass};

use super::Program;

impl Program {
    /// The program that stores what this one does within `subdomain`, and nothing else.
    pub(crate) fn restricted_to(&self, subdomain: Bounds) -> Result<Self> {
        let mut module = self.module.clone();
        run_pass(
            &mut module,
            "stencil-restrict-to-subdomain",
            [("bounds", subdomain)],
        )?;
        self.with_module(module)
    }

    /// Refuses a subdomain on which the program would not store what it does on the whole domain.
    pub(crate) fn check_subdomain(&self, subdomain: Bounds) -> Result<()> {
        check_subdomain(self.module.functions()[0], subdomain)
    }
}
