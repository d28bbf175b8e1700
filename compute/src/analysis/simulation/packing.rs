//! Finds places for some VMs beside all that stays where it is: quickly, or by a search that also
//! proves that there are none.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::VmMove;
use crate::judge::{ColumnId, HostId, HostSet, Ledger, PodState, Position, VmId};

/// How many hosts with room a quick choice compares.
const HOSTS_COMPARED: usize = 16;
/// No search places more VMs than this. It bounds the depth of the recursion.
pub(crate) const MOST_SEARCHED: usize = 200;
/// So many of the VMs are each looked at for a proof by counting.
const MOST_COUNTED: usize = 48;
/// One search takes at most this share of all steps, so that a hard one leaves some for the rest.
const SEARCHES_AFFORDED: usize = 8;

/// A VM that needs a place on one of some hosts.
#[derive(Clone)]
pub(crate) struct Mover {
    pub(crate) vm: VmId,
    /// The VMs that go where it goes. Its needs in the ledger include theirs.
    pub(crate) along: Vec<VmId>,
    pub(crate) hosts: HostSet,
}

/// So many more VMs like one.
#[derive(Clone, Copy)]
pub(crate) struct Copies<'c> {
    pub(crate) of: &'c Mover,
    pub(crate) number: i32,
}

pub(crate) enum Packed {
    /// In an order in which the VMs can arrive.
    Found(Vec<VmMove>),
    Impossible,
    GaveUp,
}

/// How often searches may still compare a VM with a host. Unlike a time, it gives the same answers
/// on every machine.
pub(crate) struct Steps {
    left: usize,
    of_one_search: usize,
}

/// Places VMs in a ledger, which is as before once the packer is dropped.
pub(crate) struct Packer<'p, 'l> {
    pub(crate) ledger: &'p mut Ledger<'l>,
    /// A proof must do without the rules between pods where those are in doubt.
    pub(crate) ignores_rules: bool,
    journal: Vec<(VmId, Position, i32)>,
}

struct Search<'s> {
    /// Those whose order matters come first.
    movers: Vec<&'s Mover>,
    ordered: usize,
    copies: Option<Copies<'s>>,
    /// No rule between pods tells hosts apart.
    is_plain: bool,
    places: Vec<Option<HostId>>,
    arrivals: Vec<VmMove>,
    seen: HashSet<Vec<Option<HostId>>>,
    steps: usize,
}

impl Mover {
    pub(crate) fn alone(vm: VmId, hosts: HostSet) -> Self {
        let along = Vec::new();
        Self { vm, along, hosts }
    }

    /// The VM and those that go with it.
    pub(crate) fn vms(&self) -> impl Iterator<Item = VmId> {
        [self.vm].into_iter().chain(self.along.iter().copied())
    }
}

impl Steps {
    pub(crate) fn new(left: usize) -> Self {
        Self {
            left,
            of_one_search: left / SEARCHES_AFFORDED,
        }
    }

    pub(crate) fn are_spent(&self) -> bool {
        self.left == 0
    }

    pub(crate) fn spend(&mut self, steps: usize) {
        self.left = self.left.saturating_sub(steps);
    }

    pub(crate) fn raise_to(&mut self, steps: usize) {
        self.left = self.left.max(steps);
    }

    /// Runs a search, which counts down the steps that it gets.
    pub(crate) fn afford<R>(&mut self, search: impl FnOnce(&mut usize) -> R) -> R {
        let given = self.left.min(self.of_one_search);
        let mut left = given;
        let result = search(&mut left);
        self.spend(given - left);
        result
    }
}

impl<'p, 'l> Packer<'p, 'l> {
    pub(crate) fn new(ledger: &'p mut Ledger<'l>) -> Self {
        Self {
            ledger,
            ignores_rules: false,
            journal: Vec::new(),
        }
    }

    /// The hosts that would take a VM now.
    pub(crate) fn open(&self, mover: &Mover) -> impl Iterator<Item = HostId> {
        let closed = match self.ignores_rules {
            true => Default::default(),
            false => self.ledger.closed_hosts(mover.vm),
        };
        mover
            .hosts
            .iter()
            .filter(move |host| self.ledger.admits(mover.vm, &closed, *host))
    }

