//! Turns the terms of every pod into counters, and those of each VM into rules about them.

use std::slice;

use foldhash::HashMap;

use super::counters::{Counter, Domains, Doubt, Matcher};
use super::{InterPod, Role, Rule, RuleKind, Standing};
use crate::fit::ledger::{Form, Resident, Seat};
use crate::fit::placement::rules_from_source;
use crate::fleet::Fleet;
use crate::host::Host;
use crate::k8s::{Pod, PodProfile, PodTerm, SpreadConstraint, Toleration};
use crate::vm::NodeRule;

struct Builder<'b, 'l, 'a> {
    fleet: &'b Fleet<'a>,
    nodes: &'b [&'b Host],
    built: InterPod<'l>,
    /// What each of `built.domains` divides, but for the first, in which each node is its own domain.
    scopes: Vec<Scope<'l>>,
    counters: HashMap<(Subject<'l>, usize), usize>,
}

/// Which nodes a rule counts, and by which label.
#[derive(Default, PartialEq)]
struct Scope<'l> {
    key: &'l str,
    /// Topology spread counts only the nodes that have the keys of all of a pod's constraints.
    other_keys: Vec<&'l str>,
    node_rules: Option<Vec<NodeRule>>,
    tolerations: Option<&'l [Toleration]>,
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
    /// `nodes` are the fleet's hosts, followed by the Nodes that run no VMs.
    pub(in crate::fit::ledger) fn new<'a: 'l>(
        fleet: &Fleet<'a>,
        nodes: &[&Host],
        residents: &[Resident<'l>],
        other_pods: &[(&'l Pod, usize)],
    ) -> Self {
        let is_cordoned = |at: &usize| nodes[*at].node.as_ref().is_some_and(|node| node.cordoned);
        let mut builder = Builder {
            built: Self {
                domains: vec![Domains::by((0..nodes.len()).map(Some))],
                counters: Vec::new(),
                matcher: Matcher::new(fleet.namespaces()),
                vms: Vec::new(),
                cordoned: (0..nodes.len()).filter(is_cordoned).collect(),
                names_targets: false,
            },
            fleet,
            nodes,
            scopes: vec![Scope::default()],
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
                builder.built.add(counter, *node, 1);
            }
        }
        for (vm, (resident, mut rules)) in residents.iter().zip(own_rules).enumerate() {
            let (as_found, _) = builder.counters_of(resident.present_pod(), false);
            let (on_target, shunned_by) = builder.counters_of(resident.next_pod(), false);
            rules.extend(shunned_by);
            builder.built.vms.push(Standing {
                rules,
                as_found,
                on_target,
            });
            if let Some(host) = resident.host {
                builder.built.count(
                    vm,
                    Seat {
                        host,
                        form: Form::AsFound,
                    },
                    1,
                );
            }
        }
        if fleet.pods().iter().all(|pod| pod.launcher.is_some()) {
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

impl<'l> Builder<'_, 'l, '_> {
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
                self.counter(Subject::Avoided(term), Scope::by(term)),
            );
        }
        let may_be_first = self.built.matcher.select(&pod.affinity, pod) == Some(true);
        for term in pod.affinity.iter() {
            let counter = self.counter(Subject::Sought(&pod.affinity), Scope::by(term));
            add(RuleKind::Seeks { may_be_first }, term, counter);
        }
        for constraint in pod.spread.iter() {
            let term = &constraint.term;
            let counts_itself = self.built.matcher.select(slice::from_ref(term), pod) == Some(true);
            let scope = self.scope_of(resident, pod, constraint);
            let kind = RuleKind::Spreads {
                constraint,
                counts_itself,
            };
            add(kind, term, self.counter(Subject::Spread(term), scope));
        }
        rules
    }

    fn scope_of(
        &self,
        resident: &Resident<'l>,
        pod: &'l PodProfile,
        constraint: &'l SpreadConstraint,
    ) -> Scope<'l> {
        let demands = resident.vm.live_demands();
        let node_rules = || match resident.host {
            Some(host) => {
                let copied = rules_from_source(demands, &self.fleet.node(self.nodes[host]));
                [&demands.placement.target[..], &copied].concat()
            }
            None => demands.placement.start.clone(),
        };
        let tolerations = demands.placement.tolerations.as_deref().unwrap_or_default();
        Scope {
            key: &constraint.term.topology_key,
            other_keys: pod.spread.iter().map(|it| &*it.term.topology_key).collect(),
            node_rules: constraint.honors_node_affinity().then(node_rules),
            tolerations: constraint.honors_taints().then_some(tolerations),
        }
    }

    fn holders_of(&mut self, term: &'l PodTerm) -> usize {
        self.counter(Subject::Holding(term), Scope::by(term))
    }

    fn counter(&mut self, subject: Subject<'l>, scope: Scope<'l>) -> usize {
        let domains = self.domains(scope);
        let built = &mut self.built;
        *self.counters.entry((subject, domains)).or_insert_with(|| {
            let counter = built.counters.len();
            built.counters.push(Counter {
                domains,
                ..Counter::default()
            });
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

    fn domains(&mut self, scope: Scope<'l>) -> usize {
        if let Some(known) = self.scopes.iter().skip(1).position(|known| *known == scope) {
            return known + 1;
        }
        let nodes: Vec<_> = self
            .nodes
            .iter()
            .map(|host| self.fleet.node(host))
            .collect();
        let values = nodes.iter().enumerate().map(|(at, node)| {
            // Every launcher selects virt-handler's label, which the Nodes without VMs lack.
            let runs_vms = at < self.fleet.hosts().len();
            let is_counted = scope
                .other_keys
                .iter()
                .all(|key| node.labels.get(key).is_some())
                && scope
                    .node_rules
                    .as_ref()
                    .is_none_or(|rules| runs_vms && rules.iter().all(|rule| rule.admits(node)))
                && scope.tolerations.is_none_or(|tolerations| {
                    node.repelling_taints(tolerations)
                        .all(|taint| taint.is_of_cordon())
                });
            node.labels.get(scope.key).filter(|_| is_counted)
        });
        self.built.domains.push(Domains::by(values));
        self.scopes.push(scope);
        self.scopes.len() - 1
    }

    /// The counters that count a pod, and the rules that other pods' anti-affinity lays on it. A
    /// match that is not certain is taken the way that forbids more.
    fn counters_of(
        &mut self,
        pod: Option<&'l PodProfile>,
        is_terminating: bool,
    ) -> (Vec<usize>, Vec<Rule<'l>>) {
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

impl<'l> Scope<'l> {
    /// All nodes, by the topology key of a term.
    fn by(term: &'l PodTerm) -> Self {
        Self {
            key: &term.topology_key,
            ..Self::default()
        }
    }
}
