//! Reconciles one class, with at most one successful write to it.
//!
//! Each write names the version that it was worked out from, and the next step waits until the
//! watch has brought its result. So the frozen record is always stored before a status shows it.

use std::time::Duration;

use hostcap_compute::class::status::{
    EvalContext, Evaluation, NAME_BUDGET, Settled, Transition, evaluate, transitions,
};
use hostcap_compute::class::{
    ClassStatus, FINALIZER, KIND, Phase, SizingPolicy, Version, VirtualMachineClass,
};
use hostcap_compute::cpu::FeatureSet;
use tokio::time::Instant;

use super::freeze::{Attempt, Freezer};
use super::patches::{self, Written};
use super::{Controller, now, users};
use crate::cache::ListTimes;
use crate::client::{Backoff, Client, Error, Retries};
use crate::events::{Notice, Recorder, Subject};
use crate::runtime::metrics::count_error;

/// For how long a list of the nodes vouches for the watch that continues it.
const LIST_VOUCHES_FOR: Duration = Duration::from_secs(30);

pub(super) struct Reconciler<'a> {
    pub(super) controller: &'a Controller,
    /// A client that writes only during this term of leadership.
    pub(super) client: &'a Client,
    pub(super) leading_since: Instant,
    pub(super) events: Recorder,
}

/// What one reconcile of a class leaves for the next.
pub(super) struct Progress {
    uid: Option<String>,
    /// The version that our last write replaced.
    replaced: Option<String>,
    /// A discovery's result, and since when it has held.
    settling: Option<(FeatureSet, Instant)>,
    sizing_policies: Option<Vec<SizingPolicy>>,
    /// The generation for which the server refused a status as too large, and the bytes of names
    /// to try instead.
    cut: Option<(Option<i64>, usize)>,
    /// When its status last got another capacity.
    capacity_written: Option<Instant>,
    pub(super) freezer: Freezer,
    retries: Retries,
}

impl Progress {
    fn new(class: &VirtualMachineClass) -> Self {
        Self {
            uid: class.metadata.uid.clone(),
            replaced: None,
            settling: None,
            sizing_policies: None,
            cut: None,
            capacity_written: None,
            freezer: Freezer::new(),
            retries: Retries::new("cannot update the class", Backoff::default()),
        }
    }

    fn remember_write(&mut self, class: &VirtualMachineClass) {
        self.replaced.clone_from(&class.metadata.resource_version);
    }

    /// An edit of the spec may have made room for the whole list again.
    fn name_budget(&self, class: &VirtualMachineClass) -> usize {
        match self.cut {
            Some((generation, budget)) if generation == class.metadata.generation => budget,
            _ => NAME_BUDGET,
        }
    }
}

