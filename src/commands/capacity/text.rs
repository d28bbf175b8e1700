//! A fleet's capacity, for people: the answer, what stays down, the room, and the cure.

use hostcap_compute::analysis::{Capacity, Cause, Cure, CureKind, Failure, More, Shape};
use hostcap_compute::text::{count, some_of};
use hostcap_compute::vm::Answer;

use crate::commands::fit::gibibytes;
use crate::output::Page;
use crate::output::verdict::{
    HOSTS_SHOWN, assuming, write_causes, write_not_checked, write_unjudged,
};

const FAILURES_SHOWN: usize = 10;
const CAUSES_SHOWN: usize = 5;
const MOVES_SHOWN: usize = 12;

pub(super) fn write(page: &mut Page, capacity: &Capacity, shape: Option<Shape>) {
    page.verdict(
        capacity.answer,
        assuming(headline(capacity), &capacity.assumed),
    );
    write_order(page, capacity);
    write_room(page, capacity, shape);
    write_failures(page, capacity);
    write_unjudged(page, &capacity.unjudged, CAUSES_SHOWN);
    capacity.cure.iter().for_each(|cure| write_cure(page, cure));
    write_causes(
        page,
        "Nothing restarts these by itself",
        &capacity.not_restarted,
        CAUSES_SHOWN,
    );
    write_not_checked(page, &capacity.not_checked);
    page.next(match (capacity.answer, shape) {
        (Answer::Yes, None) => {
            "add --cores N --memory SIZE or --like VM to count how many more VMs fit"
        }
        (Answer::Yes, Some(_)) => "add --failures 2 to keep a larger reserve",
        _ => "apply one of these remedies, and run `hostcap capacity` again",
    });
}

/// As in `All 600 running VMs can start again after any one of the 40 hosts fails.`
pub(crate) fn headline(capacity: &Capacity) -> String {
    let (summary, domains) = (capacity.summary, capacity.of_domains.len());
    let noun = capacity
        .by
        .as_deref()
        .map_or("host", |key| key.rsplit('/').next().unwrap_or(key));
    let event = match (capacity.failures_at_once, domains) {
        (_, 1) => format!("the only {noun} fails"),
        (1, _) => format!("any one of the {} fails", count(domains, noun)),
        (number, _) => format!("any {number} of the {} fail", count(domains, noun)),
    };
    let vms = format!("running VMs ({})", summary.vms);
    let by_hand: usize = capacity.not_restarted.iter().map(|it| it.vms.len()).sum();
    let of_all = |number| format!("{number} of {} possible failures", summary.failures);
    match capacity.answer {
        Answer::Yes if by_hand > 0 => {
            format!(
                "All {vms} can start again after {event}, but {by_hand} of them only if someone starts them by hand."
            )
        }
        Answer::Yes => format!("All {vms} can start again after {event}."),
        Answer::No => format!(
            "Not all {vms} can start again after {event}: some stay down in {}{}.",
            of_all(summary.no),
            match summary.unknown {
                0 => String::new(),
                number => format!(", and the answer is unknown for {number} more"),
            }
        ),
        Answer::Unknown => {
            format!("It is unknown whether all {vms} can start again after {event}.")
        }
    }
}

fn write_order(page: &mut Page, capacity: &Capacity) {
    let failures = some_of(
        capacity
            .order_matters
            .iter()
            .map(|hosts| some_of(hosts, 3).replace(", ", " with ")),
        4,
    );
    page.list("order", capacity.in_any_order.map(|answer| match answer {
        Answer::Yes => "That holds in any order of restarts, wherever each VM is put.".to_owned(),
        Answer::No => format!("That holds only if the VMs are placed well, which a scheduler may miss, as after a failure of {failures}."),
        Answer::Unknown => format!("That is known only if the VMs are placed well, which a scheduler may miss, as after a failure of {failures}."),
    }));
}

