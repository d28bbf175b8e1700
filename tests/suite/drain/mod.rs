//! `drain` on the command line, and its plans under the real kube-scheduler.

mod doubts;
mod lines;
mod procedure;
mod quorum;
mod saved;
mod scheduler;
mod stops;
mod window;

use crate::support::{FLEET, Run, hostcap};

fn drain(platform: &str, arguments: &str) -> Run {
    let line = format!("drain {arguments} --vms fixtures/demo/{platform}.yaml --nodes {FLEET}");
    hostcap(line.split_whitespace())
}

#[test]
fn each_platform_gets_its_own_commands_for_the_same_moves() {
    for (platform, command) in [
        ("kubevirt", "kind: VirtualMachineInstanceMigration"),
        ("proxmox", "qm migrate 102 "),
        ("libvirt", "virsh migrate "),
    ] {
        let plan = drain(platform, "icelake-1 -o json").exits(0).json();
        let script = drain(platform, &format!("icelake-1 -o {platform}"))
            .exits(0)
            .stdout;
        let moves = plan["waves"][0]["moves"].as_array().unwrap();
        let lines = || script.lines().filter(|line| !line.starts_with('#'));
        assert_eq!(
            lines().filter(|line| line.contains(command)).count(),
            moves.len(),
            "{script}"
        );
        for planned in moves {
            assert!(
                lines().any(|line| line.contains(planned["to"].as_str().unwrap())),
                "{script}"
            );
        }
    }
    drain("proxmox", "icelake-1 -o libvirt").exits(2);
}

#[test]
fn a_stuck_vm_fails_the_plan_unless_it_may_be_shut_down() {
    let plan = drain("proxmox", "sapphirerapids-1 -o json").exits(1).json();
    assert_eq!(
        (&plan["answer"], &plan["blocked"][0]["vm"]),
        (&"no".into(), &"100 (db)".into())
    );
    let plan = drain("proxmox", "sapphirerapids-1 --shut-down 100 -o json")
        .exits(0)
        .json();
    assert_eq!(plan["waves"][0]["shutDown"][0]["vm"], "100 (db)");
    drain("proxmox", "sapphirerapids-1 --shut-down 10").fails_with("there is no VM");
    drain("proxmox", "saphirerapids-1").fails_with("did you mean sapphirerapids-1");
}
