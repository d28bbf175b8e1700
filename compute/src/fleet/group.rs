//! Groups of like hosts. A fleet has few distinct CPUs, so every analysis works on these.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::LabelDoubt;
use crate::cpu::{Evidence, FeatureSet, Level, Offer, Vendor, has_models};
use crate::host::Host;
use crate::text::{count, some_of};

/// Hosts that offer a guest the same CPU, address width and machine types. Their clocks,
/// kernels and, on x86, CPU signatures may differ.
#[derive(Clone, Debug)]
pub struct Group<'a> {
    /// Sorted by name, and never empty.
    hosts: Vec<&'a Host>,
}

/// A group as results name it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct GroupSummary<'a> {
    /// A short description of the CPU.
    pub cpu: String,
    /// The hosts' names, sorted.
    pub hosts: Vec<&'a str>,
}

/// Sorts hosts into groups: by architecture and vendor, and then the poorest CPU first.
pub fn groups<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> Vec<Group<'a>> {
    let (mut guests, mut machines) = (Numbering::default(), Numbering::default());
    let mut alike = HashMap::<_, Vec<_>>::new();
    for host in hosts {
        let cpu = &*host.cpu;
        // A hypervisor that lists only models leaves the features to the silicon.
        let silicon = host.offer().filter(|o| o.evidence == Evidence::Silicon);
        let key = (
            (&host.arch, host.vendor()),
            host.guest.as_ref().map(|guest| guests.of(guest)),
            silicon.map(|offer| (offer.features, offer.unknown)),
            // Where only passthrough works, the very part must match.
            (!has_models(&host.arch)).then_some((cpu.model, cpu.stepping, &cpu.brand)),
            (host.physical_address_bits(), &cpu.xsave_layout),
            host.machine_types.as_ref().map(|types| machines.of(types)),
            (LabelDoubt::about(host), host.lacks_kvm()),
        );
        alike.entry(key).or_default().push(host);
    }
    let mut groups: Vec<_> = alike.into_values().map(Group::new).collect();
    groups.sort_by_cached_key(|group| {
        let host = group.first();
        let richness = host.offer().map(|offer| offer.features.len());
        (&host.arch, host.vendor(), richness, &host.name)
    });
    groups
}

/// Numbers equal values alike, and hashes each shared one only once.
pub(crate) struct Numbering<'a, T: ?Sized> {
    by_address: HashMap<*const T, usize>,
    by_value: HashMap<&'a T, usize>,
}

impl<T: ?Sized> Default for Numbering<'_, T> {
    fn default() -> Self {
        Self {
            by_address: HashMap::new(),
            by_value: HashMap::new(),
        }
    }
}

impl<'a, T: ?Sized + Eq + Hash> Numbering<'a, T> {
    pub(crate) fn of(&mut self, value: &'a Arc<T>) -> usize {
        let next = self.by_value.len();
        let entry = self.by_address.entry(Arc::as_ptr(value));
        *entry.or_insert_with(|| *self.by_value.entry(value).or_insert(next))
    }
}

impl<'a> Group<'a> {
    fn new(mut hosts: Vec<&'a Host>) -> Self {
        hosts.sort_by_key(|host| &host.name);
        Self { hosts }
    }

    /// A group of a single host.
    pub fn of_one(host: &'a Host) -> Self {
        Self::new(vec![host])
    }

    /// Sorted by name.
    pub fn hosts(&self) -> &[&'a Host] {
        &self.hosts
    }

    /// The host that stands for the group.
    pub fn first(&self) -> &'a Host {
        self.hosts[0]
    }

    /// The hosts' names, sorted.
    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.hosts.iter().map(|host| host.name.as_str())
    }

    /// What each of the hosts can give a guest.
    pub fn offer(&self) -> Option<Offer<'a>> {
        self.first().offer()
    }

    /// The maker of the hosts' CPUs.
    pub fn vendor(&self) -> Option<&'a Vendor> {
        self.first().vendor()
    }

    /// A short description of the CPU, such as its model or brand.
    pub fn cpu(&self) -> String {
        let host = self.first();
        let model = host.guest.as_ref().and_then(|g| g.host_model.as_ref());
        let brands: BTreeSet<_> = self
            .hosts
            .iter()
            .filter_map(|h| h.cpu.brand.as_ref())
            .collect();
        match (model, brands.first()) {
            (Some(model), _) => model.name.clone(),
            (None, Some(brand)) if brands.len() == 1 => (*brand).clone(),
            (None, Some(brand)) => format!("{brand} and {}", count(brands.len() - 1, "like CPU")),
            (None, None) => {
                let level = self.offer().and_then(|offer| Level::of(offer.features));
                let kind = level.map_or_else(|| host.arch.to_string(), |level| level.to_string());
                self.vendor()
                    .map_or(kind.clone(), |vendor| format!("{vendor} {kind}"))
            }
        }
    }

    /// The group as results name it.
    pub fn summary(&self) -> GroupSummary<'a> {
        GroupSummary {
            cpu: self.cpu(),
            hosts: self.names().collect(),
        }
    }

    /// Divides the group by something in which its hosts differ, in the order of their first hosts.
    pub(crate) fn split_by<K: Eq + Hash>(&self, mut key: impl FnMut(&'a Host) -> K) -> Vec<Self> {
        let mut parts = indexmap::IndexMap::<K, Vec<_>>::new();
        for host in &self.hosts {
            parts.entry(key(host)).or_default().push(*host);
        }
        parts.into_values().map(Self::new).collect()
    }
}

/// A name for each group that no other of them has: its CPU and, where groups share that, what
/// tells them apart.
pub fn distinct_names(groups: &[Group]) -> Vec<String> {
    let cpus: Vec<_> = groups.iter().map(Group::cpu).collect();
    let mut alike = HashMap::<&str, Vec<&Group>>::new();
    for (cpu, group) in cpus.iter().zip(groups) {
        alike.entry(cpu).or_default().push(group);
    }
    let name = |(cpu, group): (&String, &Group)| {
        let twins = &alike[cpu.as_str()];
        let offers = twins.iter().filter_map(|twin| twin.offer());
        let any = FeatureSet::union(offers.map(|offer| offer.features));
        let lacking = group
            .offer()
            .map(|offer| any - offer.features)
            .unwrap_or_default();
        let width = group.first().physical_address_bits();
        match width {
            _ if !lacking.is_empty() => format!("{cpu} without {}", some_of(lacking.iter(), 2)),
            Some(bits)
                if twins
                    .iter()
                    .any(|twin| twin.first().physical_address_bits() > width) =>
            {
                format!("{cpu} with {bits} address bits")
            }
            _ => cpu.clone(),
        }
    };
    let names: Vec<_> = cpus.iter().zip(groups).map(name).collect();
    let mut uses = HashMap::<&str, usize>::new();
    names
        .iter()
        .for_each(|name| *uses.entry(name).or_default() += 1);
    let unique = |(name, group): (&String, &Group)| match uses[name.as_str()] {
        1 => name.clone(),
        _ => format!("{name}, like {}", group.first().name),
    };
    names.iter().zip(groups).map(unique).collect()
}

/// The names of these groups' hosts, sorted.
pub(crate) fn names_in<'a: 'g, 'g>(
    groups: impl IntoIterator<Item = &'g Group<'a>>,
) -> Vec<&'a str> {
    let mut names: Vec<_> = groups.into_iter().flat_map(Group::names).collect();
    // A stable sort merges the runs that are already sorted.
    names.sort_unstable();
    names
}
