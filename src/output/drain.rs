//! A maintenance plan, for people: the verdict, what is in the way, and then the waves.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use hostcap_compute::analysis::{Blocked, Drain, PlannedMove, Wave};
use hostcap_compute::fleet::{QuorumEffect, QuorumFinding};
use hostcap_compute::text::{count, some_of};
use hostcap_compute::vm::Answer;

use super::Page;
use super::verdict::{HOSTS_SHOWN, write_causes, write_unjudged};

const CAUSES_SHOWN: usize = 5;
const WARNINGS_SHOWN: usize = 3;
const WAVES_SHOWN: usize = 40;
/// Up to this many blocked VMs, the text gives each host's reasons for each.
const BLOCKED_IN_FULL: usize = 3;

/// How much the text says of single moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    /// A line for each wave.
    Waves,
    EveryMove,
    /// The moves of the wave with this number, from 1.
    OneWave(usize),
}

impl Detail {
    /// Every move, if that fits a screen or two.
    pub(crate) fn for_plan(drain: &Drain) -> Self {
        if drain.summary.moves + 5 * drain.summary.waves <= 60 {
            Self::EveryMove
        } else {
            Self::Waves
        }
    }
}

/// Writes a plan, without what it did not check.
pub(crate) fn write_drain(page: &mut Page, drain: &Drain, detail: Detail) {
    page.verdict(drain.answer, headline(drain));
    write_quorums(page, &drain.quorums());
    for (answer, title) in [
        (
            Answer::No,
            "Blocked: it is proven that no plan moves them all",
        ),
        (
            Answer::Unknown,
            "Blocked: no plan for them was found, but one may exist",
        ),
    ] {
        write_causes(
            page,
            title,
            drain.blocked_by_cause(answer).iter(),
            CAUSES_SHOWN,
        );
    }
    write_unjudged(page, &drain.unjudged_by_cause(), CAUSES_SHOWN);
    if drain.blocked.len() <= BLOCKED_IN_FULL {
        drain
            .blocked
            .iter()
            .for_each(|blocked| write_refusers(page, blocked));
    }
    write_causes(
        page,
        "Shut down for their wave",
        drain.shut_down_by_cause().iter(),
        CAUSES_SHOWN,
    );
    let waves = drain.waves.iter().zip(1..);
    match detail {
        Detail::Waves => write_overview(page, drain),
        Detail::EveryMove => waves.for_each(|(wave, number)| write_wave(page, drain, wave, number)),
        Detail::OneWave(only) => {
            let chosen = waves.filter(|(_, number)| *number == only);
            chosen.for_each(|(wave, number)| write_wave(page, drain, wave, number));
        }
    }
    write_causes(page, "Warnings", drain.warnings.iter(), WARNINGS_SHOWN);
}

/// The verdict and the plan's size, in a sentence or two.
pub(crate) fn headline(drain: &Drain) -> String {
    let summary = drain.summary;
    let mut size = format!(
        "{}, with {}",
        count(summary.waves, "wave"),
        count(summary.moves, "move")
    );
    if summary.moved < summary.moves {
        size += &format!(" of {}", count(summary.moved, "VM"));
    }
    if summary.shut_down > 0 {
        size += &format!(" and {} shut down", count(summary.shut_down, "VM"));
    }
    let hosts = match &drain.waves[..] {
        [only] if only.hosts.len() == 1 => only.hosts[0].to_owned(),
        _ => count(summary.hosts, "host"),
    };
    let left = count(summary.blocked, "VM");
    let loss = quorum_loss(&drain.quorums()).filter(|_| summary.blocked == 0);
    if let Some(loss) = loss {
        let answer = format!("Draining {hosts} {loss}. The VMs could leave in {size}.");
        return super::verdict::assuming(answer, &drain.assumed);
    }
    let answer = match drain.answer {
        Answer::Yes => format!("{hosts} can be drained in {size}."),
        Answer::No => {
            format!(
                "No plan drains {hosts} fully. The one below takes {size}, and leaves {left} behind."
            )
        }
        Answer::Unknown if summary.blocked == 0 => {
            format!("{hosts} may be drained in {size}, but not all was checked.")
        }
        Answer::Unknown => format!(
            "No plan was found that drains {hosts} fully. The one below takes {size}, and may leave {left} behind."
        ),
    };
    super::verdict::assuming(answer, &drain.assumed)
}

/// As in `costs the quorum of etcd`, for the worst of some findings.
pub(crate) fn quorum_loss(findings: &[QuorumFinding]) -> Option<String> {
    let worst = findings.iter().min_by_key(|it| Reverse(it.effect))?;
    match worst.effect {
        QuorumEffect::Caution => None,
        QuorumEffect::Unknown => Some(format!("may cost {}", worst.kind)),
        QuorumEffect::Lost => Some(format!("costs {}", worst.kind)),
    }
}

pub(crate) fn write_quorums(page: &mut Page, findings: &[QuorumFinding]) {
    if findings.is_empty() {
        return;
    }
    page.gap();
    page.heading("Quorum");
    for finding in findings {
        let hosts = some_of(&finding.hosts, HOSTS_SHOWN);
        page.wrapped("  - ", format_args!("{hosts}: {}", finding.message));
        page.wrapped("    ", format_args!("Remedy: {}", finding.remedy));
    }
}

