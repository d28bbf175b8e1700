//! What decides how many nodes of a Proxmox cluster may be down: corosync's votes, and Ceph.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use hostcap_compute::host::{ProxmoxCeph, ProxmoxQuorum};
use serde::Deserialize;

use super::files::{Gap, Tree};

/// `/etc/pve/.members`. A node on its own has no list.
#[derive(Deserialize)]
pub(crate) struct Members {
    #[serde(default)]
    pub(crate) nodelist: BTreeMap<String, Member>,
    cluster: Option<Cluster>,
}

#[derive(Deserialize)]
struct Cluster {
    quorate: Option<u8>,
}

#[derive(Deserialize)]
pub(crate) struct Member {
    online: Option<u8>,
    pub(crate) ip: Option<String>,
}

/// `None` unless every file could be read, since a part would pass for the whole.
pub(super) fn read(tree: &Tree, members: &Members) -> Option<ProxmoxQuorum> {
    if members.nodelist.is_empty() {
        return Some(ProxmoxQuorum::default());
    }
    let mut quorum = tree.parse("etc/pve/corosync.conf", votes).ok()?;
    quorum.lost = members
        .cluster
        .as_ref()
        .is_some_and(|it| it.quorate == Some(0));
    let nodes = members.nodelist.iter();
    let offline = nodes.filter(|(_, member)| member.online == Some(0));
    quorum.offline = offline.map(|(name, _)| name.clone()).collect();
    quorum.ceph = match tree.text("etc/pve/ceph.conf") {
        Ok(text) => (!text.is_empty()).then(|| ceph(&text, members)),
        Err(Gap::Missing) => None,
        Err(Gap::Denied | Gap::Failed) => return None,
    };
    if let Some(ceph) = &mut quorum.ceph {
        ceph.has_osds = match tree.list("var/lib/ceph/osd") {
            Ok(osds) => Some(!osds.is_empty()),
            // A node that is only a client of Ceph has the folder above.
            Err(Gap::Missing) => tree.find("var/lib/ceph").ok().map(|_| false),
            Err(Gap::Denied | Gap::Failed) => None,
        };
    }
    Some(quorum)
}

/// Reads corosync.conf, whose sections open with `name {` and close with `}` on lines of their own.
fn votes(text: &str) -> Option<ProxmoxQuorum> {
    let mut quorum = ProxmoxQuorum::default();
    let mut open = Vec::<(&str, BTreeMap<&str, &str>)>::new();
    let (mut device_votes, mut is_last_man_standing) = (None, false);
    let number = |value: Option<&&str>| value.map(|it| it.parse::<u32>()).transpose().ok();
    for line in text.lines().map(str::trim) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        } else if let Some(name) = line.strip_suffix('{') {
            open.push((name.trim(), BTreeMap::new()));
        } else if line != "}" {
            let (key, value) = line.split_once(':')?;
            open.last_mut()?.1.insert(key.trim(), value.trim());
        } else {
            let (name, keys) = open.pop()?;
            match (open.last().map(|(parent, _)| *parent), name) {
                (Some("nodelist"), "node") => {
                    let name = keys.get("name").or(keys.get("ring0_addr"))?;
                    let votes = number(keys.get("quorum_votes"))?.unwrap_or(1);
                    quorum.votes.insert((*name).to_owned(), votes);
                }
                (Some("device"), "net") => {
                    is_last_man_standing = keys.get("algorithm") == Some(&"lms");
                }
                (Some("quorum"), "device") => device_votes = Some(number(keys.get("votes"))?),
                (None, "quorum") => {
                    quorum.two_node = keys.get("two_node") == Some(&"1");
                    quorum.expected_votes = number(keys.get("expected_votes"))?;
                }
                _ => {}
            }
        }
    }
    // With the algorithm `lms`, a QDevice has one vote less than the cluster has nodes.
    let others = u32::try_from(quorum.votes.len().checked_sub(1)?).ok()?;
    let usual = if is_last_man_standing { others } else { 1 };
    quorum.device_votes = device_votes.map_or(0, |stated| stated.unwrap_or(usual));
    // A file that was cut short may have lost its `quorum` section, but then also `totem`.
    (open.is_empty() && text.contains("totem")).then_some(quorum)
}

