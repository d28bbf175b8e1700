//! Hosts as they would be after an update or a purchase.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Diff;
use crate::cpu::catalog::{Catalog, Name, Support};
use crate::cpu::{Component, FeatureSet, Hazard, HostStack, Stack};
use crate::fleet::{Fleet, Group, UnknownHost};
use crate::host::Host;
use crate::k8s::node::{Node, keys};

/// An update that has not reached all hosts yet, for [`Fleet::after`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Update<'a> {
    /// Every host loses these features, and all that need them.
    pub lose: FeatureSet,
    /// Hosts of the fleet as they are after the update. All hosts like each of them lose what it did.
    pub samples: Vec<&'a Host>,
    /// Every host gets these releases, and loses the names that they have removed.
    pub stack: Stack,
}

/// Why an [`Update`] cannot be applied.
#[derive(Debug, thiserror::Error)]
pub enum UpdateError {
    /// A sample has a name that the fleet does not know.
    #[error("an updated host must have the name that it had before: {0}")]
    UnknownHost(#[from] UnknownHost),
    /// A sample's evidence cannot show all that the host had, so its losses are not known.
    #[error(
        "the updated {0} does not show all that it did before; capture it in the same way again"
    )]
    Unconfirmed(String),
}

/// What a host goes without.
#[derive(Clone, Default)]
struct Losses {
    features: FeatureSet,
    models: BTreeSet<String>,
    machine_types: BTreeSet<String>,
}

impl Fleet<'_> {
    /// The virtualization hosts as they would be after an update. Only losses are applied, since
    /// nothing shows what another host would gain.
    pub fn after(&self, update: &Update) -> Result<Vec<Host>, UpdateError> {
        let mut sampled = Vec::new();
        for sample in &update.samples {
            let before = self.host(&sample.name)?;
            for change in Diff::of(&[before], &[sample]).changes {
                if !change.delta.unconfirmed.features.is_empty() {
                    return Err(UpdateError::Unconfirmed(sample.name.clone()));
                }
                sampled.push((before, change.delta.lost));
            }
        }
        let mut records = Vec::new();
        for group in &self.groups() {
            let mut losses = removed_by(&update.stack, group);
            losses.features |= &update.lose;
            for (_, lost) in sampled
                .iter()
                .filter(|(before, _)| is_like(before, group.first()))
            {
                losses.features |= &lost.features;
                losses.models.extend(lost.models.iter().cloned());
                losses
                    .machine_types
                    .extend(lost.machine_types.iter().cloned());
            }
            // Like hosts go on sharing their evidence.
            let poorer = losses.taken_from(group.first(), self.catalog());
            for host in group.hosts() {
                let mut record = (*host).clone();
                record.take_cpu_of(&poorer, &losses);
                if !update.stack.is_empty() {
                    let releases = update
                        .stack
                        .releases()
                        .fold(record.stack.releases, |all, (part, release)| {
                            all.with(part, release)
                        });
                    record.stack = Arc::new(HostStack {
                        releases,
                        ..HostStack::default()
                    });
                }
                records.push(record);
            }
        }
        Ok(records)
    }

    /// A new host as it would join the fleet, under a name that is free. `taken` says which other
    /// names are not.
    pub fn newcomer(&self, mut record: Host, taken: impl Fn(&str) -> bool) -> Host {
        // Adding the capture of a host that stays means buying another like it.
        while taken(&record.name) {
            record.name += "-new";
        }
        // It would be installed like the others, and so have the longest list of machine types.
        if record.hypothetical {
            let known = self.hosts().filter_map(|host| host.machine_types.as_ref());
            record.machine_types = known.max_by_key(|types| types.len()).cloned();
        }
        if record.node.is_some() {
            record.node = Some(Arc::new(Node::joining(&record, self.has_virt_handler())));
        }
        record
    }
}

impl Host {
    /// This host after it has lost some CPU features, as with a microcode update.
    #[must_use]
    pub fn without(&self, features: &FeatureSet, catalog: &Catalog) -> Self {
        let losses = Losses {
            features: features.clone(),
            ..Losses::default()
        };
        let mut record = self.clone();
        record.take_cpu_of(&losses.taken_from(self, catalog), &losses);
        record
    }

