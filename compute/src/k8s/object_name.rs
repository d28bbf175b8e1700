//! The names of objects, and objects by their names.

use std::collections::BTreeMap;
use std::fmt;

use foldhash::HashMap;
use serde::Deserialize;

/// The metadata of an object of which only the name matters.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct ObjectName {
    pub(crate) name: String,
    pub(crate) namespace: Option<String>,
}

/// The objects of one kind, by their namespace and name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ByName<T>(HashMap<String, BTreeMap<String, T>>);

impl<T> Default for ByName<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T> ByName<T> {
    pub(crate) fn insert(&mut self, key: ObjectName, value: T) {
        let namespace = self.0.entry(key.namespace.unwrap_or_default()).or_default();
        namespace.insert(key.name, value);
    }

    /// The API server drops the namespace of a cluster-wide object.
    pub(crate) fn insert_cluster_wide(&mut self, key: ObjectName, value: T) {
        self.insert(
            ObjectName {
                namespace: None,
                ..key
            },
            value,
        );
    }

    /// An object without a namespace serves every one, as it would be applied beside the VM.
    pub(crate) fn get(&self, namespace: Option<&str>, name: &str) -> Option<&T> {
        let find = |namespace| self.0.get(namespace)?.get(name);
        find(namespace.unwrap_or("default")).or_else(|| find(""))
    }

    /// The objects that serve a namespace, sorted by name.
    pub(crate) fn within(
        &self,
        namespace: Option<&str>,
    ) -> impl DoubleEndedIterator<Item = &T> + Clone {
        let found = [namespace.unwrap_or("default"), ""].map(|it| self.0.get(it));
        found.into_iter().flatten().flat_map(BTreeMap::values)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}/{}",
            self.namespace.as_deref().unwrap_or("default"),
            self.name
        )
    }
}
