//! What a cluster's own manager, such as Proxmox's HA, does with a VM.

use std::collections::{BTreeMap, BTreeSet};

/// A manager that keeps a VM running, and moves it by rules of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Supervision {
    /// The manager takes the VM back to a host of the highest priority that is up.
    pub(crate) preference: Option<Preference>,
    /// The manager would not start the VM after a failure.
    pub(crate) is_left_off: bool,
    /// After a failure it starts the VM on a host of the highest of these priorities that is up.
    pub(crate) priorities: BTreeMap<String, u32>,
    /// The IDs of the VMs that go wherever this one goes, with its own. Empty if it goes alone.
    pub(crate) together: BTreeSet<String>,
    /// The hosts that the manager does not use now.
    pub(crate) unavailable: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Preference {
    /// What the cluster calls the rule, as in `HA group web`.
    pub(crate) rule: String,
    /// Of the hosts that are up, by the names that the cluster has for them. Any other comes last.
    pub(crate) priorities: BTreeMap<String, u32>,
    /// No other host is allowed at all.
    pub(crate) is_strict: bool,
    /// How to lift the preference.
    pub(crate) remedy: String,
}

impl Preference {
    /// The hosts that the manager leaves the VM on while `closed` is in maintenance. It is empty
    /// where none of the preferred ones is up.
    pub(crate) fn best(&self, closed: Option<&str>) -> BTreeSet<&str> {
        let up = || {
            self.priorities
                .iter()
                .filter(|(name, _)| Some(name.as_str()) != closed)
        };
        let highest = up().map(|(_, priority)| priority).max();
        let best = up().filter(|(_, priority)| Some(*priority) == highest);
        best.map(|(name, _)| name.as_str()).collect()
    }

    /// Whether the VM leaves this host only once that is in maintenance, and then returns to it.
    pub(crate) fn holds_on(&self, host: &str) -> bool {
        self.best(None) == BTreeSet::from([host])
    }
}
