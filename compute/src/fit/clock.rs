//! Whether a host can keep a guest's time-stamp counter at its frequency.

use super::CpuCheck;
use crate::cpu::{Arch, Tsc};
use crate::fleet::Group;
use crate::vm::{Change, Clock, Finding, Platform, Topic, Verdict};

/// Whether a guest whose TSC runs at `hz` can run on a host with this TSC.
pub(super) fn keeps_frequency(platform: &Platform, tsc: Tsc, hz: u64) -> bool {
    tsc.can_run(hz) || tsc.scalable && platform.scales_tsc_up
}

/// The lowest frequency that a definition could fix and all of these hosts run, if there is one.
pub(super) fn common_frequency(platform: &Platform, groups: &[Group]) -> Option<u64> {
    let clocks = groups.iter().flat_map(Group::clocks).copied();
    let clocks: Vec<_> = clocks
        .collect::<Option<_>>()
        .filter(|_| platform.fixes_tsc)?;
    let suits_all = |hz: &u64| {
        clocks
            .iter()
            .all(|tsc| keeps_frequency(platform, *tsc, *hz))
    };
    clocks
        .iter()
        .map(|tsc| tsc.frequency_hz)
        .filter(suits_all)
        .min()
}

/// The slowest and the fastest TSC of a group, if all are known.
fn frequency_range(group: &Group) -> Option<[u64; 2]> {
    let [slowest, fastest] = [group.clocks().first()?, group.clocks().last()?];
    Some([(*slowest)?.frequency_hz, (*fastest)?.frequency_hz])
}

impl CpuCheck<'_> {
    /// Checks that every host can run every frequency from the first to the second.
    pub(super) fn check_clock(&self, range: [u64; 2], target: &Group, verdict: &mut Verdict) {
        let clash = target.clocks().iter().flatten().find_map(|tsc| {
            let hz = range
                .into_iter()
                .find(|hz| !keeps_frequency(self.demands.platform, *tsc, *hz))?;
            Some((tsc, hz))
        });
        if let Some((tsc, hz)) = clash {
            let scaling = if tsc.scalable {
                "scales only down"
            } else {
                "does not scale"
            };
            let message = format!(
                "the guest's TSC runs at {hz} Hz; the host's, at {} Hz, is over 250 ppm off and {scaling}",
                tsc.frequency_hz
            );
            verdict.block(Finding::new(
                Topic::Tsc,
                message,
                self.demands.remedy(Change::FreeTsc),
            ));
        } else if target.clocks().contains(&None) {
            let what = format!("a TSC that can run at {} Hz", range[0]);
            verdict.need(
                Topic::Tsc,
                None,
                what,
                self.demands.platform.gather_evidence,
            );
        }
    }

    /// Checks a frequency that the guest took from its source.
    pub(super) fn check_source_clock(&self, from: &Group, to: &Group, verdict: &mut Verdict) {
        match frequency_range(from) {
            _ if self.cpu.clock != Clock::OfFirstHost => {}
            Some(range) => self.check_clock(range, to, verdict),
            None => verdict.add_unknown(self.gap(
                Topic::Tsc,
                "the guest needs a fixed TSC frequency, and the source's is not known",
            )),
        }
    }

    /// For a guest that stands for any: warns if one with a fixed frequency could not move.
    pub(crate) fn warn_of_clock(&self, from: &Group, to: &Group, verdict: &mut Verdict) {
        let is_x86 = [from, to]
            .iter()
            .all(|group| group.first().arch == Arch::X86_64);
        if self.cpu.clock != Clock::Free || !is_x86 {
            return;
        }
        let Some(range) = frequency_range(from).filter(|_| !to.clocks().contains(&None)) else {
            return verdict.add_not_checked(
                self.gap(Topic::Tsc, "the TSC frequency: that of a host is not known"),
            );
        };
        let mut as_if_fixed = Verdict::default();
        self.check_clock(range, to, &mut as_if_fixed);
        if !as_if_fixed.is_yes() {
            verdict.warn(Finding::new(
                Topic::Tsc,
                "the host cannot keep the source's TSC frequency, so a guest with invtsc or Hyper-V re-enlightenment could not move",
                self.demands.remedy(Change::FreeTsc),
            ));
        }
    }
}
