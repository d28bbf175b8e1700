//! What a source and a target must have in common for a running guest to move.

use std::collections::BTreeSet;

use super::CpuCheck;
use super::address_space::DEFAULT_ADDRESS_BITS;
use super::platform::{MACHINE_TYPE_UNCHECKED, own_qemu, resolve_machine_type};
use crate::cpu::catalog::{Catalog, Word, qemu_of_machine};
use crate::cpu::{Arch, FeatureSet, Hazard, XsaveComponent, has_models};
use crate::fleet::{Group, LabelDoubt};
use crate::host::{Host, leaks_pkru};
use crate::text::some_of;
use crate::vm::{Change, Finding, Topic, Verdict};

const ARCH_CAPABILITIES: &str = "arch-capabilities";

/// Whether the hosts' QEMU is 10.1 or later.
fn hides_arch_capabilities(hosts: &Group) -> bool {
    let machine_type = hosts.first().stack.known_machine_type.as_deref();
    own_qemu(hosts).or_else(|| qemu_of_machine(machine_type?)) >= Some(Hazard::HIDDEN_ON_AMD_SINCE)
}

/// Whether a feature is `arch-capabilities`, or a bit of the register that it announces.
fn is_arch_capability(catalog: &Catalog, name: &str) -> bool {
    name == ARCH_CAPABILITIES
        || catalog
            .feature(name)
            .is_some_and(|feature| feature.word == Word::Msr(0x10a))
}

impl CpuCheck<'_> {
    /// Whether a guest with this CPU can move from every host of `from` to every host of `to`.
    pub(crate) fn migration(&self, from: &Group, to: &Group) -> Verdict {
        let (source, target) = (from.first(), to.first());
        let mut cpu = self.cpu.clone();
        cpu.arch = source.arch.clone();
        cpu.machine_type = cpu
            .machine_type
            .and_then(|name| resolve_machine_type(from, &name));
        // QEMU 10.1 stopped offering this flag on AMD, but accepts a guest that arrives with it.
        let lacks = |name| {
            target
                .offer()
                .is_some_and(|offer| !offer.features.contains(name))
        };
        let is_excused = Hazard::of(ARCH_CAPABILITIES, target.vendor()).is_some()
            && cpu.require.contains(ARCH_CAPABILITIES)
            && lacks(ARCH_CAPABILITIES)
            && hides_arch_capabilities(to);
        if is_excused {
            let bits = cpu
                .require
                .iter()
                .filter(|name| is_arch_capability(self.catalog, name));
            cpu.require -= &bits.collect();
        }
        let started = CpuCheck { cpu: &cpu, ..*self };
        let mut verdict = started.on(to);
        if is_excused {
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
            verdict.add_unknown(self.gap(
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
            source.arch == Arch::Aarch64 && super::arm::compare_kvm(from, to, &mut verdict);
        if cpu.passthrough && !is_compared {
            self.check_same_cpu(from, to, &mut verdict);
        }
        if cpu.machine_type.is_none() {
            verdict.add_not_checked(self.gap(Topic::MachineType, MACHINE_TYPE_UNCHECKED));
        }
        if source.arch == Arch::X86_64 {
            let features = cpu.features(self.catalog);
            self.check_xsave(&features, source, target, &mut verdict);
            self.check_unpinned_width(source, target, &mut verdict);
            self.check_source_clock(from, to, &mut verdict);
            self.check_kernels(&features, from, to, &mut verdict);
        }
        verdict.blockers.sort_by_key(|finding| finding.topic);
        verdict
    }

    fn check_vendor(&self, source: &Host, target: &Host, verdict: &mut Verdict) {
        let (Some(from), Some(to)) = (source.vendor(), target.vendor()) else {
            let gap = self.gap(Topic::Vendor, "the CPU vendor of a host is not known");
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
    fn check_same_cpu(&self, from: &Group, to: &Group, verdict: &mut Verdict) {
        let same_offer = from.offer().map(|o| o.features) == to.offer().map(|o| o.features);
        let has_choice = has_models(&from.first().arch);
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
        match from.has_part_of(to) {
            Some(false) if has_choice => verdict.add_unknown(finding("the host has another")),
            Some(false) => verdict.block(finding("the host has another")),
            // No label names a CPU's part, so between Nodes that is only a gap in the evidence.
            None if !has_choice && [from, to].iter().any(|hosts| hosts.first().node.is_none()) => {
                verdict.add_unknown(finding("the part of a host is not known"))
            }
            _ if !same_offer => verdict.add_unknown(finding("the hosts' features differ")),
            None => verdict
                .add_not_checked(self.gap(Topic::Model, "whether the CPUs are the same part")),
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
                    "the XSAVE layout: it needs CPUID of both hosts",
                    "capture both hosts with `hostcap probe -o json`",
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
            return verdict.add_not_checked(self.gap(
                Topic::AddressWidth,
                "the address width: that of a host is not known",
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
    fn check_kernels(
        &self,
        features: &FeatureSet,
        from: &Group,
        to: &Group,
        verdict: &mut Verdict,
    ) {
        let (ours, theirs) = (from.kernels(), to.kernels());
        if ours.is_empty() || theirs.is_empty() {
            verdict.add_not_checked(self.gap(
                Topic::Kernel,
                "the kernel versions: that of a host is not known",
            ));
        } else if ours.union(theirs).count() > 1 {
            let list = |series: &BTreeSet<(u32, u32)>| {
                some_of(series.iter().map(|(a, b)| format!("{a}.{b}")), 3)
            };
            let mut message = format!("the kernels differ ({} to {})", list(ours), list(theirs));
            let masks_pku = from.offer().is_some_and(|o| o.features.contains("pku"))
                && !features.contains("pku");
            if masks_pku && ours.iter().any(leaks_pkru) {
                message += ": before 5.17 KVM can save PKRU state for a guest without pku, which a fixed kernel refuses";
            }
            verdict.warn(Finding::new(
                Topic::Kernel,
                message,
                "run one kernel series on both hosts",
            ));
        }
    }
}
