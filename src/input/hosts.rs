//! The hosts that were read, and the fleet that a selector makes of them.

use anyhow::{Result, ensure};
use hostcap_compute::Fleet;
use hostcap_compute::host::{FailedRead, Host};
use hostcap_compute::k8s::Selector;
use hostcap_compute::text::{count, some_of};

use crate::context::Context;
use crate::output;

/// The hosts that were read, before the selector narrows them.
pub(crate) struct Hosts {
    /// Sorted by name.
    pub(crate) records: Vec<Host>,
    pub(super) failed_reads: Vec<FailedRead>,
    /// A command that gives it another meaning than to narrow the fleet takes it.
    pub(crate) selector: Option<Selector>,
}

impl Hosts {
    /// The selected virtualization hosts, with a note about the Nodes that are none.
    pub(crate) fn fleet(&self, context: &Context) -> Result<Fleet<'_>> {
        let fleet = self.quiet_fleet(context)?;
        let names: Vec<_> = fleet.left_out().iter().map(|host| &host.name).collect();
        note_left_out(&names, fleet.hosts().len(), fleet.has_virt_handler())?;
        Ok(fleet)
    }

    /// As `fleet`, for a command that reports on the other Nodes too.
    pub(crate) fn quiet_fleet(&self, context: &Context) -> Result<Fleet<'_>> {
        let fleet = context
            .fleet(&self.records)
            .with_failed_reads(&self.failed_reads);
        let Some(selector) = &self.selector else {
            return Ok(fleet);
        };
        let (fleet, total) = (fleet.select(selector), count(self.records.len(), "host"));
        ensure!(
            fleet.hosts().len() + fleet.left_out().len() > 0,
            "the selector matches none of {total}"
        );
        Ok(fleet)
    }
}

fn note_left_out(
    names: &[impl AsRef<str>],
    remaining: usize,
    has_virt_handler: bool,
) -> Result<()> {
    let reason = if has_virt_handler {
        "no virt-handler"
    } else {
        "no CPU labels from KubeVirt or `hostcap agent`"
    };
    let left_out = format!("{} with {reason}", count(names.len(), "Node"));
    ensure!(
        remaining > 0,
        "there is no virtualization host, only {left_out}"
    );
    if !names.is_empty() {
        output::note(format_args!("left out {left_out}: {}", some_of(names, 3)));
    }
    Ok(())
}
