//! The bridges and other links in `/sys/class/net`.

use std::collections::{BTreeMap, BTreeSet};

use hostcap_compute::host::{Link, LinkKind};
use serde::Deserialize;

use super::files::Files;

const NET: &str = "sys/class/net";

/// The starts of the names of guests' own ports. A bridge may have such a name too.
const GUEST_PORTS: [&str; 11] = [
    "cali", "fwln", "fwpr", "lxc", "macvtap", "qvb", "qvo", "tap", "tun", "veth", "vnet",
];

/// `None` unless every link was read, since a missing one counts as a no. Links come and go with
/// guests, so a failed read leaves no note.
pub(super) fn read(files: &dyn Files) -> Option<BTreeMap<String, Link>> {
    let names = BTreeSet::from_iter(files.list(NET).ok()?);
    let has_switch = names.contains("ovs-system") || names.contains("ovs-netdev");
    let mut links = BTreeMap::new();
    for name in names
        .iter()
        .filter(|name| !is_made_for_guests(name, &names))
    {
        let path = |file: &str| format!("{NET}/{name}/{file}");
        let is_bridge = files.find(&path("bridge")).is_ok();
        if (!is_bridge && is_guest_port(name))
            || ["lo", "bonding_masters", "ovs-system", "ovs-netdev"].contains(&&**name)
        {
            continue;
        }
        let mtu = match files.read(&path("mtu")) {
            Ok(text) => text.trim().parse().ok(),
            Err(_) if files.is_whole() && files.find(&format!("{NET}/{name}")).is_err() => continue,
            Err(_) => return None,
        };
        let mut link = Link {
            mtu,
            ..Link::default()
        };
        if is_bridge {
            link.kind = LinkKind::Bridge;
            link.filters_vlans = files
                .read(&path("bridge/vlan_filtering"))
                .is_ok_and(|it| it.trim() == "1");
            let ports = files.list(&path("brif")).unwrap_or_default().into_iter();
            link.uplinks = ports.filter(|port| !is_guest_port(port)).collect();
        } else if has_switch && is_of_no_other_kind(files, name) {
            link.kind = LinkKind::OpenVswitch;
        }
        links.insert(name.clone(), link);
    }
    names.contains("lo").then_some(links)
}

fn is_guest_port(name: &str) -> bool {
    GUEST_PORTS.iter().any(|start| name.starts_with(start))
}

/// The bridges that exist only while a guest runs: those for its firewall, and `vmbr0v10` for its VLAN.
fn is_made_for_guests(name: &str, names: &BTreeSet<String>) -> bool {
    let is_for_vlan =
        |(bridge, vlan): (&str, &str)| names.contains(bridge) && vlan.parse::<u16>().is_ok();
    name.starts_with("fwbr")
        || name.starts_with("qbr")
        || name.rsplit_once('v').is_some_and(is_for_vlan)
}

/// sysfs has no mark for Open vSwitch's own links. They are those with no device, master or type.
fn is_of_no_other_kind(files: &dyn Files, name: &str) -> bool {
    let has = |entry| files.find(&format!("{NET}/{name}/{entry}")).is_ok();
    let has_type = files
        .read(&format!("{NET}/{name}/uevent"))
        .is_ok_and(|it| it.contains("DEVTYPE=") && !it.contains("DEVTYPE=openvswitch"));
    !has("device") && !has("master") && !has_type
}

/// Adds the VLANs of each bridge's uplinks, from `bridge -json -compressvlans vlan show`.
pub(crate) fn add_vlans(links: &mut BTreeMap<String, Link>, json: &str) {
    #[derive(Deserialize)]
    struct Port {
        ifname: String,
        vlans: Vec<Range>,
    }
    #[derive(Deserialize)]
    struct Range {
        vlan: u16,
        #[serde(rename = "vlanEnd")]
        end: Option<u16>,
    }

    let Ok(ports) = serde_json::from_str::<Vec<Port>>(json) else {
        return;
    };
    for link in links
        .values_mut()
        .filter(|it| it.filters_vlans && !it.uplinks.is_empty())
    {
        let uplinks = ports
            .iter()
            .filter(|port| link.uplinks.contains(&port.ifname));
        let ranges = uplinks
            .flat_map(|port| &port.vlans)
            .map(|it| [it.vlan, it.end.unwrap_or(it.vlan)]);
        link.vlans = Some(BTreeSet::from_iter(ranges).into_iter().collect());
    }
}
