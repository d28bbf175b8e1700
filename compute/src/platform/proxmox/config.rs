//! The syntax of a Proxmox VM's file: its settings, then its pending changes and snapshots.

use std::collections::{BTreeMap, BTreeSet};

use crate::platform::problem::Problem;
use crate::text::before_comment;
use crate::text::omission::{SHORTENED, trails_off};

/// Each setting's value, with the number of its line.
pub(super) type Section<'t> = BTreeMap<&'t str, (usize, &'t str)>;

/// At least one of these is in the file of any VM or container.
const TELLING_KEYS: [&str; 7] = [
    "boot", "cores", "cpu", "memory", "ostype", "rootfs", "smbios1",
];

/// One VM's file.
#[derive(Default)]
pub(super) struct Config<'t> {
    pub(super) current: Section<'t>,
    /// What the next start applies.
    pub(super) pending: Section<'t>,
    /// Each with its name.
    pub(super) snapshots: Vec<(&'t str, Section<'t>)>,
    /// The first line that ends in a comment, which was read without it.
    pub(super) commented_line: Option<usize>,
}

/// The parts of `a,b=c`; one without a key gets `default_key`.
pub(super) fn properties<'t>(
    text: &'t str,
    default_key: &'t str,
) -> impl Iterator<Item = (&'t str, &'t str)> {
    let parts = text
        .split(',')
        .map(str::trim)
        .filter(|part| !part.is_empty());
    parts.map(move |part| part.split_once('=').unwrap_or((default_key, part)))
}

pub(super) fn property<'t>(text: &'t str, default_key: &'t str, key: &str) -> Option<&'t str> {
    properties(text, default_key)
        .find(|(name, _)| *name == key)
        .map(|(_, value)| value)
}

/// Whether a value is one of Proxmox's words for yes.
pub(super) fn is_on(value: &str) -> bool {
    ["1", "on", "yes", "true"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word))
}

/// The lines that are no comments, with their numbers.
pub(super) fn statements(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim_start().starts_with('#'))
}

/// Whether a text has a setting that only the file of a VM or of a container has.
pub(crate) fn has_vm_settings(text: &str) -> bool {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .any(|(key, value)| TELLING_KEYS.contains(&key) && !value.trim().is_empty())
}

