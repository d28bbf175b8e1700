//! Label selectors, with Kubernetes' own semantics.

mod text;

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::k8s::node::keys;
use crate::k8s::{Labels, check_key, check_value};

/// All of its labels and expressions must hold; an empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Selector {
    /// Labels that must all be present, each with exactly this value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Conditions on labels that must all hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
}

/// A condition on one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Requirement {
    /// The key of the label to test.
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist. Gt and Lt compare integers, and are allowed in a class's
    /// spec.nodeSelector but not in its discovery selector.
    #[schemars(with = "String")]
    pub operator: Operator,
    /// At least one for In and NotIn, none for Exists and DoesNotExist, one integer for Gt and Lt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

/// How a requirement tests its label.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operator {
    /// The label has one of the values.
    In,
    /// The label is missing, or has none of the values.
    NotIn,
    /// The label is present, with any value.
    Exists,
    /// The label is missing.
    DoesNotExist,
    /// The label is an integer greater than the one value.
    Gt,
    /// The label is an integer less than the one value.
    Lt,
    /// Kept, so that a stored object with a mistyped operator can be read and explained.
    #[serde(untagged)]
    Unknown(String),
}

/// Kubernetes has two kinds of selector; only those for nodes have `Gt` and `Lt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SelectorKind {
    /// A selector of any objects by their labels, without `Gt` and `Lt`.
    Label,
    /// A selector as in a pod's node affinity, with `Gt` and `Lt`.
    Node,
}

/// Why a selector is refused. Its message names the part at fault and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct InvalidSelector {
    place: String,
    cause: String,
}

impl Selector {
    /// Whether it has no label and no expression, and so matches everything.
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    /// An invalid expression matches nothing; [`Self::validate`] says why.
    pub fn matches(&self, labels: &Labels) -> bool {
        let mut wanted = self.match_labels.iter();
        wanted.all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|e| e.matches(labels))
    }

    /// As [`matches`](Self::matches), for a node as [classes and VMs see it](keys::selected).
    pub(crate) fn matches_node(&self, labels: &Labels) -> bool {
        let mut wanted = self.match_labels.iter();
        wanted.all(|(key, value)| keys::selected(labels, key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|it| it.matches_node(labels))
    }

    /// The labels and the expressions alike, as requirements.
    pub fn requirements(&self) -> impl Iterator<Item = Requirement> {
        let labels = self.match_labels.iter().map(|(key, value)| Requirement {
            key: key.clone(),
            operator: Operator::In,
            values: vec![value.clone()],
        });
        labels.chain(self.match_expressions.iter().cloned())
    }

    /// Checks keys, values and operators by the rules of `kind`, and gives the first mistake.
    pub fn validate(&self, kind: SelectorKind) -> Result<(), InvalidSelector> {
        for (key, value) in &self.match_labels {
            let checked = check_key(key).and_then(|()| check_value(value));
            checked.map_err(|cause| InvalidSelector {
                place: "matchLabels".to_owned(),
                cause: cause.to_string(),
            })?;
        }
        for (at, expression) in self.match_expressions.iter().enumerate() {
            expression.check(kind).map_err(|cause| InvalidSelector {
                place: format!("matchExpressions[{at}]"),
                cause,
            })?;
        }
        Ok(())
    }
}

