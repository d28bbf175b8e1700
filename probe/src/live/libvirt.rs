//! libvirt's account of a running host, asked the way that KubeVirt asks.

use std::collections::BTreeSet;
use std::mem;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hostcap_compute::cpu::Arch;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::{Host, NoteKind, Source};

use super::Error;
use super::subprocess::{self, Failure};
use crate::capture::Reader;
use crate::decode::libvirt::{apply_supported_features, parse};
use crate::decode::{merge, note, stack};

/// The host in a URI such as `qemu+ssh://root@pve1:22/system`, unless it is this one.
pub(super) fn remote_host(uri: &str) -> Option<&str> {
    let authority = uri.split_once("://")?.1.split(['/', '?']).next()?;
    let host = authority.rsplit('@').next()?;
    let host = match host.strip_prefix('[') {
        Some(address) => address.split(']').next()?,
        None => host.split(':').next()?,
    };
    Some(host).filter(|host| !["", "localhost", "127.0.0.1", "::1"].contains(host))
}

pub(super) fn read_directory(directory: &Path, catalog: &Catalog) -> Result<Host, Error> {
    let path = directory.join("virsh_domcapabilities.xml");
    path.metadata().map_err(|error| Error::File {
        path: path.display().to_string(),
        cause: error.to_string(),
    })?;
    let host = (Reader::new(catalog).records(&[directory.to_owned()])).only(directory);
    host.map_err(|error| Error::LibvirtFiles(error.to_string()))
}

/// Asks libvirt about its host, and about its own release and QEMU's.
pub(super) fn ask(uri: &str, timeout: Duration, catalog: &Catalog) -> Result<Host, Error> {
    let start = Instant::now();
    let virsh = Virsh {
        uri,
        timeout,
        start,
    };
    let host = virsh.host(catalog).map_err(|cause| Error::Libvirt {
        uri: uri.to_owned(),
        cause,
    });
    let mut record = host?;
    match virsh.run(&["version", "--daemon"], "") {
        Ok(versions) => {
            let releases = &mut Arc::make_mut(&mut record.stack).releases;
            (releases.qemu, releases.libvirt) = stack::releases_of_virsh(&versions);
        }
        Err(cause) => {
            let message = format!("libvirt did not give its version: {cause}");
            record.notes.push(note(NoteKind::Missing, message, None));
        }
    }
    Ok(record)
}

/// Takes libvirt's word for what a guest can get, and keeps the host's for all else.
pub(crate) fn add(host: &mut Host, libvirt: Host) {
    let mut verdicts = Host {
        arch: libvirt.arch,
        sources: libvirt.sources,
        guest: libvirt.guest,
        emulated: libvirt.emulated,
        tsc: libvirt.tsc,
        machine_types: libvirt.machine_types,
        libvirt: libvirt.libvirt,
        notes: libvirt.notes,
        ..Host::default()
    };
    let mut disagree = |message: String, fix| {
        verdicts
            .notes
            .push(note(NoteKind::Disagreement, message, fix));
    };
    if verdicts.emulated.is_none() {
        let facts = [
            ("SEV", libvirt.sev.sev, host.sev.sev),
            ("SEV-ES", libvirt.sev.es, host.sev.es),
            ("SEV-SNP", libvirt.sev.snp, host.sev.snp),
            ("TDX", libvirt.tdx, host.tdx),
            (
                "secure execution",
                libvirt.secure_execution,
                host.secure_execution,
            ),
        ];
        for (name, theirs, ours) in facts {
            match (theirs.known(), ours.known()) {
                (Some(true), Some(false)) => disagree(
                    format!("libvirt offers {name}, but the kernel does not"),
                    None,
                ),
                (Some(false), Some(true)) => disagree(
                    format!("the kernel offers {name}, but libvirt does not"),
                    None,
                ),
                _ => {}
            }
        }
        verdicts.sev = libvirt.sev;
        verdicts.tdx = libvirt.tdx;
        verdicts.secure_execution = libvirt.secure_execution;
    } else if host.kvm.device.is_present() {
        let message = "KVM works, but libvirt describes emulation".to_owned();
        disagree(message, Some("let libvirt open /dev/kvm, and restart it"));
    }
    // Only KVM's account is compared with libvirt's, so the notes should name only KVM.
    let sources = mem::replace(&mut host.sources, BTreeSet::from([Source::Kvm]));
    merge::overlay(&mut verdicts, mem::take(host));
    verdicts.sources.remove(&Source::Kvm);
    verdicts.sources.extend(sources);
    *host = verdicts;
}

