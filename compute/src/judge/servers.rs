//! The machines that serve a VM's disks, and which of the hosts or their guests they are.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use foldhash::HashMap;

use super::rules::files::Located;
use super::{HostId, HostSet, Judge, VmId};
use crate::fleet::Assumed;
use crate::host::{Host, Mount, ProxmoxStorage};
use crate::vm::{Attachment, Attachments, Finding, HostFile, Occasion, Topic};

/// The remedy for a server that may be a guest.
pub(crate) const FIND_SERVER: &str = "run `hostcap collect` again if the server is in the hosts' subnet; or vouch for it with --assume storage";

/// What the disks of the running VMs depend on. Each value lists those VMs.
#[derive(Default)]
pub(crate) struct DiskServers {
    pub(crate) hosts: BTreeMap<HostId, Vec<VmId>>,
    pub(crate) guests: BTreeMap<VmId, Vec<VmId>>,
    /// By their names, the servers that may be hosts. Those that the user vouches for are left out.
    pub(crate) maybe_hosts: BTreeMap<String, Vec<VmId>>,
    /// The same for those that are no hosts, and may be guests.
    pub(crate) maybe_guests: BTreeMap<String, Vec<VmId>>,
    /// Some disks come from a SAN or from several machines, and the user has not vouched for them.
    pub(crate) has_unseen: bool,
    /// Some host shows its addresses. Without any, nobody tried to find the servers.
    pub(crate) were_sought: bool,
}

/// Which machine a server is.
enum Identity {
    Hosts(HostSet),
    Guests(Vec<VmId>),
    Outside,
    MaybeHost,
    MaybeGuest,
    Unseen,
}

