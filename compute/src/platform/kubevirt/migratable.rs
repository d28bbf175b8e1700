//! What makes an instance not live-migratable, under the reasons of KubeVirt's own condition, and
//! what a requested migration adds.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::context::ObjectName;
use super::devices::{Binding, VolumeSource};
use super::launch::Launch;
use super::spec::EvictionStrategy;
use super::volumes::GIVE_VOLUMES;
use super::wire::{Dialect, MigrationState};
use crate::k8s::null_as_empty;
use crate::node::keys;
use crate::platform::ObjectKind;
use crate::vm::{Demands, Encryption, Eviction, Finding, NodeRule, Topic};

const SHUT_DOWN: &str = "stop the VM for the maintenance";
const ALLOW_BRIDGE: &str = "allow-pod-bridge-network-live-migration";

/// A VirtualMachineInstanceMigration.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Migration {
    #[serde(default)]
    metadata: ObjectName,
    spec: MigrationSpec,
    status: Option<MigrationStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MigrationSpec {
    vmi_name: String,
    #[serde(deserialize_with = "null_as_empty")]
    added_node_selector: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct MigrationStatus {
    phase: Option<String>,
    migration_state: Option<MigrationState>,
}

/// A migration that is neither Succeeded nor Failed.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct UnfinishedMigration {
    /// Its `addedNodeSelector`, which does not outlast it.
    selector: BTreeMap<String, String>,
    /// The node that it has chosen, or else the one that it asks for.
    pub(super) target: Option<String>,
}

impl Migration {
    /// Its instance and where that is to go, unless it has ended.
    pub(super) fn into_unfinished(self) -> Option<(ObjectName, UnfinishedMigration)> {
        let MigrationStatus {
            phase,
            migration_state,
        } = self.status.unwrap_or_default();
        let instance = ObjectName {
            name: self.spec.vmi_name,
            ..self.metadata
        };
        let selector = self.spec.added_node_selector;
        let chosen = migration_state.and_then(|state| state.target_node);
        let target = chosen.filter(|name| !name.is_empty());
        let target = target.or_else(|| selector.get(keys::HOSTNAME).cloned());
        let has_ended = matches!(phase.as_deref(), Some("Succeeded" | "Failed"));
        (!has_ended).then_some((instance, UnfinishedMigration { selector, target }))
    }
}

