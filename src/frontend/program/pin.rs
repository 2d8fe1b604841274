//! Pinned schedule keys, and the checks that a program's pins share with those of a schedule file.

use halocline_core::diagnostic::{Diagnostic, Place, Result, suggest};
use halocline_dialects::schedule::{KEYS, Key, Setting};
use itertools::Itertools;

/// A schedule key with the value that the user fixed for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Pin {
    pub key: &'static Key,
    pub setting: Setting,
}

/// Looks up a schedule key by its name, and suggests another if there is none.
pub fn key(name: &str, place: Place) -> Result<&'static Key> {
    Key::named(name).ok_or_else(|| {
        let error = Diagnostic::at(place, format!("`{name}` is nothing that can be pinned"));
        let names = || KEYS.iter().map(Key::name);
        suggest(error, name, names()).note(format!("the keys are {}", names().join(", ")))
    })
}

/// Returns `setting` if it is a valid value for `key`. Refuses a missing or invalid one.
pub fn accepted(key: &Key, setting: Option<Setting>, place: Place) -> Result<Setting> {
    setting.filter(|each| key.accepts(each)).ok_or_else(|| {
        let name = key.name();
        Diagnostic::at(place, format!("`{name}` needs {}", key.values))
            .note(format!("`{name}`: {}", key.help))
    })
}
