//! What the kernel's x86 flags say about CPUID's features.
//!
//! The list is not CPUID under other names. The kernel hides some bits, has no name for those
//! newer than itself, and adds flags of its own, some of which share a name with an unrelated bit.

use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::cpu::{Cpu, FeatureSet, Vendor};

use super::{plain, unknown};

/// Features that Linux has shown since 4.18 or earlier, so that no flag means no feature.
/// The kernel's names are in its `arch/x86/include/asm/cpufeatures.h`. It hides `osxsave`, which
/// follows from `xsave`. `la57` is not here, since the kernel clears it unless it uses it.
const ALWAYS_SHOWN: &str = "\
    3dnow 3dnowext 3dnowprefetch abm acpi adx aes apic arat avic avx avx2 avx512-4fmaps \
    avx512-4vnniw avx512-vpopcntdq avx512bitalg avx512bw avx512cd avx512dq avx512er avx512f \
    avx512ifma avx512pf avx512vbmi avx512vbmi2 avx512vl avx512vnni bmi1 bmi2 cid cldemote clflush \
    clflushopt clwb clzero cmov cmp_legacy cmt cr8legacy cx16 cx8 dca de decodeassists ds ds_cpl \
    dtes64 erms est extapic f16c flushbyasid fma fma4 fpu fsgsbase fxsr fxsr_opt gfni hle ht \
    hypervisor ia64 ibs intel-pt invpcid invtsc lahf_lm lbrv lm lwp mbm_local mbm_total mca mce \
    misalignsse mmx mmxext monitor movbe mpx msr mtrr nodeid_msr npt nrip-save nx ospke osvw \
    overflow-recov pae pat pause-filter pbe pcid pclmuldq pconfig pdcm pdpe1gb perfctr_core \
    perfctr_nb pfthreshold pge pku pn pni popcnt pse pse36 rdpid rdrand rdseed rdtscp rtm sep \
    sha-ni skinit smap smep smx ss sse sse2 sse4.1 sse4.2 sse4a ssse3 succor svm svm-lock syscall \
    tbm tce tm tm2 topoext tsc tsc-deadline tsc-scale tsc_adjust umip v-vmsave-vmload vaes vgif \
    vmcb-clean vme vmx vpclmulqdq wdt x2apic xgetbv1 xop xsave xsavec xsaveerptr xsaveopt xsaves \
    xtpr arch-capabilities osxsave";

/// Flags that the kernel sets on AMD CPUs without the bit, each with the first family that has it.
const ASSUMED_ON_AMD: [(&str, u32); 2] = [("3dnowprefetch", 0x10), ("arat", 0x17)];

/// The feature that a flag proves, where that depends on the vendor.
fn feature_of<'a>(flag: &'a str, vendor: Option<&Vendor>) -> Option<&'a str> {
    let is_intel = vendor == Some(&Vendor::Intel);
    let is_amd = matches!(vendor, Some(Vendor::Amd | Vendor::Hygon));
    match flag {
        // The kernel has one flag for each speculation control, whichever vendor's bit gives it.
        "ibrs" if is_intel => Some("spec-ctrl"),
        "stibp" | "ssbd" if is_intel => Some(flag),
        "ibrs_enhanced" if is_intel => Some("ibrs-all"),
        "ibrs" | "ibpb" if is_amd => Some(flag),
        "stibp" if is_amd => Some("amd-stibp"),
        "ibrs_enhanced" if is_amd => Some("auto-ibrs"),
        // On Intel, `vnmi` is a VMX control, not the SVM bit.
        "vnmi" if is_amd => Some(flag),
        // On AMD, `ssbd` can come from either of two bits or from the family alone. The kernel
        // also sets `split_lock_detect` by model.
        "ibrs" | "ibpb" | "stibp" | "ssbd" | "ibrs_enhanced" | "vnmi" | "split_lock_detect" => None,
        _ => Some(flag),
    }
}

