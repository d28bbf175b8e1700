//! KubeVirt's VMs and instances as platform-neutral VMs.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::context::ClusterContext;
use super::devices::VolumeSource;
use super::harvester::warn_of_maintenance_mode;
use super::launch::Launch;
use super::matcher::ExpandError;
use super::migratable::{block_as_reported, check_backup};
use super::restart::NextSpec;
use super::selectors::copied_from_source;
use super::spec::Affinity;
use super::wire::Dialect;
use super::{APPLIED_ANNOTATION, InstanceSpec, VirtualMachine, VirtualMachineInstance};
use crate::baseline::GuestSystem;
use crate::cpu::Behaviour;
use crate::fleet::Assumed;
use crate::k8s::node::keys::{self, Prefix};
use crate::k8s::{Metadata, Pod, PodProfile, PodTerm, QuotaDraw};
use crate::platform::ObjectKind;
use crate::vm::{Clock, Demands, Finding, Kind, Manager, NodeRule, Origin, Topic, Unstoppable, Vm};

/// The annotations and labels whose values can name a guest's system, the most specific first.
const SYSTEM_KEYS: [&str; 4] = [
    "vm.kubevirt.io/os",
    "kubevirt.io/cluster-preference-name",
    "kubevirt.io/preference-name",
    "vm.kubevirt.io/template",
];

impl ClusterContext {
    /// A VirtualMachine as its next start would make it.
    pub fn vm(&self, vm: &VirtualMachine) -> Vm {
        let launch = Launch::of_vm(self, vm, None);
        let (mut demands, start_draws) = launch.demands_of_vm(vm, None);
        // Without the instances, nothing says whether it runs, or with which CPU.
        if let Some(denial) = self.denial(ObjectKind::Instance) {
            demands.migration_remarks.add_unknown(denial);
        }
        Vm {
            stopped: vm.is_stopped(),
            is_reported_running: vm.is_reported_running(),
            has_running_status: vm.has_running_status(),
            unstoppable: unstoppable(&vm.metadata, Some(vm)),
            labels: vm.metadata.labels.iter().collect(),
            class: vm.applied_class(),
            eviction: launch.eviction(),
            pod: Some(launch.pod_profile(vm.spec.template.metadata.labels.to_map(), None)),
            priority: launch.priority(None),
            start_draws,
            ..Vm::new(vm.metadata.qualified_name(), Kind::VirtualMachine, demands)
        }
    }

    /// An instance, as one VM with the VirtualMachine that owns it. Once a `host-model` guest has
    /// moved, only its launcher `pod` shows the CPU that it started with.
    pub fn running_vm(
        &self,
        instance: &VirtualMachineInstance,
        owner: Option<&VirtualMachine>,
        pod: Option<&Pod>,
    ) -> Vm {
        let launch = Launch::of_instance(self, instance);
        let metadata = &instance.metadata;
        let (mut demands, [quota_draws, mut start_draws]) =
            launch.demands_of_instance(instance, pod);
        start_draws.iter_mut().for_each(|it| it.growth = 0);
        launch.add_migration_selector(&metadata.name, &mut demands);
        let system = &mut demands.guest.guest_system;
        *system = system.or_else(|| launch.guest_system(owner?));
        let mut labels = metadata.labels.clone();
        labels.extend(owner.into_iter().flat_map(|vm| vm.metadata.labels.clone()));
        warn_of_maintenance_mode(&labels, &mut demands);
        let migration = self.migrations.get(launch.namespace, &metadata.name);
        let migration = migration.filter(|_| !instance.has_ended());
        let target = || migration?.target.as_deref();
        let mut vm = Vm {
            labels: labels.into_iter().collect(),
            host: instance.node_name().map(str::to_owned),
            stopped: instance.has_ended(),
            shows_running_cpu: instance.node_name().is_some(),
            class: owner.and_then(VirtualMachine::applied_class),
            is_reported_running: instance.may_run(),
            migrating_to: instance.migrating_to().or_else(target).map(str::to_owned),
            awaits_migration: migration.is_some() || instance.is_being_evacuated(),
            manager: (launch.dialect == Dialect::Deckhouse).then_some(Manager::Deckhouse),
            unstoppable: unstoppable(metadata, owner),
            is_run_by_hand: owner
                .is_some_and(|it| it.spec.run_strategy.as_deref() == Some("Manual")),
            eviction: launch.eviction(),
            pod: Some(launch.pod_profile(metadata.labels.clone(), pod)),
            priority: launch.priority(pod),
            quota_draws,
            start_draws,
            ..Vm::new(
                metadata.qualified_name(),
                Kind::VirtualMachineInstance,
                demands,
            )
        };
        if let Some(owner) = owner {
            self.add_next_start(&mut vm, owner, &launch.spec, instance, pod);
        }
        vm
    }

