//! Whether VMs that all can find a place also must: in any order, and wherever each is put.

use foldhash::HashSet;

use super::failover::{Failover, Outage};
use crate::analysis::simulation::packing::{Mover, Packer};
use crate::judge::{ColumnId, CounterId, HostId, Ledger, VmId};
use crate::vm::Answer;

/// No search for a bad order is made among more VMs than this.
const MOST_SEARCHED: usize = 40;

/// All that may be placed before a VM: the other VMs of its outage, and the pods.
#[derive(Clone, Default)]
pub(super) struct Rivals {
    /// With the VM itself.
    number: usize,
    /// What they take together, by column.
    total: Vec<i128>,
    /// The counters of the rules between pods that they change.
    counters: HashSet<CounterId>,
    /// What an average host has free, by column, and what they all weigh on that scale.
    scale: Vec<f64>,
    weight: f64,
}

struct OrderSearch<'s> {
    movers: &'s [Mover],
    pods: Rivals,
    places: Vec<Option<HostId>>,
    seen: HashSet<Vec<Option<HostId>>>,
    /// In some order, pods might take the last place of a VM.
    has_doubt: bool,
}

impl Rivals {
    fn add(&mut self, amounts: impl Iterator<Item = i128>) {
        let mut heaviest = 0.0_f64;
        for ((total, scale), amount) in self.total.iter_mut().zip(&self.scale).zip(amounts) {
            *total += amount;
            heaviest = heaviest.max(amount as f64 / scale);
        }
        self.number += 1;
        self.weight += heaviest;
    }

    fn with<'m>(mut self, movers: impl Iterator<Item = &'m Mover>, ledger: &Ledger) -> Self {
        let room = &ledger.room;
        for mover in movers {
            self.add(room.columns().map(|column| {
                mover
                    .vms()
                    .map(|vm| room.taken_on_arrival(vm, column))
                    .sum()
            }));
            let counted = mover.vms().filter(|vm| !ledger.inter_pod.ignores(*vm));
            self.counters
                .extend(counted.flat_map(|vm| ledger.inter_pod.counters_of(vm)));
        }
        self
    }

    /// Whether a VM is sure to keep a place. It is if it has more hosts than rivals, or a host that
    /// holds them all, or more room to spare than they weigh.
    pub(super) fn leave_room_for(&self, mover: &Mover, packer: &Packer) -> bool {
        let (room, rules) = (&packer.ledger.room, &packer.ledger.inter_pod);
        let is_counted = |counter| self.number > 1 && self.counters.contains(&counter);
        if !rules.is_closed_singly(mover.vm, is_counted) {
            return false;
        }
        let (needs, goes_by_room) = (room.needs(mover.vm), !rules.minds(mover.vm, is_counted));
        let mut spare = 0.0;
        packer.open(mover).enumerate().any(|(passed, host)| {
            let holds_all = || {
                needs
                    .iter()
                    .all(|(column, _)| room.free(host, *column) >= self.total[column.0])
            };
            let slack = |&(column, need): &(ColumnId, i128)| {
                (room.free(host, column) - need) as f64 / self.scale[column.0]
            };
            spare += needs.iter().map(slack).fold(f64::INFINITY, f64::min);
            passed + 1 >= self.number || goes_by_room && (holds_all() || spare > self.weight)
        })
    }
}

