//! The hosts that lack a network or a storage which most of the others have.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::host::Host;

/// Hosts that lack the same things.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Lack<'a> {
    /// Sorted.
    pub hosts: Vec<&'a str>,
    /// As in `bridge vmbr1`. At least half of the hosts that show such things have each.
    pub lacking: Vec<String>,
}

/// Compares each kind of thing among the hosts whose evidence shows that kind.
pub fn lacks<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> Vec<Lack<'a>> {
    // Like hosts are looked at once.
    let mut by_kind = BTreeMap::<_, BTreeMap<_, Vec<&str>>>::new();
    for host in hosts {
        for (kind, has) in host.amenities() {
            by_kind
                .entry(kind)
                .or_default()
                .entry(has)
                .or_default()
                .push(&host.name);
        }
    }
    let mut by_host = BTreeMap::<&str, Vec<String>>::new();
    for alike in by_kind.values() {
        let half = alike.values().map(Vec::len).sum::<usize>().div_ceil(2);
        let mut mtus = BTreeMap::<_, Vec<_>>::new();
        for (has, hosts) in alike {
            for (name, mtu) in has {
                mtus.entry(name)
                    .or_default()
                    .extend(hosts.iter().map(|_| *mtu));
            }
        }
        for (name, mut mtus) in mtus.into_iter().filter(|(_, mtus)| mtus.len() >= half) {
            mtus.sort_unstable();
            let usual = mtus[mtus.len() / 2];
            for (has, hosts) in alike {
                let lacking = match (has.get(name), usual) {
                    (None, _) => name.clone(),
                    (Some(Some(own)), Some(usual)) if *own < usual => {
                        format!("MTU {usual} on {name}, which has {own}")
                    }
                    _ => continue,
                };
                hosts
                    .iter()
                    .for_each(|host| by_host.entry(host).or_default().push(lacking.clone()));
            }
        }
    }
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (host, lacking) in by_host {
        alike.entry(lacking).or_default().push(host);
    }
    let mut lacks = Vec::from_iter(
        alike
            .into_iter()
            .map(|(lacking, hosts)| Lack { hosts, lacking }),
    );
    lacks.sort_by(|a, b| a.hosts.cmp(&b.hosts));
    lacks
}
