//! The VMs that `hostcap collect` found on a host, each with the CPU that it runs with.

use std::sync::Arc;

use super::libvirt::{self, LIBVIRT};
use super::nova;
use super::problem::Problem;
use super::proxmox::{Cluster, PROXMOX, Running};
use crate::fleet::{Census, CollectedHost, Gap, VmIdentity};
use crate::host::{CollectedVm, NoteKind, VmInventory, VmPlatform, VmState};
use crate::vm::{Demands, Finding, Kind, Platform, Topic, Unstoppable, Vm};

const COLLECT_AGAIN: &str = "run `hostcap collect` again, with --sudo if a read was denied";

/// The VMs of one host, which it also enters in the census. One that cannot be read is unknown, and
/// does not spoil the others.
pub(super) fn vms(
    place: &str,
    inventory: &VmInventory,
    census: &mut Census,
    gaps: &mut Vec<Gap>,
) -> Vec<Vm> {
    let host = &inventory.host;
    let failures = (inventory.notes.iter()).filter(|note| note.kind == NoteKind::Failed);
    let mut failures: Vec<_> = failures.map(|note| note.message.clone()).collect();
    let mut cluster = Cluster::default();
    if let Some(Err(problem)) =
        (inventory.proxmox_cpu_models.as_ref()).map(|it| cluster.add_models(it))
    {
        failures.push(describe("cpu-models.conf", &problem));
    }
    let mut vms = Vec::new();
    for collected in &inventory.vms {
        let mut vm = read(collected, &cluster);
        note_control(&mut vm, collected, inventory.nova_conf.is_some());
        if let Some(uuid) = uuid_of_running(collected) {
            census.add_sighting(VmIdentity::RunningDomain(uuid), &vm.name, host);
        }
        gaps.extend(is_migrating(collected).then(|| Gap {
            subject: vm.name.clone(),
            host: None,
            cause: format!("it was migrating from {host} when that was read"),
            remedy:
                "wait until the migration has ended, and run `hostcap collect` again".to_owned(),
            filled_by: None,
        }));
        vms.push(vm);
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
        is_of_proxmox: is_collected && vms.iter().any(|vm| vm.kind == Kind::ProxmoxVm),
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

fn uuid_of_running(collected: &CollectedVm) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Domain {
        uuid: String,
    }

    let xml = (collected.live_definition.as_ref()).or(collected.definition.as_ref());
    let runs = collected.platform == VmPlatform::Libvirt && collected.state == VmState::Running;
    let Domain { uuid } = quick_xml::de::from_str(xml.filter(|_| runs)?).ok()?;
    Some(uuid.to_ascii_lowercase())
}

/// Proxmox locks a VM while it migrates, and its file does not name the target.
fn is_migrating(collected: &CollectedVm) -> bool {
    let lines = collected.definition.iter().flat_map(|text| text.lines());
    let mut settings = lines.take_while(|line| !line.starts_with('['));
    collected.platform == VmPlatform::Proxmox
        && collected.state == VmState::Running
        && settings.any(|line| line.strip_prefix("lock:").map(str::trim) == Some("migrate"))
}

fn read(collected: &CollectedVm, cluster: &Cluster) -> Vm {
    let (kind, platform, read) = match collected.platform {
        VmPlatform::Libvirt => (Kind::LibvirtDomain, &LIBVIRT, read_domain(collected)),
        VmPlatform::Proxmox => (Kind::ProxmoxVm, &PROXMOX, read_proxmox(collected, cluster)),
    };
    let mut vm = read.unwrap_or_else(|why| unread(&collected.id, kind, platform, &why));
    vm.id = Some(collected.id.clone());
    vm.stopped = !matches!(collected.state, VmState::Running | VmState::Unknown);
    let shows_cpu = collected.live_definition.is_some() || collected.running_cpu.is_some();
    if vm.stopped {
        (vm.live, vm.restart_pending) = (None, false);
    } else if !shows_cpu {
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

/// Finds what only a whole inventory shows of who controls a domain.
fn note_control(vm: &mut Vm, collected: &CollectedVm, host_runs_nova: bool) {
    if collected.platform != VmPlatform::Libvirt {
        return;
    }
    let texts = [&collected.live_definition, &collected.definition];
    let owner = |xml: &String| libvirt::owner::of(xml, host_runs_nova);
    vm.manager = (vm.manager.take()).or_else(|| texts.into_iter().flatten().find_map(owner));
    // A manager keeps the definitions of its transient domains itself.
    if collected.definition.is_none() && vm.manager.is_none() {
        vm.unstoppable = Some(Unstoppable::TransientDomain);
    }
}

fn read_domain(collected: &CollectedVm) -> Result<Vm, String> {
    let read = |text: &Option<String>| {
        let domains = text.as_deref().map(libvirt::read).transpose();
        let domains = domains.map_err(|problem| describe("its XML", &problem))?;
        Ok::<_, String>(domains.and_then(|mut domains| domains.pop()))
    };
    match (
        read(&collected.definition)?,
        read(&collected.live_definition)?,
    ) {
        // A saved domain resumes as it was, whatever its definition says by now.
        (Some(mut vm), Some(live)) if collected.state != VmState::Hibernated => {
            vm.run_with(Arc::unwrap_or_clone(live.demands));
            Ok(vm)
        }
        (_, Some(vm)) | (Some(vm), None) => Ok(vm),
        (None, None) => Err("its XML could not be read".to_owned()),
    }
}

fn read_proxmox(collected: &CollectedVm, cluster: &Cluster) -> Result<Vm, String> {
    let text = collected
        .definition
        .as_deref()
        .ok_or("its file could not be read")?;
    let running = Running {
        cpu: collected.running_cpu.as_deref(),
        machine: collected.running_machine.as_deref(),
    };
    let read = cluster.read_collected(&collected.id, text, running);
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
