//! The judge's verdicts on one VM, kept small enough to hold one set for each distinct VM.

use std::cmp::Reverse;

use super::Judge;
use crate::cpu::FeatureSet;
use crate::fleet::{Fleet, Group};
use crate::host::Host;
use crate::vm::{Answer, Finding, Topic, Verdict, Vm};

/// How the hosts of a fleet answer to a start or to a move.
pub(crate) struct Outlook<'a>(Vec<LikeHosts<'a>>);

/// Hosts with the same CPU and the same verdict.
struct LikeHosts<'a> {
    first: &'a Host,
    /// Stands for the others where the first is the VM's own host.
    second: Option<&'a Host>,
    count: usize,
    verdict: Verdict,
}

impl<'a> Fleet<'a> {
    /// Where the VM's next start could be.
    pub(crate) fn starts(&self, vm: &Vm) -> Outlook<'a> {
        let judge = Judge::new(self, &vm.demands);
        Outlook::of(&judge, judge.cells().iter().map(|cell| &cell.start))
    }

    /// Where the VM could move from `source`, or from any host like it.
    pub(crate) fn targets(&self, vm: &Vm, source: &Host) -> Outlook<'a> {
        let (judge, source) = (Judge::new(self, vm.live_demands()), Group::of_one(source));
        Outlook::of(&judge, judge.moves(&source, &source).iter())
    }

    /// The features that the running guest is sure to have, whichever of these hosts it started
    /// on. `None` if its model, or the host that it takes its CPU from, is not known.
    pub(crate) fn guest_features<'h>(
        &self,
        vm: &Vm,
        hosts: impl IntoIterator<Item = &'h Host>,
    ) -> Option<FeatureSet> {
        let (demands, catalog) = (vm.live_demands(), self.catalog());
        let named = demands.cpu.model.as_deref();
        if named.is_some_and(|model| catalog.model(model).is_none()) {
            return None;
        }
        let on = |host: &Host| {
            let cpu = || demands.running_cpu(catalog, &Group::of_one(host));
            (named.is_some() || host.offer().is_some()).then(|| cpu().features(catalog))
        };
        let sets: Vec<_> = hosts.into_iter().map(on).collect::<Option<_>>()?;
        FeatureSet::intersection(&sets).or_else(|| named.map(|_| demands.cpu.features(catalog)))
    }
}

impl<'a> Outlook<'a> {
    fn of<'v>(judge: &Judge<'_, 'a>, verdicts: impl Iterator<Item = &'v Verdict>) -> Self {
        let cells = judge.cells().iter().map(|cell| cell.hosts.hosts());
        let like = |(hosts, verdict): (&[&'a Host], &Verdict)| LikeHosts {
            first: hosts[0],
            second: hosts.get(1).copied(),
            count: hosts.len(),
            verdict: verdict.obstacles_only(),
        };
        Self(cells.zip(verdicts).map(like).collect())
    }

    /// The best answer of any host other than `except`.
    pub(crate) fn answer(&self, except: Option<&Host>) -> Answer {
        let answers = self.others(except).map(|(_, like)| like.verdict.answer);
        answers.min().unwrap_or(Answer::No)
    }

    /// How many hosts give this answer.
    pub(crate) fn count(&self, answer: Answer) -> usize {
        let giving = self.0.iter().filter(|like| like.verdict.answer == answer);
        giving.map(|like| like.count).sum()
    }

    /// One host of each kind whose answer is `worst` or better.
    pub(crate) fn hosts(&self, worst: Answer) -> impl Iterator<Item = &'a Host> {
        let giving = self.0.iter().filter(move |l| l.verdict.answer <= worst);
        giving.map(|like| like.first)
    }

    /// Why no host other than `except` says yes, told of the one that comes nearest; `None` if one
    /// does. The message completes "of the nodes, ".
    pub(crate) fn why_none(
        &self,
        except: Option<&Host>,
        is_preferred: impl Fn(&Host) -> bool,
    ) -> Option<Finding> {
        let nearest = self.others(except).min_by_key(|(host, like)| {
            let Verdict {
                answer, blockers, ..
            } = &like.verdict;
            let is_unselected = blockers.iter().any(|b| b.topic == Topic::Placement);
            let distance = (!is_preferred(host), is_unselected, blockers.len());
            (*answer, distance, Reverse(like.count))
        });
        let Some((host, like)) = nearest else {
            return Some(Finding::new(
                Topic::Placement,
                "there is none",
                "add a node",
            ));
        };
        let lead = match like.verdict.answer {
            Answer::Yes => return None,
            Answer::Unknown => "none is known to take it",
            Answer::No => "none takes it",
        };
        let cause = like.cause(host)?;
        let message = format!("{lead}: {}", cause.message);
        Some(Finding { message, ..cause })
    }

    /// Why some host does not say yes here although it does in `wider`.
    pub(crate) fn why_fewer_than(&self, wider: &Self) -> Option<Finding> {
        let is_new = |finding: &&Finding| {
            let mut earlier = wider.0.iter().flat_map(|like| like.verdict.obstacles());
            !earlier.any(|known| known == *finding)
        };
        let mut nearest_first: Vec<_> = self.0.iter().map(|like| &like.verdict).collect();
        nearest_first.sort_by_key(|verdict| verdict.obstacles().count());
        let obstacles = nearest_first.into_iter().flat_map(Verdict::obstacles);
        obstacles.into_iter().find(is_new).cloned()
    }

    fn others(&self, except: Option<&Host>) -> impl Iterator<Item = (&'a Host, &LikeHosts<'a>)> {
        self.0.iter().filter_map(move |like| {
            let is_own = except.is_some_and(|host| host.name == like.first.name);
            Some((if is_own { like.second? } else { like.first }, like))
        })
    }
}

impl LikeHosts<'_> {
    /// The first findings behind the answer, as one that names the host.
    fn cause(&self, host: &Host) -> Option<Finding> {
        let cause = self.verdict.main_obstacle()?;
        let message = format!("on {}, {}", host.name, cause.naming_up_to(3));
        Some(Finding::new(cause.topic, message, cause.remedy))
    }
}
