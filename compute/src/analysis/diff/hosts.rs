//! Two snapshots of a fleet: what each host lost and gained.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use schemars::JsonSchema;
use serde::Serialize;

use crate::cpu::{FeatureSet, Offer};
use crate::fleet::{LabelDoubt, groups};
use crate::host::{Fact, Host};
use crate::k8s::Quantity;

/// How the hosts of two snapshots differ, paired by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Diff<'a> {
    /// Hosts that changed alike; those that lost something first.
    pub changes: Vec<HostChange<'a>>,
    /// How many hosts are in both snapshots and show no change.
    pub unchanged: usize,
    /// The names of the hosts that only the old snapshot has, sorted.
    pub removed: Vec<&'a str>,
    /// The names of the hosts that only the new snapshot has, sorted.
    pub added: Vec<&'a str>,
}

/// Hosts that changed in the same way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct HostChange<'a> {
    /// The hosts' names, sorted.
    pub hosts: Vec<&'a str>,
    /// What changed on each of them.
    #[serde(flatten)]
    pub delta: Delta,
}

/// What changed on a host from the old snapshot to the new.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Delta {
    /// The old snapshot shows these, and the new one shows that they are gone.
    pub lost: Capabilities,
    /// The new snapshot shows these, and the old one did not.
    pub gained: Capabilities,
    /// The old snapshot shows these, and the new one cannot say.
    pub unconfirmed: Capabilities,
    /// What may have caused it, as in `microcode 0x2b → 0x2d`.
    pub updates: Vec<String>,
}

/// Things that a host offers its guests, by kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Capabilities {
    /// CPU features, under libvirt's names.
    pub features: FeatureSet,
    /// Named CPU models that run as they are.
    pub models: BTreeSet<String>,
    /// QEMU's machine types, as in `pc-q35-8.2`.
    pub machine_types: BTreeSet<String>,
    /// Such as `SEV`, or `1Gi hugepages`.
    pub others: BTreeSet<String>,
}

impl Capabilities {
    /// Whether it lists nothing of any kind.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl<'a> Diff<'a> {
    /// Pairs hosts by name.
    pub fn of(old: &[&'a Host], new: &[&'a Host]) -> Self {
        let by_name = |hosts: &[&'a Host]| -> BTreeMap<&'a str, (usize, &'a Host)> {
            let mut named = BTreeMap::new();
            for (at, group) in groups(hosts.iter().copied()).iter().enumerate() {
                named.extend(group.hosts().iter().map(|it| (it.name.as_str(), (at, *it))));
            }
            named
        };
        let (old, new) = rayon::join(|| by_name(old), || by_name(new));
        let mut of_cpus = HashMap::new();
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for (name, &(was, before)) in &old {
            if let Some(&(is, after)) = new.get(name) {
                // Without a guest on both sides the silicon counts, and a group can hide that.
                let silicon = (before.guest.is_some() != after.guest.is_some())
                    .then_some([&before.cpu.features, &after.cpu.features]);
                let next = of_cpus.len();
                let (id, _) = of_cpus
                    .entry((was, is, silicon))
                    .or_insert_with(|| (next, Delta::of_cpu(before, after)));
                let platform = Delta::of_platform(before, after);
                alike.entry((*id, platform)).or_default().push(*name);
            }
        }
        let of_cpus: HashMap<_, _> = of_cpus.into_values().collect();
        let mut merged = BTreeMap::<_, Vec<_>>::new();
        for ((id, platform), hosts) in alike {
            let delta = of_cpus[&id].clone().with(platform);
            merged.entry(delta).or_default().extend(hosts);
        }
        let unchanged = merged.remove(&Delta::default()).map_or(0, |it| it.len());
        let mut changes = Vec::new();
        for (delta, mut hosts) in merged {
            hosts.sort_unstable();
            changes.push(HostChange { hosts, delta });
        }
        changes.sort_by_key(|change| (!change.delta.is_loss(), change.hosts[0]));
        let only_in = |ours: &BTreeMap<&'a str, _>, theirs: &BTreeMap<&'a str, _>| {
            let names = ours.keys().copied();
            names.filter(|name| !theirs.contains_key(name)).collect()
        };
        Self {
            changes,
            unchanged,
            removed: only_in(&old, &new),
            added: only_in(&new, &old),
        }
    }

    /// A host is gone, or is not known to offer all that it did.
    pub fn is_loss(&self) -> bool {
        !self.removed.is_empty() || self.changes.iter().any(|change| change.delta.is_loss())
    }
}

impl Delta {
    /// Whether something is lost, or can no longer be confirmed.
    pub fn is_loss(&self) -> bool {
        !self.lost.is_empty() || !self.unconfirmed.is_empty()
    }

