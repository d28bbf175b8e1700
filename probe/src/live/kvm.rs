//! The questions to `/dev/kvm`.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use kvm_ioctls::Kvm;

use crate::decode::kvm::Reply;

/// The only version that KVM's interface has had since it became stable.
const API_VERSION: i32 = 12;

/// Asks the device under `root`. The TSC frequency, which takes a VM, is read only `with_tsc`.
pub(crate) fn ask(root: &Path, with_tsc: bool) -> Reply {
    let Ok(path) = CString::new(root.join("dev/kvm").as_os_str().as_bytes()) else {
        return Reply::Failed("its path has a NUL byte".to_owned());
    };
    match Kvm::new_with_path(path).map_err(|error| error.errno()) {
        Ok(kvm) if kvm.get_api_version() == API_VERSION => questions::ask(&kvm, with_tsc),
        Ok(_) => Reply::Failed("it is not a KVM device".to_owned()),
        Err(libc::EACCES | libc::EPERM) => Reply::Denied,
        // Distributions create the device at boot, before it is known whether a driver will load.
        Err(libc::ENODEV | libc::ENXIO) => Reply::Absent,
        Err(libc::ENOENT) => {
            let registered = root.join("sys/class/misc/kvm").try_exists();
            if registered.is_ok_and(|is| !is) && root.join("sys/class").is_dir() {
                Reply::Absent
            } else {
                Reply::Hidden
            }
        }
        Err(errno) => Reply::Failed(io::Error::from_raw_os_error(errno).to_string()),
    }
}

/// A signal interrupts the request, so it is repeated.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) fn create_vm(kvm: &Kvm) -> Result<kvm_ioctls::VmFd, kvm_ioctls::Error> {
    loop {
        match kvm.create_vm() {
            Err(error) if error.errno() == libc::EINTR => {}
            created => return created,
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod questions {
    pub(super) fn ask(_: &super::Kvm, _: bool) -> super::Reply {
        super::Reply::Opened
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod questions {
    use std::io;

    use kvm_bindings::{KVM_MAX_CPUID_ENTRIES, KVMIO, Msrs, kvm_msr_entry};
    use kvm_ioctls::{Cap, Error, Kvm};
    use vmm_sys_util::ioctl::ioctl;

    use super::Reply;
    use crate::decode::kvm::answers::{Hex, KvmAnswers, capability};

    // From Linux's `arch/x86/include/uapi/asm/prctl.h`.
    const ARCH_GET_XCOMP_SUPP: libc::c_long = 0x1021;
    const ARCH_REQ_XCOMP_GUEST_PERM: libc::c_long = 0x1025;
    const AMX_TILE_DATA: libc::c_long = 18;

    vmm_sys_util::ioctl_io_nr!(KVM_GET_TSC_KHZ, KVMIO, 0xa3);

    pub(super) fn ask(kvm: &Kvm, with_tsc: bool) -> Reply {
        let mut answers = match answers(kvm) {
            Ok(answers) => answers,
            Err(cause) => return Reply::Failed(cause),
        };
        let tsc = with_tsc.then(|| tsc_khz(kvm)).transpose();
        answers.tsc_khz = tsc.unwrap_or_default();
        Reply::Answered(Box::new(answers), tsc.err().map(|error| error.to_string()))
    }

    fn answers(kvm: &Kvm) -> Result<KvmAnswers, String> {
        let failed = |request: &'static str| move |error: Error| format!("{request}: {error}");
        // This comes first, since KVM leaves AMX state out of its table until it is allowed.
        let amx_refused = request_amx().is_err();
        let table = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES);
        let table = table.map_err(failed("KVM_GET_SUPPORTED_CPUID"))?;
        let rows = table.as_slice().iter();
        let msrs = kvm.get_msr_index_list();
        let msrs = msrs.map_err(failed("KVM_GET_MSR_INDEX_LIST"))?;
        let mut answers = KvmAnswers {
            cpuid: rows
                .map(|e| Hex([e.function, e.index, e.eax, e.ebx, e.ecx, e.edx]))
                .collect(),
            feature_msrs: feature_msrs(kvm).map_err(failed("KVM_GET_MSRS"))?,
            msrs: msrs.as_slice().iter().map(|&index| Hex([index])).collect(),
            capabilities: capability::ASKED
                .into_iter()
                .filter(|&id| kvm.check_extension_raw(id.into()) > 0)
                .collect(),
            amx_refused,
            ..KvmAnswers::default()
        };
        answers.cpuid.sort_unstable();
        answers.feature_msrs.sort_unstable();
        answers.msrs.sort_unstable();
        Ok(answers)
    }

    fn feature_msrs(kvm: &Kvm) -> Result<Vec<Hex<u64, 2>>, Error> {
        if !kvm.check_extension(Cap::GetMsrFeatures) {
            return Ok(Vec::new());
        }
        let entry = |&index: &u32| kvm_msr_entry {
            index,
            ..kvm_msr_entry::default()
        };
        let indices = kvm.get_msr_feature_index_list()?;
        let entries: Vec<_> = indices.as_slice().iter().map(entry).collect();
        let mut msrs = Msrs::from_entries(&entries).map_err(|_| Error::new(libc::E2BIG))?;
        // KVM stops at a register that it cannot read; the zeros after it would pass for answers.
        if kvm.get_msrs(&mut msrs)? < entries.len() {
            return Err(Error::new(libc::EIO));
        }
        let read = msrs.as_slice().iter();
        Ok(read.map(|msr| Hex([msr.index.into(), msr.data])).collect())
    }

    /// Asks the kernel to let guests have AMX. It succeeds too where there is no AMX to ask for.
    fn request_amx() -> io::Result<()> {
        let mut supported = 0_u64;
        // SAFETY: the call writes one u64 through the pointer, which is valid for that.
        let status = unsafe {
            libc::syscall(
                libc::SYS_arch_prctl,
                ARCH_GET_XCOMP_SUPP,
                &raw mut supported,
            )
        };
        let mut result = checked(status);
        if supported >> AMX_TILE_DATA & 1 == 1 {
            // SAFETY: the call takes no pointer, and changes only what this process's VMs may use.
            let status = unsafe {
                libc::syscall(
                    libc::SYS_arch_prctl,
                    ARCH_REQ_XCOMP_GUEST_PERM,
                    AMX_TILE_DATA,
                )
            };
            result = checked(status);
        }
        match result {
            // Before 5.17, Linux has neither the request nor AMX for guests.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            other => other,
        }
    }

    fn checked(status: libc::c_long) -> io::Result<()> {
        match status {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn tsc_khz(kvm: &Kvm) -> Result<u32, Error> {
        let vm = super::create_vm(kvm)?;
        // SAFETY: the descriptor is a VM's, and the request takes no argument.
        let khz = unsafe { ioctl(&vm, KVM_GET_TSC_KHZ()) };
        // Before Linux 5.19 only a vCPU answers, and one costs more than the rest of the probe.
        u32::try_from(khz).or_else(|_| vm.create_vcpu(0)?.get_tsc_khz())
    }
}
