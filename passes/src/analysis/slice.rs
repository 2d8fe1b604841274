//! Backward slices: the part of a stage's body that given values depend on.

use std::collections::HashSet;

use halocline_dialects::ir::{Op, Value, ops::scf};

/// A backward slice: some root values and all values that they depend on. The results of an
/// `scf.if` are sliced separately, while a loop is included whole.
pub struct Slice<'a>(HashSet<Value<'a>>);

impl<'a> Slice<'a> {
    /// The slice of `roots`, in a body that writes nothing.
    pub fn of(roots: &[Value<'a>]) -> Self {
        let (mut values, mut pending) = (HashSet::new(), roots.to_vec());
        while let Some(value) = pending.pop() {
            let Some(op) = values.insert(value).then(|| value.producer()).flatten() else {
                continue;
            };
            pending.extend(op.operands());
            if op.is(scf::IF) {
                let branches = op.blocks().into_iter();
                pending.extend(branches.map(|branch| branch.yielded()[value.position()]));
            } else if op.region_count() > 0 {
                pending.extend(op.results());
                pending.extend(op.descendants().into_iter().flat_map(Op::operands));
            }
        }
        Self(values)
    }

    /// Whether the roots depend on `value`.
    pub fn has(&self, value: Value<'a>) -> bool {
        self.0.contains(&value)
    }

    /// Whether the roots depend on a result of `op`.
    pub fn needs(&self, op: Op<'a>) -> bool {
        op.results().into_iter().any(|result| self.has(result))
    }
}
