//! What a definition asks of the software on a host: QEMU, and libvirt or Proxmox above it.

use std::collections::BTreeSet;

use super::{Finding, GuestDemands};
use crate::cpu::{Component, FeatureSet, Release};

/// What a definition asks of a host's stack, beyond its CPU and its devices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct StackDemands {
    /// How the stack compares the guest's CPU with the host's.
    pub(crate) comparison: CpuComparison,
    /// QEMU's paravirtual flags that are on, such as `hv-evmcs` and `kvm-pv-eoi`.
    pub(crate) paravirtual: BTreeSet<String>,
    /// Settings that older releases do not have.
    pub(crate) releases: Vec<ReleaseNeed>,
    /// With a machine type older than this release, the finding blocks every migration.
    pub(crate) migrates_from_machine: Option<(Release, Finding)>,
    /// Its QEMU comes in an image that all hosts run, and no label says which machine types that has.
    pub(crate) brings_machine_types: bool,
    /// The N of `+pveN`, by which Proxmox revises a machine type.
    pub(crate) machine_revision: u8,
    /// `None` unless Nova makes the guest's moves.
    pub(crate) nova: Option<NovaRules>,
}

/// The checks that Nova makes before a move.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NovaRules {
    /// What the target is compared with. Without a named model, that is the source's own CPU.
    pub(crate) model: Option<NovaModel>,
    pub(crate) cpu_check: NovaCpuCheck,
    /// A compute node's `nova.conf` turns off the comparison of QEMU's versions.
    pub(crate) may_skip_versions: bool,
    /// The guest exists, and does not just stand for what a `nova.conf` would make.
    pub(crate) is_instance: bool,
}

impl NovaRules {
    /// The last release that compares a CPU with the silicon, and not with the hypervisor.
    pub(crate) const COMPARES_SILICON_UNTIL: Release = Release::new(26, 0);
}

/// A named model as Nova recorded it, whatever the running guest got of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NovaModel {
    /// libvirt's definition with the extra flags; empty if only the guest's own CPU decides.
    pub(crate) features: FeatureSet,
    /// Its name if no flag adds to it, since libvirt then takes QEMU's word that it is usable.
    pub(crate) plain_name: Option<String>,
}

impl NovaModel {
    pub(crate) fn of(guest: &GuestDemands) -> Self {
        let is_plain = guest.cpu.require.is_empty();
        Self {
            features: guest.stack.comparison.enforced.clone().unwrap_or_default(),
            plain_name: guest.cpu.model.clone().filter(|_| is_plain),
        }
    }
}

/// Whether a target compares CPUs before a move. Its `nova.conf` can turn that off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum NovaCpuCheck {
    Made,
    /// The compute nodes differ.
    MadeBySome,
    /// No `nova.conf` that was read makes it, but not every host's was read.
    Unread,
    /// Every host turns it off.
    Skipped,
}

/// How a stack compares a guest's CPU with its host's. By default the host must have every feature.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct CpuComparison {
    /// If set, only these stop a start. The guest starts without any other that the host lacks.
    pub(crate) enforced: Option<FeatureSet>,
    /// If set, the host must have no feature beyond these.
    pub(crate) at_most: Option<FeatureSet>,
    /// Comparisons with the host's own CPU, whatever KVM offers.
    pub(crate) silicon: Vec<SiliconRule>,
    /// The CPU goes to QEMU as it is written, so no program above QEMU reads its names.
    pub(crate) is_given_to_qemu: bool,
    /// The model that the platform silently uses in place of one that it does not list.
    pub(crate) fallback_model: Option<&'static str>,
}

/// Features that a program looks for in the host's own CPU before it starts a guest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SiliconRule {
    pub(crate) component: Component,
    /// The last release that is known to make the comparison; `None` if all do.
    pub(crate) until: Option<Release>,
    pub(crate) features: FeatureSet,
    /// How to skip the comparison. Where there is no way, the guest must do without the features.
    pub(crate) workaround: Option<&'static str>,
}

/// A setting that a program has had only since some release.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ReleaseNeed {
    pub(crate) setting: &'static str,
    pub(crate) component: Component,
    pub(crate) since: Release,
}

impl StackDemands {
    /// Records that a setting needs a release of `component`, or a later one.
    pub(crate) fn need_release(
        &mut self,
        setting: &'static str,
        component: Component,
        since: Release,
    ) {
        self.releases.push(ReleaseNeed {
            setting,
            component,
            since,
        });
    }
}
