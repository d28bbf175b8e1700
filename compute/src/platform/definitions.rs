//! Gathers VM definitions from files and objects, some of which complete others.

use std::collections::{BTreeSet, HashMap};
use std::hash::BuildHasher;

use super::kubevirt::{
    self, ClusterContext, ContextObject, VirtualMachine, VirtualMachineInstance,
};
use super::object::{Object, VmObject};
use super::problem::{InvalidDefinition, Problem, place};
use super::{ObjectKind, Role, collected, libvirt, nova, proxmox};
use crate::cpu::KubeVirtRelease;
use crate::fleet::{Census, Fleet, Gap, VmIdentity};
use crate::host::{Login, VmInventory};
use crate::k8s::{Interner, Pod};
use crate::vm::{Kind, Vm};

const BUILD_PATCHES: &str = "give the output of `kustomize build` in place of the folder";

/// ```
/// use hostcap_compute::platform::Definitions;
///
/// let mut definitions = Definitions::default();
/// definitions.add_text("100.conf", "name: web\ncpu: custom-fleet\n")?;
/// definitions.add_text("cpu-models.conf", "cpu-model: fleet\n\treported-model EPYC\n")?;
/// assert_eq!(definitions.into_workloads()?[0].name, "100 (web)");
/// # Ok::<(), hostcap_compute::platform::InvalidDefinition>(())
/// ```
#[derive(Debug, Default)]
pub struct Definitions {
    /// KubeVirt's VirtualMachines.
    pub vms: Vec<VirtualMachine>,
    /// KubeVirt's VirtualMachineInstances.
    pub instances: Vec<VirtualMachineInstance>,
    /// Every pod, whether it runs a VM or not.
    pub pods: Vec<Pod>,
    /// A release under which to read the VMs a second time, as [`Workloads::upgraded_vms`].
    pub upgrade: Option<KubeVirtRelease>,
    /// The KubeVirt object, instancetypes, preferences, volumes and the like.
    pub context: ClusterContext,
    /// Every instance of the cluster is here, so a VirtualMachine without one does not run.
    pub has_all_instances: bool,
    /// What the readers could not see.
    pub gaps: Vec<Gap>,
    /// A manifest gave the KubeVirt object. One manifest may replace a cluster's own.
    has_config_manifest: bool,
    /// A patch that was not applied may change any VM that does not run yet.
    has_unapplied_patch: bool,
    interner: Interner,
    /// The place of each pod by the hash of its name, since two inputs may both have it.
    pod_places: HashMap<u64, usize>,
    deckhouse_vms: Vec<kubevirt::DeckhouseVm>,
    deckhouse_pools: Vec<kubevirt::DeckhousePool>,
    wrapped_vms: Vec<kubevirt::WrappedVm>,
    /// The VMs that no other file completes.
    finished: Vec<Vm>,
    proxmox: proxmox::Cluster,
    /// By their hosts' names.
    inventories: HashMap<String, Vec<VmInventory>>,
    latest_cluster: collected::LatestCluster,
    census: Census,
    places: HashMap<String, String>,
}

/// The VMs of some definitions, and what else runs on their hosts.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Workloads {
    /// Sorted by name.
    pub vms: Vec<Vm>,
    /// For [`Fleet::with_pods`](crate::Fleet::with_pods).
    pub pods: Vec<Pod>,
    /// The same VMs in the same order, under the release in [`Definitions::upgrade`].
    pub upgraded_vms: Option<Vec<Vm>>,
    /// By a VM's name, the file and the line where it is defined.
    pub places: HashMap<String, String>,
    /// What the readers could not see.
    pub gaps: Vec<Gap>,
    /// The objects that complete a KubeVirt VM, and the cluster's rules.
    pub context: ClusterContext,
    /// How each collected host was reached, by its name.
    pub logins: HashMap<String, Login>,
    census: Census,
}

impl<'a> Fleet<'a> {
    /// Gives all that was read beside the VMs: the pods, the cluster's rules, and which hosts' VMs were
    /// collected.
    #[must_use]
    pub fn with_workloads(self, workloads: &'a Workloads) -> Self {
        self.with_census(&workloads.census)
            .with_pods(&workloads.pods)
            .with_policies(&workloads.context.policies)
            .with_gaps(&workloads.gaps)
    }
}

