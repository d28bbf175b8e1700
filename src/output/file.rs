//! Writes files, for every command that does.

use std::collections::HashSet;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// Who may read a file that is new. One that is replaced keeps its mode.
#[derive(Clone, Copy)]
pub(crate) enum Readers {
    Owner,
    /// Whoever the umask allows.
    Anyone,
}

/// Writes a file whole or not at all, so a failure leaves the earlier one. It refuses a file that is
/// one of the command's `inputs`, or lies in one.
pub(crate) fn write_file(
    path: &Path,
    content: &[u8],
    readers: Readers,
    inputs: &[&Path],
) -> Result<()> {
    let earlier = fs::metadata(path).ok();
    if let Some(earlier) = earlier.as_ref().filter(|earlier| earlier.is_file())
        && let Some(input) = find_among(inputs, earlier)
    {
        let (path, input) = (path.display(), input.display());
        bail!("cannot write {path}: that would replace the input {input}");
    }
    let written = match earlier {
        // A pipe or a device, such as /dev/stdout, must stay what it is.
        Some(earlier) if !earlier.is_file() => fs::write(path, content),
        earlier => replace(path, content, earlier.as_ref(), readers),
    };
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Writes a draft beside the file and renames it. Readers of folders skip the dot-file meanwhile.
fn replace(
    path: &Path,
    content: &[u8],
    earlier: Option<&Metadata>,
    readers: Readers,
) -> io::Result<()> {
    // A link stays a link.
    let path = match path.canonicalize() {
        Err(error) if error.kind() == ErrorKind::NotFound => std::path::absolute(path)?,
        real => real?,
    };
    let mode = match (earlier, readers) {
        (None, Readers::Anyone) => 0o666,
        _ => 0o600,
    };
    let mut draft = tempfile::Builder::new()
        .prefix(".hostcap-")
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(path.parent().unwrap_or(&path))?;
    let file = draft.as_file_mut();
    file.write_all(content)?;
    if let Some(earlier) = earlier {
        // Only root may keep the owner, and only a member the group.
        let _ = fchown(&*file, Some(earlier.uid()), None);
        let _ = fchown(&*file, None, Some(earlier.gid()));
        file.set_permissions(earlier.permissions())?;
    }
    // Some file systems report a full disk only now.
    file.sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

/// The input that is this file, under any name. No command reads a folder's web pages.
fn find_among(inputs: &[&Path], file: &Metadata) -> Option<PathBuf> {
    let identity = |metadata: &Metadata| (metadata.dev(), metadata.ino());
    let named = inputs.iter().map(|path| match path.to_str() {
        Some("-") => PathBuf::from("/dev/stdin"),
        _ => path.to_path_buf(),
    });
    let (mut waiting, mut seen): (Vec<_>, _) = (named.collect(), HashSet::new());
    while let Some(path) = waiting.pop() {
        let Ok(metadata) = fs::metadata(&path) else {
            continue;
        };
        if identity(&metadata) == identity(file) {
            return Some(path);
        }
        if metadata.is_dir() && seen.insert(identity(&metadata)) {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            let paths = entries.map(|entry| entry.path());
            waiting.extend(paths.filter(|path| path.extension().is_none_or(|it| it != "html")));
        }
    }
    None
}
