//! The files of a Proxmox cluster that say where a guest may go: HA, replication and SDN.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::ha::Ha;
use crate::platform::problem::Problem;
use crate::text::sections::Section;
use crate::vm::{Attachment, Demands, Finding, HostLimit, Occasion, Topic};

type Reader = fn(&mut ClusterRules, &str) -> Result<(), Problem>;

/// Each file by its name, which no other file in `/etc/pve` has.
const FILES: [(&str, Reader); 9] = [
    ("datacenter.cfg", ClusterRules::read_datacenter),
    ("groups.cfg", |it, text| it.ha.read_groups(text)),
    ("manager_status", |it, text| it.ha.read_status(text)),
    ("resources.cfg", |it, text| it.ha.read_resources(text)),
    ("rules.cfg", |it, text| it.ha.read_rules(text)),
    ("replication.cfg", ClusterRules::read_replication),
    (".running-config", ClusterRules::read_running_sdn),
    ("vnets.cfg", |it, text| it.planned_sdn.read(text)),
    ("zones.cfg", |it, text| it.planned_sdn.read(text)),
];

#[derive(Debug, Default)]
pub(super) struct ClusterRules {
    pub(super) ha: Ha,
    /// The replication jobs of each guest; `None` if the file was not given.
    replication: Option<BTreeMap<String, Vec<Job>>>,
    /// The SDN as it was last applied.
    running_sdn: Option<Sdn>,
    /// The SDN with the changes that wait to be applied.
    planned_sdn: Sdn,
    texts: BTreeMap<&'static str, String>,
}

#[derive(Debug)]
struct Job {
    source: Option<String>,
    target: String,
    is_being_removed: bool,
    is_disabled: bool,
}

#[derive(Debug, Default)]
struct Sdn {
    zone_of_vnet: BTreeMap<String, String>,
    /// `None` for a zone on all nodes.
    nodes_of_zone: BTreeMap<String, Option<BTreeSet<String>>>,
}

/// Whether a file has the name of one of a Proxmox cluster's rules.
pub fn is_proxmox_rules_file(path: impl AsRef<Path>) -> bool {
    path.as_ref().to_str().and_then(file_of).is_some()
}

fn file_of(path: &str) -> Option<&'static (&'static str, Reader)> {
    let name = path.rsplit(['/', '\\']).next()?;
    FILES
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
}

impl ClusterRules {
    pub(super) fn add_file(&mut self, path: &str, text: &str) -> Result<(), Problem> {
        let Some((name, read)) = file_of(path) else {
            return Ok(());
        };
        match self.texts.insert(name, text.to_owned()) {
            None => read(self, text),
            Some(earlier) if earlier == text => Ok(()),
            Some(_) => Err(Problem::at_line(
                1,
                format!("an earlier {name} differs; give the files of one cluster"),
            )),
        }
    }

    /// Tells a guest of the rules that no file has shown.
    pub(super) fn apply_gaps(&self, demands: &mut Demands) {
        let has_guests = self.ha.resources.as_ref().map(|all| !all.is_empty());
        let kinds = [
            (
                "HA rules",
                has_guests.is_none_or(|it| it && !self.ha.has_rules_file),
            ),
            (
                "the state of HA",
                has_guests == Some(true) && !self.ha.has_status(),
            ),
            ("replication jobs", self.replication.is_none()),
        ];
        let open = Vec::from_iter(
            kinds
                .into_iter()
                .filter(|(_, lacks)| *lacks)
                .map(|(name, _)| name),
        );
        if !open.is_empty() {
            let what = format!("Proxmox's {}: none was given", open.join(", "));
            let remedy =
                "give all of /etc/pve or a folder from `hostcap collect`, or add --assume cluster";
            demands.unshown.cluster_rules = Some(Finding::new(Topic::ClusterRule, what, remedy));
        }
    }

    /// `None` if nothing says whether the guest has a replication job.
    pub(super) fn is_replicated(&self, id: Option<&str>) -> Option<bool> {
        Some(self.replication.as_ref()?.contains_key(id?))
    }

    /// Whether a guest has jobs, and all of them keep its replicas current.
    pub(super) fn keeps_replicas(&self, id: Option<&str>) -> bool {
        let jobs = self
            .replication
            .as_ref()
            .zip(id)
            .and_then(|(all, id)| all.get(id));
        jobs.is_some_and(|jobs| jobs.iter().all(|job| !job.is_disabled))
    }

