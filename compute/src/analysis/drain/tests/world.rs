//! A fleet in plain numbers, with rules of its own. It shares no logic with the planner, so it can
//! replay a plan and search for one.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Value, from_value, json};

use crate::analysis::tests::fleet::as_node;
use crate::analysis::{Drain, DrainOptions};
use crate::baseline::tests::kvm;
use crate::host::{Host, Hugepages};
use crate::k8s::{Pod, Quantity};
use crate::vm::{Platform, Resource, Topic, Vm};

pub(super) const GIB: u64 = 1 << 30;
/// Each generation of CPUs adds one of these.
const FEATURES: [&str; 2] = ["aes", "pclmuldq"];
pub(super) static GROWS_POOLS: Platform = Platform {
    name: "a platform that grows pools",
    allocates_hugepages: true,
    ..Platform::QEMU
};
const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Clone, Debug, Default)]
pub(super) struct World {
    pub(super) hosts: Vec<Machine>,
    pub(super) vms: Vec<Guest>,
    pub(super) at_once: usize,
    /// Drained hosts come back no newer than generation 1.
    pub(super) returns_poorer: bool,
    /// Every VM may be shut down, not only the pinned ones.
    pub(super) shuts_down_stuck: bool,
    /// A scheduler starts a stopped VM on any host that takes it.
    pub(super) is_scheduled: bool,
    /// A VM makes the hugepages that it lacks out of free memory.
    pub(super) grows_pools: bool,
    /// A host comes back without its other pod.
    pub(super) evicts_pods: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Machine {
    pub(super) generation: usize,
    /// Memory and hugepages in GiB, and pod slots.
    pub(super) size: [u64; 3],
    pub(super) zone: usize,
    pub(super) is_drained: bool,
    /// The memory of its one pod without a VM.
    pub(super) other_memory: u64,
    /// The app that this pod has an anti-affinity against.
    pub(super) shuns: Option<usize>,
    /// It is a member of etcd.
    pub(super) votes: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Guest {
    pub(super) host: usize,
    /// `None` takes the generation of its first host.
    pub(super) generation: Option<usize>,
    /// The generation that its definition has been changed to since it started.
    pub(super) next_generation: Option<usize>,
    pub(super) memory: u64,
    pub(super) hugepages: u64,
    pub(super) app: usize,
    pub(super) rule: Option<Rule>,
    /// It cannot move, and may be shut down.
    pub(super) is_pinned: bool,
    pub(super) is_stopped: bool,
}

/// A rule about the pods of an app, by zone or by host.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rule {
    pub(super) kind: RuleKind,
    pub(super) app: usize,
    pub(super) by_zone: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RuleKind {
    Avoid,
    Seek,
    Spread,
}

/// What hostcap is given of a world.
pub(super) struct Inputs {
    pub(super) hosts: Vec<Host>,
    pub(super) vms: Vec<Vm>,
    pub(super) pods: Vec<Pod>,
    pub(super) options: DrainOptions,
}

/// Where each VM is, and as bits the hosts that are back and those that are closed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct State {
    places: Vec<usize>,
    /// The generation that each VM runs with.
    cpus: Vec<usize>,
    back: u64,
    closed: u64,
}

pub(super) fn number(name: &str) -> usize {
    name[1..].parse().unwrap()
}

pub(super) fn pod(node: &str, app: Option<usize>, memory: u64, mut spec: Value) -> Pod {
    spec["nodeName"] = json!(node);
    spec["containers"] = json!([{"resources": {"requests": {"memory": format!("{memory}Gi")}}}]);
    let labels = app.map(|app| json!({"app": app.to_string()}));
    from_value(json!({"metadata": {"name": "p", "labels": labels}, "spec": spec})).unwrap()
}

impl Rule {
    fn as_spec(self) -> Value {
        let mut term = json!({
            "labelSelector": {"matchLabels": {"app": self.app.to_string()}},
            "topologyKey": if self.by_zone { "zone" } else { HOSTNAME },
        });
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
        term["maxSkew"] = json!(1);
        match self.kind {
            RuleKind::Avoid => json!({"affinity": {"podAntiAffinity": required}}),
            RuleKind::Seek => json!({"affinity": {"podAffinity": required}}),
            RuleKind::Spread => json!({"topologySpreadConstraints": [term]}),
        }
    }
}

impl Machine {
    fn as_record(&self, name: &str) -> Host {
        let features = FEATURES[..self.generation]
            .iter()
            .map(|name| format!("+{name} "));
        let mut host = kvm(name, "Nehalem", &features.collect::<String>());
        let [memory, hugepages, pods] = self.size;
        host.hugepages = vec![Hugepages {
            size_bytes: GIB,
            total: Some(hugepages),
            free: None,
        }];
        host.memory_bytes = Some((memory + hugepages) * GIB);
        let zone = self.zone.to_string();
        let labels = [("zone", &*zone), ("node-role.kubernetes.io/etcd", "true")];
        let mut node = as_node(&host, &labels[..=usize::from(self.votes)]);
        let amounts = [("memory", memory * GIB), ("pods", pods)];
        node.allocatable = amounts
            .map(|(name, units)| (name, Quantity::from_bytes(units)))
            .into_iter()
            .collect();
        host.node = Some(Arc::new(node));
        host
    }
}

impl Guest {
    fn as_vm(&self, name: String, world: &World) -> Vm {
        if let Some(next) = self.next_generation {
            let with = |generation| Self {
                generation,
                next_generation: None,
                ..self.clone()
            };
            return Vm {
                live: Some(with(self.generation).as_vm(name.clone(), world).demands),
                restart_pending: true,
                ..with(Some(next)).as_vm(name, world)
            };
        }
        let mut builder = Vm::builder(name)
            .memory_bytes(self.memory * GIB)
            .hugepages(GIB, self.hugepages * GIB);
        if let Some(generation) = self.generation {
            builder = FEATURES[..generation]
                .iter()
                .fold(builder.model("Nehalem"), |vm, name| vm.feature(name, true));
        }
        let mut vm = builder.running_on(format!("h{:02}", self.host)).build();
        vm.demands_mut().requests.add(Resource::Pods, 1);
        if world.is_scheduled {
            vm.demands_mut().guest.scheduler = crate::vm::Scheduler::Kubernetes;
        }
        if world.grows_pools {
            vm.demands_mut().guest.platform = &GROWS_POOLS;
        }
        if self.is_pinned {
            vm.demands_mut()
                .block_migration(Topic::Devices, "it has a GPU", "stop it");
        }
        vm.stopped = self.is_stopped;
        let spec = self.rule.map_or(json!({}), Rule::as_spec);
        vm.pod = Some(Arc::new(pod("", Some(self.app), 0, spec).profile));
        vm
    }
}

impl World {
    pub(super) fn inputs(&self) -> Inputs {
        let names: Vec<_> = (0..self.hosts.len())
            .map(|at| format!("h{at:02}"))
            .collect();
        let hosts = || self.hosts.iter().zip(&names);
        let vms: Vec<_> = self
            .vms
            .iter()
            .enumerate()
            .map(|(at, vm)| vm.as_vm(format!("v{at:03}"), self))
            .collect();
        let other_pod = |(host, name): (&Machine, &String)| {
            let rule = host.shuns.map(|app| Rule {
                kind: RuleKind::Avoid,
                app,
                by_zone: false,
            });
            let spec = rule.map_or(json!({}), Rule::as_spec);
            Pod {
                stays_on_node: !self.evicts_pods,
                ..pod(name, None, host.other_memory, spec)
            }
        };
        let pinned = vms
            .iter()
            .zip(&self.vms)
            .filter(|(_, guest)| guest.is_pinned);
        let options = DrainOptions {
            hosts: hosts()
                .filter(|(host, _)| host.is_drained)
                .map(|(_, name)| name.clone())
                .collect(),
            at_once: self.at_once.max(1).try_into().unwrap(),
            shut_down: pinned.map(|(vm, _)| vm.name.clone()).collect(),
            shut_down_stuck: self.shuts_down_stuck,
            loses: self
                .returns_poorer
                .then_some(FEATURES[1])
                .into_iter()
                .collect(),
            ..DrainOptions::default()
        };
        Inputs {
            hosts: hosts().map(|(host, name)| host.as_record(name)).collect(),
            pods: hosts().map(other_pod).collect(),
            vms,
            options,
        }
    }

