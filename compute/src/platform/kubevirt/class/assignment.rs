//! Putting a class on a VM, or taking it off.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::additions::{Additions, ClassCpu};
use super::applied::Applied;
use super::hotplug::is_hotplug;
use super::{APPLIED_ANNOTATION, CLASS_LABEL, FRACTION_ANNOTATION};
use crate::class::VirtualMachineClass;
use crate::cpu::catalog::Catalog;
use crate::k8s::Quantity;
use crate::platform::kubevirt::{ClusterContext, VirtualMachine};
use crate::text::some_of;
use crate::vm::{Answer, Finding, Topic};

/// Expressions are copied into every term, and etcd stores no object over 1.5 MiB.
const MAX_GROWTH: usize = 1 << 20;
/// How many conflicts a refusal names.
const MOST_CONFLICTS: usize = 10;

/// A VM that is about to get a class, or to lose one.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Assignment<'a> {
    vm: &'a VirtualMachine,
    old: Option<&'a VirtualMachine>,
    is_running: bool,
    context: &'a ClusterContext,
    catalog: &'a Catalog,
}

/// The change that a class makes to a VM.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    removed: Applied,
    added: Option<Applied>,
    /// The VM after the edit.
    pub vm: VirtualMachine,
    /// Present if the class changes what the VM requests.
    pub cpu_request: Option<RequestChange>,
    /// What else its owner should know.
    pub warnings: Vec<Finding>,
}

/// A VM's CPU request without and with a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct RequestChange {
    /// What the VM states now, or else what KubeVirt requests for it.
    pub from: Quantity,
    /// What it would request.
    pub to: Quantity,
}

/// Why a VM cannot be admitted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// Why a class cannot be put on a VM. The answer is unknown if more input could change it.
pub(crate) struct Conflicts {
    pub(crate) answer: Answer,
    /// Never empty.
    pub(crate) findings: Vec<Finding>,
}

/// A VM before an update that keeps its class.
struct Before {
    own: VirtualMachine,
    applied: Applied,
}

impl<'a> Assignment<'a> {
    /// For a new VM or a manifest. It is taken to be running unless it is told not to run.
    pub fn new(vm: &'a VirtualMachine, context: &'a ClusterContext, catalog: &'a Catalog) -> Self {
        Self {
            vm,
            old: None,
            is_running: !vm.is_halted(),
            context,
            catalog,
        }
    }

    /// Names the VM that this one replaces in an update.
    pub fn replacing(self, old: Option<&'a VirtualMachine>) -> Self {
        Self { old, ..self }
    }

    /// Says whether the VM has a running instance.
    pub fn running(mut self, has_instance: bool) -> Self {
        self.is_running &= has_instance;
        self
    }

    /// Puts `class` on the VM in place of any earlier one.
    ///
    /// An update that leaves the VM's own CPU, size and placement alone is never refused: if the
    /// class is gone or no longer allows the VM, it keeps what it had, with a warning.
    pub fn put(self, class: Result<&VirtualMachineClass, Refusal>) -> Result<Edit, Refusal> {
        let removed = self.record(true)?;
        let own = self.without(&removed)?;
        let name = class.as_ref().ok().map(|class| class.name());
        let before = name
            .or(self.vm.class_name())
            .and_then(|name| self.before(name));
        let planned = class.and_then(|class| {
            self.plan(&own, class, &removed, before.as_ref())
                .map_err(|conflicts| conflicts.refusal(class))
        });
        let (applied, warnings) = match (planned, before) {
            (Ok(planned), _) => planned,
            (Err(refusal), Some(before)) if before.has_settings_of(&own) => {
                let warning = Finding::new(
                    Topic::Definition,
                    format!("the VM keeps what it had: {refusal}"),
                    "give it a class that allows it",
                );
                (before.applied, vec![warning])
            }
            (Err(refusal), _) => return Err(refusal),
        };
        self.edit(&own, removed, applied, warnings)
    }

    /// Takes away what a class added, and leaves the VM's own settings.
    pub fn release(self) -> Result<Edit, Refusal> {
        let removed = self.record(false)?;
        Ok(Edit {
            vm: self.without(&removed)?.into_owned(),
            removed,
            added: None,
            cpu_request: None,
            warnings: Vec::new(),
        })
    }

    /// As [`put`](Self::put) for a VM that replaces none, with each conflict apart.
    pub(crate) fn try_class(self, class: &VirtualMachineClass) -> Result<Edit, Conflicts> {
        let removed = self.record(true)?;
        let own = self.without(&removed)?;
        let (applied, warnings) = self.plan(&own, class, &removed, None)?;
        Ok(self.edit(&own, removed, applied, warnings)?)
    }

