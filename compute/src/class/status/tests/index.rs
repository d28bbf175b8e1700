use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::class::ConditionType::Schedulable;

fn in_zone(zone: impl ToString) -> VirtualMachineClass {
    let selector = json!({"matchLabels": {"zone": zone.to_string()}});
    class(json!({"cpu": {"type": "Features", "features": ["aes"]}, "nodeSelector": selector}))
}

fn placed(name: &str, zone: usize, features: &[&str], cpus: i64) -> Node {
    let features = features
        .iter()
        .map(|f| (keys::CPU_FEATURE.key(f), "true".to_owned()));
    let labels = features.chain([("zone".to_owned(), zone.to_string())]);
    let mut node = Node::new(name, labels.collect());
    node.allocatable.cpu = Quantity::from_millis(cpus * 1000);
    node
}

fn status(class: &VirtualMachineClass, nodes: &NodeIndex) -> ClassStatus {
    status_of(class, nodes, Catalog::builtin(), NOW)
}

proptest! {
    #![proptest_config(crate::seeded(4))]

    /// Nodes come, change and go anywhere in the order, while the index remembers the selectors.
    /// There are enough to fill more than a word of bits.
    #[test]
    fn a_kept_index_agrees_with_a_plain_map(
        steps in prop::collection::vec((0..110, 0..3usize, 0..4usize, 1..100i64), 400),
    ) {
        let cpus: [&[&str]; 3] = [&["aes"], &["aes", "avx"], &["avx"]];
        let (mut nodes, mut plain) = (NodeIndex::default(), BTreeMap::new());
        let classes = [0, 1, 2].map(in_zone);
        for (number, zone, cpu, size) in steps {
            let name = format!("n{number}");
            if let Some(features) = cpus.get(cpu) {
                nodes.apply(placed(&name, zone, features, size).into());
                plain.insert(name, (zone, *features, size));
            } else {
                prop_assert_eq!(nodes.remove(&name).is_some(), plain.remove(&name).is_some());
            }
            for (zone, class) in classes.iter().enumerate() {
                let members = || plain.iter().filter(|(_, n)| n.0 == zone && n.1.contains(&"aes"));
                let status = status(class, &nodes);
                let expected: Vec<_> = members().map(|(name, _)| name.as_str()).collect();
                prop_assert_eq!(names(&status), expected.join(" "));
                let most = status.max_allocatable_resources.get("cpu").map(Quantity::to_string);
                prop_assert_eq!(most, members().map(|(_, n)| n.2).max().map(|n| n.to_string()));
                let share_avx = !expected.is_empty() && members().all(|(_, n)| n.1.contains(&"avx"));
                prop_assert_eq!(status.cpu_features.not_enabled_common.contains("avx"), share_avx);
            }
        }
    }
}

#[test]
fn more_selectors_than_are_remembered_get_their_own_answers() {
    let nodes = index([0, 599].map(|zone| placed(&format!("n{zone}"), zone, &["aes"], 1)));
    let listed = |zone| names(&status(&in_zone(zone), &nodes));
    let found: String = (0..600).chain([0]).map(listed).collect();
    assert_eq!(found, "n0n599n0");
}

#[test]
fn a_tolerated_taint_hides_no_other_obstacle() {
    let node: Node = serde_json::from_value(json!({
        "metadata": {"name": "a", "labels": {"kubevirt.io/schedulable": "false"}},
        "spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }))
    .unwrap();
    let class = class(json!({"cpu": {"type": "Host"}, "tolerations": [{"operator": "Exists"}]}));
    assert_condition(
        &status(&class, &index([node])),
        Schedulable,
        "False",
        "virt-handler",
    );
}
