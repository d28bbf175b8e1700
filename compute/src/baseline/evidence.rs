//! What the hosts of a pool say together: their features, their generation, the models they run.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;

use super::Profile;
use crate::cpu::catalog::{Catalog, Feature, Model, is_obsolete};
use crate::cpu::{Evidence, FeatureSet, HypervisorCaps, Vendor, Withheld};
use crate::host::Host;

/// What QEMU or KVM can give a guest on a CPU that lacks it, beside the bits of an MSR.
const EMULATED: &str = "amd-no-ssb amd-ssbd amd-stibp arat arch-capabilities cmp_legacy hypervisor \
    ibpb ibpb-brtype ibrs lfence-always-serializing null-sel-clr-base overflow-recov sbpb spec-ctrl \
    srso-no ssbd stibp succor svme-addr-chk tsc-deadline tsc_adjust umip virt-ssbd x2apic";

/// KVM makes up each vendor's speculation controls only on the other's CPUs.
fn is_vendors_own(feature: &str, vendor: Option<&Vendor>) -> bool {
    match feature {
        "spec-ctrl" | "ssbd" | "stibp" => vendor == Some(&Vendor::Intel),
        "amd-ssbd" | "amd-stibp" | "ibpb" | "ibrs" => {
            matches!(vendor, Some(Vendor::Amd | Vendor::Hygon))
        }
        _ => false,
    }
}

/// One host for each distinct body of evidence. Readers share that among like hosts.
pub(super) struct HostKinds<'a>(Vec<&'a Host>);

/// The address of the evidence that a host's offer comes from.
pub(super) fn offer_address(host: &Host) -> usize {
    match (&host.guest, host.offer().map(|offer| offer.evidence)) {
        (Some(guest), Some(Evidence::Hypervisor)) => Arc::as_ptr(guest).addr(),
        _ => Arc::as_ptr(&host.cpu).addr(),
    }
}

/// What every x86 host has although `features` does not list it. Older KubeVirt labels only what
/// lies beyond Penryn, and no guest could boot with the rest disabled.
pub(crate) fn unlisted_base(catalog: &Catalog, features: &FeatureSet) -> FeatureSet {
    let penryn = catalog
        .model("Penryn")
        .filter(|_| !features.contains("fpu"));
    penryn.map_or_else(FeatureSet::new, |penryn| {
        (catalog.demands(penryn) | &penryn.libvirt) - features
    })
}