    fn with(mut self, platform: Self) -> Self {
        self.lost.others.extend(platform.lost.others);
        self.gained.others.extend(platform.gained.others);
        self.unconfirmed.others.extend(platform.unconfirmed.others);
        self.updates = platform.updates;
        self
    }

    /// What is equal within a group of like hosts.
    fn of_cpu(old: &Host, new: &Host) -> Self {
        let mut delta = Self::default();
        match comparable_offers(old, new) {
            [Some(before), Some(after)] => {
                let gone = before.features - after.features;
                delta.unconfirmed.features = &gone & after.unknown;
                delta.lost.features = gone - after.unknown;
                delta.gained.features = after.features - before.features - before.unknown;
            }
            [Some(before), None] => delta.unconfirmed.features.clone_from(before.features),
            [None, _] => {}
        }
        match (&old.guest, &new.guest) {
            (Some(before), Some(after)) => {
                let gone = &before.models - &after.models;
                delta.unconfirmed.models = &gone & &after.undecided_models;
                delta.lost.models = &gone - &after.undecided_models;
                delta.gained.models = &(&after.models - &before.models) - &before.undecided_models;
                for name in before.hyperv.iter().chain(&after.hyperv).flatten() {
                    let [was, is] =
                        [before, after].map(|guest| Some(guest.hyperv.as_ref()?.contains(name)));
                    delta.compare(|| format!("Hyper-V {name}"), was, is);
                }
                // A migrated host-model VM selects on this label, even of a model that cannot run.
                let dropped = before.unusable_models.keys().filter(|name| {
                    !after.unusable_models.contains_key(*name) && !after.models.contains(*name)
                });
                if !after.unusable_models.is_empty() && new.node.is_some() {
                    let label = |name| format!("the cpu-model-migration label of {name}");
                    delta.lost.others.extend(dropped.map(label));
                }
            }
            (Some(_), None) => {
                delta.compare(|| "what the hypervisor offers".to_owned(), Some(true), None)
            }
            (None, _) => {}
        }
        let types = |host: &Host| {
            let types = host.machine_types.as_ref()?.iter();
            Some(BTreeSet::from_iter(types.map(|it| it.name.clone())))
        };
        match (types(old), types(new)) {
            (Some(before), Some(after)) => {
                (delta.lost.machine_types, delta.gained.machine_types) =
                    (&before - &after, &after - &before)
            }
            (before, None) => delta.unconfirmed.machine_types = before.unwrap_or_default(),
            (None, Some(_)) => {}
        }
        let widths = [old, new].map(Host::physical_address_bits);
        if let Some(widest) = widths[0].max(widths[1]) {
            let [was, is] = widths.map(|width| Some(width? == widest));
            delta.compare(|| format!("{widest} physical address bits"), was, is);
        }
        if let Some(vendor) = old.vendor() {
            let keeps = new.vendor().map(|now| now == vendor);
            delta.compare(|| format!("a CPU by {vendor}"), Some(true), keeps);
        }
        delta
    }

