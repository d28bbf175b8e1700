//! What class admission checks beyond the schema.

use std::collections::BTreeSet;

use super::{
    ClassSpec, CpuType, DEFAULT_ANNOTATION, InvalidClass, PROFILE_ANNOTATION, VirtualMachineClass,
};
use crate::baseline::Profile;
use crate::class::sizing;
use crate::class::status::Membership;
use crate::cpu::catalog::{Catalog, is_obsolete};
use crate::cpu::{FeatureSet, canonical};
use crate::k8s::node::Node;
use crate::k8s::{Effect, Toleration, TolerationOperator, check_key, check_value};
use crate::text::{did_you_mean, nearest, some_of};

const MAX_NAME_WARNINGS: usize = 8;

/// What admission makes of a class. It is admitted if there are no `faults`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Admission {
    /// Each of these refuses the class.
    pub faults: Vec<InvalidClass>,
    /// What its author should know all the same.
    pub warnings: Vec<String>,
}

impl VirtualMachineClass {
    /// What is wrong with the class by itself.
    pub fn faults(&self) -> Vec<InvalidClass> {
        let mut faults = Vec::from_iter(Membership::of(self).problem().cloned());
        if let Ok(spec) = self.readable_spec() {
            faults.extend(sizing::faults(&spec.sizing_policies));
            for (at, toleration) in spec.tolerations.iter().enumerate() {
                let place = format!("spec.tolerations[{at}]");
                faults.extend((check(toleration).err()).map(|why| InvalidClass::new(place, why)));
            }
        }
        let annotation = |key| self.metadata.annotation(key);
        if annotation(DEFAULT_ANNOTATION).is_some_and(|value| value != "true") {
            let cause = "it must be \"true\", or be removed";
            faults.push(InvalidClass::new(DEFAULT_ANNOTATION, cause));
        }
        if let Some(Err(cause)) = annotation(PROFILE_ANNOTATION).map(str::parse::<Profile>) {
            faults.push(InvalidClass::new(PROFILE_ANNOTATION, cause));
        }
        faults
    }

    /// Judges a new class, or a change to `old`. A fault that `old` had is only a warning, so that
    /// a class can be mended a step at a time. With no `nodes`, names are not looked up.
    pub fn admit(
        &self,
        old: Option<&Self>,
        others: &[Self],
        nodes: &[&Node],
        catalog: &Catalog,
    ) -> Admission {
        let known = old.map(Self::faults).unwrap_or_default();
        let (known, mut faults): (Vec<_>, Vec<_>) =
            (self.faults().into_iter()).partition(|fault| known.contains(fault));
        let mut warnings: Vec<_> = known.iter().map(ToString::to_string).collect();
        let rivals = others.iter().filter(|other| other.name() != self.name());
        let rivals = some_of(rivals.filter(|c| c.is_default()).map(Self::name), 3);
        if self.becomes_default(old) && !rivals.is_empty() {
            let cause = format!("the default class is already {rivals}");
            faults.push(InvalidClass::new(DEFAULT_ANNOTATION, cause));
        }
        if let Ok(spec) = self.readable_spec() {
            warnings.extend(sizing::idle_steps(&spec.sizing_policies));
            let has_profile = self.metadata.annotation(PROFILE_ANNOTATION).is_some();
            if has_profile && spec.cpu.r#type != CpuType::Discovery {
                warnings.push(format!("{PROFILE_ANNOTATION}: only type Discovery has one"));
            }
            if old.is_none() && !nodes.is_empty() {
                warnings.extend(unknown_names(spec, nodes, catalog));
            }
        }
        Admission { faults, warnings }
    }

    /// Only then does [`Self::admit`] look at the other classes.
    pub fn becomes_default(&self, old: Option<&Self>) -> bool {
        self.is_default() && !old.is_some_and(Self::is_default)
    }
}

