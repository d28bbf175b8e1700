use std::borrow::Cow;
use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, Sub, SubAssign};
use std::sync::Arc;
use std::{fmt, iter};

use itertools::Itertools;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::feature_names::{bit_of, name_of};
use crate::text::document::Text;

pub(super) const WORDS: usize = 8;

/// A set of CPU features: one bit for each that the built-in catalog knows, and a name for
/// any other. It is written as a sorted list of libvirt's names.
///
/// ```
/// use hostcap_compute::cpu::FeatureSet;
///
/// let old = FeatureSet::from_iter(["sse4_2", "mpx"]);
/// let new = FeatureSet::from_iter(["sse4.2", "avx512f"]);
/// assert_eq!((&old & &new).to_string(), "sse4.2");
/// ```
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FeatureSet {
    bits: [u64; WORDS],
    /// Sorted and free of duplicates.
    others: Vec<Arc<str>>,
}

impl FeatureSet {
    /// An empty set. It does not allocate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a feature under any of its spellings. A name that the catalog lacks is kept as it is.
    pub fn insert(&mut self, name: &str) {
        match bit_of(name) {
            Some(bit) => self.bits[bit / 64] |= 1 << (bit % 64),
            None => {
                if let Err(at) = self.find_other(name) {
                    self.others.insert(at, name.into());
                }
            }
        }
    }

    /// Takes a feature out, under any of its spellings, if the set has it.
    pub fn remove(&mut self, name: &str) {
        match bit_of(name) {
            Some(bit) => self.bits[bit / 64] &= !(1 << (bit % 64)),
            None => self.others.retain(|other| **other != *name),
        }
    }

    /// Whether the set has the feature, under any of its spellings.
    pub fn contains(&self, name: &str) -> bool {
        match bit_of(name) {
            Some(bit) => self.bits[bit / 64] & (1 << (bit % 64)) != 0,
            None => self.find_other(name).is_ok(),
        }
    }

    /// The number of features, those that the catalog lacks included.
    pub fn len(&self) -> usize {
        let bits: u32 = self.bits.iter().map(|word| word.count_ones()).sum();
        bits as usize + self.others.len()
    }

    /// Whether it has no feature, known to the catalog or not.
    pub fn is_empty(&self) -> bool {
        self.bits == [0; WORDS] && self.others.is_empty()
    }

    /// Whether `of` has every feature of this set.
    pub fn is_subset(&self, of: &Self) -> bool {
        iter::zip(self.bits, of.bits).all(|(ours, theirs)| ours & !theirs == 0)
            && self.others.iter().all(|name| of.find_other(name).is_ok())
    }

    /// The names, sorted bytewise.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        let known = set_bits(self.bits).map(|bit| -> &str { name_of(bit) });
        known.merge(self.others.iter().map(|name| &**name))
    }

    /// The features whose names pass `test`.
    pub(crate) fn filtered(&self, mut test: impl FnMut(&str) -> bool) -> Self {
        self.iter().filter(|name| test(name)).collect()
    }

    /// What all of the sets have; `None` when there is no set.
    pub fn intersection<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let mut sets = sets.into_iter();
        let first = sets.next()?.clone();
        Some(sets.fold(first, |common, set| common & set))
    }

    /// What any of the sets has.
    pub fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        sets.into_iter().fold(Self::new(), |all, set| all | set)
    }

    fn find_other(&self, name: &str) -> Result<usize, usize> {
        self.others.binary_search_by(|other| (**other).cmp(name))
    }

    fn sort_others(&mut self) {
        self.others.sort_unstable();
        self.others.dedup();
    }
}

/// The positions of the ones, in order.
fn set_bits(words: impl IntoIterator<Item = u64>) -> impl Iterator<Item = usize> {
    words.into_iter().enumerate().flat_map(|(at, mut word)| {
        iter::from_fn(move || {
            let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
            word &= word - 1;
            Some(at * 64 + bit)
        })
    })
}

impl BitAndAssign<&Self> for FeatureSet {
    fn bitand_assign(&mut self, rhs: &Self) {
        iter::zip(&mut self.bits, rhs.bits).for_each(|(ours, theirs)| *ours &= theirs);
        self.others.retain(|name| rhs.find_other(name).is_ok());
    }
}

impl BitOrAssign<&Self> for FeatureSet {
    fn bitor_assign(&mut self, rhs: &Self) {
        iter::zip(&mut self.bits, rhs.bits).for_each(|(ours, theirs)| *ours |= theirs);
        if !rhs.others.is_empty() && self.others != rhs.others {
            self.others.extend_from_slice(&rhs.others);
            self.sort_others();
        }
    }
}

impl SubAssign<&Self> for FeatureSet {
    fn sub_assign(&mut self, rhs: &Self) {
        iter::zip(&mut self.bits, rhs.bits).for_each(|(ours, theirs)| *ours &= !theirs);
        self.others.retain(|name| rhs.find_other(name).is_err());
    }
}

macro_rules! operator_from_assignment {
    ($($operator:ident $method:ident $assign:ident),*) => {$(
        impl $operator<&FeatureSet> for FeatureSet {
            type Output = FeatureSet;
            fn $method(mut self, rhs: &FeatureSet) -> FeatureSet {
                self.$assign(rhs);
                self
            }
        }

        impl $operator for &FeatureSet {
            type Output = FeatureSet;
            fn $method(self, rhs: Self) -> FeatureSet {
                self.clone().$method(rhs)
            }
        }
    )*};
}

operator_from_assignment!(BitAnd bitand bitand_assign, BitOr bitor bitor_assign, Sub sub sub_assign);

impl<S: AsRef<str>> Extend<S> for FeatureSet {
    fn extend<I: IntoIterator<Item = S>>(&mut self, names: I) {
        for name in names {
            match bit_of(name.as_ref()) {
                Some(bit) => self.bits[bit / 64] |= 1 << (bit % 64),
                None => self.others.push(name.as_ref().into()),
            }
        }
        self.sort_others();
    }
}

impl<S: AsRef<str>> FromIterator<S> for FeatureSet {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        let mut set = Self::new();
        set.extend(names);
        set
    }
}

impl fmt::Debug for FeatureSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

/// The names, separated by commas.
impl fmt::Display for FeatureSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.iter().join(", "))
    }
}

impl Serialize for FeatureSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.iter().collect::<Vec<_>>().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for FeatureSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let names = Vec::<Text>::deserialize(deserializer)?;
        Ok(names.iter().map(|name| &name.0).collect())
    }
}

impl JsonSchema for FeatureSet {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "FeatureSet".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Vec::<String>::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn names() -> impl Strategy<Value = BTreeSet<&'static str>> {
        let pool = [
            "3dnow", "aaa", "avx", "msa4", "sse4.2", "vx", "xtpr", "zpci",
        ];
        prop::collection::btree_set(prop::sample::select(pool.to_vec()), 0..8)
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn behaves_like_a_sorted_set_of_names(a in names(), b in names()) {
            let (x, y) = (FeatureSet::from_iter(&a), FeatureSet::from_iter(&b));
            prop_assert!((&x & &y).iter().eq(&a & &b));
            prop_assert!((&x | &y).iter().eq(&a | &b));
            prop_assert!((&x - &y).iter().eq(&a - &b));
            prop_assert_eq!(x.is_subset(&y), a.is_subset(&b));
            prop_assert_eq!(x.len(), a.len());
        }
    }
}
