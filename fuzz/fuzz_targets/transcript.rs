//! What `collect` reads of a host: `/proc` and `/sys`, QEMU's lists, Proxmox's files, and the VM
//! definitions from which it takes the secrets.

#![no_main]

use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::{Host, VmInventory};
use hostcap_probe::remote::Collected;

libfuzzer_sys::fuzz_target!(|records: &str| {
    let output = format!("\n@ file proc/cpuinfo\nprocessor : 0\nflags : lm\n{records}\n@ end \n");
    let Ok(collected) = Collected::of_transcript(&output, "@", None, Catalog::builtin()) else {
        return;
    };
    assert!(!collected.host.name.contains('/'));
    let stored = serde_json::to_string(&collected.host).expect("a host can be written");
    let again: Host = serde_json::from_str(&stored).expect("a written host can be read");
    assert_eq!(again.proxmox, collected.host.proxmox);
    let stored = serde_json::to_string(&collected.vms).expect("VMs can be written");
    let again: Option<VmInventory> =
        serde_json::from_str(&stored).expect("written VMs can be read");
    assert_eq!(again, collected.vms);
});
