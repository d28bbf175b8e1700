//! Whether all who write classes agree on a version, as Kubernetes' StorageVersion API has it.

use hostcap_compute::class::{ConditionStatus, GROUP, PLURAL};
use hostcap_compute::text::{count, some_of};
use k8s_openapi::api::apiserverinternal::v1alpha1::StorageVersion;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use kube::api::{Api, ListParams};
use schemars::JsonSchema;
use serde::Serialize;

use super::version_report::{Report, live_reports};
use crate::client::{Client, Error};
use crate::crd;

/// The versions in which classes are stored, and whether all replicas agree on them.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The version in which the API server stores a class that is written now.
    pub storage_version: String,
    /// Every version in which some class may still be stored.
    pub stored_versions: Vec<String>,
    /// The reports of the running controllers.
    pub replicas: Vec<Report>,
    /// The version that every replica encodes, if they agree.
    pub common_encoding_version: Option<String>,
    /// The `AllEncodingVersionsEqual` condition.
    pub conditions: [Condition; 1],
    /// Why a migration would be refused.
    pub obstacles: Vec<String>,
    /// The cluster's own StorageVersion objects; `None` if that API is off or closed to us.
    pub cluster: Option<Vec<ClusterResource>>,
}

/// A condition as the StorageVersion API writes it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub type_: &'static str,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, in one word.
    pub reason: &'static str,
    /// Why, for people.
    pub message: String,
}

/// What the API servers say of one resource.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterResource {
    /// The resource, as `GROUP.PLURAL`.
    pub name: String,
    /// The version that every API server encodes, if they agree.
    pub common_encoding_version: Option<String>,
    /// The report of each API server.
    pub servers: Vec<Report>,
}

impl Status {
    /// Whether some class may still be stored in a version other than the storage version.
    pub fn needs_migration(&self) -> bool {
        let mut stored = self.stored_versions.iter();
        stored.any(|version| *version != self.storage_version)
    }

    /// Whether some replica's encoding version is unlike another's, or unlike the CRD's.
    pub fn is_disputed(&self) -> bool {
        let mut versions = self.replicas.iter().map(|r| r.encoding_version.as_ref());
        versions.any(|version| version != Some(&self.storage_version))
    }

    pub(super) async fn read(
        client: &Client,
        crd: &CustomResourceDefinition,
    ) -> Result<Self, Error> {
        let replicas = live_reports(&Api::all(client.kube())).await?;
        Ok(Self::judge(crd, replicas, cluster_resources(client).await?))
    }

    fn judge(
        crd: &CustomResourceDefinition,
        replicas: Vec<Report>,
        cluster: Option<Vec<ClusterResource>>,
    ) -> Self {
        let first = replicas.first().and_then(|r| r.encoding_version.clone());
        let is_common = replicas.iter().all(|r| r.encoding_version == first);
        let common = first.filter(|_| is_common);
        let mut status = Self {
            storage_version: super::storage_version(crd).to_owned(),
            stored_versions: super::stored_versions(crd),
            conditions: [all_equal(&replicas, common.as_deref())],
            common_encoding_version: common,
            replicas,
            obstacles: Vec::new(),
            cluster,
        };
        status.obstacles = status.find_obstacles(crd);
        status
    }

    fn find_obstacles(&self, crd: &CustomResourceDefinition) -> Vec<String> {
        let target = &self.storage_version;
        let mut obstacles = Vec::new();
        if crd::is_owned_by_deckhouse(crd) {
            obstacles.push("Deckhouse owns the CRD, and migrates it itself".to_owned());
        }
        if self.needs_migration() && !super::has_conversion_webhook(crd) {
            obstacles.push(
                "the CRD has no conversion webhook, so core fractions would keep the old spelling"
                    .to_owned(),
            );
        }
        for replica in &self.replicas {
            let id = &replica.id;
            if replica.encoding_version.as_ref() != Some(target) {
                let version = encoding(replica);
                obstacles.push(format!(
                    "{id} encodes {version}, and the CRD stores {target}"
                ));
            }
            let stored = self.stored_versions.iter();
            for version in stored.filter(|v| !replica.decodable_versions.contains(*v)) {
                obstacles.push(format!("{id} cannot decode {version}"));
            }
        }
        let ours = format!("{GROUP}.{PLURAL}");
        let mut resources = self.cluster.iter().flatten();
        if resources.any(|r| r.name == ours && r.common_encoding_version.is_none()) {
            obstacles.push("the API servers encode classes in different versions".to_owned());
        }
        obstacles
    }
}

