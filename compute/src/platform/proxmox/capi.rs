//! The machines of Cluster API's two Proxmox providers, which share their group and kinds.
//!
//! That of k8s-proxmox (`v1beta1`) builds a VM from the machine's own `hardware`. That of
//! ionos-cloud (`v1alpha1`, `v1alpha2`) clones a template VM, and takes the CPU from there.

use regex_lite::Regex;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::cpu::CpuOption;
use super::settings::{MIB, Settings};
use super::{Cluster, PROXMOX, Unresolved};
use crate::k8s::{Metadata, null_as_empty};
use crate::vm::{
    Attachment, Attachments, Demands, Finding, HostPattern, Kind, NodeRule, Resource, Resources,
    Topic, Vm,
};

const NODE_PATTERN: &str = "node.qemu-scheduler/regex";
const DEFAULT_CORES: u32 = 2;
const DEFAULT_MEMORY_MIB: u64 = 4096;

/// A ProxmoxMachine of either provider.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Machine {
    api_version: Option<String>,
    #[serde(default, deserialize_with = "null_as_empty")]
    metadata: Metadata,
    #[serde(default, deserialize_with = "null_as_empty")]
    spec: Spec,
    #[serde(default, deserialize_with = "null_as_empty")]
    status: Status,
}

/// A ProxmoxMachineTemplate of either provider.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Template {
    api_version: Option<String>,
    metadata: Metadata,
    spec: TemplateSpec,
}

#[derive(Debug, Deserialize)]
struct TemplateSpec {
    template: Machine,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    hardware: Hardware,
    #[serde(deserialize_with = "null_as_empty")]
    options: Options,
    // The rest are ionos-cloud's.
    source_node: Option<String>,
    #[serde(rename = "templateID")]
    template_id: Option<u32>,
    template_selector: Option<IgnoredAny>,
    target: Option<String>,
    #[serde(deserialize_with = "null_as_empty")]
    allowed_nodes: Vec<String>,
    num_sockets: Option<u32>,
    num_cores: Option<u32>,
    #[serde(rename = "memoryMiB")]
    memory_mib: Option<u64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hardware {
    cpu_type: Option<String>,
    cpu: Option<u32>,
    sockets: Option<u32>,
    memory: Option<u64>,
    bios: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    arch: Option<String>,
    os_type: Option<String>,
    huge_pages: Option<u64>,
    numa: Option<bool>,
    kvm: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    proxmox_node: Option<String>,
}

/// A machine of ionos-cloud's provider, whose template VM may have yet to be read.
#[derive(Debug)]
pub(super) struct TemplateClone {
    /// All but its demands.
    vm: Vm,
    spec: Spec,
}

impl Cluster {
    /// Reads a ProxmoxMachine.
    pub(crate) fn add_machine(&mut self, place: &str, machine: Machine) -> Result<(), String> {
        let mut vm = Vm::new(
            machine.metadata.qualified_name(),
            Kind::ProxmoxMachine,
            Demands::default(),
        );
        let node = machine
            .status
            .proxmox_node
            .as_ref()
            .or(machine.spec.node.as_ref());
        vm.host = node.filter(|node| !node.is_empty()).cloned();
        self.add(place, vm, machine)
    }

    /// Reads a ProxmoxMachineTemplate.
    pub(crate) fn add_template(&mut self, place: &str, template: Template) -> Result<(), String> {
        let vm = Vm::new(
            template.metadata.qualified_name(),
            Kind::ProxmoxMachineTemplate,
            Demands::default(),
        );
        let machine = Machine {
            api_version: template.api_version,
            ..template.spec.template
        };
        self.add(place, vm, machine)
    }

