//! VMs that may be on a drained host, and for which the planner cannot answer.

use std::collections::{BTreeMap, BTreeSet};

use super::holds;
use super::{DrainScope, Simulation};
use crate::analysis::Cause;
use crate::fleet::{Assumed, CollectedHost, Flaw, Fleet, Gap};
use crate::judge::HostId;
use crate::k8s::Pod;
use crate::vm::{Finding, Kind, Remedy, Topic};

/// A VM that keeps a drain from being a plain yes.
pub(crate) struct Unseen<'a> {
    pub(crate) vm: &'a str,
    /// `None` if it may be on any host.
    pub(crate) host: Option<HostId>,
    pub(crate) finding: Finding,
    /// It is one of the given VMs, of which nothing names a host or says that it runs.
    pub(crate) is_unplaced_vm: bool,
}

pub(crate) fn find<'a>(
    fleet: &Fleet<'a>,
    scope: &DrainScope<'a>,
    simulation: &Simulation,
) -> Vec<Unseen<'a>> {
    let mut found = without_host(fleet, scope);
    found.extend(of_stray_pods(scope, &simulation.other_pods(fleet)));
    found.extend(holds::find(fleet, scope, simulation));
    found.extend(namesakes(scope));
    found.extend(of_gaps(fleet, scope));
    found.extend(on_dead_nodes(scope));
    found.extend(of_flaws(fleet, scope));
    found.extend(of_uncollected(fleet, scope));
    found
}

/// The VMs that a failed host may have, and that are not among the scope's.
pub(crate) fn on_any_host<'a>(
    fleet: &Fleet<'a>,
    scope: &DrainScope<'a>,
    other_pods: &[(&'a Pod, HostId)],
) -> Vec<Unseen<'a>> {
    let mut found = without_host(fleet, scope);
    // A second pod only takes room.
    found.extend(
        of_stray_pods(scope, other_pods)
            .into_iter()
            .filter(|it| it.finding.remedy != Remedy::AWAIT_MIGRATION),
    );
    found.extend(of_gaps(fleet, scope));
    found.extend(of_flaws(fleet, scope));
    found.extend(of_uncollected(fleet, scope));
    found
}

/// The VMs that the inputs may lack or have wrong, whichever host is drained, or none.
pub(crate) fn in_inputs<'a>(fleet: &Fleet<'a>, matters: fn(&Flaw<'a>) -> bool) -> Vec<Unseen<'a>> {
    let flaws = fleet
        .flaws()
        .iter()
        .filter(|it| matters(it) && fleet.collected().is_some());
    let of_flaws = flaws.map(|flaw| Unseen::of_flaw(flaw, None));
    // No assumption fills a gap that may hide VMs.
    let gaps = fleet.gaps().filter(|gap| gap.filled_by.is_none());
    of_flaws
        .chain(gaps.map(|gap| Unseen::of_gap(gap, None)))
        .collect()
}

/// Gathers VMs by the cause for which they could not be judged.
pub(crate) fn causes<'a>(unseen: impl IntoIterator<Item = Unseen<'a>>) -> Vec<Cause<'a>> {
    Cause::gather(unseen.into_iter().map(|it| (it.vm, it.finding)))
}

/// What is wrong with the reads of the hosts.
fn of_flaws<'a>(fleet: &Fleet<'a>, scope: &DrainScope<'a>) -> Vec<Unseen<'a>> {
    if scope.drained.is_empty() {
        return in_inputs(fleet, |_| true);
    }
    let found = fleet.flaws().iter().filter_map(|flaw| {
        let host = match flaw.only_drain_of() {
            Some(name) => Some(scope.drained.iter().find(|it| scope.name(*it) == name)?),
            None => None,
        };
        Some(Unseen::of_flaw(flaw, host))
    });
    found.collect()
}

