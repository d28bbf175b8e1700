use std::sync::Arc;

use super::*;
use crate::analysis::tests::fleet::{with_clock, with_machines, with_width};
use crate::baseline::tests::{kvm, silicon};
use crate::host::{Devices, Fact, PciDevice};
use crate::vm::Answer;

fn domain(body: &str) -> Vec<Vm> {
    read(&[(
        "vm.xml",
        &format!("<domain type='kvm'><name>vm</name>{body}</domain>"),
    )])
    .unwrap()
}

fn fleet() -> [Host; 3] {
    [
        kvm("amd", "EPYC-Rome", ""),
        kvm("new", "Skylake-Server", ""),
        kvm("old", "Haswell-noTSX", ""),
    ]
}

#[test]
fn a_model_runs_with_its_features_added_and_taken_away() {
    let cpu = |body: &str| domain(&format!("<cpu mode='custom'>{body}</cpu>"));
    assert_eq!(
        starts(&cpu("<model fallback='forbid'>Haswell</model>"), &fleet()),
        "new"
    );
    let without_tsx = "<feature policy='disable' name='hle'/><model>Haswell</model><feature policy='disable' name='rtm'/>";
    assert_eq!(starts(&cpu(without_tsx), &fleet()), "new old");
    assert_eq!(
        starts(
            &cpu("<model>Nehalem</model><feature name='sha-ni'/>"),
            &fleet()
        ),
        "amd"
    );
    assert_eq!(
        starts(
            &cpu("<model>Nehalem</model><feature policy='forbid' name='rtm'/>"),
            &fleet()
        ),
        "amd old"
    );
    assert_eq!(
        starts(
            &cpu("<model>Nehalem</model><vendor>Intel</vendor>"),
            &fleet()
        ),
        "new old"
    );
    assert_eq!(
        refusal(&cpu("<model>Future</model>"), &fleet(), "new"),
        "no: the host lacks model Future"
    );
    assert!(
        refusal(
            &cpu("<model>Future</model>"),
            &[silicon("a", "EPYC", "")],
            "a"
        )
        .starts_with("unknown")
    );
}

#[test]
fn what_a_guest_takes_from_its_first_host_decides_where_it_moves() {
    let named = domain("<cpu><model>Nehalem</model></cpu>");
    assert_eq!(moves(&named, &fleet()), "amd > ; new old > new old");
    assert_eq!(
        moves(&domain("<cpu mode='host-model'/>"), &fleet()),
        "amd > ; new > ; old > new"
    );
    assert_eq!(
        moves(&domain("<cpu mode='host-passthrough'/>"), &fleet()),
        "amd > ; new > ; old > "
    );
    let optional =
        domain("<cpu><model>Nehalem</model><feature policy='optional' name='avx512f'/></cpu>");
    assert_eq!(moves(&optional, &fleet()), "amd > ; new > ; old > new");
}

#[test]
fn a_drain_strands_a_vm_that_may_be_there() {
    let (vm, hosts) = (domain("<cpu mode='host-model'/>"), fleet());
    assert!(checked(&vm, &hosts, &["old"]).stranded.is_none());
    let stranded = checked(&vm, &hosts, &["old", "new"]).stranded.unwrap();
    assert_eq!(
        (
            stranded.on,
            stranded.assumed,
            stranded.refused[0].hosts.to_vec()
        ),
        (vec!["new", "old"], true, vec!["amd"])
    );
}

#[test]
fn hugepages_are_counted_in_libvirts_units() {
    let hosts = [
        with_gib_pages(kvm("big", "EPYC", ""), 16),
        with_gib_pages(kvm("small", "EPYC", ""), 15),
        kvm("unread", "EPYC", ""),
    ];
    let backed = |memory: &str, page: &str| {
        domain(&format!(
            "{memory}<memoryBacking><hugepages>{page}</hugepages></memoryBacking>"
        ))
    };
    let vm = backed("<memory>16777216</memory>", "<page size='1048576'/>");
    assert_eq!(starts(&vm, &hosts), "big");
    assert_eq!(
        refusal(&vm, &hosts, "small"),
        "no: the host lacks 16Gi of 1Gi hugepages"
    );
    assert!(refusal(&vm, &hosts, "unread").starts_with("unknown"));
    assert_eq!(
        starts(&backed("<memory unit='GB'>16</memory>", ""), &hosts),
        "big small"
    );
    assert_eq!(
        starts(
            &backed("<memory unit='G'>1</memory>", "<page size='2' unit='M'/>"),
            &hosts
        ),
        ""
    );
}

#[test]
fn each_kind_of_encryption_is_its_own_fact() {
    let mut hosts = [kvm("es", "EPYC", ""), kvm("plain", "EPYC", "")];
    (hosts[0].sev.sev, hosts[0].sev.es) = (Fact::Present, Fact::Present);
    (hosts[1].sev.sev, hosts[1].sev.es) = (Fact::Present, Fact::Absent);
    let sev = |policy| {
        domain(&format!(
            "<launchSecurity type='sev'><policy>{policy}</policy></launchSecurity>"
        ))
    };
    assert_eq!(
        (
            starts(&sev("0x0003"), &hosts),
            starts(&sev("0x0007"), &hosts)
        ),
        ("es plain".to_owned(), "es".to_owned())
    );
    assert_eq!(
        starts(&domain("<launchSecurity type='sev-snp'/>"), &hosts),
        ""
    );
    assert_eq!(moves(&sev("3"), &hosts), "es plain > ");
}

