//! What can be checked without a cluster.

use std::fs;

use serde_json::{Value, json};

use crate::support::process::tool;
use crate::support::{Run, repository};

/// Values that between them use every branch of the templates.
pub(super) const VARIANTS: [&str; 5] = [
    "log.format=json",
    "agent.access=devicePlugin,agent.kubeletDir=/var/lib/kubelet,controller.serveV1alpha2=false",
    "agent.access=libvirtFiles,agent.libvirtDir=/run/libvirt-facts,agent.takeOver=true,webhooks.enabled=false",
    "openshift=true,fullnameOverride=cpus,commonLabels.team=virt,classes[0].name=a,classes[0].spec.cpu.type=Host",
    "agent.libvirtDir=/facts,webhooks.certManager.enabled=true,monitoring.alerts=true,monitoring.podMonitor=true,monitoring.dashboard=true,controller.watchVms=true,controller.perVmMetrics=false,controller.assume={storage,cluster}",
];

fn helm(command: &[&str], values: &str) -> Run {
    Run::of(tool("helm").args(command).args([
        "deploy/chart",
        "--namespace=hostcap",
        "--set",
        values,
    ]))
}

/// The objects of the chart, hooks included.
pub(super) fn render(values: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&helm(&["template", "hostcap"], values).exits(0).stdout).unwrap()
}

pub(super) fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

#[test]
#[ignore = "needs Helm"]
fn the_chart_lints_and_the_manifest_is_its_rendering() {
    for values in VARIANTS {
        helm(&["lint", "--strict"], values).exits(0);
    }
    Run::of(tool("scripts/render-manifest").arg("--check")).exits(0);
}

#[test]
#[ignore = "needs Helm"]
fn the_chart_refuses_values_that_cannot_work() {
    for (values, cause) in [
        ("agent.acess=privileged", "acess"),
        ("agent.access=root", "access"),
        ("agent.interval=soon", "interval"),
        ("controller.replicas=0", "replicas"),
        ("agent.takeOver=true", "need agent.libvirtDir"),
        ("agent.access=libvirtFiles", "need agent.libvirtDir"),
        ("fullnameOverride=Not_A_Name", "fullnameOverride"),
        (r"podLabels.app\.kubernetes\.io/name=other", "podLabels"),
        ("classes[0].name=a", "spec"),
        (
            "classes[0].name=a,classes[0].spec.cpu.type=Host,classes[1].name=a,classes[1].spec.cpu.type=Host",
            "two named a",
        ),
    ] {
        let errors = helm(&["template", "hostcap"], values).exits(1).stderr;
        assert!(errors.contains(cause), "{values}: {errors}");
    }
}

#[test]
#[ignore = "needs Helm"]
fn every_container_is_confined_and_has_arguments_that_the_binary_takes() {
    for values in VARIANTS {
        let objects = render(values);
        let pods = objects
            .iter()
            .filter_map(|object| object.pointer("/spec/template/spec"));
        let containers: Vec<_> = pods.map(|pod| &pod["containers"][0]).collect();
        assert_eq!(
            containers.len(),
            3 + usize::from(values.contains("classes"))
        );
        for container in containers {
            let security = &container["securityContext"];
            assert_eq!(security["readOnlyRootFilesystem"], true);
            let mounts = container["volumeMounts"].as_array().into_iter().flatten();
            mounts.for_each(|mount| assert_eq!(mount["readOnly"], true));
            let is_agent = container["name"] == "agent";
            if !is_agent || values.contains("agent.access") {
                assert_eq!(security["capabilities"]["drop"][0], "ALL");
                assert_eq!(security["privileged"], Value::Null);
            }
            if !is_agent || values.contains("libvirtFiles") {
                assert_eq!(security["runAsNonRoot"], true);
            }

            // Past its arguments, each stops at its mounts or the kubeconfig.
            let arguments = container["args"].as_array().unwrap().iter();
            let on_loopback = |argument: &Value| {
                let argument = argument.as_str().unwrap();
                argument
                    .split_once("0.0.0.0:")
                    .map_or(argument.into(), |(flag, _)| format!("{flag}127.0.0.1:0"))
            };
            let errors = crate::support::hostcap(arguments.map(on_loopback))
                .exits(2)
                .stderr;
            let causes = ["no kubeconfig", "/classes", "/libvirt"];
            assert!(
                causes.iter().any(|c| errors.contains(c)) && !errors.contains("--help"),
                "{errors}"
            );
        }
    }
}

#[test]
#[ignore = "needs Helm"]
fn the_agent_mounts_only_the_folders_that_it_is_given() {
    let agent_pod = |values| {
        let mut objects = render(values).into_iter();
        let daemon_set = objects.find(|object| object["kind"] == "DaemonSet");
        daemon_set.unwrap()["spec"]["template"]["spec"].take()
    };
    let plain = agent_pod("agent.access=privileged");
    assert_eq!(plain["volumes"], Value::Null);
    let probe = &plain["containers"][0]["startupProbe"];
    assert_eq!(probe["httpGet"]["path"], "/healthz");

    let volumes = &agent_pod("agent.kubeletDir=/srv/kubelet")["volumes"];
    let folder = json!({"path": "/srv/kubelet", "type": "Directory"});
    assert_eq!(volumes[0]["hostPath"], folder);
}

