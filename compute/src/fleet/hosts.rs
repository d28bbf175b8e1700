//! The fleet: the way into the library. The layers above add its methods.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::reads::Reads;
use super::{Assumed, Census, Flaw, Gap, Group, groups, is_virtualization_host, runs_virt_handler};
use crate::cpu::Stack;
use crate::cpu::catalog::Catalog;
use crate::host::{FailedRead, Host};
use crate::k8s::node::Node;
use crate::k8s::{Pod, Policies, Selector};
use crate::text::nearest;

/// The hosts that VMs can run on. Every question about them is a method of this type; the
/// [crate's first page](crate) has an example.
///
/// Give it the whole cluster, and narrow it with [`select`](Self::select): some verdicts depend on
/// hosts that the VM cannot use.
#[derive(Clone, Debug)]
pub struct Fleet<'a> {
    catalog: Cow<'a, Catalog>,
    /// Sorted by name.
    members: Vec<&'a Host>,
    /// The hosts that a selector took out. VMs may still run on them.
    unselected: Vec<&'a Host>,
    /// The Nodes that are no virtualization hosts, sorted by name.
    others: Vec<&'a Host>,
    /// Those of them that a selector took out. They still vote in the cluster's quorums.
    unselected_others: Vec<&'a Host>,
    has_virt_handler: bool,
    is_strict: bool,
    assumed: BTreeSet<Assumed>,
    gaps: &'a [Gap],
    pods: Vec<&'a Pod>,
    policies: &'a Policies,
    reads: Arc<Reads<'a>>,
}

/// A name that no virtualization host of the fleet has.
#[derive(Debug, thiserror::Error)]
#[error("there is no virtualization host {name:?}{}", nearest.as_ref().map_or(String::new(), |known| format!("; did you mean {known}?")))]
pub struct UnknownHost {
    name: String,
    nearest: Option<String>,
}

impl<'a> Fleet<'a> {
    /// A fleet of these hosts, with the built-in catalog. Nodes that are no virtualization hosts
    /// are [left out](Self::left_out).
    pub fn new(hosts: impl IntoIterator<Item = &'a Host>) -> Self {
        Self::of_members(hosts, true)
    }

    /// A fleet in which all of these hosts take part, for a caller that has chosen them already.
    pub(crate) fn of_chosen(
        catalog: &'a Catalog,
        hosts: impl IntoIterator<Item = &'a Host>,
    ) -> Self {
        Self::of_members(hosts, false).with_catalog(catalog)
    }

    fn of_members(hosts: impl IntoIterator<Item = &'a Host>, leaves_out: bool) -> Self {
        let mut members = Vec::from_iter(hosts);
        members.sort_by_key(|host| &host.name);
        let reads = Reads::of(members.iter().copied());
        let has_virt_handler = runs_virt_handler(members.iter().copied());
        let others = members.extract_if(.., |host| {
            leaves_out && !is_virtualization_host(host, has_virt_handler)
        });
        let others = others.collect();
        Self {
            catalog: Cow::Borrowed(Catalog::builtin()),
            members,
            unselected: Vec::new(),
            others,
            unselected_others: Vec::new(),
            has_virt_handler,
            is_strict: false,
            assumed: BTreeSet::new(),
            gaps: &[],
            pods: Vec::new(),
            policies: Policies::none(),
            reads: Arc::new(reads),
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

    /// Gives the cluster's own rules, such as its Namespaces, disruption budgets and limits on volumes.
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

    /// The fleet for a comparison of before and after. A disk or a network that nothing shows, or a
    /// doubt about a read, is on both sides, and would hide what the change itself takes from a VM.
    pub(crate) fn for_comparison(&self) -> Self {
        let mut fleet = self.clone().assuming([Assumed::Storage, Assumed::Networks]);
        fleet.reads = Arc::default();
        fleet
    }

    /// The Proxmox nodes that the hosts list in their cluster, and that were not given.
    pub fn missing_nodes(&self) -> impl Iterator<Item = &'a str> {
        let flaws = self.flaws().iter();
        flaws
            .filter(|it| matches!(it, Flaw::MissingNode { .. }))
            .map(Flaw::subject)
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
        let unselected = self.members.extract_if(.., |host| !keep(host));
        self.unselected.extend(unselected);
        let unselected = self.others.extract_if(.., |host| !keep(host));
        self.unselected_others.extend(unselected);
        self
    }

    /// Gives the hosts that `hostcap collect` could not read. No drain is a yes without them, and
    /// neither is a move that rests on their earlier files.
    #[must_use]
    pub fn with_failed_reads(mut self, failed: &'a [FailedRead]) -> Self {
        self.reads = Arc::new(self.reads.with(|sources| sources.failed_reads = failed));
        self
    }

    #[must_use]
    pub(crate) fn with_census(mut self, census: &'a Census) -> Self {
        self.reads = Arc::new(self.reads.with(|sources| sources.census = Some(census)));
        self
    }

    /// What `hostcap collect` saw of the VMs; `None` if they come from elsewhere.
    pub(crate) fn collected(&self) -> Option<&'a Census> {
        self.reads.collected()
    }

