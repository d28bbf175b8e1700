//! Moves of Nova's instances. `scripts/lab nova` asks Nova's own code the same kinds of question.

use super::*;

const NAMED: &str = "<cpu mode='custom' check='partial'><model>Nehalem</model></cpu>";
const HOST_MODEL: &str = "<cpu mode='host-model'/>";
const PLAIN: Option<&str> = Some("[DEFAULT]\n");
const SKIPS_CPU: Option<&str> = Some("[workarounds]\nskip_cpu_compare_on_dest = True\n");
const SKIPS_VERSION: Option<&str> =
    Some("[workarounds]\nskip_hypervisor_version_check_on_lm = yes\n");

/// An Ice Lake, whose silicon has `ht`, `monitor` and `osxsave` beyond what it gives guests.
fn node(name: &str, patch: Value) -> Value {
    let mut all = json!({"stack": {"qemu": "10.0", "libvirt": "11.3", "nova": "34.0"},
                         "libvirt": {"qemuPatch": 2}});
    merge(&mut all, patch);
    host(name, "icelake-1", all)
}

/// An instance that runs on the first host. Each host comes with its `nova.conf`.
fn instance(body: &str, hosts: &[(Value, Option<&str>)], flags: &str) -> Checked {
    let xml = domain(&format!(
        "<uuid>u</uuid><metadata><n:instance xmlns:n='http://openstack.org/xmlns/libvirt/nova/1.1'/></metadata>{body}"
    ));
    let mut vms = vec![
        json!({"platform": "libvirt", "id": "vm", "state": "running",
                              "hasSnapshots": false, "definition": xml, "liveDefinition": xml}),
    ];
    let folder = Folder::with(&[]);
    for (report, config) in hosts {
        let name = report["name"].as_str().unwrap();
        let inventory = json!({"apiVersion": "hostcap.io/v1", "kind": "VmInventory", "host": name,
                               "vms": std::mem::take(&mut vms), "novaConf": config});
        folder.write(&format!("fleet/{name}.json"), report);
        folder.write(&format!("fleet/vms/{name}.json"), inventory);
    }
    folder.check(&format!("fleet {flags}")).remove(0)
}

/// The move from `a` to `b`, which differs from `a` by `patch`.
fn moved(body: &str, patch: Value, configs: [Option<&str>; 2], flags: &str) -> String {
    let hosts = [
        (node("a", json!({})), configs[0]),
        (node("b", patch), configs[1]),
    ];
    instance(body, &hosts, flags).move_to("b")
}

#[test]
fn the_target_needs_a_qemu_that_is_as_new() {
    let qemu = |release: Option<&str>, patch: Option<u16>| json!({"stack": {"qemu": release}, "libvirt": {"qemuPatch": patch}});
    let vouch = "--assume cluster";
    for (release, patch, config, flags, expected) in [
        (Some("10.0"), Some(2), PLAIN, "", "yes"),
        (Some("10.0"), Some(10), PLAIN, "", "yes"),
        (Some("10.1"), None, PLAIN, "", "yes"),
        (Some("10.0"), Some(1), PLAIN, "", "no: older QEMU"),
        (Some("9.2"), Some(4), PLAIN, vouch, "no: older QEMU"),
        (Some("9.2"), None, None, "", "no: older QEMU"),
        (Some("9.2"), None, SKIPS_VERSION, "", "unknown: older QEMU"),
        (Some("9.2"), None, SKIPS_VERSION, vouch, "yes"),
        (Some("10.0"), None, PLAIN, "", "unknown: as new"),
        (None, None, PLAIN, "", "unknown: as new"),
        (None, None, PLAIN, vouch, "yes"),
    ] {
        let found = moved(NAMED, qemu(release, patch), [PLAIN, config], flags);
        let about = format!("{release:?} {patch:?} {config:?} {flags}");
        assert_verdict(&found, expected, &about);
    }
}

#[test]
fn a_host_without_nova_is_no_sure_target() {
    let found = moved(NAMED, json!({"stack": {"nova": null}}), [PLAIN, None], "");
    assert_verdict(&found, "unknown: compute node", "no package");
}

