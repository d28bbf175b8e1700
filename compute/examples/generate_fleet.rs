//! Writes the fixture fleet: `cargo run -p hostcap-compute --example generate_fleet fixtures/fleet`
//!
//! Each host is a catalog model, plus what KVM typically adds on that generation.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use hostcap_compute::cpu::catalog::{Catalog, Model};
use hostcap_compute::cpu::{
    Arch, Cpu, FeatureSet, HostModel, HypervisorCaps, MachineType, Tsc, Vendor,
};
use hostcap_compute::host::{
    Devices, Fact, Host, HostReport, Hugepages, NumaNode, SCHEMA_VERSION, Source,
};

const GIB: u64 = 1 << 30;
const EVERY_HOST: &str = "arat arch-capabilities hypervisor invtsc pdpe1gb pschange-mc-no \
    skip-l1dfl-vmentry ssbd stibp tsc-deadline tsc_adjust vme x2apic";
const EVERY_INTEL: &str =
    "amd-ssbd amd-stibp flush-l1d ibpb ibrs md-clear pdcm spec-ctrl ss umip vmx";
const EVERY_AMD: &str = "amd-ssbd cmp_legacy flushbyasid gds-no lbrv lfence-always-serializing \
    mds-no npt nrip-save null-sel-clr-base overflow-recov pause-filter pfthreshold rdctl-no \
    rfds-no succor svm svme-addr-chk tsc-scale v-vmsave-vmload vgif virt-ssbd vmcb-clean";

