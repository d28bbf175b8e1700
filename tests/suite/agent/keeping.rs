use std::time::Instant;

use super::*;
use crate::support::installed::Container;
use crate::support::wait::{eventually, eventually_eq};

fn await_good_probe(agent: &Container) {
    let asked = Instant::now();
    eventually("a probe succeeds", || {
        let waited = asked.elapsed().as_secs_f64();
        (agent.metric("hostcap_probe_age_seconds")).is_some_and(|age| age < waited)
    });
}

pub(super) fn restores_edits_and_follows_the_host(cluster: &Installed) {
    let mut capture = Capture::of_icelake(cluster);
    cluster.create_node("kept", json!({}));

    // With the chart's interval of minutes, only the watch can explain these.
    let agent = cluster.agent("kept", &capture.path);
    let mut process = agent.start();
    let all = labels(cluster, "kept");
    set_labels(
        cluster,
        "kept",
        json!({AVX2: "false", AVX512F: null, "hostcap.io/kvm": "no"}),
    );
    eventually_eq(|| labels(cluster, "kept"), all.clone());
    cluster.delete(NODES, "kept");
    process.wait_for_log("there is no Node named");
    assert!(cluster.get(NODES, "kept").is_null());
    cluster.create_node("kept", json!({}));
    eventually_eq(|| labels(cluster, "kept"), all.clone());
    process.signal("TERM");
    assert_eq!(process.wait(), Some(0));
    let watches = cluster
        .requests()
        .into_iter()
        .filter(|r| r["verb"] == "watch");
    let watched: Vec<_> = watches
        .filter(|r| r["objectRef"]["resource"] == "nodes")
        .collect();
    assert!(!watched.is_empty() && watched.iter().all(|r| r["objectRef"]["name"] == "kept"));

    // A restart, a change that is none of its business and failed probes write nothing.
    let writes_before = writes(cluster, "kept");
    let agent = agent.with(&["--interval=100ms"]);
    let process = agent.start();
    let log = process.log();
    for zone in [Some("east"), None] {
        set_labels(cluster, "kept", json!({"zone": zone}));
        await_good_probe(&agent);
    }
    assert_eq!(process.log(), log, "an idle agent logs nothing");
    replace_file(&capture.path, "");
    eventually("probes fail", || {
        agent.metric("hostcap_probe_failures_total") >= Some(3.0)
    });
    assert_eq!(writes(cluster, "kept"), writes_before);
    assert_eq!(process.log().matches("the probe failed").count(), 1);

    set_labels(cluster, "kept", json!({AVX2: null}));
    eventually_eq(|| labels(cluster, "kept"), all);

    cluster.stop_apiserver();
    capture.reboot_without("avx512f");
    process.wait_for_log("cannot label the Node");
    let once = agent.clone().with(&["--once"]).run();
    once.fails_with("cannot reach the API server");
    cluster.start_apiserver();
    eventually("the lost feature's label goes", || {
        !labels(cluster, "kept").contains_key(AVX512F)
    });
    assert_eq!(annotations(cluster, "kept")[BOOT_ID], "boot-2");
}
