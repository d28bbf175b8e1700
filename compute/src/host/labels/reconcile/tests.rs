use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::cpu::{Arch, HostModel, HypervisorCaps, MachineType};
use crate::host::labels::LabelOptions;
use crate::host::{Fact, Host, Note, NoteKind, Source};

const AVX: &str = "cpu-feature.node.kubevirt.io/avx";
const AVX2: &str = "cpu-feature.node.kubevirt.io/avx2";
const KSM_ENABLED: &str = "kubevirt.io/ksm-enabled";
const SCHEDULABLE: &str = "kubevirt.io/schedulable";

fn host(features: &[&str]) -> Host {
    let mut host = Host::named("a");
    host.arch = Arch::X86_64;
    host.sources = [Source::LibvirtDomainCapabilities].into();
    host.kvm.device = Fact::Present;
    host.ksm.available = Fact::Present;
    host.kernel.boot_id = Some("boot-1".into());
    let q35 = MachineType {
        name: "q35".into(),
        canonical: None,
    };
    host.machine_types = Some([q35].into());
    let model = HostModel {
        name: format!("Model{}", features.len()),
        ..HostModel::default()
    };
    host.guest = Some(Arc::new(HypervisorCaps {
        features: features.iter().copied().collect(),
        host_model: Some(model),
        ..HypervisorCaps::default()
    }));
    host
}

fn partial(mut host: Host) -> Host {
    let message = "cannot read".into();
    host.notes.push(Note {
        kind: NoteKind::Failed,
        message,
        fix: None,
    });
    host
}

fn found(host: &Host) -> Findings {
    Findings::new(host, &LabelOptions::default())
}

/// Server-side apply, as far as the plans need it.
impl Entries {
    fn apply(&mut self, applied: &BTreeMap<String, String>) {
        for key in self.ours.difference(&self.theirs) {
            self.values.remove(key);
        }
        for (key, value) in applied {
            let old = self.values.insert(key.clone(), value.clone());
            if old.as_ref() != Some(value) {
                self.theirs.remove(key);
            }
        }
        self.ours = applied.keys().cloned().collect();
    }

    fn edit(&mut self, key: &str, value: Option<&str>) {
        if self.get(key).map(String::as_str) != value {
            self.ours.remove(key);
            self.theirs.remove(key);
            self.values.remove(key);
            if let Some(value) = value {
                self.values.insert(key.into(), value.into());
                self.theirs.insert(key.into());
            }
        }
    }
}

impl NodeMetadata {
    fn with(labels: &[(&str, &str)]) -> Self {
        let mut node = Self::default();
        for (key, value) in labels {
            node.labels.edit(key, Some(value));
        }
        node
    }

    fn follow(&mut self, plan: &LabelPlan) {
        self.labels.theirs.extend(plan.hand_over.clone());
        plan.delete
            .iter()
            .for_each(|key| self.labels.edit(key, None));
        self.labels.apply(&plan.labels);
        self.annotations.apply(&plan.annotations);
    }

    fn label_from(&mut self, host: &Host) {
        self.follow(&LabelPlan::beside(self, &found(host)));
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }
}

#[test]
fn an_edit_is_undone_but_an_earlier_writer_is_left_alone() {
    let host = host(&["avx", "avx2"]);
    let mut node = NodeMetadata::with(&[(AVX2, "false")]);
    node.label_from(&host);
    node.labels.edit(AVX, Some("false"));
    node.label_from(&host);
    assert_eq!(
        (node.label(AVX), node.label(AVX2)),
        (Some("true"), Some("false"))
    );

    node.labels.edit(AVX2, None);
    node.label_from(&host);
    assert_eq!(node.label(AVX2), Some("true"));
}

#[test]
fn a_label_that_newly_holds_does_not_replace_anothers() {
    let mut node = NodeMetadata::default();
    node.label_from(&host(&["avx"]));
    node.labels.edit(AVX2, Some("false"));
    node.label_from(&host(&["avx", "avx2"]));
    assert_eq!(node.label(AVX2), Some("false"));
}

#[test]
fn a_probe_with_less_evidence_keeps_the_labels_and_their_boot_id() {
    let mut rebooted = host(&["avx"]);
    rebooted.kernel.boot_id = Some("boot-2".into());
    let without_kvm = |device| {
        let mut host = rebooted.clone();
        (host.guest, host.kvm.device) = (None, device);
        host
    };
    let mut before = NodeMetadata::default();
    before.label_from(&host(&["avx", "avx2"]));
    for host in [
        partial(rebooted.clone()),
        without_kvm(Fact::Denied),
        without_kvm(Fact::Unknown),
    ] {
        assert!(LabelPlan::beside(&before, &found(&host)).is_met_by(&before));
    }

    before.label_from(&without_kvm(Fact::Absent));
    assert!(before.labels.values.keys().all(|key| is_hostcaps(key)));
    assert_eq!(before.label("hostcap.io/kvm"), Some("false"));
    assert_eq!(before.annotations.values[keys::PROBED_BOOT_ID], "boot-2");
}

