//! Restricts a program to a subdomain, such as the points that need no halo from a neighbour.

use halocline_core::{diagnostic::Result, geometry::Bounds};
use halocline_passes::{analysis::check_subdomain, pipeline::run_pass};

use super::Program;

impl Program {
    /// A program that stores the same values as this one inside `subdomain`, and nothing outside.
    pub(crate) fn restricted_to(&self, subdomain: Bounds) -> Result<Self> {
        let mut module = self.module.clone();
        run_pass(
            &mut module,
            "stencil-restrict-to-subdomain",
            [("bounds", subdomain)],
        )?;
        self.with_module(module)
    }

    /// Fails if restricting the program to `subdomain` would change the values stored there.
    pub(crate) fn check_subdomain(&self, subdomain: Bounds) -> Result<()> {
        check_subdomain(self.module.functions()[0], subdomain)
    }
}
