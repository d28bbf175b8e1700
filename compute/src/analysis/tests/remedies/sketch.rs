//! A VM's definition as a few choices, which each platform writes in its own format.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::analysis::tests::catalog;
use crate::cpu::FeatureSet;
use crate::platform::Definitions;
use crate::vm::{Origin, Vm};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Format {
    KubeVirt,
    Libvirt,
    Proxmox,
    Nova,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cpu {
    Named(String),
    HostModel,
    Passthrough,
}

/// A setting that only one platform has, and the text that it becomes once its remedy is followed.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Quirk {
    pub(super) format: Format,
    text: &'static str,
    pub(super) remedy: &'static str,
    mended: &'static str,
}

macro_rules! quirks {
    ($($format:ident, $text:literal, $remedy:literal, $mended:literal;)*) => {
        &[$(Quirk { format: Format::$format, text: $text, remedy: $remedy, mended: $mended }),*]
    };
}

pub(super) const QUIRKS: &[Quirk] = quirks! {
    KubeVirt, r#"{"domain": {"devices": {"interfaces": [{"name": "default", "bridge": {}}]}}}"#,
        "with `masquerade: {}`", "{}";
    KubeVirt, r#"{"domain": {"devices": {"gpus": [{"name": "g", "deviceName": "a.io/gpu"}]}}}"#,
        "remove the device", "{}";
    KubeVirt, r#"{"volumes": [{"name": "d", "hostDisk": {"path": "/d.img"}}]}"#,
        "set `shared: true`", r#"{"volumes": [{"name": "d", "hostDisk": {"path": "/d.img", "shared": true}}]}"#;
    KubeVirt, r#"{"domain": {"cpu": {"dedicatedCpuPlacement": true}}}"#,
        "remove dedicatedCpuPlacement", "{}";
    Libvirt, "<shmem name='s'/>", "set role='master'", "<shmem name='s' role='master'/>";
    Libvirt, "<disk><target dev='vda'/><transient/></disk>",
        "remove <transient/>", "<disk><target dev='vda'/></disk>";
    Libvirt, "<crypto model='virtio' type='qemu'/>", "remove it from the domain", "";
    Proxmox, "ivshmem: size=4", "remove `ivshmem:`", "";
    Proxmox, "vga: std,clipboard=vnc", "take `clipboard=vnc` out", "vga: std";
    Proxmox, "vcpus: 9", "lower `vcpus:`", "vcpus: 1";
    Proxmox, "lock: backup", "qm unlock", "";
    Proxmox, "ide2: local:iso/a.iso,media=cdrom", "eject it", "ide2: none,media=cdrom";
};

#[derive(Clone, Debug)]
pub(super) struct Sketch {
    pub(super) format: Format,
    pub(super) cpu: Cpu,
    pub(super) origin: Origin,
    pub(super) on: FeatureSet,
    pub(super) off: FeatureSet,
    pub(super) bits: Option<u8>,
    pub(super) tsc_hz: Option<u64>,
    pub(super) machine: Option<String>,
    pub(super) memory_gib: u64,
    pub(super) hyperv: BTreeSet<String>,
    /// The host that its node selector names.
    pub(super) selected: Option<String>,
    /// The host that its node affinity names.
    pub(super) affine: Option<String>,
    pub(super) tolerated: Vec<String>,
    /// With whether it is mended.
    pub(super) quirk: Option<(&'static Quirk, bool)>,
}

impl Sketch {
    pub(super) fn read(&self) -> Vec<Vm> {
        let mut definitions = Definitions::default();
        let files = match self.format {
            Format::KubeVirt => Vec::new(),
            Format::Libvirt => vec![("a.xml", self.domain())],
            Format::Proxmox => self.proxmox(),
            Format::Nova => vec![("nova.conf", self.nova())],
        };
        for (path, text) in files {
            definitions.add_text(path, &text).unwrap();
        }
        for object in self.objects() {
            let object = serde_json::from_value(object).unwrap();
            definitions.add_manifest("test", object).unwrap();
        }
        definitions.into_workloads().unwrap()
    }

    fn quirk(&self) -> &'static str {
        self.quirk.map_or("", |(quirk, is_mended)| match is_mended {
            true => quirk.mended,
            false => quirk.text,
        })
    }

    /// Each feature with its policy and its sign.
    fn features(&self) -> impl Iterator<Item = (&str, &str, char)> {
        let on = self.on.iter().map(|name| (name, "require", '+'));
        on.chain(self.off.iter().map(|name| (name, "disable", '-')))
    }