/// The features that the flags show to be present, and those that they leave unknown.
pub(super) fn decode<'a>(
    catalog: &Catalog,
    vendor: Option<&Vendor>,
    family: Option<u32>,
    flags: impl Iterator<Item = &'a str>,
) -> (FeatureSet, FeatureSet) {
    // A flag that the catalog lacks is the kernel's own, such as `rep_good`: no guest can have it.
    let known = flags.filter_map(|flag| {
        let flag = flag.to_ascii_lowercase();
        Some(&catalog.feature(feature_of(&flag, vendor)?)?.name)
    });
    let mut present: FeatureSet = known.collect();
    if present.contains("xsave") {
        // The kernel shows `xsave` only after turning it on, which is what this bit says.
        present.insert("osxsave");
    }
    let mut shown: FeatureSet = ALWAYS_SHOWN.split_ascii_whitespace().collect();
    for (name, first_family) in ASSUMED_ON_AMD {
        if vendor == Some(&Vendor::Amd) && family.is_some_and(|family| family < first_family) {
            present.remove(name);
            shown.remove(name);
        }
    }
    let hidden = unknown::every_feature(catalog) - &shown;
    let unknown = unknown::narrowed(catalog, &present, hidden);
    (present, unknown)
}

/// Whether the flags of a 64-bit CPU end before one that such a CPU always has. The kernel prints
/// them in a fixed order, so a line that a terminal cut has the early ones and lacks the later.
fn end_early(flags: &str, cpu: &Cpu, catalog: &Catalog) -> bool {
    let has = |name| {
        flags
            .split_whitespace()
            .any(|it| it.eq_ignore_ascii_case(name))
    };
    let (family, is_bare) = (cpu.family.unwrap_or_default(), !has("hypervisor"));
    let is_intel = cpu.vendor == Some(Vendor::Intel);
    let is_bare_amd = is_bare && matches!(cpu.vendor, Some(Vendor::Amd | Vendor::Hygon));
    // Some flags in their order, each with whether this CPU is certain to have it. A hypervisor may
    // hide almost any.
    let landmarks = [
        ("lm", true),
        // The first 64-bit CPUs and QEMU's kvm64 lack it.
        ("lahf_lm", family != 15 || has("sse4_2")),
        ("avx2", has("fma") && has("movbe")),
        // Bulldozer lacks it.
        (
            "xsaveopt",
            has("avx512f") || is_bare && has("avx") && family != 0x15,
        ),
        ("arat", is_bare && is_intel && has("avx")),
        ("pln", false),
        ("pfthreshold", is_bare_amd && family >= 0x15 && has("svm")),
        ("succor", is_bare_amd && family >= 0x17),
        // The kernel finds `ibrs_enhanced` in the register that this flag announces.
        ("arch_capabilities", is_intel && has("ibrs_enhanced")),
    ];
    let mut unreached = landmarks.iter().rev().take_while(|(name, _)| !has(name));
    let last = flags.split_whitespace().next_back().unwrap_or_default();
    let is_start_of = |name: &str| {
        let [name, last] = [name, last].map(|it| it.replace(['-', '_'], ""));
        name.starts_with(&last)
    };
    let mut absent = ALWAYS_SHOWN
        .split(' ')
        .filter(|it| !cpu.features.contains(it));
    flags.starts_with("fpu ")
        && (unreached.any(|(_, is_certain)| *is_certain)
            || catalog.feature(last).is_none() && absent.any(is_start_of))
}

/// Refuses a pasted list of flags that was cut, in the words of `cut`, or that copying has changed.
/// `x86_64` is the CPU that was read, if it is such a one.
pub(super) fn check_pasted(
    flags: &str,
    x86_64: Option<&Cpu>,
    catalog: &Catalog,
    cut: &str,
) -> Result<(), String> {
    if are_shortened(flags) || x86_64.is_some_and(|cpu| end_early(flags, cpu, catalog)) {
        return Err(cut.to_owned());
    }
    plain("the CPU's flags", flags, " \t_-.").map(drop)
}

/// Whether dots, or the sign with which a pager ends a long line, stand among the flags.
fn are_shortened(flags: &str) -> bool {
    flags.contains(['…', '>', '$', '[', '('])
        || flags.contains("..")
        || flags.split(' ').any(|it| it.trim_end_matches('.') == "etc")
}
