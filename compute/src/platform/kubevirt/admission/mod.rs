//! A VM's pods as Kubernetes' admission makes them, and why it refuses them.
//!
//! A migration's pod is admitted anew, so a rule that came after the VM's start stops its moves.

mod placement;
mod pod_security;
mod quotas;

use super::fields::stated;
use super::launch::Launch;
use super::wire::Dialect;
use crate::k8s::{Bound, LimitRange, Namespace, NewPod, Pod, Priority, Resources};
use crate::platform::ObjectKind;
use crate::vm::{Demands, Finding, Topic, Verdict};

impl<'c> Launch<'c> {
    /// Gives the VM what its pods ask of a node, and returns them with the launcher first. The
    /// `present` pod shows what admission adds, and with `shows_networks` what its networks need.
    pub(super) fn add_pods(
        &self,
        demands: &mut Demands,
        present: Option<&Pod>,
        shows_networks: bool,
    ) -> Vec<NewPod> {
        let mut launcher = self.launcher_pod();
        let shown = present.filter(|_| shows_networks);
        self.add_network_devices(&mut launcher.containers[0].requests, demands, shown);
        launcher.priority_class = self.priority_class(present).map(str::to_owned);
        launcher.looks_across_namespaces = (self.spec.pod_terms())
            .any(|(_, term)| !term.namespaces.is_empty() || term.namespace_selector.is_some());
        let default_class = self
            .context
            .policies
            .priorities
            .default_class()
            .map(str::to_owned);
        let attachment = self.attachment_pod().map(|pod| NewPod {
            priority_class: default_class,
            ..pod
        });
        let mut pods = Vec::from_iter([launcher].into_iter().chain(attachment));
        for pod in &mut pods {
            self.apply_limit_ranges(pod, &mut demands.remarks);
            self.check_stated_amounts(pod, &mut demands.remarks);
            demands.requests.add_all(&pod.total(Bound::Request));
        }
        let launcher = present.and_then(|pod| pod.launcher.as_deref());
        self.add_imposed_selectors(demands, launcher);
        self.add_imposed_tolerations(demands, launcher);
        self.check_pod_security(launcher, &mut demands.remarks);
        self.check_priority_class(&mut demands.remarks);
        if let Some(present) = present.filter(|_| demands.remarks.is_yes()) {
            self.check_present_size(&pods[0], present, &mut demands.remarks);
        }
        if self.namespace_object().is_some_and(|it| it.is_terminating) {
            let why = "its Namespace is being deleted, and admits no new pod".to_owned();
            let remedy = "wait until the Namespace has gone, with the VM".to_owned();
            demands.remarks.block(refusal(why, remedy));
        }
        pods
    }

    /// Webhooks may have added containers to the present pod, and would then add them to the next.
    fn check_present_size(&self, next: &NewPod, present: &Pod, verdict: &mut Verdict) {
        let ranges = self.context.policies.limit_ranges.within(self.namespace);
        let is_resized = self
            .running
            .is_some_and(|it| it.memory() != self.spec.memory());
        let (Some(launcher), Some(_), false) =
            (&present.launcher, ranges.clone().next(), is_resized)
        else {
            return;
        };
        let mut pod = next.clone();
        pod.floors = [&present.requests, &launcher.limits].map(|it| Resources::clone(it));
        if let Some(mut finding) = limit_range_refusal(&mut pod, ranges) {
            finding.message += ", if that gets all that its present pod has";
            verdict.add_unknown(finding);
        }
    }

    pub(super) fn namespace_object(&self) -> Option<&'c Namespace> {
        self.context
            .policies
            .namespaces
            .get(self.namespace.unwrap_or("default"))
    }

    /// The priority of the VM's next pod.
    pub(super) fn priority(&self, present: Option<&Pod>) -> Priority {
        let Some(class) = self.priority_class(present) else {
            let is_shown = !self.context.has_all(ObjectKind::PriorityClass);
            return present
                .filter(|_| is_shown)
                .map(|pod| pod.priority)
                .unwrap_or_default();
        };
        let known = self.context.policies.priorities.of_class(class);
        known
            .or(present.map(|pod| pod.priority))
            .unwrap_or_default()
    }

    fn priority_class<'p>(&'p self, present: Option<&'p Pod>) -> Option<&'p str> {
        let of_pod = present.and_then(|pod| pod.launcher.as_ref()?.priority_class.as_deref());
        stated(&self.spec.priority_class_name)
            .or(self.context.policies.priorities.default_class())
            .or(of_pod.filter(|_| !self.knows_priority_classes()))
    }

    fn knows_priority_classes(&self) -> bool {
        self.context.has_all(ObjectKind::PriorityClass)
            || self.context.policies.priorities.are_whole()
    }

    fn check_priority_class(&self, verdict: &mut Verdict) {
        let is_unseen = |name: &&str| self.context.policies.priorities.of_class(name).is_none();
        let Some(name) = stated(&self.spec.priority_class_name).filter(is_unseen) else {
            return;
        };
        if self.knows_priority_classes() {
            let why = format!("its pod is refused, as its PriorityClass {name} does not exist");
            verdict.block(refusal(why, format!("create the PriorityClass {name}")));
        } else {
            let remedy = "also give the output of `kubectl get priorityclasses -o yaml`";
            let gap = Finding::new(Topic::Admission, "whether its PriorityClass exists", remedy);
            self.context
                .add_gap(ObjectKind::PriorityClass, gap.about(name), verdict);
        }
    }

    /// Of two defaults for one resource, the API server takes whichever it comes to first.
    fn apply_limit_ranges(&self, pod: &mut NewPod, verdict: &mut Verdict) {
        let ranges = self.context.policies.limit_ranges.within(self.namespace);
        if ranges.clone().next().is_none() {
            return;
        }
        let backwards = limit_range_refusal(&mut pod.clone(), ranges.clone().rev());
        match (limit_range_refusal(pod, ranges), backwards) {
            (Some(finding), Some(_)) => self.refuse_by_size(finding, verdict),
            (Some(finding), None) | (None, Some(finding)) => verdict.add_unknown(finding),
            (None, None) => {}
        }
    }

    /// Deckhouse's fork sizes its pods by rules of its own, so a refusal is not certain there.
    fn refuse_by_size(&self, finding: Finding, verdict: &mut Verdict) {
        match self.dialect {
            Dialect::KubeVirt => verdict.block(finding),
            Dialect::Deckhouse => verdict.add_unknown(finding),
        }
    }
}

fn refusal(why: String, remedy: String) -> Finding {
    Finding::new(Topic::Admission, why, remedy).binding()
}

/// Gives a pod its defaults, and says why it is refused then.
fn limit_range_refusal<'r>(
    pod: &mut NewPod,
    ranges: impl Iterator<Item = &'r LimitRange> + Clone,
) -> Option<Finding> {
    let refused = |range: &LimitRange, why: String, remedy: &str| {
        let name = &range.metadata;
        refusal(
            format!("the LimitRange {name} refuses its pod, as {why}"),
            format!("{remedy} in the LimitRange {name}"),
        )
    };
    for range in ranges.clone() {
        range.give_defaults(pod);
        for container in &pod.containers {
            let mut limits = container.limits.iter();
            if limits.any(|(resource, limit)| container.requests.get(resource) > limit) {
                let why = format!(
                    "its default limit is below what the container {} requests",
                    container.name
                );
                return Some(refused(range, why, "raise or remove the default limits"));
            }
        }
    }
    ranges
        .into_iter()
        .find_map(|range| Some(refused(range, range.objection(pod)?, "relax that bound")))
}
