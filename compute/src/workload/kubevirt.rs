//! KubeVirt's VMs and instances. Besides a host that can run them, they need its labels to say so.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use serde::Deserialize;

use super::demands::{Device, Encryption, Hugepages};
use super::{Demands, Kind, Workload};
use crate::analysis::{Answer, Clock, Group, Reason, Topic, Verdict};
use crate::class::{Metadata, null_as_empty};
use crate::host::Host;
use crate::labels::keys::{self, Prefix};
use crate::node::{Node, Obstacle, Toleration};
use crate::prose::some_of;
use crate::quantity::Quantity;
use crate::vm::{
    APPLIED_ANNOTATION, InstanceSpec, Need, VirtualMachine, VirtualMachineInstance,
    add_source_needs,
};

/// The label families that follow from a host's CPU, and so are equal among like hosts.
const CPU_FAMILIES: [Prefix; 5] = [
    keys::CPU_FEATURE,
    keys::CPU_MODEL,
    keys::CPU_MODEL_MIGRATION,
    keys::CPU_VENDOR,
    keys::MACHINE_TYPE,
];

const NO_FREQUENCY: &str = "NoTSCFrequencyNotLiveMigratable: Hyper-V re-enlightenment needs a TSC frequency, and none is known";

/// What the scheduler holds a VM's pod to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Scheduling {
    of_cpu: Vec<Need>,
    of_node: Vec<Need>,
    tolerations: Vec<Toleration>,
    is_host_model: bool,
    /// What its pod still selects from the first host's CPU.
    inherited: Vec<Need>,
}

/// The pod of a running instance. Once a `host-model` guest has moved, only this remembers the CPU
/// that it started with.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct LauncherPod {
    metadata: Metadata,
    #[serde(default)]
    spec: PodSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    node_selector: BTreeMap<String, String>,
}

impl LauncherPod {
    /// The name of its instance, and its node; `None` for any other pod.
    pub(super) fn runs(&self) -> Option<(String, &str)> {
        let mut keys = keys::KUBEVIRT.spellings().into_iter();
        let name = keys.find_map(|prefix| self.metadata.annotation(&format!("{prefix}domain")))?;
        Some((
            qualified(&self.metadata, name),
            self.spec.node_name.as_deref()?,
        ))
    }

    fn selects(&self, family: Prefix) -> impl Iterator<Item = &str> {
        self.spec
            .node_selector
            .keys()
            .filter_map(move |key| family.strip(key))
    }
}

pub(super) fn qualified(metadata: &Metadata, name: &str) -> String {
    match &metadata.namespace {
        Some(namespace) => format!("{namespace}/{name}"),
        None => name.to_owned(),
    }
}

pub(super) fn of_vm(vm: &VirtualMachine) -> Workload {
    let spec = vm.template();
    let mut demands = demands_of(spec, spec.machine_type());
    if vm.has_instancetype() {
        demands.doubt("its instancetype is not read; give the running instance, or the output of `virtctl expand`");
    }
    if vm.class_name().is_some() && vm.metadata.annotation(APPLIED_ANNOTATION).is_none() {
        demands.doubt("its class is not applied yet; give the output of `hostcap render`");
    }
    Workload::new(
        qualified(&vm.metadata, &vm.metadata.name),
        Kind::VirtualMachine,
        demands,
    )
}

pub(super) fn of_instance(
    instance: &VirtualMachineInstance,
    pod: Option<&LauncherPod>,
) -> Workload {
    let mut demands = demands_of(&instance.spec, instance.machine_type());
    match instance.tsc_frequency() {
        Some(hz) => demands.cpu.clock = Clock::FixedHz(hz),
        None if instance.node_name().is_some() => pin_without_frequency(&mut demands),
        None => {}
    }
    if let Some(reason) = instance.not_migratable()
        && !demands
            .pins
            .iter()
            .any(|pin| pin.message.starts_with(reason))
    {
        demands.pin(Topic::Definition, format!("{reason}: KubeVirt reports it"));
    }
    let moved = pod.filter(|pod| pod.selects(keys::CPU_MODEL_MIGRATION).next().is_some());
    if let (Some(pod), Some(scheduling)) = (moved, &mut demands.scheduling) {
        for family in [keys::CPU_MODEL_MIGRATION, keys::CPU_FEATURE] {
            let needs = pod
                .selects(family)
                .map(|name| Need::Label(family, name.to_owned()));
            scheduling.inherited.extend(needs);
        }
        demands.first_cpu = Some((
            pod.selects(keys::CPU_MODEL_MIGRATION)
                .map(str::to_owned)
                .next()
                .unwrap_or_default(),
            pod.selects(keys::CPU_FEATURE).collect(),
        ));
    }
    let name = qualified(&instance.metadata, &instance.metadata.name);
    Workload {
        host: instance.node_name().map(str::to_owned),
        ..Workload::new(name, Kind::VirtualMachineInstance, demands)
    }
}

