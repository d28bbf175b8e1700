//! A class as kube's `Api` and `watcher` want it.

use std::borrow::Cow;
use std::ops::Deref;

use hostcap_compute::class::{GROUP, KIND, PLURAL, Version, VirtualMachineClass};
use kube::Resource;
use kube::core::{ClusterResourceScope, ObjectMeta};
use serde::Deserialize;

/// A v1alpha3 class. It holds only what hostcap reads, so it is patched and never replaced.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "VirtualMachineClass")]
pub(crate) struct ClassObject {
    /// The name, `uid` and `resourceVersion`, which are all that kube needs.
    identity: ObjectMeta,
    pub class: VirtualMachineClass,
}

impl From<VirtualMachineClass> for ClassObject {
    fn from(class: VirtualMachineClass) -> Self {
        let identity = ObjectMeta {
            name: Some(class.metadata.name.clone()),
            uid: class.metadata.uid.clone(),
            resource_version: class.metadata.resource_version.clone(),
            ..ObjectMeta::default()
        };
        Self { identity, class }
    }
}

impl Deref for ClassObject {
    type Target = VirtualMachineClass;

    fn deref(&self) -> &VirtualMachineClass {
        &self.class
    }
}

impl Resource for ClassObject {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        KIND.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        GROUP.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        Version::V1alpha3.name().into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        PLURAL.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.identity
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.identity
    }
}
