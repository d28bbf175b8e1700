//! Levelling without classes: one `cpuModel` in the KubeVirt object for every VM that names none.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use itertools::Itertools;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use super::VmSet;
use super::review::ClassJudge;
use super::vm_set::Member;
use crate::baseline::{Options, Selection};
use crate::cpu::catalog::Model;
use crate::cpu::{Arch, Evidence, FeatureSet, Level, Vendor, defences, has_spectre_v2_defence};
use crate::fleet::{Fleet, Group};
use crate::judge::Judge;
use crate::k8s::node::Node;
use crate::platform::kubevirt::config_export::best_default;
use crate::platform::kubevirt::{ClusterContext, HOST_MODEL};
use crate::platform::{Progress, Rollout};
use crate::vm::Answer;

/// The result of [`Fleet::levelling`].
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Levelling {
    /// All virtualization hosts.
    pub nodes: usize,
    /// All VMs.
    pub vms: usize,
    /// The VMs that take the cluster's default, since they and their instancetypes name no model.
    pub following: usize,
    /// The VMs that may follow it, but whose instancetype or preference is missing or conflicts.
    pub unknown: usize,
    /// The best first: by the mitigations kept, then the nodes covered, the features kept and the
    /// restarts needed. The present default is among them.
    pub candidates: Vec<ModelCandidate>,
    /// How far the present default has reached the VMs that follow it.
    pub rollout: Rollout,
}

/// What one default model would mean for the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModelCandidate {
    /// The value for `cpuModel`.
    pub model: String,
    /// It is the cluster's default now.
    pub present: bool,
    /// The nodes that are labelled with the model; for the host modes, all.
    pub nodes: usize,
    /// The vendors of those nodes. A VM migrates only within one.
    pub vendors: BTreeSet<Vendor>,
    /// The x86-64 level of the model.
    pub level: Option<Level>,
    /// How many features a guest gets; `None` for the host modes and unknown models.
    pub features: Option<usize>,
    /// The model's features that the profile would leave out. A default cannot turn them off.
    pub hazards: FeatureSet,
    /// The running VMs that would need a cold restart to get it.
    pub restarts: usize,
    /// The VMs that no node would take any more, although one does today.
    pub cannot_start: usize,
    /// The VMs of which it is unknown whether a node would take them.
    pub unknown: usize,
    /// The VMs that would lose a feature.
    pub vms_losing_features: usize,
    /// Every feature that one of them would lose.
    pub loses: FeatureSet,
    /// The VMs that would lose a flag with which they defend against speculative execution.
    pub vms_losing_mitigations: usize,
    /// Every such flag that one of them would lose.
    pub loses_mitigations: FeatureSet,
    /// The VMs that would lose a mitigation which the present default keeps.
    #[serde(skip)]
    vms_worse_than_present: usize,
    /// The model gives guests no defence against Spectre v2, and so none to future VMs either.
    #[serde(skip)]
    is_open_to_spectre: bool,
}

/// VMs that follow the default, are defined alike, and run alike.
struct Followers<'v> {
    first: Member<'v>,
    count: usize,
    starts_today: Answer,
    features: Option<FeatureSet>,
    /// What they get at their next start if the default stays.
    next_features: Option<FeatureSet>,
}

/// The places of the groups whose nodes carry the model's label.
fn groups_with(groups: &[Group], model: &str) -> Vec<usize> {
    let has = |node: Arc<Node>| node.guest().is_some_and(|it| it.models.contains(model));
    let nodes = groups.iter().map(|group| Node::of_host(group.first()));
    nodes.positions(has).collect()
}

/// Divides VMs of one definition by how they run.
fn gather_followers<'v>(
    judge: &Judge,
    context: &ClusterContext,
    members: &[Member<'v>],
) -> Vec<Followers<'v>> {
    let (defined, mut alike) = (context.vm(members[0].vm).demands, HashMap::new());
    for member in members {
        let followers = alike.entry(member.how_it_runs(judge)).or_insert_with(|| {
            let starts = judge.starts_as(member.id, &defined);
            Followers {
                first: *member,
                count: 0,
                starts_today: starts.answer(),
                features: member.present_features(judge),
                next_features: member.next_features(judge, &defined, &starts),
            }
        });
        followers.count += 1;
    }
    alike.into_values().collect()
}

