//! Whether a running VM can move from one host to others.

use std::collections::{BTreeMap, HashMap, HashSet};

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use super::check::no_pods_given;
use crate::fit::{Judge, Judged, Ledger, by_verdict};
use crate::fleet::{Assumed, Fleet, Group, GroupSummary, TooManyGroups};
use crate::host::Host;
use crate::vm::{Answer, Finding, Topic, Verdict, Vm};

/// A move that [`Fleet::can_migrate`] is asked about.
#[derive(Clone, Debug)]
#[must_use]
pub struct Migration<'a> {
    from: &'a Host,
    started_on: &'a Host,
    to: Option<Vec<&'a Host>>,
}

/// The verdicts on one VM's move.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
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
#[non_exhaustive]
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
        }
    }

    /// Names the host whose CPU the VM started with, if it has moved since.
    pub fn started_on(mut self, host: &'a Host) -> Self {
        self.started_on = host;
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
        } = migration;
        let address = std::ptr::from_ref::<Host>;
        let named: Option<HashSet<_>> = to
            .as_ref()
            .map(|to| to.iter().map(|host| address(host)).collect());
        let is_target = |host: &&&Host| match &named {
            Some(named) => named.contains(&address(host)),
            None => address(host) != address(from),
        };
        let (judge, first) = (
            Judge::new(self, vm.live_demands()),
            Group::of_one(started_on),
        );
        let verdicts = judge.moves(&first, &Group::of_one(from));
        let of_pods = self.pod_rules(vm, from);
        let mut judged = Vec::new();
        for (cell, verdict) in judge.cells().iter().zip(verdicts) {
            let mut by_rules = BTreeMap::<_, Vec<_>>::new();
            for host in cell.hosts.hosts().iter().filter(is_target) {
                by_rules
                    .entry(of_pods.get(&*host.name))
                    .or_default()
                    .push(&*host.name);
            }
            judged.extend(by_rules.into_iter().map(|(rules, hosts)| {
                let mut verdict = verdict.clone();
                rules.inspect(|rules| verdict.merge(rules));
                (verdict, hosts)
            }));
        }
        let targets = by_verdict(judged);
        let answers = targets.iter().map(|judged| judged.verdict.answer);
        let answer = if named.is_some() {
            answers.max()
        } else {
            answers.min()
        };
        Destinations {
            answer: answer.unwrap_or(Answer::No),
            assumed: self.assumed(),
            from: &from.name,
            started_on: &started_on.name,
            warnings: if vm.demands.stands_for_any {
                Vec::new()
            } else {
                judge.review(Some(&first))
            },
            targets,
        }
    }

    /// By each host's name, what the rules between pods say of a VM that comes from `from`.
    fn pod_rules(&self, vm: &Vm, from: &Host) -> HashMap<&'a str, Verdict> {
        if !self.has_pod_rules(std::slice::from_ref(vm)) {
            return HashMap::new();
        }
        let hosts: Vec<_> = self.hosts().collect();
        let source = hosts.iter().position(|host| std::ptr::eq(*host, from));
        let ledger = Ledger::new(self, &hosts, &[(vm, source)], 100);
        let rules = &ledger.inter_pod;
        if !rules.has_rules(0) {
            return HashMap::new();
        }
        let fences = rules.fences(0);
        let of_host = |(at, host): (usize, &&'a Host)| {
            let mut verdict = Verdict::default();
            if self.pods().is_empty() {
                verdict.add_not_checked(no_pods_given());
            } else {
                (rules.broken(&fences, at)).for_each(|rule| rules.word(0, rule, &mut verdict));
            }
            (
                &*host.name,
                if self.is_strict() {
                    verdict.strict()
                } else {
                    verdict
                },
            )
        };
        hosts.iter().enumerate().map(of_host).collect()
    }

    /// The verdicts between all pairs of groups, for a VM that started on the first of each pair.
    pub fn migration_matrix(&self, vm: &Vm) -> Result<Matrix<'a>, TooManyGroups> {
        self.ensure_few_groups()?;
        Ok(self.matrix_of(vm, self.groups()))
    }

    /// As [`migration_matrix`](Self::migration_matrix), between these groups of the fleet's hosts.
    pub fn matrix_of(&self, vm: &Vm, groups: &[Group<'a>]) -> Matrix<'a> {
        let judge = Judge::new(self, vm.live_demands());
        let holds =
            |group: &Group, host: &Host| group.hosts().iter().any(|own| std::ptr::eq(*own, host));
        let column = |host: &Host| groups.iter().position(|group| holds(group, host));
        let columns: Vec<_> = judge
            .cells()
            .iter()
            .map(|cell| column(cell.hosts.first()))
            .collect();
        let row = |(at, from): (usize, &Group<'a>)| {
            let mut row = vec![Verdict::default(); groups.len()];
            for (column, verdict) in columns.iter().zip(judge.moves(from, from)) {
                column.inspect(|column| row[*column].merge(&verdict));
            }
            let cells = judge.cells().iter().zip(&columns);
            let mut own = cells.filter(|(_, column)| **column == Some(at));
            if own.all(|(cell, _)| cell.start.answer == Answer::No) {
                let remedy = vm.demands.common_model_remedy();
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
            verdicts: groups.par_iter().enumerate().map(row).collect(),
        }
    }
}
