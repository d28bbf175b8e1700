//! Finds the fields of an instance's spec that KubeVirt 1.9 does not have: slips, or newer settings.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::InstanceSpec;

/// Defines a reader of the fields that a struct has left over. Those listed bear on no verdict.
macro_rules! all_but {
    ($reader:ident: $harmless:literal) => {
        pub(super) fn $reader<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
            let rest = BTreeMap::<String, IgnoredAny>::deserialize(from)?.into_keys();
            Ok(rest
                .filter(|name| $harmless.split(' ').all(|known| known != name))
                .collect())
        }
    };
}

all_but!(of_spec: "accessCredentials dnsConfig dnsPolicy hostname priorityClassName \
    serviceAccountName startStrategy subdomain terminationGracePeriodSeconds utilityVolumes");
all_but!(of_domain: "chassis clock rebootPolicy");
all_but!(of_devices: "autoattachInputDevice autoattachMemBalloon blockMultiQueue clientPassthrough \
    disableHotplug downwardMetrics inputs networkInterfaceMultiqueue panicDevices rng sound \
    useVirtioTransitional video watchdog");
all_but!(of_features: "acpi apic kvm pvspinlock");
all_but!(all: "");

impl InstanceSpec {
    /// The paths of the fields that hostcap knows nothing of.
    pub(super) fn strange_fields(&self) -> Vec<String> {
        let domain = &self.domain;
        let affinity = self.affinity.as_ref().map(|it| ("affinity.", &it.strange));
        let parts = [
            ("", &self.strange),
            ("domain.", &domain.strange),
            ("domain.cpu.", &domain.cpu.strange),
            ("domain.devices.", &domain.devices.strange),
            ("domain.features.", &domain.features.strange),
            ("domain.memory.", &domain.memory.strange),
        ];
        let paths = (parts.into_iter().chain(affinity))
            .flat_map(|(part, names)| names.iter().map(move |name| format!("{part}{name}")));
        paths.collect()
    }
}
