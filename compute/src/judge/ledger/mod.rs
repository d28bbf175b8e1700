//! What runs on each host, and whether one more VM may join it.
//!
//! The rest of the judge looks at one VM and an empty host. The ledger adds what depends on the
//! others: `room` counts free resources, and `inter_pod` applies kube-scheduler's rules between
//! pods. A VM is judged while it still sits on its source, as a migration's target is.

mod column;
mod inter_pod;
mod room;

use std::sync::Arc;

pub(crate) use inter_pod::{ClosedHosts, Dependency};
pub(super) use inter_pod::{InterPod, spread_scope};
use room::{Purpose, Room};

use super::ruling::Ruling;
use super::{ByVm, HostId, HostSet, Judge, Role, VmId};
use crate::k8s::{Interner, Launchers, Pod, Resource, Resources};
use crate::text::count;
use crate::vm::{Finding, Topic, Vm};

/// The VMs and pods on every host, numbered as the judge numbers them.
pub(crate) struct Ledger<'l> {
    pub(crate) room: Room<'l>,
    pub(crate) inter_pod: InterPod<'l>,
    positions: ByVm<Position>,
    /// The nodes that each spread constraint of each VM counts.
    spread_scopes: ByVm<Vec<Arc<HostSet>>>,
    /// The pods that run none of the VMs, by their places among the fleet's, each with its host.
    pub(crate) other_pods: Vec<(usize, HostId)>,
    /// What the ledger has no way to count.
    pub(crate) gaps: Vec<Finding>,
    /// Some pod may be gone in time, so no proof may rest on the rules between pods.
    pub(crate) has_passing_pods: bool,
}

/// How the VMs of a ledger reach another host.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Journey {
    /// As they run, with a copy of their local disks.
    Migration,
    /// As their next start makes them.
    Restart,
}

/// Where a VM is, and how it came there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Position {
    pub(crate) host: HostId,
    pub(crate) state: PodState,
}

/// A migration or a restart gives a VM a new pod, which may differ from the one that it has now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PodState {
    AsFound,
    Migrated,
    Restarted,
    /// It takes nothing, and no rule counts it.
    Absent,
}

impl PodState {
    pub(crate) fn on(self, host: HostId) -> Position {
        Position { host, state: self }
    }
}

/// What runs where.
pub(super) struct Occupancy<'l> {
    residents: ByVm<Resident<'l>>,
    /// The pods that run none of the VMs, by their places among the fleet's, each with its node.
    other_pods: Vec<(usize, HostId)>,
    /// The pods on Nodes that were not given.
    unplaced_pods: Vec<&'l Pod>,
}

/// A VM as the ledger finds it.
struct Resident<'l> {
    vm: &'l Vm,
    /// `None` for a VM that is only asked about.
    host: Option<HostId>,
    launcher: Option<&'l Pod>,
    /// What its present pods take together, where that is more than its launcher's requests.
    with_attachments: Option<Resources>,
}

impl Resident<'_> {
    /// What its present pods take, if they are known.
    fn held(&self) -> Option<&Resources> {
        self.with_attachments
            .as_ref()
            .or(self.launcher.map(|pod| &*pod.requests))
    }
}

