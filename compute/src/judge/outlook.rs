//! The rulings on all parts of one VM, taken together. A host's verdict is put together only when it
//! is asked for.

use std::cmp::Reverse;
use std::sync::Arc;

use super::guest::{CpuRuling, Guest};
use super::restart::Mending;
use super::ruling::Ruling;
use super::{HostId, HostSet, Judge};
use crate::vm::{Answer, Finding, Remedy, Topic, Verdict};

/// A brief list of refusals gives all the findings of at most this many kinds of host.
const KINDS_IN_BRIEF: usize = 8;

/// Sets of hosts, each with the verdict of every one of them.
pub(crate) type Refusals = Vec<(HostSet, Verdict)>;

/// How the hosts answer to one start, or to one move.
#[derive(Clone)]
pub(crate) struct Outlook<'o> {
    judge: &'o Judge<'o>,
    guest: Arc<Guest>,
    cpu: Arc<CpuRuling>,
    /// What a restart mends, with the CPU's ruling in those words.
    mending: Option<Arc<(Mending, Ruling)>>,
    rulings: Vec<Arc<Ruling>>,
    /// What the rules between pods close, whether or not it is among the `rulings`.
    pod_rules: Arc<Ruling>,
    /// The host that the VM would leave.
    source: Option<HostId>,
    yes: HostSet,
    no: HostSet,
}

impl<'o> Outlook<'o> {
    pub(super) fn new(
        judge: &'o Judge<'o>,
        guest: Arc<Guest>,
        cpu: Arc<CpuRuling>,
        rulings: Vec<Arc<Ruling>>,
        source: Option<HostId>,
    ) -> Self {
        let mut outlook = Self {
            yes: &judge.hosts.targets - &cpu.lacking,
            no: judge.hosts.none() | &cpu.lacking,
            judge,
            guest,
            cpu: cpu.clone(),
            mending: None,
            rulings: Vec::with_capacity(rulings.len() + 1),
            pod_rules: Arc::default(),
            source,
        };
        outlook.count(&cpu.ruling);
        rulings.into_iter().fold(outlook, Self::with)
    }

    /// With more findings, such as those of a [`Ledger`](super::Ledger).
    pub(crate) fn with(mut self, ruling: Arc<Ruling>) -> Self {
        self.count(&ruling);
        self.rulings.push(ruling);
        self
    }

    fn count(&mut self, ruling: &Ruling) {
        for (hosts, verdict) in ruling.entries.iter().filter(|(_, it)| !it.is_yes()) {
            self.yes -= hosts;
            if verdict.answer == Answer::No {
                self.no |= hosts;
            }
        }
    }

    pub(super) fn with_pod_rules(mut self, ruling: Ruling) -> Self {
        self.pod_rules = Arc::new(ruling);
        let ruling = self.pod_rules.clone();
        self.with(ruling)
    }

    /// Gives a restart as the remedy of all that it mends.
    pub(super) fn mended_by(mut self, mending: Mending) -> Self {
        for ruling in &mut self.rulings {
            if !Arc::ptr_eq(ruling, &self.pod_rules) {
                *ruling = ruling.with_remedy(&mending.freed, &mending.remedy).into();
            }
        }
        let of_cpu = (self.cpu.ruling).with_remedy(&mending.of_cpu, &mending.remedy);
        self.mending = Some(Arc::new((mending, of_cpu)));
        self
    }

    /// The restart, if that mends the CPU for all these hosts.
    fn restart_for(&self, hosts: &HostSet) -> Option<&Remedy> {
        let (mending, _) = self.mending.as_deref()?;
        hosts.is_subset(&mending.of_cpu).then_some(&mending.remedy)
    }

    /// The remedy for hosts that cannot run the guest's CPU.
    fn cpu_remedy(&self, hosts: &HostSet) -> Remedy {
        let restart = self.restart_for(hosts).cloned();
        restart.unwrap_or_else(|| self.guest.demands.common_model_remedy())
    }

    /// The hosts in which the rules about the CPU find no obstacle.
    pub(super) fn suit_cpu(&self) -> HostSet {
        let unfit = self.cpu.ruling.entries.iter().filter(|it| !it.1.is_yes());
        let able = &self.judge.hosts.targets - &self.cpu.lacking;
        unfit.fold(able, |left, (hosts, _)| left - hosts)
    }

