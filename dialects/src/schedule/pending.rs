//! Pins that refer to stages by name. The module holds them until its stages have been named.
//!
//! ```text
//! module attributes {stencil.schedule = [{stage = "lap.2", origin = "a.toml:3:8", keep = "memory"}]}
//! ```

use halocline_core::diagnostic::{Diagnostic, Result};
use itertools::{Itertools, chain};

use super::{Key, Pins, Setting};
use crate::ir::{Attribute, Context, Op, Rewriter};

const ATTRIBUTE: &str = "stencil.schedule";

/// The pins for one stage, which is known only by its name.
#[derive(Clone, Copy)]
pub struct Pending<'a>(Attribute<'a>);

impl<'a> Pending<'a> {
    /// The pins of `stage`. `origin` is where they were written, for messages.
    pub fn new(context: Context<'a>, stage: &str, origin: &str, pins: &Pins) -> Self {
        let about = [("stage", stage), ("origin", origin)];
        let about = about.map(|(name, text)| (name, context.string(text)));
        let pins = (pins.iter()).map(|(key, setting)| (key.as_str(), setting.attribute(context)));
        Self(context.dictionary(&chain(about, pins).collect_vec()))
    }

    /// All pending pins of the module that is, or contains, `op`.
    pub fn all(op: Op<'a>) -> Vec<Self> {
        let list = chain([op], op.ancestors()).find_map(|outer| outer.attribute(ATTRIBUTE));
        let entries = list.and_then(Attribute::as_list).unwrap_or_default();
        entries.into_iter().map(Self).collect()
    }

    /// Replaces the pending pins of the module `root` with `all`.
    pub fn set_all(rewriter: &Rewriter<'a>, root: Op<'a>, all: &[Self]) {
        let entries = all.iter().map(|each| each.0).collect_vec();
        let list = (!all.is_empty()).then(|| root.context().list(&entries));
        rewriter.set_attribute(root, ATTRIBUTE, list);
    }

    /// The name of the stage.
    pub fn stage(self) -> &'a str {
        self.text("stage").unwrap_or_default()
    }

    /// Where the pins were written, such as `a.toml:3:8`.
    pub fn origin(self) -> Option<&'a str> {
        self.text("origin")
    }

    /// The value pinned for `key`, if any. An invalid value is an error.
    pub fn setting(self, key: &Key) -> Result<Option<Setting>> {
        let Some(value) = self.0.entry(key.name()) else {
            return Ok(None);
        };
        key.values
            .check(key.attribute, value)
            .map_err(Diagnostic::new)?;
        Ok(Setting::of(value))
    }

    fn text(self, name: &str) -> Option<&'a str> {
        self.0.entry(name)?.as_string()
    }
}
