//! The node selector and the required node affinity of a launcher pod.

use super::InstanceSpec;
use super::config::Configuration;
use super::launch::Launch;
use crate::cpu::Behaviour;
use crate::k8s::node::keys::{self, Prefix};
use crate::vm::{FeaturePolicy, Imposer, NodeRule};

/// The enlightenments whose labels a pod selects under the feature gate `HypervStrictCheck`.
const CHECKED_HYPERV: [&str; 9] = [
    "vpindex",
    "runtime",
    "reset",
    "synic",
    "synictimer",
    "frequencies",
    "reenlightenment",
    "tlbflush",
    "ipi",
];

/// What a node must meet for the instance's pod. A fixed TSC frequency is not among the rules, as
/// it depends on the whole fleet.
pub(super) fn node_rules(
    spec: &InstanceSpec,
    config: &Configuration,
    machine_type: Option<&str>,
) -> Vec<NodeRule> {
    let labels = required_labels(spec, config, machine_type);
    // The VM's own value for a key wins over the cluster's, and KubeVirt's labels win over both.
    let mut selector = config.developer.node_selectors.clone();
    selector.extend(spec.node_selector.clone());
    selector.retain(|key, _| {
        labels
            .iter()
            .all(|(prefix, name)| prefix.strip(key) != Some(name))
    });
    let mut rules = vec![NodeRule::Schedulable];
    if let Some(arch) = spec.arch().filter(|_| !selector.contains_key(keys::ARCH)) {
        let label = format!("vm-arch-{}", arch.kubernetes_name());
        rules.push(match config.enables("CrossArchitectureVirtualization") {
            true => NodeRule::Label(keys::KUBEVIRT, label),
            false => NodeRule::Arch(arch),
        });
    }
    for (key, value) in selector {
        rules.push(NodeRule::Selector(key, value));
    }
    if !spec.affinity_terms().is_empty() {
        rules.push(NodeRule::Affinity(spec.affinity_terms().into()));
    }
    for (prefix, name) in labels {
        rules.push(NodeRule::Label(prefix, name.to_owned()));
    }
    for feature in spec.cpu_features() {
        if feature.policy == FeaturePolicy::Forbid {
            rules.push(NodeRule::NoLabel(keys::CPU_FEATURE, feature.name.clone()));
        }
    }
    if spec.is_host_model() {
        let label = "obsolete-host-model".to_owned();
        rules.push(NodeRule::NoLabel(keys::LABELLER, label));
    }
    rules
}

impl Launch<'_> {
    /// Releases before 1.8 select `cpumanager` without a prefix. Where the release is not known, a
    /// node with that label alone may or may not do.
    pub(super) fn choose_cpu_manager_label(&self, rules: &mut Vec<NodeRule>) {
        let prefixed = NodeRule::Label(keys::KUBEVIRT, keys::CPU_MANAGER.to_owned());
        let Some(rule) = rules.iter_mut().find(|it| **it == prefixed) else {
            return;
        };
        if !self.release().is_known() {
            *rule = NodeRule::CpuManager;
            let (key, value) = (keys::KUBEVIRT.key(keys::CPU_MANAGER), "true".to_owned());
            rules.push(NodeRule::Imposed {
                key,
                value,
                by: Imposer::NewerRelease,
            });
        } else if !self.has_label_of(Behaviour::PrefixesCpuManager) {
            *rule = NodeRule::CpuManager;
        }
    }
}

/// KubeVirt's own labels that must be `true`.
fn required_labels<'s>(
    spec: &'s InstanceSpec,
    config: &Configuration,
    machine_type: Option<&'s str>,
) -> Vec<(Prefix, &'s str)> {
    let mut labels = Vec::from_iter(spec.named_model().map(|model| (keys::CPU_MODEL, model)));
    let required = spec.cpu_features().iter().filter(|it| it.policy.requires());
    labels.extend(required.map(|feature| (keys::CPU_FEATURE, feature.name.as_str())));
    labels.extend(machine_type.map(|name| (keys::MACHINE_TYPE, name)));
    let dedicated = (spec.dedicated_cores() == Some(true)).then_some(keys::CPU_MANAGER);
    let realtime = spec.domain.cpu.realtime.map(|_| "realtime");
    let confidential = spec.confidential().map(|(_, label)| label);
    let others = itertools::chain!(dedicated, realtime, confidential);
    labels.extend(others.map(|name| (keys::KUBEVIRT, name)));
    if config.enables("HypervStrictCheck") {
        let enlightenments = CHECKED_HYPERV
            .into_iter()
            .filter(|name| spec.has_hyperv(name));
        labels.extend(enlightenments.map(|name| (keys::HYPERV, name)));
        labels.extend(
            spec.has_hyperv("evmcs")
                .then_some((keys::CPU_VENDOR, "Intel")),
        );
    }
    labels
}

/// The label families that KubeVirt copies from the node that a VM migrates from, each with the
/// family that the target pod selects them in.
pub(super) fn copied_from_source(rules: &[NodeRule], launch: &Launch) -> Vec<(Prefix, Prefix)> {
    let selects = |family: Prefix| {
        rules.iter().any(|rule| match rule {
            NodeRule::Label(prefix, _) => *prefix == family,
            NodeRule::Selector(key, _) => family.strip(key).is_some(),
            _ => false,
        })
    };
    let mut copied = Vec::new();
    // KubeVirt takes any such selector as a sign that an earlier migration has copied them all.
    if launch.spec.is_host_model()
        && !selects(keys::CPU_FEATURE)
        && !selects(keys::CPU_MODEL_MIGRATION)
    {
        copied.push((keys::HOST_MODEL, keys::CPU_MODEL_MIGRATION));
        copied.push((keys::HOST_MODEL_FEATURE, keys::CPU_FEATURE));
    }
    if !selects(keys::CPU_VENDOR) && launch.release().has(Behaviour::SelectsVendor) {
        copied.push((keys::CPU_VENDOR, keys::CPU_VENDOR));
    }
    copied
}
