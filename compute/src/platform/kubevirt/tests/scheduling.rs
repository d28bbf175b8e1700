//! The nodes that a launcher pod's selectors and devices allow.

use super::*;
use crate::analysis::tests::fleet::with_clock;
use crate::cpu::Arch;
use crate::k8s::Quantity;
use crate::vm::{Answer, NodeRule};

fn rules(own: Value, configuration: Value) -> String {
    let vm = read(&[vm(own), config(configuration)]);
    let rules = vm.demands.guest.labels.start.iter();
    let rules = rules.skip(2).map(NodeRule::to_string);
    Vec::from_iter(rules)
        .join(" ")
        .replace(".node.kubevirt.io", "")
}

#[test]
fn only_required_and_forbidden_features_select() {
    let features = ["", "require", "force", "optional", "disable", "forbid"]
        .map(|policy| json!({"name": format!("f{policy}"), "policy": policy}));
    assert_eq!(
        rules(
            json!({"domain": {"cpu": {"model": "EPYC", "features": features}}}),
            json!({})
        ),
        "cpu-model/EPYC=true cpu-feature/f=true cpu-feature/frequire=true machine-type/q35=true !cpu-feature/fforbid"
    );
}

#[test]
fn hyperv_selects_labels_only_under_its_gate() {
    let own = json!({"domain": {
        "cpu": {"model": "host-passthrough", "features": [{"name": "vmx", "policy": "disable"}]},
        "features": {"hyperv": {"evmcs": {}, "ipi": {}, "relaxed": {}}},
    }});
    let always = "cpu-feature/vmx=true machine-type/q35=true";
    assert_eq!(rules(own.clone(), json!({})), always);
    assert_eq!(
        rules(own, gates(&["HypervStrictCheck"])),
        format!("{always} hyperv/vpindex=true hyperv/ipi=true cpu-vendor/Intel=true")
    );
}

#[test]
fn the_vms_selector_wins_over_the_clusters() {
    let hosts = [
        ("a", "gold", "yes"),
        ("b", "silver", "yes"),
        ("c", "silver", "no"),
    ]
    .map(|(name, tier, virt)| node(name, "EPYC", &[("tier", tier), ("virt", virt)]));
    let cluster = config(
        json!({"developerConfiguration": {"nodeSelectors": {"tier": "gold", "virt": "yes"}}}),
    );
    assert_eq!(starts(&[vm(json!({})), cluster.clone()], &hosts), "a");
    assert_eq!(
        starts(
            &[vm(json!({"nodeSelector": {"tier": "silver"}})), cluster],
            &hosts
        ),
        "b"
    );
}

#[test]
fn a_volume_keeps_its_vm_to_the_nodes_that_reach_it() {
    let hosts = ["a", "b"].map(|name| node(name, "EPYC", &[("zone", name)]));
    let terms = json!([{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}]);
    let objects = [
        vm(json!({"volumes": [{"name": "root", "dataVolume": {"name": "disk"}}]})),
        object("PersistentVolumeClaim", "disk", json!({"volumeName": "pv"})),
        object(
            "PersistentVolume",
            "pv",
            json!({"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}),
        ),
    ];
    assert_eq!(starts(&objects, &hosts), "b");
    assert_has(
        &messages(&check(&read(&objects[..2]), &hosts, &[]).not_checked),
        "volumes tie it to some nodes",
    );
}

#[test]
fn a_node_needs_virt_handlers_devices_and_a_capture_counts_as_having_them() {
    let offering = |name, prefix: &str, kvm| {
        let mut node = as_node(&capture(name, "EPYC", ""), &[]);
        let amounts = [("kvm", kvm), ("tun", 1), ("vhost-net", 1)];
        node.allocatable = amounts
            .into_iter()
            .map(|(device, units)| (format!("{prefix}/{device}"), Quantity::from_bytes(units)))
            .collect();
        node.into_host()
    };
    let hosts = [
        offering("broken", "devices.kubevirt.io", 0),
        capture("capture", "EPYC", ""),
        offering("deckhouse", "devices.virtualization.deckhouse.io", 1),
        offering("whole", "devices.kubevirt.io", 1),
    ];
    assert_eq!(starts(&[vm(json!({}))], &hosts), "capture deckhouse whole");
}

#[test]
fn the_clusters_obsolete_models_reach_captures() {
    let hosts = [
        capture("new", "Skylake-Server", ""),
        capture("old", "Haswell", ""),
    ];
    let cluster = config(json!({"obsoleteCPUModels": {"Haswell": false}}));
    let with_model = |model: &str| {
        starts(
            &[
                vm(json!({"domain": {"cpu": {"model": model}}})),
                cluster.clone(),
            ],
            &hosts,
        )
    };
    assert_eq!(with_model("host-model"), "new");
    assert_eq!(with_model("host-passthrough"), "new old");
    assert_eq!(with_model("Haswell"), "");
    // The cluster's list replaces the built-in one.
    assert_eq!(with_model("Conroe"), "new old");
}

#[test]
fn an_assumed_architecture_gives_way_to_a_fleet_without_it() {
    let arm = || {
        let mut host = Host::named("arm");
        host.arch = Arch::Aarch64;
        host
    };
    assert_eq!(
        starts(&[vm(json!({}))], &[arm(), capture("x86", "EPYC", "")]),
        "x86"
    );
    assert_eq!(starts(&[vm(json!({}))], &[arm()]), "arm");
    assert_eq!(
        starts(&[vm(json!({"architecture": "amd64"}))], &[arm()]),
        ""
    );
}

#[test]
fn the_tsc_frequency_is_configured_or_the_lowest_of_the_nodes_in_use() {
    let at = |name, hz, schedulable| {
        let host = with_clock(capture(name, "EPYC", "+invtsc"), hz, false);
        as_node(&host, &[("kubevirt.io/schedulable", schedulable)]).into_host()
    };
    let hosts = [
        at("fast", 3_000_000_000, "true"),
        at("slow", 2_000_000_000, "true"),
        at("slowest", 1_000_000_000, "false"),
        node("unmeasured", "EPYC", &[("kubevirt.io/schedulable", "true")]),
    ];
    let windows = vm(json!({"domain": {"features": {"hyperv": {"reenlightenment": {}}}}}));
    assert_eq!(starts(std::slice::from_ref(&windows), &hosts), "slow");
    let floor = config(
        json!({"developerConfiguration": {"minimumClusterTSCFrequency": 3_000_000_000_u64}}),
    );
    assert_eq!(starts(&[windows.clone(), floor], &hosts), "fast");
    let other = with(
        instance("slowest", json!({})),
        json!({"metadata": {"name": "z"}}),
    );
    let vms = definitions(&[windows, other]).into_workloads().unwrap();
    let checked = Fleet::new(&hosts)
        .check(&vms, &CheckOptions::default())
        .unwrap();
    assert_eq!(checked.vms[0].can_start, Answer::No);
}
