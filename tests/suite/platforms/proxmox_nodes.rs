//! Generated Proxmox nodes, for tests that go from `collect` to a verdict.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use super::{Checked, Folder};
use crate::support::Run;

const NODES: [&str; 3] = ["a", "b", "c"];

const STORAGES: &str = "dir: local\n\tpath /var/lib/vz\n\tcontent iso,snippets\n\n\
    zfspool: tank\n\tcontent images,rootdir\n\nlvmthin: thin\n\tcontent images,rootdir\n\n\
    rbd: ceph\n\tcontent images,rootdir\n\nnfs: isos\n\tcontent iso\n\nglusterfs: brick\n\tcontent images\n";

/// Three like nodes of Proxmox 8.4, each with 64 GiB, the bridge `vmbr0` and 100 GiB free on each storage.
pub(super) struct Nodes(pub(super) Folder);

impl Nodes {
    pub(super) fn new() -> Self {
        let nodes = Self(Folder::with(&[]));
        let cpuinfo = fs::read_to_string("fixtures/captures/cpuinfo.txt").unwrap();
        for node in NODES {
            for (path, text) in [
                ("proc/cpuinfo", &*cpuinfo),
                ("proc/sys/kernel/hostname", node),
                ("proc/mounts", "/dev/sda1 / ext4 rw 0 0\n"),
                ("sys/class/misc/kvm/dev", "10:232\n"),
                ("sys/class/net/lo/mtu", "65536\n"),
                (
                    "usr/share/perl5/PVE/pvecfg.pm",
                    "sub version { return '8.4.1'; }",
                ),
                (
                    "var/lib/dpkg/status",
                    "Package: qemu-server\nVersion: 8.4.10\n",
                ),
                ("var/lib/vz/template/.keep", ""),
            ] {
                nodes.on(node, path, text);
            }
            fs::create_dir_all(nodes.0.path().join(format!("{node}/etc/pve/nodes/{node}")))
                .unwrap();
            symlink(
                format!("nodes/{node}"),
                nodes.0.path().join(node).join("etc/pve/local"),
            )
            .unwrap();
            nodes
                .available_gib(node, 60)
                .bridge(node, "vmbr0", 1500)
                .storage_states(node, &[]);
            nodes.program(
                node,
                "usr/sbin/pct",
                "for f in etc/pve/local/lxc/*.conf; do f=${f##*/}; echo ${f%.conf} running; done",
            );
        }
        let members = NODES
            .map(|it| format!(r#""{it}": {{"online": 1}}"#))
            .join(",");
        let votes = NODES
            .map(|it| format!("node {{\nname: {it}\nquorum_votes: 1\n}}\n"))
            .concat();
        nodes.shared(".members", &format!(r#"{{"nodelist": {{{members}}}}}"#));
        nodes
            .shared(
                "corosync.conf",
                &format!("nodelist {{\n{votes}}}\ntotem {{\nversion: 2\n}}\n"),
            )
            .shared("storage.cfg", STORAGES);
        nodes
    }

    pub(super) fn on(&self, node: &str, path: &str, text: &str) -> &Self {
        self.0.write(&format!("{node}/{path}"), text);
        self
    }

    pub(super) fn program(&self, node: &str, path: &str, lines: &str) -> &Self {
        self.on(node, path, &format!("#!/bin/sh\n{lines}\n"));
        fs::set_permissions(
            self.0.path().join(node).join(path),
            Permissions::from_mode(0o755),
        )
        .unwrap();
        self
    }

    /// A file below `/etc/pve`, which every node sees.
    pub(super) fn shared(&self, path: &str, text: &str) -> &Self {
        NODES.iter().fold(self, |it, node| {
            it.on(node, &format!("etc/pve/{path}"), text)
        })
    }

    pub(super) fn available_gib(&self, node: &str, gib: u64) -> &Self {
        self.on(
            node,
            "proc/meminfo",
            &format!(
                "MemTotal: {} kB\nMemAvailable: {} kB\n",
                64 << 20,
                gib << 20
            ),
        )
    }

    pub(super) fn bridge(&self, node: &str, name: &str, mtu: u32) -> &Self {
        self.on(
            node,
            &format!("sys/class/net/{name}/mtu"),
            &format!("{mtu}\n"),
        );
        self.on(
            node,
            &format!("sys/class/net/{name}/bridge/vlan_filtering"),
            "0\n",
        );
        self.on(node, &format!("sys/class/net/{name}/brif/eno1"), "")
    }

    /// Each of `others` is a storage with its state and its free GiB.
    pub(super) fn storage_states(&self, node: &str, others: &[(&str, &str, u64)]) -> &Self {
        let usual =
            ["local", "tank", "thin", "ceph", "isos", "brick"].map(|name| (name, "active", 100));
        let rows = others.iter().chain(&usual);
        let rows = rows
            .map(|(name, state, gib)| format!("echo {name} any {state} 0 0 {} 0%\n", gib << 20));
        self.program(node, "usr/sbin/pvesm", &String::from_iter(rows))
    }

    /// A VM that runs. `arguments` are added to its QEMU's.
    pub(super) fn vm_with(&self, node: &str, id: u32, settings: &str, arguments: &str) -> &Self {
        let line = format!(
            "kvm -pidfile /run/qemu-server/{id}.pid -cpu kvm64,enforce,+kvm_pv_eoi,+kvm_pv_unhalt,+lahf_lm,+sep {arguments}"
        );
        self.on(
            node,
            &format!("etc/pve/local/qemu-server/{id}.conf"),
            &format!("cores: 1\n{settings}\n"),
        );
        self.on(node, &format!("run/qemu-server/{id}.pid"), &id.to_string());
        self.on(
            node,
            &format!("proc/{id}/cmdline"),
            &line.trim().replace(' ', "\0"),
        )
    }

    pub(super) fn vm(&self, node: &str, id: u32, settings: &str) -> &Self {
        self.vm_with(node, id, &settings.replace("-ID-", &format!("-{id}-")), "")
    }

    pub(super) fn container(&self, node: &str, id: u32, settings: &str) -> &Self {
        let text = format!("arch: amd64\nrootfs: ceph:vm-{id}-disk-0,size=8G\n{settings}\n");
        self.on(node, &format!("etc/pve/local/lxc/{id}.conf"), &text)
    }

    /// Collects every node into the folder `out`.
    pub(super) fn collect(&self, out: &str) -> &Self {
        for node in NODES {
            self.0
                .run(&format!("collect --local --root {node} --out {out}"))
                .exits(0);
        }
        self
    }

    /// Each guest of a fresh collection, by its VMID.
    pub(super) fn check(&self) -> impl Fn(u32) -> Checked + use<> {
        let vms = self.collect("fleet").0.check("fleet");
        move |id| {
            let is_it = |vm: &&Checked| {
                vm.0["name"].as_str().unwrap().split(' ').next() == Some(&id.to_string())
            };
            Checked(vms.iter().find(is_it).unwrap().0.clone())
        }
    }

    pub(super) fn drain(&self, arguments: &str) -> Run {
        self.collect("fleet")
            .0
            .run(&format!("drain {arguments} --vms fleet"))
    }
}
