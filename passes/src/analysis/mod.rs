//! Analyses, which compute plain data from the IR, and accessors for the attributes that they read.

mod arrays;
mod bounds_inference;
mod changes;
mod consumers;
mod coverage;
mod dependencies;
mod emptiness;
mod fields;
pub mod flow;
mod footprints;
pub(crate) mod forms;
mod guards;
mod interior;
mod intervals;
mod layouts;
mod liveness;
mod model;
mod moved;
mod preconditions;
mod pressure;
mod privatisation;
mod recurrence;
mod reductions;
mod shifts;
mod signature;
mod slice;
mod subdomain;
pub mod target;
pub(crate) mod tiling;
mod time_block;
mod time_loop;
mod traffic;
mod updates;
mod upward_exposed;

pub use arrays::{
    AXIS_ORDER, AxisOrder, LAYOUTS, VECTOR_WORDS, array_layouts, dense_layouts, set_array_layouts,
    states_layouts,
};
pub use bounds_inference::InferredBounds;
pub use changes::{Changes, Outcome};
pub use consumers::{consumers, op_consumers};
pub use coverage::{check_definitions, check_halos, pieces};
pub use dependencies::output_footprints;
pub use emptiness::Fill;
pub use fields::{Memory, carried, declared_grid, is_carried};
pub use footprints::{AccessFootprint, TilePart, access_footprints, tile_parts};
pub use guards::Guards;
pub use interior::{Unwrapped, fixed_offset, interior, is_thin};
pub use intervals::interval;
pub use layouts::{FieldLayouts, stored_as};
pub use model::{MODEL_DOMAIN, calls, entries, is_model, model_domain};
pub use moved::{Footprints, add_footprints, bytes_of, moved_bytes};
pub use preconditions::check_preconditions;
pub use pressure::{DependenceGraph, peak_pressure};
pub use privatisation::{Lifetime, Private, private_states};
pub use recurrence::{Origins, has_independent_levels, overlap, reads_before_writes, stored_to};
pub use reductions::{is_only_reduced, is_terms, reductions_of, stores_terms};
pub use shifts::{Shifted, live_rows};
pub use signature::{domain, domain_sizes, signature, written_range};
pub use slice::Slice;
pub use subdomain::check_subdomain;
pub use time_block::{periodic_axes, stored_argument, stores, updated_in_place};
pub use time_loop::TimeLoop;
pub use traffic::{compulsory_bytes, effects};
pub use updates::{SparseUpdate, Sparsity};
pub use upward_exposed::{upward_exposed, written};
