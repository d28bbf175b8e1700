//! Verdicts and changes, as the commands that analyse a fleet word them.

use std::collections::BTreeMap;
use std::fmt::Display;

use hostcap_compute::analysis::{Cause, ClassChange, Harm, HarmedVm, NodeMembership, PoolChange};
use hostcap_compute::cpu::Level;
use hostcap_compute::fleet::Assumed;
use hostcap_compute::judge::{HostList, Judged};
use hostcap_compute::text::{count, some_of};
use hostcap_compute::vm::{Answer, Finding, Topic, Verdict};

use super::{Page, shown_or};

/// How many hosts a line of text names.
pub(crate) const HOSTS_SHOWN: usize = 8;
pub(crate) const FEATURES_SHOWN: usize = 24;

pub(crate) fn write_obstacles(page: &mut Page, verdict: &Verdict) {
    let is_foreign = verdict.blockers.iter().any(|it| it.topic == Topic::Vendor);
    let shown = if is_foreign { 4 } else { FEATURES_SHOWN };
    let worded = |finding: &Finding| finding.naming_up_to(shown);
    page.list("blocked", verdict.blockers.iter().map(worded));
    page.list("undecided", verdict.undecided.iter().map(worded));
    let to_mend = verdict.obstacles_to_mend();
    page.list("remedy", to_mend.iter().map(|finding| &finding.remedy));
}

/// A headline with what its answer takes on the user's word.
pub(crate) fn assuming(headline: impl Display, assumed: &[Assumed]) -> String {
    let clauses = Vec::from_iter(assumed.iter().map(|kind| kind.clause()));
    match clauses.split_last() {
        None => headline.to_string(),
        Some((only, [])) => format!("{headline} This assumes that {only}."),
        Some((last, others)) => {
            let others = others.join(", that ");
            format!("{headline} This assumes that {others}, and that {last}.")
        }
    }
}

/// Hosts that do not take a VM, for causes that read the same.
pub(crate) struct WordedRefusal<'a> {
    pub(crate) answer: Answer,
    pub(crate) causes: String,
    pub(crate) hosts: HostList<'a>,
}

/// In the order of each one's first host.
pub(crate) fn refusals_in_words<'a>(refusals: &[Judged<'a>]) -> Vec<WordedRefusal<'a>> {
    let mut by_wording = BTreeMap::<_, HostList>::new();
    for Judged { hosts, verdict, .. } in refusals {
        // Beside another vendor or architecture, the rest is noise.
        let decisive = (verdict.blockers.iter()).find(|finding| finding.topic.is_make_of_cpu());
        let findings =
            (verdict.obstacles()).filter(|finding| decisive.is_none_or(|only| only == *finding));
        let causes: Vec<_> = findings.map(|finding| finding.naming_up_to(4)).collect();
        let key = (verdict.answer, causes.join("; "));
        by_wording.entry(key).or_default().add(hosts);
    }
    let worded = by_wording
        .into_iter()
        .map(|((answer, causes), hosts)| WordedRefusal {
            answer,
            causes,
            hosts,
        });
    let mut worded: Vec<_> = worded.collect();
    worded.sort_by_key(|refusal| refusal.hosts.iter().next());
    worded
}

/// Each finding with its remedy.
pub(crate) fn write_findings(page: &mut Page, label: &str, findings: &[Finding]) {
    for finding in findings {
        let (message, remedy) = (finding.naming_up_to(8), &finding.remedy);
        page.field(label, format_args!("{message}. Remedy: {remedy}."));
    }
}

/// A section that gives at most `most` causes, each with its VMs and its remedy.
pub(crate) fn write_causes<'c>(
    page: &mut Page,
    title: &str,
    causes: impl IntoIterator<Item = &'c Cause<'c>>,
    most: usize,
) {
    write_first_causes(page, title, causes, most, |page, cause| {
        let lead = format!("  {:>7}  ", count(cause.vms.len(), "VM"));
        page.wrapped(&lead, cause.finding.naming_up_to(4));
        page.wrapped("           Remedy: ", &cause.finding.remedy);
        page.wrapped("           VMs: ", some_of(&cause.vms, 3));
    });
}

