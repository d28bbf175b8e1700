//! A VM's manifest, which keeps the fields that hostcap does not read.

use serde::Deserialize;
use serde_json::Value;

use super::Refusal;
use crate::platform::kubevirt::VirtualMachine;
use crate::text::document::from_value;

/// A VM manifest, whole and typed.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct VmManifest {
    json: Value,
    vm: VirtualMachine,
}

impl TryFrom<Value> for VmManifest {
    type Error = Refusal;

    fn try_from(json: Value) -> Result<Self, Refusal> {
        let vm = read_vm(&json)?;
        Ok(Self { json, vm })
    }
}

impl VmManifest {
    /// The whole manifest.
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// The parts that hostcap reads.
    pub fn vm(&self) -> &VirtualMachine {
        &self.vm
    }
}

pub(crate) fn read_vm(json: &Value) -> Result<VirtualMachine, Refusal> {
    from_value(json).map_err(|fault| Refusal(format!("cannot read the VM: {fault}")))
}
