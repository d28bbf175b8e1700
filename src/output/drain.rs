//! A maintenance plan, for people: the verdict, what is in the way, and then the waves.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use hostcap_compute::analysis::{Blocked, Drain, Estimate, PlannedMove, Rebalance, Wave};
use hostcap_compute::fleet::{QuorumEffect, QuorumFinding};
use hostcap_compute::text::{count, duration, some_of};
use hostcap_compute::vm::Answer;

use super::verdict::{HOSTS_SHOWN, assuming, write_causes, write_unjudged};
use super::{Page, counts};

const CAUSES_SHOWN: usize = 5;
const WARNINGS_SHOWN: usize = 3;
const WAVES_SHOWN: usize = 40;
const HOSTS_WIDTH: usize = 50;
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
    let [proven, unproven] = [Answer::No, Answer::Unknown].map(|it| drain.blocked_by_cause(it));
    let title = "Blocked: it is proven that no plan moves them all";
    write_causes(page, title, &proven, CAUSES_SHOWN);
    let title = "Blocked: no plan for them was found, but one may exist";
    write_causes(page, title, &unproven, CAUSES_SHOWN);
    write_unjudged(page, &drain.unjudged_by_cause(), CAUSES_SHOWN);
    if drain.blocked.len() <= BLOCKED_IN_FULL {
        for blocked in &drain.blocked {
            write_refusers(page, blocked);
        }
    }
    let shut_down = drain.shut_down_by_cause();
    write_causes(page, "Shut down for their wave", &shut_down, CAUSES_SHOWN);
    let restarted = drain.restarted_by_cause();
    write_causes(page, "Restarted on another host", &restarted, CAUSES_SHOWN);
    if detail == Detail::Waves {
        write_overview(page, drain);
    }
    for (wave, number) in drain.waves.iter().zip(1..) {
        if [Detail::EveryMove, Detail::OneWave(number)].contains(&detail) {
            write_wave(page, drain, wave, number);
        }
    }
    if let Some(rebalance) = &drain.rebalance {
        write_rebalance(page, rebalance, detail);
    }
    page.section("Time");
    page.wrapped("  ", time(&drain.estimate));
    write_causes(page, "Warnings", &drain.warnings, WARNINGS_SHOWN);
}

fn write_rebalance(page: &mut Page, rebalance: &Rebalance, detail: Detail) {
    page.section("After the last wave");
    let (moves, time) = (
        count(rebalance.moves.len(), "move"),
        duration(rebalance.seconds),
    );
    let reserve = reserve_clause(rebalance.reserve_after);
    page.wrapped(
        "  ",
        match rebalance.moves.len() {
            0 => format!("No move would even out the load. At the end, {reserve}."),
            _ => format!("The load is evened out with {moves}, in about {time}. Then {reserve}."),
        },
    );
    if rebalance.reserve_before != rebalance.reserve_after {
        page.wrapped(
            "  ",
            format_args!(
                "Without that, {}.",
                reserve_clause(rebalance.reserve_before)
            ),
        );
    }
    if detail == Detail::EveryMove {
        write_moves(page, &rebalance.moves);
    }
}

pub(crate) fn reserve_clause(reserve: Answer) -> &'static str {
    match reserve {
        Answer::Yes => "every VM can start again after any one host fails",
        Answer::Unknown => "it is not known whether every VM can start again after a host fails",
        Answer::No => "some VMs would stay down after a host fails; `hostcap capacity` names them",
    }
}

/// How long the window takes, and what that figure assumes.
pub(crate) fn time(estimate: &Estimate) -> String {
    let mut text = format!("The window takes about {}", duration(estimate.seconds));
    if estimate.longest_downtime_seconds > 0 {
        let longest = duration(estimate.longest_downtime_seconds);
        text += &format!(", and the longest downtime is about {longest}");
    }
    text += &format!(
        ". That assumes {} for each host (--host-time) and links of {} Gbit/s (--link-speed), with up \
         to {} at once and {} from one host (--parallel). Each move copies memory and local disks once, \
         and takes {} s more.",
        duration(estimate.host_seconds),
        estimate.megabits_per_second as f64 / 1000.0,
        count(estimate.parallel_moves, "move"),
        estimate.parallel_moves_per_host,
        estimate.move_seconds,
    );
    if estimate.longest_downtime_seconds > 0 {
        text += &format!(
            " A shutdown and a boot take {} s each.",
            estimate.power_seconds
        );
    }
    if estimate.moves_of_unknown_size > 0 {
        let moves = count(estimate.moves_of_unknown_size, "move");
        text += &format!(" It leaves out the disks of {moves}, whose size is not known.");
    }
    text
}

