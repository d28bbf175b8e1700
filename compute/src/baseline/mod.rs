//! The universal CPU model of each pool of hosts.
//!
//! ```
//! use std::sync::Arc;
//!
//! use hostcap_compute::baseline::{Options, Pool};
//! use hostcap_compute::catalog::Catalog;
//! use hostcap_compute::host::{Arch, Cpu, Host, Vendor};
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

mod floor;
mod hazard;
pub(crate) mod limits;
mod model;
mod pool;
mod selection;
mod split;
#[cfg(test)]
pub(crate) mod tests;
mod warning;

pub use floor::{Floor, GuestSystem, Shortfall};
pub use hazard::Hazard;
pub(crate) use hazard::{Mitigation, hazards, is_mitigation};
pub use model::ModelKind;
pub(crate) use model::{GENERIC_MODEL, closest_model, s390x_age, unlisted_base};
pub use pool::Pool;
pub(crate) use selection::Selection;
pub use selection::{LeftOut, Options, Profile, Reason};
pub use split::{SkipReason, Skipped, Split, split};
pub(crate) use split::{has_models, pool_key};
pub use warning::{Warning, WarningKind};
pub(crate) use warning::{kernel_series, leaks_pkru};
