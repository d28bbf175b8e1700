//! The reading of one input: what is wanted of each file, and what becomes of a file with a fault.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hostcap_compute::platform::is_proxmox_rules_file;

use super::{Contents, Found, Reader, Subject, VmForm, Wanted};
use crate::decode::format::Suspicion;
use crate::input::entry::Entry;
use crate::input::manifest::ObjectKey;
use crate::input::{Error, bundle, has_extension, place_of};

/// Hosts come back as a [`Found`], since their folders decide which are one. All else goes to the
/// sink as it is read, so that memory does not grow with a file.
#[derive(Clone, Copy)]
pub(super) struct Visit<'v> {
    pub(super) reader: &'v Reader<'v>,
    pub(super) wanted: Wanted,
    /// Whether the user named this very file, and not a folder or archive around it.
    pub(super) is_named: bool,
    /// The support bundle whose VMs are being read.
    pub(super) bundle: Option<&'v Path>,
    sink: &'v Mutex<Sink>,
}

#[derive(Default)]
pub(super) struct Sink {
    pub(super) contents: Contents,
    /// The first fault that costs a VM or a class. Unlike a host, those are never skipped.
    pub(super) fault: Option<Error>,
    /// Whether a VM, a class or the like was taken from this input.
    pub(super) has_taken: bool,
    /// The real paths of this input that were read for VMs or classes.
    pub(super) seen_paths: HashSet<PathBuf>,
    /// The real paths of kustomize's patches, and of the files that list them.
    pub(super) patch_files: HashSet<PathBuf>,
    /// A support bundle may hold an object twice.
    pub(super) seen_objects: HashSet<ObjectKey>,
}

impl<'v> Visit<'v> {
    /// Reads the input at `path` with `read`.
    pub(super) fn input(
        reader: &'v Reader<'v>,
        sink: &'v Mutex<Sink>,
        (path, wanted): (&Path, Wanted),
        read: impl FnOnce(Self) -> Found,
    ) -> Found {
        let visit = Self {
            reader,
            wanted,
            is_named: true,
            bundle: None,
            sink,
        };
        let found = read(visit);
        let mut sink = visit.sink();
        sink.seen_paths.clear();
        if std::mem::take(&mut sink.has_taken) || found.is_of_hosts() || !wanted.is_required {
            return found;
        }
        match wanted.subject {
            Subject::Hosts => {
                let cure = "`hostcap probe -o json` or `kubectl get nodes -o json` describes one";
                return Error::at(path, format!("it holds no host; {cure}")).into();
            }
            Subject::Classes => sink.fail(Error::at(path, "it holds no VirtualMachineClass")),
            // An input may only complete the VMs of another.
            Subject::Vms => {}
        }
        found
    }

    pub(super) fn sink(self) -> MutexGuard<'v, Sink> {
        self.sink.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn only_hosts(mut self) -> Self {
        (self.wanted.vms, self.wanted.classes) = (None, false);
        self
    }

    pub(super) fn without_hosts(mut self) -> Self {
        self.wanted.hosts = false;
        self
    }

    pub(super) fn in_bundle(mut self, bundle: &'v Path) -> Self {
        self.bundle = Some(bundle);
        self.without_hosts()
    }

    /// The visit of a folder's entry; `None` if nothing is wanted of it. A host's file may have any
    /// name, and counts under each. A VM's has a usual extension, and counts once.
    pub(super) fn of_listed(mut self, entry: &Entry) -> Option<Self> {
        self.is_named = false;
        let path = entry.path();
        let is_fit = || entry.is_folder() || self.may_hold_definitions(path);
        if entry.is_never_read() || (!self.wanted.hosts && !is_fit()) {
            self.skip(path);
            return None;
        }
        let has_patches = !self.sink().patch_files.is_empty();
        if has_patches
            && entry
                .real_path()
                .is_ok_and(|it| self.sink().patch_files.contains(&it))
        {
            return None;
        }
        let is_new = |real| self.sink().seen_paths.insert(real);
        if self.wanted.has_definitions() && is_fit() && entry.real_path().map_or(true, is_new) {
            return Some(self);
        }
        self.wanted.hosts.then(|| self.only_hosts())
    }

    fn may_hold_definitions(self, path: &Path) -> bool {
        match self.bundle.and_then(|it| path.strip_prefix(it).ok()) {
            Some(within) => bundle::may_describe_vms(within),
            None => {
                has_extension(path, &["json", "yaml", "yml", "tar", "tgz", "zip"])
                    || (self.wanted.vms == Some(VmForm::Any)
                        && (has_extension(path, &["conf", "xml"]) || is_proxmox_rules_file(path)))
            }
        }
    }

    pub(super) fn skip(self, path: &Path) {
        self.sink().contents.skipped.insert(place_of(path));
    }

    /// A file that may have held what is wanted is never passed over. Any other may be, since a
    /// GitOps tree or /etc/pve holds much else.
    pub(super) fn unreadable(self, path: &Path, suspicion: Suspicion, error: Error) -> Found {
        let wanted = self.wanted;
        let is_for_definitions = wanted.subject != Subject::Hosts && wanted.has_definitions();
        let must_be_read =
            self.is_named || (wanted.vms == Some(VmForm::Documents) && !suspicion.hosts);
        let mut found = Found::default();
        if (suspicion.vms && wanted.vms.is_some())
            || (suspicion.classes && wanted.classes)
            || (suspicion.is_cut && is_for_definitions)
        {
            self.sink().fail(error);
        } else if wanted.hosts && (suspicion.hosts || suspicion.is_cut) {
            found.invalid.push(error);
        } else if must_be_read && is_for_definitions {
            self.sink().fail(error);
        } else if wanted.hosts && self.is_named {
            found.invalid.push(error);
        } else if wanted.hosts && !suspicion.vms && !suspicion.classes {
            found.strangers.push(error);
        } else {
            self.skip(path);
        }
        found
    }
}

impl Sink {
    pub(super) fn fail(&mut self, error: Error) {
        self.fault.get_or_insert(error);
    }
}
