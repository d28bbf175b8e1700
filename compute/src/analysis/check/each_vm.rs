//! Puts the judge's outlooks on one VM into its result.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashSet;

use super::{Checked, Detail, KeptOff, Move, Outcome, Stranded};
use crate::judge::{Cache, HostId, HostList, HostSet, Judge, Judged, Outlook, Refusals, VmId};
use crate::vm::{Answer, Finding, Topic, Verdict, Vm};

pub(super) struct Checker<'c, 'a> {
    judge: &'c Judge<'c>,
    hosts: HostList<'a>,
    drained: HostSet,
    detail: Detail,
    /// Whether every host is a Node, and so has the name that a VM's definition uses for it.
    has_true_names: bool,
    /// By the address of a VM's demands, which like VMs share.
    from_anywhere: Cache<(usize, bool), Moving<'a>>,
    lists: Mutex<HashSet<Arc<[Judged<'a>]>>>,
}

/// The part of a VM's result that is about moving.
#[derive(Clone, Default)]
struct Moving<'a> {
    /// `None` where there is no source, or no other host.
    answer: Option<Answer>,
    moves: Arc<[Move<'a>]>,
    blocked: Option<Arc<[Judged<'a>]>>,
    kept_off: Vec<KeptOff<'a>>,
    cause: Option<Arc<Finding>>,
    stranded: Option<Stranded<'a>>,
    may_be_evicted: bool,
    remarks: Verdict,
}

impl<'c, 'a> Checker<'c, 'a> {
    pub(super) fn new(
        judge: &'c Judge<'c>,
        hosts: HostList<'a>,
        drained: HostSet,
        detail: Detail,
    ) -> Self {
        Self {
            has_true_names: judge
                .hosts
                .targets
                .iter()
                .all(|id| judge.hosts.host(id).node.is_some()),
            judge,
            hosts,
            drained,
            detail,
            from_anywhere: Cache::default(),
            lists: Mutex::default(),
        }
    }

    /// `host` is the one that the VM runs on or, if it is stopped, is defined on.
    pub(super) fn check(&self, id: VmId, vm: &'a Vm, host: Option<&'a str>) -> Checked<'a> {
        let (judge, starts) = (self.judge, self.judge.starts(id));
        let source = host.and_then(|name| judge.hosts.find_vm_host(name));
        let mut moving = match host.zip(source) {
            // No outcome rests on the moves of a VM that is stopped.
            _ if vm.stopped && self.detail != Detail::Full => Moving::default(),
            Some((name, source)) => self.running_on(id, name, source),
            None => {
                let key = (std::ptr::from_ref(vm.live_demands()).addr(), vm.stopped);
                Moving::clone(&self.from_anywhere.get(&key, || self.running_anywhere(id)))
            }
        };
        let mut remarks = if vm.stopped {
            Verdict::default()
        } else {
            moving.remarks
        };
        remarks.warnings.extend(judge.review(id, source, &starts));
        starts.add_remarks_to(&mut remarks);
        // What was assumed of the definition matters most where no host accepts it.
        remarks.merge(&vm.demands.remarks);
        if vm.restart_pending {
            remarks.warn(Finding::new(
                Topic::Definition,
                "restart pending: it does not run as its definition now says",
                judge.restart_remedy(id, &starts),
            ));
        }
        let not_migratable = judge.migration_blockers(id);
        let elsewhere = host.filter(|_| source.is_none());
        if let Some(blocker) = not_migratable.first() {
            let cause = moving.cause.filter(|_| elsewhere.is_none());
            (moving.answer, moving.cause) = (
                Some(Answer::No),
                cause.or_else(|| Some(blocker.clone().into())),
            );
        } else if let Some(host) = elsewhere {
            (moving.answer, moving.cause) =
                (Some(Answer::Unknown), Some(host_not_given(host).into()));
        } else if moving.answer.is_none() && (host.is_some() || vm.is_reported_running) {
            moving.answer = Some(if host.is_some() {
                Answer::No
            } else {
                Answer::Unknown
            });
            moving.cause = Some(starts.cause_among(&HostSet::default()).into());
        }
        if host.is_none() && !vm.stopped && moving.answer == Some(Answer::Yes) {
            // It needs one host to run on and one to move to, among those that pods leave it.
            let kept_off = starts.kept_off();
            let left = kept_off
                .iter()
                .fold(starts.takers().clone(), |left, (hosts, _)| left - hosts);
            if let Some((_, verdict)) = kept_off.first().filter(|_| left.len() < 2) {
                (moving.answer, moving.cause) =
                    (Some(Answer::Unknown), verdict.main_obstacle().map(Arc::new));
            }
        }
        // A capture may be named otherwise than its host, and so be this VM's after all.
        let is_spared = vm.stopped || elsewhere.is_some() && self.has_true_names;
        let can_start = starts.answer();
        let why_no_start =
            (can_start != Answer::Yes).then(|| starts.nearest_refusal(&starts.others()));
        let is_shown_by_moves = self.detail == Detail::Brief && moving.blocked.is_some();
        let mut checked = Checked {
            name: &vm.name,
            kind: vm.kind,
            host,
            stopped: vm.stopped,
            ok: false,
            outcome: Outcome::Unknown,
            can_start,
            can_move: moving.answer.filter(|_| !vm.stopped),
            restart_pending: vm.restart_pending,
            can_restart: judge.can_restart(id, &starts),
            changes_vendor: vm.restart_pending && judge.vendor_change(id, &starts).is_some(),
            starts_on: self.hosts.only(starts.takers()),
            refused: if is_shown_by_moves {
                Arc::default()
            } else {
                self.refusals(&starts, &starts.others())
            },
            not_migratable,
            moves: moving.moves,
            blocked: moving.blocked,
            kept_off: if judge.host_of(id).is_some() {
                moving.kept_off
            } else {
                self.kept_off(&starts)
            },
            stranded: moving.stranded.filter(|_| !is_spared),
            eviction: None,
            strategy: vm
                .pod_eviction()
                .filter(|_| !is_spared && moving.may_be_evicted),
            warnings: remarks.warnings,
            not_checked: remarks.not_checked,
            why_no_start: why_no_start.flatten().map(|(_, cause)| cause.into()),
            why_no_move: moving.cause,
        };
        checked.conclude();
        checked
    }

    fn running_on(&self, id: VmId, name: &'a str, source: HostId) -> Moving<'a> {
        let outlook = self.judge.moves(id, source);
        let (others, to) = (outlook.others(), outlook.other_takers());
        let answer = outlook.best_of(&others);
        let is_drained = self.drained.contains(source);
        let mut stranded = is_drained
            .then(|| self.stranded(&outlook, &HostSet::from_iter([source]), false))
            .flatten();
        let is_stuck = stranded.is_none() && answer.is_some_and(|it| it != Answer::Yes);
        let mut cause = is_stuck.then(|| Arc::new(outlook.cause_among(&others)));
        if answer == Some(Answer::No)
            && let Some(remedy) = self
                .judge
                .freeing_restart(id, source, &(&others - &self.drained))
        {
            for cause in cause
                .iter_mut()
                .chain(stranded.as_mut().map(|it| &mut it.cause))
            {
                Arc::make_mut(cause).remedy = remedy.clone();
            }
        }
        let mut remarks = Verdict::default();
        outlook.add_remarks_to(&mut remarks);
        let is_in_pod = self.judge.vm(id).demands.guest.runs_in_pod();
        let blocked = match self.detail {
            Detail::Causes => Arc::default(),
            _ if !is_in_pod => self.refusals(&outlook, &self.judge.hosts.targets),
            // The hosts that a rule between pods closes for now are listed apart, unless none is left.
            _ if to.is_empty() && !outlook.kept_off().is_empty() => {
                self.refusals(&outlook, &others)
            }
            _ => self.refusals(&outlook.without_pod_rules(), &self.judge.hosts.targets),
        };
        Moving {
            answer,
            moves: Arc::new([Move {
                from: vec![name],
                to: self.hosts.only(&to),
                answer: answer.unwrap_or(Answer::No),
            }]),
            blocked: Some(blocked),
            kept_off: if is_in_pod {
                self.kept_off(&outlook)
            } else {
                Vec::new()
            },
            cause,
            stranded,
            may_be_evicted: is_drained,
            remarks,
        }
    }

    /// For a VM that may be on any host where it can start, or could before a cordon or a taint.
    fn running_anywhere(&self, id: VmId) -> Moving<'a> {
        let (judge, demands) = (self.judge, self.judge.vm(id).live_demands());
        let starts = judge.starts_as(id, demands).without_pod_rules();
        let open = starts.possible();
        let closed =
            starts.others() - &open - &starts.blocked_by(|it| it.topic != Topic::NodeState);
        let mut moving = Moving::default();
        let (mut by_targets, mut by_answer) = (BTreeMap::<_, HostSet>::new(), BTreeMap::new());
        let kinds = judge.like_sources(demands);
        for (first, from) in kinds.divide(&open).chain(kinds.divide(&closed)) {
            let outlook = judge.moves(id, first);
            let others = if from.len() == 1 {
                outlook.others()
            } else {
                judge.hosts.targets.clone()
            };
            let answer = outlook.best_of(&others);
            outlook.add_remarks_to(&mut moving.remarks);
            if from.meets(&self.drained) {
                moving.may_be_evicted = true;
                if let Some(stranded) = self.stranded(&outlook, &(&from & &self.drained), true) {
                    stranded.add_to(&mut moving.stranded);
                }
            }
            let targets = (outlook.takers().clone(), answer.unwrap_or(Answer::No));
            *by_targets.entry(targets).or_default() |= &from;
            // A host that takes no new VM is an unlikely place for one, unless all are so.
            if let Some(answer) = answer.filter(|_| open.is_empty() || open.contains(first)) {
                by_answer.entry(answer).or_insert((first, outlook));
            }
        }
        // The answer must hold wherever the VM runs.
        if let Some((worst, (source, outlook))) = by_answer.pop_last() {
            let is_mixed = !by_answer.is_empty();
            moving.answer = Some(if is_mixed { Answer::Unknown } else { worst });
            moving.cause = (worst != Answer::Yes).then(|| {
                let mut cause = outlook.cause_among(&outlook.others());
                if is_mixed {
                    let source = &judge.hosts.host(source).name;
                    let lead = format!(
                        "its host is not known, and if that is {source}, for the nearest target "
                    );
                    cause.message.insert_str(0, &lead);
                }
                cause.into()
            });
        }
        let route = |((to, answer), from): ((HostSet, _), HostSet)| Move {
            to: self
                .hosts
                .only(&if from.len() == 1 { to - &from } else { to }),
            from: self.hosts.only(&from).to_vec(),
            answer,
        };
        let mut moves = Vec::from_iter(by_targets.into_iter().map(route));
        moves.sort_by(|a, b| a.from.cmp(&b.from));
        moving.moves = moves.into();
        moving
    }

    /// `None` if a host outside the drain takes the VM.
    fn stranded(&self, outlook: &Outlook, on: &HostSet, assumed: bool) -> Option<Stranded<'a>> {
        // The moves of other VMs can open what a rule between pods closes now, and the drain's
        // simulation settles that.
        let (outlook, left) = (
            outlook.without_pod_rules(),
            &self.judge.hosts.targets - &self.drained,
        );
        let answer = outlook.best_of(&left).unwrap_or(Answer::No);
        (answer != Answer::Yes).then(|| Stranded {
            answer,
            on: self.hosts.only(on).to_vec(),
            assumed,
            refused: self.refusals(&outlook, &left),
            cause: outlook.cause_among(&left).into(),
        })
    }

