//! The figures of the first page. Each says what it counts.

use std::collections::BTreeSet;

use hostcap_compute::analysis::{Capacity, Drain, Wave};
use hostcap_compute::text::{count, duration};
use hostcap_compute::vm::Answer;

use super::failures::{self, CORES, GIBIBYTES};
use super::{VmPart, picture};
use crate::output::sentence;

pub(super) struct Figure {
    /// Its colour, if it is good or bad news.
    pub(super) tone: Option<Answer>,
    pub(super) number: String,
    /// What follows the number.
    pub(super) unit: String,
    pub(super) meaning: String,
}

/// The figures that answer one question.
pub(super) struct Question {
    pub(super) title: &'static str,
    /// The section with the details.
    pub(super) section: &'static str,
    pub(super) figures: Vec<Figure>,
}

pub(super) fn questions(part: &VmPart, drain: Option<&Drain>) -> Vec<Question> {
    let question = |title, section, figures| Question {
        title,
        section,
        figures,
    };
    let capacity = &part.capacity;
    let mut all = vec![
        question("Can the VMs move?", "hosts", of_moves(part)),
        question(
            "What if a host fails?",
            "failures",
            [survived(capacity)]
                .into_iter()
                .chain(headroom(capacity))
                .collect(),
        ),
    ];
    all.extend(drain.map(|it| question("What does the maintenance cost?", "plan", of_plan(it))));
    all
}

impl Figure {
    fn new(number: impl ToString, unit: impl Into<String>, meaning: impl Into<String>) -> Self {
        Self {
            tone: None,
            number: number.to_string(),
            unit: unit.into(),
            meaning: meaning.into(),
        }
    }

    /// A count of VMs, which has its colour only if there are any.
    fn of_vms(number: usize, tone: Answer, state: &str, meaning: impl Into<String>) -> Self {
        let vms = if number == 1 { "VM" } else { "VMs" };
        Self {
            tone: (number > 0).then_some(tone),
            ..Self::new(number, format!("{vms} {state}"), meaning)
        }
    }
}

/// The sentences that apply, which are those with a count above zero.
fn sentences<const N: usize>(all: [(usize, String); N]) -> String {
    let applying = all.into_iter().filter(|(number, _)| *number > 0);
    Vec::from_iter(applying.map(|(_, sentence)| sentence)).join(" ")
}

fn of_moves(part: &VmPart) -> Vec<Figure> {
    let counts = part.check.summary;
    let (unstartable, unmovable) = (counts.cannot_start, counts.cannot_move);
    let stuck = match (unstartable, unmovable) {
        (0, 0) => "A stuck VM cannot start, or cannot move.".to_owned(),
        _ => sentences([
            (
                unstartable,
                format!("{unstartable} cannot start on any host."),
            ),
            (
                unmovable,
                format!("{unmovable} cannot move to another host while running."),
            ),
        ]),
    };
    let unknown = part
        .picture
        .tiles()
        .filter(|it| it.drainable == Answer::Unknown)
        .count();
    let drains = sentences([
        (
            1,
            "All VMs of such a host can move to free room, one host at a time.".to_owned(),
        ),
        (unknown, format!("For {unknown} more it is unknown.")),
    ]);
    vec![
        Figure::of_vms(
            counts.ok,
            Answer::Yes,
            "can start and move",
            "Another host suits each one that runs. This counts neither free room nor failures.",
        ),
        Figure::of_vms(
            counts.unknown,
            Answer::Unknown,
            "unknown",
            "The evidence does not say whether they can start and move.",
        ),
        Figure::of_vms(unstartable + unmovable, Answer::No, "stuck", stuck),
        Figure::new(
            picture::drainable(part.picture.tiles()),
            format!("of {} can be drained", count(part.check.hosts, "host")),
            drains,
        ),
    ]
}

