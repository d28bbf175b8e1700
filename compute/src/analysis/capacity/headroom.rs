//! How many copies of a VM fit: now, and so that every failure stays a yes.
//!
//! The fleet is filled with copies, and each failure then takes away those that are in its way.
//! A search adds what that has wasted.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use typed_index_collections::ti_vec;

use super::More;
use super::failover::{Failover, Outage};
use super::survey::{MOST_WORK, choices};
use crate::analysis::simulation::packing::{Copies, MOST_SEARCHED, Mover, Packed, Packer, Steps};
use crate::judge::{ByHost, HostId, HostSet, Outlook, PodState, VmId};
use crate::vm::{Answer, Finding, Topic};

/// Every placement of copies is tried on at most this many hosts.
const MOST_HOSTS_SEARCHED: usize = 8;
/// The steps for such a small fleet, and those for adding single copies to a larger one.
const SMALL_FLEET_STEPS: usize = 12_000_000;
const LARGE_FLEET_STEPS: usize = 100_000;
/// How many hosts with copies are compared for a VM that needs their room.
const HOSTS_COMPARED: usize = 32;

struct Headroom<'h, 's> {
    failover: &'h mut Failover<'s>,
    /// The VM, with the hosts on which it could start again.
    shape: Mover,
    /// How many copies are on each host. The ledger counts them.
    copies: ByHost<i32>,
    /// The one that last refused a copy is first.
    failures: Vec<Vec<usize>>,
    steps: Steps,
}

impl Failover<'_> {
    /// `default_model` is the one that the VM has from its cluster's settings.
    pub(super) fn more(&mut self, vm: VmId, default_model: Option<&str>, answer: Answer) -> More {
        let starts = self.judge.starts(vm);
        let hosts = self
            .lost
            .iter()
            .copied()
            .fold(starts.takers() & &self.sized, HostSet::without);
        let cause = hosts.is_empty().then(|| match starts.takers().is_empty() {
            true => self.why_no_start(&starts, default_model),
            false => Finding::new(
                Topic::Capacity,
                "nothing shows how much memory the hosts have",
                "capture them with `hostcap collect`",
            ),
        });
        let shape = Mover::alone(vm, hosts);
        let (now, limited_by) = self.count_now(&shape);
        let mut more = More {
            now,
            with_reserve: Some(0),
            is_most: answer != Answer::Unknown,
            placement: BTreeMap::new(),
            limited_by,
            cause,
        };
        let Some(home) = shape
            .hosts
            .first()
            .filter(|_| answer == Answer::Yes && now > 0)
        else {
            return more;
        };
        let all = Vec::from_iter(0..self.domains.len());
        let each = (self.load_of(&all) / all.len().max(1) + 8) * self.at_once;
        if self.at_once > 1
            && choices(all.len(), self.at_once).saturating_mul(each as u64) > MOST_WORK as u64
        {
            return More {
                with_reserve: None,
                is_most: false,
                ..more
            };
        }
        let (reach, _) = self.judge_reach(vm, home);
        if !reach.takers.meets(&shape.hosts) {
            let recovers = self.judge.recovers(vm, home);
            more.cause = Some(recovers.cause_among(&recovers.others()));
        }
        let is_reach_certain = shape.hosts.is_subset(&reach.takers) || reach.possible.is_empty();
        let mut failures = Vec::from_iter(all.into_iter().combinations(self.at_once));
        failures.sort_by_cached_key(|it| Reverse(self.load_of(it)));
        let is_small = self.scope.hosts.len() <= MOST_HOSTS_SEARCHED;
        let mut headroom = Headroom {
            shape: Mover {
                hosts: shape.hosts & &reach.takers,
                ..shape
            },
            copies: ti_vec![0; self.scope.hosts.len()],
            steps: Steps::new(if is_small {
                SMALL_FLEET_STEPS
            } else {
                LARGE_FLEET_STEPS
            }),
            failures,
            failover: self,
        };
        more.is_most =
            headroom.fill(i32::try_from(now).unwrap_or(i32::MAX), is_small) && is_reach_certain;
        let copies = headroom.replace_copies(ti_vec![0; headroom.copies.len()]);
        let placed = copies.iter_enumerated().filter(|(_, number)| **number > 0);
        more.placement = placed
            .map(|(host, number)| {
                (
                    self.scope.name(host).to_owned(),
                    number.unsigned_abs().into(),
                )
            })
            .collect();
        More {
            with_reserve: Some(more.placement.values().sum()),
            ..more
        }
    }

    fn why_no_start(&self, starts: &Outlook, default_model: Option<&str>) -> Finding {
        let Some((host, mut cause)) = starts.nearest_refusal(&starts.others()) else {
            return starts.cause_among(&starts.others());
        };
        let with = match default_model.filter(|_| cause.topic.is_instruction_set()) {
            Some(model) => format!(", which gets the cluster's default CPU model {model}"),
            None => String::new(),
        };
        if cause.topic != Topic::Definition {
            let host = self.scope.name(host);
            let lead =
                format!("no host is known to start a new VM{with}. On {host}, for example, ");
            cause.message.insert_str(0, &lead);
        }
        cause
    }

    /// Also names what runs out.
    fn count_now(&mut self, shape: &Mover) -> (u64, Option<String>) {
        let mut packer = Packer::new(&mut self.ledger);
        let filled = packer.fill(Copies {
            of: shape,
            number: i32::MAX,
        });
        let now = filled
            .iter()
            .map(|(_, number)| u64::from(number.unsigned_abs()))
            .sum();
        let has_room_left = packer.ledger.inter_pod.has_rules(shape.vm)
            && shape
                .hosts
                .iter()
                .any(|host| packer.ledger.room.fits(shape.vm, host));
        drop(packer);
        let draws = self.judge.vm(shape.vm).start_draws.iter();
        let quotas = draws.filter_map(|it| Some((it.left? / it.needed, &it.quota, &it.entry)));
        if let Some((allowed, quota, entry)) = quotas.min().filter(|it| it.0 < now) {
            return (
                allowed,
                Some(format!("{entry} of the ResourceQuota {quota}")),
            );
        }
        let room = &self.ledger.room;
        let limits = shape
            .hosts
            .iter()
            .filter_map(|host| room.slots(shape.vm, host).1)
            .counts();
        let column = limits
            .into_iter()
            .max_by_key(|&(column, hosts)| (hosts, column));
        let of_rules =
            has_room_left.then(|| "the hosts that its affinity and spread rules allow".to_owned());
        (
            now,
            of_rules.or(column.map(|(column, _)| room.name_of(column))),
        )
    }
}