impl Failover<'_> {
    pub(super) fn rivals(&self, outage: &Outage, movers: &[Mover]) -> Rivals {
        self.rival_pods(outage).with(movers.iter(), &self.ledger)
    }

    fn rival_pods(&self, outage: &Outage) -> Rivals {
        // Any scale gives a true bound, so a few hosts are enough to choose one.
        const SAMPLED: usize = 16;
        let (room, rules) = (&self.ledger.room, &self.ledger.inter_pod);
        let free = |column| {
            outage
                .up
                .iter()
                .take(SAMPLED)
                .map(|host| room.free(host, column).max(0) as f64)
                .sum::<f64>()
        };
        let scale = Vec::from_iter(room.columns().map(|column| free(column).max(1.0)));
        let mut rivals = Rivals {
            total: vec![0; scale.len()],
            scale,
            ..Rivals::default()
        };
        for &host in outage
            .hosts
            .iter()
            .filter(|host| !self.pods[**host].is_empty())
        {
            rivals.counters.extend(rules.counters_of_pods_on(host));
            for pod in &self.pods[host] {
                rivals.add(room.columns().map(|column| room.taken_by_pod(pod, column)));
            }
        }
        rivals
    }

    /// For an outage whose VMs have places. With `are_all_free`, none can be crowded out.
    pub(super) fn holds_in_any_order(
        &mut self,
        outage: &Outage,
        movers: &[Mover],
        are_all_free: bool,
    ) -> Answer {
        let of_managers = movers
            .iter()
            .map(|it| self.may_stray(it.vm, outage))
            .max()
            .unwrap_or_default();
        let of_managers = of_managers.max(self.may_overfill(outage));
        if are_all_free || of_managers == Answer::No {
            return of_managers;
        }
        if movers.len() > MOST_SEARCHED || self.order_steps.are_spent() {
            return Answer::Unknown;
        }
        let mut search = OrderSearch {
            pods: self.rival_pods(outage),
            places: vec![None; movers.len()],
            seen: HashSet::default(),
            has_doubt: false,
            movers,
        };
        let mut packer = Packer::new(&mut self.ledger);
        match self
            .order_steps
            .afford(|steps| search.gets_stuck(&mut packer, steps))
        {
            Some(true) => Answer::No,
            Some(false) if !search.has_doubt => of_managers,
            _ => Answer::Unknown,
        }
    }

    /// Whether a VM is safe from being sent to a host that cannot run it.
    fn may_stray(&self, vm: VmId, outage: &Outage) -> Answer {
        let reach = self.reach(vm);
        if !reach.strays.meets(&outage.up) {
            return Answer::Yes;
        }
        match self.usable_by(vm, outage) & &reach.strays {
            strays if strays.is_empty() => Answer::Yes,
            strays if strays.is_subset(&reach.possible) => Answer::Unknown,
            _ => Answer::No,
        }
    }

    /// HA does not look at free room, so each host must hold all the guests that it may be given.
    fn may_overfill(&self, outage: &Outage) -> Answer {
        let is_managed = |vm: VmId| self.judge.vm(vm).demands.supervision.is_some();
        if !outage.vms.iter().any(|vm| is_managed(*vm)) {
            return Answer::Yes;
        }
        let (room, mut movers) = (
            &self.ledger.room,
            self.movers(outage, |reach| &reach.takers),
        );
        movers.retain(|it| is_managed(it.vm));
        let is_overfilled = |host| {
            let mut free = Vec::from_iter(room.columns().map(|column| room.free(host, column)));
            let guests = movers.iter().filter(|it| it.hosts.contains(host));
            guests
                .flat_map(|it| room.needs(it.vm))
                .any(|(column, need)| {
                    free[column.0] -= need;
                    free[column.0] < 0
                })
        };
        if outage.up.iter().any(is_overfilled) {
            Answer::No
        } else {
            Answer::Yes
        }
    }
}

impl OrderSearch<'_> {
    /// Whether the VMs without a place can be placed so that one is left out; `None` once the steps
    /// are spent.
    fn gets_stuck(&mut self, packer: &mut Packer, steps: &mut usize) -> Option<bool> {
        let movers = self.movers;
        let waiting = Vec::from_iter((0..movers.len()).filter(|at| self.places[*at].is_none()));
        let rivals = self
            .pods
            .clone()
            .with(waiting.iter().map(|at| &movers[*at]), packer.ledger);
        *steps = steps.checked_sub(waiting.iter().map(|at| movers[*at].hosts.len() + 8).sum())?;
        let open = Vec::from_iter(
            waiting
                .iter()
                .map(|at| (*at, Vec::from_iter(packer.open(&movers[*at])))),
        );
        let endangered = open
            .iter()
            .filter(|(at, _)| !rivals.leave_room_for(&movers[*at], packer));
        let Some((victim, last_hosts)) = endangered.min_by_key(|(_, hosts)| hosts.len()) else {
            return Some(false);
        };
        let may_open = packer.ledger.inter_pod.is_ordered(movers[*victim].vm);
        if last_hosts.is_empty() && (!may_open || open.iter().all(|(_, hosts)| hosts.is_empty())) {
            return Some(true);
        }
        if waiting.len() == 1 {
            self.has_doubt = true;
            return Some(false);
        }
        let mut moves = Vec::from_iter(
            open.iter()
                .flat_map(|(at, hosts)| hosts.iter().map(|host| (*at, *host))),
        );
        // The others first go where they take the victim's places, the least roomy of those first.
        moves.sort_by_cached_key(|&(at, host)| {
            let fullness = packer.ledger.room.fullness_with(movers[at].vm, host);
            (
                at == *victim,
                last_hosts.binary_search(&host).is_err(),
                std::cmp::Reverse(fullness),
            )
        });
        for (at, host) in moves {
            self.places[at] = Some(host);
            let mark = packer.mark();
            if self.seen.insert(self.places.clone()) {
                packer.put(&movers[at], host, 1);
                if self.gets_stuck(packer, steps)? {
                    return Some(true);
                }
            }
            packer.roll_back(mark);
            self.places[at] = None;
        }
        Some(false)
    }
}