    /// Gives a running VM the demands of its next start, and notes whether that changes the guest.
    fn add_next_start(
        &self,
        vm: &mut Vm,
        owner: &VirtualMachine,
        now: &InstanceSpec,
        instance: &VirtualMachineInstance,
        pod: Option<&Pod>,
    ) {
        let next = Launch::of_vm(self, owner, Some(now));
        let is_refusal = |it: &ExpandError| matches!(it, ExpandError::Refused(_));
        let is_incomplete = !next.failures.iter().all(is_refusal);
        let next_spec = match is_incomplete {
            true => NextSpec::Template(owner.template()),
            false => NextSpec::Expanded(&next.spec),
        };
        let keeps_cpu = now.cpu_change(next_spec).is_none();
        vm.restart_pending = !vm.stopped && (!keeps_cpu || owner.needs_restart());
        let is_absence = |it: &ExpandError| matches!(it, ExpandError::Absent(_));
        let only_lacks_objects = is_incomplete && next.failures.iter().all(is_absence);
        if only_lacks_objects && keeps_cpu && !owner.needs_restart() {
            if owner.class_name().is_some() {
                vm.demands_mut().guest.origins.belong_to_class();
            }
            // The instance holds what the missing objects gave it at its start.
            let references = owner.references().into_iter();
            let named = references.filter(|(kind, _)| *kind != ObjectKind::Revision);
            let names = named.map(|(_, name)| name).join(", ");
            vm.demands_mut().remarks.add_not_checked(Finding::new(
                Topic::Definition,
                format!("its next start: its instancetype or preference ({names}) is missing, so the instance stands for it"),
                "also give the instancetypes, the preferences and their ControllerRevisions",
            ));
            return;
        }
        let (mut demands, mut draws) = next.demands_of_vm(owner, Some((instance, pod)));
        for draw in &mut draws {
            let is_same = |it: &&QuotaDraw| it.quota == draw.quota && it.entry == draw.entry;
            let freed = vm
                .start_draws
                .iter()
                .find(is_same)
                .map_or(0, |it| it.needed);
            draw.growth = draw.needed.saturating_sub(freed);
        }
        vm.start_draws = draws;
        demands.guest.guest_system = vm.demands.guest.guest_system.or(demands.guest.guest_system);
        vm.demands_mut().guest.origins = demands.guest.origins.clone();
        if demands != *vm.demands {
            vm.live = Some(std::mem::replace(&mut vm.demands, Arc::new(demands)));
        }
    }
}

