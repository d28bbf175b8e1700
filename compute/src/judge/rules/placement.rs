//! Whether a scheduler would put a VM on a host. A capture is judged as the Node that it would be.

use crate::cpu::catalog::is_obsolete;
use crate::host::Host;
use crate::judge::{HostId, HostIndex};
use crate::k8s::Toleration;
use crate::k8s::node::Obstacle;
use crate::k8s::node::keys::{self, Prefix};
use crate::text::some_of;
use crate::vm::{
    Answer, Change, Clock, Finding, GuestDemands, Imposer, NodeRule, Remedy, Topic, Verdict,
};

const PIN_CPUS: &str =
    "set the kubelet's cpuManagerPolicy to static, or remove dedicatedCpuPlacement";
const DESCRIBE_NODE: &str = "see `kubectl describe node` for the cause";

/// Whether a rule gets a finding of its own. The checks of the CPU and of the node's state word the
/// others better.
pub(in crate::judge) fn is_worded_as_label(rule: &NodeRule) -> bool {
    !rule.follows_cpu() && !matches!(rule, NodeRule::Arch(_) | NodeRule::Schedulable)
}

/// Says that the labels of a host do not meet a rule.
pub(in crate::judge) fn word_unmet(
    demands: &GuestDemands,
    rule: &NodeRule,
    host: &Host,
    verdict: &mut Verdict,
) {
    if is_decided(rule, host) {
        let is_doubtful = matches!(rule, NodeRule::PodsAffinity(_))
            || matches!(rule, NodeRule::Imposed { by, .. } if *by != Imposer::Namespace);
        let message = format!("the node does not match {rule}");
        let finding = Finding::new(Topic::Placement, message, remedy_for(demands, rule));
        verdict.merge(&Verdict::of(
            if is_doubtful {
                Answer::Unknown
            } else {
                Answer::No
            },
            finding,
        ));
    } else {
        verdict.add_unknown(Finding::new(
            Topic::Placement,
            format!("a capture cannot show whether the node matches {rule}"),
            "give the Nodes, from `kubectl get nodes -o json` or with --cluster",
        ));
    }
}

/// Checks the labels that follow from the CPU, after the CPU itself is in `verdict`. A host may run
/// a guest and lack a label that its pod selects; it may also have them all and not run the guest.
/// Returns whether the labels let the scheduler choose the host.
pub(in crate::judge) fn check_cpu_labels<'r>(
    demands: &GuestDemands,
    rules: impl Iterator<Item = &'r NodeRule>,
    hosts: &HostIndex,
    id: HostId,
    verdict: &mut Verdict,
) -> bool {
    let host = hosts.host(id);
    // A capture's labels follow the built-in list of obsolete models, which the cluster may replace.
    let has_other_list = host.node.is_none() && !demands.labels.obsolete_models.is_empty();
    let rules = rules
        .filter(|rule| !(has_other_list && matches!(rule, NodeRule::Label(keys::CPU_MODEL, _))));
    let unmet: Vec<_> = rules.filter(|rule| !rule.admits(hosts.node(id))).collect();
    let certain = unmet
        .iter()
        .filter(|rule| verdict.answer != Answer::No && is_decided(rule, host));
    let names = some_of(certain.map(ToString::to_string), 8);
    if !names.is_empty() {
        let remedy = demands.common_model_remedy();
        verdict.block(Finding::new(
            Topic::Placement,
            format!("the node does not match {names}"),
            remedy,
        ));
    }
    unmet.is_empty()
}

/// What a migration adds to the rules of a guest that started on the node `first`.
pub(in crate::judge) fn rules_from_source(
    demands: &GuestDemands,
    hosts: &HostIndex,
    first: HostId,
) -> Vec<NodeRule> {
    let copied = demands.labels.copied_from_source.iter();
    let rules = copied.flat_map(|&(had, wanted)| {
        had.names(&hosts.node(first).labels)
            .map(move |name| NodeRule::Label(wanted, name.to_owned()))
    });
    rules.collect()
}

/// Why a guest cannot leave its node, where a migration has to copy a host model and there is none.
pub(in crate::judge) fn lack_of_host_model(
    demands: &GuestDemands,
    first: &Host,
) -> Option<Finding> {
    let mut copied = demands.labels.copied_from_source.iter();
    let lacks_model = first.node.is_some()
        && first
            .guest
            .as_ref()
            .is_some_and(|guest| guest.host_model.is_none());
    (lacks_model && copied.any(|(had, _)| *had == keys::HOST_MODEL)).then(|| {
        Finding::new(
            Topic::Model,
            "CPUModeLiveMigratable: it is host-model, and its node names no host model",
            demands.common_model_remedy(),
        )
        .binding()
    })
}

