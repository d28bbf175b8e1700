//! What `hostcap maintain` asks of a cluster. Every call may be repeated without harm.

use std::collections::BTreeSet;

use axum::http::{Method, Request, header};
use hostcap_compute::analysis::Action;
use hostcap_compute::analysis::maintain::{JobState, Setback};
use serde_json::{Value, json};

use crate::client::{Client, Error, if_found};
use crate::owned::owned_metadata;
use crate::read::is_name;

/// Says which run has cordoned a Node. No other cordon is ever undone.
const CORDONED_BY: &str = "hostcap.io/cordoned-by";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const CORDON_ATTEMPTS: usize = 5;
/// Deckhouse's reasons for a migration that it calls `InProgress` while its target pod does not run.
const BEFORE_A_TARGET: [&str; 3] = [
    "MigrationPrepareTarget",
    "TargetDiskError",
    "TargetUnschedulable",
];

/// One run of a plan in a cluster.
pub struct Maintainer {
    client: Client,
    run: String,
    /// The stops and starts that KubeVirt has accepted from this process, by job.
    accepted: BTreeSet<String>,
}

impl Maintainer {
    /// `run` is the ID in the run's record.
    pub fn new(client: Client, run: &str) -> Self {
        let (run, accepted) = (run.to_owned(), BTreeSet::new());
        Self {
            client,
            run,
            accepted,
        }
    }

    /// The connection to the cluster.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Takes a plan for this run, so that a copy of its file cannot be run beside it. If another run
    /// has it, this gives the command that takes it from that one.
    pub async fn claim(&self, plan: &str) -> Result<Option<String>, Error> {
        let name = lease_of(plan);
        let lease =
            json!({"metadata": owned_metadata(&name), "spec": {"holderIdentity": self.run}});
        let held = match self.send(Method::POST, LEASES, &lease).await {
            Err(error) if error.is_conflict() => {
                self.send(Method::GET, &format!("{LEASES}/{name}"), &Value::Null)
                    .await
            }
            created => created,
        };
        let is_ours = held?["spec"]["holderIdentity"] == self.run;
        Ok((!is_ours).then(|| format!("kubectl -n kube-system delete lease {name}")))
    }

    /// Gives a plan up, unless another run has it.
    pub async fn release(&self, plan: &str) -> Result<(), Error> {
        if self.claim(plan).await?.is_some() {
            return Ok(());
        }
        self.delete(&format!("{LEASES}/{}", lease_of(plan))).await
    }

    /// Cordons, uncordons or evicts.
    pub async fn act(&self, action: &Action) -> Result<(), Setback> {
        self.try_action(action).await.map_err(|error| {
            let cause = match action {
                Action::Evict { namespace, name } => {
                    format!("cannot evict {namespace}/{name}: {error}")
                }
                _ => error.to_string(),
            };
            match error {
                // A namespace that is being deleted forbids evictions, and ends its pods by itself.
                Error::Forbidden(status) if !status.message.contains("is being terminated") => {
                    Setback::Denied(cause)
                }
                _ => Setback::Passing(cause),
            }
        })
    }

    async fn try_action(&self, action: &Action) -> Result<(), Error> {
        match action {
            Action::Cordon { node, is_on } => {
                for _ in 1..CORDON_ATTEMPTS {
                    match self.cordon(node, *is_on).await {
                        Err(error) if error.is_conflict() => {}
                        done => return done,
                    }
                }
                self.cordon(node, *is_on).await
            }
            Action::Evict { namespace, name } => {
                let path = format!(
                    "/api/v1/namespaces/{}/pods/{}/eviction",
                    checked(namespace)?,
                    checked(name)?
                );
                let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
                if_found(self.send(Method::POST, &path, &eviction).await).map(drop)
            }
            _ => Err(not_for_a_cluster()),
        }
    }

    /// The patch names the version that was read, so it never takes over a cordon of someone else's.
    async fn cordon(&self, name: &str, is_on: bool) -> Result<(), Error> {
        let path = format!("/api/v1/nodes/{}", checked(name)?);
        let Some(node) = self.get(&path).await? else {
            return Ok(());
        };
        let is_due = match is_on {
            true => node["spec"]["unschedulable"] != true,
            false => node["metadata"]["annotations"][CORDONED_BY] == self.run,
        };
        if is_due {
            let metadata = json!({
                "resourceVersion": node["metadata"]["resourceVersion"],
                "annotations": {CORDONED_BY: is_on.then_some(&self.run)},
            });
            let patch =
                json!({"metadata": metadata, "spec": {"unschedulable": is_on.then_some(true)}});
            self.send(Method::PATCH, &path, &patch).await?;
        }
        Ok(())
    }

