//! Whether the VMs of drained hosts all find room at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Checked, Detail, Stranded};
use crate::analysis::Cause;
use crate::analysis::simulation::{DrainScope, MovePolicy, Simulation, unseen};
use crate::fleet::Fleet;
use crate::judge::{HostId, HostList, HostSet, Judged, VmId};
use crate::vm::{Answer, Finding, Topic, Verdict, Vm};

/// Corrects the verdicts on `vms`, which so far leave out the room that each takes from the others.
/// Returns what else is on the drained hosts, and could not be judged.
pub(super) fn apply<'a>(
    fleet: &Fleet<'a>,
    vms: &'a [Vm],
    drained: &BTreeSet<&str>,
    default_host: Option<&'a str>,
    detail: Detail,
    checked: &mut [Checked<'a>],
) -> Vec<Cause<'a>> {
    let scope = DrainScope::new(fleet, vms, drained, default_host);
    let mut simulation = Simulation::new(fleet, &scope, &[], 100);
    strand_without_room(&HostList::of(fleet), &mut simulation, detail, checked);
    for (checked, (vm, host)) in checked.iter_mut().zip(&scope.vms) {
        let gaps = match host {
            Some(host) if scope.drained.contains(*host) => simulation.ledger.gaps.clone(),
            None if !vm.stopped && vm.host.is_none() => vec![Finding::new(
                Topic::Capacity,
                "room for a VM whose host is not known",
                "give the running VMs, or name the host with --on",
            )],
            _ => Vec::new(),
        };
        if fleet.is_strict() {
            strand_for_gaps(checked, drained, &gaps);
        }
        checked.not_checked.extend(gaps);
        checked.conclude();
    }
    // A VM without a host has been judged from every host that it may be on.
    let unseen = unseen::find(fleet, &scope, &simulation);
    unseen::causes(unseen.into_iter().filter(|it| !it.is_unplaced_vm))
}

/// For a strict check, a VM may be stranded where its targets rest on gaps.
fn strand_for_gaps<'a>(vm: &mut Checked<'a>, drained: &BTreeSet<&str>, gaps: &[Finding]) {
    let (mut on, mut hosts) = (Vec::new(), HostList::default());
    for route in vm.moves.iter() {
        on.extend(route.from.iter().filter(|name| drained.contains(*name)));
        hosts.add(&route.to);
    }
    if let Some(cause) = gaps
        .first()
        .filter(|_| vm.stranded.is_none() && !on.is_empty())
    {
        let mut verdict = Verdict::default();
        gaps.iter().for_each(|gap| verdict.add_unknown(gap.clone()));
        on.sort_unstable();
        vm.stranded = Some(Stranded {
            answer: Answer::Unknown,
            on,
            assumed: vm.host.is_none(),
            refused: Arc::new([Judged { hosts, verdict }]),
            cause: cause.clone().into(),
        });
    }
}

/// Strands the VMs that find no place once the others have taken theirs.
fn strand_without_room<'a>(
    hosts: &HostList<'a>,
    simulation: &mut Simulation,
    detail: Detail,
    checked: &mut [Checked<'a>],
) {
    for (vm, policy) in checked.iter().zip(&mut simulation.policies) {
        if vm.stranded.is_some() && *policy != MovePolicy::Follows {
            *policy = MovePolicy::Stays;
        }
    }
    simulation.find_stuck_vms();
    let mut explained = HashMap::default();
    let place_of: HashMap<_, _> = hosts.iter().zip((0..).map(HostId)).collect();
    for (vm, is_proven) in simulation.evict_all() {
        let stranded = explained
            .entry(simulation.refusal_key(vm))
            .or_insert_with(|| {
                let (cause, refusals) = simulation.explain(vm);
                let answer = refusals.iter().map(|(_, verdict)| verdict.answer).min();
                let by_name = |(on, verdict): (HostSet, _)| {
                    let names = on.iter().map(|host| simulation.scope.name(host));
                    (names.map(|name| place_of[name]).collect(), verdict)
                };
                let listed = refusals.into_iter().filter(|_| detail != Detail::Causes);
                Stranded {
                    answer: answer.filter(|_| is_proven).unwrap_or(Answer::Unknown),
                    on: Vec::new(),
                    assumed: false,
                    refused: hosts.judged(listed.map(by_name).collect()).into(),
                    cause: cause.into(),
                }
            });
        for VmId(at) in [&[vm], simulation.followers(vm)].concat() {
            checked[at].stranded = Some(Stranded {
                on: checked[at].host.into_iter().collect(),
                ..stranded.clone()
            });
        }
    }
}