#[test]
#[ignore = "needs Helm"]
fn names_and_labels_reach_every_object() {
    let own = "fullnameOverride=cpus,commonLabels.team=virt,podLabels.tier=infra,agent.podLabels.tier=node";
    for values in VARIANTS {
        for object in render(&format!("{values},{own}")) {
            let name = object["metadata"]["name"].as_str().unwrap();
            assert!(name.starts_with("cpus-"), "{name}");
            assert_eq!(object["metadata"]["labels"]["team"], "virt", "{name}");
            // Only the names of the alerts' groups are not those of objects.
            if object["kind"] != "PrometheusRule" {
                assert!(!object.to_string().contains("hostcap-"), "{object}");
            }
            if let Some(labels) = object.pointer("/spec/template/metadata/labels") {
                let tier = if name == "cpus-agent" {
                    "node"
                } else {
                    "infra"
                };
                assert_eq!([&labels["team"], &labels["tier"]], ["virt", tier], "{name}");
                // A selector cannot change, so a label in it would block the next upgrade.
                assert_eq!(object.pointer("/spec/selector/matchLabels/team"), None);
            }
        }
    }
}

#[test]
#[ignore = "needs Helm"]
fn vms_are_watched_and_pods_readable_only_where_wanted() {
    for (served, setting, watches) in [
        ("v1", "auto", false),
        ("kubevirt.io/v1", "auto", true),
        ("internal.virtualization.deckhouse.io/v1", "auto", true),
        ("kubevirt.io/v1", "false", false),
        ("v1", "true", true),
    ] {
        let values = format!("controller.watchVms={setting},monitoring.alerts=true");
        let rendered = helm(&["template", "hostcap", "--api-versions", served], &values);
        let text = rendered.exits(0).stdout;
        for part in [
            "--watch-vms",
            "[pods, namespaces, persistent",
            "HostcapVmLostLastTarget",
        ] {
            assert_eq!(text.contains(part), watches, "{served} {setting}: {part}");
        }
    }
}

#[test]
fn the_chart_has_the_version_of_the_binary() {
    let chart: Value = serde_saphyr::from_str(&read("deploy/chart/Chart.yaml")).unwrap();
    assert_eq!(chart["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
    let application: Value = serde_saphyr::from_str(&read("deploy/argocd.yaml")).unwrap();
    let revision = &application["spec"]["source"]["targetRevision"];
    assert_eq!(revision, env!("CARGO_PKG_VERSION"));
}

pub(super) fn alerts(component: &str) -> Vec<Value> {
    let file = read(&format!("deploy/chart/alerts/{component}.yaml"));
    let rules: Value = serde_saphyr::from_str(&file).unwrap();
    rules["groups"][0]["rules"].as_array().unwrap().clone()
}

#[test]
fn every_alert_has_a_fix_and_a_test() {
    let (manual, tests) = (
        read("docs/monitoring.md"),
        read("tests/suite/deploy/alerts.yaml"),
    );
    for alert in [alerts("agent"), alerts("controller"), alerts("vms")].concat() {
        let name = alert["alert"].as_str().unwrap();
        assert!(manual.contains(&format!("| `{name}` |")), "{name}");
        assert!(tests.contains(name), "{name}");
    }
}

#[test]
#[ignore = "needs promtool"]
fn alerts_fire_on_faults_and_not_on_health() {
    Run::of(tool("promtool").args(["test", "rules", "tests/suite/deploy/alerts.yaml"])).exits(0);
}

#[test]
#[ignore = "needs actionlint and shellcheck"]
fn the_workflows_and_scripts_lint() {
    let files = |folder| {
        fs::read_dir(repository().join(folder))
            .unwrap()
            .map(|file| file.unwrap().path())
    };
    Run::of(tool("actionlint").args(files(".github/workflows"))).exits(0);
    let is_shell = |path: &_| {
        fs::read_to_string(path).is_ok_and(|text| text.starts_with("#!/usr/bin/env bash"))
    };
    Run::of(tool("shellcheck").args(files("scripts").filter(is_shell))).exits(0);
}

#[test]
fn the_binary_waits_as_long_for_a_discovery_as_the_chart() {
    let values: Value = serde_saphyr::from_str(&read("deploy/chart/values.yaml")).unwrap();
    let help = crate::support::hostcap(["controller", "--help"])
        .exits(0)
        .stdout;
    let after_flag = help.split_once("--settle").unwrap().1;
    let default = after_flag.split_once("[default:").unwrap().1.trim_start();
    assert!(default.starts_with(values["controller"]["settle"].as_str().unwrap()));
}
