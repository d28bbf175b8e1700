//! What has happened in a window. The events are stored, one on a line, and only ever added to.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::analysis::{Action, NamedMove};
use crate::cpu::FeatureSet;
use crate::host::ReadTime;
use crate::text::{count, some_of};
use crate::vm::Answer;

/// An event with its time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// By the clock of the machine that ran `hostcap maintain`.
    pub at: ReadTime,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

/// Work on one VM, which goes on by itself once it has been asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// No other job of any run has it, so a platform starts it only once.
    pub name: String,
    /// What is done.
    pub task: Task,
    /// The VM's name.
    pub vm: String,
    /// Its host.
    pub from: String,
    /// Its planned target, if it is to have another host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Proxmox's HA brings it back once its host has been maintained.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub returns: bool,
    /// The disks that are copied. Their old files stay behind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copied_disks: Vec<String>,
    /// How long a move is estimated to take.
    #[serde(default)]
    pub seconds: u64,
}

/// What a job does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    /// A live migration.
    Migrate,
    /// A stop, and a start on another host.
    Restart,
    /// A shutdown.
    Stop,
    /// A start.
    Start,
    /// The wait for a move that Proxmox's HA makes by itself.
    Return,
}

/// An intent is recorded before it is acted on, and a result once a fresh read has shown it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    tag = "event",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
#[allow(
    missing_docs,
    reason = "the fields are named by the variants' own comments"
)]
pub enum Event {
    /// `hostcap maintain` was started. The first `run` names the jobs and the cordons.
    Began { run: String },
    /// A host's wave has begun. A Node is to be cordoned, unless someone else has done that.
    Closed {
        host: String,
        is_node: bool,
        was_cordoned: bool,
    },
    /// Proxmox's HA is to put the host, which it calls `node`, into maintenance.
    Marked { host: String, node: String },
    /// The moves that the present wave still needs, where they are not the approved ones.
    Replanned { moves: Vec<NamedMove> },
    /// Something that a later wave will stop at, unless it is mended.
    Warned { warning: String },
    /// A job is to be started by this action.
    Asked { job: Job, action: Action },
    /// The platform no longer works on the job of this name.
    Ended {
        name: String,
        has_begun: bool,
        failure: Option<String>,
    },
    /// The job has worked, and the VM runs on this host, or nowhere after a stop.
    Done { job: Job, runs_on: Option<String> },
    /// The job has not worked.
    Failed {
        job: Job,
        runs_on: Option<String>,
        cause: String,
    },
    /// The job never reached its platform.
    Dropped { job: Job },
    /// A VM that was to be started, or that HA was to bring back, runs there already.
    FoundRunning { vm: String, host: String },
    /// A VM that was to be started has been deleted.
    Gone { vm: String },
    /// A pod without a VM is leaving its host.
    Evicted { host: String, pod: String },
    /// The host is empty, and is given to the command or to the operator.
    HandedOver {
        host: String,
        to_command: bool,
        boot_id: Option<String>,
        features: FeatureSet,
    },
    /// The command has failed.
    CommandFailed { host: String, cause: String },
    /// The operator lets the command run again.
    Repeated { host: String },
    /// The command has succeeded, or the operator says that the work is done.
    Maintained { host: String },
    /// The host answers again.
    Back {
        host: String,
        has_rebooted: bool,
        lost: FeatureSet,
    },
    /// hostcap's own cordon or mark is gone.
    Reopened { host: String },
    /// The wave with this number, from 1, is over.
    WaveEnded { wave: usize },
    /// The run has stopped early.
    Halted { cause: String },
    /// The window is over. `reserve` says whether the VMs would survive a failed host.
    Finished { reserve: Answer },
}

impl Event {
    /// Whether people need it in the record of a change.
    pub fn is_notable(&self) -> bool {
        !matches!(self, Self::Ended { .. } | Self::Dropped { .. })
    }
}

impl Job {
    /// It has no name yet.
    pub(super) fn new(task: Task, vm: &str, from: &str, to: Option<&str>) -> Self {
        Self {
            name: String::new(),
            task,
            vm: vm.to_owned(),
            from: from.to_owned(),
            to: to.map(str::to_owned),
            returns: false,
            copied_disks: Vec::new(),
            seconds: 0,
        }
    }