/// What no verdict answers for. These need not be VMs, so they are named and not counted.
pub(crate) fn write_unjudged(page: &mut Page, causes: &[Cause], most: usize) {
    write_first_causes(page, "Could not be judged", causes, most, |page, cause| {
        page.bullet(cause.finding.naming_up_to(4));
        page.wrapped("    Remedy: ", &cause.finding.remedy);
        page.wrapped("    Concerns: ", some_of(&cause.vms, 3));
    });
}

fn write_first_causes<'c>(
    page: &mut Page,
    title: &str,
    causes: impl IntoIterator<Item = &'c Cause<'c>>,
    most: usize,
    write: fn(&mut Page, &Cause),
) {
    let causes = Vec::from_iter(causes);
    if !causes.is_empty() {
        page.section(title);
    }
    for cause in causes.iter().take(most) {
        write(page, cause);
    }
    if causes.len() > most {
        let more = count(causes.len() - most, "other cause");
        page.line(format_args!("  and {more}; -o yaml shows all"));
    }
}

/// What stands behind any yes, whatever the evidence: a gap, and what to do about it.
pub(crate) type Caveat = (&'static str, &'static str);

pub(crate) const FAULTS: Caveat = (
    "whether storage, networks and virtio devices work alike on the hosts, and faults of single QEMU, libvirt and firmware versions",
    "try it with one VM first",
);
pub(crate) const CONTAINER_FAULTS: Caveat = (
    "whether storage and networks work alike on the hosts",
    "try it with one container first",
);
pub(crate) const FREE_ROOM: Caveat = (
    "whether the hosts have enough free room now",
    "run `hostcap drain HOST` or `hostcap capacity`, which count it",
);

/// What a plan does not cover.
pub(crate) fn write_not_checked<'r>(page: &mut Page, gaps: impl IntoIterator<Item = &'r Finding>) {
    write_gaps(page, gaps, &[FAULTS]);
}

/// What no verdict above covers, said once. Gaps with one remedy stand together.
pub(crate) fn write_gaps<'r>(
    page: &mut Page,
    gaps: impl IntoIterator<Item = &'r Finding>,
    caveats: &[Caveat],
) {
    let mut merged = BTreeMap::<_, Finding>::new();
    for gap in gaps {
        let alike = merged.entry((&gap.remedy, &gap.message));
        alike.or_insert_with(|| gap.clone()).absorb(gap);
    }
    let found = merged
        .values()
        .map(|gap| (gap.naming_up_to(3), gap.remedy.to_string()));
    let caveats = caveats
        .iter()
        .map(|&(what, remedy)| (what.to_owned(), remedy.to_owned()));
    let lines = Vec::from_iter(found.chain(caveats));
    if !lines.is_empty() {
        page.section("Not checked");
    }
    for alike in lines.chunk_by(|a, b| a.1 == b.1) {
        for (at, (what, remedy)) in alike.iter().enumerate() {
            page.bullet(what);
            page.wrapped("    Remedy: ", if at == 0 { remedy } else { "as above" });
        }
    }
}

/// As in `a, b: lacks avx2`.
pub(crate) fn membership(nodes: &NodeMembership) -> String {
    format!("{}: {}", some_of(&nodes.hosts, HOSTS_SHOWN), nodes.reason)
}

/// As in `Haswell-noTSX (x86-64-v3)`.
pub(crate) fn model_and_level(model: Option<&str>, level: Option<Level>) -> String {
    let model = model.unwrap_or("no common model");
    level.map_or(model.to_owned(), |level| format!("{model} ({level})"))
}

