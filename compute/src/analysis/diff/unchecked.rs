//! What a comparison of two snapshots did not look at.

use std::collections::BTreeMap;

use super::DiffOptions;
use crate::host::{AmenityKind, Host};
use crate::vm::{Finding, Topic};

pub(super) fn not_checked(old: &[&Host], new: &[&Host], options: &DiffOptions) -> Vec<Finding> {
    let later = BTreeMap::from_iter(new.iter().map(|host| (&host.name, *host)));
    let pairs = || {
        old.iter()
            .filter_map(|host| Some((*host, *later.get(&host.name)?)))
    };
    let mut gaps = Vec::new();
    let mut add =
        |topic, what: &str, remedy: &'static str, holds: &dyn Fn(&Host, &Host) -> bool| {
            let hosts = pairs()
                .filter(|(old, new)| holds(old, new))
                .map(|(old, _)| &*old.name);
            let mut hosts = hosts.peekable();
            if hosts.peek().is_some() {
                gaps.push(hosts.fold(Finding::new(topic, what, remedy), Finding::about));
            }
        };
    // The VMs on Nodes name claims and network attachments, and not the bridges and mounts below them.
    let is_compared = |host: &Host| !options.is_supposed && host.node.is_none();
    let collect = "capture both snapshots with `hostcap collect`";
    let unread = |kind: AmenityKind| {
        format!("whether hosts lost {kind}, which their earlier snapshot does not show")
    };
    add(
        Topic::Network,
        &unread(AmenityKind::Bridges),
        collect,
        &|old, _| is_compared(old) && old.networks.is_none(),
    );
    add(
        Topic::Storage,
        &unread(AmenityKind::SharedMounts),
        collect,
        &|old, _| is_compared(old) && old.storage.is_none(),
    );
    let major = |host: &Host| Some(host.stack.releases.proxmox?.major);
    add(
        Topic::Evidence,
        "what else a new release of Proxmox changes, which its own checker such as `pve8to9` lists",
        "run that checker on each node",
        &|old, new| {
            major(old)
                .zip(major(new))
                .is_some_and(|(was, is)| was != is)
        },
    );
    if options.upgraded_vms.is_some() {
        gaps.push(Finding::new(
            Topic::Evidence,
            "what the release's own build of QEMU and libvirt drops, and what its upgrade does to running VMs",
            "read its release notes, and the warnings of `hostcap check`",
        ));
    }
    if options.vms.is_empty() {
        gaps.push(Finding::new(
            Topic::Evidence,
            "what the change does to VMs: none was given",
            "add --vms with their definitions",
        ));
    }
    gaps
}
