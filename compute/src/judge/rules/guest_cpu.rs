//! The CPU that a guest gets from its definition and its first host.

use super::names::Names;
use super::platform::{newest_machine_type, resolve_machine_type};
use crate::baseline::{ModelKind, Options, Pool, Selection};
use crate::cpu::catalog::Catalog;
use crate::cpu::{FeatureSet, INVTSC, Vendor, has_models};
use crate::fleet::Group;
use crate::host::Host;
use crate::vm::{Clock, GuestCpu, GuestDemands};

impl GuestCpu {
    /// A guest with a pool's model, address width and machine type.
    pub(crate) fn of_pool(pool: &Pool) -> Self {
        let clock = pool
            .tsc_frequency_hz
            .map_or(Clock::OfFirstHost, Clock::FixedHz);
        Self {
            arch: pool.arch.clone(),
            model: pool
                .model
                .clone()
                .filter(|_| pool.model_kind != ModelKind::Passthrough),
            require: pool.features.clone(),
            disable: pool.disable.clone(),
            passthrough: pool.model_kind == ModelKind::Passthrough,
            physical_address_bits: pool.physical_address_bits,
            clock: if pool.features.contains(INVTSC) {
                clock
            } else {
                Clock::Free
            },
            machine_type: pool.machine_type.clone(),
            ..Self::default()
        }
    }

    /// A guest that takes all that `options` leave of what a host offers, as `host-model`
    /// does. It has `invtsc` only if that is kept by name, since it ties a guest to one frequency.
    pub(crate) fn of_host(catalog: &Catalog, host: &Host, options: &Options) -> Self {
        let mut options = options.clone();
        if !options.keep.contains(INVTSC) {
            options.drop.insert(INVTSC);
        }
        let Some(offer) = host.offer() else {
            return Self {
                arch: host.arch.clone(),
                passthrough: !has_models(&host.arch),
                ..Self::default()
            };
        };
        let require = Group::of_one(host).gives(catalog, &options);
        let possible = offer.features | offer.unknown;
        let possible = Selection::of(catalog, &possible, host.vendor(), offer.evidence, &options);
        Self {
            arch: host.arch.clone(),
            unknown: possible.features & offer.unknown,
            passthrough: !has_models(&host.arch),
            physical_address_bits: host.physical_address_bits(),
            clock: if require.contains(INVTSC) {
                Clock::OfFirstHost
            } else {
                Clock::Free
            },
            machine_type: newest_machine_type(host, ""),
            require,
            ..Self::default()
        }
    }
}

impl GuestDemands {
    /// The CPU that a start on a host asks for, and the features that it starts without there.
    pub(in crate::judge) fn stated_cpu(
        &self,
        catalog: &Catalog,
        host: &Host,
    ) -> (GuestCpu, FeatureSet) {
        let mut cpu = self.cpu.clone();
        let names = Names {
            catalog,
            demands: self,
            host,
        };
        if let Some(model) = names.fallback_model() {
            cpu.model = Some(model.to_owned());
        }
        if self.nesting {
            let has_svm = host
                .offer()
                .is_some_and(|offer| offer.features.contains("svm"));
            let is_amd = matches!(host.vendor(), Some(Vendor::Amd | Vendor::Hygon));
            cpu.require
                .insert(if has_svm || is_amd { "svm" } else { "vmx" });
        }
        // Where the evidence shows no nesting bit at all, nothing says that one is missing.
        if self.platform.enforces_cpu
            && host.offer().is_some_and(|offer| offer.shows_nesting_bits())
        {
            cpu.require |= &nesting_bits(catalog, &cpu);
        }
        let dropped = self.drop_unenforced(catalog, host, &mut cpu);
        (cpu, dropped)
    }

    /// The CPU that the guest has once it has started on a host.
    pub(in crate::judge) fn running_cpu(&self, catalog: &Catalog, host: &Host) -> GuestCpu {
        let (mut cpu, dropped) = self.stated_cpu(catalog, host);
        if let Some((model, features)) = &self.first_cpu {
            // The guest had only as much of the model as its first host offered, and it runs here.
            if let Some((model, offer)) = catalog.model(model).zip(host.offer()) {
                cpu.require |= &(catalog.demands(model) & offer.features);
            }
            // A selector that the guest's own Node does not meet is stale, and is reported as such.
            match host.offer().filter(|_| host.node.is_some()) {
                Some(offer) => cpu.require |= &(features & offer.features),
                None => cpu.require |= features,
            }
        } else if let Some(options) = &self.host_cpu {
            let mut options = options.clone();
            options.drop |= &cpu.disable;
            let of_host = GuestCpu::of_host(catalog, host, &options);
            cpu.require |= &of_host.require;
            cpu.unknown = of_host.unknown;
            cpu.passthrough |= of_host.passthrough;
            if self.is_generic_vm {
                cpu.clock = of_host.clock;
            }
        }
        if let Some(offer) = host.offer() {
            let mut optional = self.optional.clone();
            // libvirt and QEMU leave invtsc off unless the frequency is fixed.
            if cpu.clock == Clock::Free {
                optional.remove(INVTSC);
            }
            cpu.require |= &(&optional & offer.features);
            optional |= &nesting_bits(catalog, &cpu);
            cpu.require |= &(&optional & offer.features);
            cpu.unknown |= &(optional & &offer.hidden(catalog));
            cpu.unknown |= &(dropped & &offer.possible(catalog));
        }
        if let Some(limit) = self.host_width_limit {
            cpu.physical_address_bits = host.physical_address_bits().map(|bits| bits.min(limit));
        }
        let default = self.platform.default_machine_type;
        cpu.machine_type = match cpu.machine_type.as_deref() {
            Some(name) => resolve_machine_type(host, name),
            None => default
                .and_then(|alias| resolve_machine_type(host, alias))
                .or_else(|| newest_machine_type(host, "")),
        };
        cpu
    }
}

/// What a named model adds for a guest that runs guests of its own: its `vmx-*` bits, or the
/// features of `svm`. No definition lists them, but a target must have those that the guest got.
fn nesting_bits(catalog: &Catalog, cpu: &GuestCpu) -> FeatureSet {
    let Some(model) = cpu.model.as_deref().and_then(|name| catalog.model(name)) else {
        return FeatureSet::new();
    };
    let mut bits = FeatureSet::new();
    if cpu.require.contains("vmx") {
        bits |= &model.qemu_nested;
    }
    if cpu.require.contains("svm") {
        let needs_svm = |name: &&str| {
            let feature = catalog.feature(name);
            feature.is_some_and(|feature| feature.needs.iter().any(|need| need == "svm"))
        };
        bits.extend(
            model
                .qemu
                .as_ref()
                .unwrap_or(&model.libvirt)
                .iter()
                .filter(needs_svm),
        );
    }
    bits - &cpu.disable
}
