use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use hostcap_compute::class::status::status_of;
use hostcap_compute::class::{FROZEN_ANNOTATION, VirtualMachineClass};
use hostcap_compute::platform::kubevirt::{
    CLASS_LABEL, Edit, Refusal, VirtualMachine, default_class,
};
use hostcap_compute::text::count;
use hostcap_probe::input::manifest::Manifest;
use rayon::prelude::*;
use serde::ser::Error as _;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::Outcome;
use crate::context::Context;
use crate::input::{ClassArgs, HostArgs, Loader, Subject, VmArgs, VmForm};
use crate::output::{self, Format};

const EXAMPLES: &str = "\
Examples:
  hostcap render vm.yaml --class class.yaml --nodes fleet/
  hostcap render vms/ --cluster           the classes, instancetypes and nodes of the current context
  kustomize build . | hostcap render - --class frozen-classes.yaml";

/// How many documents are turned into YAML at a time.
const BATCH: usize = 256;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Files, folders or archives of manifests, or - for standard input. They may hold the hosts
    /// and the classes too
    #[arg(value_name = "INPUT", required_unless_present = "vms")]
    inputs: Vec<PathBuf>,

    #[command(flatten)]
    hosts: HostArgs,

    #[command(flatten)]
    vms: VmArgs,

    #[command(flatten)]
    classes: ClassArgs,

    /// How to print the result; text is YAML
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

/// An object of the input, and the change to make in it.
struct Document<'e> {
    json: Box<str>,
    edit: Option<&'e Edit>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List<'d> {
    api_version: &'static str,
    items: &'d [Document<'d>],
    kind: &'static str,
}

/// Messages on VMs, each told once for all the VMs that it concerns.
#[derive(Default)]
struct Remarks(BTreeMap<String, Vec<usize>>);

pub(crate) fn run(args: Args, context: &Context) -> Result<Outcome> {
    let mut input = Loader::new(Subject::Vms, &args.inputs, &args.hosts)
        .vms(&args.vms.vms, VmForm::Documents)
        .classes(&args.classes.class)
        .load(context)?;
    let (mut documents, mut vm_documents, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for Manifest { value, place, .. } in input.documents() {
        if value.is_vm {
            vm_documents.push(documents.len());
            places.push(place);
        }
        let json = value.json;
        documents.push(Document { json, edit: None });
    }
    let definitions = input.kubevirt_vms()?;
    let hosts = input.hosts_if_any()?;
    let fleet = match &hosts {
        Some(hosts) => hosts.fleet(context)?,
        None => context.fleet([]),
    };
    let index = fleet.node_index();
    let (mut classes, are_given) = (input.classes()?, !input.has_live_classes());
    let mut unfrozen = BTreeSet::new();
    for class in classes.iter_mut().filter(|_| are_given) {
        let was_frozen = has_model(class) || class.metadata.annotation(FROZEN_ANNOTATION).is_some();
        class.status = Some(status_of(class, &index, context.catalog(), ""));
        unfrozen.extend((!was_frozen && has_model(class)).then(|| class.name().to_owned()));
    }

    let vms = definitions.kubevirt_vms();
    let rendered = fleet.render(&vms, |vm| class_for(vm, &classes, are_given));
    let [mut notes, mut warnings, mut errors] = <[Remarks; 3]>::default();
    for alike in &rendered {
        let vms = &alike.vms;
        let edit = match &alike.edit {
            Ok(edit) => edit,
            Err(refusal) => {
                errors.add(refusal.to_string(), vms);
                continue;
            }
        };
        match (definitions.vms[vms[0]].class_name(), edit.vm.class_name()) {
            (_, None) => notes.add(format!("it has no label {CLASS_LABEL}"), vms),
            (Some(old), Some(new)) if old != new => {
                notes.add(format!("it moves from class {old} to {new}"), vms);
            }
            _ => {}
        }
        if let Some(name) = edit.vm.class_name().and_then(|name| unfrozen.take(name)) {
            output::note(format_args!(
                "class {name} is not frozen, so its CPU follows these nodes; \
                 `hostcap class -o yaml` prints a frozen copy"
            ));
        }
        for finding in &alike.warnings {
            warnings.add(finding.with_remedy(), vms);
        }
        for at in vms {
            documents[vm_documents[*at]].edit = Some(edit);
        }
    }
    let subject = |at: usize| format!("{}: VM {}", places[at], definitions.vms[at].metadata.name);
    notes.lines(subject).for_each(output::note);
    warnings.lines(subject).for_each(output::warn);
    errors.lines(subject).for_each(output::error);
    if errors.0.is_empty() {
        print(args.output, &documents)?;
    }
    Ok(errors.0.is_empty().into())
}

/// `None` if the VM is to have none.
fn class_for<'a>(
    vm: &VirtualMachine,
    classes: &'a [VirtualMachineClass],
    are_given: bool,
) -> Option<Result<&'a VirtualMachineClass, Refusal>> {
    match (vm.class_name(), classes) {
        (_, [only]) if are_given => Some(Ok(only)),
        (Some(name), _) => {
            let class = classes.iter().find(|class| class.name() == name);
            Some(class.ok_or_else(|| Refusal(format!("there is no class {name:?}"))))
        }
        (None, _) => (are_given && classes.iter().any(VirtualMachineClass::is_default))
            .then(|| default_class(classes)),
    }
}

impl Remarks {
    fn add(&mut self, message: String, vms: &[usize]) {
        self.0.entry(message).or_default().extend(vms);
    }

    /// Each message after the `subject` of its first VM, in the order of the input.
    fn lines(&self, subject: impl Fn(usize) -> String) -> impl Iterator<Item = String> {
        let remarks = self.0.iter();
        let first =
            remarks.filter_map(|(message, vms)| Some((*vms.iter().min()?, message, vms.len())));
        let in_order = BTreeSet::from_iter(first).into_iter();
        in_order.map(move |(first, message, vms)| {
            let (subject, others) = (subject(first), count(vms - 1, "other VM"));
            match vms {
                1 => format!("{subject}: {message}"),
                _ => format!("{subject} and {others}: {message}"),
            }
        })
    }
}

impl Serialize for Document<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object: Value = serde_json::from_str(&self.json).map_err(S::Error::custom)?;
        self.edit.inspect(|edit| edit.apply_to(&mut object));
        object.serialize(serializer)
    }
}

fn has_model(class: &VirtualMachineClass) -> bool {
    let status = class.status.as_ref();
    status.is_some_and(|status| status.cpu_model.is_some())
}

fn print(format: Format, documents: &[Document]) -> Result<()> {
    match (format, documents) {
        (Format::Json, [only]) => output::emit(format, only, |_| {}),
        (Format::Json, items) => {
            let list = List {
                api_version: "v1",
                items,
                kind: "List",
            };
            output::emit(format, &list, |_| {})
        }
        _ => {
            for (at, batch) in documents.chunks(BATCH).enumerate() {
                let texts: Vec<_> = batch.par_iter().map(output::yaml).collect::<Result<_>>()?;
                let lead = if at == 0 { "" } else { "---\n" };
                output::print(&format!("{lead}{}", texts.join("---\n")))?;
            }
            Ok(())
        }
    }
}
