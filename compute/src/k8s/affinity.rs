//! A pod's required affinity.

use std::fmt;

use itertools::Itertools;
use serde::Deserialize;

use super::{Labels, Requirement, null_as_empty};

/// A node has to meet all of one term. An empty term matches no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeSelectorTerm {
    #[serde(deserialize_with = "null_as_empty")]
    pub match_expressions: Vec<Requirement>,
    #[serde(deserialize_with = "null_as_empty")]
    pub match_fields: Vec<Requirement>,
}

/// A node has to meet any one of the terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NodeTerms {
    #[serde(default, deserialize_with = "null_as_empty")]
    pub(crate) node_selector_terms: Vec<NodeSelectorTerm>,
}

impl NodeSelectorTerm {
    pub(crate) fn is_empty(&self) -> bool {
        self.match_expressions.is_empty() && self.match_fields.is_empty()
    }

    /// Whether the node of this name and these labels meets the term.
    pub(crate) fn matches(&self, name: &str, labels: &Labels) -> bool {
        !self.is_empty()
            && self
                .match_expressions
                .iter()
                .all(|r| r.matches_node(labels))
            && self.match_fields.iter().all(|r| r.matches_node_name(name))
    }
}

impl fmt::Display for NodeSelectorTerm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut all = self.match_expressions.iter().chain(&self.match_fields);
        f.write_str(&all.join(","))
    }
}