    /// The VM with only its own settings.
    fn without(self, added: &Applied) -> Result<Cow<'a, VirtualMachine>, Refusal> {
        let is_bare = self.vm.metadata.annotation(APPLIED_ANNOTATION).is_none();
        Ok(match is_bare && *added == Applied::default() {
            true => Cow::Borrowed(self.vm),
            false => Cow::Owned(self.vm.edited(|json| added.take_from(json))?),
        })
    }

    /// What an earlier class added to this manifest.
    ///
    /// A manifest without a record is the VM's own in full, as when `kubectl replace` sends the
    /// original again. The exception is one that keeps a class and all that the old record lists:
    /// that one has only lost its annotation.
    fn record(self, keeps_a_class: bool) -> Result<Applied, Refusal> {
        let earlier = || Applied::recorded_in(self.old?)?.ok();
        let now = self.vm.template();
        let applied = match Applied::recorded_in(self.vm) {
            Some(Ok(applied)) => Some(applied),
            Some(Err(cause)) => Some(earlier().ok_or_else(|| {
                Refusal(format!(
                    "remove the damaged annotation {APPLIED_ANNOTATION}: {cause}"
                ))
            })?),
            None => earlier().filter(|earlier| keeps_a_class && earlier.is_all_in(now)),
        };
        let applied = applied.unwrap_or_default();
        let stored = self.old.filter(|_| earlier().as_ref() == Some(&applied));
        Ok(applied.following_terms(stored.map_or(now, VirtualMachine::template), now))
    }

    fn before(self, class: &str) -> Option<Before> {
        let old = self.old.filter(|old| old.class_name() == Some(class))?;
        let released = Self::new(old, self.context, self.catalog).release().ok()?;
        let mut applied = released.removed;
        // A VM can have been labelled before there was a webhook.
        if applied.class.is_empty() {
            class.clone_into(&mut applied.class);
        }
        let own = released.vm;
        (applied.class == class).then_some(Before { own, applied })
    }

    fn plan(
        self,
        own: &VirtualMachine,
        class: &VirtualMachineClass,
        recorded: &Applied,
        before: Option<&Before>,
    ) -> Result<(Applied, Vec<Finding>), Conflicts> {
        let unusable = |why| Finding::new(Topic::Definition, why, "use another class");
        let is_member = before.is_some() || self.old.is_none() && recorded.class == class.name();
        if class.is_terminating() && before.is_none() {
            return Err(unusable("the class is being deleted".to_owned()).into());
        }
        let spec = class.spec();
        let spec = spec.map_err(|cause| unusable(format!("the class is invalid: {cause}")))?;
        let hotplug = before.filter(|before| self.is_running && is_hotplug(&before.own, own));
        let mut additions = Additions::new(own, class.name(), self.context);
        additions.add_cpu(ClassCpu::of(class, spec, self.catalog)?);
        additions.add_placement(spec);
        let earlier = before.map_or(recorded, |before| &before.applied);
        // A fraction that came from the VM's annotation goes when the annotation does.
        let was_annotated =
            before.is_some_and(|b| b.own.metadata.annotation(FRACTION_ANNOTATION).is_some());
        let carries = is_member && !was_annotated && earlier.cpu_request.is_some();
        let carried = earlier.core_fraction.filter(|_| carries);
        additions.add_size(&spec.sizing_policies, hotplug.is_some(), carried);
        let Additions {
            mut applied,
            mut conflicts,
            size_problems,
            is_size_unknown,
            mut warnings,
            ..
        } = additions;
        let is_undecided = is_size_unknown && conflicts.is_empty();
        match before.filter(|before| !size_problems.is_empty() && before.has_size_of(own)) {
            Some(before) => {
                applied.hold_request(&before.applied);
                applied.request_held = before.applied.request_held;
                warnings.extend(size_problems.into_iter().map(|problem| Finding {
                    message: format!("the VM keeps its size, but {}", problem.message),
                    ..problem
                }));
            }
            None => conflicts.extend(size_problems),
        }
        if !conflicts.is_empty() {
            let mut conflicts = Conflicts {
                answer: Answer::No,
                findings: conflicts,
            };
            if is_undecided {
                conflicts.answer = Answer::Unknown;
            }
            return Err(conflicts);
        }
        if let Some(before) = hotplug {
            applied.hold_cpu(earlier);
            applied.request_held &=
                earlier.request_held || before.own.template().cores() < own.template().cores();
        } else if is_member && self.stays_hotplugged(own, &applied, earlier, before) {
            applied.hold_request(earlier);
        }
        if let Some(request) = applied.cpu_request.filter(|_| applied.request_held) {
            warnings.push(Finding::new(
                Topic::Capacity,
                format!("the CPU request stays at {request}, as a new one would turn the CPU hotplug into a restart"),
                "it follows the new size at the first change of the template while the VM is stopped",
            ));
        }
        Ok((applied, warnings))
    }

    /// Whether a running VM's request is behind only because of an earlier hotplug. Without the old
    /// VM, more sockets than the recorded request is for are taken as one.
    fn stays_hotplugged(
        self,
        own: &VirtualMachine,
        applied: &Applied,
        earlier: &Applied,
        before: Option<&Before>,
    ) -> bool {
        let has_same_fraction = applied.core_fraction == earlier.core_fraction;
        let was_hotplugged = match before {
            Some(before) => earlier.request_held && before.has_size_of(own),
            None => {
                let has_sockets = own.template().cores() > own.template().cpus_per_socket();
                let is_stated = own.metadata.annotation(FRACTION_ANNOTATION).is_some();
                has_same_fraction && has_sockets || earlier.request_held && !is_stated
            }
        };
        let is_behind = earlier.cpu_request.is_some() && earlier.cpu_request < applied.cpu_request;
        self.is_running && was_hotplugged && is_behind && !applied.changes_cpu_of(earlier)
    }

    fn edit(
        self,
        own: &VirtualMachine,
        removed: Applied,
        applied: Applied,
        warnings: Vec<Finding>,
    ) -> Result<Edit, Refusal> {
        if applied.growth(own.template().affinity_terms().len()) > MAX_GROWTH {
            let why = "the class's expressions would add over 1 MiB to the VM's affinity terms";
            return Err(Refusal(why.to_owned()));
        }
        let vm = own.edited(|json| applied.add_to(json))?;
        let was = self.old.unwrap_or(self.vm);
        let recorded = Applied::recorded_in(was).and_then(Result::ok);
        let is_of_class = applied.cpu_request != recorded.and_then(|record| record.cpu_request);
        let request = |vm: &VirtualMachine| {
            let expanded = self.context.expand(vm);
            self.context
                .cpu_request(expanded.as_ref().unwrap_or(vm.template()))
        };
        let change = is_of_class.then(|| RequestChange {
            from: request(was),
            to: request(&vm),
        });
        Ok(Edit {
            cpu_request: change.filter(|change| change.from != change.to && !vm.has_instancetype()),
            vm,
            removed,
            added: Some(applied),
            warnings,
        })
    }
}

