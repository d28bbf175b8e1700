//! The labels that describe a host: how they are made, read back and kept true on a Node.

mod node;
mod publish;
mod read;
pub mod reconcile;

pub use publish::{LabelOptions, all_labels};
pub(crate) use publish::{handler_labels, hostcap_labels, is_labeller_key, kubevirt_labels};