/// The verdict and the plan's size, in a sentence or two.
pub(crate) fn headline(drain: &Drain) -> String {
    let summary = drain.summary;
    let (waves, moves) = (count(summary.waves, "wave"), count(summary.moves, "move"));
    let mut size = format!("{waves}, with {moves}");
    if summary.moved < summary.moves {
        size += &format!(" of {}", count(summary.moved, "VM"));
    }
    if summary.restarts > 0 {
        size += &format!(
            ", {} of them a container's restart with downtime",
            summary.restarts
        );
    }
    let mut downtimes = Vec::new();
    for (at_once, what) in [(false, "shut down"), (true, "restarted on another host")] {
        let vms = drain
            .shutdowns()
            .filter(|it| it.at_once == at_once)
            .map(|it| it.vm);
        let number = BTreeSet::from_iter(vms).len();
        downtimes.extend((number > 0).then(|| format!("{} {what}", count(number, "VM"))));
    }
    match &downtimes[..] {
        [only] => size += &format!(" and {only}"),
        [off, restarted] => size += &format!(", {off} and {restarted}"),
        _ => {}
    }
    let hosts = match &drain.waves[..] {
        [only] if only.hosts.len() == 1 => only.hosts[0].to_owned(),
        _ => count(summary.hosts, "host"),
    };
    let left = count(summary.blocked, "VM");
    let serves_disks = drain.blocked.iter().any(Blocked::serves_disks);
    let loss = quorum_loss(&drain.quorums())
        .or_else(|| serves_disks.then(|| "may cost running VMs their disks".to_owned()));
    if let Some(loss) = loss.filter(|_| summary.blocked == 0) {
        let answer = format!("Draining {hosts} {loss}. The VMs could leave in {size}.");
        return assuming(answer, &drain.assumed);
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
    assuming(answer, &drain.assumed)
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
    page.section("Quorum");
    for finding in findings {
        let hosts = some_of(&finding.hosts, HOSTS_SHOWN);
        page.bullet(format_args!("{hosts}: {}", finding.message));
        page.wrapped("    ", format_args!("Remedy: {}", finding.remedy));
    }
}

fn write_refusers(page: &mut Page, blocked: &Blocked) {
    let Some(host) = blocked.host.filter(|_| !blocked.refused.is_empty()) else {
        return;
    };
    page.section(format_args!("Why {} cannot leave {host}", blocked.vm));
    for refusers in blocked.refused.iter().take(CAUSES_SHOWN) {
        let mut hosts = refusers.examples.join(", ");
        if refusers.count > refusers.examples.len() {
            hosts += &format!(" and {} more", refusers.count - refusers.examples.len());
        }
        let findings = refusers.findings.iter().take(2);
        let reasons: Vec<_> = findings.map(|finding| finding.naming_up_to(3)).collect();
        page.bullet(format_args!("{hosts}: {}", reasons.join("; ")));
    }
    if blocked.refused.len() > CAUSES_SHOWN {
        page.line("  and others; -o yaml shows all");
    }
}

fn blocked_in<'d>(drain: &'d Drain, wave: usize) -> impl Iterator<Item = &'d Blocked<'d>> {
    let all = drain.blocked.iter();
    all.filter(move |blocked| blocked.wave == Some(wave))
}

