//! A CPU as libvirt writes it: a named model, and how the CPU differs from that.

use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::cpu::{Arch, FeatureSet, Vendor};
use hostcap_compute::host::{Note, NoteKind};

use super::xml::{self, Value as _};
use crate::decode::unknown;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Definition {
    pub(super) model: Option<String>,
    pub(super) vendor: Option<Vendor>,
    /// Features without a policy, as a host's are written.
    pub(super) plain: FeatureSet,
    pub(super) require: FeatureSet,
    pub(super) disable: FeatureSet,
}

/// Whose CPU a definition describes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Side {
    Host,
    Guest,
}

#[derive(Clone, Default)]
pub(super) struct Expansion {
    pub(super) features: FeatureSet,
    pub(super) unknown: FeatureSet,
    pub(super) note: Option<Note>,
}

impl Definition {
    pub(super) fn of(cpu: &xml::Cpu) -> Result<Self, String> {
        Self::of_features(&cpu.feature)?.with_model_of(cpu)
    }

    /// This definition's features with the model and vendor of `cpu`.
    pub(super) fn with_model_of(self, cpu: &xml::Cpu) -> Result<Self, String> {
        Ok(Self {
            model: cpu.model.first().and_then(|model| model.name.parsed()),
            vendor: cpu
                .vendor
                .text()
                .map(crate::decode::vendor_named)
                .transpose()?,
            ..self
        })
    }

    fn of_features(features: &[xml::Feature]) -> Result<Self, String> {
        let (mut plain, mut require, mut disable) = (Vec::new(), Vec::new(), Vec::new());
        for xml::Feature { name, policy } in features {
            let name = name.text().ok_or("a <feature> has no name")?;
            let list = match policy.text().unwrap_or_default() {
                "" => &mut plain,
                "require" => &mut require,
                // Neither `force` nor `optional` says that the host has the feature.
                "force" | "optional" => continue,
                "disable" | "forbid" => &mut disable,
                other => return Err(format!("feature {name} has unknown policy {other:?}")),
            };
            // The catalog knows its own names in any case, but not those of other architectures.
            list.push(name.to_ascii_lowercase());
        }
        Ok(Self {
            plain: plain.into_iter().collect(),
            require: require.into_iter().collect(),
            disable: disable.into_iter().collect(),
            ..Self::default()
        })
    }
}

impl Side {
    /// The note for a CPU whose model the catalog cannot expand.
    pub(super) fn unexpanded_model_note(self, model: Option<&str>) -> Note {
        let subject = match self {
            Self::Host => "the host's CPU",
            Self::Guest => "the host model",
        };
        let cause = match model {
            Some(model) => format!("the catalog has no model {model}"),
            None => "it names no model".to_owned(),
        };
        Note {
            kind: NoteKind::Missing,
            message: format!(
                "only the features that libvirt lists are known of {subject}: {cause}"
            ),
            fix: model.map(|_| "pass that libvirt's CPU map with --cpu-map DIR".into()),
        }
    }
}

/// Expands definitions, each distinct one only once.
pub(crate) struct Expander<'a> {
    catalog: &'a Catalog,
    known: Mutex<HashMap<(Definition, Side), Expansion>>,
    /// By their text.
    feature_lists: Mutex<HashMap<Box<str>, Definition>>,
}

impl<'a> Expander<'a> {
    pub(crate) fn new(catalog: &'a Catalog) -> Self {
        Self {
            catalog,
            known: Mutex::default(),
            feature_lists: Mutex::default(),
        }
    }

    /// The features in the end of a `<cpu>`, from its first feature on; `None` if that holds
    /// anything else. Each distinct text is parsed only once.
    pub(super) fn feature_list(&self, text: &str) -> Option<Definition> {
        let lists = || {
            self.feature_lists
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        if let Some(known) = lists().get(text) {
            return Some(known.clone());
        }
        let element = format!("<cpu>{text}");
        let list: xml::FeatureList = quick_xml::de::from_str(&element).ok()?;
        let definition = Definition::of_features(&list.feature).ok()?;
        lists().insert(text.into(), definition.clone());
        Some(definition)
    }

    /// The architecture that `<arch>` names. A guest's `<cpu>` has none, but an x86 model gives it away.
    pub(super) fn arch_of(&self, arch: Option<&str>, cpu: &Definition) -> Result<Arch, String> {
        let is_x86 = |model| self.catalog.model(model).is_some() || cpu.require.contains("sse2");
        match (arch, &cpu.model) {
            (Some(arch), _) => crate::decode::arch_named(arch),
            (None, Some(model)) if is_x86(model) => Ok(Arch::X86_64),
            (None, Some(_)) => Ok(Arch::Unknown),
            (None, None) => Err("the XML names no architecture and no CPU model".to_owned()),
        }
    }

    pub(super) fn expand(&self, cpu: &Definition, arch: &Arch, side: Side) -> Expansion {
        if *arch != Arch::X86_64 {
            return Expansion {
                features: (&cpu.plain | &cpu.require) - &cpu.disable,
                ..Expansion::default()
            };
        }
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let expansion = known.entry((cpu.clone(), side));
        expansion
            .or_insert_with(|| self.expand_x86(cpu, side))
            .clone()
    }

    fn expand_x86(&self, cpu: &Definition, side: Side) -> Expansion {
        let listed = (&cpu.plain | &cpu.require) - &cpu.disable;
        // An older CPU map limits the names of results, and not which captures can be read.
        let find = |name| self.catalog.model(name).or(Catalog::builtin().model(name));
        let Some(model) = cpu.model.as_deref().and_then(find) else {
            let open = unknown::every_feature(self.catalog) - &cpu.disable;
            return Expansion {
                unknown: unknown::narrowed(self.catalog, &listed, open),
                features: listed,
                note: Some(side.unexpanded_model_note(cpu.model.as_deref())),
            };
        };
        let mut features = (&model.libvirt - &cpu.disable) | &listed;
        if !features.contains("vmx") {
            features = features.iter().filter(|f| !f.starts_with("vmx-")).collect();
        }
        let mut open = FeatureSet::new();
        if side == Side::Host {
            open = unknown::in_unseen_registers(self.catalog, &features);
            // A libvirt from before versioned models may still have counted these as members.
            if !model.is_versioned() {
                open |= &model.removed;
            }
        }
        Expansion {
            unknown: unknown::narrowed(self.catalog, &features, open - &cpu.disable),
            features,
            note: None,
        }
    }
}
