//! What `capacity` says.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::analysis::Cause;
use crate::class::{ClassCapacity, LargestVm};
use crate::fleet::{Assumed, QuorumFinding};
use crate::vm::{Answer, Finding};

/// The result of [`Fleet::capacity`](crate::Fleet::capacity).
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Capacity<'a> {
    /// Whether the answer is yes.
    pub ok: bool,
    /// Whether every running VM can start again after each failure.
    pub answer: Answer,
    /// For a yes: whether it holds in any order of restarts, wherever each VM is put. With `no` it
    /// holds only in a good one, which a scheduler may miss.
    pub in_any_order: Option<Answer>,
    /// What the user vouched for.
    pub assumed: Vec<Assumed>,
    /// How many hosts, or values of `by`, fail together.
    pub failures_at_once: usize,
    /// The label whose hosts of one value fail together.
    pub by: Option<String>,
    /// The totals.
    pub summary: CapacitySummary,
    /// The failures that are no yes, sorted. Of several failed hosts at once, the first 2,000.
    pub failures: Vec<Failure<'a>>,
    /// The hosts of the first few failures that are not known to hold in any order.
    pub order_matters: Vec<Vec<&'a str>>,
    /// The VMs that someone has to start by hand. The answer counts them like the others.
    pub not_restarted: Vec<Cause<'a>>,
    /// What keeps the answer from a yes, whichever hosts fail.
    pub unjudged: Vec<Cause<'a>>,
    /// How many more VMs of a shape fit, if one was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more: Option<More>,
    /// The largest VM that one host has room for now.
    pub largest_vm: Option<LargestVm>,
    /// For a no: the cheapest change found that keeps more VMs running.
    pub cure: Option<Cure<'a>>,
    /// What the answer does not cover.
    pub not_checked: Vec<Finding>,
    /// For each host or value of `by`: the worst answer to a failure that it is part of.
    #[serde(skip)]
    pub of_domains: Vec<(&'a str, Answer)>,
    /// For each class that was asked about, by its name.
    #[serde(skip)]
    pub classes: BTreeMap<String, ClassCapacity>,
}

/// The size of the question, and how many failures have each answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct CapacitySummary {
    /// The virtualization hosts.
    pub hosts: usize,
    /// The VMs that run on them.
    pub vms: usize,
    /// All ways to choose what fails.
    pub failures: u64,
    /// Those after which it is proven that not all VMs start.
    pub no: u64,
    /// Those of which that is not known.
    pub unknown: u64,
    /// How many failures were tried. Each stands for all that are like it.
    pub tried: u64,
}

/// Hosts that fail together, and the VMs that then stay down.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Failure<'a> {
    /// Sorted.
    pub hosts: Vec<&'a str>,
    /// Their values of the label `by`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub domains: Vec<&'a str>,
    /// No or unknown.
    pub answer: Answer,
    /// Where room is short, other VMs could stay down in place of these.
    pub down: Vec<DownVm<'a>>,
    /// The quorums that are lost, or not known to hold.
    pub quorums: Vec<QuorumFinding<'a>>,
}

/// A VM that is not known to start again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct DownVm<'a> {
    /// Its name.
    pub vm: &'a str,
    /// The host that it ran on.
    pub host: &'a str,
    /// Why, and what to do.
    pub cause: Finding,
}

/// How many more VMs of one shape fit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct More {
    /// With every host up.
    pub now: u64,
    /// So that the answer stays yes, if they are placed well. It is 0 unless the answer is yes, and
    /// null if there are too many failures to try.
    pub with_reserve: Option<u64>,
    /// Whether it is proven that no placement holds more than `withReserve`.
    pub is_most: bool,
    /// The hosts that take the VMs of `withReserve`, each with its number.
    pub placement: BTreeMap<String, u64>,
    /// What runs out first, such as `memory`; null if no host could start the VM at all.
    pub limited_by: Option<String>,
    /// Why no host could start the VM, now or after a failure.
    pub cause: Option<Finding>,
}

/// A change after which fewer VMs stay down.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Cure<'a> {
    /// What is changed.
    #[serde(flatten)]
    pub kind: CureKind<'a>,
    /// The answer once it is made. It is yes if it restores the whole reserve.
    pub answer: Answer,
    /// How many failures are still no yes then.
    #[serde(rename = "failuresLeft")]
    pub failures_left: u64,
}

/// The changes that can restore a reserve, the cheapest first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum CureKind<'a> {
    /// Live migrations that make room where it is needed.
    Moves {
        /// In order.
        moves: Vec<CureMove<'a>>,
    },
    /// A CPU model that all hosts of a vendor run. Each VM needs a restart for it.
    Model {
        /// The VMs that get each model.
        models: BTreeMap<String, Vec<&'a str>>,
    },
    /// One more host.
    Host {
        /// The host that it is like.
        like: &'a str,
    },
}

/// One live migration of a cure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct CureMove<'a> {
    /// The VM's name.
    pub vm: &'a str,
    /// Its host.
    pub from: &'a str,
    /// Its target.
    pub to: &'a str,
}
