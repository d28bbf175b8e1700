//! The files, block devices and networks of its host that a domain names.

use super::xml::{Device, Domain, Part};
use crate::vm::Unshown;

pub(super) fn read(domain: &Domain, unshown: &mut Unshown) {
    for disk in &domain.devices.disk {
        disk.source
            .iter()
            .for_each(|source| read_disk(disk, source, unshown));
    }
    let shares = domain
        .devices
        .filesystem
        .iter()
        .flat_map(|share| &share.source);
    let folders = shares.filter_map(|source| source.dir.as_ref());
    for path in folders.chain(&domain.os.kernel).chain(&domain.os.initrd) {
        add_file(path.trim(), unshown);
    }
    for source in domain.devices.interface.iter().flat_map(|it| &it.source) {
        // A running domain names its network, and also the bridge that this host gave it.
        if let Some(network) = &source.network {
            let look = "compare `virsh net-list` on the hosts";
            unshown.add_network("other hosts have its libvirt networks", network, look);
        } else if let Some(link) = source.bridge.as_ref().or(source.dev.as_ref()) {
            let look = "compare `ip link show NAME` on the hosts";
            unshown.add_network("other hosts have its bridges", link, look);
        } else if let Some(socket) = &source.path {
            let look = "compare the ports of the hosts' switches";
            unshown.add_network("other hosts have its vhost-user sockets", socket, look);
        }
    }
}

fn read_disk(disk: &Device, source: &Part, unshown: &mut Unshown) {
    let (doubt, stated) = ("other hosts reach its block devices", |path: &&String| {
        !path.is_empty()
    });
    if let Some(path) = source.file.as_ref().or(source.dir.as_ref()).filter(stated) {
        add_file(path, unshown);
    } else if let Some(path) = source.dev.as_ref().filter(stated) {
        // libvirt does not compare these, and the guest would resume on any disk of that path.
        unshown.add_storage(
            doubt,
            path,
            "compare `lsblk -so NAME,WWN PATH` on the hosts",
        );
    } else if let (Some(pool), Some(volume)) = (&source.pool, &source.volume) {
        let look = "compare `virsh pool-dumpxml POOL` on the hosts";
        unshown.add_storage(
            "other hosts share its volumes",
            &format!("{pool}/{volume}"),
            look,
        );
    } else if !(disk.auth.is_empty() && source.auth.is_empty()) {
        // A network disk is the same from any host, but each host keeps its own secrets.
        let doubt = "other hosts have the secrets of its network disks";
        let name = disk.target.iter().find_map(|target| target.dev.as_deref());
        let look = "compare `virsh secret-list` on the hosts";
        unshown.add_storage(doubt, name.unwrap_or("a disk"), look);
    }
}

fn add_file(path: &str, unshown: &mut Unshown) {
    let look = "see with `findmnt -T PATH` that the hosts mount one shared file system there";
    unshown.add_storage("other hosts share its files", path, look);
}