impl Launch<'_> {
    /// Narrows the targets by the instance's unfinished migration. On a clash the pod's own selector
    /// wins without a word.
    pub(super) fn add_migration_selector(&self, instance: &str, demands: &mut Demands) {
        let target = &mut demands.placement.target;
        for (key, value) in self
            .context
            .migrations
            .get(self.namespace, instance)
            .into_iter()
            .flat_map(|migration| &migration.selector)
        {
            let has_key = |rule: &NodeRule| {
                rule.to_string()
                    .split_once('=')
                    .is_some_and(|(own, _)| own == key)
            };
            if !target
                .iter()
                .filter(|rule| !matches!(rule, NodeRule::Affinity(_)))
                .any(has_key)
            {
                target.push(NodeRule::Selector(key.clone(), value.clone()));
            }
        }
    }

    /// Records every reason, in the order in which KubeVirt looks for its first. `can_move` says of
    /// a volume, by its name and its claim's, what the VM or the instance itself shows.
    pub(super) fn add_pins(
        &self,
        demands: &mut Demands,
        can_move: impl Fn(&str, &str) -> Option<bool>,
    ) {
        self.pin_by_network(demands);
        self.pin_by_devices(demands);
        for encryption in demands.encryption.clone() {
            let reason = match encryption {
                Encryption::Tdx => "TDX",
                Encryption::SecureExecution => "SecureExecution",
                _ => "SEV",
            };
            let why = format!("{reason}NotLiveMigratable: its memory is encrypted");
            demands.pin(Topic::Encryption, why, SHUT_DOWN);
        }
        if self.spec.has_hyperv_passthrough() {
            demands.pin(
                Topic::Features,
                "HypervPassthroughNotLiveMigratable: it takes its host's Hyper-V features",
                "list the features under domain.features.hyperv in place of hypervPassthrough",
            );
        }
        self.pin_by_disks(demands, can_move);
    }

    pub(super) fn eviction(&self) -> Eviction {
        match (self.spec.eviction_strategy, self.dialect) {
            // Deckhouse's own controller migrates the VMs that an eviction marks.
            (None | Some(EvictionStrategy::External), Dialect::Deckhouse)
            | (Some(EvictionStrategy::LiveMigrate), _) => Eviction::Migrate,
            (Some(EvictionStrategy::LiveMigrateIfPossible), _) => Eviction::MigrateOrShutDown,
            (Some(EvictionStrategy::External), _) => Eviction::External,
            (Some(EvictionStrategy::None) | None, _) => Eviction::ShutDown,
        }
    }

    /// Only the pod network counts; a secondary one, even by SR-IOV, never blocks.
    fn pin_by_network(&self, demands: &mut Demands) {
        let masquerade = "give the VM an interface on the pod network with `masquerade: {}`";
        let (attachment, remedy) = match self.pod_interface().map(|interface| &interface.binding) {
            None | Some(Binding::Masquerade | Binding::Passt) => return,
            Some(Binding::Bridge) if self.annotation(ALLOW_BRIDGE).is_some() => return,
            Some(Binding::Bridge) => (
                "a bridge, which is also the default".to_owned(),
                format!(
                    "{masquerade}; if the network keeps a pod's address, annotate the template with kubevirt.io/{ALLOW_BRIDGE} instead"
                ),
            ),
            Some(Binding::Plugin(name)) => match self.config().network.plugins.get(name) {
                Some(plugin) if plugin.migration.is_some() => return,
                None if !self.context.has_config() => {
                    return demands.migration_remarks.add_unknown(Finding::new(
                        Topic::Definition,
                        format!("only the KubeVirt object says whether the binding plugin {name} migrates"),
                        "also give the output of `kubectl get kubevirt -A -o yaml`",
                    ));
                }
                _ => (
                    format!("the plugin {name}, which declares no migration"),
                    format!(
                        "{masquerade}, or set `migration: {{}}` under network.binding.{name} in the KubeVirt object"
                    ),
                ),
            },
            Some(Binding::Sriov | Binding::Unset) => (
                "a binding that does not migrate".to_owned(),
                masquerade.to_owned(),
            ),
        };
        let why = format!("InterfaceNotLiveMigratable: it is on the pod network by {attachment}");
        demands.pin(Topic::Definition, why, remedy);
    }

    fn pin_by_devices(&self, demands: &mut Demands) {
        let (config, devices) = (self.config(), &self.spec.domain.devices);
        let remedy = match (devices.gpus(), devices.host_devices()) {
            ([], []) => return,
            ([gpu], [])
                if gpu
                    .resource_name()
                    .is_some_and(|name| config.is_mediated_device(name)) =>
            {
                if config.enables("VGPULiveMigration") {
                    return;
                }
                format!("turn on the feature gate VGPULiveMigration, or {SHUT_DOWN}")
            }
            _ => format!("remove the device from the VM or its instancetype, or {SHUT_DOWN}"),
        };
        demands.pin(
            Topic::Devices,
            "HostDeviceNotLiveMigratable: it has a host device or a GPU",
            remedy,
        );
    }

    fn pin_by_disks(&self, demands: &mut Demands, can_move: impl Fn(&str, &str) -> Option<bool>) {
        for volume in &self.spec.volumes {
            let name = &volume.name;
            let (what, remedy) = match &volume.source {
                VolumeSource::UnsharedHostDisk => (
                    "a hostDisk that is not shared",
                    "move the disk to a ReadWriteMany claim, or set `shared: true` if every node mounts its path",
                ),
                VolumeSource::Claim(claim) => {
                    let of_claim = || {
                        self.context
                            .claims
                            .get(self.namespace, claim)?
                            .modes
                            .is_shared()
                    };
                    match can_move(name, claim).or_else(of_claim) {
                        Some(true) => continue,
                        Some(false) => (
                            "a claim without ReadWriteMany",
                            "move the disk to a ReadWriteMany claim, for a running VM with `updateVolumesStrategy: Migration`",
                        ),
                        None => {
                            let look = self.context.how_to_show(ObjectKind::Claim, GIVE_VOLUMES);
                            let doubt = "its claims are ReadWriteMany";
                            demands.unshown.add_storage(doubt, claim, &look);
                            continue;
                        }
                    }
                }
                _ => continue,
            };
            demands.pin(
                Topic::Definition,
                format!("DisksNotLiveMigratable: its volume {name} is {what}"),
                remedy,
            );
        }
    }
}

/// Records the platform's own reason against a migration, unless a pin explains it already.
pub(super) fn pin_as_reported(demands: &mut Demands, reason: &str) {
    if !demands
        .pins
        .iter()
        .any(|pin| pin.message.starts_with(reason))
    {
        let remedy =
            format!("see the message of that condition in `kubectl describe`, or {SHUT_DOWN}");
        demands.pin(
            Topic::Definition,
            format!("{reason}: its status reports it"),
            remedy,
        );
    }
}
