//! A CPU as libvirt writes it: a named model, and how the CPU differs from that.

use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use hostcap_compute::catalog::Catalog;
use hostcap_compute::feature::FeatureSet;
use hostcap_compute::host::{Arch, Note, NoteKind, Vendor};

use super::element::Element;
use crate::capture::unknown;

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
    pub(super) fn of(element: &Element) -> Result<Self, String> {
        let (mut plain, mut require, mut disable) = (Vec::new(), Vec::new(), Vec::new());
        for feature in element.children("feature") {
            let [name, policy] = feature.attributes(["name", "policy"])?;
            let name = name.filter(|name| !name.is_empty());
            let name = name.ok_or("a <feature> has no name")?;
            // The catalog knows its own names in any case, but not those of other architectures.
            let name = match name.bytes().any(|byte| byte.is_ascii_uppercase()) {
                true => name.to_ascii_lowercase().into(),
                false => name,
            };
            match policy.as_deref() {
                None => plain.push(name),
                Some("require") => require.push(name),
                // Neither `force` nor `optional` says that the host has the feature.
                Some("force" | "optional") => {}
                Some("disable" | "forbid") => disable.push(name),
                Some(other) => return Err(format!("feature {name} has unknown policy {other:?}")),
            }
        }
        Ok(Self {
            model: element.text_at("model").map(str::to_owned),
            vendor: element.text_at("vendor").map(Vendor::from),
            plain: plain.into_iter().collect(),
            require: require.into_iter().collect(),
            disable: disable.into_iter().collect(),
        })
    }
}

impl Side {
    fn unexpanded_model(self) -> &'static str {
        match self {
            Self::Host => "only the features that libvirt lists are known of the host's CPU",
            Self::Guest => "only the features that libvirt lists are known of the host model",
        }
    }

    pub(super) fn is_about_unexpanded_model(self, note: &Note) -> bool {
        note.message.starts_with(self.unexpanded_model())
    }
}

/// Expands definitions, each distinct one only once.
pub(in crate::capture) struct Expander<'a> {
    catalog: &'a Catalog,
    known: Mutex<HashMap<(Definition, Side), Expansion>>,
}

impl<'a> Expander<'a> {
    pub(in crate::capture) fn new(catalog: &'a Catalog) -> Self {
        Self {
            catalog,
            known: Mutex::default(),
        }
    }

    /// The `<arch>` in `parent`. A guest's `<cpu>` has none, but an x86 model gives it away.
    pub(super) fn arch_of(&self, parent: &Element, cpu: &Definition) -> Result<Arch, String> {
        let is_x86 = |model| self.catalog.model(model).is_some() || cpu.require.contains("sse2");
        match (parent.text_at("arch"), &cpu.model) {
            (Some(arch), _) => Ok(arch.into()),
            (None, Some(model)) if is_x86(model) => Ok(Arch::X86_64),
            (None, Some(_)) => Ok(Arch::Unknown),
            (None, None) => Err(format!(
                "<{}> names no architecture and no CPU model",
                parent.name()
            )),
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
        let Some(model) = cpu.model.as_ref().and_then(|m| self.catalog.model(m)) else {
            let open = unknown::every_feature(self.catalog) - &cpu.disable;
            return Expansion {
                unknown: unknown::narrowed(self.catalog, &listed, open),
                features: listed,
                note: Some(unexpanded(cpu, side)),
            };
        };
        let mut features = (&model.libvirt - &cpu.disable) | &listed;
        if !features.contains("vmx") {
            features = (features.iter().filter(|f| !f.starts_with("vmx-"))).collect();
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

fn unexpanded(cpu: &Definition, side: Side) -> Note {
    let cause = match &cpu.model {
        Some(model) => format!("the catalog has no model {model}"),
        None => "it names no model".to_owned(),
    };
    Note {
        kind: NoteKind::Missing,
        message: format!("{}: {cause}", side.unexpanded_model()),
        fix: (cpu.model.as_ref()).map(|_| "pass that libvirt's CPU map with --cpu-map DIR".into()),
    }
}