    pub(super) fn start(&self) -> State {
        State {
            places: self.vms.iter().map(|vm| vm.host).collect(),
            cpus: Vec::from_iter(
                self.vms
                    .iter()
                    .map(|vm| vm.generation.unwrap_or(self.hosts[vm.host].generation)),
            ),
            back: 0,
            closed: 0,
        }
    }

    fn running(&self, state: &State) -> Vec<(&Guest, usize)> {
        self.vms
            .iter()
            .zip(state.places.iter().copied())
            .filter(|(vm, _)| !vm.is_stopped)
            .collect()
    }

    fn has_other_pod(&self, state: &State, host: usize) -> bool {
        !self.evicts_pods || state.back >> host & 1 == 0
    }

    fn has_room(&self, state: &State, host: usize, pods: &[(&Guest, usize)], new: &Guest) -> bool {
        // Where pools grow, the second amount is memory and hugepages together.
        let amounts = |[memory, hugepages, pods]: [u64; 3]| {
            [
                memory,
                hugepages + memory * u64::from(self.grows_pools),
                pods,
            ]
        };
        let needs = |vm: &Guest| amounts([vm.memory, vm.hugepages, 1]);
        let machine = &self.hosts[host];
        let other = amounts([machine.other_memory, 0, 1]);
        (0..3).all(|at| {
            let there = pods.iter().filter(|(_, place)| *place == host);
            let taken = there.map(|(vm, _)| needs(vm)[at]).sum::<u64>()
                + other[at] * u64::from(self.has_other_pod(state, host));
            needs(new)[at] == 0 || taken + needs(new)[at] <= amounts(machine.size)[at]
        })
    }