fn demands_of(spec: &InstanceSpec, machine_type: Option<&str>) -> Demands {
    let mut demands = Demands::default();
    read_cpu(spec, &mut demands);
    demands.cpu.machine_type = machine_type.map(str::to_owned);
    if let Some(size) = spec.hugepage_size() {
        let bytes = |amount: Quantity| u64::try_from(amount.units()).ok();
        match size.parse().ok().and_then(bytes) {
            None => demands.doubt(format!("its hugepage size {size:?} is not a quantity")),
            page_bytes => demands.hugepages.push(Hugepages {
                page_bytes,
                bytes: spec.memory().and_then(bytes),
            }),
        }
    }
    for name in spec.host_devices() {
        let claimed = || Device::Unseen("the device of a resource claim".to_owned());
        demands.add_device(name.map_or_else(claimed, |name| Device::Resource(name.to_owned())));
        demands.pin(
            Topic::Devices,
            "HostDeviceNotLiveMigratable: it has a host device or a GPU",
        );
    }
    for label in spec.confidential_labels() {
        let (encryption, reason) = match label {
            "sev" => (Encryption::Sev, "SEV"),
            "sev-es" => (Encryption::SevEs, "SEV"),
            "sev-snp" => (Encryption::SevSnp, "SEV"),
            "tdx" => (Encryption::Tdx, "TDX"),
            _ => (Encryption::SecureExecution, "SecureExecution"),
        };
        demands.encryption.insert(encryption);
        demands.pin(
            Topic::Encryption,
            format!("{reason}NotLiveMigratable: its memory is encrypted"),
        );
    }
    if spec.has_hyperv_passthrough() {
        demands.pin(
            Topic::Features,
            "HypervPassthroughNotLiveMigratable: it takes its host's Hyper-V features",
        );
    }
    let is_of_cpu = |need: &Need| matches!(need, Need::Label(family, _) | Need::NoLabel(family, _) if CPU_FAMILIES.contains(family));
    let (of_cpu, mut of_node): (Vec<_>, Vec<_>) = spec.needs().into_iter().partition(is_of_cpu);
    // The host's own facts and the node's state decide these.
    of_node.retain(|need| match need {
        Need::Label(keys::KUBEVIRT, name) => spec.confidential_labels().all(|label| label != name),
        other => !matches!(other, Need::Arch(_) | Need::Schedulable),
    });
    demands.scheduling = Some(Scheduling {
        of_cpu,
        of_node,
        tolerations: spec.tolerations.clone(),
        is_host_model: spec.is_host_model(),
        inherited: Vec::new(),
    });
    demands
}

fn read_cpu(spec: &InstanceSpec, demands: &mut Demands) {
    demands.cpu.arch = spec.arch().unwrap_or_default();
    demands.cpu.model = spec.named_model().map(str::to_owned);
    demands.follows_host = demands.cpu.model.is_none();
    if demands.follows_host && !spec.is_host_model() {
        demands.cpu.passthrough = true;
        demands.host_width_limit = Some(u8::MAX);
    }
    if spec.has_hyperv("evmcs") {
        demands.set_feature("vmx", true);
    }
    for feature in spec.cpu_features() {
        demands.apply_policy(&feature.name, feature.policy);
    }
    if spec.needs_fixed_tsc() {
        demands.cpu.clock = Clock::OfFirstHost;
    } else if demands.cpu.require.contains("invtsc") {
        demands.pin(
            Topic::Tsc,
            "invtsc without policy require gets no TSC frequency, and QEMU then refuses to migrate",
        );
    }
}

/// KubeVirt fixes the lowest frequency of any schedulable node, whether or not the VM can use it.
pub(super) fn choose_frequency(demands: &mut Demands, groups: &[Group]) {
    let hosts = groups.iter().flat_map(Group::hosts);
    let schedulable = hosts.filter(|host| {
        host.node
            .as_ref()
            .is_none_or(|node| !node.is_marked_unschedulable())
    });
    match schedulable
        .filter_map(|host| Some((host.tsc?.frequency_hz, &host.name)))
        .min()
    {
        Some((hz, host)) => {
            demands.cpu.clock = Clock::FixedHz(hz);
            demands.clock_origin = Some(format!(
                "KubeVirt takes the cluster's lowest TSC frequency, that of {host}"
            ));
        }
        None => pin_without_frequency(demands),
    }
}

