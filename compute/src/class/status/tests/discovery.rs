use super::*;
use crate::class::ConditionType::{Discovered, Drifted, MigrationSafe, Ready};
use crate::class::{PROFILE_ANNOTATION, REDISCOVER_ANNOTATION};

fn old() -> Node {
    node("old", "Haswell-noTSX", "")
}

fn new() -> Node {
    node("new", "Icelake-Server-noTSX", "")
}

#[test]
fn freezes_the_intersection_and_then_only_the_nodes_move() {
    let mut class = discovery();
    let first = reconcile(&mut class, &index([old(), new()]));
    assert_eq!(first.cpu_features.enabled, old().guest().unwrap().features);
    assert_eq!(model(&first), "Haswell-noTSX");
    assert_condition(&first, Drifted, "False PoolUnchanged", "");

    let richer = reconcile(&mut class, &index([new()]));
    assert_condition(&richer, Drifted, "True FeaturesGained", "adx");
    assert!(richer.cpu_features.not_enabled_common.contains("avx512f"));

    let poorer = reconcile(
        &mut class,
        &index([node("old", "Haswell-noTSX", "-aes"), new()]),
    );
    assert_eq!(names(&poorer), "new");
    assert_condition(&poorer, Drifted, "True FeaturesLost", "aes, because of old");

    let no_model = without(old(), &keys::CPU_MODEL.key("Haswell-noTSX"));
    let unlabelled = reconcile(&mut class, &index([no_model, new()]));
    assert_eq!(names(&unlabelled), "new");
    assert_condition(&unlabelled, Drifted, "True ModelLost", "because of old");

    for later in [
        richer,
        poorer,
        unlabelled,
        reconcile(&mut class, &index([])),
    ] {
        assert_eq!(later.cpu_model, first.cpu_model);
        assert_eq!(later.cpu_features.enabled, first.cpu_features.enabled);
    }
}

#[test]
fn either_copy_restores_the_other() {
    let mut class = discovery();
    let first = reconcile(&mut class, &index([old(), new()]));
    let (record, richer) = (class.metadata.annotations.clone(), index([new()]));
    class.status = None;
    assert_eq!(reconcile(&mut class, &richer).cpu_model, first.cpu_model);
    class.metadata.annotations.clear();
    reconcile(&mut class, &richer);
    assert_eq!(class.metadata.annotations, record);
}

#[test]
fn adopts_deckhouses_status_and_gives_it_a_model() {
    let mut class = discovery();
    let enabled = old().guest().unwrap().features.clone();
    let status =
        json!({"phase": "Ready", "cpuFeatures": {"enabled": enabled}, "availableNodes": ["new"]});
    class.status = serde_json::from_value(status).unwrap();
    let status = reconcile(&mut class, &index([new()]));
    assert_eq!(
        (model(&status), &status.cpu_features.enabled),
        ("Haswell-noTSX", &enabled)
    );
}

#[test]
fn a_damaged_record_is_never_replaced_by_a_new_discovery() {
    let mut class = discovery();
    let first = reconcile(&mut class, &index([old(), new()]));
    for damaged in [
        "{",
        "[]",
        r#"{"features":[]}"#,
        r#"{"features":["aes"],"cpuModel":{"name":""}}"#,
        r#"{"features":["aes"],"cpuModel":{"name":"Penryn","require":["avx"]}}"#,
        r#"{"features":["aes"],"cpuModel":{"name":"Penryn","disable":["aes"]}}"#,
    ] {
        annotate(&mut class, FROZEN_ANNOTATION, damaged);
        let status = reconcile(&mut class, &index([new()]));
        assert_condition(&status, Ready, "False InvalidSpec", FROZEN_ANNOTATION);
        assert_eq!(class.metadata.annotation(FROZEN_ANNOTATION), Some(damaged));
    }
    class.metadata.annotations.clear();
    assert_eq!(
        reconcile(&mut class, &index([new()])).cpu_model,
        first.cpu_model
    );
}

