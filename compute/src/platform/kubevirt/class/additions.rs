//! What a class has to add to a VM's own settings, and where the two conflict.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::FRACTION_ANNOTATION;
use super::applied::Applied;
use super::fields::plain;
use super::terms::{AddedExpression, term_keys};
use crate::baseline::{Options, Profile, Selection};
use crate::class::sizing::{Size, allow_any_size, nearest, policy_for, state_no_fraction};
use crate::class::{
    ClassSpec, ConditionStatus, ConditionType, CoreFraction, CpuType, Percent, SizingPolicy,
    VirtualMachineClass,
};
use crate::cpu::catalog::Catalog;
use crate::cpu::{Arch, Evidence, FeatureSet, INVTSC};
use crate::k8s::Quantity;
use crate::platform::kubevirt::spec::{HOST_MODEL, HOST_PASSTHROUGH};
use crate::platform::kubevirt::{ClusterContext, ExpandError, InstanceSpec, VirtualMachine};
use crate::vm::{FeaturePolicy, Finding, Remedy, Topic, Vm};

/// A class's CPU as KubeVirt takes it.
pub(crate) struct ClassCpu<'a> {
    model: &'a str,
    features: BTreeMap<FeaturePolicy, FeatureSet>,
}

/// The additions of one class to one VM, while they are worked out.
pub(crate) struct Additions<'a> {
    /// The VM without any class.
    own: &'a VirtualMachine,
    context: &'a ClusterContext,
    /// What the template and the instancetype give together.
    expanded: Result<InstanceSpec, ExpandError>,
    pub(crate) applied: Applied,
    /// Each of these refuses the VM.
    pub(crate) conflicts: Vec<Finding>,
    /// What the class has against the VM's size.
    pub(super) size_problems: Vec<Finding>,
    /// The size is one that the class limits, and the instancetype that gives it is missing.
    pub(super) is_size_unknown: bool,
    pub(super) warnings: Vec<Finding>,
}

impl<'a> ClassCpu<'a> {
    pub(crate) fn of(
        class: &'a VirtualMachineClass,
        spec: &'a ClassSpec,
        catalog: &Catalog,
    ) -> Result<Self, Finding> {
        let bare = |model| {
            let features = BTreeMap::new();
            Ok(Self { model, features })
        };
        let status = match spec.cpu.r#type {
            CpuType::Host => return bare(HOST_MODEL),
            CpuType::HostPassthrough => return bare(HOST_PASSTHROUGH),
            CpuType::Model => return bare(spec.cpu.model.as_deref().unwrap_or_default()),
            CpuType::Discovery | CpuType::Features => class.status.as_ref(),
        };
        let Some((status, model)) = status.and_then(|s| Some((s, s.cpu_model.as_ref()?))) else {
            let condition = |r#type| status.and_then(|status| status.condition(&r#type));
            let undiscovered = condition(ConditionType::Discovered).filter(|discovered| {
                spec.cpu.r#type == CpuType::Discovery && discovered.status == ConditionStatus::False
            });
            let why = match undiscovered.or(condition(ConditionType::Ready)) {
                None => "its status is not written yet",
                Some(ready) if ready.status == ConditionStatus::False => &ready.message,
                Some(_) => "its nodes share no cpu-model label",
            };
            return Err(Finding::new(
                Topic::Model,
                format!("the class has no CPU model: {why}"),
                "see its conditions with `hostcap class`",
            ));
        };
        // Features that the model implies are required too, for their labels: a node can lose one
        // and keep the model's label, and it is then no longer a node of the class.
        let exact = Options {
            profile: Profile::Exact,
            ..Options::default()
        };
        let enabled = &status.cpu_features.enabled;
        let mut given =
            Selection::of(catalog, enabled, None, Evidence::Hypervisor, &exact).features;
        if let Some(base) = catalog.model(&model.name) {
            given = Selection::within_reach(catalog, base, &given);
        }
        let require = (given | &model.require) - &model.disable;
        // To require invtsc would tie the VM to one TSC frequency.
        let optional = &require & &FeatureSet::from_iter([INVTSC]);
        let features = BTreeMap::from([
            (FeaturePolicy::Require, require - &optional),
            (FeaturePolicy::Optional, optional | &model.optional),
            (FeaturePolicy::Disable, model.disable.clone()),
        ]);
        let model = &model.name;
        Ok(Self { model, features })
    }
}

impl VirtualMachineClass {
    /// A test of whether a KubeVirt VM is defined with the CPU that the class gives now; `None` if
    /// the class gives none.
    pub fn cpu_test(&self, catalog: &Catalog) -> Option<impl Fn(&Vm) -> bool + use<'_>> {
        let ClassCpu { model, features } = ClassCpu::of(self, self.spec().ok()?, catalog).ok()?;
        Some(move |vm: &Vm| {
            let cpu = &vm.demands.guest.cpu;
            let of_host = if cpu.passthrough {
                HOST_PASSTHROUGH
            } else {
                HOST_MODEL
            };
            let has = |policy, own| features.get(&policy).is_none_or(|it| it.is_subset(own));
            cpu.model.as_deref().unwrap_or(of_host) == model
                && has(FeaturePolicy::Require, &cpu.require)
                && has(FeaturePolicy::Disable, &cpu.disable)
        })
    }
}

