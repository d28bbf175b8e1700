//! What the other VMs and pods change in a check: where inter-pod rules let a VM go, and whether
//! the VMs of drained hosts all find room.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Cause, Checked, KeptOff, Move, Stranded};
use crate::analysis::HostList;
use crate::analysis::drain::{Duty, Roster, Site, unseen};
use crate::fit::{Fence, Judged, Ledger, by_verdict};
use crate::fleet::Fleet;
use crate::vm::{Answer, Finding, Topic, Verdict, Vm};

/// Corrects the verdicts on `vms`, which so far are those of one VM in an empty fleet. Returns
/// what else is on the drained hosts, and could not be judged.
pub(super) fn apply<'a>(
    fleet: &Fleet<'a>,
    vms: &'a [Vm],
    drained: &BTreeSet<&str>,
    default_host: Option<&'a str>,
    checked: &mut [Checked<'a>],
) -> Vec<Cause<'a>> {
    if drained.is_empty() && !fleet.has_pod_rules(vms) {
        let unseen = unseen::in_inputs(fleet);
        return Cause::gather(unseen.iter().map(|unseen| (unseen.vm, &unseen.finding)));
    }
    let roster = Roster::new(fleet, vms, drained, default_host);
    let mut site = Site::new(fleet, &roster, fleet, &[], 100);
    let mut fencer = Fencer {
        roster: &roster,
        ledger: &site.ledger,
        lists: HashMap::default(),
    };
    let knows_what_runs =
        !fleet.pods().is_empty() || roster.vms.iter().any(|(_, host)| host.is_some());
    let mut gaps = vec![Vec::new(); vms.len()];
    for vm in (0..vms.len()).filter(|vm| site.ledger.inter_pod.has_rules(*vm)) {
        if roster.vms[vm].1.is_some() {
            fencer.fence_moves(vm, &mut checked[vm]);
        } else if knows_what_runs {
            fencer.fence_starts(vm, &mut checked[vm]);
        }
        if fleet.pods().is_empty() {
            gaps[vm].push(no_pods_given());
        }
    }
    if !drained.is_empty() {
        strand_without_room(&roster, &mut site, checked);
        for ((vm, host), gaps) in roster.vms.iter().zip(&mut gaps) {
            match host {
                Some(host) if roster.drained.contains(host) => {
                    gaps.extend_from_slice(&site.ledger.gaps)
                }
                None if !vm.stopped && vm.host.is_none() => gaps.push(Finding::new(
                    Topic::Capacity,
                    "room for a VM whose host is not known",
                    "give the running VMs, or name the host with --on",
                )),
                _ => {}
            }
        }
    }
    for ((vm, (_, host)), gaps) in checked.iter_mut().zip(&roster.vms).zip(gaps) {
        if fleet.is_strict() && !gaps.is_empty() {
            doubt(
                vm,
                host.is_some_and(|host| roster.drained.contains(&host)),
                &gaps,
            );
        }
        vm.not_checked.extend(gaps);
        vm.conclude();
    }
    // A VM without a host has been judged from every host that it may be on.
    let unseen = unseen::find(fleet, &roster, &site);
    let on_drained = unseen.iter().filter(|unseen| !unseen.is_unplaced_vm);
    Cause::gather(on_drained.map(|unseen| (unseen.vm, &unseen.finding)))
}

impl Fleet<'_> {
    /// Whether any of these VMs, or any pod, has a rule about other pods.
    pub(in crate::analysis) fn has_pod_rules(&self, vms: &[Vm]) -> bool {
        let of_pods = self.pods().iter().map(|pod| &pod.profile);
        let mut profiles = vms.iter().filter_map(|vm| vm.pod.as_deref()).chain(of_pods);
        profiles.any(|profile| profile.has_rules())
    }
}

/// The gap in a verdict on a VM that has rules about other pods.
pub(in crate::analysis) fn no_pods_given() -> Finding {
    Finding::new(
        Topic::PodAffinity,
        "its pod affinity and topology spread against other pods: none was given",
        "add the output of `kubectl get pods -A -o json` to the VMs' files, or use --cluster",
    )
}

/// For a strict check, turns what rests on gaps from yes into unknown.
fn doubt(vm: &mut Checked, is_drained: bool, gaps: &[Finding]) {
    let mut verdict = Verdict::default();
    gaps.iter().for_each(|gap| verdict.add_unknown(gap.clone()));
    let doubtful = |hosts: &HostList<'_>| !hosts.is_empty();
    match (vm.host, vm.moves.first()) {
        (Some(host), Some(route)) if doubtful(&route.to) && vm.stranded.is_none() => {
            let refused: Arc<[_]> = [Judged {
                hosts: route.to.iter().collect(),
                verdict,
            }]
            .into();
            if is_drained {
                vm.stranded = Some(Stranded::new(vec![host], false, refused));
            } else {
                (vm.can_move, vm.blocked) = (Some(Answer::Unknown), Some(refused));
            }
        }
        (None, _) if doubtful(&vm.starts_on) => {
            let hosts = std::mem::take(&mut vm.starts_on).iter().collect();
            (vm.can_start, vm.refused) = (Answer::Unknown, joined(&vm.refused, [(verdict, hosts)]));
        }
        _ => {}
    }
}

