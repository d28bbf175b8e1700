//! The one way to a verdict.

use std::sync::{Arc, OnceLock};

use super::attached::PartRulings;
use super::cpu_index::CpuIndex;
use super::guest::{Guest, GuestJudge};
use super::host_set::Partition;
use super::ledger::{self, InterPod, Occupancy};
use super::rules::address_space::AddressNeed;
use super::rules::{capacity, peers, placement};
use super::ruling::Ruling;
use super::servers::DiskServers;
use super::supervised::{self, Groups};
use super::{ByVm, Cache, HostId, HostIndex, HostSet, Journey, Ledger, Outlook, VmId};
use crate::cpu::catalog::Catalog;
use crate::cpu::{FeatureSet, Tsc};
use crate::fleet::{Assumed, Fleet};
use crate::k8s::{Pod, Policies, Resource, Shared};
use crate::vm::{Answer, Demands, Finding, GuestDemands, NodeRule, Topic, Verdict, Vm};

/// Judges a cluster's VMs on its hosts. Threads can share one.
pub(crate) struct Judge<'j> {
    pub(crate) hosts: HostIndex<'j>,
    /// Each with the host that it runs on.
    pub(super) vms: ByVm<(&'j Vm, Option<HostId>)>,
    pub(super) pods: &'j [&'j Pod],
    pub(super) policies: &'j Policies,
    pub(super) catalog: &'j Catalog,
    pub(super) assumed: Vec<Assumed>,
    pub(super) is_strict: bool,
    /// The frequency that KubeVirt gives a guest with a fixed TSC, and the host that has it.
    pub(crate) lowest_tsc: Option<(u64, &'j str)>,
    /// The distinct clocks of the targets.
    pub(super) clocks: Vec<Option<Tsc>>,
    /// The hosts whose files may be wrong.
    pub(super) flaws: Arc<Ruling>,
    /// `None` if no pod has a rule about others, or if a [`Ledger`] applies those rules.
    inter_pod: Option<InterPod<'j>>,
    /// Whether the inputs show any VM or pod that runs.
    knows_what_runs: bool,
    cpu_indexes: [OnceLock<CpuIndex>; 2],
    guests: Cache<(Shared<GuestDemands>, AddressNeed), Guest>,
    pub(super) parts: PartRulings,
    pub(super) disk_servers: OnceLock<DiskServers>,
    pub(super) groups: Groups<'j>,
    /// The hosts whose own manager is told of their maintenance before their VMs leave.
    pub(crate) in_maintenance: HostSet,
}

/// Where a running VM is, and where it got its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub(crate) first: HostId,
    pub(crate) now: HostId,
}

impl From<HostId> for Source {
    fn from(host: HostId) -> Self {
        Self {
            first: host,
            now: host,
        }
    }
}

impl<'j> Judge<'j> {
    /// Judges VMs that run where their definitions say, on the fleet's hosts.
    pub(crate) fn new<'a: 'j>(fleet: &'j Fleet<'a>, vms: impl IntoIterator<Item = &'j Vm>) -> Self {
        let placed = vms.into_iter().map(|vm| (vm, vm.runs_on(None)));
        Self::with_hosts(fleet, HostIndex::of(fleet), placed)
    }

