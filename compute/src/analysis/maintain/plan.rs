//! A plan as `drain --save` stores it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::analysis::{Drain, DrainOptions, Pace};
use crate::cpu::FeatureSet;
use crate::fleet::{Assumed, Fleet};
use crate::host::{Host, Login, ReadTime};
use crate::vm::Vm;

/// A plan with all that is needed to carry it out.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedPlan {
    api_version: String,
    kind: String,
    /// Tells it from every other plan. It has only lower-case letters and digits.
    pub id: String,
    /// When it was made.
    pub saved_at: ReadTime,
    /// How its hosts are reached.
    pub reach: Reach,
    /// What it was planned with.
    pub options: SavedOptions,
    /// All the downtime that it approves, sorted by VM.
    pub downtime: Vec<Downtime>,
    /// What `drain -o json` prints.
    drain: serde_json::Value,
}

/// The way to a plan's hosts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "through", rename_all = "camelCase")]
pub enum Reach {
    /// The API server of a cluster.
    Cluster {
        /// The kubeconfig context that was read, unless the plan was made from files.
        context: Option<String>,
    },
    /// A login on each host of the fleet, drained or not.
    Ssh {
        /// By the host's name.
        hosts: BTreeMap<String, Login>,
    },
}

/// The options that later moves are planned with again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SavedOptions {
    /// `--assume`.
    pub assumed: Vec<Assumed>,
    /// `--strict`.
    pub strict: bool,
    /// `--stack`.
    pub stack: Vec<String>,
    /// `--uri`.
    pub uri: String,
    any_target: bool,
    memory_percent: u32,
    loses: FeatureSet,
    returns_as: Vec<Host>,
    pace: Pace,
}

/// A VM or a container that may be down.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Downtime {
    /// Its name.
    pub vm: String,
    /// It may be off while its host is.
    pub may_stay_off: bool,
    /// It may restart on another host.
    pub may_restart: bool,
    /// How often it may be down.
    pub times: usize,
}

/// Why a saved plan cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidPlan(String);

/// A saved plan whose waves have been read and checked.
pub struct Approved<'p> {
    /// The plan as it is stored.
    pub saved: &'p SavedPlan,
    /// Its waves. They hold no definitions, so they cannot be printed as a script.
    pub drain: Drain<'p>,
}

impl SavedOptions {
    /// `stack` has the names that `--stack` was given, and `uri` says how libvirt reaches a target.
    pub fn new(fleet: &Fleet, options: &DrainOptions, stack: Vec<String>, uri: String) -> Self {
        Self {
            assumed: fleet.assumed(),
            strict: fleet.is_strict(),
            stack,
            uri,
            any_target: options.any_target,
            memory_percent: options.memory_percent,
            loses: options.loses.clone(),
            returns_as: options.returns_as.clone(),
            pace: options.pace,
        }
    }

    /// For a drain of these hosts that allows no downtime.
    pub(super) fn for_hosts(&self, hosts: Vec<String>) -> DrainOptions {
        let returning = self.returns_as.iter().filter(|it| hosts.contains(&it.name));
        DrainOptions {
            returns_as: returning.cloned().collect(),
            hosts,
            any_target: self.any_target,
            memory_percent: self.memory_percent,
            loses: self.loses.clone(),
            pace: self.pace,
            ..DrainOptions::default()
        }
    }
}

impl Downtime {
    /// The downtime in a plan, and that of the VMs which its options name.
    pub fn of(drain: &Drain, vms: &[Vm], options: &DrainOptions) -> Vec<Self> {
        let mut all = BTreeMap::<&str, Self>::new();
        let moves = drain.waves.iter().flat_map(|wave| &wave.moves);
        let containers = moves.filter(|it| it.restart).map(|it| (it.vm, true, 1));
        let planned = drain.shutdowns().map(|it| (it.vm, it.at_once, 1));
        let named =
            [(&options.shut_down, false), (&options.restart, true)].map(|(names, restarts)| {
                let places = Vm::meant_by(vms, names).into_iter().flatten();
                places.map(move |at| (&*vms[at].name, restarts, 0))
            });
        for (vm, restarts, times) in planned.chain(containers).chain(named.into_iter().flatten()) {
            let downtime = all.entry(vm).or_default();
            downtime.vm = vm.to_owned();
            downtime.may_restart |= restarts;
            downtime.may_stay_off |= !restarts;
            downtime.times = (downtime.times + times).max(1);
        }
        all.into_values().collect()
    }
}

impl SavedPlan {
    /// The `apiVersion` that this release writes and reads.
    pub const API_VERSION: &str = "hostcap.io/v1";
    /// The `kind` of a saved plan.
    pub const KIND: &str = "MaintenancePlan";

    /// `id` must be new for each plan.
    pub fn new(
        (id, saved_at): (String, ReadTime),
        reach: Reach,
        options: SavedOptions,
        downtime: Vec<Downtime>,
        drain: &Drain,
    ) -> Self {
        Self {
            api_version: Self::API_VERSION.to_owned(),
            kind: Self::KIND.to_owned(),
            id,
            saved_at,
            reach,
            options,
            downtime,
            drain: serde_json::json!(drain),
        }
    }

    /// Reads a stored document. Its version is checked first, since another may have any shape.
    pub fn from_value(document: &serde_json::Value) -> Result<Self, InvalidPlan> {
        if document["kind"] != Self::KIND {
            let cause = "it is no saved plan; `hostcap drain --save FILE` writes one";
            return Err(InvalidPlan(cause.to_owned()));
        }
        if document["apiVersion"] != Self::API_VERSION {
            let version = &document["apiVersion"];
            return Err(InvalidPlan(format!(
                "a plan of the version {version} needs another hostcap"
            )));
        }
        let plan: Self = crate::text::document::from_value(document)
            .map_err(|it| InvalidPlan(it.to_string()))?;
        if !is_plain_id(&plan.id) {
            return Err(InvalidPlan(
                "id: it must be up to 24 lower-case letters and digits".to_owned(),
            ));
        }
        Ok(plan)
    }

    /// Reads the waves, and checks what a hand may have broken.
    pub fn approved(&self) -> Result<Approved<'_>, InvalidPlan> {
        let drain = Drain::deserialize(&self.drain)
            .map_err(|cause| InvalidPlan(format!("drain: {cause}")))?;
        let mut seen = BTreeSet::new();
        for (wave, number) in drain.waves.iter().zip(1..) {
            let is_unreached = |host: &str| matches!(&self.reach, Reach::Ssh { hosts } if !hosts.contains_key(host));
            let cause = if wave.hosts.is_empty() {
                "it has no host".to_owned()
            } else if let Some(host) = wave.hosts.iter().find(|host| !seen.insert(**host)) {
                format!("{host} is in the plan twice")
            } else if let Some(host) = wave.hosts.iter().find(|host| is_unreached(host)) {
                format!("{host} is not among reach.hosts")
            } else {
                continue;
            };
            return Err(InvalidPlan(format!("wave {number}: {cause}")));
        }
        Ok(Approved { saved: self, drain })
    }
}

/// An ID becomes part of the names of files and objects.
pub(super) fn is_plain_id(id: &str) -> bool {
    (1..=24).contains(&id.len()) && id.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9'))
}
