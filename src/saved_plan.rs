//! The file of a saved plan, and the record of its runs beside it.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use hostcap_compute::analysis::maintain::{Entry, Progress, SavedPlan};
use hostcap_probe::input::manifest;
use serde_json::{Value, json};

use crate::output::{Readers, write_file};

/// `--status` holds the lock for a moment, which must not turn a run away.
const LOCK_ATTEMPTS: usize = 10;

/// A new ID for a plan or a run.
pub(crate) fn new_id() -> String {
    format!("{:012x}", RandomState::new().hash_one(0) >> 16)
}

pub(crate) fn read(path: &Path) -> Result<SavedPlan> {
    let documents = manifest::read::<Value>(&[path.to_owned()], &[])?;
    let [document] = &documents[..] else {
        bail!(
            "{}: it holds several documents, and a saved plan is one",
            path.display()
        );
    };
    SavedPlan::from_value(&document.value).with_context(|| path.display().to_string())
}

/// Does not replace a plan that alone can undo what its run has left.
pub(crate) fn write(path: &Path, plan: &SavedPlan, inputs: &[&Path]) -> Result<()> {
    let earlier = path
        .is_file()
        .then(|| read(path).and_then(|it| Record::of(path, &it)));
    if let Some(Ok(record)) = earlier {
        ensure!(
            !record.is_locked() && !record.read()?.1.has_open_work(),
            "--save: {} is being carried out, and `hostcap maintain` needs it to go on; choose another name",
            path.display()
        );
    }
    let json = serde_json::to_string_pretty(plan)? + "\n";
    write_file(path, json.as_bytes(), Readers::Anyone, inputs)
}

/// A line with the format's version, and then one for each event.
pub(crate) struct Record {
    pub(crate) path: PathBuf,
    header: Value,
}

/// A record that only this process may add to, until the process ends.
pub(crate) struct OpenRecord {
    path: PathBuf,
    file: File,
}

impl Record {
    /// Every name of one file has the same record, and a new plan under an old name has a new one.
    pub(crate) fn of(path: &Path, plan: &SavedPlan) -> Result<Self> {
        let waves = Vec::from_iter(plan.approved()?.drain.waves.into_iter().map(|it| it.hosts));
        let real = path.canonicalize().ok().filter(|real| real.is_file());
        let real = real.with_context(|| {
            format!(
                "{}: a plan must be a file, since its record is kept beside it",
                path.display()
            )
        })?;
        Ok(Self {
            path: real.with_file_name(format!("hostcap-plan-{}.record", plan.id)),
            header: json!({"apiVersion": SavedPlan::API_VERSION, "kind": "MaintenanceRecord", "plan": plan.id, "waves": waves}),
        })
    }

    /// Whether a run is at work.
    pub(crate) fn is_locked(&self) -> bool {
        File::open(&self.path)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// A last line without its end was being written when a run died, and was never acted on.
    fn whole_lines(&self) -> Result<Vec<u8>> {
        let mut bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.with_context(|| format!("cannot read {}", self.path.display()))?,
        };
        bytes.truncate(
            bytes
                .iter()
                .rposition(|it| *it == b'\n')
                .map_or(0, |at| at + 1),
        );
        Ok(bytes)
    }

    pub(crate) fn read(&self) -> Result<(Vec<Entry>, Progress)> {
        let (bytes, mut entries, mut progress) =
            (self.whole_lines()?, Vec::new(), Progress::default());
        for (line, number) in bytes.split_inclusive(|it| *it == b'\n').zip(1..) {
            let place = || format!("{}, line {number}", self.path.display());
            if number == 1 {
                let header: Value = serde_json::from_slice(line).with_context(place)?;
                ensure!(
                    header == self.header,
                    "{}: the plan's waves have been changed since its record was begun, or that is of another hostcap",
                    place()
                );
                continue;
            }
            let entry = serde_json::from_slice(line).with_context(place)?;
            progress.add(&entry);
            entries.push(entry);
        }
        Ok((entries, progress))
    }

    /// `None` if another run has it.
    pub(crate) fn open(&self) -> Result<Option<OpenRecord>> {
        let failure = || format!("cannot write {}", self.path.display());
        let file = File::options()
            .create(true)
            .append(true)
            .open(&self.path)
            .with_context(failure)?;
        for _ in 0..LOCK_ATTEMPTS {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(50)),
                Err(error) => return Err(error).with_context(failure),
                Ok(()) => {
                    let length = self.whole_lines()?.len() as u64;
                    file.set_len(length).with_context(failure)?;
                    let mut open = OpenRecord {
                        path: self.path.clone(),
                        file,
                    };
                    if length == 0 {
                        open.add(&self.header)?;
                        // The file's name must outlast a power cut too.
                        let folder = self.path.parent().and_then(|it| File::open(it).ok());
                        drop(folder.map(|it| it.sync_all()));
                    }
                    return Ok(Some(open));
                }
            }
        }
        Ok(None)
    }
}

impl OpenRecord {
    /// Returns once the line is on the disk.
    pub(crate) fn add(&mut self, line: &impl serde::Serialize) -> Result<()> {
        let written = self
            .file
            .write_all((serde_json::to_string(line)? + "\n").as_bytes());
        (written.and_then(|()| self.file.sync_data()))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
