//! Verdicts that only unusual hosts and definitions reach.

use super::proxmox_nodes::Nodes;
use super::*;
use crate::support::instances::{instance, node_labels};
use crate::support::list;

const EPYC: &str = "<cpu><model>EPYC</model></cpu>";

fn milan(a: Value, b: Value) -> [Value; 2] {
    [host("a", "milan-1", a), host("b", "milan-1", b)]
}

fn with_devices(devices: &str) -> String {
    format!("{EPYC}<devices>{devices}</devices>")
}

fn releases(stack: Value) -> Value {
    json!({"machineTypes": null, "stack": stack})
}

fn proxmox_node(name: &str, patch: Value) -> Value {
    let node = json!({"name": name, "clusterNodes": ["a", "b"]});
    let mut report = host(name, "milan-1", json!({"proxmox": node}));
    merge(&mut report, patch);
    report
}

fn kubevirt_vm(settings: Value) -> Value {
    let mut spec = instance("vm", "a", "aes")["spec"].take();
    merge(&mut spec, settings);
    json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine",
            "metadata": {"name": "vm"}, "spec": {"template": {"spec": spec}}})
}

/// Checks a KubeVirt VM with these settings against one host or Node.
fn start_of(settings: Value, on: Value) -> Checked {
    let vm = kubevirt_vm(settings);
    let folder = Folder::with(&[("vm.json", &vm.to_string()), ("a.json", &on.to_string())]);
    folder.check("vm.json --nodes a.json").remove(0)
}

const ON_ONE_ADDRESS: &str = "unknown: its console or a forwarded port listens on one address";

#[test]
fn a_console_on_one_address_makes_a_move_unknown() {
    let rows = [
        ("192.0.2.7", ON_ONE_ADDRESS),
        ("127.0.0.1", "yes"),
        ("0.0.0.0", "yes"),
    ]
    .map(|(address, moving)| {
        let console = format!("<graphics type='vnc' listen='{address}'/>");
        (with_devices(&console), "yes", moving)
    });
    assert_rows(&rows, &pair("milan-1", json!({})), "");
}

#[test]
fn a_fixed_tcp_port_makes_a_move_unknown() {
    let doubt = "unknown: its TCP ports are free";
    for (device, moving) in [
        ("<graphics type='vnc' port='5901'/>", doubt),
        (
            "<graphics type='spice' tlsPort='5901' autoport='no'/>",
            doubt,
        ),
        (
            "<serial type='tcp'><source mode='bind' service='4555'/></serial>",
            doubt,
        ),
        ("<graphics type='vnc' port='5901' autoport='yes'/>", "yes"),
        (
            "<graphics type='vnc' autoport='yes' websocket='5700'/>",
            doubt,
        ),
        (
            "<interface type='user'><portForward proto='tcp'/></interface>",
            doubt,
        ),
        ("<graphics type='vnc' port='-1'/>", "yes"),
    ] {
        let (domain, hosts) = (with_devices(device), pair("milan-1", json!({})));
        assert_rows(&[(&domain, "yes", moving)], &hosts, "");
        assert_rows(&[(&domain, "yes", "yes")], &hosts, "--assume networks");
    }
    let rows = [
        "<serial type='tcp'><source mode='bind' host='192.0.2.7' service='4555'/></serial>",
        "<interface type='user'><portForward proto='tcp' address='192.0.2.7'/></interface>",
    ]
    .map(|it| (with_devices(it), "yes", ON_ONE_ADDRESS));
    assert_rows(&rows, &pair("milan-1", json!({})), "--assume networks");
}

#[test]
fn a_domain_moves_only_to_another_libvirt() {
    let libvirt =
        |id| json!({"stack": {"libvirt": "11.3"}, "libvirt": {"identity": id, "facilities": {}}});
    for (target, moving) in [
        (libvirt(2), "yes"),
        (libvirt(1), "no: the same UUID"),
        (json!({"stack": {"proxmox": "9.0"}}), "no: has no libvirt"),
        (json!({}), "yes"),
    ] {
        assert_rows(&[(EPYC, "yes", moving)], &milan(libvirt(1), target), "");
    }
}

