//! The life of a VM under the chart's webhooks, on a real API server.

use serde_json::{Value, json};

use super::world::{launcher, migratable, node};
use super::{
    DEFAULT, FRACTION, File, add_classes, class, refused, sized, start, template, whole_cores,
};
use crate::support::cluster::{CLASSES, Cluster};
use crate::support::instances::{PODS, host_model_selector, pod};
use crate::support::kubevirt::{INSTANCES, VMS, instance, instancetype, vm};
use crate::support::wait::eventually;

#[test]
#[ignore = "needs a cluster"]
fn a_vm_follows_its_class_and_can_always_be_stopped() {
    let hosts = ["skylake-1", "skylake-2", "icelake-1", "milan-1"];
    let (cluster, controller) = start(Cluster::start(), &[], &hosts);
    let on = |name, hosts: &[&str]| {
        let expression =
            json!({"key": "kubernetes.io/hostname", "operator": "In", "values": hosts});
        class(
            name,
            json!({
                "cpu": {"type": "Model", "model": "Westmere"},
                "nodeSelector": {"matchExpressions": [expression]},
                "tolerations": [{"key": name, "operator": "Exists"}],
                "sizingPolicies": whole_cores(),
            }),
        )
    };
    add_classes(
        &cluster,
        &[
            class(
                "wide",
                json!({"cpu": {"type": "Features", "features": ["avx512f"]}}),
            ),
            on("pair", &["skylake-1", "skylake-2"]),
            on("alone", &["skylake-1"]),
            on("across", &["skylake-1", "milan-1"]),
        ],
    );
    the_webhook_agrees_with_render(&cluster);
    a_namespace_opts_in_to_the_default(&cluster);
    a_running_instance_keeps_a_migration_target(&cluster);
    pod_affinity_counts_for_a_running_instance(&cluster);
    a_vm_with_an_instancetype_gets_its_class(&cluster);
    a_hotplug_stays_live(&cluster);
    a_host_model_instance_is_judged_by_its_pod(&cluster);
    an_edited_class_refuses_only_a_new_size(&cluster);

    drop(controller);
    an_outage_blocks_only_what_the_class_sets(&cluster);
}

fn relabel(class: Option<&str>) -> Value {
    json!({"metadata": {"labels": {"hostcap.io/class": class}}})
}

fn in_template(change: Value) -> Value {
    json!({"spec": {"template": {"spec": change}}})
}

#[track_caller]
fn patch_is_refused(cluster: &Cluster, name: &str, patch: Value, cause: &str) {
    let error = cluster.try_patch(VMS, name, patch).unwrap_err().to_string();
    assert!(error.contains(cause), "no {cause:?} in {error}");
}

