//! A map that threads share, whose values are each made once.

use std::{
    borrow::Borrow,
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, PoisonError, RwLock},
};

/// A map whose values are made when they are first asked for.
pub struct Memo<K, V> {
    known: RwLock<HashMap<K, Arc<V>>>,
    /// Held while a value is made, so that those already known stay within reach.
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
    /// The value of `key`; or else that of `make`, which it keeps. Failures are not kept.
    pub fn get_or<Q, E>(&self, key: &Q, make: impl FnOnce() -> Result<V, E>) -> Result<Arc<V>, E>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let find = || {
            let known = self.known.read().unwrap_or_else(PoisonError::into_inner);
            known.get(key).cloned()
        };
        if let Some(value) = find() {
            return Ok(value);
        }
        let _turn = self.making.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = find() {
            return Ok(value);
        }
        let value = Arc::new(make()?);
        let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
        known.insert(key.to_owned(), value.clone());
        Ok(value)
    }

    /// Forgets all values. Those in use live on.
    pub fn clear(&self) {
        self.known
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .clear();
    }
}
