//! How a VM's volumes and networks tie it to some nodes.

use std::collections::BTreeSet;

use super::VirtualMachine;
use super::attachments::NetworkNeeds;
use super::devices::{Binding, VolumeSource};
use super::launch::Launch;
use super::spec::InstanceSpec;
use crate::fleet::Assumed;
use crate::k8s::Pod;
use crate::k8s::node::keys;
use crate::platform::ObjectKind;
use crate::vm::{
    Attachment, Demands, Finding, HostLimit, NodeRule, Occasion, Resource, Resources, Topic,
};

pub(super) const GIVE_VOLUMES: &str = "also give the output of `kubectl get pvc,pv -A -o yaml`";
const GIVE_NETWORKS: &str =
    "also give the output of `kubectl get network-attachment-definitions -A -o yaml`";

impl Launch<'_> {
    /// Keeps the VM to the nodes that reach its volumes.
    pub(super) fn add_volume_affinity(&self, demands: &mut Demands) {
        let (context, mut seen) = (self.context, BTreeSet::new());
        for volume in &self.spec.volumes {
            let unshown = &mut demands.unshown;
            let (name, is_only_read) = match &volume.source {
                VolumeSource::Claim(name) => (name, false),
                VolumeSource::EphemeralClaim(name) => (name, true),
                VolumeSource::SharedHostDisk(path) => {
                    let look = "compare `findmnt -T PATH` on the nodes";
                    unshown.add_storage("the nodes share its hostDisk", path, look);
                    continue;
                }
                VolumeSource::UnsharedHostDisk => {
                    let why = "its hostDisk lies on its own node";
                    demands.attachments.add(Attachment::Limit(HostLimit {
                        hosts: BTreeSet::new(),
                        allows_only: true,
                        holds_for: Occasion::Failover,
                        finding: Finding::new(Topic::Storage, why, "move the disk to a claim")
                            .binding(),
                    }));
                    continue;
                }
                _ => continue,
            };
            let claim = context.storage().claims.get(self.namespace, name);
            // KubeVirt's own condition passes over such a claim, although both pods mount it.
            if is_only_read && !claim.is_some_and(|claim| claim.modes.is_readable_by_many) {
                let look = match claim {
                    Some(_) => "use a claim that is ReadOnlyMany or ReadWriteMany".to_owned(),
                    None => context.how_to_show(ObjectKind::Claim, GIVE_VOLUMES),
                };
                unshown.add_storage("other nodes can mount its claims", name, &look);
            }
            if claim.is_some_and(|it| it.is_being_deleted) {
                let finding = Finding::new(
                    Topic::Storage,
                    "its claim is being deleted, so no new pod can use it, and it goes when the VM stops",
                    "copy its data to a new claim while the VM still runs, and give the VM that one",
                );
                demands.remarks.block(finding.about(name).binding());
            }
            let is_copied =
                self.copies_local_disks && claim.is_none_or(|it| it.modes.is_shared != Some(true));
            if seen.insert(name) {
                self.bind_to_claim(demands, name, !is_copied);
            }
        }
        if self.has_hotplugged_volumes() {
            demands.placement.start.push(NodeRule::HostnameIsName);
            demands.placement.target.push(NodeRule::HostnameIsName);
        }
    }

    /// Keeps the VM to the nodes that reach a claim's volume and can attach one more. With
    /// `is_kept`, the target of a migration must reach that same volume.
    pub(super) fn bind_to_claim(&self, demands: &mut Demands, name: &str, is_kept: bool) {
        let storage = self.context.storage();
        let Some(volume) = storage.volume_of(self.namespace, name) else {
            let is_bound = storage
                .claims
                .get(self.namespace, name)
                .is_some_and(|it| it.volume_name.is_some());
            let kind = if is_bound {
                ObjectKind::Volume
            } else {
                ObjectKind::Claim
            };
            let what = "whether a VM's volumes tie it to some nodes (node affinity): no bound PersistentVolume is known for a claim";
            let mut gap = Finding::new(Topic::Placement, what, GIVE_VOLUMES);
            let claim = storage.claims.get(self.namespace, name);
            if claim.is_none_or(|it| it.modes.is_shared != Some(true)) {
                gap.doubts_unless = Some(Assumed::Storage);
            }
            return self.context.add_gap(kind, gap, &mut demands.remarks);
        };
        if let Some(driver) = storage.limited_driver(self.namespace, name) {
            demands
                .requests
                .add(Resource::Volumes(driver.to_owned()), 1);
        }
        if volume.terms.is_empty() {
            return;
        }
        let (rule, placement) = (
            NodeRule::VolumeAffinity(volume.terms[..].into()),
            &mut demands.placement,
        );
        if is_kept && !placement.target.contains(&rule) {
            placement.target.push(rule.clone());
        }
        if !placement.start.contains(&rule) {
            placement.start.push(rule);
        }
    }

    pub(super) fn has_hotplugged_volumes(&self) -> bool {
        self.spec.volumes.iter().any(|volume| volume.is_hotplugged)
    }

    /// A stored VM waits for ever for a claim that does not exist. A manifest may come with its claims.
    /// The claims of a `running` instance do exist.
    pub(super) fn check_claims_exist(
        &self,
        vm: &VirtualMachine,
        running: Option<&InstanceSpec>,
        demands: &mut Demands,
    ) {
        let is_certain = self.is_stored && self.context.has_all(ObjectKind::Claim);
        let is_missing = |name: &&String| {
            self.context
                .storage()
                .claims
                .get(self.namespace, name)
                .is_none()
                && !vm.makes_claim(name)
                && !running.is_some_and(|spec| claims_of(spec).any(|it| it == *name))
        };
        let mut missing = claims_of(&self.spec).filter(is_missing).peekable();
        if (is_certain || vm.reports_missing_claim()) && missing.peek().is_some() {
            let finding = Finding::new(
                Topic::Storage,
                "a claim that it needs does not exist",
                "create the claim, or take the volume out of the VM",
            );
            let named = missing.filter(|_| is_certain).fold(finding, Finding::about);
            demands.remarks.block(named);
        } else if running.is_some() && missing.peek().is_some() {
            let why = "its next start needs a claim that is not among those given";
            let finding = Finding::new(Topic::Storage, why, GIVE_VOLUMES).binding();
            demands.remarks.warn(missing.fold(finding, Finding::about));
        }
    }

    /// Adds the device that each secondary network asks of a node, such as a virtual function, to
    /// `requests`. A running `pod` shows those even where the networks' definitions are not given.
    pub(super) fn add_network_devices(
        &self,
        requests: &mut Resources,
        demands: &mut Demands,
        pod: Option<&Pod>,
    ) {
        for (reference, needs, is_sriov) in self.attachments() {
            match needs {
                Some(NetworkNeeds::Resource(name)) if pod.is_none() => {
                    requests.add(Resource::Extended(name.clone()), 1)
                }
                Some(needs) => add_unshown_network(reference, needs, demands),
                None => self.add_missing_network(reference, is_sriov, pod.is_some(), demands),
            }
        }
        let shown = pod.filter(|_| self.attachments().next().is_some());
        for (resource, amount) in shown.into_iter().flat_map(|pod| pod.requests.iter()) {
            if requests.get(resource) == 0
                && matches!(resource, Resource::Extended(name) if keys::DEVICES.strip(name).is_none())
            {
                requests.add(resource.clone(), amount);
            }
        }
    }

    /// Every new pod is made from the definition. The device of an SR-IOV interface stands for its network.
    fn add_missing_network(
        &self,
        reference: &str,
        is_sriov: bool,
        has_pod: bool,
        demands: &mut Demands,
    ) {
        let (context, remedy) = (
            self.context,
            "create the NetworkAttachmentDefinition, or take the network out of the VM",
        );
        let missing =
            |message: &str| Finding::new(Topic::Network, message, remedy).about(reference);
        if context.has_all(ObjectKind::Network) {
            return demands.remarks.block(
                missing("no pod can be made, as the definition of its network does not exist")
                    .binding(),
            );
        }
        if !context.networks.is_empty() {
            demands.remarks.warn(missing("the definition of its network is not among those given, and no pod can be made without it").binding());
        }
        let look = context.how_to_show(ObjectKind::Network, GIVE_NETWORKS);
        if !is_sriov {
            demands
                .unshown
                .add_network("other nodes have its networks", reference, &look);
        } else if !has_pod {
            let message = format!(
                "the devices that its network needs: the NetworkAttachmentDefinition {reference} is not known"
            );
            demands
                .remarks
                .add_unknown(Finding::new(Topic::Devices, message, look));
        }
    }

    /// Each secondary network's name, its needs if its definition is known, and whether its
    /// interface is an SR-IOV one.
    fn attachments(&self) -> impl Iterator<Item = (&str, Option<&NetworkNeeds>, bool)> {
        self.spec.networks.iter().filter_map(|network| {
            let reference = network.attachment()?;
            let (namespace, name) = match reference.split_once('/') {
                Some((namespace, name)) => (Some(namespace), name),
                None => (self.namespace, reference),
            };
            let mut interfaces = self.spec.domain.devices.interfaces.iter();
            let is_sriov =
                interfaces.any(|own| own.name == network.name && own.binding == Binding::Sriov);
            let needs = self.context.networks.get(namespace, name);
            Some((reference, needs, is_sriov))
        })
    }
}

fn claims_of(spec: &InstanceSpec) -> impl Iterator<Item = &String> {
    spec.volumes
        .iter()
        .filter_map(|volume| match &volume.source {
            VolumeSource::Claim(name) | VolumeSource::EphemeralClaim(name) => Some(name),
            _ => None,
        })
}

/// Records a network of which nothing shows that other nodes have it.
fn add_unshown_network(reference: &str, needs: &NetworkNeeds, demands: &mut Demands) {
    match needs {
        NetworkNeeds::Link(link) => {
            let look = "compare `ip link show NAME` on the nodes";
            demands
                .unshown
                .add_network("other nodes have its bridges", link, look);
        }
        NetworkNeeds::Unknown => {
            let doubt = "other nodes have the CNI configuration of its networks";
            demands
                .unshown
                .add_network(doubt, reference, "compare Multus's files on the nodes");
        }
        NetworkNeeds::Resource(_) | NetworkNeeds::Nothing => {}
    }
}
