//! One VM: its name, where it runs, and what it asks of a host.

use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Demands, Disk, Eviction, Manager, Unstoppable};
use crate::k8s::{Labels, PodProfile, Priority, QuotaDraw, Resource};
use crate::text::nearest;

/// A name that no VM has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no VM {name:?}{}", nearest.as_ref().map_or(String::new(), |known| format!("; did you mean {known}?")))]
pub struct UnknownVm {
    name: String,
    nearest: Option<String>,
}

/// One VM, and all that it asks of a host. [`Definitions`](crate::platform::Definitions) reads
/// these from a platform's own files, and [`Vm::builder`] makes one by hand.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Vm {
    /// The name that results call it by, such as `namespace/name` or `100 (mail)`.
    pub name: String,
    /// What it was read from.
    pub kind: Kind,
    /// The labels of its Kubernetes object.
    pub labels: Labels,
    /// The host that it runs on, where its definition says.
    pub host: Option<String>,
    /// It is known not to run, so no drain affects it.
    pub stopped: bool,
    /// Its definition has changed in a way that only a restart applies.
    pub restart_pending: bool,
    /// A source shows the CPU that it runs with, and not only its definition.
    pub shows_running_cpu: bool,
    /// The class that has given its definition a CPU. A class's label alone does not do that.
    pub class: Option<String>,
    /// What its platform does with it when its host is drained.
    pub eviction: Eviction,
    /// Its platform says that it runs, even if nothing says where.
    pub(crate) is_reported_running: bool,
    /// That rests on its status, and not only on what it is told to do.
    pub(crate) has_running_status: bool,
    /// The host that it is on its way to.
    pub(crate) migrating_to: Option<String>,
    /// A migration of it was asked for and has not ended, whether or not it has a target.
    pub(crate) awaits_migration: bool,
    /// What its platform's commands call it, where that is not its name: a VMID or a domain's name.
    pub(crate) id: Option<String>,
    /// That of a libvirt domain, in lower case.
    pub(crate) uuid: Option<String>,
    /// Those of a libvirt domain.
    pub(crate) disks: Box<[Disk]>,
    /// Those that it runs with, where a source shows them apart from its definition.
    pub(crate) live_disks: Box<[Disk]>,
    /// The MAC addresses of its NICs outside Kubernetes, in lower case.
    pub(crate) macs: Box<[String]>,
    /// What the command that migrates it needs beyond the usual, such as `--with-local-disks`.
    pub(crate) migrate_flags: Vec<&'static str>,
    /// Its host's firewall tracks its connections.
    pub(crate) has_firewall: bool,
    /// What owns it, if that is not the platform whose definition it has.
    pub(crate) manager: Option<Manager>,
    pub(crate) unstoppable: Option<Unstoppable>,
    /// Its platform is told not to start it again by itself.
    pub(crate) is_run_by_hand: bool,
    /// The labels and the inter-pod rules of the pod that it runs in. They differ between VMs that
    /// are otherwise alike, so they are no part of its demands.
    pub(crate) pod: Option<Arc<PodProfile>>,
    /// That of its next pod.
    pub(crate) priority: Priority,
    /// What a migration takes of the quotas of its namespace.
    pub(crate) quota_draws: Box<[QuotaDraw]>,
    /// What its next start takes of them.
    pub(crate) start_draws: Box<[QuotaDraw]>,
    /// What its next start asks of a host.
    pub(crate) demands: Arc<Demands>,
    /// What it runs with, where a source shows that apart from its definition.
    pub(crate) live: Option<Arc<Demands>>,
}

/// The kind of definition that a VM was read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub enum Kind {
    /// KubeVirt's or Deckhouse's VirtualMachine, with no running instance.
    VirtualMachine,
    /// KubeVirt's VirtualMachineInstance, with or without its VirtualMachine.
    VirtualMachineInstance,
    /// libvirt's domain XML.
    LibvirtDomain,
    /// Proxmox's `VMID.conf`.
    ProxmoxVm,
    /// Cluster API's ProxmoxMachine.
    ProxmoxMachine,
    /// Cluster API's ProxmoxMachineTemplate.
    ProxmoxMachineTemplate,
    /// The CPU that `nova.conf` gives new instances.
    NovaConfig,
    /// A VM that a program built, or that stands for a class or a host's CPU.
    Described,
    /// The VM in KubeVirt's VirtualMachinePool.
    VirtualMachinePool,
    /// The instance in KubeVirt's VirtualMachineInstanceReplicaSet.
    VirtualMachineInstanceReplicaSet,
    /// A VirtualMachine in OpenShift's Template.
    Template,
    /// A container of Proxmox, which a move restarts.
    ProxmoxContainer,
}