impl Definitions {
    /// Reads libvirt domains, `nova.conf`, or a file of Proxmox: that of a VM or a container,
    /// `cpu-models.conf`, or one about HA, replication or SDN, which is known by its name.
    pub fn add_text(&mut self, path: &str, text: &str) -> Result<(), InvalidDefinition> {
        self.add_text_at(path, 1, text)
    }

    /// Whether a text has a line that only the settings of a Proxmox VM, of its models or of Nova have.
    pub fn has_vm_settings(text: &str) -> bool {
        proxmox::has_vm_settings(text) || proxmox::is_models_file(text) || nova::has_libvirt(text)
    }

    /// As [`add_text`](Self::add_text), for a part of a file that starts on this line.
    pub fn add_text_at(
        &mut self,
        path: &str,
        first_line: usize,
        text: &str,
    ) -> Result<(), InvalidDefinition> {
        let place_of = |line: usize| place(path, first_line + line - 1);
        let read = if proxmox::is_proxmox_rules_file(path) {
            self.proxmox.add_rules(path, text)
        } else if text.trim_start().starts_with('<') {
            libvirt::read_at(text, false, &|line| Some(place_of(line))).map(|domains| {
                for (mut vm, line) in domains {
                    libvirt::note_unseen_snapshots(&mut vm);
                    self.places.insert(vm.name.clone(), place_of(line));
                    self.finished.push(vm);
                }
            })
        } else if proxmox::is_models_file(text) {
            self.proxmox.add_models(text)
        } else if nova::is_config(text) && !proxmox::has_vm_settings(text) {
            nova::read(path, text).map(|configs| self.finished.extend(configs))
        } else {
            let name = self.proxmox.add_file(path, text);
            name.map(|name| drop(self.places.insert(name, path.to_owned())))
        };
        read.map_err(|Problem { line, cause }| InvalidDefinition::new(place_of(line), cause))
    }

    /// Whether an inventory of `hostcap collect` was among the manifests, even one without VMs.
    pub fn has_inventory(&self) -> bool {
        !self.inventories.is_empty()
    }

    /// Refuses a kind that is one slip away from one that holds or hides VMs, or is the start of one,
    /// since those VMs would go unjudged.
    pub fn check_kind(place: &str, kind: &str) -> Result<(), InvalidDefinition> {
        if kind.is_empty() || ObjectKind::of("", kind).is_some() {
            return Ok(());
        }
        if !kind.is_ascii() || kind.trim() != kind {
            let cause =
                format!("there is no kind {kind:?}; a kind has only plain letters and digits");
            return Err(InvalidDefinition::new(place, cause));
        }
        let roles = [Role::Vm, Role::Holder, Role::Collected];
        let vm_kinds = || (roles.into_iter().flat_map(ObjectKind::with_role)).map(ObjectKind::name);
        if let Some(whole) = vm_kinds().find(|known| known.starts_with(kind)) {
            let cause =
                format!("there is no kind {kind}; is the file truncated, or did you mean {whole}?");
            return Err(InvalidDefinition::new(place, cause));
        }
        let lower = kind.to_lowercase();
        let is_slip_for = |known: &&str| {
            known.len().abs_diff(kind.len()) <= 1
                && strsim::osa_distance(&known.to_lowercase(), &lower) <= 1
        };
        vm_kinds().find(is_slip_for).map_or(Ok(()), |meant| {
            let cause = format!("there is no kind {kind}; did you mean {meant}?");
            Err(InvalidDefinition::new(place, cause))
        })
    }

