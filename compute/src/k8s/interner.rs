//! One copy of each value that many of a cluster's objects have.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashSet;

/// Makes equal values share one allocation.
#[derive(Debug)]
pub(crate) struct Interner<T: ?Sized>(HashSet<Arc<T>>);

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self(HashSet::default())
    }
}

impl<T: Eq + Hash + ?Sized> Interner<T> {
    /// Replaces `value` with the first equal one that was seen.
    pub(crate) fn share(&mut self, value: &mut Arc<T>) {
        match self.0.get(value) {
            Some(known) => *value = known.clone(),
            None => {
                self.0.insert(value.clone());
            }
        }
    }

    /// Drops the values that nothing else holds any more.
    pub(crate) fn forget_unused(&mut self) {
        self.0.retain(|value| Arc::strong_count(value) > 1);
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<T>> {
        self.0.iter()
    }
}
