//! Proxmox's files about HA, replication and SDN, and a container's. The first byte chooses the file.

#![no_main]

use hostcap_compute::platform::Definitions;

const FILES: [&str; 9] = [
    "ha/rules.cfg",
    "ha/groups.cfg",
    "ha/resources.cfg",
    "ha/manager_status",
    "replication.cfg",
    "datacenter.cfg",
    "sdn/.running-config",
    "sdn/vnets.cfg",
    "nodes/a/lxc/101.conf",
];

libfuzzer_sys::fuzz_target!(|input: &str| {
    let mut characters = input.chars();
    let file = FILES[characters.next().map_or(0, |it| it as usize) % FILES.len()];
    let mut definitions = Definitions::default();
    if definitions.add_text(file, characters.as_str()).is_err() {
        return;
    }
    // The second of two unlike files is refused, and the first then stands.
    let _ = definitions.add_text("ha/resources.cfg", "vm: 100\n\tgroup g\n\nct: 101\n");
    let vm = "cores: 1\nnet0: virtio=BC:24:11:00:00:01,bridge=v\nscsi0: tank:vm-100-disk-0\n";
    definitions
        .add_text("nodes/a/qemu-server/100.conf", vm)
        .expect("the VM is valid");
    if let Ok(vms) = definitions.into_workloads() {
        assert!(vms.iter().any(|vm| vm.name == "100"));
    }
});
