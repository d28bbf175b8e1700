//! The devices in QEMU's own arguments, and the things of the host that stand behind them.

use std::net::IpAddr;

use itertools::Itertools;

use super::qemu_arguments::{QemuArguments, pci_address, properties};
use crate::vm::{Device, Topic};

/// Devices that QEMU emulates whole and can migrate, by the start of their names.
const EMULATED_DEVICES: &str = "AC97 ES1370 ICH9-LPC PIIX4_PM VGA bochs-display cirrus-vga e1000 hda- \
    i440FX-pcihost i6300esb ich9- ide-cd ide-hd intel-hda ioh3420 isa-applesmc isa-debug isa-serial \
    kvm-pit nec-usb-xhci pci-bridge pci-serial pcie-pci-bridge pcie-root-port pvpanic q35-pcihost \
    qemu-xhci qxl rtl8139 scsi-cd scsi-hd usb-audio usb-ehci usb-hub usb-kbd usb-mouse usb-redir \
    usb-storage usb-tablet virtconsole virtio-balloon virtio-blk virtio-gpu virtio-keyboard \
    virtio-mouse virtio-net virtio-rng virtio-scsi virtio-serial virtio-tablet virtio-vga \
    virtserialport vmcoreinfo vmgenid vmware-svga vmxnet3";

/// The properties whose value is a file of the host.
const FILE_PROPERTIES: [&str; 6] = ["file", "filename", "mem-path", "path", "romfile", "splash"];

/// The options whose whole value is one.
const FILE_OPTIONS: [&str; 8] = [
    "bios",
    "cdrom",
    "dtb",
    "hda",
    "hdb",
    "initrd",
    "kernel",
    "option-rom",
];

pub(super) fn is_emulated(driver: &str) -> bool {
    let mut emulated = EMULATED_DEVICES.split_ascii_whitespace();
    emulated.any(|start| driver.starts_with(start)) && !driver.contains("-rutabaga")
}

/// Whether QEMU can listen on this address whichever its host is.
pub(super) fn is_on_any_host(address: &str) -> bool {
    let is_local = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
    ["", "localhost"].contains(&address) || address.parse().is_ok_and(is_local)
}

/// QEMU also takes the properties of a device or an object as JSON.
pub(super) fn json_as_properties(value: &str) -> Option<String> {
    let object: serde_json::Map<_, _> = serde_json::from_str(value).ok()?;
    let mut pairs = object.iter().map(|(key, value)| match value.as_str() {
        Some(text) => format!("{key}={text}"),
        None => format!("{key}={value}"),
    });
    Some(pairs.join(","))
}

fn property<'v>(value: &'v str, key: &str) -> Option<&'v str> {
    Some(properties(value).find(|(name, _)| *name == key)?.1)
}

