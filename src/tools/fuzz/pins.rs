//! Generates random pins (schedule keys fixed for one stage) that force fusion decisions. Left
//! alone, autoscheduling would make only the profitable ones.

use halocline_core::target::Machine;
use halocline_dialects::{ir::Module, schedule::Setting, stencil::Stage};
use halocline_passes::{autoschedule::pin, decisions::Decisions, pipeline::Level};

use super::generate::Random;
use crate::{
    Program,
    driver::{request::Settings, schedule::Schedule},
};

const PINS: &[(&str, &str)] = &[
    ("keep", "recompute"),
    ("keep", "chip"),
    ("keep", "memory"),
    ("kernel", "one"),
    ("kernel", "one"),
    ("kernel", "other"),
    ("split", "boundary"),
    ("split", "none"),
    ("slide", "none"),
];

const MAX_ATTEMPTS: i64 = 6;

/// Draws pins for the stages of the program `text`. A pin is kept only if fusion planning accepts
/// it together with those already kept.
pub fn draw(
    seed: u64,
    text: &str,
    program: &Program,
    machine: Machine,
    base: &Settings,
) -> Schedule {
    let module = Module::parse(text).expect("the program was read from it");
    let names = pin::names(&Stage::all_in(module.root()));
    let (mut random, mut accepted) = (Random::new(seed), Schedule::default());
    if names.is_empty() || random.chance(0.4) {
        return accepted;
    }
    for _ in 0..random.within(1..=MAX_ATTEMPTS) {
        let name = &names[random.within(0..=names.len() - 1)];
        let (key, word) = random.pick(PINS);
        let mut schedule = accepted.clone();
        let pins = schedule.stages.entry(name.clone()).or_default();
        pins.insert(key.to_owned(), Setting::Word(word.to_owned()));
        let settings = Settings {
            schedule,
            ..base.clone()
        };
        // Only a failure before fusion is planned means that the pin was refused. A later failure
        // is a bug, which the trial will hit again and report.
        let mut decisions = Decisions::default();
        let _ = program.lowered(machine, &settings, Level::Stencil, Some(&mut decisions));
        if decisions.fusion.is_some() {
            accepted = settings.schedule;
        }
    }
    accepted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ReadOptions, Source, codegen::Form};

    #[test]
    fn only_pins_that_can_be_obeyed_are_drawn() {
        let source = "stencil s(in a, out r) {\n forward { at k = 0 { s = a }; at k in 1.. { s = s[k-1] + a } }\n t = s[i+1]\n r = t[i-1] + t\n}";
        let program =
            Program::read(&Source::new("s.stencil", source), &ReadOptions::default()).unwrap();
        let plain = Settings::default();
        let text = program
            .text(None, &plain, Form::Mlir(Level::Stencil))
            .unwrap();
        let drawn: Vec<_> = (0..60)
            .map(|seed| draw(seed, &text, &program, Machine::Cpu, &plain))
            .collect();
        let recomputes = |stage: &str| {
            let keep = |schedule: &Schedule| schedule.stages.get(stage)?.get("keep").cloned();
            drawn
                .iter()
                .any(|each| keep(each) == Some(Setting::Word("recompute".into())))
        };
        assert!(recomputes("t") && !recomputes("s"));
    }
}