pub(crate) fn write_pool_change(page: &mut Page, change: &PoolChange) {
    let sides = [&change.before, &change.after].map(Option::as_ref);
    let [was, is] = sides.map(|state| match state {
        None => "no hosts".to_owned(),
        Some(state) => model_and_level(state.model.as_deref(), state.level),
    });
    page.gap();
    page.line(match was == is {
        true => format!("{}: still {is}", change.title),
        false => format!("{}: {was} → {is}", change.title),
    });
    if change.is_none() {
        return;
    }
    let [had, has] = sides.map(|state| state.map_or(0, |state| state.hosts));
    if had != has {
        page.field("hosts", format_args!("{had} → {has}"));
    }
    page.names("loses", change.lost.iter(), FEATURES_SHOWN);
    page.names("may lose", change.unconfirmed.iter(), FEATURES_SHOWN);
    page.names("gains", change.gained.iter(), FEATURES_SHOWN);
    if let (Some(before), Some(after)) = (&change.before, &change.after) {
        let bits = [before, after].map(|state| shown_or(state.physical_address_bits, "unknown"));
        let machines = [before, after].map(|it| shown_or(it.machine_type.as_ref(), "unknown"));
        for (label, [was, is]) in [("address bits", bits), ("machine type", machines)] {
            if was != is {
                page.field(label, format_args!("{was} → {is}"));
            }
        }
        let verdict = &change.old_model;
        let vms = match &before.model {
            Some(model) => format!("VMs that were started with the pool's old CPU ({model})"),
            None => "VMs that were started before the change".to_owned(),
        };
        page.field(
            "running VMs",
            match verdict.answer {
                Answer::Yes => format!("{vms} can still run on every host of the pool"),
                Answer::Unknown => format!("{vms} are not known to run on every host of the pool"),
                Answer::No => format!("{vms} can no longer run on every host of the pool; each needs a cold restart with the new model"),
            },
        );
        if verdict.answer == Answer::Unknown {
            write_obstacles(page, verdict);
        }
    }
}

/// The VMs by their harm with the worst first, each lot under words such as `2 VMs can no longer start`.
pub(crate) fn harms<'a>(vms: &[HarmedVm<'a>]) -> Vec<(String, Vec<&'a str>)> {
    let mut by_harm = BTreeMap::<_, Vec<_>>::new();
    for vm in vms {
        by_harm.entry(vm.harm).or_default().push(vm.name);
    }
    let worded = by_harm.into_iter().map(|(harm, names)| {
        let what = match harm {
            Harm::CannotStart => "can no longer start",
            Harm::CannotMigrate => "can no longer migrate",
            Harm::MightNotStart => "might no longer start",
            Harm::MightNotMigrate => "might no longer migrate",
            Harm::FewerHosts => "with fewer hosts to run on",
        };
        (format!("{} {what}", count(names.len(), "VM")), names)
    });
    worded.collect()
}

pub(crate) fn write_harmed_vms(page: &mut Page, vms: &[HarmedVm]) {
    if !vms.is_empty() {
        page.section("VMs that lose hosts to start on or to move to");
    }
    for (harm, names) in harms(vms) {
        page.bullet(format_args!("{harm}: {}", some_of(names, HOSTS_SHOWN)));
    }
}

pub(crate) fn write_class_change(page: &mut Page, change: &ClassChange) {
    let state = |phase, nodes| format!("{phase} on {}", count(nodes, "node"));
    let before = state(change.phase_before, change.nodes_before);
    let after = state(change.phase_after, change.nodes_after);
    page.gap();
    page.line(match before == after {
        true => format!("Class {}: still {after}", change.name),
        false => format!("Class {}: {before} → {after}", change.name),
    });
    page.list("loses", change.lost.iter().map(membership));
    page.names("gains", &change.gained, HOSTS_SHOWN);
    for (label, unknown) in [("turns away", false), ("unknown", true)] {
        let refused = change.refused.iter().filter(|it| it.unknown == unknown);
        page.list(label, refused.map(membership));
    }
    page.list("problem", &change.problems);
}
