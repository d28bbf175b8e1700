//! One host before a start or a move, for the rules about what a VM is attached to.

use crate::fleet::Assumed;
use crate::host::Host;
use crate::vm::{Platform, Unshown, Verdict};

#[derive(Clone, Copy)]
pub(in crate::judge) struct Passage<'p> {
    /// The host on which the running VM was found; `None` for a start.
    pub(in crate::judge) from: Option<&'p Host>,
    pub(in crate::judge) to: &'p Host,
    pub(in crate::judge) platform: &'p Platform,
    pub(in crate::judge) assumed: &'p [Assumed],
}

impl Passage<'_> {
    /// Records that nothing shows something of a disk. `doubt` completes "nothing shows that".
    pub(super) fn doubt_storage(self, doubt: &str, name: &str, verdict: &mut Verdict) {
        self.doubt(Unshown::add_storage, doubt, name, verdict);
    }

    pub(super) fn doubt_network(self, doubt: &str, name: &str, verdict: &mut Verdict) {
        self.doubt(Unshown::add_network, doubt, name, verdict);
    }

    fn doubt(
        self,
        add: fn(&mut Unshown, &str, &str, &str),
        doubt: &str,
        name: &str,
        verdict: &mut Verdict,
    ) {
        let mut unshown = Unshown::default();
        add(
            &mut unshown,
            doubt,
            name,
            "capture the hosts with `hostcap collect`",
        );
        verdict.merge(&match self.from {
            Some(_) => unshown.on_move(self.assumed),
            None => unshown.on_start(self.assumed),
        });
    }
}
