//! The little of a Pod that decides whether another fits beside it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::priority::PreemptionPolicy;
use super::{
    Interner, Labels, NodeSelectorTerm, NodeTerms, PodProfile, PodTerms, Priority, Quantity,
    Resource, Resources, SpreadConstraint, Toleration, null_as_empty,
};

/// Deserializes from a whole Pod. Two are equal unless something changed that a scheduler reads.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "WirePod")]
pub struct Pod {
    pub(crate) name: String,
    /// `None` for a pod that is not bound yet, or has ended.
    pub(crate) node: Option<String>,
    /// What the scheduler sets aside for it, with its pod slot.
    pub(crate) requests: Arc<Resources>,
    pub(crate) profile: PodProfile,
    /// It is being deleted. It still holds its room, but topology spread no longer counts it.
    pub(crate) is_terminating: bool,
    /// It belongs to a DaemonSet, to its node or to a VM's pod, so a drain does not send it elsewhere.
    pub(crate) stays_on_node: bool,
    /// No controller would make it again after an eviction.
    pub(crate) is_bare: bool,
    /// It has an `emptyDir` volume, whose data an eviction deletes.
    pub(crate) has_scratch_data: bool,
    /// The scheduler may delete it for a pod of a higher priority.
    pub(crate) priority: Priority,
    /// The names of the claims that it mounts.
    pub(crate) claims: Box<[String]>,
    /// For a pod that holds a VM's hotplugged volumes: the name of that VM's pod.
    pub(crate) attached_to: Option<String>,
    /// Present for a pod that runs a VM.
    pub(crate) launcher: Option<Box<Launcher>>,
    /// Present for a pod in which Rook runs a monitor or an OSD.
    pub(crate) ceph: Option<CephDaemon>,
}

/// A daemon that Ceph cannot lose too many of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CephDaemon {
    pub(crate) role: CephRole,
    /// Its pod's `Ready` condition is not false.
    pub(crate) is_ready: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CephRole {
    Monitor,
    Osd,
}

/// What only the pod of a running VM tells of it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Launcher {
    /// The VM's instance, as `namespace/name`.
    pub(crate) instance: String,
    /// Once a `host-model` guest has moved, only this remembers the CPU that it started with.
    pub(crate) node_selector: Arc<BTreeMap<String, String>>,
    pub(crate) node_affinity: Arc<[NodeSelectorTerm]>,
    /// What a quota counts as its limits. CPU and memory are left out unless every container has one.
    pub(crate) limits: Arc<Resources>,
    pub(crate) priority_class: Option<String>,
    /// Admission may have added to those of its instance.
    pub(crate) tolerations: Arc<[Toleration]>,
    pub(crate) has_seccomp_profile: bool,
    pub(crate) has_ended: bool,
}

impl Pod {
    /// Shares its rules, requests, limits and node selector with like pods.
    pub fn intern(&mut self, interner: &mut Interner) {
        self.profile.intern(interner);
        interner.share(&mut self.requests);
        if let Some(launcher) = &mut self.launcher {
            interner.share(&mut launcher.node_selector);
            interner.share(&mut launcher.node_affinity);
            interner.share(&mut launcher.limits);
            interner.share(&mut launcher.tolerations);
        }
    }

    /// Whether it may be gone in time for a VM of this priority, although no plan counts on that.
    pub(crate) fn may_give_way_to(&self, priority: Priority) -> bool {
        self.is_terminating || self.launcher.is_some() || priority.preempts(self.priority)
    }

    /// Its namespace and its name.
    pub(crate) fn key(&self) -> (&str, &str) {
        (&self.profile.namespace, &self.name)
    }

    /// As in `namespace/name`.
    pub(crate) fn qualified_name(&self) -> String {
        format!("{}/{}", self.profile.namespace, self.name)
    }
}

