//! The networks, pools and other named objects that a host's libvirt lists.

use std::collections::{BTreeMap, BTreeSet};

use hostcap_compute::host::{Facility, LibvirtHost};
use serde::Deserialize;

use super::transcript::Transcript;
use crate::decode::system::Files as _;

pub(super) fn add_lists(transcript: &Transcript, host: &mut LibvirtHost) {
    let mut add = |kind, question, names_of: fn(&str) -> Vec<&str>| {
        if let Some(output) = transcript.output(question) {
            let names = output.lines().map(str::trim).flat_map(names_of);
            host.facilities.insert(
                kind,
                names
                    .filter(|it| !it.is_empty())
                    .map(str::to_owned)
                    .collect(),
            );
        }
    };
    add(Facility::NetworkFilter, "libvirt-filters", |row| {
        vec![first_word(row).1]
    });
    // A row is a UUID, the kind of its usage, and the usage.
    add(Facility::Secret, "libvirt-secrets", |row| {
        vec![first_word(row).0, first_word(first_word(row).1).1]
    });
    host.facilities
        .extend(networks(transcript).map(|it| (Facility::Network, it)));
    host.pools = pools(transcript);
    host.shared_folders = shared_folders(transcript.output("libvirt-shared").unwrap_or_default());
    let version = transcript
        .output("libvirt-version")
        .and_then(|it| it.split_once("Running hypervisor: QEMU "));
    host.qemu_patch = version.and_then(|(_, rest)| {
        rest.split_whitespace()
            .next()?
            .split('.')
            .nth(2)?
            .parse()
            .ok()
    });
}

/// The networks that can take a NIC, and their port groups as `network/group`. libvirt calls a
/// network active even if its bridge is gone. `None` unless all were read.
fn networks(transcript: &Transcript) -> Option<BTreeSet<String>> {
    let has_link = |name: &str| transcript.find(&format!("sys/class/net/{name}")).is_ok();
    let mut usable = BTreeSet::new();
    let active = transcript
        .output("libvirt-networks")?
        .lines()
        .map(str::trim);
    for name in active.filter(|it| !it.is_empty()) {
        let parts = transcript.output(&format!("network-{name}"))?;
        let named = |kind| parts.lines().filter_map(move |it| it.strip_prefix(kind));
        if named("bridge name ")
            .chain(named("interface dev "))
            .all(has_link)
        {
            usable.insert(name.to_owned());
            usable.extend(named("portgroup name ").map(|group| format!("{name}/{group}")));
        } else if !has_link("lo") {
            return None;
        }
    }
    Some(usable)
}

fn first_word(row: &str) -> (&str, &str) {
    row.split_once(' ')
        .map_or((row, ""), |(word, rest)| (word, rest.trim_start()))
}

/// `None` unless all were read. A pool whose volumes are not named by paths has an empty folder.
fn pools(transcript: &Transcript) -> Option<BTreeMap<String, String>> {
    #[derive(Deserialize)]
    struct Pool {
        #[serde(rename = "@type")]
        kind: String,
        name: String,
        target: Option<Target>,
    }
    #[derive(Deserialize)]
    struct Target {
        path: Option<String>,
    }

    let pool = |uuid| {
        let pool: Pool =
            quick_xml::de::from_str(transcript.output(&format!("pool-{uuid}"))?).ok()?;
        let has_paths = ["dir", "fs", "logical", "netfs"].contains(&&*pool.kind);
        let folder = pool
            .target
            .and_then(|it| it.path)
            .filter(|_| has_paths)
            .unwrap_or_default();
        Some((pool.name, folder.trim_end_matches('/').to_owned()))
    };
    transcript
        .output("libvirt-pools")?
        .split_whitespace()
        .map(pool)
        .collect()
}

