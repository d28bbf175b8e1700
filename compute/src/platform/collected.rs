//! The VMs that `hostcap collect` found on a host, each with the CPU that it runs with.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rayon::prelude::*;

use super::libvirt::{self, LIBVIRT};
use super::nova;
use super::problem::Problem;
use super::proxmox::{Cluster, PROXMOX, Running};
use crate::fleet::{Assumed, Census, CollectedHost, Gap, VmIdentity};
use crate::host::{CollectedVm, NoteKind, VmInventory, VmPlatform, VmState, folder_of};
use crate::vm::{Attachment, Demands, FileRole, Finding, Kind, Platform, Topic, Unstoppable, Vm};

const COLLECT_AGAIN: &str = "run `hostcap collect` again, with --sudo if a read was denied";

/// The models and rules of the Proxmox cluster that the latest inventory had. All of a cluster's
/// nodes have the same, so they are parsed once.
#[derive(Debug, Default)]
pub(super) struct LatestCluster {
    texts: (Option<String>, BTreeMap<String, String>),
    cluster: Cluster,
    failures: Vec<String>,
}

impl LatestCluster {
    fn update(&mut self, inventory: &VmInventory) {
        let (models, rules) = (&inventory.proxmox_cpu_models, &inventory.proxmox_rules);
        if (&self.texts.0, &self.texts.1) == (models, rules) {
            return;
        }
        *self = Self {
            texts: (models.clone(), rules.clone()),
            ..Self::default()
        };
        if let Some(Err(problem)) = models.as_ref().map(|it| self.cluster.add_models(it)) {
            self.failures.push(describe("cpu-models.conf", &problem));
        }
        let lacking = VmInventory::PROXMOX_RULES
            .iter()
            .filter(|path| !rules.is_empty() && !rules.contains_key(**path));
        self.failures
            .extend(lacking.map(|path| format!("/etc/pve/{path} was not read")));
        for (path, text) in rules {
            if let Err(problem) = self.cluster.add_rules(path, text) {
                self.failures.push(describe(path, &problem));
            }
        }
    }
}

/// The paths to look for on behalf of one host's guests.
#[derive(Debug, Default)]
pub struct GuestPaths {
    /// What any other host needs to take them.
    pub for_all_hosts: BTreeSet<String>,
    /// What they open where they are.
    pub for_own_host: BTreeSet<String>,
}

/// The paths that the guests of an inventory name.
pub fn paths_in(inventory: &VmInventory) -> GuestPaths {
    let mut paths = GuestPaths::default();
    let vms = inventory
        .vms
        .iter()
        .map(|it| read(it, inventory, &Cluster::default()));
    for vm in vms {
        let files = [&*vm.demands, vm.live_demands()]
            .into_iter()
            .flat_map(|it| &it.attachments.files);
        for file in files.filter(|file| file.pool.is_none()) {
            paths.for_own_host.insert(file.path.clone());
            paths.for_all_hosts.insert(match file.role {
                FileRole::ManagedDisk => folder_of(folder_of(&file.path)).to_owned(),
                _ => file.path.clone(),
            });
        }
    }
    paths
}

