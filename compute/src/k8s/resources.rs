//! What a VM or a pod takes of its host for as long as it runs there.

use itertools::Itertools;

use super::Quantity;

/// Something of which a host has a limited amount.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Resource {
    /// In thousandths of a CPU. Only a scheduler counts this; hypervisors overcommit.
    Cpu,
    /// In bytes, without hugepages.
    Memory,
    /// In bytes, from the pool of this page size, or from any one pool.
    Hugepages(Option<u64>),
    /// In bytes: the part of a VM's hugepages that must come from these NUMA nodes of its host.
    NumaHugepages { nodes: Vec<u32>, page_bytes: u64 },
    /// A Node's pod slots.
    Pods,
    /// In bytes.
    EphemeralStorage,
    /// The units of a device plugin's resource.
    Extended(String),
    /// The volumes that this CSI driver has attached.
    Volumes(String),
}

/// An amount of each of some resources, sorted. Every pod and VM has one, and a list takes far less
/// memory than a map.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Resources(Vec<(Resource, u64)>);

impl Resources {
    pub(crate) fn add(&mut self, resource: Resource, amount: u64) {
        match self.place_of(&resource) {
            Ok(at) => self.0[at].1 = self.0[at].1.saturating_add(amount),
            Err(at) if amount > 0 => self.0.insert(at, (resource, amount)),
            Err(_) => {}
        }
    }

    fn place_of(&self, resource: &Resource) -> Result<usize, usize> {
        self.0.binary_search_by(|(own, _)| own.cmp(resource))
    }

    /// Adds an amount as Kubernetes writes it.
    pub(crate) fn add_quantity(&mut self, name: &str, amount: Quantity) {
        let resource = Resource::named(name);
        let units = resource.units_in(amount);
        self.add(resource, units);
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        for (resource, amount) in other.iter() {
            self.add(resource.clone(), amount);
        }
    }

    /// Takes the larger of the two amounts of each resource.
    pub(crate) fn raise_to(&mut self, other: &Self) {
        for (resource, amount) in other.iter() {
            self.add(resource.clone(), amount.saturating_sub(self.get(resource)));
        }
    }

    /// Zero for a resource that is not among these.
    pub(crate) fn get(&self, resource: &Resource) -> u64 {
        self.place_of(resource).map_or(0, |at| self.0[at].1)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Resource, u64)> {
        self.0.iter().map(|(resource, amount)| (resource, *amount))
    }
}

impl Resource {
    /// By its name in Kubernetes, such as `memory`, `hugepages-1Gi` or `nvidia.com/A10`.
    pub(crate) fn named(name: &str) -> Self {
        let page_bytes = || {
            let size: Quantity = name.strip_prefix("hugepages-")?.parse().ok()?;
            u64::try_from(size.units()).ok()
        };
        match name {
            "cpu" => Self::Cpu,
            "memory" => Self::Memory,
            "pods" => Self::Pods,
            "ephemeral-storage" => Self::EphemeralStorage,
            _ => match page_bytes() {
                Some(size) => Self::Hugepages(Some(size)),
                None => Self::Extended(name.to_owned()),
            },
        }
    }

    /// A quantity in this resource's own units. The scheduler rounds fractions up.
    pub(super) fn units_in(&self, amount: Quantity) -> u64 {
        match self {
            Self::Cpu => amount.millis(),
            _ => amount.bytes(),
        }
    }

    /// As in `16Gi of 1Gi hugepages`.
    pub(crate) fn describe(&self, amount: u64) -> String {
        let bytes = Quantity::from_bytes(amount);
        match self {
            Self::Cpu => format!("{} of CPU", Quantity::from_millis(amount)),
            // A launcher's request is exact to the byte, which nobody can read.
            Self::Memory => format!(
                "{} of memory",
                Quantity::from_bytes(amount.checked_next_multiple_of(1 << 20).unwrap_or(amount))
            ),
            Self::Hugepages(None) => format!("{bytes} of hugepages"),
            Self::Hugepages(Some(size)) => {
                format!("{bytes} of {} hugepages", Quantity::from_bytes(*size))
            }
            Self::NumaHugepages { nodes, page_bytes } => {
                let pages = Self::Hugepages(Some(*page_bytes)).describe(amount);
                format!("{pages} on NUMA node {}", nodes.iter().join(" or "))
            }
            Self::Pods if amount > 1 => {
                "two pod slots, one of them for its hotplugged volumes".to_owned()
            }
            Self::Pods => "a pod slot".to_owned(),
            Self::EphemeralStorage => format!("{bytes} of ephemeral storage"),
            Self::Extended(name) => format!("{amount} of the resource {name}"),
            Self::Volumes(driver) => {
                format!("{amount} more of the volumes that {driver} can attach")
            }
        }
    }
}
