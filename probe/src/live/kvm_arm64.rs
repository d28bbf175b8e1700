//! Asks an arm64 KVM what a guest gets, on a scratch VM that is set up as QEMU's `-cpu host` is.
//! The VM has no memory and never runs.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use hostcap_compute::host::{ArmKvm, Host, NoteKind, RegisterValue, Source};
use kvm_bindings as kvm;
use kvm_ioctls::{Error, Kvm, VcpuFd, VmFd};

use crate::decode::note;

/// The address width of a KVM that cannot be asked for it.
const DEFAULT_ADDRESS_BITS: u8 = 40;
const GICS: [(u8, u32); 2] = [
    (2, kvm::kvm_device_type_KVM_DEV_TYPE_ARM_VGIC_V2),
    (3, kvm::kvm_device_type_KVM_DEV_TYPE_ARM_VGIC_V3),
];
/// The optional parts of a vCPU, each with the capability that offers it.
const VCPU_FEATURES: [(u32, u32); 5] = [
    (kvm::KVM_ARM_VCPU_PSCI_0_2, kvm::KVM_CAP_ARM_PSCI_0_2),
    (kvm::KVM_ARM_VCPU_PMU_V3, kvm::KVM_CAP_ARM_PMU_V3),
    (kvm::KVM_ARM_VCPU_SVE, kvm::KVM_CAP_ARM_SVE),
    (
        kvm::KVM_ARM_VCPU_PTRAUTH_ADDRESS,
        kvm::KVM_CAP_ARM_PTRAUTH_ADDRESS,
    ),
    (
        kvm::KVM_ARM_VCPU_PTRAUTH_GENERIC,
        kvm::KVM_CAP_ARM_PTRAUTH_GENERIC,
    ),
];

// Register IDs, from Linux's `arch/arm64/include/uapi/asm/kvm.h`.
const REGISTER_64: u64 = kvm::KVM_REG_ARM64 | kvm::KVM_REG_SIZE_U64;
const FIRMWARE: u64 = REGISTER_64 | 0x14 << 16;
const SVE_VECTOR_LENGTHS: u64 =
    kvm::KVM_REG_ARM64 | kvm::KVM_REG_SIZE_U512 | kvm::KVM_REG_ARM64_SVE as u64 | 0xffff;

/// KVM's firmware registers, by index. A target refuses a higher level than its own.
const FIRMWARE_NAMES: [&str; 4] = [
    "PSCI_VERSION",
    "SMCCC_ARCH_WORKAROUND_1",
    "SMCCC_ARCH_WORKAROUND_2",
    "SMCCC_ARCH_WORKAROUND_3",
];

/// The names of the ID registers with op1 = 0, without their `_EL1`: a row for each CRm, a word for
/// each op2. A dash is a register that has no name yet.
const ID_NAMES: [&str; 8] = [
    "MIDR - - - - MPIDR REVIDR -",
    "ID_PFR0 ID_PFR1 ID_DFR0 ID_AFR0 ID_MMFR0 ID_MMFR1 ID_MMFR2 ID_MMFR3",
    "ID_ISAR0 ID_ISAR1 ID_ISAR2 ID_ISAR3 ID_ISAR4 ID_ISAR5 ID_MMFR4 ID_ISAR6",
    "MVFR0 MVFR1 MVFR2 - ID_PFR2 ID_DFR1 ID_MMFR5 -",
    "ID_AA64PFR0 ID_AA64PFR1 ID_AA64PFR2 - ID_AA64ZFR0 ID_AA64SMFR0 - ID_AA64FPFR0",
    "ID_AA64DFR0 ID_AA64DFR1 ID_AA64DFR2 - ID_AA64AFR0 ID_AA64AFR1 - -",
    "ID_AA64ISAR0 ID_AA64ISAR1 ID_AA64ISAR2 ID_AA64ISAR3 - - - -",
    "ID_AA64MMFR0 ID_AA64MMFR1 ID_AA64MMFR2 ID_AA64MMFR3 ID_AA64MMFR4 - - -",
];

/// Adds the answers of the device under `root`, which is known to open, or a note of why not.
pub(super) fn add_to(host: &mut Host, root: &Path) {
    let path = root.join("dev/kvm");
    match ask(&path) {
        Ok(facts) => {
            host.sources.insert(Source::Kvm);
            host.arm_kvm = Some(Arc::new(facts));
        }
        Err(cause) => {
            let message = format!("cannot ask {}: {cause}", path.display());
            host.notes.push(note(NoteKind::Failed, message, None));
        }
    }
}

