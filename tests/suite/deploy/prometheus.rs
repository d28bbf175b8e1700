//! The dashboard and the alerts in a real Prometheus, which scrapes the controller and node_exporter.

use std::fs;
use std::net::SocketAddr;

use serde_json::{Value, json};

use super::chart;
use super::textfile::Timer;
use crate::support::installed::Installed;
use crate::support::instances::{self, PODS, instance, node_labels};
use crate::support::process::{Process, free_address, tool};
use crate::support::wait::{eventually, eventually_eq};
use crate::support::{Run, kubevirt};

#[test]
#[ignore = "needs etcd, kube-apiserver, kubectl, Helm, Prometheus and node_exporter"]
fn the_dashboard_has_data_and_a_lost_reserve_fires() {
    let cluster = Installed::start(&[
        "webhooks.enabled=false",
        "controller.watchVms=true",
        "monitoring.dashboard=true",
    ]);
    kubevirt::install(&cluster);
    for name in ["a", "b"] {
        instances::create_node(&cluster, name, node_labels(name, &["aes"]));
    }
    instances::run(&cluster, &instance("web", "a", "aes"));
    let controller = cluster.controller();
    let _controller = controller.start();

    let (timer, exporter) = (Timer::new(), free_address());
    let write = |hosts, flags| Run::of(timer.script(hosts).env("CAPACITY_FLAGS", flags));
    write("demo", "--cores 2 --memory 4Gi").exits(0);
    let _exporter = Process::spawn(
        tool("prometheus-node-exporter")
            .args(["--collector.disable-defaults", "--collector.textfile"])
            .arg("--collector.textfile.directory")
            .arg(timer.path("textfiles"))
            .arg(format!("--web.listen-address={exporter}")),
    );
    let prometheus = Prometheus::start(&cluster, controller.health, exporter);
    let both = ["controller", "node"];
    eventually_eq(|| prometheus.jobs("hostcap_reserve_kept == 1"), both);
    assert_eq!(prometheus.jobs("node_textfile_scrape_error == 0"), ["node"]);
    let firing =
        |name| prometheus.jobs(&format!("ALERTS{{alertname='{name}',alertstate='firing'}}"));
    assert!(firing("HostcapReserveLost").is_empty());

    let maps = cluster.list("/api/v1/configmaps");
    let is_dashboard = |map: &&Value| map["metadata"]["labels"]["grafana_dashboard"] == "1";
    let text = &maps.iter().find(is_dashboard).unwrap()["data"]["hostcap.json"];
    let dashboard: Value = serde_json::from_str(text.as_str().unwrap()).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    for target in panels.flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let query = target["expr"].as_str().unwrap().replace("$instance", ".*");
        // The controller is given no shape, and its one VM has a target.
        let is_for_file = query.contains("more_vms") || query.contains("without_target");
        for job in &both[usize::from(is_for_file)..] {
            let query = query.replace("$job", job);
            assert!(!prometheus.query(&query).is_empty(), "no data: {query}");
        }
    }

    cluster.create(PODS, &instances::pod("hog", "b", "60Gi"));
    eventually_eq(|| firing("HostcapReserveLost"), ["controller"]);
    write("demo", "--failures 11").exits(0);
    eventually_eq(|| firing("HostcapReserveLost"), both);
    assert!(firing("HostcapReserveUnknown").is_empty());

    write("down.invalid", "").exits(2);
    eventually_eq(|| firing("HostcapReserveUnknown"), ["node"]);
    eventually_eq(|| firing("HostcapReserveLost"), ["controller"]);
}

struct Prometheus {
    address: SocketAddr,
    _process: Process,
}

impl Prometheus {
    /// Has the chart's rules for VMs, each of which fires after a second.
    fn start(cluster: &Installed, controller: SocketAddr, exporter: SocketAddr) -> Self {
        let mut rules = chart::alerts("vms");
        for rule in &mut rules {
            rule["for"] = json!("1s");
        }
        let rules = json!({"groups": [{"name": "vms", "rules": rules}]});
        let job = |name, target: SocketAddr| {
            let targets = json!([{"targets": [target.to_string()]}]);
            json!({"job_name": name, "honor_labels": true, "static_configs": targets})
        };
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [cluster.save(&rules.to_string())],
            "scrape_configs": [job("controller", controller), job("node", exporter)],
        });
        let (address, file) = (free_address(), cluster.file("prometheus.yaml"));
        fs::write(&file, config.to_string()).unwrap();
        let mut process = Process::spawn(
            tool("prometheus")
                .arg("--config.file")
                .arg(file)
                .arg("--storage.tsdb.path")
                .arg(cluster.file("tsdb"))
                .arg(format!("--web.listen-address={address}")),
        );
        eventually("Prometheus is ready", || {
            assert!(process.is_running());
            process.log().contains("ready to receive web requests")
        });
        Self {
            address,
            _process: process,
        }
    }

    fn query(&self, query: &str) -> Vec<Value> {
        let server = format!("http://{}", self.address);
        let arguments = ["query", "instant", "--format=json", &server, query];
        let answer = Run::of(tool("promtool").args(arguments)).exits(0).json();
        answer.as_array().unwrap().clone()
    }

    /// The jobs of the series that a query gives, sorted.
    fn jobs(&self, query: &str) -> Vec<String> {
        let job = |series: &Value| series["metric"]["job"].as_str().unwrap().to_owned();
        let mut jobs: Vec<_> = self.query(query).iter().map(job).collect();
        jobs.sort();
        jobs
    }
}
