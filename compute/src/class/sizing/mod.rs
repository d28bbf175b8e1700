//! Whether a VM's size meets a class's sizing policies, in exact arithmetic.

mod grid;
mod nearest;
mod validate;

use std::fmt;

use grid::{Grid, Miss, amount, per_core};
use itertools::Itertools;
pub use nearest::nearest;
use schemars::JsonSchema;
use serde::Serialize;
pub(crate) use validate::{faults, idle_steps};

use crate::class::{CoreFraction, Percent, SizingPolicy};
use crate::k8s::Quantity;
use crate::text::{count, some_of};

/// The most cores that a policy can cover.
const MAX_CORES: u32 = 1024;

/// What a VM asks for. `None` is what it does not state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Size {
    /// The vCPUs.
    pub cores: u32,
    /// The guest's memory.
    pub memory: Option<Quantity>,
    /// The share of each core that is requested.
    pub core_fraction: Option<CoreFraction>,
    /// The VM's `dedicatedCpuPlacement`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dedicated_cores: Option<bool>,
}

/// One thing that a class has against a size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Violation {
    /// The rule that is broken.
    pub rule: Rule,
    /// How the size breaks it.
    pub message: String,
}

/// The rules that a size can break. Scripts may rely on these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Rule {
    /// No policy covers the number of cores.
    NoPolicy,
    /// The policy does not list the fraction.
    CoreFraction,
    /// The number of cores is between two steps.
    CoreStep,
    /// The memory is outside its bounds.
    MemoryRange,
    /// The memory is between two steps.
    MemoryStep,
    /// The memory for each core is outside its bounds.
    PerCoreRange,
    /// The memory for each core is between two steps.
    PerCoreStep,
    /// The policy forbids or demands dedicated cores.
    DedicatedCores,
    /// The policies allow the size, but no node of the class has room for it.
    NoNode,
    /// The policies allow the size, and the evidence does not say whether a node takes it.
    UnknownNode,
}

impl Size {
    /// With the fraction that the policies give a VM that states none, if they give one. Policies
    /// that state no fraction give `Auto`, which leaves the request to KubeVirt.
    pub fn defaulted(self, policies: &[SizingPolicy]) -> Self {
        let full = CoreFraction::Fixed(Percent::FULL);
        let default = match policy_for(policies, self.cores) {
            // A dedicated core is a whole one.
            _ if self.dedicated_cores == Some(true) => Some(full),
            _ if state_no_fraction(policies, self.cores) => Some(CoreFraction::Auto),
            Some(policy) => (policy.default_core_fraction).or(allows(policy, full).then_some(full)),
            None => None,
        };
        Self {
            core_fraction: self.core_fraction.or(default),
            ..self
        }
    }

    /// The cores times the fraction; `None` when that is `Auto` or unknown.
    pub fn cpu_request(self) -> Option<Quantity> {
        let CoreFraction::Fixed(percent) = self.core_fraction? else {
            return None;
        };
        let millis = i64::from(self.cores) * i64::from(percent.get()) * 10;
        Some(Quantity::from_millis(millis))
    }

    /// All that the first policy for its number of cores has against it, once it is defaulted.
    pub fn violations(self, policies: &[SizingPolicy]) -> Vec<Violation> {
        let size = self.defaulted(policies);
        match policy_for(policies, size.cores) {
            Some(policy) => {
                let [total, each] = size.against_memory(policy);
                let (fraction, step) = (size.against_fraction(policy), size.against_step(policy));
                let dedication = size.against_dedication(&policy.dedicated_cores);
                let all = [fraction, step, total, each, dedication];
                all.into_iter().flatten().collect()
            }
            None if policies.is_empty() => Vec::from_iter(size.against_dedication(&[])),
            None => {
                let ranges = policies.iter().map(|policy| policy.cores);
                let ranges = ranges.map(|cores| (cores.min, cores.max)).sorted();
                let ranges = ranges.map(|(min, max)| format!("{min}-{max}"));
                let (cores, ranges) = (size.counted_cores(), some_of(ranges, 16));
                vec![Rule::NoPolicy.broken(format!("no policy covers {cores}, only {ranges}"))]
            }
        }
    }

    fn against_fraction(self, policy: &SizingPolicy) -> Option<Violation> {
        let problem = match self.core_fraction {
            Some(fraction) if allows(policy, fraction) => return None,
            Some(fraction) => format!("a core fraction of {fraction} is not allowed"),
            None => "there is no default core fraction".to_owned(),
        };
        let allowed = some_of(policy.core_fractions.iter().map(Percent::to_string), 12);
        let cores = self.counted_cores();
        Some(Rule::CoreFraction.broken(format!("{problem} with {cores}; use {allowed}")))
    }

