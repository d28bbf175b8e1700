//! The report's words for a drain plan. They rest only on what a saved plan holds.

use hostcap_compute::analysis::{Cause, Drain, Estimate, PlannedMove};
use hostcap_compute::text::{count, duration};
use hostcap_compute::vm::Answer;

/// The VMs that a plan leaves behind; first those of which that is proven.
pub(super) fn left_behind<'a>(drain: &Drain<'a>) -> Vec<(Answer, Cause<'a>)> {
    let causes = |answer| {
        drain
            .blocked_by_cause(answer)
            .into_iter()
            .map(move |it| (answer, it))
    };
    causes(Answer::No).chain(causes(Answer::Unknown)).collect()
}

/// What is in the way of a wave: VMs, or else what could not be judged.
pub(super) fn in_wave<'a>(drain: &Drain<'a>, wave: usize, unjudged: bool) -> Vec<&'a str> {
    let blocked = drain.blocked.iter();
    let own = blocked.filter(|it| it.wave == Some(wave) && it.unjudged == unjudged);
    own.map(|it| it.vm).collect()
}

/// What sets a move apart from a plain live migration.
pub(super) fn notes(planned: &PlannedMove) -> String {
    let copied = &planned.copied_disks;
    let notes = [
        planned.aside.then(|| "to make room".to_owned()),
        planned
            .restart
            .then(|| "a restart, with downtime".to_owned()),
        planned
            .along_with
            .map(|other| format!("HA takes it along with {other}")),
        planned
            .returns
            .then(|| "HA moves it, and brings it back afterwards".to_owned()),
        (!copied.is_empty()).then(|| format!("copies {}", copied.join(", "))),
    ];
    Vec::from_iter(notes.into_iter().flatten()).join("; ")
}

/// How long the window takes, and what that figure assumes.
pub(super) fn time(estimate: &Estimate) -> String {
    let mut text = format!(
        "The window takes about {}. That assumes {} for the work on each host and links of {} Gbit/s, with up to {} at once and {} from one host.",
        duration(estimate.seconds),
        duration(estimate.host_seconds),
        estimate.megabits_per_second as f64 / 1000.0,
        count(estimate.parallel_moves, "move"),
        estimate.parallel_moves_per_host,
    );
    if estimate.moves_of_unknown_size > 0 {
        let moves = count(estimate.moves_of_unknown_size, "move");
        text += &format!(" It leaves out the disks of {moves}, whose size is not known.");
    }
    text
}
