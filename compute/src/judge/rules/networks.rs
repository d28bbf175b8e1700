//! Whether a host has the network of a NIC, and whether the guest keeps its connection there.

use super::passage::Passage;
use crate::host::{Link, LinkKind};
use crate::vm::{Finding, Mtu, Nic, Topic, Verdict};

const ETHERNET_MTU: u32 = 1500;

impl Passage<'_> {
    pub(in crate::judge) fn check_nic(self, nic: &Nic, verdict: &mut Verdict) {
        let name = &nic.link;
        let finding = |message: &str, remedy: &'static str| {
            Finding::new(Topic::Network, message, remedy).about(name)
        };
        if let Some(Some(nodes)) = &nic.defined_on
            && !self.to.is_among(nodes)
        {
            let remedy = "add the node to the vnet's zone, and apply the SDN configuration";
            return verdict.block(finding("the node is outside the zone of a vnet", remedy));
        }
        let Some(links) = &self.to.networks else {
            if !nic.is_applied {
                self.doubt_network("other hosts have its bridges", name, verdict);
            }
            return;
        };
        let Some(link) = links.get(name).filter(|it| nic.is_direct || it.is_bridge()) else {
            let what = match nic.is_direct {
                true => "the host lacks the parent link of a NIC",
                false => "the host lacks the bridge of a NIC",
            };
            return verdict.block(finding(what, "create it on the host, on the same network"));
        };
        let present = self.from.and_then(|from| from.networks.as_ref()?.get(name));
        check_mtu(nic, present, link, verdict);
        check_vlans(
            nic,
            present,
            link,
            self.platform.tags_vlans_on_uplinks,
            verdict,
        );
        if present.is_some_and(|it| !it.uplinks.is_empty()) && is_isolated(link) {
            let why = "the guest would be cut off, as the host's bridge has no uplink";
            verdict.add_unknown(finding(why, "add the port of that network to the bridge"));
        }
    }
}

/// The address may float between hosts, or the target may bind addresses that it lacks.
pub(in crate::judge) fn doubt_listener(address: &str) -> Finding {
    let why =
        "its console or a forwarded port listens on one address, which another host may not have";
    let remedy =
        "have it listen on 127.0.0.1, or a console on a libvirt network, and restart the domain";
    Finding::new(Topic::Network, why, remedy).about(address)
}

fn is_isolated(link: &Link) -> bool {
    link.kind == LinkKind::Bridge && link.uplinks.is_empty()
}

fn check_mtu(nic: &Nic, present: Option<&Link>, link: &Link, verdict: &mut Verdict) {
    let needed = match nic.mtu {
        Mtu::OfSource => present.and_then(|it| it.mtu),
        Mtu::Told(bytes) | Mtu::Enforced(bytes) => Some(bytes),
    };
    let Some((needed, has)) = needed.zip(link.mtu).filter(|(needed, has)| has < needed) else {
        return;
    };
    let finding = |message: String| {
        let remedy = format!("raise that link's MTU on the host to {needed}");
        Finding::new(Topic::Network, message, remedy).about(&nic.link)
    };
    match nic.mtu {
        Mtu::Enforced(_) => verdict.block(finding(format!(
            "a NIC has an MTU of {needed}, and its link on the host only {has}"
        ))),
        // A guest that was told no size uses Ethernet's, unless its admin has raised it.
        Mtu::OfSource if has >= ETHERNET_MTU => verdict.warn(finding(format!(
            "a guest that was set to send packets of {needed} bytes loses them at the host's MTU of {has}"
        ))),
        _ => verdict.add_unknown(finding(format!(
            "the guest may send packets of {needed} bytes, which the host's MTU of {has} would drop"
        ))),
    }
}

fn check_vlans(
    nic: &Nic,
    present: Option<&Link>,
    link: &Link,
    tags_uplinks: bool,
    verdict: &mut Verdict,
) {
    let finding = |message: String, remedy: &'static str| {
        Finding::new(Topic::Network, message, remedy).about(&nic.link)
    };
    let is_plain = link.kind == LinkKind::Bridge && !link.filters_vlans;
    // A platform may put a tagged NIC on a bridge of its own, over a VLAN of the uplink.
    let has_way_around = !nic.is_trunk && tags_uplinks && !is_isolated(link);
    if is_plain && !nic.is_direct && (nic.is_trunk || nic.vlan.is_some()) && !has_way_around {
        let why = "a NIC has VLANs, and the host's bridge does not filter them";
        verdict.block(finding(
            why.into(),
            "make the bridge VLAN-aware on the host",
        ));
    }
    if let Some(vlan) = nic.vlan.filter(|it| link.carries(*it) == Some(false))
        && present.is_some_and(|it| it.carries(vlan) != Some(false))
    {
        let why =
            format!("the guest would be cut off, as no uplink of the host carries VLAN {vlan}");
        verdict.add_unknown(finding(why, "allow that VLAN on the bridge's uplink"));
    }
}
