//! Attaches a schedule's pins (keys whose values are fixed) to the module. `stencil-pin-stages`
//! moves them to the stages later, once the stages have names.
//!
//! ```text
//! stage=lap pin=keep=memory   ⇒   module {stencil.schedule = [{stage = "lap", keep = "memory"}]}
//! ```

use halocline_core::diagnostic::Result;
use halocline_dialects::{
    ir::Module,
    schedule::{Key, Pending, Pins, Setting},
};
use itertools::Itertools;

use crate::manager::{Options, Pass};

pub const PASS: Pass = Pass::new(
    "stencil-attach-schedule",
    "Leaves pins on the module, for `stencil-pin-stages` to apply",
    run,
)
.with_options(&[
    (
        "stage",
        "the name of the stage that the next options are about; may be repeated",
    ),
    (
        "pin",
        "a key and its value, as in pin=tile=2,2,1; may be repeated",
    ),
    ("origin", "where the pins were written, for messages"),
]);

fn run(module: &mut Module, options: &Options) -> Result<()> {
    let mut stages: Vec<(&str, &str, Pins)> = Vec::new();
    for (option, value) in options.in_order() {
        let refuse = |needs| options.refuse_value(option, value, needs);
        match (option, stages.last_mut()) {
            ("stage", _) => stages.push((value, "the schedule", Pins::new())),
            (_, None) => return Err(refuse("to follow a `stage`")),
            ("origin", Some((_, origin, _))) => *origin = value,
            (_, Some((.., pins))) => {
                let (key, setting) = parse_pin(value)
                    .ok_or_else(|| refuse("a key of a schedule, and a value for it"))?;
                pins.insert(key.to_owned(), setting);
            }
        }
    }
    module.edit(|root, rewriter| {
        let pending = (stages.iter())
            .map(|(stage, origin, pins)| Pending::new(root.context(), stage, origin, pins));
        Pending::set_all(rewriter, root, &pending.collect_vec());
        Ok(())
    })
}

/// Formats a schedule key and its setting as a value of the option `pin`, such as `tile=2,2,1`.
pub fn pin_option(key: &str, setting: &Setting) -> String {
    match setting {
        Setting::Word(word) => format!("{key}={word}"),
        Setting::Number(number) => format!("{key}={number}"),
        Setting::Numbers(numbers) => format!("{key}={}", numbers.iter().format(",")),
    }
}

fn parse_pin(text: &str) -> Option<(&str, Setting)> {
    let (name, value) = text.split_once('=')?;
    let (key, numbers) = (
        Key::named(name)?,
        value.split(',').map(str::parse).try_collect(),
    );
    let readings = [
        value.parse().ok().map(Setting::Number),
        numbers.ok().map(Setting::Numbers),
        Some(Setting::Word(value.to_owned())),
    ];
    Some((
        name,
        readings
            .into_iter()
            .flatten()
            .find(|each| key.accepts(each))?,
    ))
}
