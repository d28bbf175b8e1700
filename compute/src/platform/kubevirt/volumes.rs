//! How a VM's volumes and networks tie it to some nodes.

use super::attachments::NetworkNeeds;
use super::devices::{Binding, VolumeSource};
use super::fields::stated;
use super::launch::Launch;
use crate::platform::ObjectKind;
use crate::vm::{Demands, Finding, NodeRule, Resource, Topic};

pub(super) const GIVE_VOLUMES: &str = "also give the output of `kubectl get pvc,pv -A -o yaml`";
const GIVE_NETWORKS: &str =
    "also give the output of `kubectl get network-attachment-definitions -A -o yaml`";

impl Launch<'_> {
    /// Keeps the VM to the nodes that reach its volumes.
    pub(super) fn add_volume_affinity(&self, demands: &mut Demands) {
        let (context, unshown) = (self.context, &mut demands.unshown);
        for volume in &self.spec.volumes {
            let (name, is_only_read) = match &volume.source {
                VolumeSource::Claim(name) => (name, false),
                VolumeSource::EphemeralClaim(name) => (name, true),
                VolumeSource::SharedHostDisk(path) => {
                    let look = "compare `findmnt -T PATH` on the nodes";
                    unshown.add_storage("the nodes share its hostDisk", path, look);
                    continue;
                }
                _ => continue,
            };
            let claim = context.claims.get(self.namespace, name);
            // KubeVirt's own condition passes over such a claim, although both pods mount it.
            if is_only_read && !claim.is_some_and(|claim| claim.modes.is_readable_by_many) {
                let look = match claim {
                    Some(_) => "use a claim that is ReadOnlyMany or ReadWriteMany".to_owned(),
                    None => context.how_to_show(ObjectKind::Claim, GIVE_VOLUMES),
                };
                unshown.add_storage("other nodes can mount its claims", name, &look);
            }
            let bound = claim.and_then(|claim| stated(&claim.volume_name));
            match bound.and_then(|name| context.volumes.get(None, name)) {
                Some(terms) if terms.is_empty() => {}
                Some(terms) => {
                    let rule = NodeRule::VolumeAffinity(terms[..].into());
                    if !demands.placement.start.contains(&rule) {
                        demands.placement.start.push(rule.clone());
                        demands.placement.target.push(rule);
                    }
                }
                None => {
                    let kind = if bound.is_some() {
                        ObjectKind::Volume
                    } else {
                        ObjectKind::Claim
                    };
                    let gap = Finding::new(
                        Topic::Placement,
                        "the node affinity of its volumes: no bound PersistentVolume is known for a claim",
                        GIVE_VOLUMES,
                    );
                    context.add_gap(kind, gap, &mut demands.remarks);
                }
            }
        }
    }

    /// Adds the device that each secondary network asks of a node, such as a virtual function.
    pub(super) fn add_network_resources(&self, demands: &mut Demands) {
        for (reference, needs, is_sriov) in self.attachments() {
            match needs {
                Some(NetworkNeeds::Resource(resource)) => {
                    demands
                        .requests
                        .add(Resource::Extended(resource.clone()), 1);
                }
                None if is_sriov => {
                    let message = format!(
                        "the devices that its network needs: the NetworkAttachmentDefinition {reference} is not known"
                    );
                    let remedy = self.context.how_to_show(ObjectKind::Network, GIVE_NETWORKS);
                    demands
                        .remarks
                        .add_unknown(Finding::new(Topic::Devices, message, remedy));
                }
                _ => {}
            }
        }
    }

    /// Records the secondary networks of which nothing shows that other nodes have them. The
    /// device of an SR-IOV interface stands for its network.
    pub(super) fn add_unshown_networks(&self, demands: &mut Demands) {
        let (unshown, doubt) = (&mut demands.unshown, "other nodes have its networks");
        for (reference, needs, is_sriov) in self.attachments() {
            match needs {
                None if !is_sriov => {
                    let look = self.context.how_to_show(ObjectKind::Network, GIVE_NETWORKS);
                    unshown.add_network(doubt, reference, &look);
                }
                Some(NetworkNeeds::Link(link)) => {
                    let look = "compare `ip link show NAME` on the nodes";
                    unshown.add_network("other nodes have its bridges", link, look);
                }
                Some(NetworkNeeds::Unknown) => {
                    let doubt = "other nodes have the CNI configuration of its networks";
                    unshown.add_network(doubt, reference, "compare Multus's files on the nodes");
                }
                _ => {}
            }
        }
    }

    /// Each secondary network's name, its needs if its definition is known, and whether its
    /// interface is an SR-IOV one.
    pub(super) fn attachments(&self) -> impl Iterator<Item = (&str, Option<&NetworkNeeds>, bool)> {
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
