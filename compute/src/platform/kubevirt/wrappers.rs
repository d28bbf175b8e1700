//! The VMs inside pools, replica sets and templates.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};
use serde::Deserialize;
use serde_json::Value;

use super::wire::{Dialect, Template, VirtualMachineSpec};
use super::{ClusterContext, VirtualMachine};
use crate::k8s::{Metadata, null_as_empty};
use crate::text::document::from_value;
use crate::text::fault::Fault;
use crate::text::some_of;
use crate::vm::{Kind, Vm};

/// `${NAME}`, or `${{NAME}}` for a value that is not a string.
static PARAMETER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{\{(\w+)\}\}|\$\{(\w+)\}").expect("the pattern is valid"));

/// The parts of a VM in which a parameter without a value leaves the verdict open.
const DECISIVE_PARTS: [&str; 11] = [
    "/spec/instancetype",
    "/spec/preference",
    "/spec/template/spec/architecture",
    "/spec/template/spec/affinity",
    "/spec/template/spec/nodeSelector",
    "/spec/template/spec/tolerations",
    "/spec/template/spec/domain/cpu",
    "/spec/template/spec/domain/machine",
    "/spec/template/spec/domain/memory",
    "/spec/template/spec/domain/resources",
    "/spec/template/spec/domain/devices/gpus",
];

/// A VM's definition inside another object.
#[derive(Debug)]
pub(crate) struct WrappedVm {
    kind: Kind,
    /// It has the name of the object that holds it.
    vm: VirtualMachine,
    /// The template's parameters that it depends on, and that have no value.
    open_parameters: BTreeSet<String>,
}

/// A VirtualMachinePool.
#[derive(Debug, Deserialize)]
pub(crate) struct Pool {
    metadata: Metadata,
    spec: PoolSpec,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PoolSpec {
    replicas: Option<u32>,
    virtual_machine_template: PoolTemplate,
}

#[derive(Debug, Deserialize)]
struct PoolTemplate {
    #[serde(default, deserialize_with = "null_as_empty")]
    metadata: Metadata,
    spec: VirtualMachineSpec,
}

/// A VirtualMachineInstanceReplicaSet.
#[derive(Debug, Deserialize)]
pub(crate) struct ReplicaSet {
    metadata: Metadata,
    spec: ReplicaSetSpec,
}

#[derive(Debug, Deserialize)]
struct ReplicaSetSpec {
    replicas: Option<u32>,
    template: Template,
}

/// OpenShift's Template. Its objects are not valid until their parameters are replaced.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct OpenShiftTemplate {
    metadata: Metadata,
    #[serde(deserialize_with = "null_as_empty")]
    objects: Vec<Value>,
    #[serde(deserialize_with = "null_as_empty")]
    parameters: Vec<Parameter>,
}

#[derive(Debug, Deserialize)]
struct Parameter {
    name: String,
    value: Option<Value>,
}

impl WrappedVm {
    fn new(
        kind: Kind,
        metadata: Metadata,
        mut spec: VirtualMachineSpec,
        replicas: Option<u32>,
    ) -> Self {
        if replicas == Some(0) {
            spec.running = Some(false);
        }
        let vm = VirtualMachine {
            dialect: Dialect::KubeVirt,
            metadata,
            spec,
            status: Default::default(),
        };
        Self {
            kind,
            vm,
            open_parameters: BTreeSet::new(),
        }
    }

    /// `others` are the VMs that were read beside it. Its members among them are what runs.
    pub(super) fn read(&self, context: &ClusterContext, others: &[Vm]) -> Vm {
        let mut vm = context.vm(&self.vm);
        vm.kind = self.kind;
        vm.stopped |= others
            .iter()
            .any(|other| self.is_member(&vm.name, &other.name));
        if !self.open_parameters.is_empty() {
            let names = some_of(&self.open_parameters, 4);
            vm.demands_mut().add_unknown(
                format!("its template gives no value for {names}"),
                "give the output of `oc process`",
            );
        }
        vm
    }

