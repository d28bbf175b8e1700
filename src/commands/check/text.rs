//! A check, for people: the verdict, the problems by cause, and the next command.

use std::collections::HashMap;

use hostcap_compute::analysis::{Check, Checked, Move, Outcome, Problem, Summary};
use hostcap_compute::judge::{HostList, Judged};
use hostcap_compute::text::{count, some_of};
use hostcap_compute::vm::{Answer, EvictionEffect, Kind};

use crate::output::drain::{quorum_loss, write_quorums};
use crate::output::verdict::{
    CONTAINER_FAULTS, FAULTS, FREE_ROOM, HOSTS_SHOWN, assuming, refusals_in_words, write_causes,
    write_findings, write_gaps, write_unjudged,
};
use crate::output::{Page, counts, shown_or};

const LINES_SHOWN: usize = 8;
const CAUSES_SHOWN: usize = 5;
const WARNINGS_SHOWN: usize = 4;

/// How much the text says of single VMs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    /// Only their names, under each cause.
    Causes,
    /// Where each starts and moves, and why not elsewhere.
    Particulars,
    /// A row for each, after the causes.
    EveryVm,
}

impl Detail {
    pub(crate) fn for_vms(number: usize) -> Self {
        if number <= 5 {
            Self::Particulars
        } else {
            Self::Causes
        }
    }
}

/// `places` says by a VM's name where it is defined.
pub(crate) fn write_check(
    page: &mut Page,
    check: &Check,
    detail: Detail,
    places: &HashMap<String, String>,
) {
    let summary = check.summary;
    let answer = match (summary.cannot_start + summary.cannot_move, summary.unknown) {
        (0, 0) => Answer::Yes,
        (0, _) => Answer::Unknown,
        _ => Answer::No,
    };
    let of_unjudged = (!check.unjudged.is_empty()).then_some(Answer::Unknown);
    let answer = answer.max(check.drainable.max(of_unjudged).unwrap_or_default());
    let headline = headline(summary, check.hosts);
    page.verdict(answer, assuming(headline, &check.assumed));
    write_drain(page, check);
    write_quorums(page, &check.quorums);
    write_unjudged(page, &check.unjudged, CAUSES_SHOWN);
    if detail == Detail::Particulars {
        for vm in &check.vms {
            write_particulars(page, vm);
            let place = places.get(vm.name).filter(|_| vm.outcome != Outcome::Ok);
            page.list("defined in", place);
        }
    } else {
        let problems = check.problems();
        for alike in problems.chunk_by(|a, b| title(a) == title(b)) {
            let causes = alike.iter().map(|problem| &problem.cause);
            write_causes(page, title(&alike[0]), causes, CAUSES_SHOWN);
        }
        let doubts = check.unknown_starts_of_stuck_vms();
        write_causes(page, "Also not known to start", &doubts, CAUSES_SHOWN);
        write_causes(page, "Evictions", &check.evictions(), CAUSES_SHOWN);
        write_causes(page, "Warnings", &check.warnings(), WARNINGS_SHOWN);
    }
    if detail == Detail::EveryVm {
        page.gap();
        let header = ["VM", "KIND", "HOST", "STARTS ON", "MOVES TO", ""];
        page.table(header, check.vms.iter().map(row));
    }
    let mut fine = check.vms.iter().filter(|vm| vm.outcome == Outcome::Ok);
    let caveats: &[_] = match summary.ok {
        0 => &[],
        _ if fine.all(|vm| vm.kind == Kind::ProxmoxContainer) => &[FREE_ROOM, CONTAINER_FAULTS],
        _ => &[FREE_ROOM, FAULTS],
    };
    write_gaps(
        page,
        check.vms.iter().flat_map(|vm| &vm.not_checked),
        caveats,
    );
    write_next(page, check, detail);
}

/// As in `597 of 600 VMs are fine in this fleet of 40 hosts; 2 cannot move, and 1 is unknown.`
fn headline(summary: Summary, hosts: usize) -> String {
    let verb = |number| if number == 1 { "is" } else { "are" };
    let unknown = format!("{} unknown", verb(summary.unknown));
    let troubles = counts([
        (summary.cannot_start, "cannot start"),
        (summary.cannot_move, "cannot move"),
        (summary.unknown, &unknown),
    ]);
    format!(
        "{} of {} {} fine in this fleet of {}{}.",
        summary.ok,
        count(summary.vms, "VM"),
        verb(if summary.vms == 1 { 1 } else { summary.ok }),
        count(hosts, "host"),
        String::from_iter(troubles.map(|trouble| format!("; {trouble}")))
    )
}

