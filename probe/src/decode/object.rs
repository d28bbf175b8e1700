//! The JSON and YAML without a `kind` that describe hosts: reports, KVM's answers and `lscpu --json`.

use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::host::{Host, SCHEMA_VERSION};
use hostcap_compute::k8s::Labels;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::kvm::KvmAnswers;
use super::lscpu;
use crate::input::stream::{Piece, Syntax};

/// The keys that tell the formats without a `kind` apart.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Markers {
    schema_version: Option<u64>,
    sources: Option<IgnoredAny>,
    labels: Option<Labels>,
    lscpu: Option<IgnoredAny>,
    kvm_answers: Option<IgnoredAny>,
}

impl Markers {
    pub(crate) fn are_of_host(&self) -> bool {
        self.schema_version.is_some() || self.lscpu.is_some() || self.kvm_answers.is_some()
    }

    /// The host of a piece whose markers [are of one](Self::are_of_host).
    pub(crate) fn host(&self, piece: &Piece, catalog: &Catalog) -> Result<Host, String> {
        match self.schema_version {
            Some(version) => report(piece, version, self),
            None if self.lscpu.is_some() => {
                lscpu::from_json(&piece.decode(&piece.document()?)?, catalog)
            }
            None => Ok(piece
                .decode::<KvmAnswers>(&piece.document()?)?
                .host(catalog)),
        }
    }
}

fn report(piece: &Piece, version: u64, markers: &Markers) -> Result<Host, String> {
    if version > u64::from(SCHEMA_VERSION) {
        return Err(piece.fault(format_args!(
            "the report has schemaVersion {version}, and this hostcap reads up to \
             {SCHEMA_VERSION}: use a newer hostcap"
        )));
    }
    // YAML that is cut short is still YAML, but hostcap writes `labels` last.
    if piece.syntax == Syntax::Yaml && markers.sources.is_some() && markers.labels.is_none() {
        return Err(piece.fault("the report is truncated: it ends before its labels"));
    }
    let record: Host = piece.parse()?;
    if record == Host::named(&record.name) {
        return Err(piece.fault("the report says nothing about its host"));
    }
    Ok(record)
}
