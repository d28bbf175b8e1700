//! What silicon evidence promises, against what KVM gave on the real CPUs of libvirt's test data.

use std::collections::BTreeMap;
use std::path::Path;

use hostcap_compute::baseline::{Options, Pool};
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::Host;
use hostcap_probe::capture::Reader;
use serde_json::Value;

use crate::support::qemu::fetched_stack;

/// The CPU of one of libvirt's `<cpudata>` files, read as the output of `cpuid -r`.
fn host(cpudata: &Path) -> Host {
    let xml = std::fs::read_to_string(cpudata).unwrap();
    let mut dump = String::from("CPU 0:\n");
    for line in xml.lines().filter(|line| line.contains("<cpuid ")) {
        let values: Vec<_> = line.split('\'').skip(1).step_by(2).collect();
        let [leaf, subleaf, eax, ebx, ecx, edx] = values[..] else {
            panic!("{line}");
        };
        dump += &format!("   {leaf} {subleaf}: eax={eax} ebx={ebx} ecx={ecx} edx={edx}\n");
    }
    let hosts = Reader::new(Catalog::builtin())
        .records_of_texts([("cpu.cpuid", dump.as_str())])
        .complete();
    hosts.unwrap().remove(0)
}

/// `docs/contributing/testing.md` gives these figures.
#[test]
#[ignore = "needs libvirt's source package"]
fn silicon_evidence_seldom_promises_what_kvm_withheld() {
    let catalog = Catalog::builtin();
    let folder = fetched_stack("libvirt-11.3-source").join("tests/cputestdata");
    let (mut cpus, mut right, mut promises) = (0, 0, 0);
    let mut broken: BTreeMap<String, usize> = BTreeMap::new();
    for path in folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let name = path.file_name().unwrap().to_str().unwrap();
        if !name.starts_with("x86_64-cpuid-") || !name.ends_with(".json") {
            continue;
        }
        let text = std::fs::read_to_string(&path).unwrap();
        let reply = serde_json::Deserializer::from_str(&text)
            .into_iter::<Value>()
            .next();
        let kvm = reply.unwrap().unwrap()["return"]["model"]["props"].take();
        let pool = Pool::of(
            catalog,
            &[&host(&path.with_extension("xml"))],
            &Options::default(),
        );
        // QEMU accepts `topoext` on any host, but never reports it. A flag that the recorded QEMU
        // did not have yet says nothing about KVM.
        let answers = pool
            .features
            .iter()
            .filter(|name| *name != "topoext")
            .filter_map(|name| {
                Some((
                    name,
                    kvm[catalog.qemu_name(name)]
                        .as_bool()
                        .or(kvm[name].as_bool())?,
                ))
            });
        let answers: Vec<_> = answers.collect();
        for (name, _) in answers.iter().filter(|(_, given)| !given) {
            *broken.entry((*name).to_owned()).or_default() += 1;
        }
        cpus += 1;
        promises += answers.len();
        right += usize::from(answers.iter().all(|(_, given)| *given));
    }
    let broken: Vec<_> = broken
        .iter()
        .map(|(name, cpus)| format!("{name} {cpus}"))
        .collect();
    assert_eq!(
        (cpus, right, promises, broken.join(", ").as_str()),
        (
            51,
            29,
            2976,
            "arat 6, arch-capabilities 1, perfctr_core 6, pku 2, rdpid 1, rdtscp 5, sha-ni 1, stibp 3, tsc_adjust 1, xsaveopt 1, xsaves 4"
        )
    );
}
