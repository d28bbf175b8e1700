//! Applies the rules about what a VM is attached to, once for each distinct part and kind of host.

use std::sync::Arc;

use super::rules::copies::copies_of;
use super::rules::files::{Located, reach};
use super::rules::networks;
use super::rules::passage::Passage;
use super::ruling::Ruling;
use super::{Cache, HostId, HostSet, Judge, VmId};
use crate::vm::{Attachment, Demands, HostLimit, Platform};

/// The rulings on parts, by the part, its platform and the class of the source.
pub(super) type PartRulings = Cache<(Attachment, &'static Platform, Option<usize>), Ruling>;

impl Judge<'_> {
    /// Adds the rulings for a start, or for a move of a VM that was found on `first`. What is the
    /// VM's alone goes into `own`.
    pub(super) fn rule_on_attachments(
        &self,
        demands: &Demands,
        first: Option<HostId>,
        own: &mut Ruling,
        rulings: &mut Vec<Arc<Ruling>>,
    ) {
        let (hosts, attachments) = (&self.hosts, &demands.attachments);
        let from = first.map(|id| hosts.host(id));
        let passage = |id| self.passage(demands, first, id);
        let parts = attachments.parts.iter();
        rulings.extend(parts.map(|part| self.ruling_on_part(part, demands, first)));
        for file in &attachments.files {
            let source = from.map(|from| Located::on(from, file));
            let reach = |id| reach(file, source.as_ref(), hosts.host(id));
            for (reach, alike) in hosts.targets.divide_by(reach) {
                own.add(&alike, |id, verdict| {
                    passage(id).word_reach(file, reach, verdict)
                });
            }
        }
        let copies = from.map_or(Vec::new(), |from| copies_of(attachments, from));
        for (space, _) in &copies {
            let has_room = |id| {
                let beside = copies
                    .iter()
                    .filter(|(other, _)| space.is_one_with(other, hosts.host(id)));
                let bytes: Option<u128> = beside.map(|(_, bytes)| bytes.map(u128::from)).sum();
                Some(u128::from(space.free_on(hosts.host(id))?) >= bytes?)
            };
            for (has_room, alike) in hosts.targets.divide_by(has_room) {
                own.add(&alike, |id, verdict| {
                    passage(id).word_room(space, has_room, verdict)
                });
            }
        }
    }

    /// Whether a move from this host copies some of a VM's disks.
    pub(crate) fn copies_disks(&self, vm: VmId, from: HostId) -> bool {
        !copies_of(
            &self.vm(vm).live_demands().attachments,
            self.hosts.host(from),
        )
        .is_empty()
    }

    pub(super) fn rule_on_limit(&self, limit: &HostLimit, ruling: &mut Ruling) {
        let is_closed = |id| self.hosts.host(id).is_among(&limit.hosts) != limit.allows_only;
        ruling.add(&self.hosts.targets.filter(is_closed), |_, it| {
            it.block(limit.finding.clone())
        });
    }

    /// The ruling on one part of `demands`, which all VMs with that part share.
    pub(super) fn ruling_on_part(
        &self,
        part: &Attachment,
        demands: &Demands,
        first: Option<HostId>,
    ) -> Arc<Ruling> {
        let source = first.map(|id| self.hosts.attachments().class_of(id));
        let key = (part.clone(), demands.guest.platform, source);
        let passage = |id| self.passage(demands, first, id);
        (self.parts).get(&key, || self.rule_on_part(part, first.is_some(), passage))
    }

    fn passage(&self, demands: &Demands, first: Option<HostId>, to: HostId) -> Passage<'_> {
        Passage {
            from: first.map(|id| self.hosts.host(id)),
            to: self.hosts.host(to),
            platform: demands.guest.platform,
            assumed: &self.assumed,
        }
    }

    fn rule_on_part<'p>(
        &self,
        part: &Attachment,
        is_move: bool,
        passage: impl Fn(HostId) -> Passage<'p>,
    ) -> Ruling {
        let (mut ruling, hosts) = (self.ruling(), &self.hosts);
        let (classes, targets) = (hosts.attachments(), &hosts.targets);
        let among = |names| targets.filter(|id| hosts.host(id).is_among(names));
        match part {
            Attachment::Volume(volume) if volume.needed_for.includes(is_move) => {
                ruling.add_by(classes, targets, |id, it| {
                    passage(id).check_volume(volume, it)
                });
            }
            Attachment::Nic(nic) => {
                let inside = nic
                    .defined_on
                    .iter()
                    .flatten()
                    .map(among)
                    .next()
                    .unwrap_or_else(HostSet::default);
                for hosts in [targets - &inside, inside] {
                    ruling.add_by(classes, &hosts, |id, it| passage(id).check_nic(nic, it));
                }
            }
            Attachment::Facility(kind, name) => {
                ruling.add_by(classes, targets, |id, it| {
                    passage(id).check_facility(*kind, name, it)
                });
            }
            Attachment::Limit(limit) if limit.holds_for.includes(is_move) => {
                self.rule_on_limit(limit, &mut ruling);
            }
            Attachment::Listener(address) if is_move => {
                ruling.add(targets, |_, it| {
                    it.add_unknown(networks::doubt_listener(address))
                });
            }
            Attachment::Volume(_)
            | Attachment::Limit(_)
            | Attachment::Listener(_)
            | Attachment::Server(_) => {}
        }
        ruling
    }
}
