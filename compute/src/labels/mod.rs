//! Node labels: how they are stored, and how they are made from a host and read back.

pub mod keys;
mod publish;
mod read;
mod set;
mod syntax;
pub mod upkeep;

pub use publish::{LabelOptions, all_labels};
pub(crate) use publish::{handler_labels, hostcap_labels, is_labeller_key, kubevirt_labels};
pub(crate) use read::{guest_of, host_of, machine_types_of};
pub(crate) use set::Family;
pub use set::Labels;
pub use syntax::{InvalidLabel, check_key, check_value};
