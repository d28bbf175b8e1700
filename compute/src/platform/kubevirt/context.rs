//! The objects of a cluster that KubeVirt reads beside a VM.

use std::collections::BTreeMap;

use super::attachments::{DataSource, NetworkAttachment, NetworkNeeds};
use super::config::{Configuration, KubeVirt};
use super::deckhouse::{DeckhouseState, DeckhouseStatus};
use super::fields::stated;
use super::gaps::Unread;
use super::instancetype::{Instancetype, InstancetypeSpec};
use super::migration::{Migration, UnfinishedMigration};
use super::preference::{Preference, PreferenceSpec};
use super::revision::{Revision, RevisionData};
use crate::class::VirtualMachineClass;
use crate::cpu::KubeVirtRelease;
use crate::fleet::Gap;
use crate::k8s::{
    ByName, CsiNode, DisruptionBudget, LimitRange, LonghornReplica, Namespace, PersistentVolume,
    Policies, PriorityClass, ResourceQuota, Storage, StorageClass, VolumeClaim,
};
use crate::platform::ObjectKind;
use crate::text::document::Part;
use crate::text::fault::Fault;
use crate::vm::{Finding, Verdict};

/// What decides, beside a VM itself, how KubeVirt runs it: the cluster's configuration,
/// instancetypes, preferences, volumes and networks. The default is a cluster that has none of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterContext {
    pub(crate) kubevirt: KubeVirt,
    has_config: bool,
    /// The release that runs now, and so has labelled the nodes.
    pub(super) observed: KubeVirtRelease,
    pub(super) cluster_instancetypes: ByName<Box<InstancetypeSpec>>,
    pub(super) instancetypes: ByName<Box<InstancetypeSpec>>,
    pub(super) cluster_preferences: ByName<Box<PreferenceSpec>>,
    pub(super) preferences: ByName<Box<PreferenceSpec>>,
    pub(super) revisions: ByName<RevisionData>,
    pub(super) networks: ByName<NetworkNeeds>,
    /// The architecture that each DataSource is labelled with, if any.
    pub(super) data_sources: ByName<Option<String>>,
    /// By the name of the instance that each moves.
    pub(super) migrations: ByName<UnfinishedMigration>,
    /// By the name of an instance, the keys that its migrations have added to its pods' selectors.
    pub(super) added_keys: ByName<Vec<String>>,
    /// What Deckhouse says of each of its own VMs.
    pub(super) deckhouse_states: ByName<DeckhouseStatus>,
    /// It holds the objects of this namespace alone, as its reader may see no others.
    pub(super) only_namespace: Option<String>,
    pub(super) classes: BTreeMap<String, VirtualMachineClass>,
    /// Kubernetes' own objects, such as Namespaces, quotas, claims and disruption budgets.
    pub policies: Policies,
    /// By the [upstream](ObjectKind::upstream) kind, each with the kind that was asked for.
    pub(super) unread: BTreeMap<ObjectKind, (ObjectKind, Unread)>,
}

/// An object for a [`ClusterContext`].
#[derive(Clone, Debug, PartialEq)]
pub enum ContextObject {
    /// The KubeVirt object.
    Config(Box<KubeVirt>),
    /// An instancetype for every namespace.
    ClusterInstancetype(Instancetype),
    /// An instancetype for its own namespace.
    Instancetype(Instancetype),
    /// A preference for every namespace.
    ClusterPreference(Preference),
    /// A preference for its own namespace.
    Preference(Preference),
    /// A ControllerRevision. One that holds no instancetype or preference is passed over.
    Revision(Revision),
    /// A PersistentVolumeClaim.
    Claim(VolumeClaim),
    /// A PersistentVolume.
    Volume(PersistentVolume),
    /// A NetworkAttachmentDefinition.
    Network(NetworkAttachment),
    /// A DataSource, from which a VM that is not stored yet can take its architecture.
    DataSource(DataSource),
    /// A VirtualMachineInstanceMigration, which can narrow the targets of its instance.
    Migration(Migration),
    /// The class of Deckhouse's VMs.
    Class(Box<VirtualMachineClass>),
    /// A ResourceQuota.
    Quota(ResourceQuota),
    /// A PodDisruptionBudget.
    Budget(DisruptionBudget),
    /// A replica of one of Longhorn's volumes.
    Replica(LonghornReplica),
    /// A Namespace.
    Namespace(Namespace),
    /// A LimitRange.
    LimitRange(LimitRange),
    /// A PriorityClass.
    PriorityClass(PriorityClass),
    /// A StorageClass.
    StorageClass(StorageClass),
    /// A CSINode.
    CsiNode(CsiNode),
    /// The status of one of Deckhouse's own VMs, which overrules that of its instance.
    DeckhouseState(DeckhouseState),
}

