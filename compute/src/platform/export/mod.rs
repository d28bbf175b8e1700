//! One pool's model in each target's format.

#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;

use crate::baseline::Pool;
use crate::cpu::Stack;
use crate::cpu::catalog::Catalog;
use crate::platform::kubevirt::Installation;
pub use crate::platform::writer::Subject;
use crate::platform::writer::{Writer, Written};
use crate::platform::{kubevirt, libvirt, proxmox, qemu};

/// A format that a pool's model can be written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    /// A domain's `<cpu>` element.
    Libvirt,
    /// The value of `-cpu`.
    Qemu,
    /// A fragment of a VirtualMachine.
    Kubevirt,
    /// A VirtualMachineClass with its CPU frozen.
    Vmclass,
    /// A section of `cpu-models.conf`.
    Proxmox,
    /// A ProxmoxMachineTemplate for Cluster API.
    CapiProxmox,
    /// The `[libvirt]` options of `nova.conf`.
    Nova,
    /// A patch of the KubeVirt object's `cpuModel`, the default of the whole cluster.
    KubevirtConfig,
}

/// A pool's model in one format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Export {
    /// The format.
    pub target: Target,
    /// Ends with a newline.
    pub text: String,
    /// A one-line shell command that succeeds where the model can run.
    pub verify: String,
    /// What the format cannot carry, and what else its user has to know.
    pub warnings: Vec<String>,
    /// The oldest catalogued releases that accept the text. Empty where the catalog cannot say.
    pub accepted_by: Stack,
}

/// A format cannot hold a pool's model.
#[derive(Debug, thiserror::Error)]
#[error("cannot export for {target}: {cause}")]
pub struct ExportError {
    target: Target,
    cause: String,
}

impl Target {
    /// Every format that describes a VM's CPU.
    pub const ALL: [Self; 7] = [
        Self::Libvirt,
        Self::Qemu,
        Self::Kubevirt,
        Self::Vmclass,
        Self::Proxmox,
        Self::CapiProxmox,
        Self::Nova,
    ];

    /// What stands between the exports of two pools in one file; `None` for a format that holds
    /// a single model.
    pub fn separator(self) -> Option<&'static str> {
        match self {
            Self::Vmclass | Self::CapiProxmox => Some("---\n"),
            Self::Proxmox => Some("\n"),
            Self::Libvirt | Self::Qemu | Self::Kubevirt | Self::Nova | Self::KubevirtConfig => None,
        }
    }

    /// Writes the model of `subject`, which must have been computed with `catalog`.
    pub fn export(self, catalog: &Catalog, subject: Subject) -> Result<Export, ExportError> {
        self.export_to(Installation::default(), catalog, subject)
    }

    /// As [`export`](Self::export), for a cluster with this installation of KubeVirt.
    pub fn export_to(
        self,
        installation: Installation,
        catalog: &Catalog,
        subject: Subject,
    ) -> Result<Export, ExportError> {
        let mut writer = Writer {
            catalog,
            subject,
            warnings: Vec::new(),
            accepted_by: Stack::default(),
        };
        let written = writer.check_names().and_then(|()| match self {
            Self::Libvirt => libvirt::export::write(&mut writer),
            Self::Qemu => qemu::write(&mut writer),
            Self::Kubevirt => kubevirt::export::write_vm(&mut writer, installation),
            Self::KubevirtConfig => kubevirt::config_export::write(&mut writer, installation),
            Self::Vmclass => kubevirt::export::write_class(&mut writer, installation),
            Self::Proxmox => proxmox::export::write(&mut writer),
            Self::CapiProxmox => proxmox::capi_export::write(&mut writer),
            Self::Nova => libvirt::nova_export::write(&mut writer),
        });
        let Written { text, verify } = written.map_err(|cause| ExportError {
            target: self,
            cause,
        })?;
        Ok(Export {
            target: self,
            text,
            verify,
            warnings: writer.warnings,
            accepted_by: writer.accepted_by,
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A name for each of `pools` that every target accepts: `prefix-intel`, `prefix-amd-2`.
pub fn pool_names<'a>(prefix: &str, pools: impl IntoIterator<Item = &'a Pool>) -> Vec<String> {
    let stem = |pool: &Pool| {
        let kind = pool
            .vendor
            .as_ref()
            .map_or(pool.arch.as_str(), |v| v.as_str());
        let letters = kind.chars().filter(char::is_ascii_alphanumeric).take(16);
        let kind = letters.collect::<String>().to_ascii_lowercase();
        format!("{prefix}-{}", if kind.is_empty() { "other" } else { &kind })
    };
    let stems: Vec<_> = pools.into_iter().map(stem).collect();
    let numbered = |(at, stem): (usize, &String)| {
        let alike = |stems: &[String]| stems.iter().filter(|other| *other == stem).count();
        match alike(&stems) {
            1 => stem.clone(),
            _ => format!("{stem}-{}", alike(&stems[..=at])),
        }
    };
    stems.iter().enumerate().map(numbered).collect()
}
