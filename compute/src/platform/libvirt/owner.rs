//! Which manager owns a domain. Any one sign is enough, since `virsh` would move the domain behind
//! its manager's back, and a manager's own command only fails for a domain that it does not know.

use std::sync::LazyLock;

use quick_xml::NsReader;
use quick_xml::events::{BytesStart, Event};
use quick_xml::name::ResolveResult;
use regex_lite::Regex;

use crate::vm::Manager;

const NOVA: Manager = Manager::Nova { server: None };

/// How the namespace of a manager's element in `<metadata>` begins.
const NAMESPACES: [(&str, Manager); 4] = [
    ("http://openstack.org/xmlns/libvirt/nova/", NOVA),
    ("http://ovirt.org/vm/", Manager::OVirt),
    ("http://opennebula.org/xmlns/libvirt/", Manager::OpenNebula),
    ("http://kubevirt.io", Manager::KubeVirt),
];

/// How a manager's entry in `<sysinfo>` begins.
const PRODUCTS: [(&str, Manager); 5] = [
    ("OpenStack", NOVA),
    ("oVirt", Manager::OVirt),
    ("RHEV", Manager::OVirt),
    ("CloudStack", Manager::CloudStack),
    ("KubeVirt", Manager::KubeVirt),
];

/// A part of the path of a disk or a log, or of the name of a channel.
const PLACES: [(&str, Manager); 6] = [
    ("/nova/instances/", NOVA),
    ("/rhev/data-center/", Manager::OVirt),
    ("ovirt-guest-agent.", Manager::OVirt),
    ("com.redhat.rhevm.vdsm", Manager::OVirt),
    ("/var/lib/one/", Manager::OpenNebula),
    ("/kubevirt-private/", Manager::KubeVirt),
];

/// The names that managers give their domains by default.
const NAMES: [(&str, Manager); 3] = [
    ("^instance-[0-9a-f]{8}$", NOVA),
    ("^one-[0-9]+$", Manager::OpenNebula),
    ("^(i-[0-9]+|[rsv])-[0-9]+-VM$", Manager::CloudStack),
];

/// The manager of the first domain of a text. `host_runs_nova` makes a `<metadata>` without any
/// child a sign too, since that is what is left where the manager's element was taken out.
pub(crate) fn of(xml: &str, host_runs_nova: bool) -> Option<Manager> {
    let mut reader = NsReader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let (mut by_metadata, mut by_other_sign, mut uuid) = (None, None, None);
    let (mut open, mut has_empty_metadata) = (Vec::<String>::new(), false);
    while let Ok((namespace, event)) = reader.read_resolved_event() {
        let is_in = |parent: &str| open.get(1).is_some_and(|name| name == parent);
        match event {
            Event::Start(tag) => {
                let name = tag.local_name().as_ref().to_owned();
                if is_in("metadata") {
                    has_empty_metadata = false;
                    if let ResolveResult::Bound(uri) = namespace {
                        let found = first(NAMESPACES, |it| uri.as_ref().starts_with(it));
                        by_metadata = by_metadata.or(found);
                    }
                } else if is_in("devices") {
                    by_other_sign = by_other_sign.or_else(|| by_place(&tag));
                }
                has_empty_metadata |= open.len() == 1 && name == "metadata";
                open.push(name);
            }
            Event::Text(text) if is_in("uuid") => uuid = Some(text.trim().to_owned()),
            Event::Text(text) if is_in("name") => {
                by_other_sign = by_other_sign.or_else(|| by_name(text.trim()));
            }
            Event::Text(text) if is_in("sysinfo") => {
                let found = first(PRODUCTS, |it| text.trim().starts_with(it));
                by_other_sign = by_other_sign.or(found);
            }
            Event::End(_) if open.len() > 1 => drop(open.pop()),
            Event::End(_) | Event::Eof => break,
            _ => {}
        }
    }
    let by_host = (host_runs_nova && has_empty_metadata).then_some(NOVA);
    match by_metadata.or(by_other_sign).or(by_host)? {
        Manager::Nova { .. } => Some(Manager::Nova { server: uuid }),
        other => Some(other),
    }
}

fn first<const N: usize>(
    signs: [(&str, Manager); N],
    is_shown: impl Fn(&str) -> bool,
) -> Option<Manager> {
    let found = signs.into_iter().find(|(sign, _)| is_shown(sign));
    found.map(|(_, manager)| manager)
}

fn by_place(tag: &BytesStart) -> Option<Manager> {
    let mut attributes = tag.attributes().flatten();
    attributes.find_map(|attribute| first(PLACES, |it| attribute.value.contains(it)))
}

fn by_name(name: &str) -> Option<Manager> {
    static PATTERNS: LazyLock<[Option<Regex>; NAMES.len()]> =
        LazyLock::new(|| NAMES.map(|(pattern, _)| Regex::new(pattern).ok()));
    let is_match = |pattern: &Option<Regex>| pattern.as_ref().is_some_and(|it| it.is_match(name));
    let at = PATTERNS.iter().position(is_match)?;
    NAMES.into_iter().nth(at).map(|(_, manager)| manager)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(name: &str, body: &str, host_runs_nova: bool) -> Option<Manager> {
        let xml = format!("<domain><name>{name}</name><uuid>u</uuid>{body}</domain>");
        // A second domain of the text is not looked at.
        of(
            &(xml + "<domain><name>one-1</name></domain>"),
            host_runs_nova,
        )
    }

    #[test]
    fn any_sign_shows_the_manager() {
        let nova = || {
            Some(Manager::Nova {
                server: Some("u".to_owned()),
            })
        };
        let marked = |uri| format!("<metadata><x:any xmlns:x='{uri}'/></metadata>");
        let disk = |path| format!("<devices><disk><source file='{path}'/></disk></devices>");
        let product =
            "<sysinfo><system><entry>CloudStack KVM Hypervisor</entry></system></sysinfo>";
        for (name, body, expected) in [
            (
                "db",
                marked("http://openstack.org/xmlns/libvirt/nova/1.1"),
                nova(),
            ),
            (
                "db",
                marked("http://ovirt.org/vm/tune/1.0"),
                Some(Manager::OVirt),
            ),
            (
                "db",
                marked("http://libosinfo.org/xmlns/libvirt/domain/1.0"),
                None,
            ),
            ("db", disk("/var/lib/nova/instances/u/disk"), nova()),
            ("db", disk("/rhev/data-center/mnt/a"), Some(Manager::OVirt)),
            ("db", disk("/var/lib/libvirt/images/nova.img"), None),
            ("db", product.to_owned(), Some(Manager::CloudStack)),
            ("db", "<title>OpenStack</title><metadata/>".to_owned(), None),
            ("instance-0000002a", String::new(), nova()),
            ("instance-2", String::new(), None),
            ("one-17", String::new(), Some(Manager::OpenNebula)),
            ("i-2-40-VM", String::new(), Some(Manager::CloudStack)),
        ] {
            assert_eq!(owner(name, &body, false), expected, "{name}: {body}");
        }
        assert_eq!(owner("db", "<metadata>\n</metadata>", true), nova());
        assert_eq!(owner("db", "", true), None);
    }
}