/// What a collected folder does not hold: the VMs of some drained hosts, and Proxmox's own rules.
fn of_uncollected<'a>(fleet: &Fleet<'a>, scope: &DrainScope<'a>) -> Vec<Unseen<'a>> {
    let Some(census) = fleet.collected() else {
        return Vec::new();
    };
    let lacking = scope.drained.iter().filter(|at| {
        scope.hosts[*at].node.is_none() && !census.collected.contains_key(scope.name(*at))
    });
    let lacking = lacking.map(|at| {
        let name = scope.name(at);
        let why = format!("the VMs of other hosts were collected, but not those of {name}");
        Unseen::on(at, name, why, "run `hostcap collect` on that host too")
    });
    let needs_rules = drained_proxmox_nodes(fleet, scope).any(|it| !it.has_proxmox_rules)
        && !fleet.assumes(Assumed::Cluster);
    let rules = needs_rules.then(|| Unseen {
        vm: "the Proxmox cluster",
        host: None,
        finding: proxmox_rules(
            "the folder does not show the cluster's containers, HA rules and replication jobs"
                .to_owned(),
        ),
        is_unplaced_vm: false,
    });
    lacking.chain(rules).collect()
}

/// Among files that were given by hand, Proxmox's containers only go unchecked.
pub(crate) fn not_checked(fleet: &Fleet, scope: &DrainScope) -> Option<Finding> {
    let drains_proxmox = scope.vms.iter().any(|(vm, host)| {
        vm.kind.is_of_proxmox() && host.is_some_and(|host| scope.drained.contains(host))
    });
    let is_by_hand = drained_proxmox_nodes(fleet, scope).next().is_none();
    (drains_proxmox
        && is_by_hand
        && !fleet.has_container_files()
        && !fleet.assumes(Assumed::Cluster))
    .then(|| proxmox_rules("Proxmox's containers: none was given".to_owned()))
}

fn drained_proxmox_nodes<'a>(
    fleet: &Fleet<'a>,
    scope: &DrainScope,
) -> impl Iterator<Item = &'a CollectedHost> {
    scope.drained.iter().filter_map(|at| {
        let collected = fleet.collected()?.collected.get(scope.name(at))?;
        (scope.hosts[at].proxmox.is_some() || collected.is_of_proxmox).then_some(collected)
    })
}

fn proxmox_rules(message: String) -> Finding {
    let remedy = "run `hostcap collect` on the nodes; or look at `pct list`, `ha-manager config` and \
                  `pvesr status`, and add --assume cluster if none is in the way";
    Finding::new(Topic::Evidence, message, remedy)
}

impl<'a> Unseen<'a> {
    fn of_gap(gap: &'a Gap, host: Option<HostId>) -> Self {
        Self {
            vm: &gap.subject,
            host,
            finding: Finding::new(Topic::Evidence, &gap.cause, gap.remedy.clone()),
            is_unplaced_vm: false,
        }
    }

    fn of_flaw(flaw: &Flaw<'a>, host: Option<HostId>) -> Self {
        Self {
            vm: flaw.subject(),
            host,
            finding: Finding::new(Topic::Evidence, flaw.to_string(), flaw.remedy()),
            is_unplaced_vm: false,
        }
    }

    fn on(host: HostId, vm: &'a str, why: impl Into<String>, remedy: impl Into<Remedy>) -> Self {
        Self {
            vm,
            host: Some(host),
            finding: Finding::new(Topic::Evidence, why, remedy),
            is_unplaced_vm: false,
        }
    }
}

/// What the readers could not see of the cluster, or of a drained host.
fn of_gaps<'a>(fleet: &Fleet<'a>, scope: &DrainScope<'a>) -> Vec<Unseen<'a>> {
    let drained: BTreeMap<_, _> = (scope.drained.iter())
        .map(|host| (scope.name(host), host))
        .collect();
    let found = fleet.gaps().filter_map(|gap| {
        let host = match gap.host.as_deref() {
            Some(name) => Some(*drained.get(name)?),
            None if drained.is_empty() => return None,
            None => None,
        };
        Some(Unseen::of_gap(gap, host))
    });
    found.collect()
}

