//! Where VMs can start, where they can move, and which a drain would strand.

mod occupancy;
mod problems;
mod result;
mod shape;

use std::collections::{BTreeSet, HashMap};

pub(super) use occupancy::no_pods_given;
pub(super) use problems::why_stuck;
pub use problems::{Cause, Problem};
use rayon::prelude::*;
pub use result::{Check, Checked, FailOn, KeptOff, Move, Outcome, Stranded, Summary};
use shape::Shape;

use super::drain::quorum_answer;
use crate::fit::Judge;
use crate::fleet::{Fleet, Group, TooManyGroups, UnknownHost, as_source};
use crate::vm::{Answer, Vm};

/// What a check supposes. The default is a fleet that stays as it is.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckOptions {
    /// The least outcome of a VM that fails the check.
    pub fail_on: FailOn,
    /// The hosts that are about to be emptied.
    pub drain: Vec<String>,
    /// The host that VMs run on, where their definitions do not say.
    pub on: Option<String>,
}

/// Why a check could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CheckError {
    /// The options name a host that the fleet does not have.
    #[error(transparent)]
    UnknownHost(#[from] UnknownHost),
    /// A VM may be on any host, and there are too many kinds of them.
    #[error(transparent)]
    TooManyGroups(#[from] TooManyGroups),
}

/// The hosts that VMs run on, divided so that like VMs on one part have the same CPU.
struct Sources<'a> {
    parts: Vec<Group<'a>>,
    part_of: HashMap<&'a str, usize>,
}

impl<'a> Fleet<'a> {
    /// Says where each VM can start and move, and which a drain would strand.
    pub fn check(&self, vms: &'a [Vm], options: &CheckOptions) -> Result<Check<'a>, CheckError> {
        let name_of = |name: &String| self.host(name).map(|host| host.name.as_str());
        let drained = options
            .drain
            .iter()
            .map(name_of)
            .collect::<Result<BTreeSet<_>, _>>()?;
        let on = options.on.as_ref().map(name_of).transpose()?;
        if vms
            .iter()
            .any(|vm| vm.host.is_none() && (on.is_none() || vm.stopped))
        {
            self.ensure_few_groups()?;
        }
        let mut checked = self.check_since(self, vms, &drained, on);
        let unjudged = occupancy::apply(self, vms, &drained, on, &mut checked);
        let of_vms = checked.iter().map(Checked::leaves_drain);
        let of_others = (!unjudged.is_empty()).then_some(Answer::Unknown);
        let quorums = self
            .quorums()
            .findings(&Vec::from_iter(drained.iter().copied()));
        let drainable = of_vms
            .chain(of_others)
            .fold(quorum_answer(&quorums), Answer::max);
        let mut check = Check {
            ok: false,
            fail_on: options.fail_on,
            assumed: self.assumed(),
            drainable: (!drained.is_empty()).then_some(drainable),
            unjudged,
            quorums,
            others_stranded: 0,
            hosts: self.hosts().len(),
            drain: drained.into_iter().collect(),
            summary: Summary::default(),
            vms: checked,
        };
        check.conclude();
        Ok(check)
    }

    /// Judges VMs that started when their hosts were as in `then`. VMs with equal demands share one
    /// judge, so the work follows the number of distinct VMs.
    pub(crate) fn check_since(
        &self,
        then: &Fleet<'a>,
        vms: &'a [Vm],
        drained: &BTreeSet<&str>,
        default_host: Option<&'a str>,
    ) -> Vec<Checked<'a>> {
        let sources = Sources::of(then);
        let fleet = self.with_clocks_of(vms.iter().filter_map(|vm| vm.host.as_deref()));
        #[expect(
            clippy::mutable_key_type,
            reason = "a pattern is hashed by its text, not by its cache"
        )]
        let mut shapes = HashMap::<_, Vec<_>>::new();
        for (at, vm) in vms.iter().enumerate() {
            shapes
                .entry((&*vm.demands, vm.live.as_deref()))
                .or_default()
                .push((at, vm));
        }
        let judged = shapes.into_par_iter().flat_map_iter(|((next, live), vms)| {
            let start = Judge::new(&fleet, next);
            let live = live.map(|live| Judge::new(&fleet, live));
            let mut shape = Shape::new(self, &start, live.as_ref().unwrap_or(&start), drained);
            let one = |(at, vm): (usize, &'a Vm)| {
                let host = vm.host.as_deref().or(default_host.filter(|_| !vm.stopped));
                (
                    at,
                    shape.check(vm, host, host.and_then(|name| sources.find(name))),
                )
            };
            vms.into_iter().map(one).collect::<Vec<_>>()
        });
        let mut judged: Vec<_> = judged.collect();
        judged.sort_unstable_by_key(|(at, _)| *at);
        judged.into_iter().map(|(_, checked)| checked).collect()
    }
}

impl<'a> Sources<'a> {
    fn of(fleet: &Fleet<'a>) -> Self {
        let unselected = fleet.unselected_groups();
        let parts = (fleet.groups().iter().chain(&unselected))
            .flat_map(|group| group.split_with_keys(as_source));
        let parts: Vec<_> = parts.map(|(_, part)| part).collect();
        let named = parts
            .iter()
            .zip(0..)
            .flat_map(|(part, at)| part.names().map(move |name| (name, at)));
        Self {
            part_of: named.collect(),
            parts,
        }
    }

    fn find(&self, host: &str) -> Option<(usize, &Group<'a>)> {
        self.part_of.get(host).map(|at| (*at, &self.parts[*at]))
    }
}
