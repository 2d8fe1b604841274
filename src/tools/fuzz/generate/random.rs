//! The fuzzer's seeded random generator.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use rand::{Rng, SeedableRng, distr::uniform::SampleUniform, seq::SliceRandom};
use rand_pcg::Pcg64Mcg;

/// The probability that a given feature is enabled for a program. This is swarm testing: a program
/// that lacks some features exercises the others more deeply.
const ENABLED_PROBABILITY: f64 = 0.6;

/// A seeded random generator that also tracks which program features are enabled and used.
pub struct Random {
    generator: Pcg64Mcg,
    allowed: BTreeMap<&'static str, bool>,
    /// The names of the features that the program has used, for the campaign's statistics.
    pub used: BTreeSet<&'static str>,
}

impl Random {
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

    /// Decides whether to use the feature `name` at this place: with `probability` if the feature
    /// is enabled for this program, and otherwise never. The first call for a name decides whether
    /// it is enabled.
    pub fn feature(&mut self, name: &'static str, probability: f64) -> bool {
        let generator = &mut self.generator;
        let allowed = *self
            .allowed
            .entry(name)
            .or_insert_with(|| generator.random_bool(ENABLED_PROBABILITY));
        let chosen = allowed && self.chance(probability);
        self.used.extend(chosen.then_some(name));
        chosen
    }

    /// Disables these features for the whole program.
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

    /// Draws a number from `range`, biased towards the low end.
    pub fn few(&mut self, range: RangeInclusive<usize>) -> usize {
        self.within(range.clone()).min(self.within(range))
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.within(0..=choices.len() - 1)].clone()
    }

    /// Picks an element of `choices`, biased towards the last. Returns `None` if it is empty.
    pub fn recent<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        let last = choices.len().checked_sub(1)?;
        Some(choices[last - self.few(0..=last)].clone())
    }

    pub fn word(&mut self, words: &'static str) -> &'static str {
        self.pick(&words.split_whitespace().collect::<Vec<_>>())
    }
}
