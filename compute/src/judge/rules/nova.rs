//! What Nova compares between a source and a target before it lets libvirt move an instance.

use crate::cpu::catalog::Catalog;
use crate::cpu::{Arch, Cpu, Evidence, FeatureSet, Offer, Release};
use crate::fleet::Assumed;
use crate::host::Host;
use crate::vm::{Finding, NovaRules, SourceCpuCheck, Topic, Verdict};

const SKIP_CPU_CHECK: &str =
    "set `skip_cpu_compare_on_dest = true` under [workarounds] in each compute node's nova.conf";

/// All that these rules read of a host, beyond its releases and whether it was collected.
pub(super) fn facts(host: &Host) -> impl Eq + std::hash::Hash {
    let cpus = cpus_of(host).map(|(own, offer)| {
        let offer = offer.map(|it| (it.evidence, it.features, it.unknown));
        (&host.arch, &own.features, &own.unknown, offer)
    });
    (qemu_of(host), cpus)
}

pub(super) fn check_nova(
    rules: NovaRules,
    [from, to]: [&Host; 2],
    assumed: &[Assumed],
    verdict: &mut Verdict,
) {
    let mut check = Check {
        rules,
        from,
        to,
        is_vouched_for: assumed.contains(&Assumed::Cluster),
        verdict,
    };
    check.service();
    check.qemu_version();
    check.source_cpu();
}

struct Check<'c> {
    rules: NovaRules,
    from: &'c Host,
    to: &'c Host,
    is_vouched_for: bool,
    verdict: &'c mut Verdict,
}

impl Check<'_> {
    /// Nova in a container leaves no package, so only a contrast with the source raises a doubt.
    fn service(&mut self) {
        let [ours, theirs] = [self.from, self.to].map(|host| host.stack.releases.nova);
        if ours.is_some() && theirs.is_none() {
            self.doubt(
                "nothing shows that the host is a compute node of Nova",
                "look for it in `openstack compute service list`",
            );
        }
    }

    fn qemu_version(&mut self) {
        const OLDER: &str = "Nova moves no instance to a host with an older QEMU";
        let versions = qemu_of(self.from).zip(qemu_of(self.to));
        let is_older = versions.and_then(|(ours, theirs)| {
            (ours.0 != theirs.0 || ours.1.and(theirs.1).is_some()).then_some(theirs < ours)
        });
        match is_older {
            Some(false) => {}
            // Only the conductor's copy of the switch counts, and that is on no compute node.
            Some(true) if self.rules.may_skip_versions => self.doubt(
                OLDER,
                "update the host's QEMU, or see that the conductor's nova.conf sets skip_hypervisor_version_check_on_lm too",
            ),
            Some(true) => self.verdict.block(finding(OLDER, "update the host's QEMU")),
            None => self.doubt(
                "nothing shows that the host's QEMU is as new as the source's, which Nova asks",
                "capture both hosts with `hostcap collect`",
            ),
        }
    }

    fn source_cpu(&mut self) {
        const LACKS: &str = "for a guest without a named model, Nova refuses a host that cannot give guests every feature of the source's own CPU";
        const MAY_LACK: &str = "for a guest without a named model, Nova compares the source's own CPU with what the target gives guests, and can refuse even a like host";
        let check = self.rules.source_cpu;
        if check == SourceCpuCheck::Skipped {
            return;
        }
        match (self.lacking_features(), check) {
            (Some(lacking), _) if lacking.is_empty() => {}
            (Some(lacking), SourceCpuCheck::Made) => self
                .verdict
                .block(finding(LACKS, SKIP_CPU_CHECK).naming(lacking)),
            // Some host is known to refuse, so no assumption can lift this.
            (Some(lacking), SourceCpuCheck::MadeBySome) => self.verdict.add_unknown(
                finding(
                    "only some compute nodes skip Nova's comparison with the source's own CPU, which the host would fail",
                    SKIP_CPU_CHECK,
                )
                .naming(lacking),
            ),
            _ => self.doubt(MAY_LACK, SKIP_CPU_CHECK),
        }
    }

    /// The features of the source's silicon over which the target surely refuses. It is empty if
    /// the target surely accepts, and `None` if the evidence shows neither.
    fn lacking_features(&self) -> Option<FeatureSet> {
        let ((source, _), (silicon, offer)) = cpus_of(self.from).zip(cpus_of(self.to))?;
        // On arm64, Nova compares the target with itself.
        if self.to.arch == Arch::Aarch64 {
            return Some(FeatureSet::default());
        }
        let by_silicon = (!silicon.features.is_empty())
            .then(|| shortfall(source, &silicon.features, &silicon.unknown))
            .flatten();
        let by_hypervisor = offer.and_then(|offer| {
            let lacking = shortfall(source, offer.features, &offer.possible(Catalog::builtin()))?;
            (offer.evidence == Evidence::Hypervisor || !lacking.is_empty()).then_some(lacking)
        });
        match self.to.stack.releases.nova {
            Some(release) if release.major <= NovaRules::COMPARES_SILICON_UNTIL.major => by_silicon,
            Some(_) => by_hypervisor,
            None => by_silicon
                .zip(by_hypervisor)
                .filter(|(old, new)| old.is_empty() == new.is_empty())
                .map(|(_, new)| new),
        }
    }

    /// A `nova.conf` is asked about its CPU, so a gap leaves only an instance undecided.
    fn doubt(&mut self, why: &'static str, look: &'static str) {
        if self.is_vouched_for {
            self.verdict.warn(finding(why, look));
        } else if self.rules.is_instance {
            let remedy = format!("{look}; or vouch for it with --assume cluster");
            self.verdict
                .add_unknown(Finding::new(Topic::ClusterRule, why, remedy));
        } else {
            self.verdict.add_not_checked(finding(why, look));
        }
    }
}

/// What a target that has `shown`, and may have `possible`, lacks of `source`; `None` if it is open
/// whether it lacks anything.
fn shortfall(source: &Cpu, shown: &FeatureSet, possible: &FeatureSet) -> Option<FeatureSet> {
    let lacking = &source.features - shown - possible;
    let is_covered =
        !source.features.is_empty() && ((&source.features | &source.unknown) - shown).is_empty();
    (is_covered || !lacking.is_empty()).then_some(lacking)
}

/// A machine type shows only a lower bound of QEMU's version, which decides nothing here.
fn qemu_of(host: &Host) -> Option<(Release, Option<u16>)> {
    let patch = host.libvirt.as_ref().and_then(|it| it.qemu_patch);
    Some((host.stack.releases.qemu?, patch))
}

/// `None` without libvirt, so that no other fleet is split into classes by these facts.
fn cpus_of(host: &Host) -> Option<(&Cpu, Option<Offer<'_>>)> {
    (host.libvirt.is_some() || host.stack.releases.libvirt.is_some())
        .then(|| (&*host.cpu, host.offer()))
}

fn finding(why: &'static str, remedy: &'static str) -> Finding {
    Finding::new(Topic::ClusterRule, why, remedy)
}
