//! The disks that a libvirt domain writes to.

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Disk {
    /// Its name in the guest, such as `vda`.
    pub(crate) target: Option<String>,
    /// The pool of a volume.
    pub(crate) pool: Option<String>,
    /// Its path, or its name in that pool or on a server.
    pub(crate) source: Option<String>,
}

impl Disk {
    /// Whether this disk of a running domain is one of its stored definition.
    pub(crate) fn is_among(&self, stored: &[Self]) -> bool {
        stored.iter().any(|it| match (&it.pool, &self.pool) {
            // A running domain may show the path of a volume in place of its name.
            (Some(_), None) => it.target == self.target,
            _ => (&it.pool, &it.source) == (&self.pool, &self.source),
        })
    }
}
