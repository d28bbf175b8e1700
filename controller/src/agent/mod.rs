//! Keeps one Node's labels true. What to write is decided in [`hostcap_compute::host::labels::reconcile`].

mod dependants;
mod metrics;
mod node;
mod run;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use hostcap_compute::host::labels::reconcile::{
    Findings, LabelChange, LabelPlan, LabelRefusal, NodeMetadata,
};
use hostcap_compute::text::{count, some_of};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, PartialObjectMeta};
use schemars::JsonSchema;
use serde::Serialize;

pub use self::dependants::Dependants;
use self::dependants::Reach;
pub use self::metrics::AgentMetrics;
pub use self::run::Probes;
use crate::client::{self, Backoff, Client};

/// How often a pass starts again because the Node changed under it.
const ATTEMPTS: usize = 6;

/// Why a Node could not be labelled.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The cluster has no Node of this name.
    #[error("there is no Node named {0:?}; `kubectl get nodes` lists the names")]
    MissingNode(String),
    /// The probe's findings do not allow the change.
    #[error(transparent)]
    Refused(#[from] LabelRefusal),
    /// Running VMs select on labels that the change would remove.
    #[error(
        "refusing to remove or change {} that running VMs select on: {}, needed by {}; \
         stop those VMs, or give --force",
        count(.0.labels.len(), "label"), some_of(&.0.labels, 5), some_of(&.0.pods, 5)
    )]
    InUse(Dependants),
    /// The pods of running VMs could not be listed.
    #[error("cannot tell whether running VMs need the labels, which --force would not ask: {0}")]
    VmsUnknown(client::Error),
    /// Another writer keeps undoing the named Node's labels.
    #[error("Node {0} does not keep what is written to it; another writer or a webhook undoes it")]
    Contended(String),
    /// The probe's thread could not start.
    #[error("cannot start the probe's thread: {0}")]
    Thread(std::io::Error),
    /// A call to the API server failed.
    #[error(transparent)]
    Client(#[from] client::Error),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Client(error.into())
    }
}

/// How the agent labels its Node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Replace KubeVirt's labeller.
    pub take_over: bool,
    /// Remove labels even if running VMs select on them.
    pub force: bool,
    /// Decide, but write nothing.
    pub dry_run: bool,
}

/// What one pass did.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pass {
    /// Whether anything was written, be it only an annotation.
    pub wrote: bool,
    /// The labels that were added, changed or removed, or would be in a dry run.
    pub changes: Vec<LabelChange>,
    /// Labels that another writer had set first, to another value.
    pub left_to_others: BTreeSet<String>,
    /// Labels that no longer hold, but that VMs on this node select on.
    pub kept_for_vms: Dependants,
}

impl Pass {
    /// What the user should know about this pass, beyond its changes.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.left_to_others.is_empty() {
            let labels = some_of(&self.left_to_others, 5);
            warnings.push(format!(
                "left alone, since another writer set another value first: {labels}"
            ));
        }
        let Dependants { labels, pods } = &self.kept_for_vms;
        if !labels.is_empty() {
            let (labels, pods) = (some_of(labels, 5), some_of(pods, 5));
            warnings.push(format!(
                "no longer true, but kept while {pods} runs here: {labels}"
            ));
        }
        warnings
    }
}

/// Labels one Node with what its host can give a guest.
pub struct Agent {
    client: Client,
    nodes: Api<PartialObjectMeta<Node>>,
    name: String,
    options: Options,
}

impl Agent {
    /// An agent for the named Node. Nothing is sent until a method is called.
    pub fn new(client: Client, node_name: &str, options: Options) -> Self {
        Self {
            nodes: Api::all(client.kube()),
            name: node_name.to_owned(),
            client,
            options,
        }
    }

    /// Brings the Node's labels into line with one probe.
    pub async fn label(&self, findings: &Findings) -> Result<Pass, Error> {
        self.pass(Some(findings)).await
    }

    /// Removes all that the agent wrote, and undoes a take-over.
    pub async fn clean_up(&self) -> Result<Pass, Error> {
        self.pass(None).await
    }

    fn plan(
        &self,
        node: &NodeMetadata,
        findings: Option<&Findings>,
    ) -> Result<LabelPlan, LabelRefusal> {
        match findings {
            None => Ok(LabelPlan::cleanup()),
            Some(findings) if self.options.take_over => LabelPlan::take_over(node, findings),
            Some(findings) => Ok(LabelPlan::beside(node, findings)),
        }
    }

    async fn pass(&self, findings: Option<&Findings>) -> Result<Pass, Error> {
        let mut pass = Pass::default();
        let mut view = self.read().await?;
        let mut backoff = Backoff::default();
        for _ in 0..ATTEMPTS {
            let mut plan = self.plan(&view.node, findings)?;
            pass.kept_for_vms = self
                .protect_vms(&view.node, &mut plan, findings.is_none())
                .await?;
            pass.left_to_others.clone_from(&plan.yielded);
            let changes = plan.changes(&view.node);
            if self.options.dry_run {
                return Ok(Pass { changes, ..pass });
            }
            if plan.is_met_by(&view.node) {
                pass.changes.sort_by(|a, b| a.label.cmp(&b.label));
                pass.changes.dedup();
                return Ok(pass);
            }
            view = match self.write(view, &plan).await {
                Ok(written) => {
                    pass.wrote = true;
                    pass.changes.extend(changes);
                    written
                }
                Err(error) if error.is_conflict() || error.is_not_found() => {
                    tokio::time::sleep(backoff.pause()).await;
                    self.read().await?
                }
                Err(error) => return Err(error.into()),
            };
        }
        Err(Error::Contended(self.name.clone()))
    }

    /// A cleanup or a new take-over is refused if a VM needs a label that it would remove. After
    /// a take-over a label goes only for being false, so it is kept just for the VMs on this node:
    /// no other VM should be sent here for it.
    async fn protect_vms(
        &self,
        node: &NodeMetadata,
        plan: &mut LabelPlan,
        cleans_up: bool,
    ) -> Result<Dependants, Error> {
        if self.options.force || !(cleans_up || self.options.take_over) {
            return Ok(Dependants::default());
        }
        let is_upkeep = !cleans_up && node.is_taken_over();
        let changes = plan.changes(node).into_iter();
        let lost = changes.filter_map(|change| change.from.and(Some(change.label)));
        let (lost, labels) = (lost.collect(), &node.labels.values);
        let reach = if is_upkeep {
            Reach::ThisNode
        } else {
            Reach::Cluster
        };
        let search = dependants::find(&self.client, &self.name, labels, &lost, reach);
        let dependants = search.await.map_err(Error::VmsUnknown)?;
        if !is_upkeep && !dependants.labels.is_empty() {
            return Err(Error::InUse(dependants));
        }
        for key in &dependants.labels {
            plan.spare(node, key);
        }
        Ok(dependants)
    }
}
