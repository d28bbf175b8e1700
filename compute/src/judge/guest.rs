//! Applies the rules about a guest's CPU and stack, once for all VMs with that guest.

use std::sync::{Arc, OnceLock};

use super::cpu_index::{CpuIndex, Family};
use super::host_set::Partition;
use super::rules::address_space::AddressNeed;
use super::rules::cpu::CpuCheck;
use super::rules::names::{Names, Unnamed};
use super::rules::{
    capacity, clock, comparison, devices, hyperv, peers, placement, platform, review,
};
use super::ruling::Ruling;
use super::{Cache, HostId, HostSet, Judge, Source};
use crate::cpu::{Arch, FeatureSet, Level};
use crate::host::Host;
use crate::k8s::Toleration;
use crate::k8s::node::keys;
use crate::vm::{
    Answer, Change, Clock, Equipment, Finding, GuestCpu, GuestDemands, NodeRule, Scheduler, Topic,
    Verdict,
};

/// The rulings on one guest, each made when it is first asked for.
pub(super) struct Guest {
    /// With what depends on the whole cluster filled in.
    pub(super) demands: GuestDemands,
    address_need: AddressNeed,
    /// Why it cannot migrate in this cluster, beyond what its definition shows.
    pub(super) lacks_frequency: Option<Finding>,
    stack: OnceLock<Arc<Ruling>>,
    start: OnceLock<Arc<CpuRuling>>,
    /// By the kinds of host that it started on and that it is on.
    moves: Cache<[usize; 2], CpuRuling>,
    unnamed: Cache<usize, Unnamed>,
    node_states: Cache<Vec<Toleration>, Ruling>,
    equipment: Cache<Equipment, [Arc<Ruling>; 2]>,
    /// By the class of the source; `None` for a start.
    peers: Cache<Option<usize>, Ruling>,
    running_cpus: Cache<usize, GuestCpu>,
    features: Cache<HostSet, Option<FeatureSet>>,
    /// By its sources, and the level that its hosts reach.
    reviews: Cache<(HostSet, Option<Level>), Vec<Finding>>,
}

/// What the CPU rules say of a start or of a move.
#[derive(Default)]
pub(super) struct CpuRuling {
    pub(super) ruling: Ruling,
    /// The hosts that lack a feature of the running guest. Each is worded only when it is shown,
    /// since there may be as many kinds of them as of sources.
    pub(super) lacking: HostSet,
    /// The hosts that the scheduler's labels admit although the guest cannot run there.
    pub(super) traps: HostSet,
    running: Option<RunningGuest>,
    worded: Cache<usize, Verdict>,
}

/// A guest with the CPU that its first host gave it.
struct RunningGuest {
    source: Source,
    cpu: GuestCpu,
    unnamed: Arc<Unnamed>,
    /// The labels that its target pod selects, of those that follow from a host's CPU.
    labels: Vec<NodeRule>,
    stale_labels: Vec<NodeRule>,
}

/// A guest before a judge.
#[derive(Clone, Copy)]
pub(super) struct GuestJudge<'g> {
    pub(super) judge: &'g Judge<'g>,
    pub(super) guest: &'g Guest,
}

impl Guest {
    pub(super) fn new(judge: &Judge, demands: &GuestDemands, address_need: AddressNeed) -> Self {
        let (mut demands, mut lacks_frequency) = (demands.clone(), None);
        let has_other_arch =
            |id| ![&demands.cpu.arch, &Arch::Unknown].contains(&&judge.hosts.host(id).arch);
        let makes = || judge.hosts.makes.divide(&judge.hosts.targets);
        if demands.assumes_arch && makes().all(|(id, _)| has_other_arch(id)) {
            demands.forget_arch();
        }
        match judge.lowest_tsc {
            _ if !demands.takes_lowest_tsc => {}
            Some((hz, host)) => {
                let platform = demands.platform.name;
                demands.cpu.clock = Clock::FixedHz(hz);
                demands.clock_origin = Some(format!(
                    "{platform} takes the cluster's lowest TSC frequency, that of {host}"
                ));
            }
            None => lacks_frequency = Some(demands.lack_of_tsc_frequency()),
        }
        Self {
            demands,
            address_need,
            lacks_frequency,
            stack: OnceLock::new(),
            start: OnceLock::new(),
            moves: Cache::default(),
            unnamed: Cache::default(),
            node_states: Cache::default(),
            equipment: Cache::default(),
            peers: Cache::default(),
            running_cpus: Cache::default(),
            features: Cache::default(),
            reviews: Cache::default(),
        }
    }

