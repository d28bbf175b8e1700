//! Verdicts and changes, as the commands that analyse a fleet word them.

use std::collections::BTreeMap;
use std::fmt::Display;

use hostcap_compute::analysis::{Cause, ClassChange, NodeMembership, PoolChange};
use hostcap_compute::fleet::Assumed;
use hostcap_compute::judge::{HostList, Judged};
use hostcap_compute::text::{count, some_of};
use hostcap_compute::vm::{Answer, Finding, Topic, Verdict};

use super::Page;

/// How many hosts a line of text names.
pub(crate) const HOSTS_SHOWN: usize = 8;
pub(crate) const FEATURES_SHOWN: usize = 24;

pub(crate) fn write_obstacles(page: &mut Page, verdict: &Verdict) {
    let is_foreign = verdict
        .blockers
        .iter()
        .any(|reason| reason.topic == Topic::Vendor);
    let shown = if is_foreign { 4 } else { FEATURES_SHOWN };
    for (label, findings) in [
        ("blocked", &verdict.blockers),
        ("undecided", &verdict.undecided),
    ] {
        page.list(
            label,
            findings.iter().map(|finding| finding.naming_up_to(shown)),
        );
    }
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
            format!(
                "{headline} This assumes that {}, and that {last}.",
                others.join(", that ")
            )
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
        page.field(
            label,
            format_args!("{}. Remedy: {}.", finding.naming_up_to(8), finding.remedy),
        );
    }
}

/// A section that gives at most `most` causes, each with its VMs and its remedy.
pub(crate) fn write_causes<'c>(
    page: &mut Page,
    title: &str,
    causes: impl ExactSizeIterator<Item = &'c Cause<'c>>,
    most: usize,
) {
    let total = causes.len();
    if total == 0 {
        return;
    }
    page.gap();
    page.heading(title);
    for Cause { finding, vms, .. } in causes.take(most) {
        page.wrapped(
            &format!("  {:>7}  ", count(vms.len(), "VM")),
            finding.naming_up_to(4),
        );
        page.wrapped("           Remedy: ", &finding.remedy);
        page.wrapped("           VMs: ", some_of(vms, 3));
    }
    if total > most {
        page.line(format_args!(
            "  and {}; -o yaml shows all",
            count(total - most, "other cause")
        ));
    }
}

/// What no verdict answers for. These need not be VMs, so they are named and not counted.
pub(crate) fn write_unjudged(page: &mut Page, causes: &[Cause], most: usize) {
    if causes.is_empty() {
        return;
    }
    page.gap();
    page.heading("Could not be judged");
    for Cause { finding, vms, .. } in causes.iter().take(most) {
        page.wrapped("  - ", finding.naming_up_to(4));
        page.wrapped("    Remedy: ", &finding.remedy);
        page.wrapped("    Concerns: ", some_of(vms, 3));
    }
    if causes.len() > most {
        let more = count(causes.len() - most, "other cause");
        page.line(format_args!("  and {more}; -o yaml shows all"));
    }
}

/// What no verdict above covers, said once.
pub(crate) fn write_not_checked<'r>(page: &mut Page, gaps: impl IntoIterator<Item = &'r Finding>) {
    let mut merged = BTreeMap::<_, Finding>::new();
    for gap in gaps {
        merged
            .entry(&gap.message)
            .or_insert_with(|| gap.clone())
            .absorb(gap);
    }
    page.gap();
    page.heading("Not checked");
    merged
        .values()
        .for_each(|gap| page.wrapped("  - ", gap.naming_up_to(3)));
    page.wrapped("  - ", hostcap_compute::judge::NEVER_CHECKED.join("; "));
}

/// As in `a, b: lacks avx2`.
pub(crate) fn membership(nodes: &NodeMembership) -> String {
    format!("{}: {}", some_of(&nodes.hosts, HOSTS_SHOWN), nodes.reason)
}

pub(crate) fn write_pool_change(page: &mut Page, change: &PoolChange) {
    let sides = [&change.before, &change.after].map(Option::as_ref);
    let [was, is] = sides.map(|state| match state {
        None => "no hosts".to_owned(),
        Some(state) => {
            let level = state.level.map(|level| format!(" ({level})"));
            let model = state.model.as_deref().unwrap_or("no common model");
            format!("{model}{}", level.unwrap_or_default())
        }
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
    for (label, features) in [
        ("loses", &change.lost),
        ("unconfirmed", &change.unconfirmed),
        ("gains", &change.gained),
    ] {
        if !features.is_empty() {
            page.field(label, some_of(features.iter(), FEATURES_SHOWN));
        }
    }
    if let (Some(before), Some(after)) = (&change.before, &change.after) {
        let shown = |value: Option<String>| value.unwrap_or_else(|| "unknown".to_owned());
        for (label, [was, is]) in [
            (
                "address bits",
                [before, after]
                    .map(|state| state.physical_address_bits.map(|bits| bits.to_string())),
            ),
            (
                "machine type",
                [before, after].map(|state| state.machine_type.clone()),
            ),
        ] {
            if was != is {
                page.field(label, format_args!("{} → {}", shown(was), shown(is)));
            }
        }
        let verdict = &change.old_model;
        page.field(
            "running VMs",
            match verdict.answer {
                Answer::Yes => "the earlier CPU still runs on every host",
                Answer::Unknown => {
                    "the evidence does not show whether the earlier CPU runs on every host"
                }
                Answer::No => {
                    "the earlier CPU no longer runs on every host; a new one needs a cold restart"
                }
            },
        );
        if verdict.answer == Answer::Unknown {
            write_obstacles(page, verdict);
        }
    }
}

pub(crate) fn write_class_change(page: &mut Page, change: &ClassChange) {
    let state = |phase, nodes| format!("{phase} on {}", count(nodes, "node"));
    let (before, after) = (
        state(change.phase_before, change.nodes_before),
        state(change.phase_after, change.nodes_after),
    );
    page.gap();
    page.line(match before == after {
        true => format!("Class {}: still {after}", change.name),
        false => format!("Class {}: {before} → {after}", change.name),
    });
    page.list("loses", change.lost.iter().map(membership));
    if !change.gained.is_empty() {
        page.field("gains", some_of(&change.gained, HOSTS_SHOWN));
    }
    for (label, unknown) in [("turns away", false), ("unknown", true)] {
        page.list(
            label,
            change
                .refused
                .iter()
                .filter(|nodes| nodes.unknown == unknown)
                .map(membership),
        );
    }
    page.list("problem", &change.problems);
}
