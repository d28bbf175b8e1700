//! What runs on each host, and whether one more VM may join it.
//!
//! The rest of the judge looks at one VM and an empty host. The ledger adds what depends on the
//! others: `room` counts free resources, and `inter_pod` applies kube-scheduler's rules between
//! pods. A VM is judged while it still sits on its source, as a migration's target is.

mod inter_pod;
mod room;

use foldhash::HashMap;
use inter_pod::InterPod;
pub(crate) use inter_pod::{Fence, Fences, Tie};
use room::Room;

use crate::fleet::Fleet;
use crate::host::Host;
use crate::k8s::{Launchers, Pod};
use crate::text::count;
use crate::vm::{Finding, Topic, Verdict, Vm};

/// The VMs and pods on every host. Hosts and VMs are numbered in the order given to [`Self::new`].
pub(crate) struct Ledger<'l> {
    pub(crate) room: Room<'l>,
    pub(crate) inter_pod: InterPod<'l>,
    seats: Vec<Seat>,
    /// The pods that run none of the VMs, by their places among the fleet's, each with its host.
    pub(crate) other_pods: Vec<(usize, usize)>,
    /// What the ledger has no way to count.
    pub(crate) gaps: Vec<Finding>,
    /// Some pod may be gone in time, so no proof may rest on the rules between pods.
    pub(crate) has_passing_pods: bool,
}

/// Where a VM is, and how it came there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Seat {
    pub(crate) host: usize,
    pub(crate) form: Form,
}

/// A migration or a restart gives a VM a new pod, which may differ from the one that it has now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    AsFound,
    Migrated,
    Restarted,
    /// It takes nothing, and no rule counts it.
    Absent,
}

/// A VM as the ledger finds it.
struct Resident<'l> {
    vm: &'l Vm,
    /// `None` for a VM that is only asked about.
    host: Option<usize>,
    launcher: Option<&'l Pod>,
}

/// Why the ledger refuses a VM a host, in numbers that [`Ledger::word`] puts into words.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Objections {
    lacking: Vec<usize>,
    broken_rules: Vec<usize>,
}

impl<'l> Ledger<'l> {
    /// `hosts` are all of the fleet's, in any order. Each VM comes with the number of its host.
    /// `memory_percent` above 100 overcommits the hosts that are no Nodes.
    pub(crate) fn new<'a: 'l>(
        fleet: &'l Fleet<'a>,
        hosts: &[&'a Host],
        vms: &[(&'l Vm, Option<usize>)],
        memory_percent: u32,
    ) -> Self {
        // A pod on a Node without VMs still counts for a rule about its zone.
        let nodes: Vec<&Host> = hosts.iter().chain(fleet.left_out()).copied().collect();
        let numbers: HashMap<_, _> = nodes.iter().map(|node| &*node.name).zip(0..).collect();
        let mut residents: Vec<_> = vms
            .iter()
            .map(|&(vm, host)| Resident {
                vm,
                host,
                launcher: None,
            })
            .collect();
        let seated = vms.iter().enumerate();
        let mut without_pod: HashMap<_, _> = seated
            .filter_map(|(at, (vm, host))| Some(((&*vm.name, (*host)?), at)))
            .collect();
        let launchers = Launchers::among(fleet.pods().iter().copied());
        let (mut other_pods, mut unplaced_pods) = (Vec::new(), Vec::new());
        for (at, &pod) in fleet.pods().iter().enumerate() {
            let Some(name) = pod.node.as_deref() else {
                continue;
            };
            let Some(&node) = numbers.get(name) else {
                unplaced_pods.push(pod);
                continue;
            };
            let launcher = (pod.launcher.as_ref()).filter(|it| {
                launchers
                    .of(&it.instance, name)
                    .is_some_and(|own| std::ptr::eq(own, pod))
            });
            match launcher.and_then(|it| without_pod.remove(&(&*it.instance, node))) {
                Some(vm) => residents[vm].launcher = Some(pod),
                None => other_pods.push((at, node)),
            }
        }
        let mut gaps = Vec::new();
        let mut others: Vec<_> = other_pods
            .iter()
            .map(|&(at, node)| (fleet.pods()[at], node))
            .collect();
        let inter_pod = InterPod::new(fleet, &nodes, &residents, &others);
        let unseen = unplaced_pods
            .iter()
            .filter(|pod| inter_pod.would_count(pod))
            .count();
        if unseen > 0 {
            gaps.push(Finding::new(
                Topic::PodAffinity,
                format!(
                    "affinity and spread rules about {} on Nodes that were not given",
                    count(unseen, "pod")
                ),
                "give all of the cluster's Nodes",
            ));
        }
        other_pods.retain(|(_, node)| *node < hosts.len());
        others.retain(|(_, node)| *node < hosts.len());
        let room = Room::new(fleet, hosts, &residents, &others, memory_percent, &mut gaps);
        let seat = |resident: &Resident| match resident.host {
            Some(host) => Seat {
                host,
                form: Form::AsFound,
            },
            None => Seat {
                host: 0,
                form: Form::Absent,
            },
        };
        Self {
            seats: residents.iter().map(seat).collect(),
            room,
            inter_pod,
            other_pods,
            gaps,
            has_passing_pods: false,
        }
    }

    /// Records that one of the other pods may leave its host. Plans still count it there.
    pub(crate) fn doubt(&mut self, pod: &Pod, host: usize) {
        self.room.doubt(pod, host);
        self.has_passing_pods = true;
    }

    /// Whether the ledger may refuse a move that the cluster would allow.
    pub(crate) fn is_doubtful(&self) -> bool {
        self.has_passing_pods || self.room.is_doubtful() || self.inter_pod.is_doubtful()
    }

    pub(crate) fn seat(&self, vm: usize) -> Seat {
        self.seats[vm]
    }

    /// Puts a VM somewhere without judging that, and returns where it was.
    pub(crate) fn reseat(&mut self, vm: usize, to: Seat) -> Seat {
        let from = std::mem::replace(&mut self.seats[vm], to);
        for (seat, sign) in [(from, -1), (to, 1)] {
            self.room.count(vm, seat, sign);
            self.inter_pod.count(vm, seat, sign);
        }
        from
    }

    /// Whether a VM with these [fences](InterPod::fences) may move to a host now.
    pub(crate) fn admits(&self, vm: usize, fences: &Fences, host: usize) -> bool {
        self.room.fits(vm, host) && self.inter_pod.broken(fences, host).next().is_none()
    }

    /// All that [`admits`](Self::admits) holds against a host.
    pub(crate) fn objections(&self, vm: usize, fences: &Fences, host: usize) -> Objections {
        Objections {
            lacking: self.room.lacking(vm, host).collect(),
            broken_rules: self.inter_pod.broken(fences, host).collect(),
        }
    }

    pub(crate) fn word(&self, vm: usize, objections: &Objections) -> Verdict {
        let mut verdict = Verdict::default();
        for &rule in &objections.broken_rules {
            self.inter_pod.word(vm, rule, &mut verdict);
        }
        for &column in &objections.lacking {
            verdict.block(self.room.word(vm, column));
        }
        verdict
    }

    /// Whether `other`, by leaving its host, would answer one of the objections to `vm` there.
    pub(crate) fn is_in_the_way(&self, other: usize, vm: usize, objections: &Objections) -> bool {
        let form = self.seats[other].form;
        let holds = |&column: &usize| self.room.held(other, form, column) > 0;
        let repels = |&rule: &usize| self.inter_pod.repels(other, form, vm, rule);
        objections.broken_rules.iter().any(repels)
            || objections.broken_rules.is_empty() && objections.lacking.iter().any(holds)
    }
}