    fn objects(&self) -> Vec<Value> {
        if self.format != Format::KubeVirt {
            return Vec::new();
        }
        let model = match &self.cpu {
            Cpu::Named(name) => name,
            Cpu::HostModel => "host-model",
            Cpu::Passthrough => "host-passthrough",
        };
        let features = self.features();
        let features = features.map(|(name, policy, _)| json!({"name": name, "policy": policy}));
        let hyperv = self.hyperv.iter().map(|name| (name.clone(), json!({})));
        let tolerations = self.tolerated.iter();
        let tolerations = tolerations.map(|key| json!({"key": key, "operator": "Exists"}));
        let mut spec = json!({
            "domain": {
                "cpu": {"features": Vec::from_iter(features)},
                "features": {"hyperv": Value::from_iter(hyperv)},
                "machine": {"type": self.machine},
                "devices": {"interfaces": [{"name": "default", "masquerade": {}}]},
            },
            "networks": [{"name": "default", "pod": {}}],
            "tolerations": Vec::from_iter(tolerations),
        });
        let key = "kubernetes.io/hostname";
        if let Some(host) = &self.selected {
            spec["nodeSelector"] = json!({key: host});
        }
        if let Some(host) = &self.affine {
            let term =
                json!({"matchExpressions": [{"key": key, "operator": "In", "values": [host]}]});
            let required = "requiredDuringSchedulingIgnoredDuringExecution";
            spec["affinity"] = json!({"nodeAffinity": {required: {"nodeSelectorTerms": [term]}}});
        }
        merge(
            &mut spec,
            serde_json::from_str(self.quirk()).unwrap_or(json!({})),
        );
        let memory = json!({"guest": format!("{}Gi", self.memory_gib)});
        let mut vm = json!({"kind": "VirtualMachine", "metadata": {"name": "a"}, "spec": {}});
        let mut objects = vec![json!({"kind": "KubeVirt", "spec": {"configuration": {
            "developerConfiguration": {"minimumClusterTSCFrequency": self.tsc_hz},
        }}})];
        if self.origin == Origin::Instancetype {
            vm["spec"]["instancetype"] = json!({"name": "t"});
            objects.push(json!({
                "kind": "VirtualMachineClusterInstancetype",
                "metadata": {"name": "t"},
                "spec": {"cpu": {"guest": 1, "model": model}, "memory": memory},
            }));
        } else {
            merge(
                &mut spec,
                json!({"domain": {"cpu": {"model": model}, "memory": memory}}),
            );
        }
        if self.origin == Origin::Class {
            vm["metadata"]["labels"] = json!({"hostcap.io/class": "c"});
            vm["metadata"]["annotations"] = json!({"hostcap.io/applied": "{}"});
        }
        vm["spec"]["template"] = json!({"spec": spec});
        objects.push(vm);
        objects
    }

    fn domain(&self) -> String {
        let (mode, mut cpu) = match &self.cpu {
            Cpu::Named(name) => ("custom", format!("<model>{name}</model>")),
            Cpu::HostModel => ("host-model", String::new()),
            Cpu::Passthrough => ("host-passthrough", String::new()),
        };
        cpu.extend(
            (self.features())
                .map(|(name, policy, _)| format!("<feature policy='{policy}' name='{name}'/>")),
        );
        cpu.extend((self.bits).map(|bits| format!("<maxphysaddr mode='emulate' bits='{bits}'/>")));
        let hyperv = String::from_iter(
            self.hyperv
                .iter()
                .map(|name| format!("<{name} state='on'/>")),
        );
        let timer = String::from_iter(
            self.tsc_hz
                .map(|hz| format!("<timer name='tsc' frequency='{hz}'/>")),
        );
        let (memory, machine) = (self.memory_gib, self.machine.as_deref().unwrap_or("q35"));
        format!(
            "<domain type='kvm'><name>a</name><memory unit='GiB'>{memory}</memory>\
             <os><type arch='x86_64' machine='{machine}'/></os><cpu mode='{mode}'>{cpu}</cpu>\
             <features><hyperv>{hyperv}</hyperv></features><clock>{timer}</clock>\
             <devices>{}</devices></domain>",
            self.quirk()
        )
    }

    fn proxmox(&self) -> Vec<(&'static str, String)> {
        let model = match &self.cpu {
            Cpu::Named(name) => name,
            Cpu::HostModel | Cpu::Passthrough => "host",
        };
        let flags =
            (self.features()).map(|(name, _, sign)| format!("{sign}{}", catalog().qemu_name(name)));
        let flags =
            Vec::from_iter(flags.chain(self.hyperv.iter().map(|name| format!("+hv-{name}"))));
        let bits = String::from_iter(self.bits.map(|bits| format!(",phys-bits={bits}")));
        let machine = self.machine.as_deref().unwrap_or("q35");
        let mut vm = format!(
            "memory: {}\nmachine: {machine}\n{}\n",
            self.memory_gib << 10,
            self.quirk()
        );
        let mut models = format!("cpu-model: own\n\treported-model {model}\n");
        if self.origin == Origin::QemuArguments {
            let flags = String::from_iter(flags.iter().map(|flag| format!(",{flag}")));
            vm += &format!("args: -cpu {model},enforce{flags}{bits}\n");
        } else {
            vm += &format!("cpu: custom-own{bits}\n");
            models.extend((!flags.is_empty()).then(|| format!("\tflags {}\n", flags.join(";"))));
        }
        vec![("100.conf", vm), ("cpu-models.conf", models)]
    }

    fn nova(&self) -> String {
        let cpu = match &self.cpu {
            Cpu::Named(name) => format!("custom\ncpu_models = {name}"),
            Cpu::HostModel => "host-model".to_owned(),
            Cpu::Passthrough => "host-passthrough".to_owned(),
        };
        let flags = Vec::from_iter(
            self.features()
                .map(|(name, _, sign)| format!("{sign}{name}")),
        );
        let machine = self.machine.as_deref().unwrap_or("q35");
        format!(
            "[libvirt]\ncpu_mode = {cpu}\ncpu_model_extra_flags = {}\nhw_machine_type = x86_64={machine}\n",
            flags.join(",")
        )
    }
}

fn merge(into: &mut Value, more: Value) {
    match more {
        Value::Object(fields) if into.is_object() => {
            fields
                .into_iter()
                .for_each(|(key, value)| merge(&mut into[key], value));
        }
        other => *into = other,
    }
}
