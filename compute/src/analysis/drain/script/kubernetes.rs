//! What carries a plan out on KubeVirt and Deckhouse.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{PlannedMove, Script, Tool, WrongTool, quoted};
use crate::k8s::node::keys;
use crate::vm::Vm;

/// The label by which `kubectl` picks the objects of one step, as in `3-1` for wave 3, step 1.
const STEP_LABEL: &str = "hostcap.io/step";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Object<'o> {
    api_version: &'o str,
    kind: &'o str,
    metadata: Metadata<'o>,
    spec: Spec<'o>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'o> {
    /// A fixed name would clash with the same VM's migration in an earlier maintenance.
    generate_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'o str>,
    labels: BTreeMap<&'o str, String>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Spec<'o> {
    Migration {
        vmi_name: &'o str,
        added_node_selector: BTreeMap<&'o str, &'o str>,
    },
    Operation {
        virtual_machine_name: &'o str,
        r#type: &'o str,
        migrate: Target<'o>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Target<'o> {
    node_selector: BTreeMap<&'o str, &'o str>,
}

impl Script<'_> {
    /// The wait names the new objects, since those of an earlier plan have the same label.
    pub(super) fn explain_objects(&mut self) {
        let phase = if self.tool == Tool::KubeVirt {
            "Succeeded"
        } else {
            "Completed"
        };
        self.comment("Create one step at a time, and wait for it to end before the next:");
        self.comment(format_args!(
            "  kubectl create -f FILE -l {STEP_LABEL}=1-1 -o json |"
        ));
        self.comment(format_args!(
            "    kubectl wait -f - --for=jsonpath='{{.status.phase}}'={phase} --timeout=1h"
        ));
    }

    pub(super) fn object(&mut self, planned: &PlannedMove, wave: usize) -> Result<(), WrongTool> {
        let (namespace, name) = split_name(planned.vm);
        let node_selector = BTreeMap::from([(keys::HOSTNAME, planned.address)]);
        let (api_version, kind, spec) = if self.tool == Tool::KubeVirt {
            let spec = Spec::Migration {
                vmi_name: name,
                added_node_selector: node_selector,
            };
            ("kubevirt.io/v1", "VirtualMachineInstanceMigration", spec)
        } else {
            let spec = Spec::Operation {
                virtual_machine_name: name,
                r#type: "Migrate",
                migrate: Target { node_selector },
            };
            (
                "virtualization.deckhouse.io/v1alpha2",
                "VirtualMachineOperation",
                spec,
            )
        };
        let metadata = Metadata {
            generate_name: "hostcap-drain-".to_owned(),
            namespace,
            labels: [(STEP_LABEL, format!("{wave}-{}", planned.step))].into(),
        };
        let yaml = serde_saphyr::to_string(&Object {
            api_version,
            kind,
            metadata,
            spec,
        });
        self.text += "---\n";
        self.text += &yaml.map_err(|error| {
            WrongTool::of(
                planned.definition,
                format!("cannot be written as YAML: {error}"),
            )
        })?;
        Ok(())
    }

    /// The command that stops or starts a VM, as a comment, since the file is YAML.
    pub(super) fn power_object(&mut self, vm: &Vm, is_on: bool) -> Result<(), WrongTool> {
        let mut words = if self.tool == Tool::KubeVirt {
            vec!["virtctl"]
        } else {
            vec!["d8", "v"]
        };
        let (namespace, name) = split_name(&vm.name);
        words.extend([if is_on { "start" } else { "stop" }, name]);
        words.extend(namespace.into_iter().flat_map(|it| ["-n", it]));
        self.comment(format_args!("Run: {}", quoted(vm, &words)?));
        Ok(())
    }
}

fn split_name(name: &str) -> (Option<&str>, &str) {
    name.split_once('/')
        .map_or((None, name), |(namespace, name)| (Some(namespace), name))
}