    pub(crate) fn has_container_files(&self) -> bool {
        self.reads.has_container_files()
    }

    /// What keeps the reads of the hosts from showing one state of the fleet.
    pub(crate) fn flaws(&self) -> &[Flaw<'a>] {
        self.reads.flaws()
    }

    /// The fleet with more hosts, all of which take part.
    #[must_use]
    pub fn with_hosts(mut self, hosts: impl IntoIterator<Item = &'a Host>) -> Self {
        self.members.extend(hosts);
        self.members.sort_by_key(|host| &host.name);
        self
    }

    /// The fleet with its virtualization hosts as they would be after a change.
    #[must_use]
    pub(crate) fn with_only_hosts(mut self, hosts: &'a [Host]) -> Self {
        self.members.clear();
        self.with_hosts(hosts)
    }

    /// The catalog that the fleet's answers use.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The virtualization hosts, sorted by name.
    pub fn hosts(&self) -> impl ExactSizeIterator<Item = &'a Host> + Clone {
        self.members.iter().copied()
    }

    /// The Nodes that are no virtualization hosts, sorted by name.
    pub fn left_out(&self) -> &[&'a Host] {
        &self.others
    }

    /// The virtualization hosts that a selector took out.
    pub(crate) fn unselected(&self) -> impl Iterator<Item = &'a Host> {
        self.unselected.iter().copied()
    }

    /// The Nodes that are no virtualization hosts, whether or not they were selected.
    pub(crate) fn without_vms(&self) -> impl Iterator<Item = &'a Host> {
        self.others.iter().chain(&self.unselected_others).copied()
    }

    /// Every host that was given, also those that run no VMs or were not selected.
    pub(super) fn whole_cluster(&self) -> impl Iterator<Item = &'a Host> {
        self.hosts()
            .chain(self.unselected())
            .chain(self.without_vms())
    }

    /// Why the files of a host may be wrong.
    pub(crate) fn flaw_of(&self, host: &Host) -> Option<&Flaw<'a>> {
        self.flaws().get(self.reads.flaw_of(&host.name)?)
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
        let at = self.members.binary_search_by_key(&name, |host| &host.name);
        Some(self.members[at.ok()?])
    }

    /// The place of a host among [the fleet's](Self::hosts). Two captures can have one name.
    pub(crate) fn place_of(&self, host: &Host) -> Option<usize> {
        let first = self.members.partition_point(|it| it.name < host.name);
        let namesakes =
            || (first..self.members.len()).take_while(|at| self.members[*at].name == host.name);
        let itself = namesakes().find(|at| std::ptr::eq(self.members[*at], host));
        itself.or_else(|| namesakes().find(|at| self.members[*at] == host))
    }

    /// The groups of like hosts: by architecture and vendor, and then the poorest CPU first.
    pub fn groups(&self) -> Vec<Group<'a>> {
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
    }

    pub(crate) fn pods(&self) -> &[&'a Pod] {
        &self.pods
    }

    pub(crate) fn policies(&self) -> &'a Policies {
        self.policies
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.is_strict
    }
}
