//! Proxmox's own rules. After an empty line, a row holds the custom model `own`.

use super::*;

/// A node whose QEMU is known by its release alone.
fn node(qemu: &str, more: Value) -> Value {
    let mut patch = json!({"machineTypes": null, "stack": {"qemu": qemu}});
    merge(&mut patch, more);
    patch
}

#[test]
fn types_and_flags_are_held_to_proxmoxs_lists() {
    let rows = [
        (
            "cpu: x86-64-v2-AES,flags=+avx2",
            "no: only in a custom model",
            "",
        ),
        ("cpu: x86-64-v2-AES,flags=+pcid;-ssbd", "yes", "yes"),
        (
            "cpu: custom-own\n\n\tflags +avx512_vnni",
            "no: QEMU has no feature avx512_vnni",
            "",
        ),
        (
            "cpu: custom-own\n\n\tflags +sse4_1;+sse3;+kvm_pv_eoi",
            "yes",
            "yes",
        ),
        ("cpu: Haswell-v4", "no: no release of Proxmox VE", ""),
        ("cpu: Icelake-Client-noTSX", "yes", "yes"),
        (
            "cpu: custom-own\n\n\treported-model Icelake-Server-v7\n\tflags -hle;-rtm",
            "unknown: Proxmox VE 9.2",
            "",
        ),
        ("cpu: host,flags=+virt-ssbd", "yes", ""),
        ("cpu: max,flags=+virt-ssbd", "no: virt-ssbd", ""),
        (
            "cores: 2\nwarp-drive: 1",
            "unknown: `warp-drive:`",
            "unknown",
        ),
    ];
    assert_rows(&rows, &pair("icelake-1", json!({})), "");
}

#[test]
fn a_custom_model_on_snowridge_is_judged_as_the_kvm64_that_it_becomes() {
    let files = [
        ("100.conf", "cpu: custom-a"),
        (
            "cpu-models.conf",
            "cpu-model: a\n\treported-model Snowridge\n",
        ),
    ];
    let vm = check(&files, &pair("broadwell-1", json!({})), "");
    assert_eq!([vm.start_on("a"), vm.move_to("b")], ["yes", "yes"]);
    let warnings = vm.list("warnings");
    assert!(
        warnings.contains("silently gives the guest kvm64") && warnings.contains("with kvm64"),
        "{warnings}"
    );

    let listing = pair(
        "broadwell-1",
        json!({"stack": {"proxmoxModels": ["Snowridge", "kvm64"]}}),
    );
    assert_verdict(
        &check(&files, &listing, "").start_on("a"),
        "no: gfni",
        "a node that lists it",
    );
}

#[test]
fn hyperv_follows_the_operating_system() {
    let rows = [
        (
            "cpu: x86-64-v2-AES,flags=+hv-evmcs\nostype: win11\nmachine: pc-q35-9.2",
            "no: hv-evmcs",
            "",
        ),
        (
            "cpu: x86-64-v2-AES,flags=+hv-tlbflush\nostype: win10\nmachine: pc-q35-9.2",
            "yes",
            "no: hv-stimer",
        ),
        (
            "cpu: x86-64-v2-AES,flags=+hv-tlbflush\nostype: l26",
            "no: without hv-vpindex",
            "",
        ),
        ("cpu: x86-64-v2-AES\nostype: l26", "yes", "yes"),
    ];
    assert_rows(
        &rows,
        &[
            host("a", "milan-1", json!({})),
            host("b", "milan-1", json!({"guest": {"hyperv": ["base"]}})),
        ],
        "",
    );
}

#[test]
fn hugepages_are_made_at_the_start() {
    let with = |mib| format!("memory: {mib}\nnuma: 1\nhugepages: 1024");
    let rows = [
        (with(4096), "yes", ""),
        (with(4097), "no: multiple", ""),
        (with(1 << 20), "no: the memory to make", ""),
    ];
    let hosts = pair("icelake-1", json!({}));
    assert_rows(&rows, &hosts, "");
    assert_rows(
        &[(with(4096), "unknown: fragmented", "")],
        &hosts,
        "--strict",
    );
}