impl Headroom<'_, '_> {
    /// Places as many copies as it finds room for, up to `most`, and says whether no more can be.
    fn fill(&mut self, most: i32, is_small: bool) -> bool {
        let is_ordered = self.failover.ledger.inter_pod.is_ordered(self.shape.vm);
        if !is_ordered {
            let filled = Packer::new(&mut self.failover.ledger).fill(Copies {
                of: &self.shape,
                number: i32::MAX,
            });
            filled
                .into_iter()
                .for_each(|(host, number)| self.add(host, number));
            self.failover.note_room_on(None);
            for failed in self.failures.clone() {
                self.during(&failed, Self::make_way);
            }
            for host in self.copies.keys() {
                self.add(host, -(self.number() - most).clamp(0, self.copies[host]));
            }
        }
        while self.number() < most && self.add_more(1, None, is_ordered) == Some(true) {}
        while self.number() < most {
            let wanted = self.number() + 1;
            let best = self.replace_copies(ti_vec![0; self.copies.len()]);
            // Even the first step of the search may show that no placement holds that many.
            self.steps.raise_to(LARGE_FLEET_STEPS);
            let is_found = match is_small && (wanted as usize) < MOST_SEARCHED {
                true => self.add_more(wanted, None, is_ordered),
                false => self.survives(wanted).filter(|holds| !holds),
            };
            if is_found != Some(true) {
                self.replace_copies(best);
                return is_found.is_some() && !is_ordered;
            }
        }
        true
    }

    fn number(&self) -> i32 {
        self.copies.iter().sum()
    }