fn write_room(page: &mut Page, capacity: &Capacity, shape: Option<Shape>) {
    let largest = capacity.largest_vm.map(|it| {
        format!(
            "{} cores and {} fit now, on the host with the most free memory",
            it.cpu,
            gibibytes(it.memory)
        )
    });
    page.list("largest VM", largest);
    let Some((
        More {
            now,
            with_reserve,
            is_most,
            limited_by,
            cause,
            ..
        },
        shape,
    )) = capacity.more.as_ref().zip(shape)
    else {
        return;
    };
    page.section(match shape {
        Shape::Like(vm) => format!("More VMs like {}", vm.name),
        Shape::Size { cores, memory } => {
            format!("More VMs of {} and {memory}", count(cores as usize, "core"))
        }
    });
    page.field("now", now);
    page.field(
        "with reserve",
        match with_reserve {
            _ if capacity.answer == Answer::No => {
                "0: even today's VMs do not all start again after a failure".to_owned()
            }
            _ if !capacity.ok => {
                "0: it is not certain that even today's VMs all start again after a failure"
                    .to_owned()
            }
            Some(0) if *is_most => "0".to_owned(),
            Some(number) if *is_most => {
                format!("{number} still leave room for a failure, if they are placed well")
            }
            Some(number) => {
                format!("at least {number} still leave room for a failure, if they are placed well")
            }
            None => "not counted, as the hosts can fail in too many ways".to_owned(),
        },
    );
    page.list("limited by", limited_by);
    page.list("because", cause.iter().map(|it| it.with_remedy()));
}

fn write_failures(page: &mut Page, capacity: &Capacity) {
    if capacity.failures.is_empty() {
        return;
    }
    let mut worst = Vec::from_iter(&capacity.failures);
    worst.sort_by_key(|it| std::cmp::Reverse((it.answer, it.down.len())));
    let row = |failure: &&Failure| {
        let names = if failure.domains.is_empty() {
            &failure.hosts
        } else {
            &failure.domains
        };
        let quorums = failure.quorums.iter().map(|it| it.kind.to_string());
        let down = quorums.chain(failure.down.iter().map(|it| it.vm.to_owned()));
        [
            some_of(names, HOSTS_SHOWN),
            failure.answer.as_str().to_owned(),
            some_of(down, 3),
        ]
    };
    page.gap();
    page.table(
        ["IF THIS FAILS", "ALL VMS START", "WHAT MAY STAY DOWN"],
        worst.iter().take(FAILURES_SHOWN).map(row),
    );
    let all = capacity.summary.no.saturating_add(capacity.summary.unknown);
    if all > FAILURES_SHOWN as u64 {
        page.line(format_args!(
            "  and {} more; -o yaml lists them",
            all - FAILURES_SHOWN as u64
        ));
    }
    let mut down = Vec::from_iter(
        worst
            .iter()
            .flat_map(|it| &it.down)
            .map(|it| (it.vm, &it.cause)),
    );
    down.sort_by_key(|(vm, _)| *vm);
    write_causes(
        page,
        match capacity.summary.unknown {
            0 => "Why VMs stay down",
            _ => "Why VMs may stay down",
        },
        &Cause::gather(down),
        CAUSES_SHOWN,
    );
    let without_vms = worst
        .iter()
        .filter(|it| it.down.is_empty())
        .flat_map(|it| &it.quorums);
    page.list(
        "quorum",
        without_vms
            .take(1)
            .map(|it| format!("{} ({})", it.message, it.remedy)),
    );
}

fn write_cure(page: &mut Page, cure: &Cure) {
    page.section(match cure.failures_left {
        0 => "This lets all VMs start again",
        _ => "This lets more VMs start again",
    });
    match &cure.kind {
        CureKind::Moves { moves } => {
            for planned in moves.iter().take(MOVES_SHOWN) {
                page.bullet(format_args!(
                    "migrate {} from {} to {}",
                    planned.vm, planned.from, planned.to
                ));
            }
            if moves.len() > MOVES_SHOWN {
                page.line(format_args!(
                    "  and {} more; -o yaml lists them",
                    moves.len() - MOVES_SHOWN
                ));
            }
        }
        CureKind::Model { models } => {
            for (model, vms) in models {
                let vms = some_of(vms, HOSTS_SHOWN);
                page.bullet(format_args!(
                    "give {vms} the CPU model {model} with no added feature, which takes a restart"
                ));
            }
        }
        CureKind::Host { like } => page.bullet(format_args!("add one more host like {like}, and give it the same labels, storage and place in the cluster's rules")),
    }
    let left = count(
        usize::try_from(cure.failures_left).unwrap_or(usize::MAX),
        "possible failure",
    );
    match cure.answer {
        _ if cure.failures_left == 0 => {}
        Answer::No => page.wrapped(
            "  ",
            format_args!(
                "Even then some VMs stay down, and the answer is no or unknown for {left}."
            ),
        ),
        _ => page.wrapped(
            "  ",
            format_args!(
                "No VM is then known to stay down, but the answer is still unknown for {left}."
            ),
        ),
    }
}
