//! Required pod affinity, anti-affinity in both directions, and topology spread, as the filters of
//! kube-scheduler's `InterPodAffinity` and `PodTopologySpread` plugins decide them.

mod build;
mod counters;

use std::collections::BTreeSet;

pub(in crate::judge) use build::spread_scope;
use counters::{Counter, Doubt, Matcher};
use foldhash::HashMap;
use typed_index_collections::TiVec;

use super::{PodState, Position};
use crate::judge::ruling::Ruling;
use crate::judge::{ByVm, CounterId, HostId, HostSet, VmId};
use crate::k8s::node::keys;
use crate::k8s::{Pod, PodTerm, SpreadConstraint};
use crate::vm::{Finding, Topic, Verdict};

/// Running counts of the pods that any rule is about, so that no question walks over all pods.
pub(crate) struct InterPod<'l> {
    nodes: HostSet,
    counters: TiVec<CounterId, Counter>,
    matcher: Matcher<'l, (Role<'l>, CounterId)>,
    vms: ByVm<VmRules<'l>>,
    /// The counters of the pods without a VM on each node, once for each pod.
    of_other_pods: HashMap<HostId, Vec<CounterId>>,
    /// The [ordered counters](Self::ordered_counters).
    ordered: BTreeSet<CounterId>,
    cordoned: HostSet,
    /// Each migration selects its target by name. A rule must then hold both with and without that.
    pub(crate) names_targets: bool,
}

/// What it means to a counter that its terms select a pod.
#[derive(Clone, Copy)]
enum Role<'l> {
    Avoided,
    Sought,
    Spread,
    /// The counter counts the holders of this term, and the pod has to keep away from them.
    Shunned(&'l PodTerm),
}

/// The rules that a VM is held to, and the counters that count it.
struct VmRules<'l> {
    rules: Vec<Rule<'l>>,
    as_found: Vec<CounterId>,
    on_target: Vec<CounterId>,
}

struct Rule<'l> {
    kind: RuleKind<'l>,
    term: &'l PodTerm,
    counter: CounterId,
}

#[derive(Clone, Copy)]
enum RuleKind<'l> {
    /// The VM's own anti-affinity.
    Avoids,
    /// Another pod's anti-affinity.
    IsShunned,
    /// The first pod of a group that seeks itself may go anywhere.
    Seeks { may_be_first: bool },
    Spreads {
        constraint: &'l SpreadConstraint,
        counts_itself: bool,
    },
}

/// The nodes that each of a VM's rules closes at one moment, with the number of the rule.
#[derive(Clone, Default)]
pub(crate) struct ClosedHosts(Vec<(usize, HostSet)>);

/// A counter in one domain, or with `None` in all. Moves that share one are not independent.
pub(crate) type Dependency = (CounterId, Option<usize>);

