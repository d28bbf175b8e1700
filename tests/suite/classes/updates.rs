//! What the webhook makes of VMs as they are really written and changed.

use hostcap_compute::analysis::NextStep;
use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::vm::Answer;
use serde_json::{Value, json};

use super::world::{World, migratable, node};
use super::{FRACTION, class, sized, template, whole_cores};
use crate::support::kubevirt::{instance, instancetype, vm};

const APPLIED: &str = "hostcap.io/applied";

fn world() -> World {
    World::of(["broadwell-1", "skylake-1", "skylake-2"].map(node))
}

fn westmere(world: &World, mut spec: Value) -> VirtualMachineClass {
    spec["cpu"] = json!({"type": "Model", "model": "Westmere"});
    world.class(&class("c", spec))
}

fn typed(instancetype: &str) -> Value {
    let mut vm = vm("a", Some("c"), migratable(json!({})));
    vm["spec"]["instancetype"] = json!({"name": instancetype});
    vm
}

fn with(vm: &Value, pointer: &str, value: Value) -> Value {
    let mut vm = vm.clone();
    *vm.pointer_mut(pointer).unwrap() = value;
    vm
}

fn unlabelled(vm: &Value) -> Value {
    with(vm, "/metadata/labels", json!({}))
}

fn request(vm: &Value) -> &Value {
    &template(vm)["domain"]["resources"]["requests"]["cpu"]
}

#[test]
fn a_vm_is_sized_from_its_instancetype_and_keeps_its_requests() {
    let mut world = world();
    world.objects = vec![
        instancetype("small", 2, "4Gi"),
        instancetype("large", 8, "32Gi"),
    ];
    let policy = json!({"cores": {"min": 1, "max": 4}, "coreFractions": ["50%"]});
    let class = westmere(&world, json!({"sizingPolicies": [policy]}));
    let admit = |vm: &Value, old| world.admit(vm, old, Some(&class));
    let small = admit(&typed("small"), None).unwrap();
    assert_eq!(
        template(&small.manifest)["domain"]["cpu"],
        json!({"model": "Westmere"})
    );
    assert_eq!(
        (request(&small.manifest), &*small.warnings),
        (&Value::Null, "")
    );
    assert_eq!(world.check(&small.manifest).0, Answer::Yes);

    let larger = with(&small.manifest, "/spec/instancetype/name", json!("large"));
    let refusal = admit(&larger, Some(&small.manifest)).err().unwrap();
    assert!(refusal.0.contains("no policy covers 8 cores"), "{refusal}");

    // A policy cannot be dodged by creating the instancetype after the VM.
    let refusal = admit(&typed("later"), None).err().unwrap();
    assert!(
        refusal.0.contains("unknown") && refusal.0.contains("later"),
        "{refusal}"
    );
    assert_eq!(
        world
            .adopt(&typed("later"), std::slice::from_ref(&class))
            .state,
        NextStep::Unknown
    );
    let open = westmere(&world, json!({}));
    let warnings = world
        .admit(&typed("later"), None, Some(&open))
        .unwrap()
        .warnings;
    assert!(
        warnings.contains("later") && !warnings.contains("cannot start"),
        "{warnings}"
    );
    let inferred = with(
        &typed(""),
        "/spec/instancetype",
        json!({"inferFromVolume": "root"}),
    );
    assert!(admit(&inferred, None).is_ok());
}

#[test]
fn a_class_never_conflicts_with_the_selector_or_the_model_of_an_instancetype() {
    let mut world = world();
    let mut particular = instancetype("particular", 2, "4Gi");
    particular["spec"]["nodeSelector"] = json!({"kubernetes.io/arch": "amd64"});
    particular["spec"]["cpu"]["model"] = json!("Westmere");
    world.objects = vec![particular];
    let selector = json!({"matchLabels": {"kubernetes.io/hostname": "skylake-1"}});
    let placed = westmere(&world, json!({"nodeSelector": selector}));
    let admitted = world
        .admit(&typed("particular"), None, Some(&placed))
        .unwrap()
        .manifest;
    let spec = template(&admitted);
    assert!(
        spec["nodeSelector"].is_null() && spec["domain"]["cpu"].is_null(),
        "{spec}"
    );
    assert!(spec["affinity"].to_string().contains("skylake-1"));
    assert_eq!(world.check(&admitted).0, Answer::Yes);
    let released = world
        .admit(&unlabelled(&admitted), Some(&admitted), None)
        .unwrap();
    assert_eq!(released.manifest["spec"], typed("particular")["spec"]);

    let other = world.class(&class("c", json!({"cpu": {"type": "Host"}})));
    let refusal = world
        .admit(&typed("particular"), None, Some(&other))
        .err()
        .unwrap();
    assert!(
        refusal
            .0
            .contains("the instancetype's cpu.model is \"Westmere\""),
        "{refusal}"
    );
}