/// Strands the VMs that find no place once the others have taken theirs.
fn strand_without_room<'a>(roster: &Roster<'a>, site: &mut Site, checked: &mut [Checked<'a>]) {
    for (vm, duty) in checked.iter().zip(&mut site.duties) {
        if vm.stranded.is_some() {
            *duty = Duty::Stays;
        }
    }
    site.find_stuck_vms();
    let mut explained = HashMap::default();
    for (vm, is_proven) in site.evict_all() {
        let refused: &Arc<[_]> = explained.entry(site.refusal_key(vm)).or_insert_with(|| {
            let refusals = site.refusals(vm).into_iter().flatten();
            by_verdict(refusals.map(|(verdict, hosts)| (verdict, roster.names(&hosts)))).into()
        });
        let mut stranded = Stranded::new(
            checked[vm].host.into_iter().collect(),
            false,
            refused.clone(),
        );
        if !is_proven {
            stranded.answer = Answer::Unknown;
        }
        checked[vm].stranded = Some(stranded);
    }
}

/// Takes the hosts that inter-pod rules close out of VMs' lists.
struct Fencer<'f, 'l, 'a> {
    roster: &'f Roster<'a>,
    ledger: &'f Ledger<'l>,
    /// The hosts of a shared list that are behind any of some fences. VMs share these too, since a
    /// rule about zones closes a large part of the fleet.
    lists: HashMap<(usize, Vec<Fence>), Arc<[&'a str]>>,
}

impl<'a> Fencer<'_, '_, 'a> {
    fn behind(&mut self, hosts: &HostList<'a>, fences: Vec<Fence>) -> Arc<[&'a str]> {
        let (roster, rules) = (self.roster, &self.ledger.inter_pod);
        let list = self
            .lists
            .entry((hosts.address(), fences))
            .or_insert_with_key(|(_, fences)| {
                let nodes = fences.iter().flat_map(|fence| rules.nodes_behind(fence));
                let names = nodes
                    .filter(|node| *node < roster.hosts.len())
                    .map(|host| roster.name(host));
                let names: BTreeSet<_> = names
                    .filter(|name| hosts.names.binary_search(name).is_ok())
                    .collect();
                names.into_iter().collect()
            });
        list.clone()
    }

    /// What is left of `hosts`, and why the others are closed.
    fn narrow(&mut self, vm: usize, hosts: &HostList<'a>) -> (HostList<'a>, Vec<KeptOff<'a>>) {
        let fences = self.ledger.inter_pod.fences(vm);
        let mut kept_off = Vec::<KeptOff>::new();
        for (rule, fence) in &fences {
            let hosts = hosts.only(self.behind(hosts, vec![fence.clone()]));
            let mut verdict = Verdict::default();
            self.ledger.inter_pod.word(vm, *rule, &mut verdict);
            // Replicas that avoid each other close the same hosts from both sides.
            if !hosts.is_empty() && kept_off.iter().all(|known| known.hosts != hosts) {
                kept_off.push(KeptOff { hosts, verdict });
            }
        }
        let closed = self.behind(hosts, fences.into_iter().map(|(_, fence)| fence).collect());
        (hosts.without(closed), kept_off)
    }

    fn fence_moves(&mut self, vm: usize, checked: &mut Checked<'a>) {
        let Some(route) = checked.moves.first() else {
            return;
        };
        let (to, kept_off) = self.narrow(vm, &route.to);
        if to.is_empty() && !kept_off.is_empty() {
            let blocked = joined(
                checked.blocked.as_deref().unwrap_or_default(),
                per_host(&kept_off),
            );
            checked.can_move = Some(best_answer(&blocked, checked.host));
            checked.blocked = Some(blocked);
        }
        checked.moves = [Move {
            from: route.from.clone(),
            to,
            answer: checked.can_move.unwrap_or(route.answer),
        }]
        .into();
        checked.kept_off = kept_off;
    }

    /// `starts_on` is about empty hosts, so it changes only if the rules leave the VM none of them.
    fn fence_starts(&mut self, vm: usize, checked: &mut Checked<'a>) {
        let (open, kept_off) = self.narrow(vm, &checked.starts_on);
        if open.is_empty() && !kept_off.is_empty() {
            checked.refused = joined(&checked.refused, per_host(&kept_off));
            (checked.can_start, checked.starts_on) = (best_answer(&checked.refused, None), open);
        }
        checked.kept_off = kept_off;
    }
}

/// Each host once, with the findings of all the rules that close it.
fn per_host<'a>(
    kept_off: &[KeptOff<'a>],
) -> impl Iterator<Item = (Verdict, Vec<&'a str>)> + use<'a> {
    let mut verdicts = HashMap::<_, Verdict>::default();
    for rule in kept_off {
        rule.hosts
            .iter()
            .for_each(|host| verdicts.entry(host).or_default().merge(&rule.verdict));
    }
    verdicts
        .into_iter()
        .map(|(host, verdict)| (verdict, vec![host]))
}

fn joined<'a>(
    known: &[Judged<'a>],
    more: impl IntoIterator<Item = (Verdict, Vec<&'a str>)>,
) -> Arc<[Judged<'a>]> {
    let known = known
        .iter()
        .map(|judged| (judged.verdict.clone(), judged.hosts.clone()));
    by_verdict(known.chain(more)).into()
}

fn best_answer(refusals: &[Judged], own_host: Option<&str>) -> Answer {
    let others = refusals
        .iter()
        .filter(|judged| judged.hosts.iter().any(|host| Some(*host) != own_host));
    others
        .map(|judged| judged.verdict.answer)
        .min()
        .unwrap_or(Answer::No)
}
