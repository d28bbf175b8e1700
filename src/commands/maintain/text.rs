//! What `maintain` will do, how far it is, and what it has done, for people.

use hostcap_compute::analysis::maintain::{
    Approved, Entry, Event, HostStage, Progress, Reach, Status,
};
use hostcap_compute::text::{count, duration, some_of};
use hostcap_compute::vm::Answer;

use super::Output;
use crate::context::Context;
use crate::output::drain::{Detail, reserve_clause, write_drain};
use crate::output::{Page, sentence};
use crate::saved_plan::Record;

/// What the operator is asked to agree to.
pub(super) fn write_intent(
    page: &mut Page,
    plan: &Approved,
    progress: &Progress,
    context: &Context,
    command: Option<&str>,
) {
    let (saved, status) = (plan.saved, progress.status(plan));
    if progress.has_begun() {
        page.line(format_args!(
            "Going on with the plan: {}.",
            how_far(&status)
        ));
        write_state(page, &status);
    } else {
        write_drain(page, &plan.drain, Detail::for_plan(&plan.drain));
    }
    page.section(format_args!("The plan {} of {}", saved.id, saved.saved_at));
    page.field(
        "works on",
        match (&saved.reach, context.cluster.context_name()) {
            (Reach::Ssh { hosts }, _) => format!("{}, through ssh", some_of(hosts.keys(), 8)),
            (Reach::Cluster { .. }, Some(name)) => {
                format!("the cluster of the kubeconfig context {name}")
            }
            (Reach::Cluster { .. }, None) => "the cluster that this runs in".to_owned(),
        },
    );
    page.field(
        "each host",
        match command {
            Some(command) => format!("is maintained by: {command}"),
            None => "is left to you once it is empty".to_owned(),
        },
    );
    let vms = |may_stay_off| {
        saved
            .downtime
            .iter()
            .filter(move |it| it.may_stay_off == may_stay_off)
            .map(|it| &it.vm)
    };
    page.names("may be off", vms(true), usize::MAX);
    page.names("may restart", vms(false), usize::MAX);
    if saved.downtime.is_empty() {
        page.field("downtime", "none is approved");
    }
    let waves = plan
        .drain
        .waves
        .iter()
        .zip(1..)
        .filter(|(wave, _)| wave.costs_quorum());
    let blocked = plan.drain.blocked.iter().map(|it| it.wave.unwrap_or(1));
    if let Some(wave) = blocked.chain(waves.map(|(_, number)| number)).min() {
        page.field(
            "stops",
            format_args!("before wave {wave}, unless what is in its way has been mended"),
        );
    }
}

fn how_far(status: &Status) -> String {
    let (waves, moves) = (
        count(status.waves, "wave"),
        count(status.moves_done, "move"),
    );
    let left = duration(status.seconds_left);
    format!(
        "{} of {waves} done, {moves} made, about {left} left",
        status.waves_done
    )
}

/// One line for each event, as it happens.
pub(super) fn progress_line<'s>(
    Entry { at, event }: &Entry,
    status: impl FnOnce() -> Status<'s>,
) -> String {
    match event {
        Event::Began { .. } | Event::WaveEnded { .. } => {
            format!("{at}  {event}: {}", how_far(&status()))
        }
        _ => format!("{at}  {event}"),
    }
}

pub(super) fn write_status(page: &mut Page, result: &Output, record: &Record, lists_events: bool) {
    let status = &result.status;
    let (hosts, moves) = (
        count(status.hosts.len(), "host"),
        count(status.moves_done, "move"),
    );
    match status.stopped_by {
        _ if status.ok => page.verdict(
            Answer::Yes,
            format_args!("The window is over: {hosts} maintained and back, with {moves}."),
        ),
        _ if result.is_running => page.verdict(
            Answer::Unknown,
            format_args!("A run is at work: {}.", how_far(status)),
        ),
        _ if result.record.is_empty() => page.verdict(
            Answer::Unknown,
            format_args!(
                "The window has not begun. It takes about {}.",
                duration(status.seconds_left)
            ),
        ),
        Some(cause) => {
            page.verdict(
                Answer::No,
                format_args!("The window has stopped: {}.", how_far(status)),
            );
            page.field("cause", cause);
        }
        None => page.verdict(
            Answer::No,
            format_args!("The last run died: {}.", how_far(status)),
        ),
    }
    if let Some(reserve) = status.reserve {
        page.wrapped("  ", sentence(&format!("now {}", reserve_clause(reserve))));
    } else if !result.record.is_empty() {
        write_state(page, status);
    }
    if lists_events && !result.record.is_empty() {
        page.section(format_args!("Record, from {}", record.path.display()));

        for Entry { at, event } in result.record.iter().filter(|it| it.event.is_notable()) {
            page.line(format_args!("  {at}  {event}"));
        }
    }
    if status.stopped_by.is_some() {
        page.next("run the same command again to go on, once the cause is mended; or plan anew for the hosts that are to come");
    } else if status.ok && !lists_events {
        page.next("add --status for the record of what moved when");
    }
}

fn write_state(page: &mut Page, status: &Status) {
    let hosts = |stages: &[HostStage]| {
        Vec::from_iter(
            status
                .hosts
                .iter()
                .filter(|it| stages.contains(&it.stage))
                .map(|it| it.name),
        )
    };
    let handed_over = [
        HostStage::WithOperator,
        HostStage::WithCommand,
        HostStage::CommandFailed,
    ];
    page.names("maintained", hosts(&[HostStage::Back]), usize::MAX);
    page.names("not back yet", hosts(&[HostStage::Maintained]), usize::MAX);
    page.names("handed over", hosts(&handed_over), usize::MAX);
    page.names("to come", hosts(&[HostStage::Waiting]), usize::MAX);
    let closed = status.hosts.iter().filter(|it| it.closed).map(|it| it.name);
    match some_of(closed, usize::MAX) {
        closed if closed.is_empty() => page.field(
            "closed",
            "no host has a cordon or a maintenance mark of hostcap's",
        ),
        closed => page.field("closed", format_args!("hostcap keeps VMs off {closed}")),
    }
    page.names("VMs down", &status.vms_down, usize::MAX);
    page.names("may yet stop", &status.vms_asked_to_stop, usize::MAX);
    page.list("under way", &status.open_jobs);
}
