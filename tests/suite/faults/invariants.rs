//! What must hold after every write. The rules are restated here, apart from the product's code.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde_json::{Value, json};

use super::history::{Change, Kind};
use crate::support::names;

pub(super) const FEATURE: &str = "cpu-feature.node.kubevirt.io/";
pub(super) const MODEL: &str = "cpu-model.node.kubevirt.io/";
/// An annotation that changes whenever the test itself edits a Node.
pub(super) const EDIT: &str = "example.com/edit";
const FROZEN: &str = "hostcap.io/frozen";
const REDISCOVER: &str = "hostcap.io/rediscover";

/// Each node's labels at one moment.
type Fleet = BTreeMap<String, Rc<Value>>;

#[derive(Default)]
pub(super) struct Judge {
    /// The fleet after each change since the first class was made.
    fleets: Vec<Fleet>,
    nodes: BTreeMap<String, Value>,
    classes: BTreeMap<String, Class>,
    /// The holder of the election's Lease from each revision on.
    holders: BTreeMap<u64, String>,
    lease: String,
    pub(super) tally: Tally,
}

struct Class {
    object: Value,
    /// Indices into `fleets`: the one when it was made, and the oldest that fits its last status.
    born: usize,
    seen: usize,
}

/// How much was judged.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub(super) node_changes: usize,
    pub(super) statuses: usize,
    pub(super) freezes: usize,
    pub(super) leaders: usize,
}

impl Judge {
    /// `lease` is the election's, as `namespace/name`.
    pub(super) fn new(lease: String) -> Self {
        Self {
            lease,
            ..Self::default()
        }
    }

    /// Panics at the first write that breaks a rule.
    pub(super) fn see(&mut self, change: Change) {
        let (revision, name) = (change.revision, change.name.clone());
        let verdict = match change.kind {
            Kind::Node => self.node(change),
            Kind::Class => self.class(change),
            Kind::Lease => {
                self.lease(&change);
                Ok(())
            }
        };
        verdict.unwrap_or_else(|broken| panic!("{name}, at revision {revision}: {broken}"));
    }

    pub(super) fn holder_at(&self, revision: u64) -> &str {
        let earlier = self.holders.range(..=revision).next_back();
        earlier.map_or("", |(_, holder)| holder)
    }

    /// Whether the Lease was given up at some point after `revision`.
    pub(super) fn was_released_since(&self, revision: u64) -> bool {
        (self.holders.range(revision..)).any(|(_, holder)| holder.is_empty())
    }

    fn lease(&mut self, change: &Change) {
        let holder = change.object["spec"]["holderIdentity"].as_str();
        let holder = holder.unwrap_or_default();
        if change.name == self.lease && holder != self.holder_at(change.revision) {
            self.tally.leaders += usize::from(!holder.is_empty());
            self.holders.insert(change.revision, holder.to_owned());
        }
    }

    fn node(&mut self, Change { name, object, .. }: Change) -> Result<(), String> {
        self.tally.node_changes += 1;
        let new = &object["metadata"];
        let old = self.nodes.remove(&name).unwrap_or_default();
        let by_agent = !new.is_null() && new["annotations"][EDIT] == old["annotations"][EDIT];
        let mut labels = old["labels"].as_object().into_iter().flatten();
        if by_agent && let Some((key, _)) = labels.find(|(key, was)| new["labels"][key] != **was) {
            return Err(format!("the true label {key} vanished"));
        }
        // A fleet that was still being made would excuse a partial list.
        let mut fleet = match self.tally.statuses + self.classes.len() {
            0 => self.fleets.pop().unwrap_or_default(),
            _ => self.fleets.last().cloned().unwrap_or_default(),
        };
        fleet.remove(&name);
        if !new.is_null() {
            fleet.insert(name.clone(), Rc::new(new["labels"].clone()));
            self.nodes.insert(name, new.clone());
        }
        self.fleets.push(fleet);
        Ok(())
    }

    fn class(&mut self, Change { name, object, .. }: Change) -> Result<(), String> {
        let mut class = self.classes.remove(&name).unwrap_or_else(|| Class {
            object: Value::Null,
            born: self.fleets.len() - 1,
            seen: 0,
        });
        if object.is_null() {
            return Ok(());
        }
        if record(&object) != record(&class.object) {
            self.tally.freezes += 1;
            self.freeze(&class, &object)?;
        }
        let status = &object["status"];
        if !status.is_null() && *status != class.object["status"] {
            self.tally.statuses += 1;
            class.seen = self.status(&class, &object)?;
        }
        self.classes.insert(name, Class { object, ..class });
        Ok(())
    }

    fn freeze(&self, class: &Class, object: &Value) -> Result<(), String> {
        let (old, new) = (record(&class.object), record(object));
        let request = &object["metadata"]["annotations"][REDISCOVER];
        if !old.is_null() && (old["rediscover"] == *request || new.is_null()) {
            // A class that had no nodes may still choose its model, once.
            let completed = old["modelPending"] == true && old["features"] == new["features"];
            return match completed {
                true => Ok(()),
                false => Err(format!("the frozen record changed from {old} to {new}")),
            };
        }
        let cpu = &object["spec"]["cpu"];
        let gives = |fleet| common(fleet, &cpu["discovery"]["nodeSelector"]);
        let frozen = names(&new["features"]);
        let mut fleets = self.fleets[class.born..].iter();
        match cpu["type"] != "Discovery" || fleets.any(|fleet| gives(fleet) == frozen) {
            true => Ok(()),
            false => Err(format!("no whole pool of its lifetime gave {frozen:?}")),
        }
    }