impl<'t> Config<'t> {
    pub(super) fn parse(text: &'t str) -> Result<Self, Problem> {
        let is_shortened = |line: &str| trails_off(line) && !line.starts_with("description:");
        if let Some(at) = text.lines().position(is_shortened) {
            return Err(Problem::at_line(at + 1, SHORTENED));
        }
        let mut sections = vec![(None, Section::new())];
        let mut titles = BTreeSet::new();
        let lines = statements(text).map(|(number, line)| (number, line.trim()));
        let mut commented_line = None;
        for (number, line) in lines.filter(|(_, line)| !line.is_empty()) {
            let is_free_text = line.starts_with("description:") || line.starts_with("lxc.");
            let bare = before_comment(line, &["#", "//"]).filter(|_| !is_free_text);
            commented_line = commented_line.or(bare.and(Some(number)));
            let line = bare.unwrap_or(line);
            if let Some(title) = line
                .strip_prefix('[')
                .and_then(|rest| rest.strip_suffix(']'))
            {
                // The settings below any other title would be taken for a snapshot's, and go unjudged.
                if !title
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_-:".contains(c))
                {
                    let cause = "that is no title of a snapshot; if lines were cut out here, give all of them";
                    return Err(Problem::at_line(number, cause));
                }
                if !titles.insert(title) {
                    return Err(joined(number, &format!("{line} occurs twice")));
                }
                sections.push((Some(title), Section::new()));
                continue;
            }
            // A container's file may have LXC's own settings, each any number of times.
            if let Some(rest) = line.strip_prefix("lxc.") {
                let key =
                    &line[..line.len() - rest.trim_start_matches(|c| !": =".contains(c)).len()];
                sections
                    .last_mut()
                    .and_then(|(_, it)| it.insert(key, (number, "")));
                continue;
            }
            let is_key = |key: &str| {
                key.starts_with(|c: char| c.is_ascii_lowercase())
                    && key
                        .chars()
                        .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c))
            };
            let Some((key, value)) = line.split_once(':').filter(|(key, _)| is_key(key)) else {
                let cause = "expected `key: value`, as in a Proxmox VM's file or the output of `qm config VMID`";
                return Err(Problem::at_line(number, cause));
            };
            if let Some((title, section)) = sections.last_mut() {
                if section.insert(key, (number, value.trim())).is_some() {
                    return Err(joined(number, &format!("{key} is given twice")));
                }
                if let Some(title) = title.filter(|title| !can_hold(title, key)) {
                    return Err(joined(
                        number,
                        &format!("{key} does not belong under [{title}]"),
                    ));
                }
            }
        }
        let mut config = Self {
            commented_line,
            ..Self::default()
        };
        for (title, section) in sections {
            match title {
                None => config.current = section,
                Some(title) if is_pending(title) => config.pending = section,
                Some(title) if title.starts_with("special:") => {}
                Some(title) => config.snapshots.push((title, section)),
            }
        }
        if text.trim().is_empty() {
            return Err(Problem::at_line(1, "the file is empty"));
        }
        config.check_is_a_vm()?;
        Ok(config)
    }

    /// The settings once the pending changes are applied.
    pub(super) fn next(&self) -> Section<'t> {
        let mut next = self.current.clone();
        next.extend(&self.pending);
        let deleted = next.remove("delete").map_or("", |(_, keys)| keys);
        for key in deleted.split([',', ';', ' ']) {
            next.remove(key.trim_start_matches('!'));
        }
        next
    }

    /// Why a file that Proxmox wrote seems to lack its end. Proxmox sorts the settings, ends each
    /// line, and gives every new VM a `vmgenid`.
    pub(super) fn sign_of_cut(&self, text: &str) -> Option<String> {
        let (last, _) = self.current.last_key_value()?;
        let is_sorted = self.current.values().is_sorted_by_key(|(line, _)| line);
        if !is_sorted
            || self.is_container()
            || !self.pending.is_empty()
            || !self.snapshots.is_empty()
        {
            return None;
        }
        let boot = self.current.get("boot").map(|(_, value)| *value);
        let order = boot.and_then(|value| property(value, "legacy", "order"));
        let mut devices = order.into_iter().flat_map(|order| order.split(';'));
        if let Some(device) = devices.find(|device| device > last) {
            return Some(format!(
                "its file ends before {device}, which it boots from"
            ));
        }
        let is_proxmoxs = order.is_some() || self.current.contains_key("meta");
        (is_proxmoxs && *last < "vmgenid" && !text.ends_with('\n'))
            .then(|| "its file ends within a line".to_owned())
    }

    pub(super) fn is_container(&self) -> bool {
        self.current.contains_key("rootfs")
    }

    fn check_is_a_vm(&self) -> Result<(), Problem> {
        if !TELLING_KEYS
            .iter()
            .any(|key| self.current.contains_key(key))
        {
            let cause = "it holds no manifest, no libvirt XML and no setting of a Proxmox VM";
            return Err(Problem::at_line(1, cause));
        }
        Ok(())
    }
}

/// Whether Proxmox ever writes `key` in this section. A snapshot has every setting, so a second
/// VM's file after one repeats a key; after the other sections it need not.
fn can_hold(title: &str, key: &str) -> bool {
    if title.starts_with("special:") {
        !TELLING_KEYS.contains(&key) || key == "ostype"
    } else {
        !is_pending(title) || !["meta", "name"].contains(&key)
    }
}

fn is_pending(title: &str) -> bool {
    title.eq_ignore_ascii_case("pending") || title == "pve:pending"
}

fn joined(line: usize, fault: &str) -> Problem {
    let advice = "if the files of several VMs were joined, give each by itself, or their folder";
    Problem::at_line(line, format!("{fault}; {advice}"))
}
