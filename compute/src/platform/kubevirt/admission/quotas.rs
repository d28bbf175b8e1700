//! Quotas, which must hold a VM's present pods and those of its migration at once.

use super::{Launch, refusal};
use crate::cpu::Distribution;
use crate::fleet::Assumed;
use crate::k8s::{NewPod, Pod, QuotaDraw, ResourceQuota};
use crate::vm::{Demands, Finding, Resources, Topic, Verdict};

impl<'c> Launch<'c> {
    pub(in crate::platform::kubevirt) fn quotas(&self) -> impl Iterator<Item = &'c ResourceQuota> {
        self.context.policies.quotas.within(self.namespace)
    }

    pub(super) fn check_stated_amounts(&self, pod: &NewPod, verdict: &mut Verdict) {
        let unstated = self
            .quotas()
            .find_map(|quota| Some((quota.name(), quota.unstated_in(pod)?)));
        if let Some((quota, (entry, container))) = unstated {
            let why = format!(
                "the ResourceQuota {quota} refuses its pod, as it counts {entry} and the container {container} states none"
            );
            let remedy = format!("give the namespace a LimitRange with a default for {entry}");
            self.refuse_by_size(refusal(why, remedy), verdict);
        }
    }

    /// Checks that there is room for a migration's `pods` and its other `objects`, and returns what they take.
    pub(in crate::platform::kubevirt) fn check_quotas(
        &self,
        demands: &mut Demands,
        mut pods: Vec<NewPod>,
        present: Option<&Pod>,
        mut objects: Vec<QuotaDraw>,
    ) -> Vec<QuotaDraw> {
        if self.quotas().next().is_none() {
            return Vec::new();
        }
        let earlier = present.and_then(|pod| {
            let launcher = pod.launcher.as_ref()?;
            Some(NewPod {
                containers: Vec::new(),
                priority_class: launcher.priority_class.clone(),
                looks_across_namespaces: pods[0].looks_across_namespaces,
                floors: [&pod.requests, &launcher.limits].map(|it| Resources::clone(it)),
            })
        });
        objects.extend(self.quotas().flat_map(ResourceQuota::draws_of_migration));
        let least = self.draws(&pods, None);
        // Webhooks may have added to the present pod, and would then add to the next.
        pods[0].floors = earlier
            .as_ref()
            .map(|it| it.floors.clone())
            .unwrap_or_default();
        let most = [self.draws(&pods, earlier.as_ref()), objects.clone()].concat();
        let is_busy = self
            .context
            .migrations
            .within(self.namespace)
            .next()
            .is_some();
        let verdict = &mut demands.migration_remarks;
        let certain = least.iter().chain(&objects).find(|it| it.is_too_much());
        match (
            certain.filter(|_| !is_busy),
            most.iter().find(|it| it.is_too_much()),
        ) {
            (Some(draw), _) => self.refuse_by_size(lack_of(draw, "has"), verdict),
            (None, Some(draw)) => verdict.add_unknown(lack_of(draw, "may have")),
            (None, None) => {}
        }
        if let Some(QuotaDraw { quota, entry, .. }) = most.iter().find(|it| it.left.is_none()) {
            let why = format!(
                "the ResourceQuota {quota} has no status that says how much of {entry} is left for a migration"
            );
            let remedy =
                "give the output of `kubectl get quota -A -o json`, or use --assume cluster";
            demands.unshown.push(
                Assumed::Cluster,
                Finding::new(Topic::Admission, why, remedy),
            );
        }
        most
    }

    /// What a start takes, all of which is new.
    pub(in crate::platform::kubevirt) fn start_draws(&self, pods: &[NewPod]) -> Box<[QuotaDraw]> {
        let draws = self.quotas().flat_map(|it| it.draws_of_pods(pods, None));
        draws
            .map(|it| QuotaDraw {
                growth: it.needed,
                ..it
            })
            .collect()
    }

    fn draws(&self, pods: &[NewPod], earlier: Option<&NewPod>) -> Vec<QuotaDraw> {
        let is_harvester = self.release().distribution == Distribution::Harvester;
        let draws = self.quotas().flat_map(|quota| {
            // Harvester raises these limits of a project's quota for each migration.
            let is_raised = move |it: &QuotaDraw| {
                is_harvester
                    && quota.is_of_rancher()
                    && matches!(&*it.entry, "limits.cpu" | "limits.memory")
            };
            quota
                .draws_of_pods(pods, earlier)
                .into_iter()
                .filter(move |it| !is_raised(it))
        });
        draws.collect()
    }
}

fn lack_of(QuotaDraw { quota, entry, .. }: &QuotaDraw, verb: &str) -> Finding {
    refusal(
        format!(
            "the ResourceQuota {quota} {verb} too little of {entry} left for a migration, during which the VM counts twice"
        ),
        format!("raise {entry} in that quota by what the VM takes, until it has moved"),
    )
}