#[test]
fn a_proxmox_vm_does_not_move_to_a_libvirt_host_outside_its_cluster() {
    let source = proxmox_node("a", json!({"proxmox": {"clusterNodes": ["a", "c"]}}));
    let target = host("b", "milan-1", json!({"stack": {"libvirt": "11.3"}}));
    let rows = [(
        "cpu: EPYC",
        "yes",
        "no: no node of the VM's Proxmox cluster",
    )];
    assert_rows(&rows, &[source, target], "");
}

#[test]
fn a_nic_needs_its_link_and_an_uplink_that_carries_its_vlan() {
    let bridge = |uplinks: &[&str], last: u16| json!({"kind": "bridge", "filtersVlans": true, "uplinks": uplinks, "vlans": [[1, last]]});
    let source = json!({"networks": {
        "lone": bridge(&["eno1"], 99), "br": bridge(&["eno2"], 99), "gone": bridge(&["eno3"], 99),
    }});
    let target = json!({"networks": {"lone": bridge(&[], 99), "br": bridge(&["eno2"], 10)}});
    let nic =
        |kind, inner: &str| with_devices(&format!("<interface type='{kind}'>{inner}</interface>"));
    let tagged = |id| {
        let inner = format!("<source bridge='br'/><vlan><tag id='{id}'/></vlan>");
        nic("bridge", &inner)
    };
    let rows = [
        (nic("direct", "<source dev='gone'/>"), "no: the parent link"),
        (
            nic("bridge", "<source bridge='lone'/>"),
            "unknown: bridge has no uplink",
        ),
        (tagged(10), "yes"),
        (tagged(11), "unknown: carries VLAN 11"),
        // The guest has no such VLAN to lose.
        (tagged(100), "yes"),
    ]
    .map(|(vm, moving)| (vm, "yes", moving));
    assert_rows(&rows, &milan(source, target), "");
}

#[test]
fn libvirt_allows_no_more_address_bits_than_the_kernel_shows() {
    let pinned =
        |bits| format!("<cpu><model>EPYC</model><maxphysaddr mode='emulate' bits='{bits}'/></cpu>");
    let hosts = milan(json!({}), json!({"cpu": {"physicalAddressBits": 43}}));
    let rows = [
        (pinned(43), "yes", "yes"),
        (pinned(44), "yes", "no: libvirt allows only the 43"),
    ];
    assert_rows(&rows, &hosts, "");

    // CPUID does not show what memory encryption takes.
    for (bits, sev, is_open) in [
        (48, "present", true),
        (40, "present", false),
        (48, "absent", false),
    ] {
        let hosts = pair("milan-1", json!({"sev": {"cpu": {"sev": sev}}}));
        let gaps = check(&[("vm.xml", &domain(&pinned(bits)))], &hosts, "").list("notChecked");
        assert_eq!(
            gaps.contains("memory encryption"),
            is_open,
            "{bits} {sev}: {gaps}"
        );
    }
}

#[test]
fn a_host_that_was_captured_without_kvm_is_unknown() {
    let hosts = milan(
        json!({}),
        json!({"guest": null, "kvm": {"device": "absent"}}),
    );
    assert_rows(&[(EPYC, "yes", "unknown: had no KVM")], &hosts, "");
}

#[test]
fn a_forbidden_feature_that_the_host_may_have_is_unknown() {
    let forbid = "<cpu><model>EPYC</model><feature policy='forbid' name='avx512f'/></cpu>";
    for (unknown, start) in [
        (json!([]), "yes"),
        (
            json!(["avx512f"]),
            "unknown: may have forbidden features: avx512f",
        ),
    ] {
        let hosts = pair("milan-1", json!({"guest": {"unknown": unknown}}));
        assert_rows(&[(forbid, start, "")], &hosts, "");
    }
}

