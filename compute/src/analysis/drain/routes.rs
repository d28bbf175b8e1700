//! The judge's verdicts on moves, asked once for each distinct VM and kind of source.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::Roster;
use super::host_set::HostSet;
use crate::fit::Judge;
use crate::fleet::{Fleet, Group, as_source};
use crate::host::Host;
use crate::vm::{Answer, Demands, Verdict};

/// A host before its maintenance, or with `is_back` after it.
#[derive(Clone, Copy)]
pub(super) struct Stage {
    pub(super) host: usize,
    pub(super) is_back: bool,
}

pub(super) struct Routes<'s, 'b> {
    map: Map<'s, 'b>,
    shapes: Vec<Shape<'s, 'b>>,
    /// The shapes of each VM as it runs, and as it would start.
    shapes_of_vm: Vec<[usize; 2]>,
}

/// Ties the roster's numbers to a fleet that holds each host as it is and as it will return.
struct Map<'s, 'b> {
    fleet: &'s Fleet<'b>,
    roster: &'s Roster<'s>,
    /// Each host of the roster in its two stages, one after the other.
    stages: Vec<&'s Host>,
    /// Hosts on which like VMs get the same CPU.
    parts: Vec<Group<'b>>,
    part_of_stage: Vec<usize>,
}

/// What all VMs with equal demands share.
struct Shape<'s, 'b> {
    demands: &'s Demands,
    /// With the number of the judge's cell for each stage of each host.
    judge: Option<(Judge<'s, 'b>, Arc<[usize]>)>,
    verdicts: HashSet<Arc<Verdict>>,
    /// By the parts that a VM began on and that it is on.
    routes: HashMap<[usize; 2], Arc<Route>>,
}

/// Where a VM may go from one kind of host, if the target has room.
pub(super) struct Route {
    /// The hosts that are known to take it before their maintenance.
    pub(super) before: HostSet,
    pub(super) after: HostSet,
    /// The hosts that are not known to refuse it, at one time or the other.
    pub(super) possible: HostSet,
    /// How many hosts are known to take it, at one time or the other.
    pub(super) breadth: usize,
    /// Some host is known to take it once the whole maintenance is over.
    pub(super) has_final_home: bool,
    /// A host may or may not take it.
    pub(super) has_doubt: bool,
    verdict_of_cell: Vec<Arc<Verdict>>,
    cell_of_stage: Arc<[usize]>,
}

impl Stage {
    fn number(self) -> usize {
        self.host * 2 + usize::from(self.is_back)
    }
}

impl Route {
    pub(super) fn verdict(&self, target: Stage) -> &Arc<Verdict> {
        &self.verdict_of_cell[self.cell_of_stage[target.number()]]
    }
}

fn address(host: &Host) -> usize {
    std::ptr::from_ref(host).addr()
}

/// For each stage, the number of the group that has it.
fn places<'g, 'h: 'g>(stages: &[&Host], groups: impl Iterator<Item = &'g Group<'h>>) -> Vec<usize> {
    let members = groups
        .enumerate()
        .flat_map(|(at, group)| group.hosts().iter().map(move |host| (address(host), at)));
    let members: HashMap<_, _> = members.collect();
    stages.iter().map(|host| members[&address(host)]).collect()
}