fn write_drain(page: &mut Page, check: &Check) {
    if check.drain.is_empty() {
        return;
    }
    let names = |is_meant: &dyn Fn(&Checked) -> bool| {
        let vms = check.vms.iter().filter(|vm| is_meant(vm));
        Some(some_of(vms.map(|vm| vm.name), HOSTS_SHOWN)).filter(|names| !names.is_empty())
    };
    let mut effects = Vec::new();
    for (verb, answer) in [("strands", Answer::No), ("may strand", Answer::Unknown)] {
        let stranded = names(&|vm| vm.stranded.as_ref().is_some_and(|it| it.answer == answer));
        effects.extend(stranded.map(|names| format!("{verb} {names}")));
    }
    if check.others_stranded > 0 {
        let vms = count(check.others_stranded, "VM");
        effects.push(format!("may strand or shut down {vms} outside your choice"));
    }
    if !check.unjudged.is_empty() {
        effects.push("may strand what could not be judged".to_owned());
    }
    effects.extend(quorum_loss(&check.quorums));
    let effects = match effects[..] {
        [] if check.drainable == Some(Answer::Yes) => "strands no VM",
        [] => "is not safe yet",
        _ => &effects.join(", and "),
    };
    let hosts = some_of(&check.drain, HOSTS_SHOWN);
    page.wrapped("", format_args!("Draining {hosts} {effects}."));
    for (effect, verb) in [
        (EvictionEffect::ShutsDown, "shut down"),
        (EvictionEffect::Hangs, "hang on"),
        (
            EvictionEffect::Preempts,
            "have pods of a lower priority deleted for",
        ),
        (
            EvictionEffect::External,
            "wait for another controller to move",
        ),
    ] {
        if let Some(names) = names(&|vm| matches!(&vm.eviction, Some(it) if it.effect == effect)) {
            page.wrapped("", format_args!("`kubectl drain` would {verb} {names}."));
        }
    }
}

fn title(problem: &Problem) -> &'static str {
    match (problem.outcome, problem.stranded) {
        (Outcome::CannotStart, _) => "Cannot start",
        (Outcome::CannotMove, true) => "Stranded by the drain",
        (Outcome::CannotMove, false) => "Cannot move",
        (Outcome::Unknown | Outcome::Ok, _) => "Unknown",
    }
}

fn write_next(page: &mut Page, check: &Check, detail: Detail) {
    let backwards = check.vms.iter().rev();
    let worst = backwards.max_by_key(|vm| (vm.outcome, vm.stranded.is_some()));
    match worst.filter(|vm| vm.outcome != Outcome::Ok) {
        Some(vm) if detail != Detail::Particulars => {
            page.next(format_args!(
                "add --name '{}' to see that VM host by host, or --all to list every VM",
                vm.name
            ));
        }
        Some(_) => page.next("apply a remedy and check again"),
        None if !check.ok => {
            page.next("`hostcap drain HOST` plans the moves to make before the drain")
        }
        None => page.next("`hostcap drain HOST` plans a maintenance window"),
    }
}

fn row(vm: &Checked) -> [String; 6] {
    let reach = || vm.moves.iter().map(|route| route.to.len());
    let moves = match (reach().min(), reach().max()) {
        (Some(least), Some(most)) if least < most => format!("{least} to {most}"),
        _ if vm.can_move == Some(Answer::Unknown) => "unknown".to_owned(),
        (_, most) => most.unwrap_or(0).to_string(),
    };
    [
        vm.name.to_owned(),
        kind_in_words(vm.kind),
        match (vm.host, vm.stopped) {
            (Some(host), true) => format!("{host} (stopped)"),
            (host, stopped) => shown_or(host, if stopped { "(stopped)" } else { "-" }),
        },
        match vm.can_start {
            Answer::Unknown => "unknown".to_owned(),
            _ => vm.starts_on.len().to_string(),
        },
        moves,
        outcome(vm).to_owned(),
    ]
}

/// A Kubernetes object goes by its kind, and any other VM by its platform's word for it.
fn kind_in_words(kind: Kind) -> String {
    match kind {
        Kind::LibvirtDomain => "libvirt domain".to_owned(),
        Kind::ProxmoxVm => "Proxmox VM".to_owned(),
        Kind::ProxmoxContainer => "Proxmox container".to_owned(),
        Kind::NovaConfig => "nova.conf".to_owned(),
        Kind::Described => "VM".to_owned(),
        _ => kind.to_string(),
    }
}

