//! `kubectl describe node`, of one Node or of several.

use std::collections::BTreeMap;

use hostcap_compute::k8s::node::Node;
use serde_json::{Value, json};

use crate::input::stream::is_blank_or_comment;

const ADVICE: &str = "run `kubectl get nodes -o json`";

/// One Node's text: each heading at the left margin, with its lines and their numbers.
#[derive(Default)]
struct Description<'a>(Vec<(&'a str, Vec<(usize, &'a str)>)>);

/// Reads each Node, through the object that kubectl described.
pub(crate) fn parse(text: &str) -> Result<Vec<Node>, String> {
    descriptions(text)?.iter().map(Description::node).collect()
}

fn descriptions(text: &str) -> Result<Vec<Description<'_>>, String> {
    let mut all: Vec<Description> = Vec::new();
    let first = text
        .lines()
        .find(|line| !is_blank_or_comment(line))
        .unwrap_or_default();
    let margin = indentation(first);
    for (number, line) in (1..).zip(text.lines()) {
        let is_indented = indentation(line) > margin;
        if line.trim().is_empty() || (!is_indented && is_blank_or_comment(line)) {
            continue;
        }
        let mut value = line;
        if !is_indented {
            let (heading, rest) = line
                .trim_start()
                .split_once(':')
                .ok_or_else(|| unreadable(number))?;
            if heading == "Name" {
                all.push(Description::default());
            }
            all.last_mut()
                .ok_or_else(|| unreadable(number))?
                .0
                .push((heading, Vec::new()));
            value = rest;
        }
        if let Some((_, lines)) = all.last_mut().and_then(|node| node.0.last_mut())
            && !["", "<none>"].contains(&value.trim())
        {
            lines.push((number, value.trim()));
        }
    }
    Ok(all)
}

impl<'a> Description<'a> {
    fn has(&self, heading: &str) -> bool {
        self.0.iter().any(|(found, _)| *found == heading)
    }

    fn lines(&self, heading: &str) -> impl Iterator<Item = (usize, &'a str)> {
        let sections = self.0.iter().filter(move |(found, _)| *found == heading);
        sections.flat_map(|(_, lines)| lines.iter().copied())
    }

    fn value(&self, heading: &str) -> Option<&'a str> {
        self.lines(heading).next().map(|(_, value)| value)
    }

    /// The lines of the form `key: value`.
    fn pairs(&self, heading: &str) -> BTreeMap<&'a str, &'a str> {
        let pairs = self
            .lines(heading)
            .filter_map(|(_, line)| line.split_once(':'));
        pairs.map(|(key, value)| (key, value.trim())).collect()
    }

    /// Refuses a text that lacks a part which the Node needs, or that ends inside one.
    fn check_complete(&self, name: &str) -> Result<(), String> {
        if self.has("Namespace") {
            return Err(format!(
                "it describes {name}, which is not a Node; {ADVICE}"
            ));
        }
        let mut needed = vec!["Labels", "Taints", "Unschedulable"];
        // The lines down to Unschedulable are a Node without a status; any more must be whole.
        if self.has("Lease") || self.has("Conditions") {
            needed.push("System Info");
        }
        if let Some(heading) = needed.into_iter().find(|heading| !self.has(heading)) {
            return Err(format!(
                "the description of {name} is truncated: it has no {heading}; {ADVICE}"
            ));
        }
        let ends_in_system_info = self
            .0
            .last()
            .is_some_and(|(last, _)| *last == "System Info");
        if ends_in_system_info && !self.pairs("System Info").contains_key("Kubelet Version") {
            return Err(format!(
                "the description of {name} is truncated in its System Info; {ADVICE}"
            ));
        }
        Ok(())
    }

    fn node(&self) -> Result<Node, String> {
        let name = self.value("Name").ok_or("a described Node has no name")?;
        self.check_complete(name)?;
        let label = |(number, line): (usize, &'a str)| {
            let pair = line
                .split_once('=')
                .filter(|_| !line.contains(char::is_whitespace));
            pair.ok_or_else(|| unreadable(number))
        };
        let labels: BTreeMap<_, _> = self.lines("Labels").map(label).collect::<Result<_, _>>()?;
        let taints: Vec<_> = self.lines("Taints").map(taint).collect::<Result<_, _>>()?;
        let unschedulable: Option<bool> = self.value("Unschedulable").and_then(|v| v.parse().ok());
        let unschedulable = unschedulable.ok_or_else(|| {
            format!("the description of {name} is truncated at Unschedulable; {ADVICE}")
        })?;
        let conditions = self.lines("Conditions").map(|(_, line)| {
            let mut columns = line.split_whitespace();
            json!({"type": columns.next(), "status": columns.next().unwrap_or_default()})
        });
        let info = self.pairs("System Info");
        let object = json!({
            "metadata": {"name": name, "labels": labels, "annotations": self.pairs("Annotations")},
            "spec": {"taints": taints, "unschedulable": unschedulable},
            "status": {
                "allocatable": self.pairs("Allocatable"),
                "conditions": Vec::from_iter(conditions),
                "nodeInfo": {
                    "architecture": info.get("Architecture"),
                    "bootID": info.get("Boot ID"),
                    "kernelVersion": info.get("Kernel Version"),
                },
            },
        });
        serde_json::from_value(object).map_err(|cause| format!("Node {name}: {cause}"))
    }
}

/// Reads `key=value:Effect` or `key:Effect`.
fn taint((number, line): (usize, &str)) -> Result<Value, String> {
    let Some((pair, effect @ ("NoSchedule" | "PreferNoSchedule" | "NoExecute"))) =
        line.rsplit_once(':')
    else {
        return Err(unreadable(number));
    };
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Ok(json!({"key": key, "value": value, "effect": effect}))
}

fn indentation(line: &str) -> usize {
    line.chars().take_while(|c| c.is_whitespace()).count()
}

fn unreadable(number: usize) -> String {
    format!(
        "line {number}: it is cut or wrapped, or is not a line of `kubectl describe node`; {ADVICE}"
    )
}
