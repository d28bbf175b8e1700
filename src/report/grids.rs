//! The report's two grids, each with a column for every group of like hosts.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hostcap_compute::Fleet;
use hostcap_compute::baseline::{Options, Profile};
use hostcap_compute::cpu::FeatureSet;
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::fleet::Group;
use hostcap_compute::vm::{Answer, Verdict, Vm};

/// Features that exactly the same groups have.
pub(super) struct FeatureRow {
    pub(super) features: FeatureSet,
    pub(super) cells: Vec<Answer>,
}

/// The answer for each destination, and why.
pub(super) type MatrixRow = Vec<(Answer, String)>;

/// Only the features in which the groups differ; the most widespread first.
pub(super) fn feature_map(groups: &[Group]) -> Vec<FeatureRow> {
    let offers: Vec<_> = groups.iter().map(Group::offer).collect();
    let any = FeatureSet::union(offers.iter().flatten().map(|offer| offer.features));
    let mut rows: BTreeMap<_, FeatureSet> = BTreeMap::new();
    for feature in any.iter() {
        let cells: Vec<_> = (offers.iter())
            .map(|offer| match offer {
                Some(offer) if offer.features.contains(feature) => Answer::Yes,
                Some(offer) if !offer.unknown.contains(feature) => Answer::No,
                _ => Answer::Unknown,
            })
            .collect();
        let having = cells.iter().filter(|cell| **cell == Answer::Yes).count();
        if having < cells.len() {
            rows.entry((Reverse(having), cells))
                .or_default()
                .insert(feature);
        }
    }
    let row = |((_, cells), features)| FeatureRow { features, cells };
    rows.into_iter().map(row).collect()
}

/// For VMs that take their first host's whole CPU, which is what happens without a common model.
pub(super) fn migration_matrix(catalog: &Catalog, groups: &[Group]) -> Vec<MatrixRow> {
    let whole_cpu = Options {
        profile: Profile::Exact,
        ..Options::default()
    };
    let matrix = Fleet::new(groups.iter().flat_map(Group::hosts).copied())
        .with_catalog(catalog)
        .matrix_of(&Vm::like_its_host(&whole_cpu), groups);
    let row = |verdicts: &Vec<Verdict>| {
        let cells = verdicts.iter().map(|verdict| {
            let reasons = verdict.obstacles().map(|reason| reason.naming_up_to(6));
            (verdict.answer, reasons.collect::<Vec<_>>().join("; "))
        });
        cells.collect()
    };
    matrix.verdicts.iter().map(row).collect()
}
