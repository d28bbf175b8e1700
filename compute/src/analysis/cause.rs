//! Findings, gathered over VMs.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::vm::Finding;

/// VMs that have the same finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Cause<'a> {
    /// The finding, with the features and the names of all the VMs.
    #[serde(flatten)]
    pub finding: Finding,
    /// The names of the VMs, in the order in which they were given.
    #[serde(borrow)]
    pub vms: Vec<&'a str>,
}

impl<'a> Cause<'a> {
    /// Gathers VMs by topic, message and remedy, with the most common cause first.
    pub fn gather(
        findings: impl IntoIterator<Item = (&'a str, impl Borrow<Finding>)>,
    ) -> Vec<Self> {
        let findings = Vec::from_iter(findings);
        let mut causes = BTreeMap::new();
        for (vm, finding) in &findings {
            let finding = finding.borrow();
            let cause = causes.entry(finding.kind()).or_insert_with(|| Self {
                finding: finding.clone(),
                vms: Vec::new(),
            });
            cause.finding.absorb(finding);
            if cause.vms.last() != Some(vm) {
                cause.vms.push(vm);
            }
        }
        let mut causes: Vec<_> = causes.into_values().collect();
        causes.sort_by_key(|cause| Reverse(cause.vms.len()));
        causes
    }
}
