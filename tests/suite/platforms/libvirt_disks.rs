//! Whether a target reaches a domain's files, on reports of hosts that have just the facts in question.

use super::*;

const GIB: u64 = 1 << 30;

/// A host with 10 GiB free on its own disk and the pool `p` in `/pool`, and with these changes.
fn with(name: &str, patches: &[&Value]) -> Value {
    let plain = json!({
        "addresses": [],
        "storage": {"mounts": {"/": {"type": "ext4", "freeBytes": 10 * GIB}}},
        "libvirt": {"pools": {"p": "/pool"}, "facilities": {}},
    });
    let mut report = host(name, "milan-1", plain);
    patches
        .iter()
        .for_each(|it| merge(&mut report, (*it).clone()));
    report
}

fn file(path: &str, bytes: u64, inode: u64) -> Value {
    json!({"storage": {"files": {path: {"bytes": bytes, "inode": inode}}}})
}

fn has(path: &str) -> Value {
    file(path, GIB, 1)
}

fn lacks(path: &str) -> Value {
    json!({"storage": {"missing": [path]}})
}

fn link(path: &str, real: &str) -> Value {
    json!({"storage": {"links": {path: real}}})
}

fn nfs(point: &str, export: &str) -> Value {
    json!({"storage": {"mounts": {point: {"type": "nfs4", "source": export}}}})
}

fn facilities(lists: Value) -> Value {
    json!({"libvirt": {"facilities": lists}})
}

fn disk(source: &str, more: &str) -> String {
    format!("<disk><source {source}/><target dev='vda'/>{more}</disk>")
}

fn over(top: &str, base: &str) -> String {
    let below = format!("<backingStore><source file='{base}'/></backingStore>");
    disk(&format!("file='{top}'"), &below)
}

/// A folder in which a domain with these devices runs on `a`.
fn fleet(devices: &str, a: &[&Value], b: &[&Value]) -> Folder {
    let xml = domain(&format!(
        "<cpu><model>EPYC</model></cpu><devices>{devices}</devices>"
    ));
    let vm = json!({"platform": "libvirt", "id": "vm", "state": "running", "definition": xml,
                    "liveDefinition": xml, "hasSnapshots": false});
    let folder = Folder::with(&[]).with_hosts(&[with("a", a), with("b", b)]);
    for (host, vms) in [("a", json!([vm])), ("b", json!([]))] {
        let inventory =
            json!({"apiVersion": "hostcap.io/v1", "kind": "VmInventory", "host": host, "vms": vms});
        folder.write(&format!("hosts/vms/{host}.json"), inventory);
    }
    folder
}

/// Each row has what is special about the source and the target, and the verdict on the move.
#[track_caller]
fn assert_moves(devices: &str, flags: &str, rows: &[(&[&Value], &[&Value], &str)]) {
    for (a, b, expected) in rows {
        let vm = fleet(devices, a, b)
            .check(&format!("hosts {flags}"))
            .remove(0);
        let about = format!("{devices} from {} to {}", json!(a), json!(b));
        assert_verdict(&vm.move_to("b"), expected, &about);
    }
}

#[test]
fn a_mounted_disk_must_be_the_same_file_of_the_same_server() {
    let ours = nfs("/vms", "filer:/x/vms");
    let unread = json!({"storage": null});
    let elsewhere = [&nfs("/mnt", "filer:/x"), &link("/vms/d", "/mnt/vms/d")];
    assert_moves(
        &disk("file='/vms/d'", ""),
        "",
        &[
            (&[&ours], &[&ours], "yes"),
            (&[&ours], &elsewhere, "yes"),
            (
                &[&ours],
                &[&nfs("/vms", "filer:/y")],
                "unknown: share its files",
            ),
            (
                &[&ours],
                &[&ours, &lacks("/vms/d")],
                "no: lacks one of its disks",
            ),
            (&[&ours], &[&lacks("/vms")], "no: lacks one of its disks"),
            (&[&ours], &[&has("/vms/d")], "unknown: has not mounted"),
            (&[&ours], &[&unread], "unknown: share its files"),
            (&[&unread], &[&ours], "unknown: share its files"),
        ],
    );
}

