//! Proxmox VE's VM files and custom models, and the Cluster API machines that become its VMs.

pub(crate) mod capi;
pub(crate) mod capi_export;
mod cluster_rules;
mod config;
mod container;
mod cpu;
mod devices;
pub(crate) mod export;
mod ha;
mod models;
mod rules;
mod settings;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cluster_rules::ClusterRules;
pub use cluster_rules::is_proxmox_rules_file;
pub(crate) use config::has_vm_settings;
use config::{Config, is_on};
use models::Models;
pub(crate) use models::is_models_file;
pub(crate) use rules::PROXMOX;
use settings::Settings;
use volumes::{Owner, Volumes};

use super::problem::{InvalidDefinition, Problem, place};
use crate::k8s::PodProfile;
use crate::text::nearest;
use crate::vm::{Answer, Demands, Finding, Kind, Topic, Verdict, Vm};

/// The guests, the custom models and the rules of one cluster. They may come in any order.
#[derive(Debug, Default)]
pub(crate) struct Cluster {
    vms: Vec<Unresolved>,
    clones: Vec<capi::TemplateClone>,
    models: Models,
    rules: ClusterRules,
}

/// What a running VM's QEMU was started with, as far as it is known.
#[derive(Clone, Copy, Default)]
pub(crate) struct Running<'t> {
    pub(crate) cpu: Option<&'t str>,
    pub(crate) machine: Option<&'t str>,
    pub(crate) mtus: Option<&'t BTreeMap<String, u32>>,
}

/// A VM whose CPU may refer to a custom model that has yet to be read.
#[derive(Debug)]
struct Unresolved {
    place: String,
    /// All but its demands.
    vm: Vm,
    /// What its next start has.
    next: Settings,
    /// What it runs with, where that may differ.
    live: Option<Settings>,
}

impl Cluster {
    /// Reads `cpu-models.conf`.
    pub(crate) fn add_models(&mut self, text: &str) -> Result<(), Problem> {
        models::read_models(text, &mut self.models)
    }

    /// Reads a file about HA, replication or SDN.
    pub(crate) fn add_rules(&mut self, path: &str, text: &str) -> Result<(), Problem> {
        self.rules.add_file(path, text)
    }

    /// Reads a guest's file. Its path gives its VMID and, inside `/etc/pve`, its node. Returns the
    /// guest's name.
    pub(crate) fn add_file(&mut self, path: &str, text: &str) -> Result<String, Problem> {
        let guest = Unresolved::read(path, text, None)?;
        let name = guest.vm.name.clone();
        self.vms.push(guest);
        Ok(name)
    }

    pub(crate) fn has_containers(&self) -> bool {
        self.vms
            .iter()
            .any(|it| it.vm.kind == Kind::ProxmoxContainer)
    }

    /// Reads one guest of a host with the models and rules that were added so far, and does not keep
    /// it. A missing custom model makes its verdict unknown.
    pub(crate) fn read_collected(
        &self,
        host: &str,
        id: &str,
        text: &str,
        running: Running,
    ) -> Result<Vm, Problem> {
        let mut unresolved = Unresolved::read(&format!("{id}.conf"), text, Some(running))?;
        unresolved.vm.host = Some(host.to_owned());
        let resolve = |settings: &Settings| {
            Some(settings.resolve(&self.models).unwrap_or_else(|| {
                let mut demands = settings.demands.clone();
                settings.apply_size(&mut demands);
                demands.guest.type_name = settings.cpu.custom_name().map(|it| format!("custom-{it}"));
                demands.add_unknown(
                    format!("its CPU type custom-{} is not among the collected models", settings.cpu.custom_name().unwrap_or_default()),
                    "define it in /etc/pve/virtual-guest/cpu-models.conf, and run `hostcap collect` again",
                );
                demands
            }))
        };
        (unresolved.resolve((&self.rules, &self.models), &|_| true, resolve))
            .map_err(|cause| Problem::at_line(1, cause))
    }

    /// The guests, each with its custom model. `others` may hold the templates that machines clone.
    pub(crate) fn into_vms(self, others: &[Vm]) -> Result<Vec<Vm>, InvalidDefinition> {
        let placed = self.vms.iter().filter(|it| it.vm.host.is_some());
        let placed: BTreeSet<_> = placed.filter_map(|it| it.vm.id.as_deref()).collect();
        let mut vms = Vec::new();
        for unresolved in &self.vms {
            let is_placed = |id: &str| placed.contains(id);
            let resolved = unresolved.resolve((&self.rules, &self.models), &is_placed, |it| {
                it.resolve(&self.models)
            });
            vms.push(
                resolved.map_err(|cause| InvalidDefinition::new(unresolved.cpu_place(), cause))?,
            );
        }
        let clones = self
            .clones
            .into_iter()
            .map(|clone| clone.resolve(vms.iter().chain(others)));
        let clones = Vec::from_iter(clones);
        vms.extend(clones);
        Ok(vms)
    }
}

