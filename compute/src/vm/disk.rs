//! The disks that a libvirt domain writes to.

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Disk {
    /// The pool of a volume.
    pub(crate) pool: Option<String>,
    /// The servers of a network disk.
    pub(crate) servers: Vec<String>,
    /// Its path, or its name in that pool or on those servers.
    pub(crate) name: String,
}

impl Disk {
    /// Whether this disk of a running domain is one of its stored definition.
    pub(crate) fn is_among(&self, stored: &[Self]) -> bool {
        stored.iter().any(|it| match (&it.pool, &self.pool) {
            // A running domain may show the path of a volume in place of its name.
            (Some(_), None) => self.name.rsplit('/').next() == Some(&it.name),
            _ => it == self,
        })
    }
}
