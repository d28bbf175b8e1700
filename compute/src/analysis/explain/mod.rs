//! Which hosts cost a pool its features, and why each node is in a class or out of it.

mod blame;
mod class;
mod lacks;

pub use blame::{Blame, Patch, blame, ladder, patches};
pub use class::{ClassAccount, ClassChange, Difference, NodeMembership};
pub use lacks::{Lack, lacks};
