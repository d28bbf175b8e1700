//! Which entries of a folder or archive are hosts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hostcap_compute::host::Host;

use super::file::{Elements, stem_of};
use super::{Found, Reader, in_parallel, tree};
use crate::decode::{libvirt, merge};
use crate::input::entry::{Entry, EntryKind, Opened};
use crate::input::{Error, bundle, place_of};

/// The names under which KubeVirt's labeller stores libvirt's answers.
const DOMAIN_CAPABILITIES: &str = "virsh_domcapabilities.xml";
const SUPPORTED_FEATURES: &str = "supported_features.xml";
const CAPABILITIES: &str = "capabilities.xml";
const KUBEVIRT_FILES: [&str; 3] = [DOMAIN_CAPABILITIES, SUPPORTED_FEATURES, CAPABILITIES];

/// Where `collect` keeps VMs and failed reads. Deleting a host's files may leave these empty.
const COLLECTED_SUBFOLDERS: [&str; 2] = ["vms", "failed"];

/// Captures of one host, each with the place that it came from.
type Parts = Vec<(String, Host)>;

/// What one entry of a folder gave.
struct Child {
    path: PathBuf,
    /// A folder or an archive, and not a file.
    is_nested: bool,
    found: Found,
}

impl Reader<'_> {
    /// Reads what the user named.
    pub(super) fn input(&self, input: &Entry, elements: Elements) -> Found {
        if input.is_folder() {
            return self.named_folder(input, folder_name(input));
        }
        self.named_file(input.path(), input.open(), elements)
    }

    pub(super) fn named_file(
        &self,
        path: &Path,
        opened: Result<Opened, Error>,
        elements: Elements,
    ) -> Found {
        match opened {
            Ok(Opened::Archive(top)) => self.named_folder(&unwrapped(top), archive_name(path)),
            Ok(Opened::Bytes(bytes)) => match self.file(path, bytes, elements) {
                found if found.is_empty() => holds_only_vms(path),
                found => found,
            },
            Err(error) => error.into(),
        }
    }

    /// A folder that the user named is a fleet, unless its layout says otherwise.
    fn named_folder(&self, folder: &Entry, name: String) -> Found {
        let found = self.known_layout(folder, &name).unwrap_or_else(|| {
            match self.children(folder, Elements::EachAHost, &[]) {
                Ok(children) => children.into_iter().map(|child| child.found).collect(),
                Err(error) => error.into(),
            }
        });
        if found.is_empty() {
            holds_only_vms(folder.path())
        } else {
            found
        }
    }

    /// A folder within a fleet is one host, unless its files are plainly those of several.
    fn subfolder(&self, folder: &Entry, name: &str, above: &[PathBuf]) -> Result<Found, Error> {
        if let Some(found) = self.known_layout(folder, name) {
            return Ok(found);
        }
        let is_emptied = || {
            folder
                .children()
                .is_ok_and(|all| all.iter().all(Entry::is_hidden))
        };
        if COLLECTED_SUBFOLDERS.contains(&name) && is_emptied() {
            return Ok(Found::default());
        }
        let children = self.children(folder, Elements::OneHost, above)?;
        if are_several_hosts(&children) {
            return Ok(children.into_iter().map(|child| child.found).collect());
        }
        let mut parts = Parts::new();
        for child in children {
            if child.is_nested {
                return Err(holds_folder(folder, &child.path));
            }
            let hosts = child.found.merged().complete()?.into_iter();
            parts.extend(hosts.map(|host| (place_of(&child.path), host)));
        }
        self.one_host(folder, name, parts)
    }

    /// `above` has the real paths of the folders that lead here.
    fn children(
        &self,
        folder: &Entry,
        elements: Elements,
        above: &[PathBuf],
    ) -> Result<Vec<Child>, Error> {
        let real_path = folder.real_path().map_err(|cause| folder.error(cause))?;
        if above.contains(&real_path) {
            return Err(folder.error("it links back to a directory above it"));
        }
        let above = [above, &[real_path]].concat();
        let child = |entry: &Entry| {
            let mut is_nested = true;
            let found = if entry.is_folder() {
                self.subfolder(entry, &entry.name(), &above)
            } else {
                open_listed(entry).and_then(|opened| match opened {
                    Opened::Archive(top) => {
                        self.subfolder(&unwrapped(top), &archive_name(entry.path()), &above)
                    }
                    Opened::Bytes(bytes) => {
                        is_nested = false;
                        Ok(self.file(entry.path(), bytes, elements))
                    }
                })
            };
            Child {
                path: entry.path().to_owned(),
                is_nested: is_nested && (entry.is_folder() || found.is_ok()),
                found: found.unwrap_or_else(Found::from),
            }
        };
        Ok(in_parallel(&folder.content_children()?, child))
    }

    /// Reads a support bundle, a copy of `/proc` and `/sys`, or the files of KubeVirt's labeller.
    fn known_layout(&self, folder: &Entry, name: &str) -> Option<Found> {
        let found = if is_one_host(folder) {
            self.host_parts(folder)
                .and_then(|parts| self.one_host(folder, name, parts))
        } else {
            self.bundle_nodes(folder, bundle::nodes(folder)?)
        };
        Some(found.unwrap_or_else(Found::from))
    }

    fn bundle_nodes(&self, bundle: &Entry, places: Vec<Entry>) -> Result<Found, Error> {
        if places.is_empty() {
            return Err(
                bundle.error("the must-gather holds no Nodes; run `kubectl get nodes -o json`")
            );
        }
        let mut files = Vec::new();
        for place in places {
            files.extend(if place.is_folder() {
                place.content_children()?
            } else {
                vec![place]
            });
        }
        let read = |file: &Entry| self.listed_file(file, Elements::EachAHost);
        Ok(Found::from_iter(in_parallel(&files, read)))
    }

    fn listed_file(&self, file: &Entry, elements: Elements) -> Found {
        match open_listed(file) {
            Ok(Opened::Bytes(bytes)) => self.file(file.path(), bytes, elements),
            Ok(Opened::Archive(_)) => file
                .error("it is an archive, where one file is needed")
                .into(),
            Err(error) => error.into(),
        }
    }

    fn one_host(&self, folder: &Entry, name: &str, parts: Parts) -> Result<Found, Error> {
        let host = self.interner.intern(merge::all(name, parts)?);
        Ok(Found::of(folder.path(), vec![host]))
    }

    /// The captures in a folder that [`is_one_host`].
    fn host_parts(&self, folder: &Entry) -> Result<Parts, Error> {
        let mut parts = self.kubevirt_parts(folder)?;
        if is_tree(folder) {
            parts.push((place_of(folder.path()), tree::read(folder, self.catalog)?));
            return Ok(parts);
        }
        for entry in folder.content_children()? {
            if is_kubevirt_file(&entry) {
                continue;
            }
            if entry.is_folder() && is_one_host(&entry) {
                return Err(holds_folder(folder, entry.path()));
            }
            // Beside KubeVirt's files, only captures count.
            let Ok(hosts) = self
                .listed_file(&entry, Elements::OneHost)
                .merged()
                .complete()
            else {
                continue;
            };
            if hosts.len() > 1 {
                let folder = folder.path().display();
                return Err(entry.error(format!("it holds several hosts, but {folder} is one")));
            }
            parts.extend(hosts.into_iter().map(|host| (place_of(entry.path()), host)));
        }
        Ok(parts)
    }

    fn kubevirt_parts(&self, folder: &Entry) -> Result<Parts, Error> {
        let mut parts = Parts::new();
        let files = [DOMAIN_CAPABILITIES, CAPABILITIES].map(|name| folder.join(name));
        for file in files.iter().filter(|file| file.exists()) {
            let hosts = self
                .listed_file(file, Elements::OneHost)
                .merged()
                .complete()?;
            parts.extend(hosts.into_iter().map(|host| (place_of(file.path()), host)));
        }
        let file = folder.join(SUPPORTED_FEATURES);
        if file.exists() {
            let Some((_, host)) = parts.first_mut() else {
                return Err(file.error(format!("{DOMAIN_CAPABILITIES} is missing beside it")));
            };
            libvirt::apply_supported_features(&file.text()?, host)
                .map_err(|cause| file.error(cause))?;
        }
        Ok(parts)
    }
}

