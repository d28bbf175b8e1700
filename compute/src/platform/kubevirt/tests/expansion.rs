//! Instancetypes, preferences and the cluster's defaults.

use super::*;
use crate::baseline::GuestSystem;
use crate::platform::ObjectKind;
use crate::platform::kubevirt::{ExpandError, InstanceSpec};
use crate::vm::Answer;

fn instancetype(kind: &str, vcpus: u32, changes: Value) -> Value {
    let size = json!({"cpu": {"guest": vcpus}, "memory": {"guest": "4Gi"}});
    object(
        &format!("VirtualMachine{kind}"),
        "size",
        with(size, changes),
    )
}

fn preference(spec: Value) -> Value {
    object("VirtualMachineClusterPreference", "os", spec)
}

fn sized(changes: Value) -> Value {
    with(
        vm(changes),
        json!({"spec": {"instancetype": {"name": "size"}}}),
    )
}

fn preferring(vm: Value) -> Value {
    with(vm, json!({"spec": {"preference": {"name": "os"}}}))
}

fn expand(objects: &[Value]) -> Result<InstanceSpec, ExpandError> {
    let all = definitions(objects);
    all.context.expand(&all.vms[0])
}

fn revision(name: &str, data: Value) -> Value {
    json!({"kind": "ControllerRevision", "metadata": {"name": name, "namespace": "n"}, "data": data})
}

#[test]
fn a_reference_finds_its_kind_in_any_spelling_and_its_own_namespace() {
    let elsewhere = with(
        instancetype("Instancetype", 9, json!({})),
        json!({"metadata": {"namespace": "other"}}),
    );
    let cores = |kind: &str| {
        let vm = with(
            sized(json!({})),
            json!({"spec": {"instancetype": {"kind": kind}}}),
        );
        let objects = [
            vm,
            instancetype("ClusterInstancetype", 2, json!({})),
            instancetype("Instancetype", 3, json!({})),
            elsewhere.clone(),
        ];
        expand(&objects).map(|spec| spec.cores())
    };
    assert_eq!(cores(""), Ok(2));
    assert_eq!(cores("virtualmachineclusterinstancetypes"), Ok(2));
    assert_eq!(cores("VirtualMachineInstancetype"), Ok(3));
    assert!(matches!(
        cores("VirtualMachinePreference"),
        Err(ExpandError::Refused(_))
    ));
}

#[test]
fn a_revision_wins_over_the_live_object_unless_it_is_of_another_name() {
    let cores = |changes: Value| {
        let old = instancetype("ClusterInstancetype", 2, json!({}));
        let renamed = with(old.clone(), json!({"metadata": {"name": "former"}}));
        let objects = [
            with(sized(json!({})), changes),
            instancetype("ClusterInstancetype", 8, json!({})),
            revision("size-1", old),
            revision("former-1", renamed),
            revision(
                "daemon-1",
                json!({"spec": {"template": {"$patch": "replace"}}}),
            ),
        ];
        expand(&objects)
            .map(|spec| spec.cores())
            .map_err(|error| error.to_string())
    };
    let in_status = |name: &str| json!({"status": {"instancetypeRef": {"controllerRevisionRef": {"name": name}}}});
    assert_eq!(cores(json!({})), Ok(8));
    assert_eq!(
        cores(json!({"spec": {"instancetype": {"revisionName": "former-1"}}})),
        Ok(2)
    );
    assert_eq!(cores(in_status("size-1")), Ok(2));
    assert_eq!(cores(in_status("former-1")), Ok(8));
    assert_has(
        &cores(in_status("lost-1")).unwrap_err(),
        "ControllerRevision lost-1",
    );
}

#[test]
fn a_missing_or_denied_object_is_unknown_and_named() {
    let cluster_model = config(json!({"cpuModel": "EPYC"}));
    let (vm, hosts) = (
        read(&[sized(json!({})), cluster_model]),
        [node("a", "Haswell", &[])],
    );
    // The instancetype may name another model, so the cluster's does not make this a no.
    assert_eq!(
        summary(&check(&vm, &hosts, &[]).refused[0].verdict),
        "unknown: its instancetype size is missing"
    );
    for kind in [ObjectKind::ClusterInstancetype, ObjectKind::Config] {
        let mut all = definitions(&[sized(json!({})), instance("a", json!({}))]);
        all.context.deny(kind);
        let remarks = &all.into_workloads().unwrap()[0].demands.remarks;
        assert_eq!(remarks.answer, Answer::Unknown);
        assert_has(
            &summary(remarks),
            &format!("the permission to read {} is missing", kind.resource()),
        );
    }
}

