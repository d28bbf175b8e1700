//! Where a cluster keeps KubeVirt's settings, so that a printed change is accepted and stays.

use serde_json::{Value, json};

use super::ClusterContext;
use super::fields::stated;
use crate::cpu::Distribution;
use crate::host::Host;

/// A cluster's installation of KubeVirt. The default is that of KubeVirt's own manifests.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Installation<'c> {
    pub(super) distribution: Distribution,
    /// The name and the namespace of the KubeVirt object.
    name: Option<&'c str>,
    namespace: Option<&'c str>,
}

impl<'c> Installation<'c> {
    /// By the KubeVirt object, and without one by the labels of the Nodes.
    pub fn of<'h>(
        context: Option<&'c ClusterContext>,
        hosts: impl IntoIterator<Item = &'h Host>,
    ) -> Self {
        if let Some(context) = context.filter(|it| it.has_config()) {
            let metadata = &context.kubevirt.metadata;
            let distribution = context.policies.release.distribution;
            return Self {
                distribution,
                name: stated(&metadata.name),
                namespace: stated(&metadata.namespace),
            };
        }
        let mut nodes = hosts.into_iter().filter_map(|host| host.node.as_ref());
        let distribution = nodes.find_map(|node| {
            let marks = [
                (node.has_deckhouse_labels(), Distribution::Deckhouse),
                (
                    node.labels.get("harvesterhci.io/managed").is_some(),
                    Distribution::Harvester,
                ),
                (
                    node.labels.get("node.openshift.io/os_id").is_some(),
                    Distribution::OpenShift,
                ),
            ];
            Some(marks.into_iter().find(|(is_marked, _)| *is_marked)?.1)
        });
        Self {
            distribution: distribution.unwrap_or_default(),
            ..Self::default()
        }
    }

    /// The command that sets the default CPU model, which still needs the patch, and that patch.
    /// HyperConverged writes its own spec over every edit of the KubeVirt object.
    pub fn default_model_patch(&self, model: &str) -> Result<(String, Value), String> {
        let of_kubevirt = (
            "kubevirt",
            self.name.unwrap_or("kubevirt"),
            json!({"configuration": {"cpuModel": model}}),
        );
        let (usual_namespace, (resource, name, spec)) = match self.distribution {
            Distribution::KubeVirt => ("kubevirt", of_kubevirt),
            Distribution::Harvester => ("harvester-system", of_kubevirt),
            Distribution::OpenShift => (
                "openshift-cnv",
                (
                    "hyperconvergeds.v1beta1.hco.kubevirt.io",
                    "kubevirt-hyperconverged",
                    json!({"defaultCPUModel": model}),
                ),
            ),
            Distribution::Deckhouse => {
                return Err(
                    "Deckhouse takes each VM's CPU from its class; use -o vmclass".to_owned(),
                );
            }
        };
        let namespace = self.namespace.unwrap_or(usual_namespace);
        let words = [
            "kubectl", "patch", resource, name, "-n", namespace, "--type", "merge",
        ];
        let command = shlex::try_join(words)
            .ok()
            .filter(|it| !it.contains(char::is_control));
        Ok((
            command.ok_or("the KubeVirt object has a name that Kubernetes does not allow")?,
            json!({"spec": spec}),
        ))
    }
}
