use serde_json::{Value, from_value, json};

use super::QuorumEffect::{Caution, Lost, Unknown};
use super::QuorumKind::{CephMonitors, CephOsds, ControlPlane, Etcd, Proxmox};
use super::*;
use crate::host::Host;
use crate::k8s::Pod;
use crate::k8s::node::Node;

fn effects(fleet: &Fleet, down: &'static str) -> Vec<(QuorumKind, QuorumEffect)> {
    let down: Vec<_> = down.split(' ').collect();
    let findings = fleet.quorums().findings(&down);
    findings.iter().map(|it| (it.kind, it.effect)).collect()
}

/// Each letter is a node. Its host has the capital letter for a name.
fn proxmox(all: &str, given: &str, quorum: Value) -> Vec<Host> {
    let names = Vec::from_iter(all.chars());
    let record = |name: char| {
        let node = json!({"name": name, "clusterNodes": names, "quorum": quorum});
        from_value(json!({"name": name.to_ascii_uppercase(), "proxmox": node})).unwrap()
    };
    given.chars().map(record).collect()
}

#[test]
fn proxmox_needs_more_than_half_of_its_votes() {
    let ceph = |ceph: Value| json!({"ceph": ceph});
    let monitors = json!({"monitors": ["a", "b", "c"], "hasOsds": false});
    for (all, given, quorum, down, expected) in [
        ("a", "a", json!({}), "A", vec![]),
        ("ab", "ab", json!({}), "A", vec![(Proxmox, Lost)]),
        ("ab", "ab", json!({"twoNode": true}), "A", vec![]),
        (
            "ab",
            "ab",
            json!({"deviceVotes": 1}),
            "A",
            vec![(Proxmox, Caution)],
        ),
        ("ab", "ab", json!({"votes": {"b": 2}}), "A", vec![]),
        (
            "ab",
            "ab",
            json!({"votes": {"b": 2}}),
            "B",
            vec![(Proxmox, Lost)],
        ),
        ("ab", "ab", Value::Null, "A", vec![(Proxmox, Unknown)]),
        ("abc", "abc", json!({}), "A", vec![]),
        (
            "abc",
            "abc",
            json!({"expectedVotes": 4}),
            "A",
            vec![(Proxmox, Lost)],
        ),
        ("abc", "abc", Value::Null, "A", vec![(Proxmox, Caution)]),
        ("abc", "abc", json!({}), "A B", vec![(Proxmox, Lost)]),
        ("abc", "ab", json!({}), "A", vec![(Proxmox, Unknown)]),
        (
            "abc",
            "ab",
            json!({"offline": ["c"]}),
            "A",
            vec![(Proxmox, Lost)],
        ),
        ("abc", "abc", json!({"offline": ["c"]}), "C", vec![]),
        ("abcd", "abcd", json!({}), "A B", vec![(Proxmox, Lost)]),
        ("abcde", "abcde", json!({}), "A B", vec![]),
        ("abcde", "abcde", ceph(monitors.clone()), "A D", vec![]),
        (
            "abcde",
            "abcde",
            ceph(monitors),
            "A B",
            vec![(CephMonitors, Lost)],
        ),
        (
            "abcde",
            "abcde",
            ceph(json!({"hasOsds": true})),
            "A",
            vec![],
        ),
        (
            "abcde",
            "abcde",
            ceph(json!({})),
            "D E",
            vec![(CephOsds, Unknown)],
        ),
        (
            "abc",
            "abc",
            ceph(json!({"size": 2, "minSize": 2})),
            "A",
            vec![(CephOsds, Unknown)],
        ),
    ] {
        let hosts = proxmox(all, given, quorum.clone());
        let found = effects(&Fleet::new(&hosts), down);
        assert_eq!(found, expected, "{down} of {given} of {all}, with {quorum}");
    }
}

#[test]
fn an_assumption_fills_a_gap_and_overrides_no_vote() {
    for (all, given, quorum, down, is_filled) in [
        ("ab", "ab", Value::Null, "A", true),
        ("abc", "ab", json!({}), "A", true),
        ("ab", "ab", json!({}), "A", false),
        ("abc", "ab", json!({"offline": ["c"]}), "A", false),
        ("abc", "abc", Value::Null, "A B", false),
    ] {
        let hosts = proxmox(all, given, quorum);
        let fleet = Fleet::new(&hosts).assuming([Assumed::Cluster]);
        assert_eq!(
            effects(&fleet, down).is_empty(),
            is_filled,
            "{down} of {all}"
        );
    }
}