struct Virsh<'a> {
    uri: &'a str,
    timeout: Duration,
    start: Instant,
}

impl Virsh<'_> {
    fn host(&self, catalog: &Catalog) -> Result<Host, String> {
        let read = |xml: &str| parse(xml, catalog)?.pop().ok_or("no answer".to_owned());
        let capabilities = read(&self.run(&["capabilities"], "")?)?;
        let mut target = vec!["--arch", capabilities.arch.as_str()];
        match capabilities.arch {
            Arch::X86_64 => target.extend(["--machine", "q35"]),
            Arch::Aarch64 => target.extend(["--machine", "virt"]),
            Arch::S390x => target.extend(["--machine", "s390-ccw-virtio"]),
            _ => {}
        }
        let help = self.run(&["domcapabilities", "--help"], "")?;
        let flag = |name| help.contains(name).then_some(name);
        let mut question = [&["domcapabilities"], &*target].concat();
        question.extend(flag("--expand-cpu-features"));
        let mut xml = self.run(&question, "")?;
        let mut host = read(&xml)?;

        let described = host.guest.as_ref().and_then(|g| g.host_model.as_ref());
        if described.is_some() && matches!(host.arch, Arch::X86_64 | Arch::S390x) {
            if let Some(flag) = flag("--supported-cpu-features") {
                question.push(flag);
                xml = self.run(&question, "")?;
            }
            // libvirt's own expansion of the host model holds for models that the catalog lacks.
            let expand = ["hypervisor-cpu-baseline", "--features", "/dev/stdin"];
            let features = self.run(&[&expand, &*target].concat(), &xml)?;
            apply_supported_features(&features, &mut host)?;
        }
        if host.sev.sev.is_present() {
            self.add_sev_keys(&mut host);
        }
        merge::overlay(&mut host, capabilities);
        Ok(host)
    }

    fn add_sev_keys(&self, host: &mut Host) {
        match self.run(&["nodesevinfo"], "") {
            Ok(info) => {
                let pairs = info.lines().filter_map(|line| line.split_once(':'));
                let value = |name| pairs.clone().find(|(key, _)| key.trim() == name);
                let value = |name| value(name).map(|(_, value)| value.trim().to_owned());
                (host.sev.pdh, host.sev.cert_chain) = (value("pdh"), value("cert-chain"));
            }
            // No label rests on the keys, so the report is not partial without them.
            Err(cause) => {
                let message = format!("libvirt did not give the SEV platform's keys: {cause}");
                host.notes.push(note(NoteKind::Missing, message, None));
            }
        }
    }

    fn run(&self, arguments: &[&str], input: &str) -> Result<String, String> {
        let mut virsh = Command::new("virsh");
        virsh
            .env("LC_ALL", "C")
            .arg(format!("--connect={}", self.uri));
        let left = self.timeout.saturating_sub(self.start.elapsed());
        subprocess::run(virsh.args(arguments), input, left).map_err(|failure| match failure {
            Failure::TimedOut(_) => Failure::TimedOut(self.timeout).to_string(),
            other => other.to_string(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_uri_with_another_host_is_remote() {
        for (uri, host) in [
            ("qemu:///system", None),
            ("qemu:///embed?root=/a@b", None),
            ("qemu+tcp://localhost:16509/system", None),
            ("qemu+ssh://root@pve1:22/system", Some("pve1")),
            ("qemu+tls://[fd00::7]/system", Some("fd00::7")),
        ] {
            assert_eq!(remote_host(uri), host, "{uri}");
        }
    }
}
