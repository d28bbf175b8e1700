//! What the domains of one host mean for those of another.

use std::collections::{BTreeMap, BTreeSet};

use crate::vm::{Attachment, FileRole, Finding, HostFile, HostLimit, Kind, Occasion, Topic, Vm};

pub(crate) fn compare(vms: &mut [Vm]) {
    let mut domains = Vec::from_iter(vms.iter_mut().filter(|vm| vm.kind == Kind::LibvirtDomain));
    keep_from_namesakes(&mut domains);
    copy_no_disk_that_others_name(&mut domains);
}

/// libvirt refuses a domain where another has its name or its UUID, even a stopped one.
fn keep_from_namesakes(domains: &mut [&mut Vm]) {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (at, vm) in domains
        .iter()
        .enumerate()
        .filter(|(_, vm)| vm.host.is_some())
    {
        for key in [Some(&vm.name), vm.uuid.as_ref()].into_iter().flatten() {
            alike.entry(key).or_default().push(at);
        }
    }
    let mut closed = BTreeMap::<_, BTreeSet<_>>::new();
    for places in alike.values().filter(|places| places.len() > 1) {
        for &at in places {
            let vm = &domains[at];
            let others = places.iter().map(|other| &domains[*other]);
            let others = others
                .filter(|it| it.host != vm.host && (&it.name, &it.uuid) != (&vm.name, &vm.uuid));
            closed
                .entry(at)
                .or_default()
                .extend(others.filter_map(|it| it.host.clone()));
        }
    }
    for (at, hosts) in closed.into_iter().filter(|(_, hosts)| !hosts.is_empty()) {
        let why = "the host has another domain with its name or its UUID";
        let finding = Finding::new(Topic::Placement, why, "rename or undefine one of the two");
        let limit = HostLimit {
            hosts,
            allows_only: false,
            holds_for: Occasion::Both,
            finding,
        };
        domains[at].edit_all_demands(|it| it.attachments.add(Attachment::Limit(limit.clone())));
    }
}

/// Two copies under one path would overwrite each other on a common target.
fn copy_no_disk_that_others_name(domains: &mut [&mut Vm]) {
    let is_disk = |file: &HostFile| matches!(file.role, FileRole::Disk(_));
    let mut users = BTreeMap::<_, BTreeSet<_>>::new();
    for vm in domains.iter() {
        for file in &vm.live_demands().attachments.files {
            if !matches!(file.role, FileRole::Program(_)) {
                users
                    .entry((&file.pool, &file.path))
                    .or_default()
                    .insert((&vm.name, &vm.uuid));
            }
        }
    }
    let common = users.into_iter().filter(|(_, users)| users.len() > 1);
    let common = BTreeSet::from_iter(common.map(|((pool, path), _)| (pool.clone(), path.clone())));
    let is_common =
        |file: &HostFile| is_disk(file) && common.contains(&(file.pool.clone(), file.path.clone()));
    for vm in domains
        .iter_mut()
        .filter(|vm| vm.live_demands().attachments.files.iter().any(is_common))
    {
        vm.edit_all_demands(|demands| {
            let files = demands.attachments.files.iter_mut();
            files
                .filter(|it| is_common(it))
                .for_each(|it| it.role = FileRole::Same);
        });
    }
}