    /// Gives the host the CPU of a like one that has had its `losses` taken.
    fn take_cpu_of(&mut self, poorer: &Host, losses: &Losses) {
        let host = self;
        if !(&host.cpu.features & &losses.features).is_empty() {
            let cpu = Arc::make_mut(&mut host.cpu);
            cpu.features = remaining(&cpu.features, &losses.features, Catalog::builtin());
        }
        host.guest.clone_from(&poorer.guest);
        host.machine_types.clone_from(&poorer.machine_types);
        let (Some(node), Some(guest)) = (&mut host.node, &poorer.guest) else {
            return;
        };
        let mut labels = node.labels.to_map();
        let before = labels.len();
        labels.retain(|key, _| {
            let feature = keys::CPU_FEATURE
                .strip(key)
                .or(keys::HOST_MODEL_FEATURE.strip(key));
            let is_lost =
                |model| losses.models.contains(model) && !guest.unusable_models.contains_key(model);
            feature.is_none_or(|name| guest.features.contains(name))
                && keys::CPU_MODEL.strip(key).is_none_or(|name| {
                    guest.models.contains(name) || guest.undecided_models.contains(name)
                })
                && !keys::CPU_MODEL_MIGRATION.strip(key).is_some_and(is_lost)
                && keys::MACHINE_TYPE
                    .strip(key)
                    .is_none_or(|name| !losses.machine_types.contains(name))
        });
        if labels.len() < before {
            Arc::make_mut(node).labels = labels.into_iter().collect();
        }
    }
}

impl Losses {
    /// A host with only what remains of its hypervisor's offer and its machine types.
    fn taken_from(&self, host: &Host, catalog: &Catalog) -> Host {
        let guest = host.guest.as_deref().map(|had| {
            let mut guest = had.clone();
            guest.features = remaining(&had.features, &self.features, catalog);
            let lost = &had.features - &guest.features;
            for name in &had.models {
                let blockers = catalog
                    .model(name)
                    .map(|model| catalog.demands(model) & &lost)
                    .unwrap_or_default();
                if !blockers.is_empty() || self.models.contains(name) {
                    guest.models.remove(name);
                }
                if !blockers.is_empty() {
                    guest.unusable_models.insert(name.clone(), blockers);
                }
            }
            guest
                .host_model
                .iter_mut()
                .for_each(|model| model.require -= &lost);
            Arc::new(guest)
        });
        let machine_types = host.machine_types.as_ref().map(|types| {
            types
                .iter()
                .filter(|machine| !self.machine_types.contains(&machine.name))
                .cloned()
                .collect()
        });
        Host {
            guest,
            machine_types,
            ..Host::default()
        }
    }
}

/// QEMU withholds a feature whose prerequisite is gone, so those go too.
fn remaining(features: &FeatureSet, lost: &FeatureSet, catalog: &Catalog) -> FeatureSet {
    let left = features - lost;
    let has_prerequisites =
        |name: &&str| (catalog.missing_prerequisites(name, &left) & lost).is_empty();
    left.iter().filter(has_prerequisites).collect()
}

/// An update reaches the hosts that offered the same features before it.
fn is_like(a: &Host, b: &Host) -> bool {
    let features = |host: &Host| host.offer().map(|offer| offer.features.clone());
    a.vendor() == b.vendor() && features(a) == features(b)
}

/// The names that these hosts have and the releases of `stack` are known not to give them.
fn removed_by(stack: &Stack, hosts: &Group) -> Losses {
    let is_removed = |name: Name| {
        [Component::Qemu, Component::Libvirt]
            .into_iter()
            .any(|part| {
                let support = stack
                    .release(part)
                    .filter(|_| part.reads(name))
                    .map(|release| part.support(release, name));
                // A name that the catalog never had is a distribution's own, and nothing is known of it.
                part.lifetime(name).is_some() && matches!(support, Some(Support::Missing(_)))
            })
    };
    let host = hosts.first();
    let is_hidden = |name| {
        Hazard::of(name, host.vendor()) == Some(Hazard::EmulatedOnAmd)
            && stack.release(Component::Qemu) >= Some(Hazard::HIDDEN_ON_AMD_SINCE)
    };
    let features = hosts
        .offer()
        .into_iter()
        .flat_map(|offer| offer.features.iter());
    let models = host.guest.iter().flat_map(|guest| &guest.models);
    let machines = host
        .machine_types
        .iter()
        .flat_map(|types| types.iter())
        .map(|machine| &machine.name);
    Losses {
        features: features
            .filter(|name| is_removed(Name::Feature(name)) || is_hidden(name))
            .collect(),
        models: models
            .filter(|name| is_removed(Name::Model(name)))
            .cloned()
            .collect(),
        machine_types: machines
            .filter(|name| is_removed(Name::Machine(name)))
            .cloned()
            .collect(),
    }
}
