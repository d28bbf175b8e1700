//! Finds the fields of an instance's spec that KubeVirt 1.9 does not have: slips, or newer settings.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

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

all_but!(of_spec: "accessCredentials dnsConfig dnsPolicy hostname serviceAccountName \
    startStrategy subdomain terminationGracePeriodSeconds");
all_but!(of_domain: "chassis clock rebootPolicy");
all_but!(of_devices: "autoattachInputDevice autoattachMemBalloon blockMultiQueue clientPassthrough \
    disableHotplug downwardMetrics inputs networkInterfaceMultiqueue panicDevices rng sound \
    useVirtioTransitional video watchdog");
all_but!(of_features: "acpi apic kvm pvspinlock");
all_but!(all: "");
