//! A pool of hosts and its CPU model.

use std::collections::BTreeSet;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::definition::Rebasing;
use super::evidence::{HostKinds, unlisted_base};
use super::stack_limits::StackLimits;
use super::{
    BaseTarget, BaseUse, LeftOut, LeftOutReason, Options, Profile, Selection, Warning, limits,
    s390x, warning,
};
use crate::cpu::catalog::{Catalog, Model, Name, Support, is_obsolete};
use crate::cpu::{
    Arch, Component, Evidence, FeatureSet, Level, Release, Stack, Vendor, has_models,
    newest_machine_type,
};
use crate::host::Host;

/// The base when the stack has no model of the hosts' vendor. Unlike `kvm64`, every QEMU build has
/// it.
pub(crate) const GENERIC_MODEL: &str = "qemu64";

/// The first Nova that compares its configured CPU with the hypervisor's and not with the silicon.
pub(crate) const NOVA_ASKS_HYPERVISOR: Release = Release::new(27, 0);

/// What kind of model a pool has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ModelKind {
    /// A model of the pool's vendor.
    Named,
    /// `qemu64`, since no model of the pool's vendor can be used.
    Generic,
    /// The architecture has no named models under KVM.
    Passthrough,
    /// The evidence names no model that every host runs.
    None,
}

/// Hosts that can share a CPU model, and that model.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Pool {
    /// The hosts' architecture.
    pub arch: Arch,
    /// The maker of the hosts' CPUs; `None` if it is unknown.
    pub vendor: Option<Vendor>,
    /// The hosts' names, sorted.
    pub hosts: Vec<String>,
    /// What the result rests on.
    pub evidence: Evidence,
    /// The profile that chose the features.
    pub profile: Profile,
    /// The base: the nearest model of the hosts' own generation that their stack knows.
    pub model: Option<String>,
    /// Whether `model` is a real CPU's.
    pub model_kind: ModelKind,
    /// What has to be turned on in `model`.
    pub require: FeatureSet,
    /// What has to be turned off in `model`.
    pub disable: FeatureSet,
    /// The best x86 model that runs as it is on every host, for a scheduler that selects hosts by
    /// the model's label. It may be older than `model`.
    pub labelled_model: Option<String>,
    /// The x86-64 level of `features`.
    pub level: Option<Level>,
    /// Known to be present on every host.
    pub common: FeatureSet,
    /// Absent from no host, but unknown on some.
    pub undecided: FeatureSet,
    /// What the guest gets.
    pub features: FeatureSet,
    /// What `common` has beyond `features`, and why.
    pub left_out: Vec<LeftOut>,
    /// The current models, of any vendor, that run as they are on every host.
    pub usable_models: BTreeSet<String>,
    /// The oldest releases that were asked for or that a host is known to run.
    pub stack: Stack,
    /// The oldest QEMU and libvirt that know `model` and its flags.
    pub accepted_by: Stack,
    /// The narrowest address width; `None` unless known for every host.
    pub physical_address_bits: Option<u8>,
    /// A TSC frequency that every host can run; `None` unless one is known.
    pub tsc_frequency_hz: Option<u64>,
    /// The newest versioned machine type that every host and the stack have.
    pub machine_type: Option<String>,
    /// The page sizes of which every host has some reserved.
    pub hugepage_bytes: Vec<u64>,
    /// What can still go wrong.
    pub warnings: Vec<Warning>,
    #[serde(skip)]
    pub(crate) rebasing: Rebasing,
    /// What the guest gets although the evidence does not list it.
    #[serde(skip)]
    pub(super) unlisted: FeatureSet,
}

