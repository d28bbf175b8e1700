//! What can still go wrong in a pool, although its model runs everywhere.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::{LeftOutReason, ModelKind, Options, Pool, limits};
use crate::cpu::catalog::{Catalog, Word};
use crate::cpu::{Evidence, Hazard, Vendor, defences};
use crate::host::{Fact, Host, Source, kernel_series, leaks_pkru};
use crate::text::some_of;

const NAMES_SHOWN: usize = 4;

/// Something that can still go wrong in a pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Warning {
    /// A stable name for scripts.
    pub kind: WarningKind,
    /// The hosts or features concerned, and what to do.
    pub message: String,
}

/// What a [`Warning`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WarningKind {
    /// KVM may offer less than some CPUs report.
    SiliconEvidence,
    /// Some Nodes list only the features beyond Penryn's.
    PartialEvidence,
    /// KubeVirt's labeller skips some Nodes.
    UnverifiedLabels,
    /// Some labels predate the last boot.
    StaleLabels,
    /// Some hosts have no KVM.
    NoKvm,
    /// The make of some CPUs is unknown.
    UnknownCpu,
    /// The base is generic, or there is none.
    NoNamedModel,
    /// The hosts name features or models that the catalog lacks.
    UnknownNames,
    /// Only some hosts have a mitigation flag.
    MitigationMissing,
    /// Every host has a mitigation flag that the guest does not get.
    MitigationLeftOut,
    /// The evidence does not show whether every host has a mitigation flag, so it is left out.
    MitigationUndecided,
    /// Only some hosts warn guests of `rsba`.
    Rsba,
    /// A feature that was to be kept is left out.
    CannotKeep,
    /// The guest gets a feature that can break migration.
    HazardKept,
    /// Nesting is kept on hosts that are VMs themselves.
    NestedHosts,
    /// The hosts' kernels save PKRU state differently.
    KernelSkew,
    /// The hosts save some registers at different offsets.
    XsaveLayout,
    /// No TSC frequency is known to suit every host.
    NoCommonTsc,
    /// No versioned machine type exists on every host.
    NoCommonMachineType,
    /// The hosts are of several vendors or architectures, so there is no model.
    MixedVendors,
    /// Some hosts are made up from a CPU model.
    HypotheticalHosts,
    /// Some hosts run a release that is older than the catalog.
    OldStack,
}

struct Review<'a> {
    pool: &'a Pool,
    hosts: &'a [&'a Host],
    warnings: Vec<Warning>,
}

pub(super) fn about(
    pool: &Pool,
    hosts: &[&Host],
    catalog: &Catalog,
    options: &Options,
) -> Vec<Warning> {
    let warnings = Vec::new();
    let mut review = Review {
        pool,
        hosts,
        warnings,
    };
    review.evidence();
    review.model(catalog);
    review.stack();
    review.mitigations();
    review.undecided_mitigations(catalog);
    review.kept(options);
    review.saved_state();
    review.clock_and_machine();
    let mut warnings = review.warnings;
    warnings.sort_by(|a, b| (a.kind, &a.message).cmp(&(b.kind, &b.message)));
    warnings
}

pub(super) fn about_mixed_hosts() -> Warning {
    Warning {
        kind: WarningKind::MixedVendors,
        message: "these hosts are of several vendors or architectures, between which VMs cannot \
                  migrate; split them into pools first"
            .to_owned(),
    }
}

/// Whether the features of libvirt's host model are missing from the evidence, for want of its definition.
fn has_unexpanded_host_model(host: &Host, catalog: &Catalog) -> bool {
    let guest = host
        .guest
        .as_ref()
        .filter(|it| !it.features.contains("fpu"));
    let model = guest.and_then(|guest| guest.host_model.as_ref());
    host.sources.contains(&Source::LibvirtDomainCapabilities)
        && model.is_some_and(|model| catalog.model(&model.name).is_none())
}