    /// As [`new`](Self::new), with the caller's numbers for the hosts, and each VM's host by name.
    pub(crate) fn with_hosts<'a: 'j, 'n>(
        fleet: &'j Fleet<'a>,
        hosts: HostIndex<'j>,
        vms: impl IntoIterator<Item = (&'j Vm, Option<&'n str>)>,
    ) -> Self {
        let mut judge = Self::without_ledger(fleet, hosts, vms);
        let of_vms = judge.vms.iter().filter_map(|(vm, _)| vm.pod.as_deref());
        let mut profiles = of_vms.chain(judge.pods.iter().map(|pod| &pod.profile));
        if profiles.any(|profile| profile.has_rules()) {
            judge.inter_pod = Some(InterPod::new(&judge, &Occupancy::of(&judge)));
        }
        judge
    }

    /// For a planner, which moves VMs about. The ledger keeps what changes with each move: room,
    /// and the rules between pods. The targets must have the first numbers. `memory_percent` above
    /// 100 overcommits the hosts that are no Nodes.
    pub(crate) fn with_ledger<'a: 'j, 'n>(
        fleet: &'j Fleet<'a>,
        hosts: HostIndex<'j>,
        vms: impl IntoIterator<Item = (&'j Vm, Option<&'n str>)>,
        memory_percent: u32,
        journey: Journey,
    ) -> (Self, Ledger<'j>) {
        let mut judge = Self::without_ledger(fleet, hosts, vms);
        judge.in_maintenance = judge.hosts.targets.clone();
        let ledger = Ledger::new(&judge, memory_percent, journey);
        (judge, ledger)
    }

    fn without_ledger<'a: 'j, 'n>(
        fleet: &'j Fleet<'a>,
        hosts: HostIndex<'j>,
        vms: impl IntoIterator<Item = (&'j Vm, Option<&'n str>)>,
    ) -> Self {
        let position =
            |(vm, host): (_, Option<&str>)| (vm, host.and_then(|it| hosts.find_vm_host(it)));
        let vms = ByVm::from_iter(vms.into_iter().map(position));
        // KubeVirt also counts the nodes that run VMs and take no new ones.
        let launchers = fleet.pods().iter().filter(|pod| pod.launcher.is_some());
        let of_pods = launchers.filter_map(|pod| hosts.find_vm_host(pod.node.as_deref()?));
        let occupied = HostSet::from_iter(vms.iter().filter_map(|(_, host)| *host).chain(of_pods));
        let counted = &hosts.vm_hosts | &hosts.targets;
        let counted = counted.filter(|id| {
            let node = hosts.host(id).node.as_ref();
            occupied.contains(id) || node.is_none_or(|node| !node.is_marked_unschedulable())
        });
        let frequency = |id| Some((hosts.host(id).tsc?.frequency_hz, &*hosts.host(id).name));
        let clocks =
            foldhash::HashSet::from_iter(hosts.targets.iter().map(|id| hosts.host(id).tsc));
        let mut flaws = Ruling::new(fleet.is_strict());
        let by_flaw = Partition::by(
            hosts
                .hosts()
                .map(|it| fleet.flaw_of(it).map(ToString::to_string)),
        );
        flaws.add_by(&by_flaw, &hosts.with_role(|_| true), |id, verdict| {
            if let Some(flaw) = fleet.flaw_of(hosts.host(id)) {
                verdict.add_unknown(Finding::new(
                    Topic::Evidence,
                    flaw.to_string(),
                    flaw.remedy(),
                ));
            }
        });
        Self {
            knows_what_runs: !fleet.pods().is_empty() || !occupied.is_empty(),
            lowest_tsc: counted.iter().filter_map(frequency).min(),
            clocks: clocks.into_iter().collect(),
            flaws: Arc::new(flaws),
            groups: supervised::groups(&vms),
            in_maintenance: HostSet::default(),
            parts: Cache::default(),
            disk_servers: OnceLock::new(),
            hosts,
            vms,
            pods: fleet.pods(),
            policies: fleet.policies(),
            catalog: fleet.catalog(),
            assumed: fleet.assumed(),
            is_strict: fleet.is_strict(),
            inter_pod: None,
            cpu_indexes: Default::default(),
            guests: Cache::default(),
        }
    }

    /// Where a VM's next start could be, if the hosts were empty. The rules between pods count only
    /// where they leave a VM that does not run no host at all.
    pub(crate) fn starts(&self, vm: VmId) -> Outlook<'_> {
        self.starts_as(vm, &self.vms[vm].0.demands)
    }

    /// As [`starts`](Self::starts), for a VM whose definition is changed.
    pub(crate) fn starts_as(&self, vm: VmId, demands: &Demands) -> Outlook<'_> {
        let alone = self.starts_alone(vm, demands, self.ruling());
        let closed = self.pod_rules(vm, demands, None);
        if closed.entries.is_empty() {
            return alone;
        }
        let beside_others = alone.clone().with_pod_rules(closed);
        match beside_others.answer() {
            Answer::Yes => alone.noting_pod_rules_of(beside_others),
            _ => beside_others,
        }
    }

    /// Narrows the `starts` of a running VM by the pods that stay when it is stopped.
    pub(crate) fn restarts<'o>(&self, vm: VmId, starts: Outlook<'o>) -> Outlook<'o> {
        let rules = self.inter_pod.as_ref().filter(|it| it.has_rules(vm));
        let Some((rules, home)) = rules.zip(self.host_of(vm)) else {
            return starts;
        };
        let mut ruling = self.ruling();
        rules.rule_on(vm, &rules.closed_to_restart(vm, home), &mut ruling);
        starts.with_pod_rules(ruling)
    }

    /// Where a VM that does not run could start now, beside all that does. Also gives the room.
    pub(crate) fn starts_now(&self, vm: VmId) -> (Outlook<'_>, Ledger<'j>) {
        let (demands, ledger) = (&self.vms[vm].0.demands, self.ledger_for_restarts());
        let alone = self.starts_alone(vm, demands, ledger.lack_of_room(vm, &self.hosts.targets));
        (
            alone.with_pod_rules(self.pod_rules(vm, demands, None)),
            ledger,
        )
    }

    /// The room beside what runs now, for VMs that start.
    pub(crate) fn ledger_for_restarts(&self) -> Ledger<'j> {
        Ledger::new(self, 100, Journey::Restart)
    }

    pub(super) fn starts_alone(&self, vm: VmId, demands: &Demands, mut own: Ruling) -> Outlook<'_> {
        let guest = self.guest(demands);
        let judge = self.about(&guest);
        let labels = guest.demands.labels.start.iter();
        self.check_own_parts(
            &guest,
            demands,
            labels.chain(&demands.placement.start),
            &mut own,
        );
        own.add(&self.hosts.targets, |_, verdict| {
            *verdict = demands.unshown.on_start(&self.assumed);
            if self.vms[vm].1.is_none() {
                self.note_missing_pods(vm, verdict);
            }
        });
        let mut rulings = vec![
            judge.node_states(&demands.placement.tolerations),
            judge.stack(),
        ];
        if !demands.equipment.is_empty() {
            rulings.insert(0, judge.equipment(&demands.equipment)[0].clone());
        }
        if !demands.guest.runs_in_pod() {
            self.rule_on_attachments(demands, None, &mut own, &mut rulings);
            rulings.push(judge.peers(None));
        }
        rulings.push(Arc::new(own));
        Outlook::new(self, guest.clone(), judge.start(), rulings, None)
    }

    /// Where a running VM could move now, if the target had room.
    pub(crate) fn moves(&self, vm: VmId, source: impl Into<Source>) -> Outlook<'_> {
        let (definition, source) = (self.vm(vm), source.into());
        let outlook = self.moves_as(vm, definition.live_demands(), source);
        // Most running VMs differ from their definitions in some detail, which is not worth a look.
        let may_help = definition.restart_pending || outlook.other_takers().is_empty();
        match may_help.then(|| self.mending(vm, source.now)).flatten() {
            Some(mending) => outlook.mended_by(mending),
            None => outlook,
        }
    }

    /// As [`moves`](Self::moves), for a VM that runs with other demands.
    pub(crate) fn moves_as(
        &self,
        vm: VmId,
        demands: &Demands,
        source: impl Into<Source>,
    ) -> Outlook<'_> {
        let source = source.into();
        let alone = self.moves_alone(vm, demands, source);
        let of_other = |other| self.moves_alone(other, self.vm(other).live_demands(), source);
        let alone = self.supervised((vm, demands), source.now, alone, of_other);
        match self.vms[vm].1 {
            Some(_) => alone.with_pod_rules(self.pod_rules(vm, demands, Some(source.now))),
            None => alone,
        }
    }

    fn moves_alone(&self, vm: VmId, demands: &Demands, source: Source) -> Outlook<'_> {
        let guest = self.guest(demands);
        let (judge, hosts, mut own) = (self.about(&guest), &self.hosts, self.ruling());
        let has_host = self.vms[vm].1.is_some();
        let labels = guest.demands.labels.target.iter();
        self.check_own_parts(
            &guest,
            demands,
            labels.chain(&demands.placement.target),
            &mut own,
        );
        own.add(&hosts.targets, |_, verdict| {
            let restarts_on = || {
                let starts = self.starts_alone(vm, demands, self.ruling());
                hosts.some_names(starts.takers(), 3)
            };
            *verdict = placement::check_source(&guest.demands, hosts.host(source.now), restarts_on);
            verdict.merge(&demands.migration_remarks);
            verdict.merge(&demands.unshown.on_move(&self.assumed));
            if demands.guest.is_container
                && let Some(doubt) = self.risk_to_clients(vm, "its move is a restart, and")
            {
                verdict.add_unknown(doubt);
            }
            for (_, flaw) in self
                .flaws
                .entries
                .iter()
                .filter(|(it, _)| it.contains(source.now))
            {
                verdict.merge(flaw);
            }
            if has_host {
                self.note_missing_pods(vm, verdict);
            }
            let of_source = placement::lack_of_host_model(&guest.demands, hosts.host(source.first));
            for blocker in self
                .blockers_of(&guest, demands)
                .into_iter()
                .chain(of_source)
            {
                verdict.block(blocker);
            }
        });
        let mut rulings = vec![
            judge.node_states(&demands.placement.tolerations),
            judge.stack(),
        ];
        if !demands.equipment.is_empty() {
            rulings.insert(0, judge.equipment(&demands.equipment)[1].clone());
        }
        if !demands.guest.runs_in_pod() {
            self.rule_on_attachments(demands, Some(source.first), &mut own, &mut rulings);
            rulings.push(judge.peers(Some(source.now)));
        }
        if !demands.guest.runs_in_pod() && demands.guest.platform.uses_libvirt {
            own.add(&hosts.clones_of(source.now), |_, it| {
                it.block(peers::same_identity())
            });
        }
        if !demands.guest.platform.uses_libvirt {
            let is_cut_off = |id| peers::is_cut_off(hosts.host(source.now), hosts.host(id));
            own.add(&hosts.targets.filter(is_cut_off), |_, it| {
                it.block(peers::cut_off())
            });
        }
        rulings.extend([Arc::new(own), self.flaws.clone()]);
        Outlook::new(
            self,
            guest.clone(),
            judge.moves(source),
            rulings,
            Some(source.now),
        )
    }

    /// Why a VM cannot be live-migrated, whatever the hosts.
    pub(crate) fn migration_blockers(&self, vm: VmId) -> Vec<Finding> {
        let demands = self.vms[vm].0.live_demands();
        self.blockers_of(&self.guest(demands), demands)
    }

    fn blockers_of(&self, guest: &Guest, demands: &Demands) -> Vec<Finding> {
        let mut blockers = demands.migration_blockers.clone();
        blockers.extend(guest.lacks_frequency.clone());
        // Where the platform chooses the frequency, it has already tried the one that could do.
        if guest.demands.platform.runs_host_stack {
            blockers
                .iter_mut()
                .for_each(|it| self.about(guest).offer_frequency(it));
        }
        blockers
    }

    /// Warnings about the CPU that a guest gets on its `first` host, or on any where it can start.
    pub(crate) fn review(&self, vm: VmId, first: Option<HostId>, starts: &Outlook) -> Vec<Finding> {
        let definition = self.vm(vm);
        if definition.live_demands().guest.is_container {
            return Vec::new();
        }
        let usable = starts.possible();
        let level = self.hosts.common_level(&usable);
        let sources = first.map_or(usable, |first| HostSet::from_iter([first]));
        let review = |guest| self.about(guest).review(&sources, level).to_vec();
        let (running, next) = (
            self.guest(definition.live_demands()),
            definition
                .restart_pending
                .then(|| self.guest(&definition.demands)),
        );
        let mut warnings = review(&running);
        if let Some(mut next) = next.as_deref().map(review) {
            // What the changed definition has mended needs no second change.
            for warning in &mut warnings {
                match next.iter().position(|it| it.message == warning.message) {
                    Some(at) => warning.remedy = next.remove(at).remedy,
                    None => warning.remedy = self.restart_remedy(vm, starts),
                }
            }
            warnings.extend(next);
        }
        warnings.extend(first.and_then(|first| self.about(&running).unfit_source(first)));
        warnings
    }

    /// The features that a guest is sure to have, whichever of these hosts it started on.
    pub(crate) fn guest_features(
        &self,
        demands: &Demands,
        sources: &HostSet,
    ) -> Option<FeatureSet> {
        Option::clone(&self.about(&self.guest(demands)).features(sources))
    }

    pub(crate) fn vm(&self, vm: VmId) -> &'j Vm {
        self.vms[vm].0
    }

    /// The host that a VM runs on.
    pub(crate) fn host_of(&self, vm: VmId) -> Option<HostId> {
        self.vms[vm].1
    }

    /// The VMs that run, each with its host.
    pub(crate) fn running(&self) -> impl Iterator<Item = (VmId, HostId)> {
        self.vms
            .iter_enumerated()
            .filter_map(|(vm, (_, host))| Some((vm, (*host)?)))
    }

    /// Whether a rule between pods may give a VM other verdicts than like VMs get.
    pub(crate) fn has_pod_rules(&self, vm: VmId) -> bool {
        self.inter_pod.as_ref().is_some_and(|it| it.has_rules(vm))
    }

    /// The targets that a VM's own selectors and affinity leave it.
    pub(crate) fn placed_on(&self, demands: &Demands) -> HostSet {
        let rules = demands.placement.start.iter();
        let on_labels = rules.filter(|rule| placement::is_worded_as_label(rule));
        on_labels.fold(self.hosts.targets.clone(), |left, rule| {
            self.hosts.admitted(rule, &left)
        })
    }

    /// The hosts that give a guest the same CPU as this one.
    pub(crate) fn like_cpu(&self, host: HostId) -> &HostSet {
        self.cpu_index(false).cpus.like(host)
    }

    /// The hosts from which a VM with these demands gets the same verdicts.
    pub(crate) fn like_sources(&self, demands: &Demands) -> &Partition {
        &self.cpu_index(self.guest(demands).minds_clocks()).sources
    }

    /// The few of these hosts from which a VM gets its worst verdicts. A target keeps one range of
    /// TSC frequencies, so the slowest and the fastest clock of like hosts stand for all between.
    pub(crate) fn worst_sources(&self, hosts: &HostSet) -> HostSet {
        let frequency = |id: &HostId| self.hosts.host(*id).tsc.map(|it| it.frequency_hz);
        let extremes = |(_, alike): (_, HostSet)| {
            [
                alike.iter().min_by_key(frequency),
                alike.iter().max_by_key(frequency),
            ]
        };
        let kinds = self.cpu_index(false).sources.divide(hosts);
        kinds.flat_map(extremes).flatten().collect()
    }

    /// Checks the parts in which VMs differ too much to be worth keeping: size and placement.
    fn check_own_parts<'r>(
        &self,
        guest: &Guest,
        demands: &Demands,
        rules: impl Iterator<Item = &'r NodeRule>,
        ruling: &mut Ruling,
    ) {
        let (hosts, guest) = (&self.hosts, &guest.demands);
        for (resource, amount) in demands.requests.iter() {
            if let Resource::Volumes(driver) = resource {
                let limit = |id| self.policies.storage.limit(driver, &hosts.host(id).name);
                if amount > self.policies.storage.least_limit(driver) {
                    let short = hosts
                        .targets
                        .filter(|id| limit(id).is_some_and(|it| it < amount));
                    ruling.add(&short, |_, it| {
                        capacity::block_for_volumes(guest, resource, amount, it)
                    });
                }
                continue;
            }
            let amounts = hosts.amounts(Some(resource));
            let check = |id, verdict: &mut _| {
                capacity::check_resource(guest, hosts.host(id), resource, amount, verdict);
            };
            for short in amounts.below(amount).into_iter().chain([&amounts.unknown]) {
                if capacity::may_grow(guest, resource) {
                    short
                        .iter()
                        .for_each(|id| ruling.add(&HostSet::from_iter([id]), check));
                } else {
                    ruling.add(short, check);
                }
            }
        }
        if let Some(vcpus) = demands.vcpus {
            let cpus = hosts.amounts(None);
            for short in cpus.below(vcpus.into()).into_iter().chain([&cpus.unknown]) {
                ruling.add(short, |id, it| {
                    capacity::check_vcpus(guest, hosts.host(id), vcpus, it)
                });
            }
        }
        ruling.add(&hosts.targets, |_, verdict| verdict.merge(&demands.remarks));
        for rule in rules.filter(|rule| placement::is_worded_as_label(rule)) {
            let unmet = &hosts.targets - &hosts.admitted(rule, &hosts.targets);
            let check = |id, it: &mut _| placement::word_unmet(guest, rule, hosts.host(id), it);
            ruling.add(&(&unmet - &hosts.captures), check);
            if unmet.meets(&hosts.captures) {
                ruling.add_by(
                    &self.cpu_index(false).kin,
                    &(unmet & &hosts.captures),
                    check,
                );
            }
        }
    }

    /// The hosts that the rules between pods close to a VM's next pod.
    fn pod_rules(&self, vm: VmId, demands: &Demands, source: Option<HostId>) -> Ruling {
        let mut ruling = self.ruling();
        // A running VM's own pod would count against it; `restarts` leaves that out.
        let applies = self.knows_what_runs && (source.is_some() || self.vms[vm].1.is_none());
        if let Some(rules) = self.inter_pod.as_ref().filter(|_| applies) {
            let scope = |constraint: &_| ledger::spread_scope(self, demands, source, constraint);
            rules.rule_on(vm, &rules.closed_hosts_within(vm, scope), &mut ruling);
        }
        ruling
    }

    fn note_missing_pods(&self, vm: VmId, verdict: &mut Verdict) {
        if self.pods.is_empty() && self.has_pod_rules(vm) && self.vm(vm).demands.guest.runs_in_pod()
        {
            verdict.add_not_checked(Finding::new(
                Topic::PodAffinity,
                "its pod affinity and topology spread against other pods: none was given",
                "add the output of `kubectl get pods -A -o json` to the VMs' files, or use --cluster",
            ));
        }
    }

    fn guest(&self, demands: &Demands) -> Arc<Guest> {
        let need = AddressNeed::of(demands);
        let key = (demands.guest.clone(), need);
        self.guests
            .get(&key, || Guest::new(self, &demands.guest, need))
    }

    pub(super) fn about<'g>(&'g self, guest: &'g Guest) -> GuestJudge<'g> {
        GuestJudge { judge: self, guest }
    }

    pub(super) fn cpu_index(&self, with_clocks: bool) -> &CpuIndex {
        let make = || CpuIndex::new(&self.hosts, self.catalog, with_clocks);
        self.cpu_indexes[usize::from(with_clocks)].get_or_init(make)
    }

    pub(super) fn ruling(&self) -> Ruling {
        Ruling::new(self.is_strict)
    }
}