#[test]
fn a_declared_folder_counts_only_where_the_file_was_found() {
    let declared = json!({"libvirt": {"sharedFolders": ["/vms"]}});
    let source = [&declared, &has("/vms/d")];
    assert_moves(
        &disk("file='/vms/d'", ""),
        "",
        &[
            (&source, &source, "yes"),
            (&source, &[&nfs("/vms", "a:/vms")], "yes"),
            (
                &source,
                &[&declared, &file("/vms/d", GIB, 2)],
                "no: another disk",
            ),
            (&source, &[&declared], "unknown: share its files"),
            (&[&declared], &source, "unknown: share its files"),
            (&source, &[&has("/vms/d")], "unknown: has not mounted"),
        ],
    );
}

#[test]
fn a_block_device_goes_by_its_worldwide_id() {
    let lun = |id| json!({"storage": {"blockDevices": {"/dev/sdb": id}}});
    assert_moves(
        &disk("dev='/dev/sdb'", ""),
        "",
        &[
            (&[&lun("naa.1")], &[&lun("naa.1")], "yes"),
            (&[&lun("naa.1")], &[&lun("naa.2")], "no: another disk"),
            (
                &[&lun("naa.1")],
                &[&lacks("/dev/sdb")],
                "no: lacks one of its disks",
            ),
            (
                &[&lun("naa.1")],
                &[&has("/dev/sdb")],
                "unknown: block devices",
            ),
            (
                &[&has("/dev/sdb")],
                &[&has("/dev/sdb")],
                "unknown: block devices",
            ),
        ],
    );
}

#[test]
fn a_local_disk_is_copied_only_to_a_free_path_in_a_pool() {
    let (source, free) = ([&has("/pool/d")], lacks("/pool/d"));
    let pools = |pools| json!({"libvirt": {"pools": pools}});
    let listed = json!({"storage": {"listed": ["/pool"]}});
    let by_link = [
        &pools(json!({"p": "/real"})),
        &link("/pool", "/real"),
        &lacks("/real/d"),
    ];
    let unclear = "unknown: nothing shows that a copy can be made";
    // No assumption may lead to a copy over a file that was not looked for.
    for flags in ["", "--assume storage"] {
        assert_moves(
            &disk("file='/pool/d'", ""),
            flags,
            &[
                (&source, &[&free], "yes"),
                (&source, &[&listed], "yes"),
                (&source, &source, "unknown: would overwrite"),
                (
                    &source,
                    &[&free, &pools(json!({"p": "/other"}))],
                    "no: no active storage pool",
                ),
                (&source, &by_link, "no: no active storage pool"),
                (&source, &[&free, &pools(Value::Null)], unclear),
                (&source, &[&free, &nfs("/pool", "filer:/x")], unclear),
                (&source, &[], unclear),
                (&source, &[&json!({"storage": null})], unclear),
                (&[], &[&free], unclear),
            ],
        );
    }
}

#[test]
fn a_disk_that_no_copy_can_stand_for_must_be_shared() {
    let data_file = "<disk><source file='/pool/d'><dataStore><source file='/pool/e'/></dataStore></source><target dev='vda'/></disk>";
    let plain = |more| disk("file='/pool/d'", more);
    let (source, shared) = ([&has("/pool/d"), &has("/pool/e")], nfs("/pool", "filer:/x"));
    let key = facilities(json!({"secret": ["s"]}));
    for devices in [
        &plain("<shareable/>"),
        &plain("<encryption><secret uuid='s'/></encryption>"),
        data_file,
    ] {
        assert_moves(
            devices,
            "",
            &[
                (&source, &[&lacks("/pool/d")], "no: lacks one of its disks"),
                (
                    &source,
                    &[source[0], source[1], &key],
                    "unknown: does not copy",
                ),
                (&[&shared], &[&shared, &key], "yes"),
            ],
        );
    }
    assert_moves(
        data_file,
        "",
        &[(&[&shared], &[&shared, &lacks("/pool/e")], "no")],
    );
}

