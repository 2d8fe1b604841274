//! Seeded choices.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use rand::{Rng, SeedableRng, distr::uniform::SampleUniform, seq::SliceRandom};
use rand_pcg::Pcg64Mcg;

/// The share of programs that may use any one feature. Those that lack some reach further with
/// the others.
const ALLOWED: f64 = 0.6;

pub struct Dice {
    generator: Pcg64Mcg,
    allowed: BTreeMap<&'static str, bool>,
    /// The features that were chosen.
    pub used: BTreeSet<&'static str>,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self {
            generator: Pcg64Mcg::seed_from_u64(seed),
            allowed: BTreeMap::new(),
            used: BTreeSet::new(),
        }
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.generator.random_bool(probability)
    }

    /// Whether to use a feature here.
    pub fn feature(&mut self, name: &'static str, probability: f64) -> bool {
        let generator = &mut self.generator;
        let allowed = *self
            .allowed
            .entry(name)
            .or_insert_with(|| generator.random_bool(ALLOWED));
        let chosen = allowed && self.chance(probability);
        self.used.extend(chosen.then_some(name));
        chosen
    }

    /// Keeps these features out of the program.
    pub fn forbid(&mut self, features: &[&'static str]) {
        self.allowed
            .extend(features.iter().map(|&name| (name, false)));
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        items.shuffle(&mut self.generator);
    }

    pub fn within<T: SampleUniform + PartialOrd>(&mut self, range: RangeInclusive<T>) -> T {
        self.generator.random_range(range)
    }

    /// A number from the range, the low ones more often.
    pub fn few(&mut self, range: RangeInclusive<usize>) -> usize {
        self.within(range.clone()).min(self.within(range))
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.within(0..=choices.len() - 1)].clone()
    }

    /// One of the choices, if there are any, the late ones more often.
    pub fn recent<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        let last = choices.len().checked_sub(1)?;
        Some(choices[last - self.few(0..=last)].clone())
    }

    pub fn word(&mut self, words: &'static str) -> &'static str {
        self.pick(&words.split_whitespace().collect::<Vec<_>>())
    }
}
