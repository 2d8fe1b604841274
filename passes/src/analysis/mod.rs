//! Analyses: plain functions from IR to plain data.

mod arrays;
mod changes;
mod coverage;
mod demand;
mod emptiness;
mod exposure;
mod fields;
mod guards;
mod interior;
mod liveness;
mod pressure;
mod privacy;
mod recurrence;
mod shifts;
mod signature;
mod slice;
mod support;
mod time_loop;
mod touches;
mod traffic;

pub use arrays::{AXIS_ORDER, ArrayLayout, AxisOrder, LAYOUTS};
pub use changes::{Changes, Outcome};
pub use coverage::{check_definitions, check_halos, pieces};
pub use demand::Demand;
pub use emptiness::Fill;
pub use exposure::{exposed, written};
pub use fields::{Memory, carried, declared_grid, is_carried};
pub use guards::Guards;
pub use interior::{Unwrapped, fixed_offset, interior, is_thin};
pub use pressure::{DependenceGraph, peak_pressure};
pub use privacy::{Lifetime, Private, private_states};
pub use recurrence::{Origins, has_independent_levels, overlap, reads_before_writes, stored_to};
pub use shifts::{Shifted, live_rows};
pub use signature::{
    FieldParameter, Parameter, Signature, UNUSED_FIELD, domain, domain_sizes, written_range,
};
pub use slice::Slice;
pub use support::check_support;
pub use time_loop::TimeLoop;
pub use touches::{TilePart, Touch, tile_parts, touches};
pub use traffic::compulsory_bytes;