#[test]
fn a_guest_needs_tdx_or_a_mediated_device_of_its_host() {
    let tdx = format!("{EPYC}<launchSecurity type='tdx'/>");
    let mediated = with_devices(
        "<hostdev mode='subsystem' type='mdev' model='vfio-pci'><source>\
        <address uuid='c2177883-f1bb-47f0-914d-32a22e3a8804'/></source></hostdev>",
    );
    for (vm, patch, start) in [
        (&tdx, json!({"tdx": "present"}), "yes"),
        (&tdx, json!({"tdx": "absent"}), "no: TDX"),
        (&tdx, json!({"tdx": "unknown"}), "unknown: TDX"),
        (
            &mediated,
            json!({"devices": {"mediatedTypes": []}}),
            "no: the mediated device",
        ),
        (&mediated, json!({}), "unknown: the mediated device"),
    ] {
        assert_rows(&[(vm, start, "")], &pair("milan-1", patch), "");
    }
}

#[test]
fn hugepages_of_a_numa_node_are_unknown_where_no_node_lists_any() {
    let vm = format!(
        "{EPYC}<memory unit='GiB'>1</memory><numatune><memory mode='strict' nodeset='0'/></numatune>\
        <memoryBacking><hugepages><page size='2' unit='MiB'/></hugepages></memoryBacking>"
    );
    assert_rows(&[(&vm, "yes", "")], &pair("milan-1", json!({})), "");
    assert_rows(
        &[(&vm, "unknown: NUMA", "")],
        &pair("milan-1", json!({"numa": []})),
        "",
    );
}

#[test]
fn a_name_between_two_catalogued_releases_is_unknown() {
    let on = |libvirt| releases(json!({"qemu": "10.0", "libvirt": libvirt}));
    let hosts = [
        host("a", "genoa-1", on("11.3")),
        host("b", "genoa-1", on("10.0")),
    ];
    let named = "<cpu><model>EPYC</model><feature policy='disable' name='sbpb'/></cpu>";
    let rows = [
        (
            named,
            "yes",
            "unknown: libvirt 10.0 may not know features that the VM names: sbpb",
        ),
        (
            "<cpu mode='host-model'/>",
            "yes",
            "unknown: may be unable to name features",
        ),
    ];
    assert_rows(&rows, &hosts, "");
}

#[test]
fn a_hyper_v_flag_needs_a_qemu_that_has_it() {
    // QEMU 7.1 added it.
    let vm = "cores: 1\nargs: -cpu kvm64,hv-vapic,hv-tlbflush-direct";
    for (qemu, start) in [("7.2", "yes"), ("6.2", "no: hv-tlbflush-direct")] {
        let hosts = pair("milan-1", releases(json!({"qemu": qemu})));
        assert_rows(&[(vm, start, "")], &hosts, "");
    }
}

#[test]
fn a_host_model_guest_needs_the_model_that_libvirt_chose_at_its_start() {
    let capabilities = "<domainCapabilities><domain>kvm</domain><machine>pc-q35-10.0</machine>\
        <arch>x86_64</arch><cpu><mode name='host-model' supported='yes'><model>EPYC-Genoa</model>\
        <vendor>AMD</vendor><feature policy='disable' name='vnmi'/></mode></cpu></domainCapabilities>";
    for (libvirt, moving) in [
        ("11.3", "yes"),
        ("9.0", "no: model EPYC-Genoa: libvirt 9.0"),
    ] {
        let target = host("b", "genoa-1", json!({"stack": {"libvirt": libvirt}}));
        let vm = domain("<cpu mode='host-model'/>");
        let folder = Folder::with(&[("hosts/a.xml", capabilities), ("vm.xml", &vm)]);
        let checked = folder
            .with_hosts(&[target])
            .check("vm.xml --nodes hosts --on a");
        assert_verdict(&checked[0].move_to("b"), moving, libvirt);
    }
}

#[test]
fn a_machine_revision_follows_from_the_release_where_the_package_is_not_known() {
    let vm = "cpu: EPYC\nmachine: pc-q35-10.0+pve1";
    for (release, moving) in [("9.1", "yes"), ("9.0", "unknown: revision +pve1")] {
        let hosts = milan(
            json!({"stack": {"proxmox": "9.1"}}),
            json!({"stack": {"proxmox": release}}),
        );
        assert_rows(&[(vm, "yes", moving)], &hosts, "");
    }
}