impl<'l> Occupancy<'l> {
    pub(super) fn of(judge: &Judge<'l>) -> Self {
        let launchers = Launchers::among(judge.pods.iter().copied());
        let mut attachments = foldhash::HashMap::<_, Vec<&Pod>>::default();
        for pod in judge
            .pods
            .iter()
            .filter(|pod| pod.node.is_some() && !pod.is_terminating)
        {
            if let Some(launcher) = &pod.attached_to {
                attachments
                    .entry((pod.key().0, launcher.as_str()))
                    .or_default()
                    .push(pod);
            }
        }
        let mut of_vms = foldhash::HashSet::default();
        let resident = |&(vm, host): &(&'l Vm, Option<HostId>)| {
            let launcher =
                host.and_then(|host| launchers.of(&vm.name, &judge.hosts.host(host).name));
            let attached = launcher
                .and_then(|pod| attachments.get(&pod.key()))
                .map_or(&[][..], |it| it);
            of_vms.extend(
                launcher
                    .iter()
                    .chain(attached)
                    .map(|pod| std::ptr::from_ref(*pod)),
            );
            // No pod's requests show its volumes.
            let mut more = Resources::default();
            for (resource, amount) in vm.live_demands().requests.iter() {
                if matches!(resource, Resource::Volumes(_)) {
                    more.add(resource.clone(), amount);
                }
            }
            attached.iter().for_each(|pod| more.add_all(&pod.requests));
            let with_attachments = launcher
                .filter(|_| more != Resources::default())
                .map(|pod| {
                    more.add_all(&pod.requests);
                    more
                });
            Resident {
                vm,
                host,
                launcher,
                with_attachments,
            }
        };
        let residents = ByVm::from_iter(judge.vms.iter().map(resident));
        let (mut other_pods, mut unplaced_pods) = (Vec::new(), Vec::new());
        for (at, &pod) in judge.pods.iter().enumerate() {
            match pod.node.as_deref().map(|name| judge.hosts.find(name)) {
                Some(Some(node)) if !of_vms.contains(&std::ptr::from_ref(pod)) => {
                    other_pods.push((at, node))
                }
                Some(None) => unplaced_pods.push(pod),
                Some(Some(_)) | None => {}
            }
        }
        Self {
            residents,
            other_pods,
            unplaced_pods,
        }
    }
}

impl<'l> Ledger<'l> {
    pub(super) fn new(judge: &Judge<'l>, memory_percent: u32, journey: Journey) -> Self {
        let mut occupancy = Occupancy::of(judge);
        let (inter_pod, mut gaps) = (InterPod::new(judge, &occupancy), Vec::new());
        let unplaced = occupancy.unplaced_pods.iter();
        let unseen = unplaced.filter(|pod| inter_pod.would_count(pod)).count();
        if unseen > 0 {
            let pods = count(unseen, "pod");
            let what =
                format!("affinity and spread rules about {pods} on Nodes that were not given");
            gaps.push(Finding::new(
                Topic::PodAffinity,
                what,
                "give all of the cluster's Nodes",
            ));
        }
        // Room is counted only on the targets.
        let targets = judge.hosts.with_role(|role| role == Role::Target);
        occupancy
            .other_pods
            .retain(|(_, node)| targets.contains(*node));
        for resident in &mut occupancy.residents {
            resident.host = resident.host.filter(|host| targets.contains(*host));
        }
        let hosts = Vec::from_iter(targets.iter().map(|id| judge.hosts.host(id)));
        let mut room = Room::new(
            judge.pods,
            &hosts,
            &occupancy,
            memory_percent,
            journey,
            &mut gaps,
        );
        let other_pods = occupancy
            .other_pods
            .iter()
            .map(|&(pod, host)| (judge.pods[pod], host));
        room.limit_volumes(&judge.policies.storage, &hosts, other_pods);
        let position = |resident: &Resident| Position {
            host: resident.host.unwrap_or_default(),
            state: resident
                .host
                .map_or(PodState::Absent, |_| PodState::AsFound),
        };
        let mut interner = Interner::default();
        let scopes = |(vm, resident): (VmId, &Resident)| {
            let scope = |constraint| {
                let (demands, source) = match journey {
                    Journey::Migration => (resident.vm.live_demands(), resident.host),
                    Journey::Restart => (&*resident.vm.demands, None),
                };
                let mut scope = Arc::new(spread_scope(judge, demands, source, constraint));
                interner.share(&mut scope);
                scope
            };
            inter_pod.spread_constraints(vm).map(scope).collect()
        };
        Self {
            positions: occupancy.residents.iter().map(position).collect(),
            spread_scopes: occupancy.residents.iter_enumerated().map(scopes).collect(),
            room,
            inter_pod,
            other_pods: occupancy.other_pods,
            gaps,
            has_passing_pods: false,
        }
    }

