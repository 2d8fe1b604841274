//! The planner's decisions about a stage, as they stand in the IR.

use std::str::FromStr;

use halocline_core::diagnostic::Result;
use halocline_dialects::ir::Op;

/// A stage's name, by which schedules and `explain` know it.
pub const NAME: &str = "stencil.name";

/// Where the results of a stage live until they are read: a [`Keep`].
pub const KEEP: &str = "stencil.keep";

/// Stages with the same name here are computed by one kernel.
pub const KERNEL: &str = "stencil.kernel";

/// Where the results of a stage live until they are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Keep {
    /// Nowhere: each reader computes them again.
    Recompute,
    /// In registers or workgroup memory of the kernel that reads them.
    Chip,
    /// In a temporary field.
    Memory,
}

impl Keep {
    /// Its name in the IR and in schedules.
    pub fn name(self) -> &'static str {
        match self {
            Self::Recompute => "recompute",
            Self::Chip => "chip",
            Self::Memory => "memory",
        }
    }

    /// The attribute [`KEEP`], if `op` has it.
    pub fn of(op: Op) -> Result<Option<Self>> {
        let Some(attribute) = op.attribute(KEEP) else {
            return Ok(None);
        };
        let keep = attribute.as_string().and_then(|name| name.parse().ok());
        keep.map(Some).ok_or_else(|| {
            op.error(format!(
                "`{KEEP}` needs \"recompute\", \"chip\" or \"memory\", not {attribute}"
            ))
        })
    }
}

impl FromStr for Keep {
    type Err = ();
    fn from_str(name: &str) -> std::result::Result<Self, ()> {
        [Self::Recompute, Self::Chip, Self::Memory]
            .into_iter()
            .find(|keep| keep.name() == name)
            .ok_or(())
    }
}