fn survived(capacity: &Capacity) -> Figure {
    let [yes, unknown, no] =
        [Answer::Yes, Answer::Unknown, Answer::No].map(|it| failures::hosts(capacity, it).len());
    let by_hand = capacity.not_restarted.iter().map(|it| it.vms.len()).sum();
    let meaning = sentences([
        (
            1,
            "The failure of one host is survived if all its VMs can start again on the others."
                .to_owned(),
        ),
        (no, format!("After {no} of the failures, VMs stay down.")),
        (unknown, format!("For {unknown} the evidence does not say.")),
        (
            by_hand,
            format!("{} would have to be started by hand.", count(by_hand, "VM")),
        ),
    ]);
    let known = if unknown > 0 { "known to be " } else { "" };
    let unit = format!(
        "of {} {known}survived",
        count(capacity.of_domains.len(), "host failure")
    );
    Figure {
        tone: Some(capacity.answer.max(if by_hand > 0 {
            Answer::Unknown
        } else {
            Answer::Yes
        })),
        ..Figure::new(yes, unit, meaning)
    }
}

fn headroom(capacity: &Capacity) -> Option<Figure> {
    let more = capacity.more.as_ref()?;
    let lead = format!("This is the headroom, in VMs of {CORES} cores and {GIBIBYTES} GiB.");
    let fit = |number| {
        if number == 1 {
            "more VM fits"
        } else {
            "more VMs fit"
        }
    };
    let now = more.now;
    Some(match (&more.cause, capacity.answer, more.with_reserve) {
        (Some(cause), ..) if now == 0 => Figure::new(
            0,
            "more VMs are known to fit",
            format!("{lead} {}", sentence(&cause.naming_up_to(3))),
        ),
        (_, Answer::Yes, Some(number)) => {
            let meaning = format!(
                "{lead} If they are placed well, every failure is still survived. Without that reserve, it is {now}."
            );
            Figure::new(number, fit(number), meaning)
        }
        (_, answer, _) => {
            let reserve = match answer {
                Answer::No => "None fits with a reserve for every failure.",
                _ => "It is not known how many fit with a reserve for every failure.",
            };
            Figure::new(
                now,
                format!("{} while no host fails", fit(now)),
                format!("{lead} {reserve}"),
            )
        }
    })
}

fn of_plan(drain: &Drain) -> Vec<Figure> {
    let blocked = drain.summary.blocked;
    let left = match (drain.answer, blocked) {
        (Answer::Yes, _) => "The plan empties every one of its hosts.",
        (_, 0) if drain.waves.iter().any(Wave::costs_quorum) => {
            "But a quorum is at risk, so do not carry the plan out as it is."
        }
        (_, 0) if drain.blocked.iter().any(|it| it.serves_disks()) => {
            "But running VMs may lose their disks, so do not carry the plan out as it is."
        }
        (_, 0) => "But not all was checked, so the plan is not known to be safe.",
        _ => "No host can go down while the plan leaves a VM on it.",
    };
    let left = Figure {
        tone: Some(drain.answer),
        ..Figure::of_vms(blocked, drain.answer, "left behind", left)
    };
    vec![window(drain), downtime(drain), left]
}

fn downtime(drain: &Drain) -> Figure {
    let moves = drain.waves.iter().flat_map(|wave| &wave.moves);
    let moves = moves.chain(drain.rebalance.iter().flat_map(|it| &it.moves));
    let containers = moves.filter(|it| it.restart).map(|it| it.vm);
    let stopped = BTreeSet::from_iter(drain.shutdowns().map(|it| it.vm).chain(containers)).len();
    let longest = duration(drain.estimate.longest_downtime_seconds);
    let meaning = match stopped {
        0 => "The plan stops no VM. A live migration only pauses its guest briefly.".to_owned(),
        _ => format!(
            "The plan stops each and starts it again. The longest downtime is about {longest}."
        ),
    };
    Figure::of_vms(stopped, Answer::Unknown, "with downtime", meaning)
}

fn window(drain: &Drain) -> Figure {
    let (size, estimate) = (drain.summary, drain.estimate);
    let meaning = format!(
        "That is an estimate for {} in {}, with {}. It allows {} for the work on each host.",
        count(size.hosts, "host"),
        count(size.waves, "wave"),
        count(size.moves, "move"),
        duration(estimate.host_seconds),
    );
    Figure::new(duration(estimate.seconds), "for the window", meaning)
}
