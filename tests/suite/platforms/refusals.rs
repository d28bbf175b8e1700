//! Definitions that their own platform, or QEMU, refuses on any host.

use super::*;

/// Whether the VM starts on an Ice Lake host with 2 TiB, and what stands against it.
fn start(file: &str, text: &str, flags: &str) -> (String, String) {
    let machines = json!([
        {"name": "pc", "canonical": "pc-i440fx-10.0"}, {"name": "pc-i440fx-10.0"},
        {"name": "q35", "canonical": "pc-q35-10.0"}, {"name": "pc-q35-10.0"},
    ]);
    let hosts = pair(
        "icelake-1",
        json!({"memoryBytes": 2_u64 << 40, "machineTypes": machines}),
    );
    let vm = check(&[(file, text)], &hosts, flags).0;
    let answer = vm["canStart"].as_str().unwrap().to_owned();
    (answer, vm["refused"].to_string())
}

#[track_caller]
fn assert_starts(file: &str, text: &str) {
    let (answer, why) = start(file, text, "");
    assert_eq!(answer, "yes", "{why}");
}

#[track_caller]
fn assert_refused(file: &str, text: &str, cause: &str) {
    let (answer, why) = start(file, text, "");
    assert!(answer == "no" && why.contains(cause), "{answer}: {why}");
}

/// The largest memory in GiB with which each machine starts on 36 address bits.
const MOST_MEMORY: [(&str, u32); 2] = [("pc", 61), ("q35", 30)];

#[test]
fn memory_must_fit_the_address_width() {
    for (machine, most) in MOST_MEMORY {
        let proxmox = |gib: u32| {
            format!(
                "cpu: Westmere,phys-bits=36\nmachine: {machine}\nmemory: {}\n",
                gib * 1024
            )
        };
        assert_starts("100.conf", &proxmox(most));
        assert_refused(
            "100.conf",
            &proxmox(most + 1),
            "needs 37 physical address bits",
        );
    }
    let limited = "<memory unit='GiB'>100</memory>\
        <cpu mode='host-passthrough'><maxphysaddr mode='passthrough' limit='36'/></cpu>";
    assert_refused("a.xml", &domain(limited), "its CPU has 36");
    let huge = "cpu: Westmere\nmemory: 1200000\n";
    assert_eq!(start("100.conf", huge, "").0, "unknown");
    assert_starts(
        "100.conf",
        &huge.replace("Westmere", "Westmere,phys-bits=41"),
    );
}

#[test]
#[ignore = "needs QEMU"]
fn real_qemu_has_the_same_limits_on_memory() {
    for (machine, most) in MOST_MEMORY {
        for gib in [most, most + 1] {
            let arguments = format!(
                "-accel tcg -S -nodefaults -display none -monitor stdio -cpu qemu64,phys-bits=36 -m {gib}G \
                 -machine {machine},memory-backend=m -object memory-backend-ram,id=m,size={gib}G,reserve=off"
            );
            let mut qemu = assert_cmd::Command::new("qemu-system-x86_64");
            let ended = qemu
                .args(arguments.split_whitespace())
                .write_stdin("quit\n");
            let ended = ended.output().unwrap();
            let complaint = String::from_utf8_lossy(&ended.stderr);
            assert_eq!(ended.status.success(), gib == most, "{complaint}");
            assert_eq!(complaint.contains("phys-bits too low"), gib > most);
        }
    }
}

#[test]
fn the_vcpus_must_match_their_topology() {
    let with = |vcpus| {
        domain(&format!(
            "<vcpu>{vcpus}</vcpu><cpu><topology sockets='1' dies='2' cores='2' threads='2'/></cpu>"
        ))
    };
    assert_starts("a.xml", &with(8));
    assert_refused("a.xml", &with(4), "<topology> of 8 vCPUs");
    assert_starts("100.conf", "cores: 2\nsockets: 2\nvcpus: 4\n");
    assert_refused("100.conf", "cores: 2\nvcpus: 8\n", "`vcpus:`");
}

#[test]
fn over_255_vcpus_need_q35_and_extended_interrupts() {
    let with = |machine: &str, devices: &str| {
        domain(&format!(
            "<vcpu>300</vcpu><os><type machine='{machine}'>hvm</type></os><devices>{devices}</devices>"
        ))
    };
    assert_refused("a.xml", &with("pc", ""), "only on q35");
    assert_starts("a.xml", &with("q35", ""));
    let on_old = |devices| start("a.xml", &with("q35", devices), "--stack libvirt-9.0").0;
    assert_eq!(on_old(""), "no");
    assert_eq!(
        on_old("<iommu model='intel'><driver intremap='on' eim='on'/></iommu>"),
        "yes"
    );
}

#[test]
fn kubevirt_refuses_secure_boot_without_smm_and_sockets_over_their_maximum() {
    let vm = |domain: &str, more: &str| {
        format!(
            "kind: VirtualMachine\nmetadata: {{name: a}}\nspec: {{{more}template: {{spec: {{domain: {{memory: {{guest: 1Gi}}, {domain}}}}}}}}}\n"
        )
    };
    let efi = "firmware: {bootloader: {efi: {}}}";
    assert_refused("a.yaml", &vm(efi, ""), "Secure Boot");
    assert_starts(
        "a.yaml",
        &vm(&format!("{efi}, features: {{smm: {{}}}}"), ""),
    );
    assert_starts("a.yaml", &vm(&efi.replace("{}", "{secureBoot: false}"), ""));
    let preferring = vm(efi, "preference: {name: p}, ");
    assert_eq!(start("a.yaml", &preferring, "").0, "unknown");
    let preference = "---\nkind: VirtualMachineClusterPreference\nmetadata: {name: p}\nspec: {features: {preferredSmm: {}}}\n";
    assert_starts("a.yaml", &(preferring + preference));

    assert_starts("a.yaml", &vm("cpu: {sockets: 2, maxSockets: 2}", ""));
    assert_refused(
        "a.yaml",
        &vm("cpu: {sockets: 4, maxSockets: 2}", ""),
        "maxSockets",
    );
}

#[test]
fn a_vm_that_could_not_start_on_its_own_host_is_warned_of() {
    let hosts = [
        host("a", "icelake-1", json!({})),
        host("b", "skylake-1", json!({})),
    ];
    let warnings = |model| {
        let vm = check(&[("100.conf", &format!("cpu: {model}\n"))], &hosts, "").0;
        vm["warnings"].to_string()
    };
    assert!(warnings("Skylake-Server").contains("would not start on the host that it runs on"));
    assert!(!warnings("Westmere").contains("would not start"));
}

#[test]
fn an_unknown_start_shows_beside_a_move_that_is_refused() {
    let folder = Folder::with(&[("100.conf", "cpu: Westmere\nvirtiofs0: share\n")])
        .with_hosts(&pair("icelake-1", json!({})));
    let text = folder
        .run("check 100.conf --nodes hosts --on a --all")
        .exits(1)
        .stdout;
    assert!(text.contains("Also not known to start"), "{text}");
    let row = text
        .lines()
        .find(|line| line.contains("Proxmox VM"))
        .unwrap();
    assert!(
        row.contains("unknown") && row.ends_with("cannot move"),
        "{row}"
    );
}
