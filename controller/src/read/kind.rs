//! The kinds of object that hostcap reads.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::client::Error;

/// A collection of the API, across all namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub(crate) name: &'static str,
    pub(crate) path: &'static str,
    /// Chosen so that a page takes a megabyte or two. A labelled Node has about 30 kB.
    pub(super) page_size: u32,
}

impl Kind {
    pub(crate) const NODES: Self = Self {
        page_size: 50,
        ..Self::new("Node", "/api/v1/nodes")
    };
    /// Pods.
    pub const PODS: Self = Self::new("Pod", "/api/v1/pods");
    /// KubeVirt's VirtualMachines.
    pub const KUBEVIRT_VMS: Self =
        Self::new("VirtualMachine", "/apis/kubevirt.io/v1/virtualmachines");
    /// KubeVirt's VirtualMachineInstances.
    pub const KUBEVIRT_VMIS: Self = Self::new(
        "VirtualMachineInstance",
        "/apis/kubevirt.io/v1/virtualmachineinstances",
    );
    /// The objects that configure KubeVirt.
    pub(crate) const KUBEVIRTS: Self = Self::new("KubeVirt", "/apis/kubevirt.io/v1/kubevirts");
    /// Instancetypes for every namespace.
    pub(crate) const CLUSTER_INSTANCETYPES: Self = Self::new(
        "VirtualMachineClusterInstancetype",
        "/apis/instancetype.kubevirt.io/v1beta1/virtualmachineclusterinstancetypes",
    );
    /// Instancetypes for their own namespace.
    pub(crate) const INSTANCETYPES: Self = Self::new(
        "VirtualMachineInstancetype",
        "/apis/instancetype.kubevirt.io/v1beta1/virtualmachineinstancetypes",
    );
    /// Preferences for every namespace.
    pub(crate) const CLUSTER_PREFERENCES: Self = Self::new(
        "VirtualMachineClusterPreference",
        "/apis/instancetype.kubevirt.io/v1beta1/virtualmachineclusterpreferences",
    );
    /// Preferences for their own namespace.
    pub(crate) const PREFERENCES: Self = Self::new(
        "VirtualMachinePreference",
        "/apis/instancetype.kubevirt.io/v1beta1/virtualmachinepreferences",
    );
    /// ControllerRevisions, some of which hold an instancetype or a preference.
    pub(crate) const REVISIONS: Self =
        Self::new("ControllerRevision", "/apis/apps/v1/controllerrevisions");
    /// PersistentVolumeClaims.
    pub(crate) const CLAIMS: Self =
        Self::new("PersistentVolumeClaim", "/api/v1/persistentvolumeclaims");
    /// PersistentVolumes.
    pub(crate) const VOLUMES: Self = Self::new("PersistentVolume", "/api/v1/persistentvolumes");
    /// Namespaces.
    pub(crate) const NAMESPACES: Self = Self::new("Namespace", "/api/v1/namespaces");
    pub(crate) const QUOTAS: Self = Self::new("ResourceQuota", "/api/v1/resourcequotas");
    pub(crate) const BUDGETS: Self = Self::new(
        "PodDisruptionBudget",
        "/apis/policy/v1/poddisruptionbudgets",
    );
    /// The replicas of Longhorn's volumes.
    pub(crate) const REPLICAS: Self = Self::new("Replica", "/apis/longhorn.io/v1beta2/replicas");
    /// KubeVirt's migrations, then Deckhouse's.
    pub(crate) const MIGRATIONS: [Self; 2] = [
        Self::new(
            "VirtualMachineInstanceMigration",
            "/apis/kubevirt.io/v1/virtualmachineinstancemigrations",
        ),
        Self::new(
            "InternalVirtualizationVirtualMachineInstanceMigration",
            "/apis/internal.virtualization.deckhouse.io/v1/internalvirtualizationvirtualmachineinstancemigrations",
        ),
    ];
    /// Multus's networks.
    pub(crate) const NETWORKS: Self = Self::new(
        "NetworkAttachmentDefinition",
        "/apis/k8s.cni.cncf.io/v1/network-attachment-definitions",
    );
    /// The objects that configure Deckhouse's build of KubeVirt.
    pub(crate) const DECKHOUSE_KUBEVIRTS: Self = Self::new(
        "InternalVirtualizationKubeVirt",
        "/apis/internal.virtualization.deckhouse.io/v1/internalvirtualizationkubevirts",
    );
    /// The instances of Deckhouse's VMs.
    pub(crate) const DECKHOUSE_VMIS: Self = Self::new(
        "InternalVirtualizationVirtualMachineInstance",
        "/apis/internal.virtualization.deckhouse.io/v1/internalvirtualizationvirtualmachineinstances",
    );
    pub(crate) const DECKHOUSE_VMS: Self = Self::new(
        "VirtualMachine",
        "/apis/virtualization.deckhouse.io/v1alpha2/virtualmachines",
    );
    pub(crate) const CLASSES: Self = Self {
        page_size: 25,
        ..Self::new(
            "VirtualMachineClass",
            "/apis/virtualization.deckhouse.io/v1alpha3/virtualmachineclasses",
        )
    };

    const fn new(name: &'static str, path: &'static str) -> Self {
        Self {
            name,
            path,
            page_size: 100,
        }
    }

    /// As in `kubevirt.io/v1`.
    pub(crate) fn api_version(&self) -> &'static str {
        let group = self.path.rsplit_once('/').map_or("", |(group, _)| group);
        group
            .trim_start_matches("/apis/")
            .trim_start_matches("/api/")
    }

    pub(crate) fn unreadable(&self, object: &RawValue, cause: &serde_json::Error) -> Error {
        let name = Identity::of(object).unwrap_or_default().key();
        Error::Other(format!("cannot read {} {name}: {cause}", self.name))
    }
}

/// The name and version of an object, which can be read however odd the rest of it is.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Identity {
    name: String,
    namespace: Option<String>,
    pub(crate) resource_version: String,
}

impl Identity {
    pub(crate) fn of(object: &RawValue) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        super::decode(object).map(|object: Object| object.metadata)
    }

    /// `NAME` or `NAMESPACE/NAME`.
    pub(crate) fn key(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("{namespace}/{}", self.name),
            None => self.name.clone(),
        }
    }
}