impl ContextObject {
    /// Reads an object of a kind that the context holds.
    pub fn decode_as(kind: ObjectKind, object: Part<'_>) -> Result<Self, Fault> {
        use ObjectKind as Kind;
        match kind.upstream() {
            Kind::Config => object.decode().map(Self::Config),
            Kind::ClusterInstancetype => object.decode().map(Self::ClusterInstancetype),
            Kind::Instancetype => object.decode().map(Self::Instancetype),
            Kind::ClusterPreference => object.decode().map(Self::ClusterPreference),
            Kind::Preference => object.decode().map(Self::Preference),
            Kind::Revision => object.decode().map(Self::Revision),
            Kind::Claim => object.decode().map(Self::Claim),
            Kind::Volume => object.decode().map(Self::Volume),
            Kind::Network => object.decode().map(Self::Network),
            Kind::DataSource => object.decode().map(Self::DataSource),
            Kind::Migration => object.decode().map(Self::Migration),
            Kind::Class => object.decode().map(Self::Class),
            Kind::Quota => object.decode().map(Self::Quota),
            Kind::Budget => object.decode().map(Self::Budget),
            Kind::Replica => object.decode().map(Self::Replica),
            Kind::Namespace => object.decode().map(Self::Namespace),
            Kind::LimitRange => object.decode().map(Self::LimitRange),
            Kind::PriorityClass => object.decode().map(Self::PriorityClass),
            Kind::StorageClass => object.decode().map(Self::StorageClass),
            Kind::CsiNode => object.decode().map(Self::CsiNode),
            Kind::DeckhouseVm => object.decode().map(Self::DeckhouseState),
            _ => Err(serde::de::Error::custom("the object completes no VM")),
        }
    }
}

