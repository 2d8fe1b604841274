//! Compiles programs into a static library.

use halocline_core::diagnostic::Result;

use super::{program::Program, request::Request};
use crate::codegen::library::{Halo, Library, widen};

impl Program {
    /// Compiles the program and adds it to `library` as a function, for arrays with these `halos`.
    pub(crate) fn add_to(
        mut self,
        library: &mut Library,
        request: &Request,
        halos: &[Halo],
    ) -> Result<()> {
        let mut signature = self.signature().clone();
        widen(&mut signature, &self.touched(), halos)?;
        // Kernels may read anywhere within a field's declared bounds, and `halos` can be narrower
        // than those. So shrink the bounds to the access footprint first.
        if !halos.is_empty() {
            self = self.trimmed(&[])?;
        }
        library.add(signature, |function, layouts| {
            // Kernels are named after the program and become symbols of the library, so the program
            // takes the function's name.
            self.rename(function);
            let mut request = request.clone();
            request.settings.layouts = layouts;
            self.plan(&request)
        })
    }
}