    /// Returns `false` for an object of a kind that says nothing of a VM.
    pub fn add_manifest(
        &mut self,
        place: &str,
        manifest: VmObject,
    ) -> Result<bool, InvalidDefinition> {
        let at_place = |cause| InvalidDefinition::new(place, cause);
        let context = &mut self.context;
        // An object of a live cluster is written on no line.
        let written_at = || place.contains(", line ").then(|| place.to_owned());
        match manifest.0 {
            Object::Vm(vm) => {
                (self.places).extend(written_at().map(|it| (vm.metadata.qualified_name(), it)));
                self.vms.push(*vm);
            }
            Object::DeckhouseVm(vm) => {
                context.add(ContextObject::DeckhouseState(vm.state()));
                (self.places).extend(written_at().map(|it| (vm.metadata.qualified_name(), it)));
                self.deckhouse_vms.push(*vm);
            }
            Object::DeckhousePool(pool) => self.deckhouse_pools.push(*pool),
            Object::Pool(pool) => self.wrapped_vms.push((*pool).into()),
            Object::ReplicaSet(set) => self.wrapped_vms.push((*set).into()),
            Object::Template(template) => {
                let vms = template.into_vms().map_err(|it| at_place(it.to_string()))?;
                if vms.is_empty() {
                    return Ok(false);
                }
                self.wrapped_vms.extend(vms);
            }
            Object::Context(object) => {
                if let ContextObject::Config(config) = &*object {
                    if self.has_config_manifest && context.contradicts(config) {
                        let cause = "an earlier KubeVirt object has another configuration; give only the cluster's own";
                        return Err(at_place(cause.to_owned()));
                    }
                    self.has_config_manifest = true;
                }
                context.add(*object);
            }
            Object::Instance(instance) => {
                self.gaps.extend(instance.is_cut_short().then(|| Gap {
                    subject: instance.metadata.qualified_name(),
                    host: None,
                    cause: format!("its status ends before its phase, so {place} is cut short"),
                    remedy: "give the whole output of `kubectl get vmi -A -o json`".to_owned(),
                    filled_by: None,
                }));
                if let Some(place) = written_at() {
                    let name = instance.metadata.qualified_name();
                    self.places.entry(name).or_insert(place);
                }
                self.instances.push(*instance);
            }
            Object::Pod(mut pod) => {
                pod.intern(&mut self.interner);
                let key = self.pod_places.hasher().hash_one(pod.key());
                match self
                    .pod_places
                    .get(&key)
                    .and_then(|at| self.pods.get_mut(*at))
                {
                    Some(earlier) if earlier.key() == pod.key() && !pod.name.is_empty() => {
                        *earlier = *pod
                    }
                    _ => {
                        self.pod_places.insert(key, self.pods.len());
                        self.pods.push(*pod);
                    }
                }
            }
            Object::ProxmoxMachine(machine) => self
                .proxmox
                .add_machine(place, *machine)
                .map_err(at_place)?,
            Object::ProxmoxMachineTemplate(template) => self
                .proxmox
                .add_template(place, *template)
                .map_err(at_place)?,
            Object::VmInventory(inventory) => {
                let host = &inventory.host;
                let earlier = self.inventories.entry(host.clone()).or_default();
                if earlier.contains(&inventory) {
                    return Ok(true);
                }
                if !earlier
                    .iter()
                    .all(|it| collected::are_parts(it, &inventory))
                {
                    return Err(at_place(format!(
                        "an earlier file has another read of the VMs of {host}; give only the newest"
                    )));
                }
                let vms = collected::vms(
                    place,
                    &inventory,
                    &mut self.latest_cluster,
                    &mut self.census,
                    &mut self.gaps,
                );
                self.finished.extend(vms);
                earlier.push(*inventory);
            }
            Object::FailedRead(failed) => self.census.failed_reads.push(*failed),
            Object::Other => return Ok(false),
        }
        Ok(true)
    }

    /// Notes a kustomize patch that may change where VMs run.
    pub fn add_unapplied_patch(&mut self, place: &str) {
        self.has_unapplied_patch = true;
        self.gaps.push(Gap {
            subject: place.to_owned(),
            host: None,
            cause: "a kustomize patch may change VMs, and they were judged without it".to_owned(),
            remedy: BUILD_PATCHES.to_owned(),
            filled_by: None,
        });
    }

    /// Adds the VMs of a host that has just been collected.
    pub fn add_inventory(&mut self, inventory: VmInventory) -> Result<(), InvalidDefinition> {
        let (place, object) = (
            inventory.host.clone(),
            Object::VmInventory(inventory.into()),
        );
        self.add_manifest(&place, VmObject(object)).map(drop)
    }

