//! Tells the formats of VM definitions apart, and says what any other text seems to be.

use serde::de::IgnoredAny;

use super::outline::{Outline, xml_root, yaml_entry};
use super::{Definitions, ObjectKind, nova, proxmox};
use crate::host::VmInventory;

/// Texts that people give in place of a definition: two words that each has, and what to say of it.
const LOOKALIKES: [([&str; 2], &str); 11] = [
    (
        ["Architecture:", "CPU(s):"],
        "the output of lscpu, which describes a host; give it with --nodes",
    ),
    (
        ["processor", "vendor_id"],
        "/proc/cpuinfo, which describes a host; give it with --nodes",
    ),
    (
        ["eax=0x", "ebx=0x"],
        "the output of cpuid, which describes a host; give it with --nodes",
    ),
    (
        ["VMID", "STATUS"],
        "the output of `qm list`; give the folder /etc/pve, or `qm config VMID`",
    ),
    (
        ["/usr/bin/kvm", "-id "],
        "the output of `qm showcmd`; give `qm config VMID`",
    ),
    (
        ["UUID:", "OS Type:"],
        "the output of `virsh dominfo`; give `virsh dumpxml NAME`",
    ),
    (
        [" Id ", "State"],
        "the output of `virsh list`; give `virsh dumpxml NAME` of each domain",
    ),
    (
        ["Name:", "API Version:"],
        "the output of `kubectl describe`; give `kubectl get vm,vmi -o yaml`",
    ),
    (
        ["NAME ", " AGE"],
        "a table of kubectl's; give `kubectl get vm,vmi -o yaml`",
    ),
    (
        ["virtualHW.version", "="],
        "a VMware VM, and hostcap judges only those of KubeVirt, libvirt and Proxmox",
    ),
    (
        ["==> ", " <=="],
        "several files that head or tail has joined; give each by itself, or their folder",
    ),
];

/// What a text that is no Proxmox file seems to be instead.
pub(super) fn lookalike(text: &str) -> Option<String> {
    let mut known = LOOKALIKES.iter();
    let (_, what) = known.find(|(words, _)| words.iter().all(|word| text.contains(word)))?;
    Some(format!("it seems to be {what}"))
}

impl Definitions {
    /// Whether a file is for [`add_manifest`](Self::add_manifest) rather than for
    /// [`add_text`](Self::add_text).
    pub fn holds_manifests(text: &str) -> bool {
        let names_a_kind = |line: &str| {
            let entry = yaml_entry(line.trim_start_matches(['-', ' ']));
            entry.is_some_and(|(key, _)| ["kind", "apiVersion"].contains(&key))
        };
        let start = text.trim_start();
        let opens_section = start
            .strip_prefix('[')
            .is_some_and(|rest| rest.starts_with(char::is_alphabetic));
        !start.starts_with('<')
            && !opens_section
            && (start.starts_with(['{', '[']) || text.lines().any(names_a_kind))
    }

    /// Whether a file holds nothing but reports of hosts, by the start of its text.
    pub fn is_host_report(start: &str) -> bool {
        let outline = Outline::of(start);
        outline.has("schemaVersion") && !outline.has("apiVersion") && !outline.has("kind")
    }

    /// Whether a file holds the VMs that `hostcap collect` found, by the start of its text.
    pub fn is_inventory(start: &str) -> bool {
        Outline::of(start).has_kind(VmInventory::KIND)
    }