#[test]
fn a_volume_needs_a_storage_that_both_nodes_can_use() {
    let node = |name, release, is_enabled| {
        let storage = |name, plugin, shared, enabled| json!({"name": name, "plugin": plugin, "shared": shared, "enabled": enabled, "freeBytes": 1u64 << 40});
        let storages = [
            storage("brick", "glusterfs", true, true),
            storage("theirs", "rbd", true, is_enabled),
            storage("odd", "vendorfs", false, true),
            storage("local", "dir", false, true),
        ];
        proxmox_node(
            name,
            json!({"stack": {"proxmox": release}, "proxmox": {"storages": storages}}),
        )
    };
    let disk = |storage| format!("cpu: EPYC\nscsi0: {storage}:vm-VMID-disk-0,size=1G");
    let rows = [
        (disk("brick"), "yes", "yes"),
        (
            disk("theirs"),
            "no: lacks storage theirs",
            "no: which its own node lacks",
        ),
        (disk("odd"), "yes", "unknown: the plugin vendorfs"),
    ];
    assert_rows(
        &rows,
        &[node("a", "8.4", false), node("b", "8.4", true)],
        "",
    );
    assert_rows(
        &[(disk("brick"), "yes", "no: GlusterFS")],
        &[node("a", "8.4", true), node("b", "9.0", true)],
        "",
    );
}

#[test]
fn copies_to_two_storages_have_the_room_of_each() {
    let nodes = Nodes::new();
    nodes.vm(
        "a",
        100,
        "scsi0: thin:vm-ID-disk-0,size=80G\nscsi1: tank:vm-ID-disk-0,size=80G",
    );
    assert_eq!(nodes.check()(100).move_to("b"), "yes");
}

#[test]
fn a_capture_decides_the_labels_that_follow_from_the_host() {
    let selects = |label: &str| json!({"nodeSelector": {label: "true"}});
    let feature = selects("cpu-feature.node.kubevirt.io/avx512f");
    let machine = selects("machine-type.node.kubevirt.io/pc-q35-2.4");
    let model = selects("cpu-model-migration.node.kubevirt.io/Unheard-Of");
    let dedicated = json!({"domain": {"cpu": {"dedicatedCpuPlacement": true}}});
    let mut realtime = dedicated.clone();
    realtime["domain"]["cpu"]["realtime"] = json!({});
    for (settings, patch, start) in [
        (&feature, json!({}), "no: avx512f"),
        (
            &feature,
            json!({"guest": {"unknown": ["avx512f"]}}),
            "unknown: avx512f",
        ),
        (&machine, json!({}), "no: pc-q35-2.4"),
        (
            &machine,
            json!({"machineTypes": null}),
            "unknown: pc-q35-2.4",
        ),
        (&model, json!({}), "no: Unheard-Of"),
        (&selects("example.com/rack"), json!({}), "unknown: rack"),
        (
            &dedicated,
            json!({"cpuManager": "absent"}),
            "no: cpumanager",
        ),
        (&dedicated, json!({}), "unknown: cpumanager"),
        (&realtime, json!({}), "no: realtime"),
        (
            &realtime,
            json!({"kernel": {"realtime": "unknown"}}),
            "unknown: realtime",
        ),
    ] {
        let about = format!("{settings} on {patch}");
        let checked = start_of(settings.clone(), host("a", "milan-1", patch));
        assert_verdict(&checked.start_on("a"), start, &about);
    }
}

#[test]
fn a_node_that_takes_no_pods_starts_no_vm() {
    for (pods, start) in [
        (json!("0"), "no: pod"),
        (json!("1"), "yes"),
        (Value::Null, "yes"),
    ] {
        let mut node = json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "labels": node_labels("a", &["aes"])},
            "status": {"allocatable": {"cpu": "16", "memory": "64Gi"}, "conditions": [{"type": "Ready", "status": "True"}]},
        });
        merge(
            &mut node,
            json!({"status": {"allocatable": {"pods": pods}}}),
        );
        assert_verdict(
            &start_of(json!({}), node).start_on("a"),
            start,
            &pods.to_string(),
        );
    }
}

#[test]
fn a_hyper_v_flag_that_no_release_has_is_unknown_on_an_unknown_qemu() {
    let rows = [(
        "cores: 1\nargs: -cpu kvm64,hv-unheard-of",
        "unknown: hv-unheard-of",
        "",
    )];
    assert_rows(&rows, &pair("milan-1", json!({"machineTypes": null})), "");
}

