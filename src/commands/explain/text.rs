//! An explanation, for people.

use hostcap_compute::analysis::{Blame, Cause, ClassAccount, Tally};
use hostcap_compute::cpu::Evidence;
use hostcap_compute::text::{count, some_of};

use super::what_if::WhatIf;
use super::{ExplainedPool, Explanation};
use crate::output::verdict::{
    FEATURES_SHOWN, HOSTS_SHOWN, harms, membership, write_causes, write_class_change,
    write_harmed_vms, write_pool_change,
};
use crate::output::{Page, sentence};
use crate::pools;

impl Explanation<'_> {
    pub(super) fn describe(&self, page: &mut Page, top: usize) {
        if let Some(what_if) = &self.what_if {
            return write_what_if(page, what_if);
        }
        for class in &self.classes {
            write_class(page, class);
        }
        if !self.classes.is_empty() {
            return;
        }
        for ExplainedPool { pool, groups } in &self.pools {
            let place = |host: &str| pool.hosts.binary_search_by(|name| name.as_str().cmp(host));
            let is_here = |hosts: &[&str]| place(hosts[0]).is_ok();
            let blame: Vec<_> = self.blame.iter().filter(|it| is_here(&it.hosts)).collect();
            page.gap();
            page.line(pools::headline(pool));
            if pool.evidence != Evidence::Hypervisor {
                let caveat = "for some or all hosts, silicon alone: KVM may offer less";
                page.field("evidence", caveat);
            }
            if blame.is_empty() {
                let groups = count(groups.len(), "group");
                page.line(format!("  No host costs the pool a feature ({groups})."));
            }
            write_blame(page, &blame, top);
            for patch in self.patches.iter().filter(|patch| is_here(&patch.hosts)) {
                page.gap();
                page.wrapped("  Needs a patch: ", patch.sentence());
            }
        }
        if !self.lacks.is_empty() {
            page.section("What some hosts lack, and most have");
        }
        for lack in self.lacks.iter().take(top) {
            let hosts = some_of(&lack.hosts, HOSTS_SHOWN);
            page.bullet(format_args!("{hosts}: {}", lack.lacking.join("; ")));
        }
        write_more(page, self.lacks.len(), top);
    }
}

/// The `top` entries of one pool's blame.
fn write_blame(page: &mut Page, blame: &[&Blame], top: usize) {
    for entry in blame.iter().take(top) {
        page.gap();
        page.wrapped("  ", sentence(&entry.sentence()));
        page.field("  hosts", some_of(&entry.hosts, HOSTS_SHOWN));
        page.field("  CPU", some_of(&entry.cpus, 4));
        page.field("  gains", some_of(entry.features.iter(), FEATURES_SHOWN));
        page.list("  new model", &entry.model);
        if !entry.unproven.is_empty() {
            let features = some_of(entry.unproven.iter(), 4);
            page.field(
                "  unproven",
                format_args!("{features}: their evidence cannot show these; probe them"),
            );
        }
    }
    write_more(page, blame.len(), top);
}

fn write_more(page: &mut Page, entries: usize, top: usize) {
    if entries > top {
        page.gap();
        page.line(format_args!(
            "  {} more; a higher --top shows them.",
            entries - top
        ));
    }
}

fn write_class(page: &mut Page, class: &ClassAccount) {
    let (inside, outside): (Vec<_>, Vec<_>) = class.nodes.iter().partition(|nodes| nodes.available);
    let available = inside.first().map_or(&[][..], |nodes| &nodes.hosts);
    let total = class.nodes.iter().map(|nodes| nodes.hosts.len()).sum();
    page.gap();
    let nodes = format!("{} of {}", available.len(), count(total, "node"));
    page.line(format!("Class {}: {} on {nodes}", class.name, class.phase));
    if let Some(stored) = class.stored_phase {
        let agreement = match stored == class.phase && class.differences.is_empty() {
            true => "and hostcap agrees",
            false => "but hostcap differs",
        };
        page.field("stored status", format_args!("{stored}, {agreement}"));
    }
    for difference in &class.differences {
        let label = match difference.listed {
            true => "listed, but",
            false => "unlisted, but",
        };
        let hosts = some_of(&difference.hosts, HOSTS_SHOWN);
        page.field(label, format_args!("{hosts}: {}", difference.why));
    }
    page.list("model", &class.model);
    page.names("in", available, HOSTS_SHOWN);
    page.list("out", outside.into_iter().map(membership));
    page.list("problem", &class.problems);
}

fn write_what_if(page: &mut Page, what_if: &WhatIf) {
    let clauses = [("with", &what_if.added), ("without", &what_if.removed)].into_iter();
    let clauses = clauses.filter(|(_, hosts)| !hosts.is_empty());
    let clauses: Vec<_> = clauses
        .map(|(word, hosts)| format!("{word} {}", some_of(hosts, HOSTS_SHOWN)))
        .collect();
    let mut totals = Vec::from_iter(harms(&what_if.harmed).into_iter().map(|(harm, _)| harm));
    let stranded = what_if.room.iter().flat_map(|room| &room.stranded);
    let stranded: usize = stranded.map(|cause| cause.vms.len()).sum();
    if stranded > 0 {
        let vms = count(stranded, "VM");
        totals.push(format!("{vms} cannot move off the removed hosts"));
    }
    let totals = match totals.is_empty() {
        true => String::new(),
        false => format!(" {}.", totals.join(", ")),
    };
    let change = clauses.join(", and ");
    page.wrapped("", format_args!("The fleet {change}:{totals}"));
    for change in &what_if.pools {
        write_pool_change(page, change);
    }
    for change in &what_if.classes {
        write_class_change(page, change);
    }
    write_harmed_vms(page, &what_if.harmed);
    let harmed = what_if.harmed.iter();
    let reasons = harmed.flat_map(|vm| vm.reasons.iter().map(|finding| (vm.name, finding)));
    write_causes(page, "Why", &Cause::gather(reasons), 4);
    if let Some(room) = &what_if.room {
        write_causes(
            page,
            "VMs that cannot move off the removed hosts",
            &room.stranded,
            4,
        );
        page.section("Room");
        let (before, after) = (room.reserve_before.as_str(), room.reserve_after.as_str());
        page.field("reserve", format_args!("whether every VM starts again after one failed host: {before} today, {after} afterwards"));
        page.names("drainable now", &room.become_drainable, HOSTS_SHOWN);
    }
    for uptake in &what_if.uptake {
        let worded = |tally: Tally| {
            let unknown = (tally.unknown > 0).then(|| format!("; {} unknown", tally.unknown));
            let all = count(tally.yes + tally.unknown + tally.no, "VM");
            format!("{} of {all}{}", tally.yes, unknown.unwrap_or_default())
        };
        page.section(format_args!("VMs on {}", uptake.host));
        page.field("could start", worded(uptake.start));
        if uptake.moves != Tally::default() {
            page.field("could move in", worded(uptake.moves));
        }
        page.list("assuming", uptake.assumed.iter().map(|kind| kind.clause()));
        write_causes(page, "Why not the others", &uptake.causes, 4);
    }
}
