//! A host's own IP addresses and the MAC addresses of its storage servers, from the kernel's tables.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv6Addr};

use hostcap_compute::host::Host;

use super::files::Files;

/// In a container, only the first has the host's own network.
const FOLDERS: [&str; 2] = ["proc/1/net", "proc/net"];

/// `None` unless all were read, since a missing one would show that a server is another machine.
pub(super) fn read(files: &dyn Files) -> Option<BTreeSet<IpAddr>> {
    let routes_in = |folder| Some((folder, files.read(&format!("{folder}/fib_trie")).ok()?));
    let (folder, routes) = FOLDERS.into_iter().find_map(routes_in)?;
    let (mut all, mut leaf) = (BTreeSet::<IpAddr>::new(), "");
    for line in routes.lines().map(str::trim) {
        if let Some(address) = line.strip_prefix("|-- ") {
            leaf = address;
        } else if line.starts_with("/32 host LOCAL") {
            all.insert(leaf.parse().ok()?);
        }
    }
    // Every host has 127.0.0.1.
    all.first()?;
    let of_ipv6 = match files.read(&format!("{folder}/if_inet6")) {
        Err(error) if error.kind() == ErrorKind::NotFound && files.is_whole() => String::new(),
        text => text.ok()?,
    };
    for line in of_ipv6.lines() {
        let address = Ipv6Addr::from(u128::from_str_radix(line.get(..32)?, 16).ok()?);
        // Link-local addresses come and go with guests.
        all.extend((!address.is_unicast_link_local()).then_some(IpAddr::V6(address)));
    }
    all.retain(|it| !it.is_loopback());
    Some(all)
}

/// The rest of the ARP table is left out, since a report should not list the host's neighbours.
pub(super) fn macs_of_servers(files: &dyn Files, host: &Host) -> BTreeMap<IpAddr, String> {
    let mounts = host.storage.iter().flat_map(|it| it.mounts.values());
    let storages = host.proxmox.iter().flat_map(|it| &it.storages).flatten();
    let places = (mounts.clone().filter_map(|it| it.source.as_deref()))
        .chain(storages.filter_map(|it| it.server.as_deref()));
    let written = places.flat_map(|it| it.split(['/', ':']));
    let mut servers = BTreeSet::from_iter(mounts.filter_map(|it| it.address));
    servers.extend(written.filter_map(|it| it.parse::<IpAddr>().ok()));
    let table = (FOLDERS.iter()).find_map(|it| files.read(&format!("{it}/arp")).ok());
    let entry = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        // An entry without flags has had no answer yet.
        [address, _, flags, mac, ..] if flags != "0x0" => {
            let address = address.parse().ok().filter(|it| servers.contains(it))?;
            Some((address, mac.to_owned()))
        }
        _ => None,
    };
    table
        .unwrap_or_default()
        .lines()
        .filter_map(entry)
        .collect()
}
