//! What a source and a target must have in common for a running guest to move.

use super::address_space::DEFAULT_ADDRESS_BITS;
use super::cpu::CpuCheck;
use super::platform::{own_qemu, resolve_machine_type, unchecked_machine_type};
use crate::cpu::catalog::{Catalog, Word, qemu_of_machine};
use crate::cpu::{Arch, FeatureSet, Hazard, XsaveComponent, has_models};
use crate::fleet::LabelDoubt;
use crate::host::{Host, leaks_pkru};
use crate::vm::{Change, Finding, Topic, Verdict};

const ARCH_CAPABILITIES: &str = "arch-capabilities";

/// Whether the host's QEMU is 10.1 or later.
fn hides_arch_capabilities(host: &Host) -> bool {
    let machine_type = host.stack.known_machine_type.as_deref();
    own_qemu(host).or_else(|| qemu_of_machine(machine_type?)) >= Some(Hazard::HIDDEN_ON_AMD_SINCE)
}

/// Whether a feature is `arch-capabilities`, or a bit of the register that it announces.
fn is_arch_capability(catalog: &Catalog, name: &str) -> bool {
    name == ARCH_CAPABILITIES
        || catalog
            .feature(name)
            .is_some_and(|feature| feature.word == Word::Msr(0x10a))
}

