//! Whether the stack of one host knows a model, a feature or a machine type.

use super::{Host, Source};
use crate::cpu::catalog::{Catalog, Gap, Name, Support, qemu_of_machine};
use crate::cpu::{Component, Release, Stack};

impl Host {
    /// The host's releases. Without a version of QEMU, its newest machine type gives it.
    pub fn releases(&self) -> Stack {
        let mut releases = self.stack.releases;
        releases.qemu = releases.qemu.or_else(|| self.qemu_by_machine_types());
        releases
    }

    /// Whether the host's `component` knows an x86 `name`, and so does the release that the result
    /// is `meant_for`. `None` where neither says anything of `component`.
    pub(crate) fn support(
        &self,
        meant_for: &Stack,
        component: Component,
        name: Name,
    ) -> Option<Support> {
        let asked = meant_for.support(component, name);
        asked.max(self.own_support(component, name))
    }

    /// What the host's own lists say of `name`, or else its releases.
    pub(crate) fn own_support(&self, component: Component, name: Name) -> Option<Support> {
        let is_listed = component.reads(name).then(|| self.lists(component, name));
        match is_listed.flatten() {
            Some(true) => Some(Support::Known),
            Some(false) => Some(Support::Missing(Gap::unlisted(component, name))),
            None => Some(component.support(self.releases().release(component)?, name)),
        }
    }

    /// Whether a list of the host's own has `name`; `None` where no list can tell.
    fn lists(&self, component: Component, name: Name) -> Option<bool> {
        let stack = &self.stack;
        let by_proxmox = |model| Some(stack.proxmox_models.as_ref()?.contains(model));
        match (component, name) {
            (Component::Proxmox, Name::Model(model)) => by_proxmox(model),
            (Component::Qemu, Name::Model(model)) => match &stack.qemu_models {
                Some(models) => Some(models.contains(model)),
                // libvirt and Proxmox list only what QEMU has, but not all of it.
                None => [self.libvirt_lists(name), by_proxmox(model)]
                    .contains(&Some(true))
                    .then_some(true),
            },
            (Component::Qemu, Name::Feature(feature)) => match &stack.qemu_flags {
                // QEMU's list of flags leaves out its other properties, such as `hv-evmcs`.
                Some(flags) if Catalog::builtin().feature(feature).is_some() => {
                    Some(flags.contains(feature))
                }
                Some(flags) if flags.contains(feature) => Some(true),
                _ => self.libvirt_lists(name),
            },
            (Component::Qemu, Name::Machine(machine)) => {
                let mut types = self.machine_types.as_ref()?.iter();
                let is_listed =
                    types.any(|t| t.name == machine || t.canonical.as_deref() == Some(machine));
                Some(is_listed)
            }
            _ => self.libvirt_lists(name),
        }
    }

    /// What the host's libvirt said, directly or through Node labels. The lists that a probe works
    /// out from KVM's answers are the catalog's names, not the host's.
    fn libvirt_lists(&self, name: Name) -> Option<bool> {
        let has_domain_capabilities = self.sources.contains(&Source::LibvirtDomainCapabilities);
        let has_only_labels =
            self.sources.contains(&Source::NodeLabels) && !self.sources.contains(&Source::Kvm);
        let guest = self
            .guest
            .as_ref()
            .filter(|_| has_domain_capabilities || has_only_labels)?;
        match name {
            Name::Model(model) => {
                let is_listed = guest.models.contains(model)
                    || guest.unusable_models.contains_key(model)
                    || guest.undecided_models.contains(model)
                    || guest.host_model.as_ref().is_some_and(|m| m.name == model);
                // Labels name only the usable models.
                let is_complete = has_domain_capabilities && !guest.unusable_models.is_empty();
                (is_listed || is_complete).then_some(is_listed)
            }
            Name::Feature(feature) => {
                let disabled = guest.host_model.as_ref().map(|model| &model.disable);
                let is_listed = guest.features.contains(feature)
                    || disabled.is_some_and(|disabled| disabled.contains(feature));
                is_listed.then_some(true)
            }
            Name::Machine(_) => None,
        }
    }

    /// Every upstream QEMU release adds a machine type of its own number.
    fn qemu_by_machine_types(&self) -> Option<Release> {
        let types = self.machine_types.as_ref()?.iter();
        let names = types.flat_map(|t| [Some(&t.name), t.canonical.as_ref()]);
        names.filter_map(|name| qemu_of_machine(name?)).max()
    }
}
