//! What keeps a host from running VMs well. An unknown fact is never an obstacle.

use hostcap_compute::cpu::catalog::is_obsolete;
use hostcap_compute::cpu::{Arch, Level, Vendor};
use hostcap_compute::host::{Fact, Host, TransparentHugepages};
use hostcap_compute::text::some_of;

pub(super) struct Obstacle {
    pub(super) problem: String,
    pub(super) fix: String,
}

/// The obstacles of a host, the gravest first.
pub(super) fn obstacles(host: &Host) -> Vec<Obstacle> {
    let checks = [
        no_kvm,
        poor_cpu,
        inside_a_vm,
        open_flaws,
        small_pages,
        no_iommu,
        sev_is_off,
    ];
    checks.into_iter().filter_map(|check| check(host)).collect()
}

fn obstacle(problem: impl Into<String>, fix: impl Into<String>) -> Option<Obstacle> {
    Some(Obstacle {
        problem: problem.into(),
        fix: fix.into(),
    })
}

fn no_kvm(host: &Host) -> Option<Obstacle> {
    let has = |feature| host.cpu.features.contains(feature);
    let module = match host.vendor() {
        Some(Vendor::Intel) => "kvm_intel",
        Some(Vendor::Amd | Vendor::Hygon) => "kvm_amd",
        _ => "kvm",
    };
    let problem = "there is no KVM, so VMs can only be emulated";
    match host.kvm.device {
        Fact::Denied => obstacle("this user may not open /dev/kvm", "join the group kvm"),
        Fact::Absent if host.kvm.virtualized.is_present() && !has("vmx") && !has("svm") => {
            obstacle(problem, "turn on nested virtualization for this VM")
        }
        Fact::Absent if host.arch == Arch::X86_64 && !has("vmx") && !has("svm") => {
            obstacle(problem, "turn on VT-x or SVM in the firmware")
        }
        Fact::Absent => obstacle(
            problem,
            format!("modprobe {module}, and see dmesg if it fails"),
        ),
        _ if host.emulated.is_some() => obstacle(
            "libvirt offers only emulation",
            format!("modprobe {module}, let libvirt open /dev/kvm, and restart libvirt"),
        ),
        _ => None,
    }
}

fn poor_cpu(host: &Host) -> Option<Obstacle> {
    let guest = host.guest.as_ref().filter(|_| host.arch == Arch::X86_64)?;
    let lacking = Level::V2.features() - &guest.features - &guest.unknown;
    let fix = if lacking.is_subset(&host.cpu.features) {
        "the CPU has what is needed, so update the kernel, or the hypervisor below it"
    } else if host.cpu.features.is_empty() {
        "probe the host itself, to see if its CPU has them"
    } else {
        "use a newer CPU"
    };
    if !lacking.is_empty() && !guest.features.is_empty() {
        let problem = format!(
            "guests lack {} for {}, which RHEL 9 and Windows 11 need",
            some_of(lacking.iter(), 8),
            Level::V2
        );
        return obstacle(problem, fix);
    }
    let is_judged = !guest.unusable_models.is_empty() && guest.undecided_models.is_empty();
    if is_judged && guest.models.iter().all(|model| is_obsolete(model)) {
        let fix = "see guest.unusableModels in -o json for what blocks each, or use host-model";
        return obstacle("no current named CPU model runs here", fix);
    }
    None
}

fn inside_a_vm(host: &Host) -> Option<Obstacle> {
    host.kvm.virtualized.is_present().then_some(())?;
    obstacle(
        "the host is itself a VM: its guests are slower, and its CPU can change when it is moved",
        "use bare metal, or give the outer VM a fixed CPU model",
    )
}

pub(super) fn open_vulnerabilities(host: &Host) -> impl Iterator<Item = &String> {
    let states = host.kernel.vulnerabilities.iter();
    let is_open = |state: &str| state.trim_start_matches("KVM: ").starts_with("Vulnerable");
    states.filter_map(move |(name, state)| is_open(state).then_some(name))
}

fn open_flaws(host: &Host) -> Option<Obstacle> {
    open_vulnerabilities(host).next()?;
    let flaws = some_of(open_vulnerabilities(host), 8);
    obstacle(
        format!("the kernel is vulnerable to {flaws}"),
        "update the microcode and the kernel, and remove mitigations=off from the boot options",
    )
}

fn small_pages(host: &Host) -> Option<Obstacle> {
    let is_off = host.kernel.transparent_hugepages == Some(TransparentHugepages::Never);
    (is_off && host.hugepages.iter().all(|pool| pool.total == Some(0))).then_some(())?;
    obstacle(
        "guest memory gets no hugepages, which makes it slower",
        "write madvise to /sys/kernel/mm/transparent_hugepage/enabled, or reserve hugepages",
    )
}

fn no_iommu(host: &Host) -> Option<Obstacle> {
    let is_off = host.devices.as_ref()?.iommu == Fact::Absent;
    (is_off && host.kvm.virtualized == Fact::Absent).then_some(())?;
    let fix = match host.vendor() {
        Some(Vendor::Intel) => "turn on VT-d in the firmware, and boot with intel_iommu=on",
        _ => "turn on the IOMMU in the firmware",
    };
    obstacle(
        "there is no IOMMU, so no PCI device can be passed through",
        fix,
    )
}

fn sev_is_off(host: &Host) -> Option<Obstacle> {
    let sev = &host.sev;
    (sev.cpu.sev.is_present() && sev.sev == Fact::Absent).then_some(())?;
    let fix = match sev.device {
        Fact::Absent => "turn on memory encryption in the firmware, and load the module ccp",
        _ => "turn on memory encryption in the firmware, and boot with kvm_amd.sev=1",
    };
    obstacle("the CPU has SEV, but guests cannot get it", fix)
}
