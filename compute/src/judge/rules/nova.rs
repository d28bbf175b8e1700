//! What Nova compares between a source and a target before it lets libvirt move an instance.

use crate::cpu::catalog::Catalog;
use crate::cpu::{Arch, Cpu, Evidence, FeatureSet, Offer, Release};
use crate::fleet::Assumed;
use crate::host::Host;
use crate::vm::{Finding, NovaCpuCheck, NovaModel, NovaRules, Topic, Verdict};

const SKIP_CPU_CHECK: &str =
    "set `skip_cpu_compare_on_dest = true` under [workarounds] in each compute node's nova.conf";

/// What the target lacks under the oldest and the newest Nova that it may run; `None` where the
/// evidence leaves open whether it lacks anything.
type Shortfalls = [Option<FeatureSet>; 2];

/// All that these rules read of a host, beyond its releases and whether it was collected.
pub(super) fn facts(host: &Host) -> impl Eq + std::hash::Hash {
    let cpus = cpus_of(host).map(|(own, offer)| {
        let offer = offer.map(|it| (it.evidence, it.features, it.unknown, it.models));
        (&host.arch, &own.features, &own.unknown, offer)
    });
    (qemu_of(host), cpus)
}

pub(super) fn check_nova(
    rules: &NovaRules,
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
    match &rules.model {
        _ if rules.cpu_check == NovaCpuCheck::Skipped => {}
        // On arm64, Nova compares the target with itself.
        _ if cpus_of(to).is_some() && to.arch == Arch::Aarch64 => {}
        Some(model) => check.named_model(model),
        None => check.source_cpu(),
    }
}

struct Check<'c> {
    rules: &'c NovaRules,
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

    /// The other rules judge what the guest got. This adds what it runs without.
    fn named_model(&mut self, model: &NovaModel) {
        const LACKS: &str = "Nova refuses a host that lacks features of the guest's model as libvirt defines it, even if the guest runs without them";
        let usable = cpus_of(self.to).and_then(|(_, offer)| offer?.models);
        if usable
            .zip(model.plain_name.as_ref())
            .is_some_and(|(usable, name)| usable.contains(name))
        {
            return;
        }
        let results = self.shortfalls(&model.features, &FeatureSet::new());
        let is_lacking = |it: &Option<FeatureSet>| it.as_ref().is_some_and(|it| !it.is_empty());
        if results.iter().any(is_lacking) {
            self.conclude(results, LACKS, LACKS);
        }
    }

    fn source_cpu(&mut self) {
        let own = cpus_of(self.from).map(|(own, _)| own);
        let results = own
            .filter(|own| !own.features.is_empty())
            .map_or([None, None], |own| {
                self.shortfalls(&own.features, &own.unknown)
            });
        self.conclude(
            results,
            "for a guest without a named model, Nova refuses a host that cannot give guests every feature of the source's own CPU",
            "for a guest without a named model, Nova compares the source's own CPU with what the target gives guests, and can refuse even a like host",
        );
    }

    fn conclude(&mut self, results: Shortfalls, lacks: &'static str, may_lack: &'static str) {
        let [oldest, newest] = results;
        let agreed = oldest
            .zip(newest)
            .filter(|(old, new)| old.is_empty() == new.is_empty());
        match (agreed.map(|(_, new)| new), self.rules.cpu_check) {
            (Some(lacking), _) if lacking.is_empty() => {}
            (Some(lacking), NovaCpuCheck::Made) => self
                .verdict
                .block(finding(lacks, SKIP_CPU_CHECK).naming(lacking)),
            // Some host is known to refuse, so no assumption can lift this.
            (Some(lacking), NovaCpuCheck::MadeBySome) => {
                let why = "only some compute nodes skip Nova's comparison of CPUs, which the host would fail";
                self.verdict
                    .add_unknown(finding(why, SKIP_CPU_CHECK).naming(lacking));
            }
            // Whoever checks a `nova.conf` can set the switch before any instance is stuck.
            _ if !self.rules.is_instance => self.verdict.warn(finding(may_lack, SKIP_CPU_CHECK)),
            _ => self.doubt(may_lack, SKIP_CPU_CHECK),
        }
    }

    /// Compares the target with a CPU that has `features`, and may have `unknown`.
    fn shortfalls(&self, features: &FeatureSet, unknown: &FeatureSet) -> Shortfalls {
        let Some((silicon, offer)) = cpus_of(self.to) else {
            return [None, None];
        };
        let shortfall = |shown: &FeatureSet, possible: &FeatureSet| {
            let lacking = features - shown - possible;
            let is_covered = ((features | unknown) - shown).is_empty();
            (!shown.is_empty() && (is_covered || !lacking.is_empty())).then_some(lacking)
        };
        let by_silicon = shortfall(&silicon.features, &silicon.unknown);
        let by_hypervisor = offer.and_then(|offer| {
            let lacking = shortfall(offer.features, &offer.possible(Catalog::builtin()))?;
            (offer.evidence == Evidence::Hypervisor || !lacking.is_empty()).then_some(lacking)
        });
        match self.to.stack.releases.nova {
            Some(it) if it.major <= NovaRules::COMPARES_SILICON_UNTIL.major => {
                [by_silicon.clone(), by_silicon]
            }
            Some(_) => [by_hypervisor.clone(), by_hypervisor],
            None => [by_silicon, by_hypervisor],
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
