//! What more or fewer hosts do to a fleet's room.

use schemars::JsonSchema;
use serde::Serialize;

use super::CapacityOptions;
use crate::analysis::{Cause, CheckOptions, Detail};
use crate::fleet::Fleet;
use crate::host::Host;
use crate::vm::{Answer, Vm};

/// The result of [`Fleet::room_change`].
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RoomChange<'a> {
    /// Whether every VM can start again after any one host fails: today.
    pub reserve_before: Answer,
    /// The same afterwards, with the VMs of the removed hosts on the others.
    pub reserve_after: Answer,
    /// The hosts whose VMs all have a place to move to only once the new hosts are there.
    pub become_drainable: Vec<&'a str>,
    /// The VMs that are not known to find a live move off the removed hosts.
    pub stranded: Vec<Cause<'a>>,
}

impl<'a> Fleet<'a> {
    /// Whether every VM can start again after any one host fails.
    pub fn keeps_reserve(&self, vms: &'a [Vm]) -> Answer {
        let options = CapacityOptions {
            explains: false,
            ..CapacityOptions::default()
        };
        self.capacity(vms, &options)
            .map_or(Answer::Unknown, |it| it.answer)
    }

    /// What it does to the room for these VMs if some hosts join the fleet and others leave it.
    pub fn room_change(
        &self,
        vms: &'a [Vm],
        added: &'a [Host],
        removed: &[String],
    ) -> RoomChange<'a> {
        let joined = self.clone().with_hosts(added);
        let retired = Vec::from_iter(
            removed
                .iter()
                .filter(|name| self.find(name).is_some())
                .cloned(),
        );
        let reserve_before = self.keeps_reserve(vms);
        let options = CapacityOptions {
            explains: false,
            retired: retired.clone(),
            has_other_votes: true,
            ..CapacityOptions::default()
        };
        let reserve_after = joined
            .capacity(vms, &options)
            .map_or(Answer::Unknown, |after| {
                // No VMs were collected from a new host, and it has none.
                let is_new = |name: &&str| added.iter().any(|host| host.name == *name);
                let is_doubted = after.unjudged.iter().any(|it| !it.vms.iter().all(is_new));
                let answers = after.failures.iter().map(|it| it.answer);
                answers
                    .chain(is_doubted.then_some(Answer::Unknown))
                    .max()
                    .unwrap_or_default()
            });
        let mut change = RoomChange {
            reserve_before,
            reserve_after,
            become_drainable: Vec::new(),
            stranded: Vec::new(),
        };
        if retired.is_empty() {
            let mut stuck = self.drainable(vms);
            stuck.retain(|it| it.has_targets != Answer::Yes);
            let mut after = if stuck.is_empty() {
                Vec::new()
            } else {
                joined.drainable(vms)
            };
            after.retain(|it| {
                it.has_targets == Answer::Yes
                    && stuck.binary_search_by_key(&it.host, |it| it.host).is_ok()
            });
            change.become_drainable = after.iter().map(|it| it.host).collect();
        } else {
            let options = CheckOptions {
                drain: retired,
                detail: Detail::Causes,
                ..CheckOptions::default()
            };
            let checked = joined
                .check(vms, &options)
                .into_iter()
                .flat_map(|it| it.vms);
            let stranded = checked
                .filter_map(|vm| Some((vm.name, vm.stranded.filter(|it| !it.assumed)?.cause)));
            change.stranded = Cause::gather(stranded);
        }
        change
    }
}