impl<'a> Additions<'a> {
    pub(crate) fn new(own: &'a VirtualMachine, class: &str, context: &'a ClusterContext) -> Self {
        Self {
            own,
            context,
            // A preference gives neither a size nor a model, so it may be missing.
            expanded: context
                .expand(own)
                .or_else(|_| context.expand(&own.without_preference())),
            applied: Applied {
                class: class.to_owned(),
                ..Applied::default()
            },
            conflicts: Vec::new(),
            size_problems: Vec::new(),
            is_size_unknown: false,
            warnings: Vec::new(),
        }
    }

    pub(crate) fn add_cpu(&mut self, cpu: ClassCpu) {
        self.add_model(cpu.model);
        let own = self.own.template().cpu_features();
        for (policy, given) in cpu.features {
            let mut names = given.clone();
            for feature in own.iter().filter(|feature| given.contains(&feature.name)) {
                names.remove(&feature.name);
                let agrees = match policy {
                    FeaturePolicy::Require => feature.policy.requires(),
                    FeaturePolicy::Disable => feature.policy.gives() == Some(false),
                    _ => true,
                };
                if !agrees {
                    let message = format!(
                        "domain.cpu.features has {:?} as {}, but the class has it as {policy}",
                        feature.name, feature.policy
                    );
                    self.conflict(Topic::Features, message, "remove the feature from the VM");
                }
            }
            if !names.is_empty() {
                self.applied.features.insert(policy, names);
            }
        }
    }

    fn add_model(&mut self, wanted: &str) {
        let spec = self.expanded.as_ref().unwrap_or(self.own.template());
        if spec.arch() == Some(Arch::Aarch64) && wanted != HOST_PASSTHROUGH {
            let message = format!(
                "the VM is arm64, where KubeVirt refuses to start {wanted:?} and any other model but {HOST_PASSTHROUGH}"
            );
            self.conflict(Topic::Model, message, "use a class of type HostPassthrough");
        }
        let instancetype = self.context.instancetype_of(self.own).ok().flatten();
        let (place, model, remedy) = match instancetype.and_then(|found| found.model()) {
            Some(model) => (
                "the instancetype's cpu.model",
                Some(model),
                "use an instancetype that names no model",
            ),
            None => (
                "domain.cpu.model",
                self.own.template().cpu_model(),
                "remove the model from the VM",
            ),
        };
        match model {
            None => self.applied.model = Some(wanted.to_owned()),
            Some(model) if model == wanted => {}
            Some(model) => {
                let message = format!("{place} is {model:?}, but the class gives {wanted:?}");
                self.conflict(Topic::Model, message, remedy);
            }
        }
    }

    pub(crate) fn add_placement(&mut self, class: &ClassSpec) {
        let own = self.own.template();
        // KubeVirt refuses a nodeSelector on a VM whose instancetype has one, whatever its keys.
        let takes_selector = match self.context.instancetype_of(self.own) {
            Ok(instancetype) => instancetype.is_none_or(|found| !found.has_node_selector()),
            Err(_) => false,
        };
        let mut selector = class.node_selector.clone();
        let of_instancetype = self.expanded.as_ref().ok().filter(|_| !takes_selector);
        let stated = of_instancetype.unwrap_or(own).node_selector.clone();
        for (key, wanted) in std::mem::take(&mut selector.match_labels) {
            match stated.get(&key) {
                None if takes_selector => drop(self.applied.node_selector.insert(key, wanted)),
                None => drop(selector.match_labels.insert(key, wanted)),
                Some(value) if *value == wanted => {}
                Some(value) => self.conflict(
                    Topic::Placement,
                    format!("nodeSelector has {key}={value}, but the class selects {key}={wanted}"),
                    "remove that key, or use another class",
                ),
            }
        }
        let (terms, applied) = (own.affinity_terms(), &mut self.applied);
        let expressions = selector.requirements();
        applied.expressions = expressions
            .filter_map(|expression| AddedExpression::to(terms, expression))
            .collect();
        applied.terms = term_keys(&applied.expressions, terms);
        let had: Vec<_> = own.tolerations.iter().map(plain).collect();
        let tolerations = class.tolerations.iter().map(plain);
        applied.tolerations = tolerations.filter(|t| !had.contains(t)).collect();
    }