    /// Makes the hosts unknown that have one of some gaps.
    pub(super) fn doubting(self, is_doubt: impl Fn(&Finding) -> bool) -> Self {
        let mut ruling = Ruling::default();
        for (hosts, verdict) in self.entries() {
            for gap in verdict.not_checked.iter().filter(|it| is_doubt(it)) {
                ruling.add(hosts, |_, it| it.add_unknown(gap.clone()));
            }
        }
        self.with(ruling.into())
    }

    pub(super) fn noting_pod_rules_of(self, other: Self) -> Self {
        Self {
            pod_rules: other.pod_rules,
            ..self
        }
    }

    /// The outlook of the same VM in a cluster without other pods.
    pub(crate) fn without_pod_rules(&self) -> Self {
        let mut rulings = self.rulings.clone();
        rulings.retain(|ruling| !Arc::ptr_eq(ruling, &self.pod_rules));
        let (guest, cpu) = (self.guest.clone(), self.cpu.clone());
        Self {
            mending: self.mending.clone(),
            ..Self::new(self.judge, guest, cpu, rulings, self.source)
        }
    }

    /// For each rule between pods, the other hosts that it closes and that would take the VM.
    pub(crate) fn kept_off(&self) -> Refusals {
        let mut kept_off = Refusals::new();
        if !self.pod_rules.entries.is_empty() {
            let suitable = self.without_pod_rules().other_takers();
            for (hosts, verdict) in &self.pod_rules.entries {
                let hosts = &suitable & hosts;
                if !hosts.is_empty() && kept_off.iter().all(|(known, _)| *known != hosts) {
                    kept_off.push((hosts, verdict.clone()));
                }
            }
        }
        kept_off
    }

    /// The hosts that are known to take the VM. Its own may be among them.
    pub(crate) fn takers(&self) -> &HostSet {
        &self.yes
    }

    /// The hosts that are known to take the VM, without its own.
    pub(crate) fn other_takers(&self) -> HostSet {
        self.others() & &self.yes
    }

    /// The hosts that are not known to refuse the VM.
    pub(crate) fn possible(&self) -> HostSet {
        &self.judge.hosts.targets - &self.no
    }

    /// All hosts that were asked, without the VM's own.
    pub(crate) fn others(&self) -> HostSet {
        let all = self.judge.hosts.targets.clone();
        self.source.into_iter().fold(all, HostSet::without)
    }

    /// The best answer of any other host; no if there is none.
    pub(crate) fn answer(&self) -> Answer {
        self.best_of(&self.others()).unwrap_or(Answer::No)
    }

    /// The best answer of any of these hosts.
    pub(crate) fn best_of(&self, hosts: &HostSet) -> Option<Answer> {
        if hosts.meets(&self.yes) {
            Some(Answer::Yes)
        } else if hosts.is_subset(&self.no) {
            (!hosts.is_empty()).then_some(Answer::No)
        } else {
            Some(Answer::Unknown)
        }
    }

    /// The hosts that have a blocker of some kind.
    pub(crate) fn blocked_by(&self, is_of_kind: impl Fn(&Finding) -> bool) -> HostSet {
        let mut blocked = self.judge.hosts.none();
        for (hosts, verdict) in self.entries() {
            if verdict.blockers.iter().any(&is_of_kind) {
                blocked |= hosts;
            }
        }
        if let Some(source) = self.source.filter(|_| !self.cpu.lacking.is_empty()) {
            let stands_for = |topic| is_of_kind(&Finding::new(topic, "", ""));
            if stands_for(Topic::Features) {
                blocked |= &self.cpu.lacking;
            } else if stands_for(Topic::Vendor) {
                blocked |= &(&self.cpu.lacking - self.judge.hosts.makes.like(source));
            }
        }
        blocked
    }

    /// All findings on one host.
    pub(crate) fn verdict_on(&self, host: HostId) -> Verdict {
        let mut verdicts = self.verdicts(&HostSet::from_iter([host]));
        verdicts.pop().map(|(_, it)| it).unwrap_or_default()
    }

