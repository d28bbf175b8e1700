//! KubeVirt's releases, the distributions that ship them, and all in which they differ.
//!
//! Each row was read in the source at the release's tag, but for OpenShift's numbers, which follow
//! those of HyperConverged.

use std::fmt;

use super::Release;

/// A version of KubeVirt. Some behaviour came with a patch release.
type Version = [u16; 3];

/// Who installs and configures KubeVirt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Distribution {
    /// KubeVirt's own operator alone.
    #[default]
    KubeVirt,
    /// OpenShift Virtualization, or the HyperConverged operator anywhere else.
    OpenShift,
    /// Harvester.
    Harvester,
    /// Deckhouse Virtualization, which runs a fork.
    Deckhouse,
}

/// What a cluster runs. The default is the newest KubeVirt that hostcap knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct KubeVirtRelease {
    /// Who installs it.
    pub distribution: Distribution,
    /// The distribution's own release, which the KubeVirt object does not show.
    pub(crate) of_distribution: Option<Release>,
    version: Option<Version>,
}

/// Something that not every release does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Behaviour {
    /// A quota on limits gives a launcher limits, without the gate `AutoResourceLimitsGate`.
    LimitsUnderQuota,
    MigratesVirtiofs,
    /// Nodes are labelled with their machine types, and pods select those.
    SelectsMachineType,
    /// A migration can name its target.
    AddsNodeSelector,
    /// A migration's pod selects the CPU vendor of its source.
    SelectsVendor,
    /// Pods select `kubevirt.io/cpumanager`, and not `cpumanager`.
    PrefixesCpuManager,
    /// A VM that reserves a LUN migrates, and keeps away from the others that reserve it.
    MigratesReservations,
    /// Beta feature gates are on unless they are disabled.
    EnablesBetaGates,
}

/// The versions that brought each behaviour. All but the last are backports to their series.
const BEHAVIOURS: [(Behaviour, &[Version]); 8] = [
    (Behaviour::LimitsUnderQuota, &[[1, 5, 0]]),
    (Behaviour::MigratesVirtiofs, &[[1, 5, 0]]),
    (Behaviour::SelectsMachineType, &[[1, 5, 1]]),
    (Behaviour::AddsNodeSelector, &[[1, 6, 0]]),
    (Behaviour::SelectsVendor, &[[1, 6, 4], [1, 7, 1]]),
    (Behaviour::PrefixesCpuManager, &[[1, 8, 0]]),
    (Behaviour::MigratesReservations, &[[1, 9, 0]]),
    (Behaviour::EnablesBetaGates, &[[1, 9, 0]]),
];

/// From each version on: the MiB that the launcher's processes take, and those of its graphics.
const OVERHEADS: [(Version, [u64; 2]); 4] = [
    ([0, 0, 0], [210, 16]),
    ([1, 4, 1], [215, 16]),
    ([1, 5, 0], [220, 16]),
    ([1, 6, 0], [220, 32]),
];

/// The releases that `--stack` takes: each with its KubeVirt, and with its QEMU and libvirt where
/// the source names them.
const RELEASES: [(&str, &[u16], Version, &str); 18] = [
    ("kubevirt", &[4], [1, 4, 0], "qemu-9.0,libvirt-10.5"),
    ("kubevirt", &[5], [1, 5, 0], "qemu-9.1,libvirt-10.10"),
    ("kubevirt", &[6], [1, 6, 0], "qemu-9.1,libvirt-10.10"),
    ("kubevirt", &[7], [1, 7, 0], "qemu-9.1,libvirt-10.10"),
    ("kubevirt", &[8], [1, 8, 0], "qemu-10.1,libvirt-11.9"),
    ("kubevirt", &[9], [1, 9, 0], "qemu-10.1,libvirt-11.10"),
    ("openshift", &[18], [1, 4, 0], ""),
    ("openshift", &[19], [1, 5, 0], ""),
    ("openshift", &[20], [1, 6, 0], ""),
    ("openshift", &[21], [1, 7, 0], ""),
    ("openshift", &[22], [1, 8, 0], ""),
    ("openshift", &[23], [1, 9, 0], ""),
    ("harvester", &[5], [1, 4, 0], ""),
    ("harvester", &[6], [1, 5, 0], ""),
    ("harvester", &[7], [1, 6, 0], ""),
    ("harvester", &[8], [1, 7, 0], ""),
    (
        "deckhouse",
        &[0, 1, 2, 3],
        [1, 3, 1],
        "qemu-9.2,libvirt-10.9",
    ),
    (
        "deckhouse",
        &[4, 5, 6, 7, 8, 9, 10],
        [1, 6, 2],
        "qemu-9.2,libvirt-10.9",
    ),
];

