//! Kubernetes objects in JSON and YAML files.

use std::io::Read;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::entry::Entry;
use super::stream::{Piece, Role, Stream, Syntax};
use super::{Error, place_of};

/// One object of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Manifest<T> {
    /// The object.
    pub value: T,
    /// Where the object starts, as in `classes.yaml, line 12`.
    pub place: String,
}

/// The fields that tell a list from an object, and one kind of object from another.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Head {
    pub(crate) api_version: Option<String>,
    /// The items of the API server's own lists may have none.
    pub(crate) kind: Option<String>,
    pub(crate) metadata: Option<IgnoredAny>,
    pub(crate) items: Option<IgnoredAny>,
}

/// What identifies an object within a cluster.
#[derive(PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ObjectKey {
    kind: Option<String>,
    metadata: Option<Metadata>,
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
struct Metadata {
    namespace: Option<String>,
    name: Option<String>,
    /// Set on a list that is one page of a longer one.
    r#continue: Option<String>,
}

impl ObjectKey {
    /// `None` for an object without a name.
    pub(crate) fn of(piece: &Piece) -> Option<Self> {
        let is_named = |key: &Self| key.metadata.as_ref().is_some_and(|it| it.name.is_some());
        piece.peek().ok().filter(is_named)
    }
}

impl Head {
    pub(crate) fn is_list(&self, piece: &Piece) -> bool {
        let has_items = self.items.is_some() || self.kind.as_deref() == Some("List");
        piece.role == Role::List || (piece.role == Role::Document && has_items)
    }

    /// Refuses a list that is only a part of what the cluster holds.
    pub(crate) fn check_list(&self, piece: &Piece) -> Result<(), String> {
        // YAML that is cut short is still YAML, but kubectl writes `kind` after the items.
        if self.kind.is_none() && piece.syntax == Syntax::Yaml {
            return Err("the list is truncated: no `kind: List` follows its items".into());
        }
        let metadata = piece.parse::<ObjectKey>()?.metadata;
        match metadata.and_then(|metadata| metadata.r#continue).as_deref() {
            // Harvester's support bundle writes "null" for an empty string.
            None | Some("" | "null") => Ok(()),
            Some(_) => Err("the list is one page of a longer one: it has metadata.continue".into()),
        }
    }
}

/// The objects in JSON or YAML files, in order, with lists opened. Unless `kinds` is empty, objects
/// of other kinds are skipped. Each file must give at least one object.
/// [`Reader::contents`](crate::capture::Reader::contents) also reads folders and archives.
pub fn read<T: DeserializeOwned + Send>(
    paths: &[PathBuf],
    kinds: &[&str],
) -> Result<Vec<Manifest<T>>, Error> {
    let mut all = Vec::new();
    for path in paths {
        all.extend(parse(
            &place_of(path),
            Entry::on_disk(path).bytes()?,
            kinds,
        )?);
    }
    Ok(all)
}

/// As [`read`], for a file that is already open or in memory.
pub fn parse<T: DeserializeOwned + Send>(
    file: &str,
    content: impl Read,
    kinds: &[&str],
) -> Result<Vec<Manifest<T>>, Error> {
    let mut found = Vec::new();
    let read = Stream::new(content, &|_| {}).and_then(|stream| {
        let syntax = Syntax::of_manifest(stream.start())?;
        stream.split(syntax, |pieces| {
            (pieces.iter()).try_for_each(|piece| add(file, piece, kinds, &mut found))
        })
    });
    read.map_err(|cause| Error::new(file, cause))?;
    if found.is_empty() {
        let wanted = kinds.first().unwrap_or(&"object");
        return Err(Error::new(file, format!("it holds no {wanted}")));
    }
    Ok(found)
}

fn add<T: DeserializeOwned + Send>(
    file: &str,
    piece: &Piece,
    kinds: &[&str],
    found: &mut Vec<Manifest<T>>,
) -> Result<(), String> {
    let document = piece.document()?;
    let head: Head = piece.decode(&document)?;
    if head.is_list(piece) {
        head.check_list(piece)?;
        let items = piece.inner_items()?;
        return (items.iter()).try_for_each(|it| add(file, &piece.inner_item(it), kinds, found));
    }
    match head.kind.as_deref() {
        _ if kinds.is_empty() => {}
        Some(kind) if !kinds.contains(&kind) => return Ok(()),
        None if piece.role != Role::Item => return Err(piece.fault("the object has no kind")),
        _ => {}
    }
    let (value, line) = (piece.decode(&document)?, piece.line);
    let place = format!("{file}, line {line}");
    found.push(Manifest { value, place });
    Ok(())
}
