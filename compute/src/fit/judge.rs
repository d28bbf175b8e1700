//! One VM's demands against the hosts of a fleet.

use std::borrow::Cow;

use rayon::prelude::*;

use super::clock::{common_frequency, keeps_frequency};
use super::names::{Names, Unnamed};
use super::placement::{self, Rules};
use super::platform::MACHINE_TYPE_UNCHECKED;
use super::{CpuCheck, capacity, comparison, devices, hyperv, platform, review};
use crate::cpu::Arch;
use crate::fleet::{Fleet, Group, names_in, signature};
use crate::host::{Host, kernel_series};
use crate::text::some_of;
use crate::vm::{Answer, Change, Clock, Demands, Finding, GuestCpu, Platform, Topic, Verdict};

/// Judges every VM with the same demands, on every host of a fleet.
pub(crate) struct Judge<'j, 'a> {
    fleet: &'j Fleet<'a>,
    demands: Cow<'j, Demands>,
    cells: Vec<Cell<'a>>,
}

/// Hosts that are alike in all that the demands ask for.
pub(crate) struct Cell<'a> {
    pub(crate) hosts: Group<'a>,
    /// The place of the hosts' group among the fleet's.
    pub(crate) group: usize,
    /// The verdict on a start there.
    pub(crate) start: Verdict,
    /// The verdict on everything except the CPU for an incoming migration.
    arrival: Verdict,
    /// What the hosts offer and their stack cannot name.
    unnamed: Unnamed,
}

impl<'j, 'a> Judge<'j, 'a> {
    pub(crate) fn new(fleet: &'j Fleet<'a>, demands: &'j Demands) -> Self {
        let mut judge = Self {
            fleet,
            demands: in_fleet(demands, fleet),
            cells: Vec::new(),
        };
        let groups = fleet.groups().par_iter().enumerate();
        judge.cells = groups
            .flat_map_iter(|(at, group)| judge.cells_of(at, group))
            .collect();
        judge
    }

    /// Every host of the fleet is in one of these.
    pub(crate) fn cells(&self) -> &[Cell<'a>] {
        &self.cells
    }

