//! Subfolders, archives and support bundles of hosts.

use std::path::Path;

use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::VmInventory;

use super::{assert_refused, read, read_files, sample};
use crate::capture::Reader;
use crate::input::tests::{folder_of, gzip, tar_of, zip_of};

fn names_in(path: &Path) -> Result<Vec<String>, String> {
    let hosts = Reader::new(Catalog::builtin())
        .records(&[path.to_owned()])
        .complete();
    Ok(hosts
        .map_err(|error| error.to_string())?
        .iter()
        .map(|host| host.name.clone())
        .collect())
}

/// The hosts' names, which must be the same in a folder, a tar and a zip of these files.
#[track_caller]
fn names_of(files: &[(&str, &str)]) -> Vec<String> {
    let folder = folder_of(files);
    let names = names_in(folder.path()).unwrap();
    for archive in [gzip(tar_of(folder.path())), zip_of(files)] {
        let hosts = read(archive).unwrap();
        assert_eq!(
            Vec::from_iter(hosts.into_iter().map(|host| host.name)),
            names
        );
    }
    names
}

#[test]
fn subfolders_are_hosts_or_groups_of_hosts() {
    let (cpuid, lscpu) = (sample("cpuid.txt"), sample("lscpu.txt"));
    let (genoa, rome) = (
        sample("../fleet/genoa-1.json"),
        sample("../fleet/rome-1.json"),
    );
    let vms = serde_json::to_string(&VmInventory::new("g")).unwrap();
    let files = [
        ("a/cpuid", &*cpuid),
        ("a/lscpu", &lscpu),
        ("rack-1/b.txt", &lscpu),
        ("rack-1/c.txt", &lscpu),
        ("site/rack-2/d.json", &genoa),
        ("site/rack-2/e.json", &rome),
        ("site/rack-3/f/proc/cpuinfo", &sample("cpuinfo.txt")),
        ("collected/g.json", &genoa),
        ("collected/vms/g.json", &vms),
    ];
    assert_eq!(names_of(&files), ["a", "b", "c", "d", "e", "f", "g"]);
    assert_refused(vms, "it holds no host");
}

#[test]
fn the_nodes_of_a_support_bundle_are_its_hosts() {
    let (yaml, json) = (sample("nodes.yaml"), sample("nodes.json"));
    let list: serde_json::Value = serde_json::from_str(&json).unwrap();
    let [a, b] = [0, 1].map(|at| serde_saphyr::to_string(&list["items"][at]).unwrap());
    let harvester = yaml.replace("resourceVersion: \"\"", "continue: \"null\"");
    let must_gather = [
        ("timestamp", ""),
        ("event-filter.html", "<html>"),
        (
            "quay-io-a/cluster-scoped-resources/core/nodes/node-a.yaml",
            &a,
        ),
        (
            "quay-io-a/cluster-scoped-resources/core/nodes/node-b.yaml",
            &b,
        ),
        ("quay-io-b/cluster-scoped-resources/core/nodes.yaml", &yaml),
        (
            "quay-io-b/namespaces/a/pods/p/p/logs/current.log",
            "started",
        ),
    ];
    for files in [
        &must_gather[..],
        &[
            ("metadata.yaml", "a: b"),
            ("yamls/cluster/v1/nodes.yaml", &harvester),
        ],
        &[
            ("version.yaml", "a: b"),
            ("cluster-resources/nodes.json", &json),
        ],
    ] {
        assert_eq!(names_of(files), ["node-a", "node-b"]);
    }
}

#[test]
fn a_compressed_file_or_an_archive_of_one_host_is_named_by_its_file() {
    let tree = folder_of(&[("proc/cpuinfo", sample("cpuinfo.txt"))]);
    let files = [
        ("a.lscpu.gz", gzip(sample("lscpu.txt"))),
        ("b.tar.gz", gzip(tar_of(tree.path()))),
    ];
    assert_eq!(names_in(folder_of(&files).path()).unwrap(), ["a", "b"]);
    assert_eq!(
        read_files(&[(files[1].0, &files[1].1)]).unwrap()[0].name,
        "b"
    );
    let nodes = gzip(sample("nodes.json"));
    assert_refused(
        &nodes[..nodes.len() - 4],
        "the compressed data is truncated",
    );
}

#[test]
#[cfg(unix)]
fn a_link_to_a_folder_above_is_refused() {
    let folder = folder_of(&[("a/b/c.json", sample("../fleet/genoa-1.json"))]);
    std::os::unix::fs::symlink("..", folder.path().join("a/b/up")).unwrap();
    assert!(names_in(folder.path()).unwrap_err().contains("links back"));
}
