//! The catalog's file format, which `scripts/generate-catalog` writes.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::cpu::Vendor;

/// A catalog as it is stored: names only, with each model given as a difference.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CatalogData {
    /// The libvirt version whose CPU map was read.
    pub libvirt: String,
    /// The QEMU version that was asked.
    pub qemu: String,
    /// Grouped by the register that holds them.
    pub features: Vec<Feature>,
    /// In the order of libvirt's index, which puts a base before its heirs.
    pub models: Vec<ModelData>,
}

/// One CPUID or MSR bit that a guest can be given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Feature {
    /// libvirt's spelling.
    pub name: String,
    /// The register that holds the bit.
    pub word: Word,
    /// The bit's position in `word`.
    pub bit: u8,
    /// QEMU's and the kernel's other spellings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// QEMU's spelling; `None` when QEMU has no such flag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub qemu: Option<String>,
    /// QEMU withholds this feature unless all of these are on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    /// QEMU allows this feature without these, but a guest could not use it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub builds_on: Vec<String>,
}

/// The register that holds a feature's bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Word {
    /// Leaf, subleaf and register.
    Cpuid(u32, u32, Register),
    /// The index of a 64-bit model-specific register.
    Msr(u32),
}

/// One of the four registers in which CPUID answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Register {
    /// EAX.
    Eax,
    /// EBX.
    Ebx,
    /// ECX.
    Ecx,
    /// EDX.
    Edx,
}

/// A [`Model`](super::Model) as it is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelData {
    /// As in `Haswell-noTSX`.
    pub name: String,
    /// `None` for generic models such as `qemu64`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vendor: Option<Vendor>,
    /// The real CPUs that the model is named after.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub signatures: Vec<Signature>,
    /// libvirt may choose this model to describe a guest's CPU, as it does for `host-model`.
    pub describes_guests: bool,
    /// The earlier model that `libvirt` is a difference from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// The plain members in libvirt's map, as a difference from `base`.
    pub libvirt: Difference,
    /// Former members, which libvirt always names explicitly.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
    /// QEMU's definition without the `vmx-*` bits, as a difference from libvirt's; `None`
    /// when QEMU lacks the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qemu: Option<Difference>,
    /// The `vmx-*` bits that QEMU adds with `vmx` on, as a difference from those of `base`.
    #[serde(skip_serializing_if = "Difference::is_empty")]
    pub qemu_nested: Difference,
    /// The versioned model that QEMU resolves this name to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias_of: Option<String>,
}

/// Feature names, separated by spaces.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Difference {
    /// What the base lacks.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub add: String,
    /// What only the base has.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub remove: String,
}

impl Difference {
    fn is_empty(&self) -> bool {
        self.add.is_empty() && self.remove.is_empty()
    }
}

/// Real CPUs that a model is named after.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    /// The family, as CPUID leaf 1 gives it.
    pub family: u32,
    /// The model number within the family.
    pub model: u32,
    /// Empty for any stepping.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steppings: Vec<u32>,
}

/// The catalog that is compiled into the program.
pub(super) struct BuiltinData {
    /// The names of the default stack come first, and then those that newer releases add.
    pub(super) all: CatalogData,
    pub(super) default_features: usize,
    pub(super) default_models: usize,
}

pub(super) static BUILTIN_DATA: LazyLock<BuiltinData> = LazyLock::new(|| {
    let [mut all, newer]: [CatalogData; 2] =
        [include_str!("x86.json"), include_str!("x86_newer.json")]
            .map(|text| serde_json::from_str(text).expect("the embedded catalog is valid"));
    let (default_features, default_models) = (all.features.len(), all.models.len());
    all.features.extend(newer.features);
    all.models.extend(newer.models);
    BuiltinData {
        all,
        default_features,
        default_models,
    }
});

/// Every built-in feature, of any release.
pub(crate) fn builtin_features() -> impl Iterator<Item = &'static Feature> {
    BUILTIN_DATA.all.features.iter()
}
