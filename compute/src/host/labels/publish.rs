//! The labels that describe a host.

use std::collections::{BTreeMap, BTreeSet};

use crate::cpu::catalog::is_obsolete;
use crate::cpu::{Arch, HypervisorCaps, Level};
use crate::host::{Fact, Host, HostReport, SCHEMA_VERSION};
use crate::k8s::Quantity;
use crate::k8s::node::keys::{self, HOSTCAP, KUBEVIRT, Prefix};

/// The parts of KubeVirt's configuration that change its labels.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LabelOptions {
    /// KubeVirt's `obsoleteCPUModels`. When not empty, it replaces the default list.
    pub obsolete_models: BTreeSet<String>,
}

impl LabelOptions {
    fn is_obsolete(&self, model: &str) -> bool {
        if self.obsolete_models.is_empty() {
            is_obsolete(model)
        } else {
            self.obsolete_models.contains(model)
        }
    }
}

/// Every label for a node on which nothing else writes any.
pub fn all_labels(
    host: &Host,
    guest: Option<&HypervisorCaps>,
    options: &LabelOptions,
) -> BTreeMap<String, String> {
    let mut labels = kubevirt_labels(host, guest, options);
    labels.extend(handler_labels(host));
    labels.extend(hostcap_labels(host));
    labels
}

/// The labels that virt-handler writes even when its labeller is off.
pub(crate) fn handler_labels(host: &Host) -> BTreeMap<String, String> {
    let facts = [
        ("ksm-enabled", host.ksm.available),
        ("cpumanager", host.cpu_manager),
    ];
    let label = |(name, fact): (_, Fact)| Some((KUBEVIRT.key(name), fact.known()?.to_string()));
    facts.into_iter().filter_map(label).collect()
}

/// Whether a key, in KubeVirt's spelling, belongs to a family that its labeller writes.
pub(crate) fn is_labeller_key(key: &str) -> bool {
    const FAMILIES: [Prefix; 9] = [
        keys::CPU_FEATURE,
        keys::CPU_MODEL,
        keys::CPU_MODEL_MIGRATION,
        keys::CPU_TIMER,
        keys::CPU_VENDOR,
        keys::HOST_MODEL,
        keys::HOST_MODEL_FEATURE,
        keys::HYPERV,
        keys::MACHINE_TYPE,
    ];
    let name = |prefix: Prefix| key.strip_prefix(prefix.kubevirt);
    FAMILIES.into_iter().any(|family| name(family).is_some())
        || name(keys::LABELLER) == Some("obsolete-host-model")
        || matches!(
            name(KUBEVIRT),
            Some("sev" | "sev-es" | "sev-snp" | "tdx" | "s390-pv" | "realtime")
        )
}

/// The `hostcap.io/*` labels. A fact that is not known has no label.
pub(crate) fn hostcap_labels(host: &Host) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::new();
    let mut set = |name: &str, value: String| labels.insert(format!("{HOSTCAP}{name}"), value);
    let iommu = host.devices.as_ref().map_or(Fact::Unknown, |d| d.iommu);
    let facts = [
        ("kvm", host.kvm.device),
        ("nested", host.kvm.nested),
        ("virtualized", host.kvm.virtualized),
        ("ksm", host.ksm.available),
        ("sev", host.sev.sev),
        ("sev-es", host.sev.es),
        ("sev-snp", host.sev.snp),
        ("tdx", host.tdx),
        ("iommu", iommu),
    ];
    for (name, fact) in facts {
        if let Some(holds) = fact.known() {
            set(name, holds.to_string());
        }
    }
    for pool in &host.hugepages {
        if let Some(total) = pool.total {
            let size = Quantity::from_bytes(pool.size_bytes);
            set(&format!("hugepages-{size}"), (total > 0).to_string());
        }
    }
    // The silicon's values would overwrite what KVM said before the read that failed.
    if host.guest.is_none() && host.is_partial() {
        return labels;
    }
    if let Some(level) = host.offer().and_then(|offer| Level::of(offer.features)) {
        set("x86-64-level", level.short_name().to_owned());
    }
    for model in host.guest.iter().flat_map(|guest| &guest.undecided_models) {
        set(&format!("{}{model}", keys::UNDECIDED_MODEL), "true".into());
    }
    if let Some(bits) = host.physical_address_bits() {
        set("physical-address-bits", bits.to_string());
    }
    labels
}

/// The labels that KubeVirt's labeller would write for `host` if libvirt described `guest`.
pub(crate) fn kubevirt_labels(
    host: &Host,
    guest: Option<&HypervisorCaps>,
    options: &LabelOptions,
) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::new();
    if let Some(tsc) = host.tsc {
        let key = |name| keys::CPU_TIMER.key(name);
        labels.insert(key("tsc-frequency"), tsc.frequency_hz.to_string());
        labels.insert(key("tsc-scalable"), tsc.scalable.to_string());
    }
    let mut set = |prefix: Prefix, name: &str| {
        labels.insert(prefix.key(name), "true".to_owned());
    };
    for machine in host.machine_types.iter().flat_map(|types| types.iter()) {
        set(keys::MACHINE_TYPE, &machine.name);
    }
    let facts = [
        ("sev", host.sev.sev),
        // KubeVirt labels each kind only on top of the one before it.
        ("sev-es", host.sev.sev.and(host.sev.es)),
        ("sev-snp", host.sev.sev.and(host.sev.es).and(host.sev.snp)),
        ("tdx", host.tdx),
        ("s390-pv", host.secure_execution),
        ("realtime", host.kernel.realtime),
    ];
    for (name, _) in facts.iter().filter(|(_, fact)| fact.is_present()) {
        set(KUBEVIRT, name);
    }
    if let Some(guest) = guest.filter(|_| host.arch != Arch::Aarch64) {
        cpu_labels(&host.arch, guest, options, set);
    }
    labels
}

fn cpu_labels(
    arch: &Arch,
    guest: &HypervisorCaps,
    options: &LabelOptions,
    mut set: impl FnMut(Prefix, &str),
) {
    for feature in guest.features.iter() {
        set(keys::CPU_FEATURE, feature);
    }
    let current = |model: &&String| !options.is_obsolete(model);
    for model in guest.models.union(&guest.undecided_models).filter(current) {
        set(keys::CPU_MODEL, model);
        set(keys::CPU_MODEL_MIGRATION, model);
    }
    for model in guest.unusable_models.keys().filter(current) {
        set(keys::CPU_MODEL_MIGRATION, model);
    }
    if let Some(model) = &guest.host_model {
        set(keys::HOST_MODEL, &model.name);
        for feature in model.require.iter() {
            set(keys::HOST_MODEL_FEATURE, feature);
        }
        if options.obsolete_models.contains(&model.name) {
            set(keys::LABELLER, "obsolete-host-model");
        }
    }
    match &guest.vendor {
        Some(vendor) => set(keys::CPU_VENDOR, vendor.as_str()),
        None if *arch == Arch::S390x => set(keys::CPU_VENDOR, "IBM"),
        None => {}
    }
    for name in guest.hyperv.iter().flatten() {
        set(keys::HYPERV, name);
    }
}

impl HostReport {
    /// A report of this release's format, with every label that describes the host.
    pub fn new(host: Host, options: &LabelOptions) -> Self {
        let guest = host.guest.as_deref().or(host.emulated.as_deref());
        Self {
            schema_version: SCHEMA_VERSION,
            labels: all_labels(&host, guest, options),
            host,
        }
    }
}