    /// A pool numbers its VMs, and a replica set appends five random characters.
    fn is_member(&self, own: &str, name: &str) -> bool {
        name.strip_prefix(own)
            .is_some_and(|suffix| match self.kind {
                Kind::VirtualMachinePool => suffix
                    .strip_prefix('-')
                    .is_some_and(|index| index.parse::<u32>().is_ok()),
                _ => suffix.len() == 5 && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric()),
            })
    }
}

impl From<Pool> for WrappedVm {
    fn from(Pool { metadata, spec }: Pool) -> Self {
        let template = spec.virtual_machine_template;
        let metadata = Metadata {
            name: metadata.name,
            namespace: metadata.namespace,
            ..template.metadata
        };
        let kind = Kind::VirtualMachinePool;
        Self::new(kind, metadata, template.spec, spec.replicas)
    }
}

impl From<ReplicaSet> for WrappedVm {
    fn from(ReplicaSet { metadata, spec }: ReplicaSet) -> Self {
        let vm = VirtualMachineSpec {
            template: spec.template,
            ..VirtualMachineSpec::default()
        };
        let kind = Kind::VirtualMachineInstanceReplicaSet;
        Self::new(kind, metadata, vm, spec.replicas)
    }
}

impl OpenShiftTemplate {
    /// Its VirtualMachines, with the parameters' default values.
    pub(crate) fn into_vms(self) -> Result<Vec<WrappedVm>, Fault> {
        let with_value = |Parameter { name, value }| match value? {
            Value::String(text) => Some((name, text)),
            other => Some((name, other.to_string())),
        };
        let values = self.parameters.into_iter().filter_map(with_value).collect();
        let objects = self.objects.into_iter().enumerate();
        let vms: Vec<_> = objects
            .filter(|(_, object)| object["kind"] == "VirtualMachine")
            .collect();
        let has_several = vms.len() > 1;
        let read = |(at, mut object): (usize, Value)| {
            substitute(&mut object, &values);
            let open_parameters = remove_open_parts(&mut object);
            let vm: VirtualMachine =
                from_value(&object).map_err(|fault| fault.in_item(at).in_field("objects"))?;
            let mut metadata = vm.metadata;
            metadata.name = if has_several {
                format!("{} ({})", self.metadata.name, metadata.name)
            } else {
                self.metadata.name.clone()
            };
            metadata.namespace = self.metadata.namespace.clone();
            Ok(WrappedVm {
                open_parameters,
                ..WrappedVm::new(Kind::Template, metadata, vm.spec, Some(0))
            })
        };
        vms.into_iter().map(read).collect()
    }
}

/// Replaces the parameters that have a value. Any other `${{NAME}}` stays as it is written.
fn substitute(json: &mut Value, values: &BTreeMap<String, String>) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(|item| substitute(item, values)),
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| substitute(field, values)),
        Value::String(text) => {
            let is_typed = text.starts_with("${{") && text.ends_with("}}");
            let replaced = PARAMETER.replace_all(text, |found: &Captures| {
                values
                    .get(parameter_name(found))
                    .map_or(&found[0], String::as_str)
                    .to_owned()
            });
            let typed = serde_json::from_str(&replaced).ok().filter(|_| is_typed);
            *json = typed.unwrap_or_else(|| Value::String(replaced.into_owned()));
        }
        _ => {}
    }
}

/// Empties the decisive parts that still hold a parameter, and returns those parameters.
fn remove_open_parts(vm: &mut Value) -> BTreeSet<String> {
    let mut open = BTreeSet::new();
    for pointer in DECISIVE_PARTS {
        if let Some(part) = vm.pointer_mut(pointer) {
            for found in PARAMETER.captures_iter(&part.to_string()) {
                open.insert(parameter_name(&found).to_owned());
                *part = Value::Null;
            }
        }
    }
    open
}

fn parameter_name<'t>(found: &Captures<'t>) -> &'t str {
    found.get(1).or(found.get(2)).map_or("", |it| it.as_str())
}
