//! The fleet: the way into the library. The layers above add its methods.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::reads::Reads;
use super::{Assumed, Census, Flaw, Gap, Group, groups, is_virtualization_host, runs_virt_handler};
use crate::cpu::Stack;
use crate::cpu::catalog::Catalog;
use crate::host::{FailedRead, Host};
use crate::k8s::{Namespace, Pod, Policies, Selector};
use crate::node::Node;
use crate::text::nearest;

/// Time and memory for all pairs grow with the square of the number of groups.
const MOST_GROUPS_IN_PAIRS: usize = 500;

/// The hosts that VMs can run on. Every question about them is a method of this type; the
/// [crate's first page](crate) has an example.
///
/// Give it the whole cluster, and narrow it with [`select`](Self::select): some verdicts depend on
/// hosts that the VM cannot use.
#[derive(Clone, Debug)]
pub struct Fleet<'a> {
    catalog: Cow<'a, Catalog>,
    /// Sorted by name.
    members: Vec<Member<'a>>,
    /// The hosts that a selector took out. VMs may still run on them.
    unselected: Vec<Member<'a>>,
    /// The Nodes that are no virtualization hosts, sorted by name.
    others: Vec<&'a Host>,
    /// Those of them that a selector took out. They still vote in the cluster's quorums.
    unselected_others: Vec<&'a Host>,
    has_virt_handler: bool,
    /// Of all schedulable hosts, with the name of the one that has it.
    lowest_tsc: Option<(u64, &'a str)>,
    is_strict: bool,
    assumed: BTreeSet<Assumed>,
    gaps: &'a [Gap],
    pods: Vec<&'a Pod>,
    namespaces: Vec<&'a Namespace>,
    policies: &'a Policies,
    reads: Arc<Reads<'a>>,
    groups: OnceLock<Vec<Group<'a>>>,
    /// Each member's place, by the address of its host.
    places: OnceLock<HashMap<usize, usize>>,
}

#[derive(Clone, Debug)]
struct Member<'a> {
    host: &'a Host,
    node: OnceLock<Arc<Node>>,
}

/// A name that no virtualization host of the fleet has.
#[derive(Debug, thiserror::Error)]
#[error("there is no virtualization host {name:?}{}", nearest.as_ref().map_or(String::new(), |known| format!("; did you mean {known}?")))]
pub struct UnknownHost {
    name: String,
    nearest: Option<String>,
}

/// A question that compares all pairs of hosts was put to too many unlike ones.
#[derive(Debug, thiserror::Error)]
#[error(
    "these hosts have {0} distinct CPUs, and all pairs are compared only of up to {MOST_GROUPS_IN_PAIRS}; choose some with a selector"
)]
pub struct TooManyGroups(usize);

impl<'a> Fleet<'a> {
    /// A fleet of these hosts, with the built-in catalog. Nodes that are no virtualization hosts
    /// are [left out](Self::left_out).
    pub fn new(hosts: impl IntoIterator<Item = &'a Host>) -> Self {
        Self::of_members(hosts, true)
    }

    /// A fleet in which all of these hosts take part, for a caller that has chosen them already.
    pub(crate) fn of_chosen(catalog: &Catalog, hosts: impl IntoIterator<Item = &'a Host>) -> Self {
        let builtin = Catalog::builtin();
        let mut fleet = Self::of_members(hosts, false);
        if !std::ptr::eq(catalog, builtin) {
            fleet.catalog = Cow::Owned(catalog.clone());
        }
        fleet
    }

