//! The VMs that a transcript describes.

use std::collections::{BTreeMap, BTreeSet};

use hostcap_compute::host::{CollectedVm, Host, NoteKind, VmInventory, VmPlatform, VmState};

use super::transcript::Transcript;
use super::{cluster_rules, secrets};
use crate::decode::system::proxmox::{LOCAL_NODE, VERSION_MODULE, node_name, property};
use crate::decode::system::{Files, Gap, Tree};
use crate::decode::{note, sort_notes};

const AS_ROOT: Option<&str> = Some("log in as root, or use --sudo");

/// Which VMs a host has, and which of them run. It changes whenever one arrives or leaves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Roll {
    proxmox_vms: Vec<(String, VmState)>,
    proxmox_cluster_vms: BTreeMap<String, String>,
    /// The UUIDs of all domains, and of those that run; `None` where libvirt did not answer.
    domains: [Option<BTreeSet<String>>; 2],
}

impl Roll {
    pub(super) fn of(transcript: &Transcript) -> Self {
        let mut proxmox = VmInventory::new("");
        add_proxmox(
            transcript,
            &Tree::new(transcript),
            &Host::default(),
            &mut proxmox,
        );
        let uuids = |list: &str| list.split_whitespace().map(str::to_owned).collect();
        Self {
            proxmox_vms: (proxmox.vms.into_iter().map(|vm| (vm.id, vm.state))).collect(),
            proxmox_cluster_vms: proxmox.proxmox_cluster_vms,
            domains: ["domains-all", "domains-running"].map(|it| transcript.output(it).map(uuids)),
        }
    }
}

/// `None` if the host has neither Proxmox, libvirt nor Nova.
pub(super) fn read(transcript: &Transcript, host: &Host) -> Option<VmInventory> {
    let mut inventory = VmInventory::new(&host.name);
    let tree = Tree::new(transcript);
    let has_proxmox = [VERSION_MODULE, LOCAL_NODE]
        .iter()
        .any(|path| transcript.read(path).is_ok());
    if has_proxmox {
        add_proxmox(transcript, &tree, host, &mut inventory);
    }
    let has_libvirt = add_libvirt(transcript, &mut inventory);
    inventory.nova_conf = tree.text("etc/nova/nova.conf").ok().map(|conf| conf + "\n");
    if inventory.nova_conf.is_some() && !has_libvirt {
        let message = "the host has Nova, but no libvirt was found, so its instances were not read";
        let fix = "name the libvirt of nova-compute with --libvirt";
        (inventory.notes).push(note(NoteKind::Failed, message, Some(fix)));
    }
    inventory.notes.extend(tree.into_notes());
    sort_notes(&mut inventory.notes);
    // Shorter VMIDs come first, so that they sort as numbers.
    let length = |vm: &CollectedVm| (vm.platform != VmPlatform::Libvirt).then_some(vm.id.len());
    inventory
        .vms
        .sort_by_key(|vm| (vm.platform, length(vm), vm.id.clone()));
    let has_more = inventory.nova_conf.is_some() || inventory.is_partial();
    (has_proxmox || has_libvirt || has_more).then_some(inventory)
}

fn add_proxmox(transcript: &Transcript, tree: &Tree, host: &Host, inventory: &mut VmInventory) {
    if node_name(tree.files).is_none() {
        let message = "cannot list Proxmox's VMs: /etc/pve cannot be read";
        let fix = "start pve-cluster, and log in as root or use --sudo";
        return inventory
            .notes
            .push(note(NoteKind::Failed, message, Some(fix)));
    }
    let models = tree.text("etc/pve/virtual-guest/cpu-models.conf");
    inventory.proxmox_cpu_models = models.ok().map(|text| secrets::without_comments(&text));
    inventory.proxmox_cluster_vms = cluster_vms(tree).unwrap_or_default();
    cluster_rules::add(tree, inventory);
    for (id, definition) in guest_files(tree, "qemu-server") {
        inventory
            .vms
            .push(proxmox_vm(tree, host, &id, definition.as_deref()));
    }
    let states = transcript.answer("proxmox-containers");
    for (id, definition) in guest_files(tree, "lxc") {
        let mut rows = states
            .iter()
            .flatten()
            .flat_map(|list| list.lines())
            .map(str::split_whitespace);
        let state = match rows.find_map(|mut row| (row.next()? == id).then(|| row.next())?) {
            Some("running") => VmState::Running,
            _ if setting(definition.as_deref(), "template") == Some("1") => VmState::Template,
            Some("stopped") => VmState::Stopped,
            _ => VmState::Unknown,
        };
        let mut container = CollectedVm::new(VmPlatform::Lxc, id, state);
        container.definition = definition.as_deref().map(secrets::container_config);
        inventory.vms.push(container);
    }
    if let Some(Err(cause)) = states {
        let message = format!("cannot tell which containers run, so all count as running: {cause}");
        inventory
            .notes
            .push(note(NoteKind::Missing, message, AS_ROOT));
    }
}

