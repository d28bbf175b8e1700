//! Which entries of a directory are hosts.

use std::fs;
use std::path::{Path, PathBuf};

use hostcap_compute::host::Host;

use super::file::Elements;
use super::{Error, Found, Reader, in_parallel, libvirt, manifest, merge, stream};

/// The names under which KubeVirt's labeller stores libvirt's answers.
const DOMAIN_CAPABILITIES: &str = "virsh_domcapabilities.xml";
const SUPPORTED_FEATURES: &str = "supported_features.xml";
const CAPABILITIES: &str = "capabilities.xml";
const KUBEVIRT_FILES: [&str; 3] = [DOMAIN_CAPABILITIES, SUPPORTED_FEATURES, CAPABILITIES];

/// Captures of one host, each with the place that it came from.
type Parts = Vec<(String, Host)>;

impl Reader<'_> {
    /// Reads what the user named.
    pub(super) fn input(&self, path: &Path) -> Found {
        if stream::is_stdin(path) || !path.is_dir() {
            return self.file(path, Elements::EachAHost);
        }
        if is_one_host(path) {
            return self.host_directory(path);
        }
        match entries(path) {
            Ok(entries) => Found::from_iter(in_parallel(&entries, |entry| self.entry(entry))),
            Err(error) => error.into(),
        }
    }

    fn entry(&self, path: &Path) -> Found {
        if path.is_dir() {
            self.host_directory(path)
        } else {
            self.listed_file(path, Elements::EachAHost)
        }
    }

    /// Opening a pipe or a device that happens to lie in a directory could block for ever.
    fn listed_file(&self, path: &Path, elements: Elements) -> Found {
        match fs::metadata(path) {
            Ok(metadata) if metadata.is_file() => self.file(path, elements),
            Ok(_) => Error::at(path, "it is not a regular file").into(),
            Err(cause) => Error::at(path, cause).into(),
        }
    }

    fn host_directory(&self, dir: &Path) -> Found {
        let name = name_of(dir);
        match self.parts(dir).and_then(|parts| merge::all(&name, parts)) {
            Ok(host) => Found::of(dir, vec![self.interner.intern(host)]),
            Err(error) => error.into(),
        }
    }

    fn parts(&self, dir: &Path) -> Result<Parts, Error> {
        if is_tree(dir) {
            let mut parts = self.kubevirt_parts(dir)?;
            parts.push((stream::place_of(dir), self.read_tree(dir)?));
            return Ok(parts);
        }
        let mut parts = self.kubevirt_parts(dir)?;
        let is_kubevirts = !parts.is_empty();
        for path in entries(dir)? {
            if is_kubevirts && is_kubevirt_file(&path) {
                continue;
            }
            if path.is_dir() && (is_one_host(&path) || !is_kubevirts) {
                let cause = format!(
                    "{} is read as one host, so it cannot hold this directory; \
                     name the directory that holds the hosts",
                    dir.display()
                );
                return Err(Error::at(&path, cause));
            }
            let found = self.listed_file(&path, Elements::OneHost).merged();
            let hosts = match found.complete() {
                // Beside KubeVirt's files, only captures count.
                Err(_) if is_kubevirts => continue,
                hosts => hosts?,
            };
            if hosts.len() > 1 {
                let cause = format!("it holds several hosts, but {} is one", dir.display());
                return Err(Error::at(&path, cause));
            }
            parts.extend(hosts.into_iter().map(|h| (stream::place_of(&path), h)));
        }
        Ok(parts)
    }

    fn read_tree(&self, dir: &Path) -> Result<Host, Error> {
        crate::live::read_tree(dir, self.catalog).map_err(|cause| Error::at(dir, cause))
    }

    fn kubevirt_parts(&self, dir: &Path) -> Result<Parts, Error> {
        let mut parts = Parts::new();
        for name in [DOMAIN_CAPABILITIES, CAPABILITIES] {
            let path = dir.join(name);
            if is_there(&path) {
                let found = self.listed_file(&path, Elements::OneHost);
                let hosts = found.merged().complete()?.into_iter();
                parts.extend(hosts.map(|host| (stream::place_of(&path), host)));
            }
        }
        let path = dir.join(SUPPORTED_FEATURES);
        if is_there(&path) {
            let Some((_, host)) = parts.first_mut() else {
                let cause = format!("{DOMAIN_CAPABILITIES} is missing beside it");
                return Err(Error::at(&path, cause));
            };
            libvirt::apply_supported_features(&manifest::read_text(&path)?, host)
                .map_err(|cause| Error::at(&path, cause))?;
        }
        Ok(parts)
    }
}

fn is_one_host(dir: &Path) -> bool {
    is_tree(dir) || KUBEVIRT_FILES.iter().any(|name| is_there(&dir.join(name)))
}

fn is_tree(dir: &Path) -> bool {
    dir.join("proc").is_dir()
}

/// A broken link is there, and reading it gives the error.
fn is_there(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// KubeVirt also stores the domain capabilities of other architectures, which describe emulation.
fn is_kubevirt_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    KUBEVIRT_FILES.contains(&&*name) || name.starts_with("virsh_domcapabilities_")
}

fn name_of(dir: &Path) -> String {
    // `.` and `..` have no name of their own.
    let name = (dir.file_name().map(ToOwned::to_owned))
        .or_else(|| Some(dir.canonicalize().ok()?.file_name()?.to_owned()));
    name.map_or_else(|| "root".into(), |name| name.to_string_lossy().into())
}

/// A directory's entries in order, less dot-files and Markdown.
pub(super) fn entries(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir).map_err(|cause| Error::at(dir, cause))? {
        let entry = entry.map_err(|cause| Error::at(dir, cause))?;
        let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
        let is_markdown = name.ends_with(".md") && !entry.path().is_dir();
        if !name.starts_with('.') && !is_markdown {
            paths.push(entry.path());
        }
    }
    if paths.is_empty() {
        return Err(Error::at(dir, "the directory has no file to read"));
    }
    paths.sort();
    Ok(paths)
}
