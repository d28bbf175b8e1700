//! A pool's features as a base model and flags. Targets differ in the bases that they can use.

use super::base::{BaseTarget, BaseUse};
use super::{Pool, Selection};
use crate::cpu::catalog::{Catalog, Model, Name};
use crate::cpu::{Component, Evidence, FeatureSet, Stack, Vendor};

/// A model name, and the flags that turn it into `features`.
#[derive(Clone, Debug)]
pub(crate) struct Definition {
    pub(crate) model: String,
    pub(crate) require: FeatureSet,
    pub(crate) disable: FeatureSet,
    /// The pool's features, less any that this base cannot describe.
    pub(crate) features: FeatureSet,
}

/// What a pool keeps of its hosts, so that an export can lay its features on another base.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rebasing {
    pub(super) target: BaseTarget,
    /// The models of the pool's vendor that flags can adapt to every host, and that Proxmox
    /// lists.
    pub(super) proxmox_bases: Vec<String>,
    /// The features that the stack cannot name, not even to turn them off.
    pub(super) unnamed: FeatureSet,
    /// The `vmx-*` bits that QEMU can name and libvirt cannot.
    pub(crate) unnamed_in_libvirt: FeatureSet,
    /// The given features that KVM emulates, or may emulate, on some host.
    pub(crate) emulated: FeatureSet,
    /// `topoext` was dropped on request.
    pub(super) drops_topoext: bool,
}

impl Definition {
    /// Each feature, and whether it is turned on.
    pub(crate) fn flags(&self) -> impl Iterator<Item = (&str, bool)> {
        let on = self.require.iter().map(|feature| (feature, true));
        on.chain(self.disable.iter().map(|feature| (feature, false)))
    }

    /// The oldest release of each of `components` that knows every name here. A component is
    /// left out if the catalog cannot say.
    pub(crate) fn accepted_by(&self, components: &[Component]) -> Stack {
        let mut stack = Stack::default();
        for &component in components {
            let flags = self.flags().map(|(feature, _)| Name::Feature(feature));
            let names = flags.chain([Name::Model(&self.model)]);
            let read = names.filter(|name| component.reads(*name));
            let firsts: Option<Vec<_>> =
                read.map(|it| Some(component.lifetime(it)?.since)).collect();
            if let Some(newest) = firsts.into_iter().flatten().max() {
                stack = stack.with(component, newest);
            }
        }
        stack
    }
}

impl Pool {
    /// The best base that runs as it is on every host: one of `vendor`, or of any.
    pub(crate) fn labelled_base<'a>(
        &self,
        catalog: &'a Catalog,
        vendor: Option<&Vendor>,
    ) -> Option<&'a Model> {
        let usable = catalog.models_named(&self.usable_models);
        let own = usable.filter(|model| vendor.is_none() || model.vendor.as_ref() == vendor);
        let own = own.filter(|model| self.can_name_flags(catalog, model));
        self.rebasing.target.choose(catalog, own, BaseUse::AsIs)
    }

    /// The best base that Proxmox lists.
    pub(crate) fn proxmox_base<'a>(&self, catalog: &'a Catalog) -> Option<&'a Model> {
        let models = catalog.models_named(&self.rebasing.proxmox_bases);
        self.rebasing
            .target
            .choose(catalog, models, BaseUse::Adjusted)
    }

    /// Whether the stack can name all that has to be turned off in `model`.
    pub(super) fn can_name_flags(&self, catalog: &Catalog, model: &Model) -> bool {
        (catalog.demands(model) & &self.rebasing.unnamed).is_empty()
    }

    /// The pool's features on `base`.
    pub(crate) fn define(&self, catalog: &Catalog, base: &Model, base_use: BaseUse) -> Definition {
        let mut features = Selection::within_reach(catalog, base, &self.features);
        if base_use == BaseUse::AsIs {
            // These follow the guest's topology, so no node has a label for them.
            features.remove("ht");
            features.remove("topoext");
        }
        let adjustment = catalog.adjust(base, &(&features | &self.unlisted));
        // Older releases of libvirt still have the removed features in the model.
        let mut disable = adjustment.disable | &(&base.removed - &features);
        if self.rebasing.drops_topoext {
            disable.insert("topoext");
        }
        // KVM emulates x2apic, so a CPU without it is no reason to take it from the guest.
        let is_ours_to_disable = self.common.contains("x2apic") || base.libvirt.contains("x2apic");
        if self.evidence == Evidence::Silicon && !is_ours_to_disable {
            disable.remove("x2apic");
        }
        Definition {
            model: base.name.clone(),
            require: adjustment.require & &features,
            disable: disable - &self.rebasing.unnamed,
            features,
        }
    }
}
