//! All that files tell of a host, whether they are this machine's, a capture's or a remote one's.

mod addresses;
mod block_devices;
mod devices;
mod encryption;
mod files;
mod memory;
pub(crate) mod mounts;
pub(crate) mod networks;
pub(crate) mod proxmox;
pub(crate) mod proxmox_quorum;
mod topology;

use std::sync::Arc;

pub(crate) use encryption::sev_of_cpuid;
use files::fact_of;
pub(crate) use files::{Files, Gap, Tree, read_file};
use hostcap_compute::cpu::Arch;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::{Fact, Host, Sev, Source};
use serde::Deserialize;
pub(crate) use topology::{Layout, cpu_list};

use super::cpuinfo;

const VULNERABILITIES: &str = "sys/devices/system/cpu/vulnerabilities";

/// What a running host knows beyond its files.
#[derive(Default)]
pub(crate) struct Known {
    pub(crate) arch: Arch,
    pub(crate) page_bytes: Option<u64>,
    pub(crate) sev: Sev,
}

/// The one file without which a host cannot be described.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {path}: {cause}")]
pub(crate) struct NoCpuinfo {
    pub(crate) path: String,
    pub(crate) cause: String,
}

/// Describes a host from its files. The layout says on which CPUs to run CPUID.
pub(crate) fn read(
    files: &dyn Files,
    known: Known,
    catalog: &Catalog,
) -> Result<(Host, Layout), NoCpuinfo> {
    let unreadable = |cause: String| NoCpuinfo {
        path: files.display("proc/cpuinfo"),
        cause,
    };
    let text = files.read("proc/cpuinfo");
    let text = text.map_err(|error| unreadable(error.to_string()))?;
    let mut host = cpuinfo::parse(&text, catalog).map_err(unreadable)?;
    if known.arch != Arch::Unknown {
        host.arch = known.arch;
    }
    host.sev = known.sev;

    let tree = Tree::new(files);
    let layout = Layout::read(&tree);
    if !layout.online.is_empty() {
        host.sources.insert(Source::Sysfs);
    }
    host.topology = layout.topology(&host.topology);
    host.numa = topology::numa_nodes(&tree);
    let has_one_page_size = matches!(host.arch, Arch::X86_64 | Arch::S390x);
    let page_bytes = known.page_bytes.or(has_one_page_size.then_some(4096));
    memory::read(&tree, page_bytes, &mut host);
    read_kernel(&tree, &mut host);
    encryption::read(&tree, &mut host);
    host.devices = devices::read(&tree);
    host.kvm.nested = nested(&tree);
    host.kvm.virtualized = virtualized(&tree, &host);
    host.cpu_manager = cpu_manager(&tree);
    memory::read_free(&tree, &mut host);
    host.nvidia_vgpu_types = devices::nvidia_vgpu_types(&tree);
    host.networks = networks::read(files).map(Arc::new);
    host.storage = mounts::read(files).map(Arc::new);
    host.addresses = addresses::read(files);
    proxmox::read(files, &mut host);
    host.server_macs = addresses::macs_of_servers(files, &host);
    host.notes.extend(tree.into_notes());
    Ok((host, layout))
}

fn read_kernel(tree: &Tree, host: &mut Host) {
    let sysctl = |name| {
        let path = format!("proc/sys/kernel/{name}");
        tree.expected(&path, tree.text(&path)).ok()
    };
    host.name = sysctl("hostname").unwrap_or_default();
    host.kernel.release = sysctl("osrelease");
    host.kernel.boot_id = sysctl("random/boot_id");
    let runtime = tree.number::<i64>("proc/sys/kernel/sched_rt_runtime_us");
    host.kernel.realtime = tree.fact(runtime.map(|limit| limit == -1), "proc/sys/kernel");
    for name in tree.list(VULNERABILITIES).unwrap_or_default() {
        if let Ok(state) = tree.text(&format!("{VULNERABILITIES}/{name}")) {
            host.kernel.vulnerabilities.insert(name, state);
        }
    }
}

/// Whether guests can run guests. Arm has no such parameter, so a missing one is not a no.
fn nested(tree: &Tree) -> Fact {
    let modules = ["kvm_intel", "kvm_amd", "kvm_hv", "kvm"].into_iter();
    let mut readings =
        modules.map(|name| tree.switch(&format!("sys/module/{name}/parameters/nested")));
    let found = readings.find(|reading| *reading != Err(Gap::Missing));
    found.map_or(Fact::Unknown, fact_of)
}

fn virtualized(tree: &Tree, host: &Host) -> Fact {
    match host.arch {
        Arch::X86_64 => host.kvm.virtualized,
        Arch::S390x => fact_of(
            tree.text("proc/sysinfo")
                .map(|info| info.contains("\nVM00 ")),
        ),
        // Elsewhere only the firmware's description of the machine can give a hypervisor away.
        _ => match tree.text("sys/class/dmi/id/sys_vendor").as_deref() {
            Ok("QEMU" | "KubeVirt" | "VMware, Inc." | "Xen") => Fact::Present,
            _ => host.kvm.virtualized,
        },
    }
}

/// Whether the kubelet pins CPUs. Without its file, there may be no kubelet, or its directory may not be mounted.
fn cpu_manager(tree: &Tree) -> Fact {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct State {
        policy_name: String,
    }

    let is_static =
        |text: &str| Some(serde_json::from_str::<State>(text).ok()?.policy_name == "static");
    let homes = ["kubelet", "origin/openshift.local.volumes"].into_iter();
    let mut readings =
        homes.map(|home| tree.parse(&format!("var/lib/{home}/cpu_manager_state"), is_static));
    let found = readings.find(|reading| *reading != Err(Gap::Missing));
    found.map_or(Fact::Unknown, fact_of)
}
