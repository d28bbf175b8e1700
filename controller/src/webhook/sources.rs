//! What admission knows of the cluster.

use std::sync::Arc;
use std::time::Duration;

use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::Host;
use hostcap_compute::k8s::node::Node;
use hostcap_compute::k8s::{Pod, check_value};
use hostcap_compute::platform::ObjectKind;
use hostcap_compute::platform::kubevirt::{
    CLASS_LABEL, ClusterContext, Refusal, VirtualMachine, VirtualMachineInstance, default_class,
};

use crate::cache::Cache;
use crate::client::{Client, Error};
use crate::read;

/// An admission makes at most three calls in a row, and the API server waits ten seconds for it.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct Sources {
    pub(super) cache: Cache,
    pub(super) client: Client,
    pub(super) catalog: &'static Catalog,
}

impl Sources {
    /// The nodes that take part; `None` until all are known.
    pub(super) fn nodes(&self) -> Option<Vec<Arc<Node>>> {
        let view = self.cache.read();
        view.node_list?;
        Some(view.nodes.taking_part().cloned().collect())
    }

    /// As `nodes`, for the judge.
    pub(super) fn hosts(&self) -> Option<Vec<Host>> {
        Some(self.nodes()?.into_iter().map(Host::of_node).collect())
    }

    /// From the API server, since one `kubectl apply` may change a class and then its VMs. The
    /// cache stands in if that fails.
    pub(super) async fn class(&self, name: &str) -> Result<VirtualMachineClass, Refusal> {
        let missing = Refusal(format!(
            "there is no class {name:?}, which {CLASS_LABEL} names"
        ));
        // Labels are validated only after mutation, and the name goes into a URL.
        if name.is_empty() || check_value(name).is_err() {
            return Err(missing);
        }
        let get = read::get(&self.client, ObjectKind::Class, ("", name), read::decode);
        match promptly("the class", get).await {
            Ok(found) => found.ok_or(missing),
            Err(failure) => self.cache.class(name).ok_or(failure),
        }
    }

    pub(super) async fn default_class(&self) -> Result<VirtualMachineClass, Refusal> {
        if let Some(name) = self.cache.default_class_name()
            && let Ok(class) = self.class(&name).await
            && class.is_default()
        {
            return Ok(class);
        }
        default_class(&self.classes().await?).cloned()
    }

    /// From the API server, since the cache may lack a class that was just made the default.
    pub(super) async fn classes(&self) -> Result<Vec<VirtualMachineClass>, Refusal> {
        promptly("the classes", read::classes(&self.client)).await
    }

    /// The KubeVirt object, and the instancetype and the preference that the VM names.
    pub(super) async fn context(&self, vm: &VirtualMachine) -> Result<ClusterContext, Refusal> {
        let read = read::kubevirt::context_of(&self.client, vm);
        promptly("KubeVirt's configuration and the VM's instancetype", read).await
    }

    /// The instance of a stored VM. `None` also for no VM, and where the CRD of instances is absent.
    pub(super) async fn instance(
        &self,
        vm: Option<&VirtualMachine>,
    ) -> Result<Option<VirtualMachineInstance>, Refusal> {
        let Some(VirtualMachine { metadata, .. }) = vm else {
            return Ok(None);
        };
        let namespace = metadata.namespace.as_deref().unwrap_or_default();
        let key = (namespace, &*metadata.name);
        let get = read::get(&self.client, ObjectKind::Instance, key, read::decode);
        promptly("the running instance", get).await
    }

    pub(super) async fn pods(&self) -> Result<Vec<Pod>, Refusal> {
        promptly("the pods", read::list(&self.client, ObjectKind::Pod)).await
    }

    /// The pods of an instance's namespace on its node, with its launcher among them.
    pub(super) async fn pods_beside(
        &self,
        instance: &VirtualMachineInstance,
    ) -> Result<Vec<Pod>, Refusal> {
        let namespace = instance.metadata.namespace.as_ref();
        let Some((namespace, node)) = namespace.zip(instance.node_name()) else {
            return Ok(Vec::new());
        };
        let fields = format!("metadata.namespace={namespace},spec.nodeName={node}");
        let list = read::collect(&self.client, ObjectKind::Pod, &fields, read::decode);
        promptly("the launcher pod", list).await
    }
}

async fn promptly<T>(
    what: &str,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Refusal> {
    let cause = match tokio::time::timeout(CALL_TIMEOUT, call).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no answer in {CALL_TIMEOUT:?}"),
    };
    Err(Refusal(format!("cannot read {what}: {cause}")))
}
