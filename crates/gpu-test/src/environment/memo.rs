//! A cache for answers that take a process to find out.

use std::cell::RefCell;

use crate::base::error::Result;

/// A run has only a few keys, and they cannot all be hashed, so this is a list.
pub(super) struct Memo<K, V>(RefCell<Vec<(K, V)>>);

impl<K: PartialEq, V: Clone> Memo<K, V> {
    pub(super) fn new() -> Self {
        Self(RefCell::default())
    }

    /// Returns the value for `key`, and calls `find` if there is none yet. An error is not cached, since
    /// its cause may pass.
    pub(super) async fn get(&self, key: K, find: impl AsyncFnOnce(&K) -> Result<V>) -> Result<V> {
        if let Some((_, value)) = self.0.borrow().iter().find(|(known, _)| *known == key) {
            return Ok(value.clone());
        }
        let value = find(&key).await?;
        self.0.borrow_mut().push((key, value.clone()));
        Ok(value)
    }

    pub(super) fn forget(&self, is_stale: impl Fn(&K, &V) -> bool) {
        self.0.borrow_mut().retain(|(key, value)| !is_stale(key, value));
    }

    pub(super) fn clear(&self) {
        self.0.take();
    }
}