impl Pool {
    /// The baseline of hosts that [`split`](super::split) put in one pool, or of some of them. It
    /// uses only the names of the catalog's [stack](Catalog::for_stack) and of the
    /// hosts' own.
    ///
    /// VMs cannot migrate between architectures or vendors, so a mix of them gets no model, and a
    /// warning that says so.
    pub fn of(catalog: &Catalog, hosts: &[&Host], options: &Options) -> Self {
        let kinds = HostKinds::of(hosts);
        let stack_limits = StackLimits::of(catalog, hosts);
        let (common, undecided, evidence) = kinds.intersect(catalog);
        let arch = hosts
            .first()
            .map_or(Arch::Unknown, |host| host.arch.clone());
        let vendors: BTreeSet<_> = hosts.iter().filter_map(|host| host.vendor()).collect();
        let is_mixed = vendors.len() > 1 || hosts.iter().any(|host| host.arch != arch);
        let vendor = vendors.first().copied().filter(|_| !is_mixed);
        let selection = Selection::of(catalog, &common, vendor, evidence, options);
        let mut pool = Self {
            arch,
            vendor: vendor.cloned(),
            hosts: hosts
                .iter()
                .map(|it| it.name.clone())
                .sorted_unstable()
                .collect(),
            evidence,
            profile: options.profile,
            model: None,
            model_kind: ModelKind::None,
            require: FeatureSet::new(),
            disable: FeatureSet::new(),
            labelled_model: None,
            level: None,
            unlisted: FeatureSet::new(),
            common,
            undecided,
            features: selection.features.clone(),
            left_out: selection.left_out.clone(),
            usable_models: kinds.usable_models(catalog),
            stack: stack_limits.oldest,
            accepted_by: Stack::default(),
            physical_address_bits: limits::physical_address_bits(hosts),
            tsc_frequency_hz: limits::tsc_frequency(hosts),
            machine_type: newest_common_machine_type(catalog, hosts),
            hugepage_bytes: limits::hugepage_sizes(hosts),
            warnings: Vec::new(),
            rebasing: Rebasing::default(),
        };
        if is_mixed {
            pool.warnings = vec![warning::about_mixed_hosts()];
            return pool;
        }
        if pool.is_x86() {
            pool.unlisted = unlisted_base(catalog, &pool.common);
            let selection = pool.narrow(catalog, selection, &kinds, &stack_limits, options);
            pool.choose_x86_model(catalog, selection, &kinds, &stack_limits);
        } else {
            pool.choose_other_model();
        }
        pool.warnings = warning::about(&pool, hosts, catalog, options);
        pool
    }

    /// `Intel x86_64`, or what is known of that.
    pub fn title(&self) -> String {
        match &self.vendor {
            Some(vendor) => format!("{vendor} {}", self.arch),
            None => self.arch.to_string(),
        }
    }

    /// All that the guest gets, listed or not.
    pub(super) fn given(&self) -> FeatureSet {
        &self.features | &self.unlisted
    }

    pub(crate) fn is_x86(&self) -> bool {
        matches!(self.arch, Arch::X86_64 | Arch::Unknown)
    }

    /// Leaves out what these hosts' kernels or stacks keep from a guest, beyond what the profile
    /// does.
    fn narrow(
        &mut self,
        catalog: &Catalog,
        mut selection: Selection,
        kinds: &HostKinds,
        stack_limits: &StackLimits,
        options: &Options,
    ) -> Selection {
        selection.leave_out_withheld(catalog, kinds.withheld(options.profile), options);
        selection.leave_out_unfounded(catalog);

        let mut names = catalog.unlisted_features() | &self.common;
        names.extend(Catalog::builtin().features().iter().map(|f| &f.name));
        let mut unnamed = Vec::new();
        let has_flag = |name: &&str| catalog.feature(name).is_none_or(|f| f.qemu.is_some());
        for name in names.iter().filter(has_flag) {
            match stack_limits.reason_against(Name::Feature(name)) {
                // Without its `vmx-*` bits `vmx` is useless, and libvirt leaves the model's own on.
                Some(LeftOutReason::Stack(gap))
                    if gap.component == Component::Libvirt && name.starts_with("vmx-") =>
                {
                    self.rebasing.unnamed_in_libvirt.insert(name);
                }
                Some(reason) => unnamed.push((name, reason)),
                None => {}
            }
        }
        self.rebasing.unnamed = unnamed.iter().map(|(name, _)| name).collect();
        selection.leave_out(catalog, unnamed);

        // QEMU turns these on by itself, so Nova's configuration need not name them.
        let unasked = FeatureSet::from_iter(["hypervisor", "x2apic"]);
        let emulated = kinds.emulated(catalog, &selection.features);
        if self.stack.nova.is_some_and(|it| it < NOVA_ASKS_HYPERVISOR) {
            selection.leave_out_all(
                catalog,
                &(&emulated - &unasked),
                &LeftOutReason::NotInSilicon,
            );
        }
        self.rebasing.emulated = emulated & &selection.features;
        self.rebasing.drops_topoext = options.drop.contains("topoext");
        selection
    }