#[test]
fn a_copy_takes_room_where_the_target_keeps_the_folder() {
    let small = |point: &str| json!({"storage": {"mounts": {point: {"type": "xfs", "freeBytes": GIB / 2}}}});
    let (short, there) = (
        "unknown: less free space",
        json!({"libvirt": {"pools": {"p": "/there"}}}),
    );
    let linked = [&link("/pool", "/big"), &has("/big/d")];
    assert_moves(
        &disk("file='/pool/d'", ""),
        "",
        &[
            (&linked, &[&lacks("/pool/d"), &small("/pool")], short),
            (&linked, &[&lacks("/pool/d"), &small("/big")], "yes"),
        ],
    );
    let source = [&has("/pool/d")];
    assert_moves(
        &disk("pool='p' volume='d'", ""),
        "",
        &[
            (
                &source,
                &[&there, &lacks("/there/d"), &small("/there")],
                short,
            ),
            (
                &source,
                &[&there, &lacks("/there/d"), &small("/pool")],
                "yes",
            ),
            (
                &source,
                &[&json!({"libvirt": {"pools": {"p": null}}})],
                "no: lacks the active storage pool",
            ),
            (
                &source,
                &[&json!({"libvirt": {"pools": {"p": ""}}})],
                "unknown",
            ),
        ],
    );
}

#[test]
fn a_copy_takes_in_the_images_below_the_disk() {
    let declared = json!({"libvirt": {"sharedFolders": ["/base"]}});
    let (top, free, mounted) = (has("/pool/d"), lacks("/pool/d"), nfs("/base", "filer:/x"));
    let (small, large) = (has("/base/i"), file("/base/i", 10 * GIB, 1));
    assert_moves(
        &over("/pool/d", "/base/i"),
        "",
        &[
            (
                &[&top, &declared, &small],
                &[&free, &declared, &small],
                "yes",
            ),
            (
                &[&top, &declared, &large],
                &[&free, &declared, &large],
                "unknown: less free space",
            ),
            (
                &[&top, &mounted],
                &[&free, &mounted],
                "unknown: room for a copy",
            ),
            (&[&top, &small], &[&free, &small], "unknown: does not copy"),
            (
                &[&top, &small],
                &[&json!({"storage": {"missing": ["/pool/d", "/base"]}})],
                "unknown: backing image of a copied disk",
            ),
        ],
    );
    assert_moves(
        &over("/base/d", "/pool/d"),
        "",
        &[(&[&top, &mounted], &[&free, &mounted], "no")],
    );
}

#[test]
fn a_read_only_image_may_be_the_targets_own_copy() {
    let source = [&has("/iso")];
    assert_moves(
        &disk("file='/iso'", "<readonly/>"),
        "",
        &[
            (&source, &[&file("/iso", GIB, 2)], "yes"),
            (&source, &[&file("/iso", 1, 1)], "unknown: another size"),
            (&source, &[&lacks("/iso")], "no: read-only files"),
            (&source, &[], "unknown: share its files"),
        ],
    );
    let optional = disk("file='/iso' startupPolicy='optional'", "<readonly/>");
    assert_moves(&optional, "", &[(&source, &[&lacks("/iso")], "yes")]);
}

