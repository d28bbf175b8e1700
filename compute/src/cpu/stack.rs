//! A stack: the releases of QEMU, libvirt, Proxmox VE and Nova that run a guest.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FeatureSet, KubeVirtRelease};

/// One program of a [`Stack`].
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Component {
    /// QEMU, on which the others run their guests.
    Qemu,
    /// libvirt.
    Libvirt,
    /// Proxmox VE.
    Proxmox,
    /// OpenStack Nova.
    Nova,
}

/// The first two numbers of a version, such as `7.2`. Stable updates add no names.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct Release {
    /// The first number.
    pub major: u16,
    /// The second number.
    pub minor: u16,
}

/// The release of each component, where it is known.
///
/// ```
/// use hostcap_compute::cpu::{Release, Stack};
///
/// let stack: Stack = "debian-12,qemu-8.2,nova-26".parse().unwrap();
/// assert_eq!(stack.qemu, Some(Release::new(7, 2)));
/// assert_eq!(stack.to_string(), "QEMU 7.2, libvirt 9.0, Nova 26");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Stack {
    /// QEMU's release. [`Stack::release`] also infers it from Proxmox's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qemu: Option<Release>,
    /// libvirt's release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub libvirt: Option<Release>,
    /// Proxmox VE's release, as `pveversion` gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxmox: Option<Release>,
    /// Nova's own version, such as 26, not OpenStack's year.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nova: Option<Release>,
    /// The release of KubeVirt, or of a distribution of it. It belongs to a cluster, and no host has one.
    #[serde(skip)]
    pub kubevirt: Option<KubeVirtRelease>,
}

/// What a host says of its own stack. Distributions backport names, so the lists win over the
/// releases. libvirt's list of models is in [`HypervisorCaps`](super::HypervisorCaps).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostStack {
    /// The installed releases.
    #[serde(flatten)]
    pub releases: Stack,
    /// A machine type of the host's QEMU, where neither its release nor all of its types are known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known_machine_type: Option<String>,
    /// Every CPU flag that the host's QEMU recognises, whether or not the host can give it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qemu_flags: Option<FeatureSet>,
    /// Every CPU model that the host's QEMU recognises, whether or not the host can run it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qemu_models: Option<BTreeSet<String>>,
    /// Every CPU model that the host's Proxmox lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxmox_models: Option<BTreeSet<String>>,
}

/// Text that names no stack or no release.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidStack(String);

/// A distribution's names, and the QEMU and libvirt of its main archive.
const DISTRIBUTIONS: [([&str; 2], &str); 5] = [
    (["debian-12", "bookworm"], "qemu-7.2,libvirt-9.0"),
    (["debian-13", "trixie"], "qemu-10.0,libvirt-11.3"),
    (["debian-sid", "sid"], "qemu-11.1,libvirt-12.8"),
    (["ubuntu-22.04", "jammy"], "qemu-6.2,libvirt-8.0"),
    (["ubuntu-24.04", "noble"], "qemu-8.2,libvirt-10.0"),
];

/// Each Proxmox VE release that came with a newer QEMU, and that QEMU.
const QEMU_OF_PROXMOX: [(Release, Release); 10] = [
    (Release::new(7, 2), Release::new(6, 2)),
    (Release::new(7, 3), Release::new(7, 1)),
    (Release::new(7, 4), Release::new(7, 2)),
    (Release::new(8, 0), Release::new(8, 0)),
    (Release::new(8, 1), Release::new(8, 1)),
    (Release::new(8, 3), Release::new(9, 0)),
    (Release::new(8, 4), Release::new(9, 2)),
    (Release::new(9, 0), Release::new(10, 0)),
    (Release::new(9, 1), Release::new(10, 1)),
    (Release::new(9, 2), Release::new(11, 0)),
];

/// The last release of each finished Proxmox VE series, which `pve-8` stands for.
const LAST_OF_PROXMOX_SERIES: [Release; 2] = [Release::new(7, 4), Release::new(8, 4)];

impl Component {
    /// Every component, from the lowest to the highest.
    pub const ALL: [Self; 4] = [Self::Qemu, Self::Libvirt, Self::Proxmox, Self::Nova];

    /// The component with its release: `QEMU 7.2`, `Nova 26`.
    pub fn titled(self, release: Release) -> String {
        if self == Self::Nova {
            format!("{self} {}", release.major)
        } else {
            format!("{self} {release}")
        }
    }
}

