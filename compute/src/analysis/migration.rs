//! Whether a running VM can move from one host to others.

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use crate::fleet::{Assumed, Fleet, Group, GroupSummary};
use crate::host::Host;
use crate::judge::{HostId, HostIndex, HostList, HostSet, Judge, Judged, Role, Source, VmId};
use crate::vm::{Answer, Finding, Topic, Verdict, Vm};

/// The size of a matrix grows with the square of the number of groups.
const MOST_GROUPS: usize = 500;

/// A matrix was asked of too many unlike hosts.
#[derive(Debug, thiserror::Error)]
#[error(
    "these hosts have {0} distinct CPUs, and all pairs are compared only of up to {MOST_GROUPS}; choose some with a selector"
)]
pub struct TooManyGroups(usize);

/// A move that [`Fleet::can_migrate`] is asked about.
#[derive(Clone, Debug)]
#[must_use]
pub struct Migration<'a> {
    from: &'a Host,
    started_on: &'a Host,
    to: Option<Vec<&'a Host>>,
    beside: &'a [Vm],
}

/// The verdicts on one VM's move.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Destinations<'a> {
    /// The worst answer of the named targets or, if none was named, the best of any other host.
    pub answer: Answer,
    /// What the user vouched for.
    pub assumed: Vec<Assumed>,
    /// The host that the VM runs on.
    pub from: &'a str,
    /// The host whose CPU the VM started with.
    pub started_on: &'a str,
    /// The targets, gathered by their verdict with the best first.
    pub targets: Vec<Judged<'a>>,
    /// Warnings about the CPU that the guest has, wherever it goes.
    pub warnings: Vec<Finding>,
}

/// The verdicts between all pairs of groups.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Matrix<'a> {
    /// What the user vouched for.
    pub assumed: Vec<Assumed>,
    /// The groups of like hosts.
    pub groups: Vec<GroupSummary<'a>>,
    /// `verdicts[from][to]`, each the worst of any pair of those groups' hosts.
    pub verdicts: Vec<Vec<Verdict>>,
}

impl<'a> Migration<'a> {
    /// A move from one of the fleet's hosts to any other.
    pub fn from(host: &'a Host) -> Self {
        Self {
            from: host,
            started_on: host,
            to: None,
            beside: &[],
        }
    }

    /// Names the host whose CPU the VM started with, if it has moved since.
    pub fn started_on(mut self, host: &'a Host) -> Self {
        self.started_on = host;
        self
    }

    /// Gives the cluster's other VMs, whose pod affinity can keep this one off a host.
    pub fn beside(mut self, vms: &'a [Vm]) -> Self {
        self.beside = vms;
        self
    }

    /// Asks about these hosts of the fleet, all of which must take the VM.
    pub fn to(mut self, targets: impl IntoIterator<Item = &'a Host>) -> Self {
        self.to = Some(targets.into_iter().collect());
        self
    }
}

impl<'a> Fleet<'a> {
    /// Says whether a running VM can make a move, and why not. [`Vm::like_its_host`] stands for
    /// any VM on the source.
    pub fn can_migrate(&self, vm: &Vm, migration: &Migration<'a>) -> Destinations<'a> {
        let Migration {
            from,
            started_on,
            to,
            beside,
        } = migration;
        let count = self.hosts().len();
        let stand_ins = [from, started_on].map(|host| (*host, Role::Earlier));
        let hosts = HostIndex::starting_with(
            self,
            self.hosts().map(|host| (host, Role::Target)),
            stand_ins,
        );
        let source = Source {
            now: self.id_of(from).unwrap_or(HostId(count)),
            first: self.id_of(started_on).unwrap_or(HostId(count + 1)),
        };
        let others = beside.iter().filter(|other| other.name != vm.name);
        let placed = [(vm, Some(&*from.name))]
            .into_iter()
            .chain(others.map(|it| (it, it.runs_on(None))));
        let judge = Judge::with_hosts(self, hosts, placed);
        let outlook = judge.moves(VmId::FIRST, source);
        let asked = match to {
            Some(named) => named.iter().filter_map(|host| self.id_of(host)).collect(),
            None => outlook.others(),
        };
        let targets = HostList::of(self).judged(outlook.verdicts(&asked));
        let answers = targets.iter().map(|judged| judged.verdict.answer);
        let answer = if to.is_some() {
            answers.max()
        } else {
            answers.min()
        };
        Destinations {
            answer: answer.unwrap_or(Answer::No),
            assumed: self.assumed(),
            from: &from.name,
            started_on: &started_on.name,
            warnings: if vm.demands.guest.is_generic_vm {
                Vec::new()
            } else {
                judge.review(VmId::FIRST, Some(source.first), &judge.starts(VmId::FIRST))
            },
            targets,
        }
    }

    fn id_of(&self, host: &Host) -> Option<HostId> {
        self.place_of(host).map(HostId)
    }

    /// The verdicts between all pairs of groups, for a VM that started on the first of each pair.
    pub fn migration_matrix(&self, vm: &Vm) -> Result<Matrix<'a>, TooManyGroups> {
        match self.groups() {
            groups if groups.len() > MOST_GROUPS => Err(TooManyGroups(groups.len())),
            groups => Ok(self.matrix_of(vm, &groups)),
        }
    }

    /// As [`migration_matrix`](Self::migration_matrix), between these groups of the fleet's hosts.
    pub fn matrix_of(&self, vm: &Vm, groups: &[Group<'a>]) -> Matrix<'a> {
        let judge = Judge::with_hosts(self, HostIndex::of(self), [(vm, None)]);
        let members = |group: &Group| {
            group
                .hosts()
                .iter()
                .filter_map(|it| self.id_of(it))
                .collect()
        };
        let members: Vec<HostSet> = groups.iter().map(members).collect();
        let startable = judge
            .starts_as(VmId::FIRST, vm.live_demands())
            .without_pod_rules()
            .possible();
        let row = |from: &HostSet| {
            let mut row = vec![Verdict::default(); groups.len()];
            let sources = judge.worst_sources(from);
            for (source, _) in judge.like_sources(vm.live_demands()).divide(&sources) {
                let outlook = judge.moves(VmId::FIRST, source);
                for (cell, to) in row.iter_mut().zip(&members) {
                    outlook
                        .verdicts(to)
                        .iter()
                        .for_each(|(_, verdict)| cell.merge(verdict));
                }
            }
            if !from.meets(&startable) {
                let remedy = vm.demands.guest.common_model_remedy();
                let finding = Finding::new(
                    Topic::Definition,
                    "the VM cannot start on the source",
                    remedy,
                );
                row.iter_mut()
                    .for_each(|verdict| verdict.block(finding.clone()));
            }
            row
        };
        Matrix {
            assumed: self.assumed(),
            groups: groups.iter().map(Group::summary).collect(),
            verdicts: members.par_iter().map(row).collect(),
        }
    }
}
