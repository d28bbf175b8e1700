//! The work queue: which classes need reconciling, and when.
//!
//! One node's change is acted on at once. The longer a burst of changes goes on, the longer the
//! pause that is taken for its end, so that a burst costs each class a few writes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::runtime::{lock, next_due};

const PAUSE_PER_CHANGE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// However busy the nodes are, no class is held back for longer.
const LONGEST_HOLD: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct WorkQueue {
    schedule: Mutex<Schedule>,
    changed: Notify,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Watch {
    Nodes,
    Classes,
}

#[derive(Default)]
struct Schedule {
    /// Waiting for the burst to end.
    held: BTreeSet<String>,
    held_since: Option<Instant>,
    due: VecDeque<String>,
    timers: BTreeMap<String, Instant>,
    burst: u32,
    last_change: Option<Instant>,
    /// Nothing is due unless both watches are here.
    current: BTreeSet<Watch>,
}

impl WorkQueue {
    pub(super) fn add<'a>(&self, classes: impl IntoIterator<Item = &'a str>) {
        self.update(|schedule| schedule.hold(classes, Instant::now()));
    }

    /// Adds the classes that one node's change affects.
    pub(super) fn add_for_node<'a>(&self, classes: impl IntoIterator<Item = &'a str>) {
        let mut classes = classes.into_iter().peekable();
        if classes.peek().is_some() {
            self.update(|schedule| schedule.hold_for_node(classes, Instant::now()));
        }
    }

    /// Adds a class at `time`, unless it is to come sooner anyway.
    pub(super) fn add_at(&self, class: &str, time: Instant) {
        self.update(|schedule| {
            let timer = schedule.timers.entry(class.to_owned()).or_insert(time);
            *timer = time.min(*timer);
        });
    }

    pub(super) fn set_current(&self, watch: Watch, is_current: bool) {
        self.update(|schedule| {
            if is_current {
                schedule.current.insert(watch)
            } else {
                schedule.current.remove(&watch)
            };
        });
    }

    /// The next class that is due and not `busy`. Cancel-safe, and for one caller at a time.
    pub(super) async fn next(&self, busy: &BTreeSet<String>) -> String {
        let take = || lock(&self.schedule).take(busy, Instant::now());
        next_due(&self.changed, take).await
    }

    fn update(&self, change: impl FnOnce(&mut Schedule)) {
        change(&mut lock(&self.schedule));
        self.changed.notify_one();
    }
}

impl Schedule {
    fn hold<'a>(&mut self, classes: impl IntoIterator<Item = &'a str>, now: Instant) {
        for class in classes {
            if !self.held.contains(class) {
                self.held.insert(class.to_owned());
                self.held_since.get_or_insert(now);
            }
        }
    }

    fn hold_for_node<'a>(&mut self, classes: impl IntoIterator<Item = &'a str>, now: Instant) {
        let goes_on = self
            .last_change
            .is_some_and(|last| now < last + LONGEST_PAUSE);
        self.burst = if goes_on { self.burst } else { 0 }.saturating_add(1);
        self.last_change = Some(now);
        self.hold(classes, now);
    }

    fn release_time(&self) -> Option<Instant> {
        let since = self.held_since?;
        let pause = LONGEST_PAUSE.min(PAUSE_PER_CHANGE * self.burst);
        let burst_end = self.last_change.map_or(since, |last| last + pause);
        Some(burst_end.min(since + LONGEST_HOLD))
    }

    /// A class, or else when to ask again.
    fn take(&mut self, busy: &BTreeSet<String>, now: Instant) -> Result<String, Option<Instant>> {
        if !(self.current.contains(&Watch::Nodes) && self.current.contains(&Watch::Classes)) {
            return Err(None);
        }
        let expired = self.timers.extract_if(.., |_, time| *time <= now);
        let mut released: BTreeSet<_> = expired.map(|(class, _)| class).collect();
        if self.release_time().is_some_and(|time| time <= now) {
            released.append(&mut self.held);
            self.held_since = None;
        }
        if !released.is_empty() {
            self.due.iter().for_each(|class| _ = released.remove(class));
            self.due.extend(released);
        }
        let free = self.due.iter().position(|class| !busy.contains(class));
        let Some(class) = free.and_then(|at| self.due.remove(at)) else {
            let timers = self.timers.values().copied();
            return Err(timers.chain(self.release_time()).min());
        };
        // The reconcile that starts now covers all that has happened so far.
        self.held.remove(&class);
        self.timers.remove(&class);
        self.held_since.take_if(|_| self.held.is_empty());
        Ok(class)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule() -> Schedule {
        Schedule {
            current: [Watch::Nodes, Watch::Classes].into(),
            ..Schedule::default()
        }
    }

    /// The milliseconds at which a class is taken, when a node changes every `gap` of them.
    fn looks(changes: u64, gap: u64) -> Vec<u64> {
        let (mut schedule, start) = (schedule(), Instant::now());
        let look = |millis: &u64| {
            let now = start + Duration::from_millis(*millis);
            if millis.is_multiple_of(gap) && millis / gap < changes {
                schedule.hold_for_node(["a"], now);
            }
            schedule.take(&BTreeSet::new(), now).is_ok()
        };
        (0..changes * gap + 2000).filter(look).collect()
    }

    #[test]
    fn a_lone_change_is_taken_at_once() {
        assert_eq!(looks(3, 2000), [5, 2005, 4005]);
    }

    #[test]
    fn a_burst_is_taken_a_few_times_and_after_its_end() {
        assert_eq!(looks(500, 4), [499 * 4 + 1000]);
        assert_eq!(looks(500, 12), [5, 22, 5024, 499 * 12 + 1000]);
    }

    #[test]
    fn a_busy_class_waits_without_blocking_the_others() {
        let (mut schedule, now) = (schedule(), Instant::now());
        schedule.hold(["a", "b"], now);
        let busy = ["a".to_owned()].into();
        assert_eq!(schedule.take(&busy, now).unwrap(), "b");
        assert_eq!(schedule.take(&busy, now), Err(None));
        assert_eq!(schedule.take(&BTreeSet::new(), now).unwrap(), "a");
    }

    #[test]
    fn nothing_is_due_while_a_watch_is_broken() {
        let (mut schedule, now) = (schedule(), Instant::now());
        schedule.hold(["a"], now);
        schedule.current.remove(&Watch::Nodes);
        assert_eq!(schedule.take(&BTreeSet::new(), now), Err(None));
    }
}
