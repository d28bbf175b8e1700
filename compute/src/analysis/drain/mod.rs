//! Plans a maintenance: which hosts go down together, and where their VMs go.
//!
//! | Module | Job |
//! |---|---|
//! | `waves`, `fixed` | Plan on a simulation: with a free choice of waves, or with given ones |
//! | `returning`, `rebalance` | The hosts as they come back, and the moves after the last wave |
//! | `report`, `estimate` | What a person has to know of each wave, and how long it takes |
//! | `script` | The commands and objects that carry a plan out |

mod estimate;
mod fixed;
mod rebalance;
mod report;
mod result;
mod returning;
mod script;
#[cfg(test)]
pub(super) mod tests;
mod waves;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

pub use estimate::{Estimate, Pace};
pub use fixed::NamedMove;
pub(super) use fixed::{FixedWave, FixedWaves};
pub use result::{Blocked, Drain, DrainSummary, PlannedMove, Rebalance, Refusers, Shutdown, Wave};
pub(super) use script::WAS_STOPPED;
pub use script::{Action, ScriptOptions, Tool, WrongTool};
use waves::WaveLimit;

use super::simulation::{Allowance, Downtimes, DrainScope, Simulation};
use crate::cpu::FeatureSet;
use crate::fleet::{Fleet, UnknownHost};
use crate::host::Host;
use crate::judge::VmId;
use crate::text::some_of;
use crate::vm::{UnknownVm, Vm};

/// What a maintenance has to do, and what it may do. The default drains no host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DrainOptions {
    /// The hosts to empty.
    pub hosts: Vec<String>,
    /// The most hosts that may be down together.
    pub at_once: NonZeroUsize,
    /// The host that VMs run on, where their definitions do not say.
    pub on: Option<String>,
    /// The VMs that may be shut down for their wave if they cannot move, by name or by VMID.
    pub shut_down: Vec<String>,
    /// Every VM that cannot move may be shut down for its wave.
    pub shut_down_stuck: bool,
    /// The VMs that may restart on another host if they cannot move. That is tried before a shutdown.
    pub restart: Vec<String>,
    /// Every VM that cannot move may restart on another host.
    pub restart_stuck: bool,
    /// The CPU features that each drained host comes back without.
    pub loses: FeatureSet,
    /// What some of the drained hosts, by name, are like when they come back.
    pub returns_as: Vec<Host>,
    /// How much of a host's memory its VMs may add up to. A Node is never overcommitted, since its
    /// scheduler would refuse that.
    pub memory_percent: u32,
    /// Kubernetes' scheduler chooses the targets, even on a release that lets a migration name one.
    pub any_target: bool,
    /// Moves after the last wave even out the load, and restore the reserve for a failed host.
    pub rebalance: bool,
    /// What the estimate assumes.
    pub pace: Pace,
    /// The drained Nodes whose cordons outlast their maintenance.
    pub(crate) stay_cordoned: BTreeSet<String>,
}

impl Default for DrainOptions {
    fn default() -> Self {
        Self {
            hosts: Vec::new(),
            at_once: NonZeroUsize::MIN,
            on: None,
            shut_down: Vec::new(),
            shut_down_stuck: false,
            loses: FeatureSet::new(),
            returns_as: Vec::new(),
            memory_percent: 100,
            any_target: false,
            restart: Vec::new(),
            restart_stuck: false,
            rebalance: false,
            pace: Pace::default(),
            stay_cordoned: BTreeSet::new(),
        }
    }
}

/// Why a maintenance could not be planned.
#[derive(Debug, thiserror::Error)]
pub enum DrainError {
    /// The options name a host that the fleet does not have.
    #[error(transparent)]
    UnknownHost(#[from] UnknownHost),
    /// The options let a VM be shut down that is not among those given.
    #[error(transparent)]
    UnknownVm(#[from] UnknownVm),
    /// The options let a VM be shut down by a short name that several have.
    #[error("{name:?} may be any of {meanings}; give the whole name of the VM to shut down")]
    AmbiguousVm {
        /// As the options have it.
        name: String,
        /// Some of the VMs that have it.
        meanings: String,
    },
}

impl<'a> Fleet<'a> {
    /// Plans a maintenance in waves. The hosts of a wave are back for the next, and the judge allows
    /// each move at the moment that the plan makes it.
    ///
    /// ```
    /// use hostcap_compute::{Fleet, analysis::DrainOptions, host::Host, vm::Vm};
    ///
    /// fn print_plan(hosts: &[Host], vms: &[Vm]) -> Result<(), Box<dyn std::error::Error>> {
    ///     let mut options = DrainOptions::default();
    ///     options.hosts = hosts.iter().map(|host| host.name.clone()).collect();
    ///     for wave in Fleet::new(hosts).drain(vms, &options)?.waves {
    ///         println!("{:?} after {} moves", wave.hosts, wave.moves.len());
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub fn drain(&self, vms: &'a [Vm], options: &DrainOptions) -> Result<Drain<'a>, DrainError> {
        self.drain_in(None, vms, options)
    }

    /// As [`drain`](Self::drain), in `fixed` waves if there are any.
    pub(super) fn drain_in(
        &self,
        fixed: Option<&FixedWaves>,
        vms: &'a [Vm],
        options: &DrainOptions,
    ) -> Result<Drain<'a>, DrainError> {
        let name_of = |name: &String| self.host(name).map(|host| host.name.as_str());
        let drained: BTreeSet<_> = options
            .hosts
            .iter()
            .map(name_of)
            .collect::<Result<_, _>>()?;
        let on = options.on.as_ref().map(name_of).transpose()?;
        let allowance = |names, any| {
            let named = Vm::meant_by(vms, names)?.into_iter().map(VmId).collect();
            Ok::<_, DrainError>(Allowance { named, any })
        };
        let downtimes = Downtimes {
            shutdowns: allowance(&options.shut_down, options.shut_down_stuck)?,
            restarts: allowance(&options.restart, options.restart_stuck)?,
        };
        let scope = DrainScope::new(self, vms, &drained, on);
        let changed = returning::changed_hosts(self, &scope, options)?;
        let mut simulation = Simulation::new(self, &scope, &changed, options.memory_percent);
        fixed.inspect(|fixed| simulation.avoid(fixed.failed));
        simulation.prepare_for_waves(self, downtimes);
        let quorums = self.quorums();
        let schedule = match fixed {
            Some(fixed) => simulation.schedule_fixed(fixed),
            None => simulation.schedule(WaveLimit {
                at_once: options.at_once.get(),
                quorums: &quorums,
            }),
        };
        Ok(report::report(
            self, &scope, simulation, &schedule, &quorums, options,
        ))
    }
}

impl Vm {
    /// The places of the VMs that have these names. A shutdown must hit no namesake, so a name that
    /// several VMs answer to has to be a whole name or an ID.
    pub(crate) fn meant_by(vms: &[Self], names: &[String]) -> Result<BTreeSet<usize>, DrainError> {
        let mut named = BTreeSet::new();
        for name in names {
            let places = Self::named(vms, name)?;
            let is_exact =
                |at: &&usize| vms[**at].name == *name || vms[**at].id.as_ref() == Some(name);
            let exact: Vec<_> = places.iter().filter(is_exact).copied().collect();
            if exact.is_empty() && places.len() > 1 {
                return Err(DrainError::AmbiguousVm {
                    name: name.clone(),
                    meanings: some_of(places.iter().map(|at| &vms[*at].name), 3),
                });
            }
            named.extend(if exact.is_empty() { places } else { exact });
        }
        Ok(named)
    }
}
