//! The files, block devices, networks and named objects of its host that a domain uses.

use std::collections::BTreeSet;

use super::xml::{Device, Domain, Part};
use crate::host::{Facility, folder_of};
use crate::platform::qemu_devices::is_on_any_host;
use crate::vm::{Attachment, Attachments, Demands, Disk, FileRole, HostFile, Mtu, Nic, Unshown};

/// Every host has these.
const STANDARD_FOLDERS: [&str; 7] = [
    "", "/dev", "/run", "/tmp", "/var/log", "/var/run", "/var/tmp",
];

struct Sources<'d> {
    attachments: &'d mut Attachments,
    unshown: &'d mut Unshown,
    /// Nova makes the disks, the ports and the keys on the target.
    is_of_nova: bool,
}

pub(super) fn read(domain: &Domain, is_of_nova: bool, demands: &mut Demands) {
    let (attachments, unshown) = (&mut demands.attachments, &mut demands.unshown);
    let mut sources = Sources {
        attachments,
        unshown,
        is_of_nova,
    };
    domain
        .devices
        .disk
        .iter()
        .for_each(|disk| sources.add_disk(disk));
    domain
        .devices
        .interface
        .iter()
        .for_each(|nic| sources.add_interface(nic));
    sources.add_host_files(domain);
    sources.add_models(domain);
    if !is_of_nova {
        sources.add_outputs(domain);
    }
}

/// A domain's disks, without its CDs and floppies.
pub(super) fn disks(domain: &Domain) -> Box<[Disk]> {
    let read = |it: &Part| {
        let names = [&it.volume, &it.file, &it.dev, &it.dir, &it.name];
        let server = |it: &Part| it.name.clone().or_else(|| it.socket.clone());
        Disk {
            pool: it.pool.clone(),
            servers: it.host.iter().filter_map(server).collect(),
            name: names
                .into_iter()
                .find_map(Option::clone)
                .unwrap_or_default(),
        }
    };
    let disks = domain.devices.disk.iter().filter(|it| !is_medium(it));
    disks.flat_map(|it| &it.source).map(read).collect()
}

pub(super) fn macs(domain: &Domain) -> Box<[String]> {
    let macs = domain.devices.interface.iter().flat_map(|it| &it.mac);
    let macs = macs.filter_map(|it| stated(&it.address));
    macs.map(str::to_ascii_lowercase).collect()
}

fn is_medium(disk: &Device) -> bool {
    matches!(disk.device.as_deref(), Some("cdrom" | "floppy"))
}

fn stated(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|it| !it.is_empty())
}

/// A running domain also shows the ports that libvirt chose, which the target chooses anew.
fn has_fixed_port(console: &Device) -> bool {
    let is_fixed = |port| stated(port).is_some_and(|it| !["-1", "0"].contains(&it));
    let is_chosen = stated(&console.autoport) == Some("yes");
    is_fixed(&console.websocket)
        || !is_chosen && (is_fixed(&console.port) || is_fixed(&console.tls_port))
}

