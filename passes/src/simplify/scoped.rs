//! A map whose entries last until the end of the block in which they were made.

use std::{collections::HashMap, hash::Hash};

pub struct Scoped<K, V> {
    entries: HashMap<K, V>,
    /// Each key that was set, with the value that it had before.
    undo: Vec<(K, Option<V>)>,
}

impl<K, V> Default for Scoped<K, V> {
    fn default() -> Self {
        let (entries, undo) = (HashMap::new(), Vec::new());
        Self { entries, undo }
    }
}

impl<K: Clone + Eq + Hash, V: Copy> Scoped<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        self.entries.get(key).copied()
    }

    pub fn set(&mut self, key: K, value: V) {
        let former = self.entries.insert(key.clone(), value);
        self.undo.push((key, former));
    }

    /// Starts a scope, and returns the mark at which to [leave](Self::leave) it.
    pub fn enter(&self) -> usize {
        self.undo.len()
    }

    /// Undoes every [`set`](Self::set) since `mark`.
    pub fn leave(&mut self, mark: usize) {
        for (key, former) in self.undo.drain(mark..).rev() {
            match former {
                Some(value) => self.entries.insert(key, value),
                None => self.entries.remove(&key),
            };
        }
    }
}
