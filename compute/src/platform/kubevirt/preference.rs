//! Preferences, which fill the gaps in a VM's own settings and lay out an instancetype's vCPUs.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::devices::Binding;
use super::fields::{Present, Switch, stated};
use super::spec::{Hyperv, LaunchSecurity, Machine};
use super::{CpuFeature, InstanceSpec};
use crate::cpu::Arch;
use crate::k8s::{ObjectName, Quantity, null_as_empty};

/// A VirtualMachinePreference or a VirtualMachineClusterPreference.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Preference {
    pub(super) metadata: ObjectName,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub(super) spec: Box<PreferenceSpec>,
}

/// What a preference gives a VM that does not say otherwise.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PreferenceSpec {
    #[serde(deserialize_with = "null_as_empty")]
    cpu: Cpu,
    #[serde(deserialize_with = "null_as_empty")]
    devices: Devices,
    #[serde(deserialize_with = "null_as_empty")]
    features: Features,
    #[serde(deserialize_with = "null_as_empty")]
    machine: PreferredMachine,
    #[serde(deserialize_with = "null_as_empty")]
    firmware: PreferredFirmware,
    preferred_architecture: Option<String>,
    preferred_launch_security: Option<LaunchSecurity>,
    prefer_spread_socket_to_core_ratio: Option<u32>,
    #[serde(deserialize_with = "null_as_empty")]
    requirements: Minimums,
    #[serde(deserialize_with = "null_as_empty")]
    annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Cpu {
    #[serde(rename = "preferredCPUFeatures", deserialize_with = "null_as_empty")]
    features: Vec<CpuFeature>,
    #[serde(rename = "preferredCPUTopology", deserialize_with = "null_as_empty")]
    topology: Topology,
    #[serde(deserialize_with = "null_as_empty")]
    spread_options: SpreadOptions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Topology {
    #[serde(alias = "preferCores")]
    Cores,
    #[serde(alias = "preferThreads")]
    Threads,
    #[serde(alias = "preferSpread")]
    Spread,
    #[serde(alias = "preferAny")]
    Any,
    #[default]
    #[serde(other)]
    Sockets,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct SpreadOptions {
    #[serde(deserialize_with = "null_as_empty")]
    across: Across,
    ratio: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
enum Across {
    CoresThreads,
    SocketsCoresThreads,
    #[default]
    #[serde(other)]
    SocketsCores,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PreferredFirmware {
    preferred_use_bios: Option<bool>,
    preferred_efi: Option<super::spec::Efi>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
struct Devices {
    #[serde(rename = "preferredAutoattachGraphicsDevice")]
    graphics: Option<bool>,
    #[serde(rename = "preferredAutoattachPodInterface")]
    pod_interface: Option<bool>,
    #[serde(rename = "preferredAutoattachSerialConsole")]
    serial_console: Option<bool>,
    #[serde(rename = "preferredInterfaceMasquerade")]
    masquerade: Option<Present>,
    #[serde(rename = "preferredInterfaceModel")]
    interface_model: Option<String>,
    #[serde(rename = "preferredTPM")]
    tpm: Option<Switch>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Features {
    #[serde(deserialize_with = "null_as_empty")]
    preferred_hyperv: Hyperv,
    preferred_smm: Option<Switch>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PreferredMachine {
    preferred_machine_type: Option<String>,
}

/// `requirements`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
struct Minimums {
    cpu: Option<Minimum<u32>>,
    memory: Option<Minimum<Quantity>>,
    architecture: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Minimum<T> {
    guest: T,
}

impl PreferenceSpec {
    /// Whether a VM that does not say gets an interface on the pod network.
    pub(super) fn attaches_pod_interface(&self) -> Option<bool> {
        self.devices.pod_interface
    }

    /// The sockets, cores and threads for an instancetype's vCPUs.
    pub(super) fn topology(&self, vcpus: u32) -> Result<[u32; 3], String> {
        let options = &self.cpu.spread_options;
        let ratios = [options.ratio, self.prefer_spread_socket_to_core_ratio];
        let ratio = ratios.into_iter().flatten().find(|&it| it > 0).unwrap_or(2);
        let topology = match (self.cpu.topology, options.across) {
            _ if vcpus == 1 => [1, 1, 1],
            (Topology::Sockets | Topology::Any, _) => [vcpus, 1, 1],
            (Topology::Cores, _) => [1, vcpus, 1],
            (Topology::Threads, _) => [1, 1, vcpus],
            (Topology::Spread, Across::SocketsCores) => [vcpus / ratio, ratio, 1],
            (Topology::Spread, Across::CoresThreads) => [1, vcpus / ratio, ratio],
            (Topology::Spread, Across::SocketsCoresThreads) => [vcpus / 2 / ratio, ratio, 2],
        };
        if topology.into_iter().fold(1, u32::saturating_mul) == vcpus {
            Ok(topology)
        } else {
            Err(format!(
                "its preference cannot spread the instancetype's {vcpus} vCPUs evenly with the ratio {ratio}"
            ))
        }
    }

    /// Fills what the VM leaves open.
    pub(super) fn apply(
        &self,
        spec: &mut InstanceSpec,
        annotations: &mut BTreeMap<String, String>,
    ) {
        if spec.arch().is_none() {
            spec.architecture.clone_from(&self.preferred_architecture);
        }
        if spec.machine_type().is_none() {
            let r#type = self.machine.preferred_machine_type.clone();
            spec.domain.machine = Some(Machine { r#type });
        }
        let domain = &mut spec.domain;
        domain.launch_security = domain.launch_security.or(self.preferred_launch_security);
        let efi = self.firmware.preferred_efi;
        domain
            .firmware
            .prefer(efi.filter(|_| self.firmware.preferred_use_bios != Some(true)));
        let own = &mut domain.cpu.features;
        for feature in &self.cpu.features {
            if own.iter().all(|it| it.name != feature.name) {
                own.push(feature.clone());
            }
        }
        for (name, switch) in &self.features.preferred_hyperv {
            let own = domain.features.hyperv.entry(name.clone()).or_default();
            *own = own.or(*switch);
        }
        domain.features.smm = domain.features.smm.or(self.features.preferred_smm);
        let (own, preferred) = (&mut domain.devices, &self.devices);
        own.tpm = own.tpm.or(preferred.tpm);
        own.autoattach_graphics_device = own.autoattach_graphics_device.or(preferred.graphics);
        own.autoattach_serial_console = own.autoattach_serial_console.or(preferred.serial_console);
        for interface in &mut own.interfaces {
            if stated(&interface.model).is_none() {
                interface.model.clone_from(&preferred.interface_model);
            }
            if preferred.masquerade.is_some()
                && interface.binding == Binding::Unset
                && interface.is_on_pod_network(&spec.networks)
            {
                interface.binding = Binding::Masquerade;
            }
        }
        for (key, value) in &self.annotations {
            annotations
                .entry(key.clone())
                .or_insert_with(|| value.clone());
        }
    }

    /// The first of its requirements that a VM, with its defaults, falls short of.
    pub(super) fn unmet_requirement(&self, spec: &InstanceSpec) -> Option<String> {
        let (needs, own) = (&self.requirements, &spec.domain.cpu);
        // KubeVirt counts only the part of the topology that the preference names.
        let (vcpus, unit) = match self.cpu.topology {
            Topology::Sockets => (own.sockets.unwrap_or(0), "sockets"),
            Topology::Cores => (own.cores.unwrap_or(0), "cores"),
            Topology::Threads => (own.threads.unwrap_or(0), "threads"),
            Topology::Spread | Topology::Any => (spec.cores(), "vCPUs"),
        };
        if let Some(Minimum { guest }) = needs.cpu
            && vcpus < guest
        {
            return Some(format!("{guest} {unit}"));
        }
        if let Some(Minimum { guest }) = needs.memory
            && spec.memory() < Some(guest)
        {
            return Some(format!("{guest} of memory"));
        }
        let wanted = stated(&needs.architecture)?;
        (spec.arch() != Some(Arch::from(wanted))).then(|| format!("the architecture {wanted}"))
    }
}
