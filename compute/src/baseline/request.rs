//! [`Fleet::baseline`], and the checks that keep a pool from being wrong without a word.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Floor, Options, Pool, Shortfall, SkipReason, Skipped, Split, split};
use crate::cpu::catalog::Catalog;
use crate::cpu::{Arch, FeatureSet, Vendor};
use crate::fleet::Fleet;
use crate::host::Host;
use crate::text::{count, did_you_mean, nearest, some_of};

/// Which pools of a fleet are wanted, and what their guests get.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PoolRequest {
    /// How a guest's features are chosen.
    pub options: Options,
    /// Only the pools of this vendor.
    pub vendor: Option<Vendor>,
    /// Only the pools of this architecture.
    pub arch: Option<Arch>,
    /// Go on without hosts whose CPU is unknown. The result may not hold for them.
    pub skip_invalid: bool,
}

/// The hosts of each requested pool.
#[derive(Debug)]
pub struct Pools<'a> {
    /// The pools, and the hosts that are in none.
    pub split: Split<'a>,
    /// The hosts that may be of the requested vendor, and that `skip_invalid` left out.
    pub of_unknown_vendor: Vec<String>,
}

/// The CPU model of each pool of a fleet.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Baseline {
    /// Sorted by architecture and vendor.
    pub pools: Vec<BaselinePool>,
    /// The hosts that are in no pool.
    pub skipped: Vec<Skipped>,
    /// As [`Pools::of_unknown_vendor`].
    #[serde(skip)]
    pub of_unknown_vendor: Vec<String>,
}

/// A pool, and how it falls short of the floor.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct BaselinePool {
    /// The hosts and their model.
    #[serde(flatten)]
    pub pool: Pool,
    /// Empty where the floor is met.
    pub shortfalls: Vec<Shortfall>,
}

/// Why no pools can be given.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PoolError {
    /// These hosts may run VMs on an unknown CPU, so any model would be unsafe.
    #[error("no CPU features are known for {} ({})", count(.0.len(), "host"), some_of(.0, 5))]
    NoEvidence(Vec<String>),
    /// These hosts may be of the requested vendor.
    #[error("the CPU vendor of {} is unknown, and may be {}", some_of(.0, 5), .1)]
    UnknownVendor(Vec<String>, Vendor),
    /// These hosts, which are all that is left, were captured without KVM.
    #[error(
        "the capture of {} describes emulation, not KVM; run `virsh domcapabilities --virttype kvm` there, \
         and if that fails, `hostcap probe` says why",
        some_of(.0, 5)
    )]
    OnlyEmulation(Vec<String>),
    /// Every host was left out.
    #[error("no host is left to compute a model for")]
    NoHosts,
    /// No host has the requested architecture.
    #[error("no host has the architecture {0}")]
    NoSuchArch(Arch),
    /// No host has the requested vendor; the others follow.
    #[error("no host has a CPU by {}; the known vendors are [{}]", .0, .1.join(", "))]
    NoSuchVendor(Vendor, Vec<String>),
    /// A feature's name is mistyped, and would silently do nothing.
    #[error("neither the catalog nor any host knows {name:?}{}", did_you_mean(nearest.as_deref()))]
    UnknownFeature {
        /// The name as it was given.
        name: String,
        /// A known name that is close to it.
        nearest: Option<String>,
    },
    /// The options both keep and drop these features.
    #[error("{0} cannot be both kept and dropped")]
    KeptAndDropped(Box<FeatureSet>),
    /// The options drop `hypervisor`.
    #[error("hypervisor is never disabled, since guests need it to find KVM's clock")]
    HypervisorDropped,
}

impl<'a> Fleet<'a> {
    /// The richest CPU model of each pool, and what it lacks of `floor`.
    ///
    /// ```
    /// use hostcap_compute::Fleet;
    /// use hostcap_compute::baseline::{Floor, PoolRequest};
    /// use hostcap_compute::cpu::catalog::Catalog;
    /// use hostcap_compute::host::Host;
    ///
    /// let catalog = Catalog::builtin();
    /// let hosts = [Host::of_model(catalog, catalog.find_model("EPYC-Genoa")?)];
    /// let fleet = Fleet::new(&hosts).with_stack("debian-12".parse()?);
    /// let baseline = fleet.baseline(&PoolRequest::default(), &Floor::default())?;
    /// assert_eq!(baseline.pools[0].pool.model.as_deref(), Some("EPYC-Milan"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn baseline(&self, request: &PoolRequest, floor: &Floor) -> Result<Baseline, PoolError> {
        let pools = self.pools(request)?;
        let with_model = |hosts: &Vec<&Host>| {
            let pool = Pool::of(self.catalog(), hosts, &request.options);
            let shortfalls = floor.shortfalls(&pool, hosts);
            BaselinePool { pool, shortfalls }
        };
        Ok(Baseline {
            pools: pools.split.pools.iter().map(with_model).collect(),
            skipped: pools.split.skipped,
            of_unknown_vendor: pools.of_unknown_vendor,
        })
    }

    /// The hosts of each requested pool.
    pub fn pools(&self, request: &PoolRequest) -> Result<Pools<'a>, PoolError> {
        request.options.validate(self.catalog(), self.hosts())?;
        request.pools_of(self.hosts())
    }
}

