//! Drained hosts that serve the disks of running VMs, which would lose those disks with them.

use super::super::DrainScope;
use super::super::unseen::Unseen;
use super::held;
use crate::judge::Judge;
use crate::vm::{Finding, Topic};

const LOOK: &str = "see where those servers run, and vouch for them with --assume storage";

pub(super) fn going_down<'a>(scope: &DrainScope<'a>, judge: &Judge) -> Vec<Unseen<'a>> {
    let why = "the host may be the server of running VMs' disks, as the address of that server or of a host is not known";
    let doubt = about_unknown_servers(judge, why).filter(|_| judge.disk_servers().were_sought);
    let found = scope.drained.iter().filter_map(|host| {
        let clients = judge.disk_servers().hosts.get(&host);
        let loss = clients.map(|it| judge.loss_of_disks("the host serves", it));
        Some(held(
            scope.name(host),
            host,
            loss.or_else(|| doubt.clone())?,
        ))
    });
    found.collect()
}

/// Among captures that were given by hand, an unknown server only goes unchecked.
pub(crate) fn not_checked(judge: &Judge) -> Option<Finding> {
    let what = "whether a host that goes down serves disks, since no host shows its addresses";
    about_unknown_servers(judge, what).filter(|_| !judge.disk_servers().were_sought)
}

fn about_unknown_servers(judge: &Judge, message: &str) -> Option<Finding> {
    let names = judge.disk_servers().maybe_hosts.keys();
    (names.len() > 0)
        .then(|| names.fold(Finding::new(Topic::Storage, message, LOOK), Finding::about))
}
