//! The kinds of Kubernetes object that hostcap reads, from files or from a cluster.

use serde::Deserialize;

use crate::class;
use crate::host::{FailedRead, VmInventory};
use crate::text::document::Part;
use crate::text::fault::Fault;

/// What the objects of a kind tell hostcap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Each describes a host.
    Host,
    /// Each stands for a VM.
    Vm,
    /// Each holds objects of any kind, among which may be VMs.
    Holder,
    /// They decide, beside a VM's own definition, how it runs.
    Context,
    /// They belong to the whole cluster, and can stand in a drain's way.
    Surroundings,
    /// `hostcap collect` writes them.
    Collected,
}

struct Row {
    name: &'static str,
    role: Role,
    path: &'static str,
}

/// Each line gives a variant, its role, its `kind`, and its collection in the API.
macro_rules! kinds {
    ($($(#[$doc:meta])* $variant:ident: $role:ident, $name:expr, $path:expr;)*) => {
        /// A kind of object. Those of Deckhouse's build of KubeVirt are kinds of their own.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum ObjectKind { $($(#[$doc])* #[doc = concat!("`", stringify!($name), "`")] $variant,)* }

        impl ObjectKind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            const fn row(self) -> Row {
                match self {
                    $(Self::$variant => Row { name: $name, role: Role::$role, path: $path },)*
                }
            }
        }
    };
}

kinds! {
    Node: Host, "Node", "/api/v1/nodes";

    Vm: Vm, "VirtualMachine", "/apis/kubevirt.io/v1/virtualmachines";
    Instance: Vm, "VirtualMachineInstance", "/apis/kubevirt.io/v1/virtualmachineinstances";
    Pool: Vm, "VirtualMachinePool", "";
    ReplicaSet: Vm, "VirtualMachineInstanceReplicaSet", "";
    /// Deckhouse's own
    DeckhouseVm: Vm, "VirtualMachine", "/apis/virtualization.deckhouse.io/v1alpha2/virtualmachines";
    /// Deckhouse's own
    DeckhousePool: Vm, "VirtualMachinePool", "";
    /// What Deckhouse makes of its own VM:
    DeckhouseInnerVm: Vm, "InternalVirtualizationVirtualMachine", "";
    DeckhouseInstance: Vm, "InternalVirtualizationVirtualMachineInstance",
        "/apis/internal.virtualization.deckhouse.io/v1/internalvirtualizationvirtualmachineinstances";
    ProxmoxMachine: Vm, "ProxmoxMachine", "";
    ProxmoxMachineTemplate: Vm, "ProxmoxMachineTemplate", "";
    /// OpenShift's
    Template: Holder, "Template", "";

    Config: Context, "KubeVirt", "/apis/kubevirt.io/v1/kubevirts";
    DeckhouseConfig: Context, "InternalVirtualizationKubeVirt",
        "/apis/internal.virtualization.deckhouse.io/v1/internalvirtualizationkubevirts";
    ClusterInstancetype: Context, "VirtualMachineClusterInstancetype",
        "/apis/instancetype.kubevirt.io/v1beta1/virtualmachineclusterinstancetypes";
    Instancetype: Context, "VirtualMachineInstancetype",
        "/apis/instancetype.kubevirt.io/v1beta1/virtualmachineinstancetypes";
    ClusterPreference: Context, "VirtualMachineClusterPreference",
        "/apis/instancetype.kubevirt.io/v1beta1/virtualmachineclusterpreferences";
    Preference: Context, "VirtualMachinePreference",
        "/apis/instancetype.kubevirt.io/v1beta1/virtualmachinepreferences";
    Revision: Context, "ControllerRevision", "/apis/apps/v1/controllerrevisions";
    Claim: Context, "PersistentVolumeClaim", "/api/v1/persistentvolumeclaims";
    Volume: Context, "PersistentVolume", "/api/v1/persistentvolumes";
    Network: Context, "NetworkAttachmentDefinition",
        "/apis/k8s.cni.cncf.io/v1/network-attachment-definitions";
    DataSource: Context, "DataSource", "";
    Class: Context, class::KIND, "/apis/virtualization.deckhouse.io/v1alpha3/virtualmachineclasses";

    /// As Deckhouse serves it before its release 1.2:
    OlderClass: Context, class::KIND, "/apis/virtualization.deckhouse.io/v1alpha2/virtualmachineclasses";
    Pod: Surroundings, "Pod", "/api/v1/pods";
    Namespace: Surroundings, "Namespace", "/api/v1/namespaces";
    Migration: Surroundings, "VirtualMachineInstanceMigration",
        "/apis/kubevirt.io/v1/virtualmachineinstancemigrations";
    DeckhouseMigration: Surroundings, "InternalVirtualizationVirtualMachineInstanceMigration",
        "/apis/internal.virtualization.deckhouse.io/v1/internalvirtualizationvirtualmachineinstancemigrations";
    Quota: Surroundings, "ResourceQuota", "/api/v1/resourcequotas";
    LimitRange: Surroundings, "LimitRange", "/api/v1/limitranges";
    PriorityClass: Surroundings, "PriorityClass", "/apis/scheduling.k8s.io/v1/priorityclasses";
    StorageClass: Surroundings, "StorageClass", "/apis/storage.k8s.io/v1/storageclasses";
    CsiNode: Surroundings, "CSINode", "/apis/storage.k8s.io/v1/csinodes";
    Budget: Surroundings, "PodDisruptionBudget", "/apis/policy/v1/poddisruptionbudgets";
    /// Longhorn's
    Replica: Surroundings, "Replica", "/apis/longhorn.io/v1beta2/replicas";

    VmInventory: Collected, VmInventory::KIND, "";
    FailedRead: Collected, FailedRead::KIND, "";
}

impl ObjectKind {
    /// The kind of an object. `api_version`, which may be empty, only tells Deckhouse's
    /// VMs and pools from KubeVirt's.
    pub fn of(api_version: &str, name: &str) -> Option<Self> {
        let is_of_deckhouse = api_version.split('/').next() == Some(class::GROUP);
        match Self::ALL.iter().find(|kind| kind.name() == name)? {
            Self::Vm if is_of_deckhouse => Some(Self::DeckhouseVm),
            Self::Pool if is_of_deckhouse => Some(Self::DeckhousePool),
            kind => Some(*kind),
        }
    }

    /// The kind that an object says it has; `None` for one that hostcap does not read.
    pub fn of_object(object: Part<'_>) -> Result<Option<Self>, Fault> {
        #[derive(Deserialize)]
        struct Head<'d> {
            kind: &'d str,
        }
        let api_version = object.field("apiVersion").as_text().unwrap_or_default();
        Ok(Self::of(api_version, Head::deserialize(object)?.kind))
    }

    /// The kinds that have this role.
    pub fn with_role(role: Role) -> impl Iterator<Item = Self> + Clone {
        (Self::ALL.iter().copied()).filter(move |kind| kind.role() == role)
    }

    /// As an object's `kind` has it.
    pub const fn name(self) -> &'static str {
        self.row().name
    }

    /// What its objects tell hostcap.
    pub const fn role(self) -> Role {
        self.row().role
    }

    /// Its collection in the API, across all namespaces. It is empty for a kind that hostcap reads
    /// only from files.
    pub const fn path(self) -> &'static str {
        self.row().path
    }

    /// The version that hostcap asks a cluster for, as in `kubevirt.io/v1`.
    pub fn api_version(self) -> &'static str {
        let (prefix, _) = self.path().rsplit_once('/').unwrap_or_default();
        (prefix.trim_start_matches("/apis/")).trim_start_matches("/api/")
    }

    /// As in `virtualmachines`.
    pub fn plural(self) -> &'static str {
        self.path().rsplit('/').next().unwrap_or_default()
    }

    /// As kubectl and RBAC name it, as in `virtualmachines.kubevirt.io`.
    pub fn resource(self) -> String {
        match self.api_version().split_once('/') {
            Some((group, _)) => format!("{}.{group}", self.plural()),
            None => self.plural().to_owned(),
        }
    }

    /// Whether each object belongs to a namespace.
    pub fn is_namespaced(self) -> bool {
        !matches!(
            self.upstream(),
            Self::Node
                | Self::Namespace
                | Self::Class
                | Self::Volume
                | Self::ClusterInstancetype
                | Self::ClusterPreference
                | Self::PriorityClass
                | Self::StorageClass
                | Self::CsiNode
        )
    }

    /// KubeVirt's kind for one that Deckhouse has renamed, the newest for an older version, and
    /// otherwise the kind itself.
    pub fn upstream(self) -> Self {
        match self {
            Self::DeckhouseInnerVm => Self::Vm,
            Self::DeckhouseInstance => Self::Instance,
            Self::DeckhouseConfig => Self::Config,
            Self::DeckhouseMigration => Self::Migration,
            Self::OlderClass => Self::Class,
            other => other,
        }
    }

    /// Whether an object with this `kind`, even a newer relative of a known one, defines a VM or
    /// completes one. A file that names such a kind must not be passed over.
    pub fn bears_on_vms(name: &str) -> bool {
        let roles = [Role::Vm, Role::Context, Role::Collected];
        (roles.into_iter().flat_map(Self::with_role)).any(|kind| name.starts_with(kind.name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_found_by_what_its_objects_say() {
        for &kind in ObjectKind::ALL {
            let (version, meant) = match kind {
                ObjectKind::DeckhousePool => (ObjectKind::DeckhouseVm.api_version(), kind),
                ObjectKind::OlderClass => (kind.api_version(), ObjectKind::Class),
                _ => (kind.api_version(), kind),
            };
            assert_eq!(ObjectKind::of(version, kind.name()), Some(meant));
        }
        assert_eq!(ObjectKind::of("v1", "Secret"), None);
    }

    #[test]
    fn a_resource_is_named_as_rbac_does() {
        let kinds = [ObjectKind::Pod, ObjectKind::Budget, ObjectKind::Vm];
        assert_eq!(
            kinds.map(ObjectKind::resource),
            [
                "pods",
                "poddisruptionbudgets.policy",
                "virtualmachines.kubevirt.io"
            ]
        );
    }
}
