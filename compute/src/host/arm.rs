//! What an arm64 host's KVM gives a guest. KVM has no CPU models there: a guest gets its host's.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::ParseIntError;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a guest with the host's CPU gets on an arm64 host, as KVM itself says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ArmKvm {
    /// The width of a guest's physical addresses.
    pub physical_address_bits: u8,
    /// The SVE vector lengths; none if guests get no SVE.
    pub sve_vector_bits: BTreeSet<u16>,
    /// The versions of the interrupt controller that KVM provides.
    pub gic_versions: BTreeSet<u8>,
    /// The frequency of the generic timer, which KVM cannot scale.
    pub timer_frequency_hz: u64,
    /// The ID registers of a new vCPU and KVM's firmware registers, by name. Zeros are left out.
    pub registers: BTreeMap<String, RegisterValue>,
}

impl ArmKvm {
    /// The vector lengths in words, such as "SVE of 128, 256 bits" or "no SVE".
    pub fn describe_sve(&self) -> String {
        if self.sve_vector_bits.is_empty() {
            return "no SVE".to_owned();
        }
        let lengths: Vec<_> = self.sve_vector_bits.iter().map(u16::to_string).collect();
        format!("SVE of {} bits", lengths.join(", "))
    }
}

/// A 64-bit register. It is stored as hexadecimal text, which no JSON tool rounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct RegisterValue(pub u64);

impl fmt::Display for RegisterValue {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:#x}", self.0)
    }
}

impl From<RegisterValue> for String {
    fn from(value: RegisterValue) -> Self {
        value.to_string()
    }
}

impl TryFrom<String> for RegisterValue {
    type Error = ParseIntError;

    fn try_from(text: String) -> Result<Self, ParseIntError> {
        u64::from_str_radix(text.trim_start_matches("0x"), 16).map(Self)
    }
}
