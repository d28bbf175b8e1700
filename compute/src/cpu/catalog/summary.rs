//! The catalog's models as `hostcap models` shows them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Catalog, Gap, Lifetime, Model, Name, Support};
use crate::cpu::{Component, FeatureSet, Level, Release, Vendor};
use crate::text::{did_you_mean, nearest};

/// One model, with the releases that know it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModelSummary<'a> {
    /// As in `Haswell-noTSX`.
    pub name: &'a str,
    /// `None` for generic models such as `qemu64`.
    pub vendor: Option<&'a Vendor>,
    /// `None` for a 32-bit model.
    pub level: Option<Level>,
    /// What a host must have to run the model as it is.
    pub features: FeatureSet,
    /// The versioned model that QEMU resolves this name to.
    pub alias_of: Option<&'a str>,
    /// The components that know the model in some catalogued release.
    pub releases: BTreeMap<Component, Lifetime>,
    /// What older releases of libvirt have in the model too.
    pub former_members: Vec<FormerMembers>,
    /// Why the catalog's stack cannot use the model; `None` if it can, or if there is no stack.
    #[serde(skip)]
    pub gap: Option<Gap>,
}

/// Features that libvirt has taken out of a model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FormerMembers {
    /// The features.
    pub features: FeatureSet,
    /// The first examined release of libvirt without them.
    pub gone_by: Release,
}

/// A name that no model of the catalog has.
#[derive(Debug, thiserror::Error)]
#[error("there is no CPU model {name:?}{}", did_you_mean(nearest.as_deref()))]
pub struct UnknownModel {
    name: String,
    nearest: Option<String>,
}

impl Catalog {
    /// The model that a user names, in any letter case.
    pub fn find_model(&self, name: &str) -> Result<&Model, UnknownModel> {
        let models = self.every_model().iter();
        let found = models
            .clone()
            .find(|model| model.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| UnknownModel {
            name: name.to_owned(),
            nearest: nearest(name, models.map(|model| model.name.as_str())).map(str::to_owned),
        })
    }

    /// All that the catalog knows of `model`.
    pub fn summarize<'a>(&self, model: &'a Model) -> ModelSummary<'a> {
        let name = Name::Model(&model.name);
        let features = self.demands(model);
        let gap = Component::ALL.into_iter().find_map(|component| {
            match self.stack().support(component, name)? {
                Support::Known => None,
                Support::Unsure(gap) | Support::Missing(gap) => Some(gap),
            }
        });
        ModelSummary {
            name: &model.name,
            vendor: model.vendor.as_ref(),
            level: Level::of(&features),
            features,
            alias_of: model.alias_of.as_deref(),
            releases: Component::ALL
                .into_iter()
                .filter_map(|c| Some((c, c.lifetime(name)?)))
                .collect(),
            former_members: super::releases::former_members(model).collect(),
            gap,
        }
    }
}