/// The selectors that a pod kept from the guest's first node, and that the node which it runs on
/// now no longer meets.
pub(in crate::judge) fn stale_rules(
    demands: &GuestDemands,
    rules: &[NodeRule],
    host: &Host,
) -> Vec<NodeRule> {
    let (Some(_), Some(node)) = (&demands.first_cpu, &host.node) else {
        return Vec::new();
    };
    let is_stale = |rule: &&NodeRule| matches!(rule, NodeRule::Label(..)) && !rule.admits(node);
    rules.iter().filter(is_stale).cloned().collect()
}

/// Names the stale selectors that keep a guest off a target.
pub(in crate::judge) fn check_stale_rules(
    demands: &GuestDemands,
    stale: &[NodeRule],
    target: &Host,
    verdict: &mut Verdict,
) {
    let unmet = stale
        .iter()
        .filter(|rule| target.node.as_ref().is_some_and(|node| !rule.admits(node)));
    let names = some_of(unmet.map(ToString::to_string), 8);
    if !names.is_empty() {
        let platform = demands.platform;
        let message = format!(
            "its Pod has a stale selector, which its own node does not match either: {names}"
        );
        let remedy = demands.common_model_remedy().and(platform.cold_start);
        verdict.block(Finding::new(Topic::Placement, message, remedy));
    }
}

/// Checks the labels that a cluster's own settings decide on: that of a fixed TSC frequency on a
/// Node, and those of obsolete models on a capture, which cannot show them.
pub(in crate::judge) fn check_cluster_labels(
    demands: &GuestDemands,
    host: &Host,
    verdict: &mut Verdict,
) {
    if let Some(node) = &host.node {
        let selects_frequency =
            demands.runs_in_pod() && matches!(demands.cpu.clock, Clock::FixedHz(_));
        if selects_frequency && node.has_virt_handler() && host.tsc.is_none() {
            verdict.block(Finding::new(
                Topic::Tsc,
                "the node has no TSC frequency label, so it never gets the one that the VM's pod selects",
                "run `hostcap probe` on the node to see why its TSC frequency is not known",
            ));
        }
        return;
    }
    let follows_host = demands.host_cpu.is_some() && !demands.cpu.passthrough;
    let host_model = host
        .guest
        .as_ref()
        .and_then(|guest| guest.host_model.as_ref());
    let model = demands
        .cpu
        .model
        .as_ref()
        .or(host_model.map(|model| &model.name).filter(|_| follows_host));
    if let Some(model) = model.filter(|model| demands.labels.obsolete_models.contains(model)) {
        verdict.block(Finding::new(
            Topic::Placement,
            format!("the cluster counts the model {model} as obsolete"),
            demands.common_model_remedy(),
        ));
    }
}

/// What keeps a guest from leaving a node whose kubelet or virt-handler does not answer.
/// `restarts_on` lists the other hosts on which it could start.
pub(in crate::judge) fn check_source(
    demands: &GuestDemands,
    source: &Host,
    restarts_on: impl FnOnce() -> String,
) -> Verdict {
    let mut verdict = Verdict::default();
    match source.node.as_ref().filter(|_| demands.runs_in_pod()) {
        Some(node) if !node.ready => {
            let restart = match restarts_on() {
                hosts if hosts.is_empty() => "no other node is known to start the VM".to_owned(),
                hosts => format!("a VirtualMachine can then start again on {hosts}"),
            };
            let remedy =
                format!("bring the node back, or power it off and delete its Node; {restart}");
            let message = "its node is not ready, and a live migration needs its source";
            verdict.block(Finding::new(Topic::NodeState, message, remedy).binding());
        }
        Some(node) if node.is_marked_unschedulable() => verdict.add_unknown(Finding::new(
            Topic::NodeState,
            "the virt-handler of its node, which a live migration needs, may be down",
            "see the log of virt-handler's pod on that node",
        )),
        _ => {}
    }
    for (rule, warning) in &demands.labels.source_warnings {
        if source
            .node
            .as_ref()
            .is_some_and(|node| rule.is_met_by(node))
        {
            verdict.warn(warning.clone());
        }
    }
    verdict
}

/// Checks what keeps new pods off a node: its readiness, a cordon, taints and virt-handler.
pub(in crate::judge) fn check_node_state(
    demands: &GuestDemands,
    tolerations: &[Toleration],
    host: &Host,
    verdict: &mut Verdict,
) {
    let Some(node) = &host.node else {
        return;
    };
    let mut refuse =
        |why: &str, remedy: Remedy| verdict.block(Finding::new(Topic::NodeState, why, remedy));
    for obstacle in node.obstacles(tolerations) {
        match obstacle {
            Obstacle::NotReady => refuse("the node is not ready", DESCRIBE_NODE.into()),
            Obstacle::Cordoned => refuse(
                "the node is cordoned",
                "run `kubectl uncordon` on it, once its maintenance is over".into(),
            ),
            Obstacle::Tainted => {
                for taint in node.repelling_taints(tolerations) {
                    let key = &taint.key;
                    // Kubernetes and KubeVirt set their own taints on a node that is unfit or drained.
                    let remedy = if is_reserved(key) {
                        DESCRIBE_NODE.into()
                    } else {
                        demands.remedy(Change::Tolerate(key.clone()))
                    };
                    refuse(&format!("the VM does not tolerate the taint {key}"), remedy);
                }
            }
            Obstacle::VirtHandler => refuse(
                "virt-handler says that the node is not schedulable",
                "see the log of virt-handler's pod on the node".into(),
            ),
        }
    }
}