    fn kept_off(&self, outlook: &Outlook) -> Vec<KeptOff<'a>> {
        let rules = (self.detail != Detail::Causes).then(|| outlook.kept_off());
        let rule = |(hosts, verdict)| KeptOff {
            hosts: self.hosts.only(&hosts),
            verdict,
        };
        rules.into_iter().flatten().map(rule).collect()
    }

    fn refusals(&self, outlook: &Outlook, hosts: &HostSet) -> Arc<[Judged<'a>]> {
        match self.detail {
            Detail::Causes => Arc::default(),
            Detail::Brief => self.shared(outlook.refusals_in_brief(hosts)),
            Detail::Full => self.shared(outlook.refusals(hosts)),
        }
    }

    /// VMs that differ often have equal lists all the same.
    fn shared(&self, refusals: Refusals) -> Arc<[Judged<'a>]> {
        let list = self.hosts.judged(refusals);
        let mut lists = self.lists.lock().unwrap_or_else(PoisonError::into_inner);
        lists.get(&list[..]).cloned().unwrap_or_else(|| {
            let list = Arc::<[_]>::from(list);
            lists.insert(list.clone());
            list
        })
    }
}

fn host_not_given(host: &str) -> Finding {
    let why = "its own host is not among those given";
    let mut cause = Finding::new(Topic::Evidence, why, "give that host too, under that name");
    cause.names.insert(host.to_owned());
    cause
}

impl Stranded<'_> {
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
