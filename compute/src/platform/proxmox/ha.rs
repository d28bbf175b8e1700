//! Proxmox's HA manager: the guests that it keeps, and the groups and rules that it keeps them to.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::cluster_rules::{from_json, named_sections, nodes_of};
use crate::platform::problem::Problem;
use crate::text::sections::Section;
use crate::text::some_of;
use crate::vm::{
    Attachment, Demands, Finding, HostLimit, Occasion, Preference, Prevents, Supervision, Topic,
};

/// Guests are known by their VMIDs, which VMs and containers share.
#[derive(Debug, Default)]
pub(super) struct Ha {
    /// `None` if `resources.cfg` was not given.
    pub(super) resources: Option<BTreeMap<String, Resource>>,
    groups: BTreeMap<String, NodeRule>,
    node_rules: Vec<NodeRule>,
    /// The sets of guests that share a node. None overlaps another.
    together: Vec<BTreeSet<String>>,
    apart: Vec<(String, BTreeSet<String>)>,
    /// The rules of a kind that hostcap does not know, with their guests.
    strange: Vec<(String, BTreeSet<String>)>,
    status: Option<Status>,
    pub(super) has_rules_file: bool,
    has_groups_file: bool,
    pub(super) rebalances: bool,
}

#[derive(Debug)]
pub(super) struct Resource {
    group: Option<String>,
    fails_back: bool,
    /// Its requested state is one in which HA does not start it.
    is_off: bool,
}

/// A group of Proxmox 8, or a node affinity rule of 9.
#[derive(Debug)]
struct NodeRule {
    title: String,
    priorities: BTreeMap<String, u32>,
    is_strict: bool,
    /// Only a group says that.
    fails_back: Option<bool>,
    guests: BTreeSet<String>,
}

/// `ha/manager_status`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    node_status: BTreeMap<String, String>,
    node_request: BTreeMap<String, BTreeMap<String, IgnoredAny>>,
    service_status: BTreeMap<String, Service>,
    disarm: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Service {
    node: String,
    state: String,
}

impl Ha {
    pub(super) fn read_resources(&mut self, text: &str) -> Result<(), Problem> {
        let sections = named_sections(text)?.into_iter();
        let managed =
            sections.filter(|(.., it)| it.values("state").all(|state| state != "ignored"));
        let resource = |(_, id, section): (_, &str, Section)| {
            let group = section.values("group").last().map(str::to_owned);
            let fails_back =
                section.values("failback").next().is_none() || section.is_on("failback");
            let is_off = section
                .values("state")
                .any(|it| ["stopped", "disabled"].contains(&it));
            (
                id.to_owned(),
                Resource {
                    group,
                    fails_back,
                    is_off,
                },
            )
        };
        self.resources = Some(managed.map(resource).collect());
        Ok(())
    }

    pub(super) fn read_groups(&mut self, text: &str) -> Result<(), Problem> {
        (self.has_rules_file, self.has_groups_file) = (true, true);
        for (_, name, section) in named_sections(text)? {
            let mut group = NodeRule::of(format!("HA group {name}"), &section, "restricted")?;
            group.fails_back = Some(!section.is_on("nofailback"));
            self.groups.insert(name.to_owned(), group);
        }
        Ok(())
    }

    pub(super) fn read_rules(&mut self, text: &str) -> Result<(), Problem> {
        self.has_rules_file = true;
        for (kind, name, section) in named_sections(text)? {
            let (title, mut guests) = (format!("HA rule {name}"), guests_of(&section));
            if guests.is_empty() {
                return Err(Problem::at_line(
                    section.line,
                    format!("{title} has no resources"),
                ));
            }
            match (kind, section.values("affinity").last()) {
                _ if section.is_on("disable") => {}
                ("node-affinity", None | Some("positive")) => self
                    .node_rules
                    .push(NodeRule::of(title, &section, "strict")?),
                ("resource-affinity", Some("negative")) => self.apart.push((title, guests)),
                ("resource-affinity", Some("positive")) => {
                    let own = guests.clone();
                    guests.extend(
                        self.together
                            .extract_if(.., |it| !it.is_disjoint(&own))
                            .flatten(),
                    );
                    self.together.push(guests);
                }
                _ => self.strange.push((title, guests)),
            }
        }
        Ok(())
    }

