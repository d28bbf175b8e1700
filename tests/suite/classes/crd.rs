use serde_json::json;

use super::File;
use crate::support::{hostcap, repository};

#[test]
fn the_committed_copy_is_what_the_types_generate() {
    let committed = std::fs::read_to_string(repository().join("deploy/crd.yaml")).unwrap();
    let generated = hostcap(["crd"]).exits(0).stdout;
    assert!(
        committed == generated,
        "deploy/crd.yaml has drifted; run `cargo run -- crd > deploy/crd.yaml`"
    );
}

#[test]
fn a_conversion_webhook_adds_the_old_version() {
    let plain = hostcap(["crd", "-o", "json"]).json();
    assert_eq!(plain["spec"]["versions"].as_array().unwrap().len(), 1);
    assert!(plain["spec"]["conversion"].is_null());

    let bundle = File::of("-----END CERTIFICATE-----");
    let flags =
        "crd -o json --storage-version v1alpha2 --conversion-service ns/hook:8443 --ca-bundle";
    let crd = hostcap(flags.split(' ').chain([bundle.path()])).json();
    let stored = &crd["spec"]["versions"][1];
    assert_eq!(
        (&stored["name"], &stored["storage"]),
        (&json!("v1alpha2"), &json!(true))
    );
    assert_eq!(
        crd["spec"]["conversion"]["webhook"]["clientConfig"],
        json!({
            "service": {"namespace": "ns", "name": "hook", "port": 8443, "path": "/convert"},
            "caBundle": "LS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQ==",
        })
    );
}

#[test]
fn bad_conversion_flags_are_refused() {
    hostcap(["crd", "--storage-version", "v1alpha2"]).fails_with("--conversion");
    hostcap(["crd", "--conversion-url", "http://127.0.0.1"]).fails_with("https://");
    hostcap(["crd", "--conversion-service", "hook"]).fails_with("NAMESPACE/NAME");
    for (content, cause) in [
        ("", "no PEM"),
        ("-----BEGIN PRIVATE KEY-----", "private key"),
    ] {
        let file = File::of(content);
        hostcap([
            "crd",
            "--conversion-service=a/b",
            "--ca-bundle",
            file.path(),
        ])
        .fails_with(cause);
    }
}