    fn of_members(hosts: impl IntoIterator<Item = &'a Host>, leaves_out: bool) -> Self {
        let member = |host| Member {
            host,
            node: OnceLock::new(),
        };
        let mut members: Vec<_> = hosts.into_iter().map(member).collect();
        members.sort_by_key(|member| &member.host.name);
        let reads = Reads::of(members.iter().map(|member| member.host));
        let has_virt_handler = runs_virt_handler(members.iter().map(|member| member.host));
        let others = members.extract_if(.., |member| {
            leaves_out && !is_virtualization_host(member.host, has_virt_handler)
        });
        let others = others.map(|member| member.host).collect();
        let schedulable = members.iter().map(|member| member.host).filter(|host| {
            let node = host.node.as_ref();
            node.is_none_or(|node| !node.is_marked_unschedulable())
        });
        let clocks =
            schedulable.filter_map(|host| Some((host.tsc?.frequency_hz, host.name.as_str())));
        Self {
            catalog: Cow::Borrowed(Catalog::builtin()),
            lowest_tsc: clocks.min(),
            members,
            unselected: Vec::new(),
            others,
            unselected_others: Vec::new(),
            has_virt_handler,
            is_strict: false,
            assumed: BTreeSet::new(),
            gaps: &[],
            pods: Vec::new(),
            namespaces: Vec::new(),
            policies: Policies::none(),
            reads: Arc::new(reads),
            groups: OnceLock::new(),
            places: OnceLock::new(),
        }
    }

    /// Uses another catalog of CPU models and features.
    #[must_use]
    pub fn with_catalog(mut self, catalog: &'a Catalog) -> Self {
        self.catalog = Cow::Borrowed(catalog);
        self
    }

    /// Gives the cluster's pods, those of VMs among them. They take room, and their affinity rules
    /// keep VMs away. Without them, a drain lists other pods as not checked.
    #[must_use]
    pub fn with_pods(mut self, pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        self.pods = pods.into_iter().collect();
        self
    }

    /// Gives the cluster's Namespaces, for pod affinity that selects them by label.
    #[must_use]
    pub fn with_namespaces(mut self, namespaces: impl IntoIterator<Item = &'a Namespace>) -> Self {
        self.namespaces = namespaces.into_iter().collect();
        self
    }

    /// Gives the cluster's quotas and disruption budgets, which can hold a drain up.
    #[must_use]
    pub fn with_policies(mut self, policies: &'a Policies) -> Self {
        self.policies = policies;
        self
    }

    /// Makes every answer hold for these releases as well as for each host's own. It narrows the
    /// present catalog, so it comes after [`with_catalog`](Self::with_catalog).
    #[must_use]
    pub fn with_stack(mut self, stack: Stack) -> Self {
        self.catalog = Cow::Owned(self.catalog.for_stack(stack));
        self
    }

    /// With `true`, a verdict is unknown wherever the evidence left something unchecked.
    #[must_use]
    pub fn strict(mut self, is_strict: bool) -> Self {
        self.is_strict = is_strict;
        self
    }

    /// Takes these kinds of fact to hold wherever nothing shows them.
    #[must_use]
    pub fn assuming(mut self, assumed: impl IntoIterator<Item = Assumed>) -> Self {
        self.assumed.extend(assumed);
        self
    }

    /// The fleet for a comparison of before and after. A disk or a network that nothing shows is
    /// the same on both sides, and would hide what the change itself takes from a VM.
    pub(crate) fn for_comparison(&self) -> Self {
        self.clone().assuming([Assumed::Storage, Assumed::Networks])
    }

    /// What the user vouches for, sorted.
    pub fn assumed(&self) -> Vec<Assumed> {
        self.assumed.iter().copied().collect()
    }

    pub(crate) fn assumes(&self, kind: Assumed) -> bool {
        self.assumed.contains(&kind)
    }

    /// Gives what the readers could not see.
    #[must_use]
    pub fn with_gaps(mut self, gaps: &'a [Gap]) -> Self {
        self.gaps = gaps;
        self
    }

