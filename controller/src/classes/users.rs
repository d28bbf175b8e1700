//! The VMs that keep a class from being deleted.
//!
//! A finalizer is released only after a new list shows no such VM. The watches say when to list.

use std::convert::Infallible;

use hostcap_compute::platform::ObjectKind;
use hostcap_compute::platform::kubevirt::CLASS_LABEL;
use hostcap_compute::text::document::Document;
use hostcap_compute::text::fault::Fault;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Controller;
use crate::client::{Client, Error, if_found};
use crate::read::{self, Access, Change, Identity, Store};

/// The kinds of VM that can name a class. Their CRDs may be absent.
const KINDS: [ObjectKind; 2] = [ObjectKind::DeckhouseVm, ObjectKind::Vm];

/// The name of a VM's class.
fn class_of(kind: ObjectKind, object: &RawValue) -> Result<Option<String>, Fault> {
    let document = Document::of_json(object.get())?;
    let vm = document.root();
    Option::deserialize(match kind {
        ObjectKind::DeckhouseVm => vm.field("spec").field("virtualMachineClassName"),
        _ => vm.field("metadata").field("labels").field(CLASS_LABEL),
    })
}

/// The VMs that use `class`, as `NAMESPACE/NAME`, sorted.
pub(super) async fn of(client: &Client, class: &str) -> Result<Vec<String>, Error> {
    let mut users = Vec::new();
    for kind in KINDS {
        let user = |object: &RawValue| {
            let is_user = class_of(kind, object)?.as_deref() == Some(class);
            Ok(is_user.then(|| Identity::of(object).unwrap_or_default().key()))
        };
        let listed = if_found(read::collect(client, kind, "", user).await)?;
        users.extend(listed.into_iter().flatten().flatten());
    }
    users.sort_unstable();
    Ok(users)
}

/// VMs are followed only while some class is being deleted.
pub(super) async fn follow_during_deletions(controller: &Controller) -> Infallible {
    let mut terminating = controller.has_terminating_class.subscribe();
    loop {
        // Neither wait can fail: the controller holds the sender.
        drop(terminating.wait_for(|any| *any).await);
        tokio::select! {
            _ = terminating.wait_for(|any| !*any) => {}
            never = follow_kind(controller, KINDS[0]) => return never,
            never = follow_kind(controller, KINDS[1]) => return never,
        }
    }
}

async fn follow_kind(controller: &Controller, kind: ObjectKind) -> Infallible {
    let store = Store::new(kind, |kind, json, _| class_of(kind, json));
    let wake = |concerns: &dyn Fn(&str) -> bool| {
        let view = controller.cache.read();
        let concerned = view.terminating().filter(|class| concerns(class));
        controller.queue.add(concerned);
    };
    let mut may_have_vms = false;
    let react = |change: Change<'_, Option<String>>| match change {
        Change::Listed => {
            may_have_vms = true;
            wake(&|_| true);
        }
        Change::Object { old, new, .. } => {
            let used = || old.iter().chain(&new);
            wake(&|class| used().any(|name| name.as_deref() == Some(class)));
        }
        // The CRD has gone, and its VMs with it.
        Change::Failed(_) if may_have_vms && store.access() == Access::Absent => {
            may_have_vms = false;
            wake(&|_| true);
        }
        // The list that decides reports any other failure.
        Change::Failed(_) | Change::Listing | Change::Watching => {}
    };
    store.keep(&controller.client, react).await
}