/// Reads `shared_filesystems = ["/a", "/b"]`, which may span lines.
fn shared_folders(setting: &str) -> BTreeSet<String> {
    let mut folders = BTreeSet::new();
    for mut rest in setting.lines() {
        while let Some(at) = rest.find(['"', '\'', '#'])
            && let (quote @ ("\"" | "'"), text) = rest[at..].split_at(1)
            && let Some((folder, after)) = text.split_once(quote)
        {
            folders.insert(folder.trim_end_matches('/').to_owned());
            rest = after;
        }
    }
    folders
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `records` are written with ` | ` for the line break before a mark.
    fn read(records: &str) -> LibvirtHost {
        let output = format!(" | {records} | end \n").replace(" | ", "\n@ ");
        let mut host = LibvirtHost::default();
        add_lists(&Transcript::parse(&output, "@").unwrap(), &mut host);
        host
    }

    fn names(host: &LibvirtHost, kind: Facility) -> Option<Vec<&str>> {
        Some(
            host.facilities
                .get(&kind)?
                .iter()
                .map(String::as_str)
                .collect(),
        )
    }

    #[test]
    fn a_secret_goes_by_its_uuid_and_its_usage_and_a_filter_by_its_name() {
        let host = read(
            "answer libvirt-secrets\n 0a81   ceph client.libvirt secret\n 77c2   Unused\n\
             \x20| answer libvirt-filters\n 5d3f   clean-traffic\n",
        );
        assert_eq!(
            names(&host, Facility::Secret).unwrap(),
            ["0a81", "77c2", "client.libvirt secret"]
        );
        assert_eq!(
            names(&host, Facility::NetworkFilter).unwrap(),
            ["clean-traffic"]
        );
    }

    #[test]
    fn an_empty_list_is_known_and_a_refused_one_is_not() {
        let host = read("answer libvirt-secrets\n | refusal libvirt-filters\nerror: no driver");
        assert_eq!(names(&host, Facility::Secret), Some(Vec::new()));
        assert_eq!(names(&host, Facility::NetworkFilter), None);
        assert_eq!(
            (names(&host, Facility::Network), &host.pools),
            (None, &None)
        );
    }

    #[test]
    fn a_network_counts_only_with_its_links() {
        let networks = "answer libvirt-networks\nmy lan\ngone\ndirect | answer network-gone\nbridge name br9 \
            | answer network-my lan\nbridge name br0\nportgroup name dmz";
        let direct = "answer network-direct\ninterface dev eth7";
        let links = "file sys/class/net/lo/mtu\n65536 | entry sys/class/net/br0/bridge";
        let host = read(&format!("{networks} | {direct} | {links}"));
        assert_eq!(
            names(&host, Facility::Network).unwrap(),
            ["my lan", "my lan/dmz"]
        );
        for partial in [direct, links] {
            let host = read(&format!("{networks} | {partial}"));
            assert_eq!(names(&host, Facility::Network), None);
        }
    }

    #[test]
    fn pools_are_known_only_if_each_was_read() {
        let pool = |kind, name| {
            format!(
                "answer pool-{name}\n<pool type='{kind}'><name>{name}</name><target><path>/a &amp; b/</path></target></pool>"
            )
        };
        let both = format!("{} | {}", pool("dir", "1"), pool("iscsi", "2"));
        let pools = read(&format!("answer libvirt-pools\n1\n2 | {both}"))
            .pools
            .unwrap();
        assert_eq!(Vec::from_iter(pools.values()), ["/a & b", ""]);
        assert_eq!(
            read(&format!("answer libvirt-pools\n1\n2\n3 | {both}")).pools,
            None
        );
    }

    #[test]
    fn shared_folders_may_span_lines_and_have_comments() {
        let setting =
            "shared_filesystems = [ \"/a b/\", '/c',\n# \"/old\",\n  \"/d#1\" # \"/e\"\n]\n";
        assert_eq!(
            Vec::from_iter(shared_folders(setting)),
            ["/a b", "/c", "/d#1"]
        );
    }
}
