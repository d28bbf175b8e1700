//! Hosts by their numbers: sets of them, and divisions into classes.

use std::hash::Hash;
use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, Sub, SubAssign};

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use super::{ByHost, HostId};

/// The judge combines a few of these for each VM, in place of asking every host.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct HostSet(FixedBitSet);

impl HostSet {
    /// The empty set, with room for `count` hosts. Only sets with equal room are equal.
    pub(crate) fn none_of(count: usize) -> Self {
        Self(FixedBitSet::with_capacity(count))
    }

    /// The first `count` hosts.
    pub(crate) fn all_of(count: usize) -> Self {
        let mut all = Self::none_of(count);
        all.0.insert_range(..);
        all
    }

    pub(crate) fn set(&mut self, host: HostId, is_member: bool) {
        self.0.grow(host.0 + 1);
        self.0.set(host.0, is_member);
    }

    pub(crate) fn contains(&self, host: HostId) -> bool {
        self.0.contains(host.0)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.count_ones(..)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_clear()
    }

    pub(crate) fn first(&self) -> Option<HostId> {
        self.0.minimum().map(HostId)
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = HostId> {
        self.0.ones().map(HostId)
    }

    pub(crate) fn is_subset(&self, other: &Self) -> bool {
        self.0.is_subset(&other.0)
    }

    pub(crate) fn meets(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }

    /// The members for which `keep` holds.
    pub(crate) fn filter(&self, mut keep: impl FnMut(HostId) -> bool) -> Self {
        let mut kept = Self::none_of(self.0.len());
        kept.extend(self.iter().filter(|host| keep(*host)));
        kept
    }

    /// The members by their values of a key that has few.
    pub(super) fn divide_by<K: PartialEq>(&self, key: impl Fn(HostId) -> K) -> Vec<(K, Self)> {
        let mut parts = Vec::<(K, Self)>::new();
        for (host, key) in self.iter().map(|host| (host, key(host))) {
            let at = parts
                .iter()
                .position(|(known, _)| *known == key)
                .unwrap_or_else(|| {
                    parts.push((key, Self::none_of(self.0.len())));
                    parts.len() - 1
                });
            parts[at].1.set(host, true);
        }
        parts
    }

    pub(crate) fn without(mut self, host: HostId) -> Self {
        self.set(host, false);
        self
    }
}

impl Extend<HostId> for HostSet {
    fn extend<I: IntoIterator<Item = HostId>>(&mut self, hosts: I) {
        self.0.extend(hosts.into_iter().map(usize::from));
    }
}

impl FromIterator<HostId> for HostSet {
    fn from_iter<I: IntoIterator<Item = HostId>>(hosts: I) -> Self {
        Self(hosts.into_iter().map(usize::from).collect())
    }
}

macro_rules! operators {
    ($($op:ident::$name:ident, $assign:ident::$assign_name:ident = $method:ident;)*) => {$(
        impl $assign<&HostSet> for HostSet {
            fn $assign_name(&mut self, other: &HostSet) {
                self.0.$method(&other.0);
            }
        }

        impl $op<&HostSet> for HostSet {
            type Output = HostSet;

            fn $name(mut self, other: &HostSet) -> HostSet {
                self.0.$method(&other.0);
                self
            }
        }

        impl $op<&HostSet> for &HostSet {
            type Output = HostSet;

            fn $name(self, other: &HostSet) -> HostSet {
                self.clone().$name(other)
            }
        }
    )*};
}

operators! {
    BitAnd::bitand, BitAndAssign::bitand_assign = intersect_with;
    BitOr::bitor, BitOrAssign::bitor_assign = union_with;
    Sub::sub, SubAssign::sub_assign = difference_with;
}

/// All hosts, divided into classes that agree in something. Classes are numbered in the order of
/// their first hosts.
#[derive(Debug, Default)]
pub(crate) struct Partition {
    class_of: ByHost<usize>,
    classes: Vec<HostSet>,
}

impl Partition {
    /// `keys` has one key for each host.
    pub(super) fn by<K: Eq + Hash>(keys: impl Iterator<Item = K>) -> Self {
        let mut numbers = HashMap::default();
        let number = |key| {
            let next = numbers.len();
            *numbers.entry(key).or_insert(next)
        };
        let class_of: ByHost<usize> = keys.map(number).collect();
        let mut classes = vec![HostSet::none_of(class_of.len()); numbers.len()];
        for (host, class) in class_of.iter_enumerated() {
            classes[*class].set(host, true);
        }
        Self { class_of, classes }
    }

    pub(crate) fn class_of(&self, host: HostId) -> usize {
        self.class_of[host]
    }

    pub(super) fn none(&self) -> HostSet {
        HostSet::none_of(self.class_of.len())
    }

    pub(super) fn class(&self, class: usize) -> &HostSet {
        &self.classes[class]
    }

    /// The hosts that agree with this one.
    pub(crate) fn like(&self, host: HostId) -> &HostSet {
        self.class(self.class_of(host))
    }

    /// Divides some hosts by their classes. Each part comes with its first host.
    pub(crate) fn divide(
        &self,
        hosts: &HostSet,
    ) -> impl Iterator<Item = (HostId, HostSet)> + use<'_> {
        let mut rest = hosts.clone();
        std::iter::from_fn(move || {
            let first = rest.first()?;
            let part = &rest & self.like(first);
            rest -= &part;
            Some((first, part))
        })
    }
}