    /// Puts so many of a VM on a host, without judging that.
    pub(crate) fn put(&mut self, mover: &Mover, host: HostId, number: i32) {
        for vm in mover.vms() {
            self.count(vm, PodState::Migrated.on(host), number);
        }
    }

    /// Moves a VM that runs, without judging that.
    pub(crate) fn shift(&mut self, vm: VmId, host: HostId) {
        self.count(vm, self.ledger.position(vm), -1);
        self.count(vm, PodState::Migrated.on(host), 1);
    }

    fn count(&mut self, vm: VmId, position: Position, number: i32) {
        self.ledger.count(vm, position, number);
        self.journal.push((vm, position, number));
    }

    pub(crate) fn mark(&self) -> usize {
        self.journal.len()
    }

    pub(crate) fn roll_back(&mut self, mark: usize) {
        for (vm, position, number) in self.journal.drain(mark..) {
            self.ledger.count(vm, position, -number);
        }
    }

    /// The VMs with the fewest hosts first, and then the largest.
    pub(crate) fn hardest_first<'m>(&self, movers: &'m [Mover]) -> Vec<&'m Mover> {
        let (room, mut order) = (&self.ledger.room, Vec::from_iter(movers));
        let any = movers
            .iter()
            .find_map(|it| it.hosts.first())
            .unwrap_or_default();
        order.sort_by_cached_key(|it| {
            let share = room.share_of(it.vm, any);
            (
                it.hosts.len().min(movers.len()),
                Reverse(share),
                room.size_of(it.vm),
                it.vm,
            )
        });
        order
    }

    /// The open host on which a VM leaves the least unused, or takes the fewest places of `copies`.
    pub(crate) fn best_host(&mut self, mover: &Mover, copies: Option<&Mover>) -> Option<HostId> {
        let hosts = Vec::from_iter(self.open(mover).take(HOSTS_COMPARED));
        hosts.into_iter().min_by_key(|&host| {
            let lost = copies
                .filter(|it| it.hosts.contains(host))
                .map_or(0, |copy| {
                    let (mark, before) = (self.mark(), self.ledger.room.slots(copy.vm, host).0);
                    self.put(mover, host, 1);
                    let after = self.ledger.room.slots(copy.vm, host).0;
                    self.roll_back(mark);
                    before - after
                });
            (
                lost,
                Reverse(self.ledger.room.fullness_with(mover.vm, host)),
            )
        })
    }

    /// Places what it quickly can, and leaves that in the ledger. Also returns the other VMs.
    pub(crate) fn place_quickly<'m>(
        &mut self,
        movers: &'m [Mover],
        copies: Option<&Mover>,
    ) -> (Vec<VmMove>, Vec<&'m Mover>) {
        let (mut places, mut waiting) = (Vec::new(), self.hardest_first(movers));
        loop {
            let before = waiting.len();
            waiting.retain(|mover| {
                let host = self.best_host(mover, copies);
                host.inspect(|host| self.put(mover, *host, 1));
                places.extend(host.map(|host| (mover.vm, host)));
                host.is_none()
            });
            // One arrival can satisfy another VM's affinity or spread.
            let may_follow = waiting
                .iter()
                .any(|it| self.ledger.inter_pod.is_ordered(it.vm));
            if waiting.len() == before || !may_follow {
                return (places, waiting);
            }
        }
    }

    /// Places up to so many copies, and leaves them in the ledger. Returns how many went where.
    pub(crate) fn fill(&mut self, Copies { of, mut number }: Copies) -> Vec<(HostId, i32)> {
        let (mut filled, is_free) = (Vec::new(), !self.ledger.inter_pod.has_rules(of.vm));
        let mut hosts = of.hosts.filter(|host| self.ledger.room.fits(of.vm, host));
        let mut order = Vec::from_iter(hosts.iter());
        if !is_free {
            // Where the first one goes may bind the others.
            order.sort_by_cached_key(|host| Reverse(self.ledger.room.slots(of.vm, *host).0));
        }
        while number > 0 {
            let before = filled.len();
            for &host in &order {
                let is_open = hosts.contains(host)
                    && (is_free || !self.ledger.closed_hosts(of.vm).contains(host));
                if is_open && number > 0 {
                    let slots = self.ledger.room.slots(of.vm, host).0;
                    let more = slots.min(if is_free { number } else { 1 });
                    hosts.set(host, slots > more);
                    self.put(of, host, more);
                    filled.push((host, more));
                    number -= more;
                }
            }
            if filled.len() == before {
                break;
            }
        }
        filled
    }

    fn holds(&mut self, copies: Option<Copies>) -> bool {
        let mark = self.mark();
        let holds = copies
            .is_none_or(|it| self.fill(it).iter().map(|(_, more)| more).sum::<i32>() == it.number);
        self.roll_back(mark);
        holds
    }

    /// Places for all the VMs and copies, found quickly or else by a search.
    pub(crate) fn pack(
        &mut self,
        movers: &[Mover],
        copies: Option<Copies>,
        steps: &mut Steps,
    ) -> Packed {
        let mark = self.mark();
        let (places, left) = self.place_quickly(movers, copies.map(|it| it.of));
        let is_done = left.is_empty() && self.holds(copies);
        self.roll_back(mark);
        if is_done {
            Packed::Found(places)
        } else {
            self.search(movers, copies, steps)
        }
    }

    /// Tries every place for every VM, as far as the steps allow.
    pub(crate) fn search(
        &mut self,
        movers: &[Mover],
        copies: Option<Copies>,
        steps: &mut Steps,
    ) -> Packed {
        let with_room = |mover: &Mover| Mover {
            hosts: mover
                .hosts
                .filter(|host| self.ledger.room.fits(mover.vm, host)),
            vm: mover.vm,
            along: mover.along.clone(),
        };
        let movers = Vec::from_iter(movers.iter().map(with_room));
        let mut order = self.hardest_first(&movers);
        if self.is_outnumbered(&order, copies) {
            return Packed::Impossible;
        }
        if movers.len() > MOST_SEARCHED {
            return Packed::GaveUp;
        }
        let rules = &self.ledger.inter_pod;
        let is_ordered = |mover: &Mover| !self.ignores_rules && rules.is_ordered(mover.vm);
        order.sort_by_key(|it| !is_ordered(it));
        let mut all = movers.iter().chain(copies.map(|it| it.of));
        let mut search = Search {
            ordered: order.partition_point(|it| is_ordered(it)),
            is_plain: self.ignores_rules || all.all(|it| !rules.has_rules(it.vm)),
            places: vec![None; order.len()],
            movers: order,
            copies,
            arrivals: Vec::new(),
            seen: HashSet::default(),
            steps: 0,
        };
        let mark = self.mark();
        let is_found = steps.afford(|left| {
            search.steps = *left;
            let is_found = self.place_rest(&mut search);
            *left = search.steps;
            is_found
        });
        self.roll_back(mark);
        match is_found {
            Some(true) => Packed::Found(search.arrivals),
            Some(false) => Packed::Impossible,
            None => Packed::GaveUp,
        }
    }

    /// A proof by counting: the VMs that are kept to the hosts of one of them need more than those
    /// have, or those that are at least as large as it outnumber its places.
    fn is_outnumbered(&self, movers: &[&Mover], copies: Option<Copies>) -> bool {
        let room = &self.ledger.room;
        let all = movers.iter().map(|it| (*it, 1));
        let all = Vec::from_iter(all.chain(copies.map(|it| (it.of, it.number))));
        let everywhere = all
            .iter()
            .fold(HostSet::default(), |hosts, (it, _)| hosts | &it.hosts);
        movers.iter().any(|it| it.hosts.is_empty())
            || self.lacks_volume(&all, &everywhere)
            || all.iter().take(MOST_COUNTED).any(|(one, _)| {
                let mut kept = all.clone();
                kept.retain(|(it, _)| it.hosts.is_subset(&one.hosts));
                let is_as_large = |other: &Mover| {
                    let mut needs = room.needs(one.vm).iter();
                    needs.all(|&(column, need)| self.need(other, column) >= need)
                };
                let larger = kept
                    .iter()
                    .filter(|(it, _)| it.along.is_empty() && is_as_large(it));
                let larger: i64 = larger.map(|(_, number)| i64::from(*number)).sum();
                let slots = one
                    .hosts
                    .iter()
                    .map(|host| i64::from(room.slots(one.vm, host).0));
                !room.needs(one.vm).is_empty() && larger > slots.sum()
                    || self.lacks_volume(&kept, &one.hosts)
            })
    }

    fn lacks_volume(&self, movers: &[(&Mover, i32)], hosts: &HostSet) -> bool {
        let room = &self.ledger.room;
        room.columns().any(|column| {
            let needs = movers
                .iter()
                .map(|(it, number)| self.need(it, column) * i128::from(*number));
            needs.sum::<i128>()
                > hosts
                    .iter()
                    .map(|host| room.free(host, column).max(0))
                    .sum()
        })
    }

    pub(crate) fn need(&self, mover: &Mover, column: ColumnId) -> i128 {
        let mut needs = self.ledger.room.needs(mover.vm).iter();
        needs
            .find(|(at, _)| *at == column)
            .map_or(0, |(_, need)| *need)
    }

    /// Whether the VMs without a place all find one; `None` once the steps are spent.
    fn place_rest(&mut self, search: &mut Search) -> Option<bool> {
        let waiting =
            Vec::from_iter((0..search.movers.len()).filter(|at| search.places[*at].is_none()));
        let Some(&first) = waiting.first() else {
            return Some(self.holds(search.copies));
        };
        let mut usable = HostSet::default();
        for mover in waiting.iter().map(|at| search.movers[*at]) {
            search.steps = search.steps.checked_sub(mover.hosts.len() + 1)?;
            let fitting = mover
                .hosts
                .filter(|host| self.ledger.room.fits(mover.vm, host));
            if fitting.is_empty() {
                return Some(false);
            }
            usable |= &fitting;
        }
        let rest = Vec::from_iter(waiting.iter().map(|at| (search.movers[*at], 1)));
        if self.lacks_volume(&rest, &usable) || search.is_plain && !self.holds(search.copies) {
            return Some(false);
        }
        if search.ordered > 1
            && first <= search.ordered
            && !search.seen.insert(search.places.clone())
        {
            return Some(false);
        }
        for at in waiting
            .into_iter()
            .take_while(|at| *at == first || *at < search.ordered)
            .collect::<Vec<_>>()
        {
            let (mover, mark) = (search.movers[at], self.mark());
            for host in self.choices(search, at) {
                self.put(mover, host, 1);
                search.places[at] = Some(host);
                search.arrivals.push((mover.vm, host));
                if self.place_rest(search)? {
                    return Some(true);
                }
                search.arrivals.pop();
                search.places[at] = None;
                self.roll_back(mark);
            }
        }
        Some(false)
    }

    /// The hosts to try for a VM, the fullest first. Like VMs take hosts in their order, and of like
    /// hosts only the first is tried.
    fn choices(&self, search: &Search, at: usize) -> Vec<HostId> {
        let (mover, room) = (search.movers[at], &self.ledger.room);
        let mut hosts = Vec::from_iter(self.open(mover));
        if search.is_plain && search.ordered == 0 {
            let twin = at.checked_sub(1).filter(|before| {
                let other = search.movers[*before];
                room.size_of(other.vm) == room.size_of(mover.vm)
                    && other.hosts.iter().eq(mover.hosts.iter())
            });
            let (least, mut kinds) = (twin.and_then(|it| search.places[it]), HashSet::default());
            hosts.retain(|&host| {
                let rest = search.movers[at..]
                    .iter()
                    .copied()
                    .chain(search.copies.map(|it| it.of));
                let free = room.columns().map(|column| room.free(host, column));
                let kind = free.chain(rest.map(|it| it.hosts.contains(host).into()));
                Some(host) >= least && kinds.insert(Vec::from_iter(kind))
            });
        }
        hosts.sort_by_cached_key(|host| Reverse(room.fullness_with(mover.vm, *host)));
        hosts
    }
}

impl Drop for Packer<'_, '_> {
    fn drop(&mut self) {
        self.roll_back(0);
    }
}