fn the_webhook_agrees_with_render(cluster: &Cluster) {
    let mut own = sized(2, "2Gi");
    own["tolerations"] = json!([{"key": "own", "operator": "Exists"}]);
    own["domain"]["cpu"]["features"] = json!([{"name": "pku"}]);
    let manifest = |class| vm("a", Some(class), own.clone());
    let rendered = |class| {
        let file = File::of(manifest(class));
        cluster
            .hostcap(["render", file.path(), "--cluster", "-ojson"])
            .exits(0)
            .json()
    };
    cluster.apply(manifest("wide"));
    let created = cluster.get(VMS, "a");
    assert_eq!(created["spec"], rendered("wide")["spec"]);
    assert_eq!(
        template(&created)["domain"]["cpu"]["features"][1]["name"],
        "avx512f"
    );

    // Each way of sending the manifest again leaves the VM as it is.
    let file = File::of(manifest("wide"));
    for command in [&["apply", "--server-side"][..], &["apply"], &["replace"]] {
        cluster
            .kubectl([command, &["-f", file.path()]].concat())
            .exits(0);
        assert_eq!(
            cluster.get(VMS, "a")["metadata"]["generation"],
            1,
            "{command:?}"
        );
    }
    let moved = cluster.patch(VMS, "a", relabel(Some("pair")));
    assert_eq!(moved["spec"], rendered("pair")["spec"]);
    let halved = cluster.patch(
        VMS,
        "a",
        json!({"metadata": {"annotations": {FRACTION: "25%"}}}),
    );
    assert_eq!(
        template(&halved)["domain"]["resources"]["requests"]["cpu"],
        "500m"
    );

    let own_model = in_template(json!({"domain": {"cpu": {"model": "Nehalem"}}}));
    patch_is_refused(cluster, "a", own_model, "the class gives \"Westmere\"");
    patch_is_refused(cluster, "a", relabel(Some("gone")), "no class \"gone\"");
    patch_is_refused(cluster, "a", relabel(Some("../a")), "no class \"../a\"");
    let typed = json!({"spec": {"instancetype": {"name": "u1.small"}}});
    cluster.apply(instancetype("u1.small", 1, "2Gi"));
    patch_is_refused(cluster, "a", typed, "conflicts with its instancetype");

    let released = cluster.patch(VMS, "a", relabel(None));
    assert_eq!(*template(&released), own);
    assert_eq!(
        released["metadata"]["annotations"],
        json!({FRACTION: "25%"})
    );

    own["nodeSelector"] = json!({"zone": "moon"});
    let warning = cluster
        .try_apply(vm("nowhere", Some("wide"), own))
        .exits(0)
        .stderr;
    assert!(
        warning.contains("cannot start: of the nodes, none takes it")
            && warning.contains("zone=moon"),
        "{warning}"
    );
}

fn a_namespace_opts_in_to_the_default(cluster: &Cluster) {
    let unlabelled = |name| vm(name, None, sized(1, "1Gi"));
    let opt_in = |value: Option<&str>| {
        let labels = json!({"metadata": {"labels": {"hostcap.io/default-class": value}}});
        cluster.patch("/api/v1/namespaces", "default", labels);
        let file = File::of(unlabelled("probe"));
        eventually("admission sees the namespace's label", || {
            let run = cluster.kubectl(["create", "--dry-run=server", "-ojson", "-f", file.path()]);
            (run.stdout + &run.stderr).contains("hostcap.io/class") == value.is_some()
        });
    };
    cluster.create(VMS, &unlabelled("earlier"));
    opt_in(Some("true"));
    refused(
        cluster.try_apply(unlabelled("later")),
        "no class is the default",
    );
    cluster.patch(
        CLASSES,
        "pair",
        json!({"metadata": {"annotations": {DEFAULT: "true"}}}),
    );
    let later = cluster.create(VMS, &unlabelled("later"));
    assert_eq!(later["metadata"]["labels"]["hostcap.io/class"], "pair");
    assert_eq!(template(&later)["domain"]["cpu"]["model"], "Westmere");
    assert_eq!(
        cluster.patch(VMS, "later", relabel(None))["spec"],
        later["spec"]
    );

    let earlier = cluster.patch(VMS, "earlier", in_template(sized(2, "1Gi")));
    assert_eq!(*template(&earlier), sized(2, "1Gi"));
    opt_in(None);
}

fn a_running_instance_keeps_a_migration_target(cluster: &Cluster) {
    let running = cluster.create(
        VMS,
        &vm("running", Some("pair"), migratable(sized(1, "1Gi"))),
    );
    cluster.create(INSTANCES, &instance(&running, "skylake-1"));
    let refusal = "with no migration target: of the other nodes, none";
    patch_is_refused(cluster, "running", relabel(Some("alone")), refusal);
    patch_is_refused(
        cluster,
        "running",
        relabel(Some("across")),
        "from Intel to AMD",
    );
    cluster.patch(VMS, "running", relabel(Some("wide")));

    let plan = cluster
        .hostcap(["adopt", "--cluster", "-n", "default"])
        .exits(0)
        .stdout;
    let row = plan
        .lines()
        .find(|line| line.starts_with("  default/running"))
        .unwrap();
    assert_eq!(
        row.split_whitespace().collect::<Vec<_>>()[1..4],
        ["restart", "wide", "yes"]
    );

    let mut stopped = relabel(Some("alone"));
    stopped["spec"] = json!({"runStrategy": "Halted"});
    cluster.patch(VMS, "running", stopped);
}

