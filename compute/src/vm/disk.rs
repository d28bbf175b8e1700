//! The disks that a libvirt domain writes to.

use crate::host::Host;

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
    /// Whether this disk of a domain that runs on `host` is one of its stored definition.
    pub(crate) fn is_among(&self, stored: &[Self], host: &Host) -> bool {
        let folder_of_pool = |pool| host.libvirt.as_ref()?.pools.as_ref()?.get(pool);
        stored.iter().any(|it| match (&it.pool, &self.pool) {
            // A running domain may show the path of a volume in place of its name.
            (Some(pool), None) => self.name.rsplit_once('/').is_some_and(|(folder, name)| {
                let is_of_pool =
                    |own: &String| own.is_empty() || own.trim_end_matches('/') == folder;
                name == it.name && folder_of_pool(pool).is_none_or(is_of_pool)
            }),
            _ => it == self,
        })
    }
}