    /// The gaps that no assumption fills.
    pub(crate) fn gaps(&self) -> impl Iterator<Item = &'a Gap> {
        let is_open = |gap: &&Gap| !gap.filled_by.is_some_and(|kind| self.assumes(kind));
        self.gaps.iter().filter(is_open)
    }

    /// Keeps the hosts whose labels match. A capture has the labels that the agent would give it.
    #[must_use]
    pub fn select(self, selector: &Selector) -> Self {
        self.retain(|host| selector.matches(&Node::of_host(host).labels))
    }

    /// Keeps some of the hosts. What holds for the whole cluster, such as its lowest TSC
    /// frequency, stays as it was.
    #[must_use]
    pub fn retain(mut self, keep: impl Fn(&Host) -> bool) -> Self {
        let unselected = self.members.extract_if(.., |member| !keep(member.host));
        self.unselected.extend(unselected);
        let unselected = self.others.extract_if(.., |host| !keep(host));
        self.unselected_others.extend(unselected);
        (self.groups, self.places) = Default::default();
        self
    }

    /// Gives the hosts that `hostcap collect` could not read. No drain is a yes without them, and
    /// neither is a move that rests on their earlier files.
    #[must_use]
    pub fn with_failed_reads(mut self, failed: &'a [FailedRead]) -> Self {
        self.reads = Arc::new(self.reads.with(|sources| sources.failed_reads = failed));
        self.groups = OnceLock::new();
        self
    }

    #[must_use]
    pub(crate) fn with_census(mut self, census: &'a Census) -> Self {
        self.reads = Arc::new(self.reads.with(|sources| sources.census = Some(census)));
        self.groups = OnceLock::new();
        self
    }

    /// What `hostcap collect` saw of the VMs; `None` if they come from elsewhere.
    pub(crate) fn collected(&self) -> Option<&'a Census> {
        self.reads.collected()
    }

    /// What keeps the reads of the hosts from showing one state of the fleet.
    pub(crate) fn flaws(&self) -> &[Flaw<'a>] {
        self.reads.flaws()
    }

    /// Why the files of either host may be wrong. That is the same for all hosts of a group.
    pub(crate) fn flaws_of_move(&self, from: &Host, to: &Host) -> impl Iterator<Item = &Flaw<'a>> {
        let [from, to] = [from, to].map(|host| self.reads.flaw_of(&host.name));
        let distinct = from.into_iter().chain(to.filter(|_| to != from));
        distinct.filter_map(|at| self.flaws().get(at))
    }

    /// The same fleet for a shorter time, so that it can take hosts which live no longer.
    pub(crate) fn borrowed(&self) -> Fleet<'_> {
        Fleet {
            catalog: Cow::Borrowed(&self.catalog),
            members: self.members.clone(),
            unselected: self.unselected.clone(),
            others: self.others.clone(),
            unselected_others: self.unselected_others.clone(),
            pods: self.pods.clone(),
            namespaces: self.namespaces.clone(),
            policies: self.policies,
            reads: self.reads.clone(),
            has_virt_handler: self.has_virt_handler,
            lowest_tsc: self.lowest_tsc,
            is_strict: self.is_strict,
            assumed: self.assumed.clone(),
            gaps: self.gaps,
            groups: OnceLock::new(),
            places: OnceLock::new(),
        }
    }

    /// The fleet with more hosts, all of which take part.
    #[must_use]
    pub fn with_hosts(mut self, hosts: impl IntoIterator<Item = &'a Host>) -> Self {
        let added = Self::of_members(hosts, false);
        self.lowest_tsc = self.lowest_tsc.into_iter().chain(added.lowest_tsc).min();
        self.members.extend(added.members);
        self.members.sort_by_key(|member| &member.host.name);
        (self.groups, self.places) = Default::default();
        self
    }

    /// The catalog that the fleet's answers use.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The virtualization hosts, sorted by name.
    pub fn hosts(&self) -> impl ExactSizeIterator<Item = &'a Host> + Clone {
        self.members.iter().map(|member| member.host)
    }

    /// The Nodes that are no virtualization hosts, sorted by name.
    pub fn left_out(&self) -> &[&'a Host] {
        &self.others
    }

    /// Every host that was given, also those that run no VMs or were not selected.
    pub(super) fn whole_cluster(&self) -> impl Iterator<Item = &'a Host> {
        let members = self.members.iter().chain(&self.unselected);
        let others = self.others.iter().chain(&self.unselected_others);
        members.map(|member| member.host).chain(others.copied())
    }

    /// Whether the cluster runs KubeVirt's virt-handler, which then decides who takes part.
    pub fn has_virt_handler(&self) -> bool {
        self.has_virt_handler
    }

    /// The virtualization host of this name.
    pub fn host(&self, name: &str) -> Result<&'a Host, UnknownHost> {
        self.find(name).ok_or_else(|| UnknownHost {
            name: name.to_owned(),
            nearest: nearest(name, self.hosts().map(|host| host.name.as_str())).map(str::to_owned),
        })
    }

    pub(crate) fn find(&self, name: &str) -> Option<&'a Host> {
        let at = self
            .members
            .binary_search_by_key(&name, |member| &member.host.name);
        Some(self.members[at.ok()?].host)
    }

    /// The groups of like hosts: by architecture and vendor, and then the poorest CPU first.
    pub fn groups(&self) -> &[Group<'a>] {
        self.groups.get_or_init(|| {
            let beside_cpu = |host: &'a Host| {
                let cluster = host.proxmox.as_ref().map(|node| &node.cluster_nodes);
                let flaw = self.reads.flaw_of(&host.name);
                (&host.stack, &host.arm_kvm, host.hypothetical, cluster, flaw)
            };
            let by_cpu = groups(self.hosts());
            by_cpu
                .iter()
                .flat_map(|group| group.split_by(beside_cpu))
                .collect()
        })
    }

    /// The groups of the hosts that a selector took out.
    pub(crate) fn unselected_groups(&self) -> Vec<Group<'a>> {
        let hosts = self.unselected.iter().map(|it| it.host);
        let mut unselected = Self::of_members(hosts, false);
        unselected.reads = self.reads.clone();
        unselected.groups().to_vec()
    }

    /// Refuses a fleet in which all pairs of groups are too many to compare.
    pub(crate) fn ensure_few_groups(&self) -> Result<(), TooManyGroups> {
        match self.groups().len() {
            ..=MOST_GROUPS_IN_PAIRS => Ok(()),
            groups => Err(TooManyGroups(groups)),
        }
    }

    /// The Node that a host is, or that it would be once the agent labelled it.
    pub(crate) fn node<'s>(&'s self, host: &'s Host) -> Cow<'s, Arc<Node>> {
        if let Some(node) = &host.node {
            return Cow::Borrowed(node);
        }
        match self.member(host) {
            Some(member) => Cow::Borrowed(member.node.get_or_init(|| Node::of_host(host))),
            None => Cow::Owned(Node::of_host(host)),
        }
    }

    /// The lowest TSC frequency of the whole cluster's schedulable hosts, and who has it.
    pub(crate) fn lowest_tsc(&self) -> Option<(u64, &'a str)> {
        self.lowest_tsc
    }

    pub(crate) fn pods(&self) -> &[&'a Pod] {
        &self.pods
    }

    pub(crate) fn policies(&self) -> &'a Policies {
        self.policies
    }

    pub(crate) fn namespaces(&self) -> &[&'a Namespace] {
        &self.namespaces
    }

    /// The fleet in which the hosts that run VMs also count for the lowest TSC frequency, as they do
    /// for KubeVirt even while they are not schedulable.
    pub(crate) fn with_clocks_of<'n>(
        &self,
        occupied: impl Iterator<Item = &'n str>,
    ) -> Cow<'_, Self> {
        let clocks = occupied.filter_map(|name| {
            let host = self.find(name)?;
            Some((host.tsc?.frequency_hz, host.name.as_str()))
        });
        match clocks.min() {
            Some(lowest) if self.lowest_tsc.is_none_or(|known| lowest.0 < known.0) => {
                Cow::Owned(Self {
                    lowest_tsc: Some(lowest),
                    ..self.clone()
                })
            }
            _ => Cow::Borrowed(self),
        }
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.is_strict
    }

    fn member(&self, host: &Host) -> Option<&Member<'a>> {
        let address = |host: &Host| std::ptr::from_ref(host).addr();
        let places = self
            .places
            .get_or_init(|| self.hosts().map(address).zip(0..).collect());
        self.members.get(*places.get(&address(host))?)
    }
}
