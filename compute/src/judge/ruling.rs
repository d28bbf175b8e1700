//! What one part of a VM says of all hosts.

use super::host_set::Partition;
use super::{HostId, HostSet};
use crate::vm::{Remedy, Verdict};

/// Sets of hosts, each with findings. The sets may overlap, and a host in none has no finding.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ruling {
    /// What was not checked makes an answer unknown.
    is_strict: bool,
    pub(super) entries: Vec<(HostSet, Verdict)>,
}

impl Ruling {
    pub(super) fn new(is_strict: bool) -> Self {
        Self {
            is_strict,
            entries: Vec::new(),
        }
    }

    /// Gives all of `hosts` the findings of the first, which are worded only if there is one.
    pub(super) fn add(&mut self, hosts: &HostSet, check: impl FnOnce(HostId, &mut Verdict)) {
        let Some(first) = hosts.first() else { return };
        let mut verdict = Verdict::default();
        check(first, &mut verdict);
        if verdict == Verdict::default() {
            return;
        }
        let verdict = verdict.strict_if(self.is_strict);
        match self.entries.iter_mut().find(|(_, known)| *known == verdict) {
            Some((known, _)) => *known |= hosts,
            None => self.entries.push((hosts.clone(), verdict)),
        }
    }

    /// Checks one host of each class among `hosts`.
    pub(super) fn add_by(
        &mut self,
        classes: &Partition,
        hosts: &HostSet,
        check: impl Fn(HostId, &mut Verdict),
    ) {
        for (_, alike) in classes.divide(hosts) {
            self.add(&alike, &check);
        }
    }

    /// The same findings, with another remedy for all that blocks these hosts.
    pub(super) fn with_remedy(&self, mended: &HostSet, remedy: &Remedy) -> Self {
        let mut ruling = Self::new(self.is_strict);
        for (hosts, verdict) in &self.entries {
            ruling.add(&(hosts - mended), |_, it| it.clone_from(verdict));
            ruling.add(&(hosts & mended), |_, it| *it = verdict.with_remedy(remedy));
        }
        ruling
    }

    /// The same findings, on other hosts.
    pub(crate) fn map_hosts(mut self, map: impl Fn(&HostSet) -> HostSet) -> Self {
        self.entries
            .iter_mut()
            .for_each(|(hosts, _)| *hosts = map(hosts));
        self
    }
}