impl QemuArguments<'_> {
    pub(super) fn read_device(&mut self, value: &str) {
        let property = |key| property(value, key);
        let driver = property("").or(property("driver")).unwrap_or_default();
        match driver {
            "vfio-pci" | "vfio-pci-nohotplug" => self.demands.add_device(match property("host") {
                // No platform binds a device of QEMU's own arguments to vfio-pci.
                Some(address) => Device::Pci {
                    address: pci_address(address),
                    managed: false,
                },
                None => Device::Mediated(None),
            }),
            "usb-host" => return self.need("the usb-host device"),
            "virtio-input-host-pci" => self.need("the virtio-input-host-pci device"),
            "ivshmem-plain" | "ivshmem-doorbell" if property("master") != Some("on") => {}
            "nvme" => {}
            _ if is_emulated(driver) && driver.contains("-gl") => self.need("a GPU for OpenGL"),
            _ if is_emulated(driver) && self.read_files("device", value) => return,
            _ => return self.add_unknown(&format!("-device {driver}")),
        }
        let setting = self.setting;
        self.demands.block_migration(
            Topic::Devices,
            format!("{setting} adds a {driver} device"),
            format!("take the device out of {setting}, or shut the VM down for the maintenance"),
        );
    }

    /// Reads an option that connects the guest to its host. Returns whether it was understood.
    pub(super) fn read_backend(&mut self, option: &str, value: &str) -> bool {
        let mut names = ["", "driver", "qom-type"].into_iter();
        let name = names
            .find_map(|key| property(value, key))
            .unwrap_or_default();
        let (kind, target) = name.split_once(':').unwrap_or((name, ""));
        let is_server = properties(value).any(|it| matches!(it, ("", "server") | ("server", "on")));
        let is_port = ["monitor", "parallel", "qmp", "serial"].contains(&option);
        match (option, kind) {
            ("display" | "spice", _)
                if kind == "egl-headless"
                    || property(value, "gl").is_some_and(|it| it != "off") =>
            {
                self.need("a GPU for OpenGL")
            }
            ("display", "gtk" | "sdl") => self.need("a desktop for the VM's window"),
            ("audio" | "audiodev", "none" | "spice")
            | (
                "chardev",
                "null" | "pty" | "qemu-vdagent" | "ringbuf" | "spiceport" | "spicevmc" | "vc",
            )
            | ("display", "none")
            | ("net" | "netdev" | "nic" | "vnc", "none")
            | ("object", "iothread" | "rng-builtin" | "throttle-group")
            | ("usbdevice", "keyboard" | "mouse" | "tablet") => {}
            ("net" | "netdev" | "nic", "user") => return self.read_user_network(value),
            ("vnc", "unix") => return self.read_file(target),
            ("vnc", _) => return self.read_endpoint(name),
            ("spice", _)
                if ["port", "tls-port"]
                    .iter()
                    .any(|it| property(value, it).is_some()) =>
            {
                return self.read_listener(property(value, "addr").unwrap_or_default());
            }
            ("object", "rng-random") => {
                return property(value, "filename").is_none_or(|it| it.ends_with("random"));
            }
            ("audio" | "audiodev", _) => self.need("the sound server or card that the VM plays on"),
            ("object", "input-linux") => self.need("the input device that is passed through"),
            ("chardev", "parallel" | "serial") => {
                self.need("the serial or parallel port that is passed through")
            }
            _ if is_port && name.starts_with("/dev/") => {
                self.need("the serial or parallel port that is passed through")
            }
            (_, "none" | "null" | "pty" | "vc") if is_port => {}
            (_, "file" | "unix") if is_port && (is_server || kind == "file") => {
                return self.read_file(target);
            }
            (_, "tcp" | "telnet") if is_port && is_server => {
                return self.read_endpoint(target);
            }
            ("chardev", "socket") if is_server && property(value, "port").is_some() => {
                return self.read_listener(property(value, "host").unwrap_or_default());
            }
            ("chardev", "file" | "socket") | ("object", "memory-backend-file") => {
                let has_file = properties(value).any(|(key, _)| FILE_PROPERTIES.contains(&key));
                return has_file
                    && (is_server || kind != "socket")
                    && self.read_files(option, value);
            }
            ("acpitable" | "drive" | "spice", _) | ("object", "secret") => {
                return self.read_files(option, value);
            }
            _ if FILE_OPTIONS.contains(&option) => return self.read_file(value),
            _ => return false,
        }
        true
    }

    /// Records the files among an option's properties. Returns whether each is a plain path.
    pub(super) fn read_files(&mut self, option: &str, value: &str) -> bool {
        let is_file = |key: &str| {
            FILE_PROPERTIES.contains(&key)
                || key.ends_with(".filename")
                || (option, key) == ("acpitable", "data")
        };
        // A drive's other properties under `file.` name a server.
        let mut files = properties(value)
            .filter(|(key, path)| !path.is_empty() && (is_file(key) || key.starts_with("file.")));
        files.all(|(_, path)| self.read_file(path))
    }

    /// Anything but a path is left unread, as an address may hold a password.
    fn read_file(&mut self, path: &str) -> bool {
        if path.starts_with('/') {
            let doubt = format!("other hosts have the files that {} names", self.setting);
            (self.demands.unshown).add_storage(&doubt, path, "look for them on each host");
        }
        path.starts_with('/')
    }

    /// QEMU's own network stack can forward ports of the host, and serve its folders.
    fn read_user_network(&mut self, value: &str) -> bool {
        properties(value).all(|(key, setting)| match key {
            // As in `tcp:127.0.0.1:2222-:22`.
            "hostfwd" => (setting.split(':').nth(1)).is_some_and(|it| self.read_listener(it)),
            "smb" | "tftp" => self.read_file(setting),
            _ => key != "guestfwd",
        })
    }

    /// As [`read_listener`](Self::read_listener), for `ADDRESS:PORT`.
    fn read_endpoint(&mut self, endpoint: &str) -> bool {
        (endpoint.rsplit_once(':')).is_some_and(|(address, _)| self.read_listener(address))
    }

    /// Records a TCP port that QEMU listens on. Returns whether every host has its address.
    fn read_listener(&mut self, address: &str) -> bool {
        self.demands.unshown.add_port(self.setting);
        is_on_any_host(address.trim_matches(['[', ']']))
    }

    fn need(&mut self, device: &str) {
        self.demands.add_device(Device::Unseen(device.to_owned()));
    }
}
