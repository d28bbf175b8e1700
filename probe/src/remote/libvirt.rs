//! The networks, pools and other named objects that a host's libvirt lists.

use std::collections::{BTreeMap, BTreeSet};

use hostcap_compute::host::{Facility, LibvirtHost};
use serde::Deserialize;

use super::transcript::Transcript;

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
    add(Facility::Network, "libvirt-networks", |name| vec![name]);
    add(Facility::NetworkFilter, "libvirt-filters", |row| {
        vec![first_word(row).1]
    });
    // A row is a UUID, the kind of its usage, and the usage.
    add(Facility::Secret, "libvirt-secrets", |row| {
        vec![first_word(row).0, first_word(first_word(row).1).1]
    });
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
    let lines = setting.lines().filter_map(|line| line.split('#').next());
    let quoted = lines.flat_map(|line| line.split(['"', '\'']).skip(1).step_by(2));
    quoted
        .map(|folder| folder.trim_end_matches('/').to_owned())
        .collect()
}