impl Distribution {
    const ALL: [Self; 4] = [
        Self::KubeVirt,
        Self::OpenShift,
        Self::Harvester,
        Self::Deckhouse,
    ];

    /// The first number of all its releases.
    fn major(self) -> u16 {
        if self == Self::OpenShift { 4 } else { 1 }
    }

    /// The rows of its releases, each under its second number.
    fn rows(self) -> impl Iterator<Item = (u16, Version, &'static str)> {
        let name = self.to_string();
        let own = RELEASES
            .into_iter()
            .filter(move |row| row.0.eq_ignore_ascii_case(&name));
        own.flat_map(|(_, minors, version, stack)| {
            minors.iter().map(move |it| (*it, version, stack))
        })
    }
}

impl KubeVirtRelease {
    /// From a version as the KubeVirt object's status has it, such as `v1.6.2-v12n.5`.
    pub(crate) fn observed(distribution: Distribution, version: Option<&str>) -> Self {
        Self {
            distribution,
            of_distribution: None,
            version: version.and_then(parse_version),
        }
    }

    /// Reads a name such as `harvester-1.7` or `kubevirt-1.6.4`. Also gives the names of its QEMU
    /// and its libvirt, which are empty where they are not known.
    pub(super) fn named(name: &str) -> Option<(Self, &'static str)> {
        let (title, number) = name.split_once('-')?;
        let mut all = Distribution::ALL.into_iter();
        let distribution = all.find(|it| it.to_string().eq_ignore_ascii_case(title))?;
        let stated @ [major, minor, _] = parse_version(number)?;
        let is_own = |row: &(u16, _, _)| (distribution.major(), row.0) == (major, minor);
        let (_, shipped, stack) = distribution.rows().find(is_own)?;
        let is_plain = distribution == Distribution::KubeVirt;
        let release = Self {
            distribution,
            of_distribution: (!is_plain).then_some(Release::new(major, minor)),
            version: Some(if is_plain { stated } else { shipped }),
        };
        Some((release, stack))
    }

    /// The names that [`named`](Self::named) takes, as in `harvester-1.5 to 1.8`.
    pub(super) fn names() -> impl Iterator<Item = String> {
        Distribution::ALL.into_iter().filter_map(|it| {
            let (major, first, last) = (it.major(), it.rows().next()?.0, it.rows().last()?.0);
            Some(format!("{it}-{major}.{first} to {major}.{last}").to_lowercase())
        })
    }

    /// The older of the two. A distribution that either names is kept.
    pub(crate) fn oldest(self, other: Self) -> Self {
        let age = |it: &Self| {
            (
                it.version.is_none(),
                it.version,
                it.of_distribution.is_none(),
                it.of_distribution,
            )
        };
        let newer = std::cmp::max_by_key(self, other, age);
        newer.replaced_by(std::cmp::min_by_key(self, other, age))
    }

    /// The same cluster with another release. One of plain KubeVirt leaves the distribution.
    pub(crate) fn replaced_by(self, other: Self) -> Self {
        match other.distribution {
            Distribution::KubeVirt => Self {
                distribution: self.distribution,
                ..other
            },
            _ => other,
        }
    }

    /// Whether the version is known to be later than the other's.
    pub(crate) fn is_newer_than(self, other: Self) -> bool {
        self.version > other.version
    }

    /// Whether the version is known, and not just taken to be the newest.
    pub(crate) fn is_known(self) -> bool {
        self.version.is_some()
    }

