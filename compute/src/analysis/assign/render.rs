//! Classes on many manifests at once.

use rayon::prelude::*;

use super::VmSet;
use crate::class::VirtualMachineClass;
use crate::fleet::Fleet;
use crate::judge::VmId;
use crate::platform::kubevirt::{Assignment, Edit, Refusal, VirtualMachine};
use crate::vm::Finding;

/// What the webhook would make of VMs that are alike in all that a class and the judge read.
#[derive(Clone, Debug)]
pub struct Rendered {
    /// The places of the VMs in their set, in order.
    pub vms: Vec<usize>,
    /// The change to each of their manifests.
    pub edit: Result<Edit, Refusal>,
    /// Those of the edit, and the judge's if the fleet has hosts.
    pub warnings: Vec<Finding>,
}

impl Fleet<'_> {
    /// Gives each VM the class that `class_for` chooses by its label, or takes its class away for
    /// `None`. The work is done once for each distinct VM.
    pub fn render<'c>(
        &self,
        vms: &VmSet,
        class_for: impl Fn(&VirtualMachine) -> Option<Result<&'c VirtualMachineClass, Refusal>> + Sync,
    ) -> Vec<Rendered> {
        vms.judged(self, |judge| {
            let render = |alike: Vec<usize>| {
                let vm = vms.members[alike[0]].vm;
                let assignment = Assignment::new(vm, vms.context, self.catalog());
                let class = class_for(vm);
                let edit = match class.clone() {
                    Some(class) => assignment.put(class),
                    None => assignment.release(),
                };
                let class = class.and_then(Result::ok);
                // The rules between pods can leave one of several like VMs no node.
                let is_alone = |id: &usize| {
                    judge.judge.has_pod_rules(VmId(*id)) && vms.members[*id].running.is_none()
                };
                let (alone, together): (Vec<_>, Vec<_>) = alike.into_iter().partition(is_alone);
                let parts = alone.into_iter().map(|id| vec![id]).chain([together]);
                Vec::from_iter(parts.filter(|ids| !ids.is_empty()).map(|ids| {
                    let mut warnings = Vec::new();
                    if let Ok(edit) = &edit {
                        warnings = edit.all_warnings();
                        if self.hosts().len() > 0 {
                            warnings.extend(judge.review_start(VmId(ids[0]), &edit.vm, class));
                        }
                    }
                    Rendered {
                        vms: ids,
                        edit: edit.clone(),
                        warnings,
                    }
                }))
            };
            vms.alike().into_par_iter().flat_map_iter(render).collect()
        })
    }
}
