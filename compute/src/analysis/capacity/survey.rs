//! Tries every choice of failed domains. Like domains are tried once, and those whose VMs have hosts
//! to spare not at all.

use std::ops::ControlFlow;
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;

use super::domains::{self, Domain};
use super::failover::Failover;
use super::outage::Outcome;
use super::{CapacitySummary, DownVm, Failure};
use crate::analysis::Cause;
use crate::analysis::simulation::DrainScope;
use crate::fleet::QuorumFinding;
use crate::judge::{HostId, VmId};
use crate::text::count;
use crate::vm::{Answer, Finding, Topic};

/// Failures of several domains are tried until they have had this many VMs in all.
pub(super) const MOST_WORK: usize = 1_500_000;
/// Of those, so many are listed.
const MOST_LISTED: usize = 2_000;
const ORDERS_LISTED: usize = 20;

#[derive(Default)]
pub(super) struct Survey {
    pub(super) summary: CapacitySummary,
    /// Those that are no yes, sorted.
    pub(super) failures: Vec<Tried>,
    pub(super) in_any_order: Answer,
    pub(super) order_matters: Vec<Vec<usize>>,
    pub(super) of_domains: Vec<Answer>,
    /// The VMs that stay down, summed over the failures that are a no, and over the unknown ones.
    pub(super) down: [u64; 2],
    /// The failures and their VMs that were tried.
    pub(super) work: usize,
    is_cut_short: bool,
}

pub(super) struct Tried {
    /// The places of the failed domains.
    pub(super) failed: Vec<usize>,
    pub(super) outcome: Outcome,
}

