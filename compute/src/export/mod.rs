//! One pool's model in each target's format.

mod capi;
mod kubevirt;
mod libvirt;
mod nova;
mod proxmox;
mod qemu;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;

use crate::baseline::{ModelKind, Pool};
use crate::catalog::{Catalog, Model};
use crate::feature::FeatureSet;
use crate::host::Evidence;
use crate::selector::Selector;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Target {
    Libvirt,
    Qemu,
    Kubevirt,
    Vmclass,
    Proxmox,
    CapiProxmox,
    Nova,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Export {
    pub target: Target,
    /// Ends with a newline.
    pub text: String,
    /// A one-line shell command that succeeds where the model can run.
    pub verify: String,
    /// What the format cannot carry, and what else its user has to know.
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot export for {target}: {cause}")]
pub struct ExportError {
    target: Target,
    cause: String,
}

/// What to export: a pool, under a name.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub pool: &'a Pool,
    /// Of the class, the Proxmox model or the machine template.
    pub name: &'a str,
    /// Confines a class or a VM to the pool's nodes; without it, to the pool's vendor.
    pub selector: Option<&'a Selector>,
}

impl Target {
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
            Self::Libvirt | Self::Qemu | Self::Kubevirt | Self::Nova => None,
        }
    }

    pub fn export(self, catalog: &Catalog, subject: Subject) -> Result<Export, ExportError> {
        let mut writer = Writer {
            catalog,
            subject,
            warnings: Vec::new(),
        };
        let written = writer.check_names().and_then(|()| match self {
            Self::Libvirt => libvirt::write(&mut writer),
            Self::Qemu => qemu::write(&mut writer),
            Self::Kubevirt => kubevirt::write_vm(&mut writer),
            Self::Vmclass => kubevirt::write_class(&mut writer),
            Self::Proxmox => proxmox::write(&mut writer),
            Self::CapiProxmox => capi::write(&mut writer),
            Self::Nova => nova::write(&mut writer),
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

struct Writer<'a> {
    catalog: &'a Catalog,
    subject: Subject<'a>,
    warnings: Vec<String>,
}

struct Written {
    text: String,
    verify: String,
}

/// A model name that the target knows, and the flags that turn it into the pool's features.
struct Definition {
    model: String,
    require: FeatureSet,
    disable: FeatureSet,
}

impl Definition {
    /// Each feature, and whether it is turned on.
    fn flags(&self) -> impl Iterator<Item = (&str, bool)> {
        let on = self.require.iter().map(|feature| (feature, true));
        on.chain(self.disable.iter().map(|feature| (feature, false)))
    }
}

impl<'a> Writer<'a> {
    fn pool(&self) -> &'a Pool {
        self.subject.pool
    }

    fn is_passthrough(&self) -> bool {
        self.pool().model_kind == ModelKind::Passthrough
    }

    /// Names come from users' files, and most targets have no way to quote one.
    fn check_names(&self) -> Result<(), String> {
        let pool = self.pool();
        let names = pool.features.iter().chain(pool.disable.iter());
        let mut names = names
            .chain(pool.model.as_deref())
            .chain([pool.arch.as_str()]);
        let is_plain = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        if let Some(odd) = names.find(|name| !is_plain(name)) {
            return Err(format!(
                "{odd:?} is not the name of a CPU feature, model or architecture"
            ));
        }
        let name = self.subject.name;
        let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_valid = (2..=63).contains(&name.len())
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.ends_with(is_word)
            && name.chars().all(|c| is_word(c) || c == '-');
        is_valid.then_some(()).ok_or_else(|| {
            format!("the name {name:?} must be 2 to 63 lower-case letters, digits or '-', and start with a letter")
        })
    }

    /// The pool's own model.
    fn definition(&mut self) -> Result<Definition, String> {
        let pool = self.pool();
        let model = pool
            .model
            .clone()
            .ok_or("no model is known to run on every host")?;
        let is_versioned = self.catalog.model(&model).is_some_and(Model::is_versioned);
        if is_versioned && pool.evidence != Evidence::Hypervisor {
            self.warn(format!("libvirt knows {model} from release 10.10 on"));
        }
        Ok(Definition {
            model,
            require: pool.require.clone(),
            disable: pool.disable.clone(),
        })
    }

    /// The pool's features on another model.
    fn rebased(&self, model: &Model) -> Definition {
        let adjustment = self.pool().adjust(self.catalog, model);
        Definition {
            model: model.name.clone(),
            require: adjustment.require,
            disable: adjustment.disable,
        }
    }

    fn warn(&mut self, message: String) {
        self.warnings.push(message);
    }

    /// The address width to pin, which only x86 guests can be given.
    fn address_bits(&mut self) -> Option<u8> {
        let pool = self.pool();
        if pool.is_x86() && pool.physical_address_bits.is_none() {
            self.warn(
                "the physical address width is not pinned, since it is unknown on some hosts; a \
                 guest that takes its host's width can crash on a narrower one"
                    .to_owned(),
            );
        }
        pool.physical_address_bits.filter(|_| pool.is_x86())
    }

    /// The frequency to pin, which a guest needs only with `invtsc`.
    fn tsc_frequency(&self) -> Option<u64> {
        let pool = self.pool();
        pool.tsc_frequency_hz
            .filter(|_| pool.features.contains("invtsc"))
    }
}

fn yaml(value: &impl Serialize) -> Result<String, String> {
    serde_saphyr::to_string(value).map_err(|error| error.to_string())
}
