//! Whether a host has the named storage of a volume, and what a move does with a local one.

use super::passage::Passage;
use crate::host::{Host, ProxmoxStorage};
use crate::vm::{Finding, IfLocal, Topic, Verdict, Volume};

/// The storages that Proxmox's installer creates on each node's own disk.
const INSTALLERS_STORAGES: [&str; 4] = ["local", "local-btrfs", "local-lvm", "local-zfs"];

/// Whether each host has its own content on a storage. Without evidence, the name decides.
pub(in crate::judge) fn is_local(host: &Host, storage: &str) -> bool {
    match host.proxmox_storage(storage) {
        Some(found) => found.is_some_and(|it| !it.shared),
        None => INSTALLERS_STORAGES.contains(&storage),
    }
}

impl Passage<'_> {
    pub(in crate::judge) fn check_volume(self, volume: &Volume, verdict: &mut Verdict) {
        let name = &volume.storage;
        let storage = self.to.proxmox_storage(name);
        match storage {
            None => self.doubt_storage("the host has its storages", name, verdict),
            Some(storage) => self.check_storage(volume, storage, verdict),
        }
        let on_source = self.from.and_then(|from| from.proxmox_storage(name));
        if verdict.blockers.is_empty()
            && on_source.is_some_and(|it| !it.is_some_and(|it| it.enabled))
        {
            let why = format!("it refers to storage {name}, which its own node lacks");
            let remedy = "enable the storage on that node, or remove the volume from the VM";
            verdict.block(Finding::new(Topic::Storage, why, remedy).binding());
        }
        let storage = storage.flatten();
        if storage.is_some_and(|it| it.unanswered) {
            self.doubt_storage(
                "the host reaches its storages, as `pvesm status` failed there",
                name,
                verdict,
            );
        }
        match &volume.if_local {
            IfLocal::Copied(_) if !is_local(self.to, name) => {}
            IfLocal::Copied(verdicts) if self.from.is_some() => {
                let plugin = storage.map(|it| &*it.plugin);
                let applies =
                    |own: &Option<&str>| own.is_none() || plugin.is_none() || *own == plugin;
                let found = verdicts.iter().find(|(own, _)| applies(own));
                found.inspect(|(_, added)| verdict.merge(added));
                if let Some(storage) = storage.filter(|it| !it.can_send_volumes()) {
                    let why = format!(
                        "hostcap does not know whether the plugin {} can copy a volume of storage {name}",
                        storage.plugin
                    );
                    let remedy = "move the volume to another storage with `qm disk move`";
                    verdict.add_unknown(Finding::new(Topic::Storage, why, remedy));
                }
            }
            IfLocal::Copied(_) => {}
            IfLocal::Snippet { name: file, is_run } => {
                let volume = format!("{name}:snippets/{file}");
                let remedy =
                    "copy the file to the node with its mode, or move it to shared storage";
                let finding = |why| Finding::new(Topic::Storage, why, remedy).about(&volume);
                match storage.and_then(|it| Some(it.snippets.as_ref()?.get(file))) {
                    // The source runs the very same file.
                    None if !is_local(self.to, name) => {}
                    None if *is_run => {
                        self.doubt_storage("other nodes have its hook script", &volume, verdict)
                    }
                    None => self.doubt_storage("other nodes have its snippets", &volume, verdict),
                    Some(None) if *is_run => {
                        verdict.block(finding("the node lacks its hook script"))
                    }
                    Some(None) => verdict.block(finding("the node lacks one of its snippets")),
                    Some(Some(false)) if *is_run => {
                        verdict.block(finding("the node cannot run its copy of the hook script"))
                    }
                    Some(Some(_)) => {}
                }
            }
        }
    }

    fn check_storage(
        self,
        volume: &Volume,
        storage: Option<&ProxmoxStorage>,
        verdict: &mut Verdict,
    ) {
        let name = &volume.storage;
        let mut refuse = |why: String, remedy: &str| {
            verdict.block(Finding::new(Topic::Storage, why, remedy.to_owned()));
        };
        let Some(storage) = storage.filter(|it| it.enabled) else {
            let remedy =
                "enable the storage on the node, or move the volume to one that the node has";
            return refuse(format!("the host lacks storage {name}"), remedy);
        };
        if storage.is_dropped_on(self.to) {
            refuse(
                format!("storage {name} is of GlusterFS, which Proxmox 9 has dropped"),
                "move the volume to another storage before the upgrade; `pve8to9` lists what else changes",
            );
        } else if storage.active == Some(false) {
            refuse(
                format!("storage {name} is not active on the host"),
                "see `pvesm status` on the node",
            );
        }
        if let (Some(content), Some(allowed)) = (volume.content, &storage.content)
            && !allowed.contains(content)
        {
            // The option replaces the list, so the command repeats the present types.
            let present = allowed
                .iter()
                .map(String::as_str)
                .filter(|it| *it != "none");
            let all = Vec::from_iter(present.chain([content])).join(",");
            let command =
                shlex::try_join(["pvesm", "set", name, "--content", &all]).unwrap_or_default();
            refuse(
                format!("storage {name} does not allow the content type {content}"),
                &format!("run `{command}`, or move the volume to another storage"),
            );
        }
    }
}