impl Failover<'_> {
    pub(super) fn survey(&mut self, explains: bool) -> Survey {
        let (kinds, to_try) = self.kinds();
        let mut survey = Survey {
            of_domains: vec![Answer::Yes; self.domains.len()],
            ..Survey::default()
        };
        survey.summary.failures = choices(self.domains.len(), self.at_once);
        let at_once = self.at_once;
        let mut try_one = |chosen: &[(&[usize], usize)]| {
            if at_once > 1 && survey.work > MOST_WORK {
                return ControlFlow::Break(());
            }
            self.try_alike(chosen, explains, &mut survey);
            ControlFlow::Continue(())
        };
        let flow = each_choice(&kinds, to_try, at_once, &mut Vec::new(), &mut try_one);
        survey.is_cut_short = flow.is_break();
        survey.failures.sort_by(|a, b| a.failed.cmp(&b.failed));
        survey
    }

    /// Tries the failure of so many domains of each of some kinds.
    fn try_alike(&mut self, chosen: &[(&[usize], usize)], explains: bool, survey: &mut Survey) {
        let first = Vec::from_iter(
            chosen
                .iter()
                .flat_map(|(kind, number)| &kind[..*number])
                .copied()
                .sorted(),
        );
        let is_listed =
            |survey: &Survey, at_once| at_once == 1 || survey.failures.len() < MOST_LISTED;
        let outcome = self.outcome(&first, explains && is_listed(survey, self.at_once));
        let alike = chosen
            .iter()
            .map(|(kind, number)| choices(kind.len(), *number))
            .fold(1, u64::saturating_mul);
        survey.summary.tried += 1;
        survey.work += self.load_of(&first) + 8;
        let tally = match outcome.answer {
            Answer::Yes => {
                survey.in_any_order = survey.in_any_order.max(outcome.in_any_order);
                if outcome.in_any_order != Answer::Yes && survey.order_matters.len() < ORDERS_LISTED
                {
                    survey.order_matters.push(first);
                }
                return;
            }
            Answer::Unknown => &mut survey.summary.unknown,
            Answer::No => &mut survey.summary.no,
        };
        *tally = tally.saturating_add(alike);
        let down = &mut survey.down[usize::from(outcome.answer == Answer::Unknown)];
        *down = down.saturating_add(alike.saturating_mul(outcome.down.len().max(1) as u64));
        for domain in chosen.iter().flat_map(|(kind, _)| *kind) {
            survey.of_domains[*domain] = survey.of_domains[*domain].max(outcome.answer);
        }
        let mut outcome = Some(outcome);
        let of_kinds = chosen
            .iter()
            .map(|(kind, number)| kind.iter().copied().combinations(*number));
        for parts in of_kinds.multi_cartesian_product() {
            if !is_listed(survey, self.at_once) {
                break;
            }
            let failed = Vec::from_iter(parts.into_iter().flatten().sorted());
            let outcome = outcome
                .take()
                .unwrap_or_else(|| self.outcome(&failed, explains));
            survey
                .failures
                .extend((outcome.answer != Answer::Yes).then_some(Tried { failed, outcome }));
        }
    }

    /// How many VMs and pods need a place when these domains fail.
    pub(super) fn load_of(&self, failed: &[usize]) -> usize {
        let hosts = failed
            .iter()
            .flat_map(|at| self.hosts_of(*at))
            .chain(self.lost.iter().copied());
        hosts
            .map(|host| self.on_host[host].len() + self.pods[host].len())
            .sum()
    }

    /// The domains by kinds, and how many of the first kinds can make a failure other than a yes in
    /// any order.
    fn kinds(&mut self) -> (Vec<Vec<usize>>, usize) {
        let all = 0..self.domains.len();
        if self.at_once <= 1 {
            return (all.map(|at| vec![at]).collect(), self.domains.len());
        }
        let votes = Vec::from_iter(
            self.domains
                .iter()
                .map(|it| self.quorums.votes_of(&it.hosts)),
        );
        let keeps_quorums = self.quorums.hold_without_any(self.at_once, &votes);
        // Each failed host and each rival takes at most one host from a VM.
        let threats = all
            .clone()
            .map(|at| self.load_of(&[at]) + self.hosts_of(at).count());
        let threats = threats.k_largest(self.at_once).sum::<usize>() + self.lost.len();
        let is_lost_harmless = self
            .lost
            .clone()
            .iter()
            .flat_map(|it| self.on_host[*it].clone())
            .collect_vec();
        let is_lost_harmless = is_lost_harmless
            .into_iter()
            .all(|vm| self.has_hosts_to_spare(vm, threats));
        let (mut risky, mut harmless) = (Vec::new(), Vec::new());
        for at in all {
            let vms = Vec::from_iter(
                self.hosts_of(at)
                    .flat_map(|host| self.on_host[host].clone()),
            );
            let is_harmless = is_lost_harmless
                && self.retired.is_empty()
                && !self
                    .hosts_of(at)
                    .any(|host| self.served.contains_key(&host))
                && (keeps_quorums || votes[at].iter().all(|it| *it == 0))
                && self.quorums.findings(&self.domains[at].hosts).is_empty()
                && vms
                    .into_iter()
                    .all(|vm| self.has_hosts_to_spare(vm, threats));
            if is_harmless {
                &mut harmless
            } else {
                &mut risky
            }
            .push(at);
        }
        let mut kinds = self.alike(&risky, &votes);
        let to_try = kinds.len();
        if to_try > 0 {
            kinds.extend(self.alike(&harmless, &votes));
        }
        (kinds, to_try)
    }

    fn has_hosts_to_spare(&mut self, vm: VmId, threats: usize) -> bool {
        let (definition, reach) = (self.judge.vm(vm), self.reach(vm).clone());
        let hosts = &reach.takers - self.too_full_for(vm);
        let (ledger, closed) = (&self.ledger, self.ledger.closed_hosts(vm));
        definition.demands.supervision.is_none()
            && reach.strays.is_empty()
            && !definition
                .start_draws
                .iter()
                .any(|it| it.may_refuse_restart())
            && ledger.inter_pod.is_closed_singly(vm, |_| true)
            && hosts
                .iter()
                .filter(|host| ledger.admits(vm, &closed, *host))
                .nth(threats)
                .is_some()
    }

    /// Gathers the domains that can stand for each other, as the failed ones and as those that stay.
    fn alike(&self, domains: &[usize], votes: &[Vec<u64>]) -> Vec<Vec<usize>> {
        let (room, running) = (&self.ledger.room, || self.on_host.iter().flatten().copied());
        let tells_hosts_apart = |vm: VmId| {
            let definition = self.judge.vm(vm);
            let supervision = definition.demands.supervision.as_ref();
            self.ledger.inter_pod.has_rules(vm)
                || supervision
                    .is_some_and(|it| !it.priorities.is_empty() || !it.together.is_empty())
                || definition
                    .start_draws
                    .iter()
                    .any(|it| it.may_refuse_restart())
        };
        if !self.served.is_empty() || running().any(tells_hosts_apart) {
            return domains.iter().map(|at| vec![*at]).collect();
        }
        let contents = |at: usize| {
            let of_host = |host: HostId| {
                let vms = self.on_host[host].iter().map(|vm: &VmId| {
                    let is_managed = self.judge.vm(*vm).demands.supervision.is_some();
                    (room.size_of(*vm), Arc::as_ptr(self.reach(*vm)), is_managed)
                });
                let pods = self.pods[host]
                    .iter()
                    .map(|pod| &pod.requests)
                    .sorted()
                    .collect_vec();
                let free = room
                    .columns()
                    .map(|column| [room.free(host, column), room.most_free(host, column)]);
                (vms.sorted().collect_vec(), pods, free.collect_vec())
            };
            (self.hosts_of(at).map(of_host).collect_vec(), &votes[at])
        };
        let reaches = Vec::from_iter(
            running()
                .map(|vm| self.reach(vm))
                .unique_by(|it| Arc::as_ptr(it)),
        );
        let reached = |at: usize| {
            let sets = || {
                reaches
                    .iter()
                    .flat_map(|it| [&it.takers, &it.possible, &it.strays])
            };
            self.hosts_of(at)
                .flat_map(|host| sets().map(move |it| it.contains(host)))
                .collect_vec()
        };
        let kinds = gather(domains, contents).into_iter();
        kinds
            .flat_map(|kind| {
                if kind.len() == 1 {
                    vec![kind]
                } else {
                    gather(&kind, reached)
                }
            })
            .collect()
    }
}