#[derive(Deserialize)]
struct WirePod {
    #[serde(default, deserialize_with = "null_as_empty")]
    metadata: PodMetadata,
    #[serde(default, deserialize_with = "null_as_empty")]
    spec: PodSpec,
    #[serde(default, deserialize_with = "null_as_empty")]
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodMetadata {
    name: String,
    namespace: Option<String>,
    deletion_timestamp: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    labels: Labels,
    #[serde(deserialize_with = "null_as_empty")]
    annotations: Annotations,
    #[serde(deserialize_with = "null_as_empty")]
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubevirt.io/domain")]
    kubevirt_domain: Option<String>,
    #[serde(rename = "kubevirt.internal.virtualization.deckhouse.io/domain")]
    deckhouse_domain: Option<String>,
}

#[derive(Deserialize)]
struct Owner {
    #[serde(default)]
    name: String,
    kind: OwnerKind,
    controller: Option<bool>,
}

#[derive(PartialEq, Deserialize)]
enum OwnerKind {
    DaemonSet,
    Node,
    Pod,
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<String>,
    priority_class_name: Option<String>,
    priority: Option<i32>,
    preemption_policy: Option<PreemptionPolicy>,
    security_context: Option<SecurityContext>,
    #[serde(deserialize_with = "null_as_empty")]
    tolerations: Vec<Toleration>,
    #[serde(deserialize_with = "null_as_empty")]
    volumes: Vec<Volume>,
    #[serde(deserialize_with = "null_as_empty")]
    node_selector: BTreeMap<String, String>,
    #[serde(deserialize_with = "null_as_empty")]
    containers: Vec<Container>,
    #[serde(deserialize_with = "null_as_empty")]
    init_containers: Vec<Container>,
    #[serde(deserialize_with = "null_as_empty")]
    resources: Requirements,
    #[serde(deserialize_with = "null_as_empty")]
    overhead: Amounts,
    #[serde(deserialize_with = "null_as_empty")]
    affinity: Affinity,
    #[serde(deserialize_with = "null_as_empty")]
    topology_spread_constraints: Vec<SpreadConstraint>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SecurityContext {
    seccomp_profile: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    persistent_volume_claim: Option<ClaimReference>,
    /// Kubernetes makes a claim for it, named after the pod and the volume.
    ephemeral: Option<IgnoredAny>,
    empty_dir: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimReference {
    claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    #[serde(deserialize_with = "null_as_empty")]
    node_affinity: NodeAffinity,
    #[serde(deserialize_with = "null_as_empty")]
    pod_affinity: PodTerms,
    #[serde(deserialize_with = "null_as_empty")]
    pod_anti_affinity: PodTerms,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeAffinity {
    #[serde(
        rename = "requiredDuringSchedulingIgnoredDuringExecution",
        deserialize_with = "null_as_empty"
    )]
    required: NodeTerms,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    conditions: Vec<Condition>,
    #[serde(deserialize_with = "null_as_empty")]
    container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "null_as_empty")]
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    #[serde(deserialize_with = "null_as_empty")]
    resources: Requirements,
    restart_policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    #[serde(deserialize_with = "null_as_empty")]
    resources: Requirements,
    #[serde(deserialize_with = "null_as_empty")]
    allocated_resources: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    #[serde(deserialize_with = "null_as_empty")]
    requests: Amounts,
    #[serde(deserialize_with = "null_as_empty")]
    limits: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

type Amounts = BTreeMap<String, Quantity>;

fn resources_of<'a>(amounts: impl IntoIterator<Item = (&'a String, &'a Quantity)>) -> Resources {
    let mut resources = Resources::default();
    for (name, amount) in amounts {
        resources.add_quantity(name, *amount);
    }
    resources
}

impl Container {
    /// A limit without a request is also the request. While a container is resized in place, the
    /// larger of its old and its new size counts.
    fn requests(&self, statuses: &[ContainerStatus]) -> Resources {
        let Requirements { requests, limits } = &self.resources;
        let implied = limits
            .iter()
            .filter(|(name, _)| !requests.contains_key(*name));
        let mut all = resources_of(requests.iter().chain(implied));
        for status in statuses.iter().filter(|status| status.name == self.name) {
            all.raise_to(&resources_of(&status.resources.requests));
            all.raise_to(&resources_of(&status.allocated_resources));
        }
        all
    }
}

impl PodSpec {
    /// As the scheduler counts: init containers run one at a time, but sidecars stay.
    fn requests(&self, status: &PodStatus) -> Resources {
        let (mut running, mut peak) = (Resources::default(), Resources::default());
        for container in &self.init_containers {
            let mut beside_sidecars = container.requests(&status.init_container_statuses);
            beside_sidecars.add_all(&running);
            peak.raise_to(&beside_sidecars);
            if container.restart_policy.as_deref() == Some("Always") {
                running = beside_sidecars;
            }
        }
        for container in &self.containers {
            running.add_all(&container.requests(&status.container_statuses));
        }
        running.raise_to(&peak);
        // What the pod requests as a whole replaces the sum of its containers.
        let mut all = resources_of(&self.resources.requests);
        for (resource, amount) in running.iter() {
            if all.get(resource) == 0 {
                all.add(resource.clone(), amount);
            }
        }
        all.add_all(&resources_of(&self.overhead));
        all.add(Resource::Pods, 1);
        all
    }

    /// At least what a quota counts: init containers are added as if they all stayed.
    fn limits(&self) -> Resources {
        let containers = || self.containers.iter().chain(&self.init_containers);
        let is_bounded = |name: &str| {
            !matches!(name, "cpu" | "memory")
                || containers().all(|it| it.resources.limits.contains_key(name))
        };
        let limits = containers().flat_map(|container| &container.resources.limits);
        let all = limits.chain(&self.overhead);
        resources_of(all.filter(|(name, _)| is_bounded(name)))
    }
}