    fn add(&mut self, host: HostId, number: i32) {
        self.copies[host] += number;
        self.failover
            .ledger
            .count(self.shape.vm, PodState::Migrated.on(host), number);
        if number < 0 {
            self.failover.note_room_on(Some(host));
        }
    }

    fn replace_copies(&mut self, copies: ByHost<i32>) -> ByHost<i32> {
        let before = self.copies.clone();
        self.failover.note_room_on(None);
        copies
            .into_iter_enumerated()
            .for_each(|(host, number)| self.add(host, number - before[host]));
        before
    }

    /// Asks something while some domains are down, with the copies on them. Those are put back
    /// afterwards, but for so many as the question gives up.
    fn during<R>(
        &mut self,
        failed: &[usize],
        ask: impl FnOnce(&mut Failover, &Outage, &mut OutageCopies) -> R,
    ) -> R {
        let (shape, copies, steps) = (&self.shape, &mut self.copies, &mut self.steps);
        self.failover.during(failed, |failover, outage| {
            let count = |failover: &mut Failover, copies: &ByHost<i32>, sign: i32| {
                for &host in &outage.hosts {
                    failover.ledger.count(
                        shape.vm,
                        PodState::Migrated.on(host),
                        sign * copies[host],
                    );
                }
            };
            count(failover, copies, -1);
            let down = outage.hosts.iter().map(|host| copies[*host]).sum();
            let shape = Mover {
                hosts: &shape.hosts & &outage.up,
                ..shape.clone()
            };
            let mut state = OutageCopies {
                shape,
                on_host: copies,
                down,
                steps,
            };
            let answer = ask(failover, outage, &mut state);
            let mut kept = state.down;
            for &host in &outage.hosts {
                copies[host] = copies[host].min(kept);
                kept -= copies[host];
                failover.note_room_on(Some(host));
            }
            count(failover, copies, 1);
            answer
        })
    }

    /// Takes copies away until the VMs of an outage have places, and its own copies too.
    fn make_way(failover: &mut Failover, outage: &Outage, copies: &mut OutageCopies) {
        let (roomy, all) = (
            failover.movers_with_room(outage),
            failover.movers(outage, |it| &it.takers),
        );
        let restartable = &copies.shape.hosts - failover.too_full_for(copies.shape.vm);
        let (mut packer, mut eased) = (Packer::new(&mut failover.ledger), HostSet::default());
        let is_placed = packer.hardest_first(&all).into_iter().all(|mover| {
            let near = roomy
                .iter()
                .find(|it| it.vm == mover.vm)
                .map(|it| (&it.hosts | &eased) & &mover.hosts);
            let near = Mover {
                hosts: near.unwrap_or_default(),
                ..mover.clone()
            };
            let host = packer
                .best_host(&near, Some(&copies.shape))
                .or_else(|| copies.clear_host_for(mover, &mut packer));
            host.inspect(|host| packer.put(mover, *host, 1));
            eased.extend(host);
            host.is_some()
        });
        if !is_placed {
            packer.roll_back(0);
            copies.place_around(&all, outage, &mut packer);
            eased.clone_from(&outage.up);
        }
        let shape = Mover {
            hosts: restartable | &(&eased & &copies.shape.hosts),
            ..copies.shape.clone()
        };
        let filled = packer.fill(Copies {
            of: &shape,
            number: copies.down,
        });
        copies.down = filled.iter().map(|(_, number)| number).sum();
        drop(packer);
        eased
            .iter()
            .for_each(|host| failover.note_room_on(Some(host)));
    }

    /// Whether every failure is a yes with `spare` more copies somewhere; `None` if that stays open.
    fn survives(&mut self, spare: i32) -> Option<bool> {
        let mut is_open = false;
        for at in 0..self.failures.len() {
            let packed = self.during(&self.failures[at].clone(), |failover, outage, copies| {
                let movers = failover.movers_with_room(outage);
                copies.shape.hosts -= failover.too_full_for(copies.shape.vm);
                copies
                    .steps
                    .spend(4 * movers.len() + 16 + outage.up.len() / 16);
                let wanted = Copies {
                    of: &copies.shape,
                    number: copies.down + spare,
                };
                Packer::new(&mut failover.ledger).pack(&movers, Some(wanted), copies.steps)
            });
            match packed {
                Packed::Impossible => {
                    self.failures[..=at].rotate_right(1);
                    return Some(false);
                }
                _ if self.steps.are_spent() => return None,
                Packed::GaveUp => is_open = true,
                Packed::Found(_) => {}
            }
        }
        (!is_open).then_some(true)
    }

