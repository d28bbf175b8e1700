//! Names, and files of one name.

use hostcap_compute::host::NoteKind;

use super::{read_files, sample};

#[test]
fn a_host_is_named_by_its_file_less_known_extensions() {
    let (cpuid, report) = (sample("cpuid.txt"), sample("../fleet/genoa-1.json"));
    for (file, text, name) in [
        ("dir/10.0.0.1", &cpuid, "10.0.0.1"),
        ("kvm.example.org.cpuid.TXT", &cpuid, "kvm.example.org"),
        ("-", &cpuid, "stdin"),
        ("before.json", &report, "before"),
        ("/dev/fd/63", &report, "genoa-1"),
    ] {
        assert_eq!(
            read_files(&[(file, text.as_bytes())]).unwrap()[0].name,
            name
        );
    }
}

#[test]
fn files_of_one_name_merge_in_any_order() {
    let texts = [
        "cpuid.txt",
        "cpuinfo.txt",
        "lscpu.json",
        "capabilities.xml",
        "domcapabilities.xml",
    ];
    let texts = texts.map(sample);
    let names = [
        "a.cpuid",
        "a.cpuinfo",
        "a.json",
        "a.caps.xml",
        "a.domcaps.xml",
    ];
    let mut files: Vec<_> = names
        .into_iter()
        .zip(texts.iter().map(String::as_bytes))
        .collect();
    let hosts = read_files(&files).unwrap();
    let [host] = &hosts[..] else {
        panic!("{hosts:?}")
    };
    assert_eq!(host.sources.len(), 5);
    assert!(host.guest.is_some() && host.tsc.is_some() && !host.cpu.xsave_layout.is_empty());
    files.reverse();
    assert_eq!(read_files(&files).unwrap(), hosts);
}

#[test]
fn the_kernels_no_beats_cpuids_yes() {
    let (cpuid, cpuinfo) = (
        sample("cpuid.txt"),
        sample("cpuinfo.txt").replace(" xsaves", ""),
    );
    let files = [
        ("a.cpuid", cpuid.as_bytes()),
        ("a.cpuinfo", cpuinfo.as_bytes()),
    ];
    let host = read_files(&files).unwrap().remove(0);
    assert!(!host.cpu.features.contains("xsaves") && !host.cpu.unknown.contains("xsaves"));
    assert_eq!(host.notes[0].kind, NoteKind::Disagreement);
    assert_eq!(
        host.notes[0].message,
        "CPUID shows CPU features that the kernel does not: xsaves"
    );
}

#[test]
fn models_come_from_the_first_source_that_lists_any() {
    let (listing, kvm) = (
        sample("domcapabilities.xml"),
        sample("../kvm/epyc-milan-guest.json"),
    );
    let models = |files: &[(&str, &[u8])]| {
        let guest = read_files(files).unwrap().remove(0).guest.unwrap();
        Vec::from_iter(guest.unusable_models.keys().cloned())
    };
    let silent = listing.replace("usable='no'", "");
    let listing = ("a.xml", listing.as_bytes());
    let silent = ("a.xml", silent.as_bytes());
    let kvm = ("a.json", kvm.as_bytes());
    assert_ne!(models(&[listing]), models(&[kvm]));
    assert_eq!(models(&[listing, kvm]), models(&[listing]));
    assert_eq!(models(&[silent, kvm]), models(&[kvm]));
}

#[test]
fn files_of_one_name_that_conflict_are_an_error() {
    for (name, from, to, cause) in [
        ("cpuinfo.txt", " avx2", "", "only one of them has avx2"),
        (
            "cpuinfo.txt",
            "AuthenticAMD",
            "GenuineIntel",
            "the CPU vendor is AMD",
        ),
        (
            "capabilities.xml",
            "family='25'",
            "family='23'",
            "the CPU family is 25",
        ),
        (
            "domcapabilities.xml",
            "usable='no' vendor='AMD'",
            "usable='yes'",
            "has EPYC",
        ),
        ("nodes.json", "32Gi", "16Gi", "the two Nodes differ"),
    ] {
        let (one, other) = (sample(name), sample(name).replace(from, to));
        let error = read_files(&[("x/a", one.as_bytes()), ("y/a", other.as_bytes())]).unwrap_err();
        assert!(
            error.starts_with("y/a: it conflicts with x/a") && error.contains(cause),
            "{error}"
        );
        let twice = read_files(&[("x/a", one.as_bytes()), ("y/a", one.as_bytes())]);
        assert_eq!(twice, read_files(&[("a", one.as_bytes())]));
    }
}