impl From<WirePod> for Pod {
    fn from(wire: WirePod) -> Self {
        let (metadata, mut spec, status) = (wire.metadata, wire.spec, wire.status);
        let has_ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        let namespace = metadata.namespace.as_deref();
        let annotations = metadata.annotations;
        let domain = annotations.kubevirt_domain.or(annotations.deckhouse_domain);
        let owners = || metadata.owner_references.iter();
        let role = [
            "kubevirt.io",
            "kubevirt.internal.virtualization.deckhouse.io",
        ]
        .map(|key| metadata.labels.get(key));
        let is_attachment = role.contains(&Some("hotplug-disk"));
        let holder = owners().find(|owner| is_attachment && owner.kind == OwnerKind::Pod);
        let claim = |volume: Volume| {
            let made = volume
                .ephemeral
                .map(|_| format!("{}-{}", metadata.name, volume.name));
            volume
                .persistent_volume_claim
                .map(|it| it.claim_name)
                .or(made)
        };
        let has_scratch_data = spec.volumes.iter().any(|it| it.empty_dir.is_some());
        let claims = std::mem::take(&mut spec.volumes)
            .into_iter()
            .filter_map(claim)
            .collect();
        let limits = domain.as_ref().map(|_| Arc::new(spec.limits()));
        let ceph_role = match metadata.labels.get("app") {
            // A canary only tries out where a monitor could run.
            Some("rook-ceph-mon") if metadata.labels.get("mon_canary").is_none() => {
                Some(CephRole::Monitor)
            }
            Some("rook-ceph-osd") => Some(CephRole::Osd),
            _ => None,
        };
        let is_failing = |it: &Condition| it.r#type == "Ready" && it.status != "True";
        Self {
            ceph: ceph_role.map(|role| CephDaemon {
                role,
                is_ready: !status.conditions.iter().any(is_failing),
            }),
            priority: Priority::new(spec.priority, spec.preemption_policy),
            claims,
            is_bare: owners().all(|owner| owner.controller != Some(true)),
            has_scratch_data,
            attached_to: holder.map(|owner| owner.name.clone()),
            name: metadata.name,
            requests: Arc::new(spec.requests(&status)),
            node: spec.node_name.filter(|name| !has_ended && !name.is_empty()),
            profile: PodProfile::new(
                namespace,
                metadata.labels,
                &spec.affinity.pod_affinity,
                &spec.affinity.pod_anti_affinity,
                &spec.topology_spread_constraints,
            ),
            is_terminating: metadata.deletion_timestamp.is_some(),
            stays_on_node: is_attachment
                || owners()
                    .any(|owner| matches!(owner.kind, OwnerKind::DaemonSet | OwnerKind::Node)),
            launcher: domain.zip(limits).map(|(name, limits)| {
                Box::new(Launcher {
                    instance: match namespace {
                        Some(namespace) => format!("{namespace}/{name}"),
                        None => name,
                    },
                    node_selector: Arc::new(spec.node_selector),
                    node_affinity: spec
                        .affinity
                        .node_affinity
                        .required
                        .node_selector_terms
                        .into(),
                    limits,
                    tolerations: spec.tolerations.into(),
                    has_seccomp_profile: spec
                        .security_context
                        .is_some_and(|it| it.seccomp_profile.is_some()),
                    priority_class: spec.priority_class_name.filter(|name| !name.is_empty()),
                    has_ended,
                })
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::Resource;

    #[test]
    fn pods_are_counted_as_the_scheduler_counts_them() {
        let asks = |cpu: &str| json!({"resources": {"requests": {"cpu": cpu, "memory": "1Gi"}}});
        let mut sidecar = asks("1");
        sidecar["restartPolicy"] = json!("Always");
        let pods: Vec<Pod> = serde_json::from_value(json!([
        {"spec": {"nodeName": "a", "initContainers": [sidecar, asks("4")],
            "containers": [asks("1"), asks("1")], "overhead": {"cpu": "250m"}}},
        {"spec": {"nodeName": "a", "containers": [asks("1")], "resources": {"requests": {"cpu": "2"}}}},
        {"spec": {"nodeName": "a", "containers": [asks("8")]}, "status": {"phase": "Succeeded"}},
        {"spec": {"containers": [asks("8")]}},
    ]))
    .unwrap();
        let cpu = |pod: &Pod| pod.node.as_ref().map(|_| pod.requests.get(&Resource::Cpu));
        assert_eq!(
            Vec::from_iter(pods.iter().map(cpu)),
            [Some(5250), Some(2000), None, None]
        );
        assert_eq!(pods[0].requests.get(&Resource::Memory), 3 << 30);
    }
}
