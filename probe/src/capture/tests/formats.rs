//! What each format says.

use std::sync::Arc;

use hostcap_compute::cpu::{Arch, Vendor};
use hostcap_compute::host::{Fact, Host};
use serde::Deserialize;

use super::{assert_refused, host, read, sample};
use crate::input::manifest;

/// What the host's CPU is known to have, for each of the names.
fn facts<const N: usize>(host: &Host, names: [&str; N]) -> [Fact; N] {
    names.map(|name| {
        if host.cpu.unknown.contains(name) {
            Fact::Unknown
        } else {
            host.cpu.features.contains(name).into()
        }
    })
}

fn cpuinfo(vendor: &str, flags: &str) -> Host {
    host(format!(
        "processor : 0\nvendor_id : {vendor}\nflags : fpu {flags}\nbugs :\n"
    ))
}

#[test]
fn the_kernel_never_contradicts_cpuid() {
    let cpuid = host(sample("cpuid.txt")).cpu;
    for name in ["cpuinfo.txt", "lscpu.txt", "lscpu.json"] {
        let host = host(sample(name));
        let cpu = &host.cpu;
        assert_eq!((&cpu.features - &cpuid.features).to_string(), "", "{name}");
        assert_eq!(
            (&cpuid.features - &cpu.features - &cpu.unknown).to_string(),
            "",
            "{name}"
        );
        assert_eq!(
            (cpu.family, cpu.model, cpu.stepping),
            (Some(25), Some(1), Some(1))
        );
        assert_eq!(
            (&cpu.brand, cpu.physical_address_bits),
            (&cpuid.brand, Some(48))
        );
        assert_eq!(
            (host.topology.online_cpus, host.topology.cores),
            (Some(2), Some(2))
        );
    }
}

#[test]
fn what_the_kernel_cannot_show_is_unknown() {
    use Fact::{Absent, Present, Unknown};
    let host = cpuinfo(
        "GenuineIntel",
        "xsave avx nonstop_tsc arch_capabilities rep_good",
    );
    assert_eq!(facts(&host, ["invtsc", "osxsave"]), [Present; 2]);
    assert_eq!(facts(&host, ["mds-no", "avx-vnni", "la57"]), [Unknown; 3]);
    assert_eq!(
        facts(&host, ["avx2", "avx512-bf16", "vmx-ept", "rep_good"]),
        [Absent; 4]
    );
}

#[test]
fn the_kernels_own_flags_depend_on_the_vendor() {
    let flags = "ibrs ibpb stibp ssbd ibrs_enhanced vnmi";
    let features = |vendor| cpuinfo(vendor, flags).cpu.features.to_string();
    assert_eq!(
        features("GenuineIntel"),
        "fpu, ibrs-all, spec-ctrl, ssbd, stibp"
    );
    assert_eq!(
        features("AuthenticAMD"),
        "amd-stibp, auto-ibrs, fpu, ibpb, ibrs, vnmi"
    );
}

#[test]
fn a_flag_that_the_kernel_assumes_proves_nothing() {
    use Fact::{Present, Unknown};
    for (family, expected) in [
        (0xf, [Unknown, Unknown]),
        (0x15, [Present, Unknown]),
        (0x17, [Present, Present]),
    ] {
        let line = format!("cpu family\t: {family}");
        let host = host(sample("cpuinfo.txt").replace("cpu family\t: 25", &line));
        assert_eq!(facts(&host, ["3dnowprefetch", "arat"]), expected, "{line}");
    }
}

#[test]
fn unlike_cores_are_intersected() {
    let text = sample("cpuinfo.txt").replacen(" avx2", "", 1);
    assert_eq!(
        facts(&host(text), ["avx", "avx2"]),
        [Fact::Present, Fact::Absent]
    );

    let one = sample("cpuid.txt");
    let leaf = one.lines().find(|l| l.contains("0x00000007 0x00")).unwrap();
    let lesser = one.replace(&leaf[leaf.find("ebx").unwrap()..][..14], "ebx=0x00000000");
    let host = host(one.replace("CPU:", "CPU 0:") + &lesser.replace("CPU:", "CPU 1:"));
    assert_eq!(facts(&host, ["avx", "avx2"]), [Fact::Present, Fact::Absent]);
    assert_eq!(host.topology.online_cpus, Some(2));

    let lacking = self::host(one.replace(leaf, ""));
    assert_eq!(facts(&lacking, ["avx2"]), [Fact::Unknown]);
}

#[test]
fn the_narrowest_core_gives_the_address_width() {
    let wide = sample("cpuid.txt");
    let narrow = wide.replace("eax=0x00303030", "eax=0x0030302e");
    let host = host(wide.replace("CPU:", "CPU 0:") + &narrow.replace("CPU:", "CPU 1:"));
    assert_eq!(host.cpu.physical_address_bits, Some(46));
}

