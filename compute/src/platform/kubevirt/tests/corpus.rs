//! The reader against what KubeVirt 1.9's own controllers and kube-scheduler made of the same VMs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use super::*;
use crate::k8s::node::Node;
use crate::k8s::{NodeSelectorTerm, Requirement, Resources, Toleration};
use crate::platform::kubevirt::launch::Launch;
use crate::platform::kubevirt::selectors::node_rules;
use crate::vm::{Answer, EvictionEffect, NodeRule};

struct Case {
    folder: PathBuf,
    expected: Value,
    hosts: Vec<Host>,
}

fn cases() -> Vec<Case> {
    let root =
        PathBuf::from(std::env::var_os("HOSTCAP_CORPUS").expect("HOSTCAP_CORPUS names the corpus"));
    let folders = fs::read_dir(root.join("kubevirt-vms"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let case = |folder: PathBuf| {
        let json =
            |name| serde_json::from_slice::<Value>(&fs::read(folder.join(name)).unwrap()).unwrap();
        let nodes: Vec<Node> = from_value(json("nodes.json")["items"].take()).unwrap();
        Case {
            expected: json("expected.json"),
            hosts: nodes.into_iter().map(Node::into_host).collect(),
            folder,
        }
    };
    let cases: Vec<_> = folders.filter(|path| path.is_dir()).map(case).collect();
    assert!(cases.len() >= 32);
    cases
}

impl Case {
    fn objects(&self, file: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.folder.join(file)).unwrap();
        text.split("\n---\n")
            .map(|document| serde_saphyr::from_str(document).unwrap())
            .collect()
    }

    fn names(&self, field: &str) -> BTreeSet<&str> {
        let names = self.expected[field].as_array().into_iter().flatten();
        names.filter_map(Value::as_str).collect()
    }
}

/// The rules as a pod's `nodeSelector` and its terms of node affinity.
fn as_pod(rules: Vec<NodeRule>) -> (BTreeMap<String, String>, Vec<NodeSelectorTerm>) {
    let (mut selector, mut terms) = (BTreeMap::new(), Vec::new());
    for rule in rules {
        match rule {
            NodeRule::Affinity(own) => terms = own.to_vec(),
            NodeRule::NoLabel(prefix, name) => {
                let absent: Requirement =
                    from_value(json!({"key": prefix.key(&name), "operator": "DoesNotExist"}))
                        .unwrap();
                terms.resize_with(terms.len().max(1), NodeSelectorTerm::default);
                terms
                    .iter_mut()
                    .for_each(|term| term.match_expressions.push(absent.clone()));
            }
            _ => {
                let text = rule.to_string();
                let (key, value) = text.split_once('=').unwrap();
                selector.insert(key.to_owned(), value.to_owned());
            }
        }
    }
    (selector, terms)
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_pods_have_kubevirts_requests_and_selectors() {
    for case in cases()
        .iter()
        .filter(|case| case.expected["refused"].is_null())
    {
        let (name, pod) = (case.folder.display(), &case.expected["pod"]);
        let all = definitions(&case.objects("input.yaml"));
        let launch = Launch::of_vm(&all.context, &all.vms[0], None);
        let mut requests = Resources::default();
        for (resource, amount) in with(pod["requests"].clone(), json!({"pods": "1"}))
            .as_object()
            .unwrap()
        {
            requests.add_quantity(resource, from_value(amount.clone()).unwrap());
        }
        let demands = all.context.vm(&all.vms[0]).demands;
        assert_eq!(demands.requests, requests, "{name}");
        assert_eq!(
            read(&case.objects("running.yaml")).live_demands().requests,
            requests,
            "{name}"
        );
        assert_eq!(
            launch.memory_overhead(),
            pod["memoryOverheadBytes"],
            "{name}"
        );
        assert_eq!(
            all.context.cpu_request(&launch.spec),
            from_value(pod["computeRequests"]["cpu"].clone()).unwrap(),
            "{name}"
        );

        let (mut selector, terms) = as_pod(node_rules(
            &launch.spec,
            launch.config(),
            launch.spec.machine_type(),
        ));
        if demands.guest.takes_lowest_tsc {
            let hz = crate::judge::Judge::new(&Fleet::new(&case.hosts), [])
                .lowest_tsc
                .unwrap()
                .0;
            selector.insert(
                format!("scheduling.node.kubevirt.io/tsc-frequency-{hz}"),
                "true".to_owned(),
            );
        }
        assert_eq!(json!(selector), pod["nodeSelector"], "{name}");
        let required =
            &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let expected: Option<Vec<NodeSelectorTerm>> =
            from_value(required["nodeSelectorTerms"].clone()).unwrap();
        assert_eq!(terms, expected.unwrap_or_default(), "{name}");
        let tolerations: Vec<Toleration> = from_value(pod["tolerations"].clone()).unwrap();
        assert_eq!(demands.placement.tolerations, tolerations, "{name}");
    }
}

#[test]
#[ignore = "needs the corpus"]
fn corpus_vms_start_move_and_are_evicted_as_in_kubevirt() {
    for case in &cases() {
        let (name, expected) = (case.folder.display(), &case.expected);
        let stopped = read(&case.objects("input.yaml"));
        let checked = check(&stopped, &case.hosts, &[]);
        assert_eq!(
            BTreeSet::from_iter(checked.starts_on.iter()),
            case.names("startsOn"),
            "{name}"
        );
        if expected["refused"].is_object() {
            assert_eq!(checked.can_start, Answer::No, "{name}");
            continue;
        }
        let placed = Vm {
            host: Some("fit".to_owned()),
            ..stopped.clone()
        };
        let both = read(&[case.objects("input.yaml"), case.objects("running.yaml")].concat());
        assert!(!both.restart_pending, "{name}");
        for vm in [placed, read(&case.objects("running.yaml")), both] {
            let checked = check(&vm, &case.hosts, &["fit"]);
            let fit_targets = &case.names("movesTo") - &case.names("unfitTargets");
            assert_eq!(
                BTreeSet::from_iter(checked.moves[0].to.iter()),
                fit_targets,
                "{name}"
            );
            let warns = messages(&checked.warnings).contains("the scheduler may choose");
            assert_eq!(warns, !case.names("unfitTargets").is_empty(), "{name}");
            let reason = checked
                .not_migratable
                .first()
                .and_then(|pin| pin.message.split(':').next());
            assert_eq!(
                reason,
                expected["liveMigratable"]["reason"].as_str(),
                "{name}"
            );
            let eviction = match checked.eviction.map(|evicted| evicted.effect) {
                Some(EvictionEffect::ShutsDown) => "shutdown",
                Some(_) => "blocked",
                None => "marked",
            };
            assert_eq!(eviction, expected["eviction"], "{name}");
        }
    }
}