    pub(crate) fn has(self, behaviour: Behaviour) -> bool {
        let rows = BEHAVIOURS.into_iter().filter(|row| row.0 == behaviour);
        let Some(version) = self.version else {
            return true;
        };
        rows.flat_map(|(_, since)| since.iter().map(|it| (it, since.last() == Some(it))))
            .any(|(since, is_last)| version >= *since && (is_last || version[..2] == since[..2]))
    }

    /// Whether a migration can be given its target. Deckhouse also needs a paid edition for that.
    pub(crate) fn names_targets(self) -> bool {
        let is_too_old = self.distribution == Distribution::Deckhouse
            && self
                .of_distribution
                .is_some_and(|own| own < Release::new(1, 5));
        self.has(Behaviour::AddsNodeSelector) && !is_too_old
    }

    /// Deckhouse serves classes as v1alpha3 from its release 1.2 on.
    pub(crate) fn serves_newer_classes(self) -> bool {
        self.distribution != Distribution::Deckhouse
            || self
                .of_distribution
                .is_none_or(|own| own >= Release::new(1, 2))
    }

    /// Whether Deckhouse attaches a new VM's disks by hotplug.
    pub(crate) fn hotplugs_every_disk(self) -> bool {
        self.of_distribution
            .is_none_or(|own| own >= Release::new(1, 9))
    }

    /// The MiB that the launcher's own processes take, and those that graphics add.
    pub(crate) fn overheads(self) -> [u64; 2] {
        let is_reached = |row: &&(Version, _)| self.version.is_none_or(|it| it >= row.0);
        OVERHEADS
            .iter()
            .rfind(is_reached)
            .unwrap_or(&OVERHEADS[0])
            .1
    }
}

/// A build from a branch calls itself `v0.0.0`, or has a digest for a version.
fn parse_version(text: &str) -> Option<Version> {
    let numbers = text.trim_start_matches('v').split(['-', '+']).next()?;
    let numbers: Option<Vec<u16>> = numbers.split('.').map(|it| it.parse().ok()).collect();
    match numbers?[..] {
        [0, 0, ..] => None,
        [major, minor] => Some([major, minor, 0]),
        [major, minor, patch] => Some([major, minor, patch]),
        _ => None,
    }
}

impl fmt::Display for Distribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// As in `Harvester 1.7` or `KubeVirt 1.6`.
impl fmt::Display for KubeVirtRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.of_distribution, self.version) {
            (Some(own), _) => write!(f, "{} {own}", self.distribution),
            (None, Some([major, minor, _])) => write!(f, "KubeVirt {major}.{minor}"),
            (None, None) => self.distribution.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::Stack;

    fn named(name: &str) -> KubeVirtRelease {
        name.parse::<Stack>().unwrap().kubevirt.unwrap()
    }

    #[test]
    fn a_backport_holds_only_within_its_series() {
        let versions = ["1.5.3", "1.6.3", "1.6.4", "1.7.0", "1.7.1", "1.8.0"];
        let has = versions.map(|it| named(&format!("kubevirt-{it}")).has(Behaviour::SelectsVendor));
        assert_eq!(has, [false, false, true, false, true, true]);
    }

    #[test]
    fn a_distribution_stands_for_the_kubevirt_that_it_ships() {
        let names = [
            "harvester-1.6",
            "harvester-1.7",
            "openshift-4.19",
            "openshift-4.20",
            "deckhouse-1.4",
            "deckhouse-1.9",
        ];
        assert_eq!(
            names.map(|it| named(it).names_targets()),
            [false, true, false, true, false, true]
        );
        assert_eq!(
            named("harvester-1.8,harvester-1.6").to_string(),
            "Harvester 1.6"
        );
        let error = "harvester-1.2".parse::<Stack>().unwrap_err().to_string();
        assert!(error.contains("harvester-1.5 to 1.8"), "{error}");
    }

    #[test]
    fn a_version_that_is_no_release_counts_as_the_newest() {
        let known = |text| KubeVirtRelease::observed(Distribution::KubeVirt, Some(text)).version;
        assert_eq!(known("v1.6.2-v12n.43"), Some([1, 6, 2]));
        assert_eq!(known("1.4.0-150600.5.15.1"), Some([1, 4, 0]));
        assert_eq!(
            [known("sha256:12ab"), known("v0.0.0-main"), known("")],
            [None; 3]
        );
    }
}