fn write_refusers(page: &mut Page, blocked: &Blocked) {
    let Some(host) = blocked.host.filter(|_| !blocked.refused.is_empty()) else {
        return;
    };
    page.gap();
    page.heading(format_args!("Why {} cannot leave {host}", blocked.vm));
    for refusers in blocked.refused.iter().take(CAUSES_SHOWN) {
        let more = refusers.count - refusers.examples.len();
        let more = if more > 0 {
            format!(" and {more} more")
        } else {
            String::new()
        };
        let reasons = refusers
            .findings
            .iter()
            .take(2)
            .map(|finding| finding.naming_up_to(3));
        let reasons = reasons.collect::<Vec<_>>().join("; ");
        page.wrapped(
            "  - ",
            format_args!("{}{more}: {reasons}", refusers.examples.join(", ")),
        );
    }
    if blocked.refused.len() > CAUSES_SHOWN {
        page.line("  and others; -o yaml shows all");
    }
}

fn blocked_in<'d>(drain: &'d Drain, wave: usize) -> impl Iterator<Item = &'d Blocked<'d>> {
    drain
        .blocked
        .iter()
        .filter(move |blocked| blocked.wave == Some(wave))
}

fn write_overview(page: &mut Page, drain: &Drain) {
    let row = |(wave, number): (&Wave, usize)| {
        let targets: BTreeSet<_> = wave.moves.iter().map(|planned| planned.to).collect();
        let notes = [
            (
                wave.moves.iter().filter(|planned| planned.aside).count(),
                "moved aside",
            ),
            (wave.shut_down.len(), "shut down"),
            (blocked_in(drain, number).count(), "blocked"),
            (usize::from(wave.costs_quorum()), "quorum at risk"),
        ];
        let notes = notes
            .iter()
            .filter(|(vms, _)| *vms > 0)
            .map(|(vms, what)| format!("{vms} {what}"));
        [
            number.to_string(),
            some_of(&wave.hosts, 3),
            wave.moves.len().to_string(),
            some_of(targets, 3),
            some_of(notes, 3),
        ]
    };
    page.gap();
    page.heading(
        "Waves, in order: empty the hosts, maintain them, and bring them back before the next",
    );
    page.table(
        ["WAVE", "HOSTS", "MOVES", "TO", ""],
        drain.waves.iter().zip(1..).take(WAVES_SHOWN).map(row),
    );
    if drain.waves.len() > WAVES_SHOWN {
        page.line(format_args!(
            "  and {} more; --moves lists all",
            drain.waves.len() - WAVES_SHOWN
        ));
    }
}

fn write_wave(page: &mut Page, drain: &Drain, wave: &Wave, number: usize) {
    let hosts = some_of(&wave.hosts, HOSTS_SHOWN);
    page.gap();
    page.heading(format_args!(
        "Wave {number} of {}: {}",
        drain.waves.len(),
        wave.hosts.join(", ")
    ));
    let mut instructions = 1..;
    let mut instruct = |page: &mut Page, text: String| {
        page.wrapped(&format!("  {}. ", instructions.next().unwrap_or(0)), text)
    };
    instruct(page, format!("Keep new VMs off {hosts}."));
    for (at, moves) in wave.moves.chunk_by(|a, b| a.step == b.step).enumerate() {
        let when = if at == 0 {
            "Migrate"
        } else {
            "When those have arrived, migrate"
        };
        instruct(page, format!("{when} {}:", count(moves.len(), "VM")));
        write_moves(page, moves);
    }
    let blocked: Vec<_> = blocked_in(drain, number)
        .map(|blocked| blocked.vm)
        .collect();
    if !blocked.is_empty() {
        instruct(
            page,
            format!(
                "Do not go on while these are still there: {}.",
                blocked.join(", ")
            ),
        );
    }
    if wave.costs_quorum() {
        return instruct(
            page,
            format!("Do not take {hosts} down: a quorum is at risk."),
        );
    }
    let off: Vec<_> = wave.shut_down.iter().map(|shutdown| shutdown.vm).collect();
    if !off.is_empty() {
        instruct(page, format!("Shut down {}.", off.join(", ")));
    }
    instruct(
        page,
        format!("Maintain {hosts}, and let VMs run there again."),
    );
    if !off.is_empty() {
        instruct(page, format!("Start {}.", off.join(", ")));
    }
}

pub(crate) fn write_moves(page: &mut Page, moves: &[PlannedMove]) {
    let width = |name: fn(&PlannedMove) -> usize| moves.iter().map(name).max().unwrap_or(0);
    let (vm_width, from_width) = (
        width(|it| it.vm.chars().count()),
        width(|it| it.from.chars().count()),
    );
    for PlannedMove {
        vm,
        from,
        to,
        aside,
        ..
    } in moves
    {
        let why = if *aside { "  (to make room)" } else { "" };
        page.line(format_args!(
            "       {vm:vm_width$}  {from:from_width$} → {to}{why}"
        ));
    }
}
