//! Mutates schedule files, and applies them to a fixed program that has calls and pins.

use halocline_core::diagnostic::Result;
use rand::seq::IndexedRandom;

use super::{
    Log, any_machine,
    mutate::{Random, Text},
};
use crate::{
    Program, ReadOptions, Source,
    driver::{request::Settings, schedule::Schedule},
    tools::explain::picture,
};

const PROGRAM: &str = "
stencil slope(in q, out d) { t = q * q; d = t[i+1] - t }
stencil s(in u, out r) {
    @keep(memory) slope(u, a)
    slope(a, b)
    forward { sum = b + (if k > 0 then sum[k-1] else 0) }
    r = sum[j+1] + a[k = 0]
}";

const SEEDS: [&str; 3] = [
    "version = 1\n[stage.a]\nkeep = \"memory\"\ntile = [2, 2, 1]\n[stage.b]\nkeep = \"recompute\"\n",
    "version = 1\n[stage.slope.t]\nkeep = \"chip\"\n[stage.\"slope.t.2\"]\nkernel = \"one\"\n",
    "version = 1\nstage.sum.block = [32, 2, 1]\nstage.r = { order = [0, 2, 1], tile = [4, 1, 1] }\n",
];

/// Mutates a schedule file, and tries to read it and to explain the program under it.
pub fn try_schedule(random: &mut Random, log: &mut Log) -> Result<()> {
    let [seed, donor] = [(); 2].map(|()| Text::new(SEEDS.choose(random).unwrap().to_string()));
    let source = Source::new("a.toml", &seed.mutated(&donor, random));
    log.begin("schedule", source.text.as_bytes());
    let schedule = Schedule::read(&source).inspect_err(|error| drop(source.render(error)))?;
    log.reach("read");
    let settings = Settings {
        schedule,
        ..Settings::default()
    };
    let program = Program::read(&Source::new("a.stencil", PROGRAM), &ReadOptions::default());
    let machine = any_machine(random);
    picture::svg(&program.unwrap().explain(machine, &settings)?)?;
    log.reach("explained");
    Ok(())
}
