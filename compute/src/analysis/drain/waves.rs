//! Divides the hosts into waves, and chooses the best of a few ways to do so.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use crate::analysis::simulation::{
    Downtimes, HostPhase, Leftovers, MovePolicy, Packing, Searched, Simulation, VmMove, WavePlan,
};
use crate::fleet::{Fleet, Quorums};
use crate::judge::HostId;

/// A wave is given up as full after this many hosts could not join it.
const MISSES_FOR_A_WAVE: usize = 8;

/// What bounds the hosts of one wave.
#[derive(Clone, Copy)]
pub(super) struct WaveLimit<'q> {
    pub(super) at_once: usize,
    pub(super) quorums: &'q Quorums<'q>,
}

/// The best waves that were found.
pub(super) struct Schedule {
    pub(super) plans: Vec<WavePlan>,
    /// Every order of moves and of hosts was tried, and none moves all VMs that have to move.
    pub(super) is_proven_incomplete: bool,
}

struct Attempt {
    plans: Vec<WavePlan>,
    leftovers: Leftovers,
    /// The hosts that left VMs behind even in a wave of their own, and how many.
    alone: HashMap<HostId, Leftovers>,
}

impl Attempt {
    fn cost(&self) -> (Leftovers, usize) {
        (self.leftovers, self.plans.len())
    }

    /// The same hosts, with those that were hard to empty early enough for easy ones to fill their
    /// waves.
    fn with_hard_hosts_earlier(&self, at_once: usize) -> Vec<HostId> {
        let hosts = self.plans.iter().flat_map(|plan| {
            plan.hosts
                .iter()
                .map(|host| (*host, plan.hosts.len() < at_once))
        });
        let (hard, easy): (Vec<_>, Vec<_>) = hosts.partition(|(host, is_in_small_wave)| {
            *is_in_small_wave || self.alone.contains_key(host)
        });
        let (early, late) = easy.split_at(
            easy.len()
                .saturating_sub(hard.len().saturating_mul(at_once - 1)),
        );
        [early, &hard, late]
            .concat()
            .into_iter()
            .map(|(host, _)| host)
            .collect()
    }
}

