//! Which releases of QEMU, libvirt and Proxmox know each model, feature and machine type.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Catalog, FormerMembers, Model};
use crate::cpu::{Component, FeatureSet, Release, canonical};

/// Something that a release knows by name, or does not. Only x86 names are catalogued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Name<'a> {
    /// A CPU model, such as `EPYC-Milan`.
    Model(&'a str),
    /// A CPU feature in any spelling, or one of QEMU's own flags, such as `hv-evmcs`.
    Feature(&'a str),
    /// A machine type, such as `pc-q35-8.2`, without Proxmox's `+pveN`.
    Machine(&'a str),
}

/// The releases of one component that know a name.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct Lifetime {
    /// The first release that is known to have the name.
    pub since: Release,
    /// The last release that is known to lack it. Releases between this and `since` could not be
    /// had. `None` where the oldest catalogued release has the name already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub absent_in: Option<Release>,
    /// The first release that deprecates it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<Release>,
    /// The first release that no longer has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removed: Option<Release>,
    /// `since` comes from release notes or source code, not from a package that was examined.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inferred: bool,
}

/// Whether a stack knows a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Support {
    /// It does.
    Known,
    /// The catalog cannot tell.
    Unsure(Gap),
    /// It does not.
    Missing(Gap),
}

/// Why a component cannot be relied on to know a name. It is written as a clause about "it".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gap {
    /// The component that was asked.
    pub component: Component,
    /// Its release; `None` where a host's own list gave the answer.
    pub release: Option<Release>,
    /// The releases that know the name; `None` where no catalogued one does.
    pub lifetime: Option<Lifetime>,
}

/// The file format of `releases.json`, which `scripts/generate-catalog` writes.
#[doc(hidden)]
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "only the generator uses it")]
pub struct ReleaseData {
    /// The oldest and the newest release that the catalog describes.
    pub covers: BTreeMap<Component, (Release, Release)>,
    /// Names, separated by spaces, that have the same lifetime.
    pub models: Vec<(Component, Lifetime, String)>,
    pub features: Vec<(Component, Lifetime, String)>,
    pub machines: Vec<(Component, Lifetime, String)>,
    /// QEMU's highest basic and extended CPUID leaf for these models.
    pub levels: Vec<(u32, u32, String)>,
    /// The first examined libvirt without some former members, those features, and the models.
    pub former_members: Vec<(Release, String, String)>,
}

