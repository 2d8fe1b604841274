//! Halocline, a compiler for the stencils of weather and climate models.

mod array;