    pub(super) fn read_status(&mut self, text: &str) -> Result<(), Problem> {
        let json = Some(text)
            .filter(|it| !it.trim().is_empty())
            .unwrap_or("{}");
        self.status = Some(from_json(json)?);
        Ok(())
    }

    pub(super) fn has_status(&self) -> bool {
        self.status.is_some()
    }

    /// Adds what HA asks of a guest, and returns the rules that keep it apart from others.
    /// `is_given` says whether the inputs have a guest, so that a plan follows its moves.
    pub(super) fn apply(
        &self,
        id: &str,
        is_given: impl Fn(&str) -> bool,
        demands: &mut Demands,
    ) -> Vec<String> {
        let Some(resources) = self.resources.as_ref().filter(|all| all.contains_key(id)) else {
            return Vec::new();
        };
        let mut together = self
            .together
            .iter()
            .find(|it| it.contains(id))
            .cloned()
            .unwrap_or_default();
        together.retain(|other| resources.contains_key(other));
        // Guests that share a node also share each other's rules.
        let applies =
            |guests: &BTreeSet<String>| guests.contains(id) || !guests.is_disjoint(&together);
        let group = resources[id].group.as_ref();
        let mut node_rules = (self.node_rules.iter().filter(|it| applies(&it.guests)))
            .chain(group.and_then(|name| self.groups.get(name)));
        let node_rule = node_rules.next();
        let mut doubt = |why: String| {
            let finding = Finding::new(
                Topic::ClusterRule,
                why,
                "see `ha-manager status` and `ha-manager rules config`, and collect the nodes again",
            );
            demands.migration_remarks.add_unknown(finding);
        };
        if node_rules.next().is_some() {
            doubt("several HA rules choose its nodes, which HA does not allow".to_owned());
        }
        if let Some(name) = group.filter(|_| !self.has_groups_file) {
            doubt(format!("its HA group {name} was not given"));
        }
        for (title, _) in self.strange.iter().filter(|(_, guests)| applies(guests)) {
            doubt(format!("hostcap does not understand its {title}"));
        }
        self.apply_status(id, demands);
        let preference = node_rule.and_then(|rule| {
            rule.apply(demands);
            let fails_back = rule.fails_back.unwrap_or(resources[id].fails_back);
            fails_back.then(|| rule.preference(&self.unavailable()))
        });
        let apart = Vec::from_iter(self.apart.iter().filter(|(_, guests)| applies(guests)));
        for (title, guests) in &apart {
            let others = guests
                .iter()
                .filter(|it| *it != id && resources.contains_key(*it));
            let fixed = others.filter_map(|other| {
                self.service(other)
                    .filter(|it| it.state != "started" || !is_given(other))
            });
            let why = format!("{title} keeps it apart from a guest on the node");
            let remedy = "move that guest first, or disable that rule for the maintenance";
            close(
                fixed.map(|it| it.node.clone()).collect(),
                Finding::new(Topic::ClusterRule, why, remedy),
                demands,
            );
        }
        // A rule's name is unique only within its cluster.
        let apart = Vec::from_iter(
            apart
                .into_iter()
                .map(|(title, guests)| format!("{title} ({})", some_of(guests, 3))),
        );
        if together.len() < 2 {
            together.clear();
        }
        demands.supervision = Some(Box::new(Supervision {
            preference,
            is_left_off: resources[id].is_off
                || self.service(id).is_some_and(|it| it.state == "error"),
            priorities: node_rule
                .map(|it| it.preference(&self.unavailable()).priorities)
                .unwrap_or_default(),
            together,
            unavailable: self.unavailable(),
        }));
        apart
    }

    fn service(&self, id: &str) -> Option<&Service> {
        let services = &self.status.as_ref()?.service_status;
        ["vm", "ct"]
            .iter()
            .find_map(|kind| services.get(&format!("{kind}:{id}")))
    }

