use std::sync::LazyLock;

use proptest::prelude::*;

use super::*;
use crate::class::REDISCOVER_ANNOTATION;

static CPUS: LazyLock<[Node; 7]> = LazyLock::new(|| {
    let kvm = ("hostcap.io/kvm", "true");
    [
        node("", "Haswell", "+invtsc"),
        node("", "Haswell", "-aes"),
        without(node("", "Haswell", ""), &keys::CPU_MODEL.key("Haswell")),
        node("", "Skylake-Server", ""),
        node("", "EPYC-Rome", ""),
        bare("", &[kvm]),
        bare("", &[kvm, (keys::ARCH, "arm64")]),
    ]
});

/// A node's CPU, then one bit for each other thing that a status can depend on.
type Shape = (usize, [bool; 7]);

fn shaped(
    name: &str,
    (cpu, [zone, pool, handler, big, cordoned, stale, unverified]): Shape,
) -> Node {
    let mut labels = CPUS[cpu].labels.to_map();
    let extras = [
        (zone, "zone"),
        (pool, "pool"),
        (handler, "kubevirt.io/schedulable"),
    ];
    let extras = extras.into_iter().filter(|(is_set, _)| *is_set);
    labels.extend(extras.map(|(_, key)| (key.to_owned(), "true".to_owned())));
    let mut node = Node::new(name, labels.into_iter().collect());
    node.allocatable.cpu = Quantity::from_millis(if big { 8000 } else { 4000 });
    (node.cordoned, node.unverified) = (cordoned, unverified);
    (node.boot_id, node.probed_boot_id) = (Some("2".into()), stale.then(|| "1".into()));
    node
}

fn classes() -> Vec<VirtualMachineClass> {
    let pool = json!({"nodeSelector": {"matchLabels": {"pool": "true"}}});
    let cpus = [
        json!({"type": "Host"}),
        json!({"type": "Model", "model": "Haswell"}),
        json!({"type": "Features", "features": ["aes", "invtsc"]}),
        json!({"type": "Discovery"}),
        json!({"type": "Discovery", "discovery": pool}),
    ];
    let zoned = |cpu| class(json!({"cpu": cpu, "nodeSelector": {"matchLabels": {"zone": "true"}}}));
    cpus.into_iter()
        .map(zoned)
        .chain([discovery(), exact_discovery()])
        .collect()
}

proptest! {
    #![proptest_config(crate::seeded(12))]

    /// Each step removes a node, changes one thing about it, or asks for a rediscovery.
    #[test]
    fn skipping_unaffected_classes_loses_nothing(
        steps in prop::collection::vec((0..4usize, 0..16usize), 40),
    ) {
        let mut shapes = [0, 3, 0, 4].map(|cpu| (cpu, [true, true, false, false, false, false, false]));
        let (mut nodes, mut classes) = (NodeIndex::default(), classes());
        classes.iter_mut().for_each(|class| drop(reconcile(class, &nodes)));
        for (at, step) in steps {
            let (name, shape) = (["a", "b", "c", "d"][at], &mut shapes[at]);
            match step {
                0..7 => shape.0 = step,
                7..14 => shape.1[step - 7] ^= true,
                14 => for class in &mut classes {
                    annotate(class, REDISCOVER_ANNOTATION, name);
                    reconcile(class, &nodes);
                },
                _ => {}
            }
            let change = match step {
                15 => nodes.remove(name),
                _ => nodes.apply(shaped(name, *shape).into()),
            };
            let relisted: NodeIndex = nodes.nodes().cloned().collect();
            prop_assert_eq!(nodes.stale_count(), relisted.stale_count());
            for class in &mut classes {
                let before = class.clone();
                let is_affected = change.as_ref().is_some_and(|c| Membership::of(class).is_affected_by(c));
                let status = reconcile(class, &nodes);
                prop_assert!(is_affected || *class == before);
                prop_assert_eq!(&status_of(&before, &relisted, Catalog::builtin(), NOW), &status);
                let may_move = before.metadata.annotation(REDISCOVER_ANNOTATION).is_some()
                    && before.metadata.annotations != class.metadata.annotations;
                let frozen = before.status.unwrap().cpu_model;
                prop_assert!(frozen.is_none() || may_move || frozen == status.cpu_model);
                check_nodes(class, &status, &nodes);
            }
        }
    }
}

/// The list agrees with the verdicts, and each listed node has every label that KubeVirt selects.
fn check_nodes(class: &VirtualMachineClass, status: &ClassStatus, nodes: &NodeIndex) {
    let membership = Membership::of(class);
    let follows_host = class.spec().unwrap().cpu.r#type.follows_host();
    for node in nodes.nodes().filter(|_| !follows_host) {
        let is_listed = status.available_nodes.contains(&node.name.as_str().into());
        assert_eq!(
            is_listed,
            membership.verdict(node, nodes) == MembershipVerdict::In
        );
        if let Some(model) = status.cpu_model.as_ref().filter(|_| is_listed) {
            let features = model.require.iter().map(|f| keys::CPU_FEATURE.key(f));
            for key in features.chain([keys::CPU_MODEL.key(&model.name)]) {
                assert_eq!(node.labels.get(&key), Some("true"), "{key}");
            }
        }
    }
}