#[test]
fn a_vnc_clipboard_moves_only_with_a_known_machine_version() {
    let rows = [(
        "cpu: EPYC\nvga: std,clipboard=vnc",
        "yes",
        "unknown: clipboard=vnc",
    )];
    assert_rows(&rows, &pair("milan-1", json!({"machineTypes": null})), "");
}

#[test]
fn a_model_newer_than_a_reports_list_is_judged_by_its_features() {
    let hosts = pair(
        "genoa-1",
        releases(json!({"qemu": "11.1", "libvirt": "12.8"})),
    );
    let vm = domain("<cpu><model>EPYC-Turin</model></cpu>");
    let start = check(&[("vm.xml", &vm)], &hosts, "").start_on("a");
    assert_verdict(&start, "no: avx512-vp2intersect", "Zen 5 on Zen 4");
    assert!(!start.contains("lacks model"), "{start}");
}

#[test]
fn arm_hosts_with_different_kernels_leave_the_saved_registers_unchecked() {
    let arm = |name, kernel| {
        json!({
            "schemaVersion": 1, "name": name, "arch": "aarch64", "sources": ["kvm"],
            "cpu": {"vendor": "ARM", "model": 3340}, "kernel": {"release": kernel},
            "armKvm": {"physicalAddressBits": 48, "sveVectorBits": [], "gicVersions": [3],
                       "timerFrequencyHz": 25_000_000, "registers": {}},
        })
    };
    for (kernel, is_open) in [("6.8.12", false), ("6.12.0", true)] {
        let folder = Folder::with(&[]).with_hosts(&[arm("a", "6.8.0"), arm("b", kernel)]);
        let text = folder.run("can-migrate a b --nodes hosts").exits(0).stdout;
        assert_eq!(text.contains("every register"), is_open, "{text}");
    }
}

#[test]
fn a_capture_decides_a_strict_hyper_v_check_if_it_lists_the_enlightenments() {
    let gates = json!({"developerConfiguration": {"featureGates": ["HypervStrictCheck"]}});
    let settings = json!({"apiVersion": "kubevirt.io/v1", "kind": "KubeVirt",
                          "metadata": {"name": "kubevirt"}, "spec": {"configuration": gates}});
    let vm = kubevirt_vm(json!({"domain": {"features": {"hyperv": {"vpindex": {}}}}}));
    for (listed, start) in [
        (json!(["base", "vpindex"]), "yes"),
        (json!(["base"]), "no: vpindex"),
        (Value::Null, "unknown: vpindex"),
    ] {
        let folder = Folder::with(&[]).with_hosts(&[host(
            "a",
            "milan-1",
            json!({"guest": {"hyperv": listed}}),
        )]);
        folder.write("vm.json", list([vm.clone(), settings.clone()]));
        let checked = folder.check("vm.json --nodes hosts");
        assert_verdict(&checked[0].start_on("a"), start, &listed.to_string());
    }
}

#[test]
fn copies_into_two_folders_of_one_file_system_share_its_room() {
    let disk = |path, name| format!("<disk><source file='{path}'/><target dev='{name}'/></disk>");
    let vm = with_devices(&(disk("/x/d", "vda") + &disk("/y/d", "vdb")));
    let root = |gib: u64| json!({"/": {"type": "ext4", "freeBytes": gib << 30}});
    let file = |inode| json!({"bytes": 6u64 << 30, "inode": inode});
    let source =
        json!({"storage": {"mounts": root(1), "files": {"/x/d": file(1), "/y/d": file(2)}}});
    for (gib, moving) in [(20, "yes"), (10, "unknown: less free space")] {
        let target = json!({"storage": {"mounts": root(gib), "missing": ["/x/d", "/y/d"]}});
        let libvirt = json!({"libvirt": {"pools": {"x": "/x", "y": "/y"}, "facilities": {}}});
        let mut hosts = milan(source.clone(), target);
        hosts.iter_mut().for_each(|it| merge(it, libvirt.clone()));
        assert_rows(&[(&vm, "yes", moving)], &hosts, "");
    }
}