/// Whether a taint's key is in a domain of Kubernetes or KubeVirt.
fn is_reserved(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    ["kubernetes.io", "k8s.io", "kubevirt.io"]
        .iter()
        .any(|own| domain.ends_with(own))
}

/// No remedy labels a node: a label states a fact, on which other workloads rely as well.
fn remedy_for(demands: &GuestDemands, rule: &NodeRule) -> Remedy {
    match rule {
        NodeRule::Selector(key, _) => demands.remedy(Change::RemoveSelector(key.clone())),
        NodeRule::Affinity(_) => demands.remedy(Change::WidenAffinity),
        NodeRule::VolumeAffinity(_) => "move the disk to storage that the node reaches".into(),
        NodeRule::PodsAffinity(_) => {
            "see whether a webhook adds that affinity; if none does any more, migrate the VM once with `virtctl migrate`".into()
        }
        NodeRule::Name(setting, _) => format!("change {setting}").into(),
        NodeRule::Imposed { key, by: Imposer::Unknown, .. } => {
            format!("give the VM's Namespace and the KubeVirt object, which may add {key}; if nothing does any more, migrate the VM once with `virtctl migrate`").into()
        }
        NodeRule::Imposed { by: Imposer::NewerRelease, .. } => {
            "give the KubeVirt object with its status, or name the release with --stack".into()
        }
        NodeRule::Imposed { key, .. } => format!("take {key} out of the node selector in the annotations of the Namespace").into(),
        NodeRule::HostnameIsName => "make the VM's volumes not hotpluggable".into(),
        NodeRule::CpuManager => PIN_CPUS.into(),
        NodeRule::Label(_, name) if name == keys::CPU_MANAGER => PIN_CPUS.into(),
        NodeRule::NoLabel(keys::LABELLER, _) => demands.common_model_remedy(),
        _ => "use a node that KubeVirt labels so, or remove the setting that asks for it".into(),
    }
}

/// Whether the evidence settles a rule that the host's labels do not meet. A capture shows the
/// labels that follow from the host itself, but not those that a cluster's admin sets.
fn is_decided(rule: &NodeRule, host: &Host) -> bool {
    let guest = host.guest.as_ref();
    let shows = |family: Prefix| match family {
        keys::CPU_FEATURE => {
            guest.is_some_and(|guest| !guest.features.is_empty() && guest.unknown.is_empty())
        }
        keys::CPU_MODEL => guest.is_some_and(|guest| guest.lists_models()),
        // Every model that libvirt knows has this label, and only libvirt lists them all.
        keys::CPU_MODEL_MIGRATION => guest.is_some_and(|guest| !guest.unusable_models.is_empty()),
        keys::CPU_VENDOR => guest.is_some_and(|guest| guest.vendor.is_some()),
        keys::MACHINE_TYPE => host.machine_types.is_some(),
        keys::HYPERV => guest.is_some_and(|guest| guest.hyperv.is_some()),
        _ => false,
    };
    let shows_key = |key: &str| {
        [keys::HOSTNAME, keys::ARCH, "metadata.name"].contains(&key)
            || NodeRule::CPU_FAMILIES
                .into_iter()
                .any(|family| family.strip(key).is_some() && shows(family))
    };
    match rule {
        _ if host.node.is_some() => true,
        NodeRule::Name(..) | NodeRule::NoLabel(..) => true,
        NodeRule::Selector(key, _) | NodeRule::Imposed { key, .. } => shows_key(key),
        NodeRule::CpuManager => host.cpu_manager.known() == Some(false),
        NodeRule::Affinity(terms)
        | NodeRule::VolumeAffinity(terms)
        | NodeRule::PodsAffinity(terms) => terms
            .iter()
            .flat_map(|term| term.match_expressions.iter().chain(&term.match_fields))
            .all(|requirement| shows_key(&requirement.key)),
        NodeRule::Label(keys::CPU_MODEL, name) if is_obsolete(name) => true,
        NodeRule::Label(keys::KUBEVIRT, name) => match name.as_str() {
            "realtime" => host.kernel.realtime.known().is_some(),
            keys::CPU_MANAGER => host.cpu_manager.known() == Some(false),
            _ => false,
        },
        NodeRule::Label(family, _) => shows(*family),
        NodeRule::Schedulable | NodeRule::Arch(_) | NodeRule::HostnameIsName => false,
    }
}