fn write_overview(page: &mut Page, drain: &Drain) {
    let whole_names = textwrap::Options::new(HOSTS_WIDTH)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let row = |(wave, number): (&Wave, usize)| {
        let at_once = wave.shut_down.iter().filter(|it| it.at_once).count();
        let aside = wave.moves.iter().filter(|planned| planned.aside);
        let notes = counts([
            (aside.count(), "moved aside"),
            (
                wave.moves.iter().filter(|it| it.restart).count() + at_once,
                "restarted",
            ),
            (wave.shut_down.len() - at_once, "shut down"),
            (blocked_in(drain, number).count(), "blocked"),
            (usize::from(wave.costs_quorum()), "quorum at risk"),
        ]);
        [
            number.to_string(),
            textwrap::fill(&wave.hosts.join(", "), &whole_names),
            wave.moves.len().to_string(),
            duration(wave.seconds),
            some_of(notes, usize::MAX),
        ]
    };
    page.section(
        "Waves, in order: empty the hosts, maintain them, and bring them back before the next",
    );
    let rows = drain.waves.iter().zip(1..).take(WAVES_SHOWN).map(row);
    // A long list of hosts goes on in rows of its own.
    let rows = rows.flat_map(|[number, hosts, moves, time, notes]| {
        let mut others = [number, moves, time, notes];
        Vec::from_iter(hosts.lines().map(|hosts| {
            let [number, moves, time, notes] = std::mem::take(&mut others);
            [number, hosts.to_owned(), moves, time, notes]
        }))
    });
    page.table(["WAVE", "HOSTS", "MOVES", "TIME", ""], rows);
    if drain.waves.len() > WAVES_SHOWN {
        let more = drain.waves.len() - WAVES_SHOWN;
        page.line(format_args!("  and {more} more; --moves lists all"));
    }
}

fn write_wave(page: &mut Page, drain: &Drain, wave: &Wave, number: usize) {
    let (waves, hosts, time) = (
        drain.waves.len(),
        wave.hosts.join(", "),
        duration(wave.seconds),
    );
    page.section(format_args!(
        "Wave {number} of {waves}: {hosts} (about {time})"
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
    if let Some(server) = blocked_in(drain, number).find(|it| it.serves_disks()) {
        let text = format!("Do not take {} down: {}.", server.vm, server.cause);
        return instruct(page, text);
    }
    let blocked = some_of(blocked_in(drain, number).map(|it| it.vm), usize::MAX);
    if !blocked.is_empty() {
        let text = format!("Do not go on while these are still there: {blocked}.");
        instruct(page, text);
    }
    if wave.costs_quorum() {
        let text = format!("Do not take {hosts} down: a quorum is at risk.");
        return instruct(page, text);
    }
    let (restarted, off): (Vec<_>, Vec<_>) = wave.shut_down.iter().partition(|it| it.at_once);
    for it in restarted {
        instruct(
            page,
            format!("Shut down {}, and start it on {}.", it.vm, it.restarts_on),
        );
    }
    let off = some_of(off.iter().map(|it| it.vm), usize::MAX);
    if !off.is_empty() {
        instruct(page, format!("Shut down {off}."));
    }
    let text = format!("Maintain {hosts}, and let VMs run there again.");
    instruct(page, text);
    if !off.is_empty() {
        instruct(page, format!("Start {off}."));
    }
}

pub(crate) fn write_moves(page: &mut Page, moves: &[PlannedMove]) {
    let width = |name: fn(&PlannedMove) -> usize| moves.iter().map(name).max().unwrap_or(0);
    let vm_width = width(|it| it.vm.chars().count());
    let from_width = width(|it| it.from.chars().count());
    for planned in moves {
        let PlannedMove { vm, from, to, .. } = planned;
        let why = Some(notes(planned)).filter(|it| !it.is_empty());
        let why = why.map_or(String::new(), |it| format!("  ({it})"));
        page.line(format_args!(
            "       {vm:vm_width$}  {from:from_width$} → {to}{why}"
        ));
    }
}

/// What sets a move apart from a plain live migration.
pub(crate) fn notes(planned: &PlannedMove) -> String {
    let copied = &planned.copied_disks;
    let notes = [
        planned.aside.then(|| "to make room".to_owned()),
        planned
            .restart
            .then(|| "a restart, with downtime".to_owned()),
        (planned.along_with).map(|other| format!("HA takes it along with {other}")),
        planned
            .returns
            .then(|| "HA moves it, and brings it back afterwards".to_owned()),
        (!copied.is_empty()).then(|| format!("copies {}", copied.join(", "))),
    ];
    Vec::from_iter(notes.into_iter().flatten()).join("; ")
}