impl Release {
    /// The release `major.minor`.
    pub const fn new(major: u16, minor: u16) -> Self {
        Self { major, minor }
    }
}

impl Stack {
    /// The releases whose names a result stays within where nothing says otherwise.
    pub const DEFAULT: Self = Self {
        qemu: Some(Release::new(10, 0)),
        libvirt: Some(Release::new(11, 3)),
        proxmox: Some(Release::new(8, 4)),
        nova: None,
        kubevirt: None,
    };

    /// Whether no release is known.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The release of `component`. Without one for QEMU, it is the one that Proxmox came with.
    pub fn release(&self, component: Component) -> Option<Release> {
        match component {
            Component::Qemu => self.qemu.or_else(|| {
                let proxmox = self.proxmox?;
                let shipped = QEMU_OF_PROXMOX.iter().rfind(|(pve, _)| *pve <= proxmox);
                shipped.map(|(_, qemu)| *qemu)
            }),
            Component::Libvirt => self.libvirt,
            Component::Proxmox => self.proxmox,
            Component::Nova => self.nova,
        }
    }

    /// Raises Proxmox to the first release that came with this stack's QEMU, or drops it if none did.
    pub(crate) fn with_proxmox_for_its_qemu(mut self) -> Self {
        if let Some((proxmox, qemu)) = self.proxmox.zip(self.qemu) {
            let first = QEMU_OF_PROXMOX.iter().find(|(_, shipped)| *shipped >= qemu);
            self.proxmox = first.map(|(first, _)| proxmox.max(*first));
        }
        self
    }

    /// This stack with `component` at `release`.
    #[must_use]
    pub fn with(mut self, component: Component, release: Release) -> Self {
        *match component {
            Component::Qemu => &mut self.qemu,
            Component::Libvirt => &mut self.libvirt,
            Component::Proxmox => &mut self.proxmox,
            Component::Nova => &mut self.nova,
        } = Some(release);
        self
    }

    /// This stack with each release that `other` has of its own.
    pub(crate) fn with_all(self, other: &Self) -> Self {
        let releases = other.releases();
        releases.fold(self, |all, (component, it)| all.with(component, it))
    }

    /// The older release of each component that either stack has.
    #[must_use]
    pub fn oldest(&self, other: &Self) -> Self {
        let kubevirt = self
            .kubevirt
            .into_iter()
            .chain(other.kubevirt)
            .reduce(KubeVirtRelease::oldest);
        Component::ALL
            .into_iter()
            .fold(Self { kubevirt, ..*self }, |stack, component| {
                let known = [self, other].map(|stack| stack.release(component));
                let oldest = known.into_iter().flatten().min();
                oldest.map_or(stack, |release| stack.with(component, release))
            })
    }

    /// Each component that has a release of its own.
    pub fn releases(&self) -> impl Iterator<Item = (Component, Release)> + use<> {
        let releases = [self.qemu, self.libvirt, self.proxmox, self.nova];
        let pairs = Component::ALL.into_iter().zip(releases);
        pairs.filter_map(|(component, release)| Some((component, release?)))
    }

    /// Whether its QEMU or libvirt knows names that those of [`Stack::DEFAULT`] do not.
    pub fn is_newer_than_default(&self) -> bool {
        [Component::Qemu, Component::Libvirt]
            .into_iter()
            .any(|component| self.release(component) > Self::DEFAULT.release(component))
    }

    /// One component with its release, or a distribution.
    fn named(name: &str) -> Option<Self> {
        if let Some((_, stack)) = DISTRIBUTIONS.iter().find(|it| it.0.contains(&name)) {
            return stack.parse().ok();
        }
        if let Some((release, programs)) = KubeVirtRelease::named(name) {
            return Some(Self {
                kubevirt: Some(release),
                ..programs.parse().unwrap_or_default()
            });
        }
        let (program, version) = name.split_once('-')?;
        let mut release: Release = version.parse().ok()?;
        let component = match program {
            "qemu" => Component::Qemu,
            "libvirt" => Component::Libvirt,
            "pve" | "proxmox" => Component::Proxmox,
            // OpenStack's own releases are named by year, which would pass for a very new Nova.
            "nova" if release.major < 2000 => Component::Nova,
            _ => return None,
        };
        if component == Component::Proxmox && !version.contains('.') {
            let mut series = LAST_OF_PROXMOX_SERIES.into_iter();
            release = series
                .find(|last| last.major == release.major)
                .unwrap_or(release);
        }
        Some(Self::default().with(component, release))
    }
}

