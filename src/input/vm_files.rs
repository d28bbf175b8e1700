//! VM definitions in files, folders and archives.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use hostcap_compute::platform::{Definitions, VmObject};
use hostcap_compute::text::count;
use hostcap_probe::input::{InputFile, Skipped, walk};

use super::Manifest;
use crate::output;

const EXTENSIONS: [&str; 5] = ["conf", "json", "xml", "yaml", "yml"];

/// A file whose start is this long goes on beyond what was looked at.
const LONG_START: usize = 1 << 19;

/// All that these files, folders and archives define. What was passed over is noted.
pub(crate) fn vm_definitions(paths: &[PathBuf]) -> Result<Definitions> {
    let mut reader = Reader::default();
    for path in paths {
        let skipped = walk(path, may_define_vms, |file| reader.add(file))?;
        reader.skipped.paths.extend(skipped.paths);
    }
    if !reader.skipped.is_empty() {
        reader.skipped.paths.sort();
        output::note(&reader.skipped);
    }
    // A mistyped kind would otherwise pass as a VM without problems.
    if let Some(first) = &reader.first_ignored {
        let objects = count(reader.ignored, "object");
        output::note(format_args!(
            "ignored {objects} of a kind that defines no VM, from {first} on"
        ));
    }
    Ok(reader.definitions)
}

/// Those of these paths that are folders of `hostcap collect` with VMs, or archives of such.
pub(crate) fn collected_folders(paths: &[PathBuf]) -> Vec<PathBuf> {
    let is_inventory = |path: &Path| {
        path.parent().is_some_and(|folder| folder.ends_with("vms")) && has_extension(path, "json")
    };
    // Standard input and pipes can be read only once. Whoever reads a path reports its faults.
    let is_collected = |path: &&PathBuf| {
        let mut is_found = false;
        let walked = (path.is_dir() || path.is_file()).then(|| {
            walk(path, is_inventory, |file| {
                is_found |= !file.is_named() && Definitions::is_inventory(&file.start());
                Ok::<_, hostcap_probe::input::Error>(())
            })
        });
        is_found && walked.is_some_and(|walked| walked.is_ok())
    };
    paths.iter().filter(is_collected).cloned().collect()
}

#[derive(Default)]
struct Reader {
    definitions: Definitions,
    skipped: Skipped,
    /// How many objects were of a kind that says nothing of a VM, and where the first is.
    ignored: usize,
    first_ignored: Option<String>,
}

impl Reader {
    fn add(&mut self, file: InputFile) -> Result<()> {
        let (place, path, start) = (file.place(), file.path().to_owned(), file.start());
        if Definitions::is_host_report(&start) {
            ensure!(
                !file.is_named(),
                "{place}: it is the report of a host, not a VM; give it with --nodes"
            );
            return Ok(());
        }
        let is_meant = file.is_named() || Definitions::is_meant_for_vms(&place, &start);
        if Definitions::holds_manifests(&start) {
            // A GitOps tree also has templates and other YAML, which need not be readable.
            let must_be_read = is_meant || start.len() >= LONG_START;
            match file.objects(|object| self.add_object(object)) {
                Err(error) if must_be_read => bail!(error),
                Err(_) => self.skipped.paths.push(path),
                Ok(()) => {}
            }
        } else if is_meant {
            self.definitions
                .add_text(&path_with_node(&path).unwrap_or(place), &file.text()?)?;
        } else {
            self.skipped.paths.push(path);
        }
        Ok(())
    }

    fn add_object(&mut self, object: Manifest<VmObject>) -> Result<()> {
        Definitions::check_kind(&object.place, &object.kind.unwrap_or_default())?;
        if !self.definitions.add_manifest(&object.place, object.value)? {
            self.ignored += 1;
            self.first_ignored.get_or_insert(object.place);
        }
        Ok(())
    }
}

/// Proxmox keeps its keys and passwords under `priv`, and no VM.
fn may_define_vms(path: &Path) -> bool {
    let is_private = path.ancestors().any(|folder| folder.ends_with("pve/priv"));
    !is_private
        && EXTENSIONS
            .iter()
            .any(|extension| has_extension(path, extension))
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension()
        .is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// The real path of a Proxmox file, if only that names its node: `/etc/pve/qemu-server` is a link.
fn path_with_node(path: &Path) -> Option<String> {
    let names_node = |path: &Path| {
        let mut folders = path.ancestors().skip(1).map(Path::file_name);
        matches!(
            [(); 3].map(|()| folders.next().flatten()?.to_str()),
            [Some("qemu-server"), _, Some("nodes")]
        )
    };
    let real = path
        .canonicalize()
        .ok()
        .filter(|real| names_node(real) && !names_node(path))?;
    Some(real.display().to_string())
}