    /// Whether etcd keeps its majority without some hosts, or has only one member anyway.
    pub(super) fn keeps_quorum(&self, down: u64) -> bool {
        let voters = || (0..self.hosts.len()).filter(|host| self.hosts[*host].votes);
        let up = voters().filter(|host| down >> host & 1 == 0).count();
        voters().count() < 2 || 2 * up > voters().count()
    }

    fn generation(&self, host: usize, is_back: bool) -> usize {
        self.hosts[host]
            .generation
            .min(if is_back && self.returns_poorer { 1 } else { 2 })
    }

    /// Whether a VM may move to a host while it still sits on its own.
    pub(super) fn allows(&self, state: &State, vm: usize, to: usize) -> bool {
        let guest = &self.vms[vm];
        !guest.is_pinned
            && !guest.is_stopped
            && to != state.places[vm]
            && state.closed >> to & 1 == 0
            && state.cpus[vm] <= self.generation(to, state.back >> to & 1 == 1)
            && self.admits(state, guest, &self.running(state), to)
    }

    /// Whether a host has room for one more pod, and the rules between pods allow it there.
    fn admits(&self, state: &State, guest: &Guest, pods: &[(&Guest, usize)], to: usize) -> bool {
        let place = |rule: Rule, host: usize| {
            if rule.by_zone {
                self.hosts[host].zone
            } else {
                host
            }
        };
        let count = |rule: Rule, host| {
            pods.iter()
                .filter(|(it, at)| it.app == rule.app && place(rule, *at) == place(rule, host))
                .count()
        };
        let keeps_own_rule = guest.rule.is_none_or(|rule| match rule.kind {
            RuleKind::Avoid => count(rule, to) == 0,
            RuleKind::Seek => {
                let is_first = rule.app == guest.app && pods.iter().all(|it| it.0.app != rule.app);
                count(rule, to) > 0 || is_first
            }
            RuleKind::Spread => {
                let least = (0..self.hosts.len())
                    .map(|host| count(rule, host))
                    .min()
                    .unwrap();
                count(rule, to) + usize::from(rule.app == guest.app) <= least + 1
            }
        });
        let is_shunned = pods.iter().any(|(other, at)| {
            other.rule.is_some_and(|rule| {
                rule.kind == RuleKind::Avoid
                    && rule.app == guest.app
                    && place(rule, *at) == place(rule, to)
            })
        });
        self.has_room(state, to, pods, guest)
            && keeps_own_rule
            && !is_shunned
            && !(self.has_other_pod(state, to) && self.hosts[to].shuns == Some(guest.app))
    }

    /// The state after a VM that was shut down has started on a host, if it may.
    fn restarted(&self, state: &State, vm: usize, on: usize) -> Option<State> {
        let guest = &self.vms[vm];
        let offered = self.generation(on, state.back >> on & 1 == 1);
        let cpu = guest
            .next_generation
            .or(guest.generation)
            .unwrap_or(offered);
        let mut others = self.running(state);
        others.retain(|(other, _)| !std::ptr::eq(*other, guest));
        let is_placed =
            on == state.places[vm] || self.is_scheduled && self.admits(state, guest, &others, on);
        let mut next = state.clone();
        (next.places[vm], next.cpus[vm]) = (on, cpu);
        ((guest.is_pinned || self.shuts_down_stuck) && cpu <= offered && is_placed).then_some(next)
    }