#[test]
fn an_instance_stands_for_a_missing_instancetype_and_says_so() {
    let vm = read(&[
        sized(json!({})),
        instance("a", json!({"domain": {"cpu": {"sockets": 6}}})),
    ]);
    assert_eq!(
        (vm.demands.vcpus, vm.demands.remarks.answer),
        (Some(6), Answer::Yes)
    );
    assert_has(
        &messages(&vm.demands.remarks.not_checked),
        "(size) is missing",
    );
}

#[test]
fn a_field_on_both_sides_refuses_the_vm() {
    let gpus = json!([{"deviceName": "a/b"}]);
    for (field, own, given) in [
        (
            "domain.cpu.cores",
            json!({"domain": {"cpu": {"cores": 1}}}),
            json!({}),
        ),
        (
            "domain.memory.guest",
            json!({"domain": {"memory": {"guest": "1Gi"}}}),
            json!({}),
        ),
        (
            "domain.resources.limits.cpu",
            json!({"domain": {"resources": {"limits": {"cpu": 1}}}}),
            json!({}),
        ),
        (
            "domain.resources.requests.memory",
            json!({"domain": {"resources": {"requests": {"memory": "1Gi"}}}}),
            json!({}),
        ),
        (
            "domain.cpu.model",
            json!({"domain": {"cpu": {"model": "EPYC"}}}),
            json!({"cpu": {"model": "EPYC"}}),
        ),
        (
            "domain.cpu.dedicatedCpuPlacement",
            json!({"domain": {"cpu": {"dedicatedCpuPlacement": true}}}),
            json!({"cpu": {"dedicatedCPUPlacement": false}}),
        ),
        (
            "nodeSelector",
            json!({"nodeSelector": {"a": "1"}}),
            json!({"nodeSelector": {"b": "2"}}),
        ),
        (
            "domain.devices.gpus",
            json!({"domain": {"devices": {"gpus": gpus}}}),
            json!({"gpus": gpus}),
        ),
    ] {
        let vm = read(&[sized(own), instancetype("ClusterInstancetype", 2, given)]);
        let expected = format!(
            "no: KubeVirt refuses the VM: its template conflicts with its instancetype in {field}"
        );
        assert_eq!(summary(&vm.demands.remarks), expected);
    }
    let own = json!({"domain": {"cpu": {"model": "EPYC", "features": [{"name": "avx"}], "dedicatedCpuPlacement": false}}});
    let given = json!({"cpu": {"dedicatedCPUPlacement": true}});
    let spec = expand(&[sized(own), instancetype("ClusterInstancetype", 2, given)]).unwrap();
    assert_eq!(
        (spec.cpu_model(), spec.dedicated_cores()),
        (Some("EPYC"), Some(true))
    );
}

#[test]
fn a_preference_lays_out_the_vcpus() {
    let topology = |vcpus, cpu: Value| {
        let objects = [
            preferring(sized(json!({}))),
            instancetype("ClusterInstancetype", vcpus, json!({})),
            preference(json!({"cpu": cpu})),
        ];
        let cpu = expand(&objects).ok()?.domain.cpu;
        Some([cpu.sockets?, cpu.cores?, cpu.threads?])
    };
    let spread =
        |options: Value| json!({"preferredCPUTopology": "spread", "spreadOptions": options});
    assert_eq!(topology(8, json!({})), Some([8, 1, 1]));
    assert_eq!(
        topology(8, json!({"preferredCPUTopology": "preferCores"})),
        Some([1, 8, 1])
    );
    assert_eq!(topology(8, spread(json!({"ratio": 4}))), Some([2, 4, 1]));
    assert_eq!(
        topology(8, spread(json!({"across": "CoresThreads"}))),
        Some([1, 4, 2])
    );
    assert_eq!(
        topology(12, spread(json!({"across": "SocketsCoresThreads"}))),
        Some([3, 2, 2])
    );
    assert_eq!(topology(1, spread(json!({}))), Some([1, 1, 1]));
    assert_eq!(topology(7, spread(json!({}))), None);
}