/// The API server's rules for a pod's toleration; a class that broke them would stop its VMs.
fn check(toleration: &Toleration) -> Result<(), String> {
    let key = toleration.key.as_deref().unwrap_or("");
    let value = toleration.value.as_deref().unwrap_or("");
    if !key.is_empty() {
        check_key(key).map_err(|cause| cause.to_string())?;
    }
    check_value(value).map_err(|cause| cause.to_string())?;
    let exists = toleration.operator == Some(TolerationOperator::Exists);
    Err(match (&toleration.operator, &toleration.effect) {
        (Some(TolerationOperator::Unknown(name)), _) => {
            format!("{name:?} is not an operator; use Equal or Exists")
        }
        (_, Some(Effect::Unknown(name))) => {
            format!("{name:?} is not an effect; use NoSchedule, PreferNoSchedule or NoExecute")
        }
        _ if exists && !value.is_empty() => "Exists takes no value".to_owned(),
        _ if !exists && key.is_empty() => "without a key the operator must be Exists".to_owned(),
        (_, effect)
            if toleration.toleration_seconds.is_some() && *effect != Some(Effect::NoExecute) =>
        {
            "tolerationSeconds needs the effect NoExecute".to_owned()
        }
        _ => return Ok(()),
    })
}

fn unknown_names(spec: &ClassSpec, nodes: &[&Node], catalog: &Catalog) -> Vec<String> {
    let guests = || nodes.iter().filter_map(|node| node.guest());
    // No label is longer, and comparing a huge name with every known one would be slow.
    let cut = |name: &str| name.chars().take(63).collect::<String>();
    if let Some(model) = &spec.cpu.model.as_deref().map(cut) {
        if guests().any(|guest| guest.models.contains(model)) {
            return Vec::new();
        }
        let offered: BTreeSet<_> = guests().flat_map(|guest| &guest.models).collect();
        let known = catalog.models().iter().map(|model| &model.name);
        let near = nearest(model, offered.into_iter().map(String::as_str))
            .or_else(|| nearest(model, known.map(String::as_str)).filter(|near| near != model));
        let hint = match is_obsolete(model) {
            true => "; KubeVirt counts it as obsolete".to_owned(),
            false => did_you_mean(near),
        };
        return vec![format!("no node has the model {model:?}{hint}")];
    }
    let offered = FeatureSet::union(guests().map(|guest| &guest.features));
    let missing = FeatureSet::from_iter(&spec.cpu.features) - &offered;
    let known = || catalog.features().iter().map(|f| f.name.as_str());
    let warn = |feature: &str| {
        // A real feature is not a misspelling of another.
        let misspelt = catalog.feature(canonical(feature)).is_none();
        let near = misspelt.then(|| nearest(feature, offered.iter().chain(known())));
        let hint = did_you_mean(near.flatten());
        format!("no node has the feature {feature:?}{hint}")
    };
    let named = missing.iter().take(MAX_NAME_WARNINGS);
    named.map(|name| warn(&cut(name))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::k8s::node::keys;

    fn class(name: &str, annotations: Value, spec: Value) -> VirtualMachineClass {
        let metadata = json!({"name": name, "annotations": annotations});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn suggests_the_nearest_name() {
        let labels = [
            keys::CPU_MODEL.key("Skylake-Server"),
            keys::CPU_FEATURE.key("avx2"),
        ];
        let node = Node::new("a", labels.iter().map(|key| (key, "true")).collect());
        let warnings = |cpu: Value| {
            let class = class("a", json!({}), json!({"cpu": cpu}));
            (class.admit(None, &[], &[&node], Catalog::builtin())).warnings
        };
        assert_eq!(
            warnings(json!({"type": "Features", "features": ["AVX2", "axv2", "avx", "quantum"]})),
            [
                "no node has the feature \"avx\"",
                "no node has the feature \"axv2\"; did you mean avx2?",
                "no node has the feature \"quantum\"",
            ]
        );
        assert_eq!(
            warnings(json!({"type": "Model", "model": "skylake-server"})),
            ["no node has the model \"skylake-server\"; did you mean Skylake-Server?"]
        );
        assert!(warnings(json!({"type": "Model", "model": "Skylake-Server"})).is_empty());
    }

    #[test]
    fn an_old_fault_does_not_block_a_change() {
        let spec = json!({"cpu": {"type": "Host"}, "tolerations": [{"operator": "Equal"}]});
        let old = class("a", json!({DEFAULT_ANNOTATION: "true"}), spec.clone());
        let new = class("a", json!({}), spec);
        let admit = |old| new.admit(old, &[], &[], Catalog::builtin());
        assert_eq!(admit(None).faults.len(), 1);
        let change = admit(Some(&old));
        assert_eq!((change.faults.len(), change.warnings.len()), (0, 1));
    }
}