#[test]
fn a_dump_without_the_sev_leaf_does_not_deny_sev() {
    let whole = sample("cpuid.txt");
    let leaf = whole
        .lines()
        .find(|l| l.contains("0x8000001f 0x00"))
        .unwrap();
    let lacking = whole.replace(leaf, "");
    assert_eq!(host(&whole).sev.sev, Fact::Absent);
    assert_eq!(host(&lacking).sev.sev, Fact::Unknown);
    let older = lacking.replace("eax=0x80000022", "eax=0x8000001e");
    assert_eq!(host(older).sev.sev, Fact::Absent);
}

#[test]
fn two_hosts_in_one_text_file_are_refused() {
    for name in ["cpuid.txt", "cpuinfo.txt", "lscpu.txt"] {
        assert_refused(sample(name).repeat(2), "give each host a file of its own");
    }
}

#[test]
fn lscpu_may_be_wrapped_by_a_terminal() {
    let text = sample("lscpu.txt");
    let line = text.lines().find(|l| l.starts_with("Flags:")).unwrap();
    let column = line.find("fpu").unwrap();
    for width in 30..100 {
        let parts = line.as_bytes()[column..].chunks(width);
        let parts: Vec<_> = parts
            .map(|p| str::from_utf8(p).unwrap().trim_end())
            .collect();
        let wrapped = parts.join(&format!("\n{:column$}", ""));
        assert_eq!(
            host(text.replace(&line[column..], &wrapped)),
            host(&text),
            "{width}"
        );
    }
}

#[test]
fn other_architectures_are_read_for_what_they_have() {
    let arm = host("processor : 0\nFeatures : fp SVE\nCPU implementer : 0x41\nCPU part : 0xd0c\n");
    assert_eq!((&arm.arch, arm.cpu.model), (&Arch::Aarch64, Some(0xd0c)));
    assert_eq!(
        (arm.cpu.features.to_string(), arm.cpu.unknown.len()),
        ("fp, sve".into(), 0)
    );
    let z = host("vendor_id : IBM/S390\n# processors : 4\nfeatures : zarch vx\n");
    assert_eq!((&z.arch, z.topology.online_cpus), (&Arch::S390x, Some(4)));
    assert_eq!(z.vendor(), Some(&Vendor::from("IBM")));
}

#[test]
fn capabilities_describe_the_silicon_and_the_machine() {
    let host = host(sample("capabilities.xml"));
    assert_eq!(host.guest, None);
    assert!(host.cpu.features.contains("avx2") && host.cpu.features.contains("fpu"));
    assert_eq!(host.tsc.unwrap().frequency_hz, 2_445_414_000);
    assert_eq!(
        (host.topology.cores, &host.numa[0].cpus[..]),
        (Some(2), &[0, 1][..])
    );
    let sizes: Vec<_> = host.hugepages.iter().map(|pool| pool.size_bytes).collect();
    assert_eq!(sizes, [2 << 20, 1 << 30]);
    let types = host.machine_types.unwrap();
    let q35 = types.iter().find(|machine| machine.name == "q35").unwrap();
    assert_eq!(q35.canonical.as_deref(), Some("pc-q35-10.0"));
}

#[test]
fn the_host_model_is_expanded() {
    let text = sample("domcapabilities.xml");
    let guest = host(&text).guest.unwrap();
    // A member of the model, an addition, and a member that is disabled.
    assert_eq!(
        ["fpu", "x2apic", "pni"].map(|f| guest.features.contains(f)),
        [true, true, false]
    );
    assert!(guest.models.is_empty() && guest.unusable_models["Nehalem"].contains("pni"));

    let newer = host(text.replace("EPYC-Milan", "EPYC-Future"));
    let guest = newer.guest.unwrap();
    assert!(guest.unknown.contains("fpu") && !guest.unknown.contains("pni"));
    assert!(newer.notes[0].message.contains("no model EPYC-Future"));
}

#[test]
fn emulation_is_no_guest() {
    let text = sample("domcapabilities.xml");
    let emulating = host(text.replace(">kvm<", ">qemu<"));
    assert_eq!(emulating.offer(), None);
    assert_eq!(emulating.emulated, host(text).guest);
}

#[test]
fn concatenated_elements_are_hosts_that_share_their_cpu() {
    let cpu = "<?xml version='1.0'?><cpu><arch>x86_64</arch><model>Nehalem</model></cpu>\n";
    let hosts = read(cpu.repeat(10)).unwrap();
    assert_eq!([&hosts[0].name, &hosts[9].name], ["host#01", "host#10"]);
    assert!(Arc::ptr_eq(&hosts[0].cpu, &hosts[9].cpu));
    assert_refused(format!("{cpu}<cpu><arch>"), "line 2: the XML is truncated");
    assert_refused(format!("{cpu}oops"), "line 2: other text follows the XML");
    assert_refused(format!("{cpu}<cpu>\n<a></b></cpu>"), "line 3: ");
}

