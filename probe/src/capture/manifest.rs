//! Kubernetes manifests and other text files, read as leniently as captures are.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::stream::{self, Piece, Role, Stream, Syntax};
use super::{Error, directory};

/// One object of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Manifest<T> {
    pub value: T,
    /// As in `classes.yaml, line 12`.
    pub place: String,
}

/// What every manifest has.
#[derive(Deserialize)]
pub(super) struct Head {
    pub(super) kind: Option<String>,
    items: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Paging {
    metadata: Option<PagingMetadata>,
}

#[derive(Deserialize)]
struct PagingMetadata {
    r#continue: Option<String>,
}

impl Head {
    pub(super) fn is_list(&self) -> bool {
        self.items.is_some() || self.kind.as_deref() == Some("List")
    }

    /// Refuses a list that is only a part of what the cluster holds.
    pub(super) fn check_list(&self, piece: &Piece) -> Result<(), String> {
        // YAML that is cut short is still YAML, but kubectl writes `kind` after the items.
        if self.kind.is_none() && piece.syntax == Syntax::Yaml {
            return Err("the list is truncated: no `kind: List` follows its items".into());
        }
        let metadata = piece.parse::<Paging>()?.metadata;
        match metadata.and_then(|metadata| metadata.r#continue) {
            Some(token) if !token.is_empty() => {
                Err("the list is one page of a longer one: it has metadata.continue".into())
            }
            _ => Ok(()),
        }
    }
}

/// A file's text as UTF-8 with LF line ends, and with a pasted shell prompt above it blanked.
/// `-` is standard input.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let text = stream::open(path).and_then(|file| Stream::new(file, &|_| {})?.into_text());
    text.map_err(|cause| Error::at(path, cause))
}

/// The objects in JSON or YAML files, in order. Lists are opened, and a directory stands for its
/// `.json`, `.yaml` and `.yml` files. Unless `kinds` is empty, objects of other kinds are skipped,
/// and each path must give at least one.
pub fn read<T: DeserializeOwned>(
    paths: &[PathBuf],
    kinds: &[&str],
) -> Result<Vec<Manifest<T>>, Error> {
    let mut all = Vec::new();
    for path in paths {
        let mut objects = Objects::of(kinds);
        for file in files_of(path, &["json", "yaml", "yml"])? {
            let content = stream::open(&file).map_err(|cause| Error::at(&file, cause))?;
            objects.read(&stream::place_of(&file), content)?;
        }
        all.extend(objects.finish().map_err(|cause| Error::at(path, cause))?);
    }
    Ok(all)
}

/// As [`read`], for a file that is already in memory.
pub fn parse<T: DeserializeOwned>(
    file_name: &str,
    content: &[u8],
    kinds: &[&str],
) -> Result<Vec<Manifest<T>>, Error> {
    let mut objects = Objects::of(kinds);
    objects.read(file_name, content)?;
    (objects.finish()).map_err(|cause| Error::new(file_name, cause))
}

/// The path itself or, for a directory, its files that have one of these extensions.
pub fn files_of(path: &Path, extensions: &[&str]) -> Result<Vec<PathBuf>, Error> {
    if stream::is_stdin(path) || !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = directory::entries(path)?;
    files.retain(|file| {
        let extension = file.extension().unwrap_or_default();
        let mut known = extensions.iter();
        file.is_file() && known.any(|known| extension.eq_ignore_ascii_case(known))
    });
    Ok(files)
}

struct Objects<'a, T> {
    kinds: &'a [&'a str],
    found: Vec<Manifest<T>>,
    other_kind: Option<String>,
}

impl<'a, T: DeserializeOwned> Objects<'a, T> {
    fn of(kinds: &'a [&'a str]) -> Self {
        Self {
            kinds,
            found: Vec::new(),
            other_kind: None,
        }
    }

    fn read(&mut self, file: &str, content: impl Read) -> Result<(), Error> {
        let read = Stream::new(content, &|_| {}).and_then(|mut stream| {
            let syntax = stream.manifest_syntax()?;
            stream.split(syntax, |pieces| {
                pieces.iter().try_for_each(|piece| self.add(file, piece))
            })
        });
        read.map_err(|cause| Error::new(file, cause))
    }

    fn add(&mut self, file: &str, piece: &Piece) -> Result<(), String> {
        let head: Head = piece.parse()?;
        if piece.role == Role::List || (piece.role == Role::Document && head.is_list()) {
            head.check_list(piece)?;
            return (piece.inner_items()?.iter())
                .try_for_each(|item| self.add(file, &piece.inner_item(item)));
        }
        match head.kind {
            Some(kind) if !self.kinds.is_empty() && !self.kinds.contains(&kind.as_str()) => {
                self.other_kind.get_or_insert(kind);
            }
            // The items of the API server's own lists may have no kind.
            None if !self.kinds.is_empty() && piece.role == Role::Document => {
                return Err(piece.fault("the object has no kind"));
            }
            _ => self.found.push(Manifest {
                value: piece.parse_as_kubectl()?,
                place: format!("{file}, line {}", piece.line),
            }),
        }
        Ok(())
    }

    fn finish(self) -> Result<Vec<Manifest<T>>, String> {
        let wanted = match self.kinds {
            [] => "object".to_owned(),
            kinds => kinds.join(" or "),
        };
        match self.other_kind {
            _ if !self.found.is_empty() => Ok(self.found),
            Some(kind) => Err(format!("it holds a {kind}, and no {wanted}")),
            None => Err(format!("it holds no {wanted}")),
        }
    }
}
