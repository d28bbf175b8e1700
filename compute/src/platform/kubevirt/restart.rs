//! What an instance has otherwise than its VM's next start would give it.

use std::collections::BTreeSet;

use super::spec::InstanceSpec;
use crate::cpu::{INVTSC, canonical};
use crate::vm::FeaturePolicy;

/// The spec of a VM's next start, as far as it is known.
#[derive(Clone, Copy)]
pub(crate) enum NextSpec<'s> {
    /// With all that its instancetype, its preference and the defaults give it.
    Expanded(&'s InstanceSpec),
    /// An object that is not at hand may add to it, so only what it states counts.
    Template(&'s InstanceSpec),
}

/// A change that no live update makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CpuChange<'s> {
    Model { from: &'s str, to: &'s str },
    Features,
    Machine,
}

impl InstanceSpec {
    /// The greatest change that only a restart would make to this running instance's CPU.
    pub(crate) fn cpu_change<'s>(&'s self, next: NextSpec<'s>) -> Option<CpuChange<'s>> {
        let has = self.policies();
        let (model, keeps_features, keeps_machine) = match next {
            NextSpec::Expanded(next) => (
                Some(next.effective_model()),
                next.policies() == has,
                next.machine_type() == self.machine_type(),
            ),
            NextSpec::Template(next) => (next.cpu_model(), next.policies().is_subset(&has), true),
        };
        let from = self.effective_model();
        model
            .filter(|to| from != *to)
            .map(|to| CpuChange::Model { from, to })
            .or((!keeps_features).then_some(CpuChange::Features))
            .or((!keeps_machine).then_some(CpuChange::Machine))
    }

    /// The features with their policies, in one spelling of each.
    fn policies(&self) -> BTreeSet<(&str, FeaturePolicy)> {
        let features = self.cpu_features().iter();
        let spelt = features.map(|it| match (canonical(&it.name), it.policy) {
            (name, FeaturePolicy::Unset) if name != INVTSC => (name, FeaturePolicy::Require),
            other => other,
        });
        spelt.collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(model: Option<&str>, features: Value) -> InstanceSpec {
        let cpu = json!({"model": model, "features": features});
        serde_json::from_value(json!({"domain": {"cpu": cpu}})).unwrap()
    }

    #[test]
    fn only_a_change_that_the_guest_would_see_needs_a_restart() {
        let now = spec(
            Some("EPYC"),
            json!([{"name": "sse4.2"}, {"name": "invtsc"}]),
        );
        let with = |invtsc| {
            let sse = json!({"name": "sse4_2", "policy": "require"});
            spec(
                Some("EPYC"),
                json!([{"name": "invtsc", "policy": invtsc}, sse]),
            )
        };
        assert_eq!(now.cpu_change(NextSpec::Expanded(&with(""))), None);
        assert_eq!(
            now.cpu_change(NextSpec::Expanded(&with("require"))),
            Some(CpuChange::Features)
        );

        let (silent, from, to) = (spec(None, json!([])), "EPYC", "host-model");
        assert_eq!(now.cpu_change(NextSpec::Template(&silent)), None);
        assert_eq!(
            now.cpu_change(NextSpec::Expanded(&silent)),
            Some(CpuChange::Model { from, to })
        );
    }
}
