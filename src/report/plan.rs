//! The report's words for a drain plan. They rest only on what a saved plan holds.

use hostcap_compute::analysis::{Cause, Drain};
use hostcap_compute::vm::Answer;

pub(super) use crate::output::drain::{notes, time};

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