impl Kind {
    /// Whether it is a VM or a container that Proxmox knows by a VMID.
    pub fn is_of_proxmox(self) -> bool {
        matches!(self, Self::ProxmoxVm | Self::ProxmoxContainer)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Vm {
    /// Shares its demands with like VMs, of which a cluster has thousands.
    pub fn intern(&mut self, interner: &mut crate::k8s::Interner) {
        if let Some(pod) = self.pod.as_mut().and_then(Arc::get_mut) {
            pod.intern(interner);
        }
        for demands in [&mut self.demands].into_iter().chain(&mut self.live) {
            if let Some(own) = Arc::get_mut(demands) {
                interner.share(&mut own.guest.0);
            }
            interner.share(demands);
        }
    }

    /// Reads VMs on all threads. Like ones share their demands.
    pub(crate) fn collect_shared(vms: impl ParallelIterator<Item = Self>) -> Vec<Self> {
        let interner = Mutex::default();
        Vec::from_par_iter(
            vms.update(|vm| {
                vm.intern(&mut interner.lock().unwrap_or_else(PoisonError::into_inner))
            }),
        )
    }

    pub(crate) fn new(name: impl Into<String>, kind: Kind, demands: Demands) -> Self {
        Self {
            name: name.into(),
            kind,
            labels: Labels::default(),
            host: None,
            stopped: false,
            restart_pending: false,
            shows_running_cpu: false,
            class: None,
            eviction: Eviction::default(),
            is_reported_running: false,
            has_running_status: false,
            migrating_to: None,
            awaits_migration: false,
            id: None,
            uuid: None,
            disks: Box::default(),
            live_disks: Box::default(),
            macs: Box::default(),
            migrate_flags: Vec::new(),
            has_firewall: false,
            manager: None,
            unstoppable: None,
            is_run_by_hand: false,
            pod: None,
            priority: Priority::default(),
            quota_draws: Box::default(),
            start_draws: Box::default(),
            demands: Arc::new(demands),
            live: None,
        }
    }

    /// Stands for the definitions that a saved plan does not hold. No tool acts on a template.
    pub(crate) fn unsaved() -> &'static Self {
        static UNSAVED: LazyLock<Vm> =
            LazyLock::new(|| Vm::new("a VM of a saved plan", Kind::Template, Demands::default()));
        &UNSAVED
    }

    /// The bytes of memory that it runs with, hugepages included.
    pub(crate) fn live_memory(&self) -> u64 {
        let requests = self.live_demands().requests.iter();
        let memory =
            requests.filter(|(it, _)| matches!(it, Resource::Memory | Resource::Hugepages(_)));
        memory.fold(0, |sum, (_, bytes)| sum.saturating_add(bytes))
    }

    /// The namespace of its Kubernetes object.
    pub fn namespace(&self) -> Option<&str> {
        let is_object = self.kind != Kind::LibvirtDomain && !self.kind.is_of_proxmox();
        self.name
            .split_once('/')
            .filter(|_| is_object)
            .map(|(namespace, _)| namespace)
    }

    /// The places of all the VMs that a user may mean by `name`. It is an error if there is none.
    pub fn named(vms: &[Self], name: &str) -> Result<Vec<usize>, UnknownVm> {
        let is_named = |at: &usize| vms[*at].names().any(|own| own == name);
        let places: Vec<_> = (0..vms.len()).filter(is_named).collect();
        if places.is_empty() {
            return Err(UnknownVm {
                name: name.to_owned(),
                nearest: nearest(name, vms.iter().flat_map(Self::names)).map(str::to_owned),
            });
        }
        Ok(places)
    }

    /// Its whole name, its ID, its name within its namespace, and each part of Proxmox's `100 (mail)`.
    fn names(&self) -> impl Iterator<Item = &str> {
        let proxmox = (self.name.strip_suffix(')')).filter(|_| self.kind.is_of_proxmox());
        let (vmid, title) = proxmox.and_then(|it| it.split_once(" (")).unzip();
        let own = self.namespace().map(|it| &self.name[it.len() + 1..]);
        [Some(&*self.name), self.id.as_deref(), own, vmid, title]
            .into_iter()
            .flatten()
    }

    /// Whether its next start gives it the CPU of its host, as `host-model` and passthrough do.
    pub fn takes_host_cpu(&self) -> bool {
        self.demands.guest.host_cpu.is_some()
    }

    /// The CPU model or type that its definition names, such as `x86-64-v3`.
    pub fn cpu_model(&self) -> Option<&str> {
        self.demands.guest.cpu_name()
    }

    /// The same for the CPU that it runs with, as far as that is known.
    pub fn running_cpu_model(&self) -> Option<&str> {
        self.live_demands().guest.cpu_name()
    }

    /// The host that it runs on, or else `default`; `None` if it is stopped.
    pub(crate) fn runs_on<'n>(&'n self, default: Option<&'n str>) -> Option<&'n str> {
        self.host.as_deref().or(default).filter(|_| !self.stopped)
    }

    /// What a live migration asks of its target.
    pub(crate) fn live_demands(&self) -> &Demands {
        self.live.as_ref().unwrap_or(&self.demands)
    }

    /// Changes both what it starts with and what it runs with.
    pub(crate) fn edit_all_demands(&mut self, edit: impl Fn(&mut Demands)) {
        let all = [&mut self.demands].into_iter().chain(&mut self.live);
        all.for_each(|demands| edit(Arc::make_mut(demands)));
    }

    /// For a reader that has not finished with the VM.
    pub(crate) fn demands_mut(&mut self) -> &mut Demands {
        Arc::make_mut(&mut self.demands)
    }
}
