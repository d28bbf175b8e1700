//! The host that a transcript describes.

use std::sync::Arc;

use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::{Host, NoteKind};

use super::disks;
use super::transcript::Transcript;
use crate::decode::kvm::Reply;
use crate::decode::libvirt::{apply_supported_features, parse};
use crate::decode::system::{self, Known};
use crate::decode::{merge, note, stack};
use crate::live::{libvirt, note_missing_libvirt};

pub(super) fn read(transcript: &Transcript, catalog: &Catalog) -> Result<Host, String> {
    let word = |name| transcript.output(name).unwrap_or_default().trim();
    let known = Known {
        arch: word("arch").into(),
        page_bytes: word("page-size").parse().ok(),
        ..Known::default()
    };
    let (mut record, _) =
        system::read(transcript, known, catalog).map_err(|error| error.to_string())?;
    let kvm = kvm_reply(word("kvm-state"), transcript.answer("kvm"));
    kvm.add_to(&mut record, "/dev/kvm", catalog);
    if word("kvm-state") == "unasked" {
        let message = "KVM was not asked, since the host has neither perl nor python3";
        let fix = "run hostcap probe -o json on the host";
        record
            .notes
            .push(note(NoteKind::Missing, message, Some(fix)));
    }
    add_stack(transcript, &mut record);
    match libvirt_host(transcript, catalog) {
        Some(Ok(host)) => libvirt::add(&mut record, host),
        Some(Err(cause)) if record.kvm.device.is_present() => {
            let message = format!("libvirt did not say what a guest can get: {cause}");
            record.notes.push(note(NoteKind::Missing, message, None));
        }
        _ => {}
    }
    add_libvirt_lists(transcript, &mut record, catalog);
    add_paths(transcript, &mut record);
    if let Some((links, vlans)) = record.networks.as_mut().zip(transcript.output("vlans")) {
        system::networks::add_vlans(Arc::make_mut(links), vlans);
    }
    if let Some(node) = &mut record.proxmox {
        disks::add_storage_states(transcript, node);
    }
    if let Some(Err(cause)) = transcript.answer("proxmox-storages") {
        let message = format!("`pvesm status` did not say which storages work: {cause}");
        record.notes.push(note(
            NoteKind::Missing,
            message,
            Some("see whether a storage hangs"),
        ));
    }
    note_missing_libvirt(&mut record);
    Ok(record)
}

/// Takes a host's storage from a transcript in which paths were looked for.
pub(super) fn add_paths(transcript: &Transcript, record: &mut Host) {
    if let Some((lines, mut storage)) = transcript
        .output("paths")
        .and_then(|it| Some((it, system::mounts::read(transcript)?)))
    {
        disks::add_paths(&mut storage, lines);
        record.storage = Some(Arc::new(storage));
    }
}

/// A libvirt without KVM says nothing of guests' CPUs, but has all of these.
fn add_libvirt_lists(transcript: &Transcript, record: &mut Host, catalog: &Catalog) {
    if transcript.output("libvirt-version").is_none() {
        return;
    }
    if record.libvirt.is_none() {
        let answers =
            ["libvirt-capabilities", "libvirt-emulation"].map(|name| transcript.output(name));
        for host in answers
            .into_iter()
            .flatten()
            .filter_map(|xml| parse(xml, catalog).ok()?.pop())
        {
            merge::overlay(
                record,
                Host {
                    libvirt: host.libvirt,
                    ..Host::default()
                },
            );
        }
    }
    super::libvirt::add_lists(
        transcript,
        Arc::make_mut(record.libvirt.get_or_insert_default()),
    );
}

fn kvm_reply(state: &str, answer: Option<Result<&str, String>>) -> Reply {
    match (answer, state) {
        (Some(Ok(json)), _) => match serde_json::from_str(json) {
            Ok(answers) => Reply::Answered(answers, None),
            Err(_) => Reply::Failed("its answer is incomplete".to_owned()),
        },
        (Some(Err(complaint)), _) => Reply::Failed(complaint),
        (None, "opened" | "unasked") => Reply::Opened,
        (None, "absent") => Reply::Absent,
        (None, "denied") => Reply::Denied,
        (None, _) => Reply::Hidden,
    }
}

/// Adds the releases, and the lists of the host's own QEMU. These win over Proxmox's copies.
fn add_stack(transcript: &Transcript, record: &mut Host) {
    let mut output = |name, what| {
        let answer = transcript.answer(name)?.inspect_err(|cause| {
            let message = format!("cannot read {what}: {cause}");
            record.notes.push(note(NoteKind::Missing, message, None));
        });
        answer.ok()
    };
    let qemu = output("qemu-version", "QEMU's version").and_then(stack::release_in);
    let machines = output("qemu-machines", "QEMU's machine types").and_then(stack::machine_types);
    let cpus = output("qemu-cpus", "QEMU's models and flags").unwrap_or_default();
    let release = |name| transcript.output(name).and_then(stack::release_in);
    let virsh = transcript.output("libvirt-version").unwrap_or_default();
    let (libvirts_qemu, libvirt) = stack::releases_of_virsh(virsh);

    record.machine_types = machines.or(record.machine_types.take());
    let host = Arc::make_mut(&mut record.stack);
    host.releases.qemu = libvirts_qemu.or(qemu).or(host.releases.qemu);
    host.releases.libvirt = libvirt.or_else(|| release("virsh-version"));
    host.releases.nova = release("nova-version");
    // Where libvirt runs another QEMU than the one that was asked, that one's lists do not apply.
    if qemu == host.releases.qemu {
        host.qemu_models = stack::cpu_models(cpus);
        host.qemu_flags = stack::cpu_flags(cpus).or(host.qemu_flags.take());
    }
}

/// libvirt's account of the host; `None` if libvirt was not asked.
fn libvirt_host(transcript: &Transcript, catalog: &Catalog) -> Option<Result<Host, String>> {
    let read = |xml: &str| {
        parse(xml, catalog)?
            .pop()
            .ok_or_else(|| "no answer".to_owned())
    };
    Some(
        transcript
            .answer("libvirt-domain-capabilities")?
            .and_then(|xml| {
                let mut host = read(xml)?;
                if let Some(features) = transcript.output("libvirt-features") {
                    apply_supported_features(features, &mut host)?;
                }
                if let Some(xml) = transcript.output("libvirt-capabilities") {
                    merge::overlay(&mut host, read(xml)?);
                }
                Ok(host)
            }),
    )
}
