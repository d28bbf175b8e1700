//! The devices and CPU numbers of a host that a definition names.

use std::collections::BTreeMap;

use crate::host::MappingKind;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Equipment {
    /// How many of each passthrough device it needs.
    pub(crate) devices: BTreeMap<Device, u32>,
    /// The host CPUs and NUMA nodes that the guest is bound to.
    pub(crate) bindings: Vec<Binding>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Device {
    /// By its address, or without a function for all of a slot. An unmanaged one must already be
    /// bound to `vfio-pci`.
    Pci { address: String, managed: bool },
    /// Of this type, or of one that the definition does not name.
    Mediated(Option<String>),
    /// Whichever the cluster's mapping of this name gives each host.
    Mapped { kind: MappingKind, name: String },
    /// One that no evidence of a host shows, by its description.
    Unseen(String),
}

/// Ties a guest to host CPUs or NUMA nodes by their numbers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Binding {
    pub(crate) setting: &'static str,
    pub(crate) to: BoundTo,
    /// The guest cannot run on a host whose numbers end below this.
    pub(crate) needed: u32,
    /// A host whose numbers end below this may refuse the guest.
    pub(crate) highest: u32,
}

/// What a [`Binding`] numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum BoundTo {
    Cpu,
    NumaNode,
}

impl Equipment {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Records a set of numbers that a setting names. Sets of one setting merge into one binding.
    pub(crate) fn bind(&mut self, setting: &'static str, to: BoundTo, [needed, highest]: [u32; 2]) {
        match self
            .bindings
            .iter_mut()
            .find(|known| known.setting == setting)
        {
            Some(known) => {
                known.needed = known.needed.max(needed);
                known.highest = known.highest.max(highest);
            }
            None => self.bindings.push(Binding {
                setting,
                to,
                needed,
                highest,
            }),
        }
    }
}
