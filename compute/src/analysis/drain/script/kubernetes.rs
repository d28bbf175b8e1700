//! What carries a plan out on KubeVirt and Deckhouse.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Action, PlannedMove, Script, Tool, Wave, WrongTool, quoted};
use crate::k8s::node::keys;
use crate::vm::Vm;

/// The label by which `kubectl` picks the objects of one step, as in `3-1` for wave 3, step 1.
const STEP_LABEL: &str = "hostcap.io/step";
/// Migrations stay once they have ended, so a wait must pick those of its own plan.
const PLAN_LABEL: &str = "hostcap.io/plan";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Object<'o> {
    api_version: &'o str,
    kind: &'o str,
    metadata: Metadata<'o>,
    spec: Spec<'o>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'o> {
    /// A fixed name would clash with the same VM's migration in an earlier maintenance.
    #[serde(skip_serializing_if = "Option::is_none")]
    generate_name: Option<&'o str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'o str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<&'o str, String>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Spec<'o> {
    Migration {
        vmi_name: &'o str,
        #[serde(skip_serializing_if = "Option::is_none")]
        added_node_selector: Option<BTreeMap<&'o str, &'o str>>,
    },
    Operation {
        virtual_machine_name: &'o str,
        r#type: &'o str,
        #[serde(skip_serializing_if = "Option::is_none")]
        migrate: Option<Target<'o>>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Target<'o> {
    node_selector: BTreeMap<&'o str, &'o str>,
}

/// What is asked of a VM.
#[derive(Clone, Copy)]
pub(super) enum Request<'r> {
    /// To the node with this host name, or to any.
    Migrate(Option<&'r str>),
    /// To run, or to stop.
    Power(bool),
}

impl<'o> Object<'o> {
    /// KubeVirt has an object only for a migration.
    fn of(tool: Tool, vm: &'o Vm, request: Request<'o>) -> Self {
        let (namespace, name) = split_name(&vm.name);
        let (verb, target) = match request {
            Request::Migrate(target) => ("Migrate", target),
            Request::Power(true) => ("Start", None),
            Request::Power(false) => ("Stop", None),
        };
        let node_selector = target.map(|it| BTreeMap::from([(keys::HOSTNAME, it)]));
        let (api_version, kind, spec) = if tool == Tool::KubeVirt {
            let spec = Spec::Migration {
                vmi_name: name,
                added_node_selector: node_selector,
            };
            ("kubevirt.io/v1", "VirtualMachineInstanceMigration", spec)
        } else {
            let spec = Spec::Operation {
                virtual_machine_name: name,
                r#type: verb,
                migrate: node_selector.map(|node_selector| Target { node_selector }),
            };
            (
                "virtualization.deckhouse.io/v1alpha2",
                "VirtualMachineOperation",
                spec,
            )
        };
        let metadata = Metadata {
            namespace,
            ..Metadata::default()
        };
        Self {
            api_version,
            kind,
            metadata,
            spec,
        }
    }
}

pub(super) fn action(tool: Tool, vm: &Vm, request: Request) -> Action {
    let (namespace, name) = split_name(&vm.name);
    let namespace = namespace.unwrap_or("default").to_owned();
    if let (Tool::KubeVirt, Request::Power(is_on)) = (tool, request) {
        let name = name.to_owned();
        return Action::Power {
            namespace,
            name,
            is_on,
        };
    }
    let object = Object::of(tool, vm, request);
    let (version, kind) = (object.api_version, object.kind.to_lowercase());
    Action::Create {
        collection: format!("/apis/{version}/namespaces/{namespace}/{kind}s"),
        object: serde_json::json!(object),
    }
}

impl Script<'_> {
    /// `kubectl wait` could not end at a failure, so the wait is a loop.
    pub(super) fn explain_objects(&mut self, unnamed_targets: Option<&str>) {
        let (resource, success) = match self.tool {
            Tool::KubeVirt => ("virtualmachineinstancemigrations", "Succeeded"),
            _ => ("virtualmachineoperations", "Completed"),
        };
        match unnamed_targets {
            Some(why) => self.comment(format_args!("The scheduler chooses the targets, as {why}. Plan again after each step.")),
            None if self.tool == Tool::Deckhouse => self.comment(
                "Naming a target needs a paid edition of Deckhouse Virtualization 1.5 or later. Otherwise add --any-target.",
            ),
            None => self.comment("Naming a target needs KubeVirt 1.6 or later. Otherwise add --any-target."),
        }
        let (plan, phases) = (
            self.plan,
            r#"{range .items[*]}{.metadata.name}={.status.phase}{"\n"}{end}"#,
        );
        self.comment("Run these lines for one step at a time. They end once its moves have, and fail if one has failed:");
        self.comment(format_args!(
            "  kubectl create -f FILE -l {STEP_LABEL}=1-1 &&"
        ));
        self.comment(format_args!("    until moves=$(kubectl get {resource} -A -l {PLAN_LABEL}={plan} -o jsonpath='{phases}') &&"));
        self.comment(format_args!(
            r#"      ! echo "$moves" | grep -Eqv '=({success}|Failed)$'; do sleep 2; done &&"#
        ));
        self.comment(format_args!(
            r#"    ! echo "$moves" | grep -v '={success}$'"#
        ));
    }

    /// A VM's old pods outlive its migration by some seconds, and `kubectl drain` stops at them.
    pub(super) fn explain_drain(&mut self, wave: &Wave) {
        let role = match self.tool {
            Tool::KubeVirt => keys::KUBEVIRT.kubevirt,
            _ => keys::KUBEVIRT.deckhouse,
        };
        let role = role.trim_end_matches('/');
        self.comment("Wait until the VMs' old pods have ended, and drain the other pods:");
        for host in &wave.hosts {
            let host = shlex::try_quote(host).unwrap_or_default();
            self.comment(format_args!("  until pods=$(kubectl get pods -A -o name -l '{role} in (virt-launcher,hotplug-disk)' \\"));
            self.comment(format_args!(r#"    --field-selector status.phase=Running,spec.nodeName={host}) && [ -z "$pods" ]; do sleep 2; done &&"#));
            self.comment(format_args!("    kubectl drain {host} --ignore-daemonsets"));
        }
        self.comment(format_args!(
            "Now maintain and uncordon {}.",
            wave.hosts.join(", ")
        ));
    }

    pub(super) fn object(&mut self, planned: &PlannedMove, wave: usize) -> Result<(), WrongTool> {
        if planned.may_go_astray {
            self.comment(format_args!("Left out, as it is BLOCKED: {}", planned.vm));
            return Ok(());
        }
        let target = self.names_targets.then_some(planned.address);
        let mut object = Object::of(self.tool, planned.definition, Request::Migrate(target));
        object.metadata.generate_name = Some("hostcap-drain-");
        object.metadata.labels = BTreeMap::from([
            (PLAN_LABEL, self.plan.to_owned()),
            (STEP_LABEL, format!("{wave}-{}", planned.step)),
        ]);
        let yaml = serde_saphyr::to_string(&object);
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
