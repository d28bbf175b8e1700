//! Whether a host's QEMU, libvirt and Proxmox know the names and settings that a VM uses.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use crate::cpu::catalog::{Catalog, Gap, Name, Support};
use crate::cpu::{Arch, Component, FeatureSet, Release, Stack};
use crate::host::Host;
use crate::host::Source;
use crate::text::nearest;
use crate::vm::{
    Answer, Change, Finding, GuestCpu, GuestDemands, Platform, Remedy, Topic, Verdict,
};

pub(super) const CORRECT_SPELLING: &str = "correct the name of the model in the VM's definition";

/// The stack of a host, as it reads one VM's names. Only x86 names are catalogued.
#[derive(Clone, Copy)]
pub(in crate::judge) struct Names<'n> {
    pub(in crate::judge) catalog: &'n Catalog,
    pub(in crate::judge) demands: &'n GuestDemands,
    pub(in crate::judge) host: &'n Host,
}

/// The features that a host offers and its stack has no name for.
#[derive(Default)]
pub(in crate::judge) struct Unnamed {
    pub(in crate::judge) missing: FeatureSet,
    unsure: FeatureSet,
}

impl Names<'_> {
    /// The older of the hosts' own release and the one that the result must work on.
    pub(in crate::judge) fn release(&self, component: Component) -> Option<Release> {
        let own = self.host.releases();
        let own = own
            .release(component)
            .filter(|_| self.demands.platform.runs_host_stack);
        own.into_iter()
            .chain(self.catalog.stack().release(component))
            .min()
    }

    /// The model that the platform gives the guest here in place of the one that it names.
    pub(in crate::judge) fn fallback_model(&self) -> Option<&'static str> {
        let fallback = self.demands.stack.comparison.fallback_model?;
        let name = Name::Model(self.demands.cpu.model.as_deref()?);
        let support = self
            .is_x86()
            .then(|| self.support(Component::Proxmox, name));
        matches!(support, Some(Support::Missing(_))).then_some(fallback)
    }

    /// Checks the features, flags and settings that the definition names.
    pub(in crate::judge) fn check_definition(&self) -> Verdict {
        let mut verdict = Verdict::default();
        self.check_releases(&mut verdict);
        if self.is_x86() {
            self.check_features(&mut verdict);
            self.check_paravirtual(&mut verdict);
            self.check_machine_type(&mut verdict);
        }
        verdict
    }

    /// Checks the model of a start, and says so if the platform replaces it.
    pub(in crate::judge) fn check_stated_model(&self, verdict: &mut Verdict) {
        let Some(model) = self.demands.cpu.model.as_deref().filter(|_| self.is_x86()) else {
            return;
        };
        let Some(fallback) = self.demands.stack.comparison.fallback_model else {
            return self.check_model(model, verdict);
        };
        let platform = self.demands.platform;
        let remedy = self.demands.common_model_remedy();
        let hint = spelling_hint(self.catalog, platform, model, self.host);
        let title = self.demands.model_title(model);
        match self.support(Component::Proxmox, Name::Model(model)) {
            Support::Known => self.check_model(model, verdict),
            Support::Missing(_) => {
                let message = format!(
                    "{} does not list model {title}{hint}, and silently gives the guest {fallback} in its place",
                    platform.name
                );
                verdict.warn(Finding::new(Topic::Model, message, remedy));
            }
            Support::Unsure(gap) => {
                let message = format!(
                    "model {title}{hint} may silently become {fallback}: {}",
                    self.cause(gap)
                );
                verdict.add_unknown(Finding::new(
                    Topic::Model,
                    message,
                    self.remedy_for_unknown_stack(),
                ));
            }
        }
    }

    /// Checks the model of an arriving guest, which started on the hosts of `first`.
    pub(in crate::judge) fn check_running_model(
        &self,
        cpu: &GuestCpu,
        first: &Names,
        verdict: &mut Verdict,
    ) {
        if !self.is_x86() {
            return;
        }
        let model = cpu.model.as_deref();
        if let Some(model) = model.or_else(|| first.host_model().filter(|_| !cpu.passthrough)) {
            self.check_model(model, verdict);
        }
    }

    /// What a guest that takes its host's CPU cannot have on these hosts, although KVM offers it.
    pub(in crate::judge) fn unnamed(&self) -> Unnamed {
        let mut unnamed = Unnamed::default();
        let offer = self
            .host
            .offer()
            .filter(|_| self.is_x86() && self.demands.host_cpu.is_some());
        // libvirt passes a host's CPU through without naming its features.
        let reads = |component: &Component| {
            let is_known = self.release(*component).is_some();
            is_known && (*component == Component::Qemu || !self.demands.cpu.passthrough)
        };
        for component in offer.iter().flat_map(|_| self.components()).filter(reads) {
            // A name that no catalogued release has can only have come from the host's own stack.
            let offered = offer.iter().flat_map(|offer| offer.features.iter());
            for name in offered.filter(|name| self.catalog.feature(name).is_some()) {
                match self.evidence(component, Name::Feature(name)) {
                    Some(Support::Missing(_)) => unnamed.missing.insert(name),
                    Some(Support::Unsure(_)) => unnamed.unsure.insert(name),
                    Some(Support::Known) | None => {}
                }
            }
        }
        unnamed
    }

    /// Checks the features that an arriving guest took from its first host.
    pub(in crate::judge) fn check_taken_features(
        &self,
        cpu: &GuestCpu,
        [on_first, here]: [&Unnamed; 2],
        verdict: &mut Verdict,
    ) {
        let taken = &cpu.require - &self.demands.cpu.require;
        let missing = &taken & &here.missing;
        let certain = &missing - &on_first.unsure;
        let unsure = (missing - &certain) | &((taken & &here.unsure) - &on_first.unsure);
        let finding = |verb, features: FeatureSet| {
            let message = format!(
                "the host's stack {verb} name features that the guest took from its first host"
            );
            let without = self.demands.remedy_without(self.catalog, &features);
            let remedy = Remedy::from("update the host's QEMU and libvirt").or(without);
            Finding::new(Topic::Features, message, remedy).naming(features)
        };
        if !certain.is_empty() {
            verdict.block(finding("cannot", certain));
        }
        if !unsure.is_empty() {
            verdict.add_unknown(finding("may be unable to", unsure));
        }
    }

    fn check_model(&self, model: &str, verdict: &mut Verdict) {
        // Where there is a fallback, the platform has settled the name before QEMU sees it.
        let is_settled = self.demands.stack.comparison.fallback_model.is_some();
        let components = self
            .components()
            .filter(|c| !is_settled || *c == Component::Qemu);
        let supports = components.map(|component| self.support(component, Name::Model(model)));
        let is_refused = verdict
            .blockers
            .iter()
            .any(|finding| finding.topic == Topic::Model);
        let common_model = self.demands.common_model_remedy();
        let hint =
            LazyCell::new(|| spelling_hint(self.catalog, self.demands.platform, model, self.host));
        match supports.max() {
            // A misspelt name is one obstacle, however many programs lack it.
            Some(Support::Missing(_)) if is_refused && !hint.is_empty() => {}
            Some(Support::Missing(_)) if !hint.is_empty() => {
                verdict.undecided.retain(|it| it.topic != Topic::Model);
                let what = format!("model {}{}", self.demands.model_title(model), *hint);
                verdict.need(Topic::Model, Some(false), what, CORRECT_SPELLING);
            }
            Some(Support::Missing(gap)) if !is_refused || gap.release.is_some() => {
                let message = format!(
                    "model {}: {}",
                    self.demands.model_title(model),
                    self.cause(gap)
                );
                verdict.block(Finding::new(
                    Topic::Model,
                    message,
                    update_or(gap, common_model),
                ));
            }
            Some(Support::Unsure(gap)) if verdict.answer != Answer::No => {
                let message = format!(
                    "model {}: {}",
                    self.demands.model_title(model),
                    self.cause(gap)
                );
                verdict.add_unknown(Finding::new(
                    Topic::Model,
                    message,
                    self.remedy_for_unknown_stack(),
                ));
            }
            _ => {}
        }
    }

    fn check_features(&self, verdict: &mut Verdict) {
        let (demands, cpu) = (self.demands, &self.demands.cpu);
        let is_read_by_libvirt = self.components().any(|c| c == Component::Libvirt);
        let named = &cpu.require | &cpu.disable | &cpu.forbid | &demands.optional;
        let mut gaps = BTreeMap::<(Answer, Component, String), FeatureSet>::new();
        for name in named.iter() {
            // libvirt refuses any name that it lacks, and tells QEMU only of those that QEMU has.
            let reaches_qemu = !is_read_by_libvirt || cpu.require.contains(name);
            let readers = self
                .components()
                .filter(|c| reaches_qemu || *c != Component::Qemu);
            let (answer, gap) = match readers.map(|c| self.support(c, Name::Feature(name))).max() {
                Some(Support::Missing(gap)) => (Answer::No, gap),
                Some(Support::Unsure(gap)) => (Answer::Unknown, gap),
                Some(Support::Known) | None => continue,
            };
            let key = (answer, gap.component, stack_title(gap));
            gaps.entry(key).or_default().insert(name);
        }
        for ((answer, component, title), features) in gaps {
            if answer == Answer::No {
                let message = format!("{title} does not know features that the VM names");
                let remedy = format!(
                    "take them out of the VM's CPU, even where it turns them off, or update {component}"
                );
                verdict.block(Finding::new(Topic::Features, message, remedy).naming(features));
            } else {
                let message = format!("{title} may not know features that the VM names");
                verdict.add_unknown(
                    Finding::new(Topic::Features, message, self.remedy_for_unknown_stack())
                        .naming(features),
                );
            }
        }
        self.check_former_members(verdict);
    }

    /// An older libvirt demands features that were later taken out of a model, such as `mpx`.
    fn check_former_members(&self, verdict: &mut Verdict) {
        let (cpu, comparison) = (&self.demands.cpu, &self.demands.stack.comparison);
        let model = cpu
            .model
            .as_deref()
            .and_then(|name| self.catalog.model(name));
        let libvirt = self.components().find(|c| *c == Component::Libvirt);
        let libvirt = libvirt.and_then(|libvirt| self.release(libvirt));
        let (Some(model), Some(libvirt), Some(offer)) = (model, libvirt, self.host.offer()) else {
            return;
        };
        if comparison
            .enforced
            .as_ref()
            .is_some_and(|enforced| (enforced & &model.libvirt).is_empty())
        {
            return;
        }
        let lacking = self.catalog.former_members(model, libvirt) - &cpu.disable - offer.features;
        if !lacking.is_empty() {
            let message = format!(
                "in libvirt {libvirt}, model {} may still have features that the host lacks",
                model.name
            );
            let remedy = self.demands.remedy_without(self.catalog, &lacking);
            verdict.add_unknown(Finding::new(Topic::Features, message, remedy).naming(lacking));
        }
    }

    fn check_paravirtual(&self, verdict: &mut Verdict) {
        for flag in &self.demands.stack.paravirtual {
            let finding = |gap, remedy| {
                Finding::new(
                    Topic::Features,
                    format!("{flag}: {}", self.cause(gap)),
                    remedy,
                )
            };
            match self.support(Component::Qemu, Name::Feature(flag)) {
                Support::Known => {}
                Support::Unsure(gap) => {
                    verdict.add_unknown(finding(gap, self.remedy_for_unknown_stack().into()))
                }
                Support::Missing(gap) => {
                    verdict.block(finding(
                        gap,
                        update_or(gap, format!("take {flag} out of the VM").into()),
                    ));
                }
            }
        }
    }

    /// A host that shows its own machine types may have one that the named stack lacks.
    fn check_machine_type(&self, verdict: &mut Verdict) {
        let (Some(machine), Some(qemu)) =
            (&self.demands.cpu.machine_type, self.catalog.stack().qemu)
        else {
            return;
        };
        let name = Name::Machine(machine);
        let own = self.host.own_support(Component::Qemu, name);
        if let (Some(Support::Known), Support::Missing(gap)) =
            (own, Component::Qemu.support(qemu, name))
        {
            let remedy = self.demands.remedy(Change::MachineType);
            verdict.block(Finding::new(
                Topic::MachineType,
                format!("machine type {machine}: {gap}"),
                remedy,
            ));
        }
    }

    fn check_releases(&self, verdict: &mut Verdict) {
        for need in &self.demands.stack.releases {
            let (setting, needed) = (need.setting, need.component.titled(need.since));
            match self.release(need.component) {
                Some(release) if release >= need.since => {}
                Some(release) => verdict.block(Finding::new(
                    Topic::Definition,
                    format!("{setting} needs {needed}, and the host has {release}"),
                    format!("update the host's {}, or remove {setting}", need.component),
                )),
                None => verdict.add_not_checked(Finding::new(
                    Topic::Definition,
                    format!("whether the host has {needed}, which {setting} needs"),
                    self.remedy_for_unknown_stack(),
                )),
            }
        }
    }

    /// The programs that read the CPU's names on their way to the guest.
    fn components(&self) -> impl Iterator<Item = Component> + use<> {
        let is_given_to_qemu = self.demands.stack.comparison.is_given_to_qemu;
        let all = self.demands.platform.components.iter().copied();
        all.filter(move |component| !is_given_to_qemu || *component == Component::Qemu)
    }

    fn is_x86(&self) -> bool {
        let arch = &self.demands.cpu.arch;
        self.host.arch == Arch::X86_64 && matches!(arch, Arch::X86_64 | Arch::Unknown)
    }

    /// The model that libvirt gives a `host-model` guest here, if libvirt itself said so.
    fn host_model(&self) -> Option<&str> {
        let Self { host, demands, .. } = self;
        let platform = demands.platform;
        let is_libvirts = platform.uses_libvirt
            && platform.runs_host_stack
            && host.sources.contains(&Source::LibvirtDomainCapabilities);
        let name = &host
            .guest
            .as_ref()
            .filter(|_| is_libvirts)?
            .host_model
            .as_ref()?
            .name;
        let is_known = |component| self.support(component, Name::Model(name)) == Support::Known;
        self.components().all(is_known).then_some(name)
    }

    /// What the hosts and the catalog's stack say of a name; `None` if neither says anything.
    fn evidence(&self, component: Component, name: Name) -> Option<Support> {
        let meant_for = self.catalog.stack();
        if self.demands.platform.runs_host_stack {
            self.host.support(meant_for, component, name)
        } else {
            meant_for.support(component, name)
        }
    }

    /// Without evidence, a stack is taken to know what [`Stack::DEFAULT`] knows and what its host
    /// offers. Any other name is unsure, unless no release of Proxmox has ever listed that model.
    fn support(&self, component: Component, name: Name) -> Support {
        if let Some(support) = self.evidence(component, name) {
            return support;
        }
        let default = Stack::DEFAULT.support(component, name);
        let Some(Support::Missing(gap) | Support::Unsure(gap)) = default else {
            return Support::Known;
        };
        let guest = self
            .host
            .guest
            .as_ref()
            .filter(|_| component != Component::Proxmox);
        let gap = Gap::unlisted(gap.component, name);
        match name {
            Name::Model(model) if guest.is_some_and(|guest| guest.models.contains(model)) => {
                Support::Known
            }
            Name::Feature(feature)
                if guest.is_some_and(|guest| guest.features.contains(feature)) =>
            {
                Support::Known
            }
            Name::Model(model)
                if component == Component::Proxmox
                    && gap.lifetime.is_none()
                    && self.catalog.model(model).is_some() =>
            {
                Support::Missing(gap)
            }
            _ => Support::Unsure(gap),
        }
    }

    /// Why a name cannot be relied on, as a clause about "it".
    fn cause(&self, gap: Gap) -> String {
        let component = gap.component;
        match (gap.release, gap.lifetime) {
            (None, None) => format!("no release of {component} is known to have it"),
            (None, Some(life)) if self.release(component).is_none() && life.removed.is_none() => {
                format!(
                    "the host is not known to have {}, which first has it",
                    component.titled(life.since)
                )
            }
            _ => gap.to_string(),
        }
    }

    /// How to find out what the stack knows.
    fn remedy_for_unknown_stack(&self) -> String {
        let evidence = self.demands.platform.gather_evidence;
        format!("check the spelling, and name the hosts' releases with --stack or {evidence}")
    }
}