/// The VMs of one host, which it also enters in the census. One that cannot be read is unknown, and
/// does not spoil the others.
pub(super) fn vms(
    place: &str,
    inventory: &VmInventory,
    latest: &mut LatestCluster,
    census: &mut Census,
    gaps: &mut Vec<Gap>,
) -> Vec<Vm> {
    let host = &inventory.host;
    let failures = (inventory.notes.iter()).filter(|note| note.kind == NoteKind::Failed);
    let mut failures: Vec<_> = failures.map(|note| note.message.clone()).collect();
    latest.update(inventory);
    failures.extend_from_slice(&latest.failures);
    let read_one = |collected| read(collected, inventory, &latest.cluster);
    let mut vms = Vec::from_par_iter(inventory.vms.par_iter().map(read_one));
    for (vm, collected) in vms.iter_mut().zip(&inventory.vms) {
        if let Some(uuid) = vm
            .uuid
            .clone()
            .filter(|_| collected.state == VmState::Running)
        {
            census.add_sighting(VmIdentity::RunningDomain(uuid), &vm.name, host);
        }
        if !latest.failures.is_empty() && vm.kind.is_of_proxmox() {
            let why = format!(
                "its cluster's settings could not be read: {}",
                latest.failures[0]
            );
            vm.edit_all_demands(|it| {
                it.migration_remarks
                    .add_unknown(Finding::new(Topic::Evidence, &why, COLLECT_AGAIN))
            });
        }
        gaps.extend(is_migrating(collected).then(|| Gap {
            subject: vm.name.clone(),
            host: None,
            cause: format!("it was migrating from {host} when that was read"),
            remedy:
                "wait until the migration has ended, and run `hostcap collect` again".to_owned(),
            filled_by: None,
        }));
    }
    let sets_cpu = |text: &&String| text.lines().any(|line| line.trim() == "[libvirt]");
    if let Some(text) = inventory.nova_conf.as_ref().filter(sets_cpu) {
        let name = format!("nova.conf of {host}");
        let mut configs = nova::read(&name, text).unwrap_or_else(|problem| {
            let why = describe("the file", &problem);
            vec![unread(&name, Kind::NovaConfig, &LIBVIRT, &why)]
        });
        // The file stands for future instances. Those that run are among the domains.
        configs.iter_mut().for_each(|config| config.stopped = true);
        vms.extend(configs);
    }
    vms.iter_mut().for_each(|vm| vm.host = Some(host.clone()));
    // An inventory without a time is known to be collected only by where it lies.
    let is_collected = inventory.read_at.is_some() || place.contains(&format!("vms/{host}.json"));
    let collected = CollectedHost {
        read_at: inventory.read_at,
        is_of_proxmox: is_collected && vms.iter().any(|vm| vm.kind.is_of_proxmox()),
        has_proxmox_rules: VmInventory::PROXMOX_RULES
            .iter()
            .all(|it| inventory.proxmox_rules.contains_key(*it)),
        proxmox_cluster_vms: inventory.proxmox_cluster_vms.clone(),
        failures,
    };
    census.collected.insert(host.clone(), collected);
    vms
}

/// Whether two inventories of a host are no two reads of it, but each has the VMs of one platform,
/// as the demo's do.
pub(super) fn are_parts(a: &VmInventory, b: &VmInventory) -> bool {
    let is_part =
        |it: &VmInventory| it.read_at.is_none() && it.notes.is_empty() && !it.vms.is_empty();
    let is_in_b = |vm: &CollectedVm| b.vms.iter().any(|other| other.platform == vm.platform);
    is_part(a) && is_part(b) && !a.vms.iter().any(is_in_b)
}

/// Proxmox locks a VM while it migrates, and its file does not name the target.
fn is_migrating(collected: &CollectedVm) -> bool {
    let lines = collected.definition.iter().flat_map(|text| text.lines());
    let mut settings = lines.take_while(|line| !line.starts_with('['));
    collected.platform != VmPlatform::Libvirt
        && collected.state == VmState::Running
        && settings.any(|line| line.strip_prefix("lock:").map(str::trim) == Some("migrate"))
}

fn read(collected: &CollectedVm, inventory: &VmInventory, cluster: &Cluster) -> Vm {
    let of_proxmox = |kind| {
        (
            kind,
            &PROXMOX,
            read_proxmox(collected, &inventory.host, cluster),
        )
    };
    let (kind, platform, read) = match collected.platform {
        VmPlatform::Libvirt => (
            Kind::LibvirtDomain,
            &LIBVIRT,
            read_domain(collected, inventory.nova_conf.is_some()),
        ),
        VmPlatform::Proxmox => of_proxmox(Kind::ProxmoxVm),
        VmPlatform::Lxc => of_proxmox(Kind::ProxmoxContainer),
    };
    let is_read = read.is_ok();
    let mut vm = read.unwrap_or_else(|why| unread(&collected.id, kind, platform, &why));
    vm.id = Some(collected.id.clone());
    vm.stopped = !matches!(collected.state, VmState::Running | VmState::Unknown);
    let shows_cpu = collected.live_definition.is_some() || collected.running_cpu.is_some();
    if kind == Kind::LibvirtDomain {
        note_control(&mut vm, collected);
    }
    vm.shows_running_cpu = shows_cpu && is_read && !vm.stopped;
    if vm.stopped {
        (vm.live, vm.restart_pending) = (None, false);
    } else if !shows_cpu && kind != Kind::ProxmoxContainer {
        let gap = "the CPU that it runs with: only its definition was read";
        let demands = Arc::make_mut(vm.live.as_mut().unwrap_or(&mut vm.demands));
        demands.migration_remarks.add_not_checked(Finding::new(
            Topic::Evidence,
            gap,
            COLLECT_AGAIN,
        ));
    }
    vm
}

