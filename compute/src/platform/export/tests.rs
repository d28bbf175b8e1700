use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::baseline::Options;
use crate::baseline::tests::{kvm, pool, pool_with, silicon};
use crate::cpu::FeatureSet;
use crate::cpu::Tsc;
use crate::host::{Host, Hugepages};

fn try_export(target: Target, pool: &Pool) -> Result<Export, ExportError> {
    let subject = Subject {
        pool,
        name: "fleet-a",
        selector: None,
    };
    target.export(Catalog::builtin(), subject)
}

fn export(target: Target, pool: &Pool) -> Export {
    try_export(target, pool).unwrap()
}

fn parsed(target: Target, pool: &Pool) -> Value {
    serde_saphyr::from_str(&export(target, pool).text).unwrap()
}

fn with_limits(mut host: Host) -> Host {
    Arc::make_mut(&mut host.cpu).physical_address_bits = Some(39);
    host.tsc = Some(Tsc {
        frequency_hz: 2_000_000_000,
        scalable: false,
    });
    host
}

#[test]
fn each_target_gets_its_own_spelling() {
    let pool = pool(&[with_limits(kvm("a", "Westmere", "+tsc_adjust -vme"))]);
    assert_eq!(
        export(Target::Qemu, &pool).text,
        "Westmere,arat=on,pclmulqdq=on,tsc-adjust=on,x2apic=on,vme=off,phys-bits=39,enforce\n"
    );
    assert_eq!(
        export(Target::Nova, &pool).text,
        "[libvirt]\ncpu_mode = custom\ncpu_models = Westmere\n\
         cpu_model_extra_flags = +arat,+pclmuldq,+tsc_adjust,+x2apic,-vme\n"
    );
    assert!(export(Target::Proxmox, &pool).text.ends_with(
        "x86-64-v2-AES (it has no mitigation flags).\ncpu-model: fleet-a\n\treported-model Westmere\n\
         \tflags +arat;+pclmulqdq;+tsc-adjust;+x2apic;-vme\n\tphys-bits 39\n"
    ));
    let cpu = &parsed(Target::Kubevirt, &pool)["spec"]["template"]["spec"]["domain"]["cpu"];
    assert_eq!(
        cpu["features"][1],
        json!({"name": "pclmuldq", "policy": "require"})
    );
}

#[test]
fn a_constraint_is_carried_or_warned_of() {
    let options = Options {
        keep: FeatureSet::from_iter(["invtsc"]),
        ..Options::default()
    };
    let pool = pool_with(&[with_limits(kvm("a", "Nehalem", "+invtsc"))], &options);
    let qemu = export(Target::Qemu, &pool);
    assert!(
        qemu.text
            .ends_with("phys-bits=39,tsc-frequency=2000000000,enforce\n")
            && qemu.warnings.is_empty()
    );
    for (target, warning) in [
        (Target::Libvirt, "frequency='2000000000'"),
        (Target::Proxmox, "TSC frequency"),
        (Target::Nova, "hw:maxphysaddr_bits=39"),
        (Target::Kubevirt, "39 bits"),
    ] {
        assert!(
            export(target, &pool).warnings.concat().contains(warning),
            "{target}"
        );
    }
}

#[test]
fn proxmox_gets_only_names_that_it_lists() {
    let reported = |host| {
        let text = export(Target::Proxmox, &pool(&[host])).text;
        text.lines()
            .find_map(|line| line.strip_prefix("\treported-model "))
            .unwrap()
            .to_owned()
    };
    let mut only_versioned = kvm("a", "Haswell-v4", "");
    let guest = Arc::make_mut(only_versioned.guest.as_mut().unwrap());
    guest
        .models
        .retain(|model| ["Haswell-v4", "Nehalem-v1", "Penryn"].contains(&model.as_str()));
    assert_eq!(reported(only_versioned), "Penryn");
    assert_eq!(reported(kvm("a", "EPYC-Rome-v4", "")), "EPYC-Rome-v4");
    assert_eq!(reported(silicon("a", "Denverton", "")), "IvyBridge-IBRS");
    assert_eq!(reported(silicon("a", "Dhyana", "")), "qemu64");
}