type Lifetimes = HashMap<(Component, Name<'static>), Lifetime>;

/// Parsed on first use, which a probe never makes.
static DATA: LazyLock<ReleaseData> = LazyLock::new(|| {
    serde_json::from_str(include_str!("releases.json")).expect("the embedded releases are valid")
});

static LIFETIMES: LazyLock<Lifetimes> = LazyLock::new(|| {
    let mut lifetimes = Lifetimes::default();
    let kinds = [
        (&DATA.models, Name::Model as fn(_) -> _),
        (&DATA.features, Name::Feature),
        (&DATA.machines, Name::Machine),
    ];
    for (groups, kind) in kinds {
        for (component, lifetime, names) in groups {
            let keys = names.split(' ').map(|name| (*component, kind(name)));
            lifetimes.extend(keys.map(|key| (key, *lifetime)));
        }
    }
    lifetimes
});

static LEVELS: LazyLock<HashMap<&str, [u32; 2]>> = LazyLock::new(|| {
    let groups = DATA.levels.iter();
    groups
        .flat_map(|(basic, extended, models)| models.split(' ').map(|m| (m, [*basic, *extended])))
        .collect()
});

impl Lifetime {
    /// A name that every release from `since` on has.
    pub fn since(since: Release) -> Self {
        Self {
            since,
            absent_in: None,
            deprecated: None,
            removed: None,
            inferred: false,
        }
    }
}

impl Component {
    /// The oldest and the newest release that the catalog describes; `None` for Nova, which takes
    /// its names from libvirt.
    pub fn catalogued_releases(self) -> Option<(Release, Release)> {
        DATA.covers.get(&self).copied()
    }

    /// The releases that know `name`; `None` where no catalogued release does.
    pub fn lifetime(self, name: Name) -> Option<Lifetime> {
        let lookup = |name| LIFETIMES.get(&(self, name)).copied();
        match name {
            // QEMU takes `_` for `-` in its own flags.
            Name::Feature(feature) => lookup(Name::Feature(canonical(feature))).or_else(|| {
                let dashed = feature.replace('_', "-");
                LIFETIMES.get(&(self, Name::Feature(&dashed))).copied()
            }),
            _ => lookup(name),
        }
    }

    /// Whether this component's `release` knows `name`. A component that passes a kind of name on
    /// unread, as Proxmox does features, knows them all.
    ///
    /// ```
    /// use hostcap_compute::cpu::catalog::{Name, Support};
    /// use hostcap_compute::cpu::{Component, Release};
    ///
    /// let support = Component::Qemu.support(Release::new(7, 2), Name::Model("EPYC-Genoa"));
    /// let Support::Missing(gap) = support else { panic!() };
    /// assert_eq!(gap.to_string(), "QEMU 7.2 does not know it; 8.1 does");
    /// ```
    pub fn support(self, release: Release, name: Name) -> Support {
        if !self.reads(name) {
            return Support::Known;
        }
        let lifetime = self.lifetime(name);
        let gap = Gap {
            component: self,
            release: Some(release),
            lifetime,
        };
        let is_missing = match lifetime {
            Some(life) if life.removed.is_some_and(|removed| removed <= release) => true,
            Some(life) if life.since <= release => return Support::Known,
            Some(life) => life.absent_in.is_some_and(|absent| release <= absent),
            None => {
                let covered = self.catalogued_releases();
                let is_covered = covered.is_some_and(|(old, new)| (old..=new).contains(&release));
                // Distributions add machine types of their own, such as `pc-q35-noble`.
                let is_own_machine =
                    matches!(name, Name::Machine(m) if qemu_of_machine(m).is_none());
                is_covered && !is_own_machine
            }
        };
        if is_missing {
            Support::Missing(gap)
        } else {
            Support::Unsure(gap)
        }
    }

    /// Whether this component checks such names itself.
    pub(crate) fn reads(self, name: Name) -> bool {
        matches!(
            (self, name),
            (Self::Qemu, _)
                | (Self::Libvirt, Name::Model(_) | Name::Feature(_))
                | (Self::Proxmox, Name::Model(_))
        )
    }
}

/// The QEMU release that introduced an upstream PC machine type: 8.2 for `pc-q35-8.2`.
pub(crate) fn qemu_of_machine(machine: &str) -> Option<Release> {
    let version = machine.strip_prefix("pc-q35-");
    version.or(machine.strip_prefix("pc-i440fx-"))?.parse().ok()
}

impl Catalog {
    /// What `model` may hold in this libvirt release beyond today's definition, as `mpx` in
    /// `Skylake-Server`. The exact release that dropped each is not known, so this errs on the side
    /// of more. QEMU's definitions are the same in every catalogued release that was run.
    pub fn former_members(&self, model: &Model, libvirt: Release) -> FeatureSet {
        let still_there = former_members(model).filter(|former| libvirt < former.gone_by);
        still_there.fold(FeatureSet::new(), |all, former| all | &former.features)
    }
}

/// What libvirt has taken out of `model` over time.
pub(super) fn former_members(model: &Model) -> impl Iterator<Item = FormerMembers> {
    let all = DATA.former_members.iter();
    let own = all.filter(|(.., models)| models.split(' ').any(|name| name == model.name));
    own.map(|(gone_by, features, _)| FormerMembers {
        features: features.split(' ').collect(),
        gone_by: *gone_by,
    })
}

/// QEMU's highest basic and extended CPUID leaf for the bare model.
pub(super) fn cpuid_levels(model: &str) -> Option<[u32; 2]> {
    LEVELS.get(model).copied()
}

impl Gap {
    /// A host's own list of what `component` knows lacks `name`.
    pub(crate) fn unlisted(component: Component, name: Name) -> Self {
        Self {
            component,
            release: None,
            lifetime: component.lifetime(name),
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(release) = self.release else {
            return write!(f, "the host's {} does not list it", self.component);
        };
        let title = self.component.titled(release);
        match self.lifetime {
            None => write!(f, "{title} is not known to have it"),
            Some(Lifetime {
                removed: Some(removed),
                ..
            }) if removed <= release => {
                write!(f, "{title} no longer has it; {removed} removed it")
            }
            Some(life) if life.absent_in.is_some_and(|absent| release <= absent) => {
                write!(f, "{title} does not know it; {} does", life.since)
            }
            Some(life) => write!(f, "{title} may not know it; {} does", life.since),
        }
    }
}

impl crate::cpu::Stack {
    /// Whether this stack's release of `component` knows `name`; `None` if it names no such release.
    pub(crate) fn support(&self, component: Component, name: Name) -> Option<Support> {
        Some(component.support(self.release(component)?, name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(component: Component, release: &str, name: Name) -> String {
        match component.support(release.parse().unwrap(), name) {
            Support::Known => "known".to_owned(),
            Support::Unsure(gap) => format!("unsure: {gap}"),
            Support::Missing(gap) => format!("missing: {gap}"),
        }
    }

    #[test]
    fn a_name_lives_from_its_first_release_to_its_removal() {
        let qemu = |release, name| answer(Component::Qemu, release, name);
        assert_eq!(qemu("7.0", Name::Model("Icelake-Client")), "known");
        assert_eq!(
            qemu("7.2", Name::Model("Icelake-Client")),
            "missing: QEMU 7.2 no longer has it; 7.1 removed it"
        );
        assert!(qemu("10.0", Name::Model("EPYC-Turin")).ends_with("10.1 does"));
        assert_eq!(qemu("8.1", Name::Feature("FLUSH_L1D")), "known");
        assert_eq!(qemu("6.2", Name::Feature("kvm_pv_unhalt")), "known");
        assert_eq!(qemu("7.2", Name::Feature("hv-evmcs")), "known");
        assert!(qemu("7.2", Name::Machine("pc-q35-8.0")).starts_with("missing"));
        assert!(qemu("11.1", Name::Machine("pc-i440fx-5.1")).starts_with("missing"));
    }

    #[test]
    fn a_release_that_was_not_examined_is_unsure() {
        let libvirt = |release, name| answer(Component::Libvirt, release, Name::Model(name));
        assert!(libvirt("9.0", "GraniteRapids").starts_with("missing"));
        assert!(libvirt("10.0", "GraniteRapids").starts_with("unsure"));
        assert_eq!(libvirt("10.0", "SapphireRapids"), "known");
        assert!(libvirt("10.9", "EPYC-Rome-v4").starts_with("missing"));
        assert!(libvirt("12.8", "NoSuchLake").starts_with("missing"));
        assert!(libvirt("14.0", "NoSuchLake").starts_with("unsure"));
        let qemu = |release, name| answer(Component::Qemu, release, name);
        assert!(qemu("4.2", Name::Model("EPYC-Milan")).starts_with("unsure"));
        assert!(qemu("8.2", Name::Machine("pc-q35-noble")).starts_with("unsure"));
    }

    #[test]
    fn an_older_libvirt_has_mpx_in_skylake() {
        let catalog = Catalog::builtin();
        let skylake = catalog.model("Skylake-Server").unwrap();
        let former = |major| catalog.former_members(skylake, Release::new(major, 0));
        assert_eq!(
            (former(9).to_string(), former(12).len()),
            ("mpx".to_owned(), 0)
        );
    }
}
