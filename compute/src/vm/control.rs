//! Who controls a VM: the manager that must move it, and whether it can be stopped and started.

use std::fmt;

use super::{Finding, Topic};

/// A program above the VM's platform. It loses track of a VM that is moved behind its back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Manager {
    /// `server` is the ID by which `openstack` knows the VM.
    Nova {
        server: Option<String>,
    },
    OVirt,
    OpenNebula,
    CloudStack,
    KubeVirt,
    Deckhouse,
}

/// Why a plan may not stop a VM and start it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unstoppable {
    /// A libvirt domain that has no stored definition.
    TransientDomain,
    /// A KubeVirt instance that no VirtualMachine owns.
    BareInstance,
    /// KubeVirt's `runStrategy: Once`.
    RunsOnce,
    /// Deckhouse's `runPolicy: AlwaysOn`.
    AlwaysOn,
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nova { .. } => "OpenStack's Nova",
            Self::OVirt => "oVirt",
            Self::OpenNebula => "OpenNebula",
            Self::CloudStack => "CloudStack",
            Self::KubeVirt => "KubeVirt",
            Self::Deckhouse => "Deckhouse",
        })
    }
}

impl Unstoppable {
    pub(crate) fn finding(self) -> Finding {
        let (why, remedy) = match self {
            Self::TransientDomain => (
                "it is a transient domain, which libvirt forgets when it stops",
                "stop it through the program that started it, or give it a definition with `virsh dumpxml --inactive --security-info NAME | virsh define /dev/stdin`",
            ),
            Self::BareInstance => (
                "it is an instance without a VirtualMachine, so nothing could start it again",
                "give its VirtualMachine too if it has one; otherwise save its manifest, delete it, and create it again afterwards",
            ),
            Self::RunsOnce => (
                "its runStrategy is Once, which a stop and a start would replace",
                "let it finish, or set `runStrategy: Manual`",
            ),
            Self::AlwaysOn => (
                "Deckhouse refuses to stop it, as its runPolicy is AlwaysOn",
                "set `runPolicy: AlwaysOnUnlessStoppedManually`",
            ),
        };
        let why = format!("it does not move, and cannot be shut down: {why}");
        Finding::new(Topic::Definition, why, remedy)
    }
}
