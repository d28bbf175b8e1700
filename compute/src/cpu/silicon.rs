//! Silicon evidence: what the CPU says about itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Evidence, Offer, Vendor};
use crate::cpu::FeatureSet;

/// What a host's CPU says about itself, which may differ from what a guest can get.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Cpu {
    /// The CPU's maker; `None` if it is unknown.
    pub vendor: Option<Vendor>,
    /// The marketing name, or libvirt's name for the CPU where that is all there is.
    pub brand: Option<String>,
    /// The x86 family number, as `/proc/cpuinfo` shows it.
    pub family: Option<u32>,
    /// On Arm, the part number.
    pub model: Option<u32>,
    /// The revision of the model. On Arm, the `CPU revision` of `/proc/cpuinfo`.
    pub stepping: Option<u32>,
    /// The revision of the loaded microcode, as the kernel or libvirt reports it.
    pub microcode: Option<u64>,
    /// Present on every core.
    pub features: FeatureSet,
    /// Features that the source cannot show.
    pub unknown: FeatureSet,
    /// The width of the CPU's physical addresses; `None` if the source does not say.
    pub physical_address_bits: Option<u8>,
    /// Empty where unknown.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub xsave_layout: Vec<XsaveComponent>,
}

impl Cpu {
    /// The family, model and stepping, which name the very part.
    pub(crate) fn signature(&self) -> Option<(Option<u32>, u32, Option<u32>)> {
        Some((self.family, self.model?, self.stepping))
    }

    /// The silicon as evidence of what a guest can get; `None` if no feature is known.
    pub(crate) fn offer(&self) -> Option<Offer<'_>> {
        (!self.features.is_empty()).then_some(Offer {
            evidence: Evidence::Silicon,
            features: &self.features,
            unknown: &self.unknown,
            models: None,
        })
    }
}

/// Where XSAVE stores one state component, from CPUID leaf 0xD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct XsaveComponent {
    /// The component's bit in XCR0, as in 2 for AVX.
    pub index: u32,
    /// In bytes from the start of the XSAVE area, in its standard format.
    pub offset: u32,
    /// In bytes.
    pub size: u32,
}

impl XsaveComponent {
    /// The feature that gives a guest this state.
    pub(crate) fn feature(self) -> Option<&'static str> {
        Some(match self.index {
            2 => "avx",
            3 | 4 => "mpx",
            5..=7 => "avx512f",
            9 => "pku",
            17 | 18 => "amx-tile",
            _ => return None,
        })
    }
}

/// The time-stamp counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tsc {
    /// The rate of the host's own counter, as KVM, libvirt or a Node's labels give it.
    pub frequency_hz: u64,
    /// The CPU can run a guest's counter at another frequency than its own.
    pub scalable: bool,
}

impl Tsc {
    /// 250 ppm.
    pub(crate) fn tolerance_hz(self) -> u64 {
        self.frequency_hz / 4000
    }

    /// Whether a guest whose counter runs at `guest_hz` can run here. This is KubeVirt's rule:
    /// within 250 ppm, or slower than a host that scales.
    pub(crate) fn can_run(self, guest_hz: u64) -> bool {
        guest_hz.abs_diff(self.frequency_hz) <= self.tolerance_hz()
            || (self.scalable && guest_hz <= self.frequency_hz)
    }
}