    pub(crate) fn platform(&self) -> &'static Platform {
        self.demands.platform
    }

    /// Why the VM cannot be live-migrated, whatever the hosts.
    pub(crate) fn pins(&self) -> &[Finding] {
        &self.demands.pins
    }

    /// The verdict of each cell on a guest that started on `first` and now runs on `from`.
    pub(crate) fn moves(&self, first: &Group, from: &Group) -> Vec<Verdict> {
        let (demands, fleet) = (&*self.demands, self.fleet);
        let mut cpu = demands.running_cpu(fleet.catalog(), first);
        let on_first = self.names(first);
        let unnamed = on_first.unnamed();
        cpu.require -= &(&unnamed.missing - &demands.cpu.require);
        let check = self.cpu_check(&cpu);
        let own = Rules::new(&demands.placement.target).of_cpu;
        let copied = if demands.placement.copied_from_source.is_empty() {
            Vec::new()
        } else {
            placement::rules_from_source(demands, &fleet.node(first.first()))
        };
        let stale = placement::stale_rules(demands, &own, from.first());
        let pin = placement::pin_without_host_model(demands, first.first());
        let mut of_source = placement::check_source(demands, from.first(), || {
            let starting = self.cells.iter().filter(|cell| cell.start.is_yes());
            some_of(names_in(starting.map(|cell| &cell.hosts)), 3)
        });
        of_source.merge(&demands.migration_remarks);
        of_source.merge(&demands.unshown.on_move(|kind| fleet.assumes(kind)));
        let verdict = |to: &Cell| {
            let host = to.hosts.first();
            let mut verdict = check.migration(from, &to.hosts);
            let names = self.names(&to.hosts);
            names.check_running_model(&cpu, &on_first, &mut verdict);
            names.check_taken_features(&cpu, [&unnamed, &to.unnamed], &mut verdict);
            platform::check_move(demands, &cpu, [from, &to.hosts], &mut verdict);
            if demands.stands_for_any {
                check.warn_of_clock(from, &to.hosts, &mut verdict);
            }
            self.explain_clock(&mut verdict);
            verdict
                .warnings
                .extend(review::ht_after_qemu_10(demands, &cpu, &to.hosts));
            // A target pod selects its TSC frequency and machine type, so the scheduler sees those.
            let is_unfit = verdict.answer == Answer::No
                && verdict
                    .blockers
                    .iter()
                    .all(|it| ![Topic::Tsc, Topic::MachineType].contains(&it.topic));
            placement::check_stale_rules(demands, &stale, host, &mut verdict);
            // A pod also selects its architecture.
            let is_scheduled =
                demands.placement.tolerations.is_some() && host.arch == from.first().arch;
            let rules = own.iter().copied().chain(&copied);
            let has_labels = is_scheduled
                && placement::check_cpu_labels(
                    demands,
                    rules,
                    host,
                    &fleet.node(host),
                    &mut verdict,
                );
            let mut pins = self.pins().iter().chain(&pin).peekable();
            if is_unfit && has_labels && to.arrival.answer != Answer::No && pins.peek().is_none() {
                verdict.warn(self.blind_choice());
            }
            verdict.merge(&to.arrival);
            verdict.merge(&of_source);
            for flaw in fleet.flaws_of_move(from.first(), host) {
                verdict.add_unknown(Finding::new(
                    Topic::Evidence,
                    flaw.to_string(),
                    flaw.remedy(),
                ));
            }
            pins.for_each(|pin| verdict.block(pin.clone()));
            self.finish(verdict)
        };
        self.cells.iter().map(verdict).collect()
    }

    /// Warnings about the CPU that the guest gets on `first`, or on any host where it can start.
    pub(crate) fn review(&self, first: Option<&Group>) -> Vec<Finding> {
        let usable = self
            .cells
            .iter()
            .filter(|cell| cell.start.answer != Answer::No);
        let mut usable: Vec<_> = usable.map(|cell| cell.group).collect();
        usable.dedup();
        let usable: Vec<_> = usable
            .into_iter()
            .map(|at| &self.fleet.groups()[at])
            .collect();
        let of_source = first.and_then(|first| self.unfit_source(first.first()));
        let first = first.map(|first| [first]);
        let sources = first.as_ref().map_or(&usable[..], |first| first);
        let mut warnings = review::review(self.fleet.catalog(), &self.demands, sources, &usable);
        warnings.extend(of_source);
        warnings
    }

    /// The warning for a VM that is said to run on a host which cannot give it its CPU.
    fn unfit_source(&self, source: &Host) -> Option<Finding> {
        let holds = |cell: &&Cell| {
            let hosts = cell.hosts.hosts();
            hosts
                .binary_search_by_key(&&source.name, |host| &host.name)
                .is_ok()
        };
        let mut blockers = self.cells.iter().find(holds)?.start.blockers.iter();
        let cause = blockers.find(|finding| finding.topic.is_instruction_set())?;
        Some(Finding {
            message: format!(
                "it would not start on the host that it runs on, so it may have another CPU than was judged; {}",
                cause.message
            ),
            ..cause.clone()
        })
    }

    fn cells_of(&self, at: usize, group: &Group<'a>) -> Vec<Cell<'a>> {
        let (demands, fleet) = (&*self.demands, self.fleet);
        let [start_rules, target_rules] =
            [&demands.placement.start, &demands.placement.target].map(|rules| Rules::new(rules));
        let names = self.names(group);
        let mut of_stack = names.check_definition();
        hyperv::check(demands, group.first(), &mut of_stack);
        self.check_companions(group, &mut of_stack);
        let of_host = |host: &'a Host| {
            let mut verdict = Verdict::default();
            comparison::check_host(&names, host, &mut verdict);
            platform::check_encryption(demands, host, &mut verdict);
            devices::check_host(demands, host, &mut verdict);
            capacity::check_host(demands, host, &mut verdict);
            placement::check_node_state(demands, host, &mut verdict);
            placement::check_cluster_labels(demands, host, &mut verdict);
            let unmet = [&start_rules, &target_rules].map(|rules| {
                if rules.of_node.is_empty() {
                    Vec::new()
                } else {
                    rules.unmet_by(host, &fleet.node(host))
                }
            });
            (
                self.cpu_variant(host),
                verdict,
                devices::check_arrival(fleet, demands, host),
                unmet,
            )
        };
        let mut cells = Vec::new();
        for ((_, mut common, on_arrival, [unmet_at_start, unmet_as_target]), hosts) in
            group.split_with_keys(of_host)
        {
            let host = hosts.first();
            let (cpu, dropped) = demands.stated_cpu(fleet.catalog(), &hosts);
            let mut start = self.cpu_check(&self.checkable_at_start(cpu)).on(&hosts);
            names.check_stated_model(&mut start);
            comparison::warn_of_dropped(&names, dropped, &mut start);
            self.explain_clock(&mut start);
            let is_unfit = start.answer == Answer::No;
            let rules = start_rules.of_cpu.iter().copied();
            let has_labels = start_rules.of_cpu.is_empty()
                || placement::check_cpu_labels(demands, rules, host, &fleet.node(host), &mut start);
            let is_admitted =
                has_labels && unmet_at_start.is_empty() && common.answer != Answer::No;
            if is_unfit && is_admitted && demands.placement.is_blind_at_start {
                start.warn(self.blind_choice());
            }
            common.merge(&of_stack);
            common.merge(&demands.remarks);
            start.merge(&common);
            let mut unshown = devices::unshown_storages(demands, host);
            unshown.extend(&demands.unshown);
            start.merge(&unshown.on_start(|kind| fleet.assumes(kind)));
            start_rules.word(demands, &unmet_at_start, &mut start);
            if demands.cpu.machine_type.is_some() && !self.knows_machine_types() {
                let remedy = demands.platform.gather_evidence;
                start.add_not_checked(Finding::new(
                    Topic::MachineType,
                    MACHINE_TYPE_UNCHECKED,
                    remedy,
                ));
            }
            target_rules.word(demands, &unmet_as_target, &mut common);
            common.merge(&on_arrival);
            cells.push(Cell {
                unnamed: names.unnamed(),
                hosts,
                group: at,
                start: self.finish(start),
                arrival: common,
            });
        }
        cells
    }

    /// What the CPU checks read of a host and may differ within a group: its TSC, its kernel series
    /// and, for passthrough, its very part.
    fn cpu_variant(&self, host: &Host) -> impl Ord + use<> {
        let demands = &*self.demands;
        let clock = host.tsc.map(|tsc| match demands.cpu.clock {
            Clock::FixedHz(hz) => (
                keeps_frequency(demands.platform, tsc, hz),
                tsc.scalable,
                None,
            ),
            Clock::Free if !demands.stands_for_any => (true, true, None),
            // The frequency is a source's, and any host may be the source.
            _ => (true, tsc.scalable, Some(tsc.frequency_hz)),
        });
        let kernel = host.kernel.release.as_deref().and_then(kernel_series);
        (
            clock,
            kernel,
            signature(host).filter(|_| demands.cpu.passthrough),
        )
    }

    /// Where no host shows its machine types or its QEMU's release, a start goes unchecked rather
    /// than unknown.
    fn checkable_at_start(&self, mut cpu: GuestCpu) -> GuestCpu {
        if !self.knows_machine_types() {
            cpu.machine_type = None;
        }
        cpu
    }

    fn knows_machine_types(&self) -> bool {
        self.fleet
            .groups()
            .iter()
            .any(|group| platform::shows_machine_types(self.fleet.catalog(), group))
    }

    fn names<'n>(&'n self, hosts: &'n Group<'n>) -> Names<'n> {
        Names {
            catalog: self.fleet.catalog(),
            demands: &self.demands,
            hosts,
        }
    }

    fn cpu_check<'c>(&'c self, cpu: &'c GuestCpu) -> CpuCheck<'c> {
        CpuCheck {
            catalog: self.fleet.catalog(),
            cpu,
            demands: &self.demands,
        }
    }

    /// Says where a frequency came from that the definition does not name, and which would do.
    fn explain_clock(&self, verdict: &mut Verdict) {
        let of_clock = verdict
            .blockers
            .iter_mut()
            .filter(|it| it.topic == Topic::Tsc);
        for finding in of_clock {
            if let Some(origin) = &self.demands.clock_origin {
                finding.message += &format!("; {origin}");
            }
            offer_frequency(self.fleet, &self.demands, finding);
        }
    }

    /// The warning for a host that the scheduler accepts and the guest cannot run on.
    fn blind_choice(&self) -> Finding {
        Finding::new(
            Topic::Scheduler,
            "the scheduler may choose a host on which the guest cannot run",
            self.demands.common_model_remedy(),
        )
    }

    /// Checks the other CPUs that a host must be able to run before it takes this VM.
    fn check_companions(&self, hosts: &Group, verdict: &mut Verdict) {
        for cpu in &self.demands.companions {
            let mut own = self.cpu_check(cpu).on(hosts).obstacles_only();
            let model = cpu.model.as_deref().unwrap_or_default();
            for finding in own.blockers.iter_mut().chain(&mut own.undecided) {
                finding
                    .message
                    .insert_str(0, &format!("the host must also run {model}, and "));
                finding.remedy = format!("list {model} only on the hosts that run it").into();
            }
            verdict.merge(&own);
        }
    }

    fn finish(&self, verdict: Verdict) -> Verdict {
        if self.fleet.is_strict() {
            verdict.strict()
        } else {
            verdict
        }
    }
}

