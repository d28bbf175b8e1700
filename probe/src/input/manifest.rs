//! Kubernetes objects in JSON and YAML files.

use std::collections::HashSet;
use std::io::Read;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::entry::{Entry, Opened};
use super::stream::{Piece, Role, Stream, Syntax};
use super::{Error, has_extension, place_of};

pub(crate) const EXTENSIONS: &[&str] = &["json", "yaml", "yml"];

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
        piece.parse().ok().filter(is_named)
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

/// The objects in JSON or YAML files, in order. Lists are opened, and a folder or archive stands
/// for its `.json`, `.yaml` and `.yml` files at any depth. Unless `kinds` is empty, objects of
/// other kinds are skipped. Each path must give at least one object.
pub fn read<T: DeserializeOwned>(
    paths: &[PathBuf],
    kinds: &[&str],
) -> Result<Vec<Manifest<T>>, Error> {
    let mut all = Vec::new();
    for path in paths {
        let mut objects = Objects::of_kinds(kinds);
        objects.add_entry(&Entry::on_disk(path), &mut HashSet::new())?;
        all.extend(objects.at_least_one(&place_of(path))?);
    }
    Ok(all)
}

/// As [`read`], for a file that is already in memory.
pub fn parse<T: DeserializeOwned>(
    file_name: &str,
    content: &[u8],
    kinds: &[&str],
) -> Result<Vec<Manifest<T>>, Error> {
    let mut objects = Objects::of_kinds(kinds);
    objects.add_file(file_name, content)?;
    objects.at_least_one(file_name)
}

struct Objects<'a, T> {
    /// Empty if every kind is wanted.
    kinds: &'a [&'a str],
    found: Vec<Manifest<T>>,
}

impl<'a, T: DeserializeOwned> Objects<'a, T> {
    fn of_kinds(kinds: &'a [&'a str]) -> Self {
        let found = Vec::new();
        Self { kinds, found }
    }

    /// `seen` has the real paths that were read, so that no link leads to one again.
    fn add_entry(&mut self, entry: &Entry, seen: &mut HashSet<PathBuf>) -> Result<(), Error> {
        let children = match entry.is_folder() {
            true => entry.content_children()?,
            false => match entry.open()? {
                Opened::Archive(top) => top.content_children()?,
                Opened::Bytes(bytes) => return self.add_file(&place_of(entry.path()), bytes),
            },
        };
        for child in children {
            let is_wanted = child.is_folder() || has_extension(child.path(), EXTENSIONS);
            if is_wanted && child.real_path().is_ok_and(|path| seen.insert(path)) {
                self.add_entry(&child, seen)?;
            }
        }
        Ok(())
    }

    fn add_file(&mut self, file: &str, content: impl Read) -> Result<(), Error> {
        let read = Stream::new(content, &|_| {}).and_then(|stream| {
            let syntax = Syntax::of_manifest(stream.start())?;
            stream.split(syntax, |pieces| {
                pieces.iter().try_for_each(|piece| self.add(file, piece))
            })
        });
        read.map_err(|cause| Error::new(file, cause))
    }

    fn add(&mut self, file: &str, piece: &Piece) -> Result<(), String> {
        let document = piece.document()?;
        let head: Head = piece.decode(&document)?;
        if head.is_list(piece) {
            head.check_list(piece)?;
            let items = piece.inner_items()?;
            return (items.iter()).try_for_each(|item| self.add(file, &piece.inner_item(item)));
        }
        match head.kind.as_deref() {
            _ if self.kinds.is_empty() => {}
            Some(kind) if !self.kinds.contains(&kind) => return Ok(()),
            None if piece.role != Role::Item => return Err(piece.fault("the object has no kind")),
            _ => {}
        }
        self.found.push(Manifest {
            value: piece.decode(&document)?,
            place: format!("{file}, line {}", piece.line),
        });
        Ok(())
    }

    fn at_least_one(self, place: &str) -> Result<Vec<Manifest<T>>, Error> {
        let wanted = match self.kinds {
            _ if !self.found.is_empty() => return Ok(self.found),
            [] => "object".to_owned(),
            kinds => kinds.join(" or "),
        };
        Err(Error::new(place, format!("it holds no {wanted}")))
    }
}
