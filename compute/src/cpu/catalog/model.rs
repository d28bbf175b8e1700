//! A named CPU model.

use std::sync::LazyLock;

use super::Signature;
use crate::cpu::{Cpu, FeatureSet, Vendor};

/// A named x86 CPU model, as libvirt and QEMU each define it.
#[derive(Clone, Debug)]
pub struct Model {
    /// As in `Haswell-noTSX`.
    pub name: String,
    /// `None` for generic models such as `qemu64`.
    pub vendor: Option<Vendor>,
    /// The real CPUs that the model is named after.
    pub signatures: Vec<Signature>,
    /// libvirt may choose this model to describe a guest's CPU, as it does for `host-model`.
    pub describes_guests: bool,
    /// The plain members in libvirt's map.
    pub libvirt: FeatureSet,
    /// Former members, which libvirt always names explicitly.
    pub removed: FeatureSet,
    /// The bare model as QEMU expands it under TCG; `None` when QEMU lacks it.
    pub qemu: Option<FeatureSet>,
    /// The `vmx-*` bits that QEMU adds with `vmx` on.
    pub qemu_nested: FeatureSet,
    /// The versioned model that QEMU resolves this name to.
    pub alias_of: Option<String>,
}

/// The models that KubeVirt does not label nodes with by default, each also as `-v1`.
const OBSOLETE: [&str; 17] = [
    "486",
    "Conroe",
    "Opteron_G1",
    "Opteron_G2",
    "athlon",
    "core2duo",
    "coreduo",
    "kvm32",
    "kvm64",
    "n270",
    "pentium",
    "pentium2",
    "pentium3",
    "pentiumpro",
    "phenom",
    "qemu32",
    "qemu64",
];

/// Whether KubeVirt's default configuration counts the model as obsolete.
pub fn is_obsolete(model: &str) -> bool {
    OBSOLETE.contains(&model.strip_suffix("-v1").unwrap_or(model))
}

/// What KVM or TCG turn on or off whatever the model says.
pub(super) static SET_BY_ACCELERATOR: LazyLock<FeatureSet> = LazyLock::new(|| {
    FeatureSet::from_iter(["acpi", "hypervisor", "monitor", "svm", "vme", "x2apic"])
});

impl Model {
    /// Whether the name ends in a version, as `Haswell-v4` does. Older libvirt and Proxmox
    /// releases lack such names.
    pub fn is_versioned(&self) -> bool {
        self.name
            .rsplit_once("-v")
            .is_some_and(|(_, version)| version.parse::<u8>().is_ok())
    }

    /// Whether `cpu` is one of the real CPUs that this model is named after. An unknown stepping
    /// matches any.
    pub(crate) fn is_named_after(&self, cpu: &Cpu) -> bool {
        self.vendor == cpu.vendor
            && self.signatures.iter().any(|signature| {
                let steppings = &signature.steppings;
                (cpu.family, cpu.model) == (Some(signature.family), Some(signature.model))
                    && (steppings.is_empty() || cpu.stepping.is_none_or(|s| steppings.contains(&s)))
            })
    }

    /// The name that all versions of this model share: `Haswell` for `Haswell-noTSX`.
    pub fn generation(&self) -> &str {
        let name = self.alias_of.as_ref().unwrap_or(&self.name);
        name.rsplit_once("-v").map_or(name, |(stem, _)| stem)
    }
}
