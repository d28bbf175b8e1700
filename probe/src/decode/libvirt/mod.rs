//! libvirt's XML: capabilities, domain capabilities and `<cpu>` elements.

mod capabilities;
mod definition;
mod domain;
mod facilities;
mod xml;

use std::sync::Arc;

pub(crate) use definition::Expander;
use definition::{Definition, Side};
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::cpu::{Arch, FeatureSet};
use hostcap_compute::host::{Host, Source};
use xml::Value as _;

use crate::input::stream::{Piece, Stream, Syntax};

/// Reads concatenated documents, each into a host without a name.
pub(crate) fn parse(text: &str, catalog: &Catalog) -> Result<Vec<Host>, String> {
    let expander = Expander::new(catalog);
    each_piece(text, |piece| parse_piece(piece, &expander))
}

fn each_piece<T: Send>(
    text: &str,
    read: impl Fn(&Piece) -> Result<T, String> + Sync,
) -> Result<Vec<T>, String> {
    let mut all = Vec::new();
    Stream::new(text.as_bytes(), &|_| {})?.split(Syntax::Xml, |pieces| {
        for piece in pieces {
            all.push(read(piece)?);
        }
        Ok(())
    })?;
    if all.is_empty() {
        return Err("it holds no XML element".into());
    }
    Ok(all)
}

/// Reads one root element into a host without a name.
pub(crate) fn parse_piece(piece: &Piece, expander: &Expander) -> Result<Host, String> {
    piece.check_is_whole_xml()?;
    let mut machine_type = None;
    let host = match piece.root_name()? {
        "capabilities" => capabilities::host_of(piece.parse_xml()?, expander),
        "domainCapabilities" => {
            let root: xml::DomainCapabilities = piece.parse_xml()?;
            machine_type = root.machine.text().map(str::to_owned);
            domain::host_of(&root, expander)
        }
        "cpu" => match host_with_shared_features(piece.text()?, expander) {
            Some(host) => Ok(host),
            None => {
                let cpu = piece.parse_xml()?;
                Definition::of(&cpu).and_then(|definition| {
                    capabilities::host_of_cpu(&cpu, definition, Source::LibvirtCpu, expander)
                })
            }
        },
        other => Err(format!("<{other}> describes no host")),
    };
    let mut host = host.map_err(|cause| piece.fault(cause))?;
    if machine_type.is_some() {
        Arc::make_mut(&mut host.stack).known_machine_type = machine_type;
    }
    Ok(host)
}

/// Reads a `<cpu>` that ends with its features, as libvirt writes it; `None` for any other. The
/// features are most of the text, and like hosts repeat them, so they are parsed apart and once.
fn host_with_shared_features(text: &str, expander: &Expander) -> Option<Host> {
    let (start, features) = text.split_at(text.find("<feature ")?);
    // Both halves are well-formed only if the cut lies between two children of the `<cpu>`.
    let start = format!("{start}</cpu>");
    let cpu: xml::Cpu = quick_xml::de::from_str(&start).ok()?;
    let definition = expander
        .feature_list(features)
        .filter(|_| cpu.feature.is_empty())?;
    capabilities::host_of_cpu(
        &cpu,
        definition.with_model_of(&cpu).ok()?,
        Source::LibvirtCpu,
        expander,
    )
    .ok()
}

/// Applies KubeVirt's `supported_features.xml` to a host read from domain capabilities. As in
/// KubeVirt, the features that it lists are all there are: its model is not expanded.
pub(crate) fn apply_supported_features(text: &str, host: &mut Host) -> Result<(), String> {
    // KubeVirt does not read the file on Arm, where it may be empty.
    if host.arch == Arch::Aarch64 {
        return Ok(());
    }
    let lists = each_piece(text, |piece| {
        let name = piece.root_name()?;
        if name != "cpu" {
            return Err(piece.fault(format_args!("expected <cpu>, found <{name}>")));
        }
        piece.check_is_whole_xml()?;
        let cpu = Definition::of(&piece.parse_xml()?).map_err(|cause| piece.fault(cause))?;
        Ok(match host.arch {
            Arch::S390x => cpu.require | &cpu.plain,
            _ => cpu.require,
        })
    })?;
    let guest = host.guest.as_mut().or(host.emulated.as_mut());
    let guest = Arc::make_mut(guest.ok_or("there are no domain capabilities beside it")?);
    guest.features = FeatureSet::intersection(&lists).unwrap_or_default();
    guest.unknown = FeatureSet::new();
    // The list makes up for a host model that the catalog could not expand.
    let model = guest.host_model.as_ref().map(|model| model.name.as_str());
    let outdated = Side::Guest.unexpanded_model_note(model);
    host.notes.retain(|note| *note != outdated);
    Ok(())
}