    /// Adds an object that came with the hosts. One that comes later with the VMs takes its place.
    pub fn add_surrounding(
        &mut self,
        place: &str,
        manifest: VmObject,
    ) -> Result<(), InvalidDefinition> {
        let had_config = self.has_config_manifest;
        self.add_manifest(place, manifest)?;
        self.has_config_manifest = had_config;
        Ok(())
    }

    /// Adds a cluster's own pods, in place of any of the same names.
    pub fn add_pods(&mut self, pods: Vec<Pod>) {
        let names: BTreeSet<_> = pods.iter().map(Pod::key).collect();
        self.pods.retain(|pod| !names.contains(&pod.key()));
        self.pods.extend(pods);
    }

    /// Sorted by name. A VirtualMachine and its instance are one VM.
    pub fn into_workloads(self) -> Result<Vec<Vm>, InvalidDefinition> {
        Ok(self.into_workloads_and_pods()?.vms)
    }

    /// As [`into_workloads`](Self::into_workloads), with the pods that take room beside the VMs.
    pub fn into_workloads_and_pods(mut self) -> Result<Workloads, InvalidDefinition> {
        let mut workloads = self.read_kubevirt_vms();
        let present = self.context.policies.release;
        let upgrade = self.upgrade.filter(|it| !present.is_newer_than(*it));
        let (of_kubevirt, mut upgraded_vms) = (workloads.len(), None);
        match upgrade.map(|release| self.context.suppose(release)) {
            Some(Ok(())) => upgraded_vms = Some(self.read_kubevirt_vms()),
            Some(Err(gap)) if of_kubevirt > 0 => self.gaps.push(gap),
            _ => {}
        }
        let (mut census, mut finished) = (self.census, self.finished);
        census.has_container_files = self.proxmox.has_containers();
        let configs = self
            .inventories
            .values()
            .flatten()
            .map(|it| it.nova_conf.as_deref());
        nova::lift_checks(configs, &mut finished);
        libvirt::neighbours::compare(&mut finished);
        workloads.extend(self.proxmox.into_vms(&finished)?);
        workloads.extend(finished);
        if let Some(vms) = &mut upgraded_vms {
            vms.extend_from_slice(&workloads[of_kubevirt..]);
        }
        for vms in [&mut workloads].into_iter().chain(&mut upgraded_vms) {
            vms.sort_by(|a, b| (&a.name, a.kind, &a.host).cmp(&(&b.name, b.kind, &b.host)));
        }
        for vm in &workloads {
            let identity = match (vm.kind, &vm.id) {
                (Kind::ProxmoxVm | Kind::ProxmoxContainer, Some(vmid)) => {
                    VmIdentity::Vmid(vmid.clone())
                }
                (Kind::VirtualMachineInstance, _) => VmIdentity::Instance(vm.name.clone()),
                _ => continue,
            };
            if let Some(host) = &vm.host {
                census.add_sighting(identity, &vm.name, host);
            }
        }
        let inventories = self.inventories.into_values().flatten();
        Ok(Workloads {
            logins: inventories
                .filter_map(|it| Some((it.host, it.login?)))
                .collect(),
            vms: workloads,
            pods: self.pods,
            upgraded_vms,
            places: self.places,
            gaps: [self.gaps, self.context.gaps()].concat(),
            context: self.context,
            census,
        })
    }

    fn read_kubevirt_vms(&self) -> Vec<Vm> {
        let objects = kubevirt::Objects {
            context: &self.context,
            vms: &self.vms,
            instances: &self.instances,
            pods: &self.pods,
            deckhouse_vms: &self.deckhouse_vms,
            wrapped_vms: &self.wrapped_vms,
            has_all_instances: self.has_all_instances,
        };
        let mut vms = objects.read();
        vms.extend(
            self.deckhouse_pools
                .iter()
                .map(|pool| pool.read(&self.context)),
        );
        for vm in vms
            .iter_mut()
            .filter(|vm| self.has_unapplied_patch && vm.host.is_none())
        {
            vm.edit_all_demands(|it| {
                it.add_unknown("a kustomize patch may change it", BUILD_PATCHES)
            });
        }
        for vm in vms.iter_mut().filter(|vm| vm.demands.lacks_places()) {
            if let Some(place) = self.places.get(&vm.name) {
                vm.edit_all_demands(|demands| demands.locate(|| Some(place.clone())));
            }
        }
        vms
    }
}
