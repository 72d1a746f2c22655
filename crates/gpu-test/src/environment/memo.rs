//! A cache for answers that take a process to find out.

use std::cell::RefCell;

/// A value may be an error, which is then returned again until the cache is cleared. A run has only a few keys, and they cannot all be hashed, so this is a list.
pub(super) struct Memo<K, V>(RefCell<Vec<(K, V)>>);

impl<K: PartialEq, V: Clone> Memo<K, V> {
    pub(super) fn new() -> Self {
        Self(RefCell::default())
    }

    /// Returns the value for `key`, and calls `find` if there is none yet.
    pub(super) async fn get(&self, key: K, find: impl AsyncFnOnce(&K) -> V) -> V {
        if let Some((_, value)) = self.0.borrow().iter().find(|(known, _)| *known == key) {
            return value.clone();
        }
        let value = find(&key).await;
        self.0.borrow_mut().push((key, value.clone()));
        value
    }

    pub(super) fn forget(&self, is_stale: impl Fn(&K, &V) -> bool) {
        self.0.borrow_mut().retain(|(key, value)| !is_stale(key, value));
    }

    pub(super) fn clear(&self) {
        self.0.take();
    }
}
