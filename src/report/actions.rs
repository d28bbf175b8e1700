//! The few actions that gain most, with which the report opens.

use std::cmp::Reverse;

use hostcap_compute::analysis::{Cause, Outcome, Problem};
use hostcap_compute::text::{count, some_of};
use hostcap_compute::vm::{Answer, Topic, Vm};

use super::picture::Tile;
use super::pools::{Section, flaws};
use super::rollout::{Stage, names_at};
use super::{VmPart, failures};
use crate::output::sentence;

const MOST_ACTIONS: usize = 5;
const MOST_PROBLEMS: usize = 3;

pub(super) struct Action {
    /// What is wrong, and for how many.
    pub(super) trouble: String,
    pub(super) cause: String,
    pub(super) remedy: String,
}

/// Faults of the input come first, since they put the rest in doubt. Then come stuck VMs, failures
/// that leave VMs down, hosts that cannot be drained, and what only improves matters.
pub(super) fn best(vms: Option<(&[Vm], &VmPart)>, pools: &[Section]) -> Vec<Action> {
    let mut actions = Vec::new();
    if let Some((_, part)) = vms {
        let unjudged = part.check.unjudged.iter();
        actions.extend(unjudged.take(MOST_PROBLEMS).map(read_again));
        actions.extend(keep_running(part));
        let mut problems = part.check.problems();
        problems.sort_by_key(|it| (it.outcome == Outcome::Unknown, Reverse(it.cause.vms.len())));
        actions.extend(problems.iter().take(MOST_PROBLEMS).map(solve));
        actions.extend(
            [Answer::No, Answer::Unknown]
                .into_iter()
                .find_map(|it| keep_reserve(part, it)),
        );
        actions.extend(make_room(part));
        actions.extend(migrate_on_eviction(part));
        actions.extend(lift_holds(part));
        actions.extend(change_vendor(part));
        actions.extend(restart(part));
        actions.extend(apply_class(part));
    }
    actions.extend(pools.iter().filter_map(|pool| level(pool, vms)));
    actions.extend(pools.iter().flat_map(patch));
    actions.truncate(MOST_ACTIONS);
    actions
}

fn read_again(Cause { finding, vms, .. }: &Cause) -> Action {
    Action {
        trouble: format!("{} could not be judged", some_of(vms, 3)),
        cause: finding.naming_up_to(4),
        remedy: finding.remedy.to_string(),
    }
}

fn solve(Problem { outcome, cause, .. }: &Problem) -> Action {
    let (vms, names) = (count(cause.vms.len(), "VM"), some_of(&cause.vms, 3));
    let message = cause.finding.naming_up_to(4);
    // The list of problems has the CPU's flags and KubeVirt's own name for a reason.
    let plain = match cause.finding.topic {
        Topic::Model | Topic::Features | Topic::MsrBits if *outcome == Outcome::CannotMove => {
            "no other host is known to offer the CPU that it runs with"
        }
        _ => message
            .split_once("Migratable: ")
            .map_or(&*message, |(_, rest)| rest),
    };
    Action {
        trouble: match outcome {
            Outcome::CannotStart => format!("{vms} cannot start on any host"),
            Outcome::CannotMove => format!("{vms} cannot move to another host"),
            Outcome::Unknown | Outcome::Ok => format!("{vms} may be unable to start or move"),
        },
        cause: format!("{} This concerns {names}", sentence(plain)),
        remedy: cause.finding.remedy.to_string(),
    }
}

/// The hosts of which `is_meant` holds, if any: their number in words, and their names.
fn hosts_where<'a>(
    part: &VmPart<'a>,
    is_meant: fn(&Tile) -> bool,
) -> Option<(String, Vec<&'a str>)> {
    let tiles = part.picture.tiles().filter(|tile| is_meant(tile));
    let names: Vec<_> = tiles.map(|tile| tile.name).collect();
    (!names.is_empty()).then(|| (count(names.len(), "host"), names))
}

fn make_room(part: &VmPart) -> Option<Action> {
    let (hosts, names) = hosts_where(part, |tile| {
        tile.has_targets == Answer::No && !tile.vms.contains(&Answer::No)
    })?;
    let names = some_of(names, 3);
    Some(Action {
        trouble: format!("{hosts} cannot be drained for lack of room"),
        cause: format!("The hosts that suit the VMs of {names} cannot take them all"),
        remedy:
            "free or add room on such hosts, or give those VMs a CPU model that more hosts can run"
                .to_owned(),
    })
}

fn migrate_on_eviction(part: &VmPart) -> Option<Action> {
    let (hosts, names) = hosts_where(part, |tile| {
        tile.evicts_by_migration == Answer::No && tile.has_targets != Answer::No
    })?;
    let names = some_of(names, 3);
    Some(Action {
        trouble: format!("A drain of {hosts} would shut VMs down"),
        cause: format!("VMs on {names} have the evictionStrategy None, which is also the default"),
        remedy: "move them with `hostcap drain` first; from their next start, `evictionStrategy: LiveMigrate` in the KubeVirt object does that".to_owned(),
    })
}

