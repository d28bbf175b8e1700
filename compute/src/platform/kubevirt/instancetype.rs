//! Instancetypes, which give a VM its size and never merge with its own settings.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::InstanceSpec;
use super::devices::HostDevice;
use super::fields::{Present, stated};
use super::spec::{Hugepages, IoThreads, LaunchSecurity};
use crate::k8s::{ObjectName, Quantity, null_as_empty};

/// A VirtualMachineInstancetype or a VirtualMachineClusterInstancetype.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Instancetype {
    pub(super) metadata: ObjectName,
    pub(super) spec: Box<InstancetypeSpec>,
}

/// What an instancetype sets in a VM.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstancetypeSpec {
    cpu: Cpu,
    memory: Memory,
    #[serde(default, deserialize_with = "null_as_empty")]
    node_selector: BTreeMap<String, String>,
    scheduler_name: Option<String>,
    gpus: Option<Vec<HostDevice>>,
    host_devices: Option<Vec<HostDevice>>,
    launch_security: Option<LaunchSecurity>,
    io_threads: Option<IoThreads>,
    io_threads_policy: Option<Present>,
    #[serde(default, deserialize_with = "null_as_empty")]
    annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cpu {
    guest: u32,
    model: Option<String>,
    #[serde(rename = "dedicatedCPUPlacement")]
    dedicated: Option<bool>,
    isolate_emulator_thread: Option<bool>,
    numa: Option<Present>,
    realtime: Option<Present>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Memory {
    guest: Quantity,
    max_guest: Option<Present>,
    hugepages: Option<Hugepages>,
    overcommit_percent: Option<u8>,
}

/// The fields that both a VM and its instancetype set.
#[derive(Default)]
struct Conflicts(Vec<String>);

impl Conflicts {
    fn add_if(&mut self, conflicts: bool, field: &str) {
        self.0.extend(conflicts.then(|| field.to_owned()));
    }

    /// Gives the VM the instancetype's value, if there is one.
    fn set<T>(&mut self, field: &str, own: &mut Option<T>, given: Option<T>) {
        if let Some(given) = given {
            self.add_if(own.replace(given).is_some(), field);
        }
    }
}

impl InstancetypeSpec {
    /// The CPU model, with which a model in the VM would conflict.
    pub fn model(&self) -> Option<&str> {
        stated(&self.cpu.model)
    }

    /// Whether any `nodeSelector` in the VM would conflict with it, even one of other keys.
    pub fn has_node_selector(&self) -> bool {
        !self.node_selector.is_empty()
    }

    pub(super) fn vcpus(&self) -> u32 {
        self.cpu.guest
    }

    /// Sets all but the CPU topology, which depends on the preference. Returns the fields of
    /// `spec.template.spec` that conflict.
    pub(super) fn apply(
        &self,
        spec: &mut InstanceSpec,
        annotations: &mut BTreeMap<String, String>,
    ) -> Vec<String> {
        let mut conflicts = Conflicts::default();
        self.apply_cpu(spec, &mut conflicts);
        self.apply_memory(spec, &mut conflicts);
        if self.has_node_selector() {
            conflicts.add_if(!spec.node_selector.is_empty(), "nodeSelector");
            spec.node_selector.clone_from(&self.node_selector);
        }
        spec.scheduler_name.take_if(|name| name.is_empty());
        let scheduler = stated(&self.scheduler_name).map(str::to_owned);
        conflicts.set("schedulerName", &mut spec.scheduler_name, scheduler);
        let domain = &mut spec.domain;
        for (field, own, given) in [
            ("domain.devices.gpus", &mut domain.devices.gpus, &self.gpus),
            (
                "domain.devices.hostDevices",
                &mut domain.devices.host_devices,
                &self.host_devices,
            ),
        ] {
            own.take_if(|devices| devices.is_empty());
            conflicts.set(field, own, given.clone().filter(|it| !it.is_empty()));
        }
        conflicts.set(
            "domain.launchSecurity",
            &mut domain.launch_security,
            self.launch_security,
        );
        conflicts.set("domain.ioThreads", &mut domain.io_threads, self.io_threads);
        conflicts.set(
            "domain.ioThreadsPolicy",
            &mut domain.io_threads_policy,
            self.io_threads_policy,
        );
        for (key, value) in &self.annotations {
            let own = annotations.insert(key.clone(), value.clone());
            conflicts.add_if(
                own.is_some_and(|own| own != *value),
                &format!("the annotation {key}"),
            );
        }
        conflicts.0
    }

    fn apply_cpu(&self, spec: &mut InstanceSpec, conflicts: &mut Conflicts) {
        let (cpu, resources) = (&mut spec.domain.cpu, &spec.domain.resources);
        conflicts.add_if(
            resources.requests.cpu.is_some(),
            "domain.resources.requests.cpu",
        );
        conflicts.add_if(
            resources.limits.cpu.is_some(),
            "domain.resources.limits.cpu",
        );
        conflicts.add_if(cpu.sockets > Some(0), "domain.cpu.sockets");
        conflicts.add_if(cpu.cores > Some(0), "domain.cpu.cores");
        conflicts.add_if(cpu.threads > Some(0), "domain.cpu.threads");
        cpu.model.take_if(|model| model.is_empty());
        conflicts.set("domain.cpu.model", &mut cpu.model, self.cpu.model.clone());
        for (field, own, given) in [
            (
                "domain.cpu.dedicatedCpuPlacement",
                &mut cpu.dedicated_cpu_placement,
                self.cpu.dedicated,
            ),
            (
                "domain.cpu.isolateEmulatorThread",
                &mut cpu.isolate_emulator_thread,
                self.cpu.isolate_emulator_thread,
            ),
        ] {
            // KubeVirt does not tell `false` in the VM from an absent field.
            own.take_if(|is_on| !*is_on && given.is_some());
            conflicts.set(field, own, given);
        }
        conflicts.set("domain.cpu.numa", &mut cpu.numa, self.cpu.numa);
        conflicts.set("domain.cpu.realtime", &mut cpu.realtime, self.cpu.realtime);
    }

    fn apply_memory(&self, spec: &mut InstanceSpec, conflicts: &mut Conflicts) {
        let (memory, resources) = (&mut spec.domain.memory, &mut spec.domain.resources);
        conflicts.set(
            "domain.memory.guest",
            &mut memory.guest,
            Some(self.memory.guest),
        );
        conflicts.set(
            "domain.memory.maxGuest",
            &mut memory.max_guest,
            self.memory.max_guest,
        );
        conflicts.set(
            "domain.memory.hugepages",
            &mut memory.hugepages,
            self.memory.hugepages.clone(),
        );
        conflicts.add_if(
            resources.requests.memory.is_some(),
            "domain.resources.requests.memory",
        );
        conflicts.add_if(
            resources.limits.memory.is_some(),
            "domain.resources.limits.memory",
        );
        if let Some(percent @ 1..) = self.memory.overcommit_percent {
            resources.requests.memory = Some(overcommitted(self.memory.guest, percent));
        }
    }
}

#[allow(
    clippy::cast_possible_truncation,
    clippy::cast_precision_loss,
    clippy::cast_sign_loss,
    reason = "KubeVirt rounds in float32, and the request must equal its own to the byte"
)]
fn overcommitted(guest: Quantity, percent: u8) -> Quantity {
    let share = 1.0 - f32::from(percent) / 100.0;
    Quantity::from_bytes((guest.units() as f32 * share) as u64)
}
