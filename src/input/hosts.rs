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
    pub(crate) all: Vec<Host>,
    pub(super) failed_reads: Vec<FailedRead>,
    /// A command that gives it another meaning than to narrow the fleet takes it.
    pub(crate) selector: Option<Selector>,
}

impl Hosts {
    /// The selected virtualization hosts, with a note about the Nodes that are none.
    pub(crate) fn fleet(&self, context: &Context) -> Result<Fleet<'_>> {
        let fleet = self.quiet_fleet(context)?;
        let reason = match fleet.has_virt_handler() {
            true => "no virt-handler",
            false => "no CPU labels from KubeVirt or `hostcap agent`",
        };
        let left_out = format!("{} with {reason}", count(fleet.left_out().len(), "Node"));
        ensure!(
            fleet.hosts().len() > 0,
            "there is no virtualization host, only {left_out}"
        );
        let names = some_of(fleet.left_out().iter().map(|host| &host.name), 3);
        if !fleet.left_out().is_empty() {
            output::note(format_args!("left out {left_out}: {names}"));
        }
        Ok(fleet)
    }

    /// As `fleet`, for a command that reports on the other Nodes too.
    pub(crate) fn quiet_fleet(&self, context: &Context) -> Result<Fleet<'_>> {
        let fleet = context
            .fleet(&self.all)
            .with_failed_reads(&self.failed_reads);
        let Some(selector) = &self.selector else {
            return Ok(fleet);
        };
        let (fleet, total) = (fleet.select(selector), count(self.all.len(), "host"));
        ensure!(
            fleet.hosts().len() + fleet.left_out().len() > 0,
            "the selector matches none of {total}"
        );
        Ok(fleet)
    }
}
