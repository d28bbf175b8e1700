//! Plays a schedule once more, and notes what a person has to know at each point of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::routes::Stage;
use super::site::{Duty, Hop, Site, Status};
use super::waves::{Batch, Schedule};
use super::{Blocked, Drain, DrainSummary, PlannedMove, Refusers, Roster, Shutdown, Wave, unseen};
use crate::analysis::Cause;
use crate::analysis::check::{nearest_miss, why_stuck};
use crate::fit::{Tie, by_verdict};
use crate::fleet::Fleet;
use crate::node::keys;
use crate::text::count;
use crate::vm::{Answer, Finding, Topic, Verdict};

const EXAMPLES: usize = 4;

struct Reporter<'r, 's, 'b, 'a> {
    fleet: &'r Fleet<'a>,
    roster: &'r Roster<'a>,
    site: Site<'s, 'b>,
    ordered_counters: BTreeSet<usize>,
    /// The verdict of each move, with its VM.
    verdicts: Vec<(usize, Arc<Verdict>)>,
    /// Each with the VM's number.
    blocked: Vec<(usize, Blocked<'a>)>,
}

/// Something that a move changes, and a later move may rely on.
#[derive(PartialEq, Eq, Hash)]
enum Effect {
    Vm(usize),
    RoomOn(usize),
    Rule(Tie),
}

pub(super) fn report<'a>(
    fleet: &Fleet<'a>,
    roster: &Roster<'a>,
    mut site: Site,
    schedule: &Schedule,
    may_shut_down: impl Fn(usize) -> bool,
) -> Drain<'a> {
    site.reset();
    let ordered_counters = site.ledger.inter_pod.ordered_counters();
    let mut reporter = Reporter {
        fleet,
        roster,
        site,
        ordered_counters,
        verdicts: Vec::new(),
        blocked: Vec::new(),
    };
    let batches = schedule.batches.iter().zip(1..);
    let waves: Vec<_> = batches
        .map(|(batch, number)| reporter.play(batch, number, &may_shut_down))
        .collect();
    let blocked = reporter.all_blocked(schedule);
    let not_checked = reporter.not_checked(&waves);
    let has_gaps = fleet.is_strict() && !reporter.site.ledger.gaps.is_empty();
    let answers = blocked.iter().map(|blocked| blocked.answer);
    let answer = answers
        .chain(has_gaps.then_some(Answer::Unknown))
        .max()
        .unwrap_or(Answer::Yes);
    let mut verdicts = reporter.verdicts;
    verdicts.sort_by_key(|(vm, _)| *vm);
    let warnings = verdicts.iter().flat_map(|(vm, verdict)| {
        verdict
            .warnings
            .iter()
            .map(|it| (&*roster.vms[*vm].0.name, it))
    });
    Drain {
        ok: answer == Answer::Yes,
        answer,
        assumed: fleet.assumed(),
        summary: DrainSummary {
            hosts: roster.drained.len(),
            waves: waves.len(),
            moves: verdicts.len(),
            moved: verdicts.chunk_by(|a, b| a.0 == b.0).count(),
            shut_down: waves.iter().map(|wave| wave.shut_down.len()).sum(),
            blocked: blocked.len(),
        },
        warnings: Cause::gather(warnings),
        waves,
        blocked,
        not_checked,
    }
}

