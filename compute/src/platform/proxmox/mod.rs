//! Proxmox VE's VM files and custom models, and the Cluster API machines that become its VMs.

pub(crate) mod capi;
pub(crate) mod capi_export;
mod config;
mod cpu;
mod devices;
pub(crate) mod export;
mod models;
mod rules;
mod settings;

use std::sync::Arc;

pub(crate) use config::has_vm_settings;
use config::{Config, is_on};
use models::Models;
pub(crate) use models::is_models_file;
pub(crate) use rules::PROXMOX;
use settings::Settings;

use super::problem::{InvalidDefinition, Problem};
use crate::vm::{Demands, Kind, Vm};

/// The VMs and the custom models of one cluster. They may come in any order.
#[derive(Debug, Default)]
pub(crate) struct Cluster {
    vms: Vec<Unresolved>,
    clones: Vec<capi::TemplateClone>,
    models: Models,
}

/// What a running VM's QEMU was started with, as far as it is known.
#[derive(Clone, Copy, Default)]
pub(crate) struct Running<'t> {
    pub(crate) cpu: Option<&'t str>,
    pub(crate) machine: Option<&'t str>,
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

    /// Reads a VM's file. Its path gives its VMID and, inside `/etc/pve`, its node.
    pub(crate) fn add_file(&mut self, path: &str, text: &str) -> Result<(), Problem> {
        self.vms
            .push(Unresolved::read(path, text, Running::default())?);
        Ok(())
    }

    /// Reads one VM with the models that were added so far, and does not keep it. A missing custom
    /// model makes its verdict unknown.
    pub(crate) fn read_collected(
        &self,
        id: &str,
        text: &str,
        running: Running,
    ) -> Result<Vm, Problem> {
        let unresolved = Unresolved::read(&format!("{id}.conf"), text, running)?;
        let resolve = |settings: &Settings| {
            Some(settings.resolve(&self.models).unwrap_or_else(|| {
                let mut demands = settings.demands.clone();
                settings.apply_size(&mut demands);
                demands.add_unknown(
                    format!("its CPU type custom-{} is not among the collected models", settings.cpu.custom_name().unwrap_or_default()),
                    "define it in /etc/pve/virtual-guest/cpu-models.conf, and run `hostcap collect` again",
                );
                demands
            }))
        };
        unresolved
            .resolve(resolve)
            .map_err(|cause| Problem::at_line(1, cause))
    }

    /// The VMs, each with its custom model. `others` may hold the templates that machines clone.
    pub(crate) fn into_vms(self, others: &[Vm]) -> Result<Vec<Vm>, InvalidDefinition> {
        let mut vms = Vec::new();
        for unresolved in self.vms {
            let resolved = unresolved.resolve(|settings| settings.resolve(&self.models));
            vms.push(resolved.map_err(|cause| InvalidDefinition::new(&unresolved.place, cause))?);
        }
        let clones: Vec<_> = self
            .clones
            .into_iter()
            .map(|clone| clone.resolve(vms.iter().chain(others)))
            .collect();
        vms.extend(clones);
        Ok(vms)
    }
}

impl Unresolved {
    fn read(path: &str, text: &str, running: Running) -> Result<Self, Problem> {
        let config = Config::parse(text)?;
        let setting = |key| config.current.get(key).map(|(_, value)| *value);
        let mut folders = path.rsplit(['/', '\\']);
        let file = folders.next().unwrap_or(path);
        let file = file.strip_suffix(".gz").unwrap_or(file);
        let id = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
        let name = setting("name").map_or_else(|| id.to_owned(), |name| format!("{id} ({name})"));
        let mut vm = Vm::new(name, Kind::ProxmoxVm, Demands::default());
        vm.id = id.parse::<u32>().is_ok().then(|| id.to_owned());
        // The cluster's file system keeps a VM under nodes/NODE/qemu-server/.
        if let [Some("qemu-server"), Some(node), Some("nodes")] = [(); 3].map(|()| folders.next()) {
            vm.host = Some(node.to_owned());
        }
        let is_hibernated = setting("vmstate").is_some();
        vm.stopped = is_hibernated || setting("template").is_some_and(is_on);
        if config
            .current
            .iter()
            .any(|(key, (_, value))| devices::is_attached_disk(key, value))
        {
            vm.migrate_flags.push("--with-local-disks");
        }
        let mut current = Settings::of(&config.current, &config.snapshots)?;
        if let Some(sign) = config.sign_of_cut(text) {
            let why = format!("{sign}, so it seems to be cut short");
            (current.demands).add_unknown(
                why,
                "give the whole file, or the output of `qm config VMID`",
            );
        }
        let is_shown_running = running.cpu.is_some() || running.machine.is_some();
        let (next, live) = if is_hibernated || (config.pending.is_empty() && !is_shown_running) {
            (current, None)
        } else {
            current.running_cpu = running.cpu.map(str::to_owned);
            current.running_machine = running.machine.map(str::to_owned);
            (
                Settings::of(&config.next(), &config.snapshots)?,
                Some(current),
            )
        };
        let place = path.to_owned();
        Ok(Self {
            place,
            vm,
            next,
            live,
        })
    }

    fn resolve(&self, demands_of: impl Fn(&Settings) -> Option<Demands>) -> Result<Vm, String> {
        let demands = |settings: &Settings| {
            demands_of(settings).ok_or_else(|| {
                let name = settings.cpu.custom_name().unwrap_or_default();
                format!("its CPU type custom-{name} is not defined; give /etc/pve/virtual-guest/cpu-models.conf as well")
            })
        };
        let mut vm = self.vm.clone();
        vm.demands = Arc::new(demands(&self.next)?);
        if let Some(live) = self.live.as_ref().filter(|_| !vm.stopped) {
            vm.run_with(demands(live)?);
        }
        Ok(vm)
    }
}
