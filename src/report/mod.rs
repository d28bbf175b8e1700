//! The HTML report: one page that needs nothing but a browser.

mod actions;
mod grids;
mod picker;
mod picture;
mod pools;
mod rollout;

use std::path::Path;

use anyhow::Result;
use askama::Template;
use hostcap_compute::Fleet;
use hostcap_compute::analysis::{Cause, Check, CheckOptions, Detail, Drain, Outcome, Summary};
use hostcap_compute::baseline::{Options, Split};
use hostcap_compute::cpu::catalog::Catalog;
use hostcap_compute::judge::NEVER_CHECKED;
use hostcap_compute::platform::Rollout;
use hostcap_compute::text::{count, some_of};
use hostcap_compute::vm::{Answer, Vm};
use hostcap_controller::classes::now;

use crate::classes::{self, Evaluated};
use crate::output::drain::headline;
use crate::output::verdict::assuming;
use crate::output::{Readers, take_age, write_file};

/// What a report is about.
pub(crate) struct Report<'r, 'a> {
    pub(crate) title: &'r str,
    pub(crate) fleet: &'r Fleet<'a>,
    pub(crate) split: &'r Split<'a>,
    pub(crate) options: &'r Options,
    /// `None` if no VMs were read, which is not the same as there being none.
    pub(crate) vms: Option<&'a [Vm]>,
    pub(crate) classes: &'r [Evaluated],
    pub(crate) drain: Option<Drain<'a>>,
}

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'r, 'a> {
    title: &'r str,
    date: &'r str,
    summary: String,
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
    rollout: Vec<Rollout>,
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
        let check = self.fleet.check(vms, &options)?;
        let picture = picture::Picture::of(self.fleet, vms, &check);
        Ok(VmPart {
            picker: picker::json(&picture, vms, &check)?,
            rollout: rollout::progress(vms),
            picture,
            check,
        })
    }
}

/// Safe, unknown or stuck.
fn state_of(outcome: Outcome) -> Answer {
    match outcome {
        Outcome::Ok => Answer::Yes,
        Outcome::Unknown => Answer::Unknown,
        Outcome::CannotMove | Outcome::CannotStart => Answer::No,
    }
}

/// The VMs that a plan leaves behind; first those of which that is proven.
fn left_behind<'a>(drain: &Drain<'a>) -> Vec<Cause<'a>> {
    let by_cause = [Answer::No, Answer::Unknown].map(|answer| drain.blocked_by_cause(answer));
    by_cause.concat()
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
