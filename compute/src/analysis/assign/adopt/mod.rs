//! What it would take to move existing VMs onto classes.
//!
//! The classes are tried once for each distinct definition (`trial`), ranked once for each way in
//! which such VMs run (`choice`), and only the last steps look at each VM's own node, and at the room
//! on the others (`seating`).

mod choice;
mod result;
mod seating;
mod trial;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use choice::Choice;
use itertools::Itertools;
use rayon::prelude::*;
pub use result::{AdoptionPlan, AdoptionSummary, NextStep, VmAdoption};
use seating::{Seat, Seating};
use trial::{ClassAtBest, ClassTrials};

use super::VmSet;
use super::review::ClassJudge;
use super::vm_set::Member;
use crate::class::VirtualMachineClass;
use crate::cpu::Vendor;
use crate::cpu::catalog::Catalog;
use crate::fleet::Fleet;
use crate::judge::{HostSet, Judge, VmId};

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
    /// nodes that take the VM. A running VM passes over a class that has no room left for it.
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
            let alike = vms
                .alike()
                .into_iter()
                .map(|it| Vec::from_iter(it.into_iter().map(|at| vms.members[at])));
            context.plan_all(&Vec::from_iter(alike))
        });
        vms.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        AdoptionPlan {
            summary: AdoptionSummary::of(&vms),
            vms,
        }
    }
}

impl<'s> AdoptContext<'s> {
    /// `alike` has the VMs by their definitions.
    fn plan_all(&'s self, alike: &[Vec<Member<'s>>]) -> Vec<VmAdoption> {
        /// A VM that leaves a node makes room for one that was tried before it.
        const PASSES: usize = 4;
        let (planned, seats): (Vec<_>, Vec<_>) = (alike.par_iter())
            .map(|members| {
                let mut seats = Vec::new();
                let planned = self.plan_alike(members.iter().copied(), |seat| {
                    seats.push(seat);
                    true
                });
                (planned, seats)
            })
            .unzip();
        let mut plans = BTreeMap::from_iter(planned.into_iter().flatten());
        let mut waiting = Vec::from_iter(seats.into_iter().flatten());
        if !waiting.is_empty() {
            // Who gets the last room must not depend on the order of the inputs.
            let name_of = |vm: VmId| &self.judge.judge.vm(vm).name;
            waiting.sort_by_key(|seat| name_of(seat.vm()));
            let mut seating = Seating::new(&self.judge.judge);
            (0..PASSES).for_each(|_| waiting.retain(|seat| !seating.take(seat)));
            let left = BTreeSet::from_iter(waiting.iter().map(Seat::vm));
            let left_of = |members: &Vec<Member<'s>>| {
                let members = members.iter().copied().filter(|it| left.contains(&it.id));
                members.sorted_by_key(|it| name_of(it.id)).collect_vec()
            };
            let alike = alike.iter().map(left_of).filter(|it| !it.is_empty());
            for members in alike.sorted_by_key(|it| name_of(it[0].id)) {
                let members = members.into_iter();
                plans.extend(self.plan_alike(members, |seat| seating.take(&seat)));
            }
        }
        plans.into_values().collect()
    }

    fn plan_alike(
        &'s self,
        members: impl Iterator<Item = Member<'s>>,
        mut has_room: impl FnMut(Seat) -> bool,
    ) -> Vec<(VmId, VmAdoption)> {
        let (running, stopped): (Vec<_>, Vec<_>) = members.partition(|it| it.running.is_some());
        let mut plans = Vec::new();
        for members in [running, stopped].iter().filter(|part| !part.is_empty()) {
            let trials = ClassTrials::of(self, members[0]);
            let mut choices = HashMap::new();
            for member in members {
                let choice = choices
                    .entry(member.how_it_runs(&self.judge.judge))
                    .or_insert_with(|| Choice::among(&trials, *member));
                plans.push((member.id, choice.plan(*member, &mut has_room)));
            }
        }
        plans
    }
}

fn vendors_of<'j>(judge: &Judge<'j>, hosts: &HostSet) -> Vec<&'j Vendor> {
    let makes = judge.hosts.makes.divide(hosts);
    let vendors = makes.filter_map(|(id, _)| judge.hosts.host(id).vendor());
    vendors.sorted_unstable().dedup().collect()
}