#[test]
fn arguments_replace_the_cpu_and_add_devices() {
    let rows = [
        (
            "cpu: EPYC\nargs: -cpu 'Cascadelake-Server,vendor=GenuineIntel,kvm=on'",
            "yes",
            "yes",
        ),
        (
            "cores: 1\nargs: -cpu Nehalem,enforce,-avx512f,avx512f=on",
            "yes",
            "yes",
        ),
        (
            "cores: 1\nargs: -cpu Nehalem -cpu Nehalem,+avx512f,enforce",
            "no: avx512f",
            "",
        ),
        ("cores: 1\nargs: -cpu host,+invtsc", "yes", "no: invtsc"),
        (
            "cores: 1\nargs: -cpu host,x-novel=3",
            "unknown: x-novel",
            "",
        ),
        (
            "cores: 1\nargs: -device isa-applesmc,osk=x -global ICH9-LPC.disable_s3=1 -no-hpet",
            "yes",
            "yes",
        ),
        (
            "cores: 1\nargs: -device vfio-pci,host=01:00.0",
            "unknown",
            "no: vfio-pci",
        ),
        (
            "cores: 1\nargs: -fw_cfg name=opt/a,file=/root/a",
            "yes",
            "unknown: other hosts have the files",
        ),
        (
            "cores: 1\nargs: -machine type=pc-q35-11.0+pve0",
            "no: pc-q35-11.0",
            "",
        ),
    ];
    assert_rows(&rows, &pair("broadwell-1", json!({})), "");
}

#[test]
fn the_vnc_clipboard_migrates_from_machine_version_10_1() {
    let with = |machine| format!("cores: 1\nvga: std,clipboard=vnc\nmachine: {machine}");
    let rows = [
        (with("pc-q35-9.2"), "yes", "no: clipboard"),
        (with("pc-q35-10.1"), "yes", "yes"),
        (with("q35"), "yes", "yes"),
    ];
    assert_rows(&rows, &pair("milan-1", node("10.1", json!({}))), "");
    assert_rows(
        &[(with("q35"), "yes", "no: clipboard")],
        &pair("milan-1", node("10.0", json!({}))),
        "",
    );
}

#[test]
fn mappings_and_storages_are_those_of_each_node() {
    let mapping = |name, paths: &[&str], capable| json!({"kind": "pci", "name": name, "paths": paths, "liveMigrationCapable": capable});
    let storage = |name, shared, enabled| json!({"name": name, "plugin": "zfspool", "shared": shared, "enabled": enabled});
    let of_node = |has_all: bool| {
        let paths: &[&str] = if has_all { &["0000:01:00.0"] } else { &[] };
        json!({"proxmox": {
            "clusterNodes": ["a", "b"],
            "mappings": [mapping("gpu", &["0000:02:00.0"], true), mapping("nic", &["0000:03:00.0"], false), mapping("rare", paths, true)],
            "storages": [storage("ceph", true, true), storage("fast", false, true), storage("rare", true, has_all)],
        }})
    };
    let hosts = [
        host("a", "milan-1", of_node(true)),
        host("b", "milan-1", of_node(false)),
    ];
    let rows = [
        ("cores: 1\nhostpci0: mapping=gpu", "yes", "yes"),
        (
            "cores: 1\nhostpci0: mapping=nic",
            "yes",
            "no: not live-migration-capable",
        ),
        (
            "cores: 1\nhostpci0: mapping=rare",
            "yes",
            "no: mapping rare",
        ),
        (
            "cores: 1\nscsi0: ceph:vm-VMID-disk-0\nide2: ceph:iso/a.iso,media=cdrom",
            "yes",
            "yes",
        ),
        (
            "cores: 1\nscsi0: fast:vm-VMID-disk-0\nide2: fast:vm-VMID-cloudinit,media=cdrom",
            "yes",
            "yes",
        ),
        (
            "cores: 1\nide2: fast:iso/a.iso,media=cdrom",
            "yes",
            "no: CD image",
        ),
        (
            "cores: 1\nscsi0: fast:base-9-disk-0/vm-VMID-disk-0",
            "yes",
            "no: linked clone",
        ),
        (
            "cores: 1\nscsi0: fast:vm-VMID-disk-0\n[old]\nscsi0: fast:vm-VMID-disk-0",
            "yes",
            "unknown: snapshot",
        ),
        (
            "cores: 1\nunused0: rare:vm-VMID-disk-0",
            "yes",
            "no: storage rare",
        ),
        (
            "cores: 1\nscsi1: /dev/disk/by-id/a,size=1G",
            "unknown",
            "no: a drive of its node",
        ),
        (
            "cores: 1\nscsi1: /dev/disk/by-id/a,shared=1\nide2: none,media=cdrom",
            "yes",
            "yes",
        ),
        ("cores: 1\nlock: backup", "yes", "no: locked for a backup"),
    ];
    assert_rows(&rows, &hosts, "--assume storage");
    let local = check(
        &[("1.conf", "cores: 1\nscsi0: fast:vm-1-disk-0")],
        &hosts,
        "--assume storage",
    );
    assert!(
        local
            .list("warnings")
            .contains("local storage fast are copied"),
        "{local:?}"
    );

    let unread = [
        (
            "cores: 1\nhostpci0: mapping=gpu",
            "unknown: mapping gpu",
            "unknown",
        ),
        (
            "cores: 1\nide2: local:iso/a.iso,media=cdrom",
            "yes",
            "no: CD image",
        ),
    ];
    assert_rows(&unread, &pair("milan-1", json!({})), "");
    let apart = ["a", "b"].map(|name| {
        host(
            name,
            "milan-1",
            json!({"proxmox": {"clusterNodes": [name]}}),
        )
    });
    assert_rows(
        &[("cores: 1", "yes", "no: another Proxmox cluster")],
        &apart,
        "",
    );
}

