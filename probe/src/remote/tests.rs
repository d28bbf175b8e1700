//! Transcripts in which reads failed.

use hostcap_compute::host::{Fact, VmState};

use super::*;

const START: &str =
    "Welcome\n@ answer arch\nx86_64\n@ file proc/cpuinfo\nprocessor : 0\nflags : lm\n";

/// `records` are written with ` | ` for the line break before a mark.
fn read(records: &str) -> Collected {
    let output = format!("{START} | {records} | end \n").replace(" | ", "\n@ ");
    Collected::of_transcript(&output, "@", Some("a"), Catalog::builtin()).unwrap()
}

#[test]
fn what_was_denied_or_failed_is_not_a_no() {
    let collected = read(
        "denied sys/kernel/mm/ksm/run | entry sys/module | file sys/module/kvm_intel/parameters/tdx\nN \
         | failed sys/module/kvm_intel/parameters/tdx | answer kvm-state\ndenied",
    );
    let host = collected.host;
    assert_eq!([host.ksm.available, host.kvm.device], [Fact::Denied; 2]);
    assert_eq!((host.tdx, host.sev.sev), (Fact::Unknown, Fact::Absent));
    assert!(host.is_partial() && collected.vms.is_none());
}

#[test]
fn a_programs_complaint_becomes_a_note_and_costs_only_its_fact() {
    let host = read(
        "refusal kvm\nioctl 0xae01: Device busy | answer qemu-version\nQEMU emulator version 7.2.5 \
         | answer qemu-machines\nSupported machines are:\nq35 | refusal qemu-machines\nKilled",
    )
    .host;
    assert!(
        host.guest.is_none() && host.kvm.device == Fact::Unknown && host.machine_types.is_none()
    );
    assert_eq!(host.stack.releases.to_string(), "QEMU 7.2");
    for end in ["Device busy", "machine types: Killed"] {
        assert!(
            host.notes.iter().any(|note| note.message.ends_with(end)),
            "{end}"
        );
    }
}

#[test]
fn a_cut_answer_is_no_host() {
    let error = Collected::of_transcript(START, "@", None, Catalog::builtin()).unwrap_err();
    assert!(error.contains("its end"));
}

#[test]
fn an_unreadable_proxmox_vm_is_listed_and_the_others_are_whole() {
    let inventory = read(
        "file etc/pve/local\nnodes/a | denied etc/pve/local/qemu-server/100.conf \
         | file etc/pve/local/qemu-server/101.conf\ncores: 1 | denied run/qemu-server/101.pid \
         | file etc/pve/local/qemu-server/1000.conf\ncores: 1 | file run/qemu-server/1000.pid\n7 \
         | file proc/7/cmdline\nkvm\0-pidfile\0/run/qemu-server/1000.pid\0-machine\0hpet=off,type=q35+pve0\0 \
         | file proc/7/exe\n/usr/bin/kvm (deleted) \
         | answer qemu-machines\nSupported machines are:\nq35 PC (alias of pc-q35-10.0)",
    )
    .vms
    .unwrap();
    let vms: Vec<_> = inventory
        .vms
        .iter()
        .map(|vm| (&*vm.id, vm.state, vm.definition.is_some()))
        .collect();
    assert_eq!(
        vms,
        [
            ("100", VmState::Unknown, false),
            ("101", VmState::Unknown, true),
            ("1000", VmState::Running, true)
        ]
    );
    // The QEMU that runs is older than the installed one, whose alias therefore does not apply.
    assert_eq!(
        inventory.vms[2].running_machine.as_deref(),
        Some("q35+pve0")
    );
    assert_eq!(inventory.notes.len(), 2);
}

#[test]
fn a_platform_that_does_not_answer_is_not_one_without_vms() {
    for (records, cause) in [
        (
            "refusal domains-all\nerror: Permission denied",
            "cannot list libvirt's domains: Permission denied",
        ),
        (
            "answer domains-all\n1 | answer domain-inactive-1\n<domain><na",
            "inactive XML of libvirt's domain 1",
        ),
        (
            "file etc/nova/nova.conf\n[libvirt]",
            "its instances were not read",
        ),
        (
            "file usr/share/perl5/PVE/pvecfg.pm\n | failed etc/pve",
            "/etc/pve cannot be read",
        ),
    ] {
        let inventory = read(records).vms.unwrap();
        assert!(
            inventory.is_partial() && inventory.notes[0].message.ends_with(cause),
            "{inventory:?}"
        );
    }
}

#[test]
fn the_xsave_layout_comes_from_kvms_table() {
    let answers = r#"{"kvmAnswers": 1, "featureMsrs": [], "msrs": [], "capabilities": [], "cpuid": [
        "0 0 d 68747541 444d4163 69746e65", "1 0 a00f11 0 14000000 1", "d 0 207 0 0 0",
        "d 2 100 240 0 0", "d 9 8 980 0 0", "80000000 0 80000001 0 0 0", "80000001 0 0 0 0 0"]}"#;
    let host = read(&format!("answer kvm\n{answers}")).host;
    let layout = host
        .cpu
        .xsave_layout
        .iter()
        .map(|part| (part.index, part.offset, part.size));
    assert_eq!(Vec::from_iter(layout), [(2, 576, 256), (9, 2432, 8)]);
}

