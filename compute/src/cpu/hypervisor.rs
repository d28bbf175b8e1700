//! Hypervisor evidence: what a guest can get.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Vendor;
use super::catalog::Catalog;
use crate::cpu::FeatureSet;

/// The CPU that a host's hypervisor can give a guest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HypervisorCaps {
    /// The CPU vendor that a guest sees; `None` if the source does not say.
    pub vendor: Option<Vendor>,
    /// The CPU features that a guest can get, under libvirt's names.
    pub features: FeatureSet,
    /// Features that the source cannot show.
    pub unknown: FeatureSet,
    /// Every named model that runs as it is, obsolete ones included.
    pub models: BTreeSet<String>,
    /// Models that libvirt calls `usable='unknown'`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub undecided_models: BTreeSet<String>,
    /// Models that do not run, each with the features that block it where those are known.
    pub unusable_models: BTreeMap<String, FeatureSet>,
    /// What a guest with `host-model` gets; `None` if the source names no such model.
    pub host_model: Option<HostModel>,
    /// The widest physical address that a guest can have; `None` if the source does not say.
    pub physical_address_bits: Option<u8>,
    /// Hyper-V enlightenments, under KubeVirt's names.
    pub hyperv: Option<BTreeSet<String>>,
}

impl HypervisorCaps {
    /// Some sources list no models at all, which does not mean that none runs.
    pub(crate) fn lists_models(&self) -> bool {
        !self.models.is_empty() || !self.unusable_models.is_empty()
    }
}

/// libvirt's `host-model`. The model may fit only because of `disable`, so it need not be usable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostModel {
    /// The named model that is nearest to the host's CPU.
    pub name: String,
    /// The features that are turned on in addition to the model's.
    pub require: FeatureSet,
    /// The model's features that are turned off. A Node's labels do not show these.
    pub disable: FeatureSet,
}

/// What a result rests on.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    /// What KVM, libvirt or a Node's labels say that a guest can get.
    Hypervisor,
    /// What the CPU says about itself, which may differ from what a guest can get.
    Silicon,
    /// Of several hosts, some have only silicon evidence.
    Mixed,
}

/// A host's best evidence of what a guest can get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Offer<'a> {
    /// Whether the hypervisor or the silicon is the source; never `Mixed`.
    pub evidence: Evidence,
    /// The features that the source shows.
    pub features: &'a FeatureSet,
    /// The features that the source cannot show, and that the host may still have.
    pub unknown: &'a FeatureSet,
    /// The usable models; `None` from silicon.
    pub models: Option<&'a BTreeSet<String>>,
}

/// What KVM can give a guest although the silicon does not show it.
static EMULATED: LazyLock<FeatureSet> = LazyLock::new(|| {
    let names = "arat arch-capabilities ibrs-all mds-no overflow-recov pschange-mc-no rdctl-no \
                 gds-no rfds-no skip-l1dfl-vmentry spec-ctrl ssbd stibp succor tsc-deadline \
                 tsc_adjust umip virt-ssbd x2apic amd-ssbd amd-stibp ibpb ibrs hypervisor";
    names.split_ascii_whitespace().collect()
});

impl Offer<'_> {
    /// Whether the evidence lists the bits of the nesting that it offers. Older labels name `vmx`
    /// and none of its bits.
    pub(crate) fn shows_nesting_bits(&self) -> bool {
        !self.features.contains("vmx") || !(self.features & &Catalog::builtin().vmx_bits).is_empty()
    }

    /// The features of which this kind of evidence says nothing.
    pub(crate) fn hidden(&self, catalog: &Catalog) -> FeatureSet {
        let mut hidden = self.unknown.clone();
        if !self.shows_nesting_bits() {
            hidden |= &(&catalog.vmx_bits - &catalog.unlisted);
        }
        hidden
    }

    /// What a guest may get although the evidence does not list it.
    pub(crate) fn possible(&self, catalog: &Catalog) -> FeatureSet {
        match self.evidence {
            Evidence::Silicon => self.hidden(catalog) | &EMULATED,
            _ => self.hidden(catalog),
        }
    }
}
