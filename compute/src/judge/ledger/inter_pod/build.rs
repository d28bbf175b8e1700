//! Turns the terms of every pod into counters, and those of each VM into rules about them.

use std::slice;

use foldhash::HashMap;
use typed_index_collections::TiVec;

use super::counters::{Counter, Doubt, Matcher};
use super::{InterPod, Role, Rule, RuleKind, VmRules};
use crate::judge::ledger::{Occupancy, PodState, Resident};
use crate::judge::rules::placement::rules_from_source;
use crate::judge::{ByVm, CounterId, HostId, HostIndex, HostSet, Judge};
use crate::k8s::{PodProfile, PodTerm, SpreadConstraint};
use crate::vm::{Demands, NodeRule};

struct Builder<'b, 'l> {
    hosts: &'b HostIndex<'l>,
    built: InterPod<'l>,
    /// By the pods that they count, and their topology key.
    counters: HashMap<(Subject<'l>, &'l str), CounterId>,
}

/// The pods that a counter counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject<'l> {
    Avoided(&'l PodTerm),
    /// Those that have this anti-affinity term.
    Holding(&'l PodTerm),
    /// One pod has to match all of another's affinity terms.
    Sought(&'l [PodTerm]),
    Spread(&'l PodTerm),
}

impl<'l> Resident<'l> {
    /// The pod that a migration would make.
    fn next_pod(&self) -> Option<&'l PodProfile> {
        self.vm
            .pod
            .as_deref()
            .or(self.launcher.map(|pod| &pod.profile))
    }

    fn present_pod(&self) -> Option<&'l PodProfile> {
        self.launcher
            .map(|pod| &pod.profile)
            .or(self.vm.pod.as_deref())
    }
}

impl<'l> InterPod<'l> {
    pub(in crate::judge) fn new(judge: &Judge<'l>, occupancy: &Occupancy<'l>) -> Self {
        let (hosts, residents) = (&judge.hosts, &occupancy.residents);
        let other_pods = occupancy
            .other_pods
            .iter()
            .map(|&(pod, node)| (judge.pods[pod], node));
        let other_pods = &Vec::from_iter(other_pods);
        let is_cordoned = |id| {
            hosts
                .host(id)
                .node
                .as_ref()
                .is_some_and(|node| node.cordoned)
        };
        let mut builder = Builder {
            built: Self {
                nodes: hosts.present.clone(),
                counters: TiVec::new(),
                matcher: Matcher::new(judge.policies.namespaces.values()),
                vms: ByVm::new(),
                of_other_pods: HashMap::default(),
                ordered: Default::default(),
                cordoned: hosts.present.filter(is_cordoned),
                names_targets: false,
            },
            hosts,
            counters: HashMap::default(),
        };
        // Every counter has to exist before any pod is matched against them.
        let own_rules: Vec<_> = residents.iter().map(|vm| builder.rules_of(vm)).collect();
        let of_vms = residents
            .iter()
            .flat_map(|vm| [vm.present_pod(), vm.next_pod()])
            .flatten();
        for pod in of_vms.chain(other_pods.iter().map(|(pod, _)| &pod.profile)) {
            for term in pod.anti_affinity.iter() {
                builder.holders_of(term);
            }
        }
        for (pod, node) in other_pods {
            for counter in builder
                .counters_of(Some(&pod.profile), pod.is_terminating)
                .0
            {
                builder.built.counters[counter].add(*node, 1);
                builder
                    .built
                    .of_other_pods
                    .entry(*node)
                    .or_default()
                    .push(counter);
            }
        }
        for ((vm, resident), mut rules) in residents.iter_enumerated().zip(own_rules) {
            let (as_found, _) = builder.counters_of(resident.present_pod(), false);
            let (on_target, shunned_by) = builder.counters_of(resident.next_pod(), false);
            let ordered = rules.iter().filter(|it| !it.keeps_apart());
            builder.built.ordered.extend(ordered.map(|it| it.counter));
            rules.extend(shunned_by);
            builder.built.vms.push(VmRules {
                rules,
                as_found,
                on_target,
            });
            if let Some(host) = resident.host {
                builder.built.count(vm, PodState::AsFound.on(host), 1);
            }
        }
        if judge.pods.iter().all(|pod| pod.launcher.is_some()) {
            for ((subject, _), counter) in builder.counters {
                let counter = &mut builder.built.counters[counter];
                if matches!(subject, Subject::Sought(_)) && counter.in_domain.is_empty() {
                    counter.doubt = Some(Doubt::PodsNotGiven);
                }
            }
        }
        builder.built
    }
}

impl<'l> Builder<'_, 'l> {
    fn rules_of(&mut self, resident: &Resident<'l>) -> Vec<Rule<'l>> {
        let Some(pod) = resident.next_pod() else {
            return Vec::new();
        };
        let mut rules = Vec::new();
        let mut add = |kind, term, counter| {
            rules.push(Rule {
                kind,
                term,
                counter,
            })
        };
        for term in pod.anti_affinity.iter() {
            add(
                RuleKind::Avoids,
                term,
                self.counter(Subject::Avoided(term), term),
            );
        }
        let may_be_first = self.built.matcher.select(&pod.affinity, pod) == Some(true);
        for term in pod.affinity.iter() {
            let counter = self.counter(Subject::Sought(&pod.affinity), term);
            add(RuleKind::Seeks { may_be_first }, term, counter);
        }
        for constraint in pod.spread.iter() {
            let term = &constraint.term;
            let counts_itself = self.built.matcher.select(slice::from_ref(term), pod) == Some(true);
            let kind = RuleKind::Spreads {
                constraint,
                counts_itself,
            };
            add(kind, term, self.counter(Subject::Spread(term), term));
        }
        rules
    }

    fn holders_of(&mut self, term: &'l PodTerm) -> CounterId {
        self.counter(Subject::Holding(term), term)
    }

    /// The counter of some pods by the topology key of a term.
    fn counter(&mut self, subject: Subject<'l>, term: &'l PodTerm) -> CounterId {
        let (built, key) = (&mut self.built, &*term.topology_key);
        *self.counters.entry((subject, key)).or_insert_with(|| {
            let counter = (built.counters).push_and_get_key(Counter::by(self.hosts.label(key)));
            let (terms, role) = match subject {
                Subject::Avoided(term) => (slice::from_ref(term), Role::Avoided),
                Subject::Holding(term) => (slice::from_ref(term), Role::Shunned(term)),
                Subject::Sought(terms) => (terms, Role::Sought),
                // The scheduler counts no pod for a spread constraint whose selector is empty.
                Subject::Spread(term)
                    if term.label_selector.as_ref().is_some_and(|it| it.is_empty()) =>
                {
                    return counter;
                }
                Subject::Spread(term) => (slice::from_ref(term), Role::Spread),
            };
            built.matcher.add(terms, (role, counter));
            counter
        })
    }

    /// The counters that count a pod, and the rules that other pods' anti-affinity lays on it. A
    /// match that is not certain is taken the way that forbids more.
    fn counters_of(
        &mut self,
        pod: Option<&'l PodProfile>,
        is_terminating: bool,
    ) -> (Vec<CounterId>, Vec<Rule<'l>>) {
        let Some(pod) = pod else {
            return Default::default();
        };
        let mut counters: Vec<_> = pod
            .anti_affinity
            .iter()
            .map(|term| self.holders_of(term))
            .collect();
        let mut rules = Vec::new();
        for ((role, counter), is_certain) in self.built.matcher.matches(pod) {
            if !is_certain {
                self.built.counters[counter].doubt = Some(Doubt::NamespaceNotGiven);
            }
            match role {
                Role::Shunned(term) => rules.push(Rule {
                    kind: RuleKind::IsShunned,
                    term,
                    counter,
                }),
                Role::Sought if !is_certain => {}
                Role::Spread if is_terminating => {}
                Role::Avoided | Role::Sought | Role::Spread => counters.push(counter),
            }
        }
        (counters, rules)
    }
}

/// The nodes that a spread constraint counts, for a VM that starts or that leaves `source`.
pub(in crate::judge) fn spread_scope(
    judge: &Judge,
    demands: &Demands,
    source: Option<HostId>,
    constraint: &SpreadConstraint,
) -> HostSet {
    let (hosts, guest, placement) = (&judge.hosts, &demands.guest, &demands.placement);
    let mut scope = hosts.present.clone();
    if constraint.honors_node_affinity() {
        let copied = source.map(|source| rules_from_source(guest, hosts, source));
        let rules = match &copied {
            Some(copied) => [&placement.target, &guest.labels.target, &copied[..]],
            None => [&placement.start[..], &guest.labels.start, &[]],
        };
        // Every launcher selects virt-handler's label, which the Nodes without VMs lack.
        let rules = rules.into_iter().flatten();
        scope = rules.fold(hosts.vm_hosts.clone(), |left, rule| match rule {
            // A Node that was saved without this label still shows its architecture in its CPU.
            NodeRule::Arch(arch) => (hosts.makes.divide(&left))
                .filter(|(first, _)| hosts.host(*first).arch == *arch)
                .fold(hosts.none(), |all, (_, alike)| all | &alike),
            _ => hosts.admitted(rule, &left),
        });
    }
    if constraint.honors_taints() {
        for (first, alike) in hosts.node_states.divide(&scope) {
            let mut taints = hosts.node(first).repelling_taints(&placement.tolerations);
            if !taints.all(|taint| taint.is_of_cordon()) {
                scope -= &alike;
            }
        }
    }
    scope
}