/// As in ` (did you mean Skylake-Server?)`. It is empty for a name that the catalog or the host knows.
pub(super) fn spelling_hint(
    catalog: &Catalog,
    platform: &Platform,
    model: &str,
    host: &Host,
) -> String {
    if host.arch != Arch::X86_64 || catalog.model(model).is_some() {
        return String::new();
    }
    let own_types: &[&str] = match platform.components.contains(&Component::Proxmox) {
        true => &[
            "host",
            "max",
            "x86-64-v2",
            "x86-64-v2-AES",
            "x86-64-v3",
            "x86-64-v4",
        ],
        false => &["host-model", "host-passthrough"],
    };
    let of_host = host.guest.iter().flat_map(|guest| {
        let unusable = guest.unusable_models.keys();
        guest
            .models
            .iter()
            .chain(unusable)
            .chain(&guest.undecided_models)
    });
    let catalogued = catalog.every_model().iter().map(|known| &known.name);
    let known = catalogued.chain(of_host).map(String::as_str);
    let meant = nearest(model, known.chain(own_types.iter().copied())).filter(|it| *it != model);
    meant.map_or(String::new(), |meant| format!(" (did you mean {meant}?)"))
}

/// An update helps only if some release has the name.
fn update_or(gap: Gap, otherwise: Remedy) -> Remedy {
    match gap.lifetime {
        Some(life) if life.removed.is_none() => {
            let release = gap.component.titled(life.since);
            Remedy::from(format!("update the host to {release}")).or(otherwise)
        }
        _ => otherwise,
    }
}

fn stack_title(gap: Gap) -> String {
    match gap.release {
        Some(release) => gap.component.titled(release),
        None => format!("the host's {}", gap.component),
    }
}
