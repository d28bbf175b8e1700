//! Printing pools in the formats of other programs.

use anyhow::Result;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::platform::export::{Subject, Target};
use hostcap_compute::platform::kubevirt::Installation;

use crate::output::{self, Format};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum PoolFormat {
    #[default]
    Text,
    Json,
    Yaml,
    /// A domain's `<cpu>` element
    Libvirt,
    /// The value for -cpu
    Qemu,
    /// A fragment of a VirtualMachine
    Kubevirt,
    /// A patch of the KubeVirt object's cpuModel
    KubevirtConfig,
    /// A VirtualMachineClass for each pool
    Vmclass,
    /// A cpu-models.conf section for each pool
    Proxmox,
    /// A ProxmoxMachineTemplate for each pool
    CapiProxmox,
    /// The `[libvirt]` options of nova.conf
    Nova,
}

impl PoolFormat {
    /// How to print the result, when this is no export.
    pub(crate) fn format(self) -> Format {
        match self {
            Self::Json => Format::Json,
            Self::Yaml => Format::Yaml,
            _ => Format::Text,
        }
    }

    pub(crate) fn target(self) -> Option<Target> {
        Some(match self {
            Self::Text | Self::Json | Self::Yaml => return None,
            Self::Libvirt => Target::Libvirt,
            Self::Qemu => Target::Qemu,
            Self::Kubevirt => Target::Kubevirt,
            Self::KubevirtConfig => Target::KubevirtConfig,
            Self::Vmclass => Target::Vmclass,
            Self::Proxmox => Target::Proxmox,
            Self::CapiProxmox => Target::CapiProxmox,
            Self::Nova => Target::Nova,
        })
    }
}

/// Prints all of the exports or none, and their warnings and verify commands on stderr.
/// Each export stands under its `heading`.
pub(crate) fn write_exports(
    catalog: &Catalog,
    (target, installation): (Target, Installation),
    subjects: &[Subject],
    heading: impl Fn(&Subject) -> String,
) -> Result<()> {
    let exports = subjects
        .iter()
        .map(|it| target.export_to(installation, catalog, *it));
    let exports = exports.collect::<Result<Vec<_>, _>>()?;
    let pairs = || subjects.iter().zip(&exports);
    let headed = Vec::from_iter(pairs().map(|(subject, export)| heading(subject) + &export.text));
    let separator = target.separator().unwrap_or(match target {
        Target::Kubevirt | Target::KubevirtConfig => "---\n",
        _ => "\n",
    });
    output::print(&headed.join(separator))?;
    for (subject, export) in pairs() {
        let which = if subjects.len() > 1 {
            format!("{}: ", subject.name)
        } else {
            String::new()
        };
        let of_pool = subject.pool.warnings.iter().map(|warning| &warning.message);
        for warning in of_pool.chain(&export.warnings) {
            output::warn(format_args!("{which}{warning}"));
        }
        if !export.accepted_by.is_empty() {
            output::note(format_args!(
                "{which}the oldest releases that accept it: {}",
                export.accepted_by
            ));
        }
        output::note(format_args!("{which}verify with: {}", export.verify));
    }
    Ok(())
}