impl CpuCheck<'_> {
    /// What a guest may arrive with although the host does not offer it. QEMU 10.1 stopped offering
    /// `arch-capabilities` on AMD, but accepts a running guest that has it.
    pub(super) fn excused_on(&self, host: &Host) -> FeatureSet {
        let is_excused = Hazard::of(ARCH_CAPABILITIES, host.vendor()).is_some()
            && self.cpu.require.contains(ARCH_CAPABILITIES)
            && host
                .offer()
                .is_some_and(|it| !it.features.contains(ARCH_CAPABILITIES))
            && hides_arch_capabilities(host);
        let required = self.cpu.require.iter().take_while(|_| is_excused);
        required
            .filter(|name| is_arch_capability(self.catalog, name))
            .collect()
    }

    /// Whether a guest with this CPU can move between two hosts.
    pub(in crate::judge) fn migration(&self, source: &Host, target: &Host) -> Verdict {
        let mut cpu = self.cpu.clone();
        cpu.arch = source.arch.clone();
        cpu.machine_type = cpu
            .machine_type
            .and_then(|name| resolve_machine_type(source, &name));
        let excused = self.excused_on(target);
        cpu.require -= &excused;
        let started = CpuCheck { cpu: &cpu, ..*self };
        let mut verdict = started.on(target);
        if !excused.is_empty() {
            let flag = FeatureSet::from_iter([ARCH_CAPABILITIES]);
            let message = "the host's QEMU accepts a running guest with this feature, but gives it to no new one on AMD";
            verdict.warn(
                Finding::new(
                    Topic::Hazard,
                    message,
                    self.demands.remedy_without(self.catalog, &flag),
                )
                .naming(flag),
            );
        }
        if source.arch != target.arch {
            return verdict;
        }
        if source.offer().is_none() && has_models(&source.arch) {
            verdict.add_unknown(self.missing_evidence(
                Topic::Evidence,
                "nothing is known of the source's CPU features",
            ));
        }
        if let Some(doubt) = LabelDoubt::about(source) {
            verdict.add_unknown(Finding::new(
                Topic::Evidence,
                format!("on the source, {doubt}"),
                doubt.remedy(),
            ));
        }
        self.check_vendor(source, target, &mut verdict);
        let is_compared =
            source.arch == Arch::Aarch64 && super::arm::compare_kvm(source, target, &mut verdict);
        if cpu.passthrough && !is_compared {
            self.check_same_cpu(source, target, &mut verdict);
        }
        if cpu.machine_type.is_none() {
            verdict.add_not_checked(unchecked_machine_type(self.demands));
        }
        if source.arch == Arch::X86_64 {
            let features = cpu.features(self.catalog);
            self.check_xsave(&features, source, target, &mut verdict);
            self.check_unpinned_width(source, target, &mut verdict);
            self.check_source_clock(source, target, &mut verdict);
            self.check_kernels(&features, source, target, &mut verdict);
        }
        verdict.blockers.sort_by_key(|finding| finding.topic);
        verdict
    }

    fn check_vendor(&self, source: &Host, target: &Host, verdict: &mut Verdict) {
        let (Some(from), Some(to)) = (source.vendor(), target.vendor()) else {
            let gap = self.missing_evidence(Topic::Vendor, "the CPU vendor of a host is not known");
            // Only x86 Nodes have a vendor label.
            if source.arch != Arch::X86_64 && source.node.is_some() && target.node.is_some() {
                return verdict.add_not_checked(gap);
            }
            return verdict.add_unknown(gap);
        };
        if from == to {
            return;
        }
        let remedy = format!("keep the VM on {from} hosts, or move it while it is stopped");
        let model = self
            .cpu
            .model
            .as_deref()
            .and_then(|name| self.catalog.model(name));
        if model.is_some_and(|model| model.vendor.is_none()) {
            // A model of no vendor often survives the move, and no vendor promises that it does.
            let message = format!("migration from {from} to {to} is not guaranteed");
            verdict.add_unknown(Finding::new(Topic::Vendor, message, remedy));
        } else {
            let message = format!("migration from {from} to {to} is not supported");
            verdict.block(Finding::new(Topic::Vendor, message, remedy));
        }
    }

    /// A passed-through CPU shows its family and model, and features that nobody named.
    fn check_same_cpu(&self, from: &Host, to: &Host, verdict: &mut Verdict) {
        let same_offer = from.offer().map(|o| o.features) == to.offer().map(|o| o.features);
        let has_choice = has_models(&from.arch);
        let finding = |detail| {
            let remedy = if has_choice {
                self.demands.common_model_remedy()
            } else {
                "use a host with the same CPU".into()
            };
            Finding::new(
                Topic::Model,
                format!("passthrough needs an identical CPU, and {detail}"),
                remedy,
            )
        };
        let signatures = from.cpu.signature().zip(to.cpu.signature());
        match signatures.map(|(ours, theirs)| ours == theirs) {
            Some(false) if has_choice => verdict.add_unknown(finding("the host has another")),
            Some(false) => verdict.block(finding("the host has another")),
            // No label names a CPU's part, so between Nodes that is only a gap in the evidence.
            None if !has_choice && [from, to].iter().any(|host| host.node.is_none()) => {
                verdict.add_unknown(finding("the part of a host is not known"))
            }
            _ if !same_offer => verdict.add_unknown(finding("the hosts' features differ")),
            None => verdict.add_not_checked(self.missing_evidence(
                Topic::Model,
                "whether the hosts have the very same CPU, as passthrough needs",
            )),
            Some(true) => {}
        }
    }

    /// A guest remembers where its first host's XSAVE puts each part of its state.
    fn check_xsave(
        &self,
        features: &FeatureSet,
        source: &Host,
        target: &Host,
        verdict: &mut Verdict,
    ) {
        let (ours, theirs) = (&source.cpu.xsave_layout, &target.cpu.xsave_layout);
        if ours.is_empty() || theirs.is_empty() {
            if features.contains("avx") {
                verdict.add_not_checked(Finding::new(
                    Topic::XsaveLayout,
                    "whether the hosts' CPUs save a guest's registers alike (the XSAVE layout), which rarely differs within one vendor",
                    "run `hostcap probe -o json` on both hosts; labels, other captures and the demo's generated reports do not show it",
                ));
            }
            return;
        }
        let is_moved = |a: &&XsaveComponent| theirs.iter().any(|b| a.index == b.index && *a != b);
        let moved = ours.iter().filter(is_moved).filter_map(|c| c.feature());
        let moved = moved.collect::<FeatureSet>() & features;
        if !moved.is_empty() {
            let message = "XSAVE stores the state of these at other offsets or sizes";
            verdict.block(
                Finding::new(
                    Topic::XsaveLayout,
                    message,
                    self.demands.remedy_without(self.catalog, &moved),
                )
                .naming(moved),
            );
        }
    }

    /// Without a width of its own, a guest gets 40 bits or its host's, as QEMU's build decides.
    fn check_unpinned_width(&self, source: &Host, target: &Host, verdict: &mut Verdict) {
        if self.cpu.physical_address_bits.is_some() {
            return;
        }
        let (Some(from), Some(to)) = (
            source.physical_address_bits(),
            target.physical_address_bits(),
        ) else {
            return verdict.add_not_checked(self.missing_evidence(
                Topic::AddressWidth,
                "whether the target can address as much memory as the source: the address width of a host is not known",
            ));
        };
        if to >= from {
            return;
        }
        let finding = Finding::new(
            Topic::AddressWidth,
            format!(
                "the guest's address width is not pinned, and it would go from a host of {from} bits to one of {to}"
            ),
            self.demands.remedy(Change::AddressBits(to)),
        );
        if to < DEFAULT_ADDRESS_BITS {
            verdict.add_unknown(finding);
        } else {
            verdict.warn(finding);
        }
    }

    /// Some kernels save PKRU state for a guest without `pku`, and others refuse to load it.
    fn check_kernels(&self, features: &FeatureSet, from: &Host, to: &Host, verdict: &mut Verdict) {
        let (Some(ours), Some(theirs)) = (from.kernel_series(), to.kernel_series()) else {
            let what =
                "whether the hosts run the same kernel series: the kernel of a host is not known";
            return verdict.add_not_checked(self.missing_evidence(Topic::Kernel, what));
        };
        if ours != theirs {
            let [was, is] = [ours, theirs].map(|(major, minor)| format!("{major}.{minor}"));
            let masks_pku = from.offer().is_some_and(|o| o.features.contains("pku"))
                && !features.contains("pku");
            let remedy = "run one kernel series on both hosts";
            if masks_pku && leaks_pkru(&ours) && !leaks_pkru(&theirs) {
                let message = format!(
                    "the kernels differ ({was} to {is}): before 5.17 KVM can save PKRU state for a guest without pku, which a fixed kernel refuses"
                );
                // Distributions have backported the fix, which a release does not show.
                verdict.add_unknown(Finding::new(Topic::Kernel, message, remedy));
            } else {
                let message =
                    "the kernels differ between source and target, which can make a migration fail";
                let finding = Finding::new(Topic::Kernel, message, remedy);
                verdict.warn(finding.about(format!("from {was} to {is}")));
            }
        }
    }
}