impl Launch<'_> {
    /// `running` is the VM's present instance with its pod. Those then decide on migrations. Also
    /// gives what the start takes of the namespace's quotas.
    fn demands_of_vm(
        &self,
        vm: &VirtualMachine,
        running: Option<(&VirtualMachineInstance, Option<&Pod>)>,
    ) -> (Demands, Box<[QuotaDraw]>) {
        let mut demands = self.demands(self.spec.machine_type());
        demands.guest.guest_system = self.guest_system(vm);
        let instancetype = self.context.instancetype_of(vm).ok().flatten();
        let origin = |is_of_instancetype| match vm.class_name() {
            None if is_of_instancetype => Origin::Instancetype,
            None => Origin::Definition,
            Some(_) => Origin::Class,
        };
        demands.guest.origins.cpu = origin(instancetype.is_some_and(|it| it.model().is_some()));
        demands.guest.origins.placement =
            origin(instancetype.is_some_and(|it| it.has_node_selector()));
        let (instance, pod) = running.unzip();
        let has_same_networks = instance.is_some_and(|it| it.spec.networks == self.spec.networks);
        let pods = self.add_pods(&mut demands, pod.flatten(), has_same_networks);
        let shares_state = instance.and_then(VirtualMachineInstance::shares_state);
        let of_claim = self.add_state_claim(&mut demands, shares_state);
        let draws = self.start_draws(&pods);
        if running.is_some() || vm.has_running_status() {
            self.check_quotas(&mut demands, pods, pod.flatten(), of_claim);
        }
        self.check_claims_exist(vm, instance.map(|it| &it.spec), &mut demands);
        self.add_migration_blockers(&mut demands, |volume, claim| {
            let reported = running.and_then(|(instance, _)| instance.volume_can_move(volume));
            let is_made_later = self
                .context
                .storage()
                .claims
                .get(self.namespace, claim)
                .is_none();
            reported.or_else(|| vm.makes_shared_claim(claim).filter(|_| is_made_later))
        });
        if vm.class_name().is_some() && vm.metadata.annotation(APPLIED_ANNOTATION).is_none() {
            demands.add_unknown(
                "its class is not applied yet",
                "give the output of `hostcap render`",
            );
        }
        (demands, draws)
    }

    /// Also gives what a migration takes of the namespace's quotas, and what a start does.
    fn demands_of_instance(
        &self,
        instance: &VirtualMachineInstance,
        pod: Option<&Pod>,
    ) -> (Demands, [Box<[QuotaDraw]>; 2]) {
        let mut demands = self.demands(instance.machine_type().or(self.spec.machine_type()));
        let reported = instance
            .reported_system()
            .and_then(|name| GuestSystem::named(&name));
        demands.guest.guest_system = reported.or_else(|| system_named_in(&instance.metadata));
        let pods = self.add_pods(&mut demands, pod, true);
        let of_claim = self.add_state_claim(&mut demands, instance.shares_state());
        let of_start = self.start_draws(&pods);
        let of_move = self.check_quotas(&mut demands, pods, pod, of_claim);
        check_backup(instance, &mut demands);
        if let Some(hz) = instance.tsc_frequency() {
            demands.guest.cpu.clock = Clock::FixedHz(hz);
            (demands.guest.takes_lowest_tsc, demands.guest.clock_origin) = (false, None);
        } else if self.spec.needs_fixed_tsc() && instance.node_name().is_some() {
            demands.guest.cpu.clock = Clock::Free;
            (demands.guest.takes_lowest_tsc, demands.guest.clock_origin) = (false, None);
            demands
                .migration_blockers
                .push(demands.guest.lack_of_tsc_frequency());
        }
        // KubeVirt's own yes has seen the volumes and the configuration, which may not be given.
        if instance.status.conditions.migratable != Some(Ok(())) {
            let found = self
                .add_migration_blockers(&mut demands, |volume, _| instance.volume_can_move(volume));
            if let Some(reason) = instance
                .not_migratable()
                .filter(|_| !self.copies_local_disks)
            {
                block_as_reported(&mut demands, reason, &found);
            }
        }
        if self.spec.is_host_model() {
            self.add_first_cpu(&mut demands, instance, pod);
        }
        if let Some(denial) = self.context.denial(ObjectKind::Pod) {
            demands.unshown.push(Assumed::Cluster, denial);
        }
        self.add_deckhouse_state(&mut demands);
        (demands, [of_move.into(), of_start])
    }

    /// A `host-model` guest keeps the CPU of its first node, and each pod hands that node's
    /// selectors on to the next.
    fn add_first_cpu(
        &self,
        demands: &mut Demands,
        instance: &VirtualMachineInstance,
        pod: Option<&Pod>,
    ) {
        let Some(launcher) = pod.and_then(|pod| pod.launcher.as_ref()) else {
            if instance.status.migration_state.is_some() {
                demands.migration_remarks.add_unknown(Finding::new(
                    Topic::Evidence,
                    "it is host-model and has moved, so only its launcher Pod shows the CPU and the selectors of its first node",
                    "also give the output of `kubectl get pods -A -o yaml`",
                ));
            }
            return;
        };
        let selected = |family: Prefix| {
            launcher
                .node_selector
                .keys()
                .filter_map(move |key| family.strip(key))
        };
        let labels = &mut demands.guest.labels;
        for family in [keys::CPU_MODEL_MIGRATION, keys::CPU_FEATURE] {
            for rule in selected(family).map(|name| NodeRule::Label(family, name.to_owned())) {
                if !labels.target.contains(&rule) {
                    labels.target.push(rule);
                }
            }
        }
        let rules = [&labels.target[..], &demands.placement.target].concat();
        labels.copied_from_source = copied_from_source(&rules, self);
        let model = selected(keys::CPU_MODEL_MIGRATION).next();
        demands.guest.first_cpu =
            model.map(|model| (model.to_owned(), selected(keys::CPU_FEATURE).collect()));
    }

    fn guest_system(&self, vm: &VirtualMachine) -> Option<GuestSystem> {
        let of_template = self.annotations.get(SYSTEM_KEYS[0]).map(String::as_str);
        let mut names = [of_template, vm.preference_name()].into_iter().flatten();
        system_named_in(&vm.metadata).or_else(|| names.find_map(GuestSystem::named))
    }

    /// The next launcher pod as other pods' rules see it, with its own rules about them.
    fn pod_profile(
        &self,
        mut labels: BTreeMap<String, String>,
        present: Option<&Pod>,
    ) -> Arc<PodProfile> {
        labels.insert("kubevirt.io".to_owned(), "virt-launcher".to_owned());
        labels
            .entry("vm.kubevirt.io/name".to_owned())
            .or_insert_with(|| self.name.to_owned());
        labels.insert("vmi.kubevirt.io/id".to_owned(), self.name.to_owned());
        let none = Affinity::default();
        let affinity = self.spec.affinity.as_deref().unwrap_or(&none);
        let mut avoided = Cow::Borrowed(&affinity.pod_anti_affinity);
        for key in self.reservation_labels() {
            labels.insert(key.clone(), String::new());
            avoided.to_mut().required.push(PodTerm::on_node_with(key));
        }
        let (labels, spread) = (
            labels.into_iter().collect(),
            &self.spec.topology_spread_constraints,
        );
        let mut profile = PodProfile::new(
            self.namespace,
            labels,
            &affinity.pod_affinity,
            &avoided,
            spread,
        );
        present.inspect(|pod| profile.inherit_from(&pod.profile));
        Arc::new(profile)
    }

    /// The label that a pod gets for each LUN that it reserves. No node takes two pods with one.
    fn reservation_labels(&self) -> impl Iterator<Item = String> {
        let reserved = self.spec.domain.devices.reserved_luns();
        reserved
            .filter(|_| self.release().has(Behaviour::MigratesReservations))
            .filter_map(|disk| {
                let VolumeSource::Claim(name) =
                    &self.spec.volumes.iter().find(|it| it.name == disk)?.source
                else {
                    return None;
                };
                let claim = self.context.storage().claims.get(self.namespace, name);
                Some(format!(
                    "pr.kubevirt.io/{}",
                    claim.and_then(|it| it.uid.as_ref()).unwrap_or(name)
                ))
            })
    }
}

/// `virtctl stop` and `virtctl start` work through a VirtualMachine, whose runStrategy they set.
fn unstoppable(instance: &Metadata, owner: Option<&VirtualMachine>) -> Option<Unstoppable> {
    let Some(owner) = owner else {
        let mut kinds = instance.owner_kinds.iter();
        let has_vm = kinds.any(|kind| kind.ends_with("VirtualMachine"));
        return (!has_vm).then_some(Unstoppable::BareInstance);
    };
    let causes = [
        (
            owner.metadata.deletion_timestamp.is_some(),
            Unstoppable::BeingDeleted,
        ),
        (owner.needs_recovery(), Unstoppable::NeedsRecovery),
        (
            owner.spec.run_strategy.as_deref() == Some("Once"),
            Unstoppable::RunsOnce,
        ),
    ];
    causes
        .into_iter()
        .find_map(|(holds, cause)| holds.then_some(cause))
}

fn system_named_in(metadata: &Metadata) -> Option<GuestSystem> {
    let named = |key| GuestSystem::named(metadata.annotation(key).or(metadata.label(key))?);
    SYSTEM_KEYS.into_iter().find_map(named)
}
