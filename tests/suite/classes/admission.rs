//! Classes on a real API server, with the chart's webhooks.

use std::process::Command;

use serde_json::{Value, json};

use super::{DEFAULT, File, add_classes, class, refused, sized_class, start, text};
use crate::support::Run;
use crate::support::cluster::{CLASSES, Cluster};
use crate::support::installed::Installed;

const OLD_CLASSES: &str = "/apis/virtualization.deckhouse.io/v1alpha2/virtualmachineclasses";

#[test]
#[ignore = "needs a cluster"]
fn classes_are_validated_and_converted() {
    let values = ["controller.serveV1alpha2=true"];
    let (cluster, controller) = start(Cluster::start(), &values, &["skylake-1"]);
    bad_requests_affect_only_themselves(&cluster);
    the_schema_ties_each_field_to_its_type(&cluster);
    the_webhook_refuses_and_warns(&cluster);
    a_round_trip_loses_nothing(&cluster);
    the_columns_show_type_model_and_safety(&cluster);

    drop(controller);
    cluster.patch(
        CLASSES,
        "found",
        json!({"metadata": {"labels": {"a": "b"}}}),
    );
    let run = cluster.try_apply(sized_class("unchecked", &json!([])));
    refused(run, "failed calling webhook");
}

fn bad_requests_affect_only_themselves(cluster: &Installed) {
    let secret = cluster.get("/api/v1/namespaces/hostcap/secrets", "hostcap-tls");
    let encoded = File::of(text(&secret["data"]["ca.crt"]));
    let ca = File::of(Run::of(Command::new("base64").args(["-d", encoded.path()])).stdout);
    let post = |path: &str, body: &File| {
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            "--cacert",
            ca.path(),
            "--data-binary",
        ]);
        curl.args([
            format!("@{}", body.path()),
            format!("https://{}{path}", cluster.webhooks),
        ]);
        Run::of(&mut curl).json()["response"].take()
    };
    let review = |kind: &str, object: Value| {
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "uid": "1", "operation": "CREATE", "userInfo": {}, "object": object,
            "kind": {"group": "", "version": "v1", "kind": kind},
            "resource": {"group": "", "version": "v1", "resource": "things"},
        }})
    };
    let odd = json!({"metadata": {"name": "a"}, "spec": 7});
    let bodies = [
        (File::of(""), "no review"),
        (File::of("[".repeat(100_000)), "no review"),
        (
            File::of(r#"{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}"#),
            "Request",
        ),
        (File::of(review("Pod", odd.clone())), "admits only"),
        (File::of(" ".repeat((7 << 20) + 1)), "at most 7 MiB"),
    ];
    for (path, kind) in [
        ("/validate-class", "VirtualMachineClass"),
        ("/mutate-vm", "VirtualMachine"),
    ] {
        let unreadable = (
            File::of(review(kind, odd.clone())),
            "spec: the value must be an object",
        );
        for (body, cause) in bodies.iter().chain([&unreadable]) {
            let response = post(path, body);
            assert_eq!(response["allowed"], false);
            assert!(
                text(&response["status"]["message"]).contains(cause),
                "{response}"
            );
        }
    }
    assert_eq!(
        post("/convert", &bodies[1].0)["result"]["status"],
        "Failure"
    );

    // The largest update that the API server can send is still judged.
    let mut large = sized_class("large", &json!([]));
    large["status"] = json!({"availableNodes": vec!["n".repeat(61); 48_000]});
    let mut update = review("VirtualMachineClass", large.clone());
    update["request"]["oldObject"] = large;
    assert_eq!(post("/validate-class", &File::of(update))["allowed"], true);
}

fn the_schema_ties_each_field_to_its_type(cluster: &Cluster) {
    for (cpu, cause) in [
        (json!({"type": "Best"}), "Unsupported value"),
        (json!({"type": "Model"}), "required for type Model"),
        (
            json!({"type": "Host", "model": "EPYC"}),
            "required for type Model",
        ),
        (json!({"type": "Features"}), "required for type Features"),
        (
            json!({"type": "Features", "features": []}),
            "at least 1 items",
        ),
        (
            json!({"type": "Host", "discovery": {}}),
            "only for type Discovery",
        ),
    ] {
        refused(cluster.try_apply(class("bad", json!({"cpu": cpu}))), cause);
    }
    add_classes(
        cluster,
        &[class("found", json!({"cpu": {"type": "Discovery"}}))],
    );
    let changed = class("found", json!({"cpu": {"type": "Host"}}));
    refused(cluster.try_apply(changed), "cpu cannot be changed");
}

