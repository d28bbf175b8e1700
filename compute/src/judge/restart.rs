//! What a cold restart does for a VM whose definition differs from what it runs with.

use itertools::Itertools;

use super::{HostId, HostSet, Judge, Outlook, VmId};
use crate::cpu::Vendor;
use crate::vm::{Answer, Remedy};

/// The refusals of a move that need no further change of the definition, but only a restart.
pub(super) struct Mending {
    /// The hosts that would then take the VM.
    pub(super) freed: HostSet,
    /// The hosts whose objections to the running CPU would then be gone, or of no concern.
    pub(super) of_cpu: HostSet,
    pub(super) remedy: Remedy,
}

impl<'j> Judge<'j> {
    /// Whether a VM would start again once it is powered off. Only a scheduler would try other hosts.
    pub(crate) fn can_restart(&self, vm: VmId, starts: &Outlook) -> Answer {
        let home = self
            .host_of(vm)
            .filter(|_| !self.vm(vm).demands.guest.runs_in_pod());
        let at_home = home.and_then(|home| starts.best_of(&HostSet::from_iter([home])));
        at_home.unwrap_or_else(|| starts.answer())
    }

    /// The vendors of a VM's host and of its next start, if a scheduler has to choose another's.
    pub(crate) fn vendor_change(&self, vm: VmId, starts: &Outlook) -> Option<[&'j Vendor; 2]> {
        let is_scheduled = self.vm(vm).demands.guest.runs_in_pod();
        let vendor = |id| self.hosts.host(id).vendor();
        let from = vendor(self.host_of(vm).filter(|_| is_scheduled)?)?;
        let to = starts
            .takers()
            .iter()
            .map(vendor)
            .all_equal_value()
            .ok()??;
        (from != to).then_some([from, to])
    }

    /// How to put a changed definition into effect, unless the VM might then stay down.
    pub(crate) fn restart_remedy(&self, vm: VmId, starts: &Outlook) -> Remedy {
        match self.can_restart(vm, starts) {
            Answer::Yes => return self.cold_start(vm, starts).into(),
            Answer::Unknown => "keep it running until it is known to start as it is now defined",
            Answer::No => "keep it running, as it would not start again; mend its definition first",
        }
        .into()
    }

    fn cold_start(&self, vm: VmId, starts: &Outlook) -> String {
        let restart = self.vm(vm).demands.guest.platform.cold_start;
        match self.vendor_change(vm, starts) {
            Some([from, to]) => format!("{restart}, which takes it from {from} to {to} hosts"),
            None => restart.to_owned(),
        }
    }

    /// The remedy for a VM that cannot move, if its changed definition could go to one of `targets`.
    pub(crate) fn freeing_restart(
        &self,
        vm: VmId,
        source: HostId,
        targets: &HostSet,
    ) -> Option<Remedy> {
        let mending = self.mending(vm, source)?;
        mending.freed.meets(targets).then_some(mending.remedy)
    }

    /// `None` if a restart changes nothing, or might leave the VM down.
    pub(super) fn mending(&self, vm: VmId, source: HostId) -> Option<Mending> {
        let definition = self.vm(vm);
        let (live, next) = (definition.live.as_ref()?, &definition.demands);
        // The source may be a host as it was before a change, and the start is judged after that.
        let home = Some(source)
            .filter(|it| self.hosts.targets.contains(*it))
            .or_else(|| self.hosts.find(&self.hosts.host(source).name))?;
        let starts = self.starts(vm);
        let stays = starts.takers().contains(home);
        if !stays && (!next.guest.runs_in_pod() || starts.takers().is_empty()) {
            return None;
        }
        let has_other_cpu = definition.restart_pending && live.guest.cpu != next.guest.cpu;
        let restart = self.cold_start(vm, &starts);
        let mut mending = Mending {
            freed: HostSet::default(),
            of_cpu: HostSet::default(),
            remedy: format!("{restart}, as its definition no longer has that obstacle").into(),
        };
        if !starts.suit_cpu().contains(home) {
            let hosts = self.hosts.some_names(starts.takers(), 3);
            mending.remedy = format!(
                "{restart}; its definition has changed already, and starts only on {hosts}"
            )
            .into();
            mending.of_cpu = self.hosts.targets.clone();
            return has_other_cpu.then_some(mending);
        }
        let moves = self.moves_as(vm, next, source);
        // Only the status shows a reported obstacle, so the definition may well have it too.
        if stays && !live.has_reported_blocker {
            mending.freed = moves.other_takers();
        }
        mending.of_cpu = match has_other_cpu {
            true => moves.suit_cpu(),
            false => mending.freed.clone(),
        };
        Some(mending)
    }
}