#[test]
fn each_new_request_discovers_once() {
    let mut class = discovery();
    reconcile(&mut class, &index([old()]));
    annotate(&mut class, REDISCOVER_ANNOTATION, "1");
    let joining = bare("joining", &[("hostcap.io/kvm", "true")]);
    let waiting = reconcile(&mut class, &index([new(), joining]));
    assert_eq!(
        (model(&waiting), waiting.phase),
        ("Haswell-noTSX", Phase::Ready)
    );
    assert_condition(&waiting, Discovered, "True RediscoveryPending", "joining");

    let expected = "Icelake-Server-noTSX";
    assert_eq!(model(&reconcile(&mut class, &index([new()]))), expected);
    assert_eq!(model(&reconcile(&mut class, &index([old()]))), expected);
    class.metadata.annotations.remove(REDISCOVER_ANNOTATION);
    assert_eq!(model(&reconcile(&mut class, &index([old()]))), expected);
}

#[test]
fn waits_for_unlabelled_and_stale_nodes_but_not_for_arm64() {
    let kvm = ("hostcap.io/kvm", "true");
    let mut rebooted = new();
    (rebooted.boot_id, rebooted.probed_boot_id) = (Some("2".into()), Some("1".into()));
    let arm = || bare("arm", &[kvm, (keys::ARCH, "arm64")]);
    let mut class = discovery();
    let status = reconcile(
        &mut class,
        &index([old(), bare("joining", &[kvm]), rebooted, arm()]),
    );
    assert_condition(&status, Discovered, "False WaitingForNodes", "on joining.");
    assert_condition(&status, Discovered, "False", "boot on new.");
    assert_condition(&status, Ready, "False NoCpuFeaturesEnabled", "");
    assert!(class.metadata.annotations.is_empty());

    let only_arm = reconcile(&mut class, &index([arm()]));
    assert_condition(&only_arm, Discovered, "False DiscoveryFailed", "");
    assert_eq!(names(&reconcile(&mut class, &index([old(), arm()]))), "old");
}

#[test]
fn only_a_result_that_has_held_is_frozen() {
    let attempt = |nodes: &NodeIndex, settled| {
        let context = EvalContext {
            settled,
            settle_time: Duration::from_secs(60),
            ..context()
        };
        evaluate(&discovery(), nodes, &context)
    };
    let (half, whole) = (index([new()]), index([new(), old()]));
    let first = attempt(&half, Settled::None);
    assert_condition(&first.status, Discovered, "False Settling", "same for 60s");
    let held = first.candidate.unwrap();
    assert!(attempt(&whole, Settled::Only(&held)).record.is_none());
    assert!(attempt(&half, Settled::Only(&held)).record.is_some());
}

#[test]
fn invtsc_is_enabled_but_filters_no_node() {
    let mut class = exact_discovery();
    let status = reconcile(&mut class, &index([node("a", "Haswell-noTSX", "+invtsc")]));
    assert!(status.cpu_features.enabled.contains("invtsc"));
    assert!(
        !status
            .cpu_model
            .as_ref()
            .unwrap()
            .require
            .contains("invtsc")
    );
    assert_condition(&status, MigrationSafe, "False HazardousFeatures", "invtsc");
    assert_eq!(names(&reconcile(&mut class, &index([old()]))), "old");
}

#[test]
fn the_safe_profile_leaves_out_hazards_and_refuses_mixed_vendors() {
    let mut class = discovery();
    annotate(&mut class, PROFILE_ANNOTATION, "saef");
    let tsx = || node("tsx", "Haswell", "+invtsc");
    assert_condition(
        &reconcile(&mut class, &index([tsx()])),
        Discovered,
        "False",
        "saef",
    );

    annotate(&mut class, PROFILE_ANNOTATION, "safe");
    let status = reconcile(&mut class, &index([tsx(), node("amd", "EPYC", "")]));
    assert_eq!(status.phase, Phase::Pending);
    assert_condition(&status, Discovered, "False MixedVendors", "AMD, Intel");

    let status = reconcile(&mut class, &index([tsx()]));
    assert_eq!(
        status.cpu_features.not_enabled_common.to_string(),
        "hle, invtsc, rtm"
    );
    assert_eq!(model(&status), "Haswell-noTSX");
    assert_condition(&status, MigrationSafe, "True", "");
    assert_condition(&status, Drifted, "False", "");
}

