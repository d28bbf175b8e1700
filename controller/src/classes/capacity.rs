//! Carries the VM watch's findings into the classes' statuses, at most once a minute for each.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use hostcap_compute::class::{ClassCapacity, VirtualMachineClass};
use tokio::time::Instant;

use super::Controller;

/// Free room changes with every pod, and each write of a status wakes all that watch the class.
const LEAST_INTERVAL: Duration = Duration::from_secs(60);

/// Puts the classes on the queue whose capacity has changed.
pub(super) async fn follow(controller: &Controller) -> Infallible {
    let mut capacities = controller.cache.capacities();
    let mut before = None::<BTreeMap<_, _>>;
    loop {
        let found = capacities.borrow_and_update().0.clone();
        if let Some(found) = &found {
            let view = controller.cache.read();
            let is_changed = |name: &&str| {
                before
                    .as_ref()
                    .is_none_or(|it| it.get(*name) != found.get(*name))
            };
            controller.queue.add(view.names().filter(is_changed));
        }
        before = found;
        // This cannot fail: the cache holds the sender.
        drop(capacities.changed().await);
    }
}

impl Controller {
    /// The capacity to show now, for a class whose last one was `written` then. One that no longer
    /// rests on anything is taken out at once.
    pub(super) fn capacity_for(
        &self,
        class: &VirtualMachineClass,
        written: Option<Instant>,
    ) -> Option<ClassCapacity> {
        let stored = class.status.as_ref().and_then(|it| it.capacity);
        let found = self
            .cache
            .capacities()
            .borrow()
            .0
            .as_ref()
            .map_or(stored, |it| it.get(class.name()).copied());
        match written.map(|it| it + LEAST_INTERVAL) {
            Some(due) if found.is_some() && found != stored && Instant::now() < due => {
                self.queue.add_at(class.name(), due);
                stored
            }
            _ => found,
        }
    }
}