/// The VMID and, if it can be read, the file of each guest in one of the node's folders.
fn guest_files(tree: &Tree, folder: &str) -> Vec<(String, Option<String>)> {
    let folder = format!("{LOCAL_NODE}/{folder}");
    let guest = |file: String| {
        let id = file
            .strip_suffix(".conf")
            .filter(|id| id.parse::<u32>().is_ok())?;
        Some((id.to_owned(), tree.text(&format!("{folder}/{file}")).ok()))
    };
    tree.list(&folder)
        .unwrap_or_default()
        .into_iter()
        .filter_map(guest)
        .collect()
}

/// Snapshots and pending changes follow a guest's own settings, each under a heading.
fn setting<'d>(definition: Option<&'d str>, key: &str) -> Option<&'d str> {
    let mut settings = definition?
        .lines()
        .take_while(|line| !line.starts_with('['));
    settings.find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
}

/// The node of each guest, from the list that the cluster's file system keeps.
fn cluster_vms(tree: &Tree) -> Option<BTreeMap<String, String>> {
    #[derive(serde::Deserialize)]
    struct List {
        #[serde(default)]
        ids: BTreeMap<String, Guest>,
    }
    #[derive(serde::Deserialize)]
    struct Guest {
        node: String,
    }

    let list: List = (tree.parse("etc/pve/.vmlist", |it| serde_json::from_str(it).ok())).ok()?;
    let vms = list.ids.into_iter();
    Some(vms.map(|(vmid, guest)| (vmid, guest.node)).collect())
}

fn proxmox_vm(tree: &Tree, host: &Host, id: &str, definition: Option<&str>) -> CollectedVm {
    let value = |key| setting(definition, key);
    let process = qemu_process(tree, id);
    let state = match &process {
        Ok(_) => VmState::Running,
        _ if value("template") == Some("1") => VmState::Template,
        Err(Gap::Missing) if value("vmstate").is_some() => VmState::Hibernated,
        Err(Gap::Missing) if definition.is_some() => VmState::Stopped,
        Err(_) => VmState::Unknown,
    };
    let mut vm = CollectedVm::new(VmPlatform::Proxmox, id, state);
    vm.definition = definition.map(secrets::proxmox_config);
    if let Ok(process) = process {
        vm.running_cpu = process.values(&["-cpu"]).last().map(str::to_owned);
        vm.running_machine = process.machine_type(host);
        vm.running_mtus = process
            .values(&["-device"])
            .filter_map(mtu_of_nic)
            .collect();
    }
    vm
}

/// The ID of a virtio NIC with the MTU that its guest was told, or 0 if it was told none.
fn mtu_of_nic(device: &str) -> Option<(String, u32)> {
    let id = property(device, "id").filter(|_| device.starts_with("virtio-net"))?;
    Some((
        id.to_owned(),
        property(device, "host_mtu").map_or(Some(0), |it| it.parse().ok())?,
    ))
}

/// The QEMU that runs a Proxmox VM.
struct QemuProcess {
    arguments: Vec<String>,
    /// Its program is still the installed one: no update has replaced it since it started.
    is_current: bool,
}

/// The process that the VM's PID file names. As in Proxmox, it counts only if it names that file
/// in turn, since a PID file can outlive its process.
fn qemu_process(tree: &Tree, id: &str) -> Result<QemuProcess, Gap> {
    let pid: u32 = tree.number(&format!("run/qemu-server/{id}.pid"))?;
    let command_line = tree.text(&format!("proc/{pid}/cmdline"))?;
    let program = tree.files.link(&format!("proc/{pid}/exe"));
    let process = QemuProcess {
        arguments: command_line.split('\0').map(str::to_owned).collect(),
        is_current: program.is_ok_and(|path| !path.to_string_lossy().ends_with(" (deleted)")),
    };
    let pid_file = format!("/qemu-server/{id}.pid");
    if !process
        .values(&["-pidfile"])
        .any(|path| path.ends_with(&pid_file))
    {
        return Err(Gap::Missing);
    }
    Ok(process)
}