/// The hosts that are not drainable for a cause that no other action names.
fn lift_holds(part: &VmPart) -> Option<Action> {
    let (hosts, names) = hosts_where(part, |tile| {
        tile.drainable != Answer::Yes
            && tile.has_targets != Answer::No
            && tile.evicts_by_migration != Answer::No
            && tile.vms.iter().all(|vm| *vm == Answer::Yes)
    })?;
    let (first, names) = (names[0], some_of(&names, 3));
    part.check.unjudged.is_empty().then(|| Action {
        trouble: format!("A drain of {hosts} is not known to be safe"),
        cause: format!(
            "A quorum, another rule of the cluster or missing evidence holds up {names}"
        ),
        remedy: format!("run `hostcap check` with `--drain {first}`, which names the cause"),
    })
}

/// The most common cause in the failures that have this answer, with the hosts of that cause.
fn keep_reserve(part: &VmPart, answer: Answer) -> Option<Action> {
    let mut causes = failures::causes(&part.capacity, answer).into_iter();
    let Cause { finding, vms, .. } = causes.next()?;
    let failures = part
        .capacity
        .failures
        .iter()
        .filter(|it| it.answer == answer);
    let own = failures.filter(|it| {
        it.down
            .iter()
            .any(|down| down.cause.message == finding.message)
    });
    let hosts = Vec::from_iter(own.flat_map(|it| &it.hosts).copied());
    let others = match causes.len() {
        0 => String::new(),
        more => format!(". `hostcap capacity` lists {}", count(more, "other cause")),
    };
    let which = match &hosts[..] {
        [only] => (*only).to_owned(),
        _ => format!("one of {} hosts", hosts.len()),
    };
    let verb = if answer == Answer::No {
        "stay"
    } else {
        "may stay"
    };
    Some(Action {
        trouble: format!("VMs {verb} down if {which} fails"),
        cause: format!(
            "{} This concerns {}{others}",
            sentence(&finding.naming_up_to(3)),
            some_of(vms, 3)
        ),
        remedy: finding.remedy.to_string(),
    })
}

/// The VMs at a stage of their rollout, if any: their number in words, and some names.
fn vms_at(part: &VmPart, stage: Stage) -> Option<(String, String)> {
    let names = names_at(&part.rollout, stage);
    (!names.is_empty()).then(|| (count(names.len(), "VM"), some_of(names, 3)))
}

fn keep_running(part: &VmPart) -> Option<Action> {
    let (vms, names) = vms_at(part, Stage::Unstartable)?;
    Some(Action {
        trouble: format!("{vms} must not be powered off"),
        cause: format!("The changed definition of {names} is not known to start"),
        remedy: "mend the definition first; `hostcap check --name VM` says what is in the way"
            .to_owned(),
    })
}

fn change_vendor(part: &VmPart) -> Option<Action> {
    let (vms, names) = vms_at(part, Stage::OtherVendor)?;
    Some(Action {
        trouble: format!("A pending restart takes {vms} to another vendor's hosts"),
        cause: format!("The changed definition of {names} starts only there"),
        remedy: "if that is meant, power each off and start it again; “Rollout” lists them all"
            .to_owned(),
    })
}

fn restart(part: &VmPart) -> Option<Action> {
    let (vms, names) = vms_at(part, Stage::Restart)?;
    Some(Action {
        trouble: format!("A restart is pending for {vms}"),
        cause: format!("The changed definition of {names} is not in effect yet"),
        remedy: "power each off and start it again; “Rollout” lists them all".to_owned(),
    })
}

fn apply_class(part: &VmPart) -> Option<Action> {
    let (vms, names) = vms_at(part, Stage::OnlyLabelled)?;
    Some(Action {
        trouble: format!("The class of {vms} is only a label"),
        cause: format!("No definition of {names} with the class's present CPU was read"),
        remedy: "apply the class with `hostcap render` or the webhook".to_owned(),
    })
}

/// For a pool of unlike hosts, where some VMs take their host's CPU or no VMs were read.
fn level(section: &Section, vms: Option<(&[Vm], &VmPart)>) -> Option<Action> {
    let (pool, title) = (&section.pool, section.pool.title());
    let model = pool.model.as_ref().filter(|_| section.groups.len() > 1)?;
    let is_here =
        |vm: &&Vm| (vm.host.as_ref()).is_some_and(|it| pool.hosts.binary_search(it).is_ok());
    let trouble = match vms {
        Some((vms, part)) => {
            // The remedy has a restart, which a VM that cannot start would not survive.
            let startable = vms
                .iter()
                .zip(&part.check.vms)
                .filter(|(_, it)| it.can_restart == Answer::Yes);
            let is_tied = |vm: &&Vm| is_here(vm) && vm.takes_host_cpu();
            let tied = match startable.map(|(vm, _)| vm).filter(is_tied).count() {
                0 => return None,
                tied => count(tied, "VM"),
            };
            format!("On {title}, the CPU of {tied} depends on the host")
        }
        None => format!("The {title} hosts are of {} kinds", section.groups.len()),
    };
    Some(Action {
        trouble,
        cause: "A VM that takes the CPU of a newer host cannot move to an older one".to_owned(),
        remedy: format!(
            "give such VMs the model {model}, which runs on all {}, and restart them",
            count(pool.hosts.len(), "host")
        ),
    })
}

fn patch(section: &Section) -> impl Iterator<Item = Action> {
    section.gaps.patchable.iter().map(|(flags, hosts)| {
        let (names, hosts) = (some_of(hosts, 4), count(hosts.len(), "host"));
        let flaws = some_of(flaws(flags).keys(), 3);
        Action {
            trouble: format!("A security update is missing on {hosts}"),
            cause: format!("Guests with the common model get no protection against {flaws}"),
            remedy: format!("update the microcode and the kernel of {names}"),
        }
    })
}