impl Fleet<'_> {
    /// Ranks the models that could be the cluster's default, and says how far the present one has
    /// reached. For each set of nodes that some model covers, the best such model is a candidate.
    pub fn levelling<'v>(&self, vms: &VmSet<'v>, options: &Options) -> Levelling {
        let context = vms.context;
        let present = context.default_model().unwrap_or(HOST_MODEL);
        let mut levelling = Levelling {
            nodes: self.hosts().len(),
            vms: vms.members.len(),
            following: 0,
            unknown: 0,
            candidates: Vec::new(),
            rollout: Rollout::of(present),
        };
        let mut following = Vec::new();
        for alike in vms.alike() {
            let members: Vec<_> = alike.into_iter().map(|at| vms.members[at]).collect();
            match follows_default(context, members[0]) {
                Some(true) => following.push(members),
                Some(false) => {}
                None => levelling.unknown += members.len(),
            }
        }
        let named = |member: &Member<'v>| (member.vm.metadata.qualified_name(), *member);
        let mut by_name: Vec<_> = following.iter().flatten().map(named).collect();
        by_name.sort_by(|a, b| a.0.cmp(&b.0));
        levelling.following = by_name.len();
        for (name, member) in by_name {
            levelling.rollout.add(name, progress(member, present));
        }
        let groups = &self.groups();
        let mut models = self.candidate_models(groups, options);
        models.insert(present);
        levelling.candidates = vms.judged(self, |ClassJudge { judge, .. }| {
            let by_running = |members: &Vec<_>| gather_followers(judge, context, members);
            let following: Vec<_> = following.par_iter().map(by_running).collect();
            let candidates = models.into_par_iter().map(|model| {
                let mut candidate = self.describe_model(groups, model, options);
                candidate.present = model == present;
                let mut context = context.clone();
                context.kubevirt.set_cpu_model(model);
                for alike in &following {
                    self.add_costs(judge, &mut candidate, &context, alike);
                }
                candidate
            });
            candidates.collect()
        });
        levelling.candidates.sort_by_key(|c| {
            (
                c.vms_losing_mitigations,
                // A guest that has its host's CPU loses some mitigation with any bare model.
                (c.is_open_to_spectre, c.vms_worse_than_present),
                // A host mode levels nothing, however many nodes take it.
                c.features.is_none(),
                Reverse((c.nodes, c.features)),
                c.restarts,
            )
        });
        levelling
    }

    fn add_costs(
        &self,
        judge: &Judge,
        candidate: &mut ModelCandidate,
        context: &ClusterContext,
        alike: &[Followers],
    ) {
        let Some(any) = alike.first() else { return };
        let demands = context.vm(any.first.vm).demands;
        for followers in alike {
            let Followers { first, count, .. } = followers;
            let starts = judge.starts_as(first.id, &demands);
            match starts.answer() {
                Answer::No if followers.starts_today != Answer::No => {
                    candidate.cannot_start += count
                }
                Answer::Unknown => candidate.unknown += count,
                _ => {}
            }
            if matches!(progress(*first, &candidate.model), Progress::Pending { .. }) {
                candidate.restarts += count;
            }
            // A VM that no node would take is still judged by the model, so that it gains no rank.
            let bare =
                || (self.catalog().model(&candidate.model)).map(|m| self.catalog().demands(m));
            let gets = first.next_features(judge, &demands, &starts);
            if let Some(gets) = gets.or_else(bare) {
                candidate.add_losses(followers, &gets);
            }
        }
    }

    fn candidate_models(&self, groups: &[Group], options: &Options) -> BTreeSet<&str> {
        let catalog = self.catalog();
        let models = catalog.every_model().iter();
        let covers = models.map(|model| (model, groups_with(groups, &model.name)));
        let covers: Vec<_> = covers.filter(|(_, groups)| !groups.is_empty()).collect();
        let sets: BTreeSet<_> = covers.iter().map(|(_, groups)| groups).collect();
        let best_for = |set: &Vec<usize>| {
            let covering = covers
                .iter()
                .filter(|(_, groups)| set.iter().all(|at| groups.contains(at)));
            let models = covering.map(|(model, _)| *model);
            best_default(catalog, models, |model| self.hazards_of(model, options))
        };
        let best = sets.into_iter().filter_map(best_for);
        best.map(|model| model.name.as_str()).collect()
    }

    fn hazards_of(&self, model: &Model, options: &Options) -> FeatureSet {
        let (catalog, vendor) = (self.catalog(), model.vendor.as_ref());
        let all = catalog.demands(model);
        &all - &Selection::of(catalog, &all, vendor, Evidence::Hypervisor, options).features
    }

    fn describe_model(&self, groups: &[Group], name: &str, options: &Options) -> ModelCandidate {
        let covered = if name.starts_with("host-") {
            (0..groups.len()).collect()
        } else {
            groups_with(groups, name)
        };
        let covered = || covered.iter().map(|at| &groups[*at]);
        let model = self.catalog().model(name);
        let features = model.map(|model| self.catalog().demands(model));
        ModelCandidate {
            model: name.to_owned(),
            nodes: covered().map(|group| group.hosts().len()).sum(),
            vendors: covered().filter_map(Group::vendor).cloned().collect(),
            level: features.as_ref().and_then(Level::of),
            features: features.as_ref().map(FeatureSet::len),
            is_open_to_spectre: (features.as_ref()).is_some_and(|f| !has_spectre_v2_defence(f)),
            hazards: model
                .map(|model| self.hazards_of(model, options))
                .unwrap_or_default(),
            ..ModelCandidate::default()
        }
    }
}

impl ModelCandidate {
    fn add_losses(&mut self, followers: &Followers, gets: &FeatureSet) {
        let Some(has) = &followers.features else {
            return;
        };
        let vms_if = |holds: bool| if holds { followers.count } else { 0 };
        let lost = has - gets;
        let undefended = defences(&lost);
        let kept_today = followers.next_features.as_ref().unwrap_or(has);
        self.vms_losing_features += vms_if(!lost.is_empty());
        self.vms_losing_mitigations += vms_if(!undefended.is_empty());
        self.vms_worse_than_present += vms_if(!(&undefended & kept_today).is_empty());
        self.loses |= &lost;
        self.loses_mitigations |= &undefended;
    }
}

/// Where a VM stands in the rollout of a default model.
fn progress<'v>(member: Member<'v>, model: &'v str) -> Progress<'v> {
    let Some(running) = member.running else {
        return Progress::Stopped;
    };
    match running.instance.spec.effective_model() {
        runs_with if runs_with != model => Progress::Pending { runs_with },
        _ => Progress::Done,
    }
}

/// `None` if the VM cannot be expanded.
fn follows_default(context: &ClusterContext, Member { vm, .. }: Member) -> Option<bool> {
    if vm.template().cpu_model().is_some() {
        return Some(false);
    }
    let is_arm64 = context.expand(vm).ok()?.arch() == Some(Arch::Aarch64);
    let instancetype = context.instancetype_of(vm).ok()?;
    Some(!is_arm64 && instancetype.is_none_or(|found| found.model().is_none()))
}