fn pin_without_frequency(demands: &mut Demands) {
    if demands.cpu.clock == Clock::OfFirstHost {
        demands.cpu.clock = Clock::Free;
        match demands.cpu.require.contains("invtsc") {
            true => demands.pin(
                Topic::Tsc,
                "invtsc needs a TSC frequency, and none is known",
            ),
            false => demands.pin(Topic::Tsc, NO_FREQUENCY),
        }
    }
}

impl Scheduling {
    /// What a migration adds to the pod's selector, for a guest that started on `first`.
    pub(super) fn needs_from(&self, first: &Host) -> Vec<Need> {
        let mut needs = [&self.of_cpu[..], &self.inherited[..]].concat();
        add_source_needs(&mut needs, self.is_host_model, &Node::of_host(first));
        needs
    }

    /// Why no VM of this kind can leave a node that it started on.
    pub(super) fn pin_on(&self, first: &Host) -> Option<Reason> {
        let has_no_model = first.node.is_some()
            && first
                .guest
                .as_ref()
                .is_some_and(|guest| guest.host_model.is_none());
        let message = "CPUModeLiveMigratable: it is host-model, and its node names no host model";
        (self.is_host_model && self.inherited.is_empty() && has_no_model)
            .then(|| Reason::new(Topic::Model, message))
    }

    /// A host may be able to run a guest and still lack a label that its pod selects. `needs` are
    /// those of a migration, if this is one.
    pub(super) fn check_cpu_labels(
        &self,
        needs: Option<&[Need]>,
        host: &Host,
        verdict: &mut Verdict,
    ) {
        let Some(node) = host.node.as_ref().filter(|_| verdict.answer != Answer::No) else {
            return;
        };
        let needs = needs.unwrap_or(&self.of_cpu).iter();
        let unmet: Vec<_> = needs
            .filter(|need| !need.admits(node))
            .map(Need::to_string)
            .collect();
        if !unmet.is_empty() {
            verdict.block(Reason::new(
                Topic::Placement,
                format!("the node does not match {}", some_of(unmet, 8)),
            ));
        }
    }

    /// What can differ between nodes with the same CPU.
    pub(super) fn check_placement(&self, host: &Host, verdict: &mut Verdict) {
        if let Some(node) = &host.node {
            self.check_state(node, verdict);
        }
        let node = LazyCell::new(|| Node::of_host(host));
        let applies = |need: &&Need| host.node.is_some() || !matches!(need, Need::NoLabel(..));
        let needs = self.of_node.iter().filter(applies);
        for need in needs.filter(|need| !need.is_met_by(&node)) {
            if host.node.is_some() || is_shown_by_capture(need, host) {
                verdict.block(Reason::new(
                    Topic::Placement,
                    format!("the node does not match {need}"),
                ));
            } else {
                verdict.doubt(Reason::new(
                    Topic::Placement,
                    format!("a capture cannot show whether the node matches {need}"),
                ));
            }
        }
    }

    fn check_state(&self, node: &Node, verdict: &mut Verdict) {
        let mut refuse = |why: &str| verdict.block(Reason::new(Topic::NodeState, why));
        for obstacle in node.obstacles(&self.tolerations) {
            match obstacle {
                Obstacle::NotReady => refuse("the node is not ready"),
                Obstacle::Cordoned => refuse("the node is cordoned"),
                Obstacle::Tainted => {
                    for taint in node.repelling_taints(&self.tolerations) {
                        refuse(&format!("the VM does not tolerate the taint {}", taint.key));
                    }
                }
                Obstacle::VirtHandler => {
                    refuse("virt-handler says that the node is not schedulable")
                }
            }
        }
    }
}

/// Whether the labels in question follow from the host itself, and not from a cluster's admin.
fn is_shown_by_capture(need: &Need, host: &Host) -> bool {
    let is_shown = |key: &str| {
        [keys::HOSTNAME, keys::ARCH, "metadata.name"].contains(&key)
            || (host.guest.is_some()
                && CPU_FAMILIES
                    .iter()
                    .any(|family| family.strip(key).is_some()))
    };
    match need {
        Need::Selector(key, _) => is_shown(key),
        Need::Affinity(terms) => (terms.iter())
            .flat_map(|term| term.match_expressions.iter().chain(&term.match_fields))
            .all(|requirement| is_shown(&requirement.key)),
        Need::Label(_, name) => name == "realtime" && host.kernel.realtime.known().is_some(),
        _ => false,
    }
}