    /// A running VM goes only to a replica. Its jobs then turn around, so its node becomes one.
    pub(super) fn apply_replication(&self, id: &str, node: Option<&str>, demands: &mut Demands) {
        let Some(jobs) = self.replication.as_ref().and_then(|all| all.get(id)) else {
            return;
        };
        let targets = jobs
            .iter()
            .filter(|job| !job.is_being_removed)
            .map(|job| &*job.target);
        // After a failover, a job still names the guest's node as its target, and is about to turn around.
        let turning = jobs
            .iter()
            .filter(|job| node.is_none_or(|it| it == job.target));
        let sources = turning.filter_map(|job| job.source.as_deref());
        demands.migration_remarks.add_not_checked(Finding::new(
            Topic::Storage,
            "whether its replicas exist yet: a first copy takes room",
            "see `pvesr status`",
        ));
        let hosts: BTreeSet<_> = targets
            .chain(sources)
            .chain(node)
            .map(str::to_owned)
            .collect();
        // HA does not know of the jobs, so after a failure this is no rule of the cluster.
        for (holds_for, topic, why) in [
            (
                Occasion::Move,
                Topic::ClusterRule,
                "it is replicated, and moves live only to a node that one of its jobs replicates it to",
            ),
            (
                Occasion::Failover,
                Topic::Storage,
                "the node has no replica of its disks",
            ),
        ] {
            let finding = Finding::new(
                topic,
                why,
                "add a job for that node with `pvesr create-local-job`",
            );
            let limit = HostLimit {
                hosts: hosts.clone(),
                allows_only: true,
                holds_for,
                finding,
            };
            demands.attachments.add(Attachment::Limit(limit));
        }
    }

    /// Tells the NICs on vnets where those are.
    pub(super) fn apply_sdn(&self, demands: &mut Demands) {
        let sdn = self.running_sdn.as_ref().unwrap_or(&self.planned_sdn);
        for part in &mut demands.attachments.parts {
            if let Attachment::Nic(nic) = part {
                let zone = sdn.zone_of_vnet.get(&nic.link);
                nic.defined_on = zone.and_then(|zone| sdn.nodes_of_zone.get(zone)).cloned();
                nic.is_applied = self.running_sdn.is_some() && nic.defined_on.is_some();
            }
        }
    }

    fn read_datacenter(&mut self, text: &str) -> Result<(), Problem> {
        let crs = text
            .lines()
            .find_map(|line| line.trim().strip_prefix("crs:"));
        let switch = crs.and_then(|it| super::config::property(it, "", "ha-auto-rebalance"));
        self.ha.rebalances = switch.is_some_and(super::config::is_on);
        Ok(())
    }

    fn read_replication(&mut self, text: &str) -> Result<(), Problem> {
        let jobs = self.replication.insert(BTreeMap::new());
        for (_, name, section) in named_sections(text)? {
            let value = |key| section.values(key).last().map(str::to_owned);
            let ((guest, _), target) =
                name.split_once('-').zip(value("target")).ok_or_else(|| {
                    Problem::at_line(
                        section.line,
                        "expected a job such as `local: 100-0` with a `target`",
                    )
                })?;
            let (source, is_being_removed) = (value("source"), value("remove_job").is_some());
            jobs.entry(guest.to_owned()).or_default().push(Job {
                source,
                target,
                is_being_removed,
                is_disabled: section.is_on("disable"),
            });
        }
        Ok(())
    }

    fn read_running_sdn(&mut self, text: &str) -> Result<(), Problem> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Config {
            vnets: Entries,
            zones: Entries,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Entries {
            ids: BTreeMap<String, Entry>,
        }
        #[derive(Deserialize)]
        struct Entry {
            zone: Option<String>,
            nodes: Option<BTreeMap<String, IgnoredAny>>,
        }

        let Config { vnets, zones } = if text.trim().is_empty() {
            Config::default()
        } else {
            from_json(text)?
        };
        let vnets = vnets
            .ids
            .into_iter()
            .filter_map(|(name, it)| Some((name, it.zone?)));
        let zones = zones
            .ids
            .into_iter()
            .map(|(name, it)| (name, it.nodes.map(|it| it.into_keys().collect())));
        self.running_sdn = Some(Sdn {
            zone_of_vnet: vnets.collect(),
            nodes_of_zone: zones.collect(),
        });
        Ok(())
    }
}

impl Sdn {
    fn read(&mut self, text: &str) -> Result<(), Problem> {
        for (kind, name, section) in named_sections(text)? {
            match section.values("zone").last().filter(|_| kind == "vnet") {
                Some(zone) => drop(self.zone_of_vnet.insert(name.to_owned(), zone.to_owned())),
                None => drop(
                    self.nodes_of_zone
                        .insert(name.to_owned(), nodes_of(&section)),
                ),
            }
        }
        Ok(())
    }
}

pub(super) fn nodes_of(section: &Section) -> Option<BTreeSet<String>> {
    Some(section.list("nodes")?.map(str::to_owned).collect())
}

/// The kind and the name of each section.
pub(super) fn named_sections(text: &str) -> Result<Vec<(&str, &str, Section<'_>)>, Problem> {
    let named = Section::all_of(text).into_iter().map(|section| {
        let cause = "expected `kind: name`, or an indented `key value` under one";
        let (kind, name) = section
            .kind_and_name()
            .ok_or_else(|| Problem::at_line(section.line, cause))?;
        Ok((kind, name, section))
    });
    named.collect()
}

pub(super) fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, Problem> {
    serde_json::from_str(text).map_err(|error| {
        let cause = if error.is_eof() {
            "the JSON is cut short"
        } else {
            "it is not the JSON that Proxmox writes there"
        };
        Problem::at_line(error.line().max(1), cause)
    })
}
