//! The loop that docs/drain.md gives for a maintenance in waves.

use std::fs;
use std::process::Command;

use super::drain;
use crate::support::instances::instance;
use crate::support::{FLEET, Run, repository};

/// The page's loop reads a cluster and carries a wave out. Here the cluster is a folder of instances.
const STAND_INS: &str = r#"
hostcap() {
    for word; do shift; [ "$word" = --cluster ] || set -- "$@" "$word"; done
    "$HOSTCAP" "$@" --vms vms --nodes "$FLEET"
}
carry_out() {
    awk '/vmiName:/ { vm = $2 } /kubernetes.io.hostname:/ { print vm, $2 }' "$1" |
        while read -r vm host; do
            sed -i "s/\"nodeName\":\"[^\"]*\"/\"nodeName\":\"$host\"/" "vms/$vm.json"
        done
    for host in $(sed -n 's/^# Wave 1 of [0-9]*: //p' "$1" | tr , ' '); do
        if grep -q "\"nodeName\":\"$host\"" vms/*; then return 1; fi
        echo "$host"
    done
}
"#;

#[test]
fn the_documented_loop_maintains_every_host_once_and_empty() {
    let page = fs::read_to_string(repository().join("docs/drain.md")).unwrap();
    let mut blocks = page
        .split("```sh\n")
        .filter_map(|it| it.split("```").next());
    let procedure = blocks.find(|block| block.contains("while [")).unwrap();
    let fleet = repository().join(FLEET);
    let stem = |entry: std::io::Result<fs::DirEntry>| {
        let name = entry.unwrap().file_name().into_string().unwrap();
        Some(name.strip_suffix(".json")?.to_owned())
    };
    let mut hosts = Vec::from_iter(fs::read_dir(&fleet).unwrap().filter_map(stem));
    hosts.sort();
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("vms")).unwrap();
    for (at, host) in hosts.iter().enumerate() {
        let vm = instance(&format!("vm-{at}"), host, "aes");
        let file = folder.path().join(format!("vms/vm-{at}.json"));
        fs::write(file, vm.to_string()).unwrap();
    }
    let run = Run::of(
        Command::new("sh")
            .args(["-c", &format!("{STAND_INS}{procedure}")])
            .env("HOSTCAP", env!("CARGO_BIN_EXE_hostcap"))
            .env("FLEET", fleet)
            .current_dir(&folder),
    );
    let mut maintained = Vec::from_iter(run.stdout.lines());
    maintained.sort_unstable();
    assert_eq!(maintained, hosts, "{}", run.stderr);
}

#[test]
fn a_later_wave_can_be_read_but_not_applied() {
    for platform in ["kubevirt", "proxmox", "libvirt"] {
        let flags = "--all --shut-down-stuck --wave 2";
        drain(platform, &format!("{flags} -o {platform}")).fails_with("only wave 1");
        assert!(drain(platform, flags).stdout.contains("Wave 2 of"));
    }
}