    /// All findings on each of these hosts.
    pub(crate) fn verdicts(&self, hosts: &HostSet) -> Refusals {
        let (mut rest, mut found) = (hosts.clone(), Gathered::default());
        let traps = self.traps();
        while let Some(host) = rest.first() {
            let (mut alike, mut verdict) = self.like(host, &rest, false);
            if traps.contains(host) {
                alike &= &traps;
                verdict.warn(self.trap_warning(&alike, "a host on which"));
            } else {
                alike -= &traps;
            }
            rest -= &alike;
            found.add(alike, verdict);
        }
        found.into_vec()
    }

    /// All obstacles of each of these hosts that does not take the VM.
    pub(crate) fn refusals(&self, hosts: &HostSet) -> Refusals {
        let mut found = Gathered::default();
        self.take_refusals(&mut (hosts - &self.yes), usize::MAX, &mut found);
        found.into_vec()
    }

    /// As [`refusals`](Self::refusals), in a size that does not grow with the fleet. The hosts that
    /// the VM's own placement rules out, and those furthest from taking it, get one obstacle each.
    pub(crate) fn refusals_in_brief(&self, hosts: &HostSet) -> Refusals {
        let (mut found, all) = (Gathered::default(), hosts - &self.yes);
        let misplaced = self.misplaced() & &all;
        let mut rest = all - &misplaced;
        self.take_refusals(&mut rest, KINDS_IN_BRIEF, &mut found);
        rest |= &misplaced;
        let mut entries = Vec::from_iter(self.entries().filter(|(_, it)| !it.is_yes()));
        entries.sort_by_key(|(_, it)| (Reverse(it.answer), !is_misplaced(it)));
        let (blocking, doubting) =
            entries.split_at(entries.partition_point(|(_, it)| it.answer == Answer::No));
        let lacking = (!self.cpu.lacking.is_empty()).then(|| {
            let mut verdict = Verdict::default();
            let remedy = self.cpu_remedy(&(&rest & &self.cpu.lacking));
            let message = "the host lacks features that the guest has";
            verdict.block(Finding::new(Topic::Features, message, remedy));
            (self.cpu.lacking.clone(), verdict)
        });
        for (hosts, verdict) in blocking
            .iter()
            .copied()
            .chain(&lacking)
            .chain(doubting.iter().copied())
        {
            if rest.meets(hosts) {
                found.add(&rest & hosts, verdict.obstacles_only());
                rest -= hosts;
            }
        }
        found.into_vec()
    }

    /// Words up to `most` kinds of the hosts in `rest`, the nearest first, and takes them out.
    fn take_refusals(&self, rest: &mut HostSet, most: usize, found: &mut Gathered) {
        let lacking = &*rest & &self.cpu.lacking;
        let mut order = Vec::from_iter(lacking.iter());
        if order.len() > most {
            let required = self.cpu.required();
            let offer = |id| self.judge.hosts.host(id).offer();
            order.sort_by_cached_key(|id| offer(*id).map(|it| (&required - it.features).len()));
        }
        let (mut order, mut words) = (order.into_iter(), 0..most);
        while let Some(host) = (&*rest - &lacking)
            .first()
            .or_else(|| order.find(|id| rest.contains(*id)))
            && words.next().is_some()
        {
            let (alike, verdict) = self.like(host, rest, true);
            *rest -= &alike;
            found.add(alike, verdict);
        }
    }

    /// The verdict on a host, with those of `hosts` that have the same.
    fn like(&self, host: HostId, hosts: &HostSet, obstacles_only: bool) -> (HostSet, Verdict) {
        let (mut alike, mut verdict) = (hosts.clone(), Verdict::default());
        let mut merge = |part: &Verdict| {
            if obstacles_only {
                verdict.merge_obstacles(part);
            } else {
                verdict.merge(part);
            }
        };
        if self.cpu.lacking.contains(host) {
            let guest = self.judge.about(&self.guest);
            alike &= guest.cpu_index().cpus.like(host);
            let lack = guest.word_lack(&self.cpu, host);
            match self.restart_for(&alike) {
                Some(restart) => merge(&lack.with_remedy(restart)),
                None => merge(&lack),
            }
        } else {
            alike -= &self.cpu.lacking;
        }
        for (hosts, part) in self
            .entries()
            .filter(|(_, it)| !(obstacles_only && it.is_yes()))
        {
            if hosts.contains(host) {
                alike &= hosts;
                merge(part);
            } else {
                alike -= hosts;
            }
        }
        (alike, verdict)
    }

