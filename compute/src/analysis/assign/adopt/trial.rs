//! What each class makes of one VM's definition, wherever the VM runs.

use std::cell::OnceCell;
use std::sync::Arc;

use super::{AdoptContext, vendors_of};
use crate::analysis::assign::review::ClassJudge;
use crate::analysis::assign::vm_set::Member;
use crate::class::VirtualMachineClass;
use crate::cpu::catalog::Catalog;
use crate::cpu::{FeatureSet, Vendor};
use crate::platform::kubevirt::{
    Additions, Assignment, ClassCpu, Conflicts, Edit, VirtualMachine, read_vm,
};
use crate::vm::{Answer, Demands};

/// The classes that a VM could have: that of its label, or else all.
pub(super) struct ClassTrials<'s> {
    pub(super) context: &'s AdoptContext<'s>,
    /// Of the VM's next start as it is defined now.
    pub(super) present: Arc<Demands>,
    pub(super) trials: Vec<ClassTrial<'s>>,
    /// Any of the VMs that have the definition.
    member: Member<'s>,
}

pub(super) struct ClassTrial<'s> {
    pub(super) class: &'s VirtualMachineClass,
    pub(super) at_best: Option<&'s ClassAtBest<'s>>,
    applied: OnceCell<Result<AppliedClass, Conflicts>>,
}

/// A VM with a class on it.
pub(super) struct AppliedClass {
    pub(super) edit: Edit,
    /// The VM's own model and features had to go first.
    pub(super) clears_cpu: bool,
    pub(super) demands: Arc<Demands>,
}

impl<'s> ClassTrials<'s> {
    pub(super) fn of(context: &'s AdoptContext<'s>, member: Member<'s>) -> Self {
        let label = member.vm.class_name();
        let classes = context.classes.iter().zip(&context.at_best);
        let wanted = classes.filter(|(class, _)| label.is_none_or(|name| name == class.name()));
        let trials = wanted.map(|(class, at_best)| ClassTrial {
            class,
            at_best: at_best.as_ref(),
            applied: OnceCell::new(),
        });
        Self {
            context,
            present: context.judge.context.vm(member.vm).demands,
            trials: trials.collect(),
            member,
        }
    }

    /// Puts a class on the VM, the first time that it is asked for.
    pub(super) fn applied<'t>(&self, trial: &'t ClassTrial) -> &'t Result<AppliedClass, Conflicts> {
        (trial.applied).get_or_init(|| AppliedClass::of(self.context, self.member, trial.class))
    }
}

/// The most that a class can give any VM.
pub(super) struct ClassAtBest<'s> {
    pub(super) vendors: Vec<&'s Vendor>,
    /// `None` for a class that follows the host.
    pub(super) features: Option<FeatureSet>,
}

impl<'s> ClassAtBest<'s> {
    /// `None` if the class gives no CPU that is known.
    pub(super) fn of(
        judge: &'s ClassJudge,
        class: &VirtualMachineClass,
        catalog: &Catalog,
    ) -> Option<Self> {
        let plain = serde_json::json!({"metadata": {}, "spec": {"template": {}}});
        let plain = read_vm(&plain).ok()?;
        let mut additions = Additions::new(&plain, class.name(), judge.context);
        additions.add_cpu(ClassCpu::of(class, class.spec().ok()?, catalog).ok()?);
        let vm = plain.edited(|json| additions.applied.add_to(json)).ok()?;
        let demands = judge.context.vm(&vm).demands;
        let members = judge.members_of(class);
        let features = match demands.guest.cpu.model {
            Some(_) => {
                Some(judge.judge.guest_features(&demands, &members)? | &demands.guest.optional)
            }
            None => None,
        };
        let vendors = vendors_of(&judge.judge, &members);
        Some(Self { vendors, features })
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
            edit,
            clears_cpu,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Fleet;
    use crate::platform::kubevirt::ClusterContext;

    /// Without that bound, every class is tried on every VM.
    #[test]
    fn a_class_with_a_model_has_a_bound() {
        let class = serde_json::json!({
            "apiVersion": "virtualization.deckhouse.io/v1alpha3", "kind": "VirtualMachineClass",
            "metadata": {"name": "a"}, "spec": {"cpu": {"type": "Model", "model": "Haswell"}},
        });
        let (class, catalog) = (serde_json::from_value(class).unwrap(), Catalog::builtin());
        let (fleet, context) = (Fleet::new([]), ClusterContext::default());
        let at_best = |judge: &ClassJudge| ClassAtBest::of(judge, &class, catalog)?.features;
        let features = ClassJudge::ask(&fleet, &context, &[], at_best).unwrap();
        assert!(features.contains("avx2") && !features.contains("avx512f"));
    }
}
