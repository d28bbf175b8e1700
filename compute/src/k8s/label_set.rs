//! An object's labels, stored compactly.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use serde::de::{self, MapAccess};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::cpu::{HypervisorCaps, MachineType};
use crate::text::document::Text;

/// An object's labels, packed by key prefix. Like nodes have the same hundreds of labels under a
/// few prefixes, so an [`Interner`](super::Interner) can store each family once.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Labels {
    /// Sorted by [`rank`].
    families: Vec<Arc<Family>>,
    pub(crate) meaning: Cached,
}

/// What a Node's labels say that a guest can get.
#[derive(Debug)]
pub(crate) struct LabelMeaning {
    pub(crate) guest: Option<Arc<HypervisorCaps>>,
    pub(crate) machine_types: Option<Arc<[MachineType]>>,
}

/// A meaning, which is decoded at first use. Two are equal if they are read from the very same
/// interned families, so like Nodes decode theirs once.
#[derive(Default)]
pub(crate) struct LazyMeaning {
    pub(crate) read_from: Vec<Arc<Family>>,
    pub(crate) decoded: OnceLock<LabelMeaning>,
}

impl LazyMeaning {
    fn addresses(&self) -> impl Iterator<Item = *const Family> {
        self.read_from.iter().map(Arc::as_ptr)
    }
}

impl PartialEq for LazyMeaning {
    fn eq(&self, other: &Self) -> bool {
        self.addresses().eq(other.addresses())
    }
}

impl Eq for LazyMeaning {}

impl Hash for LazyMeaning {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.addresses().for_each(|address| address.hash(state));
    }
}

/// The meaning is kept with the labels, so that a Node which is given other labels cannot keep the
/// old one.
#[derive(Clone, Default)]
pub(crate) struct Cached(pub(crate) OnceLock<Arc<LazyMeaning>>);

impl PartialEq for Cached {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Cached {}

impl Hash for Cached {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// The labels under one prefix, sorted by name.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Family {
    /// The prefix with its slash, and then each name and its value.
    text: String,
    prefix_end: usize,
    /// Where each name and its value end in `text`.
    ends: Vec<[u32; 2]>,
}

fn split_key(key: &str) -> (&str, &str) {
    key.split_at(key.find('/').map_or(0, |slash| slash + 1))
}

/// Orders prefixes by length first, which spares a search most comparisons of text.
fn rank(prefix: &str) -> (usize, &str) {
    (prefix.len(), prefix)
}

impl Family {
    fn new(prefix: &str) -> Self {
        Self {
            text: prefix.to_owned(),
            prefix_end: prefix.len(),
            ends: Vec::new(),
        }
    }

    /// Most of a pod's families hold one label, so spare capacity would double their size.
    fn finished(mut self) -> Arc<Self> {
        self.text.shrink_to_fit();
        self.ends.shrink_to_fit();
        Arc::new(self)
    }

    fn push(&mut self, name: &str, value: &str) {
        self.text.push_str(name);
        let name_end = u32::try_from(self.text.len());
        self.text.push_str(value);
        // The input limits keep every object far below 4 GiB.
        if let (Ok(name_end), Ok(end)) = (name_end, u32::try_from(self.text.len())) {
            self.ends.push([name_end, end]);
        }
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.text[..self.prefix_end]
    }

    /// Names, without the prefix, and values.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        (0..self.ends.len()).map(|at| self.entry(at))
    }

    fn entry(&self, at: usize) -> (&str, &str) {
        let start = at
            .checked_sub(1)
            .map_or(self.prefix_end, |before| self.ends[before][1] as usize);
        let [name_end, end] = self.ends[at].map(|end| end as usize);
        (&self.text[start..name_end], &self.text[name_end..end])
    }