fn outcome(vm: &Checked) -> &'static str {
    match vm.outcome {
        Outcome::CannotStart => "cannot start",
        Outcome::CannotMove if vm.stranded.is_some() => "stranded",
        Outcome::CannotMove => "cannot move",
        Outcome::Unknown => "unknown",
        Outcome::Ok if vm.restart_pending => "restart pending",
        Outcome::Ok => "",
    }
}

fn write_particulars(page: &mut Page, vm: &Checked) {
    let listed = |hosts: &HostList, answer: Option<Answer>| match answer {
        _ if !hosts.is_empty() => hosts.some(HOSTS_SHOWN),
        Some(Answer::Unknown) => "none of the hosts for certain".to_owned(),
        _ => "no host".to_owned(),
    };
    let mut title = format!("{} ({})", vm.name, kind_in_words(vm.kind));
    title.extend(vm.host.map(|host| format!(" on {host}")));
    title.extend(vm.stopped.then_some(", stopped"));
    if !outcome(vm).is_empty() {
        title += &format!(": {}", outcome(vm));
    }
    page.section(title);
    page.field("starts on", listed(&vm.starts_on, Some(vm.can_start)));
    write_refusals(page, ["not on", "maybe on"], &vm.refused, None);
    page.list("cannot move", &vm.not_migratable);
    if vm.not_migratable.is_empty() && vm.can_move.is_some() {
        let route = |route: &Move| {
            let (from, to) = (some_of(&route.from, 4), listed(&route.to, None));
            match route.answer {
                _ if route.to.iter().eq(route.from.iter().copied()) => format!("among {to}"),
                Answer::Unknown => format!("from {from} to no host that is known to take it"),
                _ => format!("from {from} to {to}"),
            }
        };
        write_some(page, "moves", vm.moves.iter().map(route).collect());
    }
    if let Some(stranded) = &vm.stranded {
        let label = match stranded.answer {
            Answer::No => "stranded on",
            _ => "may stay on",
        };
        let mut hosts = some_of(&stranded.on, HOSTS_SHOWN);
        if stranded.assumed {
            hosts += ", if it runs there";
        }
        page.field(label, hosts);
    }
    let refused = vm.stranded.as_ref().map(|stranded| &stranded.refused);
    let blocked = refused.or(vm.blocked.as_ref());
    if let Some(blocked) =
        blocked.filter(|blocked| vm.not_migratable.is_empty() && **blocked != vm.refused)
    {
        write_refusals(page, ["not to", "maybe to"], blocked, vm.host);
    }
    if vm.stranded.is_none() && vm.outcome == Outcome::Ok {
        let kept_off = vm.kept_off.iter().flat_map(|rule| {
            let hosts = rule.hosts.some(4);
            rule.verdict
                .obstacles()
                .map(move |why| format!("{hosts}: {why}"))
        });
        page.list("kept off", kept_off);
    }
    if let Some(cause) = vm.cause() {
        let is_shown = vm.blocked.as_ref().is_some_and(|hosts| !hosts.is_empty())
            || vm.stranded.is_some()
            || vm.can_start != Answer::Yes
            || !vm.not_migratable.is_empty();
        page.list("because", (!is_shown).then(|| cause.naming_up_to(4)));
        page.field("remedy", &cause.remedy);
    }
    if let Some(evicted) = &vm.eviction {
        write_findings(page, "eviction", std::slice::from_ref(&evicted.finding));
    }
    write_findings(page, "warning", &vm.warnings);
}

/// `labels` are for the hosts that say no, and for those that are unknown. The `source` of a move
/// is no target.
fn write_refusals(page: &mut Page, labels: [&str; 2], refusals: &[Judged], source: Option<&str>) {
    for (label, answer) in labels.into_iter().zip([Answer::No, Answer::Unknown]) {
        let alike = refusals_in_words(refusals).into_iter();
        let mut lines = Vec::new();
        for refusal in alike.filter(|refusal| refusal.answer == answer) {
            let hosts = refusal.hosts.iter().filter(|host| Some(*host) != source);
            let hosts = match Vec::from_iter(hosts) {
                none if none.is_empty() => continue,
                many if many.len() > 4 => format!("{} hosts, such as {}", many.len(), many[0]),
                few => few.join(", "),
            };
            lines.push(format!("{hosts}: {}", refusal.causes));
        }
        write_some(page, label, lines);
    }
}

fn write_some(page: &mut Page, label: &str, lines: Vec<String>) {
    page.list(label, lines.iter().take(LINES_SHOWN));
    if lines.len() > LINES_SHOWN {
        let more = lines.len() - LINES_SHOWN;
        page.field("", format_args!("and {more} more; -o yaml shows all"));
    }
}
