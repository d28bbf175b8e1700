//! Whether a hypervisor can give a guest its CPU.

use std::collections::BTreeMap;

use super::address_space::AddressNeed;
use super::names::{CORRECT_SPELLING, spelling_hint};
use crate::cpu::catalog::{Catalog, is_obsolete};
use crate::cpu::{Arch, Evidence, FeatureSet, Offer, has_models, is_patchable_on};
use crate::fleet::LabelDoubt;
use crate::host::{Host, Source};
use crate::vm::{Change, Clock, Finding, GuestCpu, GuestDemands, Remedy, Topic, Verdict};

/// QEMU gives a guest these whatever KVM reports.
pub(in crate::judge) const ALWAYS_ACCEPTED: [&str; 3] = ["ht", "hypervisor", "topoext"];

/// A guest's CPU, with all that its checks need.
#[derive(Clone, Copy)]
pub(in crate::judge) struct CpuCheck<'c> {
    pub(in crate::judge) catalog: &'c Catalog,
    pub(in crate::judge) cpu: &'c GuestCpu,
    /// The definition that the CPU comes from, for remedies that fit it.
    pub(in crate::judge) demands: &'c GuestDemands,
    pub(in crate::judge) address_need: AddressNeed,
}

impl CpuCheck<'_> {
    /// Whether a host can give a guest this CPU.
    pub(in crate::judge) fn on(&self, host: &Host) -> Verdict {
        let cpu = self.cpu;
        let mut verdict = Verdict::default();
        if cpu.arch != Arch::Unknown && cpu.arch != host.arch {
            let holds = (host.arch != Arch::Unknown).then_some(false);
            let (what, remedy) = (
                format!("architecture {}", cpu.arch),
                format!("use a host of architecture {}", cpu.arch),
            );
            verdict.need(Topic::Architecture, holds, what, remedy);
            return verdict;
        }
        if let Some(vendor) = &cpu.vendor {
            let holds = host.vendor().map(|theirs| theirs == vendor);
            let what = format!("a CPU by {vendor}");
            verdict.need(
                Topic::Vendor,
                holds,
                &what,
                format!("use a host with {what}"),
            );
        }
        if let Some(doubt) = LabelDoubt::about(host) {
            verdict.add_unknown(Finding::new(
                Topic::Evidence,
                doubt.to_string(),
                doubt.remedy(),
            ));
        }
        match host.offer() {
            Some(offer) => self.check_features(host, offer, &mut verdict),
            None if !has_models(&host.arch) && cpu.require.is_empty() => {}
            None => verdict.add_unknown(self.missing_evidence(
                Topic::Evidence,
                "nothing is known of the host's CPU features",
            )),
        }
        if host.lacks_kvm() {
            verdict.add_unknown(Finding::new(
                Topic::Evidence,
                "the host had no KVM when it was captured",
                "turn on virtualization in the host's firmware, load the kvm module, and capture it again",
            ));
        }
        self.check_address_width(host, &mut verdict);
        self.check_address_space(host, &mut verdict);
        if let Clock::FixedHz(hz) = cpu.clock {
            self.check_clock(hz, host, &mut verdict);
        }
        if let Some(name) = &cpu.machine_type {
            self.check_machine_type(name, host, &mut verdict);
        }
        verdict
    }

    /// The obstacles of a host that must be able to run this CPU too before it takes the VM.
    pub(in crate::judge) fn as_companion_on(&self, host: &Host) -> Verdict {
        let mut verdict = self.on(host).obstacles_only();
        let model = self.cpu.model.as_deref().unwrap_or_default();
        for finding in verdict.blockers.iter_mut().chain(&mut verdict.undecided) {
            finding
                .message
                .insert_str(0, &format!("the host must also run {model}, and "));
            finding.remedy = format!("list {model} only on the hosts that run it").into();
        }
        verdict
    }

    /// The features without which a host like this one is certain to refuse the running guest.
    pub(in crate::judge) fn needed_on_arrival(&self, host: &Host) -> FeatureSet {
        let Some(offer) = host.offer().filter(|_| {
            host.arch == self.cpu.arch
                || self.cpu.arch == Arch::Unknown && host.arch == Arch::X86_64
        }) else {
            return FeatureSet::new();
        };
        let required = &self.cpu.require - &FeatureSet::from_iter(ALWAYS_ACCEPTED);
        required - &offer.possible(self.catalog) - &undecoded(host, offer) - &self.excused_on(host)
    }

    /// A finding that better evidence of a host would settle.
    pub(in crate::judge) fn missing_evidence(
        &self,
        topic: Topic,
        message: impl Into<String>,
    ) -> Finding {
        Finding::new(topic, message, self.demands.platform.gather_evidence)
    }

    fn check_features(&self, host: &Host, offer: Offer, verdict: &mut Verdict) {
        let (catalog, cpu) = (self.catalog, self.cpu);
        let mut needed = cpu.features(catalog);
        if let Some(model) = &cpu.model {
            needed = self.check_model(model, host, needed, verdict);
        }
        let accepted = FeatureSet::from_iter(ALWAYS_ACCEPTED) | offer.features;
        let missing = &needed - &accepted;
        let unknown = &missing & &(offer.possible(catalog) | &undecoded(host, offer));
        if offer.evidence == Evidence::Silicon {
            let message = "whether KVM gives guests all that the CPU has: only the CPU's own flags (its silicon) are known";
            verdict.add_not_checked(self.missing_evidence(Topic::Evidence, message));
            self.check_withheld(host, &(needed & offer.features), verdict);
        }
        let lacking = missing - &unknown;
        for (topic, what, features) in by_register(catalog, lacking.clone()) {
            let remedy = self.remedy_for_lack(&lacking, host, offer);
            let finding = Finding::new(topic, format!("the host lacks {what}"), remedy);
            verdict.block(finding.naming(features));
        }
        for (topic, what, features) in by_register(catalog, unknown) {
            let remedy = self.demands.platform.gather_evidence;
            let finding = Finding::unknown_whether_host_has(topic, what, remedy);
            verdict.add_unknown(finding.naming(features));
        }
        let may_be_missing = &cpu.unknown - &accepted;
        let unseen = &may_be_missing & &offer.hidden(catalog);
        for (topic, what, features) in by_register(catalog, may_be_missing - &unseen) {
            let message = format!("the host lacks {what} that the source's evidence cannot show");
            verdict.add_unknown(self.missing_evidence(topic, message).naming(features));
        }
        for (topic, what, features) in by_register(catalog, unseen) {
            let message = format!("{what} that the evidence of neither host shows");
            verdict.add_not_checked(self.missing_evidence(topic, message).naming(features));
        }
        self.check_forbidden(offer, verdict);
    }

    /// The silicon's having a feature is no proof that KVM or Linux passes it on.
    fn check_withheld(&self, host: &Host, features: &FeatureSet, verdict: &mut Verdict) {
        // The kernel's own list has already lost what the kernel hides.
        let is_kernels_list = host
            .sources
            .iter()
            .all(|source| matches!(source, Source::Cpuinfo | Source::Lscpu | Source::Sysfs))
            && !host.sources.is_empty();
        let mut by_cause = BTreeMap::<_, FeatureSet>::new();
        for name in features.iter() {
            if let Some(cause) = host
                .cpu
                .withholds(name)
                .filter(|cause| !(is_kernels_list && cause.is_erratum()))
            {
                by_cause.entry(cause).or_default().insert(name);
            }
        }
        for (cause, features) in by_cause {
            let message = format!("the host's CPU has what a guest may not get, as {cause}");
            verdict.add_unknown(
                self.missing_evidence(Topic::Features, message)
                    .naming(features),
            );
        }
    }

    /// A mitigation that an update brings is never one to turn off.
    fn remedy_for_lack(&self, features: &FeatureSet, host: &Host, offer: Offer) -> Remedy {
        let demands = self.demands;
        let update = "update the host's microcode and kernel";
        let is_for_good = |name: &&str| !is_patchable_on(name, host.vendor(), offer.features);
        let mut for_good: FeatureSet = features.iter().filter(is_for_good).collect();
        let mut steps = Vec::from_iter((for_good != *features).then(|| Remedy::from(update)));
        if demands.has_vmx_for_evmcs && for_good.contains("vmx") {
            // The platform turns vmx on for evmcs, whatever the CPU's features say.
            let (name, on) = ("evmcs".to_owned(), false);
            steps.push(demands.remedy(Change::Hyperv { name, on }));
            for_good = for_good
                .iter()
                .filter(|name| !name.starts_with("vmx"))
                .collect();
        }
        if !for_good.is_empty() {
            let mut without = demands.remedy_without(self.catalog, &for_good);
            // A passed-through CPU needs its own part, whatever it turns off.
            if demands.cpu.passthrough && without.change().is_some() {
                without = demands.common_model_remedy();
            }
            if without.change() == Some(&Change::CommonModel) {
                steps.retain(|step| step.change().is_some());
            }
            steps.push(without);
        }
        steps
            .into_iter()
            .rev()
            .reduce(Remedy::and)
            .unwrap_or(update.into())
    }

    fn check_forbidden(&self, offer: Offer, verdict: &mut Verdict) {
        let forbidden = &self.cpu.forbid & offer.features;
        if !forbidden.is_empty() {
            let remedy = self.demands.remedy(Change::FeaturesOff(forbidden.clone()));
            let remedy = remedy.and("remove the setting that forbids them");
            verdict.block(
                Finding::new(Topic::Features, "the host has forbidden features", remedy)
                    .naming(forbidden),
            );
        }
        let maybe = &self.cpu.forbid & offer.unknown;
        if !maybe.is_empty() {
            verdict.add_unknown(
                self.missing_evidence(Topic::Features, "the host may have forbidden features")
                    .naming(maybe),
            );
        }
    }

    /// Returns the features that remain to be checked one by one.
    fn check_model(
        &self,
        name: &str,
        host: &Host,
        needed: FeatureSet,
        verdict: &mut Verdict,
    ) -> FeatureSet {
        let (cpu, known) = (self.cpu, self.catalog.model(name));
        // Labels leave obsolete models out, and some sources list no models at all.
        let listing = host.guest.as_ref().filter(|guest| guest.lists_models());
        let by_features = known.map(|_| true);
        let holds = match listing {
            None => by_features,
            Some(guest) if guest.models.contains(name) => {
                // QEMU vouches for its own definition, but libvirt's may ask for more. Older KubeVirt
                // leaves basic features out of the labels, so there the model's label has to do.
                let of_libvirt = known.filter(|_| host.node.is_none());
                let of_libvirt = of_libvirt.map(|model| &needed & &model.libvirt);
                return of_libvirt.unwrap_or_default() | &cpu.require;
            }
            Some(guest) => match guest.unusable_models.get(name) {
                Some(blockers) if !blockers.is_empty() => {
                    return needed | &(blockers - &cpu.disable);
                }
                Some(_) if cpu.disable.is_empty() => Some(false),
                Some(_) => by_features,
                None if guest.undecided_models.contains(name) => None,
                // A list of only the usable models does not say which others the host knows.
                None if guest.unusable_models.is_empty()
                    && known.is_some()
                    && !cpu.disable.is_empty() =>
                {
                    by_features
                }
                None if is_obsolete(name) => by_features,
                // A list that hostcap worked out from KVM's answers has only the catalog's names.
                None if !is_named_by_libvirt(host) && is_newer_model(name) => by_features,
                None => Some(false),
            },
        };
        if holds == Some(true) {
            return needed;
        }
        let hint = spelling_hint(self.catalog, self.demands.platform, name, host);
        let remedy = match holds {
            _ if !hint.is_empty() => CORRECT_SPELLING.into(),
            Some(_) => self.demands.common_model_remedy(),
            None => self.demands.platform.gather_evidence.into(),
        };
        let title = self.demands.model_title(name);
        verdict.need(
            Topic::Model,
            holds,
            format_args!("model {title}{hint}"),
            remedy,
        );
        needed
    }

    fn check_address_width(&self, host: &Host, verdict: &mut Verdict) {
        match (self.cpu.physical_address_bits, host.physical_address_bits()) {
            (Some(needed), Some(width)) if width < needed => verdict.block(Finding::new(
                Topic::AddressWidth,
                format!("the guest has {needed} physical address bits and the host {width}"),
                // Not every platform can pin the width of a CPU that is passed through.
                if self.demands.cpu.passthrough && has_models(&host.arch) {
                    self.demands.common_model_remedy()
                } else {
                    self.demands.remedy(Change::AddressBits(width))
                },
            )),
            (Some(needed), None) => {
                let what = format!("{needed} physical address bits");
                verdict.need(
                    Topic::AddressWidth,
                    None,
                    what,
                    self.demands.platform.gather_evidence,
                );
            }
            _ => {}
        }
    }
}