impl InterPod<'_> {
    /// With a sign of 1 a VM takes its position, and with -1 leaves it.
    pub(super) fn count(&mut self, vm: VmId, position: Position, sign: i32) {
        for &counter in self.vms[vm].counters(position.state) {
            self.counters[counter].add(position.host, sign);
        }
    }

    pub(crate) fn set_cordoned(&mut self, node: HostId, is_cordoned: bool) {
        self.cordoned.set(node, is_cordoned);
    }

    /// Whether a cordon can change what a rule allows on other nodes.
    pub(crate) fn depends_on_cordons(&self) -> bool {
        self.vms
            .iter()
            .flat_map(|vm| &vm.rules)
            .any(Rule::depends_on_cordons)
    }

    /// Whether a rule rests on a namespace or on pods that were not given.
    pub(crate) fn is_doubtful(&self) -> bool {
        self.counters.iter().any(|counter| counter.doubt.is_some())
    }

    pub(crate) fn has_rules(&self, vm: VmId) -> bool {
        !self.vms[vm].rules.is_empty()
    }

    /// Whether a pod could matter to a VM on another node than its own.
    pub(super) fn would_count(&self, pod: &Pod) -> bool {
        let is_wide = |counter: CounterId| self.counters[counter].domains.has_shared_value();
        let matched = self.matcher.matches(&pod.profile);
        pod.profile
            .anti_affinity
            .iter()
            .any(|term| term.topology_key != keys::HOSTNAME)
            || matched.iter().any(|((_, counter), _)| is_wide(*counter))
    }

    pub(super) fn spread_constraints(&self, vm: VmId) -> impl Iterator<Item = &SpreadConstraint> {
        self.vms[vm]
            .rules
            .iter()
            .filter_map(|rule| match rule.kind {
                RuleKind::Spreads { constraint, .. } => Some(constraint),
                _ => None,
            })
    }

    /// Where a new pod of the VM may not go now. `scope_of` gives the nodes that each of its spread
    /// constraints counts.
    pub(in crate::judge) fn closed_hosts_within(
        &self,
        vm: VmId,
        mut scope_of: impl FnMut(&SpreadConstraint) -> HostSet,
    ) -> ClosedHosts {
        let rules = &self.vms[vm].rules;
        let is_first = || {
            let mut sought = rules
                .iter()
                .filter(|rule| matches!(rule.kind, RuleKind::Seeks { .. }));
            sought.all(|rule| {
                let counter = &self.counters[rule.counter];
                counter.in_domain.is_empty() && counter.doubt.is_none()
            })
        };
        let closed_by = |rule: &Rule| {
            let counter = &self.counters[rule.counter];
            let occupied = || counter.nodes_of(counter.in_domain.keys().copied());
            match rule.kind {
                RuleKind::Avoids | RuleKind::IsShunned => occupied(),
                RuleKind::Seeks { may_be_first: true } if is_first() => {
                    counter.domains.unlabelled.clone()
                }
                RuleKind::Seeks { .. } => &self.nodes - &occupied(),
                RuleKind::Spreads {
                    constraint,
                    counts_itself,
                } => {
                    // Only the nodes with the keys of all of a pod's constraints count.
                    let spreads = rules
                        .iter()
                        .filter(|it| matches!(it.kind, RuleKind::Spreads { .. }));
                    let keyless = spreads.map(|it| &self.counters[it.counter].domains.unlabelled);
                    let scope = keyless.fold(scope_of(constraint), |scope, nodes| scope - nodes);
                    let most = i64::from(constraint.max_skew) - i64::from(counts_itself);
                    self.closed_by_spread(counter, constraint, scope, most)
                }
            }
        };
        ClosedHosts(rules.iter().map(closed_by).enumerate().collect())
    }

    /// Where affinity keeps a VM from starting again, once its pod on `home` has gone.
    pub(in crate::judge) fn closed_to_restart(&self, vm: VmId, home: HostId) -> ClosedHosts {
        let own = &self.vms[vm];
        let closed_by = |rule: &Rule| {
            let counter = &self.counters[rule.counter];
            let own_domain = self
                .domain_of(rule.counter, home)
                .filter(|_| own.as_found.contains(&rule.counter));
            let others = counter
                .in_domain
                .iter()
                .filter(|(domain, pods)| **pods > i32::from(own_domain == Some(**domain)));
            let occupied = counter.nodes_of(others.map(|(domain, _)| *domain));
            match rule.kind {
                RuleKind::Avoids | RuleKind::IsShunned => occupied,
                RuleKind::Seeks { may_be_first: true } if occupied.is_empty() => HostSet::default(),
                RuleKind::Seeks { .. } => &self.nodes - &occupied,
                RuleKind::Spreads { .. } => counter.domains.unlabelled.clone(),
            }
        };
        ClosedHosts(own.rules.iter().map(closed_by).enumerate().collect())
    }

    /// Closes the domains that have over `most` pods more than the emptiest.
    fn closed_by_spread(
        &self,
        counter: &Counter,
        constraint: &SpreadConstraint,
        mut scope: HostSet,
        most: i64,
    ) -> HostSet {
        let mut closed = counter.domains.unlabelled.clone();
        // A selector for one node leaves one domain, and too few domains count as empty.
        if self.names_targets
            && constraint.honors_node_affinity()
            && constraint.min_domains > Some(1)
        {
            closed.extend(above(&counter.on_node, most));
        }
        if constraint.honors_taints() {
            scope -= &self.cordoned;
        }
        let mut counts = HashMap::<usize, i32>::default();
        for (node, pods) in counter
            .on_node
            .iter()
            .filter(|(node, _)| scope.contains(**node))
        {
            *counts
                .entry(counter.domains.hosts.class_of(*node))
                .or_default() += pods;
        }
        let wanted = constraint.min_domains.map_or(0, |least| least as usize);
        let has_no_empty_domain =
            counts.len() >= wanted && scope.is_subset(&counter.nodes_of(counts.keys().copied()));
        let least = counts.values().min().filter(|_| has_no_empty_domain);
        closed
            | &counter.nodes_of(above(
                &counts,
                most + least.map_or(0, |count| i64::from(*count)),
            ))
    }

    /// Adds a finding for each rule of a VM that closes a host.
    pub(in crate::judge) fn rule_on(&self, vm: VmId, closed: &ClosedHosts, ruling: &mut Ruling) {
        let (rules, mut certain) = (&self.vms[vm].rules, HostSet::default());
        for (at, nodes) in &closed.0 {
            // Replicas that avoid each other break the same rule from both sides.
            let mirrors =
                |own: &Rule| matches!(own.kind, RuleKind::Avoids) && own.term == rules[*at].term;
            let is_mutual =
                matches!(rules[*at].kind, RuleKind::IsShunned) && rules.iter().any(mirrors);
            let worded = if is_mutual {
                nodes - &certain
            } else {
                nodes.clone()
            };
            let (rule, key) = (&rules[*at], &rules[*at].term.topology_key);
            let keyless = &worded & &self.counters[rule.counter].domains.unlabelled;
            ruling.add(&keyless, |_, verdict| {
                let why =
                    format!("the node lacks the label {key}, which a rule about other pods needs");
                verdict.block(Finding::new(
                    Topic::PodAffinity,
                    why,
                    "take that rule out, or give it a topologyKey that all nodes have",
                ));
            });
            ruling.add(&(worded - &keyless), |_, verdict| self.word(rule, verdict));
            if self.counters[rules[*at].counter].doubt.is_none() {
                certain |= nodes;
            }
        }
    }

    /// Whether `other` is one of the pods that a rule of `vm` wants fewer of.
    pub(super) fn repels(&self, other: VmId, state: PodState, vm: VmId, rule: usize) -> bool {
        let rule = &self.vms[vm].rules[rule];
        !matches!(rule.kind, RuleKind::Seeks { .. })
            && self.vms[other].counters(state).contains(&rule.counter)
    }

    /// What a VM changes for later moves when it leaves a position. An arrival only adds to what
    /// anti-affinity forbids, so it never has to come first for that.
    pub(crate) fn dependencies_released(&self, vm: VmId, from: Position) -> Vec<Dependency> {
        let own = &self.vms[vm];
        let left = own
            .counters(from.state)
            .iter()
            .map(|counter| self.dependency(*counter, from.host));
        let counted = own
            .counters(from.state)
            .iter()
            .chain(&own.on_target)
            .copied();
        let read = own
            .rules
            .iter()
            .filter(|rule| !rule.keeps_apart())
            .map(|rule| rule.counter);
        left.chain(counted.chain(read).map(|counter| (counter, None)))
            .collect()
    }

    /// What earlier moves must be done with before a VM moves to a node. `ordered` are the
    /// [counters of affinity and spread](Self::ordered_counters).
    pub(crate) fn dependencies_awaited(
        &self,
        vm: VmId,
        from: Position,
        node: HostId,
        ordered: &BTreeSet<CounterId>,
    ) -> Vec<Dependency> {
        let own = &self.vms[vm];
        let apart = own.rules.iter().filter(|rule| rule.keeps_apart());
        let touched = own.counters(from.state).iter().chain(&own.on_target);
        let touched = touched.chain(own.rules.iter().map(|rule| &rule.counter));
        let touched = touched
            .filter(|counter| ordered.contains(counter))
            .map(|counter| (*counter, None));
        apart
            .map(|rule| self.dependency(rule.counter, node))
            .chain(touched)
            .collect()
    }

    /// The counters whose every change can allow or forbid another move.
    pub(crate) fn ordered_counters(&self) -> BTreeSet<CounterId> {
        self.ordered.clone()
    }

    /// Whether the order of starts matters to a VM's affinity or spread, or its start to another's.
    pub(crate) fn is_ordered(&self, vm: VmId) -> bool {
        let own = &self.vms[vm];
        own.rules.iter().any(|it| !it.keeps_apart())
            || own.on_target.iter().any(|it| self.ordered.contains(it))
    }

    /// Whether no rule counts a VM or binds it.
    pub(crate) fn ignores(&self, vm: VmId) -> bool {
        !self.has_rules(vm) && self.vms[vm].on_target.is_empty()
    }

    /// Whether one more pod can close no other host to a VM than its own. Only the `counted`
    /// counters change.
    pub(crate) fn is_closed_singly(&self, vm: VmId, counted: impl Fn(CounterId) -> bool) -> bool {
        self.vms[vm].rules.iter().all(|rule| {
            !counted(rule.counter) || rule.keeps_apart() && rule.term.topology_key == keys::HOSTNAME
        })
    }

    /// Whether any rule of a VM is about one of these counters.
    pub(crate) fn minds(&self, vm: VmId, counted: impl Fn(CounterId) -> bool) -> bool {
        self.vms[vm].rules.iter().any(|rule| counted(rule.counter))
    }

    pub(crate) fn counters_of_pods_on(&self, node: HostId) -> &[CounterId] {
        self.of_other_pods.get(&node).map_or(&[], |it| it)
    }

    /// With a sign of -1 the pods without a VM leave a node, and with 1 they are back.
    pub(crate) fn count_pods_on(&mut self, node: HostId, sign: i32) {
        for counter in self.of_other_pods.get(&node).into_iter().flatten() {
            self.counters[*counter].add(node, sign);
        }
    }

    fn dependency(&self, counter: CounterId, node: HostId) -> Dependency {
        let domain = self.counters[counter].domains.domain_of(node);
        (counter, Some(domain.unwrap_or(usize::MAX)))
    }

    /// Whether a rule closes at least the same nodes wherever the other VMs go, given the counters
    /// that they can change and that they are now off the ledger.
    pub(crate) fn always_holds(
        &self,
        vm: VmId,
        rule: usize,
        is_changed: impl Fn(CounterId) -> bool,
    ) -> bool {
        let rules = &self.vms[vm].rules;
        let is_fixed = |rule: &Rule| {
            rule.keeps_apart() || !is_changed(rule.counter) && !rule.depends_on_cordons()
        };
        self.counters[rules[rule].counter].doubt.is_none() && is_fixed(&rules[rule])
    }

    /// The counters that count a VM, now or after a move.
    pub(crate) fn counters_of(&self, vm: VmId) -> BTreeSet<CounterId> {
        self.vms[vm]
            .as_found
            .iter()
            .chain(&self.vms[vm].on_target)
            .copied()
            .collect()
    }

    /// The counters that count a VM and that it avoids. No two VMs of one share a domain.
    pub(crate) fn mutually_avoided_counters(&self, vm: VmId) -> impl Iterator<Item = CounterId> {
        let own = &self.vms[vm];
        let avoided = own
            .rules
            .iter()
            .filter(|rule| matches!(rule.kind, RuleKind::Avoids));
        avoided.map(|rule| rule.counter).filter(|counter| {
            own.as_found.contains(counter) && self.counters[*counter].doubt.is_none()
        })
    }

    /// A node's domain by the topology key of a counter.
    pub(crate) fn domain_of(&self, counter: CounterId, node: HostId) -> Option<usize> {
        self.counters[counter].domains.domain_of(node)
    }

    /// Adds to a verdict that a host breaks one of a VM's rules.
    fn word(
        &self,
        Rule {
            kind,
            term,
            counter,
        }: &Rule,
        verdict: &mut Verdict,
    ) {
        if let Some(rule) = &term.rule {
            let why = format!("{rule} keeps it apart from a guest on the node");
            let remedy = "add a node for it, or disable that rule";
            return verdict.block(Finding::new(Topic::ClusterRule, why, remedy));
        }
        let key = &term.topology_key;
        let place = if key == keys::HOSTNAME {
            "on the node".to_owned()
        } else {
            format!("in the node's {key}")
        };
        let (message, remedy) = match kind {
            RuleKind::Avoids => (
                format!("the VM's pod anti-affinity avoids a pod with {term} {place}"),
                "add a node for it, or make the podAntiAffinity term a preferred one",
            ),
            RuleKind::IsShunned => (
                format!("a pod {place} has an anti-affinity against pods with {term}"),
                "add a node for it, or make that pod's podAntiAffinity term a preferred one",
            ),
            RuleKind::Seeks { .. } => (
                format!("the VM's pod affinity needs a pod with {term} {place}"),
                "run another such pod there, or make the podAffinity term a preferred one",
            ),
            RuleKind::Spreads { constraint, .. } => (
                format!(
                    "the VM's topology spread of pods with {term} over {key} allows a skew of only {}",
                    constraint.max_skew
                ),
                "raise maxSkew, or set whenUnsatisfiable: ScheduleAnyway; if a cordoned node leaves a domain empty, nodeTaintsPolicy: Honor helps too",
            ),
        };
        if let Some(doubt) = self.counters[*counter].doubt {
            let (gap, kind) = match doubt {
                Doubt::NamespaceNotGiven => {
                    ("the labels of its namespace are not known", "namespaces")
                }
                Doubt::PodsNotGiven => ("no pods but those of VMs were given", "pods -A"),
            };
            let remedy =
                format!("add the output of `kubectl get {kind} -o json` to the VMs' files");
            return verdict.add_unknown(Finding::new(
                Topic::PodAffinity,
                format!("{message}, and {gap}"),
                remedy,
            ));
        }
        verdict.block(Finding::new(Topic::PodAffinity, message, remedy));
    }
}