    /// Of these hosts, the one that is easiest to make suitable, with its main obstacle. `None` if
    /// none of them refuses. Another vendor is no near miss, and neither is a host that the VM's
    /// own placement rules out.
    pub(crate) fn nearest_refusal(&self, hosts: &HostSet) -> Option<(HostId, Finding)> {
        let mut near = hosts - &self.yes;
        let mut avoid = |far: &HostSet| {
            let can_avoid = !near.is_subset(far);
            if can_avoid {
                near -= far;
            }
            can_avoid
        };
        if !avoid(&self.no) {
            avoid(&self.blocked_by(|it| it.topic.is_make_of_cpu()));
            if !avoid(&self.misplaced()) {
                avoid(&self.blocked_by(|it| it.topic != Topic::Placement && !it.binds_vm));
            }
        }
        let mut found = Gathered::default();
        self.take_refusals(&mut near, 2 * KINDS_IN_BRIEF, &mut found);
        let (hosts, verdict) = found
            .into_vec()
            .into_iter()
            .min_by_key(|(hosts, verdict)| {
                let features: usize = verdict.obstacles().map(|it| it.features.len()).sum();
                (verdict.obstacles().count(), features, Reverse(hosts.len()))
            })?;
        let first = self.judge.hosts.sorted(&hosts).next()?;
        Some((first, verdict.main_obstacle()?))
    }

    /// Why none of these hosts takes the VM, even if there is none.
    pub(crate) fn cause_among(&self, hosts: &HostSet) -> Finding {
        let nearest = self.nearest_refusal(hosts).map(|(_, cause)| cause);
        let mut blockers = self.entries().flat_map(|(_, verdict)| &verdict.blockers);
        let cause = nearest.or_else(|| blockers.find(|it| it.binds_vm).cloned());
        cause.unwrap_or_else(|| {
            let remedy = "add a host, or drain fewer hosts at once";
            Finding::new(Topic::Placement, "no other host is left", remedy)
        })
    }

    /// The warnings and the gaps of the verdicts that are yes. A scheduler that may choose one of
    /// the other hosts is remarked too.
    pub(crate) fn add_remarks_to(&self, remarks: &mut Verdict) {
        for (_, verdict) in self
            .entries()
            .filter(|(hosts, it)| it.is_yes() && hosts.meets(&self.yes))
        {
            remarks.merge(verdict);
        }
        let traps = self.traps();
        if !traps.is_empty() {
            let hosts = self.judge.hosts.some_names(&traps, 4);
            remarks.warn(self.trap_warning(&traps, &format!("{hosts}, where")));
        }
    }

    /// The hosts that nothing which the scheduler sees rules out, and that cannot run the guest.
    pub(crate) fn traps(&self) -> HostSet {
        let entries = self.rulings.iter().flat_map(|ruling| &ruling.entries);
        let blocking = entries.filter(|(_, verdict)| verdict.answer == Answer::No);
        blocking.fold(self.cpu.traps.clone(), |traps, (hosts, _)| traps - hosts)
    }

    fn trap_warning(&self, traps: &HostSet, hosts: &str) -> Finding {
        let message = format!("the scheduler may choose {hosts} the guest cannot run");
        Finding::new(Topic::Scheduler, message, self.cpu_remedy(traps))
    }

    fn misplaced(&self) -> HostSet {
        self.blocked_by(|finding| finding.topic == Topic::Placement)
    }

    fn entries(&self) -> impl Iterator<Item = &(HostSet, Verdict)> {
        let others = self.rulings.iter().flat_map(|ruling| &ruling.entries);
        let of_cpu = self.mending.as_ref().map_or(&self.cpu.ruling, |it| &it.1);
        of_cpu.entries.iter().chain(others)
    }
}

fn is_misplaced(verdict: &Verdict) -> bool {
    verdict
        .blockers
        .iter()
        .any(|it| it.topic == Topic::Placement)
}

/// Hosts by their verdicts, in the order in which those came.
#[derive(Default)]
struct Gathered(indexmap::IndexMap<Verdict, HostSet, foldhash::fast::RandomState>);

impl Gathered {
    fn add(&mut self, hosts: HostSet, verdict: Verdict) {
        *self.0.entry(verdict).or_default() |= &hosts;
    }

    fn into_vec(self) -> Refusals {
        self.0
            .into_iter()
            .map(|(verdict, hosts)| (hosts, verdict))
            .collect()
    }
}