impl HostStack {
    /// Takes from another account of the same host each release and list that this one lacks.
    pub fn fill_from(&mut self, other: Self) {
        self.releases = other.releases.with_all(&self.releases);
        let machine_type = self.known_machine_type.take().or(other.known_machine_type);
        self.known_machine_type = machine_type.filter(|_| self.releases.qemu.is_none());
        self.qemu_flags = self.qemu_flags.take().or(other.qemu_flags);
        self.qemu_models = self.qemu_models.take().or(other.qemu_models);
        self.proxmox_models = self.proxmox_models.take().or(other.proxmox_models);
    }

    /// With these releases, and without the lists of the programs that they replace.
    pub(crate) fn upgraded(&self, newer: &Stack) -> Self {
        let mut stack = match newer.qemu {
            Some(_) => Self::default(),
            None => self.clone(),
        };
        stack.releases = self.releases.with_all(newer);
        stack.proxmox_models = (self.proxmox_models.clone()).filter(|_| newer.proxmox.is_none());
        stack
    }

    /// Whether the host says nothing of its stack.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl FromStr for Stack {
    type Err = InvalidStack;

    /// Reads names such as `qemu-7.2`, `libvirt-9.0`, `pve-8`, `nova-26` and `debian-12`, separated
    /// by commas. Where several name one component, the oldest release counts.
    fn from_str(text: &str) -> Result<Self, InvalidStack> {
        text.split(',').try_fold(Self::default(), |stack, name| {
            let named = Self::named(&name.trim().to_ascii_lowercase()).ok_or_else(|| {
                let distributions = DISTRIBUTIONS.map(|([name, _], ..)| name.to_owned());
                let distributions = distributions
                    .into_iter()
                    .chain(KubeVirtRelease::names())
                    .join(", ");
                InvalidStack(format!(
                    "{name:?} is not a stack; name a release such as qemu-7.2, libvirt-9.0, pve-8 \
                     or nova-26, or one of {distributions}"
                ))
            })?;
            Ok(stack.oldest(&named))
        })
    }
}

impl FromStr for Release {
    type Err = InvalidStack;

    /// Reads `9`, `9.0` and `9.0.4`.
    fn from_str(text: &str) -> Result<Self, InvalidStack> {
        let numbers: Result<Vec<u16>, _> = text.split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok([major]) => Ok(Self::new(*major, 0)),
            Ok([major, minor, ..]) => Ok(Self::new(*major, *minor)),
            _ => Err(InvalidStack(format!(
                "{text:?} is not a release such as 7.2"
            ))),
        }
    }
}

impl TryFrom<String> for Release {
    type Error = InvalidStack;

    fn try_from(text: String) -> Result<Self, InvalidStack> {
        text.parse()
    }
}

impl From<Release> for String {
    fn from(release: Release) -> Self {
        release.to_string()
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Qemu => "QEMU",
            Self::Libvirt => "libvirt",
            Self::Proxmox => "Proxmox VE",
            Self::Nova => "Nova",
        })
    }
}

/// The releases, separated by commas: `QEMU 7.2, libvirt 9.0`.
impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let titles = self.releases().map(|(it, release)| it.titled(release));
        f.pad(
            &self
                .kubevirt
                .iter()
                .map(ToString::to_string)
                .chain(titles)
                .join(", "),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        text.parse::<Stack>().unwrap().to_string()
    }

    #[test]
    fn the_oldest_release_of_each_component_counts() {
        assert_eq!(shown("ubuntu-24.04, Debian-12"), "QEMU 7.2, libvirt 9.0");
        assert_eq!(shown("libvirt-10.10.0,libvirt-10.9"), "libvirt 10.9");
    }

    #[test]
    fn proxmox_brings_its_qemu() {
        assert_eq!(shown("pve-8"), "QEMU 9.2, Proxmox VE 8.4");
        assert_eq!(shown("proxmox-8.2"), "QEMU 8.1, Proxmox VE 8.2");
        assert_eq!(shown("pve-9"), "QEMU 10.0, Proxmox VE 9.0");
    }

    #[test]
    fn anything_else_is_refused_by_name() {
        for text in [
            "",
            "qemu",
            "qemu-",
            "qemu-7.x",
            "xen-4",
            "nova-2024.1",
            "qemu-99999",
        ] {
            let error = text.parse::<Stack>().unwrap_err().to_string();
            assert!(
                error.starts_with(&format!("{text:?} is not a stack")),
                "{error}"
            );
        }
    }
}
