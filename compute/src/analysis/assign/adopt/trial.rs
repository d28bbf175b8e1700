//! What each class makes of one VM's definition, wherever the VM runs.

use std::sync::Arc;

use super::AdoptContext;
use crate::analysis::assign::vm_set::Member;
use crate::class::VirtualMachineClass;
use crate::platform::kubevirt::Conflicts;
use crate::platform::kubevirt::{Assignment, Edit, InstanceSpec, VirtualMachine};
use crate::vm::{Answer, Demands};

/// The classes that a VM could have: that of its label, or else all.
pub(super) struct ClassTrials<'s> {
    pub(super) context: &'s AdoptContext<'s>,
    /// Of the VM's next start as it is defined now.
    pub(super) present: Arc<Demands>,
    pub(super) trials: Vec<ClassTrial<'s>>,
}

pub(super) struct ClassTrial<'s> {
    pub(super) class: &'s VirtualMachineClass,
    pub(super) applied: Result<AppliedClass, Conflicts>,
}

/// A VM with a class on it.
pub(super) struct AppliedClass {
    pub(super) edit: Edit,
    /// The VM's own model and features had to go first.
    pub(super) clears_cpu: bool,
    /// The instance that its next start makes; `None` if a part of that is missing.
    pub(super) expanded: Option<InstanceSpec>,
    pub(super) demands: Arc<Demands>,
}

impl<'s> ClassTrials<'s> {
    pub(super) fn of(context: &'s AdoptContext<'s>, member: Member) -> Self {
        let label = member.vm.class_name();
        let classes = context.classes.iter();
        let wanted = classes.filter(|class| label.is_none_or(|name| name == class.name()));
        let trials = wanted.map(|class| ClassTrial {
            class,
            applied: AppliedClass::of(context, member, class),
        });
        Self {
            context,
            present: context.judge.context.vm(member.vm).demands,
            trials: trials.collect(),
        }
    }
}

impl AppliedClass {
    fn of(
        context: &AdoptContext,
        member: Member,
        class: &VirtualMachineClass,
    ) -> Result<Self, Conflicts> {
        let cluster = context.judge.context;
        let attempt = |vm: &VirtualMachine| {
            let assignment = Assignment::new(vm, cluster, context.catalog);
            assignment
                .running(member.running.is_some())
                .try_class(class)
        };
        let (edit, clears_cpu) = match attempt(member.vm) {
            Ok(edit) => (edit, false),
            Err(conflicts) if conflicts.answer == Answer::Unknown => return Err(conflicts),
            Err(_) => (attempt(&member.vm.without_cpu())?, true),
        };
        Ok(Self {
            demands: cluster.vm(&edit.vm).demands,
            expanded: cluster.expand(&edit.vm).ok(),
            edit,
            clears_cpu,
        })
    }
}
