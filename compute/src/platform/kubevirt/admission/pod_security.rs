//! Whether a launcher pod meets the Pod Security Standard that its Namespace enforces.

use super::super::devices::VolumeSource;
use super::super::fields::stated;
use super::{Launch, refusal};
use crate::k8s::{Launcher, SecurityLevel};
use crate::vm::Verdict;

/// The SELinux types that the baseline level allows.
const CONTAINER_TYPES: [&str; 4] = [
    "container_t",
    "container_init_t",
    "container_kvm_t",
    "container_engine_t",
];

impl Launch<'_> {
    pub(super) fn check_pod_security(&self, present: Option<&Launcher>, verdict: &mut Verdict) {
        let enforcing = self
            .namespace_object()
            .filter(|it| it.security_level() > SecurityLevel::Privileged);
        let Some(namespace) = enforcing else { return };
        let config = self.config();
        let finding = |why: &str, cure: &str| {
            let name = &namespace.name;
            refusal(
                format!("the pod security level of the Namespace {name} refuses its pod, as {why}"),
                format!(
                    "{cure}, or lower the Namespace's label pod-security.kubernetes.io/enforce"
                ),
            )
        };
        let mut sources = self.spec.volumes.iter().map(|volume| &volume.source);
        if sources.any(|it| {
            matches!(
                it,
                VolumeSource::UnsharedHostDisk | VolumeSource::SharedHostDisk(_)
            )
        }) {
            verdict.block(finding(
                "its hostDisk is a hostPath volume",
                "move the disk to a claim",
            ));
        }
        if config.enables("Root") {
            verdict.block(finding(
                "it runs as root",
                "turn off the feature gate Root, and restart the VM",
            ));
        }
        if stated(&config.selinux_launcher_type).is_some_and(|it| !CONTAINER_TYPES.contains(&it)) {
            verdict.block(finding(
                "it has an SELinux type of its own",
                "remove selinuxLauncherType from the KubeVirt object",
            ));
        }
        if namespace.requires_seccomp() && !config.gives_seccomp_profile() {
            let finding = finding(
                "it has no seccomp profile",
                "set seccompConfiguration.virtualMachineInstanceProfile in the KubeVirt object",
            );
            match (
                self.context.has_config(),
                present.map(|pod| pod.has_seccomp_profile),
            ) {
                (false, Some(true)) => {}
                // A webhook may have given the present pod its profile, or an unseen KubeVirt object would.
                (true, Some(true)) | (false, _) => verdict.add_unknown(finding),
                (true, _) => verdict.block(finding),
            }
        }
    }
}
