//! Every write to the cluster, in order, read from etcd so that no fault hides one.

use std::fs::File;
use std::io::Read;
use std::process::{Child, Command};

use serde_json::Value;

use super::decode_base64;
use crate::support::Run;
use crate::support::cluster::{Cluster, NODES};
use crate::support::process::tool;
use crate::support::wait::eventually;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Node,
    Class,
    Lease,
}

#[derive(Clone, Debug)]
pub(super) struct Change {
    /// etcd's revision, which is the object's resourceVersion.
    pub(super) revision: u64,
    pub(super) kind: Kind,
    pub(super) name: String,
    /// Null once it is deleted.
    pub(super) object: Value,
}

const PREFIXES: [(&str, Kind); 3] = [
    ("/registry/minions/", Kind::Node),
    (
        "/registry/virtualization.deckhouse.io/virtualmachineclasses/",
        Kind::Class,
    ),
    ("/registry/leases/", Kind::Lease),
];

/// The API server must store JSON.
pub(super) struct History {
    watch: Child,
    output: File,
    /// Read, but not yet a whole line.
    pending: String,
    revision: u64,
}

impl History {
    pub(super) fn start(cluster: &Cluster) -> Self {
        let watch = [
            "watch",
            "--prefix",
            "/registry/",
            "-w",
            "json",
            "--rev",
            "1",
        ];
        let path = cluster.save("");
        let output = File::create(&path).unwrap();
        Self {
            watch: etcdctl(cluster).args(watch).stdout(output).spawn().unwrap(),
            output: File::open(path).unwrap(),
            pending: String::new(),
            revision: 0,
        }
    }

    /// The changes since the last call, up to this moment at least.
    pub(super) fn catch_up(&mut self, cluster: &Cluster) -> Vec<Change> {
        let (now, mut changes) = (revision(cluster), Vec::new());
        eventually("the history is complete", || {
            self.output.read_to_string(&mut self.pending).unwrap();
            let whole = self.pending.rfind('\n').map_or(0, |end| end + 1);
            let lines: String = self.pending.drain(..whole).collect();
            for line in lines.lines() {
                changes.extend(self.parse(line));
            }
            self.revision >= now
        });
        changes
    }

    fn parse(&mut self, line: &str) -> Vec<Change> {
        let batch: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("etcdctl: {line}"));
        assert_eq!(batch["CompactRevision"], 0, "part of the history is lost");
        let events = batch["Events"].as_array().into_iter().flatten();
        let changes = events.filter_map(|event| {
            self.revision = event["kv"]["mod_revision"].as_u64().unwrap();
            let key = decode_base64(&event["kv"]["key"]);
            let mut kinds = PREFIXES.iter();
            let (name, kind) =
                kinds.find_map(|(prefix, kind)| Some((key.strip_prefix(prefix)?, *kind)))?;
            Some(Change {
                revision: self.revision,
                kind,
                name: name.to_owned(),
                object: match decode_base64(&event["kv"]["value"]).as_str() {
                    "" => Value::Null,
                    stored => serde_json::from_str(stored).unwrap(),
                },
            })
        });
        changes.collect()
    }
}

impl Drop for History {
    fn drop(&mut self) {
        let _ = self.watch.kill();
        let _ = self.watch.wait();
    }
}

/// Forgets all that is older than now, so that a watch from before cannot resume.
pub(super) fn compact(cluster: &Cluster) {
    let now = revision(cluster).to_string();
    Run::of(etcdctl(cluster).args(["compact", &now])).exits(0);
}

/// Nodes must have no watch cache, so that their list is as new as etcd.
pub(super) fn revision(cluster: &Cluster) -> u64 {
    let list = cluster
        .try_send("GET", &format!("{NODES}?limit=1"), &Value::Null)
        .unwrap();
    let version = list["metadata"]["resourceVersion"].as_str().unwrap();
    version.parse().unwrap()
}

fn etcdctl(cluster: &Cluster) -> Command {
    let mut command = tool("etcdctl");
    command.args(["--endpoints", &cluster.etcd_endpoint()]);
    command
}