    fn choose_x86_model(
        &mut self,
        catalog: &Catalog,
        mut selection: Selection,
        kinds: &HostKinds,
        stack_limits: &StackLimits,
    ) {
        let knows = |model: &str| stack_limits.reason_against(Name::Model(model)).is_none();
        self.usable_models.retain(|model| knows(model));
        let target = BaseTarget {
            given: &selection.features | &self.unlisted,
            offered: &self.common | &self.unlisted,
            by_design: kinds.by_design(catalog) | &self.unlisted,
            avoided: selection.avoided(),
        };
        let is_base = |model: &&Model| {
            // Only a model that runs as it is says anything of a CPU whose make is unknown.
            let is_of_vendor = match &self.vendor {
                Some(vendor) => model.vendor.as_ref() == Some(vendor),
                None => self.usable_models.contains(&model.name),
            };
            // KubeVirt and RHEL drop obsolete models, so those are for CPUs older than Nehalem.
            let is_current = !is_obsolete(&model.name) || !self.common.contains("sse4.2");
            is_of_vendor
                && is_current
                && model.qemu.is_some()
                && knows(&model.name)
                && self.can_name_flags(catalog, model)
                && kinds.can_adapt(catalog, model, &target.given)
        };
        let bases: Vec<_> = catalog.every_model().iter().filter(is_base).collect();
        let in_proxmox = |name: &&String| {
            let name = Name::Model(name);
            Component::Qemu.lifetime(name).is_some()
                && stack_limits.gap(Component::Proxmox, name).is_none()
        };
        let names = bases.iter().map(|model| &model.name);
        self.rebasing.proxmox_bases = names.filter(in_proxmox).cloned().collect();
        let named = target.choose(catalog, bases, BaseUse::Adjusted);
        self.rebasing.target = target;
        let base = named.or_else(|| catalog.model(GENERIC_MODEL));
        if let Some(base) = base {
            selection.leave_out_beyond(catalog, base);
        }
        (self.features, self.left_out) = (selection.features, selection.left_out);
        self.rebasing.target.given = self.given();
        self.level = Level::of(&self.given());
        self.labelled_model = self
            .labelled_base(catalog, self.vendor.as_ref())
            .map(|model| model.name.clone());
        if let Some(base) = base {
            let definition = self.define(catalog, base, BaseUse::Adjusted);
            self.accepted_by = definition.accepted_by(&[Component::Qemu, Component::Libvirt]);
            self.model_kind = named.map_or(ModelKind::Generic, |_| ModelKind::Named);
            (self.require, self.disable) = (definition.require, definition.disable);
            self.model = Some(definition.model);
        }
    }

    fn choose_other_model(&mut self) {
        if !has_models(&self.arch) {
            self.model = Some("host-passthrough".to_owned());
            self.model_kind = ModelKind::Passthrough;
        } else if let Some(name) = s390x::newest_s390x(self.usable_models.iter().map(|m| &**m)) {
            // Only QEMU knows what an s390x model contains, so every feature is named.
            self.model = Some(name.to_owned());
            self.model_kind = ModelKind::Named;
            self.require = self.features.clone();
            self.disable = &self.common - &self.features;
        }
    }
}

fn newest_common_machine_type(catalog: &Catalog, hosts: &[&Host]) -> Option<String> {
    let mut common = limits::machine_types(hosts)?;
    let support = |name: &str| {
        catalog
            .stack()
            .support(Component::Qemu, Name::Machine(name))
    };
    common.retain(|name| !matches!(support(name), Some(Support::Missing(_))));
    newest_machine_type(&common)
}