/// Adds what only libvirt's lists show of a domain.
fn note_control(vm: &mut Vm, collected: &CollectedVm) {
    // A manager keeps the definitions of its transient domains itself.
    if collected.definition.is_none() && vm.manager.is_none() {
        vm.unstoppable = Some(Unstoppable::TransientDomain);
    }
    match collected.has_snapshots {
        Some(false) => {}
        Some(true) => vm.edit_all_demands(|demands| {
            let remedy = "delete them with `virsh snapshot-delete`, or shut the domain down for the maintenance";
            demands.block_migration(Topic::Storage, "it has snapshots, and libvirt moves no such domain", remedy);
        }),
        None => vm.edit_all_demands(|demands| {
            let remedy = format!("{COLLECT_AGAIN}; or vouch for it with --assume storage");
            let why = "nothing shows that it has no snapshot, with which libvirt refuses a move";
            demands.unshown.push(Assumed::Storage, Finding::new(Topic::Storage, why, remedy));
        }),
    }
}

fn read_domain(collected: &CollectedVm, host_runs_nova: bool) -> Result<Vm, String> {
    let read = |text: &Option<String>| {
        let domains = text
            .as_deref()
            .map(|xml| libvirt::read(xml, host_runs_nova))
            .transpose();
        let domains = domains.map_err(|problem| describe("its XML", &problem))?;
        Ok::<_, String>(domains.and_then(|mut domains| domains.pop()))
    };
    match (
        read(&collected.definition)?,
        read(&collected.live_definition)?,
    ) {
        // A saved domain resumes as it was, whatever its definition says by now.
        (Some(mut vm), Some(running)) if collected.state != VmState::Hibernated => {
            let mut live = Arc::unwrap_or_clone(running.demands);
            // An address that only the running domain has comes from qemu.conf, and stays behind.
            let defined = &vm.demands.attachments.parts;
            (live.attachments.parts)
                .retain(|it| !matches!(it, Attachment::Listener(_)) || defined.contains(it));
            // A running host-model guest shows a named model.
            if vm.demands.guest.stack.nova.is_some() {
                live.guest.stack.nova = vm.demands.guest.stack.nova.clone();
            }
            vm.live_disks = running.disks;
            (vm.manager, vm.macs) = (running.manager.or(vm.manager), running.macs);
            vm.run_with(live, None);
            Ok(vm)
        }
        (_, Some(vm)) | (Some(vm), None) => Ok(vm),
        (None, None) => Err("its XML could not be read".to_owned()),
    }
}

fn read_proxmox(collected: &CollectedVm, host: &str, cluster: &Cluster) -> Result<Vm, String> {
    let text = collected
        .definition
        .as_deref()
        .ok_or("its file could not be read")?;
    let running = Running {
        cpu: collected.running_cpu.as_deref(),
        machine: collected.running_machine.as_deref(),
        mtus: Some(&collected.running_mtus),
    };
    let read = cluster.read_collected(host, &collected.id, text, running);
    read.map_err(|problem| describe("its file", &problem))
}

fn describe(what: &str, problem: &Problem) -> String {
    format!("line {} of {what}: {}", problem.line, problem.cause)
}

/// A VM of which nothing is known, so that no verdict on it or on its host's drain is a yes.
fn unread(name: &str, kind: Kind, platform: &'static Platform, why: &str) -> Vm {
    let mut demands = Demands::on(platform);
    demands.add_unknown(why, COLLECT_AGAIN);
    Vm::new(name, kind, demands)
}
