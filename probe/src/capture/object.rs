//! The JSON and YAML that describe hosts: Nodes, reports, KVM's answers and `lscpu --json`.

use hostcap_compute::catalog::Catalog;
use hostcap_compute::host::{Host, SCHEMA_VERSION};
use hostcap_compute::labels::Labels;
use hostcap_compute::node::Node;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::interner::Interner;
use super::lscpu;
use super::manifest::Head;
use super::stream::{Piece, Role, Syntax, UNRECOGNISED};
use crate::live::KvmAnswers;

pub(super) enum Object {
    Host(Box<Host>),
    /// What is left of a list once its items are cut out. A fault here is one of the whole file.
    List(Result<Vec<Host>, String>),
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

pub(super) fn parse(
    piece: &Piece,
    catalog: &Catalog,
    interner: &Interner,
) -> Result<Object, String> {
    let node = || Ok(Object::Host(interner.host_of(piece.skim()?).into()));
    match piece.role {
        Role::Item => return node(),
        Role::List => return Ok(Object::List(list(piece, interner))),
        Role::Document => {}
    }
    let head: Head = piece.skim()?;
    match head.kind.as_deref() {
        _ if head.is_list() => return Ok(Object::List(list(piece, interner))),
        Some("Node") => return node(),
        Some(kind) => return Err(piece.fault(format_args!("a {kind} is not a Node"))),
        None => {}
    }
    let markers: Markers = piece.parse()?;
    let host = if let Some(version) = markers.schema_version {
        report(piece, version, &markers)?
    } else if markers.lscpu.is_some() {
        lscpu::from_json(&piece.parse()?, catalog)?
    } else if markers.kvm_answers.is_some() {
        piece.parse::<KvmAnswers>()?.host(catalog)
    } else if markers.metadata.is_some() {
        return node();
    } else {
        return Err(piece.fault(UNRECOGNISED));
    };
    Ok(Object::Host(interner.intern(host).into()))
}

fn list(piece: &Piece, interner: &Interner) -> Result<Vec<Host>, String> {
    let head: Head = piece.parse()?;
    head.check_list(piece)?;
    if let Some(kind) = head
        .kind
        .filter(|kind| kind != "List" && kind != "NodeList")
    {
        return Err(format!("a {kind} is not a list of Nodes"));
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
    // Not as a `Report`: flattening buffers the host, and loses the place of a fault.
    let host: Host = piece.parse()?;
    if host == Host::named(&host.name) {
        return Err(piece.fault("the report says nothing about its host"));
    }
    Ok(host)
}
