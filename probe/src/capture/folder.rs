//! Walks folders and archives, and decides which of their entries are one host.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hostcap_compute::host::Host;

use super::file::stem_of;
use super::visit::Visit;
use super::{Found, Subject, in_parallel, tree};
use crate::decode::format::Suspicion;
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

impl Child {
    fn of(entry: &Entry, is_nested: bool, found: Found) -> Self {
        let path = entry.path().to_owned();
        Self {
            path,
            is_nested,
            found,
        }
    }
}

fn joined(children: Vec<Child>) -> Found {
    children.into_iter().map(|child| child.found).collect()
}

impl Visit<'_> {
    /// Reads what the user named.
    pub(super) fn named(self, input: &Entry) -> Found {
        if input.is_folder() {
            return self.named_folder(input, &folder_name(input));
        }
        self.named_file(input.path(), input.open())
    }

    pub(super) fn named_file(self, path: &Path, opened: Result<Opened, Error>) -> Found {
        match opened {
            Ok(Opened::Archive(top)) => self.named_folder(&unwrapped(top), &archive_name(path)),
            Ok(Opened::Bytes(bytes)) => self.file(path, bytes),
            Err(error) => self.unreadable(path, Suspicion::CUT, error),
        }
    }

    /// A folder that the user named is a fleet, unless its layout says otherwise.
    fn named_folder(mut self, folder: &Entry, name: &str) -> Found {
        (self.is_named, self.wanted.is_one_host) = (false, false);
        self.known_layout(folder, name).unwrap_or_else(|| {
            let mut found = joined(self.children(folder, &[]));
            found.invalid.append(&mut found.strangers);
            found
        })
    }

    /// A folder within a fleet is one host, unless its files are plainly those of several.
    fn subfolder(mut self, folder: &Entry, name: &str, above: &[PathBuf]) -> Result<Found, Error> {
        if let Some(found) = self.known_layout(folder, name) {
            return Ok(found);
        }
        self.wanted.is_one_host = true;
        let children = self.children(folder, above);
        if !children.iter().any(|it| it.found.is_of_hosts()) || are_several_hosts(&children) {
            return Ok(joined(children));
        }
        let mut parts = Parts::new();
        for child in children.into_iter().filter(|it| it.found.is_of_hosts()) {
            if child.is_nested {
                return Err(holds_folder(folder, &child.path));
            }
            let hosts = child.found.merged().complete()?.into_iter();
            parts.extend(hosts.map(|host| (place_of(&child.path), host)));
        }
        self.one_host(folder, name, parts)
    }

    /// Reads a folder's entries. One that shows nothing of what it is counts as an unreadable host
    /// beside hosts, and is skipped beside VMs alone. `above` has the real paths that lead here.
    fn children(self, folder: &Entry, above: &[PathBuf]) -> Vec<Child> {
        let failed = |suspicion, cause: &dyn ToString| {
            let found = self.unreadable(folder.path(), suspicion, folder.error(cause.to_string()));
            vec![Child::of(folder, false, found)]
        };
        let (real_path, entries) = match (folder.real_path(), folder.children()) {
            (Ok(real_path), Ok(entries)) => (real_path, entries),
            (Err(cause), _) | (_, Err(cause)) => return failed(Suspicion::CUT, &cause),
        };
        if above.contains(&real_path) && !self.wanted.hosts {
            return Vec::new();
        } else if above.contains(&real_path) {
            return failed(Suspicion::HOSTS, &"it links back to a directory above it");
        }
        let is_of_host = self.wanted.hosts && !COLLECTED_SUBFOLDERS.contains(&&*folder.name());
        if is_of_host && entries.iter().all(Entry::is_never_read) {
            let mut found = Found::default();
            found.strangers = vec![folder.error("the directory has no file to read")];
            return vec![Child::of(folder, false, found)];
        }
        self.set_patches_aside(folder, &entries);
        let above = [above, &[real_path]].concat();
        let child = |entry: &Entry| Some(self.of_listed(entry)?.child(entry, &above));
        let mut children: Vec<_> = if self.wanted.has_definitions() {
            // The sink takes VMs in order. Links come last, so that a VM is known by its real path.
            let (links, real): (Vec<_>, _) =
                entries.iter().partition(|it| it.link_target().is_ok());
            real.into_iter().chain(links).filter_map(child).collect()
        } else {
            in_parallel(&entries, child).into_iter().flatten().collect()
        };
        let has_hosts = children.iter().any(|child| child.found.is_of_hosts());
        let has_others = children.iter().any(|child| child.found.has_others);
        for Child { found, .. } in &mut children {
            if has_hosts {
                found.invalid.append(&mut found.strangers);
            } else if has_others {
                let places = found.strangers.drain(..).map(Error::into_place);
                self.sink().contents.skipped.extend(places);
            }
        }
        children
    }

    fn child(self, entry: &Entry, above: &[PathBuf]) -> Child {
        let found = if entry.is_folder() {
            self.subfolder(entry, &entry.name(), above)
        } else {
            match self.open(entry) {
                Ok(Opened::Archive(top)) => {
                    self.subfolder(&unwrapped(top), &archive_name(entry.path()), above)
                }
                Ok(Opened::Bytes(bytes)) => {
                    return Child::of(entry, false, self.file(entry.path(), bytes));
                }
                Err(found) => return Child::of(entry, false, *found),
            }
        };
        Child::of(entry, true, found.unwrap_or_else(Found::from))
    }

    /// Opens a file that the user did not name. A pipe or a device could block for ever.
    fn open(self, file: &Entry) -> Result<Opened, Box<Found>> {
        let (suspicion, error) = match file.kind() {
            Ok(EntryKind::File) => match file.open() {
                Ok(opened) => return Ok(opened),
                Err(error) => (Suspicion::CUT, error),
            },
            Ok(_) => (Suspicion::HOSTS, file.error("it is not a regular file")),
            Err(cause) if file.link_target().is_ok() => (Suspicion::HOSTS, file.error(cause)),
            Err(cause) => (Suspicion::CUT, file.error(cause)),
        };
        Err(Box::new(self.unreadable(file.path(), suspicion, error)))
    }

    /// Reads a support bundle, a copy of `/proc` and `/sys`, or the files of KubeVirt's labeller.
    fn known_layout(self, folder: &Entry, name: &str) -> Option<Found> {
        let found = if self.wanted.hosts && is_one_host(folder) {
            self.host_parts(folder)
                .and_then(|parts| self.one_host(folder, name, parts))
        } else {
            let places = self.bundle.is_none().then(|| bundle::nodes(folder))??;
            if self.wanted.has_definitions() {
                self.in_bundle(folder.path()).children(folder, &[]);
            }
            match self.wanted.hosts {
                true => self.only_hosts().bundle_nodes(folder, places),
                false => Ok(Found::default()),
            }
        };
        Some(found.unwrap_or_else(Found::from))
    }

    fn bundle_nodes(self, bundle: &Entry, places: Vec<Entry>) -> Result<Found, Error> {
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
        Ok(Found::from_iter(in_parallel(&files, |it| {
            self.listed_file(it)
        })))
    }

    /// Reads a file that a layout gives to hosts.
    fn listed_file(self, file: &Entry) -> Found {
        let mut found = match self.open(file) {
            Ok(Opened::Bytes(bytes)) => self.file(file.path(), bytes),
            Ok(Opened::Archive(_)) => file
                .error("it is an archive, where one file is needed")
                .into(),
            Err(found) => *found,
        };
        found.invalid.append(&mut found.strangers);
        found
    }

    fn one_host(self, folder: &Entry, name: &str, parts: Parts) -> Result<Found, Error> {
        let host = self.reader.interner.intern(merge::all(name, parts)?);
        Ok(Found::of(folder.path(), vec![host]))
    }

    /// The captures in a folder that [`is_one_host`].
    fn host_parts(mut self, folder: &Entry) -> Result<Parts, Error> {
        self.wanted.is_one_host = true;
        let mut parts = self.only_hosts().kubevirt_parts(folder)?;
        if is_tree(folder) {
            // A tree's links may lead all over this machine, so it is searched only on request.
            if self.wanted.subject != Subject::Hosts {
                self.without_hosts().children(folder, &[]);
            }
            parts.push((
                place_of(folder.path()),
                tree::read(folder, self.reader.catalog)?,
            ));
            return Ok(parts);
        }
        for entry in folder.content_children()? {
            let Some(visit) = self.of_listed(&entry).filter(|_| !is_kubevirt_file(&entry)) else {
                continue;
            };
            if entry.is_folder() && is_one_host(&entry) {
                return Err(holds_folder(folder, entry.path()));
            } else if entry.is_folder() {
                visit.without_hosts().children(&entry, &[]);
                continue;
            }
            // Beside KubeVirt's files, only captures count.
            let Ok(hosts) = visit.listed_file(&entry).merged().complete() else {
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

    fn kubevirt_parts(self, folder: &Entry) -> Result<Parts, Error> {
        let mut parts = Parts::new();
        let files = [DOMAIN_CAPABILITIES, CAPABILITIES].map(|name| folder.join(name));
        for file in files.iter().filter(|file| file.exists()) {
            let hosts = self.listed_file(file).merged().complete()?;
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
            .filter(|child| !child.is_nested && child.found.is_of_hosts())
            .map(|child| &child.found)
    };
    let hosts = || files().flat_map(|found| &found.hosts);
    let own_names: BTreeSet<_> = files()
        .filter_map(|found| found.own_name.as_ref())
        .collect();
    let file_names: BTreeSet<_> = hosts().map(|host| &host.name).collect();
    let kinds: BTreeSet<_> = hosts().map(|host| &host.sources).collect();
    let has_folders = children.iter().any(|child| child.is_nested);
    let has_others = children.iter().any(|child| child.found.has_others);
    let has_own_name =
        |found: &Found| (found.hosts.iter()).all(|it| Some(&it.name) == found.own_name.as_ref());
    own_names.len() > 1
        || (file_names.len() > 1 && kinds.len() == 1)
        || files().any(|found| found.hosts.len() > 1)
        || files().any(|found| !found.failed_reads.is_empty())
        || (has_folders && files().all(|found| found.own_name.is_some()))
        || (has_others && files().all(has_own_name))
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
