//! Gives a Kubernetes object the type that its kind calls for.

use serde::{Deserialize, Deserializer, de};

use super::kubevirt::{self, ContextObject, VirtualMachine, VirtualMachineInstance};
use super::proxmox::capi;
use super::{ObjectKind, Role};
use crate::class::VirtualMachineClass;
use crate::host::{FailedRead, VmInventory};
use crate::k8s::Pod;
use crate::text::document::{Decode, Document, Part};
use crate::text::fault::Fault;

/// A Kubernetes object of any kind. Those that say nothing of a VM are ignored.
#[derive(Debug)]
pub struct VmObject(pub(super) Object);

#[derive(Debug)]
pub(super) enum Object {
    Vm(Box<VirtualMachine>),
    DeckhouseVm(Box<kubevirt::DeckhouseVm>),
    Instance(Box<VirtualMachineInstance>),
    Pool(Box<kubevirt::Pool>),
    ReplicaSet(Box<kubevirt::ReplicaSet>),
    Template(Box<kubevirt::OpenShiftTemplate>),
    Context(Box<ContextObject>),
    Pod(Box<Pod>),
    DeckhousePool(Box<kubevirt::DeckhousePool>),
    ProxmoxMachine(Box<capi::Machine>),
    ProxmoxMachineTemplate(Box<capi::Template>),
    VmInventory(Box<VmInventory>),
    FailedRead(Box<FailedRead>),
    Other,
}

impl VmObject {
    /// Reads an object whose kind is known, as that of an item of the API's lists is.
    pub fn decode_as(kind: ObjectKind, object: Part<'_>) -> Result<Self, Fault> {
        use ObjectKind as Kind;
        Ok(Self(match kind.upstream() {
            Kind::Vm => Object::Vm(Box::deserialize(object)?),
            Kind::DeckhouseVm => Object::DeckhouseVm(Box::deserialize(object)?),
            Kind::Instance => Object::Instance(Box::deserialize(object)?),
            Kind::Pool => Object::Pool(Box::deserialize(object)?),
            Kind::ReplicaSet => Object::ReplicaSet(Box::deserialize(object)?),
            Kind::Template => Object::Template(Box::deserialize(object)?),
            Kind::Pod => Object::Pod(Box::deserialize(object)?),
            Kind::DeckhousePool => Object::DeckhousePool(Box::deserialize(object)?),
            Kind::ProxmoxMachine => Object::ProxmoxMachine(Box::deserialize(object)?),
            Kind::ProxmoxMachineTemplate => {
                Object::ProxmoxMachineTemplate(Box::deserialize(object)?)
            }
            Kind::VmInventory => Object::VmInventory(Box::deserialize(object)?),
            Kind::FailedRead => Object::FailedRead(Box::deserialize(object)?),
            _ if kind.role() == Role::Host => Object::Other,
            _ => Object::Context(ContextObject::decode_as(kind, object)?.into()),
        }))
    }
}

impl Decode for VmObject {
    fn decode(object: Part<'_>) -> Result<Self, Fault> {
        match ObjectKind::of_object(object)? {
            Some(kind) => Self::decode_as(kind, object),
            None => match object.field("kind").as_text().filter(|it| it.trim() != *it) {
                Some(kind) => Err(de::Error::custom(format!(
                    "there is no kind {kind:?}; remove its spaces"
                ))),
                None => Ok(Self(Object::Other)),
            },
        }
    }
}

impl<'de> Deserialize<'de> for VmObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(Document::deserialize(deserializer)?.root()).map_err(de::Error::custom)
    }
}

macro_rules! decode {
    ($($type:ty),*) => {$(
        impl Decode for $type {
            #[inline(never)]
            fn decode(object: Part<'_>) -> Result<Self, Fault> {
                Self::deserialize(object)
            }
        }
    )*};
}

decode!(
    VirtualMachine,
    VirtualMachineInstance,
    VirtualMachineClass,
    Pod
);
