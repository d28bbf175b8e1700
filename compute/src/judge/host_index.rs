//! Numbers hosts, and finds those with a label or a size without asking each.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::host_set::Partition;
use super::rules::{capacity, devices, passage, peers};
use super::{ByHost, Cache, HostId, HostSet};
use crate::cpu::Level;
use crate::fleet::Fleet;
use crate::host::Host;
use crate::k8s::node::{Node, keys};
use crate::k8s::{NodeSelectorTerm, Operator, Requirement, Resource};
use crate::text::first_of;
use crate::vm::NodeRule;

/// What a host is to the judge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It is asked to take VMs.
    Target,
    /// A selector took it out. VMs and pods may still run on it.
    Unselected,
    /// A Node that runs no VMs. Its pods still count for a rule about its zone.
    WithoutVms,
    /// A target as it will be after its maintenance.
    Returning,
    /// A host as it was when a VM started on it.
    Earlier,
}

pub(crate) struct HostIndex<'j> {
    hosts: ByHost<(&'j Host, Role)>,
    /// The hosts that verdicts are about.
    pub(crate) targets: HostSet,
    /// The cluster as it is now.
    pub(super) present: HostSet,
    /// Those of it that can run VMs.
    pub(super) vm_hosts: HostSet,
    /// The targets that are no Nodes, and so do not show the labels that an admin sets.
    pub(super) captures: HostSet,
    /// The hosts as they are now.
    by_name: HashMap<&'j str, HostId>,
    /// Like in all that keeps new pods off a node.
    pub(super) node_states: Partition,
    /// Like in architecture and vendor.
    pub(crate) makes: Partition,
    sorted_by_name: OnceLock<Vec<HostId>>,
    nodes: OnceLock<ByHost<Arc<Node>>>,
    equipment: OnceLock<Partition>,
    attachments: OnceLock<Partition>,
    peers: OnceLock<Partition>,
    levels: OnceLock<Vec<(Option<Level>, HostSet)>>,
    labels: Cache<String, LabelValues>,
    rules: Cache<NodeRule, HostSet>,
    /// By resource, or with `None` by the number of CPUs.
    amounts: Cache<Option<Resource>, Amounts>,
}

/// The hosts by their value of one label.
pub(super) struct LabelValues {
    pub(super) hosts: Partition,
    class_of_value: HashMap<String, usize>,
    pub(super) unlabelled: HostSet,
}

/// The targets by how much they have of something.
pub(super) struct Amounts {
    /// Each distinct amount, the least first, with the hosts that have at most that.
    at_most: Vec<(u64, HostSet)>,
    pub(super) unknown: HostSet,
}

impl<'j> HostIndex<'j> {
    /// The fleet's hosts are the targets, and are numbered by name.
    pub(crate) fn of<'a: 'j>(fleet: &Fleet<'a>) -> Self {
        Self::starting_with(fleet, fleet.hosts().map(|host| (host, Role::Target)), [])
    }

    /// Numbers the `first` hosts, which must hold all of the fleet's, then the `stand_ins`, and
    /// then the rest of the cluster.
    pub(crate) fn starting_with<'a: 'j>(
        fleet: &Fleet<'a>,
        first: impl IntoIterator<Item = (&'j Host, Role)>,
        stand_ins: impl IntoIterator<Item = (&'j Host, Role)>,
    ) -> Self {
        let mut hosts = ByHost::from_iter(first.into_iter().chain(stand_ins));
        hosts.extend(fleet.unselected().map(|host| (host, Role::Unselected)));
        hosts.extend(fleet.without_vms().map(|host| (host, Role::WithoutVms)));
        let all = HostSet::all_of(hosts.len());
        let targets = all.filter(|id| matches!(hosts[id].1, Role::Target | Role::Returning));
        let present = hosts
            .iter()
            .zip(hosts.keys())
            .filter(|((_, role), _)| role.is_present());
        let node_state = |(host, _): &(&'j Host, _)| {
            let node = host.node.as_deref()?;
            let marks = [
                node.is_marked_unschedulable(),
                capacity::hides_devices(host),
            ];
            Some((node.ready, node.cordoned, &node.taints, marks))
        };
        Self {
            captures: targets.filter(|id| hosts[id].0.node.is_none()),
            targets,
            present: all.filter(|id| hosts[id].1.is_present()),
            vm_hosts: all.filter(|id| matches!(hosts[id].1, Role::Target | Role::Unselected)),
            by_name: present.map(|((host, _), id)| (&*host.name, id)).collect(),
            node_states: Partition::by(hosts.iter().map(node_state)),
            makes: Partition::by(hosts.iter().map(|(host, _)| (&host.arch, host.vendor()))),
            hosts,
            sorted_by_name: OnceLock::new(),
            nodes: OnceLock::new(),
            equipment: OnceLock::new(),
            attachments: OnceLock::new(),
            peers: OnceLock::new(),
            levels: OnceLock::new(),
            labels: Cache::default(),
            rules: Cache::default(),
            amounts: Cache::default(),
        }
    }

    pub(crate) fn host(&self, id: HostId) -> &'j Host {
        self.hosts[id].0
    }

    /// Every host, in the order of their numbers.
    pub(super) fn hosts(&self) -> impl ExactSizeIterator<Item = &'j Host> {
        self.hosts.iter().map(|(host, _)| *host)
    }

