//! Finds the instancetype and the preference that a VM names, through their ControllerRevisions.

use super::context::ClusterContext;
use super::fields::stated;
use super::revision::RevisionData;
use super::wire::{Matcher, Snapshot};
use super::{InstancetypeSpec, PreferenceSpec, VirtualMachine};
use crate::k8s::ByName;
use crate::platform::ObjectKind;
use crate::vm::{Finding, Remedy, Topic};

/// Why KubeVirt's instance for a VM cannot be worked out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExpandError {
    /// An object that the VM names was not given.
    #[error("{}", .0.message)]
    Absent(Finding),
    /// An object that the VM names could not be read.
    #[error("{}", .0.message)]
    Denied(Finding),
    /// KubeVirt would refuse the VM.
    #[error("{}", .0.message)]
    Refused(Finding),
}

/// A VM's reference to its instancetype or its preference.
#[derive(Clone, Copy)]
struct Reference<'v> {
    noun: &'static str,
    /// The cluster-wide kind and the namespaced one.
    kinds: [ObjectKind; 2],
    matcher: &'v Matcher,
    snapshot: Option<&'v Snapshot>,
}

impl ExpandError {
    pub(super) fn refused(why: impl Into<String>, remedy: impl Into<Remedy>) -> Self {
        let why = format!("KubeVirt refuses the VM: {}", why.into());
        Self::Refused(Finding::new(Topic::Definition, why, remedy))
    }
}

impl<'v> Reference<'v> {
    /// KubeVirt takes the kind in any case, and in the plural.
    fn kind(self) -> Option<ObjectKind> {
        let Some(written) = stated(&self.matcher.kind) else {
            return Some(self.kinds[0]);
        };
        let written = written.to_ascii_lowercase();
        let plural = format!("{}s", written.strip_suffix('s').unwrap_or(&written));
        self.kinds.into_iter().find(|kind| kind.plural() == plural)
    }

    fn name(self) -> Option<&'v str> {
        stated(&self.matcher.name)
    }

    /// The revision that the spec names, or else the one that KubeVirt made for this very name.
    fn revision(self) -> Option<&'v str> {
        stated(&self.matcher.revision_name).or_else(|| {
            let snapshot = self.snapshot?;
            let is_current = stated(&snapshot.name).is_none_or(|name| Some(name) == self.name());
            let revision = snapshot.controller_revision_ref.as_ref()?.name.as_str();
            (is_current && !revision.is_empty()).then_some(revision)
        })
    }
}

impl VirtualMachine {
    /// The instancetypes, preferences and ControllerRevisions that the VM may need, by their names.
    pub fn references(&self) -> Vec<(ObjectKind, &str)> {
        let references = [self.instancetype_reference(), self.preference_reference()];
        let objects = references.into_iter().flatten().flat_map(|reference| {
            let revision = reference
                .revision()
                .map(|name| (ObjectKind::Revision, name));
            [revision, reference.kind().zip(reference.name())]
        });
        objects.flatten().collect()
    }

    fn instancetype_reference(&self) -> Option<Reference<'_>> {
        Some(Reference {
            noun: "instancetype",
            kinds: [ObjectKind::ClusterInstancetype, ObjectKind::Instancetype],
            matcher: self.spec.instancetype.as_ref()?,
            snapshot: self.status.instancetype_ref.as_ref(),
        })
    }

    fn preference_reference(&self) -> Option<Reference<'_>> {
        Some(Reference {
            noun: "preference",
            kinds: [ObjectKind::ClusterPreference, ObjectKind::Preference],
            matcher: self.spec.preference.as_ref()?,
            snapshot: self.status.preference_ref.as_ref(),
        })
    }
}

impl ClusterContext {
    /// The instancetype that the VM would start with, if it names one.
    pub fn instancetype_of(
        &self,
        vm: &VirtualMachine,
    ) -> Result<Option<&InstancetypeSpec>, ExpandError> {
        let live = [&self.cluster_instancetypes, &self.instancetypes];
        let find = |reference| self.find(vm, reference, live, |data| data.instancetype.as_deref());
        vm.instancetype_reference().map(find).transpose()
    }

    pub(super) fn find_preference(
        &self,
        vm: &VirtualMachine,
    ) -> Result<Option<&PreferenceSpec>, ExpandError> {
        let live = [&self.cluster_preferences, &self.preferences];
        let find = |reference| self.find(vm, reference, live, |data| data.preference.as_deref());
        vm.preference_reference().map(find).transpose()
    }

    /// `live` has the objects of the reference's two kinds.
    fn find<'c, T>(
        &'c self,
        vm: &VirtualMachine,
        reference: Reference,
        live: [&'c ByName<Box<T>>; 2],
        of_revision: fn(&RevisionData) -> Option<&T>,
    ) -> Result<&'c T, ExpandError> {
        let (noun, name) = (reference.noun, reference.name());
        let namespace = vm.metadata.namespace.as_deref();
        let missing = |kind: ObjectKind, what: String| match self.denial(kind) {
            Some(denial) => ExpandError::Denied(denial),
            None => ExpandError::Absent(Finding::new(
                Topic::Definition,
                format!("{what} is missing"),
                format!(
                    "create it, or also give the output of `kubectl get {} -A -o yaml`",
                    kind.resource()
                ),
            )),
        };
        if let Some(revision) = reference.revision() {
            let data = self.revisions.get(namespace, revision);
            let Some((data, spec)) = data.and_then(|data| Some((data, of_revision(data)?))) else {
                let what = format!(
                    "the ControllerRevision {revision} of its {noun} {}",
                    name.unwrap_or_default()
                );
                return Err(missing(ObjectKind::Revision, what));
            };
            // The status still names the old revision just after the VM has changed to another name.
            if stated(&reference.matcher.revision_name).is_some() || Some(&*data.name) == name {
                return Ok(spec);
            }
        }
        let Some(name) = name else {
            let remedy = format!("set spec.{noun}.name");
            return Err(match stated(&reference.matcher.infer_from_volume) {
                Some(volume) => ExpandError::Absent(Finding::new(
                    Topic::Definition,
                    format!("KubeVirt infers its {noun} from the labels of the volume {volume}"),
                    format!("{remedy}, or give the VM as the cluster stores it"),
                )),
                None => ExpandError::refused(format!("its {noun} has no name"), remedy),
            });
        };
        let Some(kind) = reference.kind() else {
            let kind = stated(&reference.matcher.kind).unwrap_or_default();
            return Err(ExpandError::refused(
                format!("{kind} is no kind of {noun}"),
                format!("correct spec.{noun}.kind"),
            ));
        };
        let objects = live[usize::from(kind == reference.kinds[1])];
        let spec = objects.get(namespace, name).map(Box::as_ref);
        spec.ok_or_else(|| missing(kind, format!("its {noun} {name}")))
    }
}