#[test]
fn without_a_named_model_even_a_like_host_refuses() {
    let refused = "no: ht monitor osxsave";
    for (cpu, expected) in [
        (NAMED, "yes"),
        (HOST_MODEL, refused),
        ("<cpu mode='host-passthrough'/>", refused),
        // As libvirt writes `host-model` once it runs, and `cpu_mode = none`.
        (
            "<cpu check='full'><model>Nehalem</model><vendor>Intel</vendor></cpu>",
            refused,
        ),
        ("<cpu check='none'><model>qemu64</model></cpu>", refused),
        ("", refused),
        (
            "<cpu check='partial'><model>qemu64</model><feature policy='disable' name='svm'/></cpu>",
            "yes",
        ),
    ] {
        assert_verdict(&moved(cpu, json!({}), [PLAIN; 2], ""), expected, cpu);
    }
}

#[test]
fn the_cpu_check_is_lifted_only_if_every_host_skips_it() {
    let vouch = "--assume cluster";
    for (configs, flags, expected) in [
        ([SKIPS_CPU, SKIPS_CPU], "", "yes"),
        ([PLAIN, PLAIN], vouch, "no: monitor"),
        ([PLAIN, None], "", "no: monitor"),
        ([SKIPS_CPU, PLAIN], vouch, "unknown: only some"),
        ([SKIPS_CPU, None], "", "unknown: like host"),
        ([SKIPS_CPU, Some("damaged")], "", "unknown: like host"),
        ([None, None], "", "unknown: like host"),
        ([None, None], vouch, "yes"),
    ] {
        let found = moved(HOST_MODEL, json!({}), configs, flags);
        assert_verdict(&found, expected, &format!("{configs:?} {flags}"));
    }
}

#[test]
fn the_release_decides_what_the_source_is_compared_with() {
    let mut given = report_of("icelake-1")["cpu"]["features"].take();
    let is_given = |it: &Value| !["ht", "monitor", "osxsave"].contains(&it.as_str().unwrap());
    given.as_array_mut().unwrap().retain(is_given);
    let mut richer = report_of("icelake-1")["cpu"]["features"].take();
    richer.as_array_mut().unwrap().push(json!("smx"));
    let (old, new) = (json!("26.2"), json!("27.0"));
    let (poor, rich) = (json!({"features": given}), json!({"features": richer}));
    let doubtful = json!({"features": given, "unknown": ["smx"]});
    for (silicon, release, expected) in [
        (&json!({}), &old, "yes"),
        (&json!({}), &new, "no: monitor"),
        (&json!({}), &Value::Null, "unknown: like host"),
        (&rich, &old, "no: smx"),
        (&rich, &Value::Null, "no: smx"),
        (&poor, &new, "yes"),
        (&poor, &Value::Null, "yes"),
        (&doubtful, &new, "unknown: like host"),
        (&json!({"features": []}), &new, "unknown: like host"),
    ] {
        let stack = json!({"nova": release});
        let hosts = [
            (node("a", json!({"cpu": silicon, "stack": stack})), PLAIN),
            (node("b", json!({"stack": stack})), PLAIN),
        ];
        let found = instance(HOST_MODEL, &hosts, "").move_to("b");
        assert_verdict(&found, expected, &format!("{release} {silicon}"));
    }
}

#[test]
fn targets_that_differ_only_in_what_they_give_guests_are_judged_apart() {
    let silicon = report_of("icelake-1")["cpu"]["features"].take();
    let hosts = [
        (node("a", json!({})), PLAIN),
        (node("b", json!({"guest": {"features": silicon}})), PLAIN),
        (node("c", json!({})), PLAIN),
    ];
    let vm = instance(HOST_MODEL, &hosts, "");
    assert_verdict(&vm.move_to("b"), "yes", "b");
    assert_verdict(&vm.move_to("c"), "no: monitor", "c");
}

