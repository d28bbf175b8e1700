//! An adoption plan for people: the verdict, the totals, the problems, and the next command.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hostcap_compute::analysis::{AdoptionPlan, AdoptionSummary, Cause, NextStep, VmAdoption};
use hostcap_compute::k8s::Quantity;
use hostcap_compute::platform::kubevirt::{CLASS_LABEL, RequestChange};
use hostcap_compute::text::{count, some_of};
use hostcap_compute::vm::Answer;
use serde_json::json;

use crate::output::verdict::write_causes;
use crate::output::{Page, counts, shown_or};

/// Up to this many VMs are listed without `--all`.
const FEW_VMS: usize = 12;

pub(super) fn write(page: &mut Page, plan: &AdoptionPlan, all: bool, classes_are_files: bool) {
    let most = |few| if all { usize::MAX } else { few };
    write_totals(page, &plan.summary);
    let names: Vec<_> = plan.vms.iter().map(full_name).collect();
    let named = || names.iter().map(String::as_str).zip(&plan.vms);
    for (title, state, few) in [
        ("Blocked", NextStep::Blocked, 4),
        ("Unknown", NextStep::Unknown, 2),
    ] {
        let vms = named().filter(|(_, vm)| vm.state == state);
        let causes = Cause::gather(vms.filter_map(|(name, vm)| Some((name, vm.cause.as_ref()?))));
        write_causes(page, title, &causes, most(few));
    }
    let warnings = named().flat_map(|(name, vm)| vm.warnings.iter().map(move |w| (name, w)));
    write_causes(page, "Warnings", &Cause::gather(warnings), most(3));
    let reasons = plan.vms.iter().flat_map(|vm| &vm.restart_reasons);
    write_counted(page, "Restarts", reasons.map(String::as_str), most(6));
    write_classes(page, &plan.vms, most(6));
    if all || (1..=FEW_VMS).contains(&plan.vms.len()) {
        page.gap();
        let header = [
            "VM",
            "NEXT STEP",
            "CLASS",
            "RESTART",
            "CPU REQUEST",
            "LOSES",
        ];
        page.table(header, named().map(|(name, vm)| row(name, vm)));
    }
    write_next(page, &plan.vms, classes_are_files);
}

fn write_totals(page: &mut Page, summary: &AdoptionSummary) {
    let (vms, moved) = (summary.vms, summary.moved);
    let (blocked, unknown) = (summary.blocked, summary.unknown);
    let fine = vms - blocked - unknown;
    let verdict = if moved == vms {
        format!("{moved} of {} on a class", count(vms, "VM"))
    } else {
        format!("{fine} of {} can have a class", count(vms, "VM"))
    };
    let others = counts([(blocked, "blocked"), (unknown, "unknown")]);
    let others: String = others.map(|other| format!(", {other}")).collect();
    let answer = match (blocked, unknown) {
        (0, 0) => Answer::Yes,
        (0, _) => Answer::Unknown,
        _ => Answer::No,
    };
    page.verdict(answer, verdict + &others);
    for (label, vms, meaning) in [
        ("Moved", moved, "on a class as it is now"),
        ("To label", summary.movable, "without a class yet"),
        (
            "To update",
            summary.outdated,
            "labelled, but behind the class",
        ),
        (
            "To restart",
            summary.needs_restart,
            "running with another CPU or request than the class gives",
        ),
    ] {
        if vms > 0 && moved < summary.vms {
            page.field(label, format_args!("{} {meaning}", count(vms, "VM")));
        }
    }
}

/// A section that counts the VMs of each text, the most common first.
fn write_counted<'a>(
    page: &mut Page,
    title: &str,
    texts: impl Iterator<Item = &'a str>,
    most: usize,
) {
    let counted = by_frequency(texts);
    if counted.is_empty() {
        return;
    }
    page.section(title);
    for (text, vms) in counted.iter().take(most) {
        page.wrapped(&format!("  {:>7}  ", count(*vms, "VM")), text);
    }
    if counted.len() > most {
        let others = count(counted.len() - most, "other reason");
        page.line(format_args!("  and {others}; --all shows them"));
    }
}

