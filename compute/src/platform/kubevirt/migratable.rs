//! What makes an instance not live-migratable, under the reasons of KubeVirt's own condition, and
//! what a requested migration adds.

use super::VirtualMachineInstance;
use super::devices::{Binding, VolumeSource};
use super::launch::Launch;
use super::spec::EvictionStrategy;
use super::volumes::GIVE_VOLUMES;
use super::wire::Dialect;
use crate::cpu::Behaviour;
use crate::k8s::node::keys;
use crate::platform::ObjectKind;
use crate::vm::{Demands, Encryption, Eviction, Finding, NodeRule, Remedy, Topic};

const SHUT_DOWN: &str = "stop the VM for the maintenance";
const ALLOW_BRIDGE: &str = "allow-pod-bridge-network-live-migration";

/// Gives a VM its migration blockers, and remembers their reasons.
struct Blockers<'d> {
    demands: &'d mut Demands,
    /// As KubeVirt's `LiveMigratable` condition spells them.
    reasons: Vec<String>,
}

impl Blockers<'_> {
    /// KubeVirt names each reason after its subject, as in `DisksNotLiveMigratable`.
    fn add(&mut self, subject: &str, topic: Topic, why: &str, remedy: impl Into<Remedy>) {
        let reason = format!("{subject}NotLiveMigratable");
        self.demands
            .block_migration(topic, format!("{reason}: {why}"), remedy);
        self.reasons.push(reason);
    }
}