#[test]
fn a_preference_that_confines_a_vm_is_warned_of() {
    let mut world = world();
    let preference = |name, feature| {
        json!({
            "apiVersion": "instancetype.kubevirt.io/v1beta1", "kind": "VirtualMachineClusterPreference",
            "metadata": {"name": name},
            "spec": {"cpu": {"preferredCPUFeatures": [{"name": feature, "policy": "require"}]}},
        })
    };
    world.objects = vec![preference("wide", "avx512f"), preference("common", "avx2")];
    let class = westmere(&world, json!({}));
    let warnings = |name| {
        let mut vm = vm("a", Some("c"), sized(1, "1Gi"));
        vm["spec"]["preference"] = json!({"name": name});
        let adopt = world
            .adopt(&unlabelled(&vm), std::slice::from_ref(&class))
            .warnings;
        let webhook = world.admit(&vm, None, Some(&class)).unwrap().warnings;
        assert_eq!(adopt.len(), usize::from(webhook.contains("confines")));
        webhook
    };
    let wide = warnings("wide");
    assert!(
        wide.contains("preference wide confines the VM to 2 of the 3 nodes")
            && wide.contains("avx512f"),
        "{wide}"
    );
    assert!(!warnings("common").contains("confines"));
}

#[test]
fn an_arm64_vm_gets_no_model_that_kubevirt_would_refuse_at_its_start() {
    let world = world();
    let vm = vm("a", Some("c"), json!({"architecture": "arm64"}));
    let admit = |cpu| {
        world.admit(
            &vm,
            None,
            Some(&world.class(&class("c", json!({"cpu": cpu})))),
        )
    };
    for cpu in [
        json!({"type": "Host"}),
        json!({"type": "Model", "model": "cortex-a72"}),
    ] {
        assert!(admit(cpu).err().unwrap().0.contains("arm64"));
    }
    assert!(admit(json!({"type": "HostPassthrough"})).is_ok());
}

#[test]
fn a_hotplug_keeps_the_request_and_the_cpu_until_the_vm_is_stopped() {
    const SOCKETS: &str = "/spec/template/spec/domain/cpu/sockets";
    let mut world = world();
    let features = |names: Value| {
        let cpu = json!({"type": "Features", "features": names});
        class("c", json!({"cpu": cpu, "sizingPolicies": whole_cores()}))
    };
    let [class, edited] =
        [json!(["aes"]), json!(["aes", "avx2"])].map(|names| world.class(&features(names)));
    let own = json!({"domain": {"cpu": {"sockets": 2}, "memory": {"guest": "2Gi"}}});
    let created = world
        .admit(&vm("a", Some("c"), migratable(own)), None, Some(&class))
        .unwrap();
    assert!(
        created
            .warnings
            .contains("changes the CPU request from 200m to 2"),
        "{}",
        created.warnings
    );
    let (old, grown) = (
        &created.manifest,
        with(&created.manifest, SOCKETS, json!(4)),
    );
    let stopped = world.admit(&grown, Some(old), Some(&class)).unwrap();
    assert_eq!(request(&stopped.manifest), "4");
    assert!(
        stopped.warnings.contains("from 2 to 4"),
        "{}",
        stopped.warnings
    );

    world.objects = vec![instance(old, "skylake-1")];
    for class in [&class, &edited] {
        let plugged = world.admit(&grown, Some(old), Some(class)).unwrap();
        assert_eq!(plugged.manifest["spec"], grown["spec"]);
        assert!(
            plugged.warnings.contains("request stays at 2"),
            "{}",
            plugged.warnings
        );
    }
    let plugged = world
        .admit(&grown, Some(old), Some(&class))
        .unwrap()
        .manifest;
    assert_eq!(
        world.adopt(&plugged, std::slice::from_ref(&class)).state,
        NextStep::Moved
    );
    let after = |change: &Value| {
        request(
            &world
                .admit(change, Some(&plugged), Some(&class))
                .unwrap()
                .manifest,
        )
        .clone()
    };
    let mut with_volume = plugged.clone();
    with_volume["spec"]["template"]["spec"]["volumes"] = json!([{"name": "more"}]);
    assert_eq!(after(&with_volume), "2");
    // Each of these needs a restart anyway.
    assert_eq!(after(&with(&plugged, SOCKETS, json!(3))), "3");
    assert_eq!(
        after(&with(&with_volume, "/spec/runStrategy", json!("Halted"))),
        "4"
    );
    let mut halved = plugged.clone();
    halved["metadata"]["annotations"][FRACTION] = json!("75%");
    assert_eq!(after(&halved), "3");
}