#[test]
fn a_pci_device_pins_a_vm_to_the_hosts_that_have_it() {
    let with = |name, iommu, addresses: &[&str]| {
        let device = |address: &&str| PciDevice {
            address: (*address).to_owned(),
            ..PciDevice::default()
        };
        let vfio = Some(addresses.iter().map(device).collect());
        Host {
            devices: Some(Box::new(Devices {
                iommu,
                vfio,
                mediated_types: None,
            })),
            ..kvm(name, "EPYC", "")
        }
    };
    let hosts = [
        with("has", Fact::Present, &["0000:3b:00.1"]),
        with("none", Fact::Present, &[]),
        with("off", Fact::Absent, &[]),
    ];
    let vm = |managed| {
        domain(&format!(
            "<devices><interface type='network'><source network='a'/></interface><disk/><hostdev mode='subsystem' type='pci' managed='{managed}'>\
         <source><address domain='0x0000' bus='0x3b' slot='0x00' function='0x1'/></source></hostdev></devices>"
        ))
    };
    assert_eq!(
        (starts(&vm("no"), &hosts).as_str(), pins(&vm("no"))),
        ("has", vec!["it has a host device"])
    );
    assert!(
        refusal(&vm("no"), &hosts, "none").starts_with("no")
            && refusal(&vm("yes"), &hosts, "none").starts_with("unknown")
    );
    assert!(refusal(&vm("yes"), &hosts, "off").starts_with("no"));
}

#[test]
fn clock_width_and_machine_type_are_held_to() {
    let host = |name, bits, hz, machines: &[&str]| {
        with_machines(
            with_clock(
                with_width(kvm(name, "EPYC", "+invtsc +svm"), bits),
                hz,
                false,
            ),
            machines,
        )
    };
    let hosts = [
        host("a", 48, 2_000_000_000, &["pc-q35-9.2"]),
        host("b", 43, 3_000_000_000, &["pc-q35-rhel9.6.0"]),
    ];
    let invtsc = "<cpu><model>EPYC</model><feature name='invtsc'/></cpu>";
    assert_eq!(pins(&domain(invtsc)).len(), 1);
    let fixed = domain(&format!(
        "{invtsc}<clock><timer name='rtc'/><timer name='tsc' frequency='2000100000'/></clock>"
    ));
    assert_eq!(
        (starts(&fixed, &hosts).as_str(), pins(&fixed).len()),
        ("a", 0)
    );
    assert_eq!(
        starts(
            &domain("<cpu><maxphysaddr mode='emulate' bits='46'/></cpu>"),
            &hosts
        ),
        "a"
    );
    let rhel = domain("<os><type arch='x86_64' machine='pc-q35-rhel9.6.0'>hvm</type></os>");
    assert_eq!(starts(&rhel, &hosts), "b");
    let blind = [kvm("proxmox", "EPYC", "")];
    assert!(
        checked(&rhel, &blind, &[])
            .not_checked
            .iter()
            .any(|gap| gap.message.contains("machine type"))
    );
    assert!(
        refusal(&rhel, &[hosts[0].clone(), blind[0].clone()], "proxmox").starts_with("unknown")
    );
}

#[test]
fn several_domains_are_read_and_faults_are_placed() {
    let two = "<?xml version='1.0'?>\n<domain type='kvm'><name>b &amp; c</name></domain>\n<!-- next -->\n<domain><name>a</name></domain>";
    assert_eq!(
        read(&[("", two)])
            .unwrap()
            .iter()
            .map(|vm| &vm.name)
            .collect::<Vec<_>>(),
        ["a", "b & c"]
    );
    for (text, error) in [
        (
            "\n<network><name>a</name></network>",
            "f, line 2: expected a <domain> element",
        ),
        (
            "<domain><name>a</name></domain>\n<domain>\n<name>",
            "f, line 2: the XML is truncated",
        ),
        (
            "<domain><name>a</name></domain>junk",
            "f, line 1: other text follows",
        ),
        (
            "<domain><name>a</name><cpu mode='best'/></domain>",
            "f, line 1: the mode of <cpu> is \"best\"",
        ),
    ] {
        let found = read(&[("f", text)]).unwrap_err().to_string();
        assert!(found.starts_with(error), "{found}");
    }
}

#[test]
fn passthrough_tells_steppings_apart_among_like_hosts() {
    let hosts = [("a", 4), ("b", 7), ("c", 7)].map(|(name, stepping)| {
        let mut host = kvm(name, "Skylake-Server", "");
        let cpu = Arc::make_mut(&mut host.cpu);
        (cpu.family, cpu.model, cpu.stepping) = (Some(6), Some(85), Some(stepping));
        host
    });
    let host_model = domain("<cpu mode='host-model'/>");
    assert_eq!(moves(&host_model, &hosts), "a b c > a b c");

    let mut vm = domain("<cpu mode='host-passthrough'/>");
    assert_eq!(moves(&vm, &hosts), "a > ; b c > b c");
    let matrix = Fleet::new(&hosts).migration_matrix(&vm[0]).unwrap();
    assert_eq!(matrix.verdicts[0][0].answer, Answer::Unknown);
    vm[0].host = Some("c".to_owned());
    assert_eq!(moves(&vm, &hosts), "c > b");
}