    /// Returns the oldest fleet that the status can have come from.
    fn status(&self, class: &Class, object: &Value) -> Result<usize, String> {
        let (status, frozen) = (&object["status"], record(object));
        if status["phase"] == "Terminating" {
            return Ok(class.seen);
        }
        let enabled = names(&status["cpuFeatures"]["enabled"]);
        if enabled != names(&frozen["features"]) || status["cpuModel"] != frozen["cpuModel"] {
            return Err(format!("the status {status} is not the frozen {frozen}"));
        }
        let (spec, cpu) = (&object["spec"], &object["spec"]["cpu"]);
        let model = cpu["model"]
            .as_str()
            .or(frozen["cpuModel"]["name"].as_str());
        if enabled.is_empty() && model.is_none() {
            return Ok(class.seen);
        }
        let features = enabled.iter().filter(|feature| *feature != "invtsc");
        let needed = features.map(|feature| format!("{FEATURE}{feature}"));
        let needed: Vec<_> = (needed.chain(model.map(|model| format!("{MODEL}{model}")))).collect();
        let listed = names(&status["availableNodes"]);
        let fits = |fleet: &Fleet| {
            let able = selected(fleet, &spec["nodeSelector"])
                .filter(|(_, labels)| needed.iter().all(|key| labels[key] == "true"));
            able.map(|(name, _)| name).eq(&listed)
        };
        match self.fleets[class.seen..].iter().position(fits) {
            Some(later) => Ok(class.seen + later),
            None if self.fleets.iter().any(fits) => Err(format!(
                "the status went back to an older fleet's {listed:?}"
            )),
            None => Err(format!("no whole fleet ever gave {listed:?}")),
        }
    }
}

fn record(class: &Value) -> Value {
    let text = class["metadata"]["annotations"][FROZEN].as_str();
    text.map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
}

fn selected<'a>(
    fleet: &'a Fleet,
    selector: &'a Value,
) -> impl Iterator<Item = (&'a String, &'a Rc<Value>)> {
    fleet.iter().filter(|(_, labels)| {
        let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
        wanted.all(|(key, value)| labels[key] == *value)
    })
}

fn common(fleet: &Fleet, selector: &Value) -> BTreeSet<String> {
    let each = selected(fleet, selector).map(|(_, labels)| {
        let keys = labels.as_object().unwrap().keys();
        let features = keys.filter_map(|key| key.strip_prefix(FEATURE));
        features.map(str::to_owned).collect::<BTreeSet<_>>()
    });
    each.reduce(|all, one| &all & &one).unwrap_or_default()
}

/// The judge itself, on histories that break one rule each.
mod judging {
    use super::*;

    fn node(name: &str, features: &[&str], edit: &str) -> (Kind, String, Value) {
        let labels = features.iter().map(|f| (format!("{FEATURE}{f}"), "true"));
        let metadata = json!({"labels": Value::from_iter(labels), "annotations": {EDIT: edit}});
        (Kind::Node, name.to_owned(), json!({"metadata": metadata}))
    }

    fn class(frozen: &[&str], nodes: &[&str]) -> (Kind, String, Value) {
        let object = json!({
            "metadata": {"annotations": {FROZEN: json!({"features": frozen}).to_string()}},
            "spec": {"cpu": {"type": "Discovery"}},
            "status": {"cpuFeatures": {"enabled": frozen}, "availableNodes": nodes},
        });
        (Kind::Class, "class".to_owned(), object)
    }

    fn after_two_nodes(changes: &[(Kind, String, Value)]) {
        let start = [node("a", &["aes", "avx"], "1"), node("b", &["aes"], "1")];
        let mut judge = Judge::default();
        for ((kind, name, object), revision) in start.iter().chain(changes).cloned().zip(1..) {
            judge.see(Change {
                revision,
                kind,
                name,
                object,
            });
        }
    }

    #[test]
    #[should_panic = "at revision 5: the frozen record changed"]
    fn a_frozen_model_that_moves() {
        after_two_nodes(&[
            class(&["aes"], &["a", "b"]),
            node("b", &["aes", "avx"], "2"),
            class(&["aes", "avx"], &["a", "b"]),
        ]);
    }

    #[test]
    #[should_panic = "no whole pool"]
    fn a_model_frozen_from_a_partial_list() {
        after_two_nodes(&[class(&["aes", "avx"], &["a"])]);
    }

    #[test]
    #[should_panic = "no whole fleet"]
    fn a_status_from_a_partial_list() {
        after_two_nodes(&[class(&["aes"], &["a"])]);
    }

    #[test]
    #[should_panic = "at revision 6: the status went back"]
    fn a_status_from_an_old_cache() {
        let (both, one) = (class(&["aes"], &["a", "b"]), class(&["aes"], &["a"]));
        after_two_nodes(&[both.clone(), node("b", &["avx"], "2"), one, both]);
    }

    #[test]
    #[should_panic = "avx vanished"]
    fn a_label_that_vanishes() {
        after_two_nodes(&[node("a", &["aes"], "1")]);
    }
}