    /// Checks the VM's size, and sets its CPU request unless that is to stay as it is.
    ///
    /// `carried` is the fraction of a request that this class gave the VM earlier. It holds where
    /// neither the VM nor the class states one.
    pub(super) fn add_size(
        &mut self,
        policies: &[SizingPolicy],
        keeps_request: bool,
        carried: Option<CoreFraction>,
    ) {
        let stated = self.own.metadata.annotation(FRACTION_ANNOTATION);
        let fraction = match stated.map(str::parse).transpose() {
            Ok(fraction) => fraction,
            Err(cause) => {
                let message = format!("{FRACTION_ANNOTATION}: {cause}");
                return self.size_problem(message, "correct the annotation");
            }
        };
        if self.own.has_instancetype() {
            return self.check_instancetype(policies, fraction);
        }
        let own = self.own.template();
        let carried = carried.filter(|_| {
            state_no_fraction(policies, own.cores()) && own.dedicated_cores() != Some(true)
        });
        let size = match fraction {
            None if keeps_request => size_of(own, Some(CoreFraction::Auto)),
            None => size_of(own, fraction_of_request(own, policies).or(carried)),
            stated => size_of(own, stated),
        };
        let size = size.defaulted(policies);
        if self.allows(size, policies) && !keeps_request {
            self.applied.core_fraction = size.core_fraction;
            // KubeVirt itself requests whole CPUs for dedicated cores.
            if size.dedicated_cores != Some(true)
                && let Some(request) = size.cpu_request()
            {
                self.add_request(request, size);
            }
        }
    }

    /// KubeVirt refuses any CPU request beside an instancetype, so the class sets none.
    fn check_instancetype(&mut self, policies: &[SizingPolicy], fraction: Option<CoreFraction>) {
        if matches!(fraction, Some(CoreFraction::Fixed(_))) {
            self.warnings.push(Finding::new(
                Topic::Capacity,
                format!("{FRACTION_ANNOTATION} has no effect on a VM with an instancetype"),
                "remove the annotation",
            ));
        }
        match &self.expanded {
            Ok(spec) => drop(self.allows(size_of(spec, Some(CoreFraction::Auto)), policies)),
            Err(ExpandError::Refused(finding)) => {
                let why = finding.message.clone();
                self.conflict(
                    Topic::Definition,
                    why,
                    "correct the VM, or its instancetype",
                );
            }
            // KubeVirt's own webhook fills in an inferred name, and the API server then asks again.
            Err(missing) if allow_any_size(policies) || self.own.instancetype_name().is_none() => {
                self.warnings.push(Finding::new(
                    Topic::Definition,
                    format!("the instancetype was not checked against the class: {missing}"),
                    GIVE_INSTANCETYPE,
                ));
            }
            Err(missing) => {
                let message = format!("the class limits sizes, and the VM's is unknown: {missing}");
                self.is_size_unknown = true;
                self.size_problem(message, GIVE_INSTANCETYPE);
            }
        }
    }

    fn allows(&mut self, size: Size, policies: &[SizingPolicy]) -> bool {
        let violations = size.violations(policies);
        if violations.is_empty() {
            return true;
        }
        let near = nearest(policies, size);
        let remedy = if near.is_empty() {
            "change the class's sizingPolicies".to_owned()
        } else {
            format!("try {}", near.iter().join(" or "))
        };
        self.size_problem(violations.iter().map(|v| &v.message).join("; "), remedy);
        false
    }

    fn add_request(&mut self, request: Quantity, size: Size) {
        let own = self.own.template();
        match (own.cpu_request(), own.cpu_limit()) {
            (Some(stated), _) if stated != request => self.size_problem(
                format!("domain.resources.requests.cpu is {stated}, but {size} needs {request}"),
                format!("remove it, or set {FRACTION_ANNOTATION} to Auto"),
            ),
            (None, Some(limit)) if limit < request => self.size_problem(
                format!(
                    "domain.resources.limits.cpu is {limit}, but {size} needs a request of {request}"
                ),
                format!("raise it, or set {FRACTION_ANNOTATION} to Auto"),
            ),
            (None, _) => self.applied.cpu_request = Some(request),
            _ => {}
        }
    }

    fn conflict(&mut self, topic: Topic, message: String, remedy: &'static str) {
        self.conflicts.push(Finding::new(topic, message, remedy));
    }

    fn size_problem(&mut self, message: String, remedy: impl Into<Remedy>) {
        let problem = Finding::new(Topic::Capacity, message, remedy);
        self.size_problems.push(problem);
    }
}

const GIVE_INSTANCETYPE: &str = "create the instancetype first, or give it with the VM's files";

fn size_of(spec: &InstanceSpec, core_fraction: Option<CoreFraction>) -> Size {
    Size {
        cores: spec.cores(),
        memory: spec.memory(),
        core_fraction,
        dedicated_cores: spec.dedicated_cores(),
    }
}

/// A VM with no fraction but a request of its own keeps that, as far as the policy allows.
fn fraction_of_request(own: &InstanceSpec, policies: &[SizingPolicy]) -> Option<CoreFraction> {
    let request = own.cpu_request()?;
    let restricts = policy_for(policies, own.cores()).is_some_and(|policy| {
        !policy.core_fractions.is_empty()
            && policy.default_core_fraction != Some(CoreFraction::Auto)
    });
    if !restricts {
        return Some(CoreFraction::Auto);
    }
    let mut fractions = (1..=100).filter_map(Percent::new).map(CoreFraction::Fixed);
    fractions.find(|fraction| size_of(own, Some(*fraction)).cpu_request() == Some(request))
}