    pub(super) fn stops_vm(&self) -> bool {
        matches!(self.task, Task::Stop | Task::Restart)
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { vm, from, .. } = self;
        let to = self.to.as_deref().unwrap_or(from);
        match self.task {
            Task::Migrate => write!(f, "the move of {vm} from {from} to {to}"),
            Task::Restart => write!(f, "the restart of {vm} from {from} on {to}"),
            Task::Stop => write!(f, "the shutdown of {vm} on {from}"),
            Task::Start => write!(f, "the start of {vm}"),
            Task::Return => write!(f, "HA's move of {vm} back to {to}"),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Began { .. } => write!(f, "Started"),
            Self::Closed {
                host,
                was_cordoned: true,
                ..
            } => write!(f, "Emptying {host}, which was cordoned before and stays so"),
            Self::Closed {
                host,
                is_node: true,
                ..
            } => write!(f, "Cordoning and emptying {host}"),
            Self::Closed { host, .. } => write!(f, "Emptying {host}"),
            Self::Marked { host, .. } => write!(f, "Putting {host} into HA's maintenance mode"),
            Self::Replanned { moves } => {
                write!(
                    f,
                    "Planned the wave's targets again: {} to go",
                    count(moves.len(), "move")
                )
            }
            Self::Warned { warning } => write!(f, "Warning: {warning}"),
            Self::Asked { job, .. } => write!(f, "Beginning {job}"),
            Self::Ended { name, .. } => write!(f, "The job {name} has ended"),
            Self::Done { job, runs_on } => write_done(f, job, runs_on.as_deref()),
            Self::Failed {
                job,
                runs_on,
                cause,
            } => {
                let place = runs_on
                    .as_ref()
                    .map_or("does not run".to_owned(), |it| format!("runs on {it}"));
                write!(f, "FAILED: {job}: {cause}. The VM {place}")
            }
            Self::Dropped { job } => write!(f, "Nothing came of {job}"),
            Self::FoundRunning { vm, host } => write!(f, "{vm} runs on {host}"),
            Self::Gone { vm } => write!(f, "{vm} is no longer defined, so it cannot be started"),
            Self::Evicted { host, pod } => write!(f, "Evicted the pod {pod} from {host}"),
            Self::HandedOver {
                host,
                to_command: true,
                ..
            } => write!(f, "{host} is empty; running the command"),
            Self::HandedOver { host, .. } => {
                write!(f, "{host} is empty, and ready for its maintenance")
            }
            Self::CommandFailed { host, cause } => {
                write!(f, "FAILED: the command for {host}: {cause}")
            }
            Self::Repeated { host } => {
                write!(f, "The operator lets the command for {host} run again")
            }
            Self::Maintained { host } => write!(f, "{host} has been maintained"),
            Self::Back {
                host,
                has_rebooted,
                lost,
            } => {
                let boot = if *has_rebooted {
                    "after a reboot"
                } else {
                    "and has not rebooted"
                };
                write!(f, "{host} is back, {boot}")?;
                match some_of(lost.iter(), 8) {
                    names if names.is_empty() => Ok(()),
                    names => write!(f, ". Its guests can no longer get {names}"),
                }
            }
            Self::Reopened { host } => {
                write!(f, "Nothing of hostcap's keeps VMs off {host} any more")
            }
            Self::WaveEnded { wave } => write!(f, "Wave {wave} is done"),
            Self::Halted { cause } => write!(f, "Stopped: {cause}"),
            Self::Finished { .. } => write!(f, "Every host has been maintained, and is back"),
        }
    }
}

fn write_done(f: &mut fmt::Formatter<'_>, job: &Job, runs_on: Option<&str>) -> fmt::Result {
    let (Job { vm, from, .. }, now) = (job, runs_on.unwrap_or_default());
    match job.task {
        Task::Migrate => write!(f, "Moved {vm} from {from} to {now}")?,
        Task::Restart => write!(f, "Restarted {vm} from {from} on {now}")?,
        Task::Stop => write!(f, "Shut down {vm} on {from}")?,
        Task::Start => write!(f, "Started {vm} on {now}")?,
        Task::Return => write!(f, "HA moved {vm} from {from} back to {now}")?,
    }
    match job.copied_disks.join(", ") {
        disks if disks.is_empty() => Ok(()),
        disks => write!(f, ". The old files of {disks} stay on {from}"),
    }
}