    /// The nodes that are in maintenance, on their way there, or not online.
    fn unavailable(&self) -> BTreeSet<String> {
        let down = self
            .status
            .iter()
            .flat_map(|it| &it.node_status)
            .filter(|(_, state)| *state != "online");
        let asked = self
            .status
            .iter()
            .flat_map(|it| &it.node_request)
            .filter(|(_, it)| it.contains_key("maintenance"));
        down.map(|(node, _)| node)
            .chain(asked.map(|(node, _)| node))
            .cloned()
            .collect()
    }

    fn apply_status(&self, id: &str, demands: &mut Demands) {
        let finding =
            |why: &str, remedy: &'static str| Finding::new(Topic::ClusterRule, why, remedy);
        let closed = finding(
            "HA moves no guest to the node, which is in maintenance or not online",
            "run `ha-manager crm-command node-maintenance disable NODE` once the node is ready",
        );
        close(self.unavailable(), closed, demands);
        let remarks = &mut demands.migration_remarks;
        if self.status.as_ref().is_some_and(|it| it.disarm.is_some()) {
            remarks.add_unknown(finding(
                "HA is disarmed, so it may not make the move",
                "run `ha-manager crm-command arm-ha`",
            ));
        }
        if self.rebalances {
            remarks.warn(finding(
                "HA moves guests by itself to even out the load, which may take the room that a plan counts on",
                "take ha-auto-rebalance out of `crs:` in datacenter.cfg for the maintenance",
            ));
        }
        match self.service(id).map(|service| &*service.state) {
            None | Some("started" | "stopped") => {}
            Some("error") => demands.prevent(
                Prevents::Shutdown,
                finding(
                    "HA has it in the state error, and takes no request for it",
                    "mend the cause, and set its HA state to disabled and then to started",
                ),
            ),
            Some(state) => remarks.add_unknown(finding(
                &format!("HA had it in the state {state}"),
                "wait until `ha-manager status` shows it as started, and collect the nodes again",
            )),
        }
    }
}

/// Keeps a running guest from some nodes.
fn close(hosts: BTreeSet<String>, finding: Finding, demands: &mut Demands) {
    for holds_for in [Occasion::Move, Occasion::Failover]
        .into_iter()
        .filter(|_| !hosts.is_empty())
    {
        demands.attachments.add(Attachment::Limit(HostLimit {
            hosts: hosts.clone(),
            allows_only: false,
            holds_for,
            finding: finding.clone(),
        }));
    }
}

fn guests_of(section: &Section) -> BTreeSet<String> {
    let ids = section.list("resources").into_iter().flatten();
    ids.filter_map(|id| id.rsplit(':').next())
        .map(str::to_owned)
        .collect()
}

impl NodeRule {
    fn of(title: String, section: &Section, strict_key: &str) -> Result<Self, Problem> {
        let priority = |node: String| match node.split_once(':') {
            Some((name, priority)) => Some((name.to_owned(), priority.parse().ok()?)),
            None => Some((node, 0)),
        };
        let priorities =
            nodes_of(section).and_then(|nodes| nodes.into_iter().map(priority).collect());
        let fault =
            || Problem::at_line(section.line, format!("{title} needs `nodes`, as in a:2,b"));
        Ok(Self {
            priorities: priorities.ok_or_else(fault)?,
            is_strict: section.is_on(strict_key),
            fails_back: None,
            guests: guests_of(section),
            title,
        })
    }

    fn apply(&self, demands: &mut Demands) {
        if self.is_strict {
            let why = format!(
                "the node is outside {}, which it is restricted to",
                self.title
            );
            demands.attachments.add(Attachment::Limit(HostLimit {
                hosts: self.priorities.keys().cloned().collect(),
                allows_only: true,
                holds_for: Occasion::Both,
                finding: Finding::new(
                    Topic::ClusterRule,
                    why,
                    format!("add the node to {}", self.title),
                ),
            }));
        }
    }

    fn preference(&self, unavailable: &BTreeSet<String>) -> Preference {
        let remedy = match self.fails_back {
            Some(_) => format!("set nofailback on {}", self.title),
            None => "run `ha-manager set SID --failback 0` for the guest".to_owned(),
        };
        let mut priorities = self.priorities.clone();
        priorities.retain(|node, _| !unavailable.contains(node));
        Preference {
            rule: self.title.clone(),
            priorities,
            is_strict: self.is_strict,
            remedy,
        }
    }
}