impl Launch<'_> {
    /// Narrows the targets by the instance's unfinished migration. On a clash the pod's own selector
    /// wins without a word.
    pub(super) fn add_migration_selector(&self, instance: &str, demands: &mut Demands) {
        let target = &mut demands.placement.target;
        let migration = self.context.migrations.get(self.namespace, instance);
        for (key, value) in migration.iter().flat_map(|it| &it.selector) {
            let has_key = |rule: &NodeRule| match rule {
                NodeRule::Selector(own, _) | NodeRule::Imposed { key: own, .. } => own == key,
                NodeRule::Label(prefix, name) => prefix.key(name) == *key,
                NodeRule::Schedulable => keys::KUBEVIRT.key("schedulable") == *key,
                NodeRule::Arch(_) => keys::ARCH == key,
                _ => false,
            };
            let of_labels = &demands.guest.labels.target;
            if !target.iter().chain(of_labels).any(has_key) {
                target.push(NodeRule::Selector(key.clone(), value.clone()));
            }
        }
    }

    /// Records every reason, in the order in which KubeVirt looks for its first. `can_move` says of
    /// a volume, by its name and its claim's, what the VM or the instance itself shows.
    pub(super) fn add_migration_blockers(
        &self,
        demands: &mut Demands,
        can_move: impl Fn(&str, &str) -> Option<bool>,
    ) -> Vec<String> {
        let reasons = Vec::new();
        let mut blockers = Blockers { demands, reasons };
        self.block_by_network(&mut blockers);
        self.block_by_devices(&mut blockers);
        for encryption in blockers.demands.guest.encryption.clone() {
            let subject = match encryption {
                Encryption::Tdx => "TDX",
                Encryption::SecureExecution => "SecureExecution",
                _ => "SEV",
            };
            let why = "its memory is encrypted";
            blockers.add(subject, Topic::Encryption, why, SHUT_DOWN);
        }
        if self.spec.has_hyperv_passthrough() {
            blockers.add(
                "HypervPassthrough",
                Topic::Features,
                "it takes its host's Hyper-V features",
                "list the features under domain.features.hyperv in place of hypervPassthrough",
            );
        }
        let (release, devices) = (self.release(), &self.spec.domain.devices);
        if devices.reserved_luns().next().is_some() && !release.has(Behaviour::MigratesReservations)
        {
            let why = format!("it reserves a LUN, which {release} does not migrate");
            blockers.add("PersistentReservation", Topic::Storage, &why, SHUT_DOWN);
        }
        if !devices.filesystems.is_empty() && !release.has(Behaviour::MigratesVirtiofs) {
            let why = format!("it has a virtiofs file system, which {release} does not migrate");
            blockers.add("VirtIOFS", Topic::Storage, &why, SHUT_DOWN);
        }
        self.block_by_disks(&mut blockers, can_move);
        blockers.reasons
    }

    pub(super) fn check_parallel_limits(&self, demands: &mut Demands) {
        for (name, _) in self
            .config()
            .parallel_limits()
            .into_iter()
            .filter(|(_, most)| *most == 0)
        {
            let why = format!("the cluster starts no migration, as its {name} is 0");
            let remedy = format!("raise migrations.{name} in the KubeVirt object");
            demands
                .migration_remarks
                .block(Finding::new(Topic::ClusterRule, why, remedy).binding());
        }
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
    fn block_by_network(&self, blockers: &mut Blockers) {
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
                    return blockers.demands.migration_remarks.add_unknown(Finding::new(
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
        let why = format!("it is on the pod network by {attachment}");
        blockers.add("Interface", Topic::Definition, &why, remedy);
    }

    fn block_by_devices(&self, blockers: &mut Blockers) {
        let (config, devices) = (self.config(), &self.spec.domain.devices);
        let is_mediated = |name| config.is_mediated_device(name);
        let remedy = match (devices.gpus(), devices.host_devices()) {
            ([], []) => return,
            ([gpu], []) if gpu.resource_name().is_some_and(is_mediated) => {
                if config.enables("VGPULiveMigration") {
                    return;
                }
                format!("turn on the feature gate VGPULiveMigration, or {SHUT_DOWN}")
            }
            _ => format!("remove the device from the VM or its instancetype, or {SHUT_DOWN}"),
        };
        let why = "it has a host device or a GPU";
        blockers.add("HostDevice", Topic::Devices, why, remedy);
    }

    fn block_by_disks(
        &self,
        blockers: &mut Blockers,
        can_move: impl Fn(&str, &str) -> Option<bool>,
    ) {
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
                            .storage()
                            .claims
                            .get(self.namespace, claim)?
                            .modes
                            .is_shared
                    };
                    match can_move(name, claim).or_else(of_claim) {
                        Some(true) => continue,
                        Some(false) if self.copies_local_disks => continue,
                        Some(false) => (
                            "a claim without ReadWriteMany",
                            "move the disk to a ReadWriteMany claim, for a running VM with `updateVolumesStrategy: Migration`",
                        ),
                        None => {
                            let look = self.context.how_to_show(ObjectKind::Claim, GIVE_VOLUMES);
                            let doubt = "its claims are ReadWriteMany";
                            blockers.demands.unshown.add_storage(doubt, claim, &look);
                            continue;
                        }
                    }
                }
                _ => continue,
            };
            let why = format!("its volume {name} is {what}");
            blockers.add("Disks", Topic::Definition, &why, remedy);
        }
    }
}

/// A migration waits for a backup, and fails after 150 s if a utility volume stays attached.
pub(super) fn check_backup(instance: &VirtualMachineInstance, demands: &mut Demands) {
    if instance.is_being_backed_up() || !instance.spec.utility_volumes.is_empty() {
        demands.migration_remarks.add_unknown(Finding::new(
            Topic::Storage,
            "a backup or another utility volume is attached to it, for which a migration waits and may fail",
            "wait until that has ended, and ask again",
        ));
    }
}

/// Records the platform's own reason against a migration, unless it is among those `found`.
pub(super) fn block_as_reported(demands: &mut Demands, reason: &str, found: &[String]) {
    let is_of_tsc = |it: &Finding| it.topic == Topic::Tsc;
    let is_explained = match reason {
        "NoTSCFrequencyNotLiveMigratable" => demands.migration_blockers.iter().any(is_of_tsc),
        _ => found.iter().any(|own| own == reason),
    };
    if !is_explained {
        let why = format!("{reason}: its status reports it");
        let remedy =
            format!("see the message of that condition in `kubectl describe`, or {SHUT_DOWN}");
        demands.block_migration(Topic::Definition, why, remedy);
        demands.has_reported_blocker = true;
    }
}
