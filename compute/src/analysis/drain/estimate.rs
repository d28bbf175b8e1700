//! How long a plan takes, and which of its moves run together.

use std::collections::BTreeMap;
use std::num::{NonZeroU64, NonZeroUsize};

use foldhash::HashMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PlannedMove, Rebalance, Wave};
use crate::fleet::Fleet;

/// What a move takes beside its copying: to prepare the target, and to switch over.
const MOVE_SECONDS: u64 = 15;
/// What a guest takes to shut down, and again to boot.
const POWER_SECONDS: u64 = 60;
/// KubeVirt's defaults, in the cluster and from one node.
const KUBEVIRT_LIMITS: [u32; 2] = [5, 2];
/// Proxmox and libvirt have no limits of their own. Two moves from one host only share its link.
const OWN_LIMITS: [usize; 2] = [8, 1];

/// What an estimate cannot read from the fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pace {
    /// The speed of each host's link for migrations.
    pub megabits_per_second: NonZeroU64,
    /// From the moment that a host is empty until it is back.
    pub host_seconds: u64,
    /// The most moves that leave one host together. It never raises KubeVirt's own limit.
    pub parallel: Option<NonZeroUsize>,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            megabits_per_second: NonZeroU64::MIN.saturating_add(9_999),
            host_seconds: 15 * 60,
            parallel: None,
        }
    }
}

/// How long a window takes, and what that figure assumes. Memory counts as copied once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    /// The whole window.
    pub seconds: u64,
    /// The longest time for which a VM or a container is down; 0 if none is.
    pub longest_downtime_seconds: u64,
    /// The speed of each host's link, which its moves share.
    pub megabits_per_second: u64,
    /// From the moment that a host is empty until it is back.
    pub host_seconds: u64,
    /// What each move takes beside its copying.
    pub move_seconds: u64,
    /// What a guest takes to shut down, and again to boot.
    pub power_seconds: u64,
    /// The most moves that run together.
    pub parallel_moves: usize,
    /// The most that leave one host together.
    pub parallel_moves_per_host: usize,
    /// The moves that copy a disk of unknown size. Only their memory counts.
    pub moves_of_unknown_size: usize,
}

impl Estimate {
    /// Also gives each wave and each shutdown its time.
    pub(super) fn of(
        fleet: &Fleet,
        pace: Pace,
        waves: &mut [Wave],
        rebalance: Option<&mut Rebalance>,
    ) -> Self {
        let asked = pace.parallel.map(NonZeroUsize::get);
        let [in_all, per_host] = if fleet.hosts().any(|host| host.node.is_some()) {
            let limits = fleet.policies().parallel_migrations;
            let [in_all, per_host] = limits.unwrap_or(KUBEVIRT_LIMITS).map(|it| it as usize);
            [in_all, per_host.min(asked.unwrap_or(per_host))]
        } else {
            OWN_LIMITS.map(|limit| limit.max(asked.unwrap_or(limit)))
        };
        let mut estimate = Self {
            seconds: 0,
            longest_downtime_seconds: 0,
            megabits_per_second: pace.megabits_per_second.get(),
            host_seconds: pace.host_seconds,
            move_seconds: MOVE_SECONDS,
            power_seconds: POWER_SECONDS,
            parallel_moves: in_all.max(1),
            parallel_moves_per_host: per_host.max(1),
            moves_of_unknown_size: 0,
        };
        for wave in waves {
            wave.seconds = estimate.add_wave(wave);
            estimate.seconds = estimate.seconds.saturating_add(wave.seconds);
        }
        if let Some(rebalance) = rebalance {
            rebalance.seconds = estimate.add_moves(&rebalance.moves);
            estimate.seconds = estimate.seconds.saturating_add(rebalance.seconds);
        }
        estimate
    }

    fn add_wave(&mut self, wave: &mut Wave) -> u64 {
        let restart = 2 * POWER_SECONDS;
        let (mut restarts, mut stops) = (0, 0);
        for shutdown in &mut wave.shut_down {
            let (phase, away) = match shutdown.at_once {
                true => (&mut restarts, 0),
                false => (&mut stops, self.host_seconds),
            };
            (*phase, shutdown.seconds) = (restart, away.saturating_add(restart));
            self.longest_downtime_seconds = self.longest_downtime_seconds.max(shutdown.seconds);
        }
        let returns = Vec::from_iter(wave.moves.iter().filter(|it| it.returns).cloned());
        let (moves, returns) = (self.add_moves(&wave.moves), self.add_moves(&returns));
        [moves, restarts, stops, self.host_seconds, returns]
            .into_iter()
            .fold(0, u64::saturating_add)
    }

    /// A batch lasts as long as its slowest move, and a link is shared evenly.
    fn add_moves(&mut self, moves: &[PlannedMove]) -> u64 {
        self.moves_of_unknown_size += moves.iter().filter(|it| it.bytes.is_none()).count();
        let mut seconds: u64 = 0;
        for batch in self.batches(moves) {
            let leaving = batch.iter().counts_by(|it| it.from);
            let arriving = batch.iter().counts_by(|it| it.to);
            let of_move = |planned: &&PlannedMove| {
                let own = self.seconds_of(planned, leaving[planned.from].max(arriving[planned.to]));
                if !planned.restart {
                    return own;
                }
                let down = own.saturating_add(2 * POWER_SECONDS);
                self.longest_downtime_seconds = self.longest_downtime_seconds.max(down);
                down
            };
            seconds = seconds.saturating_add(batch.iter().map(of_move).max().unwrap_or(0));
        }
        seconds
    }

    /// How long a move takes, if so many share its link.
    pub(crate) fn seconds_of(&self, planned: &PlannedMove, sharing: usize) -> u64 {
        let bytes = (planned.bytes).unwrap_or_else(|| planned.definition.live_memory());
        let megabits = (bytes / 125_000).saturating_mul(sharing as u64);
        megabits
            .div_ceil(self.megabits_per_second)
            .saturating_add(MOVE_SECONDS)
    }

    /// Divides moves into those that run together, within the limits and one step at a time. A VM
    /// that is taken along joins the batch of the move before it.
    pub(crate) fn batches<'m, 'a>(
        &self,
        moves: &'m [PlannedMove<'a>],
    ) -> Vec<Vec<&'m PlannedMove<'a>>> {
        let mut all = Vec::new();
        for step in moves.chunk_by(|a, b| a.step == b.step) {
            let mut batches = BTreeMap::<usize, Vec<_>>::new();
            // For each host: the first batch that may take more of its moves, and how many it has.
            let mut turns = HashMap::<&str, (usize, usize)>::default();
            let mut last = 0;
            for planned in step {
                if planned.along_with.is_none() {
                    let (turn, taken) = turns.entry(planned.from).or_default();
                    let is_full =
                        |turn| batches.get(&turn).map_or(0, Vec::len) >= self.parallel_moves;
                    while *taken >= self.parallel_moves_per_host || is_full(*turn) {
                        (*turn, *taken) = (*turn + 1, 0);
                    }
                    (last, *taken) = (*turn, *taken + 1);
                }
                batches.entry(last).or_default().push(planned);
            }
            all.extend(batches.into_values());
        }
        all
    }
}
