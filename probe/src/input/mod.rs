//! Files as people have them: in folders and archives, compressed, or pasted with a prompt.
//!
//! Nothing here knows what a host or a VM is, and nothing is written to disk.

mod archive;
pub(crate) mod bundle;
pub(crate) mod entry;
pub mod manifest;
pub(crate) mod stream;
#[cfg(test)]
pub(crate) mod tests;

use std::path::Path;

/// Why a file, or one host or object in it, could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    place: String,
    cause: String,
}

impl Error {
    pub(crate) fn new(place: impl ToString, cause: impl ToString) -> Self {
        Self {
            place: place.to_string(),
            cause: cause.to_string(),
        }
    }

    pub(crate) fn at(path: &Path, cause: impl ToString) -> Self {
        Self::new(place_of(path), cause)
    }

    pub(crate) fn into_place(self) -> String {
        self.place
    }
}

/// Whether a file's name, less any `.gz`, ends in one of these.
pub(crate) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    let own = name.rsplit_once('.').map_or("", |(_, own)| own);
    extensions.iter().any(|it| it.eq_ignore_ascii_case(own))
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// How messages name a file.
pub(crate) fn place_of(path: &Path) -> String {
    if is_stdin(path) {
        "standard input".to_owned()
    } else {
        path.display().to_string()
    }
}
