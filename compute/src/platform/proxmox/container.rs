//! A container of Proxmox. It never moves live: `pct migrate --restart` stops it, and starts it on
//! the target.

use super::settings::{MIB, Settings, read_lock, stem};
use super::{config::Section, devices};
use crate::cpu::Arch;
use crate::platform::problem::{Problem, place};
use crate::text::fault::quoted;
use crate::vm::{Attachment, Device, Finding, Mtu, Resource, Topic};

/// What Proxmox gives a container whose file names no memory.
const DEFAULT_MEMORY_MIB: u64 = 512;

/// The starts of LXC's own settings that name nothing of a host.
const SELF_CONTAINED: [&str; 9] = [
    "apparmor.profile",
    "cap.",
    "cgroup",
    "environment",
    "init.",
    "mount.auto",
    "prlimit.",
    "signal.",
    "sysctl.",
];

/// Others may name a folder, a link, a script or a range of user IDs.
fn may_need_its_host(setting: &str) -> bool {
    !SELF_CONTAINED
        .iter()
        .any(|start| setting.starts_with(start))
}

pub(super) fn read(section: &Section, settings: &mut Settings) -> Result<(), Problem> {
    let demands = &mut settings.demands;
    (demands.guest.is_container, demands.guest.cpu.arch) = (true, Arch::Unknown);
    let mut memory_mib = DEFAULT_MEMORY_MIB;
    for (key, &(line, value)) in section {
        match stem(key) {
            "arch" => {
                demands.guest.cpu.arch = match value {
                    "amd64" | "i386" => Arch::X86_64,
                    "arm64" | "armhf" => Arch::Aarch64,
                    other => other.into(),
                };
            }
            "memory" => {
                let fault = |_| {
                    Problem::at_line(
                        line,
                        format!("memory is {}, not a number of MiB", quoted(value)),
                    )
                };
                memory_mib = value.parse().map_err(fault)?;
            }
            "lock" => read_lock(value, demands),
            "net" => {
                if let Some(mut nic) = devices::nic_of(value, true) {
                    // A container takes the MTU of the bridge that it starts on.
                    nic.mtu = if nic.mtu == Mtu::OfSource {
                        Mtu::Told(0)
                    } else {
                        nic.mtu
                    };
                    demands.attachments.add(Attachment::Nic(nic));
                }
            }
            "hookscript" => devices::add_snippet(value, true, demands),
            "dev" => demands.add_device(Device::Unseen(format!("the device of {key}"))),
            _ if key.strip_prefix("lxc.").is_some_and(may_need_its_host) => {
                demands.add_device(Device::Unseen(format!("what {key} names")));
            }
            _ => {}
        }
        demands.locate(|| settings.file.as_deref().map(|file| place(file, line)));
    }
    demands
        .requests
        .add(Resource::Memory, memory_mib.saturating_mul(MIB));
    demands.migration_remarks.warn(Finding::new(
        Topic::Definition,
        "it is a container, so a move stops it and starts it again",
        "allow for that downtime",
    ));
    Ok(())
}
