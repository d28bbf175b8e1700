//! The universal CPU model of each pool of hosts.
//!
//! ```
//! use std::sync::Arc;
//!
//! use hostcap_compute::baseline::{Options, Pool};
//! use hostcap_compute::cpu::catalog::Catalog;
//! use hostcap_compute::cpu::{Arch, Cpu, Vendor};
//! use hostcap_compute::host::Host;
//!
//! let catalog = Catalog::builtin();
//! let host = |model: &str| Host {
//!     arch: Arch::X86_64,
//!     cpu: Arc::new(Cpu {
//!         vendor: Some(Vendor::Intel),
//!         features: catalog.demands(catalog.model(model).unwrap()),
//!         ..Cpu::default()
//!     }),
//!     ..Host::named(model)
//! };
//! let (old, new) = (host("Haswell-noTSX"), host("Icelake-Server"));
//! let pool = Pool::of(catalog, &[&old, &new], &Options::default());
//! assert_eq!(pool.model.as_deref(), Some("Haswell-noTSX"));
//! ```

mod base;
mod definition;
mod evidence;
mod floor;
pub(crate) mod limits;
mod mitigations;
mod pool;
mod request;
mod s390x;
mod selection;
mod split;
mod stack_limits;
#[cfg(test)]
pub(crate) mod tests;
mod warning;

pub(crate) use base::{BaseTarget, BaseUse, least_base_for};
pub(crate) use definition::Definition;
pub(crate) use evidence::unlisted_base;
pub use floor::{Floor, GuestSystem, Shortfall};
pub use mitigations::MitigationGaps;
pub(crate) use pool::{GENERIC_MODEL, NOVA_ASKS_HYPERVISOR};
pub use pool::{ModelKind, Pool};
pub use request::{Baseline, BaselinePool, PoolError, PoolRequest, Pools, known_features};
pub(crate) use s390x::s390x_age;
pub(crate) use selection::Selection;
pub use selection::{LeftOut, LeftOutReason, Options, Profile};
pub(crate) use split::pool_key;
pub use split::{SkipReason, Skipped, Split, split};
pub use warning::{Warning, WarningKind};