impl VmRules<'_> {
    fn counters(&self, state: PodState) -> &[CounterId] {
        match state {
            PodState::AsFound => &self.as_found,
            PodState::Migrated | PodState::Restarted => &self.on_target,
            PodState::Absent => &[],
        }
    }
}

impl Rule<'_> {
    fn keeps_apart(&self) -> bool {
        matches!(self.kind, RuleKind::Avoids | RuleKind::IsShunned)
    }

    fn depends_on_cordons(&self) -> bool {
        matches!(self.kind, RuleKind::Spreads { constraint, .. } if constraint.honors_taints())
    }
}

impl ClosedHosts {
    /// The rules that a node breaks.
    pub(super) fn broken_on(&self, node: HostId) -> impl Iterator<Item = usize> {
        let closing = self.0.iter().filter(move |(_, nodes)| nodes.contains(node));
        closing.map(|(rule, _)| *rule)
    }

    pub(crate) fn contains(&self, node: HostId) -> bool {
        self.broken_on(node).next().is_some()
    }

    /// Those of `hosts` that no rule closes.
    pub(crate) fn open_among(&self, hosts: HostSet) -> HostSet {
        self.0.iter().fold(hosts, |open, (_, closed)| open - closed)
    }

    /// Keeps what some of the rules close.
    pub(crate) fn retain(&mut self, keep: impl Fn(usize) -> bool) {
        self.0.retain(|(rule, _)| keep(*rule));
    }
}

fn above<K: Copy>(counts: &HashMap<K, i32>, limit: i64) -> impl Iterator<Item = K> {
    counts
        .iter()
        .filter(move |(_, count)| i64::from(**count) > limit)
        .map(|(key, _)| *key)
}