/// Whether a subfolder's entries are a group of hosts, as in a folder for each rack, and not
/// several captures of one host.
fn are_several_hosts(children: &[Child]) -> bool {
    let files = || {
        children
            .iter()
            .filter(|child| !child.is_nested)
            .map(|child| &child.found)
    };
    let hosts = || files().flat_map(|found| &found.hosts);
    let own_names: BTreeSet<_> = files()
        .filter_map(|found| found.own_name.as_ref())
        .collect();
    let file_names: BTreeSet<_> = hosts().map(|host| &host.name).collect();
    let kinds: BTreeSet<_> = hosts().map(|host| &host.sources).collect();
    let has_folders = children.iter().any(|child| child.is_nested);
    own_names.len() > 1
        || (file_names.len() > 1 && kinds.len() == 1)
        || files().any(|found| found.hosts.len() > 1 || found.is_empty())
        || files().any(|found| !found.failed_reads.is_empty())
        || (has_folders && files().all(|found| found.own_name.is_some()))
}

/// Opens a file that the user did not name. A pipe or a device could block for ever.
fn open_listed(file: &Entry) -> Result<Opened, Error> {
    match file.kind().map_err(|cause| file.error(cause))? {
        EntryKind::File => file.open(),
        _ => Err(file.error("it is not a regular file")),
    }
}

/// An archive's top folder, past the folders that only wrap its content.
fn unwrapped(mut folder: Entry) -> Entry {
    while !is_one_host(&folder)
        && bundle::nodes(&folder).is_none()
        && let Ok([only]) = folder.content_children().as_deref()
        && only.is_folder()
        && only.link_target().is_err()
    {
        folder = only.clone();
    }
    folder
}

fn is_one_host(folder: &Entry) -> bool {
    is_tree(folder) || KUBEVIRT_FILES.iter().any(|name| folder.join(name).exists())
}

fn is_tree(folder: &Entry) -> bool {
    folder.join("proc").is_folder()
}

/// KubeVirt also stores the domain capabilities of other architectures, which describe emulation.
fn is_kubevirt_file(file: &Entry) -> bool {
    let name = file.name();
    KUBEVIRT_FILES.contains(&&*name) || name.starts_with("virsh_domcapabilities_")
}

fn folder_name(folder: &Entry) -> String {
    // `.` and `..` have no name of their own.
    let name = folder.path().file_name().map(ToOwned::to_owned);
    let name = name.or_else(|| Some(folder.real_path().ok()?.file_name()?.to_owned()));
    name.map_or_else(|| "root".into(), |name| name.to_string_lossy().into())
}

fn archive_name(path: &Path) -> String {
    stem_of(path).unwrap_or_else(|| "stdin".to_owned())
}

fn holds_folder(host: &Entry, inner: &Path) -> Error {
    let cause = format!(
        "{} is read as one host, so it cannot hold this directory; \
         name the directory that holds the hosts",
        host.path().display()
    );
    Error::at(inner, cause)
}

fn holds_only_vms(path: &Path) -> Found {
    let cause = "it holds collected VMs and no host; name the directory that `collect` wrote";
    Error::at(path, cause).into()
}
