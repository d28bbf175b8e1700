//! Tries every order of moves and of hosts, for a small fleet on which the quick planner failed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use foldhash::HashSet;

use super::site::{Hop, Site, Status};
use super::waves::Batch;
use crate::judge::{Form, Seat};

/// The search is for fleets whose VMs that can move, times their hosts, are at most this.
const MOST_CHOICES: usize = 400;
/// It gives up once the states that it has kept hold this many seats of VMs, which bounds both its
/// time and its memory.
const MOST_SEATS: usize = 1_500_000;

pub(super) enum Searched {
    Found(Vec<Batch>),
    Impossible,
    GaveUp,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    /// Of the VMs that can move.
    seats: Vec<Seat>,
    /// The units that are back, as bits.
    back: u64,
    /// The unit that is being emptied.
    closed: Option<usize>,
}

/// What leads from one state to the next.
#[derive(Clone, Copy)]
enum Action {
    Close(usize),
    Migrate(Hop),
    BringBack,
}

struct Search<'x, 's> {
    site: &'x mut Site<'s>,
    /// The hosts that go down together.
    units: &'x [Vec<usize>],
    vms: Vec<usize>,
    /// The VMs on each unit that never move, and are restarted when it is back.
    stuck: Vec<Vec<usize>>,
    may_shut_down: bool,
}

impl Site<'_> {
    /// Looks for waves of one unit each that leave no VM behind which can move; with
    /// `may_shut_down`, none that has to. The site must be as it was found, and is left so.
    ///
    /// Whatever a wave of several hosts can do, those hosts can do one after the other. Single
    /// hosts as units therefore settle whether any plan exists.
    pub(super) fn search(&mut self, units: &[Vec<usize>], may_shut_down: bool) -> Searched {
        let may_move = |vm: &usize| {
            self.is_movable(*vm) && (self.moves_aside || self.pending.contains(self.host_of(*vm)))
        };
        let vms: Vec<_> = (0..self.roster.vms.len()).filter(may_move).collect();
        if vms.len() * self.roster.hosts.len() > MOST_CHOICES || units.len() >= 64 {
            return Searched::GaveUp;
        }
        let stuck_on = |hosts: &Vec<usize>| {
            let vms = hosts.iter().flat_map(|host| &self.on_host[*host]);
            vms.copied().filter(|vm| !self.is_movable(*vm)).collect()
        };
        let start = State {
            seats: vms.iter().map(|vm| self.ledger.seat(*vm)).collect(),
            back: 0,
            closed: None,
        };
        let mut search = Search {
            stuck: units.iter().map(stuck_on).collect(),
            site: self,
            units,
            vms,
            may_shut_down,
        };
        let searched = search.run(start.clone());
        search.enter(&start);
        let has_doubt = self.routes.has_doubt() || self.ledger.is_doubtful();
        match searched {
            Searched::Impossible if has_doubt => Searched::GaveUp,
            searched => searched,
        }
    }
}

impl Search<'_, '_> {
    /// Takes the states with the most hosts done first, and then those with the fewest moves made
    /// and still due.
    fn run(&mut self, start: State) -> Searched {
        let start = Rc::new(start);
        let mut seen = HashSet::from_iter([start.clone()]);
        // Each state, with the number of the one before it and the action that led from there.
        let mut trail = vec![(start, 0, Action::BringBack)];
        let mut queue = BinaryHeap::from([(0, Reverse(0), 0, Reverse(0))]);
        while let Some((done, _, moves, Reverse(at))) = queue.pop() {
            if done as usize == self.units.len() {
                return Searched::Found(self.batches_to(at, &trail));
            }
            if trail.len() * self.vms.len() > MOST_SEATS {
                return Searched::GaveUp;
            }
            for (action, next) in self.successors(&trail[at].0.clone()) {
                let next = Rc::new(next);
                if seen.insert(next.clone()) {
                    let moves = moves + usize::from(matches!(action, Action::Migrate(_)));
                    let due = next.closed.map_or(0, |unit| {
                        next.seats
                            .iter()
                            .filter(|seat| self.units[unit].contains(&seat.host))
                            .count()
                    });
                    queue.push((
                        next.back.count_ones(),
                        Reverse(moves + 2 * due),
                        moves,
                        Reverse(trail.len()),
                    ));
                    trail.push((next, at, action));
                }
            }
        }
        Searched::Impossible
    }

    fn successors(&mut self, state: &State) -> Vec<(Action, State)> {
        let Some(unit) = state.closed else {
            let pending = (0..self.units.len()).filter(|unit| state.back >> unit & 1 == 0);
            return pending
                .map(|unit| {
                    (
                        Action::Close(unit),
                        State {
                            closed: Some(unit),
                            ..state.clone()
                        },
                    )
                })
                .collect();
        };
        self.enter(state);
        let (site, hosts) = (&mut *self.site, &self.units[unit]);
        let mut successors = Vec::new();
        let left = site.leftovers_on(hosts);
        if left.is_none() || left.must_move == 0 && self.may_shut_down {
            let mut next = State {
                seats: state.seats.clone(),
                back: state.back | 1 << unit,
                closed: None,
            };
            for seat in next
                .seats
                .iter_mut()
                .filter(|seat| hosts.contains(&seat.host))
            {
                seat.form = Form::Restarted;
            }
            successors.push((Action::BringBack, next));
        }
        for (at, &vm) in self.vms.iter().enumerate() {
            let source = state.seats[at].host;
            if !site.is_movable(vm) || !site.moves_aside && !hosts.contains(&source) {
                continue;
            }
            let (route, fences) = (site.route(vm), site.ledger.fences(vm));
            for host in site.targets(&route).iter().rev() {
                if host != source && site.ledger.admits(vm, &fences, host) {
                    let mut next = state.clone();
                    next.seats[at] = Seat {
                        host,
                        form: Form::Migrated,
                    };
                    successors.push((Action::Migrate((vm, host)), next));
                }
            }
        }
        successors
    }

    /// Makes the site show a state.
    fn enter(&mut self, state: &State) {
        let mut seats: Vec<_> = self
            .vms
            .iter()
            .copied()
            .zip(state.seats.iter().copied())
            .collect();
        for (unit, hosts) in self.units.iter().enumerate() {
            let (status, form) = match state.closed {
                _ if state.back >> unit & 1 == 1 => (Status::Back, Form::Restarted),
                Some(closed) if closed == unit => (Status::Closed, Form::AsFound),
                _ => (Status::Pending, Form::AsFound),
            };
            hosts
                .iter()
                .for_each(|host| self.site.set_status(*host, status));
            seats.extend(self.stuck[unit].iter().map(|&vm| {
                (
                    vm,
                    Seat {
                        host: self.site.host_of(vm),
                        form,
                    },
                )
            }));
        }
        for (vm, seat) in seats {
            if self.site.ledger.seat(vm) != seat {
                self.site.reseat(vm, seat);
            }
        }
    }

    fn batches_to(&self, mut at: usize, trail: &[(Rc<State>, usize, Action)]) -> Vec<Batch> {
        let (mut batches, mut hops) = (Vec::new(), Vec::new());
        while at > 0 {
            let (_, before, action) = trail[at];
            match action {
                Action::Migrate(hop) => hops.insert(0, hop),
                Action::Close(unit) => batches.insert(
                    0,
                    Batch {
                        hosts: self.units[unit].clone(),
                        hops: std::mem::take(&mut hops),
                    },
                ),
                Action::BringBack => {}
            }
            at = before;
        }
        batches
    }
}
