//! The keys of labels and annotations.

use crate::k8s::Labels;

/// A key prefix, with its slash, as KubeVirt writes it and as Deckhouse stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Prefix {
    /// KubeVirt's spelling.
    pub kubevirt: &'static str,
    /// Deckhouse's spelling.
    pub deckhouse: &'static str,
}

macro_rules! node_prefix {
    ($family:literal) => {
        Prefix {
            kubevirt: concat!($family, ".node.kubevirt.io/"),
            deckhouse: concat!($family, ".node.virtualization.deckhouse.io/"),
        }
    };
}

/// Labels: the CPU features that a guest can get.
pub const CPU_FEATURE: Prefix = node_prefix!("cpu-feature");
pub(crate) const CPU_MODEL: Prefix = node_prefix!("cpu-model");
pub(crate) const CPU_MODEL_MIGRATION: Prefix = node_prefix!("cpu-model-migration");
pub(crate) const CPU_TIMER: Prefix = node_prefix!("cpu-timer");
pub(crate) const CPU_VENDOR: Prefix = node_prefix!("cpu-vendor");
pub(crate) const HOST_MODEL: Prefix = node_prefix!("host-model-cpu");
pub(crate) const HOST_MODEL_FEATURE: Prefix = node_prefix!("host-model-required-features");
/// Labels: the Hyper-V enlightenments that a guest can get.
pub const HYPERV: Prefix = node_prefix!("hyperv");
pub(crate) const MACHINE_TYPE: Prefix = node_prefix!("machine-type");
/// KubeVirt's labels without a family, such as `schedulable`.
pub const KUBEVIRT: Prefix = Prefix {
    kubevirt: "kubevirt.io/",
    deckhouse: "kubevirt.internal.virtualization.deckhouse.io/",
};
/// The resources of virt-handler's own device plugins.
pub(crate) const DEVICES: Prefix = Prefix {
    kubevirt: "devices.kubevirt.io/",
    deckhouse: "devices.virtualization.deckhouse.io/",
};
pub(crate) const LABELLER: Prefix = Prefix {
    kubevirt: "node-labeller.kubevirt.io/",
    deckhouse: "node-labeller.internal.virtualization.deckhouse.io/",
};

/// The labels that Deckhouse stores under other keys than KubeVirt gives them.
const RENAMED: [Prefix; 12] = [
    CPU_FEATURE,
    CPU_MODEL,
    CPU_MODEL_MIGRATION,
    CPU_TIMER,
    CPU_VENDOR,
    HOST_MODEL,
    HOST_MODEL_FEATURE,
    HYPERV,
    MACHINE_TYPE,
    node_prefix!("scheduling"),
    KUBEVIRT,
    LABELLER,
];

/// Label: the kubelet pins CPUs. KubeVirt 1.8 and later also write it under [`KUBEVIRT`].
pub(crate) const CPU_MANAGER: &str = "cpumanager";

/// The prefix of hostcap's own labels and annotations.
pub(crate) const HOSTCAP: &str = "hostcap.io/";
/// Under [`HOSTCAP`], and followed by a model's name: libvirt calls it `usable='unknown'`.
pub(crate) const UNDECIDED_MODEL: &str = "undecided-model.";
/// Label: the node's architecture, in Go's spelling.
pub const ARCH: &str = "kubernetes.io/arch";
/// Label: the node's host name.
pub const HOSTNAME: &str = "kubernetes.io/hostname";

/// Annotation: the boot ID of the kernel that the agent probed.
pub(crate) const PROBED_BOOT_ID: &str = "hostcap.io/boot-id";
/// Annotation: the agent has replaced KubeVirt's labeller on this node.
pub(crate) const TAKEN_OVER: &str = "hostcap.io/taken-over";
/// Annotation: KubeVirt's labeller leaves this node alone.
pub(crate) const SKIP_NODE: &str = "node-labeller.kubevirt.io/skip-node";

/// Whether KubeVirt itself writes the label with this key, in either spelling.
pub(crate) fn is_of_kubevirt(key: &str) -> bool {
    key == CPU_MANAGER || RENAMED.iter().any(|family| family.strip(key).is_some())
}

/// The value of a node's label, as the selector of a class or a VM sees it. Deckhouse's proxy
/// translates KubeVirt's spelling into the stored one, so a key in the stored spelling finds nothing.
pub(crate) fn selected<'a>(labels: &'a Labels, key: &str) -> Option<&'a str> {
    match RENAMED
        .iter()
        .find_map(|family| Some((family, family.strip(key)?)))
    {
        Some((family, name)) if key.starts_with(family.kubevirt) => family.get(labels, name),
        Some(_) => None,
        None => labels.get(key),
    }
}

/// The key under which Deckhouse stores a label.
pub(crate) fn as_deckhouse_stores(key: &str) -> String {
    let renamed = |it: &Prefix| Some(format!("{}{}", it.deckhouse, it.strip(key)?));
    RENAMED
        .iter()
        .find_map(renamed)
        .unwrap_or_else(|| key.to_owned())
}

/// Whether the kubelet pins CPUs, by the label of any release.
pub(crate) fn cpu_manager(labels: &Labels) -> Option<&str> {
    KUBEVIRT
        .get(labels, CPU_MANAGER)
        .or_else(|| labels.get(CPU_MANAGER))
}

impl Prefix {
    /// The whole key, in KubeVirt's spelling.
    pub fn key(self, name: &str) -> String {
        format!("{}{name}", self.kubevirt)
    }

    /// Both spellings, KubeVirt's first.
    pub fn spellings(self) -> [&'static str; 2] {
        [self.kubevirt, self.deckhouse]
    }

    /// The rest of a key that has this prefix in either spelling.
    pub fn strip(self, key: &str) -> Option<&str> {
        let mut spellings = self.spellings().into_iter();
        spellings.find_map(|prefix| key.strip_prefix(prefix))
    }

    /// The value of one label, in either spelling.
    pub fn get<'a>(self, labels: &'a Labels, name: &str) -> Option<&'a str> {
        let mut spellings = self.spellings().into_iter();
        spellings.find_map(|prefix| labels.get_under(prefix, name))
    }

    /// The names whose value is exactly `true`, in either spelling.
    pub fn names(self, labels: &Labels) -> impl Iterator<Item = &str> {
        let families = self
            .spellings()
            .into_iter()
            .filter_map(|p| labels.family(p));
        let entries = families.flat_map(|family| family.iter());
        entries.filter_map(|(name, value)| (value == "true").then_some(name))
    }
}
