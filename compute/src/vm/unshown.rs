//! The disks and networks that a definition names, and that no evidence of a host shows.

use super::{Finding, Topic, Verdict};
use crate::fleet::Assumed;

/// Things that a VM's definition names, and that a target must have as well. They leave a move
/// unknown and a start unchecked, unless the user vouches for them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Unshown {
    named: Vec<(Assumed, Finding)>,
    /// The rules of its cluster that were not given. No definition names these, so they only go unchecked.
    pub(crate) cluster_rules: Option<Finding>,
}

impl Unshown {
    /// Records a disk. `doubt` completes "nothing shows that", and `look` says what would show it.
    pub(crate) fn add_storage(&mut self, doubt: &str, name: &str, look: &str) {
        self.add(Assumed::Storage, Topic::Storage, doubt, name, look);
    }

    /// As [`add_storage`](Self::add_storage), for a network.
    pub(crate) fn add_network(&mut self, doubt: &str, name: &str, look: &str) {
        self.add(Assumed::Networks, Topic::Network, doubt, name, look);
    }

    /// Records a fixed TCP port that the VM listens on. `setting` is what gives it that port.
    pub(crate) fn add_port(&mut self, setting: &str) {
        let look = "take the fixed ports out, or have libvirt choose them, and restart the VM";
        self.add_network("its TCP ports are free on other hosts", setting, look);
    }

    fn add(&mut self, kind: Assumed, topic: Topic, doubt: &str, name: &str, look: &str) {
        let remedy = format!("{look}; or vouch for it with --assume {kind}");
        let finding = Finding::new(topic, format!("nothing shows that {doubt}"), remedy);
        self.push(kind, finding.about(name));
    }

    /// Records any finding that an assumption of this kind lifts.
    pub(crate) fn push(&mut self, kind: Assumed, finding: Finding) {
        let mut known = self.named.iter_mut().map(|(_, known)| known);
        match known.find(|known| known.message == finding.message) {
            Some(known) => known.absorb(&finding),
            None => self.named.push((kind, finding)),
        }
    }

    /// What they add to the verdict on a move.
    pub(crate) fn on_move(&self, assumed: &[Assumed]) -> Verdict {
        let mut verdict = Verdict::default();
        let open = self
            .named
            .iter()
            .filter(|(kind, _)| !assumed.contains(kind));
        open.for_each(|(_, finding)| verdict.add_unknown(finding.clone()));
        if !assumed.contains(&Assumed::Cluster) {
            verdict.not_checked.extend(self.cluster_rules.clone());
        }
        verdict
    }

    /// What they add to the verdict on a start.
    pub(crate) fn on_start(&self, assumed: &[Assumed]) -> Verdict {
        let open = self
            .named
            .iter()
            .filter(|(kind, _)| !assumed.contains(kind));
        let gaps = open.map(|(kind, finding)| Finding {
            doubts_unless: Some(*kind),
            ..finding.clone()
        });
        Verdict {
            not_checked: gaps.collect(),
            ..Verdict::default()
        }
    }
}
