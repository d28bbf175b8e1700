//! The report's part on CPU models: a section for each pool.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hostcap_compute::analysis::{self, Blame};
use hostcap_compute::baseline::{MitigationGaps, Options, Pool, Split, WarningKind};
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::cpu::{FeatureSet, protects_against};
use hostcap_compute::fleet::{Group, distinct_names};
use hostcap_compute::host::Host;
use hostcap_compute::platform::export::{Export, Subject, Target, pool_names};
use hostcap_compute::text::{count, some_of};

use super::grids::{self, FeatureRow, MatrixRow};

/// The grids grow with the square of this.
const MOST_GROUPS_IN_GRIDS: usize = 48;
const MOST_RUNGS: usize = 4;

pub(super) struct Section<'a> {
    pub(super) id: String,
    pub(super) pool: Pool,
    /// The first of them have a column in the grids.
    pub(super) groups: Vec<Group<'a>>,
    /// A distinct name for each group.
    pub(super) names: Vec<String>,
    /// What retiring hosts gains, from the oldest up.
    pub(super) ladder: Vec<Blame<'a>>,
    pub(super) gaps: MitigationGaps<'a>,
    pub(super) features: Vec<FeatureRow>,
    pub(super) matrix: Vec<MatrixRow>,
    pub(super) exports: Vec<(Target, Result<Export, String>)>,
}

/// Mitigation flags that guests go without for one reason.
pub(super) struct Protection {
    /// The flags, by what they protect against.
    pub(super) flaws: BTreeMap<&'static str, FeatureSet>,
    pub(super) advice: String,
}

/// The largest pool comes first.
pub(super) fn sections<'a>(
    catalog: &Catalog,
    split: &Split<'a>,
    options: &Options,
) -> Vec<Section<'a>> {
    let pools = split.pools.iter();
    let pools: Vec<_> = pools
        .map(|hosts| Pool::of(catalog, hosts, options))
        .collect();
    let names = pool_names("baseline", &pools);
    let mut sections: Vec<_> = (pools.into_iter().zip(names).zip(&split.pools))
        .map(|((pool, name), hosts)| Section::new(catalog, pool, name, hosts, options))
        .collect();
    sections.sort_by_key(|section| Reverse(section.pool.hosts.len()));
    sections
}

/// A sentence for each reason that keeps hosts out of every pool.
pub(super) fn left_out(split: &Split) -> Vec<String> {
    let mut skipped: Vec<_> = split.skipped.iter().collect();
    skipped.sort_by_key(|skipped| skipped.reason);
    let sentences = skipped.chunk_by(|a, b| a.reason == b.reason).map(|alike| {
        let hosts = some_of(alike.iter().map(|skipped| &skipped.host), 5);
        format!("No pool has {hosts}: {}.", alike[0].reason)
    });
    sentences.collect()
}

/// Sorts flags by what they protect against.
pub(super) fn flaws(flags: &FeatureSet) -> BTreeMap<&'static str, FeatureSet> {
    let mut flaws = BTreeMap::<_, FeatureSet>::new();
    for flag in flags.iter() {
        if let Some(flaw) = protects_against(flag) {
            flaws.entry(flaw).or_default().insert(flag);
        }
    }
    flaws
}

impl<'a> Section<'a> {
    fn new(
        catalog: &Catalog,
        pool: Pool,
        id: String,
        hosts: &[&'a Host],
        options: &Options,
    ) -> Self {
        let mut groups = hostcap_compute::fleet::groups(hosts.iter().copied());
        let mut ladder = analysis::ladder(catalog, &groups, options);
        ladder.truncate(MOST_RUNGS);
        if groups.len() > MOST_GROUPS_IN_GRIDS {
            groups.sort_by_key(|group| Reverse(group.hosts().len()));
        }
        let shown = &groups[..groups.len().min(MOST_GROUPS_IN_GRIDS)];
        let subject = Subject {
            pool: &pool,
            name: &id,
            selector: None,
        };
        let export = |target: Target| target.export(catalog, subject).map_err(|e| e.to_string());
        Self {
            exports: Target::ALL.map(|target| (target, export(target))).into(),
            features: grids::feature_map(shown),
            matrix: grids::migration_matrix(catalog, shown),
            names: distinct_names(&groups),
            gaps: pool.mitigation_gaps(hosts),
            id,
            pool,
            groups,
            ladder,
        }
    }

    pub(super) fn model(&self) -> &str {
        self.pool.model.as_deref().unwrap_or("No common model")
    }

    pub(super) fn facts(&self) -> Vec<String> {
        let level = self.pool.level.map(|level| level.to_string());
        let features = count(self.pool.features.len(), "feature");
        let limits = crate::pools::limits(&self.pool);
        level.into_iter().chain([features]).chain(limits).collect()
    }

    /// The names of the groups that the grids show.
    pub(super) fn columns(&self) -> &[String] {
        &self.names[..self.matrix.len()]
    }

    /// The pool's warnings, but for those that [`protection`](Self::protection) explains.
    pub(super) fn risks(&self) -> Vec<&str> {
        let explained = [
            WarningKind::MitigationMissing,
            WarningKind::MitigationLeftOut,
        ];
        let others = (self.pool.warnings.iter()).filter(|it| !explained.contains(&it.kind));
        others.map(|warning| &*warning.message).collect()
    }

    pub(super) fn protection(&self) -> Vec<Protection> {
        let patchable = self.gaps.patchable.iter().map(|(flags, hosts)| {
            let hosts = some_of(hosts, 8);
            (flags, format!("Update the microcode and the kernel of {hosts}. The other hosts have these already."))
        });
        let others = [
            (
                &self.gaps.on_some_hosts,
                "Only some of the CPUs have these, so guests are not told of them and defend themselves in slower ways. No update is known to change that.",
            ),
            (
                &self.gaps.left_out,
                "Every host has these, but the model leaves them out. “What guests get” below says why.",
            ),
        ];
        let all = patchable.chain(others.map(|(flags, advice)| (flags, advice.to_owned())));
        let rows = all.map(|(flags, advice)| Protection {
            flaws: flaws(flags),
            advice,
        });
        rows.filter(|row| !row.flaws.is_empty()).collect()
    }
}
