//! A host's architecture and CPU vendor, under the spellings that sources use.

use std::cmp::Ordering;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Written as `uname -m` spells it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String", into = "String")]
pub enum Arch {
    /// 64-bit x86, which Kubernetes calls `amd64`.
    X86_64,
    /// 64-bit Arm, which Kubernetes calls `arm64`.
    Aarch64,
    /// IBM Z and LinuxONE.
    S390x,
    /// 64-bit POWER, little-endian.
    Ppc64le,
    /// Any other, as its source spells it.
    Other(String),
    /// No source names the architecture.
    #[default]
    Unknown,
}

impl Arch {
    /// The name as `uname -m` spells it, or `unknown`.
    pub fn as_str(&self) -> &str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::S390x => "s390x",
            Self::Ppc64le => "ppc64le",
            Self::Other(name) => name,
            Self::Unknown => "unknown",
        }
    }

    /// The value of the `kubernetes.io/arch` label.
    pub(crate) fn kubernetes_name(&self) -> &str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
            other => other.as_str(),
        }
    }
}

impl From<&str> for Arch {
    fn from(name: &str) -> Self {
        match name.to_ascii_lowercase().as_str() {
            "x86_64" | "x86-64" | "amd64" => Self::X86_64,
            "aarch64" | "arm64" => Self::Aarch64,
            "s390x" => Self::S390x,
            "ppc64le" => Self::Ppc64le,
            "" | "unknown" => Self::Unknown,
            _ => Self::Other(name.to_owned()),
        }
    }
}

/// Written as libvirt spells it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String", into = "String")]
pub enum Vendor {
    /// `GenuineIntel` in CPUID.
    Intel,
    /// `AuthenticAMD` in CPUID.
    Amd,
    /// `HygonGenuine` in CPUID.
    Hygon,
    /// Any other by its name, such as `IBM` or `CentaurHauls`.
    Other(String),
}

impl Vendor {
    /// The name as libvirt spells it, as in `Intel` or `AMD`.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Intel => "Intel",
            Self::Amd => "AMD",
            Self::Hygon => "Hygon",
            Self::Other(name) => name,
        }
    }
}

impl From<&str> for Vendor {
    /// Accepts libvirt's names and CPUID's vendor strings.
    fn from(name: &str) -> Self {
        match name.trim().to_ascii_lowercase().as_str() {
            "intel" | "genuineintel" => Self::Intel,
            "amd" | "authenticamd" => Self::Amd,
            "hygon" | "hygongenuine" => Self::Hygon,
            "centaurhauls" | "zhaoxin centaurhauls" => Self::Other("CentaurHauls".to_owned()),
            "ibm" | "ibm/s390" => Self::Other("IBM".to_owned()),
            _ => Self::Other(name.to_owned()),
        }
    }
}

/// Conversions, display and order, all by the written name.
macro_rules! by_name {
    ($($named:ty),*) => {$(
        impl From<String> for $named {
            fn from(name: String) -> Self {
                name.as_str().into()
            }
        }

        impl From<$named> for String {
            fn from(named: $named) -> Self {
                named.as_str().to_owned()
            }
        }

        impl fmt::Display for $named {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl Ord for $named {
            fn cmp(&self, other: &Self) -> Ordering {
                self.as_str().cmp(other.as_str())
            }
        }

        impl PartialOrd for $named {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }
    )*};
}

by_name!(Arch, Vendor);

/// Whether KVM can present a named model rather than only the host's CPU.
pub(crate) fn has_models(arch: &Arch) -> bool {
    matches!(arch, Arch::X86_64 | Arch::S390x | Arch::Unknown)
}