impl Unresolved {
    /// `collected` is `None` for a file that the user gave.
    fn read(path: &str, text: &str, collected: Option<Running>) -> Result<Self, Problem> {
        let (given, running) = (
            collected.is_none().then_some(path),
            collected.unwrap_or_default(),
        );
        let config = Config::parse(text)?;
        let setting = |key| config.current.get(key).map(|(_, value)| *value);
        let mut folders = path.rsplit(['/', '\\']);
        let file = folders.next().unwrap_or(path);
        let file = file.strip_suffix(".gz").unwrap_or(file);
        let id = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
        let (kind, title) = match config.is_container() {
            true => (Kind::ProxmoxContainer, setting("hostname")),
            false => (Kind::ProxmoxVm, setting("name")),
        };
        let name = title
            .filter(|it| !it.is_empty())
            .map_or_else(|| id.to_owned(), |name| format!("{id} ({name})"));
        let mut vm = Vm::new(name, kind, Demands::default());
        vm.id = id.parse::<u32>().is_ok().then(|| id.to_owned());
        // The cluster's file system keeps a guest under nodes/NODE/qemu-server/ or nodes/NODE/lxc/.
        if let [Some("qemu-server" | "lxc"), Some(node), Some("nodes")] =
            [(); 3].map(|()| folders.next())
        {
            vm.host = Some(node.to_owned());
        }
        let is_hibernated = setting("vmstate").is_some();
        vm.stopped = is_hibernated || setting("template").is_some_and(is_on);
        let volumes = Volumes::of(&config.current, Some(&config.pending), &config.snapshots);
        if volumes.has_attached_disk() && kind == Kind::ProxmoxVm {
            vm.migrate_flags.push("--with-local-disks");
        }
        let nics = config
            .current
            .iter()
            .filter(|(key, _)| settings::stem(key) == "net")
            .map(|(_, (_, nic))| *nic);
        vm.macs = nics.clone().filter_map(devices::mac_of).collect();
        vm.has_firewall = nics
            .filter_map(|nic| config::property(nic, "", "firewall"))
            .any(is_on);
        let mut current = Settings::of(&config.current, volumes, given)?;
        if let Some(line) = config.commented_line {
            // A note in a paste is harmless, but on a node the guest runs without that setting.
            let answer = match collected.is_some() || vm.host.is_some() {
                true => Answer::Unknown,
                false => Answer::Yes,
            };
            let finding = Finding::new(
                Topic::Definition,
                "a setting ends in a comment: it was judged without the comment, but Proxmox would drop the whole line",
                "give the comment a line of its own",
            );
            current.demands.remarks.merge(&Verdict::of(answer, finding));
            current
                .demands
                .locate(|| given.map(|file| place(file, line)));
        }
        if let Some(sign) = config.sign_of_cut(text) {
            let why = format!("{sign}, so it seems to be cut short");
            (current.demands).add_unknown(
                why,
                "give the whole file, or the output of `qm config VMID`",
            );
            (current.demands).locate(|| given.map(|file| place(file, text.lines().count())));
        }
        let next = || {
            let section = config.next();
            Settings::of(
                &section,
                Volumes::of(&section, None, &config.snapshots),
                given,
            )
        };
        let is_shown_running = running.cpu.is_some() || running.machine.is_some();
        let (next, live) = if is_hibernated || (config.pending.is_empty() && !is_shown_running) {
            (current, None)
        } else if kind == Kind::ProxmoxContainer {
            // Its move looks at its present volumes, and then restarts it with the pending changes.
            (Settings::of(&config.next(), current.volumes, given)?, None)
        } else {
            let next = if config.pending.is_empty() {
                current.clone()
            } else {
                next()?
            };
            current.running_cpu = running.cpu.map(str::to_owned);
            current.running_machine = running.machine.map(str::to_owned);
            current.running_mtus = running.mtus.cloned().unwrap_or_default();
            (next, Some(current))
        };
        Ok(Self {
            place: path.to_owned(),
            vm,
            next,
            live,
        })
    }

    fn cpu_place(&self) -> String {
        (self.next.place("cpu")).unwrap_or_else(|| self.place.clone())
    }

    fn resolve(
        &self,
        (rules, models): (&ClusterRules, &Models),
        is_given: &dyn Fn(&str) -> bool,
        demands_of: impl Fn(&Settings) -> Option<Demands>,
    ) -> Result<Vm, String> {
        let (mut vm, id) = (self.vm.clone(), self.vm.id.as_deref());
        let mut apart = Vec::new();
        let mut demands = |settings: &Settings| {
            let mut demands = demands_of(settings).ok_or_else(|| {
                let name = settings.cpu.custom_name().unwrap_or_default();
                let cure = match nearest(name, models.keys().map(String::as_str)) {
                    Some(meant) => format!("did you mean custom-{meant}?"),
                    None => "give /etc/pve/virtual-guest/cpu-models.conf as well".to_owned(),
                };
                format!("its CPU type custom-{name} is not defined; {cure}")
            })?;
            demands.locate(|| settings.file.clone());
            let is_replicated = rules.is_replicated(id);
            settings.volumes.apply(
                Owner {
                    id,
                    is_replicated,
                    has_replicas: rules.keeps_replicas(id),
                },
                &mut demands,
            );
            rules.apply_sdn(&mut demands);
            rules.apply_gaps(&mut demands);
            if let Some(id) = id {
                apart = rules.ha.apply(id, is_given, &mut demands);
                if !demands.guest.is_container {
                    rules.apply_replication(id, self.vm.host.as_deref(), &mut demands);
                }
            }
            Ok::<_, String>(demands)
        };
        vm.demands = Arc::new(demands(&self.next)?);
        if let Some(settings) = self.live.as_ref().filter(|_| !vm.stopped) {
            let live = demands(settings)?;
            let unasked = settings.may_get_evmcs(&live).then_some("hv-evmcs");
            vm.run_with(live, unasked);
        }
        vm.pod = (!apart.is_empty()).then(|| Arc::new(PodProfile::kept_apart_by(&apart)));
        Ok(vm)
    }
}
