use super::*;
use crate::class::ConditionType::{InUse, MigrationSafe, Ready, Schedulable};
use crate::k8s::{Effect, Taint};

fn fleet() -> NodeIndex {
    let sized = |mut node: Node, cpu: &str, memory: &str| {
        let amounts = [("cpu", cpu), ("memory", memory)].map(|(k, v)| (k, v.parse().unwrap()));
        node.allocatable = amounts.into_iter().collect();
        node
    };
    index([
        sized(node("haswell", "Haswell-noTSX", ""), "64", "128Gi"),
        sized(node("icelake", "Icelake-Server-noTSX", ""), "31500m", "1Ti"),
        sized(node("milan", "EPYC-Milan", ""), "16", "64Gi"),
        sized(bare("control-plane", &[]), "999", "9Ti"),
    ])
}

#[test]
fn host_types_list_no_nodes_but_have_a_largest_size() {
    for r#type in ["Host", "HostPassthrough"] {
        let mut class = class(json!({"cpu": {"type": r#type}}));
        let status = reconcile(&mut class, &fleet());
        assert_eq!((status.phase, names(&status)), (Phase::Ready, "".into()));
        let most = serde_json::to_value(&status.max_allocatable_resources).unwrap();
        assert_eq!(most, json!({"cpu": "64", "memory": "1Ti"}));
        assert_eq!(status.observed_generation, Some(3));
        assert_condition(&status, MigrationSafe, "False MixedVendors", "differ in");
        assert_eq!(reconcile(&mut class, &index([])).phase, Phase::Ready);
    }
}

#[test]
fn a_model_needs_its_label() {
    let mut class = class(json!({"cpu": {"type": "Model", "model": "Icelake-Server-noTSX"}}));
    let status = reconcile(&mut class, &fleet());
    assert_eq!(names(&status), "icelake");
    assert!(status.cpu_features.is_empty() && status.cpu_model.is_none());
    assert_condition(&status, MigrationSafe, "True", "");

    let status = reconcile(&mut class, &index([node("a", "Haswell", "")]));
    assert_eq!(status.phase, Phase::Pending);
    assert_condition(&status, Ready, "False NoSuitableNodesFound", "Icelake");
}

#[test]
fn features_get_the_least_demanding_model_and_disable_nothing() {
    let listed = ["AVX2", "avx", "xsave", "sse4_2", "avx2", "invtsc"];
    let mut class = class(json!({"cpu": {"type": "Features", "features": listed}}));
    let status = reconcile(&mut class, &fleet());
    assert_eq!(names(&status), "haswell icelake milan");
    let features = &status.cpu_features;
    assert_eq!(
        features.enabled.to_string(),
        "avx, avx2, invtsc, sse4.2, xsave"
    );
    assert!(features.not_enabled_common.contains("aes"));
    let expected = json!({"name": "Nehalem", "require": ["avx", "avx2", "xsave"]});
    assert_eq!(serde_json::to_value(&status.cpu_model).unwrap(), expected);
    // These three share no later model.
    assert_condition(
        &status,
        Ready,
        "True",
        "the CPUID of Nehalem does not describe",
    );
}

#[test]
fn features_get_their_prerequisites_or_name_those_that_a_node_lacks() {
    let listing = |feature| class(json!({"cpu": {"type": "Features", "features": [feature]}}));
    let vendors = index([node("a", "Icelake-Server", ""), node("b", "EPYC-Genoa", "")]);
    let status = reconcile(&mut listing("avx512vl"), &vendors);
    assert!(
        status
            .cpu_model
            .as_ref()
            .unwrap()
            .require
            .contains("avx512f")
    );
    assert_eq!(status.cpu_features.enabled.to_string(), "avx512vl");
    assert!(
        !status
            .condition(&Ready)
            .unwrap()
            .message
            .contains("without")
    );

    let odd = index([node("a", "Haswell", "+avx512vl")]);
    let status = reconcile(&mut listing("avx512vl"), &odd);
    assert_condition(&status, Ready, "True", "without avx512f");
}

#[test]
fn features_keep_their_model_but_not_another_classes() {
    let mut first = class(json!({"cpu": {"type": "Features", "features": ["aes"]}}));
    assert_eq!(reconcile(&mut first, &index([])).phase, Phase::Pending);
    assert!(first.metadata.annotations.is_empty());
    reconcile(&mut first, &fleet());
    let no_nehalem = without(node("a", "Haswell", ""), &keys::CPU_MODEL.key("Nehalem"));
    let nodes = index([no_nehalem]);
    let status = reconcile(&mut first, &nodes);
    assert_eq!((model(&status), status.phase), ("Nehalem", Phase::Pending));

    let mut copy = class(json!({"cpu": {"type": "Features", "features": ["popcnt"]}}));
    copy.metadata.annotations = first.metadata.annotations;
    let status = reconcile(&mut copy, &nodes);
    assert_eq!(status.cpu_features.enabled.to_string(), "popcnt");
    assert_eq!(names(&status), "a");
}

#[test]
fn features_that_wait_to_choose_again_notice_a_node_without_their_model() {
    let mut class = class(json!({"cpu": {"type": "Features", "features": ["aes"]}}));
    assert_eq!(model(&reconcile(&mut class, &fleet())), "Nehalem");
    annotate(&mut class, crate::class::REDISCOVER_ANNOTATION, "1");
    let mut nodes = index([]);
    assert_eq!(model(&reconcile(&mut class, &nodes)), "Nehalem");

    let no_nehalem = without(node("a", "Haswell", ""), &keys::CPU_MODEL.key("Nehalem"));
    let change = nodes.apply(no_nehalem.into()).unwrap();
    assert!(Membership::of(&class).is_affected_by(&change));
    assert_eq!(names(&reconcile(&mut class, &nodes)), "a");
}

#[test]
fn virt_handler_anywhere_decides_who_takes_part() {
    let mut class = class(json!({"cpu": {"type": "Model", "model": "Haswell"}}));
    let mut nodes = index([node("a", "Haswell", ""), node("b", "Haswell", "")]);
    assert_eq!(names(&reconcile(&mut class, &nodes)), "a b");
    let key = "kubevirt.internal.virtualization.deckhouse.io/schedulable";
    nodes.apply(labelled(node("b", "Haswell", ""), key, "false").into());
    let status = reconcile(&mut class, &nodes);
    assert_eq!(names(&status), "b");
    assert_condition(&status, Schedulable, "False", "virt-handler");
}

#[test]
fn obstacles_change_schedulable_and_not_the_list() {
    let [mut down, mut cordoned, mut tainted] = ["a", "b", "c"].map(|n| node(n, "Haswell", ""));
    (down.ready, cordoned.cordoned) = (false, true);
    tainted.taints.push(Taint {
        key: "gpu".into(),
        value: String::new(),
        effect: Effect::NoSchedule,
    });
    let (nodes, cpu) = (
        index([down, cordoned, tainted]),
        json!({"type": "Discovery"}),
    );
    let status = reconcile(&mut class(json!({"cpu": cpu})), &nodes);
    assert_eq!(
        (status.phase, names(&status)),
        (Phase::Ready, "a b c".into())
    );
    let causes = "1 not ready, 1 cordoned, 1 with a taint";
    assert_condition(&status, Schedulable, "False NoSchedulableNodes", causes);

    let tolerant = json!({"cpu": cpu, "tolerations": [{"key": "gpu", "operator": "Exists"}]});
    assert_condition(
        &reconcile(&mut class(tolerant), &nodes),
        Schedulable,
        "True",
        "",
    );
}

#[test]
fn doubtful_labels_are_never_called_safe() {
    let mut skipped = node("by-hand", "Haswell-noTSX", "");
    skipped.unverified = true;
    let status = reconcile(&mut discovery(), &index([skipped]));
    assert_condition(&status, MigrationSafe, "False UnverifiedLabels", "by-hand");

    let anonymous = without(node("anon", "Haswell-noTSX", ""), "cpu-vendor");
    let status = reconcile(&mut discovery(), &index([anonymous]));
    assert_condition(&status, MigrationSafe, "Unknown", "anon");
}

#[test]
fn a_verdict_says_why_a_node_is_out() {
    let selector = json!({"matchLabels": {"cpu-vendor.node.kubevirt.io/Intel": "true"}});
    let cpu = json!({"type": "Features", "features": ["avx512f"]});
    let (class, nodes) = (
        class(json!({"cpu": cpu, "nodeSelector": selector})),
        fleet(),
    );
    let membership = Membership::of(&class);
    let verdicts = nodes.nodes().map(|n| membership.verdict(n, &nodes));
    assert_eq!(
        verdicts.map(|v| v.to_string()).collect::<Vec<_>>(),
        [
            "is not a virtualization host",
            "lacks avx512f",
            "is available",
            "does not match cpu-vendor.node.kubevirt.io/Intel=true",
        ]
    );
}

#[test]
fn a_bad_selector_is_named_in_a_bounded_message() {
    let expression = json!({"key": "a", "operator": "é".repeat(50_000)});
    let spec = json!({"cpu": {"type": "Host"}, "nodeSelector": {"matchExpressions": [expression]}});
    let status = reconcile(&mut class(spec), &fleet());
    assert_eq!(status.phase, Phase::Pending);
    assert_condition(&status, Ready, "False InvalidSpec", "matchExpressions[0]");
    assert!(status.conditions[0].message.len() <= 4096);
    assert!(transitions(None, &status)[0].note.len() <= 1024);
}

#[test]
fn a_list_over_the_budget_is_cut_and_says_so() {
    let tight = EvalContext {
        name_budget: r#""haswell","icelake","#.len(),
        ..context()
    };
    let evaluation = evaluate(&exact_discovery(), &fleet(), &tight);
    assert_eq!(names(&evaluation.status), "haswell icelake");
    assert_eq!(evaluation.available, 3);
    assert_condition(&evaluation.status, Ready, "True", "first 2 of 3");
}

#[test]
fn a_terminating_class_keeps_its_status_and_names_its_users() {
    let mut class = discovery();
    let before = reconcile(&mut class, &fleet());
    class.metadata.deletion_timestamp = Some(NOW.into());
    let users: Vec<_> = (0..5000).map(|n| format!("ns/vm-{n:04}")).collect();
    let with_users = |class: &VirtualMachineClass, users| {
        let context = EvalContext { users, ..context() };
        evaluate(class, &index([]), &context).status
    };
    let status = with_users(&class, Some(&users));
    assert_eq!(
        (status.phase, names(&status)),
        (Phase::Terminating, names(&before))
    );
    assert_condition(&status, InUse, "True", "ns/vm-0009 and 4990 more");
    class.status = Some(status.clone());
    assert_eq!(with_users(&class, None), status);
    assert_eq!(with_users(&class, Some(&[])).conditions, before.conditions);
}

#[test]
fn events_mark_changes_only() {
    let mut class = discovery();
    let mut step = |nodes: &[(&str, &str)]| {
        let old = class.status.clone();
        let nodes = index(
            nodes
                .iter()
                .map(|(name, less)| node(name, "Haswell-noTSX", less)),
        );
        let events = transitions(old.as_ref(), &reconcile(&mut class, &nodes));
        events
            .iter()
            .map(|e| e.reason)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(step(&[("a", ""), ("b", "")]), "Discovered NodesWereUpdated");
    assert_eq!(step(&[("a", ""), ("b", "")]), "");
    assert_eq!(
        step(&[("a", ""), ("b", "-aes")]),
        "NodesWereUpdated Drifted"
    );
    assert_eq!(step(&[("b", "-aes")]), "AvailableNodesListEmpty NotReady");
    assert_eq!(
        step(&[("b", "")]),
        "NodesWereUpdated Ready Schedulable DriftEnded"
    );
}
