//! The numbers by which the judge and the planner know things. Each is a type of its own, and
//! indexes only its own tables.

use typed_index_collections::TiVec;

macro_rules! ids {
    ($($(#[$doc:meta])* $id:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $id(pub(crate) usize);

        impl From<usize> for $id {
            fn from(place: usize) -> Self {
                Self(place)
            }
        }

        impl From<$id> for usize {
            fn from(id: $id) -> Self {
                id.0
            }
        }
    )*};
}

ids! {
    /// A host's place in a [`HostIndex`](super::HostIndex).
    HostId;
    /// A VM's place among those that a [`Judge`](super::Judge) was given.
    VmId;
    /// A count of the pods that some rule is about.
    CounterId;
    /// A resource or a device, of which hosts have room for some amount.
    ColumnId;
}

impl VmId {
    /// The VM that a judge was given first.
    pub(crate) const FIRST: Self = Self(0);
}

pub(crate) type ByHost<T> = TiVec<HostId, T>;
pub(crate) type ByVm<T> = TiVec<VmId, T>;
