//! An explanation, for people.

use hostcap_compute::analysis::{Blame, ClassAccount, Patch, Tally};
use hostcap_compute::cpu::Evidence;
use hostcap_compute::text::{count, some_of};

use super::what_if::WhatIf;
use super::{ExplainedPool, Explanation};
use crate::output::verdict::{
    FEATURES_SHOWN, HOSTS_SHOWN, membership, write_causes, write_class_change, write_pool_change,
};
use crate::output::{Page, sentence};
use crate::pools;

impl Explanation<'_> {
    pub(super) fn describe(&self, page: &mut Page, top: usize) {
        if let Some(what_if) = &self.what_if {
            return write_what_if(page, what_if);
        }
        self.classes
            .iter()
            .for_each(|class| write_class(page, class));
        for ExplainedPool { pool, groups } in self.pools.iter().filter(|_| self.classes.is_empty())
        {
            let is_here = |hosts: &[&str]| {
                pool.hosts
                    .binary_search_by(|name| name.as_str().cmp(hosts[0]))
                    .is_ok()
            };
            let blame: Vec<_> = self
                .blame
                .iter()
                .filter(|entry| is_here(&entry.hosts))
                .collect();
            page.gap();
            page.line(pools::headline(pool));
            if pool.evidence != Evidence::Hypervisor {
                page.field(
                    "evidence",
                    "for some or all hosts, silicon alone: KVM may offer less",
                );
            }
            if blame.is_empty() {
                page.line(format_args!(
                    "  No host costs the pool a feature ({}).",
                    count(groups.len(), "group")
                ));
            }
            write_blame(
                page,
                &blame,
                self.patches.iter().filter(|patch| is_here(&patch.hosts)),
                top,
            );
        }
    }
}

/// The `top` entries of one pool's blame, and its hosts that need a patch.
fn write_blame<'p>(
    page: &mut Page,
    blame: &[&Blame],
    patches: impl IntoIterator<Item = &'p Patch<'p>>,
    top: usize,
) {
    for entry in blame.iter().take(top) {
        page.gap();
        page.wrapped("  ", sentence(&entry.sentence()));
        page.field("  hosts", some_of(&entry.hosts, HOSTS_SHOWN));
        page.field("  CPU", some_of(&entry.cpus, 4));
        page.field("  gains", some_of(entry.features.iter(), FEATURES_SHOWN));
        if let Some(model) = &entry.model {
            page.field("  new model", model);
        }
        if !entry.unproven.is_empty() {
            let features = some_of(entry.unproven.iter(), 4);
            page.field(
                "  unproven",
                format_args!("{features}: their evidence cannot show these; probe them"),
            );
        }
    }
    if blame.len() > top {
        page.gap();
        page.line(format_args!(
            "  {} more; --top shows them.",
            blame.len() - top
        ));
    }
    for patch in patches {
        page.gap();
        page.wrapped("  Needs a patch: ", patch.sentence());
    }
}

fn write_class(page: &mut Page, class: &ClassAccount) {
    let (inside, outside): (Vec<_>, Vec<_>) = class.nodes.iter().partition(|nodes| nodes.available);
    let available = inside.first().map_or(&[][..], |nodes| &nodes.hosts);
    let total = class.nodes.iter().map(|nodes| nodes.hosts.len()).sum();
    page.gap();
    page.line(format_args!(
        "Class {}: {} on {} of {}",
        class.name,
        class.phase,
        available.len(),
        count(total, "node")
    ));
    if let Some(stored) = class.stored_phase {
        let agrees = stored == class.phase && class.differences.is_empty();
        page.field(
            "stored status",
            format_args!(
                "{stored}, {}",
                if agrees {
                    "and hostcap agrees"
                } else {
                    "but hostcap differs"
                }
            ),
        );
    }
    for difference in &class.differences {
        let label = if difference.listed {
            "listed, but"
        } else {
            "unlisted, but"
        };
        page.field(
            label,
            format_args!(
                "{}: {}",
                some_of(&difference.hosts, HOSTS_SHOWN),
                difference.why
            ),
        );
    }
    if let Some(model) = &class.model {
        page.field("model", model);
    }
    if !available.is_empty() {
        page.field("in", some_of(available, HOSTS_SHOWN));
    }
    page.list("out", outside.into_iter().map(membership));
    page.list("problem", &class.problems);
}

fn write_what_if(page: &mut Page, what_if: &WhatIf) {
    let clauses = [("with", &what_if.added), ("without", &what_if.removed)].into_iter();
    let clauses = clauses.filter(|(_, hosts)| !hosts.is_empty());
    let clauses: Vec<_> = clauses
        .map(|(word, hosts)| format!("{word} {}", some_of(hosts, HOSTS_SHOWN)))
        .collect();
    page.wrapped("", format_args!("The fleet {}:", clauses.join(", and ")));
    what_if
        .pools
        .iter()
        .for_each(|change| write_pool_change(page, change));
    what_if
        .classes
        .iter()
        .for_each(|change| write_class_change(page, change));
    for uptake in &what_if.uptake {
        let worded = |tally: Tally| {
            let unknown = (tally.unknown > 0).then(|| format!("; {} unknown", tally.unknown));
            format!(
                "{} of {}{}",
                tally.yes,
                count(tally.yes + tally.unknown + tally.no, "VM"),
                unknown.unwrap_or_default()
            )
        };
        page.gap();
        page.heading(format_args!("VMs on {}", uptake.host));
        page.field("could start", worded(uptake.start));
        page.list(
            "could move in",
            (uptake.moves != Tally::default()).then(|| worded(uptake.moves)),
        );
        page.list("assuming", uptake.assumed.iter().map(|kind| kind.clause()));
        write_causes(page, "Why not the others", uptake.causes.iter(), 4);
    }
}