impl<'a> HostKinds<'a> {
    pub(super) fn of(hosts: &[&'a Host]) -> Self {
        // A guest that gives no features still lists the usable models. Node labels give each host
        // a `Cpu` of its own, but an empty one.
        let kind = |host: &&Host| {
            let cpu = (!host.cpu.features.is_empty()).then_some(Arc::as_ptr(&host.cpu));
            (cpu, host.guest.as_ref().map(Arc::as_ptr))
        };
        Self(hosts.iter().copied().unique_by(kind).collect())
    }

    /// What is common, what is undecided, and what that rests on.
    pub(super) fn intersect(&self, catalog: &Catalog) -> (FeatureSet, FeatureSet, Evidence) {
        let offers: Option<Vec<_>> = self.0.iter().map(|host| host.offer()).collect();
        let offers = offers.unwrap_or_default();
        let mut common =
            FeatureSet::intersection(offers.iter().map(|o| o.features)).unwrap_or_default();
        let possible: Vec<_> = offers.iter().map(|o| o.features | o.unknown).collect();
        let possible = FeatureSet::intersection(&possible).unwrap_or_default();
        // A feature proves what it builds on: Linux shows AMX only with `xfd`, which it never shows.
        let present = common.iter().filter_map(|name| catalog.feature(name));
        let foundations: FeatureSet = present.flat_map(|feature| &feature.builds_on).collect();
        common |= &(foundations & &possible);

        let evidence = offers.iter().map(|offer| offer.evidence);
        let evidence = evidence.reduce(|a, b| if a == b { a } else { Evidence::Mixed });
        let from_nodes = self.0.iter().all(|host| host.node.is_some());
        let without_offers = if from_nodes {
            Evidence::Hypervisor
        } else {
            Evidence::Silicon
        };
        let undecided = possible - &common;
        (common, undecided, evidence.unwrap_or(without_offers))
    }

    /// What every host has by design: what it offers, and what the model that is named after its
    /// CPU has.
    pub(super) fn by_design(&self, catalog: &Catalog) -> FeatureSet {
        let designs = self.0.iter().filter_map(|host| {
            let mut models = catalog.every_model().iter();
            let namesake =
                models.find(|model| model.qemu.is_some() && model.is_named_after(&host.cpu));
            let demands = namesake.map(|model| catalog.demands(model));
            Some(demands.unwrap_or_default() | host.offer()?.features)
        });
        designs.reduce(|a, b| a & &b).unwrap_or_default()
    }

    /// What some host's kernel keeps from guests although its silicon has it. The `safe` profile
    /// adds what a kernel update will take from a host whose hypervisor offers it today.
    pub(super) fn withheld(&self, profile: Profile) -> Vec<(&'static str, Withheld)> {
        let of_host = |host: &&Host| {
            let offer = host
                .offer()
                .filter(|o| profile == Profile::Safe || o.evidence == Evidence::Silicon)?;
            let mut errata = Withheld::errata(host.vendor(), host.cpu.family, offer.features);
            // A machine that is yet to be bought comes with today's microcode.
            let is_new = host.hypothetical;
            errata.retain(|(_, why)| {
                !(host.cpu.has_fix_for(*why) || (is_new && *why == Withheld::RdseedErratum))
            });
            if offer.evidence == Evidence::Silicon {
                errata.extend(Withheld::by_kvm());
            }
            Some(errata)
        };
        let errata: BTreeSet<_> = self.0.iter().filter_map(of_host).flatten().collect();
        errata.into_iter().collect()
    }

    /// Those of `features` that some host's CPU is not known to have by itself.
    pub(super) fn emulated(&self, catalog: &Catalog, features: &FeatureSet) -> FeatureSet {
        let (unknown, known): (Vec<&Host>, Vec<&Host>) =
            self.0.iter().partition(|it| it.cpu.features.is_empty());
        let silicon = FeatureSet::intersection(known.iter().map(|host| &host.cpu.features));
        let mut emulated = features - silicon.as_ref().unwrap_or(features);
        if !unknown.is_empty() {
            let is_own = |name| unknown.iter().all(|it| is_vendors_own(name, it.vendor()));
            let is_capability = |it: &Feature| it.needs.iter().any(|n| n == "arch-capabilities");
            emulated.extend(features.iter().filter(|name| {
                EMULATED.split(' ').any(|it| it == *name) && !is_own(*name)
                    || catalog.feature(name).is_some_and(is_capability)
            }));
        }
        emulated
    }

    /// The current models, of any vendor, that run as they are on every host.
    pub(super) fn usable_models(&self, catalog: &Catalog) -> BTreeSet<String> {
        let mut listed: Option<BTreeSet<String>> = None;
        let mut by_features: Option<FeatureSet> = None;
        for host in &self.0 {
            match (model_lists(host), host.offer()) {
                (Some(guest), _) => listed
                    .get_or_insert_with(|| guest.models.clone())
                    .retain(|model| guest.models.contains(model)),
                (None, Some(offer)) => {
                    // Most Zen 5 hosts have `rdseed`, and no EPYC model runs without it.
                    let is_withheld = |feature: &str| {
                        Withheld::of(feature, host.vendor(), host.cpu.family, offer.features)
                            .is_some_and(|why| why != Withheld::RdseedErratum)
                    };
                    let common = by_features.get_or_insert_with(|| offer.features.clone());
                    *common &= offer.features;
                    *common -= &offer.features.filtered(is_withheld);
                }
                (None, None) => return BTreeSet::new(),
            }
        }
        let every_model = catalog.every_model().iter().map(|m| m.name.clone());
        let mut models = listed.unwrap_or_else(|| every_model.collect());
        if let Some(features) = by_features {
            let fits =
                |model: &Model| model.qemu.is_some() && catalog.demands(model).is_subset(&features);
            models.retain(|name| catalog.model(name).is_some_and(fits));
        }
        models.retain(|name| !is_obsolete(name));
        models
    }

    /// Whether every host that lists models would run `model` once all beyond `given` is off.
    pub(super) fn can_adapt(&self, catalog: &Catalog, model: &Model, given: &FeatureSet) -> bool {
        let lists = || self.0.iter().filter_map(|host| model_lists(host));
        // Node labels name only the usable models, and the one that libvirt calls the host.
        let is_some_hosts_model = || {
            let mut own =
                lists().filter_map(|guest| catalog.model(&guest.host_model.as_ref()?.name));
            own.any(|own| {
                own.name == model.name
                    || (!model.is_versioned() && own.generation() == model.generation())
            })
        };
        lists().all(|guest| {
            // Without a cause that a flag removes, the model may be unusable for any reason.
            let lacks_something = || !catalog.demands(model).is_subset(&guest.features);
            match guest.unusable_models.get(&model.name) {
                Some(blockers) if blockers.is_empty() => lacks_something(),
                Some(blockers) => blockers
                    .iter()
                    .all(|f| catalog.feature(f).is_some() && !given.contains(f)),
                None if guest.models.contains(&model.name) => true,
                None if guest.undecided_models.contains(&model.name) => true,
                None => {
                    guest.unusable_models.is_empty() && lacks_something() && is_some_hosts_model()
                }
            }
        })
    }
}

fn model_lists(host: &Host) -> Option<&HypervisorCaps> {
    host.guest.as_deref().filter(|guest| guest.lists_models())
}