    /// Starts a job. Its object has the job's name, so the API server refuses a second one.
    pub async fn launch(&mut self, job: &str, action: &Action) -> Result<(), Error> {
        match action {
            Action::Create { collection, object } => {
                let mut object = object.clone();
                object["metadata"] = json!(owned_metadata(job));
                match self.send(Method::POST, collection, &object).await {
                    Err(error) if error.is_conflict() => Ok(()),
                    created => created.map(drop),
                }
            }
            Action::Power {
                namespace,
                name,
                is_on,
            } => {
                let (namespace, name, verb) = (
                    checked(namespace)?,
                    checked(name)?,
                    if *is_on { "start" } else { "stop" },
                );
                let path = format!(
                    "/apis/subresources.kubevirt.io/v1/namespaces/{namespace}/virtualmachines/{name}/{verb}"
                );
                // A stop conflicts with one that is under way. A start's conflict may last, so it is
                // shown, and the start is asked for again.
                match self.send(Method::PUT, &path, &json!({})).await {
                    Err(error) if *is_on || !error.is_conflict() => return Err(error),
                    _ => drop(self.accepted.insert(job.to_owned())),
                }
                Ok(())
            }
            _ => Err(not_for_a_cluster()),
        }
    }

    /// KubeVirt keeps no object for a stop or a start. A start that may have been lost is asked for
    /// again, and such a stop is left to a new decision.
    pub async fn poll(&mut self, job: &str, action: &Action) -> Result<JobState, Error> {
        let (namespace, name, is_on) = match action {
            Action::Create { collection, .. } => {
                let object = self.get(&format!("{collection}/{job}")).await?;
                return Ok(object.map_or(JobState::Unknown, |it| state_of(&it["status"])));
            }
            Action::Power {
                namespace,
                name,
                is_on,
            } => (checked(namespace)?, checked(name)?, *is_on),
            _ => return Err(not_for_a_cluster()),
        };
        let path =
            format!("/apis/kubevirt.io/v1/namespaces/{namespace}/virtualmachineinstances/{name}");
        let instance = self.get(&path).await?;
        let has_arrived = match instance.as_ref().map(|it| it["status"]["phase"].as_str()) {
            None | Some(Some("Succeeded" | "Failed")) => !is_on,
            Some(phase) => is_on && phase == Some("Running"),
        };
        if has_arrived {
            return Ok(JobState::Ended(None));
        }
        let is_ending = instance.is_some_and(|it| it["metadata"]["deletionTimestamp"].is_string());
        if self.accepted.contains(job) || !is_on && is_ending {
            return Ok(JobState::Running);
        }
        if !is_on {
            return Ok(JobState::Unknown);
        }
        match self.launch(job, action).await {
            Err(error) if !error.is_transient() => Ok(JobState::Ended(Some(error.to_string()))),
            asked => asked.map(|()| JobState::Running),
        }
    }

    /// Deleting a migration is how KubeVirt and Deckhouse are told to abort it.
    pub async fn cancel(&self, job: &str, action: &Action) -> Result<(), Error> {
        match action {
            Action::Create { collection, .. } => self.delete(&format!("{collection}/{job}")).await,
            _ => Err(not_for_a_cluster()),
        }
    }

    async fn get(&self, path: &str) -> Result<Option<Value>, Error> {
        if_found(self.send(Method::GET, path, &Value::Null).await)
    }

    async fn delete(&self, path: &str) -> Result<(), Error> {
        if_found(self.send(Method::DELETE, path, &Value::Null).await).map(drop)
    }

    /// A null is no body, and a `PATCH` is a merge patch. KubeVirt's subresources answer with nothing.
    async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value, Error> {
        let kind = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into_bytes()
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, kind)
            .body(body);
        let answer = self
            .client
            .kube()
            .request_text(request.map_err(kube::Error::HttpError)?)
            .await?;
        Ok(serde_json::from_str(&answer).unwrap_or_default())
    }
}

fn lease_of(plan: &str) -> String {
    format!("hostcap-plan-{plan}")
}

fn checked(name: &str) -> Result<&str, Error> {
    let refusal = || Error::Other(format!("{name:?} is no name of a Kubernetes object"));
    is_name(name).then_some(name).ok_or_else(refusal)
}

fn not_for_a_cluster() -> Error {
    Error::Other("a cluster cannot do that".to_owned())
}

/// The phases of KubeVirt's migrations and of Deckhouse's operations.
fn state_of(status: &Value) -> JobState {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let lacks_target = |it: &Value| BEFORE_A_TARGET.iter().any(|reason| it["reason"] == *reason);
    match status["phase"].as_str().unwrap_or_default() {
        "" | "Pending" | "Scheduling" => JobState::Queued,
        "InProgress" if conditions.any(lacks_target) => JobState::Queued,
        "Succeeded" | "Completed" => JobState::Ended(None),
        phase @ ("Failed" | "Superseded") => {
            let mut causes = [&status["migrationState"]["failureReason"]]
                .into_iter()
                .chain(conditions.map(|it| &it["message"]));
            let cause = causes.find_map(|it| it.as_str().filter(|text| !text.is_empty()));
            JobState::Ended(Some(
                cause.map_or_else(|| format!("its phase is {phase}"), str::to_owned),
            ))
        }
        _ => JobState::Running,
    }
}
