//! Kubernetes Events, folded so that something that flaps cannot flood the API server.
//!
//! A repeat raises the count in its Event's `series`, at growing intervals. kube's recorder folds
//! by reason alone, which loses each new note, and it writes once for every repeat.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use hostcap_compute::text::shortened;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::{Event, EventSeries};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::client::{Backoff, CONTROLLER_NAME, Client, Error, if_found};
use crate::runtime::{ErrorLog, lock, next_due};

/// An Event takes repeats until none has come for this long.
const FOLD_WINDOW: Duration = Duration::from_mins(10);
/// Beyond this many notes for one object and reason, the rest share one Event.
const MOST_NOTES: usize = 10;
const COMBINED_NOTE: &str = "Further Events of this reason are counted here; the log has each.";
/// Beyond this many unwritten Events, new ones are only logged.
const CAPACITY: usize = 2000;
/// Kubernetes' limit on a note.
const LONGEST_NOTE: usize = 1024;

/// The object that an Event is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Subject {
    pub(crate) api_version: String,
    pub(crate) kind: &'static str,
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
    pub(crate) uid: Option<String>,
}

/// Something that happened. Equal notices are folded into one Event.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Notice {
    pub(crate) subject: Subject,
    pub(crate) reason: &'static str,
    pub(crate) note: String,
    pub(crate) is_warning: bool,
}

/// The Events that wait to be written, and the recent ones that a repeat is folded into.
pub(crate) struct Recorder {
    instance: String,
    folder: Mutex<Folder>,
    changed: Notify,
    errors: Mutex<ErrorLog>,
}

#[derive(Default)]
struct Folder {
    recent: BTreeMap<Notice, Series>,
    /// The notices whose count is ahead of the API server's, oldest first.
    unwritten: VecDeque<Notice>,
}

/// One Event object, and how often its notice has come.
#[derive(Clone, Debug)]
pub(crate) struct Series {
    id: u64,
    count: i32,
    first_seen: Timestamp,
    last_seen: Timestamp,
    expires: Instant,
    is_queued: bool,
    next_write: Instant,
    pauses: Backoff,
}

impl Recorder {
    /// `instance` is this replica's name.
    pub(crate) fn new(instance: &str) -> Self {
        Self {
            instance: instance[..instance.floor_char_boundary(128)].to_owned(),
            folder: Mutex::default(),
            changed: Notify::new(),
            errors: Mutex::new(ErrorLog::new("cannot record events")),
        }
    }

    /// Logs the notice and queues its Event.
    pub(crate) fn record(&self, mut notice: Notice) {
        let (namespace, name) = (&notice.subject.namespace, &notice.subject.name);
        // A class is named by the span that it is reconciled in.
        let object = namespace.as_ref().map(|space| format!("{space}/{name}"));
        tracing::info!(reason = notice.reason, object, "{}", notice.note);
        notice.note = shortened(notice.note, LONGEST_NOTE);
        lock(&self.folder).add(notice, Instant::now());
        self.changed.notify_one();
    }

    /// Whether so many Events wait that they should go before other writes.
    pub(crate) fn is_backed_up(&self) -> bool {
        lock(&self.folder).unwritten.len() >= CAPACITY / 5
    }

    /// The next Event that is due. Cancel-safe, and for one caller at a time.
    pub(crate) async fn next(&self) -> (Notice, Series) {
        next_due(&self.changed, || lock(&self.folder).take(Instant::now())).await
    }

    /// Writes Events as they fall due.
    pub(crate) async fn run(&self, client: &Client) -> Infallible {
        loop {
            self.send(client, self.next().await).await;
        }
    }

    /// Tries once to write each waiting Event, due or not. For a shutdown.
    pub(crate) async fn flush(&self, client: &Client) {
        let mut folder = std::mem::take(&mut *lock(&self.folder));
        let waiting = folder.unwritten.iter();
        for due in waiting.filter_map(|notice| folder.recent.remove_entry(notice)) {
            self.send(client, due).await;
        }
    }

