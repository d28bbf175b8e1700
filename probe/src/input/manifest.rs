//! Kubernetes objects in JSON and YAML files.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::stream::{Piece, Role, Stream, Syntax};
use super::{Error, walk};

/// One object of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Manifest<T> {
    /// The object.
    pub value: T,
    /// Where the object starts, as in `classes.yaml, line 12`.
    pub place: String,
    /// Its `kind`, which the items of some lists leave out.
    pub kind: Option<String>,
}

/// The fields that tell a list from an object, and one kind of object from another.
#[derive(Deserialize)]
pub(crate) struct Head {
    pub(crate) kind: Option<String>,
    items: Option<IgnoredAny>,
}

/// What identifies an object within a cluster.
#[derive(PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ObjectKey {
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

impl Head {
    pub(crate) fn is_list(&self) -> bool {
        self.items.is_some() || self.kind.as_deref() == Some("List")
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
        let (mut reader, before) = (ObjectReader::new(kinds, None), all.len());
        let is_manifest = |path: &Path| has_extension(path, &["json", "yaml", "yml"]);
        walk(path, is_manifest, |file| {
            reader.is_kind_required = file.is_named();
            reader.read(&file.place(), file.into_stream(), |object| {
                all.push(object);
                Ok::<_, Error>(())
            })
        })?;
        if all.len() == before {
            return Err(Error::at(path, reader.why_none()));
        }
    }
    Ok(all)
}

/// As [`read`], for a file that is already in memory.
pub fn parse<T: DeserializeOwned>(
    file_name: &str,
    content: &[u8],
    kinds: &[&str],
) -> Result<Vec<Manifest<T>>, Error> {
    let stream = Stream::new(content, &|_| {}).map_err(|cause| Error::new(file_name, cause))?;
    let (mut reader, mut all) = (ObjectReader::new(kinds, None), Vec::new());
    reader.read(file_name, stream, |object| {
        all.push(object);
        Ok::<_, Error>(())
    })?;
    if all.is_empty() {
        return Err(Error::new(file_name, reader.why_none()));
    }
    Ok(all)
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let extension = path.extension().unwrap_or_default();
    extensions
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}

/// Streams the objects of the wanted kinds out of files.
pub(super) struct ObjectReader<'a> {
    /// Empty if every kind is wanted.
    kinds: &'a [&'a str],
    /// If set, an object whose key is in it is passed over.
    seen: Option<&'a mut HashSet<ObjectKey>>,
    /// Whether a document without a kind is an error, and not merely some other YAML in a folder.
    is_kind_required: bool,
    first_other_kind: Option<String>,
}

impl<'a> ObjectReader<'a> {
    pub(super) fn new(kinds: &'a [&'a str], seen: Option<&'a mut HashSet<ObjectKey>>) -> Self {
        Self {
            kinds,
            seen,
            is_kind_required: true,
            first_other_kind: None,
        }
    }

    pub(super) fn read<T: DeserializeOwned, E: From<Error>>(
        &mut self,
        file: &str,
        stream: Stream<impl Read>,
        mut visit: impl FnMut(Manifest<T>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut refusal = None;
        let read = Syntax::of_manifest(stream.start()).and_then(|syntax| {
            stream.split(syntax, |pieces| {
                let mut objects = Vec::new();
                for piece in pieces {
                    self.add(file, piece, &mut objects)?;
                }
                refusal = objects.into_iter().try_for_each(&mut visit).err();
                // The visitor's own error is returned below; this one only stops the reading.
                refusal.as_ref().map_or(Ok(()), |_| Err(String::new()))
            })
        });
        refusal.map_or_else(|| Ok(read.map_err(|cause| Error::new(file, cause))?), Err)
    }

    fn add<T: DeserializeOwned>(
        &mut self,
        file: &str,
        piece: &Piece,
        objects: &mut Vec<Manifest<T>>,
    ) -> Result<(), String> {
        let document = piece.document()?;
        if piece.role != Role::Item || !self.kinds.is_empty() {
            let head: Head = piece.decode(&document)?;
            if piece.role == Role::List || (piece.role == Role::Document && head.is_list()) {
                head.check_list(piece)?;
                let items = piece.inner_items()?;
                let mut items = items.iter().map(|item| piece.inner_item(item));
                return items.try_for_each(|item| self.add(file, &item, objects));
            }
            if !self.wants(head, piece)? {
                return Ok(());
            }
        }
        let kind = document.root().field("kind").as_text().map(str::to_owned);
        if let Some(seen) = &mut self.seen
            && let key @ ObjectKey {
                metadata: Some(Metadata { name: Some(_), .. }),
                ..
            } = piece.decode(&document)?
            && !seen.insert(key)
        {
            return Ok(());
        }
        objects.push(Manifest {
            value: piece.decode(&document)?,
            place: format!("{file}, line {}", piece.line),
            kind,
        });
        Ok(())
    }

    fn wants(&mut self, head: Head, piece: &Piece) -> Result<bool, String> {
        match head.kind {
            _ if self.kinds.is_empty() => Ok(true),
            Some(kind) if self.kinds.contains(&kind.as_str()) => Ok(true),
            Some(kind) => {
                self.first_other_kind.get_or_insert(kind);
                Ok(false)
            }
            // The items of the API server's own lists may have no kind.
            None if piece.role == Role::Item => Ok(true),
            None if self.is_kind_required || piece.parse::<ObjectKey>()?.metadata.is_some() => {
                Err(piece.fault("the object has no kind"))
            }
            None => Ok(false),
        }
    }

    fn why_none(&self) -> String {
        let wanted = match self.kinds {
            [] => "object".to_owned(),
            kinds => kinds.join(" or "),
        };
        match &self.first_other_kind {
            Some(kind) => format!("it holds a {kind}, and no {wanted}"),
            None => format!("it holds no {wanted}"),
        }
    }
}