    /// Adds so many copies, and keeps them if every failure stays a yes. Unless their order matters,
    /// they take hosts from the `last` one on.
    fn add_more(&mut self, number: i32, last: Option<HostId>, is_ordered: bool) -> Option<bool> {
        let holds = self.survives(number);
        if number == 0 || holds == Some(false) || self.steps.are_spent() {
            return holds.filter(|holds| number == 0 || !holds);
        }
        let packer = Packer::new(&mut self.failover.ledger);
        let hosts = Vec::from_iter(
            packer
                .open(&self.shape)
                .filter(|host| is_ordered || Some(*host) >= last),
        );
        let slots = hosts
            .iter()
            .map(|host| i64::from(packer.ledger.room.slots(self.shape.vm, *host).0));
        if slots.sum::<i64>() < number.into() {
            return Some(false);
        }
        drop(packer);
        let mut is_open = false;
        for host in hosts {
            self.add(host, 1);
            match self.add_more(number - 1, Some(host), is_ordered) {
                Some(true) => return Some(true),
                found => is_open |= found.is_none(),
            }
            self.add(host, -1);
            if self.steps.are_spent() {
                return None;
            }
        }
        (!is_open).then_some(false)
    }
}

/// The copies during an outage.
struct OutageCopies<'c> {
    /// With the hosts that are up.
    shape: Mover,
    on_host: &'c mut ByHost<i32>,
    /// How many of them need a new place.
    down: i32,
    steps: &'c mut Steps,
}

impl OutageCopies<'_> {
    fn add(&mut self, host: HostId, number: i32, packer: &mut Packer) {
        self.on_host[host] += number;
        packer
            .ledger
            .count(self.shape.vm, PodState::Migrated.on(host), number);
    }

    /// Takes copies off the host where the fewest are in a VM's way.
    fn clear_host_for(&mut self, mover: &Mover, packer: &mut Packer) -> Option<HostId> {
        let occupied = Vec::from_iter(mover.hosts.iter().filter(|host| self.on_host[*host] > 0));
        let costs = occupied.into_iter().filter_map(|host| {
            let (had, vm) = (self.on_host[host], mover.vm);
            let cost = (1..=had).find_map(|cost| {
                self.add(host, -1, packer);
                let ledger = &packer.ledger;
                ledger
                    .admits_now(vm, host)
                    .then(|| (cost, Reverse(ledger.room.fullness_with(vm, host)), host))
            });
            self.add(host, had - self.on_host[host], packer);
            cost
        });
        let (cost, _, host) = costs.take(HOSTS_COMPARED).min()?;
        self.add(host, -cost, packer);
        Some(host)
    }

    /// Places the VMs as if there were no copies, and keeps the copies that fit around them.
    fn place_around(&mut self, movers: &[Mover], outage: &Outage, packer: &mut Packer) {
        let had = self.on_host.clone();
        outage
            .up
            .iter()
            .for_each(|host| self.add(host, -had[host], packer));
        let Packed::Found(places) = packer.pack(movers, None, &mut Steps::new(SMALL_FLEET_STEPS))
        else {
            self.shape.hosts = HostSet::default();
            return;
        };
        for (vm, host) in places {
            movers
                .iter()
                .filter(|it| it.vm == vm)
                .for_each(|it| packer.put(it, host, 1));
        }
        for host in outage.up.iter() {
            let admits = |packer: &Packer, vm| packer.ledger.admits_now(vm, host);
            while self.on_host[host] < had[host] && admits(packer, self.shape.vm) {
                self.add(host, 1, packer);
            }
        }
    }
}