    /// Writes one Event. After a passing failure it is queued again.
    pub(crate) async fn send(&self, client: &Client, (notice, series): (Notice, Series)) {
        match write(client, &self.event(&notice, &series)).await {
            Ok(()) => lock(&self.errors).recovered(),
            Err(error) => {
                if error.is_transient() {
                    lock(&self.folder).queue(notice);
                }
                lock(&self.errors).report(error);
            }
        }
    }

    fn event(&self, notice: &Notice, series: &Series) -> Event {
        let subject = notice.subject.clone();
        let stem = &subject.name[..subject.name.floor_char_boundary(200)];
        let name = format!("{}.{:016x}", stem.trim_end_matches(['-', '.']), series.id);
        let severity = if notice.is_warning {
            "Warning"
        } else {
            "Normal"
        };
        Event {
            metadata: ObjectMeta {
                name: Some(name),
                namespace: subject.namespace.clone(),
                ..ObjectMeta::default()
            },
            regarding: Some(ObjectReference {
                api_version: Some(subject.api_version),
                kind: Some(subject.kind.to_owned()),
                namespace: subject.namespace,
                name: Some(subject.name),
                uid: subject.uid,
                ..ObjectReference::default()
            }),
            type_: Some(severity.to_owned()),
            reason: Some(notice.reason.to_owned()),
            note: Some(notice.note.clone()),
            action: Some("Evaluate".to_owned()),
            event_time: Some(MicroTime(series.first_seen)),
            series: (series.count > 1).then_some(EventSeries {
                count: series.count,
                last_observed_time: MicroTime(series.last_seen),
            }),
            reporting_controller: Some(CONTROLLER_NAME.to_owned()),
            reporting_instance: Some(self.instance.clone()),
            ..Event::default()
        }
    }
}

async fn write(client: &Client, event: &Event) -> Result<(), Error> {
    // Kubernetes keeps the Events of a cluster-wide object in `default`.
    let namespace = event.metadata.namespace.as_deref().unwrap_or("default");
    let events = Api::<Event>::namespaced(client.kube(), namespace);
    if let (Some(series), Some(name)) = (&event.series, &event.metadata.name) {
        let patch = Patch::Merge(json!({"series": series}));
        let patched = events.patch(name, &PatchParams::default(), &patch).await;
        // The Event is not found if it has expired, or if the repeat came before its first write.
        if if_found(patched)?.is_some() {
            return Ok(());
        }
    }
    match events.create(&PostParams::default(), event).await {
        // An earlier attempt went through, and its answer was lost.
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        other => Ok(other.map(drop)?),
    }
}

impl Folder {
    fn add(&mut self, mut notice: Notice, now: Instant) {
        if self.unwritten.len() >= CAPACITY {
            return;
        }
        if self.recent.len() >= 2 * CAPACITY {
            self.recent.retain(|_, series| series.is_queued);
        }
        if self.forget_expired(&notice, now) >= MOST_NOTES && !self.recent.contains_key(&notice) {
            COMBINED_NOTE.clone_into(&mut notice.note);
        }
        let seen = Timestamp::now();
        let series = self.recent.entry(notice.clone()).or_insert_with(|| Series {
            id: fastrand::u64(..),
            count: 0,
            first_seen: seen,
            last_seen: seen,
            expires: now,
            is_queued: false,
            next_write: now,
            pauses: Backoff::new(Duration::from_secs(1), Duration::from_mins(1)),
        });
        series.count = series.count.saturating_add(1);
        (series.last_seen, series.expires) = (seen, now + FOLD_WINDOW);
        self.queue(notice);
    }

    /// Drops the expired Events of the notice's object and reason, and counts the others.
    fn forget_expired(&mut self, notice: &Notice, now: Instant) -> usize {
        let with_note = |note: String| Notice {
            note,
            is_warning: false,
            ..notice.clone()
        };
        let similar = with_note(String::new())..with_note(char::MAX.into());
        let has_expired = |_: &_, series: &mut Series| !series.is_queued && series.expires <= now;
        self.recent
            .extract_if(similar.clone(), has_expired)
            .for_each(drop);
        self.recent.range(similar).count()
    }