/// Whether the host's models and features come from its libvirt, which names all that it knows.
fn is_named_by_libvirt(host: &Host) -> bool {
    !host.sources.iter().any(|source| {
        matches!(
            source,
            Source::Kvm | Source::Cpuid | Source::Cpuinfo | Source::Lscpu
        )
    }) || host.sources.contains(&Source::LibvirtDomainCapabilities)
}

/// Whether only releases after the default stack know the model.
fn is_newer_model(name: &str) -> bool {
    let catalog = Catalog::builtin();
    catalog.model(name).is_some() && !catalog.models().iter().any(|model| model.name == name)
}

/// The features of newer releases, unless the evidence shows that it was decoded with them.
fn undecoded(host: &Host, offer: Offer) -> FeatureSet {
    let newer = &Catalog::builtin().unlisted;
    if is_named_by_libvirt(host) || !(newer & offer.features).is_empty() {
        FeatureSet::new()
    } else {
        newer.clone()
    }
}

/// Separates CPUID flags from MSR bits, and leaves out an empty part.
fn by_register(
    catalog: &Catalog,
    features: FeatureSet,
) -> impl Iterator<Item = (Topic, &'static str, FeatureSet)> {
    let bits = &features & &catalog.msr_bits;
    let parts = [
        (Topic::Features, "features", features - &bits),
        (Topic::MsrBits, "features (MSR bits)", bits),
    ];
    parts.into_iter().filter(|part| !part.2.is_empty())
}