fn pod_affinity_counts_for_a_running_instance(cluster: &Cluster) {
    let shy = cluster.create(VMS, &vm("shy", Some("pair"), migratable(sized(1, "1Gi"))));
    cluster.create(INSTANCES, &instance(&shy, "skylake-1"));
    let mut rival = pod("rival", "skylake-2", "1Gi");
    rival["metadata"]["labels"] = json!({"app": "rival"});
    cluster.create(PODS, &rival);
    let avoiding = |app| {
        let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"});
        in_template(
            json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}),
        )
    };
    patch_is_refused(cluster, "shy", avoiding("rival"), "anti-affinity");
    cluster.patch(VMS, "shy", avoiding("absent"));
}

fn a_vm_with_an_instancetype_gets_its_class(cluster: &Cluster) {
    let policy = json!({"cores": {"min": 1, "max": 4}});
    let spec = json!({"cpu": {"type": "Model", "model": "Westmere"}, "sizingPolicies": [policy]});
    add_classes(cluster, &[class("small", spec)]);
    cluster.apply(instancetype("u1.large", 8, "16Gi"));
    cluster.apply(json!({
        "apiVersion": "instancetype.kubevirt.io/v1beta1", "kind": "VirtualMachinePreference",
        "metadata": {"name": "wide", "namespace": "default"},
        "spec": {"cpu": {"preferredCPUFeatures": [{"name": "avx512f"}]}},
    }));
    let mut typed = vm("typed", Some("small"), json!({}));
    typed["spec"]["instancetype"] = json!({"name": "u1.small"});
    typed["spec"]["preference"] = json!({"kind": "VirtualMachinePreference", "name": "wide"});
    let warnings = cluster.try_apply(typed).exits(0).stderr;
    assert!(
        warnings.contains("confines the VM to 3 of the 4 nodes"),
        "{warnings}"
    );
    let domain = json!({"cpu": {"model": "Westmere"}, "devices": {}});
    assert_eq!(template(&cluster.get(VMS, "typed"))["domain"], domain);
    let larger = json!({"spec": {"instancetype": {"name": "u1.large"}}});
    patch_is_refused(cluster, "typed", larger, "no policy covers 8 cores");
    let plan = cluster.hostcap(["adopt", "--cluster", "--name=typed", "-ojson"]);
    assert_eq!(plan.exits(0).json()["vms"][0]["state"], "moved");
}

fn a_hotplug_stays_live(cluster: &Cluster) {
    let sockets = |count| json!({"domain": {"cpu": {"sockets": count}}});
    let created = cluster.create(VMS, &vm("plugged", Some("pair"), sockets(2)));
    cluster.create(INSTANCES, &instance(&created, "skylake-1"));
    let request = |vm: Value| template(&vm)["domain"]["resources"]["requests"]["cpu"].clone();
    assert_eq!(
        request(cluster.patch(VMS, "plugged", in_template(sockets(4)))),
        "2"
    );
    cluster.delete(INSTANCES, "plugged");
    assert_eq!(
        request(cluster.patch(VMS, "plugged", in_template(sockets(6)))),
        "6"
    );
}

fn a_host_model_instance_is_judged_by_its_pod(cluster: &Cluster) {
    add_classes(cluster, &[class("host", json!({"cpu": {"type": "Host"}}))]);
    let created = cluster.create(VMS, &vm("moved", Some("host"), migratable(sized(1, "1Gi"))));
    let running = cluster.create(INSTANCES, &instance(&created, "icelake-1"));
    let back = in_template(json!({"nodeSelector": {"kubernetes.io/hostname": "skylake-2"}}));
    patch_is_refused(cluster, "moved", back.clone(), "no migration target");
    let pod = launcher(&running, host_model_selector(&node("skylake-2")));
    cluster.create("/api/v1/namespaces/default/pods", &pod);
    cluster.patch(VMS, "moved", back);
}

