//! Parses a domain, and finds in it the elements that hostcap does not know.

use std::collections::BTreeMap;

use quick_xml::Reader;
use quick_xml::events::Event;

use super::xml::Domain;
use crate::text::fault::of_xml;
use crate::text::omission;
use crate::text::xml::root_name;

/// The children of each element that are read, or that need nothing of a host. The children of any
/// other element belong to their parent.
const KNOWN_CHILDREN: [(&str, &str); 7] = [
    (
        "domain",
        "blkiotune clock commandline cpu cputune currentMemory defaultiothread deprecation description \
         devices features genid hwuuid idmap iothreadids iothreads keywrap launchSecurity maxMemory memory \
         memoryBacking memtune metadata name numatune on_crash on_lockfailure on_poweroff on_reboot os pm \
         resource seclabel sysinfo throttlegroups title uuid vcpu vcpus",
    ),
    (
        "cpu",
        "arch cache feature maxphysaddr model numa topology vendor",
    ),
    (
        "cputune",
        "emulator_period emulator_quota emulatorpin emulatorsched global_period global_quota iothread_period \
         iothread_quota iothreadpin iothreadsched period quota shares vcpupin vcpusched",
    ),
    (
        "features",
        "acpi apic async-teardown gic hap hyperv ioapic kvm msrs pae pmu privnet ps2 pvspinlock smm tcg \
         viridian vmcoreinfo vmport",
    ),
    (
        "hyperv",
        "avic emsr_bitmap evmcs frequencies ipi reenlightenment relaxed reset runtime spinlocks stimer synic \
         tlbflush vapic vendor_id vpindex xmm_input",
    ),
    (
        "memoryBacking",
        "access allocation discard hugepages locked nosharepages source",
    ),
    (
        "devices",
        "audio channel console controller crypto disk emulator filesystem graphics hostdev hub input interface \
         iommu lease memballoon memory nvram panic parallel redirdev redirfilter rng serial shmem smartcard \
         sound tpm video vsock watchdog",
    ),
];

pub(super) struct Found {
    pub(super) domain: Domain,
    /// As in `<cachetune> in <cputune>`, each with its offset.
    pub(super) unknown_elements: BTreeMap<String, usize>,
}

/// The offset of the root's first child of this name, or the root's own.
pub(super) fn offset_of_child(xml: &str, name: &str) -> usize {
    let (mut reader, mut depth) = (Reader::from_str(xml), 0);
    reader.config_mut().expand_empty_elements = true;
    loop {
        let at = usize::try_from(reader.buffer_position()).unwrap_or_default();
        match reader.read_event() {
            Ok(Event::Start(tag)) if depth == 1 && tag.local_name().as_ref() == name => return at,
            Ok(Event::Start(_)) => depth += 1,
            Ok(Event::End(_)) => depth -= 1,
            Ok(Event::Eof) | Err(_) => return 0,
            Ok(_) => {}
        }
    }
}

/// Reads one root element. A fault comes with its offset.
pub(super) fn domain(xml: &str) -> Result<Found, (usize, String)> {
    if let Some((at, cause)) = omission::find_in_xml(xml) {
        return Err((at, cause.to_owned()));
    }
    let unknown_elements = unknown_elements(xml)?;
    let domain = match root_name(xml.as_bytes()) {
        b"domain" => quick_xml::de::from_str(xml),
        b"cpu" => quick_xml::de::from_str(xml).map(|cpu| Domain {
            name: "<cpu>".to_owned(),
            cpu,
            ..Domain::default()
        }),
        _ => return Err((0, "expected a <domain> element".to_owned())),
    };
    Ok(Found {
        domain: domain.map_err(|error| (0, of_xml(&error)))?,
        unknown_elements,
    })
}

fn unknown_elements(xml: &str) -> Result<BTreeMap<String, usize>, (usize, String)> {
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let mut unknown = BTreeMap::new();
    // The open elements, each with its known children if all around it are such containers.
    let mut open: Vec<Option<&(&str, &str)>> = Vec::new();
    loop {
        let at = usize::try_from(reader.buffer_position()).unwrap_or_default();
        let event = reader.read_event();
        match event.map_err(|error| (at, of_xml(&error.into())))? {
            Event::Start(tag) => {
                let name = tag.local_name().as_ref().to_owned();
                let is_known = match open.last() {
                    None => true,
                    Some(None) => false,
                    Some(Some((parent, known))) => {
                        let is_known = known.split_ascii_whitespace().any(|child| child == name);
                        unknown
                            .extend((!is_known).then(|| (format!("<{name}> in <{parent}>"), at)));
                        is_known
                    }
                };
                let mut containers = KNOWN_CHILDREN.iter().filter(|_| is_known);
                open.push(containers.find(|(parent, _)| *parent == name));
            }
            Event::End(_) => drop(open.pop()),
            Event::Eof => return Ok(unknown),
            _ => {}
        }
    }
}
