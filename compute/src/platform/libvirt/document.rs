//! Finds the domains of a text, and in each the elements that hostcap does not know.

use std::collections::BTreeSet;

use quick_xml::events::Event;
use quick_xml::{DeError, Reader};

use super::xml::Domain;
use crate::platform::problem::Problem;
use crate::text::fault::of_xml;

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

/// One domain of a text.
pub(super) struct Found {
    pub(super) domain: Domain,
    /// Where in the text it starts.
    pub(super) offset: usize,
    /// As in `<cachetune> in <cputune>`.
    pub(super) unknown_elements: BTreeSet<String>,
}

/// Reads one `<domain>` or several in a row. A bare `<cpu>` stands for a domain with that CPU.
pub(super) fn domains(text: &str) -> Result<Vec<Found>, Problem> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let position =
        |reader: &Reader<_>| usize::try_from(reader.buffer_position()).unwrap_or(text.len());
    let (mut found, mut unknown_elements) = (Vec::new(), BTreeSet::new());
    // The open elements, each with its known children if all around it are such containers.
    let mut open: Vec<(String, Option<&str>)> = Vec::new();
    let mut offset = 0;
    loop {
        let before = position(&reader);
        let problem = |cause: String| Problem::at_byte(text, before, cause);
        match reader
            .read_event()
            .map_err(|error| problem(of_xml(&error.into())))?
        {
            Event::Start(tag) => {
                let name = tag.local_name().as_ref().to_owned();
                let is_known = match open.last() {
                    None if name == "domain" || name == "cpu" => {
                        offset = before;
                        true
                    }
                    None => return Err(problem(other_document(&name))),
                    Some((_, None)) => false,
                    Some((parent, Some(known))) => {
                        let is_known = known.split_ascii_whitespace().any(|child| child == name);
                        unknown_elements
                            .extend((!is_known).then(|| format!("<{name}> in <{parent}>")));
                        is_known
                    }
                };
                let children = KNOWN_CHILDREN
                    .iter()
                    .find(|(parent, _)| is_known && *parent == name);
                open.push((name, children.map(|(_, children)| *children)));
            }
            Event::End(_) => {
                if let Some((name, _)) = open.pop().filter(|_| open.is_empty()) {
                    let xml = text.get(offset..position(&reader)).unwrap_or_default();
                    let domain = decode(&name, xml)
                        .map_err(|error| Problem::at_byte(text, offset, of_xml(&error)))?;
                    let unknown_elements = std::mem::take(&mut unknown_elements);
                    found.push(Found {
                        domain,
                        offset,
                        unknown_elements,
                    });
                }
            }
            Event::Eof => {
                return match open.last() {
                    Some((name, _)) => Err(problem(format!(
                        "the XML is truncated: <{name}> is not closed"
                    ))),
                    None if found.is_empty() => {
                        Err(problem("expected a <domain> element".to_owned()))
                    }
                    None => Ok(found),
                };
            }
            _ if !open.is_empty() => {}
            Event::Text(between) if between.trim().is_empty() => {}
            Event::Decl(_) | Event::Comment(_) | Event::DocType(_) | Event::PI(_) => {}
            _ => {
                let blank = text
                    .get(before..)
                    .map_or(0, |rest| rest.len() - rest.trim_start().len());
                let cause =
                    "expected a <domain> element; take out the text that stands around the XML";
                return Err(Problem::at_byte(text, before + blank, cause.to_owned()));
            }
        }
    }
}

fn decode(root: &str, xml: &str) -> Result<Domain, DeError> {
    if root == "domain" {
        return quick_xml::de::from_str(xml);
    }
    Ok(Domain {
        name: "<cpu>".to_owned(),
        cpu: quick_xml::de::from_str(xml)?,
        ..Domain::default()
    })
}

/// What a document with this root seems to be, and how to get a domain instead.
fn other_document(root: &str) -> String {
    let seems = match root {
        "capabilities" | "domainCapabilities" => {
            return format!("<{root}> describes a host, not a VM; give it with --nodes");
        }
        "domstatus" => "libvirt's private state of a running domain",
        "domainsnapshot" | "domaincheckpoint" => "a snapshot of a domain",
        "Envelope" => "an OVF package, which names no CPU model",
        _ => "not a domain",
    };
    format!("<{root}> is {seems}; `virsh dumpxml NAME` prints what is needed")
}