struct Generation {
    name: &'static str,
    hosts: u32,
    brand: &'static str,
    /// The model that gives the features, and the one that libvirt calls the host.
    models: [&'static str; 2],
    extras: &'static str,
    cores_per_socket: u32,
    memory_gib: u64,
    mhz: u64,
    address_bits: u8,
}

#[rustfmt::skip]
const FLEET: [Generation; 8] = [
    Generation { name: "broadwell", hosts: 2, brand: "Intel(R) Xeon(R) CPU E5-2680 v4 @ 2.40GHz",
        models: ["Broadwell-v3", "Broadwell-IBRS"], extras: "gds-no rfds-no",
        cores_per_socket: 14, memory_gib: 256, mhz: 2400, address_bits: 46 },
    Generation { name: "skylake", hosts: 2, brand: "Intel(R) Xeon(R) Gold 6130 CPU @ 2.10GHz",
        models: ["Skylake-Server-v5", "Skylake-Server-IBRS"],
        extras: "clflushopt hle mpx rfds-no rsba rtm",
        cores_per_socket: 16, memory_gib: 384, mhz: 2100, address_bits: 46 },
    Generation { name: "cascadelake", hosts: 1, brand: "Intel(R) Xeon(R) Gold 6248 CPU @ 2.50GHz",
        models: ["Cascadelake-Server-v5", "Cascadelake-Server"],
        extras: "fb-clear mpx psdp-no rfds-no sbdr-ssdp-no tsx-ctrl",
        cores_per_socket: 20, memory_gib: 384, mhz: 2500, address_bits: 46 },
    Generation { name: "icelake", hosts: 2, brand: "Intel(R) Xeon(R) Gold 6338 CPU @ 2.00GHz",
        models: ["Icelake-Server-v6", "Icelake-Server"],
        extras: "fb-clear psdp-no rfds-no sbdr-ssdp-no tsx-ctrl",
        cores_per_socket: 32, memory_gib: 512, mhz: 2000, address_bits: 46 },
    Generation { name: "sapphirerapids", hosts: 1, brand: "Intel(R) Xeon(R) Platinum 8480+",
        models: ["SapphireRapids-v3", "SapphireRapids"],
        extras: "bhi-ctrl gds-no intel-psfd ipred-ctrl rfds-no rrsba-ctrl tsx-ctrl waitpkg",
        cores_per_socket: 56, memory_gib: 1024, mhz: 2000, address_bits: 52 },
    Generation { name: "rome", hosts: 1, brand: "AMD EPYC 7502 32-Core Processor",
        models: ["EPYC-Rome-v4", "EPYC-Rome"], extras: "",
        cores_per_socket: 32, memory_gib: 512, mhz: 2500, address_bits: 43 },
    Generation { name: "milan", hosts: 2, brand: "AMD EPYC 7543 32-Core Processor",
        models: ["EPYC-Milan-v2", "EPYC-Milan"], extras: "",
        cores_per_socket: 32, memory_gib: 1024, mhz: 2800, address_bits: 48 },
    Generation { name: "genoa", hosts: 1, brand: "AMD EPYC 9354 32-Core Processor",
        models: ["EPYC-Genoa-v1", "EPYC-Genoa"], extras: "perfmon-v2",
        cores_per_socket: 32, memory_gib: 1536, mhz: 3250, address_bits: 52 },
];

/// One host has missed its microcode updates, as one always has.
const UNPATCHED: &str = "skylake-2";

fn main() -> Result<(), Box<dyn Error>> {
    let dir = PathBuf::from(
        std::env::args_os()
            .nth(1)
            .ok_or("name the folder to write to")?,
    );
    for generation in &FLEET {
        for number in 1..=generation.hosts {
            let report = HostReport {
                schema_version: SCHEMA_VERSION,
                host: host(generation, format!("{}-{number}", generation.name))?,
                labels: BTreeMap::new(),
            };
            let path = dir.join(format!("{}.json", report.host.name));
            std::fs::write(path, serde_json::to_string(&report)? + "\n")?;
        }
    }
    Ok(())
}

fn words(text: &str) -> FeatureSet {
    text.split_whitespace().collect()
}

fn host(generation: &Generation, name: String) -> Result<Host, Box<dyn Error>> {
    let catalog = Catalog::builtin();
    let [Some(model), Some(host_model)] = generation.models.map(|name| catalog.model(name)) else {
        return Err(format!("the catalog lacks one of {:?}", generation.models).into());
    };
    let is_intel = model.vendor == Some(Vendor::Intel);
    let mut features = catalog.demands(model) | &model.qemu_nested;
    for extras in [
        EVERY_HOST,
        if is_intel { EVERY_INTEL } else { EVERY_AMD },
        generation.extras,
    ] {
        features |= &words(extras);
    }
    if name == UNPATCHED {
        features.remove("md-clear");
    }
    let signature = model.signatures.first();
    let cpu = Cpu {
        vendor: model.vendor.clone(),
        brand: Some(generation.brand.to_owned()),
        family: signature.map(|s| s.family),
        model: signature.map(|s| s.model),
        features: (&features - &words("hypervisor virt-ssbd")) | &words("ht monitor osxsave"),
        physical_address_bits: Some(generation.address_bits),
        ..Cpu::default()
    };
    let mut host = Host {
        name,
        arch: Arch::X86_64,
        sources: [
            Source::Cpuid,
            Source::Sysfs,
            Source::Kvm,
            Source::LibvirtCapabilities,
        ]
        .into(),
        guest: Some(Arc::new(guest(features, host_model, generation))),
        cpu: Arc::new(cpu),
        tsc: Some(Tsc {
            frequency_hz: generation.mhz * 1_000_000,
            scalable: generation.name != "broadwell",
        }),
        machine_types: Some(machine_types()),
        tdx: Fact::Absent,
        ..Host::default()
    };
    add_platform(&mut host, generation, is_intel);
    Ok(host)
}

fn guest(features: FeatureSet, host_model: &Model, generation: &Generation) -> HypervisorCaps {
    let catalog = Catalog::builtin();
    let in_qemu = catalog.models().iter().filter(|model| model.qemu.is_some());
    let (usable, unusable): (Vec<_>, Vec<_>) =
        in_qemu.partition(|model| catalog.demands(model).is_subset(&features));
    let hyperv = "base frequencies ipi reenlightenment reset runtime synic synic2 synictimer time \
                  tlbflush vpindex";
    HypervisorCaps {
        vendor: host_model.vendor.clone(),
        models: usable.iter().map(|model| model.name.clone()).collect(),
        unusable_models: (unusable.iter())
            .map(|model| (model.name.clone(), catalog.demands(model) - &features))
            .collect(),
        host_model: Some(HostModel {
            name: host_model.name.clone(),
            require: &features - &host_model.libvirt,
            disable: (&host_model.libvirt | &host_model.removed) - &features,
        }),
        physical_address_bits: Some(generation.address_bits),
        hyperv: Some(hyperv.split_whitespace().map(str::to_owned).collect()),
        features,
        ..HypervisorCaps::default()
    }
}

fn machine_types() -> Arc<[MachineType]> {
    let machine = |name: &str, canonical: Option<&str>| MachineType {
        name: name.to_owned(),
        canonical: canonical.map(str::to_owned),
    };
    let versioned = ["pc-q35-10.0", "pc-q35-8.2", "pc-q35-9.2"].map(|name| machine(name, None));
    versioned
        .into_iter()
        .chain([machine("q35", Some("pc-q35-10.0"))])
        .collect()
}

fn add_platform(host: &mut Host, generation: &Generation, is_intel: bool) {
    let threads = generation.cores_per_socket * 2;
    let pool = |size_bytes, pages| Hugepages {
        size_bytes,
        total: Some(pages),
        free: Some(pages),
    };
    let gigantic = if generation.memory_gib >= 1024 { 32 } else { 0 };
    let pools = |nodes: u64| vec![pool(2 << 20, 2048 * nodes), pool(GIB, gigantic * nodes)];
    let numa_node = |id| NumaNode {
        id,
        cpus: (id * threads..(id + 1) * threads).collect(),
        memory_bytes: Some(generation.memory_gib * GIB / 2),
        hugepages: pools(1),
    };
    host.topology.online_cpus = Some(threads * 2);
    host.topology.sockets = Some(2);
    host.topology.cores = Some(threads);
    host.topology.threads_per_core = Some(2);
    host.numa = (0..2).map(numa_node).collect();
    host.memory_bytes = Some(generation.memory_gib * GIB);
    host.hugepages = pools(2);
    host.kernel.release = Some("6.8.0-79-generic".to_owned());
    host.kernel.realtime = Fact::Absent;
    host.kvm.device = Fact::Present;
    host.kvm.nested = Fact::Present;
    host.kvm.virtualized = Fact::Absent;
    host.ksm.available = Fact::Present;
    host.ksm.running = Fact::Absent;
    host.sev.sev = (!is_intel).into();
    host.sev.es = (!is_intel).into();
    host.sev.snp = (generation.name == "genoa").into();
    host.devices = Some(Box::new(Devices {
        iommu: Fact::Present,
        ..Devices::default()
    }));
}