    fn against_step(self, policy: &SizingPolicy) -> Option<Violation> {
        let Miss::Between(below, above) = Grid::of_cores(policy.cores).miss(self.cores.into())?
        else {
            return None;
        };
        let cores = self.counted_cores();
        Some(Rule::CoreStep.broken(format!("{cores} is between the steps {below} and {above}")))
    }

    fn against_memory(self, policy: &SizingPolicy) -> [Option<Violation>; 2] {
        let [total, each] = Grid::of_memory(policy.memory);
        let Some(memory) = self.memory else {
            let unstated = Rule::MemoryRange.broken("the memory is limited, but not stated".into());
            let limited = !total.is_open() || !each.is_open();
            return [limited.then_some(unstated), None];
        };
        let check = |grid: Grid, value, what: &str, [range, step]: [Rule; 2]| {
            let (rule, how) = match grid.miss(value)? {
                Miss::Under(min) => (range, format!("under the minimum of {}", amount(min))),
                Miss::Over(max) => (range, format!("over the maximum of {}", amount(max))),
                Miss::Between(below, above) => {
                    let (below, above) = (amount(below), amount(above));
                    (step, format!("between the steps {below} and {above}"))
                }
            };
            Some(rule.broken(format!("{} {what} is {how}", amount(value))))
        };
        let (whole, share) = (memory.nanos(), per_core(memory, self.cores));
        let total_rules = [Rule::MemoryRange, Rule::MemoryStep];
        let per_core_rules = [Rule::PerCoreRange, Rule::PerCoreStep];
        [
            check(total, whole, "of memory", total_rules),
            check(each, share, "per core", per_core_rules),
        ]
    }

    fn against_dedication(self, allowed: &[bool]) -> Option<Violation> {
        let dedicated = self.dedicated_cores?;
        let is_allowed = allowed.is_empty() || allowed.contains(&dedicated);
        let whole = matches!(
            self.core_fraction,
            Some(CoreFraction::Auto | CoreFraction::Fixed(Percent::FULL))
        );
        let message = match (dedicated, is_allowed) {
            (true, false) => "dedicated cores are not allowed",
            (false, false) => "the cores have to be dedicated",
            (true, true) if !whole => "dedicated cores need a core fraction of 100%",
            (_, true) => return None,
        };
        Some(Rule::DedicatedCores.broken(message.to_owned()))
    }

    fn counted_cores(self) -> String {
        count(self.cores as usize, "core")
    }
}

/// As in `4 cores (50% of each requested), 8Gi`.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dedicated = self.dedicated_cores == Some(true);
        let noun = if dedicated { "dedicated core" } else { "core" };
        f.write_str(&count(self.cores as usize, noun))?;
        match self.core_fraction {
            Some(CoreFraction::Auto) => f.write_str(" (CPU request not set by the class)")?,
            Some(fraction) => write!(f, " ({fraction} of each requested)")?,
            None => {}
        }
        self.memory.map_or(Ok(()), |memory| write!(f, ", {memory}"))
    }
}

impl Rule {
    /// A violation of this rule.
    pub fn broken(self, message: String) -> Violation {
        Violation {
            rule: self,
            message,
        }
    }
}

/// Whether the policies allow a VM of any size, so that its size need not be known.
pub(crate) fn allow_any_size(policies: &[SizingPolicy]) -> bool {
    policies.iter().all(|policy| {
        let cores = policy.cores;
        (cores.min, cores.max, cores.step.unwrap_or(1)) == (1, MAX_CORES, 1)
            && policy.dedicated_cores.is_empty()
            && Grid::of_memory(policy.memory)
                .iter()
                .all(|grid| grid.is_open())
    })
}

/// Whether the policies allow this many cores, and neither list a fraction for them nor name a default.
pub(crate) fn state_no_fraction(policies: &[SizingPolicy], cores: u32) -> bool {
    policy_for(policies, cores).map_or(policies.is_empty(), |policy| {
        policy.core_fractions.is_empty() && policy.default_core_fraction.is_none()
    })
}

pub(crate) fn policy_for(policies: &[SizingPolicy], cores: u32) -> Option<&SizingPolicy> {
    (policies.iter()).find(|policy| (policy.cores.min..=policy.cores.max).contains(&cores))
}

fn allows(policy: &SizingPolicy, fraction: CoreFraction) -> bool {
    match fraction {
        CoreFraction::Auto => true,
        CoreFraction::Fixed(percent) => {
            policy.core_fractions.is_empty() || policy.core_fractions.contains(&percent)
        }
    }
}

#[cfg(test)]
mod tests;