impl PoolRequest {
    /// Splits `hosts` into pools and keeps the requested ones.
    pub fn pools_of<'a>(
        &self,
        hosts: impl IntoIterator<Item = &'a Host>,
    ) -> Result<Pools<'a>, PoolError> {
        let mut split = split(hosts);
        let skipped = split.skipped.iter();
        let blank = skipped.filter(|it| it.reason == SkipReason::NoEvidence);
        let blank: Vec<_> = blank.map(|it| it.host.clone()).collect();
        if !blank.is_empty() && !self.skip_invalid {
            return Err(PoolError::NoEvidence(blank));
        }
        if split.pools.is_empty() {
            let emulated = split
                .skipped
                .into_iter()
                .filter(|it| it.reason == SkipReason::Emulated);
            let emulated = Vec::from_iter(emulated.map(|it| it.host));
            return Err(match emulated.is_empty() {
                true => PoolError::NoHosts,
                false => PoolError::OnlyEmulation(emulated),
            });
        }
        if let Some(arch) = &self.arch {
            split.pools.retain(|hosts| hosts[0].arch == *arch);
            if split.pools.is_empty() {
                return Err(PoolError::NoSuchArch(arch.clone()));
            }
        }
        let mut of_unknown_vendor = Vec::new();
        if let Some(vendor) = &self.vendor {
            of_unknown_vendor = keep_vendor(&mut split.pools, vendor)?;
            if !of_unknown_vendor.is_empty() && !self.skip_invalid {
                return Err(PoolError::UnknownVendor(of_unknown_vendor, vendor.clone()));
            }
        }
        Ok(Pools {
            split,
            of_unknown_vendor,
        })
    }
}

/// Keeps the pools of one vendor, and returns the other hosts that may be of it too.
fn keep_vendor(pools: &mut Vec<Vec<&Host>>, wanted: &Vendor) -> Result<Vec<String>, PoolError> {
    let is_wanted = |own: &Vendor| own.as_str().eq_ignore_ascii_case(wanted.as_str());
    let others: Vec<_> = pools
        .extract_if(.., |hosts| !hosts[0].vendor().is_some_and(is_wanted))
        .collect();
    let Some(arch) = pools.first().map(|hosts| &hosts[0].arch) else {
        let vendors = others.iter().filter_map(|hosts| hosts[0].vendor());
        let vendors = vendors.map(Vendor::to_string).collect();
        return Err(PoolError::NoSuchVendor(wanted.clone(), vendors));
    };
    let doubtful = others
        .iter()
        .flatten()
        .filter(|host| host.vendor().is_none() && host.arch == *arch);
    Ok(doubtful.map(|host| host.name.clone()).collect())
}

impl Options {
    /// Refuses options that contradict themselves or name a feature that nothing knows.
    pub fn validate<'a>(
        &self,
        catalog: &Catalog,
        hosts: impl IntoIterator<Item = &'a Host> + Clone,
    ) -> Result<(), PoolError> {
        known_features(catalog, (&self.keep | &self.drop).iter(), hosts)?;
        let both = &self.keep & &self.drop;
        if !both.is_empty() {
            return Err(PoolError::KeptAndDropped(Box::new(both)));
        }
        if self.drop.contains("hypervisor") {
            return Err(PoolError::HypervisorDropped);
        }
        Ok(())
    }
}

/// The features that a user names, in any spelling that the catalog or one of `hosts` knows.
pub fn known_features<'a, 'n>(
    catalog: &Catalog,
    names: impl IntoIterator<Item = &'n str>,
    hosts: impl IntoIterator<Item = &'a Host> + Clone,
) -> Result<FeatureSet, PoolError> {
    let known = |name: &str| {
        let mut offers = hosts.clone().into_iter().filter_map(Host::offer);
        let builtin = || Catalog::builtin().feature(name);
        match catalog.feature(name).or_else(builtin) {
            Some(feature) => Ok(feature.name.clone()),
            None if offers.any(|offer| offer.features.contains(name)) => Ok(name.to_owned()),
            None => Err(PoolError::UnknownFeature {
                name: name.to_owned(),
                nearest: nearest(name, catalog.features().iter().map(|f| f.name.as_str()))
                    .map(str::to_owned),
            }),
        }
    };
    names.into_iter().map(str::trim).map(known).collect()
}
