//! Reads many hosts so that they show one state of the fleet, although VMs move meanwhile.
//!
//! A VM that moves between the reads of two hosts is on both or on neither. So every host is then
//! asked again which VMs it has, and is read anew if they changed, until a round finds no change.

use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::NoteKind;
use rayon::prelude::*;

use super::{Collected, Destination, Error, Options, Question, Roll, Transcript, ask};
use crate::decode::note;

const MOST_ROUNDS: usize = 3;

/// Collects these hosts on the threads of the current rayon pool; `None` stands for this machine.
/// `on_read` is called after each host's first read.
pub fn collect_fleet(
    destinations: &[Option<&Destination>],
    options: &Options,
    catalog: &Catalog,
    on_read: impl Fn() + Sync,
) -> Vec<Result<Collected, Error>> {
    let read = |destination| Collected::read(destination, options, catalog);
    let roll_call = |destination| {
        let (output, mark) = ask(destination, Question::RollCall, options).ok()?;
        Some(Roll::of(&Transcript::parse(&output, &mark).ok()?))
    };
    let hosts = || destinations.par_iter().copied().with_max_len(1);
    let mut results: Vec<_> = hosts().map(read).inspect(|_| on_read()).collect();
    for round in 1..=MOST_ROUNDS {
        let changed = hosts().zip(&mut results).map(|(destination, result)| {
            let Some(collected) = result.as_mut().ok().filter(|it| it.vms.is_some()) else {
                return false;
            };
            if roll_call(destination).as_ref() == Some(&collected.roll) {
                collected.stamp();
                return false;
            }
            if round < MOST_ROUNDS {
                *result = read(destination);
            } else if let Some(inventory) = &mut collected.vms {
                // The earlier read stays, so a VM that has just left is still on one host.
                let message = "its list of VMs did not hold still while the hosts were read";
                let fix = "collect again once no VM is migrating";
                (inventory.notes).push(note(NoteKind::Failed, message, Some(fix)));
            }
            true
        });
        if changed.filter(|has_changed| *has_changed).count() == 0 {
            break;
        }
    }
    results
}