fn an_edited_class_refuses_only_a_new_size(cluster: &Cluster) {
    cluster.create(VMS, &vm("large", Some("alone"), sized(8, "8Gi")));
    let policies = json!([{"cores": {"min": 1, "max": 4}}]);
    cluster.patch(
        CLASSES,
        "alone",
        json!({"spec": {"sizingPolicies": policies}}),
    );
    let hotplug = |name: &str| in_template(json!({"volumes": [{"name": name}]}));
    let plugged = cluster.patch(VMS, "large", hotplug("first"));
    assert_eq!(
        template(&plugged)["domain"]["resources"]["requests"]["cpu"],
        "8"
    );
    patch_is_refused(
        cluster,
        "large",
        in_template(sized(6, "8Gi")),
        "try 4 cores (CPU request not set by the class), 8Gi",
    );

    // Any update of the template brings in an edit of the class.
    let zone = json!({"spec": {"nodeSelector": {"matchLabels": {"zone": "a"}}}});
    cluster.patch(CLASSES, "alone", zone);
    let no_model = in_template(json!({"domain": {"cpu": {"model": null}}}));
    let plugged = cluster.patch(VMS, "large", no_model);
    assert_eq!(template(&plugged)["nodeSelector"], json!({"zone": "a"}));
    assert_eq!(template(&plugged)["domain"]["cpu"]["model"], "Westmere");

    // A class that is being deleted, or is gone, takes no new VM and leaves the old ones be.
    eventually("the class has its finalizer", || {
        !cluster.get(CLASSES, "alone")["metadata"]["finalizers"].is_null()
    });
    cluster.delete(CLASSES, "alone");
    refused(
        cluster.try_apply(vm("new", Some("alone"), sized(1, "1Gi"))),
        "being deleted",
    );
    cluster.patch(CLASSES, "alone", json!({"metadata": {"finalizers": null}}));
    assert!(cluster.get(CLASSES, "alone").is_null());
    assert_eq!(
        cluster.patch(VMS, "large", hotplug("first"))["spec"],
        plugged["spec"]
    );
    let again = cluster.patch(VMS, "large", hotplug("second"));
    assert_eq!(template(&again)["affinity"], template(&plugged)["affinity"]);
    assert_eq!(template(&again)["domain"], template(&plugged)["domain"]);
}

fn an_outage_blocks_only_what_the_class_sets(cluster: &Cluster) {
    let closed = "failed calling webhook";
    refused(
        cluster.try_apply(vm("new", Some("pair"), sized(1, "1Gi"))),
        closed,
    );
    let fraction = json!({"metadata": {"annotations": {FRACTION: "5%"}}});
    for change in [
        in_template(sized(2, "1Gi")),
        relabel(Some("wide")),
        relabel(None),
        fraction,
    ] {
        patch_is_refused(cluster, "later", change, closed);
    }
    cluster.create(VMS, &vm("classless", None, sized(1, "1Gi")));
    cluster.patch(VMS, "classless", in_template(sized(2, "1Gi")));

    cluster.patch(VMS, "later", json!({"spec": {"runStrategy": "Halted"}}));
    let held = json!({"metadata": {"finalizers": ["kubevirt.io/hold"], "labels": {"a": "b"}}});
    cluster.patch(VMS, "later", held);
    cluster.delete(VMS, "later");
    let mut last = in_template(json!({"volumes": []}));
    last["metadata"] = json!({"finalizers": null});
    cluster.patch(VMS, "later", last);
    assert!(cluster.get(VMS, "later").is_null());
}