#[test]
fn kubevirt_never_gets_a_model_that_it_does_not_label() {
    let other_vendors_only = pool(&[kvm("a", "EPYC", "-sse4a")]);
    assert_eq!(other_vendors_only.model.as_deref(), Some("qemu64"));
    let vm = parsed(Target::Kubevirt, &other_vendors_only);
    assert_eq!(
        vm["spec"]["template"]["spec"]["domain"]["cpu"]["model"],
        "Westmere"
    );

    let error = try_export(Target::Kubevirt, &pool(&[kvm("a", "EPYC", "-pni")])).unwrap_err();
    assert!(error.to_string().contains("never be scheduled"));
}

#[test]
fn host_names_stay_text_in_the_node_pattern() {
    let mut hosts = ["pve1.lan", "a|b)", "x\n'y\": é"].map(|name| kvm(name, "EPYC", ""));
    for host in &mut hosts {
        host.hugepages = vec![Hugepages {
            size_bytes: 2 << 20,
            total: Some(1),
            free: None,
        }];
    }
    let template = parsed(Target::CapiProxmox, &pool(&hosts));
    assert_eq!(
        template["metadata"]["annotations"]["node.qemu-scheduler/regex"],
        r#"^(a\|b\)|pve1\.lan|x\x{a}'y":\x{20}\x{e9})$"#
    );
    assert_eq!(
        template["spec"]["template"]["spec"],
        json!({
            "hardware": {"cpuType": "custom-fleet-a"},
            "options": {"arch": "x86_64", "hugePages": 2, "numa": true},
        })
    );
}

#[test]
fn a_feature_name_that_is_syntax_is_refused_by_every_target() {
    let pool = pool(&[kvm("a", "EPYC", "+x,enforce=off'/>")]);
    for target in Target::ALL {
        assert!(
            try_export(target, &pool)
                .unwrap_err()
                .to_string()
                .contains("is not the name")
        );
    }
}

#[test]
fn pools_of_one_vendor_are_numbered() {
    let [amd, intel] = ["EPYC", "Nehalem"].map(|model| pool(&[kvm("a", model, "")]));
    assert_eq!(
        pool_names("p", [&intel, &amd, &intel]),
        ["p-intel-1", "p-amd", "p-intel-2"]
    );
}

#[test]
fn labels_that_start_beyond_penryn_still_reach_a_built_in_type() {
    let mut host = kvm("a", "Haswell-noTSX", "");
    let guest = Arc::make_mut(host.guest.as_mut().unwrap());
    guest.features -= &Catalog::builtin().model("Penryn").unwrap().libvirt;
    let text = export(Target::Proxmox, &pool(&[host])).text;
    assert!(text.contains("Best built-in type: x86-64-v3 "), "{text}");
}

#[test]
fn the_oldest_proxmox_is_one_that_came_with_the_qemu_for_the_flags() {
    let accepted_by = |changes| {
        let pool = pool(&[kvm("a", "SapphireRapids", changes)]);
        export(Target::Proxmox, &pool).accepted_by.to_string()
    };
    assert_eq!(accepted_by(""), "QEMU 8.0, Proxmox VE 8.0");
    assert_eq!(accepted_by("+bhi-ctrl"), "QEMU 9.2, Proxmox VE 8.4");
}

#[test]
fn a_default_model_states_its_oldest_releases() {
    let export = export(Target::KubevirtConfig, &pool(&[kvm("a", "EPYC-Genoa", "")]));
    assert_eq!(export.accepted_by.to_string(), "QEMU 8.1, libvirt 9.8");
}

#[test]
fn a_label_that_an_erratum_would_take_away_is_warned_of() {
    for target in [Target::Kubevirt, Target::Vmclass, Target::KubevirtConfig] {
        let is_warned = |model| {
            let warnings = export(target, &pool(&[silicon("a", model, "")])).warnings;
            warnings.iter().any(|it| it.contains("hides rdseed"))
        };
        assert!(
            is_warned("EPYC-Turin") && !is_warned("EPYC-Genoa"),
            "{target}"
        );
    }
}
