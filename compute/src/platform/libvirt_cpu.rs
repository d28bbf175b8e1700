//! How libvirt turns a `<cpu>` into a guest's CPU. Domains state that element, and Nova writes it.

use crate::baseline::GENERIC_MODEL;
use crate::cpu::catalog::{Catalog, Model};
use crate::cpu::{Arch, Component, FeatureSet, INVTSC, Release, canonical};
use crate::vm::{Demands, FeaturePolicy, Finding, SiliconRule, Topic};

/// Names that libvirt knows and never passes to QEMU.
const NOT_FOR_QEMU: [&str; 8] = [
    "cmt",
    "mbm_local",
    "mbm_total",
    "ospke",
    "osxsave",
    "vmx-ept-uc",
    "vmx-ept-wb",
    "vmx-invvpid-single-context",
];

/// The last examined libvirt that compares a model with the host even if QEMU calls it usable.
const COMPARES_USABLE_MODELS_UNTIL: Release = Release::new(9, 0);

/// The parts of a `<cpu>` that decide whether a host can run it.
#[derive(Default)]
pub(crate) struct LibvirtCpu<'t> {
    pub(crate) mode: Mode,
    pub(crate) matching: Match,
    /// `None` for the default of the mode.
    pub(crate) check: Option<Check>,
    pub(crate) model: Option<&'t str>,
    pub(crate) features: Vec<(&'t str, FeaturePolicy)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    #[default]
    Custom,
    HostModel,
    /// `host-passthrough` or `maximum`, which are the same under KVM.
    Passthrough,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Match {
    Minimum,
    #[default]
    Exact,
    Strict,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Check {
    None,
    Partial,
    Full,
}

impl LibvirtCpu<'_> {
    /// Gives a guest this CPU. The architecture must be in `demands` already.
    pub(crate) fn apply(&self, demands: &mut Demands) {
        let is_x86 = matches!(demands.guest.cpu.arch, Arch::X86_64 | Arch::Unknown);
        let name = self.model.filter(|_| self.mode == Mode::Custom);
        let is_bare = self.mode == Mode::Custom && name.is_none();
        demands.guest.cpu.model = name
            .or((is_bare && is_x86).then_some(GENERIC_MODEL))
            .map(str::to_owned);
        if self.mode == Mode::Passthrough {
            demands.guest.pass_host_through();
        } else if demands.guest.cpu.model.is_none()
            || (name.is_some() && self.matching == Match::Minimum)
        {
            demands.guest.follow_host();
        }
        let check = match self.check {
            _ if is_bare => Check::None,
            Some(Check::Partial) | None if self.mode == Mode::Passthrough => Check::None,
            check => check.unwrap_or(Check::Partial),
        };
        let model = name
            .filter(|_| is_x86)
            .and_then(|name| Catalog::builtin().model(name));
        // Only `disable` excuses a feature that QEMU lists as blocking a model.
        let goes_by_blockers =
            check == Check::Partial && model.is_some_and(|model| !is_compared_by_map(model));
        for &(name, policy) in &self.features {
            if is_x86 {
                check_spelling(name, demands);
            }
            apply_policy(name, policy, check, goes_by_blockers, demands);
        }
        let required = demands.guest.cpu.require.clone();
        let guest = &mut *demands.guest;
        let comparison = &mut guest.stack.comparison;
        match (check, model) {
            // libvirt looks for invtsc in the running guest, whatever the check.
            (Check::None, _) if is_x86 => {
                comparison.enforced = Some(required & &FeatureSet::from_iter([INVTSC]))
            }
            (Check::Partial, Some(model)) if !goes_by_blockers => {
                let members = &model.libvirt - &guest.cpu.disable;
                comparison.silicon.extend(self.svm_rule(&members));
                comparison.enforced = Some(members | &required);
            }
            _ => {}
        }
        if let (Check::Partial, Match::Strict, Some(model)) = (check, self.matching, model) {
            let named = self.features.iter().map(|(name, _)| name).collect();
            comparison.at_most = Some(&model.libvirt | &named);
        }
    }

    /// KVM turns `svm` off in every model, but libvirt's map has it in some, such as `qemu64`.
    fn svm_rule(&self, members: &FeatureSet) -> Option<SiliconRule> {
        let only_disables = self
            .features
            .iter()
            .all(|(_, policy)| *policy == FeaturePolicy::Disable);
        members.contains("svm").then(|| SiliconRule {
            component: Component::Libvirt,
            until: only_disables.then_some(COMPARES_USABLE_MODELS_UNTIL),
            features: FeatureSet::from_iter(["svm"]),
            workaround: None,
        })
    }
}

fn apply_policy(
    name: &str,
    policy: FeaturePolicy,
    check: Check,
    goes_by_blockers: bool,
    demands: &mut Demands,
) {
    match policy {
        _ if NOT_FOR_QEMU.contains(&name) => {}
        FeaturePolicy::Force if check == Check::Full || name == INVTSC => {
            demands.guest.set_feature(name, true)
        }
        FeaturePolicy::Forbid if check == Check::None || goes_by_blockers => {
            demands.guest.set_feature(name, false)
        }
        FeaturePolicy::Force | FeaturePolicy::Optional if !goes_by_blockers => {
            // The guest gets the feature from its host or not at all, even if its model has it.
            demands.guest.set_feature(name, false);
            demands.guest.apply_policy(name, policy);
        }
        _ => demands.guest.apply_policy(name, policy),
    }
}

/// Whether `check='partial'` goes by libvirt's own definition of the model. For the models that
/// came with versioned names or later, it goes by what QEMU lists as blocking them.
fn is_compared_by_map(model: &Model) -> bool {
    let is_listed = Catalog::builtin()
        .models()
        .iter()
        .any(|listed| listed.name == model.name);
    let came_with_versions = ["Denverton", "KnightsMill"].contains(&model.name.as_str());
    is_listed && !model.is_versioned() && !came_with_versions
}

/// libvirt has one name for each feature, and takes neither QEMU's nor the kernel's.
fn check_spelling(name: &str, demands: &mut Demands) {
    let proper = canonical(name);
    if proper != name {
        let message = format!("libvirt has no feature {name}");
        demands.remarks.block(Finding::new(
            Topic::Definition,
            message,
            format!("spell it {proper}"),
        ));
    }
}
