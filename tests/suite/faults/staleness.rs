//! Reads of VMs that go silent or are cut short. Neither may leave a yes standing.

use std::time::{Duration, Instant};

use super::proxy::{Fate, Proxy};
use crate::support::Run;
use crate::support::installed::{Installed, http_get};
use crate::support::instances::{self, instance, node_labels};
use crate::support::kubevirt;
use crate::support::wait::eventually_eq;

const DRAINABLE: &str = "hostcap_node_drainable{node=\"a\"}";
const CURRENT: &str = "hostcap_vm_watch_current";

/// More VMs and pods than one of the proxy's pages holds, all of which can leave `a`.
fn cluster() -> Installed {
    let cluster = Installed::start(&["webhooks.enabled=false", "controller.watchVms=true"]);
    kubevirt::install(&cluster);
    for name in ["a", "b"] {
        instances::create_node(&cluster, name, node_labels(name, &["aes"]));
    }
    for number in 0..5 {
        instances::run(&cluster, &instance(&format!("vm-{number}"), "a", "aes"));
    }
    cluster
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl and Helm"]
fn a_silent_connection_withdraws_the_gauges_within_thirty_seconds() {
    let cluster = cluster();
    let proxy = Proxy::start(&cluster);
    // A lost Lease would withdraw the gauges too, and so hide a watch that does not.
    let mut controller = cluster.controller().with(&["--lease-duration=600s"]);
    controller.kubeconfig = proxy.kubeconfig(&cluster, &controller.kubeconfig);
    let _process = controller.start();
    let holds_for = |seconds, series, value| {
        for _ in 0..seconds * 4 {
            assert_eq!(controller.metric(series), Some(value));
            std::thread::sleep(Duration::from_millis(250));
        }
    };
    eventually_eq(|| controller.metric(DRAINABLE), Some(1.0));
    proxy.cut();
    holds_for(32, DRAINABLE, 1.0);

    let silences: [fn(&str) -> Fate; 2] = [
        |_| Fate::Hang,
        |path| match path.contains("/pods?") && path.contains("watch=true") {
            true => Fate::Stall,
            false => Fate::Pass,
        },
    ];
    for silence in silences {
        let began = Instant::now();
        proxy.set(move |_, path| silence(path));
        proxy.freeze();
        eventually_eq(|| controller.metric(CURRENT), Some(0.0));
        println!("withdrawn after {:?}", began.elapsed());
        assert!(began.elapsed() < Duration::from_secs(30));
        let page = http_get(controller.health, "/metrics");
        for gauge in ["node_drainable", "vm_migration_targets", "vms"] {
            assert!(!page.contains(&format!("hostcap_{gauge}{{")), "{page}");
        }
        // A watch that begins and then says nothing must not bring them back.
        holds_for(12, CURRENT, 0.0);
        proxy.heal();
        eventually_eq(|| controller.metric(DRAINABLE), Some(1.0));
    }
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl and Helm"]
fn the_charts_assumption_reaches_the_gauges() {
    let mut on_claim = instance("db", "a", "aes");
    let claim = serde_json::json!({"name": "root", "persistentVolumeClaim": {"claimName": "root"}});
    on_claim["spec"]["volumes"] = vec![claim].into();
    // KubeVirt's own condition would show that the claim is shared.
    on_claim["status"]["conditions"] = serde_json::json!([]);
    let cluster = cluster();
    instances::run(&cluster, &on_claim);
    for (assumed, drainable) in [("networks", 0.0), ("storage", 1.0)] {
        let value = format!("controller.assume={{{assumed}}}");
        cluster
            .upgrade(&["webhooks.enabled=false", "controller.watchVms=true", &value])
            .exits(0);
        let controller = cluster.controller();
        let _process = controller.start();
        eventually_eq(|| controller.metric(DRAINABLE), Some(drainable));
    }
}

#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl and Helm"]
fn a_list_that_is_denied_or_cut_short_is_no_yes() {
    let cluster = cluster();
    let proxy = Proxy::start(&cluster);
    let kubeconfig = proxy.kubeconfig(&cluster, &cluster.kubeconfig());
    let run = |line: &str| {
        let mut command = cluster.command();
        command.env("KUBECONFIG", &kubeconfig);
        Run::of(command.args(line.split(' ')).arg("--cluster"))
    };
    let refuse = |code, words: [&'static str; 2]| {
        proxy.set(
            move |_, path| match words.iter().all(|it| path.contains(it)) {
                true => Fate::Refuse(code),
                false => Fate::Pass,
            },
        );
    };
    for drain in ["drain a", "check --drain a"] {
        let vouched = format!("{drain} --assume cluster");
        proxy.heal();
        run(drain).exits(0);
        refuse(404, ["/virtualmachineinstances?", "continue="]);
        run(&vouched).fails_with("404 in the midst of");
        refuse(403, ["/virtualmachineinstances?", ""]);
        let text = run(&vouched).exits(1).stdout;
        assert!(text.contains("virtualmachineinstances"), "{text}");
        for (code, words) in [
            (404, ["pods", "continue="]),
            (403, ["resourcequotas", ""]),
            (500, ["poddisruptionbudgets", ""]),
            (404, ["virtualmachineinstancemigrations", ""]),
        ] {
            refuse(code, words);
            let text = run(drain).exits(1).stdout;
            assert!(text.contains(words[0]), "{text}");
            run(&vouched).exits(0);
        }
    }
    refuse(403, ["/virtualmachineinstances?", ""]);
    assert!(run("check").exits(1).stdout.contains("the running VMs"));
    let nodes = cluster.kubectl(["get", "nodes", "-o", "json"]).exits(0);
    let diff = format!("diff {}", cluster.save(&nodes.stdout).display());
    run(&diff).fails_with("cannot see the running VMs");

    // Files beside --cluster do not hide the cluster's own pods.
    proxy.heal();
    let one = cluster.save(&instance("vm-0", "a", "aes").to_string());
    let text = run(&format!("drain a --vms {}", one.display()))
        .exits(1)
        .stdout;
    assert!(text.contains("default/vm-4"), "{text}");
}
