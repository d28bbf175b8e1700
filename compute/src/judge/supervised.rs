//! What a cluster's own manager, such as Proxmox's HA, makes of a move: where it leaves a VM, and
//! which VMs it takes along.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::ruling::Ruling;
use super::{ByVm, HostId, HostSet, Judge, Outlook, VmId};
use crate::vm::{Demands, Finding, Preference, Topic, Vm};

/// The given VMs of each set that moves as one.
pub(super) type Groups<'j> = HashMap<&'j BTreeSet<String>, Vec<VmId>>;

pub(super) fn groups<'j>(vms: &ByVm<(&'j Vm, Option<HostId>)>) -> Groups<'j> {
    let mut groups = Groups::default();
    for (id, (vm, _)) in vms.iter_enumerated() {
        together(vm).inspect(|set| groups.entry(set).or_default().push(id));
    }
    groups
}

fn together(vm: &Vm) -> Option<&BTreeSet<String>> {
    let supervision = vm.demands.supervision.as_ref()?;
    Some(&supervision.together).filter(|set| !set.is_empty())
}

fn preference(demands: &Demands) -> Option<&Preference> {
    demands.supervision.as_ref()?.preference.as_ref()
}

impl Judge<'_> {
    /// The VMs that run beside this one and go wherever it goes.
    pub(crate) fn companions(&self, vm: VmId) -> impl Iterator<Item = VmId> {
        let is_beside =
            move |other: &VmId| *other != vm && self.host_of(*other) == self.host_of(vm);
        let members = self.members(vm).iter().copied();
        members
            .filter(is_beside)
            .filter(move |_| self.host_of(vm).is_some())
    }

    fn members(&self, vm: VmId) -> &[VmId] {
        together(self.vm(vm))
            .and_then(|set| self.groups.get(set))
            .map_or(&[], |it| it)
    }

    /// Whether a VM leaves a host only once that is in maintenance, and returns to it afterwards.
    pub(crate) fn is_held_on(&self, vm: VmId, host: HostId) -> bool {
        let name = self.hosts.host(host).name_in_cluster();
        preference(&self.vm(vm).demands).is_some_and(|it| it.holds_on(name))
    }

    /// Adds what the manager makes of a move from `now`. `moves_of` judges another VM's.
    pub(super) fn supervised<'o>(
        &self,
        (vm, demands): (VmId, &Demands),
        now: HostId,
        alone: Outlook<'o>,
        moves_of: impl Fn(VmId) -> Outlook<'o>,
    ) -> Outlook<'o> {
        let Some(supervision) = &demands.supervision else {
            return alone;
        };
        let mut ruling = self.ruling();
        self.rule_on_companions(vm, &mut ruling, moves_of);
        let outlook = alone.with(ruling.into());
        match &supervision.preference {
            Some(preference) => {
                let ruling =
                    self.rule_on_preference(preference, &supervision.unavailable, now, &outlook);
                outlook.with(ruling.into())
            }
            None => outlook,
        }
    }

    pub(super) fn rule_on_companions<'o>(
        &self,
        vm: VmId,
        ruling: &mut Ruling,
        moves_of: impl Fn(VmId) -> Outlook<'o>,
    ) {
        let (targets, members) = (&self.hosts.targets, self.members(vm));
        let is_elsewhere = |other: &VmId| {
            self.host_of(*other)
                .is_some_and(|it| Some(it) != self.host_of(vm))
        };
        if together(self.vm(vm)).is_some_and(|set| set.len() > members.len())
            || members.iter().any(is_elsewhere)
        {
            let why = "HA takes guests along with it that were not given, or are not on its node";
            let remedy = "wait until HA has brought them together, and run `hostcap collect`";
            ruling.add(targets, |_, it| {
                it.add_unknown(Finding::new(Topic::ClusterRule, why, remedy))
            });
        }
        for other in self.companions(vm) {
            let (name, outlook) = (&self.vm(other).name, moves_of(other));
            for (hosts, mut verdict) in outlook.refusals_in_brief(targets) {
                for finding in verdict.blockers.iter_mut().chain(&mut verdict.undecided) {
                    finding.message = format!(
                        "HA takes {name} along, and for that one {}",
                        finding.message
                    );
                }
                ruling.add(&hosts, |_, it| *it = verdict);
            }
        }
    }

    fn rule_on_preference(
        &self,
        preference: &Preference,
        unavailable: &BTreeSet<String>,
        now: HostId,
        outlook: &Outlook,
    ) -> Ruling {
        let (mut ruling, hosts) = (self.ruling(), &self.hosts);
        let (home, rule) = (hosts.host(now).name_in_cluster(), &preference.rule);
        let is_released = preference.holds_on(home) && self.in_maintenance.contains(now);
        let best = preference.best(is_released.then_some(home));
        let is_kept = |id| {
            let name = hosts.host(id).name_in_cluster();
            match best.is_empty() {
                true => !preference.is_strict && !unavailable.contains(name),
                false => best.contains(name),
            }
        };
        let kept: HostSet = hosts.targets.filter(is_kept);
        let own = hosts
            .targets
            .filter(|id| hosts.host(id).name_in_cluster() == home);
        ruling.add(
            &(&hosts.targets - &kept - &own).filter(|id| !hosts.host(id).is_among(unavailable)),
            |_, verdict| {
                let why = format!("HA would move it on, to a node that {rule} prefers");
                verdict.block(Finding::new(
                    Topic::ClusterRule,
                    why,
                    preference.remedy.clone(),
                ));
            },
        );
        let unfit = kept - &own - outlook.takers();
        if is_released && !unfit.is_empty() {
            let names = hosts.some_names(&unfit, 3);
            let why = format!(
                "HA chooses its target by {rule}, and may choose {names}, which is not known to take it"
            );
            let finding = Finding::new(Topic::ClusterRule, why, preference.remedy.clone());
            ruling.add(&hosts.targets, |_, verdict| verdict.add_unknown(finding));
        }
        ruling
    }
}