    fn get(&self, name: &str) -> Option<&str> {
        let (mut low, mut high) = (0, self.ends.len());
        while low < high {
            let middle = low.midpoint(high);
            let (found, value) = self.entry(middle);
            match found.cmp(name) {
                std::cmp::Ordering::Equal => return Some(value),
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        None
    }
}

impl Labels {
    /// The value of one label.
    pub fn get(&self, key: &str) -> Option<&str> {
        let (prefix, name) = split_key(key);
        self.get_under(prefix, name)
    }

    /// Whether there is no label.
    pub fn is_empty(&self) -> bool {
        self.families.is_empty()
    }

    /// All labels, by their whole keys.
    pub fn to_map(&self) -> BTreeMap<String, String> {
        let labels = self.families.iter().flat_map(|family| {
            let labels = family.iter();
            labels.map(|(name, value)| (format!("{}{name}", family.prefix()), value.to_owned()))
        });
        labels.collect()
    }

    pub(crate) fn get_under(&self, prefix: &str, name: &str) -> Option<&str> {
        self.family(prefix)?.get(name)
    }

    pub(crate) fn family(&self, prefix: &str) -> Option<&Arc<Family>> {
        let at = self
            .families
            .binary_search_by(|f| rank(f.prefix()).cmp(&rank(prefix)));
        self.families.get(at.ok()?)
    }

    pub(crate) fn families_mut(&mut self) -> &mut [Arc<Family>] {
        &mut self.families
    }
}

/// Packs labels as they arrive. In JSON, Kubernetes sends them sorted, so this rarely has to sort.
#[derive(Default)]
struct Packer {
    /// Each with whether its names came in order. A prefix may have several.
    runs: Vec<(Family, bool)>,
}

impl Packer {
    fn push(&mut self, key: &str, value: &str) {
        let last = self.runs.last().map(|(family, _)| family.prefix());
        let (prefix, name) = match last {
            Some(prefix) if !prefix.is_empty() && key.starts_with(prefix) => {
                key.split_at(prefix.len())
            }
            _ => split_key(key),
        };
        match self.runs.last_mut() {
            Some((family, in_order)) if family.prefix() == prefix => {
                let before = family.ends.len().checked_sub(1);
                *in_order = *in_order && before.is_some_and(|at| family.entry(at).0 < name);
                family.push(name, value);
            }
            _ => {
                let mut family = Family::new(prefix);
                family.push(name, value);
                self.runs.push((family, true));
            }
        }
    }

    fn finish(mut self) -> Labels {
        self.runs
            .sort_by(|a, b| rank(a.0.prefix()).cmp(&rank(b.0.prefix())));
        let runs = self.runs.chunk_by_mut(|a, b| a.0.prefix() == b.0.prefix());
        let families = runs.map(|runs| match runs {
            [(family, true)] => std::mem::take(family).finished(),
            _ => sorted(runs).finished(),
        });
        Labels {
            families: families.collect(),
            meaning: Cached::default(),
        }
    }
}

fn sorted(runs: &[(Family, bool)]) -> Family {
    let mut labels: Vec<_> = runs.iter().flat_map(|(run, _)| run.iter()).collect();
    labels.sort_by_key(|(name, _)| *name);
    let mut family = Family::new(runs.first().map_or("", |(run, _)| run.prefix()));
    for repeats in labels.chunk_by(|a, b| a.0 == b.0) {
        if let Some((name, value)) = repeats.last() {
            family.push(name, value);
        }
    }
    family
}

/// The last value of a repeated key wins.
impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(labels: I) -> Self {
        let mut packer = Packer::default();
        for (key, value) in labels {
            packer.push(key.as_ref(), value.as_ref());
        }
        packer.finish()
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_map().fmt(f)
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_map().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Packer::default())
    }
}

impl<'de> de::Visitor<'de> for Packer {
    type Value = Labels;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of labels")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Labels, A::Error> {
        while let Some((key, value)) = map.next_entry::<Text, Option<Text>>()? {
            // The API server reads null as an empty string.
            self.push(&key.0, value.as_ref().map_or("", |value| &value.0));
        }
        Ok(self.finish())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(512))]
        #[test]
        fn behaves_like_a_map(pairs in prop::collection::vec(("[ab/.é]{0,4}", "[xy]{0,2}"), 0..12)) {
            let map: BTreeMap<_, _> = pairs.iter().cloned().collect();
            let labels: Labels = pairs.into_iter().collect();
            prop_assert_eq!(&labels.to_map(), &map);
            prop_assert_eq!(&labels, &map.iter().collect());
            for (key, value) in &map {
                prop_assert_eq!(labels.get(key), Some(value.as_str()));
            }
            prop_assert_eq!(labels.get("c"), None);
        }
    }
}