impl ClusterContext {
    /// Adds an object, in place of an earlier one of its kind and name.
    pub fn add(&mut self, object: ContextObject) {
        match object {
            ContextObject::Config(kubevirt) => {
                // A file that tries a setting out has no status, and leaves the cluster's release.
                if kubevirt.release().is_known() || !self.has_config {
                    self.observed = kubevirt.release();
                }
                self.policies.release = self.observed;
                (self.kubevirt, self.has_config) = (*kubevirt, true);
                let limits = self.kubevirt.configuration().parallel_limits();
                self.policies.parallel_migrations = Some(limits.map(|(_, limit)| limit));
            }
            ContextObject::ClusterInstancetype(it) => self
                .cluster_instancetypes
                .insert_cluster_wide(it.metadata, it.spec),
            ContextObject::Instancetype(it) => self.instancetypes.insert(it.metadata, it.spec),
            ContextObject::ClusterPreference(it) => self
                .cluster_preferences
                .insert_cluster_wide(it.metadata, it.spec),
            ContextObject::Preference(it) => self.preferences.insert(it.metadata, it.spec),
            ContextObject::Revision(Revision { metadata, data }) => {
                if let Some(data) = data {
                    self.revisions.insert(metadata, data);
                }
            }
            ContextObject::Claim(claim) => self.policies.storage.add_claim(claim),
            ContextObject::Volume(volume) => self.policies.storage.add_volume(volume),
            ContextObject::StorageClass(class) => self.policies.storage.add_class(class),
            ContextObject::CsiNode(node) => self.policies.storage.add_node(node),
            ContextObject::PriorityClass(class) => self.policies.priorities.add(class),
            ContextObject::LimitRange(it) => {
                self.policies.limit_ranges.insert(it.metadata.clone(), it)
            }
            ContextObject::Namespace(it) => {
                drop(self.policies.namespaces.insert(it.name.clone(), it))
            }
            ContextObject::DeckhouseState(it) => {
                self.deckhouse_states.insert(it.metadata, it.status)
            }
            ContextObject::Network(network) => {
                let (name, needs) = network.into_parts();
                self.networks.insert(name, needs);
            }
            ContextObject::DataSource(source) => {
                let (name, architecture) = source.into_parts();
                self.data_sources.insert(name, architecture);
            }
            ContextObject::Migration(migration) => {
                self.policies.has_migrations = true;
                let (instance, mut keys) = migration.instance_and_keys();
                let earlier = self
                    .added_keys
                    .get(instance.namespace.as_deref(), &instance.name);
                keys.extend(earlier.into_iter().flatten().cloned());
                self.added_keys.insert(instance.clone(), keys);
                if let Some(migration) = migration.into_unfinished() {
                    self.migrations.insert(instance, migration);
                }
            }
            ContextObject::Quota(quota) => self.policies.quotas.insert(quota.name().clone(), quota),
            ContextObject::Budget(budget) => self.policies.add_budget(budget),
            ContextObject::Replica(replica) => self.policies.add_replica(replica),
            ContextObject::Class(class) => {
                self.classes.insert(class.name().to_owned(), *class);
            }
        }
    }

    /// Makes verdicts hold for this release too, if it is older than the cluster's. It comes after
    /// the KubeVirt object is added.
    pub fn allow_for(&mut self, release: KubeVirtRelease) {
        self.policies.release = self.observed.oldest(release);
    }

    /// Judges VMs as they would be once the cluster has this release. An error says that
    /// nothing shows the release from which it would get there.
    pub(crate) fn suppose(&mut self, release: KubeVirtRelease) -> Result<(), Gap> {
        if !self.observed.is_known() {
            let given =
                "also give the output of `kubectl get kubevirt -A -o yaml`, with its status";
            return Err(Gap {
                subject: "the cluster".to_owned(),
                host: None,
                cause: format!(
                    "nothing shows its present release, so what {release} changes for its VMs is not known"
                ),
                remedy: self.how_to_show(ObjectKind::Config, given),
                filled_by: None,
            });
        }
        self.policies.release = self.observed.replaced_by(release);
        Ok(())
    }

    pub(super) fn storage(&self) -> &Storage {
        &self.policies.storage
    }

    /// Whether it has a KubeVirt object. Without one, KubeVirt's defaults are assumed.
    pub fn has_config(&self) -> bool {
        self.has_config
    }

    /// Whether it has a KubeVirt object with another configuration than this one.
    pub(crate) fn contradicts(&self, other: &KubeVirt) -> bool {
        self.has_config && self.config() != other.configuration()
    }

    /// The KubeVirt object's `cpuModel`, which VMs get that name none.
    pub fn default_model(&self) -> Option<&str> {
        stated(&self.config().cpu_model)
    }

    pub(super) fn config(&self) -> &Configuration {
        self.kubevirt.configuration()
    }

    /// How to get the objects of a kind: by a permission if it was denied, and else as `given`.
    pub(super) fn how_to_show(&self, kind: ObjectKind, given: &str) -> String {
        self.denial(kind)
            .map_or_else(|| given.to_owned(), |denial| denial.remedy.to_string())
    }

    /// Records that an object of some kind is not known: as unknown if the kind was denied, and
    /// otherwise as not checked.
    pub(super) fn add_gap(&self, kind: ObjectKind, gap: Finding, verdict: &mut Verdict) {
        let mut remark = Verdict::default();
        match self.denial(kind) {
            Some(denial) => remark.add_unknown(denial),
            None => remark.add_not_checked(gap),
        }
        verdict.merge(&remark);
    }
}
