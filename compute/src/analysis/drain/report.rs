//! Plays a schedule once more, and notes what a person has to know at each point of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::waves::Schedule;
use super::{
    Blocked, Drain, DrainOptions, DrainSummary, Estimate, PlannedMove, Rebalance, Refusers,
    Shutdown, Wave,
};
use crate::analysis::Cause;
use crate::analysis::simulation::{
    DrainScope, HostPhase, MovePolicy, Simulation, VmMove, WavePlan, holds, quorum_answer, unseen,
};
use crate::fleet::{Fleet, Quorums};
use crate::host::Host;
use crate::judge::{CounterId, Dependency, HostId, HostSet, VmId, bytes_to_copy, disks_to_copy};
use crate::k8s::Interner;
use crate::k8s::node::keys;
use crate::text::{count, some_of};
use crate::vm::{Answer, Finding, Topic, Verdict};

const EXAMPLES: usize = 4;
/// A qemu-server that is sure to have `--with-conntrack-state`.
const CONNTRACK_SINCE: [u16; 3] = [9, 1, 0];

struct Reporter<'r, 's, 'a> {
    fleet: &'r Fleet<'a>,
    scope: &'r DrainScope<'a>,
    quorums: &'r Quorums<'a>,
    simulation: Simulation<'s>,
    ordered_counters: BTreeSet<CounterId>,
    /// The verdict of each move, with its VM.
    verdicts: Vec<(VmId, Arc<Verdict>)>,
    shared: Interner,
    /// The hosts that have a guest under HA, as their clusters call them.
    with_ha: BTreeSet<&'a str>,
    /// Each with the VM's number.
    blocked: Vec<(VmId, Blocked<'a>)>,
    /// The VMs whose moves are not up to the plan.
    doubted: Vec<Blocked<'a>>,
    /// A migration of a VM in a pod can be given its target.
    names_targets: bool,
}

/// Something that a move changes, and a later move may rely on.
#[derive(PartialEq, Eq, Hash)]
enum Effect {
    Vm(VmId),
    RoomOn(HostId),
    Rule(Dependency),
    /// Every move has this one.
    AnyMove,
    /// The move of a VM for which the scheduler would delete another, were its room taken.
    PreemptingMove,
}

pub(super) fn report<'a>(
    fleet: &Fleet<'a>,
    scope: &DrainScope<'a>,
    mut simulation: Simulation,
    schedule: &Schedule,
    quorums: &Quorums<'a>,
    options: &DrainOptions,
) -> Drain<'a> {
    let names_targets = !options.any_target && fleet.policies().release.names_targets();
    simulation.reset();
    let ordered_counters = simulation.ledger.inter_pod.ordered_counters();
    let mut reporter = Reporter {
        fleet,
        scope,
        quorums,
        simulation,
        ordered_counters,
        verdicts: Vec::new(),
        shared: Interner::default(),
        with_ha: (scope
            .vms
            .iter()
            .filter(|(vm, _)| vm.demands.supervision.is_some()))
        .filter_map(|(_, host)| Some(scope.hosts[(*host)?].name_in_cluster()))
        .collect(),
        blocked: Vec::new(),
        doubted: Vec::new(),
        names_targets,
    };
    let plans = schedule.plans.iter().zip(1..);
    let mut waves: Vec<_> = plans
        .map(|(plan, number)| reporter.play(plan, number))
        .collect();
    let mut rebalance =
        (options.rebalance).then(|| reporter.rebalance(options.memory_percent, waves.len()));
    let estimate = Estimate::of(fleet, options.pace, &mut waves, rebalance.as_mut());
    let blocked = reporter.all_blocked(schedule);
    let mut not_checked = reporter.not_checked(&waves);
    let mut moves = waves.iter().flat_map(|wave| &wave.moves);
    let is_scheduled = !names_targets && moves.any(|it| it.definition.demands.guest.runs_in_pod());
    let unnamed_targets = is_scheduled.then(|| match fleet.policies().release {
        release if release.names_targets() => "the migrations name no target".to_owned(),
        release => format!("a migration of {release} cannot name its target"),
    });
    not_checked.extend(unnamed_targets.iter().map(|why| {
        let what = format!("which nodes the scheduler chooses, as {why}");
        Finding::new(Topic::Scheduler, what, "plan again after each step")
    }));
    let has_gaps =
        fleet.is_strict() && (is_scheduled || !reporter.simulation.ledger.gaps.is_empty());
    let answers = blocked.iter().map(|blocked| blocked.answer);
    let answer = answers
        .chain([quorum_answer(waves.iter().flat_map(|wave| &wave.quorums))])
        .chain(has_gaps.then_some(Answer::Unknown))
        .max()
        .unwrap_or(Answer::Yes);
    let mut verdicts = reporter.verdicts;
    verdicts.sort_by_key(|(vm, _)| *vm);
    let warnings = verdicts.iter().flat_map(|(vm, verdict)| {
        verdict
            .warnings
            .iter()
            .map(|it| (&*scope.vms[*vm].0.name, it))
    });
    Drain {
        ok: answer == Answer::Yes,
        answer,
        assumed: fleet.assumed(),
        summary: DrainSummary {
            hosts: scope.drained.len(),
            waves: waves.len(),
            moves: verdicts.len(),
            moved: verdicts.chunk_by(|a, b| a.0 == b.0).count(),
            restarts: waves
                .iter()
                .flat_map(|wave| &wave.moves)
                .filter(|it| it.restart)
                .count(),
            shut_down: waves.iter().map(|wave| wave.shut_down.len()).sum(),
            blocked: blocked.iter().filter(|it| !it.unjudged).count(),
        },
        warnings: Cause::gather(warnings),
        estimate,
        waves,
        rebalance,
        blocked,
        not_checked,
        unnamed_targets,
        has_strict_gaps: has_gaps,
    }
}

