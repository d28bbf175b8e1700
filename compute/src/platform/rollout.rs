//! How far a CPU that VMs are defined with has reached the running VMs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

/// The progress of one CPU among the VMs that are defined with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Rollout {
    /// The CPU. For the cluster's default, it is `host-model` if the cluster sets none.
    pub model: String,
    /// The VMs that run with it.
    pub done: usize,
    /// The VMs that do not run, and get it at their next start.
    pub stopped: usize,
    /// The VMs that still need a cold restart, by the model that they run with. Sorted.
    pub pending: BTreeMap<String, Vec<String>>,
}

/// Where one VM stands in a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress<'v> {
    /// It runs with the CPU.
    Done,
    /// It is not known to run.
    Stopped,
    /// It gets the CPU at a cold restart.
    Pending {
        /// Its present model, which is empty where that is not known.
        runs_with: &'v str,
    },
}

impl Rollout {
    /// The rollout of a CPU, with no VM yet.
    pub fn of(model: &str) -> Self {
        Self {
            model: model.to_owned(),
            ..Self::default()
        }
    }

    /// Counts a VM. VMs must come in the order of their names.
    pub fn add(&mut self, name: String, progress: Progress<'_>) {
        match progress {
            Progress::Done => self.done += 1,
            Progress::Stopped => self.stopped += 1,
            Progress::Pending { runs_with } => {
                let pending = self.pending.entry(runs_with.to_owned()).or_default();
                pending.push(name);
            }
        }
    }

    /// The VMs that still need a cold restart.
    pub fn to_restart(&self) -> impl Iterator<Item = &String> {
        self.pending.values().flatten()
    }

    /// How many VMs run, with the CPU or without.
    pub fn running(&self) -> usize {
        self.done + self.to_restart().count()
    }
}