/// As in `a:etcd,master b:etcd! c:`, where `!` marks a Node that is not ready.
fn nodes(line: &str) -> Vec<Host> {
    let host = |word: &str| {
        let (name, roles) = word.trim_end_matches('!').split_once(':').unwrap();
        let roles = roles.split_terminator(',');
        let labels = roles.map(|role| (format!("node-role.kubernetes.io/{role}"), ""));
        let mut node = Node::new(name, labels.collect());
        node.ready = !word.ends_with('!');
        node.into_host()
    };
    line.split(' ').map(host).collect()
}

#[test]
fn etcd_needs_a_majority_and_the_api_one_node() {
    for (line, down, expected) in [
        ("a:etcd b:etcd c:etcd d:", "a d", vec![]),
        ("a:etcd b:etcd c:etcd", "a b", vec![(Etcd, Lost)]),
        ("a:etcd b:etcd c:etcd!", "a", vec![(Etcd, Lost)]),
        ("a:etcd b:etcd c:etcd!", "c", vec![]),
        ("a:master b:control-plane", "a", vec![(Etcd, Unknown)]),
        ("a:etcd,control-plane b:", "a", vec![(Etcd, Caution)]),
        ("a:etcd b:control-plane c:control-plane", "b", vec![]),
        (
            "a:etcd b:master c:master",
            "b c",
            vec![(ControlPlane, Lost)],
        ),
    ] {
        let hosts = nodes(line);
        // Nodes that run no VM, and those that a selector leaves out, vote all the same.
        let fleet = Fleet::new(&hosts).retain(|host| host.name == "a");
        assert_eq!(effects(&fleet, down), expected, "{down} of {line}");
    }
}

#[test]
fn rooks_daemons_count_where_their_pods_are_ready() {
    // As in `mon/1/a osd/2/b!`: the daemon, its ID and its node. `!` marks a pod that is not ready.
    let pod = |word: &str| -> Pod {
        let parts = Vec::from_iter(word.trim_end_matches('!').split('/'));
        let labels = json!({"app": format!("rook-ceph-{}", parts[0]), "ceph_daemon_id": parts[1]});
        let ready = if word.ends_with('!') { "False" } else { "True" };
        from_value(json!({
            "metadata": {"name": word, "labels": labels},
            "spec": {"nodeName": parts[2]},
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        }))
        .unwrap()
    };
    let hosts = nodes("a: b: c: d: e:!");
    for (line, down, expected) in [
        ("mon/1/a mon/2/b mon/3/c", "a d", vec![]),
        ("mon/1/a mon/2/b mon/3/c mon/3/d!", "a", vec![]),
        ("mon/1/a mon/2/b mon/3/c", "a b", vec![(CephMonitors, Lost)]),
        ("mon/1/a mon/2/a mon/3/c", "a", vec![(CephMonitors, Lost)]),
        ("mon/1/a mon/2/b mon/3/c!", "a", vec![(CephMonitors, Lost)]),
        ("mon/1/a mon/2/b mon/3/e", "a", vec![(CephMonitors, Lost)]),
        ("mon/1/a mon/2/b mon/3/", "a", vec![(CephMonitors, Lost)]),
        ("mon/1/a", "a", vec![(CephMonitors, Lost)]),
        ("osd/1/a osd/2/a osd/3/b osd/4/c", "a d", vec![]),
        (
            "osd/1/a osd/2/b osd/3/c osd/4/d",
            "a b",
            vec![(CephOsds, Unknown)],
        ),
        (
            "osd/1/a osd/2/b osd/3/c osd/4/c!",
            "a",
            vec![(CephOsds, Unknown)],
        ),
        ("osd/1/a osd/2/b", "a", vec![(CephOsds, Unknown)]),
    ] {
        let pods = Vec::from_iter(line.split(' ').map(pod));
        let fleet = Fleet::new(&hosts).with_pods(&pods);
        assert_eq!(effects(&fleet, down), expected, "{down} with {line}");
    }
}
