//! Finds the hosts of which the CPU rules say the same.
//!
//! Nodes of one make often differ in a few features, by their microcode or their kernel. Such Nodes
//! are one family, which is divided only by the features that a guest is about.

use std::sync::Arc;

use foldhash::HashMap;

use super::host_set::Partition;
use super::{HostId, HostIndex, HostSet};
use crate::cpu::catalog::Catalog;
use crate::cpu::{FeatureSet, HypervisorCaps};
use crate::fleet::{LabelDoubt, Numbering};
use crate::host::Host;

pub(super) struct CpuIndex {
    /// Equal in all that the rules about a guest read.
    pub(super) cpus: Partition,
    /// As `cpus`, but for the features in which a family's hosts differ.
    pub(super) kin: Partition,
    /// As `cpus`, and in all else that the rules read of the host that a VM leaves.
    pub(super) sources: Partition,
    /// The targets of each class of `kin`.
    pub(super) families: Vec<Family>,
}

pub(super) struct Family {
    pub(super) first: HostId,
    pub(super) hosts: HostSet,
    /// What any of the hosts offers.
    offered: FeatureSet,
    /// The features that only some offer, each with those hosts.
    uneven: Vec<(String, HostSet)>,
}

impl CpuIndex {
    /// Real hosts each measure a TSC frequency of their own, which matters only `with_clocks`.
    pub(super) fn new(index: &HostIndex, catalog: &Catalog, with_clocks: bool) -> Self {
        // The rules read these of a host whatever the guest asks for.
        let always_read = catalog.generation_features()
            | &catalog.vmx_bits
            | &FeatureSet::from_iter([
                "arch-capabilities",
                "avx",
                "clwb",
                "pku",
                "sse4.2",
                "svm",
                "vaes",
                "vmx",
            ]);
        let mut masked = HashMap::default();
        let mut without_features = |guest: &Arc<HypervisorCaps>| {
            let mask = || {
                let mut guest = HypervisorCaps::clone(guest);
                guest.features &= &always_read;
                guest
                    .host_model
                    .iter_mut()
                    .for_each(|it| it.require = FeatureSet::new());
                Arc::new(guest)
            };
            Arc::clone(masked.entry(Arc::as_ptr(guest)).or_insert_with(mask))
        };
        let of_family = |host: &Host| match (&host.guest, &host.node) {
            (Some(guest), Some(_)) => Some(without_features(guest)),
            (guest, _) => guest.clone(),
        };
        let family_guests: Vec<_> = index.hosts().map(of_family).collect();
        let (mut guests, mut machines, mut stacks) =
            <(Numbering<_>, Numbering<_>, Numbering<_>)>::default();
        let kin = Partition::by(index.hosts().zip(&family_guests).map(|(host, guest)| {
            let offer = (
                guest.as_ref().map(|guest| guests.of(guest)),
                host.guest.as_ref().map(|guest| guest.features.is_empty()),
                host.machine_types.as_ref().map(|types| machines.of(types)),
                stacks.of(&host.stack),
            );
            let clock = host.tsc.map(|tsc| with_clocks.then_some(tsc));
            (offer, clock, other_facts(host))
        }));
        let hosts = || (0..).map(HostId).zip(index.hosts());
        let cpus = Partition::by(hosts().map(|(id, host)| {
            (
                kin.class_of(id),
                host.guest.as_ref().map(|it| guests.of(it)),
            )
        }));
        let sources = Partition::by(hosts().map(|(id, host)| {
            let node = host.node.as_ref();
            (
                cpus.class_of(id),
                node.map(|it| (it.ready, it.is_marked_unschedulable())),
                [index.attachments(), index.peers()].map(|it| it.class_of(id)),
            )
        }));
        let family = |(first, hosts): (_, HostSet)| {
            let features = |id| index.host(id).offer().map(|offer| offer.features);
            let distinct = || cpus.divide(&hosts).filter_map(|(id, _)| features(id));
            let offered = FeatureSet::union(distinct());
            let uneven = &offered - &FeatureSet::intersection(distinct()).unwrap_or_default();
            let offering =
                |name| hosts.filter(|id| features(id).is_some_and(|it| it.contains(name)));
            Family {
                first,
                uneven: uneven
                    .iter()
                    .map(|name| (name.to_owned(), offering(name)))
                    .collect(),
                offered,
                hosts,
            }
        };
        Self {
            families: kin.divide(&index.targets).map(family).collect(),
            cpus,
            kin,
            sources,
        }
    }
}

/// All else that the rules about a guest read of a host.
fn other_facts(host: &Host) -> impl Eq + std::hash::Hash {
    let evidence = (&host.sources, LabelDoubt::about(host), host.lacks_kvm());
    let sev = &host.sev;
    let encryption = [
        sev.sev,
        sev.es,
        sev.snp,
        sev.cpu.sev,
        host.tdx,
        host.secure_execution,
    ];
    (
        (&host.arch, &host.cpu, &host.arm_kvm),
        evidence,
        encryption,
        host.kernel_series(),
        host.node.as_ref().map(|node| node.has_virt_handler()),
        [host.kernel.realtime, host.cpu_manager],
    )
}

impl Family {
    /// The hosts that offer all of these features.
    pub(super) fn offering(&self, features: &FeatureSet) -> HostSet {
        if !features.is_subset(&self.offered) {
            return HostSet::default();
        }
        let wanted = self
            .uneven
            .iter()
            .filter(|(name, _)| features.contains(name));
        wanted.fold(self.hosts.clone(), |hosts, (_, offering)| hosts & offering)
    }

    /// Divides some of the hosts by the features that are `read`, or with `None` by all.
    pub(super) fn divide(&self, hosts: HostSet, read: Option<&FeatureSet>) -> Vec<HostSet> {
        let mut parts = vec![hosts];
        for (name, offering) in &self.uneven {
            if read.is_none_or(|read| read.contains(name)) {
                let halves = parts
                    .into_iter()
                    .flat_map(|part| [&part & offering, part - offering]);
                parts = halves.filter(|part| !part.is_empty()).collect();
            }
        }
        parts
    }
}
