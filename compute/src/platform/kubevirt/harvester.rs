//! What Harvester does to VMs beyond what KubeVirt does.

use std::collections::BTreeMap;

use super::launch::Launch;
use crate::cpu::Distribution;
use crate::k8s::Quantity;
use crate::vm::{Demands, Finding, NodeRule, Topic};

const STRATEGY_LABEL: &str = "harvesterhci.io/maintain-mode-strategy";

impl Launch<'_> {
    /// Harvester's webhook derives a new VM's requests from its limits, by default a tenth of the
    /// CPU and two thirds of the memory.
    pub(super) fn overcommit_as_harvester(&mut self) {
        if self.is_stored || self.release().distribution != Distribution::Harvester {
            return;
        }
        let is_dedicated = self.spec.dedicated_cores() == Some(true);
        let resources = &mut self.spec.domain.resources;
        let cpu = resources
            .limits
            .cpu
            .map(|it| Quantity::from_millis(it.millis() / 10));
        let memory = resources
            .limits
            .memory
            .map(|it| Quantity::from_bytes(it.bytes() / 3 * 2));
        if !is_dedicated {
            // The guest keeps the memory of its limit.
            let guest = &mut self.spec.domain.memory.guest;
            *guest = guest.or(resources.limits.memory);
            resources.requests.cpu = cpu.or(resources.requests.cpu);
            resources.requests.memory = memory.or(resources.requests.memory);
        }
    }

    /// For the nodes of Harvester, whose upgrade takes any node selector for a bar to migration.
    pub(super) fn harvester_upgrade_warning(&self) -> Option<(NodeRule, Finding)> {
        (!self.spec.node_selector.is_empty()).then(|| {
            let is_managed = NodeRule::Selector("harvesterhci.io/managed".to_owned(), "true".to_owned());
            let warning = Finding::new(
                Topic::Eviction,
                "an upgrade of Harvester shuts it down or refuses to begin, as its instance has a nodeSelector",
                "before an upgrade, write the selector as node affinity, and restart the VM",
            );
            (is_managed, warning)
        })
    }
}

/// `kubectl drain` ignores the label, but Harvester's admins use its maintenance mode.
pub(super) fn warn_of_maintenance_mode(labels: &BTreeMap<String, String>, demands: &mut Demands) {
    if let Some(strategy) = labels
        .get(STRATEGY_LABEL)
        .filter(|it| it.starts_with("Shutdown"))
    {
        demands.migration_remarks.warn(Finding::new(
            Topic::Eviction,
            format!("Harvester's maintenance mode shuts it down, as its label {STRATEGY_LABEL} is {strategy}"),
            "migrate it before the maintenance, or set that label to Migrate",
        ));
    }
}