/// Where a disk comes from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Server<'s> {
    /// One machine, with the address at which it is reached if something shows that.
    One(&'s str, Option<IpAddr>),
    /// This host, which has mounted the disk from itself.
    Host(HostId),
    /// The one server of this storage, which the report does not name.
    Unnamed(&'s str),
    /// Several machines, or one that a host's files do not show, as behind a SAN.
    Unseen,
}

impl<'s> Server<'s> {
    /// Reads `filer:/x`, `//filer/x`, `[fd00::1]:3260` and the like.
    fn at(place: &'s str) -> Self {
        let place = place.trim_start_matches('/');
        let place = place.split('/').next().unwrap_or(place);
        let place = place.rsplit('@').next().unwrap_or(place);
        let name = match place.strip_prefix('[') {
            Some(rest) => rest.split(']').next(),
            None if place.parse::<IpAddr>().is_ok() => None,
            None => place.split(':').next(),
        };
        let name = name.unwrap_or(place);
        Self::One(name, name.parse().ok())
    }

    fn of_mount(mount: &'s Mount, client: HostId) -> Self {
        match (mount.source.as_deref().map(Self::at), mount.address) {
            _ if !mount.names_its_server() => Self::Unseen,
            (Some(_), Some(address)) if address.is_loopback() => Self::Host(client),
            (Some(Self::One(name, written)), address) => Self::One(name, address.or(written)),
            _ => Self::at("localhost"),
        }
    }
}

impl Judge<'_> {
    /// The hosts and the guests that serve the disks of the VMs that run.
    pub(crate) fn disk_servers(&self) -> &DiskServers {
        self.disk_servers.get_or_init(|| self.find_disk_servers())
    }

    /// Whether a guest's clients may give it other verdicts than like guests get.
    pub(crate) fn may_serve_disks(&self, guest: VmId) -> bool {
        self.risk_to_clients(guest, "").is_some()
    }

    /// What other VMs may lose if a guest is stopped. The message begins with `lead`.
    pub(crate) fn risk_to_clients(&self, guest: VmId, lead: &str) -> Option<Finding> {
        let servers = self.disk_servers();
        if let Some(clients) = servers.guests.get(&guest) {
            return Some(self.loss_of_disks(&format!("{lead} it serves"), clients));
        }
        let unresolved = servers.maybe_hosts.keys().filter(|_| servers.were_sought);
        let name = servers.maybe_guests.keys().chain(unresolved).next()?;
        let why = format!(
            "{lead} it may serve other VMs' disks, as no host's ARP table has their server"
        );
        Some(Finding::new(Topic::Storage, why, FIND_SERVER).about(name))
    }

    /// `who_serves` begins a sentence, as in "the host serves".
    pub(crate) fn loss_of_disks(&self, who_serves: &str, clients: &[VmId]) -> Finding {
        let why = format!("{who_serves} the disks of VMs that run");
        let remedy = "move their disks to other storage and eject their CDs, or stop those VMs by hand; then collect again";
        let names = clients.iter().map(|vm| &*self.vm(*vm).name);
        names.fold(Finding::new(Topic::Storage, why, remedy), Finding::about)
    }

    fn find_disk_servers(&self) -> DiskServers {
        let (mut found, mut known) = (DiskServers::default(), HashMap::default());
        found.were_sought = self.hosts.hosts().any(|it| it.addresses.is_some());
        for (vm, home) in self.running() {
            let all = [Some(&self.vm(vm).demands), self.vm(vm).live.as_ref()].into_iter();
            for server in all
                .flatten()
                .flat_map(|it| self.servers_of(&it.attachments, home))
            {
                let name = match server {
                    Server::One(name, _) | Server::Unnamed(name) => name,
                    Server::Host(_) | Server::Unseen => "",
                };
                match known.entry(server).or_insert_with(|| self.identify(server)) {
                    Identity::Hosts(hosts) => {
                        // An address that several hosts have leads each of them to itself.
                        for host in hosts
                            .iter()
                            .filter(|it| *it == home || !hosts.contains(home))
                        {
                            found.hosts.entry(host).or_default().push(vm);
                        }
                    }
                    Identity::Guests(guests) => {
                        for guest in guests {
                            found.guests.entry(*guest).or_default().push(vm);
                        }
                    }
                    Identity::Outside => {}
                    _ if self.assumed.contains(&Assumed::Storage) => {}
                    Identity::MaybeHost => {
                        found.maybe_hosts.entry(name.into()).or_default().push(vm)
                    }
                    Identity::MaybeGuest => {
                        found.maybe_guests.entry(name.into()).or_default().push(vm)
                    }
                    Identity::Unseen => found.has_unseen = true,
                }
            }
        }
        found
    }

    fn identify(&self, server: Server) -> Identity {
        match server {
            Server::One(name, address) => {
                let guests = address.and_then(|it| self.guests_behind(it));
                match (self.hosts_behind(name, address), guests) {
                    (Some(hosts), _) if !hosts.is_empty() => Identity::Hosts(hosts),
                    (_, Some(guests)) if !guests.is_empty() => Identity::Guests(guests),
                    (None, _) => Identity::MaybeHost,
                    (_, None) => Identity::MaybeGuest,
                    (Some(_), Some(_)) => Identity::Outside,
                }
            }
            Server::Host(host) => Identity::Hosts(HostSet::from_iter([host])),
            Server::Unnamed(_) => Identity::MaybeHost,
            Server::Unseen => Identity::Unseen,
        }
    }

    /// The running guests that answer at this address, or `None` if no host has its MAC address.
    fn guests_behind(&self, address: IpAddr) -> Option<Vec<VmId>> {
        let mac_on = |id| self.hosts.host(id).server_macs.get(&address.to_canonical());
        let macs = BTreeSet::from_iter(self.hosts.targets.iter().filter_map(mac_on));
        let has_one = |vm: &VmId| self.vm(*vm).macs.iter().any(|it| macs.contains(it));
        (!macs.is_empty()).then(|| self.running().map(|(vm, _)| vm).filter(has_one).collect())
    }

    /// The servers of the disks that a VM has open, which its unused volumes are not.
    fn servers_of<'s>(&'s self, attachments: &'s Attachments, home: HostId) -> Vec<Server<'s>> {
        let of_files = (attachments.files.iter()).filter_map(|it| self.server_of_file(it, home));
        let of_parts = attachments.parts.iter().filter_map(|part| match part {
            Attachment::Volume(it) if it.needed_for != Occasion::Move => {
                let storage = self.hosts.host(home).proxmox_storage(&it.storage)??;
                self.server_of_storage(storage, home)
            }
            Attachment::Server(name) => Some(name.as_deref().map_or(Server::Unseen, Server::at)),
            _ => None,
        });
        of_files.chain(of_parts).collect()
    }

    /// The hosts that are this server, or `None` if that cannot be told.
    fn hosts_behind(&self, name: &str, address: Option<IpAddr>) -> Option<HostSet> {
        // Reports leave out the addresses that mean something on one host or link alone.
        let address = address.map(|it| it.to_canonical()).filter(|it| match it {
            IpAddr::V4(it) => !it.is_loopback(),
            IpAddr::V6(it) => !it.is_loopback() && !it.is_unicast_link_local(),
        });
        let real = (self.hosts.targets).filter(|id| !self.hosts.host(id).hypothetical);
        let has_address = |id| Some(self.hosts.host(id).addresses.as_ref()?.contains(&address?));
        let is_short_for = |short: &str, long: &str| {
            let first = long
                .split('.')
                .next()
                .filter(|_| name.parse::<IpAddr>().is_err());
            short.eq_ignore_ascii_case(long)
                || first.is_some_and(|it| short.eq_ignore_ascii_case(it))
        };
        let has_name = |host: &Host| {
            let mut own = [&*host.name, host.name_in_cluster()].into_iter();
            own.any(|own| is_short_for(own, name) || is_short_for(name, own))
        };
        let mut found = real.filter(|id| has_address(id) == Some(true));
        if found.is_empty() {
            found = real.filter(|id| has_name(self.hosts.host(id)));
        }
        (!found.is_empty() || real.iter().all(|id| has_address(id).is_some())).then_some(found)
    }

    fn server_of_file<'s>(&'s self, file: &'s HostFile, home: HostId) -> Option<Server<'s>> {
        if let Some(portal) = file.path.strip_prefix("/dev/disk/by-path/ip-") {
            return Some(Server::at(portal));
        }
        let own = Located::on(self.hosts.host(home), file).ok()?;
        let mount_on = |host| Located::on(host, file).ok()?.mount();
        (own.is_shared() || own.is_device()).then(|| {
            self.mounted_server(home, mount_on)
                .unwrap_or(Server::Unseen)
        })
    }

    fn server_of_storage<'s>(&'s self, it: &'s ProxmoxStorage, home: HostId) -> Option<Server<'s>> {
        // Ceph has its own rule of quorum.
        if !it.shared || ["rbd", "cephfs"].contains(&&*it.plugin) {
            return None;
        }
        let usual = format!("/mnt/pve/{}", it.name);
        let mount_on = |host: &'s Host| {
            let storage = host.storage.as_ref()?;
            let path = storage.real_path(it.path.as_deref().unwrap_or(&usual));
            Some(storage.mount_of(&path)?.0)
        };
        let named = it.server.as_deref().map(Server::at);
        Some(match &*it.plugin {
            "glusterfs" => named.unwrap_or(Server::Unseen),
            // Older reports have neither servers nor paths.
            "cifs" | "dir" | "iscsi" | "iscsidirect" | "nfs" | "zfs" if it.path.is_none() => {
                (self.mounted_server(home, mount_on).or(named)).unwrap_or(Server::Unnamed(&it.name))
            }
            _ => (self.mounted_server(home, mount_on).or(named)).unwrap_or(Server::Unseen),
        })
    }

    /// A host that exports a folder may use it without a mount, so the others' mounts count too.
    fn mounted_server<'s>(
        &'s self,
        home: HostId,
        mount_on: impl Fn(&'s Host) -> Option<&'s Mount>,
    ) -> Option<Server<'s>> {
        let mut clients = std::iter::once(home).chain(self.hosts.targets.iter());
        clients.find_map(|id| {
            let mount = mount_on(self.hosts.host(id)).filter(|it| it.is_shared())?;
            Some(Server::of_mount(mount, id))
        })
    }
}
