//! Everything that a change of hosts takes from hosts, pools, classes and VMs.

mod hosts;
mod pools;
mod unchecked;
mod update;
mod vms;

use std::collections::BTreeSet;

pub use hosts::{Capabilities, Delta, Diff, HostChange};
pub(crate) use pools::pool_changes;
pub use pools::{PoolChange, PoolState};
use schemars::JsonSchema;
use serde::Serialize;
pub use update::{Update, UpdateError};
pub use vms::{Harm, HarmedVm, Tally, Uptake};

use super::simulation::unseen;
use super::{Cause, ClassChange};
use crate::baseline::Options;
use crate::class::VirtualMachineClass;
use crate::class::status::EvalContext;
use crate::fleet::{Flaw, Fleet};
use crate::vm::{Finding, Vm};

/// What [`Fleet::diff`] looks at besides the hosts.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DiffOptions<'a> {
    /// How each pool's model is chosen.
    pub baseline: Options,
    /// Each is frozen on the earlier hosts, and judged on the later ones.
    pub classes: &'a [VirtualMachineClass],
    /// A VM that runs keeps the CPU that it got on the earlier hosts.
    pub vms: &'a [Vm],
    /// The same VMs in the same order, where a new release of their platform changes what they ask.
    pub upgraded_vms: Option<&'a [Vm]>,
    /// The places of the VMs to tell of; `None` for all. The others still keep them off hosts.
    pub chosen: Option<BTreeSet<usize>>,
    /// The later hosts come from [`Fleet::after`], and not from a second snapshot.
    pub is_supposed: bool,
    /// What [`Fleet::hosts_newer_than`] gives for a supposed stack.
    pub already_newer: Vec<String>,
}

/// The result of [`Fleet::diff`].
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FleetDiff<'a> {
    /// Nothing was lost, nothing became unconfirmed, and no VM went unjudged.
    pub ok: bool,
    /// What each host lost and gained.
    #[serde(flatten)]
    pub hosts: Diff<'a>,
    /// The hosts that have a later release than a supposed stack names, and keep it. Sorted.
    #[serde(rename = "alreadyNewer")]
    pub already_newer: Vec<String>,
    /// Each pool's model before and after.
    pub pools: Vec<PoolChange>,
    /// What becomes of each class.
    pub classes: Vec<ClassChange>,
    /// The VMs that lost a host.
    pub vms: Vec<HarmedVm<'a>>,
    /// Those VMs by the cause of their loss, with the most common first.
    pub causes: Vec<Cause<'a>>,
    /// Why some VMs may be missing from the inputs.
    pub unjudged: Vec<Cause<'a>>,
    /// What the snapshots gave no way to compare.
    #[serde(rename = "notChecked")]
    pub not_checked: Vec<Finding>,
}

impl<'a> Fleet<'a> {
    /// Compares this fleet with a later one. Hosts are paired by name.
    pub fn diff(&self, after: &Self, options: &DiffOptions<'a>) -> FleetDiff<'a> {
        let catalog = self.catalog();
        let old: Vec<_> = self.hosts().collect();
        // A node that has lost its labels has changed, and is not gone.
        let unlabelled = after
            .left_out()
            .iter()
            .filter(|host| self.find(&host.name).is_some());
        let new: Vec<_> = after.hosts().chain(unlabelled.copied()).collect();
        let catalogs = [catalog, after.catalog()];
        let (hosts, pools) = rayon::join(
            || Diff::of(&old, &new),
            || pool_changes(catalogs, &old, &new, &options.baseline),
        );
        let mut classes = Vec::new();
        if !options.classes.is_empty() {
            let (old, new) = rayon::join(|| self.node_index(), || after.node_index());
            let context = EvalContext::new(catalog, "");
            let change = |class| ClassChange::of(class, &old, &new, &context);
            classes.extend(options.classes.iter().map(change));
        }
        let vms = if options.vms.is_empty() {
            Vec::new()
        } else {
            let later = options
                .upgraded_vms
                .filter(|it| it.len() == options.vms.len());
            self.harmed_vms(
                after,
                [options.vms, later.unwrap_or(options.vms)],
                options.chosen.as_ref(),
            )
        };
        let unjudged = unseen::causes(unseen::in_inputs(after, Flaw::hides_vms));
        let mut diff = FleetDiff {
            ok: false,
            causes: Cause::gather(
                vms.iter()
                    .flat_map(|vm| vm.reasons.iter().map(|finding| (vm.name, finding))),
            ),
            unjudged,
            already_newer: options.already_newer.clone(),
            not_checked: unchecked::not_checked(&old, &new, options),
            hosts,
            pools,
            classes,
            vms,
        };
        diff.ok = !diff.is_loss() && diff.unjudged.is_empty();
        diff
    }
}

impl FleetDiff<'_> {
    /// Whether a host, a pool, a class or a VM lost something, or is no longer known to have it.
    pub fn is_loss(&self) -> bool {
        let is_poorer = |pool: &PoolChange| !pool.lost.is_empty() || !pool.unconfirmed.is_empty();
        self.hosts.is_loss()
            || self.pools.iter().any(is_poorer)
            || self.classes.iter().any(ClassChange::is_harmed)
            || !self.vms.is_empty()
    }
}