/// Reads ceph.conf. Proxmox names a monitor after its node, and lists its address in `mon_host`.
fn ceph(text: &str, members: &Members) -> ProxmoxCeph {
    let mut ceph = ProxmoxCeph::default();
    let (mut listed, mut named) = (BTreeSet::new(), BTreeSet::new());
    let (mut monitors, mut monitor) = (BTreeMap::new(), None);
    for line in text.split(['\n', '\r']).map(str::trim) {
        if let Some(section) = line.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            monitor = section.strip_prefix("mon.");
            monitors.extend(monitor.map(|id| (id, id)));
        } else if let Some((key, value)) = line.split_once('=') {
            let value = value.split('#').next().unwrap_or_default().trim();
            match (&*key.trim().replace([' ', '-'], "_"), monitor) {
                ("mon_host", _) => listed.extend(addresses(value)),
                ("osd_pool_default_size", _) => ceph.size = value.parse().ok(),
                ("osd_pool_default_min_size", _) => ceph.min_size = value.parse().ok(),
                ("public_addr" | "mon_addr", Some(_)) => named.extend(addresses(value)),
                ("host", Some(id)) => drop(monitors.insert(id, value)),
                _ => {}
            }
        }
    }
    ceph.monitors = monitors.into_values().map(str::to_owned).collect();
    // A monitor on both IPv4 and IPv6 is listed twice.
    let is_ipv4 = named.first().or(listed.first()).map(IpAddr::is_ipv4);
    let unnamed = listed.difference(&named);
    for address in unnamed.filter(|it| Some(it.is_ipv4()) == is_ipv4) {
        let has_it = |member: &Member| member.ip.as_deref().and_then(ip_of) == Some(*address);
        let node = members.nodelist.iter().find(|(_, member)| has_it(member));
        let name = node.map_or_else(|| address.to_string(), |(name, _)| name.clone());
        if !ceph.monitors.contains(&name) {
            ceph.monitors.push(name);
        }
    }
    ceph.monitors.sort_unstable();
    ceph
}

/// The addresses of a list such as `10.0.0.1, [v2:10.0.0.2:3300/0,v1:10.0.0.2:6789/0]`.
fn addresses(list: &str) -> impl Iterator<Item = IpAddr> {
    list.split([' ', '\t', ',', ';']).filter_map(|word| {
        let mut protocols = ["[v2:", "[v1:", "v2:", "v1:"].into_iter();
        let word = protocols
            .find_map(|it| word.strip_prefix(it))
            .unwrap_or(word);
        let word = word.split('/').next()?;
        ip_of(word).or_else(|| ip_of(word.trim_matches(']').trim_start_matches("[[")))
    })
}

fn ip_of(word: &str) -> Option<IpAddr> {
    let with_port = word.parse::<SocketAddr>().map(|socket| socket.ip());
    with_port.or(word.trim_matches(['[', ']']).parse()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn corosync(quorum: &str) -> String {
        let node = |name, more| format!("  node {{\n    name: {name}\n{more}  }}\n");
        let nodes = [node("a", "quorum_votes: 2\n"), node("b", ""), node("c", "")].concat();
        format!(
            "# a\nnodelist {{\n{nodes}}}\n\nquorum {{\n{quorum}\n}}\ntotem {{\nversion: 2\n}}\n"
        )
    }

    #[test]
    fn corosync_gives_the_votes_of_nodes_and_of_a_qdevice() {
        let plain = votes(&corosync("two_node: 1\nexpected_votes: 5")).unwrap();
        assert_eq!(Vec::from_iter(plain.votes.values().copied()), [2, 1, 1]);
        assert_eq!(
            (plain.two_node, plain.expected_votes, plain.device_votes),
            (true, Some(5), 0)
        );
        for (algorithm, stated, expected) in [("ffsplit", "votes: 1", 1), ("lms", "", 2)] {
            let device = format!("device {{\nnet {{\nalgorithm: {algorithm}\n}}\n{stated}\n}}");
            assert_eq!(votes(&corosync(&device)).unwrap().device_votes, expected);
        }
    }

    #[test]
    fn a_corosync_conf_that_is_cut_or_wrong_is_not_read() {
        let whole = corosync("device {\nvotes: 1\n}");
        for end in 0..whole.trim_end().len() {
            assert_eq!(votes(&whole[..end]), None, "{end}");
        }
        assert_eq!(votes(&whole.replace("votes: 2", "votes: two")), None);
        assert_eq!(votes(&whole.replace('\n', "\r\n")), votes(&whole));
    }

    #[test]
    fn cephs_monitors_are_found_by_section_or_by_address() {
        let members = r#"{"nodelist": {"a": {"ip": "10.0.0.1"}, "b": {"ip": "10.0.0.2"}}}"#;
        let members = serde_json::from_str(members).unwrap();
        for (text, expected) in [
            ("mon_host = 10.0.0.1 10.0.0.2,10.0.0.9", "10.0.0.9 a b"),
            ("mon host = [v2:10.0.0.1:3300/0,v1:10.0.0.1:6789/0]", "a"),
            (
                "mon_host = [v2:10.0.0.1:3300,v1:10.0.0.1:6789] fd00::1",
                "a",
            ),
            (
                "mon_host = 10.9.0.1 10.0.0.2\n[mon.a]\npublic_addr = 10.9.0.1",
                "a b",
            ),
            ("[mon.0]\nhost = b\nmon addr = 10.9.0.2:6789", "b"),
        ] {
            assert_eq!(ceph(text, &members).monitors.join(" "), expected, "{text}");
        }
    }
}
