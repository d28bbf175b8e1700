//! The launcher pod's requests. The expected amounts follow KubeVirt 1.9's formulas.

use super::*;
use crate::vm::Resource;

const MIB: u64 = 1 << 20;
const CONSOLE_LOG: u64 = 35_000_000;

fn request(resource: &str, domain: Value, configuration: Value) -> u64 {
    let size = json!({"cpu": {"cores": 2}, "memory": {"guest": "1Gi"}});
    let vm = read(&[
        vm(json!({"domain": with(size, domain)})),
        config(configuration),
    ]);
    vm.demands.requests.get(&Resource::named(resource))
}

#[test]
fn the_cpu_request_is_stated_shared_or_dedicated() {
    let cpu = |domain, configuration| request("cpu", domain, configuration);
    assert_eq!(cpu(json!({}), json!({})), 205);
    assert_eq!(
        cpu(
            json!({}),
            json!({"developerConfiguration": {"cpuAllocationRatio": 3}})
        ),
        672
    );
    assert_eq!(cpu(json!({}), json!({"cpuRequest": "50m"})), 55);
    assert_eq!(
        cpu(
            json!({"resources": {"limits": {"cpu": "1500m"}}}),
            json!({"cpuRequest": "50m"})
        ),
        1505
    );
    assert_eq!(
        cpu(
            json!({"ioThreads": {"supplementalPoolThreadCount": 3}}),
            json!({})
        ),
        505
    );
    let isolated = json!({"cpu": {"dedicatedCpuPlacement": true, "isolateEmulatorThread": true}});
    assert_eq!(cpu(isolated.clone(), json!({})), 3015);
    let even = json!({"metadata": {"annotations": {"alpha.kubevirt.io/EmulatorThreadCompleteToEvenParity": ""}}});
    let aligned = with(
        vm(json!({"domain": with(isolated, json!({"cpu": {"cores": 2}}))})),
        json!({"spec": {"template": even}}),
    );
    assert_eq!(read(&[aligned]).demands.requests.get(&Resource::Cpu), 4015);
}

#[test]
fn each_part_of_the_memory_overhead_counts() {
    let plain = (1024 + 276) * MIB + CONSOLE_LOG;
    assert_eq!(request("memory", json!({}), json!({})), plain);
    let interface = |binding: Value| json!({"devices": {"interfaces": [with(json!({"name": "default"}), binding)]}});
    let plugin = json!({"network": {"binding": {"p": {"computeResourceOverhead": {"requests": {"memory": "7Mi"}}}}}});
    for (domain, added) in [
        (
            json!({"resources": {"requests": {"memory": "1Gi"}}}),
            1_073_742_000 / 512,
        ),
        (json!({"cpu": {"cores": 5}}), 24 * MIB),
        (json!({"devices": {"tpm": {}}}), 53 * MIB),
        (json!({"devices": {"tpm": {"enabled": false}}}), 0),
        (
            json!({"devices": {"gpus": [{"deviceName": "a/b"}, {"deviceName": "a/c"}]}}),
            1024 * MIB,
        ),
        (
            json!({"devices": {"filesystems": [{"virtiofs": {}}]}}),
            1_000_000,
        ),
        (json!({"launchSecurity": {"snp": {}}}), 256 * MIB),
        (
            json!({"memory": {"reservedOverhead": {"addedOverhead": "9Mi"}}}),
            9 * MIB,
        ),
        (
            json!({"cpu": {"dedicatedCpuPlacement": true}}),
            100 * MIB + 25_000_000,
        ),
        (interface(json!({"passtBinding": {}})), 250 * MIB),
        (interface(json!({"binding": {"name": "p"}})), 7 * MIB),
    ] {
        assert_eq!(
            request("memory", domain.clone(), plugin.clone()),
            plain + added,
            "{domain}"
        );
    }
    let bare = json!({"devices": {"autoattachGraphicsDevice": false, "logSerialConsole": false}});
    assert_eq!(request("memory", bare, json!({})), (1024 + 244) * MIB);
    let without_overhead = json!({"resources": {"overcommitGuestOverhead": true}});
    assert_eq!(
        request("memory", without_overhead, json!({})),
        1024 * MIB + CONSOLE_LOG
    );
}