    fn queue(&mut self, notice: Notice) {
        if let Some(series) = self.recent.get_mut(&notice).filter(|s| !s.is_queued) {
            series.is_queued = true;
            self.unwritten.push_back(notice);
        }
    }

    /// An Event that is due, or else when to ask again.
    fn take(&mut self, now: Instant) -> Result<(Notice, Series), Option<Instant>> {
        let next_write = |notice| self.recent.get(notice).map(|series| series.next_write);
        let is_due = |notice| next_write(notice).is_some_and(|time| time <= now);
        let Some(place) = self.unwritten.iter().position(is_due) else {
            return Err(self.unwritten.iter().filter_map(next_write).min());
        };
        let notice = self.unwritten.remove(place).ok_or(None)?;
        let series = self.recent.get_mut(&notice).ok_or(None)?;
        series.is_queued = false;
        series.next_write = now + series.pauses.pause();
        Ok((notice, series.clone()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::client::fake::FakeServer;

    fn notice(note: impl ToString) -> Notice {
        Notice {
            subject: Subject {
                api_version: "v1".into(),
                kind: "Thing",
                namespace: None,
                name: "a".into(),
                uid: None,
            },
            reason: "Changed",
            note: note.to_string(),
            is_warning: false,
        }
    }

    /// The writes that ten notices a second cause, until all are written.
    fn writes(notes: impl Iterator<Item = usize>) -> Vec<(Notice, Series)> {
        let (mut folder, start) = (Folder::default(), Instant::now());
        let ticks = notes.map(Some).chain([None; 600]).zip(0..);
        let tick = |(note, tenths): (Option<usize>, u32)| {
            let now = start + tenths * Duration::from_millis(100);
            note.into_iter().for_each(|n| folder.add(notice(n), now));
            folder.take(now).ok()
        };
        ticks.filter_map(tick).collect()
    }

    fn counts(writes: &[(Notice, Series)]) -> Vec<i32> {
        let last = writes.iter().map(|(_, series)| (series.id, series.count));
        let mut counts: Vec<_> = BTreeMap::from_iter(last).into_values().collect();
        counts.sort_unstable();
        counts
    }

    #[test]
    fn a_flapping_state_makes_two_events_and_loses_no_count() {
        let writes = writes((0..250).map(|n| n % 2));
        assert_eq!(counts(&writes), [125, 125]);
        assert!(writes.len() <= 14, "{} writes", writes.len());
    }

    #[test]
    fn endless_different_notes_share_an_event() {
        let writes = writes(0..100);
        assert_eq!(counts(&writes), [vec![1; 10], vec![90]].concat());
        assert_eq!(writes.last().unwrap().0.note, COMBINED_NOTE);
    }

    #[test]
    fn a_repeat_after_a_quiet_time_is_a_new_event() {
        let (mut folder, start) = (Folder::default(), Instant::now());
        let ids = [start, start + FOLD_WINDOW].map(|now| {
            folder.add(notice("same"), now);
            folder.take(now).unwrap().1.id
        });
        assert_ne!(ids[0], ids[1]);
    }

    #[tokio::test]
    async fn a_repeat_of_an_event_that_is_gone_creates_it_with_its_count() {
        let server = FakeServer::new(|request| match request.method.as_str() {
            "PATCH" => Err((404, "gone")),
            _ => Ok(request.body.clone()),
        });
        let recorder = Recorder::new("us");
        (0..3).for_each(|_| recorder.record(notice("same")));
        recorder.flush(&server.client()).await;
        let [patch, create] = server.take_requests().try_into().unwrap();
        assert_eq!(patch.body["series"]["count"], 3);
        assert_eq!(create.body["series"], patch.body["series"]);
        assert_eq!(create.body["note"], json!("same"));
    }

    #[tokio::test]
    async fn only_a_passing_failure_is_tried_again() {
        for (code, left) in [(500, 1), (403, 0)] {
            let server = FakeServer::new(move |_| Err((code, "no")));
            let recorder = Recorder::new("us");
            recorder.record(notice("once"));
            recorder.send(&server.client(), recorder.next().await).await;
            assert_eq!(lock(&recorder.folder).unwritten.len(), left);
        }
    }
}