impl<'s, 'b> Routes<'s, 'b> {
    /// `fleet` holds the roster's hosts and all of `returning`, which are hosts as they come back.
    pub(super) fn new(
        fleet: &'s Fleet<'b>,
        roster: &'s Roster<'s>,
        returning: &[(usize, &'s Host)],
    ) -> Self {
        let mut stages: Vec<_> = roster.hosts.iter().flat_map(|host| [*host; 2]).collect();
        for &(host, after) in returning {
            stages[Stage {
                host,
                is_back: true,
            }
            .number()] = after;
        }
        let parts = fleet
            .groups()
            .iter()
            .flat_map(|group| group.split_with_keys(as_source));
        let parts: Vec<_> = parts.map(|(_, part)| part).collect();
        let (mut by_address, mut by_value) = (HashMap::default(), HashMap::default());
        let mut shapes = Vec::new();
        let mut shape_of = |demands: &'s Demands| {
            *by_address
                .entry(std::ptr::from_ref(demands))
                .or_insert_with(|| {
                    *by_value.entry(demands).or_insert_with(|| {
                        shapes.push(Shape {
                            demands,
                            judge: None,
                            verdicts: HashSet::default(),
                            routes: HashMap::default(),
                        });
                        shapes.len() - 1
                    })
                })
        };
        let shapes_of_vm = roster
            .vms
            .iter()
            .map(|(vm, _)| [shape_of(vm.live_demands()), shape_of(&vm.demands)])
            .collect();
        Self {
            map: Map {
                fleet,
                roster,
                part_of_stage: places(&stages, parts.iter()),
                stages,
                parts,
            },
            shapes,
            shapes_of_vm,
        }
    }

    /// Judges the first moves of these VMs on all cores. Other moves are judged when asked for.
    pub(super) fn prepare(&mut self, vms: &[usize]) {
        let mut wanted = vec![BTreeSet::new(); self.shapes.len()];
        for &vm in vms {
            wanted[self.shapes_of_vm[vm][0]].extend(self.map.first_part(vm));
        }
        let map = &self.map;
        self.shapes
            .par_iter_mut()
            .zip(wanted)
            .for_each(|(shape, parts)| {
                for part in parts {
                    shape.route(map, [part; 2]);
                }
            });
    }

    /// The route of a VM that is now on `from`. It keeps the CPU that it began with.
    pub(super) fn of(&mut self, vm: usize, from: Stage) -> Arc<Route> {
        let now = self.map.part_of_stage[from.number()];
        let parts = [self.map.first_part(vm).unwrap_or(now), now];
        self.shapes[self.shapes_of_vm[vm][0]].route(&self.map, parts)
    }

    /// The verdict on a cold start of a VM.
    pub(super) fn start(&mut self, vm: usize, on: Stage) -> &Verdict {
        let (judge, cells) = self.shapes[self.shapes_of_vm[vm][1]].judge(&self.map);
        &judge.cells()[cells[on.number()]].start
    }

    /// Whether any route so far has a host that may or may not take its VM.
    pub(super) fn has_doubt(&self) -> bool {
        self.shapes
            .iter()
            .flat_map(|shape| shape.routes.values())
            .any(|route| route.has_doubt)
    }
}

impl Map<'_, '_> {
    fn first_part(&self, vm: usize) -> Option<usize> {
        let host = self.roster.vms[vm].1?;
        Some(
            self.part_of_stage[Stage {
                host,
                is_back: false,
            }
            .number()],
        )
    }
}

impl<'s, 'b> Shape<'s, 'b> {
    fn judge(&mut self, map: &Map<'s, 'b>) -> &(Judge<'s, 'b>, Arc<[usize]>) {
        self.judge.get_or_insert_with(|| {
            let judge = Judge::new(map.fleet, self.demands);
            let cells = places(&map.stages, judge.cells().iter().map(|cell| &cell.hosts));
            (judge, cells.into())
        })
    }

    fn route(&mut self, map: &Map<'s, 'b>, parts @ [first, now]: [usize; 2]) -> Arc<Route> {
        if let Some(route) = self.routes.get(&parts) {
            return route.clone();
        }
        let (judge, cell_of_stage) = self.judge(map);
        let (verdicts, cell_of_stage) = (
            judge.moves(&map.parts[first], &map.parts[now]),
            cell_of_stage.clone(),
        );
        let mut shared = |verdict: Verdict| {
            let verdict = self
                .verdicts
                .get(&verdict)
                .cloned()
                .unwrap_or_else(|| Arc::new(verdict));
            self.verdicts.insert(verdict.clone());
            verdict
        };
        let mut verdict_of_cell: Vec<_> = verdicts.into_iter().map(&mut shared).collect();
        // What a guest took from its first host, such as its XSAVE layout, binds every later move.
        if first != now {
            let direct = self.route(map, [first; 2]);
            for (verdict, direct) in verdict_of_cell.iter_mut().zip(&direct.verdict_of_cell) {
                if direct.answer > verdict.answer {
                    verdict.clone_from(direct);
                }
            }
        }
        let count = map.roster.hosts.len();
        let answer =
            |host, is_back| verdict_of_cell[cell_of_stage[Stage { host, is_back }.number()]].answer;
        let best = |host| answer(host, false).min(answer(host, true));
        let route = Arc::new(Route {
            before: HostSet::of(count, |host| answer(host, false) == Answer::Yes),
            after: HostSet::of(count, |host| answer(host, true) == Answer::Yes),
            possible: HostSet::of(count, |host| best(host) != Answer::No),
            breadth: (0..count).filter(|host| best(*host) == Answer::Yes).count(),
            has_final_home: (0..count).any(|host| answer(host, true) == Answer::Yes),
            has_doubt: verdict_of_cell
                .iter()
                .any(|verdict| verdict.answer == Answer::Unknown),
            verdict_of_cell,
            cell_of_stage,
        });
        self.routes.insert(parts, route.clone());
        route
    }
}