#[test]
fn a_named_model_is_compared_as_libvirt_defines_it() {
    // The guest gets no `vme` on these hosts, and libvirt's IvyBridge has it.
    let mut given = report_of("icelake-1")["guest"]["features"].take();
    given.as_array_mut().unwrap().retain(|it| it != "vme");
    let cpu = |flags: &str| format!("<cpu check='partial'><model>IvyBridge</model>{flags}</cpu>");
    let (adding, dropping) = (
        "<feature name='pcid'/>",
        "<feature policy='disable' name='vme'/>",
    );
    for (flags, config, release, expected) in [
        (
            adding.to_owned(),
            PLAIN,
            Some("34.0"),
            "no: without them: vme",
        ),
        (adding.to_owned(), PLAIN, Some("26.0"), "yes"),
        (adding.to_owned(), PLAIN, None, "unknown: without them"),
        (adding.to_owned(), SKIPS_CPU, Some("34.0"), "yes"),
        (format!("{adding}{dropping}"), PLAIN, Some("34.0"), "yes"),
        (String::new(), PLAIN, Some("34.0"), "yes"),
    ] {
        let patch = json!({"guest": {"features": given, "models": ["IvyBridge"]}, "stack": {"nova": release}});
        let hosts = ["a", "b"].map(|name| (node(name, patch.clone()), config));
        let found = instance(&cpu(&flags), &hosts, "").move_to("b");
        assert_verdict(&found, expected, &format!("{flags} {config:?} {release:?}"));
    }
}

#[test]
fn on_arm64_the_source_is_not_compared() {
    let hosts = ["a", "b"].map(|name| (node(name, json!({"arch": "aarch64"})), PLAIN));
    let found = instance("<cpu mode='host-passthrough'/>", &hosts, "").move_to("b");
    assert!(!found.contains("Nova"), "{found}");
}

#[test]
fn a_gap_leaves_a_configuration_unchecked_and_not_undecided() {
    let files = [("nova.conf", "[libvirt]\ncpu_mode = host-model\n")];
    let vm = check(&files, &pair("icelake-1", json!({})), "");
    assert_eq!(vm.move_to("b"), "yes");
    assert!(vm.list("notChecked").contains("as new"), "{vm:?}");
    assert!(vm.list("warnings").contains("like host"), "{vm:?}");
    let hosts = ["a", "b"].map(|name| node(name, json!({})));
    let found = check(&files, &hosts, "").move_to("b");
    assert_verdict(&found, "no: monitor", "collected hosts");
}

#[test]
fn nova_picks_the_cpus_and_numa_nodes_of_the_target() {
    let pages = json!([{"sizeBytes": 2 << 20, "total": 1024, "free": 1024}]);
    for pins in [
        "<vcpu cpuset='900-901'>2</vcpu>",
        "<cputune><vcpupin vcpu='0' cpuset='900'/></cputune>",
        "<memory unit='GiB'>1</memory><numatune><memory mode='strict' nodeset='7'/></numatune>\
         <memoryBacking><hugepages><page size='2048'/></hugepages></memoryBacking>",
    ] {
        for (flags, expected) in [("", "unknown: can pin it"), ("--assume cluster", "yes")] {
            let hosts = ["a", "b"].map(|name| (node(name, json!({"hugepages": pages})), PLAIN));
            let found = instance(&format!("{NAMED}{pins}"), &hosts, flags).move_to("b");
            assert_verdict(&found, expected, pins);
        }
    }
}

#[test]
fn ports_are_unplugged_and_other_devices_go_by_the_flavor() {
    let source = "<source><address domain='0' bus='0x3b' slot='0' function='1'/></source>";
    let hosts = ["a", "b"].map(|name| (node(name, json!({})), PLAIN));
    let with = |device: &str, flags| {
        instance(
            &format!("{NAMED}<devices>{device}</devices>"),
            &hosts,
            flags,
        )
    };
    for kind in ["hostdev", "vdpa"] {
        let port = format!("<interface type='{kind}'>{source}</interface>");
        assert_verdict(&with(&port, "").move_to("b"), "unknown: Neutron", kind);
        let vm = with(&port, "--assume networks");
        assert_eq!(vm.move_to("b"), "yes");
        assert!(vm.list("warnings").contains("unplugs"), "{vm:?}");
    }
    for (device, words) in [
        (
            &*format!("<hostdev type='pci'>{source}</hostdev>"),
            "live_migratable",
        ),
        ("<hostdev type='mdev'/>", "mediated"),
        (
            "<tpm><backend type='emulator'/></tpm>",
            "tpm_secret_security",
        ),
        (
            "<filesystem><driver type='virtiofs'/></filesystem>",
            "has a share",
        ),
    ] {
        let vm = with(device, "--assume networks,storage,cluster");
        assert_verdict(&vm.move_to("b"), "unknown", device);
        let all = vm.0.to_string();
        assert!(all.contains(words), "{all}");
        // These would act behind Nova's back.
        assert!(
            !all.contains("virsh detach") && !all.contains("virsh migrate"),
            "{all}"
        );
    }
}