#[test]
fn nvidias_own_types_count_and_their_absence_proves_nothing() {
    let types =
        json!({"devices": {"mediatedTypes": []}, "nvidiaVgpuTypes": [{"id": "nvidia-660"}]});
    let with = |kind| format!("cores: 1\nhostpci0: 0000:01:00.4,mdev={kind}");
    let rows = [
        (with("nvidia-660"), "yes", "no"),
        (with("nvidia-661"), "unknown", ""),
        (with("i915-GVTg_V5_4"), "no", ""),
    ];
    assert_rows(&rows, &pair("milan-1", types), "");
}

#[test]
fn templates_and_hibernated_vms_stay_behind_in_a_drain() {
    let hibernated = "cpu: kvm64\nlock: suspended\nvmstate: ceph:vm-2-state\nrunningmachine: pc-q35-9.2+pve0\nrunningcpu: EPYC-Milan,enforce";
    let files = [
        ("nodes/a/qemu-server/1.conf", "cpu: host\ntemplate: 1"),
        ("nodes/a/qemu-server/2.conf", hibernated),
    ];
    let folder = Folder::with(&files).with_hosts(&[
        host("a", "milan-1", json!({})),
        host("b", "rome-1", json!({})),
    ]);
    folder.run("check nodes --nodes hosts --drain a").exits(0);
    assert_verdict(
        &folder.check("nodes --nodes hosts")[1].start_on("b"),
        "no: pku",
        "it resumes as it was",
    );
}

#[test]
fn a_pending_change_applies_to_the_next_start_and_not_to_a_move() {
    let hosts = [
        host("a", "skylake-1", json!({})),
        host("b", "broadwell-1", json!({})),
    ];
    let vm = check(
        &[(
            "1.conf",
            "cpu: x86-64-v4\nhostpci0: 01:00\n[PENDING]\ncpu: x86-64-v3\ndelete: hostpci0",
        )],
        &hosts,
        "",
    );
    assert_eq!(
        (vm.start_on("b").as_str(), &vm.0["restartPending"]),
        ("yes", &json!(true))
    );
    assert_verdict(&vm.move_to("b"), "no: avx512f", "the running CPU");
}

#[test]
fn each_cluster_api_provider_is_judged_by_its_own_fields() {
    let machine = |version: &str, spec: Value| {
        let version = format!("infrastructure.cluster.x-k8s.io/{version}");
        json!({"apiVersion": version, "kind": "ProxmoxMachineTemplate", "metadata": {"name": "!t"}, "spec": {"template": {"spec": spec}}}).to_string()
    };
    let hosts = [
        host("a", "skylake-1", json!({})),
        host("b", "broadwell-1", json!({})),
        host("c", "skylake-1", json!({})),
    ];
    let clone = machine(
        "v1alpha2",
        json!({"templateID": 9000, "allowedNodes": ["a", "b"], "numCores": 4}),
    );
    let alone = check(&[("m.json", &clone)], &hosts, "");
    assert_verdict(
        &alone.start_on("a"),
        "unknown: template VM 9000",
        "without its template",
    );
    let with_template = check(
        &[
            ("m.json", &clone),
            ("9000.conf", "cpu: x86-64-v4\ntemplate: 1"),
        ],
        &hosts,
        "",
    );
    assert_eq!(with_template.start_on("a"), "yes");
    assert_verdict(
        &with_template.start_on("b"),
        "no: avx512f",
        "the template's CPU",
    );
    assert_verdict(
        &with_template.start_on("c"),
        "no: allowedNodes",
        "a node that is not allowed",
    );
    let large = machine("v1beta1", json!({"hardware": {"cpu": 64, "sockets": 4}}));
    assert_verdict(
        &check(&[("m.json", &large)], &hosts, "").start_on("a"),
        "no: 256 vCPUs",
        "its own hardware",
    );
}
