//! CPU features and sets of them.
//!
//! A feature is identified by its libvirt name. Kernel and QEMU spellings, in any letter
//! case, are accepted wherever a name comes in.

mod level;
mod names;
mod set;

pub use level::Level;
pub use names::canonical;
pub use set::FeatureSet;
pub(crate) use set::set_bits;
