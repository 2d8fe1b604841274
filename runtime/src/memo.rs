//! A thread-safe memoisation table, which computes each value once.

use std::{
    borrow::Borrow,
    hash::Hash,
    sync::{Arc, Mutex, PoisonError, RwLock},
};

use rustc_hash::FxHashMap;

/// A thread-safe map whose values are computed on first request.
pub struct Memo<K, V> {
    known: RwLock<FxHashMap<K, Arc<V>>>,
    /// Held while a value is computed. It is a separate lock, so that lookups of known values do
    /// not block meanwhile.
    making: Mutex<()>,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self {
            known: RwLock::default(),
            making: Mutex::default(),
        }
    }
}

impl<K: Hash + Eq, V> Memo<K, V> {
    /// Returns the value for `key`, computing it with `make` if it is missing. Errors are not
    /// cached.
    pub fn get_or<Q, E>(&self, key: &Q, make: impl FnOnce() -> Result<V, E>) -> Result<Arc<V>, E>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(value) = self.get(key) {
            return Ok(value);
        }
        let _turn = self.making.lock().unwrap_or_else(PoisonError::into_inner);
        match self.get(key) {
            Some(value) => Ok(value),
            None => Ok(self.insert(key.to_owned(), make()?)),
        }
    }

    /// The value for `key`, if it is known.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Arc<V>>
    where
        K: Borrow<Q>,
    {
        let known = self.known.read().unwrap_or_else(PoisonError::into_inner);
        known.get(key).cloned()
    }

    /// Keeps a value that was computed beside others, unless `key` has one by now. Returns the one kept.
    pub fn insert(&self, key: K, value: V) -> Arc<V> {
        let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
        known.entry(key).or_insert_with(|| Arc::new(value)).clone()
    }

    /// The number of values that are known.
    pub fn count(&self) -> usize {
        self.known
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .len()
    }

    /// Empties the map. A value that is still in use lives until its last `Arc` is dropped.
    pub fn clear(&self) {
        self.known
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .clear();
    }
}