fn by_frequency<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<(&'a str, usize)> {
    let mut counts = BTreeMap::new();
    texts.for_each(|text| *counts.entry(text).or_default() += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
}

/// What the move costs in each class.
fn write_classes(page: &mut Page, vms: &[VmAdoption], most: usize) {
    let placed = || vms.iter().filter(|vm| vm.state < NextStep::Unknown);
    let classes = by_frequency(placed().filter_map(|vm| vm.class.as_deref()));
    for (class, size) in classes.iter().take(most) {
        let members = || placed().filter(|vm| vm.class.as_deref() == Some(class));
        page.section(format_args!("Class {class}: {}", count(*size, "VM")));
        let clearing = members().filter(|vm| vm.clear_cpu).count();
        if clearing > 0 {
            let vms = count(clearing, "VM");
            let remedy = format!("remove the CPU model and features from the definitions of {vms}");
            page.field("Do first", remedy);
        }
        let losses = members().filter_map(|vm| vm.loses.as_ref());
        let losses: Vec<_> = losses.filter(|lost| !lost.is_empty()).collect();
        if !losses.is_empty() {
            let lost = by_frequency(losses.iter().flat_map(|lost| lost.iter()));
            let lost = some_of(lost.iter().map(|(feature, _)| feature), 5);
            let vms = count(losses.len(), "VM");
            page.field("Features lost", format_args!("by {vms}: {lost}"));
        }
        let changes: Vec<_> = members().filter_map(|vm| vm.cpu_request).collect();
        if !changes.is_empty() {
            let from: Quantity = changes.iter().map(|change| change.from).sum();
            let to: Quantity = changes.iter().map(|change| change.to).sum();
            let vms = count(changes.len(), "VM");
            let [from, to] = [from, to].map(|sum| sum.millis() as f64 / 1000.0);
            let change = format!("change for {vms}: their sum goes from {from} to {to} CPUs");
            page.field("CPU requests", change);
        }
    }
    if classes.len() > most {
        let others = count(classes.len() - most, "other class");
        page.line(format_args!("and {others}; --all shows them"));
    }
    if placed().any(|vm| vm.cpu_request.is_some()) {
        page.field("Remedy", RequestChange::REMEDY);
    }
}

fn row(name: &str, vm: &VmAdoption) -> [String; 6] {
    let step = match (vm.state, vm.clear_cpu) {
        (NextStep::Moved, _) => "none, moved",
        (NextStep::Restart, _) => "restart",
        (NextStep::Outdated, false) => "apply the class again",
        (NextStep::Outdated, true) => "remove model and features",
        (NextStep::Movable, false) => "label",
        (NextStep::Movable, true) => "remove model and features, label",
        (NextStep::Blocked, _) => "blocked",
        _ => "unknown",
    };
    let loses = match &vm.loses {
        _ if vm.state >= NextStep::Unknown => "-".to_owned(),
        None => "unknown".to_owned(),
        Some(features) if features.is_empty() => "nothing".to_owned(),
        Some(features) => some_of(features.iter(), 3),
    };
    let request = vm.cpu_request.map(|it| format!("{} → {}", it.from, it.to));
    [
        name.to_owned(),
        step.to_owned(),
        shown_or(vm.class.as_ref(), "-"),
        if vm.needs_restart { "yes" } else { "no" }.to_owned(),
        shown_or(request, "-"),
        loses,
    ]
}

/// The command for the VM that is easiest to take a step further.
fn write_next(page: &mut Page, vms: &[VmAdoption], classes_are_files: bool) {
    let steps = [NextStep::Movable, NextStep::Outdated, NextStep::Restart];
    let ranked = vms.iter().filter_map(|vm| {
        let step = steps.iter().position(|step| *step == vm.state)?;
        Some(((step, vm.clear_cpu, vm.needs_restart), vm))
    });
    let Some((_, vm)) = ranked.min_by_key(|(rank, _)| *rank) else {
        return page.next(if vms.iter().all(|vm| vm.state == NextStep::Moved) {
            "`hostcap check` says where each VM can move"
        } else {
            "follow the remedies above, and run `hostcap adopt` again"
        });
    };
    let label = format!("{CLASS_LABEL}={}", vm.class.as_deref().unwrap_or_default());
    let mut cpu = json!({"model": null});
    if vm.clear_cpu {
        cpu["features"] = json!(null);
    }
    let patch = json!({
        "metadata": {"labels": {CLASS_LABEL: vm.class}},
        "spec": {"template": {"spec": {"domain": {"cpu": cpu}}}},
    });
    let patch = patch.to_string();
    let (task, mut command) = match (vm.state, vm.clear_cpu) {
        (NextStep::Restart, _) => (
            "restart each VM that waits",
            vec!["virtctl", "restart", &vm.name],
        ),
        (NextStep::Movable, false) => (
            "label each VM",
            vec!["kubectl", "label", "vm", &vm.name, &label],
        ),
        _ => (
            "put its class on each VM",
            vec![
                "kubectl", "patch", "vm", &vm.name, "--type", "merge", "-p", &patch,
            ],
        ),
    };
    if !vm.namespace.is_empty() {
        command.extend(["-n", &vm.namespace]);
    }
    let mut task = task.to_owned();
    if classes_are_files {
        task.insert_str(0, "apply the classes, then ");
    }
    if vms.len() > FEW_VMS {
        task += " (--all lists them)";
    }
    page.next(format_args!("{task}, as in"));
    let command = shlex::try_join(command).unwrap_or_default();
    page.line(format_args!("  {command}"));
}

fn full_name(vm: &VmAdoption) -> String {
    match vm.namespace.as_str() {
        "" => vm.name.clone(),
        namespace => format!("{namespace}/{}", vm.name),
    }
}