impl Requirement {
    /// Whether the labels meet it. An unknown operator or a wrong number of values matches nothing.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.matches_value(labels.get(&self.key))
    }

    /// As [`matches`](Self::matches), for a node as [classes and VMs see it](keys::selected).
    pub(crate) fn matches_node(&self, labels: &Labels) -> bool {
        self.matches_value(keys::selected(labels, &self.key))
    }

    /// Whether a node of this name meets it, as one of a term's `matchFields`.
    pub(crate) fn matches_node_name(&self, name: &str) -> bool {
        self.matches_value((self.key == "metadata.name").then_some(name))
    }

    fn matches_value(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|v| v == value));
        let compared = || Some(value?.parse::<i64>().ok()?.cmp(&self.bound()?));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !self.values.is_empty() && !listed(),
            Operator::Exists => self.values.is_empty() && value.is_some(),
            Operator::DoesNotExist => self.values.is_empty() && value.is_none(),
            Operator::Gt => compared().is_some_and(|order| order.is_gt()),
            Operator::Lt => compared().is_some_and(|order| order.is_lt()),
            Operator::Unknown(_) => false,
        }
    }

    fn bound(&self) -> Option<i64> {
        match self.values.as_slice() {
            [bound] => bound.parse().ok(),
            _ => None,
        }
    }

    fn check(&self, kind: SelectorKind) -> Result<(), String> {
        use Operator::{DoesNotExist, Exists, Gt, In, Lt, NotIn, Unknown};
        check_key(&self.key).map_err(|cause| cause.to_string())?;
        let operator = &self.operator;
        match operator {
            In | NotIn if self.values.is_empty() => Err(format!("{operator:?} needs values")),
            Exists | DoesNotExist if !self.values.is_empty() => {
                Err(format!("{operator:?} takes no values"))
            }
            Gt | Lt if kind == SelectorKind::Label => Err(format!(
                "{operator:?} is not allowed here; use In, NotIn, Exists or DoesNotExist"
            )),
            Gt | Lt if self.bound().is_none() => Err(format!("{operator:?} needs one integer")),
            Unknown(name) => Err(format!(
                "{name:?} is not an operator; use In, NotIn, Exists or DoesNotExist"
            )),
            _ => (self.values.iter())
                .try_for_each(|value| check_value(value).map_err(|cause| cause.to_string())),
        }
    }
}

/// As `kubectl -l` takes it.
impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.join(","));
        match (&self.operator, self.values.len()) {
            (Operator::In, 1) => write!(f, "{key}={values}"),
            (Operator::In, _) => write!(f, "{key} in ({values})"),
            (Operator::NotIn, 1) => write!(f, "{key}!={values}"),
            (Operator::NotIn, _) => write!(f, "{key} notin ({values})"),
            (Operator::Exists, _) => write!(f, "{key}"),
            (Operator::DoesNotExist, _) => write!(f, "!{key}"),
            (Operator::Gt, _) => write!(f, "{key}>{values}"),
            (Operator::Lt, _) => write!(f, "{key}<{values}"),
            (Operator::Unknown(name), _) => write!(f, "{key} {name} ({values})"),
        }
    }
}

/// As `kubectl -l` takes it.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.requirements().join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn matches(selector: &str) -> bool {
        let labels = Labels::from_iter([("zone", "a"), ("role", ""), ("x.io/gpus", "4")]);
        selector.parse::<Selector>().unwrap().matches(&labels)
    }

    #[test]
    fn follows_kubernetes_semantics() {
        let yes = [
            "",
            "zone=a",
            "zone == a, role=",
            "zone in (a, b)",
            "rack!=1",
            "!rack",
        ];
        for selector in yes
            .into_iter()
            .chain(["x.io/gpus>3", "rack notin ()", "role in ()"])
        {
            assert!(matches(selector), "{selector}");
        }
        // A missing label is not an empty one.
        for selector in [
            "rack=",
            "rack in ()",
            "zone notin (a)",
            "x.io/gpus<4",
            "zone>1",
            "rack",
        ] {
            assert!(!matches(selector), "{selector}");
        }
    }

    #[test]
    fn names_the_cause_of_a_bad_selector() {
        for (selector, cause) in [
            ("zone in (a", "parenthesis"),
            ("zone=a,", "empty"),
            ("zone like a", "expected"),
            ("zone=a b", "value"),
            ("n>many", "integer"),
            ("=a", "key"),
        ] {
            let error = selector.parse::<Selector>().unwrap_err().to_string();
            assert!(error.contains(cause), "{selector}: {error}");
        }
    }

    #[test]
    fn an_unknown_operator_is_read_and_matches_nothing() {
        let json = r#"{"matchExpressions":[{"key":"a","operator":"Near"}]}"#;
        let selector: Selector = serde_json::from_str(json).unwrap();
        assert!(!selector.matches(&Labels::default()));
        let error = selector.validate(SelectorKind::Node).unwrap_err();
        assert!(
            error
                .to_string()
                .starts_with("matchExpressions[0]: \"Near\"")
        );
        assert_eq!(serde_json::to_string(&selector).unwrap(), json);
    }

    proptest! {
        #![proptest_config(crate::seeded(2048))]
        #[test]
        fn what_parses_prints_and_parses_again(text in "(a|b|1| in | notin |[=!<>(), é]){0,8}") {
            if let Ok(selector) = text.parse::<Selector>() {
                prop_assert_eq!(selector.to_string().parse::<Selector>().unwrap(), selector);
            }
        }
    }
}