impl Review<'_> {
    fn warn(&mut self, kind: WarningKind, message: impl Into<String>) {
        let message = message.into();
        self.warnings.push(Warning { kind, message });
    }

    /// Warns once if any host is `affected`, giving `message` some of their names.
    fn warn_of_hosts(
        &mut self,
        kind: WarningKind,
        affected: impl Fn(&Host) -> bool,
        message: impl FnOnce(String) -> String,
    ) {
        let hosts = self.hosts.iter().filter(|host| affected(host));
        let names: BTreeSet<&str> = hosts.map(|host| host.name.as_str()).collect();
        if !names.is_empty() {
            self.warn(kind, message(some_of(names, NAMES_SHOWN)));
        }
    }

    fn stack(&mut self) {
        for (component, release) in self.pool.stack.releases().filter(|_| self.pool.is_x86()) {
            if let Some((oldest, _)) = component.catalogued_releases()
                && release < oldest
            {
                let title = component.titled(release);
                self.warn(WarningKind::OldStack, format!("{title} is older than the catalog; the result has the names of {oldest}, so verify it there"));
            }
        }
    }

    fn evidence(&mut self) {
        self.warn_of_hosts(
            WarningKind::HypotheticalHosts,
            |host| host.hypothetical,
            |hosts| format!("{hosts}: hypothetical; a real host's microcode, kernel and firmware settings decide the rest"),
        );
        if !self.pool.unlisted.is_empty() {
            self.warn_of_hosts(
                WarningKind::PartialEvidence,
                |host| host.offer().is_some_and(|o| !o.features.contains("fpu")),
                |hosts| {
                    format!("not every feature of {hosts} is listed; Penryn's are taken as given")
                },
            );
        }
        self.warn_of_hosts(
            WarningKind::SiliconEvidence,
            |host| {
                host.offer()
                    .is_some_and(|o| o.evidence == Evidence::Silicon)
            },
            |hosts| {
                format!(
                    "only silicon evidence for {hosts}: KVM may offer less than the CPU reports; \
                 capture `hostcap probe -o json` or `virsh domcapabilities` there"
                )
            },
        );
        self.warn_of_hosts(
            WarningKind::UnverifiedLabels,
            |host| host.node.as_ref().is_some_and(|node| node.unverified),
            |hosts| format!("KubeVirt's labeller skips {hosts}, so the labels may be hand-written"),
        );
        self.warn_of_hosts(
            WarningKind::StaleLabels,
            |host| {
                host.node
                    .as_ref()
                    .is_some_and(|node| node.has_stale_labels())
            },
            |hosts| format!("the labels of {hosts} predate the latest boot"),
        );
        self.warn_of_hosts(
            WarningKind::NoKvm,
            |host| host.kvm.device == Fact::Absent && host.guest.is_none(),
            |hosts| format!("there is no KVM on {hosts}"),
        );
        let is_passthrough = self.pool.model_kind == ModelKind::Passthrough;
        self.warn_of_hosts(
            WarningKind::UnknownCpu,
            |host| {
                if is_passthrough {
                    host.cpu.model.is_none() && host.cpu.brand.is_none()
                } else {
                    host.vendor().is_none()
                }
            },
            |hosts| format!("the make of CPU in {hosts} is unknown, so VMs may not migrate"),
        );
    }

    fn model(&mut self, catalog: &Catalog) {
        let pool = self.pool;
        match pool.model_kind {
            ModelKind::Generic => self.warn(
                WarningKind::NoNamedModel,
                "the hosts and their stack share no model of this vendor, so the base is the \
                 generic qemu64; software that goes by CPU family may take it for an old Opteron",
            ),
            ModelKind::None => self.warn(
                WarningKind::NoNamedModel,
                "no model is known to run on every host; capture `virsh domcapabilities` on each",
            ),
            ModelKind::Named | ModelKind::Passthrough => {}
        }
        let features = pool.features.filtered(|f| catalog.feature(f).is_none());
        let models = pool.usable_models.iter().map(String::as_str);
        let models = models.filter(|name| catalog.model(name).is_none());
        let unknown: Vec<_> = features.iter().chain(models).collect();
        if pool.is_x86() && !unknown.is_empty() {
            let names = some_of(unknown, 8);
            self.warn(
                WarningKind::UnknownNames,
                format!(
                    "the catalog lacks {names}: such features are passed on as they are, and \
                     such models are not chosen; --cpu-map loads a newer map"
                ),
            );
        }
        self.warn_of_hosts(
            WarningKind::UnknownNames,
            |host| pool.is_x86() && has_unexpanded_host_model(host, catalog),
            |hosts| {
                format!(
                    "libvirt describes {hosts} by a model that the catalog lacks, so the result \
                     may be far poorer than the hosts; pass that libvirt's CPU map with --cpu-map DIR"
                )
            },
        );
    }

    fn mitigations(&mut self) {
        let gaps = self.pool.mitigation_gaps(self.hosts);
        let (rest, left_out) = (gaps.on_some_hosts, gaps.left_out);
        for (gap, hosts) in gaps.patchable {
            let hosts = some_of(hosts, NAMES_SHOWN);
            self.warn(
                WarningKind::MitigationMissing,
                format!(
                    "no guest gets {gap}, which only other hosts have: update microcode and \
                     kernel on {hosts}"
                ),
            );
        }
        if !rest.is_empty() {
            self.warn(
                WarningKind::MitigationMissing,
                format!("only some hosts show {rest}, so guests use slower mitigations"),
            );
        }
        if !self.pool.common.contains("rsba") {
            self.warn_of_hosts(
                WarningKind::Rsba,
                |host| host.offer().is_some_and(|offer| offer.features.contains("rsba")),
                |hosts| format!(
                    "guests on {hosts} are not told of rsba, since the other hosts would refuse \
                     it; they may pick too weak a Retbleed mitigation"
                ),
            );
        }
        if !left_out.is_empty() {
            self.warn(
                WarningKind::MitigationLeftOut,
                format!("mitigation flags left out although every host has them: {left_out}"),
            );
        }
    }

    /// Each vendor has its own flags for a defence, and AMD's are in the extended leaves of CPUID.
    fn undecided_mitigations(&mut self, catalog: &Catalog) {
        let is_amd = matches!(self.pool.vendor, Some(Vendor::Amd | Vendor::Hygon));
        let is_vendors_own = |flag: &str| {
            let word = catalog.feature(flag).map(|it| &it.word);
            is_amd == matches!(word, Some(Word::Cpuid(0x8000_0000.., ..)))
        };
        let flags = defences(&self.pool.undecided).filtered(is_vendors_own);
        // A hypothetical host cannot be captured, and has a warning of its own.
        let mut real = self.hosts.iter().filter(|host| !host.hypothetical);
        if real.any(|host| {
            host.offer()
                .is_some_and(|it| !(it.unknown & &flags).is_empty())
        }) {
            self.warn(
                WarningKind::MitigationUndecided,
                format!(
                    "guests go without these mitigations, since the captures do not show whether \
                     every host has them: {flags}; capture `hostcap probe -o json` or `virsh \
                     domcapabilities` on each host, with access to /dev/kvm"
                ),
            );
        }
    }

    fn kept(&mut self, options: &Options) {
        let pool = self.pool;
        for feature in (&options.keep - &pool.features).iter() {
            let left_out = pool.left_out.iter().find(|left| left.feature == feature);
            let reason = left_out.map(|left| &left.reason);
            let reason =
                reason.map_or("not every host has it".to_owned(), LeftOutReason::to_string);
            self.warn(
                WarningKind::CannotKeep,
                format!("cannot keep {feature}: {reason}"),
            );
        }
        let kept = pool
            .features
            .filtered(|it| Hazard::of(it, pool.vendor.as_ref()).is_some());
        if !kept.is_empty() {
            self.warn(
                WarningKind::HazardKept,
                format!("{kept} can break migration, now or after an update"),
            );
        }
        if kept.contains("vmx") && pool.undecided.contains("vmx-ept") {
            self.warn(
                WarningKind::HazardKept,
                "the evidence cannot show the vmx-* bits, so all are disabled and nested guests \
                 will not start",
            );
        }
        if kept.contains("vmx") || kept.contains("svm") {
            self.warn_of_hosts(
                WarningKind::NestedHosts,
                |host| host.kvm.virtualized.is_present(),
                |hosts| format!("nesting on {hosts} can change with the hypervisor beneath it"),
            );
        }
    }

    /// Equal flags are no proof that two hosts save a guest's registers alike.
    fn saved_state(&mut self) {
        let has_pku = |host: &&&Host| host.offer().is_some_and(|o| o.features.contains("pku"));
        let series = |host: &&Host| kernel_series(host.kernel.release.as_ref()?);
        let kernels = BTreeSet::from_iter(self.hosts.iter().filter(has_pku).filter_map(series));

        if !self.pool.features.contains("pku")
            && kernels.len() > 1
            && kernels.iter().any(leaks_pkru)
        {
            let kernels = kernels
                .iter()
                .map(|(major, minor)| format!("{major}.{minor}"));
            self.warn(
                WarningKind::KernelSkew,
                format!(
                    "hosts with pku run kernels {}: before 5.17 KVM can save PKRU state for a \
                     guest without pku, and a fixed kernel then refuses the migration",
                    some_of(kernels, NAMES_SHOWN)
                ),
            );
        }
        let mut layouts: BTreeMap<&str, BTreeSet<_>> = BTreeMap::new();
        let cpus = self
            .hosts
            .iter()
            .map(|host| &host.cpu)
            .unique_by(|cpu| Arc::as_ptr(cpu));
        for component in cpus.flat_map(|cpu| &cpu.xsave_layout) {
            if let Some(feature) = component.feature()
                && self.pool.features.contains(feature)
            {
                let place = (component.index, component.offset, component.size);
                layouts.entry(feature).or_default().insert(place);
            }
        }
        for (feature, places) in layouts {
            if places.iter().tuple_windows().any(|(a, b)| a.0 == b.0) {
                self.warn(
                    WarningKind::XsaveLayout,
                    format!("hosts save {feature} state at different offsets; --drop {feature}"),
                );
            }
        }
    }

    fn clock_and_machine(&mut self) {
        let pool = self.pool;
        let all_known = self.hosts.iter().all(|host| host.tsc.is_some());
        if pool.tsc_frequency_hz.is_none() && pool.features.contains("invtsc") {
            let cause = if all_known {
                "suits"
            } else {
                "is known to suit"
            };
            self.warn(
                WarningKind::NoCommonTsc,
                format!("no TSC frequency {cause} every host, so a VM with invtsc cannot migrate"),
            );
        }
        if pool.machine_type.is_none()
            && let Some(common) = limits::machine_types(self.hosts)
        {
            let message = if common.is_empty() {
                "no versioned machine type exists on every host, so VMs cannot move between all"
            } else {
                "the stack's QEMU has none of the machine types that every host lists"
            };
            self.warn(WarningKind::NoCommonMachineType, message);
        }
    }
}
