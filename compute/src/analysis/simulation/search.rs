//! Tries every order of moves and of hosts, for a small fleet on which the quick planner failed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use foldhash::HashSet;

use super::{HostPhase, MovePolicy, Simulation, VmMove};
use crate::judge::{HostId, PodState, Position, VmId};

/// The search is for fleets whose VMs that can move, times their hosts, are at most this.
const MOST_CHOICES: usize = 400;
/// It gives up once the states that it has kept hold this many positions of VMs, which bounds both its
/// time and its memory.
const MOST_POSITIONS: usize = 1_500_000;

/// Some hosts, and the moves that empty them, by number.
#[derive(Clone, Debug, Default)]
pub(crate) struct WavePlan {
    pub(crate) hosts: Vec<HostId>,
    pub(crate) moves: Vec<VmMove>,
}

pub(crate) enum Searched {
    Found(Vec<WavePlan>),
    Impossible,
    GaveUp,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    /// Of the VMs that can move.
    positions: Vec<Position>,
    /// The units that are back, as bits.
    back: u64,
    /// The unit that is being emptied.
    closed: Option<usize>,
}

/// What leads from one state to the next.
#[derive(Clone, Copy)]
enum Action {
    Close(usize),
    Migrate(VmMove),
    BringBack,
}

struct Search<'x, 's> {
    simulation: &'x mut Simulation<'s>,
    /// The hosts that go down together.
    units: &'x [Vec<HostId>],
    vms: Vec<VmId>,
    /// The VMs on each unit that never move, and are restarted when it is back.
    stuck: Vec<Vec<VmId>>,
    may_shut_down: bool,
}

impl Simulation<'_> {
    /// Looks for waves of one unit each that leave no VM behind which can move; with
    /// `may_shut_down`, none that has to. The simulation must be as it was found, and is left so.
    ///
    /// Whatever a wave of several hosts can do, those hosts can do one after the other. Single
    /// hosts as units therefore settle whether any plan exists.
    pub(crate) fn search(&mut self, units: &[Vec<HostId>], may_shut_down: bool) -> Searched {
        let may_move = |vm: &VmId| {
            self.is_movable(*vm) && (self.moves_aside || self.pending.contains(self.host_of(*vm)))
        };
        let vms: Vec<_> = self.scope.vms.keys().filter(may_move).collect();
        if vms.len() * self.scope.hosts.len() > MOST_CHOICES || units.len() >= 64 {
            return Searched::GaveUp;
        }
        let stuck_on = |hosts: &Vec<HostId>| {
            let vms = hosts.iter().flat_map(|host| &self.on_host[*host]);
            vms.copied()
                .filter(|vm| self.policies[*vm] == MovePolicy::Stays)
                .collect()
        };
        let start = State {
            positions: vms.iter().map(|vm| self.ledger.position(*vm)).collect(),
            back: 0,
            closed: None,
        };
        let mut search = Search {
            stuck: units.iter().map(stuck_on).collect(),
            simulation: self,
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
                return Searched::Found(self.waves_to(at, &trail));
            }
            if trail.len() * self.vms.len() > MOST_POSITIONS {
                return Searched::GaveUp;
            }
            for (action, next) in self.successors(&trail[at].0.clone()) {
                let next = Rc::new(next);
                if seen.insert(next.clone()) {
                    let moves = moves + usize::from(matches!(action, Action::Migrate(_)));
                    let due = next.closed.map_or(0, |unit| {
                        next.positions
                            .iter()
                            .filter(|position| self.units[unit].contains(&position.host))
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
        let (simulation, hosts) = (&mut *self.simulation, &self.units[unit]);
        let mut successors = Vec::new();
        let left = simulation.leftovers_on(hosts);
        if left.is_none() || left.must_move == 0 && self.may_shut_down {
            let mut next = State {
                positions: state.positions.clone(),
                back: state.back | 1 << unit,
                closed: None,
            };
            for position in next
                .positions
                .iter_mut()
                .filter(|position| hosts.contains(&position.host))
            {
                position.state = PodState::Restarted;
            }
            for &host in hosts {
                for vm in simulation.held_away_from(host) {
                    if let Ok(at) = self.vms.binary_search(&vm) {
                        next.positions[at] = PodState::Migrated.on(host);
                    }
                }
            }
            successors.push((Action::BringBack, next));
        }
        for (at, &vm) in self.vms.iter().enumerate() {
            let source = state.positions[at].host;
            if !simulation.is_movable(vm) || !simulation.moves_aside && !hosts.contains(&source) {
                continue;
            }
            let (route, closed) = (simulation.route(vm), simulation.ledger.closed_hosts(vm));
            for host in simulation.targets(&route).iter().rev() {
                if host != source && simulation.ledger.admits(vm, &closed, host) {
                    let mut next = state.clone();
                    next.positions[at] = PodState::Migrated.on(host);
                    successors.push((Action::Migrate((vm, host)), next));
                }
            }
        }
        successors
    }

    /// Makes the simulation show a state.
    fn enter(&mut self, state: &State) {
        let mut positions: Vec<_> = self
            .vms
            .iter()
            .copied()
            .zip(state.positions.iter().copied())
            .collect();
        for (unit, hosts) in self.units.iter().enumerate() {
            let (phase, pod) = match state.closed {
                _ if state.back >> unit & 1 == 1 => (HostPhase::Back, PodState::Restarted),
                Some(closed) if closed == unit => (HostPhase::Closed, PodState::AsFound),
                _ => (HostPhase::Pending, PodState::AsFound),
            };
            hosts
                .iter()
                .for_each(|host| self.simulation.set_phase(*host, phase));
            positions.extend(self.stuck[unit].iter().map(|&vm| {
                (
                    vm,
                    Position {
                        host: self.simulation.host_of(vm),
                        state: pod,
                    },
                )
            }));
        }
        for (vm, position) in positions {
            if self.simulation.ledger.position(vm) != position {
                self.simulation.reposition(vm, position);
            }
        }
    }

    fn waves_to(&self, mut at: usize, trail: &[(Rc<State>, usize, Action)]) -> Vec<WavePlan> {
        let (mut plans, mut moves) = (Vec::new(), Vec::new());
        while at > 0 {
            let (_, before, action) = trail[at];
            match action {
                Action::Migrate(vm_move) => moves.insert(0, vm_move),
                Action::Close(unit) => plans.insert(
                    0,
                    WavePlan {
                        hosts: self.units[unit].clone(),
                        moves: std::mem::take(&mut moves),
                    },
                ),
                Action::BringBack => {}
            }
            at = before;
        }
        plans
    }
}
