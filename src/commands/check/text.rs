//! A check, for people: the verdict, the problems by cause, and the next command.

use std::collections::HashMap;

use hostcap_compute::analysis::{Check, Checked, Move, Outcome, Problem, Summary};
use hostcap_compute::judge::{HostList, Judged};
use hostcap_compute::text::{count, some_of};
use hostcap_compute::vm::{Answer, EvictionEffect, Kind};

use crate::output::Page;
use crate::output::drain::{quorum_loss, write_quorums};
use crate::output::verdict::{
    HOSTS_SHOWN, assuming, refusals_in_words, write_causes, write_findings, write_not_checked,
    write_unjudged,
};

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
    places: Option<&HashMap<String, String>>,
) {
    let answer = match check.summary {
        Summary {
            cannot_start: 0,
            cannot_move: 0,
            unknown: 0,
            ..
        } => Answer::Yes,
        Summary {
            cannot_start: 0,
            cannot_move: 0,
            ..
        } => Answer::Unknown,
        _ => Answer::No,
    };
    let of_unjudged = (!check.unjudged.is_empty()).then_some(Answer::Unknown);
    let answer = answer.max(check.drainable.max(of_unjudged).unwrap_or_default());
    page.verdict(
        answer,
        assuming(headline(check.summary, check.hosts), &check.assumed),
    );
    write_drain(page, check);
    write_quorums(page, &check.quorums);
    write_unjudged(page, &check.unjudged, CAUSES_SHOWN);
    if detail == Detail::Particulars {
        for vm in &check.vms {
            page.gap();
            write_particulars(page, vm);
            let place = places.filter(|_| vm.outcome != Outcome::Ok);
            page.list("defined in", place.and_then(|places| places.get(vm.name)));
        }
    } else {
        let problems = check.problems();
        for alike in problems.chunk_by(|a, b| title(a) == title(b)) {
            write_causes(
                page,
                title(&alike[0]),
                alike.iter().map(|problem| &problem.cause),
                CAUSES_SHOWN,
            );
        }
        let doubts = check.unknown_starts_of_stuck_vms();
        write_causes(page, "Also not known to start", doubts.iter(), CAUSES_SHOWN);
        write_causes(page, "Evictions", check.evictions().iter(), CAUSES_SHOWN);
        write_causes(page, "Warnings", check.warnings().iter(), WARNINGS_SHOWN);
    }
    if detail == Detail::EveryVm {
        page.gap();
        page.table(
            ["VM", "KIND", "HOST", "STARTS ON", "MOVES TO", ""],
            check.vms.iter().map(row),
        );
    }
    write_not_checked(page, check.vms.iter().flat_map(|vm| &vm.not_checked));
    write_next(page, check, detail);
}

/// As in `597 of 600 VMs are fine in this fleet of 40 hosts; 2 cannot move, and 1 is unknown.`
fn headline(summary: Summary, hosts: usize) -> String {
    let verb = |number| if number == 1 { "is" } else { "are" };
    let troubles = [
        (summary.cannot_start, "cannot start".to_owned()),
        (summary.cannot_move, "cannot move".to_owned()),
        (
            summary.unknown,
            format!("{} unknown", verb(summary.unknown)),
        ),
    ];
    let troubles = troubles.iter().filter(|(number, _)| *number > 0);
    let troubles: Vec<_> = troubles
        .map(|(number, what)| format!("; {number} {what}"))
        .collect();
    format!(
        "{} of {} {} fine in this fleet of {}{}.",
        summary.ok,
        count(summary.vms, "VM"),
        verb(if summary.vms == 1 { 1 } else { summary.ok }),
        count(hosts, "host"),
        troubles.concat()
    )
}