#[test]
fn the_kubevirt_object_scales_the_memory_request() {
    let memory = |configuration| request("memory", json!({}), configuration);
    assert_eq!(
        memory(json!({"developerConfiguration": {"memoryOvercommit": 200}})),
        (512 + 276) * MIB + CONSOLE_LOG
    );
    assert_eq!(
        memory(json!({"additionalGuestMemoryOverheadRatio": "1.5"})),
        1300 * MIB + 144_703_000 + CONSOLE_LOG
    );
    assert_eq!(
        memory(json!({"virtualMachineOptions": {"disableSerialConsoleLog": {}}})),
        1300 * MIB
    );
    let resized =
        json!([{"type": "guest-console-log", "resources": {"requests": {"memory": "1Mi"}}}]);
    assert_eq!(
        memory(json!({"supportContainerResources": resized})),
        1301 * MIB
    );
}

#[test]
fn an_instancetypes_overcommit_rounds_in_float32() {
    let size = json!({"cpu": {"guest": 1}, "memory": {"guest": "1Gi", "overcommitPercent": 15}});
    let vm = with(
        vm(json!({})),
        json!({"spec": {"instancetype": {"name": "o1"}}}),
    );
    let all = definitions(&[vm, object("VirtualMachineClusterInstancetype", "o1", size)]);
    let request = all
        .context
        .expand(&all.vms[0])
        .unwrap()
        .domain
        .resources
        .requests
        .memory;
    assert_eq!(request.unwrap().units(), 912_680_576);
}

#[test]
fn hugepages_hold_the_guest_and_memory_the_rest() {
    let domain = json!({"memory": {"hugepages": {"pageSize": "2Mi"}}, "resources": {"limits": {"memory": "1124Mi"}}});
    assert_eq!(
        request("hugepages-2Mi", domain.clone(), json!({})),
        1024 * MIB
    );
    assert_eq!(
        request("memory", domain, json!({})),
        (100 + 276) * MIB + CONSOLE_LOG
    );
}

#[test]
fn devices_are_requested_only_where_they_are_used() {
    let emulation = json!({"developerConfiguration": {"useEmulation": true}});
    for (device, domain, configuration, units) in [
        ("kvm", json!({}), json!({}), 1),
        ("kvm", json!({}), emulation.clone(), 0),
        ("vhost-net", json!({}), json!({}), 1),
        ("vhost-net", json!({}), emulation, 0),
        (
            "vhost-net",
            json!({"devices": {"interfaces": [{"model": "e1000"}]}}),
            json!({}),
            0,
        ),
        (
            "tun",
            json!({"devices": {"interfaces": [], "autoattachPodInterface": false}}),
            json!({}),
            0,
        ),
        (
            "vhost-vsock",
            json!({"devices": {"autoattachVSOCK": true}}),
            json!({}),
            1,
        ),
        (
            "pr-helper",
            json!({"devices": {"disks": [{"lun": {"reservation": true}}]}}),
            json!({}),
            1,
        ),
        ("tdx", json!({"launchSecurity": {"tdx": {}}}), json!({}), 1),
        ("iommufd", json!({}), gates(&["IOMMUFD"]), 1),
    ] {
        let name = format!("devices.kubevirt.io/{device}");
        assert_eq!(
            request(&name, domain.clone(), configuration),
            units,
            "{device} {domain}"
        );
    }
}

#[test]
fn a_secondary_network_needs_its_attachments_resource() {
    let own = json!({
        "domain": {"devices": {"interfaces": [{"name": "fast", "sriov": {}}]}},
        "networks": [{"name": "fast", "multus": {"networkName": "n/vf"}}],
    });
    let annotated =
        json!({"metadata": {"annotations": {"k8s.v1.cni.cncf.io/resourceName": "intel.com/vf"}}});
    let attachment = with(
        object("NetworkAttachmentDefinition", "vf", json!({})),
        annotated,
    );
    let containers = json!([{"resources": {"requests": {"intel.com/vf": "1"}}}]);
    let launcher = json!({"metadata": {"annotations": {"kubevirt.io/domain": "vm"}}});
    let pod = with(
        object(
            "Pod",
            "launcher",
            json!({"nodeName": "a", "containers": containers}),
        ),
        launcher,
    );
    for objects in [
        [vm(own.clone()), attachment],
        [instance("a", own.clone()), pod],
    ] {
        let demands = read(&objects).demands;
        assert_eq!(demands.requests.get(&Resource::named("intel.com/vf")), 1);
        assert!(demands.remarks.is_yes() && demands.can_migrate());
    }
    assert_has(
        &summary(&read(&[vm(own)]).demands.remarks),
        "unknown: the devices that its network needs",
    );
}