#[test]
fn a_cpu_has_the_same_features_wherever_they_stand() {
    let (start, avx) = (
        "<arch>x86_64</arch><model>Nehalem</model>",
        "<feature name='avx'/>",
    );
    let expected = host(format!("<cpu>{start}{avx}<pages size='4'/></cpu>"));
    assert_eq!(
        facts(&expected, ["avx", "fma"]),
        [Fact::Present, Fact::Absent]
    );
    for children in [
        format!("{avx}{start}"),
        format!("{start}<!-- <feature name='fma'/> -->{avx}"),
        format!("{start}<other><feature name='fma'/></other>{avx}"),
        format!("{start}<feature\nname='avx'/><feature name='sse2'/>"),
    ] {
        assert_eq!(
            host(format!("<cpu>{children}</cpu>")),
            expected,
            "{children}"
        );
    }
}

#[test]
fn nodes_read_alike_in_every_form() {
    let (json, yaml) = (sample("nodes.json"), sample("nodes.yaml"));
    let hosts = read(&json).unwrap();
    let features = hosts[1].offer().unwrap().features.to_string();
    assert_eq!(
        (&*hosts[1].name, &*features),
        ("node-b", "aes, avx, avx2, sse2, sse4.1, sse4.2")
    );

    let list: serde_json::Value = serde_json::from_str(&json).unwrap();
    let (items, a, b) = (&list["items"], &list["items"][0], &list["items"][1]);
    let as_yaml = |value| serde_saphyr::to_string(value).unwrap();
    let anchored = yaml
        .replacen("nodeInfo:", "daemon: &shared 1\n    nodeInfo:", 1)
        .replace(
            "sizeBytes: 1000\n    nodeInfo",
            "sizeBytes: *shared\n    nodeInfo",
        );
    for form in [
        list.to_string(),
        items.to_string(),
        format!("{b}\n{a}\n"),
        format!("---\n{}...\n---\n# b\n{}---\n", as_yaml(a), as_yaml(b)),
        format!("---\n{json}"),
        format!("{a}\n---\n{}", as_yaml(b)),
        json.replace("    ", ""),
        json.replace("\n            }", "\n        }"),
        yaml.replace("worker: \"\"", "worker:"),
        format!("kind: NodeList\nitems: {items}\n"),
        as_yaml(items),
        as_yaml(&list),
        anchored,
        yaml,
    ] {
        assert_eq!(read(&form).as_ref(), Ok(&hosts), "{form}");
    }
}

#[test]
fn a_faulty_node_list_names_the_line() {
    for name in ["nodes.json", "nodes.yaml"] {
        let text = sample(name);
        let at = text.rfind("7500m").unwrap();
        let line = text[..at].lines().count();
        let faulty = format!("{}lots{}", &text[..at], &text[at + 5..]);
        assert_refused(&faulty, &format!("line {line}: "));
        assert_refused(&faulty, "lots");
        assert_refused(&text[..text.len() / 2], "truncated");
        assert_refused(text.replace("Node", "Pod"), "it holds no host");
    }
    let without_kinds =
        |list| format!(r#"{{"kind": "{list}", "items": [{{"metadata": {{"name": "a"}}}}]}}"#);
    assert_eq!(host(without_kinds("NodeList")).name, "a");
    assert_refused(
        without_kinds("PodList"),
        "the items of this PodList have no kind",
    );
    let page = sample("nodes.yaml").replace("resourceVersion: \"\"", "continue: abc");
    assert_refused(page, "one page of a longer one");
}

#[test]
fn manifests_come_out_of_documents_and_lists() {
    #[derive(Debug, Deserialize)]
    struct Sized {
        size: u8,
    }
    let read = |text: &str| {
        let found = manifest::parse::<Sized>("a.yaml", text.as_bytes(), &["Box"]);
        let found = found.map_err(|error| error.to_string())?.into_iter();
        Ok::<Vec<_>, String>(
            found
                .map(|m| format!("{} in {}", m.value.size, m.place))
                .collect(),
        )
    };
    let text = "kind: Box\nsize: 1\n---\nkind: Bag\n---\nitems:\n- kind: Box\n  size: 2\nkind: List\n\
                ---\n{kind: List, items: [{kind: Bag}, {kind: Box, size: 3}]}\n";
    let places = [
        "1 in a.yaml, line 1",
        "2 in a.yaml, line 7",
        "3 in a.yaml, line 11",
    ];
    assert_eq!(read(text).unwrap(), places);
    assert_eq!(read("kind: Bag").unwrap_err(), "a.yaml: it holds no Box");
    assert_eq!(
        read(&text.replace("2", "two")).unwrap_err(),
        "a.yaml: line 7: size: the value must be a whole number in range"
    );
}