#[test]
fn a_profile_set_later_waits_for_a_rediscovery() {
    let (mut class, nodes) = (exact_discovery(), index([node("tsx", "Haswell", "")]));
    reconcile(&mut class, &nodes);
    annotate(&mut class, PROFILE_ANNOTATION, "safe");
    let status = reconcile(&mut class, &nodes);
    assert_eq!(model(&status), "Haswell");
    assert_condition(&status, Drifted, "True ProfileChanged", "hle, rtm");
}

#[test]
fn the_pool_does_not_limit_placement_and_the_model_waits_for_nodes() {
    let pool = json!({"nodeSelector": {"matchLabels": {"pool": "yes"}}});
    let cpu = json!({"type": "Discovery", "discovery": pool});
    let mut class = class(json!({"cpu": cpu, "nodeSelector": {"matchLabels": {"vms": ""}}}));
    let mut nodes = index([labelled(old(), "pool", "yes")]);
    let status = reconcile(&mut class, &nodes);
    assert_eq!((model(&status), status.phase), ("", Phase::Pending));
    assert_condition(&status, Discovered, "True", "");

    nodes.apply(labelled(new(), "vms", "").into());
    let status = reconcile(&mut class, &nodes);
    assert_eq!((model(&status), &*names(&status)), ("Haswell-noTSX", "new"));
}

#[test]
fn having_no_shared_model_is_frozen_too() {
    let only = |node, model| {
        labelled(
            without(node, "cpu-model"),
            &keys::CPU_MODEL.key(model),
            "true",
        )
    };
    let (a, b) = (only(old(), "Nehalem"), only(new(), "Westmere"));
    let mut class = discovery();
    let status = reconcile(&mut class, &index([a.clone(), b]));
    assert_eq!((model(&status), &*names(&status)), ("", "new old"));
    assert_condition(&status, MigrationSafe, "False NoCommonModel", "");
    let alone = index([a]);
    assert_eq!(model(&reconcile(&mut class, &alone)), "");
    class.metadata.annotations.clear();
    assert_eq!(model(&reconcile(&mut class, &alone)), "");
}

#[test]
fn labels_that_omit_the_basics_do_not_get_them_disabled() {
    let basics = &Catalog::builtin().model("Penryn").unwrap().libvirt;
    let labels = old().labels.to_map().into_iter();
    let beyond = labels.filter(|(key, _)| {
        !keys::CPU_FEATURE
            .strip(key)
            .is_some_and(|f| basics.contains(f))
    });
    let status = reconcile(&mut discovery(), &index([Node::new("a", beyond.collect())]));
    let model = status.cpu_model.unwrap();
    assert_eq!(
        (&*model.name, &model.disable & basics),
        ("Haswell-noTSX", FeatureSet::new())
    );
}

#[test]
fn s390x_gets_its_newest_shared_model() {
    let models = ["z13", "gen15a-base", "z14"].map(|model| keys::CPU_MODEL.key(model));
    let keys = models.into_iter().chain([keys::CPU_FEATURE.key("vx")]);
    let node = Node::new("z", keys.map(|key| (key, "true")).collect());
    let nodes = index([node]);
    assert_eq!(model(&reconcile(&mut discovery(), &nodes)), "gen15a-base");
    let mut listed = class(json!({"cpu": {"type": "Features", "features": ["vx"]}}));
    assert_eq!(model(&reconcile(&mut listed, &nodes)), "z13");
}