impl Sources<'_> {
    fn add_disk(&mut self, disk: &Device) {
        let name = disk.target.iter().find_map(|target| target.dev.clone());
        // The empty image that libvirt makes for a copy has neither a key nor a data file.
        let is_plain = |it: &Part| it.encryption.is_empty() && it.data_store.is_empty();
        let can_be_copied = disk.shareable.is_empty()
            && disk.encryption.is_empty()
            && disk.source.iter().all(is_plain);
        let mut role = match name {
            _ if is_medium(disk) || !disk.readonly.is_empty() => FileRole::Image,
            Some(name) if can_be_copied => FileRole::Disk(name),
            _ => FileRole::Same,
        };
        // The target opens every image of the backing chain too.
        let top = self.attachments.files.len();
        for image in std::iter::successors(Some(disk), |image| image.backing.first()) {
            for source in &image.source {
                self.add_source(source, role.clone());
                self.add_secrets(&source.auth, &source.encryption);
                for data in source.data_store.iter().flat_map(|it| &it.source) {
                    self.add_source(data, FileRole::Same);
                }
            }
            self.add_secrets(&image.auth, &image.encryption);
            role = match self.attachments.files.get(top) {
                Some(top) if matches!(top.role, FileRole::Disk(_)) => {
                    FileRole::Backing(top.clone().into())
                }
                _ => FileRole::Same,
            };
        }
    }

    fn add_source(&mut self, source: &Part, role: FileRole) {
        let role = if self.is_of_nova {
            FileRole::ManagedDisk
        } else {
            role
        };
        if let Some(path) = stated(&source.file) {
            // libvirt drops such a medium where the target lacks it.
            let is_optional = role == FileRole::Image
                && source
                    .startup_policy
                    .as_deref()
                    .is_some_and(|it| it != "mandatory");
            if !is_optional {
                self.attachments.add_file(path, role);
            }
        } else if let Some(path) = stated(&source.dir) {
            self.attachments.add_file(path, FileRole::Same);
        } else if let Some(path) = stated(&source.dev).filter(|_| self.is_of_nova) {
            let look = "see with `openstack volume list` that Cinder serves it, and to the other hosts too";
            self.unshown
                .add_storage("Nova can attach its block devices elsewhere", path, look);
        } else if let Some(path) = stated(&source.dev) {
            self.attachments.add_file(path, FileRole::BlockDevice);
        } else if let (Some(_), Some(path)) = (&source.pool, source.volume.clone()) {
            self.attachments.files.push(HostFile {
                pool: source.pool.clone(),
                path,
                role,
            });
        }
        let is_local = |name: &str| ["localhost", "127.0.0.1", "::1"].contains(&name);
        for server in &source.host {
            if let Some(socket) = server
                .socket
                .as_ref()
                .or(server.name.as_ref().filter(|it| is_local(it)))
            {
                let look = "see that the same disk is served there on each host";
                self.unshown.add_storage(
                    "other hosts have the local servers of its disks",
                    socket,
                    look,
                );
            }
        }
        match (source.protocol.as_deref(), &source.host[..]) {
            (Some("rbd"), _) | (_, [_, _, ..]) => self.attachments.add(Attachment::Server(None)),
            (
                _,
                [
                    Part {
                        name: Some(name), ..
                    },
                ],
            ) if !is_local(name) => {
                self.attachments.add(Attachment::Server(Some(name.clone())));
            }
            _ => {}
        }
        for file in source.config.iter().filter_map(|it| stated(&it.file)) {
            self.attachments.add_file(file, FileRole::Image);
        }
    }

    /// A network disk is the same from any host, but each host keeps its own secrets.
    fn add_secrets(&mut self, logins: &[Part], keys: &[Part]) {
        let keys = keys.iter().filter(|_| !self.is_of_nova);
        for holder in logins.iter().chain(keys) {
            let names = holder
                .secret
                .iter()
                .filter_map(|it| stated(&it.uuid).or(stated(&it.usage)));
            let names = Vec::from_iter(names.chain(stated(&holder.secret_uuid)));
            // The name may have been taken out of the XML along with the real secrets.
            if names.is_empty() {
                let look = "compare `virsh secret-list` on the hosts";
                self.unshown.add_storage(
                    "other hosts have its libvirt secrets",
                    "one without a name",
                    look,
                );
            }
            for name in names {
                self.attachments.add_facility(Facility::Secret, name);
            }
        }
    }

    fn add_interface(&mut self, interface: &Device) {
        let kind = interface.kind.as_deref().unwrap_or_default();
        if self.is_of_nova {
            let look =
                "see with `openstack network agent list` that each host serves those networks";
            return self.unshown.add_network(
                "Neutron can bind its ports on other hosts",
                kind,
                look,
            );
        }
        for forward in &interface.port_forward {
            self.add_port("<portForward>", &forward.address);
        }
        for source in &interface.source {
            // A running domain names its network, and also the bridge that this host gave it.
            if let Some(network) = stated(&source.network) {
                self.attachments.add_facility(Facility::Network, network);
                if let Some(group) = stated(&source.portgroup) {
                    self.attachments
                        .add_facility(Facility::Network, &format!("{network}/{group}"));
                }
            } else if let Some(link) = stated(&source.bridge).or(stated(&source.dev)) {
                let size = interface
                    .mtu
                    .iter()
                    .find_map(|it| stated(&it.size)?.parse().ok());
                let vlans = interface.vlan.iter().flat_map(|it| &it.tag);
                self.attachments.add(Attachment::Nic(Nic {
                    link: link.to_owned(),
                    is_direct: source.bridge.is_none(),
                    mtu: size.map_or(Mtu::OfSource, Mtu::Told),
                    vlan: vlans.clone().find_map(|it| stated(&it.id)?.parse().ok()),
                    is_trunk: vlans.count() > 1,
                    ..Nic::default()
                }));
            } else if let Some(socket) = &source.path {
                let look = "compare the ports of the hosts' switches";
                self.unshown
                    .add_network("other hosts have its vhost-user sockets", socket, look);
            }
        }
        for filter in interface
            .filterref
            .iter()
            .filter_map(|it| stated(&it.filter))
        {
            self.attachments
                .add_facility(Facility::NetworkFilter, filter);
        }
        let unmanaged = interface
            .target
            .iter()
            .filter(|it| it.managed.as_deref() == Some("no"));
        for tap in unmanaged.filter_map(|target| target.dev.as_ref()) {
            let look = "compare `ip link show NAME` on the hosts";
            self.unshown
                .add_network("other hosts have its tap devices", tap, look);
        }
        for script in interface.script.iter().filter_map(|it| stated(&it.path)) {
            let look = "compare that file on the hosts";
            self.unshown
                .add_network("other hosts have its network scripts", script, look);
        }
    }

    /// Records a fixed port, and its address unless every host has that.
    fn add_port(&mut self, element: &str, address: &Option<String>) {
        self.unshown.add_port(element);
        if let Some(address) = stated(address).filter(|it| !is_on_any_host(it)) {
            self.attachments
                .add(Attachment::Listener(address.to_owned()));
        }
    }

    fn add_host_files(&mut self, Domain { os, devices, .. }: &Domain) {
        let shares = devices.filesystem.iter().flat_map(|share| &share.source);
        let template = os.nvram.as_ref().map(|it| &it.template);
        let firmware = os
            .loader
            .as_ref()
            .map(|it| &it.path)
            .into_iter()
            .chain(template);
        let image = if self.is_of_nova {
            FileRole::ManagedDisk
        } else {
            FileRole::Image
        };
        let files = (shares.map(|it| (&it.dir, FileRole::Same)))
            .chain([&os.kernel, &os.initrd].map(|it| (it, image.clone())))
            .chain(firmware.map(|it| (it, FileRole::Program(Facility::Firmware))))
            .chain([(&devices.emulator, FileRole::Program(Facility::Emulator))]);
        for (path, role) in files {
            stated(path).inspect(|path| self.attachments.add_file(path, role));
        }
    }

    /// The files, sockets and ports of consoles and the like, and the firmware's variables.
    fn add_outputs(&mut self, Domain { os, devices, .. }: &Domain) {
        self.attachments.has_firmware_variables = os.nvram.is_some();
        let mut made = Vec::from_iter(os.nvram.iter().map(|it| &it.path));
        let ports = [
            &devices.serial,
            &devices.parallel,
            &devices.console,
            &devices.channel,
        ];
        for port in ports.into_iter().flatten() {
            made.extend(port.log.iter().map(|it| &it.file));
            for source in &port.source {
                match (
                    port.kind.as_deref(),
                    source.mode.as_deref(),
                    stated(&source.path),
                ) {
                    (Some("file"), ..) | (Some("unix"), Some("bind"), _) => made.push(&source.path),
                    (Some("tcp"), Some("bind"), _) => {
                        self.add_port("<source mode='bind'>", &source.bound_to)
                    }
                    (Some("unix" | "pipe"), _, Some(path)) => self.unshown.add_storage(
                        "other hosts have the sockets and pipes that its ports connect to",
                        path,
                        "see that the same program listens there on each host",
                    ),
                    _ => {}
                }
            }
        }
        if devices.graphics.iter().any(has_fixed_port) {
            self.unshown.add_port("<graphics>");
        }
        // libvirt makes its own folders, and names some after a number that each host gives anew.
        let paths = made
            .into_iter()
            .filter_map(stated)
            .filter(|it| !it.contains("/libvirt/qemu/"));
        for folder in BTreeSet::from_iter(paths.map(folder_of)) {
            if !STANDARD_FOLDERS.contains(&folder) {
                self.attachments.add_file(folder, FileRole::OutputFolder);
            }
        }
    }

    fn add_models(&mut self, domain: &Domain) {
        let devices = &domain.devices;
        let tpms = || devices.tpm.iter().flat_map(|tpm| &tpm.backend);
        self.attachments.keeps_state_on_host =
            tpms().any(|it| it.kind.as_deref() == Some("emulator"));
        tpms().for_each(|backend| self.add_secrets(&[], &backend.encryption));
        let videos = devices.video.iter().flat_map(|video| &video.model);
        // libvirt lists only some of the types of channel.
        let channels = devices
            .channel
            .iter()
            .map(|it| &it.kind)
            .filter(|it| it.as_deref() == Some("spicevmc"));
        // Every host has the driver `dac`, or runs its guests as one user and needs none.
        let drivers = domain.seclabel.iter().map(|it| &it.model);
        let drivers = drivers.filter(|it| !matches!(it.as_deref(), Some("dac" | "none")));
        let models = (devices
            .graphics
            .iter()
            .map(|it| (Facility::Graphics, &it.kind)))
        .chain(videos.map(|it| (Facility::Video, &it.kind)))
        .chain(channels.map(|it| (Facility::Channel, it)))
        .chain(tpms().map(|it| (Facility::TpmBackend, &it.kind)))
        .chain(drivers.map(|it| (Facility::SecurityModel, it)));
        for (kind, name) in models {
            if let Some(name) = stated(name).filter(|name| *name != "none") {
                self.attachments.add_facility(kind, name);
            }
        }
        let listeners = devices.graphics.iter().flat_map(|it| &it.listen);
        for network in listeners.filter_map(|it| stated(&it.network)) {
            self.attachments.add_facility(Facility::Network, network);
        }
    }
}
