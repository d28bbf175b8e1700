//! `baseline --vms`: the ranking of the models that could be a KubeVirt cluster's default.

use hostcap_compute::analysis::{Levelling, ModelCandidate};
use hostcap_compute::platform::Rollout;
use hostcap_compute::platform::kubevirt::Installation;
use hostcap_compute::text::{count, some_of};
use schemars::JsonSchema;
use serde::Serialize;

use crate::output::{self, Page, shown_or};

/// A result with the ranking beside it, if one was asked for.
#[derive(Serialize, JsonSchema)]
pub(crate) struct WithLevelling<'a, T> {
    #[serde(flatten)]
    pub(crate) result: &'a T,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) levelling: Option<&'a Levelling>,
}

/// The ranking on standard error, beside an export.
pub(crate) fn note_levelling(levelling: &Levelling) {
    for candidate in &levelling.candidates {
        let [model, nodes, _, _, restarts, losing, undefended, stranded] = row(candidate);
        output::note(format_args!(
            "cpuModel {model}: nodes {nodes}, restarts {restarts}, VMs losing features {losing}, VMs losing mitigations {undefended}, VMs that cannot start {stranded}"
        ));
    }
    output::note(rollout_headline(&levelling.rollout));
}

pub(crate) fn write_levelling(page: &mut Page, levelling: &Levelling, installation: Installation) {
    let (following, vms) = (levelling.following, count(levelling.vms, "VM"));
    page.section(format_args!(
        "KubeVirt's cpuModel, the default for {following} of {vms}"
    ));
    let header = [
        "MODEL",
        "NODES",
        "LEVEL",
        "FEATURES",
        "RESTARTS",
        "LOSE FEATURES",
        "LOSE MITIGATIONS",
        "CANNOT START",
    ];
    page.table(header, levelling.candidates.iter().map(row));
    page.bullet("The last four columns count the VMs that would need a restart, lose CPU features, lose mitigations, or start nowhere.");
    for candidate in &levelling.candidates {
        let (model, hazards) = (&candidate.model, &candidate.hazards);
        if candidate.vendors.len() > 1 {
            page.bullet(format_args!(
                "With {model}, a VM still migrates only within one vendor."
            ));
        }
        if !hazards.is_empty() {
            page.bullet(format_args!(
                "{model} has {hazards}, which can break migration."
            ));
        }
    }
    write_lost_mitigations(page, &levelling.candidates);
    if levelling.unknown > 0 {
        let vms = count(levelling.unknown, "VM");
        page.bullet(format_args!("Not counted: {vms} whose instancetype or preference is missing or conflicts; `hostcap check` names them."));
    }
    write_rollout(page, &levelling.rollout);
    match installation.default_model_patch("MODEL") {
        Ok((command, patch)) => {
            page.next("set the model that you choose, and then restart the VMs that follow it");
            page.line(format_args!("  {command} -p '{patch}'"));
        }
        Err(why) => page.next(why),
    }
}

/// What even the best named model takes from guests, and the way to keep it.
fn write_lost_mitigations(page: &mut Page, candidates: &[ModelCandidate]) {
    let best = candidates.iter().find(|c| c.features.is_some());
    if let Some(best) = best.filter(|best| best.vms_losing_mitigations > 0) {
        let vms = count(best.vms_losing_mitigations, "VM");
        page.bullet(format_args!(
            "Even {} takes mitigations from {vms}: {}. A class keeps those that all its nodes have; `-o vmclass` prints one.",
            best.model, best.loses_mitigations
        ));
    }
}

fn row(candidate: &ModelCandidate) -> [String; 8] {
    let present = if candidate.present { " (now)" } else { "" };
    let unknown = match candidate.unknown {
        0 => String::new(),
        vms => format!(", {vms} unknown"),
    };
    [
        format!("{}{present}", candidate.model),
        candidate.nodes.to_string(),
        shown_or(candidate.level, "-"),
        shown_or(candidate.features, "-"),
        candidate.restarts.to_string(),
        candidate.vms_losing_features.to_string(),
        candidate.vms_losing_mitigations.to_string(),
        format!("{}{unknown}", candidate.cannot_start),
    ]
}

fn rollout_headline(rollout: &Rollout) -> String {
    let running = count(rollout.running(), "running VM");
    format!(
        "Rollout of {}: {} of {running}",
        rollout.model, rollout.done
    )
}

fn write_rollout(page: &mut Page, rollout: &Rollout) {
    page.section(rollout_headline(rollout));
    let pending = rollout
        .pending
        .iter()
        .map(|(model, vms)| format!("{} on {model}: {}", count(vms.len(), "VM"), some_of(vms, 3)));
    page.list("To restart", pending);
    if rollout.stopped > 0 {
        let vms = count(rollout.stopped, "VM");
        page.field("Stopped", format!("{vms}, which get it at the next start"));
    }
}