impl Reconciler<'_> {
    /// `None` once the class is gone.
    #[tracing::instrument(name = "class", level = "error", skip_all, fields(class = name))]
    pub(super) async fn run(&self, name: &str, progress: Option<Progress>) -> Option<Progress> {
        let Controller { queue, metrics, .. } = self.controller;
        let class = self.controller.cache.class(name)?;
        let progress = progress.filter(|progress| progress.uid == class.metadata.uid);
        let mut progress = progress.unwrap_or_else(|| Progress::new(&class));
        if progress.replaced == class.metadata.resource_version {
            return Some(progress);
        }
        // This replica's watch may lag behind the last leader's, whose statuses it would then undo.
        if !class.is_terminating() && !self.has_listed(|list| list.began >= self.leading_since) {
            return Some(progress);
        }
        let _timer = metrics.time_reconcile();
        let outcome = if class.is_terminating() {
            self.terminate(&class, &mut progress).await
        } else {
            self.maintain(&class, &mut progress).await
        };
        self.announce_sizing(&class, &mut progress);
        match outcome {
            Ok(()) => progress.retries.succeeded(),
            Err(error) => {
                // Somebody else was quicker, and the watch is about to say so.
                if !error.is_conflict() && !error.is_not_found() {
                    progress.retries.errors.report(&error);
                }
                count_error(&metrics.errors, &error);
                let pause = progress.retries.backoff.after(&error);
                queue.add_at(name, Instant::now() + pause);
            }
        }
        Some(progress)
    }

    async fn maintain(
        &self,
        class: &VirtualMachineClass,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        let started = Instant::now();
        let mut evaluation = self.evaluate(class, None, progress);
        self.time_settling(class, evaluation.candidate.take(), progress, started);
        if let Some(record) = &evaluation.record {
            // A record that only restores what the status shows does not depend on the nodes.
            let has_listed = || !evaluation.is_record_new || self.may_freeze(class);
            let attempt = progress
                .freezer
                .store(self.client, class, record, has_listed);
            match attempt.await? {
                Attempt::Stored(written) => {
                    if written == Written::Changed {
                        progress.remember_write(class);
                    }
                    return Ok(());
                }
                Attempt::WaitingForNodes => return Ok(()),
                Attempt::Refused(next_attempt, error) => {
                    let Controller { queue, metrics, .. } = self.controller;
                    error.inspect(|error| count_error(&metrics.errors, error));
                    queue.add_at(class.name(), next_attempt);
                    evaluation = self.evaluate(class, None, progress);
                }
            }
        }
        if has_finalizer(class) {
            return self.write_status(class, &evaluation, progress).await;
        }
        let refusal = match patches::add_finalizer(self.client, class).await {
            Ok(Written::Changed) => {
                progress.remember_write(class);
                return Ok(());
            }
            Ok(Written::Unchanged) => Error::Other("admission removes its finalizer".to_owned()),
            Err(error) if error.is_transient() && evaluation.record.is_none() => return Err(error),
            Err(error) => error,
        };
        // Admission can refuse any update of a class, which still needs a status that says why.
        self.write_status(class, &evaluation, progress).await?;
        Err(refusal)
    }

    async fn terminate(
        &self,
        class: &VirtualMachineClass,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        let users = users::of(self.client, class.name()).await;
        if has_finalizer(class) && users.as_ref().is_ok_and(Vec::is_empty) {
            patches::remove_finalizer(self.client, class).await?;
            progress.remember_write(class);
            tracing::info!("released the finalizer");
            return Ok(());
        }
        let evaluation = self.evaluate(class, users.as_deref().ok(), progress);
        let written = self.write_status(class, &evaluation, progress).await;
        users.and(written)
    }

    fn evaluate(
        &self,
        class: &VirtualMachineClass,
        users: Option<&[String]>,
        progress: &Progress,
    ) -> Evaluation {
        let (settings, cached) = (&self.controller.settings, self.controller.cache.read());
        let (now, defaults) = (now(), Vec::from_iter(cached.defaults()));
        let mut context = EvalContext::new(settings.catalog, &now);
        context.users = users;
        context.default_classes = &defaults;
        context.record_refusal = progress.freezer.refusal();
        context.name_budget = progress.name_budget(class);
        context.settle_time = settings.settle;
        context.settled = match &progress.settling {
            _ if settings.settle.is_zero() => Settled::Any,
            Some((held, since)) if since.elapsed() >= settings.settle => Settled::Only(held),
            _ => Settled::None,
        };
        let mut evaluation = evaluate(class, &cached.nodes, &context);
        let is_ready = evaluation.status.phase == Phase::Ready;
        let capacity = || {
            self.controller
                .capacity_for(class, progress.capacity_written)
        };
        evaluation.status.capacity = is_ready.then(capacity).flatten();
        let unset = ClassStatus::default();
        let stored = class.status.as_ref().unwrap_or(&unset);
        let metrics = &self.controller.metrics;
        metrics.set_class(class.name(), stored, evaluation.available);
        evaluation
    }

    fn time_settling(
        &self,
        class: &VirtualMachineClass,
        candidate: Option<FeatureSet>,
        progress: &mut Progress,
        started: Instant,
    ) {
        let held = progress.settling.take();
        let held = held.filter(|(held, _)| Some(held) == candidate.as_ref());
        progress.settling = held.or_else(|| Some((candidate?, started)));
        if let Some((_, since)) = &progress.settling {
            let settles = *since + self.controller.settings.settle;
            if settles > started {
                self.controller.queue.add_at(class.name(), settles);
            }
        }
    }

    /// A record is for ever, and a watch can lag behind the nodes that were labelled just before
    /// the class was applied. So it takes a recent list that is newer than the class.
    fn may_freeze(&self, class: &VirtualMachineClass) -> bool {
        let cache = &self.controller.cache;
        let edited = cache.read().classes.get(class.name()).map(|c| c.edited);
        self.has_listed(|list| {
            edited.is_some_and(|edited| list.began >= edited)
                && list.ended.elapsed() < LIST_VOUCHES_FOR
        })
    }

    /// Whether the last list of the nodes will do. If not, this asks for another, whose end puts
    /// every class on the queue again.
    fn has_listed(&self, will_do: impl FnOnce(ListTimes) -> bool) -> bool {
        let view = self.controller.cache.read();
        let is_fresh = view.node_list.is_some_and(will_do);
        if !is_fresh && !view.is_listing_nodes {
            self.controller.nodes.relist.notify_waiters();
        }
        is_fresh
    }

    async fn write_status(
        &self,
        class: &VirtualMachineClass,
        evaluation: &Evaluation,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        let status = &evaluation.status;
        if class.status.as_ref() == Some(status) {
            return Ok(());
        }
        let written = patches::replace_status(self.client, class, status).await;
        if written.as_ref().is_err_and(patches::is_too_large) {
            // The spec is huge, or this cluster's limit is below the default.
            let names = status.available_nodes.iter();
            let half = names.map(|name| name.len()).sum::<usize>() / 2;
            progress.cut = Some((class.metadata.generation, half));
        }
        if written? == Written::Changed {
            progress.remember_write(class);
            if status.capacity != class.status.as_ref().and_then(|it| it.capacity) {
                progress.capacity_written = Some(Instant::now());
            }
            let metrics = &self.controller.metrics;
            metrics.status_writes.inc();
            metrics.set_class(class.name(), status, evaluation.available);
            for transition in transitions(class.status.as_ref(), status) {
                self.announce(class, transition);
            }
        }
        Ok(())
    }

    fn announce(&self, class: &VirtualMachineClass, transition: Transition) {
        self.events.record(Notice {
            subject: Subject {
                api_version: Version::V1alpha3.api_version(),
                kind: KIND,
                namespace: None,
                name: class.name().to_owned(),
                uid: class.metadata.uid.clone(),
            },
            reason: transition.reason,
            note: transition.note,
            is_warning: transition.is_warning,
        });
    }

    fn announce_sizing(&self, class: &VirtualMachineClass, progress: &mut Progress) {
        let Ok(spec) = class.readable_spec() else {
            return;
        };
        let old = progress
            .sizing_policies
            .replace(spec.sizing_policies.clone());
        if old.is_some_and(|old| old != spec.sizing_policies) {
            self.announce(class, Transition::sizing_changed());
        }
    }
}

fn has_finalizer(class: &VirtualMachineClass) -> bool {
    let finalizers = &class.metadata.finalizers;
    finalizers.iter().any(|name| name == FINALIZER)
}