    pub(crate) fn none(&self) -> HostSet {
        HostSet::none_of(self.hosts.len())
    }

    pub(super) fn with_role(&self, is_wanted: impl Fn(Role) -> bool) -> HostSet {
        HostSet::all_of(self.hosts.len()).filter(|id| is_wanted(self.hosts[id].1))
    }

    /// The cluster's host of this name, as it is now.
    pub(crate) fn find(&self, name: &str) -> Option<HostId> {
        self.by_name.get(name).copied()
    }

    /// As [`find`](Self::find), among the hosts that can run VMs.
    pub(crate) fn find_vm_host(&self, name: &str) -> Option<HostId> {
        self.find(name).filter(|id| self.vm_hosts.contains(*id))
    }

    /// The hosts of a set, sorted by name.
    pub(crate) fn sorted(&self, hosts: &HostSet) -> impl Iterator<Item = HostId> {
        let all = self.sorted_by_name.get_or_init(|| {
            let mut all = Vec::from_iter(self.hosts.keys());
            all.sort_by_key(|id| &self.host(*id).name);
            all
        });
        all.iter().copied().filter(|id| hosts.contains(*id))
    }

    /// At most `limit` of the names, as in `a, b and 38 more`.
    pub(super) fn some_names(&self, hosts: &HostSet, limit: usize) -> String {
        let shown = self.sorted(hosts).take(limit.min(hosts.len()));
        first_of(shown.map(|id| &self.host(id).name), hosts.len())
    }

    /// The Node that a host is, or that it would be once the agent labelled it.
    pub(crate) fn node(&self, id: HostId) -> &Node {
        let of_captures = || {
            self.nodes
                .get_or_init(|| self.hosts().map(Node::of_host).collect())
        };
        self.host(id)
            .node
            .as_ref()
            .unwrap_or_else(|| &of_captures()[id])
    }

    /// Like in the devices and CPU numbers that a definition can name.
    pub(super) fn equipment(&self) -> &Partition {
        (self.equipment).get_or_init(|| Partition::by(self.hosts().map(devices::equipment_of)))
    }

    /// Like in their storages and networks, and in what their libvirt has by name.
    pub(super) fn attachments(&self) -> &Partition {
        self.attachments
            .get_or_init(|| Partition::by(self.hosts().map(passage::attachment_facts)))
    }

    /// Like in what a platform's own tools compare between a source and a target.
    pub(super) fn peers(&self) -> &Partition {
        self.peers
            .get_or_init(|| Partition::by(self.hosts().map(peers::peer_facts)))
    }

    /// The other targets that libvirt takes for this host.
    pub(super) fn clones_of(&self, id: HostId) -> HostSet {
        let identity = |host: &Host| host.libvirt.as_ref()?.identity;
        let own = self.host(id);
        let is_clone = |other: &Host| identity(other) == identity(own) && other.name != own.name;
        match identity(own) {
            Some(_) => self.targets.filter(|other| is_clone(self.host(other))),
            None => HostSet::default(),
        }
    }

    /// The x86-64 level that all of these hosts reach.
    pub(super) fn common_level(&self, hosts: &HostSet) -> Option<Level> {
        let levels = self.levels.get_or_init(|| {
            let cpus = Partition::by(self.hosts().map(|host| host.offer().map(|it| it.features)));
            let mut levels = std::collections::BTreeMap::<_, HostSet>::new();
            for (first, hosts) in cpus.divide(&self.targets) {
                let level = self
                    .host(first)
                    .offer()
                    .and_then(|it| Level::of(it.features));
                *levels.entry(level).or_default() |= &hosts;
            }
            levels.into_iter().collect()
        });
        levels.iter().find(|(_, own)| own.meets(hosts))?.0
    }

