//! The `[libvirt]` options of OpenStack's `nova.conf`.
//!
//! When nova-compute starts, and before each incoming migration, it has libvirt compare the
//! configured CPU with the host's, and fails on a miss. Up to release 26 it compares with the
//! silicon, which lacks all that KVM emulates.

use super::export;
use crate::baseline::{LeftOutReason, NOVA_ASKS_HYPERVISOR};
use crate::cpu::Release;
use crate::platform::writer::{Definition, Writer, Written};

/// The first Nova with the `hw:maxphysaddr_*` extra specs.
const PINS_ADDRESS_WIDTH: Release = Release::new(29, 0);

const WORKAROUNDS: &str =
    "skip_cpu_compare_at_startup = true and skip_cpu_compare_on_dest = true under [workarounds]";

pub(crate) fn write(writer: &mut Writer) -> Result<Written, String> {
    let pool = writer.pool();
    let definition = writer.definition()?;
    let mut definition = writer.for_libvirt(definition);
    // QEMU turns these on by itself, and naming them would stop an old Nova for nothing.
    definition.require.remove("hypervisor");
    if pool.rebasing.emulated.contains("x2apic") {
        definition.require.remove("x2apic");
    }
    let mut text = String::from("[libvirt]\n");
    if writer.is_passthrough() {
        text += "cpu_mode = host-passthrough\n";
    } else {
        text += &format!("cpu_mode = custom\ncpu_models = {}\n", definition.model);
        let signed = |(feature, on)| format!("{}{feature}", if on { '+' } else { '-' });
        let flags: Vec<_> = definition.flags().map(signed).collect();
        if !flags.is_empty() {
            text += &format!("cpu_model_extra_flags = {}\n", flags.join(","));
        }
    }
    warn_of_address_width(writer);
    if pool.features.contains("invtsc") {
        writer.warn("Nova cannot fix the TSC frequency, so with invtsc VMs cannot migrate".into());
    }
    let verify = if pool.is_x86() {
        comparison(writer, &definition)
    } else {
        export::verify(writer, &definition)
    };
    Ok(Written { text, verify })
}

fn warn_of_address_width(writer: &mut Writer) {
    let Some(bits) = writer.address_bits() else {
        return;
    };
    let nova = writer.pool().stack.nova;
    writer.warn(if nova.is_some_and(|nova| nova < PINS_ADDRESS_WIDTH) {
        format!("this Nova cannot pin the address width; the narrowest host has {bits} bits")
    } else {
        format!(
            "nova.conf cannot carry the address width: from Nova {} on, set \
             hw:maxphysaddr_mode=emulate and hw:maxphysaddr_bits={bits} on flavors",
            PINS_ADDRESS_WIDTH.major
        )
    });
}

/// The command that makes Nova's own comparison. Warns where an old Nova would refuse the CPU, or
/// has cost it features.
fn comparison(writer: &mut Writer, definition: &Definition) -> String {
    let pool = writer.pool();
    // Nova names neither a vendor nor an address width.
    let feature = |(name, on)| {
        let policy = if on { "require" } else { "disable" };
        format!("<feature policy='{policy}' name='{name}'/>")
    };
    let features: String = definition.flags().map(feature).collect();
    let echo = format!(
        "echo \"<cpu match='exact'><model>{}</model>{features}</cpu>\"",
        definition.model
    );
    let with_silicon = format!("{echo} | virsh cpu-compare /dev/stdin --error");
    let with_hypervisor =
        format!("{echo} | virsh hypervisor-cpu-compare /dev/stdin --virttype kvm --error");

    let mut emulated = pool.rebasing.emulated.clone();
    emulated.remove("hypervisor");
    emulated.remove("x2apic");
    match pool.stack.nova {
        Some(nova) if nova >= NOVA_ASKS_HYPERVISOR => with_hypervisor,
        Some(_) => {
            if pool
                .left_out
                .iter()
                .any(|left| left.reason == LeftOutReason::NotInSilicon)
            {
                writer.warn(format!(
                    "flags that KVM may only emulate are left out for this Nova; to have them, \
                     add each host's `virsh capabilities`, which shows those of its own CPU, or \
                     set {WORKAROUNDS}, and export for the QEMU and libvirt alone"
                ));
            }
            with_silicon
        }
        None if emulated.is_empty() => format!("{with_silicon} && {with_hypervisor}"),
        None => {
            writer.warn(format!(
                "Nova 26 and older refuse to start if the CPU itself lacks one of {emulated}: \
                 there, pass --stack nova-26, or set {WORKAROUNDS}"
            ));
            with_hypervisor
        }
    }
}
