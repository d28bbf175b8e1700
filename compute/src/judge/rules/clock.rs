//! Whether a host can keep a guest's time-stamp counter at its frequency.

use super::cpu::CpuCheck;
use crate::cpu::{Arch, Tsc};
use crate::host::Host;
use crate::vm::{Change, Clock, Finding, Platform, Topic, Verdict};

/// Whether a guest whose TSC runs at `hz` can run on a host with this TSC.
pub(in crate::judge) fn keeps_frequency(platform: &Platform, tsc: Tsc, hz: u64) -> bool {
    tsc.can_run(hz) || tsc.scalable && platform.scales_tsc_up
}

/// The lowest frequency that a definition could fix and all of these hosts run, if there is one.
pub(in crate::judge) fn common_frequency(
    platform: &Platform,
    clocks: &[Option<Tsc>],
) -> Option<u64> {
    let clocks = clocks.iter().copied().collect::<Option<Vec<_>>>();
    let clocks = clocks.filter(|_| platform.fixes_tsc)?;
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

impl CpuCheck<'_> {
    /// Checks that a host can run a guest's TSC at `hz`.
    pub(super) fn check_clock(&self, hz: u64, target: &Host, verdict: &mut Verdict) {
        if let Some(tsc) = target
            .tsc
            .filter(|tsc| !keeps_frequency(self.demands.platform, *tsc, hz))
        {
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
        } else if target.tsc.is_none() {
            let what = format!("a TSC that can run at {hz} Hz");
            verdict.need(
                Topic::Tsc,
                None,
                what,
                self.demands.platform.gather_evidence,
            );
        }
    }

    /// Checks a frequency that the guest took from its source.
    pub(in crate::judge) fn check_source_clock(
        &self,
        from: &Host,
        to: &Host,
        verdict: &mut Verdict,
    ) {
        match from.tsc {
            _ if self.cpu.clock != Clock::OfFirstHost => {}
            Some(tsc) => self.check_clock(tsc.frequency_hz, to, verdict),
            None => verdict.add_unknown(self.missing_evidence(
                Topic::Tsc,
                "the guest needs a fixed TSC frequency, and the source's is not known",
            )),
        }
    }

    /// For a guest that stands for any: warns if one with a fixed frequency could not move.
    pub(in crate::judge) fn warn_of_clock(&self, from: &Host, to: &Host, verdict: &mut Verdict) {
        let is_x86 = [from, to].iter().all(|host| host.arch == Arch::X86_64);
        if self.cpu.clock != Clock::Free || !is_x86 {
            return;
        }
        let Some(tsc) = from.tsc.filter(|_| to.tsc.is_some()) else {
            return verdict.add_not_checked(
                self.missing_evidence(Topic::Tsc, "whether the target can keep the guest's clock rate: the TSC frequency of a host is not known"),
            );
        };
        let mut as_if_fixed = Verdict::default();
        self.check_clock(tsc.frequency_hz, to, &mut as_if_fixed);
        if !as_if_fixed.is_yes() {
            verdict.warn(Finding::new(
                Topic::Tsc,
                "the host cannot keep the source's TSC frequency, so a guest with invtsc or Hyper-V re-enlightenment could not move",
                self.demands.remedy(Change::FreeTsc),
            ));
        }
    }
}