#[test]
fn a_vm_that_leaves_its_class_by_a_replacement_keeps_the_model_that_it_pins() {
    let world = world();
    let class = westmere(&world, json!({"sizingPolicies": whole_cores()}));
    let stored = world
        .admit(&vm("a", Some("c"), sized(1, "1Gi")), None, Some(&class))
        .unwrap()
        .manifest;
    let mut pinned = sized(1, "1Gi");
    pinned["domain"]["cpu"]["model"] = json!("Westmere");
    let left = world
        .admit(&vm("a", None, pinned.clone()), Some(&stored), None)
        .unwrap();
    assert_eq!(*template(&left.manifest), pinned);

    // One that stays owns the model from then on, and one that only lost its record does not.
    let leaves = |vm: Value| {
        let stays = world
            .admit(&vm, Some(&stored), Some(&class))
            .unwrap()
            .manifest;
        world
            .admit(&unlabelled(&stays), Some(&stays), None)
            .unwrap()
            .manifest
    };
    assert_eq!(
        *template(&leaves(vm("a", Some("c"), pinned.clone()))),
        pinned
    );
    assert_eq!(
        *template(&leaves(with(&stored, "/metadata/annotations", json!({})))),
        sized(1, "1Gi")
    );
}

#[test]
fn an_applied_request_outlives_the_default_that_gave_it_but_not_the_vms_annotation() {
    let world = world();
    let stating = westmere(&world, json!({"sizingPolicies": whole_cores()}));
    let silent = westmere(&world, json!({}));
    let admit = |vm: &Value, old, class| world.admit(vm, old, Some(class)).unwrap().manifest;
    let own = vm("a", Some("c"), sized(2, "1Gi"));
    assert!(request(&admit(&own, None, &silent)).is_null());

    let stored = admit(&own, None, &stating);
    assert_eq!(request(&stored), "2");
    // The first is a patch, and the second a replacement with the original manifest.
    for update in [&stored, &own] {
        assert_eq!(admit(update, Some(&stored), &silent), stored);
    }

    let mut annotated = own.clone();
    annotated["metadata"]["annotations"] = json!({FRACTION: "50%"});
    let halved = admit(&annotated, None, &silent);
    assert_eq!(request(&halved), "1");
    assert!(request(&admit(&own, Some(&halved), &silent)).is_null());
}

#[test]
fn a_term_stays_an_exception_wherever_it_moves() {
    const TERMS: &str = "/spec/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    let term = |keys: &[&str]| {
        let expressions = keys
            .iter()
            .map(|key| json!({"key": key, "operator": "Exists"}));
        json!({"matchExpressions": Vec::from_iter(expressions)})
    };
    let world = world();
    let class = westmere(&world, json!({"nodeSelector": term(&["rack"])}));
    let required = json!({"nodeSelectorTerms": [term(&["own", "rack"]), term(&["row"])]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
    let stored = world.admit(
        &vm("a", Some("c"), json!({"affinity": affinity})),
        None,
        Some(&class),
    );
    let stored = stored.unwrap().manifest;
    // As the first release wrote it.
    let mut older = stored.clone();
    let mut record: Value =
        serde_json::from_str(stored["metadata"]["annotations"][APPLIED].as_str().unwrap()).unwrap();
    record.as_object_mut().unwrap().remove("terms").unwrap();
    older["metadata"]["annotations"][APPLIED] = json!(record.to_string());
    assert_eq!(
        world.adopt(&older, std::slice::from_ref(&class)).state,
        NextStep::Moved
    );

    let [own, shared] = [term(&["own", "rack"]), term(&["row", "rack"])];
    for (edited, expected) in [
        (json!([shared]), json!([term(&["row"])])),
        (json!([shared, own]), json!([term(&["row"]), own])),
        (
            json!([term(&["new"]), own, shared]),
            json!([term(&["new"]), own, term(&["row"])]),
        ),
        (
            json!([term(&["other", "rack"]), shared]),
            json!([term(&["other", "rack"]), term(&["row"])]),
        ),
    ] {
        for (vm, old) in [
            (&stored, Some(&stored)),
            (&stored, None),
            (&older, Some(&older)),
        ] {
            let left = world
                .admit(&unlabelled(&with(vm, TERMS, edited.clone())), old, None)
                .unwrap();
            assert_eq!(left.manifest.pointer(TERMS), Some(&expected));
        }
    }
}
