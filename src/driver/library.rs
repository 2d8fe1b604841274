//! Compiles programs into a static library.

use halocline_core::diagnostic::Result;

use super::{program::Program, request::Request};
use crate::codegen::library::{Halo, Library, widen};

impl Program {
    /// Makes it one more function of `library`, for arrays with these `halos`.
    pub(crate) fn add_to(
        mut self,
        library: &mut Library,
        request: &Request,
        halos: &[Halo],
    ) -> Result<()> {
        let mut signature = self.signature().clone();
        widen(&mut signature, &self.touched(), halos)?;
        // Kernels may read any point of a field's bounds, and `halos` can be narrower than those.
        if !halos.is_empty() {
            self = self.trimmed(&[])?;
        }
        library.add(signature, |function, layouts| {
            // Kernels are named after the program, and their names are symbols of the library.
            self.rename(function);
            let mut request = request.clone();
            request.settings.layouts = layouts;
            self.plan(&request)
        })
    }
}
