//! One probe, boiled down to what the agent keeps between probes.

use std::collections::BTreeMap;

use crate::cpu::Arch;
use crate::host::labels::{LabelOptions, handler_labels, hostcap_labels, kubevirt_labels};
use crate::host::{Fact, Host, NoteKind, Source};
use crate::k8s::node::keys;
use crate::k8s::node::keys::KUBEVIRT;
use crate::k8s::{InvalidLabel, check_key, check_value};

/// The labels that one probe calls for, and what it could not read or decide.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Findings {
    /// Every label that holds, whoever is to write it.
    pub(super) labels: BTreeMap<String, String>,
    /// KubeVirt's keys, and prefixes of keys, that the probe could not decide.
    undecided: Vec<String>,
    pub(super) boot_id: Option<String>,
    /// The probe shows what a guest can get, or that there can be no guest.
    pub(super) decides_cpu: bool,
    pub(super) from_libvirt: bool,
    failures: Vec<String>,
    invalid: Vec<InvalidLabel>,
}

impl Findings {
    /// Works out a probed host's labels, and leaves out those that Kubernetes would refuse.
    pub fn new(host: &Host, options: &LabelOptions) -> Self {
        let only_emulates = host.lacks_kvm();
        let mut labels = hostcap_labels(host);
        if !only_emulates {
            labels.extend(kubevirt_labels(host, host.guest.as_deref(), options));
            labels.extend(handler_labels(host));
        }
        let mut invalid = Vec::new();
        labels.retain(|key, value| {
            let checked = check_key(key).and_then(|()| check_value(value));
            checked.map_err(|error| invalid.push(error)).is_ok()
        });

        let failed = host
            .notes
            .iter()
            .filter(|note| note.kind == NoteKind::Failed);
        let mut failures: Vec<_> = failed.map(|note| note.message.clone()).collect();
        if failures.is_empty() && host.kvm.device == Fact::Denied && host.guest.is_none() {
            failures.push("/dev/kvm may not be opened".to_owned());
        }
        // KubeVirt gives an Arm host no CPU labels.
        let has_cpu = host.guest.is_some() || (host.arch == Arch::Aarch64 && !only_emulates);
        Self {
            labels,
            undecided: undecided(host),
            boot_id: host.kernel.boot_id.clone(),
            decides_cpu: has_cpu || only_emulates,
            from_libvirt: has_cpu
                && host.sources.contains(&Source::LibvirtDomainCapabilities)
                && host.machine_types.is_some(),
            failures,
            invalid,
        }
    }

    /// The reads that failed. With any, the probe is partial.
    pub fn failures(&self) -> &[String] {
        &self.failures
    }

    /// The failed reads, and the labels that are left out because Kubernetes would refuse them.
    pub fn warnings(&self) -> Vec<String> {
        let partial = |cause| format!("the probe is partial, so no label is removed: {cause}");
        let skipped = |cause| format!("skipped a label: {cause}");
        let failures = self.failures.iter().map(partial);
        failures.chain(self.invalid.iter().map(skipped)).collect()
    }

    /// Whether the probe shows that one of the labeller's labels does not hold.
    pub(super) fn refutes(&self, key: &str) -> bool {
        let covers = |open: &String| key == open || (open.ends_with('/') && key.starts_with(open));
        !self.labels.contains_key(key) && !self.undecided.iter().any(covers)
    }
}

fn undecided(host: &Host) -> Vec<String> {
    let guest = host.guest.as_deref();
    let features = guest.into_iter().flat_map(|guest| guest.unknown.iter());
    let mut keys: Vec<_> = features.map(|name| keys::CPU_FEATURE.key(name)).collect();
    if guest.is_none_or(|guest| guest.hyperv.is_none()) {
        keys.push(keys::HYPERV.key(""));
    }
    if host.tsc.is_none() {
        keys.push(keys::CPU_TIMER.key(""));
    }
    // libvirt answers for memory encryption and secure execution, but not for this.
    if host.kernel.realtime.known().is_none() {
        keys.push(KUBEVIRT.key("realtime"));
    }
    keys
}