fn write_drain(page: &mut Page, check: &Check) {
    if check.drain.is_empty() {
        return;
    }
    let effects =
        [("strands", Answer::No), ("may strand", Answer::Unknown)].map(|(verb, answer)| {
            let stranded = check
                .vms
                .iter()
                .filter(|vm| vm.stranded.as_ref().is_some_and(|s| s.answer == answer));
            let names = some_of(stranded.map(|vm| vm.name), HOSTS_SHOWN);
            (!names.is_empty()).then(|| format!("{verb} {names}"))
        });
    let others = (check.others_stranded > 0).then(|| {
        format!(
            "may strand or shut down {} outside your choice",
            count(check.others_stranded, "VM")
        )
    });
    let unjudged =
        (!check.unjudged.is_empty()).then(|| "may strand what could not be judged".to_owned());
    let effects: Vec<_> = effects
        .into_iter()
        .chain([others, unjudged, quorum_loss(&check.quorums)])
        .flatten()
        .collect();
    let effects = if effects.is_empty() && check.drainable != Some(Answer::Yes) {
        "is not safe yet".to_owned()
    } else if effects.is_empty() {
        "strands no VM".to_owned()
    } else {
        effects.join(", and ")
    };
    page.wrapped(
        "",
        format_args!("Draining {} {effects}.", some_of(&check.drain, HOSTS_SHOWN)),
    );
    for (effect, verb) in [
        (EvictionEffect::ShutsDown, "shut down"),
        (EvictionEffect::Hangs, "hang on"),
        (
            EvictionEffect::External,
            "wait for another controller to move",
        ),
    ] {
        let evicted = check.vms.iter().filter(|vm| {
            vm.eviction
                .as_ref()
                .is_some_and(|evicted| evicted.effect == effect)
        });
        let names = some_of(evicted.map(|vm| vm.name), HOSTS_SHOWN);
        if !names.is_empty() {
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
    let worst = check
        .vms
        .iter()
        .rev()
        .max_by_key(|vm| (vm.outcome, vm.stranded.is_some()));
    match worst.filter(|vm| vm.outcome != Outcome::Ok) {
        Some(vm) if detail != Detail::Particulars => {
            page.next(format_args!(
                "add --name '{}' to see that VM host by host, or --all to list every VM",
                vm.name
            ));
        }
        Some(_) => page.next("apply a remedy, restart the VM if it runs, and check again"),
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
        vm.host.unwrap_or("-").to_owned(),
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
        Some(Answer::Unknown) => "unknown".to_owned(),
        _ => "no host".to_owned(),
    };
    let place = vm
        .host
        .map(|host| format!(" on {host}"))
        .unwrap_or_default();
    let outcome = Some(outcome(vm))
        .filter(|word| !word.is_empty())
        .map(|word| format!(": {word}"));
    page.heading(format_args!(
        "{} ({}){place}{}",
        vm.name,
        kind_in_words(vm.kind),
        outcome.unwrap_or_default()
    ));
    page.field("starts on", listed(&vm.starts_on, Some(vm.can_start)));
    write_refusals(page, ["not on", "unknown on"], &vm.refused);
    page.list("cannot move", &vm.not_migratable);
    if vm.not_migratable.is_empty() && vm.can_move.is_some() {
        let route = |Move {
                         from, to, answer, ..
                     }: &Move| {
            if to.iter().eq(from.iter().copied()) {
                format!("among {}", listed(to, None))
            } else {
                format!(
                    "from {} to {}",
                    some_of(from, 4),
                    match answer {
                        Answer::Unknown => "no host that is known to take it".to_owned(),
                        _ => listed(to, None),
                    }
                )
            }
        };
        write_some(page, "moves", vm.moves.iter().map(route).collect());
    }
    if let Some(stranded) = &vm.stranded {
        let label = if stranded.answer == Answer::No {
            "stranded on"
        } else {
            "may stay on"
        };
        let condition = if stranded.assumed {
            ", if it runs there"
        } else {
            ""
        };
        page.field(
            label,
            format_args!("{}{condition}", some_of(&stranded.on, HOSTS_SHOWN)),
        );
    }
    let blocked = vm
        .stranded
        .as_ref()
        .map(|stranded| &stranded.refused)
        .or(vm.blocked.as_ref());
    if let Some(blocked) =
        blocked.filter(|blocked| vm.not_migratable.is_empty() && **blocked != vm.refused)
    {
        write_refusals(page, ["not to", "unknown to"], blocked);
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

/// `labels` are for the hosts that say no, and for those that are unknown.
fn write_refusals(page: &mut Page, labels: [&str; 2], refusals: &[Judged]) {
    for (label, answer) in labels.into_iter().zip([Answer::No, Answer::Unknown]) {
        let alike = refusals_in_words(refusals).into_iter();
        let lines = alike
            .filter(|refusal| refusal.answer == answer)
            .map(|refusal| {
                let hosts = match &refusal.hosts.to_vec()[..] {
                    [first, _, _, _, _, ..] => {
                        format!("{} hosts, such as {first}", refusal.hosts.len())
                    }
                    few => few.join(", "),
                };
                format!("{hosts}: {}", refusal.causes)
            });
        write_some(page, label, lines.collect());
    }
}

fn write_some(page: &mut Page, label: &str, lines: Vec<String>) {
    page.list(label, lines.iter().take(LINES_SHOWN));
    if lines.len() > LINES_SHOWN {
        page.field(
            "",
            format_args!("and {} more; -o yaml shows all", lines.len() - LINES_SHOWN),
        );
    }
}
