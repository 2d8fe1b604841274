//! Records the memory layouts of the caller's arrays, replacing any that the function stated.
//!
//! ```text
//! layout=1,64@8 layout=any   ⇒   stencil.layouts = [{strides = array<i64: 1, 64>, phase = 8}, {}]
//! ```

use std::{fmt, str::FromStr};

use halocline_core::{diagnostic::Result, layout::ArrayLayout};
use halocline_dialects::ir::Module;
use itertools::Itertools;

use crate::{
    analysis::{AXIS_ORDER, LAYOUTS, set_array_layouts},
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new("stencil-set-layouts", "States the layouts of a caller's arrays; without options, forgets those that are stated", run).with_options(&[("layout", "for each argument in turn: `any`, or its strides and perhaps its address modulo 16, as in 1,64@8"),]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let layouts: Vec<LayoutOption> = options.repeated("layout")?;
    let layouts = layouts.into_iter().map(|each| each.0).collect_vec();
    module.edit_functions(|function, rewriter| {
        rewriter.set_attribute(*function, AXIS_ORDER, None);
        match layouts.len() {
            0 => rewriter.set_attribute(*function, LAYOUTS, None),
            count if count == function.body().arguments().len() => {
                set_array_layouts(rewriter, function, &layouts)
            }
            _ => {
                return Err(
                    function.error("`stencil-set-layouts` needs one `layout` for each argument")
                );
            }
        }
        Ok(())
    })
}

/// A value of the option `layout`. `None` leaves the layout to the compiler.
pub struct LayoutOption(pub Option<ArrayLayout>);

impl fmt::Display for LayoutOption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(ArrayLayout { strides, phase }) = &self.0 else {
            return f.write_str("any");
        };
        write!(f, "{}", strides.iter().format(","))?;
        phase.map_or(Ok(()), |phase| write!(f, "@{phase}"))
    }
}

impl FromStr for LayoutOption {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        if text == "any" {
            return Ok(Self(None));
        }
        let (strides, phase) = text.split_once('@').unzip();
        let strides = strides.unwrap_or(text).split_terminator(',');
        Ok(Self(Some(ArrayLayout {
            strides: strides.map(str::parse).try_collect()?,
            phase: phase.map(str::parse).transpose()?,
        })))
    }
}
