//! The released functions that take hosts in place of a [`Fleet`].

use std::collections::BTreeSet;

use serde::Serialize;

use crate::analysis::{Checked, HarmedVm, Matrix, Migration};
use crate::baseline::Options;
use crate::cpu::catalog::Catalog;
use crate::fit::{CpuCheck, Judge, Judged, by_verdict};
use crate::fleet::{Fleet, Group};
use crate::host::Host;
use crate::vm::{Demands, Finding, GuestCpu, Kind, Verdict, Vm};

pub fn can_migrate(catalog: &Catalog, cpu: &GuestCpu, from: &Group, to: &Group) -> Verdict {
    let check = CpuCheck {
        catalog,
        cpu,
        demands: &Demands::default(),
    };
    let mut verdict = check.migration(from, to);
    check.warn_of_clock(from, to, &mut verdict);
    verdict
}

pub fn destinations<'a>(
    catalog: &Catalog,
    cpu: &GuestCpu,
    from: &Group,
    targets: &[Group<'a>],
) -> Vec<Judged<'a>> {
    let (fleet, demands) = (
        fleet_of(catalog, targets),
        Demands {
            cpu: cpu.clone(),
            stands_for_any: true,
            ..Demands::default()
        },
    );
    let judge = Judge::new(&fleet, &demands);
    let parts = judge.cells().iter().map(|cell| &cell.hosts);
    by_verdict(parts.map(|to| (can_migrate(catalog, cpu, from, to), to.names().collect())))
}

pub fn check<'a>(
    catalog: &Catalog,
    vms: &'a [Vm],
    hosts: &[&'a Host],
    drained: &BTreeSet<&str>,
) -> Vec<Checked<'a>> {
    let fleet = Fleet::of_chosen(catalog, hosts.iter().copied());
    fleet.check_since(&fleet, vms, drained, None)
}

pub fn harmed_vms<'a>(
    catalog: &Catalog,
    vms: &'a [Vm],
    old: &[&'a Host],
    new: &[&'a Host],
) -> Vec<VmChange<'a>> {
    let [old, new] = [old, new].map(|hosts| Fleet::of_chosen(catalog, hosts.iter().copied()));
    let change = |vm: HarmedVm<'a>| VmChange {
        name: vm.name,
        kind: vm.kind,
        broken: vm.broken,
        no_longer_starts_on: vm.no_longer_starts_on.iter().collect(),
        no_longer_moves_to: vm.no_longer_moves_to.iter().collect(),
        reasons: vm.reasons.to_vec(),
    };
    old.harmed_vms(&new, vms).into_iter().map(change).collect()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct VmChange<'a> {
    pub name: &'a str,
    pub kind: Kind,
    pub broken: bool,
    pub no_longer_starts_on: Vec<&'a str>,
    pub no_longer_moves_to: Vec<&'a str>,
    pub reasons: Vec<Finding>,
}

#[doc(hidden)]
impl<'a> Matrix<'a> {
    pub fn of(catalog: &Catalog, groups: &[Group<'a>], options: &Options) -> Self {
        Vm::like_its_host(options).matrix(catalog, groups)
    }
}

#[doc(hidden)]
impl Vm {
    pub fn destinations<'a>(
        &self,
        catalog: &Catalog,
        first: &'a Host,
        from: &'a Host,
        targets: &[&'a Host],
    ) -> Vec<Judged<'a>> {
        let source = (!targets.iter().any(|host| std::ptr::eq(*host, from))).then_some(from);
        let fleet = Fleet::of_chosen(catalog, targets.iter().copied().chain(source));
        let migration = Migration::from(from)
            .started_on(first)
            .to(targets.iter().copied());
        fleet.can_migrate(self, &migration).targets
    }

    pub fn matrix<'a>(&self, catalog: &Catalog, groups: &[Group<'a>]) -> Matrix<'a> {
        fleet_of(catalog, groups).matrix_of(self, groups)
    }
}

fn fleet_of<'a>(catalog: &Catalog, groups: &[Group<'a>]) -> Fleet<'a> {
    Fleet::of_chosen(catalog, groups.iter().flat_map(Group::hosts).copied())
}