fn encoding(report: &Report) -> &str {
    let version = report.encoding_version.as_deref();
    version.unwrap_or("an unknown version")
}

fn all_equal(replicas: &[Report], common: Option<&str>) -> Condition {
    let encodes = |replica: &Report| format!("{} encodes {}", replica.id, encoding(replica));
    let (status, reason, message) = match common {
        Some(version) => (
            ConditionStatus::True,
            "CommonEncodingVersionSet",
            format!("{version} on {}", count(replicas.len(), "replica")),
        ),
        None if replicas.is_empty() => (
            ConditionStatus::Unknown,
            "NoReplicas",
            "no controller is reporting".to_owned(),
        ),
        None => (
            ConditionStatus::False,
            "CommonEncodingVersionUnset",
            some_of(replicas.iter().map(encodes), 5),
        ),
    };
    Condition {
        type_: "AllEncodingVersionsEqual",
        status,
        reason,
        message,
    }
}

async fn cluster_resources(client: &Client) -> Result<Option<Vec<ClusterResource>>, Error> {
    let api = Api::<StorageVersion>::all(client.kube());
    let objects = match api.list(&ListParams::default()).await.map_err(Error::from) {
        Err(error) if matches!(error.code(), Some(403 | 404)) => return Ok(None),
        other => other?,
    };
    let resource = |object: StorageVersion| {
        let name = object.name_any();
        let servers = object.status.storage_versions.into_iter().flatten();
        let mut servers = Vec::from_iter(servers.map(|server| Report {
            id: server.api_server_id.unwrap_or_default(),
            encoding_version: server.encoding_version,
            decodable_versions: server.decodable_versions.into_iter().flatten().collect(),
        }));
        servers.sort_unstable();
        ClusterResource {
            name,
            common_encoding_version: object.status.common_encoding_version,
            servers,
        }
    };
    let mut resources: Vec<_> = objects.into_iter().map(resource).collect();
    resources.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Some(resources))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionStatus;

    use super::*;

    fn judge(stored: &[&str], replicas: &[(Option<&str>, &[&str])]) -> Status {
        let mut crd = crd::definition(None);
        crd.status = Some(CustomResourceDefinitionStatus {
            stored_versions: Some(stored.iter().map(ToString::to_string).collect()),
            ..CustomResourceDefinitionStatus::default()
        });
        let reports = replicas.iter().zip('a'..).map(|(report, id)| Report {
            id: id.to_string(),
            encoding_version: report.0.map(str::to_owned),
            decodable_versions: report.1.iter().map(ToString::to_string).collect(),
        });
        Status::judge(&crd, reports.collect(), None)
    }

    #[test]
    fn no_replica_is_neither_agreement_nor_an_obstacle() {
        let status = judge(&["v1alpha3"], &[]);
        assert_eq!(status.conditions[0].status, ConditionStatus::Unknown);
        assert!(status.obstacles.is_empty() && !status.is_disputed());
    }

    #[test]
    fn a_report_that_names_no_version_disagrees() {
        let known = &["v1alpha3"][..];
        let status = judge(known, &[(Some("v1alpha3"), known), (None, known)]);
        assert_eq!(status.conditions[0].status, ConditionStatus::False);
        let obstacle = "b encodes an unknown version, and the CRD stores v1alpha3";
        assert_eq!(status.obstacles, [obstacle]);
    }

    #[test]
    fn old_classes_need_a_webhook_and_replicas_that_can_decode_them() {
        let new_only = (Some("v1alpha3"), &["v1alpha3"][..]);
        let status = judge(&["v1alpha2", "v1alpha3"], &[new_only]);
        assert_eq!(status.conditions[0].status, ConditionStatus::True);
        assert!(status.obstacles[0].contains("no conversion webhook"));
        assert_eq!(status.obstacles[1], "a cannot decode v1alpha2");
    }
}