/// The error names the request that failed.
fn ask(path: &Path) -> Result<ArmKvm, String> {
    let failed = |request: &'static str| move |error: Error| format!("{request}: {error}");
    let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
    let device = Kvm::new_with_path(path).map_err(failed("open"))?;
    let has = |capability: u32| device.check_extension_raw(capability.into()) > 0;
    let vm = super::kvm::create_vm(&device).map_err(failed("KVM_CREATE_VM"))?;

    let mut facts = ArmKvm::default();
    let address_bits = u8::try_from(device.get_host_ipa_limit()).ok();
    facts.physical_address_bits = address_bits
        .filter(|&bits| bits > 0)
        .unwrap_or(DEFAULT_ADDRESS_BITS);
    facts.timer_frequency_hz = timer_frequency_hz();
    facts.gic_versions = add_gic(&vm).map_err(failed("KVM_CREATE_DEVICE"))?;

    let vcpu = vm.create_vcpu(0).map_err(failed("KVM_CREATE_VCPU"))?;
    let mut setup = kvm::kvm_vcpu_init::default();
    vm.get_preferred_target(&mut setup)
        .map_err(failed("KVM_ARM_PREFERRED_TARGET"))?;
    for (feature, capability) in VCPU_FEATURES {
        setup.features[0] |= u32::from(has(capability)) << feature;
    }
    vcpu.vcpu_init(&setup)
        .map_err(failed("KVM_ARM_VCPU_INIT"))?;
    if has(kvm::KVM_CAP_ARM_SVE) {
        facts.sve_vector_bits = sve_vector_bits(&vcpu).map_err(failed("KVM_GET_ONE_REG"))?;
    }
    facts.registers = registers(&vcpu).map_err(failed("KVM_GET_ONE_REG"))?;
    Ok(facts)
}

/// Returns the versions that KVM provides, and gives the VM the newest, which its ID registers show.
fn add_gic(vm: &VmFd) -> Result<BTreeSet<u8>, Error> {
    let provided: Vec<_> = GICS
        .into_iter()
        .filter(|&(_, kind)| can_create(vm, kind))
        .collect();
    if let Some(&(_, type_)) = provided.last() {
        vm.create_device(&mut kvm::kvm_create_device {
            type_,
            fd: 0,
            flags: 0,
        })?;
    }
    Ok(provided.into_iter().map(|(version, _)| version).collect())
}

/// `VmFd::create_device` would take the unset descriptor of a mere test for its own, and close it.
#[allow(unsafe_code)]
fn can_create(vm: &VmFd, type_: u32) -> bool {
    vmm_sys_util::ioctl_iowr_nr!(KVM_CREATE_DEVICE, kvm::KVMIO, 0xe0, kvm::kvm_create_device);
    let mut request = kvm::kvm_create_device {
        type_,
        fd: 0,
        flags: kvm::KVM_CREATE_DEVICE_TEST,
    };
    // SAFETY: the descriptor is a VM's, and the kernel reads and writes only this one struct.
    unsafe { vmm_sys_util::ioctl::ioctl_with_mut_ref(vm, KVM_CREATE_DEVICE(), &mut request) == 0 }
}

/// Bit n of the register stands for vectors of (n + 1) × 128 bits. The architecture ends at 2,048.
fn sve_vector_bits(vcpu: &VcpuFd) -> Result<BTreeSet<u16>, Error> {
    let mut bytes = [0; 64];
    vcpu.get_one_reg(SVE_VECTOR_LENGTHS, &mut bytes)?;
    let lengths = u16::from_le_bytes([bytes[0], bytes[1]]);
    let offered = (0..16).filter(|bit| lengths >> bit & 1 == 1);
    Ok(offered.map(|bit| (bit + 1) * 128).collect())
}

fn registers(vcpu: &VcpuFd) -> Result<BTreeMap<String, RegisterValue>, Error> {
    let mut values = BTreeMap::new();
    for (name, id) in register_ids() {
        let mut bytes = [0; 8];
        match vcpu.get_one_reg(id, &mut bytes) {
            Err(error) if error.errno() != libc::ENOENT => return Err(error),
            _ if bytes == [0; 8] => {}
            _ => drop(values.insert(name, RegisterValue(u64::from_ne_bytes(bytes)))),
        }
    }
    Ok(values)
}

/// Every register that describes the host. MPIDR numbers a vCPU, and CLIDR describes caches that
/// KVM makes up.
fn register_ids() -> Vec<(String, u64)> {
    let system = |op1: u64, crm: u64, op2: u64| {
        REGISTER_64 | u64::from(kvm::KVM_REG_ARM64_SYSREG) | 3 << 14 | op1 << 11 | crm << 3 | op2
    };
    let mut ids = vec![
        ("AIDR_EL1".to_owned(), system(1, 0, 7)),
        ("CTR_EL0".to_owned(), system(3, 0, 1)),
    ];
    for (crm, row) in (0..).zip(ID_NAMES) {
        for (op2, name) in (0..).zip(row.split(' ')) {
            match name {
                "MPIDR" => {}
                "-" => ids.push((format!("S3_0_C0_C{crm}_{op2}"), system(0, crm, op2))),
                _ => ids.push((format!("{name}_EL1"), system(0, crm, op2))),
            }
        }
    }
    ids.extend(
        (0..)
            .zip(FIRMWARE_NAMES)
            .map(|(at, name)| (name.to_owned(), FIRMWARE | at)),
    );
    ids
}

/// A guest reads the host's own value, so KVM has no request for it.
#[allow(unsafe_code)]
fn timer_frequency_hz() -> u64 {
    let hertz: u64;
    // SAFETY: Linux lets every process read CNTFRQ_EL0, and the read has no other effect.
    unsafe { std::arch::asm!("mrs {}, cntfrq_el0", out(reg) hertz, options(nomem, nostack)) };
    hertz
}