impl<'a> Reporter<'_, '_, 'a> {
    fn play(&mut self, plan: &WavePlan, number: usize) -> Wave<'a> {
        plan.hosts
            .iter()
            .for_each(|host| self.simulation.set_phase(*host, HostPhase::Closed));
        let moves = self.migrate_all(&plan.moves, number);
        plan.hosts
            .iter()
            .for_each(|host| self.doubt_choices_of_ha(*host, number));
        let mut left: Vec<_> = plan
            .hosts
            .iter()
            .flat_map(|host| &self.simulation.on_host[*host])
            .copied()
            .collect();
        left.sort_unstable();
        let mut explained = HashMap::default();
        let mut stayers = BTreeMap::from_iter(left.into_iter().map(|at| {
            let (cause, refused) = explained
                .entry(self.simulation.refusal_key(at))
                .or_insert_with(|| self.explain(at))
                .clone();
            let blocked = Blocked {
                vm: &self.scope.vms[at].0.name,
                host: Some(self.scope.name(self.simulation.host_of(at))),
                wave: Some(number),
                answer: if self.simulation.is_proven_stuck(at) {
                    Answer::No
                } else {
                    Answer::Unknown
                },
                cause,
                unjudged: false,
                refused,
            };
            (at, (self.simulation.host_of(at), blocked))
        }));
        let mut shut_down = Vec::new();
        for (at, restart) in self.simulation.end_wave(&plan.hosts) {
            let Some((host, mut blocked)) = stayers.remove(&at) else {
                continue;
            };
            match restart {
                Ok(start) => shut_down.push(Shutdown {
                    vm: blocked.vm,
                    host: self.scope.name(host),
                    restarts_on: self.scope.name(start.host),
                    at_once: start.is_at_once,
                    seconds: 0,
                    addresses: [host, start.host].map(|it| self.scope.hosts[it].name_in_cluster()),
                    cause: blocked.cause,
                    definition: self.scope.vms[at].0,
                }),
                Err(cause) => {
                    blocked.cause = cause;
                    self.blocked.push((at, blocked));
                }
            }
        }
        let stayers = stayers.into_iter().map(|(at, (_, blocked))| (at, blocked));
        self.blocked.extend(stayers);
        let hosts = self.scope.names(&plan.hosts);
        Wave {
            quorums: self.quorums.findings(&hosts),
            ha_nodes: self.ha_nodes(&plan.hosts),
            hosts,
            moves,
            shut_down,
            seconds: 0,
        }
    }

    fn rebalance(&mut self, memory_percent: u32, last_wave: usize) -> Rebalance<'a> {
        let found = self.simulation.rebalance(self.fleet, memory_percent);
        let mut moves = self.migrate_all(&found.moves, last_wave);
        moves.iter_mut().for_each(|it| it.aside = false);
        Rebalance {
            moves,
            reserve_before: found.before.answer,
            reserve_after: found.after.answer,
            seconds: 0,
        }
    }

    /// Makes moves, and sorts them into steps.
    fn migrate_all(&mut self, moves: &[VmMove], wave: usize) -> Vec<PlannedMove<'a>> {
        let mut last_step = HashMap::default();
        let made = moves
            .iter()
            .flat_map(|vm_move| self.migrate(*vm_move, wave, &mut last_step));
        let mut moves: Vec<_> = made.collect();
        // HA makes its own moves last, once the hosts are in maintenance.
        let last = moves
            .iter()
            .filter(|it| !it.returns)
            .map(|it| it.step)
            .max();
        moves
            .iter_mut()
            .filter(|it| it.returns)
            .for_each(|it| it.step = last.unwrap_or(0) + 1);
        moves.sort_by_key(|it| {
            (
                it.step,
                it.from,
                it.to,
                it.along_with.unwrap_or(it.vm),
                it.along_with,
            )
        });
        moves
    }

    /// HA picks the first target of a guest that it holds on a host, and does not look at free room.
    fn doubt_choices_of_ha(&mut self, host: HostId, wave: usize) {
        for vm in self.simulation.held_away_from(host) {
            let full = self.simulation.full_choices(vm, host);
            if !full.is_empty() {
                let names = some_of(full.iter().map(|it| self.scope.name(it)), EXAMPLES);
                let why = format!(
                    "HA chooses its target, and may choose {names}, which has no room for it"
                );
                let remedy =
                    "make room there, or turn the guest's failback off for the maintenance";
                self.doubted.push(Blocked {
                    vm: &self.scope.vms[vm].0.name,
                    host: Some(self.scope.name(host)),
                    wave: Some(wave),
                    answer: Answer::Unknown,
                    cause: Finding::new(Topic::ClusterRule, why, remedy),
                    unjudged: false,
                    refused: Vec::new(),
                });
            }
        }
    }

    /// Says whether the scheduler may send a VM to a node that has its labels and cannot run it.
    fn doubt_choice_of_scheduler(&mut self, vm: VmId, wave: usize) -> bool {
        let traps = self.simulation.traps(vm);
        if !traps.is_empty() {
            let names = some_of(traps.iter().map(|it| self.scope.name(it)), EXAMPLES);
            self.doubted.push(Blocked {
                vm: &self.scope.vms[vm].0.name,
                host: Some(self.scope.name(self.simulation.host_of(vm))),
                wave: Some(wave),
                answer: Answer::Unknown,
                cause: Finding::new(
                    Topic::Scheduler,
                    format!("its migration names no target, and the scheduler may choose {names}, where the guest cannot run"),
                    "cordon those nodes while it moves, and plan again",
                ),
                unjudged: false,
                refused: Vec::new(),
            });
        }
        !traps.is_empty()
    }

    /// A node that its admin has put into maintenance stays so.
    fn ha_nodes(&self, hosts: &[HostId]) -> Vec<&'a str> {
        let (scope, mut nodes) = (self.scope, Vec::new());
        for host in hosts.iter().map(|id| scope.hosts[*id]) {
            let members = host
                .proxmox
                .as_ref()
                .map_or(&[][..], |it| &it.cluster_nodes);
            let is_peer = |other: &&str| members.is_empty() || members.iter().any(|it| it == other);
            let mut managers = scope
                .vms
                .iter()
                .filter_map(|(vm, _)| vm.demands.supervision.as_ref());
            if self.with_ha.iter().any(is_peer)
                && !managers.any(|it| host.is_among(&it.unavailable))
            {
                nodes.push(host.name_in_cluster());
            }
        }
        nodes.sort_unstable();
        nodes
    }

    /// Makes a move, in the first step after all the moves that it relies on. The moves of the VMs
    /// that it takes along follow.
    fn migrate(
        &mut self,
        vm_move @ (at, target): VmMove,
        wave: usize,
        last_step: &mut HashMap<Effect, usize>,
    ) -> Vec<PlannedMove<'a>> {
        let may_go_astray = !self.names_targets && self.doubt_choice_of_scheduler(at, wave);
        let simulation = &mut self.simulation;
        debug_assert!(
            simulation.allows(vm_move),
            "the planner made a move that the judge refuses"
        );
        let movers = [&[at], simulation.followers(at)].concat();
        for &vm in &movers {
            let mut verdict = Arc::new(simulation.verdict((vm, target)));
            self.shared.share(&mut verdict);
            self.verdicts.push((vm, verdict));
        }
        let returns = simulation.route(at).held_on.is_some();
        let (from, rules) = (simulation.ledger.position(at), &simulation.ledger.inter_pod);
        let awaited = rules
            .dependencies_awaited(at, from, target, &self.ordered_counters)
            .into_iter()
            .map(Effect::Rule);
        // Only a step of its own keeps the scheduler from giving such a VM's room to another.
        let preempts = !self.names_targets && simulation.may_preempt(at);
        let others = if preempts {
            Effect::AnyMove
        } else {
            Effect::PreemptingMove
        };
        let awaited = awaited.chain([Effect::Vm(at), Effect::RoomOn(target), others]);
        let step = 1 + awaited
            .filter_map(|effect| last_step.get(&effect))
            .max()
            .unwrap_or(&0);
        let effects = rules
            .dependencies_released(at, from)
            .into_iter()
            .map(Effect::Rule);
        let effects = effects.chain(preempts.then_some(Effect::PreemptingMove));
        for effect in effects.chain([Effect::Vm(at), Effect::RoomOn(from.host), Effect::AnyMove]) {
            let last = last_step.entry(effect).or_default();
            *last = step.max(*last);
        }
        simulation.migrate(vm_move);
        let (scope, leader) = (self.scope, self.scope.vms[at].0);
        let (source, host) = (scope.hosts[from.host], scope.hosts[target]);
        let of_node = host
            .node
            .as_ref()
            .filter(|_| leader.live_demands().guest.runs_in_pod());
        let of_proxmox = host.proxmox.as_ref();
        let address = of_node
            .and_then(|node| node.labels.get(keys::HOSTNAME))
            .or(of_proxmox.map(|node| &*node.name));
        let has_conntrack = |host: &Host| {
            host.proxmox.as_ref().and_then(|it| it.qemu_server) >= Some(CONNTRACK_SINCE)
        };
        let planned = |vm: VmId| {
            let (definition, first) = scope.vms[vm];
            let attachments = &definition.live_demands().attachments;
            let is_container = definition.demands.guest.is_container;
            let memory = if is_container {
                0
            } else {
                definition.live_memory()
            };
            let disks = first.and_then(|it| bytes_to_copy(attachments, scope.hosts[it]));
            PlannedMove {
                bytes: disks.map(|bytes| bytes.saturating_add(memory)),
                vm: &definition.name,
                from: &source.name,
                to: &host.name,
                step,
                aside: !simulation.closed.contains(from.host),
                restart: is_container,
                along_with: (vm != at).then_some(&*leader.name),
                returns,
                copied_disks: first
                    .map_or(Vec::new(), |it| disks_to_copy(attachments, scope.hosts[it])),
                keeps_connections: definition.has_firewall
                    && has_conntrack(source)
                    && has_conntrack(host),
                may_go_astray,
                definition,
                source: source.name_in_cluster(),
                address: address
                    .filter(|name| !name.is_empty())
                    .unwrap_or(&host.name),
            }
        };
        movers.into_iter().map(planned).collect()
    }

    /// The main reason why a VM has no target now, and every host's reasons.
    fn explain(&mut self, vm: VmId) -> (Finding, Vec<Refusers<'a>>) {
        let (cause, refusals) = self.simulation.explain(vm);
        let refusers = |(hosts, verdict): (HostSet, Verdict)| {
            let first = self
                .simulation
                .routes
                .judge
                .hosts
                .sorted(&hosts)
                .take(EXAMPLES.min(hosts.len()));
            Refusers {
                count: hosts.len(),
                examples: first.map(|host| self.scope.name(host)).collect(),
                answer: verdict.answer,
                findings: verdict.obstacles().cloned().collect(),
            }
        };
        let mut refusers = Vec::from_iter(refusals.into_iter().map(refusers));
        refusers.sort_by_key(|it| (it.answer, it.examples.first().copied()));
        (cause, refusers)
    }

    /// The VMs left behind, each with a proof where there is one, and those that may be.
    fn all_blocked(&mut self, schedule: &Schedule) -> Vec<Blocked<'a>> {
        self.simulation.reset();
        let (scope, simulation) = (self.scope, &mut self.simulation);
        let homes: Vec<_> = self
            .blocked
            .iter()
            .map(|(vm, _)| (*vm, [simulation.host_of(*vm)]))
            .collect();
        let homes = homes
            .iter()
            .filter(|(_, [host])| scope.drained.contains(*host));
        let proven = simulation.prove(&Vec::from_iter(homes.map(|(vm, host)| (*vm, &host[..]))));
        // A node that was not given may take VMs, and so may a dead one once it has been mended.
        let is_dead = |host: HostId| scope.hosts[host].node.as_ref().is_some_and(|it| !it.ready);
        let may_gain_hosts = self.quorums.have_absent_host()
            || scope.drained.len() > 1 && scope.drained.iter().any(is_dead);
        let mut all = std::mem::take(&mut self.doubted);
        for (vm, mut blocked) in std::mem::take(&mut self.blocked) {
            if simulation.policies[vm] == MovePolicy::Moves
                && simulation.is_bound(vm)
                && (schedule.is_proven_incomplete || proven.contains(&vm))
            {
                blocked.answer = Answer::No;
            }
            if may_gain_hosts && scope.vms[vm].0.live_demands().can_migrate() {
                blocked.answer = Answer::Unknown;
            }
            all.push(blocked);
        }
        let plans = schedule.plans.iter().zip(1..);
        let waves: HashMap<_, _> = plans
            .flat_map(|(plan, number)| plan.hosts.iter().map(move |host| (*host, number)))
            .collect();
        let mut unseen = unseen::find(self.fleet, scope, simulation);
        let wave_of = |host| waves.get(&host).copied();
        unseen.extend(holds::in_plan(
            self.fleet,
            scope,
            simulation,
            &schedule.plans,
            wave_of,
        ));
        let given: BTreeSet<_> = scope.vms.iter().map(|(vm, _)| &*vm.name).collect();
        all.extend(
            unseen
                .into_iter()
                .filter(|_| !scope.drained.is_empty())
                .map(|unseen| Blocked {
                    vm: unseen.vm,
                    // A host that serves disks may have the name of a VM.
                    unjudged: !given.contains(unseen.vm) || unseen.finding.topic == Topic::Storage,
                    host: unseen.host.map(|host| scope.name(host)),
                    wave: unseen.host.and_then(|host| waves.get(&host).copied()),
                    answer: Answer::Unknown,
                    cause: unseen.finding,
                    refused: Vec::new(),
                }),
        );
        all.sort_by_key(|blocked| (blocked.vm, blocked.host.is_none()));
        all.dedup_by(|later, first| {
            (later.vm, later.unjudged) == (first.vm, first.unjudged)
                && (later.host.is_none() || later.host == first.host)
        });
        all
    }

    fn not_checked(&self, waves: &[Wave]) -> Vec<Finding> {
        let distinct: BTreeMap<_, _> = self
            .verdicts
            .iter()
            .map(|(_, verdict)| (Arc::as_ptr(verdict), verdict))
            .collect();
        let of_moves = distinct.values().flat_map(|verdict| &verdict.not_checked);
        let mut gaps: BTreeSet<_> = of_moves
            .chain(&self.simulation.ledger.gaps)
            .cloned()
            .collect();
        let replan =
            "use `hostcap maintain`, which judges each step again, or plan again before each wave";
        let evicted = self.simulation.evicted_pods(self.fleet).len();
        if evicted > 0 {
            let what = format!(
                "where the {} without a VM go when their nodes are drained: the plan counts them where they are",
                count(evicted, "pod")
            );
            gaps.insert(Finding::new(Topic::Capacity, what, replan));
        }
        let mut restarted = waves.iter().flat_map(|wave| &wave.shut_down);
        if restarted.any(|shutdown| shutdown.definition.demands.guest.runs_in_pod()) {
            let what = "where the scheduler starts a VM that was shut down: the plan counts it on its old node if that takes it";
            gaps.insert(Finding::new(Topic::Placement, what, replan));
        }
        gaps.into_iter().collect()
    }
}
