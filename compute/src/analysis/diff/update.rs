//! Hosts as they would be after an update or a purchase.

use std::sync::Arc;

use super::{Capabilities, Diff};
use crate::cpu::catalog::{Catalog, Name};
use crate::cpu::{Component, FeatureSet, Hazard, Stack};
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
    /// Every host gets these releases, and loses the names that they have removed. A host keeps
    /// a release that is newer.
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
        let mut hosts = Vec::new();
        let upgrade = |host: &Host| self.upgrade_of(host, &update.stack);
        for group in &self.groups() {
            for alike in group.hosts().chunk_by(|a, b| upgrade(a) == upgrade(b)) {
                let stack = upgrade(alike[0]);
                let mut losses = removed_by(&stack, group);
                losses.features |= &update.lose;
                for (_, lost) in sampled.iter().filter(|it| is_like(it.0, group.first())) {
                    losses.features |= &lost.features;
                    losses.models.extend(lost.models.clone());
                    losses.machine_types.extend(lost.machine_types.clone());
                }
                // Like hosts go on sharing their evidence.
                let poorer = losses.taken_from(group.first(), self.catalog());
                for host in alike {
                    let mut host = (*host).clone();
                    host.take_cpu_of(&poorer, &losses);
                    if !stack.is_empty() {
                        host.stack = Arc::new(host.stack.upgraded(&stack));
                    }
                    hosts.push(host);
                }
            }
        }
        Ok(hosts)
    }

    /// The releases of `stack` that are later than the host's own, or of which it shows none.
    fn upgrade_of(&self, host: &Host, stack: &Stack) -> Stack {
        let (own, is_beyond) = (host.releases(), self.is_beyond_kubevirt_of(stack));
        let later =
            (stack.releases()).filter(|(it, to)| !is_beyond && own.release(*it) < Some(*to));
        later.fold(Stack::default(), |all, (it, to)| all.with(it, to))
    }

    fn is_beyond_kubevirt_of(&self, stack: &Stack) -> bool {
        (stack.kubevirt).is_some_and(|it| self.policies().release.is_newer_than(it))
    }

    /// The hosts that have a later release than `stack` names, which [`after`](Self::after) leaves.
    pub fn hosts_newer_than(&self, stack: &Stack) -> Vec<String> {
        let is_newer = |host: &&Host| {
            let own = host.releases();
            self.is_beyond_kubevirt_of(stack)
                || stack.releases().any(|(it, to)| own.release(it) > Some(to))
        };
        let newer = self.hosts().filter(is_newer);
        newer.map(|host| host.name.clone()).collect()
    }

    /// A new host as it would join the fleet, under a name that is free. `taken` says which other
    /// names are not.
    pub fn newcomer(&self, mut host: Host, taken: impl Fn(&str) -> bool) -> Host {
        // Adding the capture of a host that stays means buying another like it.
        while taken(&host.name) {
            host.name += "-new";
        }
        // It would be installed like the others, and so have the longest list of machine types.
        if host.hypothetical {
            let known = self
                .hosts()
                .filter_map(|other| other.machine_types.as_ref());
            host.machine_types = known.max_by_key(|types| types.len()).cloned();
        }
        if host.node.is_some() {
            host.node = Some(Arc::new(Node::joining(&host, self.has_virt_handler())));
        }
        host
    }
}

impl Host {
    /// This host after it has lost some CPU features, as with a microcode update.
    #[must_use]
    pub fn without(&self, features: &FeatureSet, catalog: &Catalog) -> Self {
        let losses = Capabilities {
            features: features.clone(),
            ..Capabilities::default()
        };
        let mut host = self.clone();
        host.take_cpu_of(&losses.taken_from(self, catalog), &losses);
        host
    }

    /// Gives the host the CPU of a like one that has had its `losses` taken.
    fn take_cpu_of(&mut self, poorer: &Host, losses: &Capabilities) {
        if !(&self.cpu.features & &losses.features).is_empty() {
            let cpu = Arc::make_mut(&mut self.cpu);
            cpu.features = remaining(&cpu.features, &losses.features, Catalog::builtin());
        }
        self.guest.clone_from(&poorer.guest);
        self.machine_types.clone_from(&poorer.machine_types);
        let (Some(node), Some(guest)) = (&mut self.node, &poorer.guest) else {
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

impl Capabilities {
    /// A host with only what remains of its hypervisor's offer and its machine types without these.
    fn taken_from(&self, host: &Host, catalog: &Catalog) -> Host {
        let guest = host.guest.as_deref().map(|had| {
            let mut guest = had.clone();
            guest.features = remaining(&had.features, &self.features, catalog);
            let lost = &had.features - &guest.features;
            for name in &had.models {
                let demands = catalog.model(name).map(|model| catalog.demands(model));
                let blockers = demands.unwrap_or_default() & &lost;
                if !blockers.is_empty() || self.models.contains(name) {
                    guest.models.remove(name);
                }
                if !blockers.is_empty() {
                    guest.unusable_models.insert(name.clone(), blockers);
                }
            }
            if let Some(model) = &mut guest.host_model {
                model.require -= &lost;
            }
            Arc::new(guest)
        });
        let machine_types = host.machine_types.as_ref().map(|types| {
            let kept = types
                .iter()
                .filter(|it| !self.machine_types.contains(&it.name));
            kept.cloned().collect()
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
    left.filtered(|name| (catalog.missing_prerequisites(name, &left) & lost).is_empty())
}

/// An update reaches the hosts that offered the same features before it.
fn is_like(a: &Host, b: &Host) -> bool {
    let features = |host: &Host| host.offer().map(|offer| offer.features.clone());
    a.vendor() == b.vendor() && features(a) == features(b)
}

/// The names that these hosts have and the releases of `stack` have removed. A name that came after
/// those releases stays, since the hosts are then newer or have a backport.
fn removed_by(stack: &Stack, hosts: &Group) -> Capabilities {
    let is_removed = |name: Name| {
        [Component::Qemu, Component::Libvirt].iter().any(|&part| {
            let removed = part.lifetime(name).and_then(|life| life.removed);
            removed.is_some() && removed <= stack.release(part)
        })
    };
    let host = hosts.first();
    let is_hidden = |name: &str| {
        Hazard::of(name, host.vendor()) == Some(Hazard::EmulatedOnAmd)
            && stack.release(Component::Qemu) >= Some(Hazard::HIDDEN_ON_AMD_SINCE)
    };
    let is_lost = |name: &str| is_removed(Name::Feature(name)) || is_hidden(name);
    let features = hosts.offer().map(|offer| offer.features.filtered(is_lost));
    let models = host.guest.iter().flat_map(|guest| &guest.models);
    let models = models.filter(|name| is_removed(Name::Model(name)));
    let machines = host.machine_types.iter().flat_map(|types| types.iter());
    let machines = machines.filter(|it| is_removed(Name::Machine(&it.name)));
    Capabilities {
        features: features.unwrap_or_default(),
        models: models.cloned().collect(),
        machine_types: machines.map(|it| it.name.clone()).collect(),
        ..Capabilities::default()
    }
}
