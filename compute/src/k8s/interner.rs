//! One copy of each value that many hosts, pods or VMs have.

use std::any::{Any, TypeId};
use std::hash::Hash;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

/// Makes equal values of any type share one allocation, and forgets those that nothing else holds.
#[derive(Debug, Default)]
pub struct Interner(HashMap<TypeId, Box<dyn Any + Send + Sync>>);

/// The values of one type.
struct Table<T: ?Sized> {
    values: HashSet<Arc<T>>,
    /// How many the last sweep left.
    kept: usize,
}

impl Interner {
    /// Replaces `value` with an equal one that was seen before, if there is one.
    pub fn share<T: Eq + Hash + Send + Sync + ?Sized + 'static>(&mut self, value: &mut Arc<T>) {
        let table = self.0.entry(TypeId::of::<T>()).or_insert_with(|| {
            let values = HashSet::<Arc<T>>::default();
            Box::new(Table { values, kept: 0 })
        });
        let Some(Table::<T> { values, kept }) = table.downcast_mut() else {
            return;
        };
        if let Some(known) = values.get(value) {
            *value = known.clone();
            return;
        }
        values.insert(value.clone());
        // A sweep visits every value, so waiting until they have doubled keeps the cost of each constant.
        if values.len() > 2 * *kept {
            values.retain(|value| Arc::strong_count(value) > 1);
            *kept = values.len();
        }
    }
}

/// A value that many holders share. A change makes the holder its own copy first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Shared<T: Eq>(pub(crate) Arc<T>);

impl<T: Eq> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone + Eq> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_while_it_is_held_and_forgotten_afterwards() {
        let mut interner = Interner::default();
        let mut shared = |number: u32| {
            let mut value = Arc::new(number);
            interner.share(&mut value);
            value
        };
        let held = shared(0);
        let dropped: Vec<_> = (1..200).map(|n| Arc::downgrade(&shared(n))).collect();
        assert!(Arc::ptr_eq(&held, &shared(0)));
        assert!(dropped.iter().filter(|it| it.strong_count() > 0).count() <= 4);
    }
}