    /// Panics unless every move holds at its moment, and the plan names every VM that it leaves.
    pub(super) fn replay(&self, drain: &Drain) {
        let mut state = self.start();
        for wave in &drain.waves {
            assert!((1..=self.at_once.max(1)).contains(&wave.hosts.len()));
            state.closed = wave.hosts.iter().map(|name| 1 << number(name)).sum();
            assert_eq!(state.closed & state.back, 0, "a host is drained twice");
            assert_eq!(wave.costs_quorum(), !self.keeps_quorum(state.closed));
            assert!(wave.hosts.len() == 1 || !wave.costs_quorum());
            for step in wave.moves.chunk_by(|a, b| a.step == b.step) {
                // The moves of one step run together, so each holds in any order and beside all sources.
                let (mut backwards, mut pods) = (state.clone(), self.running(&state));
                for (forward, backward) in step.iter().zip(step.iter().rev()) {
                    for (planned, state) in [(forward, &mut state), (backward, &mut backwards)] {
                        let (vm, to) = (number(planned.vm), number(planned.to));
                        assert_eq!(state.places[vm], number(planned.from), "{}", planned.vm);
                        assert_eq!(planned.aside, !wave.hosts.contains(&planned.from));
                        assert!(
                            self.allows(state, vm, to),
                            "{} may not go to {}",
                            planned.vm,
                            planned.to
                        );
                        state.places[vm] = to;
                    }
                    let (guest, to) = (&self.vms[number(forward.vm)], number(forward.to));
                    assert!(
                        self.has_room(&state, to, &pods, guest),
                        "{} is too early",
                        forward.vm
                    );
                    pods.push((guest, to));
                }
            }
            let left = (0..self.vms.len()).filter(|vm| {
                !self.vms[*vm].is_stopped && state.closed >> state.places[*vm] & 1 == 1
            });
            let blocked = drain
                .blocked
                .iter()
                .filter(|it| wave.hosts.contains(&it.host.unwrap()));
            let mut named: Vec<_> = blocked
                .map(|it| it.vm)
                .chain(wave.shut_down.iter().map(|it| it.vm))
                .map(number)
                .collect();
            named.sort_unstable();
            assert_eq!(left.collect::<Vec<_>>(), named);
            state.back |= state.closed;
            for off in &wave.shut_down {
                let restarted = self.restarted(&state, number(off.vm), number(off.restarts_on));
                state = restarted.unwrap_or_else(|| panic!("{} does not start again", off.vm));
            }
        }
        assert_eq!(state.back, self.drained());
        let keeps_quorum = !drain.waves.iter().any(|wave| wave.costs_quorum());
        assert_eq!(drain.ok, drain.blocked.is_empty() && keeps_quorum);
    }

    pub(super) fn drained(&self) -> u64 {
        self.hosts
            .iter()
            .zip(0..)
            .map(|(host, at)| u64::from(host.is_drained) << at)
            .sum()
    }

    /// Tries every wave of up to `at_once` hosts, every move and every restart, in every order.
    pub(super) fn has_plan(&self) -> bool {
        self.reaches(self.start(), self.drained(), true)
    }

    /// Whether all VMs that can move at all can leave these hosts together, with no others moving.
    pub(super) fn can_evict(&self, hosts: u64) -> bool {
        self.reaches(
            State {
                closed: hosts,
                ..self.start()
            },
            hosts,
            false,
        )
    }

    fn reaches(&self, start: State, goal: u64, is_plan: bool) -> bool {
        let (mut seen, mut open) = (HashSet::from([start.clone()]), vec![start]);
        while let Some(state) = open.pop() {
            if state.back == goal {
                return true;
            }
            let mut next = Vec::new();
            let is_closed = |host: usize| state.closed >> host & 1 == 1;
            if state.closed == 0 {
                let waves = (1..=goal).filter(|wave| {
                    wave & (!goal | state.back) == 0
                        && wave.count_ones() as usize <= self.at_once
                        && self.keeps_quorum(*wave)
                });
                next.extend(waves.map(|closed| State {
                    closed,
                    ..state.clone()
                }));
            } else {
                for (vm, to) in
                    (0..self.vms.len()).flat_map(|vm| (0..self.hosts.len()).map(move |to| (vm, to)))
                {
                    if (is_plan || is_closed(state.places[vm])) && self.allows(&state, vm, to) {
                        let mut moved = state.clone();
                        moved.places[vm] = to;
                        next.push(moved);
                    }
                }
                let mut ends = vec![State {
                    back: state.back | state.closed,
                    closed: 0,
                    ..state.clone()
                }];
                let is_left =
                    |vm: &usize| !self.vms[*vm].is_stopped && is_closed(state.places[*vm]);
                for vm in (0..self.vms.len()).filter(is_left) {
                    let hosts = || (0..self.hosts.len()).filter(|_| is_plan);
                    let starts = ends
                        .iter()
                        .flat_map(|end| hosts().filter_map(|on| self.restarted(end, vm, on)));
                    ends = starts.collect();
                }
                next.extend(ends);
            }
            open.extend(next.into_iter().filter(|state| seen.insert(state.clone())));
        }
        false
    }
}

impl Inputs {
    pub(super) fn fleet(&self) -> crate::Fleet<'_> {
        crate::Fleet::new(&self.hosts).with_pods(&self.pods)
    }

    pub(super) fn drain(&self) -> Drain<'_> {
        self.fleet().drain(&self.vms, &self.options).unwrap()
    }
}