/// A Node that does not answer neither shows its pods nor ends them.
fn on_dead_nodes<'a>(scope: &DrainScope<'a>) -> impl Iterator<Item = Unseen<'a>> {
    let is_dead = |host: &HostId| {
        scope.hosts[*host]
            .node
            .as_ref()
            .is_some_and(|node| !node.ready)
    };
    scope.drained.iter().filter(is_dead).map(|host| {
        let why =
            "the node is not ready, so nothing shows what runs there, and no pod can leave it";
        Unseen::on(
            host,
            scope.name(host),
            why,
            "bring the node back, or power it off and delete its Node",
        )
    })
}

/// libvirt refuses a domain where another has its name.
fn namesakes<'a>(scope: &DrainScope<'a>) -> Vec<Unseen<'a>> {
    let mut hosts_by_name = BTreeMap::<_, BTreeSet<_>>::new();
    for (vm, host) in scope
        .vms
        .iter()
        .filter(|(vm, _)| vm.kind == Kind::LibvirtDomain)
    {
        hosts_by_name.entry(&*vm.name).or_default().extend(*host);
    }
    let shared = hosts_by_name
        .into_iter()
        .filter(|(_, hosts)| hosts.len() > 1);
    let found = shared.flat_map(|(name, hosts)| {
        let drained = hosts
            .into_iter()
            .filter(|host| scope.drained.contains(*host));
        let why = "a domain of the same name runs on another host, where libvirt would refuse it";
        drained.map(move |host| Unseen::on(host, name, why, "rename one of the two domains"))
    });
    found.collect()
}

fn without_host<'a>(fleet: &Fleet, scope: &DrainScope<'a>) -> Vec<Unseen<'a>> {
    // A capture may be named otherwise than its host, but a Node may not.
    let has_true_names = scope.hosts.iter().all(|host| host.node.is_some());
    let has_instances = scope
        .vms
        .iter()
        .any(|(vm, _)| vm.kind == Kind::VirtualMachineInstance && vm.host.is_some());
    let mut found = Vec::new();
    for &(vm, _) in scope
        .vms
        .iter()
        .filter(|(vm, host)| host.is_none() && !vm.stopped)
    {
        let runs_in_pod = vm.demands.guest.runs_in_pod();
        let (why, remedy) = match (vm.host.as_deref(), vm.kind) {
            (Some(host), _) if has_true_names || fleet.unselected().any(|it| it.name == host) => {
                continue;
            }
            (Some(host), _) => (
                format!("it runs on {host}, which is not among the hosts given"),
                "give that host too, under that name",
            ),
            (None, Kind::ProxmoxMachineTemplate) => continue,
            (None, _) if runs_in_pod && has_instances && !vm.is_reported_running => {
                continue;
            }
            (None, _) if runs_in_pod => (
                "nothing says whether it runs, or where".to_owned(),
                "add the output of `kubectl get vmi,pods -A -o json`, or use --cluster",
            ),
            (None, _) => (
                "nothing says whether it runs, or where".to_owned(),
                "gather the hosts and their VMs with `hostcap collect`, or name the host with --on",
            ),
        };
        found.push(Unseen {
            vm: &vm.name,
            host: None,
            finding: Finding::new(Topic::Evidence, why, remedy),
            is_unplaced_vm: vm.host.is_none() && !vm.has_running_status,
        });
    }
    found
}

/// The launcher pods on drained hosts that run none of the VMs there.
fn of_stray_pods<'a>(scope: &DrainScope<'a>, other_pods: &[(&'a Pod, HostId)]) -> Vec<Unseen<'a>> {
    let mut found = Vec::new();
    let running: BTreeSet<_> = scope
        .vms
        .iter()
        .filter(|(_, host)| host.is_some())
        .map(|(vm, _)| &*vm.name)
        .collect();
    for (pod, host) in other_pods {
        let Some(launcher) = pod
            .launcher
            .as_ref()
            .filter(|_| !pod.is_terminating && scope.drained.contains(*host))
        else {
            continue;
        };
        let (why, remedy) = if running.contains(&*launcher.instance) {
            (
                "it has a second pod, so it is migrating now",
                Remedy::AWAIT_MIGRATION,
            )
        } else {
            (
                "its pod is on the host, but its instance was not given",
                "add the output of `kubectl get vmi -A -o json`".into(),
            )
        };
        found.push(Unseen::on(*host, &launcher.instance, why, remedy));
    }
    found
}