#[test]
fn a_shared_mount_is_known_by_its_server_and_its_path_there() {
    let lines = [
        ("/ /a ro - nfs4 filer:/vm/ rw", Some("filer:/vm")),
        (
            "/sub /a rw - cifs //filer/my\\040vms rw,username=me",
            Some("//filer/my vms/sub"),
        ),
        ("/ /a rw - ceph me@1a2b.main=/vm rw", Some("1a2b.main=/vm")),
        (
            "/ /a rw - ceph 10.0.0.1:6789:/ rw,mds_namespace=two",
            Some("two on 10.0.0.1:6789:"),
        ),
        ("/ /a rw - gfs2 /dev/sdb rw", Some("naa.6001")),
        ("/ /a rw - gfs2 /dev/sdc rw", None),
        ("/ /a rw - fuse.glusterfs localhost:/vm rw", None),
        ("/ /a rw - beegfs beegfs_nodev rw", None),
        ("/ /a rw - ext4 /dev/sdb rw", None),
        (
            "/ /a rw - nfs filer:/vm rw\n3 1 0:1 / /a rw - tmpfs none rw",
            None,
        ),
    ];
    for (line, source) in lines {
        let records = format!(
            "file sys/block/sdb/device/wwid\nnaa.6001 | file proc/self/mountinfo\n\
             1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n4 1 0:2 / /proc rw - proc proc rw\n2 1 0:1 {line}"
        );
        let storage = read(&records).host.storage.unwrap();
        assert_eq!(Vec::from_iter(storage.mounts.keys()), ["/", "/a"]);
        assert_eq!(storage.mounts["/a"].read_only, line.contains(" ro "));
        assert_eq!(storage.mounts["/a"].source.as_deref(), source, "{line}");
    }
    assert_eq!(
        read("file proc/mounts\n/dev/sda1 / ext4 rw 0 0\nfiler:/vm")
            .host
            .storage,
        None
    );
}

#[test]
fn a_block_device_has_an_id_only_if_no_other_can_have_it() {
    let mapped = |number, name, uuid, slave| {
        let folder = format!("sys/block/dm-{number}");
        format!(
            "file {folder}/dm/name\n{name} | file {folder}/dm/uuid\n{uuid} | entry {folder}/slaves/{slave}"
        )
    };
    let records = [
        "file proc/mounts\n/dev/sda1 / ext4 rw 0 0 | file sys/block/sda/device/wwid\nt10.ATA QEMU HARDDISK \
         | file sys/block/nvme0n1/wwid\neui.0001 | entry sys/block/nvme0n1/nvme0n1p2 | file sys/block/sdc/device/wwid\nnaa.0000"
            .to_owned(),
        mapped(0, "my--vg-web", "LVM-x", "dm-1"),
        mapped(1, "san", "mpath-36001", "sdb"),
        mapped(2, "clone-root", "LVM-y", "sda"),
        mapped(3, "san-part1", "part1-mpath-36001", "dm-1"),
    ];
    let ids = &read(&records.join(" | "))
        .host
        .storage
        .unwrap()
        .block_devices;
    for (path, id) in [
        ("/dev/nvme0n1p2", Some("eui.0001-part2")),
        ("/dev/mapper/san", Some("naa.6001")),
        ("/dev/dm-3", Some("naa.6001-part1")),
        ("/dev/my-vg/web", Some("LVM-x on naa.6001")),
        ("/dev/clone/root", None),
        ("/dev/sda", None),
        ("/dev/sdc", None),
    ] {
        assert_eq!(ids.get(path).map(String::as_str), id, "{path}");
    }
}

#[test]
fn a_bridge_has_the_vlans_of_its_uplinks_and_not_those_of_guests() {
    let vlans = r#"[{"ifname":"eno1","vlans":[{"vlan":1},{"vlan":10,"vlanEnd":20}]},{"ifname":"tap1i0","vlans":[{"vlan":99}]}]"#;
    let links = read(&format!(
        "file sys/class/net/lo/mtu\n65536 | file sys/class/net/tap1i0/mtu\n1500 | file sys/class/net/br0/mtu\n1500 \
         | file sys/class/net/br0/bridge/vlan_filtering\n1 | entry sys/class/net/br0/brif/eno1 \
         | entry sys/class/net/br0/brif/tap1i0 | answer vlans\n{vlans}"
    ));
    let links = links.host.networks.unwrap();
    assert_eq!(Vec::from_iter(links.keys()), ["br0"]);
    assert_eq!(links["br0"].vlans, Some(vec![[1, 1], [10, 20]]));
}

#[test]
fn another_node_is_reached_as_the_first_was() {
    for (first, address, reached) in [
        (Some("root@pve1"), Some("10.0.0.2"), "ssh://root@10.0.0.2"),
        (
            Some("ssh://ann@pve1:2222"),
            Some("fd00::2"),
            "ssh://ann@[fd00::2]:2222",
        ),
        (None, Some("-oProxyCommand=a"), "ssh://pve2"),
    ] {
        let first = first.map(|it| it.parse().unwrap());
        let other = Destination::of_member("pve2", address, first.as_ref()).unwrap();
        assert_eq!((other.name(), &*other.to_string()), ("pve2", reached));
    }
    assert_eq!(Destination::of_member("../a", None, None), None);
}
