//! The controller's own certificates, in a Secret that every replica may advance.
//!
//! A rotation has two steps. The next pair is stored and its authority joins the bundle; once the
//! API server has had that bundle for a while, the next pair becomes the served one. The old
//! authority stays until it expires, for a replica that has not caught up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use super::x509::{self, Bundle, Pair};
use crate::error::Error;
use crate::owned::{is_ours, owned_metadata, save};

pub(super) struct SecretStore {
    pub(super) secrets: Api<Secret>,
    pub(super) name: String,
    pub(super) names: BTreeSet<String>,
    pub(super) lifetime: Duration,
    /// What the Secret last held, to put back if it is deleted or damaged.
    pub(super) last: Option<Keys>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Keys {
    served: Issued,
    next: Option<Issued>,
    bundle: Bundle,
}

#[derive(Clone, PartialEq)]
struct Issued {
    pair: Pair,
    names: BTreeSet<String>,
}

impl SecretStore {
    /// The pair to serve and the authorities to trust. `trusted` is a bundle that every client
    /// has had for long enough.
    pub(super) async fn sync(&mut self, trusted: Option<&Bundle>) -> Result<(Pair, Bundle), Error> {
        let found = self.secrets.get_opt(&self.name).await?;
        if found.as_ref().is_some_and(|s| !is_ours(&s.metadata)) {
            return Err(Error::ForeignSecret(self.name.clone()));
        }
        let stored = found.as_ref().and_then(Keys::read);
        let known = stored.clone().or_else(|| self.last.clone());
        let now = SystemTime::now();
        let keys = advance(known, &self.names, self.lifetime, trusted, now)?;
        if stored.as_ref() != Some(&keys) {
            let mut secret = found.unwrap_or_else(|| Secret {
                metadata: owned_metadata(&self.name),
                type_: Some("kubernetes.io/tls".to_owned()),
                ..Secret::default()
            });
            secret.data = Some(keys.data());
            save(&self.secrets, &secret).await?;
            tracing::info!(secret = self.name, "stored certificates");
        }
        self.last = Some(keys.clone());
        Ok((keys.served.pair, keys.bundle))
    }
}

fn advance(
    keys: Option<Keys>,
    names: &BTreeSet<String>,
    lifetime: Duration,
    trusted: Option<&Bundle>,
    now: SystemTime,
) -> Result<Keys, rcgen::Error> {
    let issue = |names: BTreeSet<String>| {
        x509::issue(&names, now, lifetime).map(|(pair, ca)| (Issued { pair, names }, ca))
    };
    let valid = |issued: &Issued| issued.pair.expiry().is_some_and(|expiry| now < expiry);
    // With an expired certificate there is no trust left to keep.
    let Some(mut keys) = keys.filter(|keys| valid(&keys.served)) else {
        let (served, bundle) = issue(names.clone())?;
        let next = None;
        return Ok(Keys {
            served,
            next,
            bundle,
        });
    };
    let wanted = match keys.next.take().filter(valid) {
        Some(next) if trusted == Some(&keys.bundle) => {
            keys.served = next;
            None
        }
        Some(next) => {
            keys.next = Some(next);
            None
        }
        // Keeping the old names stops replicas with different flags from taking turns for ever.
        None if !names.is_subset(&keys.served.names) => Some(names | &keys.served.names),
        None => keys.served.pair.is_due(now).then(|| names.clone()),
    };
    if let Some(names) = wanted {
        let (next, authority) = issue(names)?;
        keys.next = Some(next);
        keys.bundle.extend(&authority, now);
    }
    Ok(keys)
}

impl Keys {
    fn read(secret: &Secret) -> Option<Self> {
        let data = secret.data.as_ref()?;
        let issued = |stem: &str| {
            let part = |kind| Some(data.get(&format!("{stem}.{kind}"))?.0.clone());
            let (certificate, key) = (part("crt")?, part("key")?);
            let names = String::from_utf8(part("names")?).ok()?;
            let pair = Pair { certificate, key };
            let whole = pair.expiry().is_some() && pem::parse(&pair.key).is_ok();
            let names = names.lines().map(str::to_owned).collect();
            whole.then_some(Issued { pair, names })
        };
        let bundle = Bundle::parse(&data.get("ca.crt")?.0);
        Some(Self {
            served: issued("tls")?,
            next: issued("next"),
            bundle: Some(bundle).filter(|bundle| *bundle != Bundle::default())?,
        })
    }

    fn data(&self) -> BTreeMap<String, ByteString> {
        let mut data = BTreeMap::from([("ca.crt".to_owned(), ByteString(self.bundle.to_pem()))]);
        for (stem, issued) in [("tls", Some(&self.served)), ("next", self.next.as_ref())] {
            let Some(Issued { pair, names }) = issued.cloned() else {
                continue;
            };
            let names = Vec::from_iter(names).join("\n").into_bytes();
            let parts = [
                ("crt", pair.certificate),
                ("key", pair.key),
                ("names", names),
            ];
            data.extend(parts.map(|(kind, bytes)| (format!("{stem}.{kind}"), ByteString(bytes))));
        }
        data
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    /// One round on `day`, through the Secret's encoding.
    fn round(keys: Option<&Keys>, name: &str, trusted: Option<&Bundle>, day: u32) -> Keys {
        let (names, now) = ([name.to_owned()].into(), SystemTime::UNIX_EPOCH + day * DAY);
        let keys = advance(keys.cloned(), &names, 90 * DAY, trusted, now).unwrap();
        let secret = Secret {
            data: Some(keys.data()),
            ..Secret::default()
        };
        assert!(Keys::read(&secret) == Some(keys.clone()));
        keys
    }

    #[test]
    fn the_next_pair_is_served_only_once_it_is_trusted() {
        let first = round(None, "a", None, 1);
        assert!(round(Some(&first), "a", Some(&first.bundle), 60) == first);
        let staged = round(Some(&first), "a", Some(&first.bundle), 61);
        assert!(staged.served == first.served && staged.next.is_some());
        assert!(round(Some(&staged), "a", Some(&first.bundle), 62) == staged);
        let rotated = round(Some(&staged), "a", Some(&staged.bundle), 62);
        assert!(Some(&rotated.served) == staged.next.as_ref() && rotated.next.is_none());
        assert!(rotated.bundle.contains(&first.bundle));
    }

    #[test]
    fn replicas_with_different_names_settle_on_one_certificate() {
        let staged = round(Some(&round(None, "a", None, 1)), "b", None, 1);
        let both = round(Some(&staged), "a", Some(&staged.bundle), 1);
        for name in ["a", "b"] {
            assert!(round(Some(&both), name, Some(&both.bundle), 2) == both);
        }
    }

    #[test]
    fn an_expired_pair_is_replaced_at_once() {
        let first = round(None, "a", None, 1);
        assert!(round(Some(&first), "a", None, 91).served != first.served);
    }
}