/// The demands with what depends on the whole fleet filled in.
fn in_fleet<'d>(demands: &'d Demands, fleet: &Fleet) -> Cow<'d, Demands> {
    let mut demands = Cow::Borrowed(demands);
    let has_other_arch =
        |group: &Group| ![&demands.cpu.arch, &Arch::Unknown].contains(&&group.first().arch);
    if demands.assumes_arch && fleet.groups().iter().all(has_other_arch) {
        demands.to_mut().forget_arch();
    }
    if demands.takes_lowest_tsc {
        let demands = demands.to_mut();
        match fleet.lowest_tsc() {
            Some((hz, host)) => {
                let platform = demands.platform.name;
                demands.cpu.clock = Clock::FixedHz(hz);
                demands.clock_origin = Some(format!(
                    "{platform} takes the cluster's lowest TSC frequency, that of {host}"
                ));
            }
            None => demands.pin_without_tsc_frequency(),
        }
    }
    // Where the platform chooses the frequency, it has already tried the one that could do.
    let has_free_tsc_pin = demands.pins.iter().any(|pin| pin.topic == Topic::Tsc);
    if has_free_tsc_pin && demands.platform.runs_host_stack {
        let mut pins = demands.pins.clone();
        pins.iter_mut()
            .for_each(|pin| offer_frequency(fleet, &demands, pin));
        demands.to_mut().pins = pins;
    }
    demands
}

/// Lets a guest keep its invariant TSC, if one frequency suits all hosts.
fn offer_frequency(fleet: &Fleet, demands: &Demands, finding: &mut Finding) {
    if finding.remedy.change() == Some(&Change::FreeTsc)
        && let Some(hz) = common_frequency(demands.platform, fleet.groups())
    {
        finding.remedy = demands
            .remedy(Change::TscFrequency(hz))
            .or(finding.remedy.clone());
    }
}