fn the_webhook_refuses_and_warns(cluster: &Cluster) {
    let host = json!({"type": "Host"});
    let selector = |operator| json!({"matchExpressions": [{"key": "a", "operator": operator, "values": ["1"]}]});
    for (spec, cause) in [
        (
            json!({"cpu": host, "nodeSelector": selector("Near")}),
            "\"Near\" is not an operator",
        ),
        (
            json!({"cpu": {"type": "Discovery", "discovery": {"nodeSelector": selector("Gt")}}}),
            "Gt is not allowed here",
        ),
        (
            json!({"cpu": host, "tolerations": [{"key": "a", "effect": "Never"}]}),
            "not an effect",
        ),
    ] {
        refused(cluster.try_apply(class("bad", spec)), cause);
    }

    let annotated = |name, key: &str, value: &str| {
        let mut class = sized_class(name, &json!([]));
        class["metadata"]["annotations"] = json!({key: value});
        cluster.try_apply(class)
    };
    annotated("first", DEFAULT, "true").exits(0);
    refused(
        annotated("second", DEFAULT, "true"),
        "the default class is already first",
    );
    annotated("second", "other", "true").exits(0);
    refused(
        annotated("second", DEFAULT, "true"),
        "the default class is already first",
    );
    refused(annotated("second", DEFAULT, "false"), "must be \"true\"");
    refused(
        annotated("second", "hostcap.io/profile", "save"),
        "not a profile",
    );
    let mut damaged = class("damaged", json!({"cpu": {"type": "Discovery"}}));
    damaged["metadata"]["annotations"] = json!({"hostcap.io/frozen": "{"});
    refused(cluster.try_apply(damaged), "annotation hostcap.io/frozen");

    let misspelt = class(
        "misspelt",
        json!({"cpu": {"type": "Model", "model": "Skylake-Sever"}}),
    );
    let warning = cluster.try_apply(misspelt).exits(0).stderr;
    assert!(
        warning.contains("did you mean Skylake-Server?"),
        "{warning}"
    );
}

fn a_round_trip_loses_nothing(cluster: &Cluster) {
    let spec = |fractions: Value, default: Value| {
        json!({"cpu": {"type": "Features", "features": ["avx", "AES", "avx"]}, "tolerations": [], "sizingPolicies": [
            {"cores": {"min": 1, "max": 4}, "coreFractions": fractions, "defaultCoreFraction": default},
            {"cores": {"min": 5, "max": 8}, "defaultCoreFraction": "Auto", "memory": {"min": "0.5Gi", "max": 4294967296u64}},
        ]})
    };
    let old_spec = spec(json!([5, 100]), json!(5));
    let mut old = class("old", old_spec.clone());
    old["apiVersion"] = json!("virtualization.deckhouse.io/v1alpha2");
    cluster.create(OLD_CLASSES, &old);
    assert_eq!(
        cluster.get(CLASSES, "old")["spec"],
        spec(json!(["5%", "100%"]), json!("5%"))
    );
    assert_eq!(cluster.get(OLD_CLASSES, "old")["spec"], old_spec);

    // Both the schema and the webhook hold for the old version too.
    old["metadata"]["name"] = json!("bad");
    for (default, cause) in [
        (json!(101), "from 1 to 100"),
        (json!("5%"), "from 1 to 100"),
        (json!(6), "6% is not in"),
    ] {
        old["spec"] = spec(json!([5]), default);
        refused(cluster.try_apply(&old), cause);
    }
}

fn the_columns_show_type_model_and_safety(cluster: &Cluster) {
    let model = cluster.get(CLASSES, "found")["status"]["cpuModel"]["name"].take();
    let table = cluster.kubectl(["get", "vmclass"]).exits(0).stdout;
    let table = table.split_whitespace().collect::<Vec<_>>().join(" ");
    for row in [
        "NAME PHASE TYPE MODEL MIGRATIONSAFE ISDEFAULT AGE",
        " Host False true ",
        &format!(" found Ready Discovery {} True ", text(&model)),
        " Model Skylake-Sever ",
    ] {
        assert!(table.contains(row), "no {row:?} in {table}");
    }
}
