//! The HTML report: one page that needs nothing but a browser.

mod actions;
mod failures;
mod figures;
mod grids;
mod picker;
mod picture;
mod plan;
mod pools;
mod rollout;

use std::path::Path;

use anyhow::Result;
use askama::Template;
use hostcap_compute::Fleet;
use hostcap_compute::analysis::{Capacity, Check, CheckOptions, Detail, Drain, Outcome, Summary};
use hostcap_compute::baseline::{Options, Split};
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::judge::NEVER_CHECKED;
use hostcap_compute::platform::kubevirt::ClusterContext;
use hostcap_compute::text::{count, duration, some_of};
use hostcap_compute::vm::{Answer, Vm};
use hostcap_controller::classes::now;

use crate::classes::{self, Evaluated};
use crate::output::drain::{headline, reserve_clause};
use crate::output::verdict::assuming;
use crate::output::{Readers, take_age, write_file};

/// What a report is about.
pub(crate) struct Report<'r, 'a> {
    pub(crate) title: &'r str,
    /// A sentence for each thing that narrows the report, such as a selector.
    pub(crate) limits: Vec<String>,
    pub(crate) fleet: &'r Fleet<'a>,
    pub(crate) split: &'r Split<'a>,
    pub(crate) options: &'r Options,
    /// `None` if no VMs were read, which is not the same as there being none.
    pub(crate) vms: Option<&'a [Vm]>,
    /// What the new VMs of the headroom are made with.
    pub(crate) cluster: Option<&'r ClusterContext>,
    pub(crate) classes: &'r [Evaluated],
    pub(crate) drain: Option<Drain<'a>>,
}

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'r, 'a> {
    title: &'r str,
    date: &'r str,
    summary: String,
    limits: &'r [String],
    questions: Vec<figures::Question>,
    actions: Vec<actions::Action>,
    vms: Option<VmPart<'a>>,
    classes: &'r [Evaluated],
    drain: Option<&'r Drain<'a>>,
    sections: Vec<pools::Section<'a>>,
    left_out: Vec<String>,
    catalog: &'r Catalog,
}

/// All that the page says of VMs.
struct VmPart<'a> {
    check: Check<'a>,
    picture: picture::Picture<'a>,
    capacity: Capacity<'a>,
    rollout: Vec<rollout::Row<'a>>,
    /// What the page's script reads, as JSON that is safe inside a script element.
    picker: String,
}

impl<'a> Report<'_, 'a> {
    /// Returns the counts of the VMs, if any were read.
    pub(crate) fn write(&self, path: &Path, inputs: &[&Path]) -> Result<Option<Summary>> {
        let catalog = self.fleet.catalog();
        let sections = pools::sections(catalog, self.split, self.options);
        let vms = self.vms.map(|vms| self.judge(vms)).transpose()?;
        let now = now();
        let page = Page {
            title: self.title,
            date: now.split('T').next().unwrap_or_default(),
            summary: format!(
                "{} in {}{}",
                count(self.split.pools.iter().map(Vec::len).sum(), "host"),
                count(sections.len(), "pool"),
                take_age().map(|age| format!(", {age}")).unwrap_or_default()
            ),
            limits: &self.limits,
            questions: (vms.iter())
                .flat_map(|it| figures::questions(it, self.drain.as_ref()))
                .collect(),
            actions: actions::best(self.vms.zip(vms.as_ref()), &sections),
            classes: self.classes,
            drain: self.drain.as_ref(),
            left_out: pools::left_out(self.split),
            vms,
            sections,
            catalog,
        };
        write_file(path, page.render()?.as_bytes(), Readers::Anyone, inputs)?;
        Ok(page.vms.map(|vms| vms.check.summary))
    }

    fn judge(&self, vms: &'a [Vm]) -> Result<VmPart<'a>> {
        let mut options = CheckOptions::default();
        options.detail = Detail::Brief;
        let of_moves = || {
            let check = self.fleet.check(vms, &options)?;
            let picture = picture::Picture::of(self.fleet, vms, &check);
            anyhow::Ok((picker::json(&picture, vms, &check)?, picture, check))
        };
        let of_failures = || failures::survey(self.fleet, vms, self.cluster);
        let (of_moves, capacity) = rayon::join(of_moves, of_failures);
        let (picker, picture, check) = of_moves?;
        Ok(VmPart {
            rollout: rollout::rows(vms, &check, self.classes, self.fleet.catalog()),
            capacity: capacity?,
            picker,
            picture,
            check,
        })
    }
}

/// Fine, unknown or stuck.
fn state_of(outcome: Outcome) -> Answer {
    match outcome {
        Outcome::Ok => Answer::Yes,
        Outcome::Unknown => Answer::Unknown,
        Outcome::CannotMove | Outcome::CannotStart => Answer::No,
    }
}

#[expect(unreachable_pub, reason = "askama generates it")]
mod filters {
    /// A message of the judge as a sentence.
    #[askama::filter_fn]
    pub(super) fn sentence(
        text: impl std::fmt::Display,
        _: &dyn askama::Values,
    ) -> askama::Result<String> {
        Ok(crate::output::sentence(&text.to_string()))
    }
}
