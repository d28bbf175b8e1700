//! What it means for verdicts and drains that a cluster did not show a kind.

use super::context::ClusterContext;
use crate::fleet::{Assumed, Gap};
use crate::platform::ObjectKind;
use crate::vm::{Finding, Topic};

/// The kinds on which a drain of any node depends, as results name them.
const DRAINS_NEED: [(ObjectKind, &str); 8] = [
    (ObjectKind::Instance, "the running VMs"),
    (ObjectKind::Pod, "the cluster's pods"),
    (ObjectKind::Namespace, "the cluster's Namespaces"),
    (ObjectKind::Quota, "the cluster's ResourceQuotas"),
    (ObjectKind::LimitRange, "the cluster's LimitRanges"),
    (ObjectKind::CsiNode, "the cluster's CSINodes"),
    (ObjectKind::Budget, "the cluster's PodDisruptionBudgets"),
    (ObjectKind::Migration, "the queued migrations"),
];

/// Why a cluster did not show all objects of a kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unread {
    /// The permission is missing.
    Denied,
    /// The kind's CRD is gone, although the cluster has VMs that need it.
    NotServed,
    /// The list failed, or an object in it cannot be decoded. The text gives the cause.
    Failed(String),
}

impl ClusterContext {
    /// Records that the cluster refused to show a kind. Verdicts that depend on it are then
    /// unknown, and name the permission.
    pub fn deny(&mut self, kind: ObjectKind) {
        self.mark_unread(kind, Unread::Denied);
    }

    /// Records that objects of a kind may be missing. Verdicts that depend on it are then unknown.
    pub fn mark_unread(&mut self, kind: ObjectKind, why: Unread) {
        self.unread.insert(kind.upstream(), (kind, why));
    }

    /// Whether the cluster did not show all of a kind.
    pub fn is_denied(&self, kind: ObjectKind) -> bool {
        self.unread.contains_key(&kind)
    }

    /// Records that the cluster itself was asked for its quotas, budgets and migrations, and
    /// whether it showed all of Longhorn's replicas.
    pub fn mark_policies_listed(&mut self) {
        self.policies.are_of_cluster = true;
        if self.is_denied(ObjectKind::Replica) {
            self.policies.replicas = None;
        } else {
            self.policies.replicas.get_or_insert_default();
        }
    }

    /// Records that only one namespace could be read. What was denied beside it goes unchecked.
    pub fn mark_only_namespace(&mut self, namespace: &str) {
        self.only_namespace = Some(namespace.to_owned());
        self.unread
            .retain(|kind, (_, why)| *why != Unread::Denied || *kind == ObjectKind::Instance);
    }

    /// Whether an object of this kind that is not here does not exist.
    pub(super) fn has_all(&self, kind: ObjectKind) -> bool {
        self.policies.are_of_cluster && !self.is_denied(kind)
    }

    /// The finding that says why a kind was not read, if it was not.
    pub(super) fn denial(&self, kind: ObjectKind) -> Option<Finding> {
        let (asked, why) = self.unread.get(&kind)?;
        let resource = asked.resource();
        let (cause, remedy) = match why {
            Unread::Denied => (
                format!("the permission to read {resource} is missing"),
                format!("grant get and list on {resource}"),
            ),
            Unread::NotServed => (
                format!("the cluster has VMs, but does not serve {resource}"),
                "repair the installation of KubeVirt, which lacks that CRD".to_owned(),
            ),
            Unread::Failed(cause) => (
                format!("{resource} could not be read: {cause}"),
                format!("ask again once `kubectl get {resource} -A` works"),
            ),
        };
        Some(Finding::new(Topic::Evidence, cause, remedy))
    }

    /// What keeps every drain from being a yes, for [`Fleet::with_gaps`](crate::Fleet::with_gaps).
    pub fn gaps(&self) -> Vec<Gap> {
        let gaps = DRAINS_NEED.into_iter().filter_map(|(kind, subject)| {
            let denial = self.denial(kind)?;
            let (cause, mut remedy) = (denial.message, denial.remedy.to_string());
            // Nobody can vouch for VMs that were not judged.
            let filled_by = (kind != ObjectKind::Instance).then_some(Assumed::Cluster);
            if filled_by.is_some() {
                remedy.push_str(", or use --assume cluster");
            }
            Some(Gap {
                subject: subject.to_owned(),
                host: None,
                cause,
                remedy,
                filled_by,
            })
        });
        gaps.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denied_kind_of_deckhouse_names_its_own_permission() {
        let mut context = ClusterContext::default();
        context.deny(ObjectKind::DeckhouseMigration);
        assert!(context.is_denied(ObjectKind::Migration));
        let remedy = &context.gaps()[0].remedy;
        assert!(
            remedy.contains("migrations.internal.virtualization.deckhouse.io"),
            "{remedy}"
        );
    }
}