    fn of_platform(old: &Host, new: &Host) -> Self {
        let mut delta = Self::default();
        if let Some(doubt) =
            LabelDoubt::about(new).filter(|_| LabelDoubt::about(old) != LabelDoubt::about(new))
        {
            delta.compare(|| format!("its CPU, since {doubt}"), Some(true), None);
        }
        for ((name, was), (_, is)) in facts(old).into_iter().zip(facts(new)) {
            delta.compare(|| name.to_owned(), was.known(), is.known());
        }
        for size in itertools::chain(&old.hugepages, &new.hugepages).map(|it| it.size_bytes) {
            let pages = [old, new].map(|host| {
                let pool = host.hugepages.iter().find(|pool| pool.size_bytes == size);
                let lists_pools = !host.hugepages.is_empty() || host.node.is_some();
                pool.map_or(lists_pools.then_some(0), |pool| pool.total)
            });
            let name = || {
                let [was, is] =
                    pages.map(|pages| pages.map_or("?".to_owned(), |pages| pages.to_string()));
                format!("{} hugepages ({was} → {is})", Quantity::from_bytes(size))
            };
            let most = pages[0].max(pages[1]).filter(|most| *most > 0);
            let [was, is] = pages.map(|pages| Some(pages? == most?));
            delta.compare(name, was, is);
        }
        if let Some(before) = old.tsc {
            let keeps = new.tsc.map(|after| after.can_run(before.frequency_hz));
            let megahertz = before.frequency_hz.saturating_add(500_000) / 1_000_000;
            delta.compare(|| format!("a TSC of {megahertz} MHz"), Some(true), keeps);
            let scales = new.tsc.map(|after| after.scalable);
            delta.compare(|| "TSC scaling".to_owned(), Some(before.scalable), scales);
        }
        delta.compare_amenities(old, new);
        if let (Some(was), Some(is)) = (&old.kernel.release, &new.kernel.release)
            && was != is
        {
            delta.updates.push(format!("kernel {was} → {is}"));
        }
        if let (Some(was), Some(is)) = (old.cpu.microcode, new.cpu.microcode)
            && was != is
        {
            delta.updates.push(format!("microcode {was:#x} → {is:#x}"));
        }
        delta
    }

    fn compare_amenities(&mut self, old: &Host, new: &Host) {
        let now = new.amenities();
        for (kind, before) in old.amenities() {
            let Some(after) = now.get(&kind) else {
                self.compare(|| format!("its {kind}"), Some(!before.is_empty()), None);
                continue;
            };
            for name in before.keys().chain(after.keys()) {
                let [was, is] = [&before, after].map(|all| all.get(name));
                self.compare(|| name.clone(), Some(was.is_some()), Some(is.is_some()));
                if let (Some(Some(was)), Some(Some(is))) = (was, is) {
                    self.compare(
                        || format!("MTU of {name} ({was} → {is})"),
                        Some(was >= is),
                        Some(is >= was),
                    );
                }
            }
        }
    }

    fn compare(&mut self, name: impl FnOnce() -> String, was: Option<bool>, is: Option<bool>) {
        let side = match (was, is) {
            (Some(true), Some(false)) => &mut self.lost,
            (Some(true), None) => &mut self.unconfirmed,
            (Some(false), Some(true)) => &mut self.gained,
            _ => return,
        };
        side.others.insert(name());
    }
}

/// Offers of the same kind of evidence, where both snapshots have one.
fn comparable_offers<'a>(old: &'a Host, new: &'a Host) -> [Option<Offer<'a>>; 2] {
    let has_silicon = [old, new].iter().all(|host| !host.cpu.features.is_empty());
    let use_silicon = has_silicon && old.guest.is_some() != new.guest.is_some();
    [old, new].map(|host| {
        let offer = host.offer()?;
        Some(match use_silicon {
            true => Offer {
                features: &host.cpu.features,
                unknown: &host.cpu.unknown,
                ..offer
            },
            false => offer,
        })
    })
}

fn facts(host: &Host) -> [(&'static str, Fact); 8] {
    let iommu = host.devices.as_ref().map_or(Fact::Unknown, |it| it.iommu);
    [
        ("KVM", host.kvm.device),
        ("nested virtualization", host.kvm.nested),
        ("SEV", host.sev.sev),
        ("SEV-ES", host.sev.es),
        ("SEV-SNP", host.sev.snp),
        ("TDX", host.tdx),
        ("secure execution", host.secure_execution),
        ("the IOMMU", iommu),
    ]
}