#[test]
fn a_preference_fills_only_gaps() {
    let own = json!({"domain": {
        "cpu": {"features": [{"name": "pku", "policy": "disable"}]},
        "features": {"hyperv": {"reenlightenment": {"enabled": false}}},
    }});
    let preferred = preference(json!({
        "cpu": {"preferredCPUFeatures": [{"name": "pku"}, {"name": "avx"}]},
        "features": {"preferredHyperv": {"reenlightenment": {}, "synictimer": {}}},
        "machine": {"preferredMachineType": "pc-q35-9.2"},
    }));
    let objects = [preferring(vm(own)), preferred];
    let (spec, demands) = (expand(&objects).unwrap(), read(&objects).demands);
    assert_eq!(
        (
            demands.guest.cpu.require.to_string(),
            demands.guest.cpu.disable.to_string()
        ),
        ("avx".into(), "pku".into())
    );
    assert_eq!(
        ["reenlightenment", "synictimer", "vpindex"].map(|name| spec.has_hyperv(name)),
        [false, true, true]
    );
    assert_eq!(spec.machine_type(), Some("pc-q35-9.2"));
}

#[test]
fn a_preference_refuses_a_vm_below_its_requirements() {
    let unmet = |requirements: Value| {
        let objects = [
            preferring(sized(json!({}))),
            instancetype("ClusterInstancetype", 2, json!({})),
            preference(json!({"requirements": requirements})),
        ];
        expand(&objects)
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default()
    };
    assert_eq!(
        unmet(json!({"cpu": {"guest": 2}, "memory": {"guest": "4Gi"}, "architecture": "amd64"})),
        ""
    );
    assert_has(&unmet(json!({"cpu": {"guest": 3}})), "requires 3 sockets");
    assert_has(
        &unmet(json!({"memory": {"guest": "5Gi"}})),
        "requires 5Gi of memory",
    );
    assert_has(
        &unmet(json!({"architecture": "arm64"})),
        "requires the architecture arm64",
    );
}

#[test]
fn the_kubevirt_object_gives_the_defaults() {
    let defaults = |own: Value, configuration: Value| {
        let spec = expand(&[vm(own), config(configuration)]).unwrap();
        format!(
            "{} {} {}",
            spec.arch().unwrap(),
            spec.machine_type().unwrap(),
            spec.cpu_model().unwrap()
        )
    };
    let machines = json!({"architectureConfiguration": {"amd64": {"machineType": "pc-q35-8.2"}}, "cpuModel": "EPYC"});
    assert_eq!(defaults(json!({}), json!({})), "x86_64 q35 host-model");
    assert_eq!(
        defaults(json!({}), machines.clone()),
        "x86_64 pc-q35-8.2 EPYC"
    );
    assert_eq!(
        defaults(
            json!({}),
            with(machines.clone(), json!({"machineType": "q35"}))
        ),
        "x86_64 q35 EPYC"
    );
    assert_eq!(
        defaults(json!({"architecture": "arm64"}), machines),
        "aarch64 virt host-passthrough"
    );
    let s390x = json!({"architectureConfiguration": {"defaultArchitecture": "s390x"}});
    assert_eq!(
        defaults(json!({}), s390x),
        "s390x s390-ccw-virtio host-model"
    );
}

#[test]
fn assumed_defaults_are_said_even_where_the_vm_starts_nowhere() {
    let (hosts, unfit) = (
        [node("a", "Haswell", &[])],
        vm(json!({"domain": {"cpu": {"model": "EPYC"}}})),
    );
    let says_so = |objects: &[Value]| {
        messages(&check(&read(objects), &hosts, &[]).not_checked).contains("defaults were assumed")
    };
    assert!(says_so(std::slice::from_ref(&unfit)));
    assert!(!says_so(&[unfit, config(json!({}))]));
}