    /// Records that one of the other pods may leave its host. Plans still count it there.
    pub(crate) fn doubt(&mut self, pod: &Pod, host: HostId) {
        self.room.doubt(pod, host);
        self.has_passing_pods = true;
    }

    /// Whether the ledger may refuse a move that the cluster would allow.
    pub(crate) fn is_doubtful(&self) -> bool {
        self.has_passing_pods || self.room.is_doubtful() || self.inter_pod.is_doubtful()
    }

    pub(crate) fn position(&self, vm: VmId) -> Position {
        self.positions[vm]
    }

    /// Puts a VM somewhere without judging that, and returns where it was.
    pub(crate) fn reposition(&mut self, vm: VmId, to: Position) -> Position {
        let from = std::mem::replace(&mut self.positions[vm], to);
        self.count(vm, from, -1);
        self.count(vm, to, 1);
        from
    }

    /// Counts so many more VMs like this one, or fewer, and leaves its own position as it is.
    pub(crate) fn count(&mut self, vm: VmId, position: Position, number: i32) {
        self.room.count(vm, position, number);
        self.inter_pod.count(vm, position, number);
    }

    /// Where a new pod of a VM may not go now.
    pub(crate) fn closed_hosts(&self, vm: VmId) -> ClosedHosts {
        let mut scopes = self.spread_scopes[vm].iter();
        let next_scope = |_: &_| {
            scopes
                .next()
                .map(|it| HostSet::clone(it))
                .unwrap_or_default()
        };
        self.inter_pod.closed_hosts_within(vm, next_scope)
    }

    /// Whether a VM with these [closed hosts](Self::closed_hosts) may move to a host now.
    pub(crate) fn admits(&self, vm: VmId, closed: &ClosedHosts, host: HostId) -> bool {
        self.room.fits(vm, host) && !closed.contains(host)
    }

    /// As [`admits`](Self::admits), for a caller that asks about one host only.
    pub(crate) fn admits_now(&self, vm: VmId, host: HostId) -> bool {
        self.admits(vm, &self.closed_hosts(vm), host)
    }

    /// All that [`admits`](Self::admits) holds against these hosts.
    pub(crate) fn objections(&self, vm: VmId, hosts: &HostSet) -> Ruling {
        let mut ruling = Ruling::default();
        self.inter_pod
            .rule_on(vm, &self.closed_hosts(vm), &mut ruling);
        ruling.entries.extend(self.lack_of_room(vm, hosts).entries);
        ruling.map_hosts(|closed| hosts & closed)
    }

    pub(super) fn lack_of_room(&self, vm: VmId, hosts: &HostSet) -> Ruling {
        let mut ruling = Ruling::default();
        for &(column, amount) in self.room.needs(vm) {
            let full = hosts.filter(|host| self.room.free(host, column) < amount);
            let mut add = |hosts: &HostSet, purpose| {
                ruling.add(hosts, |_, verdict| {
                    verdict.block(self.room.word(column, amount, purpose))
                });
            };
            if self.positions[vm].state == PodState::Absent {
                let small = full.filter(|host| self.room.size(host, column) < amount);
                add(&(full - &small), Purpose::Start);
                add(&small, Purpose::StartOnSmallHost);
            } else {
                add(&full, Purpose::Move);
            }
        }
        ruling
    }

    /// Whether `other`, by leaving its host, would answer one of the objections to `vm` there.
    pub(crate) fn is_in_the_way(&self, other: VmId, vm: VmId, closed: &ClosedHosts) -> bool {
        let Position { host, state } = self.positions[other];
        if closed.contains(host) {
            (closed.broken_on(host)).any(|rule| self.inter_pod.repels(other, state, vm, rule))
        } else {
            (self.room.lacking(vm, host)).any(|column| self.room.held(other, state, column) > 0)
        }
    }
}