    pub(super) fn amounts(&self, of: Option<&Resource>) -> Arc<Amounts> {
        self.amounts.get(&of.cloned(), || {
            let amount = |id| match of {
                Some(resource) => capacity::capacity(self.host(id), resource),
                None => capacity::cpus_for_vms(self.host(id)),
            };
            let known = self.targets.iter().filter_map(|id| Some((amount(id)?, id)));
            let mut known = Vec::from_iter(known);
            known.sort_unstable();
            let mut so_far = self.none();
            let at_most = known.chunk_by(|a, b| a.0 == b.0).map(|alike| {
                so_far.extend(alike.iter().map(|(_, id)| *id));
                (alike[0].0, so_far.clone())
            });
            Amounts {
                at_most: at_most.collect(),
                unknown: &self.targets - &so_far,
            }
        })
    }

    pub(super) fn label(&self, key: &str) -> Arc<LabelValues> {
        self.labels.get(key, || {
            let value = |id| keys::selected(&self.node(id).labels, key);
            let all = HostSet::all_of(self.hosts.len());
            let hosts = Partition::by(all.iter().map(value));
            let classes = all
                .iter()
                .filter_map(|id| Some((value(id)?.to_owned(), hosts.class_of(id))));
            LabelValues {
                class_of_value: classes.collect(),
                unlabelled: all.filter(|id| value(id).is_none()),
                hosts,
            }
        })
    }

    /// Those of `hosts` that a rule [admits](NodeRule::admits).
    pub(super) fn admitted(&self, rule: &NodeRule, hosts: &HostSet) -> HostSet {
        match rule {
            NodeRule::Selector(key, value) => {
                self.label(key).with_any_of(std::slice::from_ref(value)) & hosts
            }
            NodeRule::Affinity(terms) | NodeRule::VolumeAffinity(terms) => {
                let matching = terms.iter().map(|term| self.matching(term, hosts));
                matching.fold(self.none(), |any, hosts| any | &hosts)
            }
            _ => {
                let all = || HostSet::all_of(self.hosts.len());
                hosts
                    & &*self
                        .rules
                        .get(rule, || all().filter(|id| rule.admits(self.node(id))))
            }
        }
    }

    /// Those of `hosts` that meet a term.
    fn matching(&self, term: &NodeSelectorTerm, hosts: &HostSet) -> HostSet {
        let mut hosts = if term.is_empty() {
            self.none()
        } else {
            hosts.clone()
        };
        for requirement in &term.match_expressions {
            let (label, values) = (self.label(&requirement.key), &requirement.values);
            hosts = match requirement.operator {
                Operator::In => hosts & &label.with_any_of(values),
                Operator::NotIn if !values.is_empty() => hosts - &label.with_any_of(values),
                Operator::Exists if values.is_empty() => hosts - &label.unlabelled,
                Operator::DoesNotExist if values.is_empty() => hosts & &label.unlabelled,
                _ => hosts.filter(|id| requirement.matches_node(&self.node(id).labels)),
            };
        }
        let is_named = |field: &Requirement, id| field.matches_node_name(&self.host(id).name);
        let fields = term.match_fields.iter();
        fields.fold(hosts, |hosts, field| hosts.filter(|id| is_named(field, id)))
    }
}

impl Role {
    /// Whether the host is one of the cluster as that is now.
    pub(super) fn is_present(self) -> bool {
        !matches!(self, Self::Returning | Self::Earlier)
    }
}

impl LabelValues {
    fn with_any_of(&self, values: &[String]) -> HostSet {
        let classes = values
            .iter()
            .filter_map(|value| self.class_of_value.get(value));
        let none = self.hosts.none();
        classes.fold(none, |any, class| any | self.hosts.class(*class))
    }

    pub(super) fn has_shared_value(&self) -> bool {
        self.class_of_value
            .values()
            .any(|class| self.hosts.class(*class).len() > 1)
    }

    /// The number of a node's topology domain; `None` if it lacks the label.
    pub(super) fn domain_of(&self, node: HostId) -> Option<usize> {
        (!self.unlabelled.contains(node)).then(|| self.hosts.class_of(node))
    }
}

impl Amounts {
    /// The hosts that are known to have less than `amount`.
    pub(super) fn below(&self, amount: u64) -> Option<&HostSet> {
        let smaller = self.at_most.partition_point(|(has, _)| *has < amount);
        Some(&self.at_most[smaller.checked_sub(1)?].1)
    }
}
