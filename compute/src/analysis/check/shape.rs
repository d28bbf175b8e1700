//! The verdicts that all VMs with equal demands share.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use rayon::prelude::*;

use super::{Checked, Move, Outcome, Stranded, why_stuck};
use crate::analysis::HostList;
use crate::fit::{Cell, Judge, Judged, by_verdict};
use crate::fleet::{Fleet, Group, names_in};
use crate::text::some_of;
use crate::vm::{Answer, Finding, Topic, Verdict, Vm};

pub(super) struct Shape<'j, 'a> {
    /// Judges the VMs as their next start makes them.
    next: &'j Judge<'j, 'a>,
    /// Judges the VMs as they run.
    live: &'j Judge<'j, 'a>,
    drained: &'j BTreeSet<&'j str>,
    /// Whether every host is a Node, and so has the name that a VM's definition uses for it.
    has_true_names: bool,
    can_start: Answer,
    starts_on: HostList<'a>,
    refused: Arc<[Judged<'a>]>,
    /// The warnings and gaps of the starts.
    remarks: Verdict,
    /// By the part of the fleet that a VM runs on.
    from_part: HashMap<usize, Routes<'a>>,
    from_anywhere: Option<MoveSummary<'a>>,
}

/// Where a guest can go from one kind of host.
struct Routes<'a> {
    to: HostList<'a>,
    /// Why the other hosts do not take it.
    blocked: Arc<[Judged<'a>]>,
    /// Why no host outside the drain takes it, if none does.
    dead_end: Option<Arc<[Judged<'a>]>>,
    remarks: Verdict,
    /// Where it could go after a restart, if that changes it and it has next to no target now.
    after_restart: Option<HostList<'a>>,
}

/// The part of a VM's result that is about moving.
#[derive(Clone)]
struct MoveSummary<'a> {
    /// `None` where there is no source, or no other host.
    answer: Option<Answer>,
    moves: Arc<[Move<'a>]>,
    blocked: Option<Arc<[Judged<'a>]>>,
    cause: Option<Arc<Finding>>,
    stranded: Option<Stranded<'a>>,
    remarks: Verdict,
}

impl<'j, 'a> Shape<'j, 'a> {
    pub(super) fn new(
        fleet: &Fleet,
        start: &'j Judge<'j, 'a>,
        live: &'j Judge<'j, 'a>,
        drained: &'j BTreeSet<&'j str>,
    ) -> Self {
        let starts = || start.cells().iter().map(|cell| (cell, &cell.start));
        let (starts_on, remarks) = accepting(starts());
        Self {
            next: start,
            live,
            drained,
            has_true_names: fleet
                .groups()
                .iter()
                .flat_map(Group::hosts)
                .all(|host| host.node.is_some()),
            can_start: starts()
                .map(|(_, verdict)| verdict.answer)
                .min()
                .unwrap_or(Answer::No),
            starts_on,
            refused: refusing(starts()).into(),
            remarks,
            from_part: HashMap::new(),
            from_anywhere: None,
        }
    }

    /// `source` is the part of the fleet that `host` is in, with its number.
    pub(super) fn check(
        &mut self,
        vm: &'a Vm,
        host: Option<&'a str>,
        source: Option<(usize, &Group)>,
    ) -> Checked<'a> {
        let mut moving = match host.zip(source) {
            Some((host, (at, part))) => self.running_on(host, at, part),
            None => self.running_anywhere(),
        };
        moving.remarks.merge(&self.remarks);
        // What was assumed of the definition matters most where no host accepts it.
        moving.remarks.merge(&vm.demands.remarks);
        let elsewhere = host.filter(|_| source.is_none());
        if let Some(host) = elsewhere {
            let mut cause = Finding::new(
                Topic::Evidence,
                "its own host is not among those given",
                "give that host too, under that name",
            );
            cause.names.insert(host.to_owned());
            (moving.answer, moving.cause) = (Some(Answer::Unknown), Some(cause.into()));
        } else if moving.answer.is_none() && (host.is_some() || vm.is_reported_running) {
            moving.answer = Some(if host.is_some() {
                Answer::No
            } else {
                Answer::Unknown
            });
        }
        if vm.restart_pending {
            moving.remarks.warn(Finding::new(
                Topic::Definition,
                "restart pending: it runs with another CPU than its definition gives",
                vm.demands.platform.cold_start,
            ));
        }
        // A capture may be named otherwise than its host, and so be this VM's after all.
        let is_spared = vm.stopped || elsewhere.is_some() && self.has_true_names;
        let is_pinned = !self.live.pins().is_empty();
        let can_move = if is_pinned {
            Answer::No
        } else {
            moving.answer.unwrap_or(Answer::Yes)
        };
        let may_be_on = |name: &&str| {
            moving
                .moves
                .iter()
                .any(|route| route.from.binary_search(name).is_ok())
        };
        let is_evicted = !is_spared && self.drained.iter().any(may_be_on);
        let mut checked = Checked {
            name: &vm.name,
            kind: vm.kind,
            host,
            ok: false,
            outcome: Outcome::Unknown,
            can_start: self.can_start,
            can_move: (!vm.stopped && (is_pinned || moving.answer.is_some())).then_some(can_move),
            restart_pending: vm.restart_pending,
            starts_on: self.starts_on.clone(),
            refused: self.refused.clone(),
            not_migratable: self.live.pins().to_vec(),
            moves: moving.moves,
            blocked: moving.blocked,
            move_cause: moving.cause.filter(|_| !(is_pinned && elsewhere.is_some())),
            kept_off: Vec::new(),
            stranded: moving.stranded.filter(|_| !is_spared),
            eviction: None,
            strategy: vm.pod_eviction().filter(|_| is_evicted),
            warnings: moving.remarks.warnings,
            not_checked: moving.remarks.not_checked,
        };
        checked.conclude();
        checked
    }

    fn running_on(&mut self, host: &'a str, at: usize, part: &Group) -> MoveSummary<'a> {
        let routes = self.from_part.entry(at).or_insert_with(|| {
            let mut routes = Routes::of(self.live, part, self.drained);
            routes.remarks.warnings.extend(self.live.review(Some(part)));
            if routes.to.len() <= 1 && !std::ptr::eq(self.next, self.live) {
                routes.after_restart = Some(Routes::of(self.next, part, self.drained).to);
            }
            routes
        });
        let dead_end = routes
            .dead_end
            .clone()
            .filter(|_| self.drained.contains(host));
        let answer = routes.answer_from(&[host]);
        let is_target = |name: &str| name != host && !self.drained.contains(name);
        let is_freed_by_restart = answer == Some(Answer::No)
            && self.starts_on.contains(host)
            && routes
                .after_restart
                .as_ref()
                .is_some_and(|to| to.iter().any(is_target));
        let cause = is_freed_by_restart.then(|| Finding {
            remedy: format!(
                "{}, as its definition no longer has that obstacle",
                self.next.platform().cold_start
            )
            .into(),
            ..why_stuck(&routes.blocked, Some(host), self.live.pins())
        });
        MoveSummary {
            answer,
            moves: [Move {
                from: vec![host],
                to: routes.to.leaving(&[host]),
                answer: answer.unwrap_or(Answer::No),
            }]
            .into(),
            blocked: Some(routes.blocked.clone()),
            cause: cause.map(Arc::new),
            stranded: dead_end.map(|refused| Stranded::new(vec![host], false, refused)),
            remarks: routes.remarks.clone(),
        }
    }

    /// For a VM that may be on any host where it can start, or could before a cordon or a taint.
    fn running_anywhere(&mut self) -> MoveSummary<'a> {
        let (judge, drained) = (self.live, self.drained);
        let summarize = || {
            let may_be_there = |cell: &&Cell| {
                cell.start
                    .blockers
                    .iter()
                    .all(|finding| finding.topic == Topic::NodeState)
            };
            let sources = judge.cells().par_iter().filter(may_be_there);
            let routes: Vec<_> = sources
                .map(|cell| (cell, Routes::of(judge, &cell.hosts, drained)))
                .collect();
            let mut summary = MoveSummary {
                answer: None,
                moves: [].into(),
                blocked: None,
                cause: None,
                stranded: None,
                remarks: Verdict::default(),
            };
            // A host that takes no new VM is an unlikely place for one, unless all are so.
            let is_open = |cell: &Cell| cell.start.answer != Answer::No;
            let has_open = routes.iter().any(|(cell, _)| is_open(cell));
            let (mut by_targets, mut by_answer) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
            for (cell, routes) in routes {
                let (from, names) = (&cell.hosts, Vec::from_iter(cell.hosts.names()));
                let answer = routes.answer_from(&names);
                if let Some(answer) = answer.filter(|_| is_open(cell) || !has_open) {
                    by_answer
                        .entry(answer)
                        .or_insert((names[0], routes.blocked.clone()));
                }
                let on: Vec<_> = names
                    .into_iter()
                    .filter(|name| drained.contains(name))
                    .collect();
                if let Some(refused) = routes.dead_end.filter(|_| !on.is_empty()) {
                    Stranded::new(on, true, refused).add_to(&mut summary.stranded);
                }
                summary.remarks.merge(&routes.remarks);
                let targets = (routes.to.names, answer.unwrap_or(Answer::No));
                by_targets.entry(targets).or_default().push(from);
            }
            // The answer must hold wherever the VM runs.
            if let Some((worst, (source, blocked))) = by_answer.pop_last() {
                let is_mixed = !by_answer.is_empty();
                summary.answer = Some(if is_mixed { Answer::Unknown } else { worst });
                let mut cause = why_stuck(&blocked, Some(source), judge.pins());
                if is_mixed {
                    let lead = format!(
                        "its host is not known, and if that is {source}, for the nearest target"
                    );
                    cause.message = format!("{lead} {}", cause.message);
                }
                summary.cause = (worst != Answer::Yes).then(|| cause.into());
            }
            let merged = |((names, answer), sources): ((Arc<[&'a str]>, _), Vec<&Group<'a>>)| {
                let from = names_in(sources);
                Move {
                    to: HostList::new(names).leaving(&from),
                    from,
                    answer,
                }
            };
            let mut moves: Vec<_> = by_targets.into_iter().map(merged).collect();
            moves.sort_by(|a, b| a.from.cmp(&b.from));
            summary.moves = moves.into();
            summary.remarks.warnings.extend(judge.review(None));
            summary
        };
        self.from_anywhere.get_or_insert_with(summarize).clone()
    }
}

impl<'a> Routes<'a> {
    fn of(judge: &Judge<'_, 'a>, from: &Group, drained: &BTreeSet<&str>) -> Self {
        let verdicts = judge.moves(from, from);
        let moves = || judge.cells().iter().zip(&verdicts);
        let (to, remarks) = accepting(moves());
        let blocked = refusing(moves());
        let is_dead_end = !drained.is_empty() && to.iter().all(|name| drained.contains(name));
        let dead_end = is_dead_end.then(|| {
            let mut refused = blocked.clone();
            for judged in &mut refused {
                judged.hosts.retain(|name| !drained.contains(name));
            }
            refused.retain(|judged| !judged.hosts.is_empty());
            refused.into()
        });
        Self {
            to,
            blocked: blocked.into(),
            dead_end,
            remarks,
            after_restart: None,
        }
    }

    /// The best answer of a host other than the VM's own, which is one of `from`.
    fn answer_from(&self, from: &[&'a str]) -> Option<Answer> {
        if !self.to.leaving(from).is_empty() {
            return Some(Answer::Yes);
        }
        let others = self
            .blocked
            .iter()
            .filter(|judged| from.len() > 1 || judged.hosts != from);
        others.map(|judged| judged.verdict.answer).min()
    }
}

impl<'a> Stranded<'a> {
    pub(crate) fn new(on: Vec<&'a str>, assumed: bool, refused: Arc<[Judged<'a>]>) -> Self {
        let answers = refused.iter().map(|judged| judged.verdict.answer);
        Self {
            answer: answers.min().unwrap_or(Answer::No),
            on,
            assumed,
            refused,
        }
    }

    /// Joins the hosts on which a VM would be stranded, and keeps the causes of the worst case.
    fn add_to(mut self, known: &mut Option<Self>) {
        if let Some(mut other) = known.take() {
            if other.answer >= self.answer {
                std::mem::swap(&mut self, &mut other);
            }
            self.on.extend(other.on);
            self.on.sort_unstable();
        }
        *known = Some(self);
    }
}

/// The hosts whose verdict is not yes, by its causes.
fn refusing<'v, 'a: 'v>(
    verdicts: impl Iterator<Item = (&'v Cell<'a>, &'v Verdict)>,
) -> Vec<Judged<'a>> {
    let refusals = verdicts.filter(|(_, verdict)| !verdict.is_yes());
    by_verdict(
        refusals.map(|(cell, verdict)| (verdict.obstacles_only(), cell.hosts.names().collect())),
    )
}

/// The hosts whose verdict is yes, and what those verdicts remark. A scheduler that may choose one
/// of the other hosts is remarked too.
fn accepting<'v, 'a: 'v>(
    verdicts: impl Iterator<Item = (&'v Cell<'a>, &'v Verdict)>,
) -> (HostList<'a>, Verdict) {
    let (mut accepted, mut remarks) = (Vec::new(), Verdict::default());
    let mut traps = BTreeMap::<&Finding, Vec<_>>::new();
    for (cell, verdict) in verdicts {
        if verdict.is_yes() {
            accepted.push(&cell.hosts);
            remarks.merge(verdict);
        } else if let Some(trap) = verdict
            .warnings
            .iter()
            .find(|finding| finding.topic == Topic::Scheduler)
        {
            traps.entry(trap).or_default().push(&cell.hosts);
        }
    }
    for (trap, hosts) in traps {
        let hosts = some_of(names_in(hosts), 4);
        let message = format!("the scheduler may choose {hosts}, where the guest cannot run");
        remarks.warn(Finding::new(trap.topic, message, trap.remedy.clone()));
    }
    (HostList::new(names_in(accepted)), remarks)
}
