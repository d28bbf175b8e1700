//! Conversion between the versions. It edits the object as stored, so that all else stays as it is.

use serde::Deserialize;
use serde_json::Value;

use super::{Percent, Version};

/// Respells a class's core fractions for `version`. What is not a valid fraction is left alone,
/// since one object that fails to convert would fail every list.
pub fn convert(class: &mut Value, version: Version) {
    let Some(object) = class.as_object_mut() else {
        return;
    };
    object.insert("apiVersion".to_owned(), version.api_version().into());
    let policies = class.pointer_mut("/spec/sizingPolicies");
    for policy in items(policies) {
        items(policy.get_mut("coreFractions")).for_each(|fraction| respell(fraction, version));
        if let Some(fraction) = policy.get_mut("defaultCoreFraction") {
            respell(fraction, version);
        }
    }
}

fn items(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
}

fn respell(fraction: &mut Value, version: Version) {
    if let Ok(percent) = Percent::deserialize(&*fraction) {
        *fraction = match version {
            Version::V1alpha2 => percent.get().into(),
            Version::V1alpha3 => percent.to_string().into(),
        };
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_round_trip_changes_nothing() {
        let class = |version: Version, fractions: Value, default: Value| {
            json!({
                "apiVersion": version.api_version(),
                "spec": {"tolerations": [], "newer": 1, "sizingPolicies": [
                    {"coreFractions": fractions, "defaultCoreFraction": default},
                    {"coreFractions": [], "defaultCoreFraction": "Auto", "memory": {"min": "0.5Gi"}},
                    null,
                ]},
            })
        };
        let old = class(Version::V1alpha2, json!([1, 100, 0, "x"]), json!(5));
        let new = class(
            Version::V1alpha3,
            json!(["1%", "100%", 0, "x"]),
            json!("5%"),
        );
        let mut object = old.clone();
        convert(&mut object, Version::V1alpha3);
        assert_eq!(object, new);
        convert(&mut object, Version::V1alpha2);
        assert_eq!(object, old);
    }
}
