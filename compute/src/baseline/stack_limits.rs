//! The names that every host of a pool knows, and the stack that the result is meant for too.

use std::sync::Arc;

use itertools::Itertools;

use super::LeftOutReason;
use crate::cpu::catalog::{Catalog, Gap, Lifetime, Name, Support};
use crate::cpu::{Component, Release, Stack};
use crate::host::{Host, Source};

/// Answers which names a pool may use.
pub(super) struct StackLimits<'a> {
    catalog: &'a Catalog,
    /// One host for each distinct stack.
    kinds: Vec<&'a Host>,
    /// The oldest release of each component that is asked for or that a host is known to run.
    pub(super) oldest: Stack,
    /// Whether a host's list can rule out a name that its release would know.
    has_lists: bool,
}

impl<'a> StackLimits<'a> {
    pub(super) fn of(catalog: &'a Catalog, hosts: &[&'a Host]) -> Self {
        let kind = |host: &&'a Host| {
            let has_names = [Source::LibvirtDomainCapabilities, Source::NodeLabels]
                .iter()
                .any(|source| host.sources.contains(source));
            let guest = host.guest.as_ref().filter(|_| has_names).map(Arc::as_ptr);
            (
                &host.stack,
                guest,
                host.machine_types.as_ref().map(Arc::as_ptr),
            )
        };
        let kinds = hosts.iter().copied().unique_by(kind).collect_vec();
        Self {
            catalog,
            oldest: kinds.iter().fold(*catalog.stack(), |oldest, host| {
                oldest.oldest(&host.releases())
            }),
            has_lists: kinds.iter().map(|host| &host.stack).any(|stack| {
                stack.qemu_flags.is_some()
                    || stack.qemu_models.is_some()
                    || stack.proxmox_models.is_some()
            }),
            kinds,
        }
    }

    /// Why the pool cannot use `name`; `None` if it can.
    pub(super) fn reason_against(&self, name: Name) -> Option<LeftOutReason> {
        if self.catalog.map_lacks(name) {
            return Some(LeftOutReason::NotInCpuMap);
        }
        let runs_proxmox = || {
            let lists = |host: &&Host| host.stack.proxmox_models.is_some();
            self.oldest.proxmox.is_some() || (self.has_lists && self.kinds.iter().any(lists))
        };
        let gap = self
            .gap(Component::Qemu, name)
            .or_else(|| self.gap(Component::Libvirt, name));
        let gap = gap.or_else(|| runs_proxmox().then(|| self.gap(Component::Proxmox, name))?);
        gap.map(LeftOutReason::Stack)
    }

    /// Why `component` cannot be relied on to know `name` on some host.
    pub(super) fn gap(&self, component: Component, name: Name) -> Option<Gap> {
        let default = Stack::DEFAULT.release(component)?;
        let oldest = default.min(self.oldest.release(component).unwrap_or(default));
        let is_everywhere = |life: Lifetime| life.since <= oldest && life.removed.is_none();
        if !component.reads(name)
            || (!self.has_lists && component.lifetime(name).is_some_and(is_everywhere))
        {
            return None;
        }
        self.kinds.iter().find_map(|host| {
            match host.support(self.catalog.stack(), component, name) {
                Some(support) => blocking(support),
                None => self.default_gap(component, name, default, &host.releases()),
            }
        })
    }

    /// Where nothing is known of a component, it is taken to be the default, or the newest if the
    /// rest of the stack is newer than that.
    fn default_gap(
        &self,
        component: Component,
        name: Name,
        default: Release,
        own: &Stack,
    ) -> Option<Gap> {
        // A name that no catalogued release has can only be the host's or a loaded map's own.
        Component::Qemu.lifetime(name)?;
        let is_newer = self.catalog.lists_newer_names() || own.is_newer_than_default();
        let release = match component.catalogued_releases() {
            Some((_, newest)) if is_newer && component != Component::Proxmox => newest,
            _ => default,
        };
        blocking(component.support(release, name))
    }
}

/// The gap that keeps a name out of a result. A release that the catalog does not cover gets the
/// benefit of the doubt for the oldest names, and for those that are newer than the catalog.
fn blocking(support: Support) -> Option<Gap> {
    match support {
        Support::Known => None,
        Support::Unsure(gap) => gap.lifetime?.absent_in.map(|_| gap),
        Support::Missing(gap) => Some(gap),
    }
}
