//! Classes with the status that the controller would give them, for the commands that show it.

use hostcap_compute::Fleet;
use hostcap_compute::class::status::{EvalContext, Evaluation, evaluate};
use hostcap_compute::class::{
    ConditionStatus, ConditionType, FROZEN_ANNOTATION, VirtualMachineClass,
};
use hostcap_compute::text::some_of;
use hostcap_controller::classes::now;

use crate::output::{Page, shown_or};

/// How many nodes or features the text names.
pub(crate) const SHOWN: usize = 8;

/// A class with the status and the frozen annotation that the controller would give it.
pub(crate) struct Evaluated {
    pub(crate) class: VirtualMachineClass,
    pub(crate) evaluation: Evaluation,
    /// Listed for the host types too.
    pub(crate) nodes: String,
}

/// Sorted by name.
pub(crate) fn evaluate_all(mut classes: Vec<VirtualMachineClass>, fleet: &Fleet) -> Vec<Evaluated> {
    let (index, now) = (fleet.node_index(), now());
    classes.sort_by(|a, b| a.name().cmp(b.name()));
    let defaults = classes.iter().filter(|class| class.is_default());
    let defaults: Vec<_> = defaults.map(|class| class.name().to_owned()).collect();
    let defaults: Vec<_> = defaults.iter().map(String::as_str).collect();
    let mut circumstances = EvalContext::new(fleet.catalog(), &now);
    circumstances.default_classes = &defaults;
    let complete = |mut class: VirtualMachineClass| {
        let evaluation = evaluate(&class, &index, &circumstances);
        let record = evaluation.record.clone();
        let annotations = &mut class.metadata.annotations;
        annotations.extend(record.map(|text| (FROZEN_ANNOTATION.to_owned(), text)));
        class.status = Some(evaluation.status.clone());
        let nodes = evaluation.membership.nodes(&index);
        Evaluated {
            nodes: some_of(nodes.iter().map(|node| &node.name), SHOWN),
            class,
            evaluation,
        }
    };
    classes.into_iter().map(complete).collect()
}

pub(crate) fn write_table(page: &mut Page, classes: &[Evaluated]) {
    let header = ["CLASS", "TYPE", "PHASE", "MODEL", "NODES", "MIGRATION"];
    page.table(header, classes.iter().map(row));
}

/// The name, type, phase and model, the number of nodes, and whether migration is safe.
pub(crate) fn row(evaluated: &Evaluated) -> [String; 6] {
    let status = &evaluated.evaluation.status;
    let cpu = evaluated.class.readable_spec().ok().map(|spec| &spec.cpu);
    let frozen = status.cpu_model.as_ref().map(|model| &model.name);
    let model = frozen.or_else(|| cpu?.model.as_ref());
    let migration = match status.condition(&ConditionType::MigrationSafe) {
        Some(safe) if safe.status == ConditionStatus::True => "safe",
        Some(safe) if safe.status == ConditionStatus::False => "at risk",
        _ => "-",
    };
    [
        evaluated.class.name().to_owned(),
        shown_or(cpu.map(|cpu| &cpu.r#type), "-"),
        status.phase.to_string(),
        shown_or(model, "-"),
        evaluated.evaluation.available.to_string(),
        migration.to_owned(),
    ]
}
