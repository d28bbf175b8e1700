//! libvirt's XML: capabilities, domain capabilities and `<cpu>` elements.

mod capabilities;
mod definition;
mod domain;
mod element;

use std::sync::Arc;

pub(super) use definition::Expander;
use definition::{Definition, Side};
use element::Element;
use hostcap_compute::catalog::Catalog;
use hostcap_compute::feature::FeatureSet;
use hostcap_compute::host::{Arch, Host, Source};

use super::stream::{Piece, Stream, Syntax};

/// Reads concatenated documents, each into a host without a name.
pub(crate) fn parse(text: &str, catalog: &Catalog) -> Result<Vec<Host>, String> {
    let expander = Expander::new(catalog);
    each_piece(text, |piece| parse_piece(piece, &expander))
}

fn each_piece<T>(text: &str, read: impl Fn(&Piece) -> Result<T, String>) -> Result<Vec<T>, String> {
    let mut all = Vec::new();
    Stream::new(text.as_bytes(), &|_| {})?.split(Syntax::Xml, |pieces| {
        for piece in pieces {
            all.push(read(piece)?);
        }
        Ok(())
    })?;
    match all.is_empty() {
        true => Err("it holds no XML element".into()),
        false => Ok(all),
    }
}

fn root_of<'a>(piece: &Piece<'a>) -> Result<Element<'a>, String> {
    Element::parse(piece.text()?).map_err(|(line, cause)| piece.fault_on(line, cause))
}

pub(super) fn parse_piece(piece: &Piece, expander: &Expander) -> Result<Host, String> {
    let root = root_of(piece)?;
    let host = match root.name() {
        "capabilities" => capabilities::host_of(&root, expander),
        "domainCapabilities" => domain::host_of(&root, expander),
        "cpu" => capabilities::host_of_cpu(&root, Source::LibvirtCpu, expander),
        other => Err(format!(
            "<{other}> is not libvirt's <capabilities>, <domainCapabilities> or <cpu>"
        )),
    };
    host.map_err(|cause| piece.fault(cause))
}

/// Applies KubeVirt's `supported_features.xml` to a host read from domain capabilities. As in
/// KubeVirt, the features that it lists are all there are: its model is not expanded.
pub(crate) fn apply_supported_features(text: &str, host: &mut Host) -> Result<(), String> {
    // KubeVirt does not read the file on Arm, where it may be empty.
    if host.arch == Arch::Aarch64 {
        return Ok(());
    }
    let lists = each_piece(text, |piece| {
        let root = root_of(piece)?;
        if root.name() != "cpu" {
            return Err(piece.fault(format_args!("expected <cpu>, found <{}>", root.name())));
        }
        let cpu = Definition::of(&root).map_err(|cause| piece.fault(cause))?;
        Ok(match host.arch {
            Arch::S390x => cpu.require | &cpu.plain,
            _ => cpu.require,
        })
    })?;
    let guest = host.guest.as_mut().or(host.emulated.as_mut());
    let guest = Arc::make_mut(guest.ok_or("there are no domain capabilities beside it")?);
    guest.features = FeatureSet::intersection(&lists).unwrap_or_default();
    guest.unknown = FeatureSet::new();
    host.notes
        .retain(|note| !Side::Guest.is_about_unexpanded_model(note));
    Ok(())
}
