//! What a platform's own tools ask of a source and a target, whatever the guest's CPU.

use super::nova;
use crate::cpu::catalog::qemu_of_machine;
use crate::cpu::{Component, Release};
use crate::fleet::Assumed;
use crate::host::Host;
use crate::vm::{Change, Finding, GuestDemands, Remedy, Topic, Verdict};

/// Each revision of a machine type, with the first qemu-server that has it, and the first release
/// of Proxmox that is sure to have that package.
const REVISIONS: [(Release, u8, [u16; 3], Option<Release>); 6] = [
    (Release::new(4, 1), 1, [6, 1, 0], Some(Release::new(7, 0))),
    (Release::new(4, 1), 2, [6, 2, 0], Some(Release::new(7, 0))),
    (Release::new(9, 2), 1, [8, 3, 10], Some(Release::new(8, 4))),
    (Release::new(10, 0), 1, [9, 0, 20], Some(Release::new(9, 1))),
    (Release::new(11, 0), 1, [9, 1, 18], None),
    (Release::new(11, 0), 2, [9, 2, 0], None),
];

/// All that these rules read of a host, but for its identity.
pub(in crate::judge) fn peer_facts(host: &Host) -> impl Eq + std::hash::Hash {
    let node = host
        .proxmox
        .as_ref()
        .map(|it| (&it.cluster_nodes, it.qemu_server));
    (
        node,
        host.stack.releases,
        host.read_at.is_some(),
        nova::facts(host),
    )
}

/// `from` is `None` for a start.
pub(in crate::judge) fn check(
    demands: &GuestDemands,
    from: Option<&Host>,
    to: &Host,
    assumed: &[Assumed],
    verdict: &mut Verdict,
) {
    check_revision(demands, from, to, verdict);
    let Some(from) = from else { return };
    let mut refuse =
        |why, remedy: &'static str| verdict.block(Finding::new(Topic::Placement, why, remedy));
    let [ours, theirs] = [from, to].map(|host| host.stack.releases);
    let is_known = to.read_at.is_some() || theirs.libvirt.or(theirs.proxmox).is_some();
    let members = |host: &Host| {
        host.proxmox
            .as_ref()
            .map_or(Vec::new(), |it| it.cluster_nodes.clone())
    };
    if demands.platform.components.contains(&Component::Proxmox) {
        let remedy = "use a node of the VM's own cluster, or `qm remote-migrate`";
        match [from, to].map(members) {
            [own, _] if own.is_empty() => {}
            [own, other] if !other.is_empty() && !own.iter().any(|node| other.contains(node)) => {
                refuse("the host is in another Proxmox cluster", remedy);
            }
            [own, _]
                if is_known
                    && to.proxmox.is_none()
                    && theirs.proxmox.is_none()
                    && !to.is_among(&own.iter().cloned().collect()) =>
            {
                refuse("the host is no node of the VM's Proxmox cluster", remedy);
            }
            _ => {}
        }
    } else if demands.platform.uses_libvirt
        && ours.libvirt.is_some()
        && is_known
        && theirs.libvirt.is_none()
    {
        refuse("the host has no libvirt", "use a host that runs libvirt");
    }
    if let Some(rules) = &demands.stack.nova {
        nova::check_nova(rules, [from, to], assumed, verdict);
    }
}

/// Whether a Proxmox node could not move a guest to another, as one of the two was cut off.
pub(in crate::judge) fn is_cut_off(from: &Host, to: &Host) -> bool {
    let doubts = |viewer: &Host, other: &Host| {
        let quorum = viewer.proxmox.as_ref().and_then(|it| it.quorum.as_ref());
        quorum.is_some_and(|it| {
            it.lost
                || it
                    .offline
                    .iter()
                    .any(|name| name == other.name_in_cluster())
        })
    };
    doubts(from, to) || doubts(to, from)
}

pub(in crate::judge) fn cut_off() -> Finding {
    let why = "the node or the guest's own was offline, or had no quorum";
    Finding::new(
        Topic::ClusterRule,
        why,
        "see `pvecm status`, and collect the nodes again once all are in the quorum",
    )
}

/// libvirt takes a host with the source's UUID for the source itself.
pub(in crate::judge) fn same_identity() -> Finding {
    Finding::new(
        Topic::Placement,
        "the host has the same UUID as the VM's own, so libvirt takes the two for one",
        "set a new `host_uuid` in the host's libvirtd.conf or virtqemud.conf, and restart that daemon",
    )
}

fn check_revision(demands: &GuestDemands, from: Option<&Host>, to: &Host, verdict: &mut Verdict) {
    let (revision, machine) = (
        demands.stack.machine_revision,
        demands.cpu.machine_type.as_deref(),
    );
    if revision == 0 {
        return;
    }
    let version = machine.and_then(qemu_of_machine);
    let package = |host: &Host| host.proxmox.as_ref()?.qemu_server;
    let known = REVISIONS
        .iter()
        .find(|it| Some(it.0) == version && it.1 == revision);
    let holds = match (known, package(to)) {
        (Some((.., since, _)), Some(has)) => Some(has >= *since),
        (Some((.., Some(release))), None) if to.stack.releases.proxmox >= Some(*release) => {
            Some(true)
        }
        (_, has) => (has.is_some() && from.and_then(package).is_some_and(|own| has >= Some(own)))
            .then_some(true),
    };
    let what = format!(
        "a qemu-server that is new enough for the VM's machine type (revision +pve{revision})"
    );
    match holds {
        // A capture that says nothing of Proxmox is asked only about its CPU.
        None if to.stack.releases.proxmox.is_none() || from.is_none() => {
            verdict.add_not_checked(Finding::unknown_whether_host_has(
                Topic::MachineType,
                what,
                demands.platform.gather_evidence,
            ))
        }
        None => verdict.need(
            Topic::MachineType,
            None,
            what,
            demands.platform.gather_evidence,
        ),
        _ => {
            let remedy =
                Remedy::from("update the node's packages").or(demands.remedy(Change::MachineType));
            verdict.need(Topic::MachineType, holds, what, remedy);
        }
    }
}
