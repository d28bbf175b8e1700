//! The folder that `collect` writes.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context as _, Result};
use hostcap_compute::host::labels::LabelOptions;
use hostcap_compute::host::{FailedRead, HostReport};
use hostcap_probe::remote::Collected;
use serde::Serialize;

use crate::output::{Readers, write_file};

const VMS: &str = "vms";
const FAILED_READS: &str = "failed";

pub(super) struct Folder<'a> {
    path: &'a Path,
    /// The command's own input, which no file may replace.
    ssh_config: Option<&'a Path>,
}

impl<'a> Folder<'a> {
    pub(super) fn create(path: &'a Path, ssh_config: Option<&'a Path>) -> Result<Self> {
        create_folder(path)?;
        Ok(Self { path, ssh_config })
    }

    pub(super) fn report_of(&self, host: &str) -> PathBuf {
        self.path.join(format!("{host}.json"))
    }

    pub(super) fn vms_of(&self, host: &str) -> PathBuf {
        self.path.join(VMS).join(format!("{host}.json"))
    }

    fn mark_of(&self, host: &str) -> PathBuf {
        self.path.join(FAILED_READS).join(format!("{host}.json"))
    }

    pub(super) fn mark(&self, failed: &FailedRead) -> Result<()> {
        self.write(&self.mark_of(&failed.host), failed)
    }

    /// Marks a host until it is [stored](Self::store), so that a run which is ended or fills the disk
    /// leaves no folder that looks whole.
    pub(super) fn mark_as_unwritten(&self, host: &str) -> Result<()> {
        let cause = "`hostcap collect` did not finish writing its files";
        self.mark(&FailedRead::new(host, SystemTime::now().into(), cause))
    }

    /// Writes a host's report and its VMs. Earlier VMs of the host never stay beside a new report.
    pub(super) fn store(&self, collected: &Collected) -> Result<()> {
        let host = &collected.host.name;
        match &collected.vms {
            Some(inventory) => self.write(&self.vms_of(host), inventory)?,
            None => remove(&self.vms_of(host))?,
        }
        let report = HostReport::new(collected.host.clone(), &LabelOptions::default());
        self.write(&self.report_of(host), &report)?;
        remove(&self.mark_of(host))
    }

    /// A folder named `failed` would suggest that a read failed.
    pub(super) fn remove_empty_folders(&self) {
        for name in [VMS, FAILED_READS] {
            // This fails for a folder that has files.
            let _ = fs::remove_dir(self.path.join(name));
        }
    }

    fn write(&self, file: &Path, content: &impl Serialize) -> Result<()> {
        create_folder(file.parent().unwrap_or(self.path))?;
        let json = serde_json::to_string_pretty(content)? + "\n";
        write_file(
            file,
            json.as_bytes(),
            Readers::Owner,
            self.ssh_config.as_slice(),
        )
    }
}

fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

fn remove(file: &Path) -> Result<()> {
    match fs::remove_file(file) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(())
        }
        removed => removed.with_context(|| format!("cannot remove {}", file.display())),
    }
}
