//! The VMs in a folder of `hostcap collect`.

use super::*;

/// A folder with a Skylake host `a`, which has these VMs, and a Broadwell host `b`.
fn fleet(vms: Value, more: Value) -> Folder {
    let folder = Folder::with(&[]).with_hosts(&[
        host("a", "skylake-1", json!({})),
        host("b", "broadwell-1", json!({})),
    ]);
    let mut inventory =
        json!({"apiVersion": "hostcap.io/v1", "kind": "VmInventory", "host": "a", "vms": vms});
    merge(&mut inventory, more);
    folder.write("hosts/vms/a.json", inventory);
    folder
}

#[test]
fn a_proxmox_vm_moves_with_the_cpu_that_it_runs_with() {
    let vm = |id, cpu: &str, running: &str| {
        let running = format!("{running},enforce,+kvm_pv_eoi,+kvm_pv_unhalt,vendor=GenuineIntel");
        json!({"platform": "proxmox", "id": id, "state": "running", "definition": format!("cpu: {cpu}\n"),
               "runningCpu": running, "runningMachine": "pc-q35-9.2+pve1"})
    };
    let vms = json!([
        vm("100", "custom-edited", "Skylake-Server-noTSX-IBRS"),
        vm(
            "101",
            "x86-64-v2-AES",
            "qemu64,+aes,+pni,+popcnt,+sse4.1,+sse4.2,+ssse3"
        ),
        vm("102", "Westmere", "Westmere,+pcid"),
        vm("103", "custom-gone", "Westmere"),
    ]);
    let folder = fleet(
        vms,
        json!({"proxmoxCpuModels": "cpu-model: edited\n\treported-model Westmere\n"}),
    );
    let vms = folder.check("hosts");
    let pending: Vec<_> = vms[..3]
        .iter()
        .map(|vm| vm.0["restartPending"] == true)
        .collect();
    assert_eq!(
        (pending, &vms[0].0["host"]),
        (vec![true, false, true], &json!("a"))
    );
    assert_eq!(
        [
            vms[0].start_on("b"),
            vms[1].move_to("b"),
            vms[3].move_to("b")
        ],
        ["yes"; 3]
    );
    assert_verdict(
        &vms[0].move_to("b"),
        "no: avx512f",
        "the model before its edit",
    );
    assert_verdict(
        &vms[3].start_on("a"),
        "unknown: custom-gone",
        "a deleted model",
    );
}

#[test]
fn drain_and_report_need_only_the_folder() {
    let vm = json!({"platform": "proxmox", "id": "100", "state": "running", "definition": "cpu: Westmere\n",
                    "runningCpu": "Westmere,enforce", "runningMachine": "pc-q35-9.2+pve1"});
    let folder = fleet(json!([vm]), json!({}));
    let empty =
        json!({"apiVersion": "hostcap.io/v1", "kind": "VmInventory", "host": "b", "vms": []});
    folder.write("hosts/vms/b.json", empty);
    for flag in ["--nodes", "--vms"] {
        let script = folder
            .run(&format!("drain a {flag} hosts --assume cluster -o proxmox"))
            .exits(0)
            .stdout;
        assert!(script.contains("qm migrate 100 b"), "{script}");
    }
    folder
        .run("report hosts --drain a --assume cluster --out r.html")
        .exits(0);
    let page = std::fs::read_to_string(folder.path().join("r.html")).unwrap();
    assert!(
        page.contains("<b>1</b> VM can start and move")
            && page.contains("a can be drained in 1 wave")
    );
}

#[test]
fn a_domain_moves_with_its_live_xml_and_resumes_with_its_saved_one() {
    let live = |model: &str| {
        let added = "<feature policy='require' name='hypervisor'/><feature policy='require' name='x2apic'/>";
        format!("<cpu mode='custom' check='full'><model>{model}</model>{added}</cpu>")
    };
    let vm = |name: &str, state, defined: &str, live: String| {
        let xml = |body| domain(body).replace(">vm<", &format!(">{name}<"));
        json!({"platform": "libvirt", "id": name, "state": state, "definition": xml(defined), "liveDefinition": xml(&live), "hasSnapshots": false})
    };
    let westmere = "<cpu><model>Westmere</model></cpu>";
    let vms = fleet(
        json!([
            vm(
                "1-moved",
                "running",
                "<cpu mode='host-model'/>",
                live("Broadwell-noTSX")
            ),
            vm("2-same", "running", westmere, live("Westmere")),
            vm(
                "3-edited",
                "running",
                westmere,
                live("Skylake-Server-noTSX-IBRS")
            ),
            vm(
                "4-saved",
                "hibernated",
                westmere,
                live("Skylake-Server-noTSX-IBRS")
            ),
        ]),
        json!({}),
    )
    .check("hosts");
    let pending: Vec<_> = vms
        .iter()
        .map(|vm| vm.0["restartPending"] == true)
        .collect();
    assert_eq!(pending, [false, false, true, false]);
    assert_eq!([vms[0].move_to("b"), vms[2].start_on("b")], ["yes"; 2]);
    assert_verdict(&vms[2].move_to("b"), "no: avx512f", "the live CPU");
    assert_verdict(&vms[3].start_on("b"), "no: avx512f", "the saved CPU");
}

#[test]
fn what_could_not_be_read_keeps_a_drain_from_a_yes() {
    let drain = |folder: Folder| folder.run("check hosts --drain a --assume cluster");
    let stopped = json!([{"platform": "proxmox", "id": "1", "state": "stopped", "definition": "cpu: host\n"}]);
    drain(fleet(stopped.clone(), json!({}))).exits(0);
    drain(fleet(json!([]), json!({}))).exits(0);
    let denied = json!({"notes": [{"kind": "failed", "message": "virsh was denied"}]});
    assert!(
        drain(fleet(stopped, denied))
            .exits(1)
            .stdout
            .contains("virsh was denied")
    );
    let unread = json!([{"platform": "libvirt", "id": "db", "state": "running"}]);
    assert!(
        drain(fleet(unread, json!({})))
            .exits(1)
            .stdout
            .contains("could not be read")
    );
}
