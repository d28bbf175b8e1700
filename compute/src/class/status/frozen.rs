//! The record of a class's CPU, which its VMs depend on and which must therefore never move.

use serde::{Deserialize, Serialize};

use crate::class::{
    ClassSpec, ClassStatus, ConditionType, CpuModel, CpuType, FROZEN_ANNOTATION, InvalidClass,
    REDISCOVER_ANNOTATION, VirtualMachineClass,
};
use crate::cpu::catalog::Catalog;
use crate::cpu::{FeatureSet, INVTSC};

/// The value of the frozen annotation, as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Frozen {
    pub(super) features: FeatureSet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cpu_model: Option<CpuModel>,
    /// The class has had no nodes to choose a model from. Otherwise having none is final too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) model_pending: bool,
    /// The request that this record answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    rediscover: Option<String>,
}

/// Where a class keeps its frozen CPU.
pub(super) enum Stored {
    Nothing,
    Recorded(Frozen),
    /// In the status alone.
    Adopted(Frozen),
}

impl Frozen {
    pub(super) fn new(class: &VirtualMachineClass, features: FeatureSet) -> Self {
        Self {
            features,
            cpu_model: None,
            model_pending: true,
            rediscover: request(class).map(str::to_owned),
        }
    }

    /// Whether the class asks to be discovered again. Removing the annotation asks for nothing.
    pub(super) fn is_superseded(&self, class: &VirtualMachineClass) -> bool {
        request(class).is_some_and(|request| self.rediscover.as_deref() != Some(request))
    }

    pub(super) fn into_text(self) -> String {
        // Strings and lists of strings always serialize.
        serde_json::to_string(&self).unwrap_or_default()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut frozen: Self = serde_json::from_str(text).map_err(|cause| cause.to_string())?;
        frozen.model_pending &= frozen.cpu_model.is_none();
        let needed = Catalog::builtin().prerequisites(&frozen.features, &frozen.features);
        match &frozen.cpu_model {
            _ if frozen.features.is_empty() => Err("it lists no features".to_owned()),
            Some(model) if model.name.is_empty() => Err("its model has no name".to_owned()),
            Some(model) if !model.require.is_subset(&(needed | &frozen.features)) => {
                Err("its model requires features that it does not list".to_owned())
            }
            Some(model) if !(&model.disable & &frozen.features).is_empty() => {
                Err("its model disables features that it lists".to_owned())
            }
            _ => Ok(frozen),
        }
    }

    fn adopt(class: &VirtualMachineClass, status: &ClassStatus) -> Self {
        // Deckhouse writes neither this condition nor a model.
        let had_choice = status.condition(&ConditionType::MigrationSafe).is_some()
            && !status.available_nodes.is_empty();
        Self {
            cpu_model: status.cpu_model.clone(),
            model_pending: status.cpu_model.is_none() && !had_choice,
            ..Self::new(class, status.cpu_features.enabled.clone())
        }
    }
}

impl Stored {
    /// A damaged record makes the class invalid: to discover anew would change running VMs' CPU.
    pub(super) fn of(class: &VirtualMachineClass) -> Result<(&ClassSpec, Self), InvalidClass> {
        let spec = class.spec()?;
        let listed: Option<FeatureSet> = match spec.cpu.r#type {
            CpuType::Discovery => None,
            CpuType::Features => Some(spec.cpu.features.iter().collect()),
            _ => return Ok((spec, Self::Nothing)),
        };
        // A manifest copied from another class can carry that class's record.
        let fits = |features: &FeatureSet| listed.as_ref().is_none_or(|listed| listed == features);
        let text = class.metadata.annotation(FROZEN_ANNOTATION);
        let recorded = text.map(Frozen::parse).transpose().map_err(|cause| {
            InvalidClass::new(
                format!("annotation {FROZEN_ANNOTATION}"),
                format!("{cause}; restore it, or remove it to keep the CPU in the status"),
            )
        })?;
        if let Some(frozen) = recorded.filter(|frozen| fits(&frozen.features)) {
            return Ok((spec, Self::Recorded(frozen)));
        }
        let adopted = (class.status.as_ref())
            .map(|status| Frozen::adopt(class, status))
            .filter(|frozen| !frozen.features.is_empty() && fits(&frozen.features))
            // The spec holds the features already, so without a choice there is nothing to keep.
            .filter(|frozen| listed.is_none() || !frozen.model_pending);
        Ok((spec, adopted.map_or(Self::Nothing, Self::Adopted)))
    }

    pub(super) fn frozen(&self) -> Option<&Frozen> {
        match self {
            Self::Nothing => None,
            Self::Recorded(frozen) | Self::Adopted(frozen) => Some(frozen),
        }
    }

    pub(super) fn records(&self, frozen: &Frozen) -> bool {
        matches!(self, Self::Recorded(recorded) if recorded == frozen)
    }
}

/// The value of the frozen annotation that pins a new class to this CPU.
pub(crate) fn pinned(features: FeatureSet, mut model: CpuModel) -> String {
    model.require.remove(INVTSC);
    let frozen = Frozen {
        features,
        cpu_model: Some(model),
        model_pending: false,
        rediscover: None,
    };
    frozen.into_text()
}

fn request(class: &VirtualMachineClass) -> Option<&str> {
    class.metadata.annotation(REDISCOVER_ANNOTATION)
}