#[test]
fn the_target_needs_its_own_emulator_and_the_folders_of_outputs() {
    assert_moves(
        "<emulator>/bin/qemu</emulator>",
        "",
        &[
            (
                &[],
                &[&facilities(json!({"emulator": ["/bin/qemu"]}))],
                "yes",
            ),
            (&[], &[&has("/bin/qemu")], "yes"),
            (&[], &[&lacks("/bin/qemu")], "no: lacks its emulator"),
            (&[], &[], "unknown: have its emulator"),
        ],
    );
    let port = |kind, inner| format!("<serial type='{kind}'>{inner}</serial>");
    for devices in [
        port("file", "<source path='/logs/vm'/>"),
        port("unix", "<source mode='bind' path='/logs/vm'/>"),
        port("pty", "<log file='/logs/vm'/>"),
    ] {
        assert_moves(
            &devices,
            "",
            &[
                (&[], &[&has("/logs")], "yes"),
                (&[], &[&lacks("/logs")], "no: lacks the folder"),
                (&[], &[], "unknown: folders that it writes to"),
            ],
        );
    }
    let own = port(
        "unix",
        "<source mode='bind' path='/run/libvirt/qemu/channel/1-vm/agent'/>",
    );
    assert_moves(&own, "", &[(&[], &[], "yes")]);
    let client = port("unix", "<source mode='connect' path='/run/server'/>");
    assert_moves(&client, "", &[(&[], &[], "unknown: sockets and pipes")]);
}

#[test]
fn the_target_must_list_what_a_domain_names() {
    let networks = |names| facilities(json!({"network": names}));
    assert_moves(
        "<interface type='network'><source network='n' portgroup='g'/></interface>",
        "",
        &[
            (&[], &[&networks(json!(["n", "n/g"]))], "yes"),
            (&[], &[&networks(json!(["n"]))], "unknown: port group"),
            (&[], &[&networks(json!([]))], "no: libvirt network n"),
            (&[], &[], "unknown: libvirt networks"),
        ],
    );
    let secrets = |names| facilities(json!({"secret": names}));
    assert_moves(
        &disk("protocol='rbd' name='x'", "<auth><secret uuid='s'/></auth>"),
        "",
        &[
            (&[], &[&secrets(json!(["s"]))], "yes"),
            (&[], &[&secrets(json!([]))], "no: secret s"),
            (&[], &[], "unknown: libvirt secrets"),
        ],
    );
    let unnamed = "<tpm><backend type='emulator'><encryption/></backend></tpm>";
    assert_moves(
        unnamed,
        "",
        &[(&[], &[&secrets(json!(["s"]))], "unknown: libvirt secrets")],
    );
    let [with_qxl, without] = [["qxl"], ["vga"]].map(|it| facilities(json!({"video": it})));
    assert_moves(
        "<video><model type='qxl'/></video>",
        "",
        &[
            (&[&with_qxl], &[&with_qxl], "yes"),
            (&[&with_qxl], &[&without], "no: video model qxl"),
            (&[&without], &[&without], "yes"),
        ],
    );
}

#[test]
fn nova_copies_its_own_disks_unless_they_are_mounted() {
    let mark = "<metadata><nova:instance xmlns:nova='http://openstack.org/xmlns/libvirt/nova/1.1'/></metadata>";
    let devices = disk("file='/nova/1/disk'", "");
    let xml = domain(&format!(
        "<cpu><model>EPYC</model></cpu><devices>{devices}</devices>{mark}"
    ));
    let (ours, local) = (nfs("/nova", "filer:/x"), has("/nova/1/disk"));
    for (a, b, expected) in [
        (&ours, &ours, "yes"),
        (&ours, &lacks("/nova/1"), "unknown: share its files"),
        (&local, &lacks("/nova/1"), "yes"),
    ] {
        let vm = check(
            &[("vm.xml", &xml)],
            &[with("a", &[a]), with("b", &[b])],
            "--assume cluster",
        );
        assert_verdict(&vm.move_to("b"), expected, &format!("{a} to {b}"));
    }
}

#[test]
fn a_start_needs_each_disk_to_be_there() {
    for (b, expected) in [
        (has("/d"), "yes"),
        (nfs("/", "filer:/x"), "yes"),
        (lacks("/d"), "no"),
    ] {
        let vm = fleet(&disk("file='/d'", ""), &[&has("/d")], &[&b])
            .check("hosts")
            .remove(0);
        assert_verdict(&vm.start_on("b"), expected, &b.to_string());
    }
}