impl Edit {
    /// Makes the change in the manifest of the VM that it was worked out for, or of one like it.
    pub fn apply_to(&self, manifest: &mut Value) {
        self.removed.take_from(manifest);
        if let Some(added) = &self.added {
            added.add_to(manifest);
        }
    }

    /// The warnings, led by one for a changed CPU request.
    pub fn all_warnings(&self) -> Vec<Finding> {
        let of_request = self.cpu_request.map(|RequestChange { from, to }| {
            let message = format!("the class changes the CPU request from {from} to {to}");
            Finding::new(Topic::Capacity, message, RequestChange::REMEDY)
        });
        itertools::chain(of_request, self.warnings.clone()).collect()
    }

    /// Whether the VM had its class already, as the class is now.
    pub(crate) fn is_idle(&self) -> bool {
        self.added.as_ref() == Some(&self.removed)
    }

    /// Whether the CPU request is still that of the VM's size before a hotplug.
    pub(crate) fn holds_request(&self) -> bool {
        self.added.as_ref().is_some_and(|added| added.request_held)
    }
}

impl RequestChange {
    /// How to keep a class from changing requests.
    pub const REMEDY: &str = "to leave requests alone, set defaultCoreFraction: Auto in the class's \
        sizingPolicies, or annotate the VM hostcap.io/core-fraction=Auto";
}

impl Before {
    fn has_size_of(&self, vm: &VirtualMachine) -> bool {
        let size = |vm: &VirtualMachine| {
            let spec = vm.template();
            let cpu = (spec.cores(), spec.cpu_request(), spec.cpu_limit());
            (cpu, spec.memory(), spec.dedicated_cores())
        };
        let [was, is] = [&self.own, vm].map(|vm| vm.metadata.annotation(FRACTION_ANNOTATION));
        size(&self.own) == size(vm) && was == is && self.own.has_instancetype_of(vm)
    }

    fn has_settings_of(&self, vm: &VirtualMachine) -> bool {
        let (was, is) = (self.own.template(), vm.template());
        self.has_size_of(vm)
            && was.arch() == is.arch()
            && was.has_cpu_of(is)
            && was.is_placed_like(is)
    }
}

impl Conflicts {
    pub(super) fn refusal(&self, class: &VirtualMachineClass) -> Refusal {
        let mut told: Vec<_> = self.findings.iter().map(Finding::with_remedy).collect();
        if told.len() > MOST_CONFLICTS {
            let more = format!("and {} more", told.len() - MOST_CONFLICTS);
            told.splice(MOST_CONFLICTS.., [more]);
        }
        Refusal(format!("class {}: {}", class.name(), told.join("; ")))
    }
}

impl From<Finding> for Conflicts {
    fn from(finding: Finding) -> Self {
        Self {
            answer: Answer::No,
            findings: vec![finding],
        }
    }
}

impl From<Refusal> for Conflicts {
    fn from(Refusal(why): Refusal) -> Self {
        Finding::new(Topic::Definition, why, "correct the VM").into()
    }
}

/// The class of a VM that names none.
pub fn default_class<'a>(
    classes: impl IntoIterator<Item = &'a VirtualMachineClass>,
) -> Result<&'a VirtualMachineClass, Refusal> {
    let defaults: Vec<_> = classes.into_iter().filter(|c| c.is_default()).collect();
    let problem = match defaults[..] {
        [class] => return Ok(class),
        [] => "no class is the default".to_owned(),
        _ => {
            let names = some_of(defaults.iter().map(|class| class.name()), 3);
            format!("several classes are the default: {names}")
        }
    };
    Err(Refusal(format!(
        "the VM has no label {CLASS_LABEL}, and {problem}"
    )))
}
