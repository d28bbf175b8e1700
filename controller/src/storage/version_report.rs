//! Each replica's report of the versions it handles, in a Lease that expires if the replica dies.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use hostcap_compute::class::Version;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, ListParams, Preconditions};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::sleep;

use crate::client::{Backoff, Error};
use crate::owned::{delete_if_present, owned_metadata, save};
use crate::runtime::{ErrorLog, Leadership, whole_seconds};

const LABEL: &str = "hostcap.io/version-report";
const ENCODING: &str = "hostcap.io/encoding-version";
const DECODABLE: &str = "hostcap.io/decodable-versions";

/// The versions that one replica or API server handles. They are text, since a newer replica may
/// know one that we do not.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Who reports.
    pub id: String,
    /// The version that it writes; `None` if the report does not say.
    pub encoding_version: Option<String>,
    /// The versions that it can read.
    pub decodable_versions: BTreeSet<String>,
}

/// The reports that have not expired, sorted.
pub(crate) async fn live_reports(leases: &Api<Lease>) -> Result<Vec<Report>, Error> {
    let now = Timestamp::now();
    let all = list(leases).await?;
    let live = all.iter().filter(|lease| !has_expired(lease, now));
    let mut reports: Vec<_> = live.map(read).collect();
    reports.sort_unstable();
    Ok(reports)
}

pub(crate) async fn delete_expired_reports(leases: &Api<Lease>) -> Result<(), Error> {
    let now = Timestamp::now();
    for lease in list(leases).await? {
        if has_expired(&lease, now) {
            let params = DeleteParams::default().preconditions(Preconditions {
                resource_version: lease.resource_version(),
                uid: None,
            });
            let deleted = leases.delete(&lease.name_any(), &params).await;
            match deleted.map_err(Error::from) {
                Err(error) if !error.is_not_found() && !error.is_conflict() => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}

async fn list(leases: &Api<Lease>) -> Result<Vec<Lease>, Error> {
    let params = ListParams::default().labels(LABEL);
    Ok(leases.list(&params).await?.items)
}

fn has_expired(lease: &Lease, now: Timestamp) -> bool {
    let expiry = lease.spec.as_ref().and_then(|spec| {
        let duration = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
        spec.renew_time.as_ref()?.0.checked_add(duration).ok()
    });
    expiry.is_none_or(|expiry| expiry < now)
}

fn read(lease: &Lease) -> Report {
    let holder = lease.spec.as_ref().and_then(|s| s.holder_identity.clone());
    let decodable = lease.annotations().get(DECODABLE).into_iter();
    let decodable = decodable.flat_map(|list| list.split_terminator(','));
    Report {
        id: holder.unwrap_or_else(|| lease.name_any()),
        encoding_version: lease.annotations().get(ENCODING).cloned(),
        decodable_versions: decodable.map(str::to_owned).collect(),
    }
}

/// Keeps this replica's report alive.
pub(crate) struct Reporter {
    leases: Api<Lease>,
    name: String,
    identity: String,
    encoding: Version,
    duration: Duration,
}

impl Reporter {
    pub(crate) fn new(
        leases: Api<Lease>,
        identity: &str,
        encoding: Version,
        duration: Duration,
    ) -> Self {
        Self {
            leases,
            name: format!("hostcap-versions-{:016x}", fastrand::u64(..)),
            identity: identity.to_owned(),
            encoding,
            duration,
        }
    }

    /// The leader also clears away the reports of replicas that died.
    pub(crate) async fn run(&self, leadership: &Leadership) -> Infallible {
        let period = self.duration / 4;
        let mut backoff = Backoff::new(period / 16, period);
        let mut errors = ErrorLog::new("cannot report this replica's versions");
        loop {
            let mut outcome = self.renew().await;
            if outcome.is_ok() && leadership.is_leader() {
                outcome = delete_expired_reports(&self.leases).await;
            }
            sleep(match outcome {
                Ok(()) => {
                    errors.recovered();
                    backoff.reset();
                    period
                }
                Err(error) => {
                    errors.report(&error);
                    backoff.after(&error)
                }
            })
            .await;
        }
    }

    async fn renew(&self) -> Result<(), Error> {
        let mut lease = Lease {
            metadata: owned_metadata(&self.name),
            spec: Some(LeaseSpec {
                holder_identity: Some(self.identity.clone()),
                lease_duration_seconds: Some(whole_seconds(self.duration)),
                renew_time: Some(MicroTime(Timestamp::now())),
                ..LeaseSpec::default()
            }),
        };
        let decodable = Version::ALL.map(Version::name).join(",");
        lease
            .labels_mut()
            .insert(LABEL.to_owned(), "true".to_owned());
        lease.annotations_mut().extend([
            (ENCODING.to_owned(), self.encoding.name().to_owned()),
            (DECODABLE.to_owned(), decodable),
        ]);
        let found = self.leases.get_opt(&self.name).await?;
        lease.metadata.resource_version = found.and_then(|found| found.resource_version());
        save(&self.leases, &lease).await
    }

    pub(crate) async fn withdraw(&self) -> Result<(), Error> {
        delete_if_present(&self.leases, &self.name).await
    }
}