#[test]
fn the_lines_refresh_the_pools_and_copy_over_nothing() {
    let folder = fleet(
        &disk("file='/pool/my d'", ""),
        &[&has("/pool/my d")],
        &[&lacks("/pool/my d")],
    );
    let script = folder
        .run("drain a --nodes hosts -o libvirt")
        .exits(0)
        .stdout;
    // This target shows a volume only once its pool has been refreshed.
    let virsh = r#"virsh() {
        case "$*" in
            *pool-list*) echo p ;;
            *"pool-refresh p") seen=$on_target ;;
            *vol-path*) [ "$5" = "$seen" ] ;;
            migrate*"--migrate-disks vda"*) echo moved ;;
        esac
    }"#;
    for (on_target, moves) in [("/pool/other", true), ("/pool/my d", false)] {
        let mut shell = std::process::Command::new("sh");
        shell
            .env("on_target", on_target)
            .args(["-c", &format!("{virsh}\n{script}")]);
        assert_eq!(
            Run::of(&mut shell).stdout.contains("moved"),
            moves,
            "{script}"
        );
    }
}

#[test]
fn a_disk_needs_a_writable_mount() {
    let shared = nfs("/nfs", "filer:/vm");
    let read_only = json!({"storage": {"mounts": {"/nfs": {"readOnly": true}}}});
    for (more, expected) in [("", "no: read-only"), ("<readonly/>", "yes")] {
        let folder = fleet(
            &disk("file='/nfs/a'", more),
            &[&shared],
            &[&shared, &read_only],
        );
        assert_verdict(&folder.check("hosts")[0].move_to("b"), expected, more);
    }
}

#[test]
fn a_domain_outlives_its_host_only_with_the_very_same_disk() {
    let (ours, other) = (nfs("/vms", "10.0.0.9:/x/vms"), nfs("/vms", "10.0.0.9:/y"));
    let (local, unread) = (has("/vms/d"), json!({"storage": null}));
    for (a, b, answer) in [
        (&ours, &ours, "yes"),
        (&ours, &other, "unknown"),
        (&unread, &ours, "unknown"),
        (&local, &local, "no"),
    ] {
        let filer = json!({"serverMacs": {"10.0.0.9": "02:00:00:00:00:09"}});
        let result = fleet(&disk("file='/vms/d'", ""), &[a, &filer], &[b])
            .run("capacity hosts -o json")
            .json();
        assert_eq!(result["answer"], answer, "{a} {b}: {result:#}");
        assert!(
            result["notRestarted"]
                .to_string()
                .contains("plain libvirt domain")
        );
    }
}

#[test]
fn a_domain_that_serves_disks_is_found_by_its_mac_address() {
    let mount = nfs("/vms", "10.0.0.9:/x");
    let filer = json!({"serverMacs": {"10.0.0.9": "52:54:00:00:00:0a"}});
    for (mac, answer) in [
        ("52:54:00:00:00:0A", "unknown"),
        ("52:54:00:00:00:0b", "yes"),
    ] {
        let folder = fleet(&disk("file='/vms/d'", ""), &[&mount, &filer], &[&mount]);
        let nic = format!("<interface type='user'><mac address='{mac}'/></interface>");
        domain_on(&folder, "b", "filer", ["", &nic]);
        let result = folder.run("capacity hosts -o json").json();
        assert_eq!(result["answer"], answer, "{result:#}");
    }
}

#[test]
fn the_state_of_an_emulated_tpm_must_be_vouched_for_after_a_failure() {
    let folder = fleet("<tpm><backend type='emulator'/></tpm>", &[], &[]);
    let answer =
        |flags: &str| folder.run(&format!("capacity hosts -o json{flags}")).json()["answer"].take();
    assert_eq!(
        [answer(""), answer(" --assume storage")],
        ["unknown", "yes"]
    );
}