    fn add(&mut self, place: &str, vm: Vm, machine: Machine) -> Result<(), String> {
        let version = machine
            .api_version
            .as_deref()
            .and_then(|name| name.rsplit('/').next());
        let spec = &machine.spec;
        let names_template = spec.template_id.is_some()
            || spec.template_selector.is_some()
            || spec.source_node.is_some();
        if names_template || matches!(version, Some("v1alpha1" | "v1alpha2")) {
            self.clones.push(TemplateClone {
                vm,
                spec: machine.spec,
            });
            return Ok(());
        }
        let mut next = machine.settings()?;
        if let Some(other) = version.filter(|version| *version != "v1beta1") {
            next.demands.add_unknown(
                format!("its API version is {other}, which hostcap does not understand"),
                "give the file of the Proxmox VM that it became",
            );
        }
        self.vms.push(Unresolved {
            place: place.to_owned(),
            vm,
            next,
            live: None,
        });
        Ok(())
    }
}

impl Machine {
    fn settings(&self) -> Result<Settings, String> {
        let Spec {
            node,
            hardware,
            options,
            ..
        } = &self.spec;
        let cpu = CpuOption::parse(hardware.cpu_type.as_deref().unwrap_or(""));
        let mut settings = Settings {
            cpu: cpu.map_err(|cause| format!("hardware.cpuType: {cause}"))?,
            cores: hardware.cpu.unwrap_or(DEFAULT_CORES),
            sockets: hardware.sockets.unwrap_or(1),
            memory_mib: hardware.memory.unwrap_or(DEFAULT_MEMORY_MIB),
            hugepage_mib: options.huge_pages,
            numa: options.numa == Some(true),
            kvm: options.kvm != Some(false),
            os_type: options.os_type.clone().unwrap_or_default(),
            has_ovmf: hardware.bios.as_deref() == Some("ovmf"),
            ..Settings::default()
        };
        let demands = &mut settings.demands;
        if let Some(arch) = options.arch.as_deref().filter(|arch| !arch.is_empty()) {
            demands.guest.cpu.arch = arch.into();
        }
        demands
            .placement
            .start
            .extend(one_of("spec.node", node.as_slice()));
        match self.metadata.annotation(NODE_PATTERN).map(Regex::new) {
            Some(Ok(regex)) => demands.placement.start.push(NodeRule::Name(NODE_PATTERN, HostPattern(regex))),
            Some(Err(_)) => demands.remarks.warn(Finding::new(
                Topic::Placement,
                format!("its {NODE_PATTERN} is invalid as a regular expression, so the provider lets every node pass"),
                "correct the annotation",
            )),
            None => {}
        }
        demands.guest.scheduler = crate::vm::Scheduler::BlindToCpus;
        Ok(settings)
    }
}

impl TemplateClone {
    /// The machine with the demands of its template, if that is among `vms`.
    pub(super) fn resolve<'v>(self, mut vms: impl Iterator<Item = &'v Vm>) -> Vm {
        let Self { mut vm, spec } = self;
        let id = spec.template_id.map(|id| id.to_string());
        let template = vms.find(|vm| vm.kind == Kind::ProxmoxVm && id.is_some() && vm.id == id);
        let demands = vm.demands_mut();
        *demands = template.map_or_else(
            || Demands::on(&PROXMOX),
            |template| (*template.demands).clone(),
        );
        if template.is_none() {
            let template = id.map_or("the template that its tags select".to_owned(), |id| {
                format!("template VM {id}")
            });
            demands.add_unknown(
                format!("its CPU is that of {template}, which is not among the inputs"),
                "give the template's VMID.conf too, or the folder of `hostcap collect`, and name it by templateID",
            );
        }
        // The clone's disks lie where the machine says, not where the template's do.
        let nics = demands
            .attachments
            .parts
            .extract_if(.., |it| matches!(it, Attachment::Nic(_)));
        demands.attachments = Attachments {
            parts: nics.collect(),
            ..Attachments::default()
        };
        demands.supervision = None;
        if let Some(cores) = spec.num_cores {
            demands.vcpus = Some(cores.saturating_mul(spec.num_sockets.unwrap_or(1)));
        }
        if let Some(mib) = spec.memory_mib {
            let kind = demands
                .requests
                .iter()
                .next()
                .map_or(Resource::Memory, |(kind, _)| kind.clone());
            demands.requests = Resources::default();
            demands.requests.add(kind, mib.saturating_mul(MIB));
        }
        let rule = one_of("spec.target", spec.target.as_slice())
            .or_else(|| one_of("allowedNodes", &spec.allowed_nodes));
        if rule.is_none() {
            demands.remarks.add_not_checked(Finding::new(
                Topic::Placement,
                "the allowedNodes of its ProxmoxCluster",
                "list the nodes in the machine's own allowedNodes",
            ));
        }
        demands.placement.start.extend(rule);
        demands.guest.scheduler = crate::vm::Scheduler::BlindToCpus;
        vm
    }
}

/// The rule that a host has one of these names; `None` if there is no name.
fn one_of(setting: &'static str, names: &[String]) -> Option<NodeRule> {
    let names: Vec<_> = names
        .iter()
        .filter(|name| !name.is_empty())
        .map(|name| regex_lite::escape(name))
        .collect();
    let pattern = (!names.is_empty()).then(|| format!("^({})$", names.join("|")))?;
    Some(NodeRule::Name(
        setting,
        HostPattern(Regex::new(&pattern).ok()?),
    ))
}