#[test]
fn what_admission_refuses_starts_nowhere() {
    let i440fx = json!({"domain": {"machine": {"type": "pc-i440fx-9.2"}}});
    let gpu = json!({"domain": {"devices": {"gpus": [{"deviceName": "a/b"}]}}});
    let bridge =
        json!({"domain": {"devices": {"interfaces": [{"name": "default", "bridge": {}}]}}});
    let verdict = |own: &Value, configuration| {
        summary(
            &read(&[vm(own.clone()), config(configuration)])
                .demands
                .remarks,
        )
    };
    let arm_model = json!({"architecture": "arm64", "domain": {"cpu": {"model": "host-model"}}});
    assert_has(
        &verdict(&arm_model, json!({})),
        "no: KubeVirt refuses the VM: on arm64",
    );
    assert_has(&verdict(&i440fx, json!({})), "emulatedMachines");
    assert_eq!(
        verdict(&i440fx, json!({"emulatedMachines": ["pc-*-9.[0-2]"]})),
        "yes: "
    );
    assert_has(
        &verdict(&gpu, json!({"permittedHostDevices": {}})),
        "a/b is not permitted",
    );
    assert_eq!(
        verdict(
            &gpu,
            json!({"permittedHostDevices": {"usb": [{"resourceName": "a/b"}]}})
        ),
        "yes: "
    );
    assert_has(
        &verdict(
            &bridge,
            json!({"network": {"permitBridgeInterfaceOnPodNetwork": false}}),
        ),
        "forbids its bridge",
    );
}

#[test]
fn a_restart_is_pending_when_the_next_start_gives_another_cpu() {
    let running = instance("a", json!({"domain": {"cpu": {"model": "EPYC"}}}));
    let pending =
        |more: &[Value]| read(&[std::slice::from_ref(&running), more].concat()).restart_pending;
    assert!(!pending(&[
        vm(json!({})),
        config(json!({"cpuModel": "EPYC"}))
    ]));
    assert!(pending(&[
        vm(json!({})),
        config(json!({"cpuModel": "EPYC-Rome"}))
    ]));
    // Without the KubeVirt object, the instance shows the cluster's default.
    assert!(!pending(&[vm(json!({}))]));
    assert!(pending(&[
        sized(json!({})),
        instancetype(
            "ClusterInstancetype",
            1,
            json!({"cpu": {"model": "EPYC-Rome"}})
        )
    ]));
    let condition =
        json!({"status": {"conditions": [{"type": "RestartRequired", "status": "True"}]}});
    assert!(pending(&[with(vm(json!({})), condition)]));
}

#[test]
fn the_guests_system_comes_from_preferences_annotations_and_its_agent() {
    let system = |object: Value| read(&[object]).demands.guest.guest_system;
    let annotated = json!({"metadata": {"annotations": {"vm.kubevirt.io/os": "rhel10"}}});
    assert_eq!(system(vm(json!({}))), None);
    assert_eq!(
        system(with(
            vm(json!({})),
            json!({"spec": {"preference": {"name": "windows.11.virtio"}}})
        )),
        Some(GuestSystem::Windows11)
    );
    assert_eq!(
        system(with(
            vm(json!({})),
            json!({"spec": {"template": annotated}})
        )),
        Some(GuestSystem::Rhel10)
    );
    let agent = json!({"status": {"guestOSInfo": {"id": "rhel", "versionId": "9.4"}}});
    assert_eq!(
        system(with(instance("a", json!({})), agent)),
        Some(GuestSystem::Rhel9)
    );
}

#[test]
fn like_vms_share_their_demands_whatever_their_names() {
    let named = |name: &str| {
        let volumes = json!({"volumes": [{"name": "root", "dataVolume": {"name": name}}]});
        with(vm(volumes), json!({"metadata": {"name": name}}))
    };
    let claim = |name| {
        object(
            "PersistentVolumeClaim",
            name,
            json!({"accessModes": ["ReadWriteMany"]}),
        )
    };
    let vms = definitions(&[named("a"), named("b"), claim("a"), claim("b")])
        .into_workloads()
        .unwrap();
    assert!(Arc::ptr_eq(&vms[0].demands, &vms[1].demands));
}

#[test]
fn a_data_source_gives_the_architecture_that_nothing_else_names() {
    let labels = json!({"metadata": {"labels": {"template.kubevirt.io/architecture": "arm64"}}});
    let source = with(object("DataSource", "image", json!({})), labels);
    let clone = json!({"spec": {"dataVolumeTemplates": [{"spec": {"sourceRef": {"kind": "DataSource", "name": "image"}}}]}});
    let arch = |own: Value| {
        expand(&[with(vm(own), clone.clone()), source.clone()])
            .unwrap()
            .architecture
            .unwrap()
    };
    assert_eq!(arch(json!({})), "arm64");
    assert_eq!(arch(json!({"architecture": "s390x"})), "s390x");
}