impl Simulation<'_> {
    /// Allows what a plan may do beyond an eviction: to move VMs aside, to name their targets, and
    /// to cause some downtime.
    pub(super) fn prepare_for_waves(&mut self, fleet: &Fleet, downtimes: Downtimes) {
        self.moves_aside = true;
        self.ledger.inter_pod.names_targets = true;
        // A host that is back may have lost its other pods, and then has room for the next wave.
        if self.scope.drained.len() > 1 {
            for (pod, host) in self.evicted_pods(fleet) {
                self.ledger.doubt(pod, host);
            }
        }
        self.find_stuck_vms();
        self.allow(downtimes);
    }

    /// Plans waves within a limit, and leaves the simulation as it was found. A host that costs a quorum
    /// by itself gets a wave of its own.
    pub(super) fn schedule(&mut self, limit: WaveLimit) -> Schedule {
        let best = self.best_attempt(limit);
        self.reset();
        let singles: Vec<_> = self.scope.drained.iter().map(|host| vec![host]).collect();
        let is_optional =
            |policy: &MovePolicy| matches!(policy, MovePolicy::MayShutDown | MovePolicy::GivesWay);
        let may_shut_down = self.policies.iter().any(is_optional);
        let mut searched = Searched::GaveUp;
        if !best.leftovers.is_none() {
            searched = self.search(&singles, false);
        }
        if may_shut_down && best.leftovers.must_move > 0 && !matches!(searched, Searched::Found(_))
        {
            searched = self.search(&singles, true);
        }
        // The search restarts each VM where it stopped, and cordons one host at a time.
        let is_complete = !self
            .scope
            .vms
            .keys()
            .any(|vm| self.may_restart_otherwise(vm))
            && (limit.at_once == 1 || !self.ledger.inter_pod.depends_on_cordons());
        let is_proven_incomplete = matches!(searched, Searched::Impossible) && is_complete;
        let found = match searched {
            Searched::Found(plans) => Some(self.joined(plans, limit)),
            Searched::Impossible | Searched::GaveUp => None,
        };
        let found = found.filter(|plans| self.holds_with_restarts(plans));
        Schedule {
            is_proven_incomplete,
            plans: found.unwrap_or(best.plans),
        }
    }

    /// Whether the VMs that are to restart on another host find one, and all moves hold beside them.
    fn holds_with_restarts(&mut self, plans: &[WavePlan]) -> bool {
        let holds = plans.iter().all(|plan| {
            for &host in &plan.hosts {
                self.set_phase(host, HostPhase::Closed);
            }
            let holds =
                self.makes_all(&plan.moves) && self.without_cold_target(&plan.hosts).is_none();
            self.end_wave(&plan.hosts);
            holds
        });
        self.reset();
        holds
    }

    /// Whether more hosts may go down together with those of a wave.
    fn may_join(&self, wave: &[HostId], more: &[HostId], limit: WaveLimit) -> bool {
        let names = wave.iter().chain(more).map(|host| self.scope.name(*host));
        wave.is_empty() || wave.len() < limit.at_once && limit.quorums.hold_without(names)
    }

    /// Stops at the first attempt that leaves no VM behind in the fewest waves possible. A later one
    /// has to be better, since it packs hosts more tightly or moves VMs more often.
    fn best_attempt(&mut self, limit: WaveLimit) -> Attempt {
        let at_once = limit.at_once;
        let fewest_waves = self.scope.drained.len().div_ceil(at_once);
        // Hosts with VMs that cannot move go last, so that the clean waves can start at once.
        let has_stuck_vm =
            |host: &HostId| self.on_host[*host].iter().any(|vm| !self.is_movable(*vm));
        let mut forwards: Vec<_> = self.scope.drained.iter().collect();
        let mut backwards: Vec<_> = self.scope.drained.iter().rev().collect();
        forwards.sort_by_cached_key(has_stuck_vm);
        backwards.sort_by_cached_key(has_stuck_vm);
        let (mut best, mut packing) = (
            self.attempt(&forwards, HashMap::default(), limit, Packing::Even),
            Packing::Even,
        );
        for order in [forwards, backwards] {
            if best.cost() > (Leftovers::default(), fewest_waves) {
                let other = self.attempt(&order, HashMap::default(), limit, Packing::Tight);
                if other.cost() < best.cost() {
                    (best, packing) = (other, Packing::Tight);
                }
            }
        }
        if best.plans.len() > fewest_waves {
            let other = self.attempt(
                &best.with_hard_hosts_earlier(at_once),
                best.alone.clone(),
                limit,
                packing,
            );
            if other.cost() < best.cost() {
                return other;
            }
        }
        best
    }

    pub(super) fn renew_tries_aside(&mut self) {
        self.tries_aside = 100_000 + 10 * self.scope.vms.len();
    }

    fn attempt(
        &mut self,
        order: &[HostId],
        alone: HashMap<HostId, Leftovers>,
        limit: WaveLimit,
        packing: Packing,
    ) -> Attempt {
        self.reset();
        self.renew_tries_aside();
        let mut queue = VecDeque::from(order.to_vec());
        let mut attempt = Attempt {
            plans: Vec::new(),
            leftovers: Leftovers::default(),
            alone,
        };
        let depends_on_cordons = self.ledger.inter_pod.depends_on_cordons();
        while !queue.is_empty() {
            let mark = self.mark();
            let mut hosts = self.fill_wave(&mut queue, &mut attempt.alone, limit, packing);
            if depends_on_cordons && !self.replays(mark) {
                self.roll_back(mark);
                for host in hosts.split_off(1).into_iter().rev() {
                    self.set_phase(host, HostPhase::Pending);
                    queue.push_front(host);
                }
                self.evacuate(&hosts, packing);
            }
            attempt.leftovers += self.leftovers_on(&hosts);
            attempt.leftovers += self.without_cold_target(&hosts);
            let moves = self.moves_since(mark);
            self.end_wave(&hosts);
            attempt.plans.push(WavePlan { hosts, moves });
        }
        attempt
    }

    /// Closes and empties hosts from the front of the queue, at least one. A host that leaves VMs
    /// behind waits for a second turn, when others are back; `alone` remembers how many it left.
    fn fill_wave(
        &mut self,
        queue: &mut VecDeque<HostId>,
        alone: &mut HashMap<HostId, Leftovers>,
        limit: WaveLimit,
        packing: Packing,
    ) -> Vec<HostId> {
        let (mut hosts, mut passed_over) = (Vec::new(), Vec::new());
        let (mut targets, mut misses) = (HashSet::default(), 0);
        let mut stranded = Leftovers::default();
        while self.may_join(&hosts, &[], limit) && misses < MISSES_FOR_A_WAVE {
            let Some(host) = queue.pop_front() else { break };
            if targets.contains(&host) || !self.may_join(&hosts, &[host], limit) {
                passed_over.push(host);
                continue;
            }
            let mark = self.mark();
            self.set_phase(host, HostPhase::Closed);
            let mut leftovers = self.evacuate(&[host], packing);
            // The host may be the only one on which other VMs of the wave could restart.
            let with_host = self.without_cold_target(&[&hosts[..], &[host]].concat());
            leftovers += with_host.beyond(stranded);
            let is_no_worse = alone
                .get(&host)
                .is_some_and(|known| hosts.is_empty() || leftovers <= *known);
            if leftovers.is_none() || is_no_worse {
                targets.extend(self.moves_since(mark).into_iter().map(|(_, target)| target));
                hosts.push(host);
                stranded = with_host;
                continue;
            }
            self.roll_back(mark);
            self.set_phase(host, HostPhase::Pending);
            if hosts.is_empty() {
                alone.insert(host, leftovers);
                queue.push_back(host);
            } else {
                passed_over.push(host);
                misses += 1;
            }
        }
        passed_over
            .into_iter()
            .rev()
            .for_each(|host| queue.push_front(host));
        hosts
    }

    /// Whether the moves since a mark still hold, now that all hosts of their wave are cordoned.
    fn replays(&mut self, mark: usize) -> bool {
        let moves = self.moves_since(mark);
        self.roll_back(mark);
        self.makes_all(&moves)
    }

    /// Makes moves up to the first that the judge refuses, and says whether there was none.
    fn makes_all(&mut self, moves: &[VmMove]) -> bool {
        moves.iter().all(|&vm_move| {
            let is_allowed = self.allows(vm_move);
            self.migrate(vm_move);
            is_allowed
        })
    }

    /// Joins successive waves as long as neither moves a VM to a host of the other.
    fn joined(&self, plans: Vec<WavePlan>, limit: WaveLimit) -> Vec<WavePlan> {
        // A restart between two waves can change what the rules between pods allow.
        let is_fragile = self.ledger.inter_pod.depends_on_cordons()
            || !self.ledger.inter_pod.ordered_counters().is_empty();
        let mut joined: Vec<WavePlan> = Vec::new();
        for plan in plans {
            let sends = |from: &WavePlan, to: &WavePlan| {
                from.moves.iter().any(|(_, host)| to.hosts.contains(host))
            };
            match joined.last_mut() {
                Some(last)
                    if !is_fragile
                        && self.may_join(&last.hosts, &plan.hosts, limit)
                        && !sends(last, &plan)
                        && !sends(&plan, last) =>
                {
                    last.hosts.extend(plan.hosts);
                    last.moves.extend(plan.moves);
                }
                _ => joined.push(plan),
            }
        }
        joined
    }
}
