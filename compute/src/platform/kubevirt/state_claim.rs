//! The claim in which KubeVirt keeps a VM's TPM and its EFI variables. No spec names it.

use super::fields::stated;
use super::launch::Launch;
use crate::k8s::{Quantity, QuotaDraw};
use crate::platform::ObjectKind;
use crate::vm::{Demands, Finding, NodeRule, Topic};

const SIZE_BYTES: u64 = 10 << 20;
const GIVE_CLASSES: &str = "also give the output of `kubectl get storageclasses -o yaml`";

impl Launch<'_> {
    /// Its volume binds every start. A migration gets a new claim unless the old one is shared, as
    /// the instance may have `reported`. Returns what the new claim takes of the quotas.
    pub(super) fn add_state_claim(
        &self,
        demands: &mut Demands,
        reported: Option<bool>,
    ) -> Vec<QuotaDraw> {
        if !self.spec.keeps_state() {
            return Vec::new();
        }
        let storage = self.context.storage();
        let name = storage.state_claim_of(self.namespace, self.name);
        let claim = name
            .as_ref()
            .and_then(|name| storage.claims.get(self.namespace, name));
        let is_shared = reported.or(claim.and_then(|it| it.modes.is_shared)) == Some(true);
        let is_first_start =
            name.is_none() && reported.is_none() && self.context.has_all(ObjectKind::Claim);
        if !is_first_start {
            self.bind_to_claim(demands, name.as_deref().unwrap_or_default(), is_shared);
        }
        if is_shared {
            return Vec::new();
        }
        let class = stated(&self.config().vm_state_storage_class).or(storage.default_class());
        match (class.and_then(|name| storage.classes.get(name)), class) {
            (Some(class), _) if class.terms().is_empty() => {}
            (Some(class), _) => {
                let rule = NodeRule::VolumeAffinity(class.terms().into());
                demands
                    .placement
                    .start
                    .extend(is_first_start.then(|| rule.clone()));
                demands.placement.target.push(rule);
            }
            (None, _) if self.context.has_all(ObjectKind::StorageClass) => {
                let verdict = if is_first_start {
                    &mut demands.remarks
                } else {
                    &mut demands.migration_remarks
                };
                verdict.block(Finding::new(
                    Topic::Storage,
                    "there is no StorageClass for the new claim that its TPM or EFI state needs",
                    "mark a StorageClass as the default, or name one as vmStateStorageClass in the KubeVirt object",
                ).binding());
            }
            (None, _) => {
                let look = self
                    .context
                    .how_to_show(ObjectKind::StorageClass, GIVE_CLASSES);
                let doubt =
                    "a StorageClass can make the new claim that a migration needs for its state";
                demands
                    .unshown
                    .add_storage(doubt, class.unwrap_or("TPM or EFI"), &look);
            }
        }
        let size = Quantity::from_bytes(SIZE_BYTES);
        let mut ranges = self.context.policies.limit_ranges.within(self.namespace);
        // CDI may round the size up to what the storage takes.
        if let Some(range) = ranges.find(|range| !range.admits_claim(size)) {
            demands.migration_remarks.add_unknown(Finding::new(
                Topic::Admission,
                format!("the LimitRange {} may refuse the new claim of {size} that a migration needs for its state", range.metadata),
                "let that LimitRange admit such a claim",
            ));
        }
        let draws = self
            .quotas()
            .map(|quota| quota.draws_of_claim(class.unwrap_or_default(), size));
        draws.flatten().collect()
    }
}
