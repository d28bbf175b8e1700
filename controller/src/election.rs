//! Leader election on a Lease.
//!
//! No clocks are compared. The leader stops writing two thirds of a lease after it *sent* its last
//! good renewal, and a follower takes over a whole lease after it *saw* that renewal.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use tokio::time::{Instant, sleep, timeout};

use crate::client::{Backoff, Error, Retries};
use crate::owned::{owned_metadata, save};
use crate::runtime::{Leadership, whole_seconds};

pub(crate) struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    duration: Duration,
    leadership: Leadership,
    rival: Option<Claim>,
}

/// Another replica's hold on the Lease.
#[derive(Debug)]
struct Claim {
    spec: LeaseSpec,
    expires: Instant,
}

impl Election {
    /// `identity` must be unique to this process.
    pub(crate) fn new(
        leases: Api<Lease>,
        name: &str,
        identity: &str,
        duration: Duration,
        leadership: Leadership,
    ) -> Self {
        Self {
            leases,
            name: name.to_owned(),
            identity: identity.to_owned(),
            duration,
            leadership,
            rival: None,
        }
    }

    pub(crate) async fn run(&mut self) -> Infallible {
        let leadership = self.leadership.clone();
        tokio::select! {
            never = self.campaign() => never,
            never = announce(&leadership) => never,
        }
    }

    async fn campaign(&mut self) -> Infallible {
        let period = self.duration / 6;
        let backoff = Backoff::new(period / 8, period);
        let mut retries = Retries::new("cannot read or renew the lease", backoff);
        let late = |_| Err(Error::Other("the API server did not answer in time".into()));
        loop {
            // A call that hangs must leave time for another before the writes stop.
            let claimed = timeout(self.duration / 3, self.claim()).await;
            let jittered = period.mul_f64(0.8 + fastrand::f64() * 0.2);
            sleep(retries.pause(claimed.unwrap_or_else(late), jittered)).await;
        }
    }

    /// Takes or renews the Lease, unless a rival's claim still runs.
    async fn claim(&mut self) -> Result<(), Error> {
        let found = self.leases.get_opt(&self.name).await?;
        let held = found.as_ref().and_then(|lease| lease.spec.as_ref());
        if self.must_wait(held, Instant::now()) {
            self.leadership.hold_until(None);
            return Ok(());
        }
        let sent = Instant::now();
        let spec = Some(self.renewed(held));
        let metadata = found.map_or_else(|| owned_metadata(&self.name), |lease| lease.metadata);
        save(&self.leases, &Lease { metadata, spec }).await?;
        let deadline = sent + self.duration * 2 / 3;
        self.leadership.hold_until(Some(deadline));
        Ok(())
    }

    fn must_wait(&mut self, held: Option<&LeaseSpec>, now: Instant) -> bool {
        match held {
            Some(spec) if holder(spec).is_none_or(|holder| holder == self.identity) => {
                self.rival = None;
            }
            Some(spec) if self.rival.as_ref().is_none_or(|seen| seen.spec != *spec) => {
                // The holder's own duration counts: it may run with other flags.
                let seconds = spec.lease_duration_seconds.and_then(|s| s.try_into().ok());
                self.rival = Some(Claim {
                    spec: spec.clone(),
                    expires: now + seconds.map_or(self.duration, Duration::from_secs),
                });
            }
            Some(_) => {}
            // Deleting the Lease does not stop its holder, which may have just renewed it.
            None => {
                let seen = self.rival.as_mut();
                if let Some(claim) = seen.filter(|claim| claim.spec.renew_time.is_some()) {
                    claim.spec.renew_time = None;
                    claim.expires = claim.expires.max(now + self.duration);
                }
            }
        }
        self.rival.as_ref().is_some_and(|claim| now < claim.expires)
    }

    fn renewed(&self, held: Option<&LeaseSpec>) -> LeaseSpec {
        let now = Some(MicroTime(Timestamp::now()));
        let mut spec = held.cloned().unwrap_or_default();
        if holder(&spec) != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&now);
            let before = spec.lease_transitions;
            spec.lease_transitions = Some(before.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(whole_seconds(self.duration));
        spec
    }

    /// Lets another replica take over at once. Call when the writes have ended.
    pub(crate) async fn release(&self) -> Result<(), Error> {
        self.leadership.hold_until(None);
        let Some(mut lease) = self.leases.get_opt(&self.name).await? else {
            return Ok(());
        };
        let ours = |spec: &&mut LeaseSpec| holder(spec) == Some(&self.identity);
        if let Some(spec) = lease.spec.as_mut().filter(ours) {
            spec.holder_identity = None;
            save(&self.leases, &lease).await?;
            tracing::info!("released the lease");
        }
        Ok(())
    }
}

fn holder(spec: &LeaseSpec) -> Option<&str> {
    spec.holder_identity.as_deref().filter(|id| !id.is_empty())
}

async fn announce(leadership: &Leadership) -> Infallible {
    loop {
        leadership.acquired().await;
        tracing::info!("became the leader");
        leadership.lost().await;
        tracing::warn!("no longer the leader: writes have stopped");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn election() -> Election {
        let nobody = tower::service_fn(async |_| {
            Err::<axum::http::Response<kube::client::Body>, _>(Error::NotLeader)
        });
        let leases = Api::default_namespaced(kube::Client::new(nobody, "default"));
        Election::new(leases, "lease", "us", 15 * SECOND, Leadership::contested())
    }

    fn claim(holder: &str, renewed: i64, seconds: i32) -> LeaseSpec {
        LeaseSpec {
            holder_identity: Some(holder.to_owned()),
            renew_time: Some(MicroTime(Timestamp::from_second(renewed).unwrap())),
            lease_duration_seconds: Some(seconds),
            ..LeaseSpec::default()
        }
    }

    #[tokio::test]
    async fn a_claim_runs_from_when_it_was_seen_whatever_time_it_states() {
        let (mut election, start) = (election(), Instant::now());
        let mut waits = |spec, at: u32| election.must_wait(Some(&spec), start + at * SECOND);
        assert!(waits(claim("them", 0, 30), 0));
        assert!(waits(claim("them", 0, 30), 29));
        assert!(waits(claim("them", 1, 30), 30));
        assert!(waits(claim("them", 1, 30), 59));
        assert!(!waits(claim("them", 1, 30), 60));
        assert!(waits(claim("third", 2, 30), 61));
        assert!(!waits(claim("", 2, 30), 62));
        assert!(!waits(claim("us", 3, 30), 63));
    }

    #[tokio::test]
    async fn a_deleted_lease_is_waited_out() {
        let (mut election, start) = (election(), Instant::now());
        assert!(!election.must_wait(None, start));
        assert!(election.must_wait(Some(&claim("them", 0, 15)), start));
        assert!(election.must_wait(None, start + 5 * SECOND));
        assert!(election.must_wait(None, start + 19 * SECOND));
        assert!(!election.must_wait(None, start + 20 * SECOND));
    }
}
