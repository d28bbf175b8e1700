//! One host before a start or a move, for the rules about what a VM is attached to.

use crate::fleet::Assumed;
use crate::host::{Host, ProxmoxStorage};
use crate::vm::{Platform, Unshown, Verdict};

#[derive(Clone, Copy)]
pub(in crate::judge) struct Passage<'p> {
    /// The host on which the running VM was found; `None` for a start.
    pub(in crate::judge) from: Option<&'p Host>,
    pub(in crate::judge) to: &'p Host,
    pub(in crate::judge) platform: &'p Platform,
    pub(in crate::judge) assumed: &'p [Assumed],
}

/// All that the rules read of a host for a volume, a NIC or a facility, and its shared file systems.
pub(in crate::judge) fn attachment_facts(host: &Host) -> impl Eq + std::hash::Hash {
    let without_room = |it: &ProxmoxStorage| {
        (
            it.is_dropped_on(host),
            ProxmoxStorage {
                free_bytes: None,
                ..it.clone()
            },
        )
    };
    let storages = host
        .proxmox
        .as_ref()
        .and_then(|node| node.storages.as_ref());
    let storages = storages.map(|all| Vec::from_iter(all.iter().map(without_room)));
    let mounts = host.storage.iter().flat_map(|it| &it.mounts);
    let shared = Vec::from_iter(mounts.filter_map(|(path, it)| Some((path, it.source.as_ref()?))));
    let facilities = host.libvirt.as_ref().map(|it| &it.facilities);
    (&host.networks, storages, facilities, shared)
}

impl Passage<'_> {
    /// Records that nothing shows something of a disk. `doubt` completes "nothing shows that".
    pub(super) fn doubt_storage(self, doubt: &str, name: &str, verdict: &mut Verdict) {
        self.doubt(Unshown::add_storage, doubt, name, verdict);
    }

    pub(super) fn doubt_network(self, doubt: &str, name: &str, verdict: &mut Verdict) {
        self.doubt(Unshown::add_network, doubt, name, verdict);
    }

    fn doubt(
        self,
        add: fn(&mut Unshown, &str, &str, &str),
        doubt: &str,
        name: &str,
        verdict: &mut Verdict,
    ) {
        let mut unshown = Unshown::default();
        add(
            &mut unshown,
            doubt,
            name,
            "capture the hosts with `hostcap collect`",
        );
        verdict.merge(&match self.from {
            Some(_) => unshown.on_move(self.assumed),
            None => unshown.on_start(self.assumed),
        });
    }
}
