//! What the exports of all platforms share.

use serde::Serialize;

pub(crate) use crate::baseline::Definition;
use crate::baseline::{BaseUse, LeftOut, LeftOutReason, ModelKind, Pool};
use crate::cpu::catalog::{Catalog, Model};
use crate::cpu::{Component, Stack};
use crate::k8s::Selector;

/// What to export: a pool, under a name.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    /// The pool whose model is written.
    pub pool: &'a Pool,
    /// Of the class, the Proxmox model or the machine template.
    pub name: &'a str,
    /// Confines a class or a VM to the pool's nodes; without it, to the pool's vendor.
    pub selector: Option<&'a Selector>,
}

/// One export in the making.
pub(crate) struct Writer<'a> {
    pub(crate) catalog: &'a Catalog,
    pub(crate) subject: Subject<'a>,
    pub(crate) warnings: Vec<String>,
    /// The oldest releases that accept what is written.
    pub(crate) accepted_by: Stack,
}

pub(crate) struct Written {
    pub(crate) text: String,
    pub(crate) verify: String,
}

impl<'a> Writer<'a> {
    pub(crate) fn pool(&self) -> &'a Pool {
        self.subject.pool
    }

    pub(crate) fn is_passthrough(&self) -> bool {
        self.pool().model_kind == ModelKind::Passthrough
    }

    /// Names come from users' files, and most targets have no way to quote one.
    pub(crate) fn check_names(&self) -> Result<(), String> {
        let pool = self.pool();
        let features = pool.features.iter().chain(pool.disable.iter());
        let mut names = itertools::chain!(features, pool.model.as_deref(), [pool.arch.as_str()]);
        let is_inner = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let is_plain = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_inner)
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
    pub(crate) fn definition(&mut self) -> Result<Definition, String> {
        let pool = self.pool();
        let model = pool.model.clone();
        Ok(Definition {
            model: model.ok_or("no model is known to run on every host")?,
            require: pool.require.clone(),
            disable: pool.disable.clone(),
            features: pool.features.clone(),
        })
    }

    /// The pool's features on another model, with a warning for those that it cannot describe.
    pub(crate) fn rebased(&mut self, base: &Model, base_use: BaseUse) -> Definition {
        let definition = self.pool().define(self.catalog, base, base_use);
        let mut lost = &self.pool().features - &definition.features;
        lost.remove("ht");
        lost.remove("topoext");
        if !lost.is_empty() {
            self.warn(format!(
                "guests do not get {lost}, which the CPUID of {} cannot describe",
                base.name
            ));
        }
        definition
    }

    /// A node loses a model's label with any of the model's features, even one that VMs turn off.
    pub(crate) fn warn_of_errata_in_label(&mut self, base: &Model) {
        let demands = self.catalog.demands(base);
        for LeftOut { feature, reason } in &self.pool().left_out {
            if demands.contains(feature)
                && matches!(reason, LeftOutReason::Withheld(why) if why.is_erratum())
            {
                self.warn(format!(
                    "a node whose kernel hides {feature} has no label for {}, and takes none of \
                     these VMs; update the hosts' microcode before their kernels",
                    base.name
                ));
            }
        }
    }

    /// Records the oldest release of each of `components` that knows the names of `definition`.
    pub(crate) fn note_releases(&mut self, definition: &Definition, components: &[Component]) {
        if self.pool().is_x86() {
            self.accepted_by = definition
                .accepted_by(components)
                .with_proxmox_for_its_qemu();
        }
    }

    /// `definition` as libvirt has to be given it, on any platform that runs libvirt.
    pub(crate) fn for_libvirt(&mut self, mut definition: Definition) -> Definition {
        let unnamed = &self.pool().rebasing.unnamed_in_libvirt;
        if !((&definition.require | &definition.disable) & unnamed).is_empty() {
            self.warn(format!(
                "this libvirt cannot name every vmx-* bit, so guests get those of {} that their \
                 first host has, and a nested guest may not migrate",
                definition.model
            ));
        }
        definition.require -= unnamed;
        definition.disable -= unnamed;
        self.note_releases(&definition, &[Component::Qemu, Component::Libvirt]);
        definition
    }

    pub(crate) fn warn(&mut self, message: String) {
        self.warnings.push(message);
    }

    /// The address width to pin, which only x86 guests can be given.
    pub(crate) fn address_bits(&mut self) -> Option<u8> {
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
    pub(crate) fn tsc_frequency(&self) -> Option<u64> {
        let pool = self.pool();
        pool.tsc_frequency_hz
            .filter(|_| pool.features.contains("invtsc"))
    }
}

pub(crate) fn yaml(value: &impl Serialize) -> Result<String, String> {
    serde_saphyr::to_string(value).map_err(|error| error.to_string())
}

#[derive(Serialize)]
pub(crate) struct Spec<T> {
    pub(crate) spec: T,
}

/// `template.spec`, in which Kubernetes objects wrap what they create.
#[derive(Serialize)]
pub(crate) struct Template<T> {
    pub(crate) template: Spec<T>,
}