impl QemuProcess {
    /// The values of an option, in order. QEMU takes each option with one dash or two.
    fn values<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = &'a str> {
        let is_named = |option: &str| {
            names.contains(&option)
                || option
                    .strip_prefix('-')
                    .is_some_and(|rest| names.contains(&rest))
        };
        let pairs = self
            .arguments
            .windows(2)
            .filter(move |pair| is_named(&pair[0]));
        pairs.map(|pair| pair[1].as_str())
    }

    /// The machine type, with an alias such as `q35` resolved if the installed QEMU is the one that
    /// runs. Proxmox appends its own revision, as in `q35+pve0`.
    fn machine_type(&self, host: &Host) -> Option<String> {
        let types = self.values(&["-machine", "-M"]).flat_map(|value| {
            let properties = value.split(',').enumerate();
            properties.filter_map(|(at, property)| {
                property
                    .strip_prefix("type=")
                    .or((at == 0 && !property.contains('=')).then_some(property))
            })
        });
        let machine = types.last()?;
        let (name, revision) = machine.split_at(machine.find('+').unwrap_or(machine.len()));
        let mut known = host.machine_types.iter().flat_map(|types| types.iter());
        let canonical = known.find(|known| self.is_current && known.name == name);
        let canonical = canonical.and_then(|known| known.canonical.as_deref());
        Some(format!("{}{revision}", canonical.unwrap_or(name)))
    }
}

/// Adds libvirt's domains, and returns whether the host has libvirt.
fn add_libvirt(transcript: &Transcript, inventory: &mut VmInventory) -> bool {
    let Some(all) = transcript.answer("domains-all") else {
        return false;
    };
    let mut list = |answer: Option<Result<&str, String>>, what: &str| match answer? {
        Ok(uuids) => Some(Vec::from_iter(uuids.split_whitespace().map(str::to_owned))),
        Err(cause) => {
            let message = format!("cannot list libvirt's {what}: {cause}");
            inventory
                .notes
                .push(note(NoteKind::Failed, message, AS_ROOT));
            None
        }
    };
    let all = list(Some(all), "domains").unwrap_or_default();
    let running = list(transcript.answer("domains-running"), "running domains");
    let saved = list(transcript.answer("domains-saved"), "saved domains");
    let transient = list(transcript.answer("domains-transient"), "transient domains");
    let with_snapshots = list(
        transcript.answer("domains-snapshots"),
        "domains with snapshots",
    );
    let with_autostart = list(
        transcript.answer("domains-autostart"),
        "domains that start at boot",
    );
    // A domain that arrives between the two lists is only in the second.
    let uuids: BTreeSet<_> = all.iter().chain(running.iter().flatten()).collect();
    for uuid in uuids {
        let is_in = |list: &Option<Vec<String>>| list.as_ref().map(|list| list.contains(uuid));
        let state = match (is_in(&running), is_in(&saved)) {
            (Some(true), _) => VmState::Running,
            (Some(false), Some(true)) => VmState::Hibernated,
            (Some(false), Some(false)) => VmState::Stopped,
            _ => VmState::Unknown,
        };
        let mut vm = CollectedVm::new(VmPlatform::Libvirt, uuid, state);
        (vm.has_snapshots, vm.autostart) = (is_in(&with_snapshots), is_in(&with_autostart));
        let mut xml = |which: &str| {
            let domain = transcript
                .output(&format!("domain-{which}-{uuid}"))
                .and_then(secrets::domain);
            let Some(domain) = domain else {
                let message = format!("cannot read the {which} XML of libvirt's domain {}", vm.id);
                inventory.notes.push(note(
                    NoteKind::Failed,
                    message,
                    Some("collect the host again"),
                ));
                return None;
            };
            vm.id = domain.name;
            Some(domain.xml)
        };
        let definition = (is_in(&transient) != Some(true))
            .then(|| xml("inactive"))
            .flatten();
        vm.live_definition = match state {
            VmState::Running => xml("live"),
            VmState::Hibernated => xml("saved"),
            _ => None,
        };
        vm.definition = definition;
        inventory.vms.push(vm);
    }
    true
}
