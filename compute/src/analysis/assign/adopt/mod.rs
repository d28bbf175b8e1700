//! What it would take to move existing VMs onto classes.
//!
//! The classes are tried once for each distinct definition (`trial`), ranked once for each way in
//! which such VMs run (`choice`), and only the last step looks at each VM's own node.

mod choice;
mod result;
mod trial;

use std::collections::HashMap;

use choice::Choice;
use itertools::Itertools;
use rayon::prelude::*;
pub use result::{AdoptionPlan, AdoptionSummary, NextStep, VmAdoption};
use trial::{ClassAtBest, ClassTrials};

use super::VmSet;
use super::review::ClassJudge;
use crate::class::VirtualMachineClass;
use crate::cpu::Vendor;
use crate::cpu::catalog::Catalog;
use crate::fleet::Fleet;
use crate::judge::{HostSet, Judge};

/// What an adoption may do. The default keeps each running VM with its CPU vendor.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AdoptOptions {
    /// A running VM may get a class that has no node of its present vendor, if no other suits it.
    pub allow_vendor_change: bool,
}

/// All that stays the same from VM to VM.
struct AdoptContext<'s> {
    judge: &'s ClassJudge<'s>,
    catalog: &'s Catalog,
    options: &'s AdoptOptions,
    classes: &'s [VirtualMachineClass],
    at_best: Vec<Option<ClassAtBest<'s>>>,
}

impl Fleet<'_> {
    /// Plans the move of KubeVirt VMs onto classes, which must have their statuses.
    ///
    /// The best class keeps the VM's CPU vendor; then it has a CPU of its own rather than the
    /// host's, so that the VM can migrate; then it loses the fewest features; then it has the most
    /// nodes that take the VM.
    pub fn adopt(
        &self,
        vms: &VmSet,
        classes: &[VirtualMachineClass],
        options: &AdoptOptions,
    ) -> AdoptionPlan {
        let mut vms = vms.judged(self, |judge| {
            let context = AdoptContext {
                judge,
                catalog: self.catalog(),
                options,
                classes,
                at_best: classes
                    .iter()
                    .map(|it| ClassAtBest::of(judge, it, self.catalog()))
                    .collect(),
            };
            let plan_alike = |alike: Vec<usize>| {
                let members = alike.into_iter().map(|at| vms.members[at]);
                let (running, stopped): (Vec<_>, Vec<_>) =
                    members.partition(|it| it.running.is_some());
                let mut plans = Vec::new();
                for members in [running, stopped].iter().filter(|part| !part.is_empty()) {
                    let trials = ClassTrials::of(&context, members[0]);
                    let mut choices = HashMap::new();
                    for member in members {
                        let choice = choices
                            .entry(member.how_it_runs(&judge.judge))
                            .or_insert_with(|| Choice::among(&trials, *member));
                        plans.push(choice.plan(*member));
                    }
                }
                plans
            };
            Vec::from_par_iter(vms.alike().into_par_iter().flat_map_iter(plan_alike))
        });
        vms.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        AdoptionPlan {
            summary: AdoptionSummary::of(&vms),
            vms,
        }
    }
}

fn vendors_of<'j>(judge: &Judge<'j>, hosts: &HostSet) -> Vec<&'j Vendor> {
    let makes = judge.hosts.makes.divide(hosts);
    let vendors = makes.filter_map(|(id, _)| judge.hosts.host(id).vendor());
    vendors.sorted_unstable().dedup().collect()
}