fn gather<K: Eq + std::hash::Hash>(domains: &[usize], key: impl Fn(usize) -> K) -> Vec<Vec<usize>> {
    let mut kinds = IndexMap::<K, Vec<usize>>::new();
    domains
        .iter()
        .for_each(|at| kinds.entry(key(*at)).or_default().push(*at));
    kinds.into_values().collect()
}

type Choice<'k> = Vec<(&'k [usize], usize)>;

/// Visits each way to take `number` more domains from the kinds, starting within the first `leading`.
fn each_choice<'k>(
    kinds: &'k [Vec<usize>],
    leading: usize,
    number: usize,
    chosen: &mut Choice<'k>,
    visit: &mut impl FnMut(&[(&[usize], usize)]) -> ControlFlow<()>,
) -> ControlFlow<()> {
    if number == 0 {
        return visit(chosen);
    }
    for (at, kind) in kinds.iter().enumerate().take(leading) {
        let later = &kinds[at + 1..];
        let left: usize = later.iter().take(number).map(Vec::len).sum();
        for taken in (number.saturating_sub(left).max(1)..=kind.len().min(number)).rev() {
            chosen.push((kind, taken));
            each_choice(later, later.len(), number - taken, chosen, visit)?;
            chosen.pop();
        }
    }
    ControlFlow::Continue(())
}

/// The ways to choose `number` of `all`, or the largest number if there are more.
pub(super) fn choices(all: usize, number: usize) -> u64 {
    let number = number.min(all.saturating_sub(number));
    let ways = (0..number).try_fold(1, |ways: u64, at| {
        u64::try_from(u128::from(ways) * (all - at) as u128 / (at as u128 + 1)).ok()
    });
    ways.unwrap_or(u64::MAX)
}

impl Survey {
    pub(super) fn answer(&self) -> Answer {
        match (self.summary.no, self.summary.unknown) {
            (0, 0) if !self.is_cut_short => Answer::Yes,
            (0, _) => Answer::Unknown,
            _ => Answer::No,
        }
    }

    pub(super) fn lack_of_tries(&self) -> Option<Cause<'static>> {
        let tried = count(
            usize::try_from(self.summary.tried).unwrap_or(usize::MAX),
            "failure",
        );
        let why =
            format!("the hosts can fail in too many unlike ways, and only {tried} were tried");
        let finding = Finding::new(
            Topic::Capacity,
            why,
            "ask for fewer failures, for racks with --by, or for one pool with -l",
        );
        Cause::gather(self.is_cut_short.then_some(("the other failures", finding))).pop()
    }
}

impl Tried {
    pub(super) fn worded<'a>(self, scope: &DrainScope<'a>, domains: &[Domain<'a>]) -> Failure<'a> {
        let hosts = domains::names(domains, &self.failed);
        let down = self.outcome.down.into_iter().filter_map(|(vm, cause)| {
            let (vm, host) = scope.vms[vm];
            Some(DownVm {
                vm: &vm.name,
                host: scope.name(host?),
                cause: cause?,
            })
        });
        let quorum = |(kind, effect, message, remedy)| QuorumFinding {
            kind,
            effect,
            hosts: hosts.clone(),
            message,
            remedy,
        };
        let labelled = self
            .failed
            .iter()
            .map(|at| &domains[*at])
            .filter(|it| it.key.is_some());
        Failure {
            domains: labelled.map(|it| it.name).collect(),
            answer: self.outcome.answer,
            down: down.collect(),
            quorums: self.outcome.quorums.into_iter().map(quorum).collect(),
            hosts,
        }
    }
}
