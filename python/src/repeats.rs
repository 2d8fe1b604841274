//! The calls that a fused function has deferred before. A model's loops repeat the same calls on the same
//! arrays, and only their scalars need to be read again.

use halocline::embed::{Accepted, Parameter};
use pyo3::{prelude::*, types::PyTuple};
use rustc_hash::FxHashMap;

/// The most calls that are remembered. A function may freeze a stencil anew for each call.
const MAX_CALLS: usize = 1 << 12;

/// All that decides a call, but for its scalars. It has the addresses of objects, which stay unique for
/// as long as the leases hold them.
#[derive(PartialEq, Eq, Hash)]
pub struct Identity {
    /// The serial number of the frozen stencil.
    pub stencil: u64,
    pub finds_aliases: bool,
    pub stream: Option<usize>,
    pub arrays: Vec<usize>,
}

/// What became of a call the first time.
pub enum FirstOutcome {
    Accepted(Accepted),
    /// The call was not made, since it has these aliases.
    Aliases(Vec<(usize, usize)>),
}

/// The calls of one queue and its leases.
#[derive(Default)]
pub struct Repeats(FxHashMap<Identity, FirstOutcome>);

impl Repeats {
    pub fn get(&self, identity: &Identity) -> Option<&FirstOutcome> {
        self.0.get(identity)
    }

    pub fn insert(&mut self, identity: Identity, outcome: FirstOutcome) {
        if self.0.len() == MAX_CALLS {
            self.0.clear();
        }
        self.0.insert(identity, outcome);
    }
}

/// The address of the argument for each field, if all arguments are given by position.
pub fn arrays(parameters: &[Parameter], args: &Bound<PyTuple>) -> Option<Vec<usize>> {
    let pairs = parameters.iter().zip(args.iter_borrowed());
    let fields = pairs.filter(|pair| pair.0.field.is_some());
    (args.len() == parameters.len()).then(|| fields.map(|pair| pair.1.as_ptr().addr()).collect())
}
