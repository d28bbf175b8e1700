//! The files, block devices and networks of its host that a domain names.

use super::xml::{Domain, Part};
use crate::vm::Unshown;

pub(super) fn read(domain: &Domain, unshown: &mut Unshown) {
    for disk in &domain.devices.disk {
        let name = disk.target.iter().find_map(|target| target.dev.as_deref());
        // The target opens every image of the backing chain too.
        for image in std::iter::successors(Some(disk), |image| image.backing.first()) {
            for source in &image.source {
                read_source(source, unshown);
                // A network disk is the same from any host, but each host keeps its own secrets.
                let keys = [
                    &image.auth,
                    &image.encryption,
                    &source.auth,
                    &source.encryption,
                ];
                if keys.iter().any(|key| !key.is_empty()) {
                    add_secret(name.unwrap_or("a disk"), unshown);
                }
            }
        }
    }
    let mut tpms = domain.devices.tpm.iter().flat_map(|tpm| &tpm.backend);
    if tpms.any(|backend| !backend.encryption.is_empty()) {
        add_secret("its TPM", unshown);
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
    for interface in &domain.devices.interface {
        let targets = interface.target.iter();
        let unmanaged = targets.filter(|target| target.managed.as_deref() == Some("no"));
        for tap in unmanaged.filter_map(|target| target.dev.as_ref()) {
            let look = "compare `ip link show NAME` on the hosts";
            unshown.add_network("other hosts have its tap devices", tap, look);
        }
        let scripts = interface.script.iter().filter_map(|it| it.path.as_ref());
        for script in scripts.filter(|path| !path.is_empty()) {
            let look = "compare that file on the hosts";
            unshown.add_network("other hosts have its network scripts", script, look);
        }
    }
}

fn read_source(source: &Part, unshown: &mut Unshown) {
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
    }
    let sockets = source.host.iter().filter_map(|server| {
        let is_local = |name: &&String| ["localhost", "127.0.0.1", "::1"].contains(&name.as_str());
        server
            .socket
            .as_ref()
            .or(server.name.as_ref().filter(is_local))
    });
    for socket in sockets {
        let look = "see that the same disk is served there on each host";
        unshown.add_storage(
            "other hosts have the local servers of its disks",
            socket,
            look,
        );
    }
    for file in source.config.iter().filter_map(|it| it.file.as_ref()) {
        let look = "compare that file on the hosts";
        unshown.add_storage(
            "other hosts have the settings of its network disks",
            file,
            look,
        );
    }
}

fn add_secret(user: &str, unshown: &mut Unshown) {
    let look = "compare `virsh secret-list` on the hosts";
    unshown.add_storage("other hosts have the secrets of its devices", user, look);
}

fn add_file(path: &str, unshown: &mut Unshown) {
    let look = "see with `findmnt -T PATH` that the hosts mount one shared file system there";
    unshown.add_storage("other hosts share its files", path, look);
}