    /// Whether a file that lies in a folder among others is meant to define VMs, by its path and
    /// the start of its text. One that is, and cannot be read, must not be passed over.
    pub fn is_meant_for_vms(path: &str, start: &str) -> bool {
        let mut names = path.rsplit(['/', '\\']);
        let (file, folder) = (names.next().unwrap_or(path), names.next());
        if Self::holds_manifests(start) {
            return names_telling_kind(start) || is_cut_short(start);
        }
        if folder == Some("lxc") {
            return false;
        }
        if start.trim_start().starts_with('<') {
            // A host's <cpu> has an <arch>, and a guest's has none.
            return xml_root(start).is_none_or(|(root, children)| {
                root == "domain" || (root == "cpu" && children.iter().all(|it| it != "arch"))
            });
        }
        let has_vmid = file
            .strip_suffix(".conf")
            .is_some_and(|id| id.parse::<u32>().is_ok());
        let is_container = Outline::of(start).has("rootfs");
        let is_nova = nova::is_config(start) && start.lines().any(|it| it.trim() == "[libvirt]");
        let is_proxmox =
            has_vmid || proxmox::has_vm_settings(start) || proxmox::is_models_file(start);
        // A command that failed leaves an empty file. YAML may well hold only comments.
        let is_left_empty =
            start.trim().is_empty() && (file.ends_with(".xml") || file.ends_with(".json"));
        is_nova || is_left_empty || (file.contains(".conf") && is_proxmox && !is_container)
    }
}

/// Whether a `kind` or `apiVersion` at any depth bears on VMs. The text need not be well-formed.
fn names_telling_kind(text: &str) -> bool {
    let values = |key: &'static str| {
        text.split(key).skip(1).filter_map(|after| {
            let padding = [' ', '"', '\''];
            let value = after.trim_start_matches(padding).strip_prefix(':')?;
            let mut words = value
                .trim_start_matches(padding)
                .split([' ', '"', '\'', ',', '\n']);
            words.next()
        })
    };
    values("kind").any(ObjectKind::bears_on_vms)
        || values("apiVersion").any(|version| version.contains("kubevirt.io"))
}

/// Whether manifests that cannot be read may have had VMs or pods in the part that they lack.
fn is_cut_short(text: &str) -> bool {
    let outline = Outline::of(text);
    let opens_action = |line: &str| {
        let value = yaml_entry(line).map_or("", |(_, value)| value);
        line.trim_start().starts_with("{{") || value.starts_with("{{")
    };
    let mut json = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    json.find_map(Result::err)
        .is_some_and(|error| error.is_eof())
        || outline.has_only("apiVersion")
        || (outline.has("apiVersion") && outline.has("items"))
        || (outline.has_kind("Pod") && !text.lines().any(opens_action))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_in_a_value_does_not_change_what_a_file_is() {
        for (path, text) in [
            (
                "a.xml",
                "<domain><description>{\"schemaVersion\": 1}\nrootfs: a</description>",
            ),
            ("a.xml", "<!-- from <notes> --><domain>"),
            ("a.xml", "<cpu><!-- no <arch> --></cpu>"),
            (
                "a.json",
                r#"{"kind": "VirtualMachine", "metadata": {"schemaVersion": "\"}"}}"#,
            ),
            (
                "lxc/a.yaml",
                "kind: VirtualMachine\nmetadata:\n  schemaVersion: 1\n",
            ),
            (
                "100.conf",
                "description: \"schemaVersion\" rootfs:\ncores: 1\n",
            ),
        ] {
            assert!(!Definitions::is_host_report(text), "{text}");
            assert!(Definitions::is_meant_for_vms(path, text), "{text}");
        }
        let report = r#"{"notes": [{"kind": "VmInventory", "apiVersion": 1}], "schemaVersion": 1}"#;
        assert!(Definitions::is_host_report(report) && !Definitions::is_inventory(report));
    }

    #[test]
    fn a_file_that_is_cut_before_it_shows_a_vm_is_not_passed_over() {
        for (path, text) in [
            ("a.xml", ""),
            ("a.xml", "<doma"),
            ("a.json", r#"{"apiVersion": "hostcap.io/v1", "ki"#),
            ("a.yaml", "apiVersion: kubev"),
            (
                "a.yaml",
                "apiVersion: v1\nitems:\n- apiVersion: v1\n  kind: Pod\n",
            ),
        ] {
            assert!(Definitions::is_meant_for_vms(path, text), "{text}");
        }
        for text in [
            "",
            "apiVersion: v2\nname: chart\n",
            "kind: Pod\nname: {{ .Name }}\n",
        ] {
            assert!(!Definitions::is_meant_for_vms("a.yaml", text), "{text}");
        }
    }
}