#[test]
fn emulation_is_never_published() {
    let mut host = host(&["avx"]);
    host.emulated = host.guest.take();
    let node = NodeMetadata::default();
    let plan = LabelPlan::beside(&node, &found(&host));
    assert!(plan.labels.keys().all(|key| is_hostcaps(key)));
    assert_eq!(
        LabelPlan::take_over(&node, &found(&host)),
        Err(LabelRefusal::NoLibvirt)
    );
}

#[test]
fn deckhouse_gets_no_labels_in_kubevirts_spelling() {
    let (mut node, host) = (NodeMetadata::default(), host(&["avx"]));
    node.label_from(&host);
    let schedulable = format!("{}schedulable", KUBEVIRT.deckhouse);
    node.labels.edit(&schedulable, Some("true"));
    node.label_from(&host);
    assert_eq!(node.label(AVX), None);
    assert_eq!(
        LabelPlan::take_over(&node, &found(&host)),
        Err(LabelRefusal::Deckhouse)
    );
}

#[test]
fn a_take_over_deletes_only_what_the_probe_refutes() {
    let kept = [
        (SCHEDULABLE, "true"),
        ("kubevirt.io/realtime", "true"),
        ("kubevirt.io/sev-custom", "true"),
        ("hyperv.node.kubevirt.io/base", "true"),
        ("scheduling.node.kubevirt.io/tsc-frequency-1", "true"),
    ];
    let mut node = NodeMetadata::with(&kept);
    node.labels.edit(AVX2, Some("true"));
    node.annotations.edit(keys::SKIP_NODE, Some("by hand"));
    let plan = LabelPlan::take_over(&node, &found(&host(&["avx"]))).unwrap();
    assert_eq!(plan.delete, [AVX2.to_owned()].into());
    assert!(!plan.annotations.contains_key(keys::SKIP_NODE));
    assert!(!plan.labels.contains_key(KSM_ENABLED));

    let failed = found(&partial(host(&[])));
    assert!(matches!(
        LabelPlan::take_over(&node, &failed),
        Err(LabelRefusal::PartialProbe(_))
    ));
    node.follow(&plan);
    node.labels.edit(AVX2, Some("true"));
    assert!(
        LabelPlan::take_over(&node, &failed)
            .unwrap()
            .is_met_by(&node)
    );
}

#[derive(Clone, Debug)]
enum Step {
    Probe {
        features: Vec<&'static str>,
        fails: bool,
        takes_over: bool,
    },
    Edit(&'static str, Option<&'static str>),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    use prop::sample::{select, subsequence};
    let probe = (subsequence(vec!["avx", "avx2"], 0..=2), any::<[bool; 2]>());
    let keys = select(vec![AVX, AVX2, SCHEDULABLE, KSM_ENABLED, "zone"]);
    let edit = (keys, select(vec![None, Some("true"), Some("false")]));
    let step = prop_oneof![
        probe.prop_map(|(features, [fails, takes_over])| Step::Probe {
            features,
            fails,
            takes_over
        }),
        edit.prop_map(|(key, value)| Step::Edit(key, value)),
    ];
    prop::collection::vec(step, 1..12)
}

proptest! {
    #![proptest_config(crate::seeded(512))]
    #[test]
    fn every_plan_settles_at_once_and_does_what_it_says(steps in steps()) {
        let mut node = NodeMetadata::default();
        for step in steps {
            let (features, fails, takes_over) = match step {
                Step::Edit(key, value) => {
                    node.labels.edit(key, value);
                    continue;
                }
                Step::Probe { features, fails, takes_over } => (features, fails, takes_over),
            };
            let findings = found(&if fails { partial(host(&features)) } else { host(&features) });
            let decide = |node: &_| match takes_over {
                true => LabelPlan::take_over(node, &findings),
                false => Ok(LabelPlan::beside(node, &findings)),
            };
            let Ok(plan) = decide(&node) else { continue };
            let mut expected = node.labels.values.clone();
            for LabelChange { label, to, .. } in plan.changes(&node) {
                prop_assert!(label != SCHEDULABLE && label != "zone");
                prop_assert!(to.is_some() || !fails, "a partial probe removed {label}");
                prop_assert!(to.is_some() || takes_over || node.labels.is_ours_alone(&label));
                match to {
                    Some(value) => expected.insert(label, value),
                    None => expected.remove(&label),
                };
            }
            node.follow(&plan);
            prop_assert_eq!(&node.labels.values, &expected);
            prop_assert!(decide(&node).unwrap().is_met_by(&node));
        }
    }
}
