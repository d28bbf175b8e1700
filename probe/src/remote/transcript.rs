//! What `remote.sh` printed: a host's files, and the answers of its programs.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use super::address::without_credentials;
use crate::decode::system::Files;

pub(super) struct Transcript<'a> {
    /// Each path's content, or why there is none. A directory has no content.
    files: BTreeMap<&'a str, Result<&'a str, ErrorKind>>,
    /// By the name that the script gave each question: the output, or the program's complaint.
    answers: BTreeMap<&'a str, Result<&'a str, &'a str>>,
}

impl<'a> Transcript<'a> {
    /// Each record starts with a line of the mark, a kind and a name. Anything before the first
    /// mark comes from the user's login scripts.
    pub(super) fn parse(output: &'a str, mark: &str) -> Result<Self, String> {
        let (mut files, mut answers) = (BTreeMap::new(), BTreeMap::new());
        for record in output.split(&format!("\n{mark} ")).skip(1) {
            let (header, body) = record.split_once('\n').unwrap_or((record, ""));
            match header.split_once(' ').unwrap_or((header, "")) {
                ("end", _) => return Ok(Self { files, answers }),
                ("answer", name) => drop(answers.insert(name, Ok(body))),
                ("refusal", name) => drop(answers.insert(name, Err(body))),
                ("file" | "entry", path) => drop(files.insert(path, Ok(body))),
                ("denied", path) => drop(files.insert(path, Err(ErrorKind::PermissionDenied))),
                (_, path) => drop(files.insert(path, Err(ErrorKind::Other))),
            }
        }
        Err("the script did not run to its end; the account needs to run sh".to_owned())
    }

    /// A program's output or its complaint in one line; `None` if the script did not ask.
    pub(super) fn answer(&self, name: &str) -> Option<Result<&'a str, String>> {
        Some(self.answers.get(name)?.map_err(|complaint| {
            let mut lines = complaint
                .lines()
                .map(|line| line.trim().trim_start_matches("error: "));
            let last = lines.rfind(|line| !line.is_empty());
            let words = last.unwrap_or("no answer").split(' ');
            Vec::from_iter(words.map(without_credentials)).join(" ")
        }))
    }

    /// The output of a program that succeeded.
    pub(super) fn output(&self, name: &str) -> Option<&'a str> {
        self.answer(name)?.ok()
    }
}

impl Files for Transcript<'_> {
    fn read(&self, path: &str) -> io::Result<String> {
        if let Some(content) = self.files.get(path) {
            return Ok((*content)?.to_owned());
        }
        // What lies in a directory that could not be read is not known to be missing.
        let mut parents = path.match_indices('/').map(|(at, _)| &path[..at]);
        let failure = parents.find_map(|parent| self.files.get(parent)?.err());
        Err(failure.unwrap_or(ErrorKind::NotFound).into())
    }

    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let prefix = format!("{path}/");
        let below = self.files.range(prefix.as_str()..);
        let below = below.map_while(|(found, _)| found.strip_prefix(&prefix));
        let names: BTreeSet<_> = below.filter_map(|rest| rest.split('/').next()).collect();
        if names.is_empty() {
            self.read(path)?;
        }
        Ok(names.into_iter().map(str::to_owned).collect())
    }

    fn link(&self, path: &str) -> io::Result<PathBuf> {
        Ok(self.read(path)?.trim_end().into())
    }

    fn find(&self, path: &str) -> io::Result<()> {
        self.list(path).map(drop)
    }

    fn display(&self, path: &str) -> String {
        format!("/{path}")
    }

    fn is_whole(&self) -> bool {
        true
    }
}
