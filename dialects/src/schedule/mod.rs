//! The schedule of a stage, or of a loop made from one: the attributes that `ods/Schedule.td` declares.
//!
//! ```text
//! stencil.apply(...) attributes {stencil.tile = array<i64: 2, 2, 1>, stencil.keep = "memory"}
//!
//! apply.schedule().get(TILE) == Some([2, 2, 1])    apply.schedule().get(KEEP) == Some(Keep::Memory)
//! ```
//!
//! The verifier checks each value against its declaration, so reading one cannot fail.

mod key;
mod pending;
mod typed;
mod verify;

pub use key::{Key, Pins, Scope, Setting, Values, is_in_names};
pub use pending::Pending;
use typed::words;
pub use typed::{Encoding, Text, Typed};

use crate::ir::{Attribute, Context, Op, OpBuilder, Rewriter};

include!(concat!(env!("OUT_DIR"), "/schedule.rs"));

/// The typed view of an operation's schedule.
#[derive(Clone, Copy)]
pub struct Schedule<'a>(Op<'a>);

impl<'a> Op<'a> {
    /// The operation's schedule.
    #[doc(hidden)]
    pub fn schedule(self) -> Schedule<'a> {
        Schedule(self)
    }
}

impl<'a> OpBuilder<'a> {
    /// Sets `key` on the new operation; `None` sets nothing.
    #[doc(hidden)]
    pub fn scheduled<'v, T: Encoding>(
        self,
        key: Typed<T>,
        value: impl Into<Option<T::Value<'v>>>,
    ) -> Self {
        let attribute = value.into().map(|value| T::encode(value, self.context()));
        self.attribute(key.attribute, attribute)
    }

    /// Tags an operation inside a kernel with `key` as a unit attribute, so that a later pass can
    /// find it with [`Schedule::has`].
    #[doc(hidden)]
    pub fn marked(self, key: impl Into<Key>) -> Self {
        let unit = self.context().unit();
        self.attribute(key.into().attribute, unit)
    }
}

impl<'a> Schedule<'a> {
    /// The value of `key`, if it has one.
    pub fn get<T: Encoding>(self, key: Typed<T>) -> Option<T::Value<'a>> {
        T::decode(self.0.attribute(key.attribute)?)
    }

    /// Whether the operation has `key`, either with a value or as a tag.
    pub fn has(self, key: impl Into<Key>) -> bool {
        self.0.attribute(key.into().attribute).is_some()
    }

    /// Gives `key` a value; `None` removes it.
    pub fn set<'v, T: Encoding>(
        self,
        rewriter: &Rewriter<'a>,
        key: Typed<T>,
        value: impl Into<Option<T::Value<'v>>>,
    ) {
        let attribute = value.into().map(|value| T::encode(value, self.0.context()));
        rewriter.set_attribute(self.0, key.attribute, attribute);
    }

    /// Sets `key` unless it is already set. The autoschedule writes its decisions this way, so that
    /// a user's pins take precedence.
    pub fn fill<'v, T: Encoding>(
        self,
        rewriter: &Rewriter<'a>,
        key: Typed<T>,
        value: impl Into<Option<T::Value<'v>>>,
    ) {
        if !self.has(key) {
            self.set(rewriter, key, value);
        }
    }

    /// Removes `key` from the operation.
    pub fn remove(self, rewriter: &Rewriter<'a>, key: impl Into<Key>) {
        rewriter.set_attribute(self.0, key.into().attribute, None);
    }

    /// The value of `key` in the untyped form that schedule files use.
    pub fn setting(self, key: &Key) -> Option<Setting> {
        Setting::of(self.0.attribute(key.attribute)?)
    }

    /// Sets `key` from an untyped value, which the key must [accept](Key::accepts).
    pub fn pin(self, rewriter: &Rewriter<'a>, key: &Key, setting: &Setting) {
        rewriter.set_attribute(self.0, key.attribute, setting.attribute(self.0.context()));
    }

    /// The values of all [`KEYS`] that have one.
    pub fn pins(self) -> Pins {
        let pin = |key: &Key| Some((key.name().to_owned(), self.setting(key)?));
        KEYS.iter().filter_map(pin).collect()
    }

    /// Whether any of the [`KEYS`] has a value.
    pub fn is_pinned(self) -> bool {
        KEYS.iter().any(|key| self.has(key))
    }

    /// Whether the stage's pins require it to have a kernel of its own: some key is pinned, and
    /// `keep` is unset or `memory`.
    pub fn has_own_kernel(self) -> bool {
        self.is_pinned() && self.get(KEEP).is_none_or(|keep| keep == Keep::Memory)
    }
}
