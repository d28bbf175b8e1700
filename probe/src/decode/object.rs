//! The JSON and YAML that describe hosts: Nodes, reports, KVM's answers and `lscpu --json`.

use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::{FailedRead, Host, SCHEMA_VERSION, VmInventory};
use hostcap_compute::k8s::Labels;
use hostcap_compute::node::Node;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::format::{A_VM, UNRECOGNISED};
use super::interner::LockedInterner;
use super::kvm::KvmAnswers;
use super::lscpu;
use crate::input::manifest::Head;
use crate::input::stream::{Piece, Role, Syntax};

const GET_NODES: &str = "run `kubectl get nodes -o json`";

/// What one piece of a file describes.
pub(crate) enum Object {
    Host(Box<Host>),
    /// What is left of a list once its items are cut out. A fault here is one of the whole file.
    List(Result<Vec<Host>, String>),
    /// The VMs that `collect` writes beside the hosts, which a reader of hosts passes over.
    VmInventory,
    /// The mark of a host that `collect` could not read.
    FailedRead(FailedRead),
}

/// The keys that tell the formats without a `kind` apart.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Markers {
    schema_version: Option<u64>,
    sources: Option<IgnoredAny>,
    labels: Option<Labels>,
    lscpu: Option<IgnoredAny>,
    kvm_answers: Option<IgnoredAny>,
    metadata: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct NodeList {
    items: Option<Vec<Node>>,
}

pub(crate) fn parse(
    piece: &Piece,
    catalog: &Catalog,
    interner: &LockedInterner,
) -> Result<Object, String> {
    let node = || Ok(Object::Host(interner.host_of(piece.parse()?).into()));
    match piece.role {
        Role::Item => return node(),
        Role::List => return Ok(Object::List(list(piece, interner))),
        Role::Document => {}
    }
    let head: Head = piece.parse()?;
    match head.kind.as_deref() {
        _ if head.is_list() => return Ok(Object::List(list(piece, interner))),
        Some("Node") => return node(),
        Some(VmInventory::KIND) => return Ok(Object::VmInventory),
        Some(FailedRead::KIND) => return piece.parse().map(Object::FailedRead),
        Some("VirtualMachine" | "VirtualMachineInstance") => return Err(piece.fault(A_VM)),
        Some(kind) => return Err(piece.fault(format_args!("a {kind} is not a Node; {GET_NODES}"))),
        None => {}
    }
    let markers: Markers = piece.parse()?;
    let host = if let Some(version) = markers.schema_version {
        report(piece, version, &markers)?
    } else if markers.lscpu.is_some() {
        lscpu::from_json(&piece.parse()?, catalog)?.into()
    } else if markers.kvm_answers.is_some() {
        piece.parse::<KvmAnswers>()?.host(catalog)
    } else if markers.metadata.is_some() {
        return node();
    } else {
        return Err(piece.fault(UNRECOGNISED));
    };
    Ok(Object::Host(interner.intern(host).into()))
}

fn list(piece: &Piece, interner: &LockedInterner) -> Result<Vec<Host>, String> {
    let head: Head = piece.parse()?;
    head.check_list(piece)?;
    if let Some(kind) = head
        .kind
        .filter(|kind| kind != "List" && kind != "NodeList")
    {
        return Err(format!("a {kind} is not a list of Nodes; {GET_NODES}"));
    }
    let nodes = piece.parse::<NodeList>()?.items.into_iter().flatten();
    Ok(nodes.map(|node| interner.host_of(node)).collect())
}

fn report(piece: &Piece, version: u64, markers: &Markers) -> Result<Host, String> {
    if version > u64::from(SCHEMA_VERSION) {
        return Err(piece.fault(format_args!(
            "the report has schemaVersion {version}, and this hostcap reads up to \
             {SCHEMA_VERSION}: use a newer hostcap"
        )));
    }
    // YAML that is cut short is still YAML, but hostcap writes `labels` last.
    if piece.syntax == Syntax::Yaml && markers.sources.is_some() && markers.labels.is_none() {
        return Err(piece.fault("the report is truncated: it ends before its labels"));
    }
    // A record's flattened host loses the place of a fault, so the host alone is asked for that.
    let record: Host = piece
        .parse()
        .map_err(|cause| piece.parse::<Host>().err().unwrap_or(cause))?;
    if record == Host::named(&record.name) {
        return Err(piece.fault("the report says nothing about its host"));
    }
    Ok(record)
}