    pub(super) fn minds_clocks(&self) -> bool {
        self.demands.cpu.clock != Clock::Free || self.demands.is_generic_vm
    }
}

impl<'g> GuestJudge<'g> {
    /// The kinds of host, as this guest tells them apart.
    pub(super) fn cpu_index(self) -> &'g CpuIndex {
        self.judge.cpu_index(self.guest.minds_clocks())
    }

    /// What a start and an arrival both ask of a host's stack.
    pub(super) fn stack(self) -> Arc<Ruling> {
        let demands = &self.guest.demands;
        let make = || {
            let mut ruling = self.judge.ruling();
            let read = self.features_read(&demands.cpu, &[]);
            for family in &self.cpu_index().families {
                for hosts in family.divide(family.hosts.clone(), read.as_ref()) {
                    ruling.add(&hosts, |id, verdict| {
                        self.check_stack(self.host(id), verdict)
                    });
                }
            }
            Arc::new(ruling)
        };
        self.guest.stack.get_or_init(make).clone()
    }

    fn check_stack(self, host: &Host, verdict: &mut Verdict) {
        let (demands, names) = (&self.guest.demands, self.names(host));
        if demands.is_container {
            return;
        }
        comparison::check_host(&names, host, verdict);
        platform::check_encryption(demands, host, verdict);
        placement::check_cluster_labels(demands, host, verdict);
        verdict.merge(&names.check_definition());
        hyperv::check(demands, host, verdict);
        for cpu in &demands.companions {
            verdict.merge(&self.cpu_check(cpu).as_companion_on(host));
        }
    }

    pub(super) fn start(self) -> Arc<CpuRuling> {
        let make = || {
            let mut found = self.empty_ruling();
            for family in &self.cpu_index().families {
                let (cpu, _) =
                    (self.guest.demands).stated_cpu(self.judge.catalog, self.host(family.first));
                let read = self.features_read(&cpu, &self.guest.demands.labels.start);
                for hosts in family.divide(family.hosts.clone(), read.as_ref()) {
                    found.add(&hosts, |id, verdict| self.check_start(id, verdict));
                }
            }
            Arc::new(found)
        };
        self.guest.start.get_or_init(make).clone()
    }

    /// Returns whether the host is a trap.
    fn check_start(self, id: HostId, verdict: &mut Verdict) -> bool {
        let (demands, host) = (&self.guest.demands, self.host(id));
        if demands.is_container {
            platform::check_container(demands, host, verdict);
            return false;
        }
        let (mut cpu, dropped) = demands.stated_cpu(self.judge.catalog, host);
        // Where no host shows its machine types or its QEMU's release, a start goes unchecked
        // rather than unknown.
        let families = &self.cpu_index().families;
        let shows_types =
            |it: &Family| platform::shows_machine_types(self.judge.catalog, self.host(it.first));
        let unchecked = cpu
            .machine_type
            .take_if(|_| !families.iter().any(shows_types));
        *verdict = self.cpu_check(&cpu).on(host);
        let names = self.names(host);
        names.check_stated_model(verdict);
        comparison::warn_of_dropped(&names, dropped, verdict);
        self.explain_clock(verdict);
        if unchecked.is_some() && !demands.stack.brings_machine_types {
            verdict.add_not_checked(platform::unchecked_machine_type(demands));
        }
        let is_unfit = verdict.answer == Answer::No;
        let labels = demands
            .labels
            .start
            .iter()
            .filter(|rule| rule.follows_cpu());
        let has_labels =
            placement::check_cpu_labels(demands, labels, &self.judge.hosts, id, verdict);
        is_unfit && has_labels && demands.scheduler == Scheduler::BlindToCpus
    }

    pub(super) fn moves(self, source: Source) -> Arc<CpuRuling> {
        let (demands, index) = (&self.guest.demands, self.cpu_index());
        if demands.is_container {
            return self.start();
        }
        // The features of a later host matter only if they are passed through, or make a selector stale.
        let of_later_hosts = if demands.cpu.passthrough || demands.first_cpu.is_some() {
            &index.cpus
        } else {
            &index.kin
        };
        let key = [
            index.cpus.class_of(source.first),
            of_later_hosts.class_of(source.now),
        ];
        self.guest.moves.get(&key, || {
            let is_like_first = of_later_hosts.like(source.first).contains(source.now);
            self.rule_on_move(if is_like_first {
                Source::from(source.first)
            } else {
                source
            })
        })
    }

    fn rule_on_move(self, source: Source) -> CpuRuling {
        let (running, hosts) = (self.running(source), &self.judge.hosts);
        let read = self.features_read(&running.cpu, &running.labels);
        let mut found = self.empty_ruling();
        let check = |id, verdict: &mut _| self.check_move(&running, id, verdict);
        for family in &self.cpu_index().families {
            let needed = self
                .cpu_check(&running.cpu)
                .needed_on_arrival(self.host(family.first));
            let able = family.offering(&needed);
            found.lacking |= &(&family.hosts - &able);
            for hosts in family.divide(able, read.as_ref()) {
                found.add(&hosts, check);
            }
        }
        if self.guest.demands.runs_in_pod() {
            let labels = running.labels.iter();
            let labelled = labels.fold(found.lacking.clone(), |left, rule| {
                hosts.admitted(rule, &left)
            });
            for (first, kin) in self.cpu_index().kin.divide(&labelled) {
                if check(first, &mut Verdict::default()) {
                    found.traps |= &kin;
                }
            }
        }
        found.running = Some(running);
        found
    }

    fn running(self, source: Source) -> RunningGuest {
        let (demands, hosts) = (&self.guest.demands, &self.judge.hosts);
        let unnamed = self.unnamed(source.first);
        let mut cpu = GuestCpu::clone(&self.running_cpu(source.first));
        cpu.require -= &(&unnamed.missing - &demands.cpu.require);
        let mut labels = demands.labels.target.clone();
        labels.retain(NodeRule::follows_cpu);
        let stale_labels = placement::stale_rules(demands, &labels, self.host(source.now));
        labels.extend(placement::rules_from_source(demands, hosts, source.first));
        RunningGuest {
            source,
            cpu,
            unnamed,
            labels,
            stale_labels,
        }
    }

    /// Returns whether the host is a trap.
    fn check_move(self, running: &RunningGuest, id: HostId, verdict: &mut Verdict) -> bool {
        let (demands, source, host) = (&self.guest.demands, running.source, self.host(id));
        *verdict = self.check_cpu_of_move(running, self.host(source.now), id);
        // What a guest took from its first host, such as its XSAVE layout, binds every later move.
        if source.first != source.now && verdict.answer != Answer::No {
            let direct = self.check_cpu_of_move(running, self.host(source.first), id);
            if direct.answer > verdict.answer {
                *verdict = direct;
            }
        }
        // A target pod selects its architecture, TSC frequency and machine type.
        let is_selected_by = |it: &Finding| [Topic::Tsc, Topic::MachineType].contains(&it.topic);
        let is_unfit = verdict.answer == Answer::No && !verdict.blockers.iter().any(is_selected_by);
        placement::check_stale_rules(demands, &running.stale_labels, host, verdict);
        let has_labels = demands.runs_in_pod()
            && host.arch == self.host(source.now).arch
            && placement::check_cpu_labels(
                demands,
                running.labels.iter(),
                &self.judge.hosts,
                id,
                verdict,
            );
        is_unfit && has_labels
    }

    fn check_cpu_of_move(self, running: &RunningGuest, from: &Host, id: HostId) -> Verdict {
        let (demands, cpu, to) = (&self.guest.demands, &running.cpu, self.host(id));
        let (check, names) = (self.cpu_check(cpu), self.names(to));
        let mut verdict = check.migration(from, to);
        names.check_running_model(
            cpu,
            &self.names(self.host(running.source.first)),
            &mut verdict,
        );
        names.check_taken_features(cpu, [&running.unnamed, &self.unnamed(id)], &mut verdict);
        platform::check_move(demands, cpu, &mut verdict);
        if demands.is_generic_vm {
            check.warn_of_clock(from, to, &mut verdict);
        }
        self.explain_clock(&mut verdict);
        verdict
            .warnings
            .extend(review::ht_after_qemu_10(demands, cpu, to));
        verdict
    }

    /// The verdict on one of a ruling's [lacking](CpuRuling::lacking) hosts.
    pub(super) fn word_lack(self, ruling: &CpuRuling, id: HostId) -> Arc<Verdict> {
        ruling.worded.get(&self.cpu_index().cpus.class_of(id), || {
            let mut verdict = Verdict::default();
            if let Some(running) = &ruling.running {
                self.check_move(running, id, &mut verdict);
            }
            verdict.strict_if(self.judge.is_strict)
        })
    }

    /// The features in which hosts must agree to get one verdict; `None` for all.
    fn features_read(self, cpu: &GuestCpu, labels: &[NodeRule]) -> Option<FeatureSet> {
        let (demands, catalog) = (&self.guest.demands, self.judge.catalog);
        let compares_named_only = demands.stack.comparison == Default::default()
            && demands.companions.is_empty()
            && !cpu.passthrough;
        let mut read =
            cpu.features(catalog) | &cpu.disable | &cpu.forbid | &cpu.unknown | &demands.optional;
        if let Some(model) = cpu.model.as_deref().and_then(|name| catalog.model(name)) {
            read = read | &model.libvirt | &model.removed;
        }
        read.extend(labels.iter().filter_map(|rule| match rule {
            NodeRule::Label(keys::CPU_FEATURE, name)
            | NodeRule::NoLabel(keys::CPU_FEATURE, name) => Some(&**name),
            _ => None,
        }));
        compares_named_only.then_some(read)
    }

    /// What keeps a new pod with these tolerations off a node.
    pub(super) fn node_states(self, tolerations: &[Toleration]) -> Arc<Ruling> {
        self.guest.node_states.get(tolerations, || {
            let (mut ruling, hosts) = (self.judge.ruling(), &self.judge.hosts);
            if self.guest.demands.runs_in_pod() {
                ruling.add_by(&hosts.node_states, &hosts.targets, |id, verdict| {
                    capacity::check_handler_devices(self.host(id), verdict);
                    placement::check_node_state(
                        &self.guest.demands,
                        tolerations,
                        self.host(id),
                        verdict,
                    );
                });
            }
            ruling
        })
    }

    /// What the platform's own tools ask of a host, for a start or for a move from `source`.
    pub(super) fn peers(self, source: Option<HostId>) -> Arc<Ruling> {
        let (judge, classes) = (self.judge, self.judge.hosts.peers());
        self.guest
            .peers
            .get(&source.map(|id| classes.class_of(id)), || {
                let (mut ruling, from) = (judge.ruling(), source.map(|id| self.host(id)));
                ruling.add_by(classes, &judge.hosts.targets, |id, verdict| {
                    peers::check(
                        &self.guest.demands,
                        from,
                        self.host(id),
                        &judge.assumed,
                        verdict,
                    );
                });
                ruling
            })
    }

    /// The rulings on a start, and on an arrival.
    pub(super) fn equipment(self, equipment: &Equipment) -> Arc<[Arc<Ruling>; 2]> {
        let (judge, platform) = (self.judge, self.guest.demands.platform);
        let check = devices::EquipmentCheck {
            equipment,
            platform,
        };
        self.guest.equipment.get(equipment, || {
            [
                devices::EquipmentCheck::start,
                devices::EquipmentCheck::arrival,
            ]
            .map(|rule| {
                let (mut ruling, hosts) = (judge.ruling(), &judge.hosts);
                ruling.add_by(hosts.equipment(), &hosts.targets, |id, verdict| {
                    rule(&check, self.host(id), verdict);
                });
                Arc::new(ruling)
            })
        })
    }

    /// Warnings about the CPU that the guest gets on any of `sources`.
    pub(super) fn review(
        self,
        sources: &HostSet,
        common_level: Option<Level>,
    ) -> Arc<Vec<Finding>> {
        let sources = self.with_like_sources(sources);
        self.guest
            .reviews
            .get(&(sources.clone(), common_level), || {
                review::review(
                    self.judge.catalog,
                    &self.guest.demands,
                    &self.cpus_on(&sources),
                    common_level,
                )
            })
    }

    /// The features that the guest is sure to have, whichever of `sources` it started on. `None` if
    /// its model, or a host that it takes its CPU from, is not known.
    pub(super) fn features(self, sources: &HostSet) -> Arc<Option<FeatureSet>> {
        let (stated, catalog) = (&self.guest.demands.cpu, self.judge.catalog);
        let sources = self.with_like_sources(sources);
        self.guest.features.get(&sources, || {
            let cpus = self.cpus_on(&sources);
            let is_known = match &stated.model {
                Some(model) => catalog.model(model).is_some(),
                None => !cpus.is_empty() && cpus.iter().all(|(host, _)| host.offer().is_some()),
            };
            let each = Vec::from_iter(cpus.iter().map(|(_, cpu)| cpu.features(catalog)));
            is_known.then(|| {
                FeatureSet::intersection(&each).unwrap_or_else(|| stated.features(catalog))
            })
        })
    }

    /// The hosts on which the guest gets the same CPU.
    fn like_first_hosts(self) -> &'g Partition {
        let (demands, index) = (&self.guest.demands, self.cpu_index());
        let is_as_stated = demands.host_cpu.is_none()
            && demands.first_cpu.is_none()
            && demands.optional.is_empty()
            && demands.stack.comparison.enforced.is_none();
        if is_as_stated {
            &index.kin
        } else {
            &index.cpus
        }
    }

    /// Widens hosts of a single kind to all of that kind, so that they find each other's results.
    fn with_like_sources(self, sources: &HostSet) -> HostSet {
        let like = sources
            .first()
            .map(|first| self.like_first_hosts().like(first));
        like.filter(|like| sources.is_subset(like))
            .unwrap_or(sources)
            .clone()
    }

    /// One host of each kind among `sources`, with the CPU that the guest gets there.
    fn cpus_on(self, sources: &HostSet) -> Vec<(&'g Host, Arc<GuestCpu>)> {
        let firsts = self.like_first_hosts().divide(sources);
        firsts
            .map(|(id, _)| (self.host(id), self.running_cpu(id)))
            .collect()
    }

    fn running_cpu(self, first: HostId) -> Arc<GuestCpu> {
        self.guest
            .running_cpus
            .get(&self.like_first_hosts().class_of(first), || {
                self.guest
                    .demands
                    .running_cpu(self.judge.catalog, self.host(first))
            })
    }

    /// The warning for a VM that is said to run on a host which cannot give it its CPU.
    pub(super) fn unfit_source(self, source: HostId) -> Option<Finding> {
        let start = self.start();
        let of_source = start
            .ruling
            .entries
            .iter()
            .filter(|(hosts, _)| hosts.contains(source));
        let mut blockers = of_source.flat_map(|(_, verdict)| &verdict.blockers);
        let cause = blockers.find(|finding| finding.topic.is_instruction_set())?;
        Some(Finding {
            message: format!(
                "it would not start on the host that it runs on, so it may have another CPU than was judged; {}",
                cause.message
            ),
            ..cause.clone()
        })
    }

    /// Says where a frequency came from that the definition does not name, and which would do.
    fn explain_clock(self, verdict: &mut Verdict) {
        for finding in verdict
            .blockers
            .iter_mut()
            .filter(|it| it.topic == Topic::Tsc)
        {
            if let Some(origin) = &self.guest.demands.clock_origin {
                finding.message += &format!("; {origin}");
            } else if let Some((hz, host)) = self.judge.lowest_tsc
                && self.guest.demands.runs_in_pod()
                && self.guest.demands.cpu.clock == Clock::FixedHz(hz)
            {
                finding.message +=
                    &format!("; that is the lowest frequency in the cluster, that of {host}");
            }
            self.offer_frequency(finding);
        }
    }

    /// Lets a guest keep its invariant TSC, if one frequency suits all hosts.
    pub(super) fn offer_frequency(self, finding: &mut Finding) {
        let demands = &self.guest.demands;
        if finding.remedy.change() == Some(&Change::FreeTsc)
            && let Some(hz) = clock::common_frequency(demands.platform, &self.judge.clocks)
        {
            finding.remedy = demands
                .remedy(Change::TscFrequency(hz))
                .or(finding.remedy.clone());
        }
    }

    fn unnamed(self, id: HostId) -> Arc<Unnamed> {
        let class = self.cpu_index().cpus.class_of(id);
        (self.guest.unnamed).get(&class, || self.names(self.host(id)).unnamed())
    }

    fn empty_ruling(self) -> CpuRuling {
        CpuRuling {
            ruling: self.judge.ruling(),
            ..CpuRuling::default()
        }
    }

    fn host(self, id: HostId) -> &'g Host {
        self.judge.hosts.host(id)
    }

    fn names(self, host: &'g Host) -> Names<'g> {
        Names {
            catalog: self.judge.catalog,
            demands: &self.guest.demands,
            host,
        }
    }

    fn cpu_check<'c>(self, cpu: &'c GuestCpu) -> CpuCheck<'c>
    where
        'g: 'c,
    {
        CpuCheck {
            catalog: self.judge.catalog,
            cpu,
            demands: &self.guest.demands,
            address_need: self.guest.address_need,
        }
    }
}

impl CpuRuling {
    /// As [`Ruling::add`], with a check that says whether the hosts are traps.
    fn add(&mut self, hosts: &HostSet, check: impl FnOnce(HostId, &mut Verdict) -> bool) {
        self.ruling.add(hosts, |id, verdict| {
            if check(id, verdict) {
                self.traps |= hosts;
            }
        });
    }

    /// The features of the running guest; none for a start.
    pub(super) fn required(&self) -> FeatureSet {
        let running = self.running.as_ref();
        running.map(|it| it.cpu.require.clone()).unwrap_or_default()
    }
}