#[test]
fn a_host_that_serves_a_disk_takes_its_domain_down() {
    let [a, b] = ["10.0.0.1", "10.0.0.2"].map(|it| json!({"addresses": [it]}));
    let answers = |folder: Folder| {
        ["", " --assume storage"]
            .map(|it| folder.run(&format!("capacity hosts -o json{it}")).json()["answer"].take())
    };
    for (protocol, servers, expected) in [
        ("iscsi", "10.0.0.2", ["no", "no"]),
        ("nbd", "B.example.com", ["no", "no"]),
        ("nbd", "10.0.0.9", ["unknown", "yes"]),
        ("nbd", "filer", ["unknown", "yes"]),
        ("rbd", "10.0.0.2", ["yes", "yes"]),
        ("gluster", "a b", ["yes", "yes"]),
    ] {
        let hosts = String::from_iter(servers.split(' ').map(|it| format!("<host name='{it}'/>")));
        let disk = format!("<disk><source protocol='{protocol}' name='x'>{hosts}</source></disk>");
        assert_eq!(answers(fleet(&disk, &[&a], &[&b])), expected, "{disk}");
    }
    let lun = disk(
        "dev='/dev/disk/by-path/ip-10.0.0.2:3260-iscsi-iqn.x-lun-1'",
        "",
    );
    assert_eq!(answers(fleet(&lun, &[&a], &[&b])), ["no", "no"]);
    let exported = json!({"libvirt": {"sharedFolders": ["/vms"]}});
    let (server, client) = (
        [&a, &exported, &has("/vms/d")],
        [&b, &nfs("/vms", "10.0.0.1:/vms")],
    );
    assert_eq!(
        answers(fleet(&disk("file='/vms/d'", ""), &server, &client)),
        ["no", "no"]
    );
}

/// Gives a host one running domain, with the devices of its stored and of its live XML.
fn domain_on(folder: &Folder, host: &str, name: &str, [stored, live]: [&str; 2]) {
    let xml = |devices| {
        format!(
            "<domain type='kvm'><name>{name}</name><memory>1024</memory><cpu><model>EPYC</model></cpu>\
        <devices>{devices}</devices></domain>"
        )
    };
    let vm = json!({"platform": "libvirt", "id": name, "state": "running", "hasSnapshots": false,
        "definition": xml(stored), "liveDefinition": xml(live)});
    let inventory =
        json!({"apiVersion": "hostcap.io/v1", "kind": "VmInventory", "host": host, "vms": [vm]});
    folder.write(&format!("hosts/vms/{host}.json"), inventory.to_string());
}

#[test]
fn a_host_stays_up_for_a_hot_plugged_disk_even_if_a_domain_has_its_name() {
    let folder = fleet("", &[], &[&json!({"addresses": ["10.0.0.2"]})]);
    let plugged = "<disk><source protocol='nbd' name='x'><host name='10.0.0.2'/></source></disk>";
    domain_on(&folder, "a", "b", ["", plugged]);
    let script = folder
        .run("drain b --nodes hosts -o libvirt")
        .exits(1)
        .stdout;
    assert!(script.contains("do not take b down"), "{script}");
}

#[test]
fn a_domain_that_runs_on_a_copy_of_its_volume_is_not_stopped() {
    let pool = json!({"libvirt": {"pools": {"p": "/pool"}}});
    for (path, is_copy) in [("/pool/d", false), ("/elsewhere/d", true)] {
        let folder = fleet("", &[&pool], &[]);
        let stuck = |source: &str| disk(source, "") + "<shmem name='m'/>";
        domain_on(
            &folder,
            "a",
            "vm",
            [
                &stuck("pool='p' volume='d'"),
                &stuck(&format!("file='{path}'")),
            ],
        );
        let said = folder
            .run("drain a --nodes hosts --shut-down vm -o json")
            .stdout;
        assert_eq!(said.contains("stored definition lacks"), is_copy, "{said}");
    }
}