impl<'a> Reporter<'_, '_, '_, 'a> {
    fn play(
        &mut self,
        batch: &Batch,
        number: usize,
        may_shut_down: &impl Fn(usize) -> bool,
    ) -> Wave<'a> {
        batch
            .hosts
            .iter()
            .for_each(|host| self.site.set_status(*host, Status::Closed));
        let mut last_step = HashMap::default();
        let mut moves: Vec<_> = batch
            .hops
            .iter()
            .map(|hop| self.migrate(*hop, &mut last_step))
            .collect();
        moves.sort_by_key(|planned| (planned.step, planned.from, planned.to, planned.vm));
        let mut left: Vec<_> = batch
            .hosts
            .iter()
            .flat_map(|host| &self.site.on_host[*host])
            .copied()
            .collect();
        left.sort_unstable();
        let (mut shut_down, mut explained) = (Vec::new(), HashMap::default());
        for at in left {
            let (definition, host) = (
                self.roster.vms[at].0,
                self.roster.name(self.site.host_of(at)),
            );
            let explanation = explained.entry(self.site.refusal_key(at));
            let (mut cause, refused) = explanation.or_insert_with(|| self.explain(at)).clone();
            let mut answer = if self.site.is_proven_stuck(at) {
                Answer::No
            } else {
                Answer::Unknown
            };
            if may_shut_down(at) {
                let Some((finding, certainty)) = self.failed_restart(at) else {
                    shut_down.push(Shutdown {
                        vm: &definition.name,
                        host,
                        cause,
                        definition,
                    });
                    continue;
                };
                (cause, answer) = (finding, answer.min(certainty));
            }
            let blocked = Blocked {
                vm: &definition.name,
                host: Some(host),
                wave: Some(number),
                answer,
                cause,
                refused,
            };
            self.blocked.push((at, blocked));
        }
        batch
            .hosts
            .iter()
            .for_each(|host| self.site.bring_back(*host));
        Wave {
            hosts: self.roster.names(&batch.hosts),
            moves,
            shut_down,
        }
    }

    /// Makes a move, in the first step after all the moves that it relies on.
    fn migrate(
        &mut self,
        hop @ (at, target): Hop,
        last_step: &mut HashMap<Effect, usize>,
    ) -> PlannedMove<'a> {
        let site = &mut self.site;
        debug_assert!(
            site.allows(hop),
            "the planner made a move that the judge refuses"
        );
        self.verdicts
            .push((at, site.route(at).verdict(site.stage(target)).clone()));
        let (from, rules) = (site.ledger.seat(at), &site.ledger.inter_pod);
        let awaited = rules
            .ties_awaited(at, from, target, &self.ordered_counters)
            .into_iter()
            .map(Effect::Rule);
        let awaited = awaited.chain([Effect::Vm(at), Effect::RoomOn(target)]);
        let step = 1 + awaited
            .filter_map(|effect| last_step.get(&effect))
            .max()
            .unwrap_or(&0);
        let effects = rules.ties_released(at, from).into_iter().map(Effect::Rule);
        for effect in effects.chain([Effect::Vm(at), Effect::RoomOn(from.host)]) {
            let last = last_step.entry(effect).or_default();
            *last = step.max(*last);
        }
        site.migrate(hop);
        let (definition, host) = (self.roster.vms[at].0, self.roster.hosts[target]);
        let of_node = host
            .node
            .as_ref()
            .filter(|_| definition.live_demands().placement.tolerations.is_some());
        let of_proxmox = self
            .fleet
            .record(host)
            .and_then(|record| record.proxmox.as_ref());
        let address = of_node
            .and_then(|node| node.labels.get(keys::HOSTNAME))
            .or(of_proxmox.map(|node| &*node.name));
        PlannedMove {
            vm: &definition.name,
            from: self.roster.name(from.host),
            to: &host.name,
            step,
            aside: !site.closed.contains(from.host),
            definition,
            address: address
                .filter(|name| !name.is_empty())
                .unwrap_or(&host.name),
        }
    }

    /// The main reason why a VM has no target now, and every host's reasons.
    fn explain(&mut self, vm: usize) -> (Finding, Vec<Refusers<'a>>) {
        let [crowded, unfit] = self.site.refusals(vm).map(|refusals| {
            by_verdict(
                refusals
                    .into_iter()
                    .map(|(verdict, hosts)| (verdict, self.roster.names(&hosts))),
            )
        });
        let cause = nearest_miss(&crowded, None).or_else(|| nearest_miss(&unfit, None));
        let pins = &self.roster.vms[vm].0.live_demands().pins;
        let cause = cause.unwrap_or_else(|| why_stuck(&[], None, pins));
        let refusers = crowded.into_iter().chain(unfit).map(|judged| Refusers {
            count: judged.hosts.len(),
            examples: judged.hosts.iter().take(EXAMPLES).copied().collect(),
            answer: judged.verdict.answer,
            findings: judged.verdict.obstacles().cloned().collect(),
        });
        (cause, refusers.collect())
    }

    /// Why a VM might not start again on its host, which runs it now. Only a change of the host or of
    /// the VM's definition can be a reason.
    fn failed_restart(&mut self, vm: usize) -> Option<(Finding, Answer)> {
        let host = self.site.host_of(vm);
        let [before, after] = [false, true].map(|is_back| {
            self.site
                .routes
                .start(vm, Stage { host, is_back })
                .obstacles_only()
        });
        let is_new = |finding: &&Finding| {
            finding.topic != Topic::NodeState
                && (self.roster.vms[vm].0.restart_pending && after.blockers.contains(finding)
                    || before.obstacles().all(|old| old != *finding))
        };
        let mut finding = after.obstacles().find(is_new)?.clone();
        let answer = if after.blockers.contains(&finding) {
            Answer::No
        } else {
            Answer::Unknown
        };
        finding.message.insert_str(
            0,
            "if it were shut down, it might not start again on its host: ",
        );
        Some((finding, answer))
    }

    /// The VMs left behind, each with a proof where there is one, and those that may be.
    fn all_blocked(&mut self, schedule: &Schedule) -> Vec<Blocked<'a>> {
        self.site.reset();
        let (roster, site) = (self.roster, &mut self.site);
        let homes: Vec<_> = self
            .blocked
            .iter()
            .map(|(vm, _)| (*vm, [site.host_of(*vm)]))
            .collect();
        let homes = homes
            .iter()
            .filter(|(_, [host])| roster.drained.contains(host));
        let proven = site.prove(&Vec::from_iter(homes.map(|(vm, host)| (*vm, &host[..]))));
        let mut all = Vec::new();
        for (vm, mut blocked) in std::mem::take(&mut self.blocked) {
            if site.duties[vm] == Duty::Moves
                && (schedule.is_proven_incomplete || proven.contains(&vm))
            {
                blocked.answer = Answer::No;
            }
            all.push(blocked);
        }
        let batches = schedule.batches.iter().zip(1..);
        let waves: HashMap<_, _> = batches
            .flat_map(|(batch, number)| batch.hosts.iter().map(move |host| (*host, number)))
            .collect();
        let mut unseen = unseen::find(self.fleet, roster, site);
        let hops = schedule.batches.iter().flat_map(|batch| &batch.hops);
        let aside = hops.map(|(vm, _)| *vm);
        let aside = aside.filter(|vm| !roster.drained.contains(&site.host_of(*vm)));
        unseen.extend(super::holds::of_vms(self.fleet, roster, site, aside));
        all.extend(
            unseen
                .into_iter()
                .filter(|_| !roster.drained.is_empty())
                .map(|unseen| Blocked {
                    vm: unseen.vm,
                    host: unseen.host.map(|host| roster.name(host)),
                    wave: unseen.host.and_then(|host| waves.get(&host).copied()),
                    answer: Answer::Unknown,
                    cause: unseen.finding,
                    refused: Vec::new(),
                }),
        );
        all.sort_by_key(|blocked| (blocked.vm, blocked.host.is_none()));
        all.dedup_by(|later, first| {
            later.vm == first.vm && (later.host.is_none() || later.host == first.host)
        });
        all
    }

    fn not_checked(&self, waves: &[Wave]) -> Vec<Finding> {
        let distinct: BTreeMap<_, _> = self
            .verdicts
            .iter()
            .map(|(_, verdict)| (Arc::as_ptr(verdict), verdict))
            .collect();
        let of_moves = distinct.values().flat_map(|verdict| &verdict.not_checked);
        let mut gaps: BTreeSet<_> = of_moves.chain(&self.site.ledger.gaps).cloned().collect();
        let pods = self.site.other_pods(self.fleet).into_iter();
        let evicted = pods.filter(|(pod, host)| {
            self.roster.drained.contains(host) && !pod.stays_on_node && pod.launcher.is_none()
        });
        let replan = "plan again before each wave, for the hosts that are left";
        let evicted = evicted.count();
        if evicted > 0 {
            let what = format!(
                "where the {} without a VM go when their nodes are drained: the plan counts them where they are",
                count(evicted, "pod")
            );
            gaps.insert(Finding::new(Topic::Capacity, what, replan));
        }
        let mut restarted = waves.iter().flat_map(|wave| &wave.shut_down);
        if restarted.any(|shutdown| shutdown.definition.demands.placement.tolerations.is_some()) {
            let what = "where the scheduler starts a VM that was shut down: the plan counts it on its old node";
            gaps.insert(Finding::new(Topic::Placement, what, replan));
        }
        gaps.into_iter().collect()
    }
}
