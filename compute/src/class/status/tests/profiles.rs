//! What a class gets that names no profile, and what one gets that spans vendors.

use super::*;
use crate::class::ConditionType::{Discovered, Drifted, MigrationSafe};

fn intel(name: &str, changes: &str) -> Node {
    node(name, "Skylake-Server-IBRS", &format!("+ssbd {changes}"))
}

fn two_vendors() -> [Node; 2] {
    let amd = node("amd", "EPYC-Rome", "+ssbd +virt-ssbd");
    [intel("intel", "+md-clear +mds-no"), amd]
}

#[test]
fn a_class_without_a_profile_is_safe() {
    let nodes = index([intel("a", "+invtsc +vmx +mpx +md-clear")]);
    let status = reconcile(&mut discovery(), &nodes);
    let left_out = &status.cpu_features.not_enabled_common;
    assert_eq!(left_out.to_string(), "hle, invtsc, mpx, rtm, vmx");
    assert_condition(&status, MigrationSafe, "True", "");

    let exact = reconcile(&mut exact_discovery(), &nodes);
    assert!(left_out.is_subset(&exact.cpu_features.enabled));
    assert_condition(&exact, MigrationSafe, "False HazardousFeatures", "vmx");
}

#[test]
fn a_class_without_a_profile_freezes_nothing_on_two_vendors_and_both_remedies_work() {
    let (mut plain, nodes) = (discovery(), index(two_vendors()));
    let status = reconcile(&mut plain, &nodes);
    let label = keys::CPU_VENDOR.key("Intel");
    assert_condition(&status, Discovered, "False MixedVendors", &label);
    assert!(plain.metadata.annotations.is_empty());

    let pool = json!({"nodeSelector": {"matchLabels": {label: "true"}}});
    let mut narrowed = class(json!({"cpu": {"type": "Discovery", "discovery": pool}}));
    let status = reconcile(&mut narrowed, &nodes);
    assert!(status.cpu_features.enabled.contains("spec-ctrl"));
    assert_condition(&status, MigrationSafe, "True", "");

    annotate(&mut plain, PROFILE_ANNOTATION, "exact");
    assert_eq!(reconcile(&mut plain, &nodes).phase, Phase::Ready);
}

#[test]
fn a_class_across_vendors_keeps_each_vendors_mitigations() {
    let mut class = exact_discovery();
    let status = reconcile(&mut class, &index(two_vendors()));
    assert_eq!(names(&status), "amd intel");
    let cpu = status.cpu_model.unwrap();
    assert!(cpu.require.contains("ssbd"));
    assert_eq!(
        cpu.optional.to_string(),
        "amd-stibp, ibpb, md-clear, spec-ctrl, virt-ssbd"
    );

    let unpatched = index([intel("intel", "+md-clear"), intel("late", "")]);
    let status = reconcile(&mut class, &unpatched);
    let words = "got md-clear cannot move to late";
    assert_condition(&status, MigrationSafe, "False UnlikeHosts", words);
    assert_eq!(status.cpu_model, Some(cpu));
}

#[test]
fn a_class_that_was_frozen_whole_without_a_profile_stays_as_it_is() {
    let record = r#"{"features":["aes","invtsc","vmx"],"cpuModel":{"name":"Nehalem","require":["aes","vmx"]}}"#;
    let of_vendor = |vendor: &str| {
        let features = ["aes", "invtsc", "vmx"].map(|name| keys::CPU_FEATURE.key(name));
        let others = [keys::CPU_MODEL.key("Nehalem"), keys::CPU_VENDOR.key(vendor)];
        let labels = features.into_iter().chain(others);
        Node::new(vendor, labels.map(|key| (key, "true")).collect())
    };
    for vendors in [&["Intel"][..], &["AMD", "Intel"]] {
        let mut class = discovery();
        annotate(&mut class, FROZEN_ANNOTATION, record);
        let status = reconcile(&mut class, &index(vendors.iter().map(|v| of_vendor(v))));
        assert_eq!(class.metadata.annotation(FROZEN_ANNOTATION), Some(record));
        assert_eq!((status.phase, model(&status)), (Phase::Ready, "Nehalem"));
        assert_condition(&status, Drifted, "False", "");
        assert_condition(&status, MigrationSafe, "False", "invtsc, vmx");
    }
}
